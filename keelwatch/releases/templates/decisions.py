"""Decides what prompts that deviate alike amount to: a slot, an edit, another template, or nothing yet."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from keelwatch.releases.templates.alignment import common, count_sentences, gives_orders, weight
from keelwatch.releases.templates.changes import Change, find_changes
from keelwatch.releases.templates.edges import find_addition
from keelwatch.releases.templates.prompt import DATA, DATA_LABEL, INSTRUCTION, MEMORY, VARIES, Sentence
from keelwatch.releases.templates.samples import ENOUGH_EVENTS, Evidence, Inference, PromptSample
from keelwatch.releases.templates.slots import WELL_PROVEN, is_amid_gaps, is_slot
from keelwatch.releases.templates.steps import SHORT, is_substantial, sort_into_steps
from keelwatch.releases.templates.template import Fit, PromptTemplate

_MOST_TRIED = 4
_MANY = 8
"""Conversations. So many with nothing in common are no longer one-off prompts, if they come close together."""
_RARE = 12
"""What comes in fewer than one conversation in this many is rare."""


class Action(Enum):
    """What is to be done with the templates."""

    WIDEN = auto()
    """The template varies in places where it was not known to."""
    EDIT = auto()
    """A copy of the template, with the edits, becomes a new one."""
    LEARN = auto()
    """A new template is learnt from the samples alone."""


class Decision(NamedTuple):
    """An action, and the samples that it is taken for."""

    action: Action
    samples: Sequence[PromptSample]
    evidence: Evidence
    slots: Sequence[Change] = ()
    edits: Sequence[Change] = ()


def sharing_marks(sample: PromptSample, peers: Sequence[PromptSample]) -> Iterator[list[PromptSample]]:
    """The few largest sets of samples that share a mark with this one."""
    marked = [(each, set(each.marks)) for each in peers if each.marks]
    sets = {tuple(n for n, (_, marks) in enumerate(marked) if mark in marks) for mark in sample.marks}
    for members in sorted(sets, key=lambda each: (-len(each), each))[:_MOST_TRIED]:
        yield [marked[n][0] for n in members]


def decide_unrelated(having: list[PromptSample], evidence: Evidence, conversations: int) -> Decision | None:
    """For prompts that have nothing of any template."""
    if evidence.inference not in (Inference.CHANGE, Inference.USUAL):
        return None
    fixed = common([each.sentences for each in having])
    if weight(fixed) <= SHORT and any(len(each.sentences) > len(fixed) for each in having):
        close = len(having) >= _MANY and conversations - having[-_MANY].position <= 4 * _MANY
        if not close or len(sort_into_steps(having)) > 1:
            return None
    return Decision(Action.LEARN, having, evidence)


def decide(
    templates: Mapping[int, PromptTemplate],
    number: int,
    having: list[PromptSample],
    peers: list[PromptSample],
    evidence: Evidence,
) -> Decision | None:
    """For prompts that are nearest to this template. `peers` are all of its recent samples."""
    template, inference = templates[number], evidence.inference
    enough = inference in (Inference.CHANGE, Inference.USUAL)
    if not enough and evidence.before >= WELL_PROVEN:
        return None
    fits = [template.fit(each.sentences) for each in having]
    changes = list(find_changes(template, fits, evidence))
    slots = [each for each in changes if is_slot(template, each, evidence)]
    edits = [each for each in changes if each not in slots]
    # A template of a few conversations still holds some of their retrieved text, and lets go of it at once.
    amid_gaps = evidence.before < WELL_PROVEN and all(fit.shared for fit in fits)
    shed = [
        each for each in slots if each.dropped and (not evidence.proven or (amid_gaps and is_amid_gaps(template, each)))
    ]
    if shed:
        return Decision(Action.WIDEN, having, evidence, shed)
    if not enough or not changes:
        return None

    if _is_other_template(templates, template, changes, inference):
        if any(each.added for each in changes) or not any(each.varied for each in changes):
            return Decision(Action.LEARN, having, evidence)
        # Odd prompts and other steps lack the same sentences too, and must not wear the template away.
        most = evidence.conversations >= _MANY and evidence.since <= 2 * evidence.conversations
        if not most or not any(fit.shared for fit in fits) or len(sort_into_steps(having)) > 1:
            return None
    # Text that is different each time makes a gap, unless it is so rare that it is only odd.
    if not any(each.dropped or each.added for each in changes) and evidence.since > _RARE * evidence.conversations:
        return None
    if inference is Inference.USUAL or not edits:
        return Decision(Action.WIDEN, having, evidence, changes)
    if any(_needs_more(templates, template, each, evidence) for each in edits):
        return None
    return Decision(Action.EDIT, having, evidence, slots, [*edits, *_along(template, changes, fits[-1], having, peers)])


def _is_other_template(
    templates: Mapping[int, PromptTemplate], template: PromptTemplate, changes: list[Change], inference: Inference
) -> bool:
    """Whether the prompts have too little of the template's own text to be of it, or an edit of it."""
    dropped, added = list[Sentence](), list[Sentence]()
    for change in changes:
        if not change.is_amount and not _is_data(template, change):
            reworded = change.reworded
            dropped += [each for n, each in enumerate(change.dropped) if n not in reworded]
            added += change.added if len(change.added) > len(reworded) else []
    gone = {each.shape for each in dropped}
    kept = [each for each in template.fixed if each.shape not in gone]
    preambles = {each.shape for other in templates.values() if other.family != template.family for each in other.fixed}
    own = weight(each for each in kept if each.shape not in preambles)
    if not added and not any(change.varied and not change.gaps for change in changes):
        return 3 * own < weight(dropped) and count_sentences(dropped) > 1
    stands = own > SHORT or any(each.role & INSTRUCTION for each in kept)
    if added and stands and not (gives_orders(dropped) and gives_orders(added)):
        return False  # The template stands, and a passage has taken another's place.
    if inference is Inference.USUAL and dropped:
        if weight(kept) > SHORT and not gives_orders(dropped):
            return False
        if gives_orders(added) and all(is_substantial(each, weight(kept)) for each in (dropped, added)):
            return True
    return own < weight(dropped) and (count_sentences(dropped) > 1 or 2 * own < weight(dropped))


