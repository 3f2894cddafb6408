"""Sorts the first prompts of an agent into its steps."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from keelwatch.releases.templates.alignment import align, common, count_sentences, weight
from keelwatch.releases.templates.prompt import DATA_LABEL, LABEL, NO_PROMPT, Sentence
from keelwatch.releases.templates.samples import Sample, count_conversations

SHORT = 4
"""Words. So few may be common to prompts by chance, or as a date line."""
_MOST_WITH_PREAMBLE = 6


def is_substantial(own: Sequence[Sentence], shared: int) -> bool:
    """Whether text is enough to make a step, beside the weight that it shares with others. Less is an if/else."""
    return 3 * weight(own) >= shared or (count_sentences(own) > 1 and weight(own) > 5)


def sort_into_steps(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The samples of each step, the largest first. Odd ones are left out.

    Steps have text of their own that recurs, and between them they have nearly all the samples. Retrieved passages
    recur too, but leave many samples over, or follow a label that says what they are.
    """
    shared = common([each.sentences for each in samples])
    groups = _disjoint_groups(samples, shared)
    grouped = {n for members, _ in groups for n in members}
    rest = [each for n, each in enumerate(samples) if n not in grouped]
    left_over = min(len(rest) / len(samples), _share(rest, samples))
    if weight(shared) > SHORT:
        substantial = len(groups) > 2 or all(is_substantial(own, weight(shared)) for _, own in groups)
        few = len(groups) <= min(_MOST_WITH_PREAMBLE, max(len(grouped) / 3, 1))
        if not (substantial and few and left_over <= 0.15):
            return [list(samples)]
    elif left_over > 0.25:
        groups = [
            (members, own) for members, own in groups if len(members) >= max(3, len(samples) / 5) and _is_whole(own)
        ]
        grouped = {n for members, _ in groups for n in members}
        rest = [each for n, each in enumerate(samples) if n not in grouped]
    if not groups:
        return [list(samples)]
    steps = [step for members, _ in groups for step in sort_into_steps([samples[n] for n in members])]
    if left_over > 0.25 and count_conversations(rest) >= 6:
        steps.append(rest)
    return sorted(steps, key=lambda step: (-sum(each.events for each in step), step[0].event))


def _is_whole(own: Sequence[Sentence]) -> bool:
    return weight(own) > SHORT or NO_PROMPT in own


def _disjoint_groups(samples: Sequence[Sample], shared: list[Sentence]) -> list[tuple[tuple[int, ...], list[Sentence]]]:
    """Sets of samples that have no member in common, each with the text that just its members have."""
    holders: dict[str, dict[int, Sentence]] = defaultdict(dict)
    for n, sample in enumerate(samples):
        is_data = False
        for place, sentence in zip(align(shared, sample.sentences), sample.sentences, strict=True):
            if place is not None:
                # What follows a shared label of data is that data, up to the next shared sentence.
                is_data = bool(sentence.role & DATA_LABEL) or (is_data and bool(sentence.role & LABEL))
            elif not is_data:
                holders[sentence.shape].setdefault(n, sentence)
                if len(sentence.words) > SHORT:
                    opening = sentence.words[:SHORT]
                    holders[opening].setdefault(n, sentence._replace(shape=opening, words=opening))
    blocks: dict[tuple[int, ...], dict[str, Sentence]] = defaultdict(dict)
    for holding in holders.values():
        if len(holding) < len(samples):
            sentence = next(iter(holding.values()))
            blocks[tuple(holding)].setdefault(sentence.words[:SHORT], sentence)
    groups, taken = [], set[int]()
    for members, block in sorted(blocks.items(), key=lambda each: (-len(each[0]), -weight(each[1].values()))):
        own = list(block.values())
        enough = _is_whole(own) or (
            not shared and (weight(own) == SHORT or weight(own) == weight(samples[members[0]].sentences))
        )
        if enough and taken.isdisjoint(members) and _recurs(samples, members):
            groups.append((members, own))
            taken.update(members)
    return groups


def _recurs(samples: Sequence[Sample], members: tuple[int, ...]) -> bool:
    """In two conversations, or time and again within one, or in nearly all the events."""
    returns = sum(later > earlier + 1 for earlier, later in pairwise(members))
    own = [samples[n] for n in members]
    return returns > 1 or count_conversations(own) > 1 or (_share(own, samples) >= 0.85)


def _share(some: Sequence[Sample], samples: Sequence[Sample]) -> float:
    return sum(each.events for each in some) / sum(each.events for each in samples)
