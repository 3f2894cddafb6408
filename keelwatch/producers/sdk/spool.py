"""Events that wait on disk for their destination, in order, for this process or any other of the user's.

They are JSON Lines in numbered segments. N.open may still be appended to. N.COUNT.sealed is being sent, and
reports COUNT lost events. A sealed segment never changes, so every attempt to send it says the same.
"""

import contextlib
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keelwatch import limits
from keelwatch.producers.sdk.encoded import Encoded
from keelwatch.producers.sdk.folder import Folder

SPOOL_BYTES = 256 * limits.MIB
SEGMENT_BYTES = 256 * 1024

_SEGMENT = re.compile(r"(\d{20})\.(?:open|(\d+)\.sealed)")
_DROPPED = "dropped"
_LOCK_TIMEOUT = 1.0


class _Segment(NamedTuple):
    number: int
    name: str
    dropped: int | None
    """None while it is open."""


class Spool:
    """A queue of events on disk, of at most `limit` bytes. Every method may raise OSError."""

    def __init__(self, folder: Folder, limit: int) -> None:
        self.folder, self._limit = folder, limit
        # A full spool then has a segment still open, which can report what did not fit.
        self._segment_bytes = min(SEGMENT_BYTES, limit // 4)

    def numbers(self) -> list[int]:
        """Of the segments that wait, oldest first."""
        return [segment.number for segment in self._segments()]

    def append(self, events: Sequence[Encoded]) -> tuple[int, int]:
        """Returns the number of the last segment, and how many events did not fit. Those are counted here."""
        with self.folder.lock("write.lock", _LOCK_TIMEOUT):
            segments = self._segments()
            sizes = [self._size(segment) for segment in segments]
            room = self._limit - sum(sizes)
            number = segments[-1].number if segments else 0
            filled = sizes[-1] if segments and segments[-1].dropped is None else self._segment_bytes
            lines: dict[int, list[bytes]] = {}
            left_out = []
            for event in events:
                # The newline comes first, and so ends whatever a killed writer left half written.
                line = b"\n" + event.json
                if len(line) > room:
                    left_out.append(event)
                    continue
                if filled >= self._segment_bytes:
                    number, filled = max(number + 1, time.time_ns()), 0
                lines.setdefault(number, []).append(line)
                filled, room = filled + len(line), room - len(line)
            for each, content in lines.items():
                self.folder.append(f"{each:020}.open", b"".join(content))
            self._add_dropped(sum(1 + event.dropped for event in left_out))
        return number, len(left_out)

    def send_oldest(self, send: Callable[[list[Encoded], int], None]) -> bool:
        """Gives `send` a segment's events and the number of its damaged lines, and removes it if that returns.

        False if another sender is at it: one at a time keeps the order.
        """
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(self.folder.lock("send.lock", 0))
            except TimeoutError:
                return False
            if segment := self._seal_oldest():
                events, damaged = _parse(self.folder.read(segment.name) or b"")
                if events and segment.dropped:
                    events[-1] = events[-1].reporting(segment.dropped)
                send(events, damaged)
                if not events:
                    self.add_dropped(segment.dropped or 0)
                self.folder.remove(segment.name)
        return True

    def add_dropped(self, count: int) -> None:
        if count:
            with self.folder.lock("write.lock", _LOCK_TIMEOUT):
                self._add_dropped(count)

    def take_dropped(self) -> int:
        """The losses that no event has reported yet. They are now the caller's to report."""
        if not self._dropped():
            return 0
        with self.folder.lock("write.lock", _LOCK_TIMEOUT):
            count = self._dropped()
            self.folder.remove(_DROPPED)
        return count

    def _seal_oldest(self) -> _Segment | None:
        with self.folder.lock("write.lock", _LOCK_TIMEOUT):
            oldest = next(iter(self._segments()), None)
            if oldest is None or oldest.dropped is not None:
                return oldest
            count = self._dropped()
            name = f"{oldest.number:020}.{count}.sealed"
            (self.folder.path / oldest.name).rename(self.folder.path / name)
            self.folder.remove(_DROPPED)
            return _Segment(oldest.number, name, count)

    def _segments(self) -> list[_Segment]:
        found = filter(None, map(_SEGMENT.fullmatch, self.folder.names()))
        return [_Segment(int(name[1]), name[0], int(name[2]) if name[2] else None) for name in found]

    def _size(self, segment: _Segment) -> int:
        try:
            return (self.folder.path / segment.name).stat().st_size
        except FileNotFoundError:
            return 0

    def _dropped(self) -> int:
        content = self.folder.read(_DROPPED) or b""
        return int(content) if content.isdigit() else 0

    def _add_dropped(self, count: int) -> None:
        if count:
            self.folder.replace(_DROPPED, b"%d" % (self._dropped() + count))


def _parse(content: bytes) -> tuple[list[Encoded], int]:
    events, damaged = [], 0
    for line in filter(None, content.split(b"\n")):
        try:
            event = json.loads(line)
            events.append(Encoded(str(event["agent_id"]), line, int(event.get("dropped", 0))))
        except (ValueError, KeyError, TypeError):
            damaged += 1
    return events, damaged