def _is_data(template: PromptTemplate, change: Change) -> bool:
    """Whether what was dropped is labelled as data, or stood at a place that has been rewritten before."""
    if template.edits.get(change.place, 0) > 0:
        return True
    roles = [each.role for each in change.dropped]
    return bool(roles and (roles[0] & (DATA | MEMORY) or all(each & DATA_LABEL for each in roles)))


def _needs_more(
    templates: Mapping[int, PromptTemplate], template: PromptTemplate, edit: Change, evidence: Evidence
) -> bool:
    """Whether the edit might still be one conversation's retrieved text, or a passage that was fixed by chance."""
    if evidence.within:
        return False
    long = len(edit.added) > 3 or count_sentences(edit.dropped) > 2
    if edit.gaps and not edit.added and evidence.chance > 0.02 and (long or evidence.events < ENOUGH_EVENTS):
        return True
    if evidence.is_broad:
        return False
    if edit.added and any(VARIES in each.words for each in edit.dropped):
        return True
    # An earlier edit that only one conversation ever had shows that one conversation is too little here.
    family = [each for each in templates.values() if each.family == template.family and each.since]
    misled = any(each.conversations - max(each.since.values()) < 2 for each in family)
    return misled or (long and not edit.dropped) or any(each.role & DATA for each in edit.added[:2] if not edit.dropped)


def _along(
    template: PromptTemplate, changes: list[Change], fit: Fit, having: list[PromptSample], peers: list[PromptSample]
) -> Iterator[Change]:
    """Sentences that came with the edit beside varying text. On their own they would need more evidence."""
    touched = {anchor for each in changes for anchor in each.anchors}
    for anchor in template.gaps:
        if anchor in fit.between and anchor not in touched:
            found = find_addition(template, anchor, fit.between[anchor], peers)
            if found and len(found.samples) == len(having) > 2:
                yield found.change
