"""What prompts that deviate alike have changed in their template, and how a template takes a change in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from keelwatch.releases.templates.alignment import align, common, count_lines, count_sentences, pair_alike
from keelwatch.releases.templates.prompt import DATA, MEMORY, VARIES, Sentence
from keelwatch.releases.templates.samples import Evidence
from keelwatch.releases.templates.template import MAX_OPTIONAL, START, Fit, PromptTemplate, TemplateGap

_MORE_REWRITES = 4


@dataclass(eq=False)
class Change:
    """What is different at one place in a template."""

    anchor: str
    dropped: list[Sentence]
    added: list[Sentence]
    texts: list[list[Sentence]] = field(default_factory=list)
    """All that each of the prompts has there. Empty if only an amount has changed."""
    gaps: list[TemplateGap] = field(default_factory=list)
    """The template's gaps there."""

    @property
    def is_amount(self) -> bool:
        return not self.texts

    @property
    def anchors(self) -> list[str]:
        return [self.anchor, *(each.shape for each in self.dropped)]

    @property
    def varied(self) -> bool:
        """Whether the prompts have text there besides what they all have."""
        return any(None in align(self.added, text) for text in self.texts)

    @property
    def reworded(self) -> dict[int, tuple[int, Sentence]]:
        return pair_alike(self.dropped, self.added)

    @property
    def place(self) -> str:
        """Its name in `PromptTemplate.edits`: a sign, and the shape of a fixed sentence."""
        return f"={self.dropped[0].shape}" if self.is_amount else ("-" if self.dropped else "+") + self.anchor


def find_changes(template: PromptTemplate, fits: Sequence[Fit], evidence: Evidence) -> Iterator[Change]:
    """The changes that all of these prompts have, in the template's order."""
    left = -1
    for right in (*sorted({n for fit in fits for n in fit.found}), len(template.fixed)):
        change = Change(template.anchor(left), template.fixed[left + 1 : right], [])
        anchors = change.anchors
        change.texts = [_text_between(template, fit, left, right) for fit in fits]
        change.gaps = [template.gaps[each] for each in anchors if each in template.gaps]
        if change.dropped or (not change.gaps and all(change.texts)):
            change.added = common(change.texts)
            if change.gaps:
                change.added = _outside_gaps(change, evidence)
            yield change
        if all(right in fit.found for fit in fits):
            old, amounts = template.fixed[right], {fit.found[right].numbers for fit in fits}
            if old.numbers != VARIES and old.numbers not in amounts:
                new = old._replace(numbers=amounts.pop() if len(amounts) == 1 else VARIES)
                yield Change(template.anchor(right - 1), [old], [new])
        left = right


def _text_between(template: PromptTemplate, fit: Fit, left: int, right: int) -> list[Sentence]:
    """Where sentences are dropped, what replaces them may stand for their neighbours too, if the prompt lacks those."""
    if right > left + 1:
        while left >= 0 and left not in fit.found:
            left -= 1
        while right < len(template.fixed) and right not in fit.found:
            right += 1
    return [each for n in range(left, right) for each in fit.between.get(template.anchor(n), ())]


def _outside_gaps(change: Change, evidence: Evidence) -> list[Sentence]:
    """Of the text that the prompts share beside a gap, what is not just the same passage retrieved for them all."""
    alike = {place for place, _ in change.reworded.values()}
    trusted = evidence.is_broad and (change.varied or count_sentences(change.dropped) > 1)
    known = {shape for gap in change.gaps for shape in gap.known}
    return [
        each
        for place, each in enumerate(change.added)
        if place in alike or (trusted and not each.role & DATA and each.shape not in known)
    ]


