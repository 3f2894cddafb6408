"""All that a detector remembers, and how that is cut into named parts, of which few change with an event."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Literal

from keelwatch.divergence.drift.choice_names import ChoiceNames, learnt, still_common
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.features.choices import Choice, ChoiceKind, OfferedName
from keelwatch.errors import BadInputError

DriftKind = Literal["drift", "traffic_shift"]

# Rows hold the measures of style and of refusal, so a change to those needs a new format too.
_FORMAT, _FIRST_FORMAT = b"\x02", b"\x01"
_BASELINE_PART = 20
_RECENT_PART = 8


@dataclass
class OpenDrift:
    """A drift or traffic shift that has not ended yet. The names of its fields are stored."""

    began_id: str
    began_time: str
    began: int
    latest_change: int  # The events from here on are thought to be of one kind.
    calm_since: int  # The evidence has been low from this position on.
    changed_again: bool = False
    unconfirmed_since: int | None = None  # For drift: where it was raised, until later events bear it out.

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.began_time)


@dataclass
class DetectorMemory:
    """All that a detector keeps between events. The names of its fields are stored.

    Positions count the events that came after the baseline was ready, from 0.
    """

    baseline: EventRows = field(default_factory=EventRows)
    # While traffic is shifted: how the agent answers the new traffic. It never replaces the baseline.
    second: EventRows = field(default_factory=EventRows)
    recent: EventRows = field(default_factory=EventRows)
    count: int = 0
    floor: int = 0  # The events before this position belong to an incident that has ended.
    last_look: int = 0  # The positions of the last full test, and of the next.
    next_look: int = 0
    trend: float | None = None
    incidents: dict[DriftKind, OpenDrift] = field(default_factory=dict)
    erased: int = 0  # Events taken out of the baseline once it was ready. No later ones get their places.
    in_use: bool = False  # The baseline was handed over, and is tested against though it may be short.
    choice_names: ChoiceNames = field(default_factory=dict)

    @property
    def first(self) -> int:
        """The position of the oldest recent event."""
        return self.count - len(self.recent)

    def since(self, position: int) -> EventRows:
        """The recent events from this position on, without those of incidents that have ended."""
        return self.recent[max(0, position - self.first, self.floor - self.first) :]

    def learn_names(self, offered: Iterable[OfferedName]) -> None:
        if new := [each for each in offered if each.choice.code not in self.choice_names]:
            self.choice_names = learnt(self.choice_names, new, self.baseline.rows, self.second.rows + self.recent.rows)

    def drop_rare_names(self) -> None:
        if self.choice_names:
            self.choice_names = still_common(self.choice_names, self.baseline.rows, self.second.rows + self.recent.rows)

    def snapshot(self) -> "DetectorMemory":
        return replace(self, incidents={kind: replace(incident) for kind, incident in self.incidents.items()})


def dump(now: DetectorMemory, stored: DetectorMemory | None, *, everything: bool) -> dict[str, bytes | None]:
    """The parts to write over those of `stored`. None deletes a part."""
    parts: dict[str, bytes | None] = {}
    head = _head(now)
    if everything or stored is None or head != _head(stored):
        parts["head"] = head
    old = stored or DetectorMemory()
    for name, events, was in (("baseline", now.baseline, old.baseline), ("second", now.second, old.second)):
        if everything or events is not was:
            for n in range(0, max(len(events), len(was)), _BASELINE_PART):
                part = events[n : n + _BASELINE_PART]
                if everything or part != was[n : n + _BASELINE_PART]:
                    parts[f"{name}.{n}"] = part.to_bytes() if part else None
    for position in range(old.first, min(now.first, old.count), _RECENT_PART):
        parts[f"recent.{position}"] = None
    if everything or now.count > old.count:
        unchanged = 0 if everything else max(0, old.count - old.count % _RECENT_PART - now.first)
        for n in range(unchanged, len(now.recent), _RECENT_PART):
            parts[f"recent.{now.first + n}"] = now.recent[n : n + _RECENT_PART].to_bytes()
    return parts


def is_first_format(parts: Mapping[str, bytes]) -> bool:
    return parts.get("head", b"")[:1] == _FIRST_FORMAT


def load(parts: Mapping[str, bytes]) -> DetectorMemory:
    read = partial(EventRows.from_bytes, first_format=is_first_format(parts))
    if parts.get("head", _FORMAT)[:1] not in (_FORMAT, _FIRST_FORMAT):
        raise BadInputError("This agent's state is in another format. Accept a new baseline for it.")

    def joined(name: str, first: int, count: int, size: int) -> EventRows:
        events = EventRows.join(read(parts[f"{name}.{first + n}"]) for n in range(0, count, size))
        if len(events) != count:
            raise ValueError(f"{name} has {len(events)} events of {count}")
        return events

    try:
        head = json.loads(parts["head"][1:])
        head["baseline"] = joined("baseline", 0, head["baseline"], _BASELINE_PART)
        head["second"] = joined("second", 0, head["second"], _BASELINE_PART)
        head["recent"] = joined("recent", head["count"] - head["recent"], head["recent"], _RECENT_PART)
        head["incidents"] = {kind: OpenDrift(**fields) for kind, fields in head["incidents"].items()}
        names = [Choice(ChoiceKind(kind), *words) for kind, *words in head.get("choice_names", {}).values()]
        head["choice_names"] = {choice.code: choice for choice in names}
        return DetectorMemory(**head)
    except (KeyError, TypeError, ValueError) as error:
        raise BadInputError(f"This agent's state is damaged ({error}). Accept a new baseline for it.") from error


def _head(memory: DetectorMemory) -> bytes:
    """All but the events themselves: of each run, only its length."""
    return _FORMAT + json.dumps(vars(memory), default=_brief, separators=(",", ":")).encode()


def _brief(value: EventRows | OpenDrift) -> object:
    return len(value) if isinstance(value, EventRows) else vars(value)
