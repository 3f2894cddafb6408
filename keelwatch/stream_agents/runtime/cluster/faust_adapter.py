"""The one module that imports faust: a member of a consumer group, behind a small blocking interface.

It reaches into faust for what that does not offer (reading only committed transactions, rewinding, committing by
hand), which is why pyproject.toml holds faust to one minor version. What loses nothing with faust: raw messages, no
acknowledgements, one agent instance, and ending the whole process on any error. `take` acknowledges a batch that
failed, and restarting only the agent drops one.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import faust
from faust.transport.drivers import aiokafka as base
from faust.types import TP

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.settings import Settings

T = TypeVar("T")

TAKE = 500
"""The most messages that are handed over at once."""


class Fetched(NamedTuple):
    """A message as faust delivered it, with the generation of the group in which it was fetched."""

    topic: str
    partition: int
    offset: int
    millis: int
    value: bytes | None
    generation: int


class GroupMember:
    """A faust app that reads some topics for one consumer group. It runs on `loop`; call it from other threads."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        topics: Sequence[str],
        loop: asyncio.AbstractEventLoop,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._loop, self._fail = loop, fail
        self._fetched: asyncio.Queue[Fetched] = asyncio.Queue(TAKE)
        self.arrival = threading.Event()
        """Set whenever there is something new to take."""
        self._app = self._call(_new_app(settings, group))
        self._running = asyncio.run_coroutine_threadsafe(self._run(topics), loop)

    @property
    def generation(self) -> int:
        """It changes with each rebalance, and is zero until the group is joined."""
        return int(self._app.consumer_generation_id or 0)

    @property
    def has_fetched(self) -> bool:
        return not self._fetched.empty()

    @property
    def rebalancing(self) -> bool:
        return bool(self._app.rebalancing)

    @property
    def assignment(self) -> set[tuple[str, int]]:
        """The topics and partitions that it was last given."""
        return set(self._app._assignment or ())

    def take(self, timeout: float, linger: float) -> list[Fetched]:
        """Waits up to `timeout` for a message, then `linger` for more. Some may be missing, or come twice."""

        async def gathered() -> list[Fetched]:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    first = await self._fetched.get()
                await asyncio.sleep(linger)
                return [first, *(self._fetched.get_nowait() for _ in range(min(self._fetched.qsize(), TAKE - 1)))]
            return []

        return self._call(gathered())

    def commit(self, offsets: Mapping[tuple[str, int], int]) -> None:
        """faust's own commits crawl over the gaps that transactions leave, and stop for good at expiry's."""
        self._call(self._app.consumer._commit({TP(*place): offset for place, offset in offsets.items()}))

    def close(self) -> None:
        """Leaves the group, so that the others take over without waiting for the session to time out."""
        self._call(self._app.stop())
        self._running.result()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _run(self, topics: Sequence[str]) -> None:
        """Started directly: faust's own worker opens a web server on every interface."""
        try:
            self._app.agent(self._app.topic(*topics, acks=False), name=self._app.conf.id)(self._receive)
            await self._app.start()
            await self._app.wait_until_stopped()
            raise self._app.crash_reason or UnavailableError("its consumer stopped")
        except Exception as error:
            self._fail(error)

    async def _receive(self, stream: Any) -> None:
        try:
            async for event in stream.noack().events():
                m, millis = event.message, round(event.message.timestamp * 1000)
                await self._fetched.put(Fetched(m.topic, m.partition, m.offset, millis, m.value, m.generation_id))
                self.arrival.set()
        except (Exception, asyncio.CancelledError) as error:
            self._fail(error)


class _Thread(base.AIOKafkaConsumerThread):
    # A service logs under its class's module, and faust's lines must stay under faust's name.
    __module__ = base.__name__

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Otherwise the events of a transaction that its producer aborted would be taken in.
        consumer._isolation_level = "read_committed"
        return consumer

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """faust leaves out the partitions that a rebalance has just taken, and crashes if none is left."""
        return not self.assignment().isdisjoint(offsets) and await super()._commit(offsets)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """faust drops what it fetches during a rebalance, and seeks back only where there is a commit."""
        committed = await super().seek_to_committed()
        if new := [partition for partition, offset in committed.items() if not offset or offset < 0]:
            await self.call_thread(self._ensure_consumer().seek_to_beginning, *new)
        return committed


class _Consumer(base.Consumer):
    __module__ = base.__name__

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)


class _Transport(base.Transport):
    Consumer = _Consumer


class _App(faust.App):
    def _create_directories(self) -> None:
        """They are for tables, and we have none. So a worker can run in a read-only folder."""


async def _new_app(settings: Settings, group: str) -> Any:
    """A coroutine, because an app binds itself to the loop on which it is made."""
    app = _App(
        group,
        broker=[f"kafka://{server}" for server in (settings.kafka or "").split(",")],
        broker_credentials=_credentials(settings.kafka_security),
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
    app.transport = _Transport(app.conf.broker_consumer, app)
    return app


def _credentials(security: KafkaSecurity) -> Any:
    context = security.ssl_context()
    if security.username and security.password:
        password = security.password.get_secret_value()
        return faust.SASLCredentials(
            username=security.username, password=password, mechanism=security.mechanism, ssl_context=context
        )
    return faust.SSLCredentials(context) if context else None
