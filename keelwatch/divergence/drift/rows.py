"""A run of events as a detector keeps them: a row of numbers and a label each, and no text."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Self

from keelwatch.divergence.features import FIRST_ROW_BYTES, ROW_BYTES, from_first_format

_COUNT_BYTES = 4
_ERASED = "erased"


@dataclass(frozen=True, slots=True)
class EventRows:
    """Events' measures, oldest first. Each label is a line of JSON: the id, the time, and a mark if it has no text."""

    rows: bytes = b""
    labels: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, row: bytes, event_id: str, time: datetime) -> Self:
        return cls(row, (json.dumps([event_id, time.isoformat()]).encode(),))

    @classmethod
    def join(cls, runs: Iterable["EventRows"]) -> Self:
        runs = list(runs)
        return cls(b"".join([run.rows for run in runs]), tuple(chain.from_iterable([run.labels for run in runs])))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> "EventRows":
        start, stop, _ = part.indices(len(self))
        return EventRows(self.rows[start * ROW_BYTES : stop * ROW_BYTES], self.labels[part])

    def __add__(self, other: "EventRows") -> "EventRows":
        return EventRows(self.rows + other.rows, self.labels + other.labels)

    def label(self, place: int) -> tuple[str, datetime]:
        event_id, time, *_ = json.loads(self.labels[place])
        return event_id, datetime.fromisoformat(time)

    @property
    def ids(self) -> list[str]:
        """Each row's event. A stand-in has the empty id."""
        return [json.loads(label)[0] for label in self.labels]

    @property
    def with_text(self) -> list[int]:
        """The places of the events that can still be shown as examples."""
        return [place for place, label in enumerate(self.labels) if _ERASED not in json.loads(label)[2:]]

    def at(self, places: Iterable[int]) -> "EventRows":
        return EventRows.join(self[place : place + 1] for place in places)

    def replaced(self, places: Iterable[int], others: "EventRows") -> "EventRows":
        """These events, with the others in these places."""
        new = {place: others[n : n + 1] for n, place in enumerate(places)}
        return EventRows.join(new.get(place) or self[place : place + 1] for place in range(len(self)))

    def without_text(self, *, keep_ids: bool) -> "EventRows":
        """The same rows, marked so that no alert gives them as examples."""
        marked = ([event_id if keep_ids else "", time, _ERASED] for event_id, time, *_ in map(json.loads, self.labels))
        return EventRows(self.rows, tuple(json.dumps(label).encode() for label in marked))

    def to_bytes(self) -> bytes:
        return len(self).to_bytes(_COUNT_BYTES, "little") + self.rows + b"\n".join(self.labels)

    @classmethod
    def from_bytes(cls, data: bytes, *, first_format: bool = False) -> Self:
        """Raises ValueError if the data is cut short."""
        count = int.from_bytes(data[:_COUNT_BYTES], "little")
        end = _COUNT_BYTES + count * (FIRST_ROW_BYTES if first_format else ROW_BYTES)
        labels = tuple(data[end:].split(b"\n"))
        if len(labels) != count or not data.endswith(b'"]'):
            raise ValueError("a run of events is cut short")
        rows = data[_COUNT_BYTES:end]
        return cls(from_first_format(rows) if first_format else rows, labels)
