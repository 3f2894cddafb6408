"""Writes records to Kafka in order, and tells one that is too large from one that was only packed with too many."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from keelwatch import limits
from keelwatch.stream_agents.ports.log import PACKED_BYTES, RecordTooLargeError, count_of, pack

_Partition = tuple[str, int]
"""A topic's name and a partition."""

_FRAMING_BYTES = 128


class Outgoing(NamedTuple):
    """An encoded record, and where in Kafka it goes."""

    topic: str
    partition: int
    value: bytes


class Writer:
    """A producer that any thread may use. A partition gets its next message only once it has taken the last."""

    def __init__(
        self,
        connection: Mapping[str, Any],
        call: Callable[[Coroutine[Any, Any, Any]], Any],
        ask_limit: Callable[[str], Coroutine[Any, Any, int | None]],
    ) -> None:
        """`call` runs a coroutine on the clients' event loop."""
        self._connection, self._call, self._ask_limit = connection, call, ask_limit
        self._producer: Any = None
        self._sending = asyncio.Lock()
        self.limits: dict[str, int | None] = {}
        """Each topic's max.message.bytes when it was last asked for, if Kafka tells."""
        self._packed_bytes: dict[str, int] = defaultdict(lambda: PACKED_BYTES)

    def write(self, records: Sequence[Outgoing]) -> None:
        if doomed := self._too_large(records):
            # The limit may have been raised since, as the error advises.
            self._learn_limits({records[n].topic for n in doomed})
            if doomed := self._too_large(records):
                raise RecordTooLargeError(doomed, rest_stored=False)
        queues: dict[_Partition, deque[int]] = defaultdict(deque)
        for n, (topic, partition, _) in enumerate(records):
            queues[topic, partition].append(n)
        causes: dict[int, str] = {}
        while messages := {
            place: next(pack((records[n].value for n in queue), self._packed_bytes[place[0]]))
            for place, queue in queues.items()
            if queue
        }:
            refused: set[_Partition] = self._call(self._send(messages))
            self._learn_limits({topic for topic, _ in refused})
            for place, message in messages.items():
                if place in refused and count_of(message) > 1:
                    self._packed_bytes[place[0]] = min(self._packed_bytes[place[0]], len(message) // 2)
                    continue
                done = [queues[place].popleft() for _ in range(count_of(message))]
                if place in refused:
                    causes[done[0]] = self._cause(records[done[0]])
        if causes:
            raise RecordTooLargeError(causes, rest_stored=True)

    async def disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with contextlib.suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(producer.stop(), 2)
            await producer.client.close()

    def _too_large(self, records: Sequence[Outgoing]) -> dict[int, str]:
        """Found before anything is sent, so that a caller who tries again without them writes nothing twice."""
        return {
            n: self._cause(record)
            for n, record in enumerate(records)
            if _is_past_our_limit(record.value) or _is_past(record.value, self.limits.get(record.topic))
        }

    def _learn_limits(self, topics: set[str]) -> None:
        for topic in topics:
            limit = self._call(self._ask_limit(topic))
            if limit != self.limits.get(topic):
                self.limits[topic], self._packed_bytes[topic] = limit, PACKED_BYTES

    def _cause(self, record: Outgoing) -> str:
        topic, _, value = record
        size = f"a record of {len(value):,} bytes"
        if _is_past_our_limit(value):
            return f"{size} is too large for the Kafka topic {topic}: Keelwatch sends {limits.MESSAGE_BYTES:,} at most"
        limit = self.limits.get(topic)
        return (
            f"{size} ({_compressed_size(value):,} compressed) is too large for the Kafka topic {topic}"
            f"{f', which takes {limit:,}' if limit else ''}. Raise its max.message.bytes to {limits.MESSAGE_BYTES}"
        )

    async def _send(self, messages: Mapping[_Partition, bytes]) -> set[_Partition]:
        """Returns where a message was too large."""
        async with self._sending:
            try:
                if self._producer is None:
                    self._producer = AIOKafkaProducer(
                        **self._connection,
                        enable_idempotence=True,
                        compression_type="lz4",
                        max_batch_size=2 * PACKED_BYTES,
                        max_request_size=limits.MESSAGE_BYTES,
                    )
                    await self._producer.start()
                sent = [await self._producer.send(name, value, partition=n) for (name, n), value in messages.items()]
                refused = set()
                for place, result in zip(messages, await asyncio.gather(*sent, return_exceptions=True), strict=True):
                    if isinstance(result, MessageSizeTooLargeError | RecordListTooLargeError):
                        refused.add(place)
                    elif isinstance(result, BaseException):
                        raise result
            except BaseException:
                # A producer that failed may refuse everything afterwards.
                await self.disconnect()
                raise
            if refused:
                # The refusal left a hole in this producer's sequence numbers.
                await self.disconnect()
            return refused


def _is_past_our_limit(value: bytes) -> bool:
    return len(value) + _FRAMING_BYTES > limits.MESSAGE_BYTES


def _is_past(value: bytes, limit: int | None) -> bool:
    """A topic's limit is on the message as it is sent, which is compressed."""
    return limit is not None and len(value) + _FRAMING_BYTES > limit and _compressed_size(value) > limit


def _compressed_size(value: bytes) -> int:
    batch = DefaultRecordBatchBuilder(2, DefaultRecordBatch.CODEC_LZ4, False, -1, -1, 0, limits.MESSAGE_BYTES)
    batch.append(0, 0, None, value, [])
    return len(batch.build())
