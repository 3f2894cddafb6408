"""Tells which template each prompt was made from, and learns new ones as the evidence comes."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pydantic import Field

from keelwatch.records.base import Model
from keelwatch.releases.templates.changes import absorb, edit
from keelwatch.releases.templates.decisions import Action, Decision, decide, decide_unrelated, sharing_marks
from keelwatch.releases.templates.edges import find_addition, learn_from
from keelwatch.releases.templates.history import MAX_EVENT_IDS, SampleHistory, event_ids
from keelwatch.releases.templates.matching import nearest
from keelwatch.releases.templates.prompt import NO_PROMPT, Prompt, Sentence, keyed_hash
from keelwatch.releases.templates.samples import (
    ENOUGH_CONVERSATIONS,
    LEARNING_EVENTS,
    Evidence,
    Inference,
    PromptSample,
)
from keelwatch.releases.templates.steps import sort_into_steps
from keelwatch.releases.templates.template import Fit, PromptTemplate, added_marks
from keelwatch.releases.templates.text import write_template

MAX_TEMPLATES = 96
_UNRELATED = "?"
"""The mark of every prompt that has nothing of any template."""


class NewTemplate(NamedTuple):
    """A template that has just been confirmed."""

    edit_of: int | None
    """The template that it is an edit of. None if it is unrelated to all: another step, or a replaced prompt."""
    event_ids: tuple[str, ...]
    """The earlier events that turn out to be its own, oldest first."""
    split: bool
    """True if nothing changed: it was there all along, and has only now been told apart."""


class TemplateMatch(NamedTuple):
    """The template of one event's prompt."""

    template: int | None
    """None if it fits no known template, and there is not yet evidence of a new one, or no room for it."""
    settled: bool
    """False if the event may be among the first of an edit that is not yet confirmed."""
    new: NewTemplate | None
    """Set once, on the event that confirms a template."""
    deviates: bool = False
    """Its fixed sentences are not the template's. One such prompt is no sign of an edit yet."""


