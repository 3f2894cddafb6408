"""A run of events as a watch keeps them: a row of numbers and a label each, and no text."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from keelwatch.divergence.features import ROW_BYTES

_COUNT_BYTES = 4


@dataclass(frozen=True, slots=True)
class History:
    """Events, oldest first. Each label is one line of JSON: the event's id and time."""

    rows: bytes = b""
    labels: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, row: bytes, event_id: str, time: datetime) -> Self:
        return cls(row, (json.dumps([event_id, time.isoformat()]).encode(),))

    @classmethod
    def join(cls, runs: Iterable["History"]) -> Self:
        runs = list(runs)
        return cls(b"".join(run.rows for run in runs), tuple(label for run in runs for label in run.labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> "History":
        start, stop, _ = part.indices(len(self))
        return History(self.rows[start * ROW_BYTES : stop * ROW_BYTES], self.labels[part])

    def __add__(self, other: "History") -> "History":
        return History(self.rows + other.rows, self.labels + other.labels)

    def label(self, place: int) -> tuple[str, datetime]:
        event_id, time = json.loads(self.labels[place])
        return event_id, datetime.fromisoformat(time)

    def to_bytes(self) -> bytes:
        return len(self).to_bytes(_COUNT_BYTES, "little") + self.rows + b"\n".join(self.labels)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError if the data is cut short."""
        count = int.from_bytes(data[:_COUNT_BYTES], "little")
        end = _COUNT_BYTES + count * ROW_BYTES
        labels = tuple(data[end:].splitlines())
        if len(labels) != count or not data.endswith(b'"]'):
            raise ValueError("a run of events is cut short")
        return cls(data[_COUNT_BYTES:end], labels)
