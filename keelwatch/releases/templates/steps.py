"""Sorts the first prompts of an agent into its steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from keelwatch.releases.templates.alignment import align, common, count_sentences, gives_orders, weight
from keelwatch.releases.templates.prompt import LABEL, NO_PROMPT, TASK_LABEL, Sentence
from keelwatch.releases.templates.samples import PromptSample, count_conversations

SHORT = 4
"""Words. So few may be common to prompts by chance, or as a date line."""
_MOST_WITH_PREAMBLE = 5


class _Group(NamedTuple):
    members: tuple[int, ...]
    own: list[Sentence]
    """The text that just these samples have."""


def is_substantial(own: Sequence[Sentence], shared: int) -> bool:
    """Whether text is enough to make a step, beside the weight that it shares with others. Less is an if/else."""
    return 3 * weight(own) >= shared or (count_sentences(own) > 1 and weight(own) > 5)


def sort_into_steps(samples: Sequence[PromptSample]) -> list[list[PromptSample]]:
    """The samples of each step, the largest first. Odd ones are left out.

    Steps have text of their own that recurs, and between them they have nearly all the samples. Retrieved passages
    recur too, but leave many samples over, or follow a label, or give no orders.
    """
    shared = common([each.sentences for each in samples])
    groups = _disjoint_groups(samples, shared)
    grouped = {n for members, _ in groups for n in members}
    rest = [each for n, each in enumerate(samples) if n not in grouped]
    left_over = min(len(rest) / len(samples), _share(rest, samples))
    if weight(shared) > SHORT:
        # A sentence each is enough for three steps or more, if it follows all that they share.
        last = all(samples[each.members[0]].sentences[-1].shape != shared[-1].shape for each in groups)
        substantial = (last and len(groups) > 2) or all(is_substantial(own, weight(shared)) for _, own in groups)
        few = len(groups) <= min(_MOST_WITH_PREAMBLE, max(len(grouped) / 3, 1))
        orders = 2 * sum(gives_orders(each.own) for each in groups) > len(groups)
        if not (substantial and few and left_over <= 0.15 and orders):
            return [list(samples)]
    elif left_over > 0.25:
        groups = [each for each in groups if len(each.members) >= max(3, len(samples) / 5) and _is_whole(each.own)]
        grouped = {n for members, _ in groups for n in members}
        rest = [each for n, each in enumerate(samples) if n not in grouped]
    if not groups:
        return [list(samples)]
    steps = [step for members, _ in groups for step in sort_into_steps([samples[n] for n in members])]
    if left_over > 0.25 and count_conversations(rest) >= 6:
        steps.append(rest)
    return sorted(steps, key=lambda step: (-sum(each.events for each in step), step[0].event))


def _is_whole(own: Sequence[Sentence]) -> bool:
    return weight(own) > SHORT or NO_PROMPT in own or gives_orders(own)


def _disjoint_groups(samples: Sequence[PromptSample], shared: list[Sentence]) -> list[_Group]:
    """Sets of samples that have no member in common, the largest first."""
    holders: dict[str, dict[int, Sentence]] = defaultdict(dict)
    borders: dict[str, set[int]] = defaultdict(set)
    for n, sample in enumerate(samples):
        for sentence, bordering in _own_sentences(sample.sentences, shared):
            holders[sentence.shape].setdefault(n, sentence)
            if bordering:
                borders[sentence.shape].add(n)
    blocks: dict[tuple[int, ...], dict[str, Sentence]] = defaultdict(dict)
    for holding in holders.values():
        if len(holding) < len(samples):
            sentence = next(iter(holding.values()))
            blocks[tuple(holding)].setdefault(sentence.words[:SHORT], sentence)
    # A step's text keeps its place beside what is shared, where a popular passage moves among the others.
    placed = {tuple(holders[shape]) for shape, members in borders.items() if len(members) == len(holders[shape])}
    groups, taken = [], set[int]()
    for members, block in sorted(blocks.items(), key=lambda each: (-len(each[0]), -weight(each[1].values()))):
        own = list(block.values())
        is_all = not shared and weight(own) >= min(SHORT, weight(samples[members[0]].sentences))
        if (_is_whole(own) or is_all) and members in placed and taken.isdisjoint(members) and _recurs(samples, members):
            groups.append(_Group(members, own))
            taken.update(members)
    return groups


def _own_sentences(sentences: Sequence[Sentence], shared: list[Sentence]) -> Iterator[tuple[Sentence, bool]]:
    """Those that are neither shared nor data, each with whether it borders on shared text or an end of the prompt.

    A sentence's opening words are given as one too, since the rest of it may vary.
    """
    places = align(shared, sentences)
    is_shared = [True, *(place is not None for place in places), True]
    is_data = False
    for n, (place, sentence) in enumerate(zip(places, sentences, strict=True)):
        if place is not None:
            is_data = bool(sentence.role & LABEL) and not sentence.role & TASK_LABEL
            if len(sentence.words) - len(shared[place].words) >= 2:
                yield sentence, True  # It only opens as the others do: "You are an assistant that ...".
        elif not is_data:
            bordering = is_shared[n] or is_shared[n + 2]
            yield sentence, bordering
            if len(sentence.words) > SHORT:
                yield sentence._replace(shape=sentence.words[:SHORT], words=sentence.words[:SHORT]), bordering


def _recurs(samples: Sequence[PromptSample], members: tuple[int, ...]) -> bool:
    """In two conversations, or time and again within one, or in nearly all the events."""
    returns = sum(later > earlier + 1 for earlier, later in pairwise(members))
    own = [samples[n] for n in members]
    return returns > 1 or count_conversations(own) > 1 or (_share(own, samples) >= 0.85)


def _share(some: Sequence[PromptSample], samples: Sequence[PromptSample]) -> float:
    return sum(each.events for each in some) / sum(each.events for each in samples)
