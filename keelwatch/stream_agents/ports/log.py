"""The log that carries records between stages: SQLite when embedded, Kafka in a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from keelwatch.errors import BadInputError
from keelwatch.records.base import Record
from keelwatch.stream_agents.topology import PUBLIC

SLOTS = 1024
"""The most records in one message of our own topics. Both logs cost far more by the message than by the byte."""

PACKED_BYTES = 128 * 1024
_SEPARATOR = b"\x1e"


class Message(NamedTuple):
    """What a stage reads: one record's bytes, or several packed, with their place in the log."""

    topic: str
    chain: str
    """Topic, epoch and partition. A topic that is made anew has a new epoch, so no place is used twice."""
    offset: int
    """Once unpacked: the log's offset times SLOTS, plus the record's index in that message."""
    time: datetime
    value: bytes


class RecordTooLargeError(BadInputError):
    """Records that the log can never take. Set them aside: to append them again cannot help."""

    def __init__(self, causes: Mapping[int, str], *, rest_stored: bool) -> None:
        super().__init__(next(iter(causes.values())))
        self.causes = causes
        """By each such record's place among those that were given."""
        self.rest_stored = rest_stored
        """All the others are durable, or else none of them was written."""


def place_of(message: Message) -> str:
    """Where an unpacked message stands, for a person to read."""
    return f"{message.chain}, offset {message.offset // SLOTS}, record {message.offset % SLOTS + 1}"


def pack(values: Iterable[bytes], most_bytes: int = PACKED_BYTES) -> Iterator[bytes]:
    """Joins encoded records, in which the separator cannot occur, because JSON escapes it."""
    packed: list[bytes] = []
    size = 0
    for value in values:
        if packed and (len(packed) == SLOTS or size + len(value) > most_bytes):
            yield _SEPARATOR.join(packed)
            packed, size = [], 0
        packed.append(value)
        size += len(value)
    if packed:
        yield _SEPARATOR.join(packed)


def count_of(packed: bytes) -> int:
    return packed.count(_SEPARATOR) + 1


def unpack(message: Message) -> list[Message]:
    topic, chain, offset, time, packed = message
    values = [packed] if topic.startswith(f"{PUBLIC}.") else packed.split(_SEPARATOR, SLOTS - 1)
    return [Message(topic, chain, slot, time, value) for slot, value in enumerate(values, offset * SLOTS)]


class Log(Protocol):
    """The port to the log. Its methods raise UnavailableError while it cannot be reached."""

    def append(self, records: Sequence[Record]) -> None:
        """Returns once all are durable. An agent's records stay in order on each topic.

        RecordTooLargeError if a record does not fit a message by itself.
        """

    def fetch(self, chain: str, offset: int) -> list[Message]:
        """The message that holds this unpacked offset, unpacked. Nothing if it has left the log."""

    def ends(self, topic: str) -> dict[str, int]:
        """For each chain, the offset that its next message will get."""

    def acknowledged(self, stage: str, topic: str) -> dict[str, int]:
        """For each chain, the offset of the first message that the stage has not finished."""

    def waiting_since(self, stage: str, topic: str) -> dict[str, datetime]:
        """For each chain on which messages wait for the stage, when the first of them was appended."""

    def scrub(self) -> None:
        """Drops what its own files still hold of messages that every stage has finished."""

    def close(self) -> None: ...


def is_past(log: Log, stage: str, topic: str, ends: Mapping[str, int]) -> bool:
    return all(unread >= ends.get(chain, 0) for chain, unread in log.acknowledged(stage, topic).items())
