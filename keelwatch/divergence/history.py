"""A run of events as a watch keeps them: a row of numbers and a label each, and no text."""

import json
import struct
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from keelwatch.divergence.features import ROW_BYTES

_COUNT = struct.Struct("<I")


@dataclass
class History:
    """Events, oldest first. Each label is one line of JSON: the event's id and time."""

    rows: bytes = b""
    labels: list[bytes] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> "History":
        start, stop, _ = part.indices(len(self))
        return History(self.rows[start * ROW_BYTES : stop * ROW_BYTES], self.labels[part])

    def __add__(self, other: "History") -> "History":
        return History(self.rows + other.rows, self.labels + other.labels)

    def append(self, row: bytes, event_id: str, time: datetime) -> None:
        self.rows += row
        self.labels.append(json.dumps([event_id, time.isoformat()], separators=(",", ":")).encode())

    def label(self, place: int) -> tuple[str, datetime]:
        event_id, time = json.loads(self.labels[place])
        return event_id, datetime.fromisoformat(time)

    def to_bytes(self) -> bytes:
        return _COUNT.pack(len(self)) + self.rows + b"\n".join(self.labels)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError if the data is cut short."""
        count = int.from_bytes(data[: _COUNT.size], "little")
        end = _COUNT.size + count * ROW_BYTES
        labels = data[end:].splitlines()
        if len(data) < end or len(labels) != count or (labels and not labels[-1].endswith(b'"]')):
            raise ValueError("a run of events is cut short")
        return cls(data[_COUNT.size : end], labels)
