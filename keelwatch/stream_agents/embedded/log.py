"""The log in SQLite. Each topic has one partition, and a message goes once every stage has finished it."""

import secrets
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from keelwatch import limits
from keelwatch.records.base import Record, Topic
from keelwatch.records.wire import encode
from keelwatch.stream_agents.embedded.database import Database
from keelwatch.stream_agents.log import READS, SLOTS, Message, pack, unpack

BATCH_BYTES = 32 * limits.MIB

_SCHEMA = """
CREATE TABLE IF NOT EXISTS topics (topic TEXT PRIMARY KEY, epoch TEXT NOT NULL, next INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS messages (
    topic TEXT NOT NULL, offset INTEGER NOT NULL, time REAL NOT NULL, value BLOB NOT NULL, UNIQUE (topic, offset));
CREATE TABLE IF NOT EXISTS acknowledged (stage TEXT, topic TEXT, next INTEGER NOT NULL, PRIMARY KEY (stage, topic))
"""


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)
        self.arrivals = {stage: threading.Event() for stage in READS}
        """Set when a stage has something new to read."""
        with self._database.transaction() as db:
            for topic in get_args(Topic):
                db.execute("INSERT OR IGNORE INTO topics VALUES (?, ?, 0)", (topic, secrets.token_hex(6)))
                for stage in _readers(topic):
                    db.execute("INSERT OR IGNORE INTO acknowledged VALUES (?, ?, 0)", (stage, topic))
            self._chains = {t: f"{t}/{epoch}/0" for t, epoch in db.execute("SELECT topic, epoch FROM topics")}

    def append(self, records: Sequence[Record]) -> None:
        values: dict[str, list[bytes]] = {}
        for record in records:
            values.setdefault(record.topic, []).append(encode(record))
        if not values:
            return
        now = time.time()
        with self._database.transaction() as db:
            for topic, encoded in values.items():
                added = list(pack(encoded))
                (first,) = db.execute("SELECT next FROM topics WHERE topic = ?", (topic,)).fetchone()
                rows = ((topic, offset, now, value) for offset, value in enumerate(added, first))
                db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
                db.execute("UPDATE topics SET next = ? WHERE topic = ?", (first + len(added), topic))
        for stage in {stage for topic in values for stage in _readers(topic)}:
            self.arrivals[stage].set()

    def read(self, stage: str, topic: str, count: int) -> list[Message]:
        batch: list[Message] = []
        size = 0
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT offset, time, value FROM messages WHERE topic = :topic AND offset >= "
                "(SELECT next FROM acknowledged WHERE stage = :stage AND topic = :topic) ORDER BY offset LIMIT :count",
                {"stage": stage, "topic": topic, "count": count},
            )
            for offset, at, value in rows:
                batch += unpack(Message(topic, self._chains[topic], offset, datetime.fromtimestamp(at, UTC), value))
                if (size := size + len(value)) > BATCH_BYTES or len(batch) >= count:
                    break
            rows.close()
        return batch

    def acknowledge(self, stage: str, last: Message) -> None:
        with self._database.transaction() as db:
            db.execute(
                "UPDATE acknowledged SET next = ? WHERE stage = ? AND topic = ?",
                (last.offset // SLOTS + 1, stage, last.topic),
            )
            db.execute(
                "DELETE FROM messages WHERE topic = :topic "
                "AND offset < (SELECT min(next) FROM acknowledged WHERE topic = :topic)",
                {"topic": last.topic},
            )

    def ends(self, topic: str) -> dict[str, int]:
        with self._database.transaction() as db:
            return dict(db.execute("SELECT topic, next FROM topics WHERE topic = ?", (topic,)))

    def acknowledged(self, stage: str, topic: str) -> dict[str, int]:
        with self._database.transaction() as db:
            return dict(
                db.execute("SELECT topic, next FROM acknowledged WHERE stage = ? AND topic = ?", (stage, topic))
            )

    def close(self) -> None:
        self._database.close()


def _readers(topic: str) -> list[str]:
    return [stage for stage, topics in READS.items() if topic in topics]
