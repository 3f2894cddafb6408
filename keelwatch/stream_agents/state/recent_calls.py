"""The latest reports of each tenant's calls, in one order that all servers and workers agree on.

They stand in a ring of documents. A process keeps an index of them, reads what others have added, and adds its own only
if nobody came between. So of two reports of a call that reach two servers at once, one finds the other.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from keelwatch.queries.reported_calls import CallReport
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.stream_agents.state.call_index import CallIndex

KEPT_FOR = 900.0
RING, FULL_AT, MOST_AT_ONCE = 512, 64, 256
MOST_INDEXED = 60_000

T = TypeVar("T")


class CallSegment(Stored):
    """One document of the ring. Once it is full, it stays as it is until its place is needed."""

    number: int
    written: float
    reports: list[CallReport]


class RecentCalls:
    """One tenant's ring, with this process's index of it."""

    def __init__(self, state: State, tenant: str) -> None:
        self._segments = Collection(state, f"calls.{tenant}", CallSegment)
        self._lock = threading.Lock()
        self._last: CallSegment | None = None
        self._indexes, self._begun = [CallIndex(), CallIndex()], time.monotonic()

    def look(self, read: Callable[[Sequence[CallIndex]], T]) -> T:
        with self._lock:
            self._catch_up()
            return read(self._indexes)

    def decide(self, decide: Callable[[Sequence[CallIndex]], Sequence[CallReport]]) -> None:
        """Adds the reports that `decide` makes of all before them. It is called again if another process came first."""
        with self._lock:
            while True:
                revision, segment = self._catch_up()
                if not (reports := decide(self._indexes)):
                    return
                segment = CallSegment(number=segment.number, written=time.time(), reports=[*segment.reports, *reports])
                if self._segments.commit({_place(segment.number): (revision, segment)}):
                    self._take(segment)
                    return

    def _catch_up(self) -> tuple[str, CallSegment]:
        """The segment that is to be added to, with the revision of its place."""
        while True:
            number = self._last.number if self._last else 0
            places = self._segments.checkout([_place(number), _place(number + 1)])
            (revision, here), (next_revision, following) = places.values()
            if not (self._last and here and here.number == number):
                # This process is new or was lapped, or the live state was lost.
                self._load()
                if self._last is None:
                    return revision, CallSegment(number=0, written=0, reports=[])
                continue
            self._take(here)
            if len(here.reports) < FULL_AT:
                return revision, here
            if not following or following.number <= number:
                return next_revision, CallSegment(number=number + 1, written=0, reports=[])
            self._take(following)

    def _load(self) -> None:
        self._last = None
        for segment in sorted(self._segments.all().values(), key=lambda segment: segment.number):
            if time.time() - segment.written < KEPT_FOR:
                self._take(segment)
            self._last = segment

    def _take(self, segment: CallSegment) -> None:
        """The index has two halves, so that the older can be dropped whole."""
        if len(self._indexes[0].reports) > MOST_INDEXED // 2 or time.monotonic() - self._begun > KEPT_FOR:
            self._indexes, self._begun = [CallIndex(), self._indexes[0]], time.monotonic()
        known = len(self._last.reports) if self._last and self._last.number == segment.number else 0
        for report in segment.reports[known:]:
            self._indexes[0].add(report)
        self._last = segment


def _place(number: int) -> str:
    return str(number % RING)
