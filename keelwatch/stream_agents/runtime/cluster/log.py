"""The log in Kafka. Its clients run on an event loop of their own, so that any thread can call it."""

import asyncio
import concurrent.futures
import contextlib
import threading
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar, get_args

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import GroupCoordinatorNotAvailableError, KafkaError, TopicAlreadyExistsError, for_code

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.records.base import Record, Topic
from keelwatch.records.wire import encode
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.log import SLOTS, Message, unpack
from keelwatch.stream_agents.runtime.cluster.topic_ids import Layout, describe
from keelwatch.stream_agents.runtime.cluster.topic_settings import (
    TopicProblem,
    configs_for,
    message_limit,
    read_configs,
    replicas_for,
    review,
)
from keelwatch.stream_agents.runtime.cluster.writer import Outgoing, Writer
from keelwatch.stream_agents.topology import PUBLIC

T = TypeVar("T")

DEADLINE = 20.0
_ATTEMPTS, _BETWEEN_ATTEMPTS = 12, 0.05
# On a topic that we did not make, a producer may set any timestamp.
_LATEST_MILLIS = 10**13


class KafkaLog:
    """The `Log` of a cluster. It makes the topics that are missing, and checks the settings of the others."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kafka", daemon=True)
        self._thread.start()
        self._clients = contextlib.AsyncExitStack()
        self._writer = Writer(connection(settings), self._call, self._message_limit)
        self._one_reader = asyncio.Lock()
        self.warnings: list[str] = []
        """What is amiss in the topics' settings, short of losing data."""
        try:
            self._call(self._start())
        except BaseException:
            self.close()
            raise

    def names(self, topic: str) -> list[str]:
        """Kafka's names for one of our topics."""
        return names_of(self._settings, topic)

    def group(self, stage: str) -> str:
        return f"{self._settings.namespace}.{stage}"

    def place(self, chain: str) -> tuple[str, int]:
        """Kafka's name for a chain's topic, and its partition."""
        topic, _, number = chain.split("/")
        return f"{self._settings.namespace}.{topic}", int(number)

    def epochs(self, topics: Sequence[str]) -> dict[str, str]:
        found = self._call(self._layouts([name for topic in topics for name in self.names(topic)]))
        return {name.partition(".")[2]: layout.id[:12] for name, layout in found.items()}

    def append(self, records: Sequence[Record]) -> None:
        self._writer.write(
            [
                Outgoing(name, zlib.crc32(record.agent.key.encode()) % partitions, encode(record))
                for record in records
                for name, partitions in [self._topics[record.topic]]
            ]
        )

    def ends(self, topic: str) -> dict[str, int]:
        async def ask() -> dict[str, int]:
            chains = await self._chains_of(topic)
            return {chains[p]: offset for p, offset in (await self._reader.end_offsets([*chains])).items()}

        return self._call(ask())

    def acknowledged(self, stage: str, topic: str) -> dict[str, int]:
        return {chain: max(offsets) for chain, offsets in self._call(self._positions(stage, topic)).items()}

    def expired(self, stage: str, topic: str) -> dict[str, tuple[int, int]]:
        """Where the first message that the stage has not finished is before the oldest that is left: both offsets."""
        positions = self._call(self._positions(stage, topic))
        return {chain: (unread, oldest) for chain, (unread, oldest) in positions.items() if unread < oldest}

    def waiting(self, stage: str, topic: str) -> set[str]:
        """The chains on which a committed message waits for the stage. Transactions leave offsets that hold none."""
        return set(self.waiting_since(stage, topic) if topic == PUBLIC else self._unread(stage, topic))

    def waiting_since(self, stage: str, topic: str) -> dict[str, datetime]:
        unread = self._unread(stage, topic)
        chains = {TopicPartition(*self.place(chain)): chain for chain in unread}

        async def ask() -> dict[str, datetime]:
            found: dict[str, datetime] = {}
            async with self._reading({p: unread[chain].start for p, chain in chains.items()}) as reader:
                while left := [
                    p for p, c in chains.items() if c not in found and await reader.position(p) in unread[c]
                ]:
                    for partition, (first,) in (await reader.getmany(*left, timeout_ms=100, max_records=1)).items():
                        found[chains[partition]] = _time_of(first.timestamp)
            return found

        return self._call(ask()) if unread else {}

    def read(self, chain: str, offsets: range) -> list[Message]:
        """The committed messages that are still there."""
        if not offsets:
            # An assignment that is taken back at once ends aiokafka's fetcher for good.
            return []
        partition = TopicPartition(*self.place(chain))

        async def ask() -> list[Message]:
            found: list[Any] = []
            async with self._reading({partition: offsets.start}) as reader:
                while await reader.position(partition) < offsets.stop:
                    found += (await reader.getmany(timeout_ms=500)).get(partition, ())
            return [message_of(chain, m.offset, m.timestamp, m.value) for m in found if m.offset in offsets]

        return self._call(ask())

    def fetch(self, chain: str, offset: int) -> list[Message]:
        start, end = offset // SLOTS, self.ends(chain.partition("/")[0]).get(chain, 0)
        return [each for message in self.read(chain, range(start, min(start + 1, end))) for each in unpack(message)]

    def scrub(self) -> None:
        """Kafka keeps its copy until the topic's retention has passed."""

    def close(self) -> None:
        async def stop() -> None:
            await self._writer.disconnect()
            await self._clients.aclose()

        # Stopping a client can hang while the broker is down.
        with contextlib.suppress(UnavailableError):
            self._call(stop(), deadline=5)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _unread(self, stage: str, topic: str) -> dict[str, range]:
        starts, ends = self.acknowledged(stage, topic), self.ends(topic)
        return {chain: range(start, ends[chain]) for chain, start in starts.items() if start < ends.get(chain, 0)}

    def _call(self, work: Coroutine[Any, Any, T], deadline: float = DEADLINE) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(deadline)
        except (KafkaError, OSError, concurrent.futures.CancelledError) as error:
            future.cancel()
            raise UnavailableError(f"Kafka at {self._settings.kafka} failed ({type(error).__name__})") from None

    async def _start(self) -> None:
        self._admin = AIOKafkaAdminClient(**connection(self._settings))
        self._clients.push_async_callback(self._admin.close)
        await self._admin.start()
        self._reader = AIOKafkaConsumer(
            **connection(self._settings),
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
            metadata_max_age_ms=5_000,
        )
        self._clients.push_async_callback(self._reader.stop)
        await self._reader.start()
        own = {topic: self.names(topic)[0] for topic in get_args(Topic)}
        wanted = [*own.values(), *self.names(PUBLIC)]
        while missing := set(wanted) - (found := await self._layouts(wanted)).keys():
            await self._create(missing)
            await asyncio.sleep(0.2)
        self._topics = {topic: (name, found[name].partitions) for topic, name in own.items()}
        configs = await _of_any_broker(lambda: read_configs(self._admin, wanted))
        self._writer.limits = {name: message_limit(configs.get(name)) for name in own.values()}
        faults = review(self._settings, await _brokers(self._admin), found, configs)
        if fatal := [str(fault) for fault in faults if fault.loses_data]:
            raise ConfigError("\n".join(fatal))
        self.warnings = [*map(str, faults)]

    async def _message_limit(self, name: str) -> int | None:
        return message_limit((await _of_any_broker(lambda: read_configs(self._admin, [name]))).get(name))

    async def _create(self, names: set[str]) -> None:
        settings = self._settings
        replicas = replicas_for(settings.replication, await _brokers(self._admin))
        configs = configs_for(settings, replicas)
        topics = [NewTopic(name, settings.partitions, replicas, topic_configs=configs) for name in names]
        for name, code, *_ in (await self._admin.create_topics(topics)).topic_errors:
            if code and for_code(code) is not TopicAlreadyExistsError:
                raise ConfigError(f"Kafka refused to create the topic {name} ({for_code(code).__name__})")

    @contextlib.asynccontextmanager
    async def _reading(self, starts: Mapping[TopicPartition, int]) -> AsyncIterator[Any]:
        async with self._one_reader:
            self._reader.assign([*starts])
            try:
                for partition, offset in starts.items():
                    self._reader.seek(partition, offset)
                yield self._reader
            finally:
                self._reader.unsubscribe()

    async def _layouts(self, names: Sequence[str]) -> dict[str, Layout]:
        return await _of_any_broker(lambda: describe(self._reader._client, names))

    async def _chains_of(self, topic: str) -> dict[TopicPartition, str]:
        return {
            TopicPartition(name, n): f"{name.partition('.')[2]}/{layout.id[:12]}/{n}"
            for name, layout in (await self._layouts(self.names(topic))).items()
            for n in range(layout.partitions)
        }

    async def _positions(self, stage: str, topic: str) -> dict[str, tuple[int, int]]:
        """For each chain, the stage's committed offset and the oldest offset in the log."""
        chains = await self._chains_of(topic)
        oldest = await self._reader.beginning_offsets([*chains])

        async def commits() -> Any:
            # A new Kafka has no coordinator until this question has made it create its topic for offsets.
            with contextlib.suppress(GroupCoordinatorNotAvailableError):
                return await self._admin.list_consumer_group_offsets(self.group(stage), partitions=[*chains])
            return {}

        # A coordinator that is loading or has moved lists no partition, and aiokafka overlooks its error. To take
        # that for a group with no commits would report all that has expired as a gap.
        while chains.keys() - (committed := await _of_any_broker(commits)).keys():
            await asyncio.sleep(0.2)
        return {chain: (max(committed[p].offset, 0), oldest[p]) for p, chain in chains.items()}


