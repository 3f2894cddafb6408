"""Runs stages as faust agents. Each stage is an app with a consumer group of its own, so that one
which waits holds up no other.

What loses nothing with faust: raw messages, `noack_take`, one agent instance, acknowledging in order
after the work, and ending the whole process on any error. `take` acknowledges a batch that failed, and
restarting only the agent freezes its commits.
"""

import asyncio
import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

import faust

from keelwatch import limits
from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.stream_agents.cluster.log import KafkaLog
from keelwatch.stream_agents.log import PUBLIC, READS, Message, unpack
from keelwatch.stream_agents.stage import Stage, run_batch, run_ticks
from keelwatch.stream_agents.store import Store

logger = logging.getLogger(__name__)

LINGER = 0.15
TAKE = 500
STOP_WITHIN = 15.0


class Worker:
    def __init__(self, store: Store, stages: Sequence[Stage]) -> None:
        self._store, self._stages = store, stages
        self._consumers: list[_Consumer] = []
        self.stopping = threading.Event()
        self.threads = ThreadPoolExecutor(2 * len(stages), thread_name_prefix="stage")
        self.failure: str | None = None

    @property
    def healthy(self) -> bool:
        started = len(self._consumers) == len(self._stages)
        return started and not self.stopping.is_set() and all(c.joined for c in self._consumers)

    def run(self) -> None:
        """Returns after a signal or a failure. End the process then: faust's threads may linger."""
        # faust gives up the interpreter lock several times for each message, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.0002)
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self.stopping.set)
        loop.run_until_complete(self._run())

    def fail(self, stage: Stage, error: BaseException) -> None:
        if self.stopping.is_set():
            return
        expected = isinstance(error, KeelwatchError)
        if not expected:
            logger.error("the %s stage failed", stage.name, exc_info=error)
        self.failure = f"the {stage.name} stage stopped: {error if expected else type(error).__name__}"
        self.stopping.set()

    async def _run(self) -> None:
        self._consumers = [_Consumer(self, self._store, stage) for stage in self._stages]
        tasks = [asyncio.create_task(work) for c in self._consumers for work in (c.run(), c.tick())]
        while not self.stopping.is_set():
            await asyncio.sleep(0.2)
        for stage in self._stages:
            stage.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(c.stop() for c in self._consumers)), STOP_WITHIN)
        for task in tasks:
            task.cancel()


class _Consumer:
    def __init__(self, worker: Worker, store: Store, stage: Stage) -> None:
        assert isinstance(store.log, KafkaLog)
        self._worker, self._log, self._stage = worker, store.log, stage
        self._prefix = f"{store.settings.namespace}."
        self._names = [name for topic in READS[stage.name] for name in store.log.names(topic)]
        self._epochs = store.log.epochs(self._names)
        self._next: dict[tuple[int, str], int] = {}
        self._busy = asyncio.Lock()
        timeout = store.settings.session_timeout
        self._app: Any = faust.App(
            store.log.group(stage.name),
            broker=[f"kafka://{server}" for server in (store.settings.kafka or "").split(",")],
            broker_credentials=_credentials(store.settings.kafka_security),
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            consumer_auto_offset_reset="earliest",
            consumer_max_fetch_size=limits.MESSAGE_BYTES,
            broker_commit_interval=0.25,
            broker_session_timeout=timeout,
            broker_heartbeat_interval=min(timeout / 6, 2),
            broker_rebalance_timeout=2 * timeout,
            broker_request_timeout=3 * timeout,
            stream_buffer_maxsize=TAKE,
            stream_recovery_delay=0,
            # A rebalance does not wait for a batch in hand: its new owner may safely redo it.
            stream_wait_empty=False,
        )
        self._app.agent(self._app.topic(*self._names), name=stage.name)(self._consume)

    @property
    def joined(self) -> bool:
        return bool(self._app.consumer_generation_id)

    async def run(self) -> None:
        """Started directly: faust's own worker opens a web server on every interface."""
        try:
            await self._app.start()
            await self._app.wait_until_stopped()
            raise self._app.crash_reason or UnavailableError("its consumer stopped")
        except Exception as error:
            self._worker.fail(self._stage, error)

    async def tick(self) -> None:
        try:
            await self._in_thread(lambda: run_ticks(self._stage, self._worker.stopping.wait))
        except Exception as error:
            self._worker.fail(self._stage, error)

    async def stop(self) -> None:
        async with self._busy:
            await self._app.stop()

    async def _in_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._worker.threads, work)

    async def _consume(self, stream: Any) -> None:
        try:
            async for events in stream.noack_take(TAKE, within=LINGER):
                if not self._worker.stopping.is_set():
                    async with self._busy:
                        await self._handle(stream, events)
        except (Exception, asyncio.CancelledError) as error:
            self._worker.fail(self._stage, error)

    async def _handle(self, stream: Any, events: Sequence[Any]) -> None:
        # After a rebalance faust reads again from the last commit, so what it fetched before is dropped.
        generation = self._app.consumer_generation_id
        current = [event for event in events if event.message.generation_id == generation]
        messages = [self._message(event.message, generation) for event in current]

        def interrupted(seconds: float) -> bool:
            until = time.monotonic() + seconds
            while not self._worker.stopping.wait(min(max(until - time.monotonic(), 0), 0.25)):
                if self._app.consumer_generation_id != generation:
                    return True
                if time.monotonic() >= until:
                    return False
            return True

        def work(batch: list[Message]) -> bool:
            return self._same_topics(interrupted) and run_batch(self._stage, batch, self._log, interrupted)

        batch: list[Message] = []
        acknowledged = 0
        for count, message in enumerate(messages, 1):
            batch += unpack(message)
            if len(batch) >= self._stage.batch_size or count == len(messages):
                if not await self._in_thread(partial(work, batch)) or interrupted(0):
                    return
                for event in current[acknowledged:count]:
                    await stream.ack(event)
                batch, acknowledged = [], count

    def _message(self, message: Any, generation: int) -> Message:
        topic = message.topic.removeprefix(self._prefix)
        chain = f"{topic}/{self._epochs[message.topic]}/{message.partition}"
        expected = self._next.get((generation, chain), message.offset)
        # Only a public topic has gaps, which transactions leave. To seal around one would fork the chain.
        if message.offset != expected and not topic.startswith(f"{PUBLIC}."):
            raise UnavailableError(f"{chain} gave offset {message.offset} where {expected} was due")
        self._next[generation, chain] = message.offset + 1
        time = datetime.fromtimestamp(message.timestamp, UTC)
        return Message(topic, chain, message.offset, time, message.value or b"")

    def _same_topics(self, interrupted: Callable[[float], bool]) -> bool:
        while True:
            try:
                epochs = self._log.epochs(self._names)
                break
            except UnavailableError as error:
                logger.warning("%s waits: %s", self._stage.name, error)
                if interrupted(1):
                    return False
        if epochs != self._epochs:
            raise UnavailableError("a topic was deleted or made anew; a restart begins its new chains")
        return True


def _credentials(security: KafkaSecurity) -> Any:
    context = security.ssl_context()
    if security.username and security.password:
        secret = {"username": security.username, "password": security.password.get_secret_value()}
        return faust.SASLCredentials(**secret, mechanism=security.mechanism, ssl_context=context)
    return faust.SSLCredentials(context) if context else None
