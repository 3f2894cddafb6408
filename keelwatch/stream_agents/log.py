"""The log that carries records between stages: SQLite when embedded, Kafka in a cluster."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from keelwatch.records.base import Record

PUBLIC = "in"
"""Stands for every tenant's public topic, which only a cluster has."""

READS: Mapping[str, tuple[str, ...]] = {
    "intake": (PUBLIC,),
    "seal": ("events", "findings"),
    "score": ("events",),
    "judge": ("judge",),
    "icm": ("icm",),
    "guard": ("findings",),
}
"""Each stage, with the topics that it consumes."""


class Message(NamedTuple):
    topic: str
    chain: str
    """Topic, epoch and partition. A topic that is made anew has a new epoch, so no place is used twice."""
    offset: int
    time: datetime
    value: bytes


class Log(Protocol):
    """Its methods raise UnavailableError while it cannot be reached."""

    def append(self, records: Sequence[Record]) -> None:
        """Returns once all are durable. An agent's records stay in order on each topic."""

    def ends(self, topic: str) -> dict[str, int]:
        """For each partition, the offset that its next message will get."""

    def acknowledged(self, stage: str, topic: str) -> dict[str, int]:
        """For each partition, the offset of the first message that the stage has not finished."""

    def close(self) -> None: ...
