"""One stage as a faust app, with a consumer group of its own, so that a stage which waits holds up no other.

What loses nothing with faust: raw messages, `noack_take`, one agent instance, committing only after the
work, and ending the whole process on any error. `take` acknowledges a batch that failed, and restarting
only the agent drops one.
"""

import asyncio
import heapq
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

import faust
from faust.types import TP

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.stream_agents.runtime.cluster import faust_adapter
from keelwatch.stream_agents.runtime.cluster.gaps import Gaps
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog, message_of
from keelwatch.stream_agents.runtime.log import Message, unpack
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.stage import Stage, run_batch
from keelwatch.stream_agents.topology import STAGES

logger = logging.getLogger(__name__)

T = TypeVar("T")

LINGER = 0.15
TAKE = 500


class Consumer:
    def __init__(
        self,
        store: Store,
        stage: Stage,
        threads: Executor,
        stopping: threading.Event,
        fail: Callable[[BaseException], None],
    ) -> None:
        assert isinstance(store.log, KafkaLog)
        self.stage, self.gaps = stage, Gaps(store, stage.name)
        self.alive_at = time.monotonic()
        """When it last finished a batch, or chose to wait."""
        self._log, self._threads, self._stopping, self._fail = store.log, threads, stopping, fail
        self._prefix = f"{store.settings.namespace}."
        self._generation, self._next = 0, dict[str, int]()
        self._busy, self._loop = asyncio.Lock(), asyncio.get_running_loop()
        self._app = _app(store, store.log.group(stage.name))
        names = [name for topic in STAGES[stage.name].reads for name in store.log.names(topic)]
        self._app.agent(self._app.topic(*names, acks=False), name=stage.name)(self._consume)

    @property
    def joined(self) -> bool:
        return bool(self._app.consumer_generation_id)

    def has_work(self) -> bool:
        """Whether it has yet to join its group, or messages wait on the partitions that it was last given."""
        return not self.joined or self._app.rebalancing or bool(self._waiting())

    def catch_up(self) -> None:
        """Has what waits read straight from the broker, unless a batch is in hand. Any thread may call it.

        Two rebalances in quick succession make faust drop what it has fetched. On a quiet partition no later
        message would show the hole.
        """
        if not self._busy.locked():
            asyncio.run_coroutine_threadsafe(self._catch_up(), self._loop)

    async def run(self) -> None:
        """Started directly: faust's own worker opens a web server on every interface."""
        try:
            await self._app.start()
            await self._app.wait_until_stopped()
            raise self._app.crash_reason or UnavailableError("its consumer stopped")
        except Exception as error:
            self._fail(error)

    async def stop(self) -> None:
        async with self._busy:
            await self._app.stop()

    async def _consume(self, stream: Any) -> None:
        try:
            async for events in stream.noack_take(TAKE, within=LINGER):
                if not self._stopping.is_set():
                    async with self._busy:
                        await self._handle([event.message for event in events])
        except (Exception, asyncio.CancelledError) as error:
            self._fail(error)

    async def _catch_up(self) -> None:
        try:
            async with self._busy:
                # It goes by the commits, since what was lost may be one of those.
                self._generation, self._next = self._app.consumer_generation_id, {}
                quiet = time.monotonic() - self.alive_at
                if not self._app.rebalancing and (messages := await self._patiently(self._unread)):
                    await self._work_through(messages)
                # This is no sign of life from faust. If that has stopped for good, the worker must still end.
                self.alive_at = time.monotonic() - quiet
        except Exception as error:
            self._fail(error)

    def _waiting(self) -> set[str]:
        """Of the chains that it was last given, those on which messages wait."""
        ours = {self._chain(partition) for partition in self._app._assignment or ()}
        return {
            chain
            for topic in STAGES[self.stage.name].reads
            for chain in ours & self._log.waiting(self.stage.name, topic)
        }

    def _unread(self) -> list[Message]:
        self.gaps.report_expired()
        waiting, runs = self._waiting(), []
        for topic in STAGES[self.stage.name].reads:
            starts, ends = self._log.acknowledged(self.stage.name, topic), self._log.ends(topic)
            for chain in waiting & starts.keys() & ends.keys():
                runs.append(self._log.read(chain, range(starts[chain], min(ends[chain], starts[chain] + TAKE))))
        return list(heapq.merge(*runs, key=lambda message: message.time))

    async def _handle(self, fetched: Sequence[Any]) -> None:
        # After a rebalance faust reads again from the last commit, so what it fetched before is dropped.
        if self._generation != self._app.consumer_generation_id:
            self._generation, self._next = self._app.consumer_generation_id, {}
        by_chain: dict[str, list[Message]] = defaultdict(list)
        for each in fetched:
            if each.generation_id == self._generation:
                by_chain[chain := self._chain(each)].append(message_of(chain, each))
        if by_chain and (messages := await self._patiently(partial(self._without_holes, by_chain))):
            await self._work_through(messages)

    async def _work_through(self, messages: Sequence[Message]) -> None:
        batch: list[Message] = []
        offsets = {}
        for message in messages:
            offsets[self._partition(message.chain)] = message.offset + 1
            batch += unpack(message)
            if len(batch) >= self.stage.batch_size or message is messages[-1]:
                if not await self._patiently(partial(run_batch, self.stage, batch, self._log, self._interrupted)):
                    return
                await faust_adapter.commit(self._app, offsets)
                batch, offsets = [], {}

    async def _patiently(self, work: Callable[[], T]) -> T | None:
        """On a thread, and again while a service is away. None if the work is no longer ours."""

        def attempts() -> T | None:
            while True:
                try:
                    self.gaps.check_topics()
                    result = work()
                    return None if self._interrupted(0) else result
                except UnavailableError as error:
                    logger.warning("%s waits: %s", self.stage.name, error)
                    if self._interrupted(1):
                        return None

        return await asyncio.get_running_loop().run_in_executor(self._threads, attempts)

    def _without_holes(self, by_chain: Mapping[str, list[Message]]) -> list[Message]:
        """A hole in the offsets may be a transaction's, or expiry's, or faust's. To skip that last kind would
        lose events or fork a chain, so the broker is asked what is there.
        """
        due = dict(self._next)
        if by_chain.keys() - due.keys():
            self.gaps.report_expired()
            for topic in STAGES[self.stage.name].reads:
                due = self._log.acknowledged(self.stage.name, topic) | due
        runs = []
        for chain, messages in by_chain.items():
            wanted = range(due.get(chain, 0), max(message.offset for message in messages) + 1)
            run = [message for message in messages if message.offset in wanted]
            if len(run) != len(wanted) or any(m.offset != offset for m, offset in zip(run, wanted, strict=True)):
                self.gaps.report_expired()
                run = self._log.read(chain, wanted)
            runs.append(run)
            due[chain] = max(wanted.start, wanted.stop)
        self._next = {chain: due[chain] for chain in (*self._next, *by_chain)}
        return list(heapq.merge(*runs, key=lambda message: message.time))

    def _interrupted(self, seconds: float) -> bool:
        until = time.monotonic() + seconds
        while not self._stopping.wait(min(max(until - time.monotonic(), 0), 0.25)):
            self.alive_at = time.monotonic()
            if self._app.consumer_generation_id != self._generation:
                return True
            if self.alive_at >= until:
                return False
        return True

    def _chain(self, place: Any) -> str:
        return self.gaps.chain(place.topic.removeprefix(self._prefix), place.partition)

    def _partition(self, chain: str) -> TP:
        topic, _, number = chain.split("/")
        return TP(self._prefix + topic, int(number))


def _app(store: Store, group: str) -> Any:
    settings = store.settings
    app = faust.App(
        group,
        broker=[f"kafka://{server}" for server in (settings.kafka or "").split(",")],
        broker_credentials=faust_adapter.credentials(settings.kafka_security),
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        consumer_auto_offset_reset="earliest",
        consumer_max_fetch_size=limits.MESSAGE_BYTES,
        # How soon partitions that were added to a public topic are read.
        consumer_metadata_max_age_ms=5_000,
        broker_session_timeout=settings.session_timeout,
        broker_heartbeat_interval=min(settings.session_timeout / 6, 2),
        broker_rebalance_timeout=2 * settings.session_timeout,
        broker_request_timeout=3 * settings.session_timeout,
        stream_buffer_maxsize=TAKE,
        stream_recovery_delay=0,
        # A rebalance does not wait for a batch in hand: its new owner may safely redo it.
        stream_wait_empty=False,
    )
    app.transport = faust_adapter.FaustTransport(app.conf.broker_consumer, app)
    return app
