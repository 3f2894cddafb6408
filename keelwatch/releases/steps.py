"""A step, and the `version` labels that it has run under. A label announces only what it came with."""

from datetime import timedelta

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.releases.configuration import Aspect, Configuration

NEW_FOR = 200
"""Events."""

_LABELS, _WITH_TOOLS = 16, 3
_CHURN, _DAY = 3, timedelta(days=1)
_TOO_FEW_TO_TEST = 48
# A label has shown what it came with after so many conversations, since a flag may give each another arm.
_SHOWN_AFTER = 8
_TURNS_A_CONVERSATION = 12  # Later turns may be of conversations from before the deploy, so they count for less.
_BUSY_SHARE, _BUSY_WITHIN = 0.1, 100


class Label(Model):
    """What a step has shown under one label. Positions count its environment's events."""

    first: int
    time: AwareDatetime
    events: int = 0
    last_opening: int = 0
    shown: dict[Aspect, list[int]] = Field(default_factory=dict)
    """For each aspect, where the first conversations that showed it began."""
    offered: list[str] | None = Field(default_factory=list)
    """The names of the tools, while it is new."""

    def is_new(self, seen: Configuration, position: int) -> bool:
        return position - self.first <= NEW_FOR and seen.time - self.time < _DAY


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
        label.last_opening = position if seen.is_opening else label.last_opening
        if label.events > NEW_FOR or not seen.version:
            label.shown, label.offered = {}, None
            return
        for aspect in seen.shown if seen.is_opening or label.events % _TURNS_A_CONVERSATION == 0 else ():
            label.shown[aspect] = [*label.shown.get(aspect, ()), position][:_SHOWN_AFTER]
        if seen.tools and label.offered is not None:
            label.offered = sorted({*label.offered, *seen.tools})

    def is_announced(self, version: str | None, aspect: Aspect, onset: int, *, strictly: bool) -> bool:
        """Whether the label had hardly shown this aspect as it was before a change that began there."""
        label = self.labels.get(version or "")
        if not version or label is None:
            return bool(version)
        before = sum(position < onset for position in label.shown.get(aspect, ()))
        # Where an edit of a prompt began is known only to within a conversation.
        return label.events <= NEW_FOR and before < ((2 if aspect == "prompt" else 1) if strictly else _SHOWN_AFTER)

    def has_yet_to_offer(self, version: str | None, tools: list[str]) -> bool:
        """For a step that offers a few of its tools at a time, so that a label shows them one by one."""
        label = self.labels.get(version or "")
        return bool(version and label and label.offered is not None and not set(tools) & set(label.offered))

    def churns(self, seen: Configuration, position: int) -> bool:
        """Whether labels come so fast, as when every commit has one, that a new one is no news."""
        others = sorted((each for name, each in self.labels.items() if name and name != seen.version), key=_first)
        latest = others[1 - _CHURN :]
        are_brief = all(each.events < _TOO_FEW_TO_TEST for each in latest)
        is_frequent = len(latest) == _CHURN - 1 and (are_brief or all(each.is_new(seen, position) for each in latest))
        return bool(seen.version) and is_frequent

    def has_a_new_label(self, seen: Configuration, position: int) -> bool:
        label = self.labels.get(seen.version or "")
        return bool(seen.version) and (label is None or label.is_new(seen, position))

    def paused_at(self, onset: int, version: str | None) -> bool:
        """Whether it was busy until then, and has opened no conversation under this label since."""
        was_busy = self.events >= _BUSY_SHARE * (self.last - self.first + 1) and self.last >= onset - _BUSY_WITHIN
        label = self.labels.get(version or "")
        return was_busy and (label is None or label.last_opening < onset)


def _first(label: Label) -> int:
    return label.first