def absorb(template: PromptTemplate, change: Change) -> None:
    """Widens the template, so that prompts fit it with the change and without."""
    if change.is_amount:
        _replace(template, change, [change.dropped[0]._replace(numbers=VARIES)])
        return
    reworded = change.reworded
    loose, paired = [both for _, both in reworded.values()], {place for place, _ in reworded.values()}
    dropped = [each for n, each in enumerate(change.dropped) if n not in reworded]
    added = [each for n, each in enumerate(change.added) if n not in paired]
    shapes = [each.shape for each in dropped + added]
    _replace(template, change, loose)
    is_data = any(VARIES in each.words or each.role & (MEMORY | DATA) for each in added + dropped)
    grows = bool(added) and change.place in template.edits
    full = len(template.optional) + len(shapes) > MAX_OPTIONAL
    if not (change.gaps or change.varied or (dropped and added) or is_data or grows or full):
        template.optional += shapes
        return
    gap = TemplateGap(sticky=bool(dropped), grows=grows)
    for old in change.gaps:
        gap.known |= old.known
    for shape in shapes:
        gap.remember(shape, surely=True)
    if dropped:
        lines = count_lines(dropped) + sum(each.lines[0] for each in change.gaps if each.lines)
        gap.measure(lines, len(dropped) + sum(each.fewest_sentences for each in change.gaps))
    for text in change.texts:
        gap.measure(count_lines(text), len(text))
    _place_gap(template, change, loose, gap)


def edit(
    parent: PromptTemplate, slots: Sequence[Change], edits: Sequence[Change], evidence: Evidence
) -> PromptTemplate:
    """A copy of the template with these changes."""
    template = parent.model_copy(deep=True)
    order = {each.shape: n for n, each in enumerate(parent.fixed)}
    # From the end, so that no change removes the anchor of one that is still to be made.
    for change in sorted([*slots, *edits], key=lambda each: (order.get(each.anchor, -1), each.is_amount), reverse=True):
        if change in slots:
            absorb(template, change)
        else:
            _apply(template, change, evidence)
    anchors = {START, *(each.shape for each in template.fixed)}
    template.since = {shape: count for shape, count in template.since.items() if shape in anchors}
    template.edits = {place: count for place, count in template.edits.items() if place[1:] in anchors}
    template.conversations = evidence.before + evidence.conversations
    template.young, template.revision, template.untold = False, 1, None
    return template


def _apply(template: PromptTemplate, change: Change, evidence: Evidence) -> None:
    # A name that has not had the chance to vary may be a user's.
    hidden = {place for n, (place, _) in change.reworded.items() if change.dropped[n].names == VARIES}
    doubtful = not evidence.is_broad and not change.is_amount
    added = [
        each._replace(names=VARIES) if each.names and (doubtful or place in hidden) else each
        for place, each in enumerate(change.added)
    ]
    _replace(template, change, added)
    template.since |= {each.shape: evidence.before for each in added}
    if not change.dropped:
        # A sentence that was itself an edit is likelier to be edited again than to be a slot.
        template.edits[f"-{change.anchor}"] = -_MORE_REWRITES
    if added and not evidence.relabelled:
        place = change.place if change.dropped else f"+{added[-1].shape}"
        template.edits[place] = template.edits.get(change.place, 0) + 1
    if change.gaps or change.varied:
        _place_gap(template, change, added, change.gaps[0] if change.gaps else TemplateGap())


def _replace(template: PromptTemplate, change: Change, new: list[Sentence]) -> None:
    shapes = [START, *(each.shape for each in template.fixed)]
    start = shapes.index(change.dropped[0].shape) - 1 if change.dropped else shapes.index(change.anchor)
    end = start + len(change.dropped)
    # A sentence that two changes add is held once.
    held = {each.shape for each in (*template.fixed[:start], *template.fixed[end:])}
    template.fixed[start:end] = {each.shape: each for each in new if each.shape not in held}.values()


def _place_gap(template: PromptTemplate, change: Change, fixed: list[Sentence], gap: TemplateGap) -> None:
    """Puts the gap where the prompts have other text, around the sentences that are now fixed at this place."""
    anchors = set()
    for text in change.texts:
        anchor = change.anchor
        for n in align(fixed, text):
            if n is None:
                anchors.add(anchor)
            else:
                anchor = fixed[n].shape
    for anchor in change.anchors:
        template.gaps.pop(anchor, None)
    for anchor in sorted(anchors or {change.anchor}):
        template.gaps[anchor] = gap.model_copy(deep=True)