async def review_topics(settings: Settings) -> tuple[int, list[TopicProblem]]:
    """How many of a deployment's topics exist, and what is amiss in them. It makes none."""
    admin = AIOKafkaAdminClient(**connection(settings))
    try:
        await admin.start()
        names = [name for topic in (*get_args(Topic), PUBLIC) for name in names_of(settings, topic)]
        found = await describe(admin._client, names)
        return len(found), review(settings, await _brokers(admin), found, await read_configs(admin, [*found]))
    finally:
        await admin.close()


async def _brokers(admin: Any) -> int:
    cluster: dict[str, Any] = await _of_any_broker(admin.describe_cluster)
    return len(cluster["brokers"])


async def _of_any_broker(ask: Callable[[], Awaitable[T]]) -> T:
    """aiokafka puts such a question to a random broker, once. That one may be away, or just have handed over."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(KafkaError):
            return await ask()
        await asyncio.sleep(_BETWEEN_ATTEMPTS)
    return await ask()


def names_of(settings: Settings, topic: str) -> list[str]:
    tails = [f"{PUBLIC}.{tenant}" for tenant in settings.tenants] if topic == PUBLIC else [topic]
    return [f"{settings.namespace}.{tail}" for tail in tails]


def connection(settings: Settings) -> dict[str, Any]:
    """The options that every client of the cluster's Kafka takes."""
    servers = (settings.kafka or "").split(",")
    return {"bootstrap_servers": servers, "request_timeout_ms": 15_000, **settings.kafka_security.options()}


def message_of(chain: str, offset: int, millis: int, value: bytes | None) -> Message:
    return Message(chain.partition("/")[0], chain, offset, _time_of(millis), value or b"")


def _time_of(millis: int) -> datetime:
    return datetime.fromtimestamp(min(max(millis, 0), _LATEST_MILLIS) / 1000, UTC)
