"""Histograms of how long batches take and how long events wait, shared through the live state."""

import bisect
import contextlib
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Literal

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Interaction
from keelwatch.records.wire import opening_of
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.ports.state import Collection, State, Stored

Timing = Literal["batch", "delay"]

BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, math.inf)
DELAY_STAGES = ("score", "seal")
"""Those for which each event's time since its arrival is measured."""
SAVE_EVERY = 1.0

# To decode each event again would cost many times as much.
_RECEIVED = re.compile(re.escape(opening_of(Interaction)) + rb'.*?,"received":"([^"]+)"')


class Histograms(Stored):
    """The totals of all workers, by "TIMING STAGE BOUND" for a bucket's own count and by "TIMING STAGE sum"."""

    totals: dict[str, float]

    def cumulative(self, timing: Timing, stage: str) -> list[float]:
        """For each of BOUNDS, how many took at most that long."""
        return list(accumulate(self.totals.get(f"{timing} {stage} {bound}", 0) for bound in BOUNDS))

    def seconds(self, timing: Timing, stage: str) -> float:
        return self.totals.get(f"{timing} {stage} sum", 0)


class Timings:
    """Counts in memory, and adds that to the live state from a thread of its own, so no batch waits for a write."""

    def __init__(self, state: State) -> None:
        self._stored = Collection(state, "timings", Histograms)
        self._lock, self._unsaved = threading.Lock(), Counter[str]()

    def note(self, stage: str, batch: Sequence[Message], seconds: float) -> None:
        """A stage has just finished this batch, in so many seconds."""
        self._observe("batch", stage, seconds, 1)
        if stage in DELAY_STAGES:
            for received, count in Counter(found[1] for m in batch if (found := _RECEIVED.match(m.value))).items():
                with contextlib.suppress(ValueError, OverflowError):
                    delay = time.time() - datetime.fromisoformat(received.decode()).timestamp()
                    self._observe("delay", stage, max(delay, 0), count)

    def read(self) -> Histograms:
        return self._stored.get("all") or Histograms(totals={})

    def keep_saving(self, interrupted: Callable[[float], bool]) -> None:
        while not interrupted(SAVE_EVERY):
            self.save()
        self.save()

    def save(self) -> None:
        """What cannot be saved now is kept for the next time."""

        def added(old: Histograms | None) -> Histograms:
            return Histograms(totals=Counter(old.totals if old else {}) + new)

        with self._lock:
            new, self._unsaved = self._unsaved, Counter()
        try:
            if new:
                self._stored.update("all", added)
        except UnavailableError:
            with self._lock:
                self._unsaved += new

    def _observe(self, timing: Timing, stage: str, seconds: float, count: int) -> None:
        bound = BOUNDS[bisect.bisect_left(BOUNDS, seconds)]
        with self._lock:
            self._unsaved.update({f"{timing} {stage} {bound}": count, f"{timing} {stage} sum": seconds * count})
