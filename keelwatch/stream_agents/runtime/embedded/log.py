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
from keelwatch.stream_agents.ports.log import SLOTS, Message, pack, unpack
from keelwatch.stream_agents.runtime.embedded.database import Database
from keelwatch.stream_agents.topology import STAGES, readers_of

BATCH_BYTES = 32 * limits.MIB

_SCHEMA = """
CREATE TABLE IF NOT EXISTS epoch (one INTEGER PRIMARY KEY CHECK (one = 1), id TEXT NOT NULL, inode TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS topics (topic TEXT PRIMARY KEY, next INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS messages (
    topic TEXT NOT NULL, offset INTEGER NOT NULL, epoch TEXT NOT NULL, time REAL NOT NULL, value BLOB NOT NULL,
    UNIQUE (topic, offset));
CREATE TABLE IF NOT EXISTS acknowledged (stage TEXT, topic TEXT, next INTEGER NOT NULL, PRIMARY KEY (stage, topic))
"""


class SqliteLog:
    """The `Log` of the embedded runtime. It also hands out the batches, and wakes the stages that have one."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, _SCHEMA)
        self.arrivals = {stage: threading.Event() for stage in STAGES}
        """Set when a stage has something new to read."""
        self._epoch: str
        self._inode = str(path.stat().st_ino)
        with self.database.transaction() as db:
            for topic in get_args(Topic):
                db.execute("INSERT OR IGNORE INTO topics VALUES (?, 0)", (topic,))
                for stage in readers_of(topic):
                    db.execute("INSERT OR IGNORE INTO acknowledged VALUES (?, ?, 0)", (stage, topic))
            self._epoch, inode = db.execute("SELECT id, inode FROM epoch").fetchone() or ("", "")
        # Another file than the one that began the epoch is a copy, and the original may have gone on.
        if inode != self._inode:
            self.begin_epoch()

    def begin_epoch(self) -> None:
        """What waits in the log stays in its old chain, where it has the same place in every copy."""
        self._epoch = secrets.token_hex(6)
        with self.database.transaction() as db:
            db.execute("INSERT OR REPLACE INTO epoch VALUES (1, ?, ?)", (self._epoch, self._inode))

    def append(self, records: Sequence[Record]) -> None:
        values: dict[str, list[bytes]] = {}
        for record in records:
            values.setdefault(record.topic, []).append(encode(record))
        if not values:
            return
        now = time.time()
        with self.database.transaction() as db:
            for topic, encoded in values.items():
                added = list(pack(encoded))
                (first,) = db.execute("SELECT next FROM topics WHERE topic = ?", (topic,)).fetchone()
                rows = ((topic, offset, self._epoch, now, value) for offset, value in enumerate(added, first))
                db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", rows)
                db.execute("UPDATE topics SET next = ? WHERE topic = ?", (first + len(added), topic))
        for stage in {stage for topic in values for stage in readers_of(topic) if not STAGES[stage].after_seal}:
            self.arrivals[stage].set()

    def read(self, stage: str, topic: str, count: int, *, start: int = 0) -> list[Message]:
        """What the stage has not finished, from the log's offset `start` on."""
        after = "seal" if STAGES[stage].after_seal else None
        batch: list[Message] = []
        size = 0
        with self.database.transaction() as db:
            rows = db.execute(
                "SELECT offset, epoch, time, value FROM messages WHERE topic = :topic AND offset >= max(:start, "
                "(SELECT next FROM acknowledged WHERE stage = :stage AND topic = :topic)) AND offset < ifnull("
                "(SELECT next FROM acknowledged WHERE stage = :after AND topic = :topic), :end) ORDER BY offset",
                {"stage": stage, "topic": topic, "after": after, "start": start, "end": 2**62},
            )
            for offset, epoch, at, value in rows:
                batch += _unpacked(topic, offset, epoch, at, value)
                if (size := size + len(value)) > BATCH_BYTES or len(batch) >= count:
                    break
            rows.close()
        return batch

    def fetch(self, chain: str, offset: int) -> list[Message]:
        topic, epoch, _ = chain.split("/")
        with self.database.transaction() as db:
            sql = "SELECT offset, epoch, time, value FROM messages WHERE topic = ? AND offset = ? AND epoch = ?"
            return [each for row in db.execute(sql, (topic, offset // SLOTS, epoch)) for each in _unpacked(topic, *row)]

    def acknowledge(self, stage: str, last: Message) -> None:
        with self.database.transaction() as db:
            db.execute(
                "UPDATE acknowledged SET next = ? WHERE stage = ? AND topic = ?",
                (last.offset // SLOTS + 1, stage, last.topic),
            )
            db.execute(
                "DELETE FROM messages WHERE topic = :topic "
                "AND offset < (SELECT min(next) FROM acknowledged WHERE topic = :topic)",
                {"topic": last.topic},
            )
        if stage == "seal":
            for follower in (name for name in readers_of(last.topic) if STAGES[name].after_seal):
                self.arrivals[follower].set()

    def ends(self, topic: str) -> dict[str, int]:
        return self._by_chain(topic, "SELECT next FROM topics WHERE topic = ?", topic)

    def acknowledged(self, stage: str, topic: str) -> dict[str, int]:
        return self._by_chain(topic, "SELECT next FROM acknowledged WHERE stage = ? AND topic = ?", stage, topic)

    def waiting_since(self, stage: str, topic: str) -> dict[str, datetime]:
        with self.database.transaction() as db:
            first = db.execute(
                "SELECT epoch, time FROM messages WHERE topic = :topic AND offset >= "
                "(SELECT next FROM acknowledged WHERE stage = :stage AND topic = :topic) ORDER BY offset LIMIT 1",
                {"stage": stage, "topic": topic},
            )
            return {f"{topic}/{epoch}/0": datetime.fromtimestamp(at, UTC) for epoch, at in first}

    def _by_chain(self, topic: str, sql: str, *parameters: str) -> dict[str, int]:
        """Offsets run on through the epochs, so one number holds for every chain that has messages left."""
        with self.database.transaction() as db:
            (offset,) = db.execute(sql, parameters).fetchone()
            oldest = db.execute("SELECT epoch FROM messages WHERE topic = ? ORDER BY offset LIMIT 1", (topic,))
            return {f"{topic}/{epoch}/0": offset for (epoch,) in (*oldest, (self._epoch,))}

    def scrub(self) -> None:
        self.database.scrub()

    def close(self) -> None:
        self.database.close()


def _unpacked(topic: str, offset: int, epoch: str, at: float, value: bytes) -> list[Message]:
    return unpack(Message(topic, f"{topic}/{epoch}/0", offset, datetime.fromtimestamp(at, UTC), value))
