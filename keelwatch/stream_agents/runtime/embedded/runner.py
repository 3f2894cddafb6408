"""Runs stages in this process, each on a thread of its own."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from keelwatch.errors import UnavailableError
from keelwatch.stream_agents.ports.log import SLOTS
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.runtime.timings import Timings
from keelwatch.stream_agents.runtime.turns import Feed, Turns
from keelwatch.stream_agents.stage import RETRY, Stage, failure_of, run_batch, run_ticks
from keelwatch.stream_agents.topology import STAGES

logger = logging.getLogger(__name__)


class Runner:
    """The embedded runtime's scheduler. It starts the stages at once, and stops them all if one fails."""

    def __init__(self, log: SqliteLog, state: State, stages: Sequence[Stage]) -> None:
        self._log, self._state, self._stages, self._timings = log, state, stages, Timings(state)
        self._stopping = threading.Event()
        self._working = {stage.name: threading.Lock() for stage in stages}
        self.failure: str | None = None
        """Why the stages stopped, if they did. What they had not finished waits in the log."""
        jobs = [("timings", partial(self._timings.keep_saving, self._stopping.wait))]
        for stage in stages:
            jobs.append((stage.name, partial(self._consume, stage)))
            jobs.append((stage.name, partial(run_ticks, stage, log, self._stopping.wait)))
        self._threads = [threading.Thread(target=self._guarded, args=job, name=job[0], daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    @contextlib.contextmanager
    def holding(self, stage: str) -> Iterator[None]:
        """Keeps a stage between two batches."""
        if not self._working[stage].acquire(timeout=60):
            raise UnavailableError(f"the {stage} stage cannot finish its batch; the server's log says why")
        try:
            yield
        finally:
            self._working[stage].release()

    def close(self) -> None:
        self._stop()
        for stage in self._stages:
            stage.close()
        for thread in self._threads:
            thread.join()

    def _stop(self) -> None:
        self._stopping.set()
        for arrival in self._log.arrivals.values():
            arrival.set()

    def _guarded(self, name: str, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.failure = failure_of(f"the {name} stage", error)
            self._stop()

    def _consume(self, stage: Stage) -> None:
        arrival, spec = self._log.arrivals[stage.name], STAGES[stage.name]
        feed = Feed(arrival, lambda: self._read_ahead(stage, turns))
        turns = Turns(stage, self._log, self._state, feed, partial(self._timings.note, stage.name))
        while True:
            arrival.clear()
            if self._stopping.is_set():
                turns.clear()
                return
            try:
                size = self._turn(stage, turns) if spec.takes_turns else self._step(stage)
            except UnavailableError as error:
                turns.clear()
                logger.warning("%s waits %.2g s: %s", stage.name, RETRY.longest, error)
                self._stopping.wait(RETRY.longest)
                continue
            if not size and not self._stopping.is_set():
                arrival.wait()
            if size < stage.batch_size and not spec.after_seal:
                self._stopping.wait(spec.linger)

    def _turn(self, stage: Stage, turns: Turns) -> int:
        """A turn counts as a full batch, since none of these stages lingers here."""
        self._read_ahead(stage, turns)
        with self._working[stage.name]:
            if not turns or (finished := turns.run(self._stopping.wait)) is None:
                return 0
            if finished:
                self._log.acknowledge(stage.name, finished[-1])
        return stage.batch_size

    def _read_ahead(self, stage: Stage, turns: Turns) -> None:
        (topic,) = STAGES[stage.name].reads
        while not turns.is_full:
            start = turns.newest.offset // SLOTS + 1 if turns else 0
            if not (run := self._log.read(stage.name, topic, stage.batch_size, start=start)):
                break
            turns.add(run)

    def _step(self, stage: Stage) -> int:
        """All of its topics make one batch, since each batch of the seal stage costs several inserts."""
        runs = [
            run for topic in STAGES[stage.name].reads if (run := self._log.read(stage.name, topic, stage.batch_size))
        ]
        batch = [message for run in runs for message in run]
        with self._working[stage.name]:
            began = time.monotonic()
            if batch and run_batch(stage, batch, self._log, self._stopping.wait):
                self._timings.note(stage.name, batch, time.monotonic() - began)
                for run in runs:
                    self._log.acknowledge(stage.name, run[-1])
        return len(batch)
