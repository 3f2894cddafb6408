"""Asks Kafka for topics' ids, which change when a topic is deleted and made again.

They came with version 10 of the Metadata request (Kafka 2.8), and aiokafka stops at version 5.
"""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema, TaggedFields

_METADATA = 3
_TEXT = CompactString("utf-8")
_TAGS = ("tags", TaggedFields)


class _Uuid:
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(16)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _METADATA, 10
    _PARTITIONS = CompactArray(
        ("error_code", Int16),
        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
        *((name, CompactArray(Int32)) for name in ("replicas", "in_sync", "offline")),
        _TAGS,
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                *(("error_code", Int16), ("name", _TEXT), ("id", _Uuid), ("internal", Boolean)),
                *(("partitions", _PARTITIONS), ("operations", Int32), _TAGS),
            ),
        ),
        ("cluster_operations", Int32),
        _TAGS,
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = _METADATA, 10, True, _Answer
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), _TAGS)),
        *((name, Boolean) for name in ("create_topics", "cluster_operations", "topic_operations")),
        _TAGS,
    )


class _TopicsRequest(Request[_Question]):  # type: ignore[misc]
    API_KEY = _METADATA

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def build(self, request_struct_class: type[_Question]) -> _Question:
        return request_struct_class([(bytes(16), name, {}) for name in self._names], False, False, False, {})


class Layout(NamedTuple):
    """A topic's id, and how many partitions and replicas it has."""

    id: str
    partitions: int
    replicas: int
    """Of the partition that has the fewest."""
    in_sync: int


async def describe(client: Any, names: Sequence[str]) -> dict[str, Layout]:
    """Each of these topics that exists."""
    answer = await client.send(client.get_random_node(), _TopicsRequest(names))
    return {
        name: Layout(
            topic_id.hex(),
            len(partitions),
            min((len(replicas) for *_, replicas, _, _, _ in partitions), default=0),
            min((len(in_sync) for *_, in_sync, _, _ in partitions), default=0),
        )
        for error, name, topic_id, _, partitions, *_ in answer.topics
        if error == 0
    }
