"""The recent samples of an agent, and the bounds on them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from pydantic import Field

from keelwatch.records.base import Model
from keelwatch.releases.templates.edges import learn_from
from keelwatch.releases.templates.samples import PromptSample
from keelwatch.releases.templates.template import PromptTemplate

MAX_EVENT_IDS = 64
_IDS_OF_PLAIN_SAMPLE = 6
_MOST_PLAIN = 14
_MOST_DEVIATING, _DEVIATING_EVENTS = 32, 1000
_YOUNG_CONVERSATIONS, _MOST_YOUNG = 24, 64
_MOST_SENTENCES = 12_000
_CONVERSATIONS_KNOWN = 64


class SampleHistory(Model):
    """The samples that deviate from their template, those of young templates, and the latest few of the others."""

    samples: list[PromptSample] = Field(default_factory=list)
    seen: dict[str, list[int]] = Field(default_factory=dict)
    """The latest conversations, with the templates that have counted each."""
    events: int = 0
    conversations: int = 0

    def of(self, template: int | None) -> list[PromptSample]:
        return [each for each in self.samples if each.template == template]

    def add(self, sample: PromptSample, template: PromptTemplate | None) -> None:
        """Its conversation is counted once, however many turns and prompts it has."""
        counted = self.seen.pop(sample.conversation, None)
        if counted is None:
            counted = []
            self.conversations += 1
        if template and sample.template is not None and sample.template not in counted:
            counted.append(sample.template)
            template.conversations += 1
        self.seen[sample.conversation] = counted
        if len(self.seen) > _CONVERSATIONS_KNOWN:
            del self.seen[next(iter(self.seen))]
        sample.position = (template or self).conversations - 1
        self.samples.append(sample)

    def note(self, sample: PromptSample, event_id: str) -> None:
        """An id is kept only if the event may yet move to another template."""
        self.events += 1
        sample.events += 1
        if len(sample.ids) < (MAX_EVENT_IDS if sample.sentences else _IDS_OF_PLAIN_SAMPLE if sample.fillings else 0):
            sample.ids.append((self.events, event_id))

    def move(self, samples: Sequence[PromptSample], number: int, template: PromptTemplate) -> None:
        """Makes them the latest samples of a template that has counted them already."""
        names = list(dict.fromkeys(each.conversation for each in samples))
        for each in samples:
            each.template, each.marks = number, ()
            each.position = max(template.conversations - len(names) + names.index(each.conversation), 0)
            each.fillings = template.fillings(template.fit(each.sentences)) if each.sentences else {}
        for name in names:
            if number not in self.seen.get(name, [number]):
                self.seen[name].append(number)

    def drop(self, template: int) -> None:
        self.samples = [each for each in self.samples if each.template != template]
        self.seen = {name: [each for each in counted if each != template] for name, counted in self.seen.items()}

    def forget(self, event_ids: Collection[str]) -> None:
        gone = {each.conversation for each in self.samples if any(name in event_ids for _, name in each.ids)}
        self.samples = [each for each in self.samples if each.conversation not in gone]
        self.seen = {name: counted for name, counted in self.seen.items() if name not in gone}

    @property
    def crowded(self) -> bool:
        return sum([len(each.sentences) for each in self.samples]) > _MOST_SENTENCES

    def trim(self, templates: Mapping[int, PromptTemplate]) -> None:
        if whole := [each for each in self.samples if each.sentences]:
            self._trim_young([each for each in whole if not each.marks], templates)
            deviating = [each for each in whole if each.marks]
            while deviating and (
                len(deviating) > _MOST_DEVIATING
                or deviating[0].event < self.events - _DEVIATING_EVENTS
                or (len(deviating) > 4 and self.crowded)
            ):
                self._remove(deviating.pop(0))
        plain = [each for each in self.samples if not each.sentences]
        while len(plain) > _MOST_PLAIN + 2 * min(len({each.template for each in plain}) - 1, 8):
            old = plain.pop(self._stalest(plain))
            self._remove(old)
            if old.fillings and old.template is not None:
                learn_from(templates[old.template], old, [each for each in plain if each.template == old.template])

    def _trim_young(self, young: list[PromptSample], templates: Mapping[int, PromptTemplate]) -> None:
        full = len(young) > _MOST_YOUNG or self.crowded
        for sample in young:
            assert sample.template is not None
            template = templates[sample.template]
            template.young = template.young and not full and template.conversations < _YOUNG_CONVERSATIONS
            if not template.young:
                sample.sentences, sample.ids = (), sample.ids[: _IDS_OF_PLAIN_SAMPLE if sample.fillings else 0]

    def _stalest(self, plain: list[PromptSample]) -> int:
        """Each template and version keeps its latest samples, so that a small roll-out is not crowded out."""
        groups = [(each.template, each.version) for each in plain]

        def staleness(group: tuple[int | None, str]) -> float:
            return counts[group] + (self.events - plain[groups.index(group)].event) / 50

        return groups.index(max(counts := Counter(groups), key=staleness))

    def _remove(self, sample: PromptSample) -> None:
        self.samples = [each for each in self.samples if each is not sample]


def event_ids(samples: Iterable[PromptSample]) -> list[str]:
    """Oldest first."""
    return [name for _, name in sorted(each for sample in samples for each in sample.ids)]
