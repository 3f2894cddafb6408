"""A step, and the `version` labels that it has run under. A label announces only what it came with."""

from datetime import timedelta

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.releases.configuration import Aspect, Configuration

NEW_FOR = 200
"""Events."""

_LABELS, _WITH_TOOLS = 16, 3
_CHURN, _DAY = 3, timedelta(days=1)
# A label has shown its prompt once it has opened this many conversations, or had this many events.
_OPENINGS, _EVENTS = 2, 20
_BUSY_SHARE, _BUSY_WITHIN = 0.1, 100


class Label(Model):
    """What a step has shown under one label. Positions count its environment's events."""

    first: int
    time: AwareDatetime
    events: int = 0
    openings: int = 0
    last_opening: int = 0
    showed_prompt: int | None = None
    shown: list[Aspect] = Field(default_factory=list)
    offered: list[str] | None = Field(default_factory=list)
    """The names of the tools, while it is new."""


class Step(Model):
    """One kind of model call that an agent makes."""

    first: int
    last: int = 0
    events: int = 0
    labels: dict[str, Label] = Field(default_factory=dict)
    """The latest used is last. Events with no label count under the empty one."""

    def note(self, seen: Configuration, position: int) -> None:
        self.last, self.events = position, self.events + 1
        label = self.labels.pop(seen.version or "", None)
        if label is None:
            label = Label(first=position, time=seen.time)
            self.labels = dict([*self.labels.items()][1 - _LABELS :])
            for older in [*self.labels.values()][: 1 - _WITH_TOOLS]:
                older.offered = None
        self.labels[seen.version or ""] = label
        label.events += 1
        if seen.is_opening:
            label.openings, label.last_opening = label.openings + 1, position
        if label.showed_prompt is None and (label.openings >= _OPENINGS or label.events >= _EVENTS):
            label.showed_prompt = position
        if label.events > NEW_FOR:
            label.offered = None
            return
        label.shown += [aspect for aspect in seen.shown if aspect not in label.shown]
        if seen.tools and label.offered is not None:
            label.offered = sorted({*label.offered, *seen.tools})

    def is_announced(self, version: str | None, aspect: Aspect, onset: int) -> bool:
        """Whether the label had not yet shown this aspect as it was before the change."""
        label = self.labels.get(version or "")
        if not version or label is None:
            return bool(version)
        if aspect == "prompt":
            return label.showed_prompt is None or label.showed_prompt >= onset
        return aspect not in label.shown and label.events <= NEW_FOR

    def has_yet_to_offer(self, version: str | None, tools: list[str]) -> bool:
        """For a step that offers a few of its tools at a time, so that a label shows them one by one."""
        label = self.labels.get(version or "")
        return bool(version and label and label.offered is not None and not set(tools) & set(label.offered))

    def churns(self, seen: Configuration, position: int) -> bool:
        """Whether labels come so fast, as when every commit has one, that a new one is no news."""
        lately = {name for name, label in self.labels.items() if _is_recent(label, seen, position)}
        return len({*lately, seen.version} - {"", None}) >= _CHURN

    def came_today(self, seen: Configuration) -> bool:
        label = self.labels.get(seen.version or "")
        return bool(seen.version) and (label is None or seen.time - label.time < _DAY)

    def paused_at(self, onset: int, version: str | None) -> bool:
        """Whether it was busy until then, and has opened no conversation under this label since."""
        was_busy = self.events >= _BUSY_SHARE * (self.last - self.first + 1) and self.last >= onset - _BUSY_WITHIN
        label = self.labels.get(version or "")
        return was_busy and (label is None or label.last_opening < onset)


def _is_recent(label: Label, seen: Configuration, position: int) -> bool:
    return position - label.first <= NEW_FOR and seen.time - label.time < _DAY
