"""Finds a sentence that was added beside varying text, where every prompt has something new anyway.

Such a sentence keeps its distance from one end of the gap while the rest of the gap turns over. A popular passage may
do so too. But it has been there before, or moves about, or is long, or takes the place of another passage.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from keelwatch.releases.templates.alignment import count_lines, count_sentences, gives_orders, weight
from keelwatch.releases.templates.changes import Change
from keelwatch.releases.templates.prompt import DATA_LABEL, LABEL, LIST_ITEM, MEMORY, REPEATED, STARTS_LINE, Sentence
from keelwatch.releases.templates.samples import EDGE, ENOUGH_CONVERSATIONS, Evidence, Filling, Inference, PromptSample
from keelwatch.releases.templates.template import PromptTemplate, TemplateGap

_MOST_WORDS = 48
_UNLIKELY = 0.001


class Addition(NamedTuple):
    """Sentences that several prompts have at the same place in a gap."""

    inference: Inference
    change: Change
    samples: list[PromptSample]
    evidence: Evidence


def find_addition(
    template: PromptTemplate, anchor: str, text: list[Sentence], samples: Sequence[PromptSample]
) -> Addition | None:
    """`text` is what the last of the template's recent `samples` has in the gap."""
    gap, filled = template.gaps[anchor], [each for each in samples if anchor in each.fillings]
    for having in _recurring(gap, anchor, Filling.of(text), filled):
        fillings = [each.fillings[anchor] for each in having]
        shared = set.intersection(*(set(each.shapes) for each in fillings))
        elsewhere = " ".join(each.fillings[anchor].ends for each in filled if each.event < having[0].event)
        run = [each for each in text if each.shape in shared and not each.role & MEMORY]
        added = [
            each for each in run if not (gap.known.get(each.shape) or each.shape in elsewhere or each.role & REPEATED)
        ]
        if not added:
            continue
        evidence = Evidence.of(having, samples, template.conversations)
        turnovers = sum(_turns_over(*pair) for pair in pairwise(fillings))
        if not template.fixed and not turnovers:
            # A prompt that was all variable has given way to a fixed one, or been joined by one.
            inference = Inference.CHANGE if evidence.conversations >= 8 and not gap.known else Inference.TOO_LITTLE
        elif _stands_apart(gap, text, added, fillings):
            inference = _infer(gap, added, evidence, lasting=False)
        elif turnovers and not _is_passage(gap, text, run, fillings):
            lasting = turnovers >= 10 and len(having) == sum(each.event >= having[0].event for each in samples)
            inference = _infer(gap, added, evidence, lasting)
            inference = Inference.SUSPECTED if inference is Inference.CHANGE and turnovers < 2 else inference
        else:
            continue
        return Addition(inference, Change(anchor, [], added, [text], [gap]), having, evidence)
    return None


def _turns_over(earlier: Filling, later: Filling) -> bool:
    """Whether some of the text has gone. A text that only grows may have pushed it out of sight."""
    grew = later.sentences > max(earlier.sentences, 2 * EDGE) and later.shapes[:EDGE] == earlier.shapes[:EDGE]
    return not grew and not set(earlier.shapes) <= set(later.shapes)


def _recurring(gap: TemplateGap, anchor: str, own: Filling, filled: Sequence[PromptSample]) -> list[list[PromptSample]]:
    """For each sentence of this filling that has come before, always at this place: its samples. The most first."""
    ends = [each.fillings[anchor].ends for each in filled]
    every, found = " ".join(ends), {}
    for place, shape in _places(own):
        if not gap.known.get(shape) and every.count(shape) > 1:
            holders = tuple(n for n, each in enumerate(ends) if shape in each)
            if len(holders) > 1 and all(_has(filled[n].fillings[anchor], place, shape) for n in holders):
                found[holders] = [filled[n] for n in holders]
    return sorted(found.values(), key=len, reverse=True)


