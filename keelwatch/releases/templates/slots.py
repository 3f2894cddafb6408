"""Tells an edit from a slot: a place that the app fills in, which had not been seen to vary."""

from keelwatch.releases.templates.alignment import count_lines, gives_orders, is_phrase, shared_ends
from keelwatch.releases.templates.changes import Change
from keelwatch.releases.templates.prompt import (
    AFTER_LABEL,
    DATA,
    DATA_LABEL,
    MEMORY,
    REPEATED,
    STARTS_LINE,
    VALUE,
    VARIES,
    Sentence,
)
from keelwatch.releases.templates.samples import ENOUGH_CONVERSATIONS, Evidence
from keelwatch.releases.templates.template import PromptTemplate

WELL_PROVEN = 16
"""Conversations. What so many have had between two gaps is no longer taken for chance."""
_MOST_REWRITES = 2
_MOST_APPENDS = 3
_SOON = 30
"""Conversations. Sentences that are appended this soon after one another are a list that grows."""
_LONGEST_NAME = 3


def is_slot(template: PromptTemplate, change: Change, evidence: Evidence) -> bool:
    """Whether the change only shows that this place varies, as a name or retrieved text does."""
    touched = change.dropped + change.added
    if not change.is_amount and all(each.role & (MEMORY | DATA_LABEL) for each in touched):
        return change.varied or bool(change.gaps) or any(each.role & MEMORY for each in touched)
    repeats = 0 if evidence.relabelled else template.edits.get(change.place, 0)
    if not change.dropped:
        soon = evidence.before - template.since.get(change.anchor, 0) < _SOON
        return (repeats >= _MOST_APPENDS and soon) or (change.varied and not evidence.is_broad)

    # Text that only a conversation or two have had may be their own.
    support = evidence.before - max(template.since.get(each.shape, 0) for each in change.dropped)
    unproven = (
        support < (WELL_PROVEN if _may_be_chance(template, change) else ENOUGH_CONVERSATIONS) and not evidence.within
    )
    if not change.added:
        return _is_emptied_slot(change, unproven)
    is_labelled_value = change.dropped[0].role & (AFTER_LABEL | STARTS_LINE) == AFTER_LABEL
    if unproven or repeats >= (1 if is_labelled_value else _MOST_REWRITES):
        return True
    return change.added[0].numbers == VARIES if change.is_amount else _is_refilled_slot(change)


def is_amid_gaps(template: PromptTemplate, change: Change) -> bool:
    return change.anchor in template.gaps and change.dropped[-1].shape in template.gaps


def _may_be_chance(template: PromptTemplate, change: Change) -> bool:
    """Retrieved texts share a stock phrase or a whole passage by chance, which then stands between two gaps."""
    return is_amid_gaps(template, change) and (all(map(is_phrase, change.dropped)) or len(change.dropped) > 2)


def _is_emptied_slot(change: Change, unproven: bool) -> bool:
    """Fixed text is gone, and nothing fixed has taken its place."""
    is_data = bool(change.dropped[0].role & DATA)
    if not change.gaps:
        return change.varied or (unproven and is_data)
    # If the gap has grown by what is gone, that was one of its passages.
    most = sum(gap.lines[1] for gap in change.gaps if gap.lines)
    growths = [count_lines(text) - most for text in change.texts]
    grown = 2 * sum(0 < each <= count_lines(change.dropped) for each in growths) > len(growths)
    return unproven or (grown and most > 0) or is_data or all(each.role & REPEATED for each in change.dropped)


def _is_refilled_slot(change: Change) -> bool:
    """Fixed text is gone, and the prompts all have the same text in its place."""
    dropped, added, reworded = change.dropped, change.added, change.reworded
    if len(reworded) == len(dropped) == len(added):
        return all(_differ_in_value(dropped[n], added[place]) for n, (place, _) in reworded.items())
    only_moved = len(added) > len(dropped) and {each.words for each in dropped} <= {each.words for each in added}
    are_passages = not reworded and all(len(each) > 1 and not gives_orders(each) for each in (dropped, added))
    return bool(dropped[0].role & (DATA | AFTER_LABEL if are_passages else DATA)) and not only_moved


def _differ_in_value(old: Sentence, new: Sentence) -> bool:
    """Whether two sentences differ only in words that vary, or in a name and a few words that may be one."""
    head, tail = shared_ends(old, new)
    middles = [each.words[len(head) : len(each.words) - len(tail)] for each in (old, new)]
    return middles[1] == VARIES or (VALUE in middles and all(0 < len(each) <= _LONGEST_NAME for each in middles))
