"""Runs stages in this process, each on a thread of its own."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from keelwatch.errors import UnavailableError
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.stage import RETRY, Stage, failure_of, run_batch, run_ticks
from keelwatch.stream_agents.topology import STAGES

logger = logging.getLogger(__name__)

# After a short batch a stage lets records gather, so that a trickle does not cost an insert an event.
LINGER = 0.1


class Runner:
    def __init__(self, log: SqliteLog, stages: Sequence[Stage]) -> None:
        self._log, self._stages = log, stages
        self._stopping = threading.Event()
        self._working = {stage.name: threading.Lock() for stage in stages}
        self.failure: str | None = None
        """Why the stages stopped, if they did. What they had not finished waits in the log."""
        self._threads = [
            threading.Thread(target=self._guarded, args=(stage, work), name=stage.name, daemon=True)
            for stage in stages
            for work in (self._consume, partial(run_ticks, log=log, interrupted=self._stopping.wait))
        ]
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

    def _guarded(self, stage: Stage, work: Callable[[Stage], None]) -> None:
        try:
            work(stage)
        except Exception as error:
            self.failure = failure_of(f"the {stage.name} stage", error)
            self._stop()

    def _consume(self, stage: Stage) -> None:
        arrival = self._log.arrivals[stage.name]
        while True:
            arrival.clear()
            if self._stopping.is_set():
                return
            try:
                size = self._step(stage)
            except UnavailableError as error:
                logger.warning("%s waits %.2g s: %s", stage.name, RETRY.longest, error)
                self._stopping.wait(RETRY.longest)
                continue
            if not size:
                arrival.wait()
            elif size < stage.batch_size and not STAGES[stage.name].after_seal:
                self._stopping.wait(LINGER)

    def _step(self, stage: Stage) -> int:
        """All of its topics make one batch, since each batch of the seal stage costs several inserts."""
        runs = [
            run for topic in STAGES[stage.name].reads if (run := self._log.read(stage.name, topic, stage.batch_size))
        ]
        batch = [message for run in runs for message in run]
        with self._working[stage.name]:
            if batch and run_batch(stage, batch, self._log, self._stopping.wait):
                for run in runs:
                    self._log.acknowledge(stage.name, run[-1])
        return len(batch)
