"""A worker process: its stages' consumers and clocks, and a watchdog that ends it if one of them is stuck."""

import asyncio
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.state import GatedState
from keelwatch.stream_agents.runtime.cluster.consumer import Consumer
from keelwatch.stream_agents.runtime.cluster.faust_adapter import GroupMember
from keelwatch.stream_agents.runtime.cluster.gaps import Gaps
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
from keelwatch.stream_agents.runtime.timings import Timings
from keelwatch.stream_agents.stage import Stage, failure_of, run_ticks
from keelwatch.stream_agents.topology import STAGES

STOP_WITHIN = 15.0


class Worker:
    """Runs some stages of a cluster in this process, until a signal comes or one of them fails."""

    def __init__(
        self,
        settings: Settings,
        log: KafkaLog,
        state: GatedState,
        stages: Sequence[Stage],
        ledger_answers: Callable[[], object],
    ) -> None:
        self._settings, self._log, self._state, self._stages = settings, log, state, stages
        self._ledger_answers = ledger_answers
        self._timings, self._loop = Timings(state), asyncio.new_event_loop()
        self._consumers: list[Consumer] = []
        self._stopping, self._stuck = threading.Event(), False
        self.failure: str | None = None

    @property
    def healthy(self) -> bool:
        joined = sum(bool(consumer.member.generation) for consumer in self._consumers) == len(self._stages)
        return joined and not self._stuck and not self._stopping.is_set()

    def run(self) -> None:
        """Returns after a signal or a failure. End the process then: faust's threads may linger."""
        # faust gives up the interpreter lock several times for each message, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._stopping.set())
        # No work is done on this thread, so that the process can end whatever hangs.
        self._start(None, self._loop.run_forever)
        self._start(None, self._supervise)
        finishing = [self._start(None, partial(self._timings.keep_saving, self._stopping.wait))]
        for stage in self._stages:
            self._start(stage, partial(run_ticks, stage, self._log, self._stopping.wait))
            finishing.append(self._start(stage, partial(self._consume, stage)))
        while not self._stopping.wait(0.5):
            pass
        for stage in self._stages:
            stage.close()
        deadline = time.monotonic() + (0 if self._stuck else STOP_WITHIN)
        for thread in finishing:
            thread.join(max(deadline - time.monotonic(), 0))

    def _start(self, stage: Stage | None, work: Callable[[], object]) -> threading.Thread:
        (thread := threading.Thread(target=self._guarded, args=(stage, work), daemon=True)).start()
        return thread

    def _guarded(self, stage: Stage | None, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            self._fail(stage, error)

    def _fail(self, stage: Stage | None, error: BaseException) -> None:
        if not self._stopping.is_set():
            self.failure = failure_of(f"the {stage.name} stage" if stage else "the worker", error)
            self._stopping.set()

    def _consume(self, stage: Stage) -> None:
        log, gaps = self._log, Gaps(self._log, self._state.ungated, stage.name)
        topics = [name for topic in STAGES[stage.name].reads for name in log.names(topic)]
        member = GroupMember(self._settings, log.group(stage.name), topics, self._loop, partial(self._fail, stage))
        consumer = Consumer(stage, member, log, self._state, gaps, self._timings, self._stopping)
        self._consumers.append(consumer)
        self._guarded(stage, consumer.run)
        member.close()

    def _supervise(self) -> None:
        """A stage that waits for a service is well. One that has work, and neither does it nor waits, is stuck."""
        limit = self._settings.stall_timeout
        # What faust dropped is found in two looks, which must fit in the session timeout after a rebalance.
        every = min(limit / 8, self._settings.session_timeout / 4, 5)
        idle_at: dict[Consumer, float] = {}
        looked_at = time.monotonic()
        while not self._stopping.wait(every):
            # If this whole process was paused, or the broker is away, no stage is to blame.
            now = time.monotonic()
            excused, looked_at, stalled = now - looked_at > limit / 2, now, 0.0
            for consumer in self._consumers:
                try:
                    consumer.gaps.check_topics()
                    consumer.gaps.report_expired()
                    if not consumer.look_for_work() or excused:
                        idle_at[consumer] = now
                except UnavailableError:
                    idle_at[consumer] = time.monotonic()
                with contextlib.suppress(UnavailableError):
                    consumer.gaps.report_recreated()
                quiet = now - max(consumer.alive_at, idle_at.get(consumer, 0))
                # It may be in a call to a ClickHouse that hangs, and the other stages must go on through that.
                if quiet > limit / 4 and not self._ledger_answers():
                    idle_at[consumer], quiet = time.monotonic(), 0
                stalled = max(stalled, quiet)
                if stalled > limit:
                    self._stuck = True
                    raise KeelwatchError(f"the {consumer.stage.name} stage made no progress for {limit:.0f} s")
            self._stuck = stalled > limit / 2
            looked_at = time.monotonic()