def _infer(gap: TemplateGap, added: list[Sentence], evidence: Evidence, lasting: bool) -> Inference:
    if evidence.early:
        return Inference.TOO_LITTLE
    count = evidence.conversations
    if any(each.shape in gap.known for each in added):
        enough, sure = 10, False
    else:
        # Where much has recurred before, or little has been seen, a run of three may be chance.
        recurring = 0 if gives_orders(added) else len(gap.known)
        enough = ENOUGH_CONVERSATIONS + (recurring > 6 or evidence.before < 6) + (count_sentences(added) > 2)
        # On only a share of the traffic, it must stand out from the sentences that are known to recur.
        sure = count >= enough + 1 + min(recurring, 3) and evidence.chance < _UNLIKELY
        sure = sure or (lasting and (evidence.within or not gap.sticky))
    if sure or (evidence.unbroken and count >= enough):
        return Inference.CHANGE
    return Inference.SUSPECTED if evidence.unbroken and count >= enough - 1 else Inference.TOO_LITTLE


def _stands_apart(gap: TemplateGap, text: list[Sentence], added: list[Sentence], fillings: list[Filling]) -> bool:
    """Whether the layout shows that it is not the gap's own text: it is beside a memory, or a line too many."""
    rest = _without(text, added)
    if not rest or gap.grows or len(added) >= EDGE or all(each.role & DATA_LABEL for each in added):
        return False
    fewest, most = gap.lines or (0, 0)
    one_too_many = fewest == most == count_lines(rest) and all(each.lines > most for each in fillings)
    return one_too_many or all(each.role & MEMORY for each in rest)


def _is_passage(gap: TemplateGap, text: list[Sentence], run: list[Sentence], fillings: list[Filling]) -> bool:
    first, last = text.index(run[0]), text.index(run[-1])
    fewest = gap.lines[0] if gap.lines else 0
    own_lines = run[0].role & STARTS_LINE and all(each.role & STARTS_LINE for each in text[last + 1 : last + 2])
    too_short = [
        (own_lines and each.lines - count_lines(run) < fewest) or each.sentences - len(run) < gap.fewest_sentences
        for each in fillings
        if each.sentences > len(run)
    ]
    displaces = 2 * sum(too_short) > len(too_short)
    rest = _without(text, run)
    listed = run[0].role & LIST_ITEM and rest and (rest[0].role & LIST_ITEM or not own_lines)
    # The best match comes first, so a long text is more likely a passage there than at the end.
    long = len(run) >= EDGE or (not first and (count_sentences(run) > 2 or weight(run) > _MOST_WORDS))
    return bool(displaces or listed or long or all(each.role & LABEL for each in run))


def _without(text: list[Sentence], some: list[Sentence]) -> list[Sentence]:
    shapes = {each.shape for each in some}
    return [each for each in text if each.shape not in shapes]


def learn_from(template: PromptTemplate, old: PromptSample, samples: Sequence[PromptSample]) -> None:
    """Notes what is usual in each gap, from a sample that made no edit in its time among the recent `samples`."""
    for anchor, filling in old.fillings.items():
        if (gap := template.gaps.get(anchor)) is None:
            continue
        others = [each for each in samples if anchor in each.fillings and each is not old]
        every, places, suspect = " ".join(each.fillings[anchor].ends for each in others), _places(filling), False
        for shape in filling.shapes:
            if shape not in every:
                continue
            having = [each for each in others if shape in each.fillings[anchor].ends]
            theirs = [each.fillings[anchor] for each in having if each.conversation != old.conversation]
            moved = any(not any(_has(each, place, shape) for place, own in places if own == shape) for each in theirs)
            if moved or filling in theirs:
                gap.remember(shape, surely=True)
            elif (
                len(theirs) > 1 and Evidence.of([old, *having], samples, template.conversations).chance < 10 * _UNLIKELY
            ):
                suspect = True
            elif theirs:
                gap.remember(shape, surely=False)
            elif sum(each.fillings[anchor] != filling for each in having) > 1:
                gap.sticky = True
        if not suspect:
            gap.measure(filling.lines, filling.sentences)


def _places(filling: Filling) -> list[tuple[int, str]]:
    """Each shape with its index from the start, or from the end, or with both."""
    shapes = filling.shapes
    ends = min(len(shapes), EDGE)
    return [(place, shapes[place]) for place in (*range(ends), *range(-ends, 0))]


def _has(filling: Filling, place: int, shape: str) -> bool:
    shapes = filling.shapes
    return -len(shapes) <= place < len(shapes) and shapes[place] == shape
