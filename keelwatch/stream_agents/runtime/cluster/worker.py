"""A worker process: its stages' consumers and clocks, and a watchdog that ends it if one of them is stuck."""

import asyncio
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.stream_agents.runtime.cluster.consumer import Consumer
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.stage import Stage, failure_of, run_ticks

STOP_WITHIN = 15.0


class Worker:
    def __init__(self, store: Store, stages: Sequence[Stage]) -> None:
        self._store, self._stages = store, stages
        self._consumers: list[Consumer] = []
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._stuck = False
        self.failure: str | None = None

    @property
    def healthy(self) -> bool:
        joined = bool(self._consumers) and all(consumer.joined for consumer in self._consumers)
        return joined and not self._stuck and not self._stopping.is_set()

    def run(self) -> None:
        """Returns after a signal or a failure. End the process then: faust's threads may linger."""
        # faust gives up the interpreter lock several times for each message, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._stopping.set())
        # The event loop is not on this thread, so that the process can end even if that is what hangs.
        self._start(None, lambda: asyncio.run(self._consume()))
        for stage in self._stages:
            self._start(stage, partial(run_ticks, stage, self._store.log, self._stopping.wait))
        self._start(None, self._watch)
        while not self._stopping.wait(0.5):
            pass
        for stage in self._stages:
            stage.close()
        self._stopped.wait(0 if self._stuck else STOP_WITHIN)

    def _start(self, stage: Stage | None, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._fail(stage, error)

        threading.Thread(target=guarded, daemon=True).start()

    def _fail(self, stage: Stage | None, error: BaseException) -> None:
        if not self._stopping.is_set():
            self.failure = failure_of(f"the {stage.name} stage" if stage else "the worker", error)
            self._stopping.set()

    async def _consume(self) -> None:
        try:
            threads = ThreadPoolExecutor(len(self._stages), thread_name_prefix="stage")
            consumers = [
                Consumer(self._store, stage, threads, self._stopping, partial(self._fail, stage))
                for stage in self._stages
            ]
            tasks = [asyncio.create_task(consumer.run()) for consumer in consumers]
            self._consumers = consumers
            while not self._stopping.is_set():
                await asyncio.sleep(0.2)
            await asyncio.gather(*(consumer.stop() for consumer in consumers), *tasks, return_exceptions=True)
        except Exception as error:
            self._fail(None, error)
        finally:
            self._stopped.set()

    def _watch(self) -> None:
        """A stage that waits for a service is well. One that has work, and neither does it nor waits, is stuck."""
        limit = self._store.settings.stall_timeout
        every = min(limit / 8, self._store.settings.session_timeout / 3, 5)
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
                    if excused or not consumer.has_work():
                        idle_at[consumer] = now
                    elif now - max(consumer.alive_at, idle_at.get(consumer, 0)) > 1.5 * every:
                        consumer.catch_up()
                except UnavailableError:
                    idle_at[consumer] = time.monotonic()
                with contextlib.suppress(UnavailableError):
                    consumer.gaps.report_recreated()
                stalled = max(stalled, now - max(consumer.alive_at, idle_at.get(consumer, 0)))
                if stalled > limit:
                    self._stuck = True
                    raise KeelwatchError(f"the {consumer.stage.name} stage made no progress for {limit:.0f} s")
            self._stuck = stalled > limit / 2
            looked_at = time.monotonic()
