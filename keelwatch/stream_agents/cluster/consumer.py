"""One stage as a faust app, with a consumer group of its own, so that a stage which waits holds up no other.

What loses nothing with faust: raw messages, `noack_take`, one agent instance, committing only after the
work, and ending the whole process on any error. `take` acknowledges a batch that failed, and restarting
only the agent drops one.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from datetime import UTC, datetime
from functools import partial
from typing import Any

import faust

from keelwatch import limits
from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.stream_agents.cluster import driver
from keelwatch.stream_agents.cluster.gaps import Gaps
from keelwatch.stream_agents.cluster.log import KafkaLog
from keelwatch.stream_agents.log import PUBLIC, READS, Message, unpack
from keelwatch.stream_agents.stage import Stage, run_batch
from keelwatch.stream_agents.store import Store

logger = logging.getLogger(__name__)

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
        self._busy = asyncio.Lock()
        self._app = _app(store, store.log.group(stage.name))
        names = [name for topic in READS[stage.name] for name in store.log.names(topic)]
        self._app.agent(self._app.topic(*names, acks=False), name=stage.name)(self._consume)

    @property
    def joined(self) -> bool:
        return bool(self._app.consumer_generation_id)

    def has_work(self) -> bool:
        """Whether it has yet to join its group, or messages wait on the partitions that it was last given."""
        if not self.joined or self._app.rebalancing:
            return True
        ours = {self._chain(partition) for partition in self._app._assignment or ()}
        return any(ours & self._log.waiting(self.stage.name, topic) for topic in READS[self.stage.name])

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

    async def _handle(self, fetched: Sequence[Any]) -> None:
        # After a rebalance faust reads again from the last commit, so what it fetched before is dropped.
        if self._generation != self._app.consumer_generation_id:
            self._generation, self._next = self._app.consumer_generation_id, {}
        current = [message for message in fetched if message.generation_id == self._generation]
        batch: list[Message] = []
        offsets, jumps = {}, {}
        for message in current:
            chain = self._chain(message)
            if message.offset != self._next.get(chain):
                jumps[chain] = (self._next.get(chain), message.offset)
            offsets[message.tp] = self._next[chain] = message.offset + 1
            arrived = datetime.fromtimestamp(message.timestamp, UTC)
            batch += unpack(Message(chain.partition("/")[0], chain, message.offset, arrived, message.value or b""))
            if len(batch) >= self.stage.batch_size or message is current[-1]:
                work = partial(self._work, batch, jumps)
                if not await asyncio.get_running_loop().run_in_executor(self._threads, work) or self._interrupted(0):
                    return
                await driver.commit(self._app, offsets)
                batch, offsets, jumps = [], {}, {}

    def _work(self, batch: Sequence[Message], jumps: dict[str, tuple[int | None, int]]) -> bool:
        while True:
            try:
                if not self.gaps.topics_are_the_same():
                    raise KeelwatchError("a topic was deleted or made anew; a restart begins its new chains")
                if jumps:
                    self._account_for(jumps)
                return run_batch(self.stage, batch, self._log, self._interrupted)
            except UnavailableError as error:
                logger.warning("%s waits: %s", self.stage.name, error)
                if self._interrupted(1):
                    return False

    def _account_for(self, jumps: dict[str, tuple[int | None, int]]) -> None:
        """Transactions leave gaps in a public topic, and expiry in any. To seal around any other would fork."""
        self.gaps.report_expired()
        for topic in set(READS[self.stage.name]) - {PUBLIC}:
            for chain, unread in self._log.acknowledged(self.stage.name, topic).items():
                due, offset = jumps.get(chain, (None, 0))
                if offset > max(unread, due or 0):
                    raise KeelwatchError(f"{chain} gave offset {offset} where {max(unread, due or 0)} was due")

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


def _app(store: Store, group: str) -> Any:
    settings = store.settings
    app = faust.App(
        group,
        broker=[f"kafka://{server}" for server in (settings.kafka or "").split(",")],
        broker_credentials=driver.credentials(settings.kafka_security),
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
    app.transport = driver.Transport(app.conf.broker_consumer, app)
    return app