class Templates(Model):
    """The templates of one agent's prompts, and the recent evidence about them. It holds hashes and ids, no text."""

    templates: dict[int, PromptTemplate] = Field(default_factory=dict)
    history: SampleHistory = Field(default_factory=SampleHistory)
    numbered: int = 0

    def take(self, prompt: Prompt, *, event_id: str, conversation: str, version: str | None) -> TemplateMatch:
        """Learns from one event. The events of one `conversation` count as one piece of evidence."""
        if not self.numbered:
            self._add(PromptTemplate())
        sample, fit = self._sample(prompt, conversation, version)
        self.history.note(sample, event_id)
        if self._learning:
            if self.history.events >= LEARNING_EVENTS or self.history.crowded:
                self._regroup(0, relearn=True)
            return TemplateMatch(0, True, None)

        number, settled, new, _ = self._weigh(sample, fit)
        if number is not None:
            template = self.templates[number]
            template.last_used = template.last_used if sample.marks else self.history.events
            if template.untold is not None:
                new, template.untold = NewTemplate(None, tuple(template.untold), split=True), None
        if new:
            new = new._replace(event_ids=tuple(each for each in new.event_ids if each != event_id)[:MAX_EVENT_IDS])
        if sample.events == 1:
            self.history.trim(self.templates)
        return TemplateMatch(number, settled, new, bool(sample.marks))

    def text(self, template: int, prompt: Prompt) -> str | None:
        """The template as people read it, drawn from this prompt alone. None while too little is known of it."""
        return write_template(self.templates[template], prompt) if self.revision(template) else None

    def revision(self, template: int) -> int:
        """0 while `text` is None. It rises when the text would differ."""
        held = self.templates.get(template)
        return 2 * held.revision - (not held.proven) if held and held.revision else 0

    def digest(self, template: int) -> str:
        """Of its fixed sentences."""
        return self.templates[template].digest()

    def difference(self, old: int, new: int) -> tuple[int, int]:
        """How many sentences were added, and how many dropped. A reworded one counts as both."""
        before, after = self.templates[old], self.templates[new]
        return after.count_beyond(before), before.count_beyond(after)

    def confirm(self, template: int) -> None:
        """Says that people wrote this template, so that the edits which led to it are no sign of a slot."""
        if held := self.templates.get(template):
            held.edits = {place: count for place, count in held.edits.items() if count < 0}

    def drop(self, template: int) -> None:
        """Forgets a template. Its number is never used again."""
        self.templates.pop(template, None)
        self.history.drop(template)

    def forget(self, event_ids: Collection[str]) -> None:
        """Drops what is held of these events and their conversations, beyond what the templates have learnt."""
        erased = set(event_ids)
        self.history.forget(erased)
        for template in self.templates.values():
            if template.untold:
                template.untold = [each for each in template.untold if each not in erased]

    @property
    def _learning(self) -> bool:
        return 0 in self.templates and not self.templates[0].revision

    def _sample(self, prompt: Prompt, conversation: str, version: str | None) -> tuple[PromptSample, Fit | None]:
        """The sample that an event belongs to, with its fit if that had to be worked out."""
        name, label = keyed_hash(conversation, prompt.key), keyed_hash(version, prompt.key, 3) if version else ""
        twin, learning = None, self._learning
        for sample in reversed(self.history.samples):
            if sample.digest == prompt.digest:
                if sample.conversation == name and sample.version == label:
                    return sample, None
                twin = twin or sample
            elif learning and sample.conversation == name:
                break  # Steps that take turns within a conversation are known by their order.
        sample, fit = (
            PromptSample(conversation=name, version=label, digest=prompt.digest, event=self.history.events),
            None,
        )
        if learning:
            sample.template, sample.sentences = 0, prompt.sentences
        elif twin and not (twin.sentences or twin.fillings):
            sample.template = twin.template
        else:
            fit = self._match(sample, prompt.sentences)
        self.history.add(sample, self._template_of(sample))
        return sample, fit

    def _template_of(self, sample: PromptSample) -> PromptTemplate | None:
        return None if sample.template is None else self.templates[sample.template]

    def _match(self, sample: PromptSample, sentences: tuple[Sentence, ...]) -> Fit | None:
        sample.sentences = sentences
        if not (found := nearest(self.templates, sentences)):
            sample.template, sample.marks, sample.fillings = None, (_UNRELATED, *added_marks(sentences)), {}
            return None
        number, fit = found
        template = self.templates[number]
        sample.template, sample.marks, sample.fillings = number, fit.marks, template.fillings(fit)
        if not fit.marks:
            template.note_names(fit)
            sample.sentences = sentences if template.young else ()
        return fit

    def _weigh(self, sample: PromptSample, fit: Fit | None) -> TemplateMatch:
        template, number = self._template_of(sample), sample.template
        if template and template.untold is not None and self._given(sample) is not None:
            return TemplateMatch(number, True, None)  # An event tells of one new template at most.
        if sample.marks:
            decision, settled = self._weigh_marks(sample)
        else:
            decision, settled = self._weigh_gaps(sample, fit) if fit and sample.fillings else (None, True)
        if decision and decision.action is not Action.WIDEN:
            return self._confirm(decision)
        if decision and template:
            self._widen(template, decision)
        elif fit and not sample.marks and template and number is not None and template.young:
            self._regroup(number, relearn=False)
        return TemplateMatch(self._given(sample), settled, None)

    def _weigh_marks(self, sample: PromptSample) -> tuple[Decision | None, bool]:
        template, peers, settled = self._template_of(sample), self.history.of(sample.template), True
        if template is None and (lone := self._lone_template(sample)) is not None:
            return self._weigh_beside_lone(lone, peers)
        for having in sharing_marks(sample, peers):
            evidence = Evidence.of(
                having, peers if template else self.history.samples, (template or self.history).conversations
            )
            if sample.template is None:
                decision = decide_unrelated(having, evidence, self.history.conversations)
            else:
                decision = decide(self.templates, sample.template, having, peers, evidence)
            if decision:
                return decision, True
            settled = settled and evidence.inference is not Inference.SUSPECTED
        return None, settled

    def _lone_template(self, sample: PromptSample) -> int | None:
        """The only template, if it is of one other conversation. Then each may have a prompt that is all its own."""
        own = [each for each in self.history.samples if each.template is not None]
        if len(self.templates) > 1 or not own or next(iter(self.templates.values())).conversations > 1:
            return None
        other = own[0].conversation != sample.conversation and NO_PROMPT not in (*sample.sentences, *own[0].sentences)
        return own[0].template if other else None

    def _weigh_beside_lone(self, lone: int, unrelated: list[PromptSample]) -> tuple[Decision | None, bool]:
        """A third conversation shows whether the second had a new prompt, or all prompts differ."""
        last, before = unrelated[-1], [each for each in unrelated if each.conversation != unrelated[-1].conversation]
        if before and before[-1].events > 1 and last.events > 1:
            having = [each for each in unrelated if each.events > 1]
            evidence = Evidence.of(having, self.history.samples, self.history.conversations)
            if decision := decide_unrelated(having, evidence, self.history.conversations):
                return decision, True
            self.history.move(having, lone, self.templates[lone])
            self._regroup(lone, relearn=True)
        elif len(before) > 1:
            evidence = Evidence.of(unrelated, self.history.samples, self.history.conversations)
            return decide_unrelated(unrelated, evidence, self.history.conversations), True
        return None, True

    def _weigh_gaps(self, sample: PromptSample, fit: Fit) -> tuple[Decision | None, bool]:
        template, peers = self._template_of(sample), self.history.of(sample.template)
        assert template
        found = [
            each for anchor in sample.fillings if (each := find_addition(template, anchor, fit.between[anchor], peers))
        ]
        for each in found:
            if each.inference is Inference.CHANGE:
                along = [other.change for other in found if other.samples == each.samples]
                return Decision(Action.EDIT, each.samples, each.evidence, edits=along), True
        return None, all(each.inference is not Inference.SUSPECTED for each in found)

    def _given(self, sample: PromptSample) -> int | None:
        """The template that the sample's events count under, for now."""
        template = self._template_of(sample)
        if template is None:
            return self._lone_template(sample)
        if sample.marks and sample.position >= ENOUGH_CONVERSATIONS and template.fit(sample.sentences).is_distant:
            return None
        return sample.template

    def _add(self, template: PromptTemplate) -> int:
        self.templates[self.numbered] = template
        self.numbered += 1
        return self.numbered - 1

    def _widen(self, template: PromptTemplate, decision: Decision) -> None:
        known = len(template.optional)
        for change in reversed(decision.slots):
            absorb(template, change)
        template.revision += 1
        for kin in self.templates.values():
            if kin.family == template.family:
                kin.allow(template.optional[known:])
        self._rematch()

    def _confirm(self, decision: Decision) -> TemplateMatch:
        samples, edit_of = decision.samples, None
        if decision.action is Action.LEARN:
            template = PromptTemplate.learn(samples, family=self.numbered)
        else:
            parent = self._template_of(samples[-1])
            assert parent
            template, parent.young = edit(parent, decision.slots, decision.edits, decision.evidence), False
            edit_of = samples[-1].template if parent.fixed and parent.untold is None else None
        # An old template may be back, with a variation that only its successors have learnt.
        digest = template.digest()
        if (number := next((n for n, each in self.templates.items() if each.digest() == digest), None)) is not None:
            old, self.templates[number] = self.templates[number], template
            template.revision, template.family, template.untold = old.revision + 1, old.family, old.untold
            template.conversations = max(template.conversations, old.conversations)
            self._move(samples, number)
            return TemplateMatch(number, True, None)
        if len(self.templates) >= MAX_TEMPLATES:
            return TemplateMatch(None, True, None)
        number = self._add(template)
        self._move(samples, number)
        split = decision.action is Action.LEARN and decision.evidence.inference is Inference.USUAL
        return TemplateMatch(number, True, NewTemplate(edit_of, tuple(event_ids(self.history.of(number))), split))

    def _move(self, samples: Sequence[PromptSample], number: int) -> None:
        self.history.move(samples, number, self.templates[number])
        self._rematch()

    def _rematch(self) -> None:
        """The templates have changed, so what was found of each sample may no longer hold."""
        for sample in self.history.samples:
            if sample.marks:
                before = sample.template
                self._match(sample, sample.sentences)
                if sample.template != before:
                    sample.position = max((self._template_of(sample) or self.history).conversations - 1, 0)
            elif not sample.sentences:
                sample.digest = ""

    def _regroup(self, number: int, relearn: bool) -> None:
        """Splits a young template if its samples are of several steps. The largest step keeps the number."""
        old = self.templates[number]
        members = [each for each in self.history.of(number) if each.sentences and not each.marks]
        if not members or not (relearn or old.gaps or old.optional):
            return
        steps = sort_into_steps(members)[: MAX_TEMPLATES - len(self.templates) + 1]
        if len(steps) == 1 and not relearn:
            return
        for each in members:
            each.marks = (_UNRELATED,)  # Those that no step takes are matched again.
        for step in steps:
            if step is steps[0]:
                template = self.templates[number] = PromptTemplate.learn(step, old.family)
                template.revision, template.untold = old.revision + 1, old.untold
            else:
                template = self.templates[number := self._add(PromptTemplate.learn(step, family=self.numbered))]
                template.untold = event_ids(step)[:MAX_EVENT_IDS]
            self.history.move(step, number, template)
            for each in step:
                learn_from(template, each, step)
        self._rematch()
