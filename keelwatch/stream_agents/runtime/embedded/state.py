"""Live state in SQLite."""

import json
import secrets
import sqlite3
from collections import deque
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from keelwatch.stream_agents.ports.state import ABSENT, JOURNAL, Document, DocumentChange, Written
from keelwatch.stream_agents.runtime.embedded.database import Database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (
    collection TEXT, name TEXT, revision TEXT NOT NULL, PRIMARY KEY (collection, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS parts (
    collection TEXT, name TEXT, part TEXT, value BLOB NOT NULL, UNIQUE (collection, name, part))
"""
_ONE = "WHERE collection = ? AND name = ?"


class _Journal:
    """The names in a collection's latest writes. Memory will do, since one process alone has the file."""

    def __init__(self) -> None:
        self._id, self._count, self._names = secrets.token_hex(8), 0, deque[str](maxlen=JOURNAL)

    def add(self, names: Sequence[str]) -> None:
        self._names += names
        self._count += len(names)

    def since(self, point: str) -> Written:
        (journal, _, count), now = point.partition("-"), f"{self._id}-{self._count}"
        if journal != self._id or (behind := self._count - int(count)) > len(self._names):
            return Written(now, None)
        return Written(now, list(dict.fromkeys(islice(reversed(self._names), behind))))


class SqliteState:
    """The `State` of the embedded runtime: a row for each document, and one for each of its parts."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, _SCHEMA)
        self._journals: dict[str, _Journal] = {}

    def collections(self) -> list[str]:
        with self.database.transaction() as db:
            return [name for (name,) in db.execute("SELECT DISTINCT collection FROM documents")]

    def names(self, collection: str) -> list[str]:
        with self.database.transaction() as db:
            return [name for (name,) in db.execute("SELECT name FROM documents WHERE collection = ?", (collection,))]

    def revisions(self, collection: str, names: Sequence[str]) -> list[str]:
        # One row for all, since each step of a query gives up the interpreter lock.
        sql = (
            "SELECT json_group_object(name, revision) FROM documents "
            "WHERE collection = ? AND name IN (SELECT value FROM json_each(?))"
        )
        # SQLite's JSON functions end a text at a NUL.
        odd = [name for name in names if "\0" in name]
        with self.database.transaction() as db:
            found = json.loads(db.execute(sql, (collection, json.dumps(names))).fetchone()[0])
            found |= {name: _revision(db, collection, name) for name in odd}
        return [found.get(name, ABSENT) for name in names]

    def read(self, collection: str, names: Sequence[str]) -> list[Document]:
        with self.database.transaction() as db:
            return [
                Document(
                    _revision(db, collection, name),
                    dict(db.execute(f"SELECT part, value FROM parts {_ONE}", (collection, name))),
                )
                for name in names
            ]

    def written_since(self, collection: str, point: str) -> Written:
        with self.database.transaction():
            if collection not in self._journals:
                self._journals[collection] = _Journal()
            return self._journals[collection].since(point)

    def write(self, collection: str, changes: Sequence[DocumentChange]) -> list[bool]:
        with self.database.transaction() as db:
            if journal := self._journals.get(collection):
                journal.add([change.name for change in changes])
            return [_write(db, collection, change) for change in changes]

    def scrub(self) -> None:
        self.database.scrub()

    def close(self) -> None:
        self.database.close()


def _revision(db: sqlite3.Connection, collection: str, name: str) -> str:
    row = db.execute(f"SELECT revision FROM documents {_ONE}", (collection, name)).fetchone()
    return str(row[0]) if row else ABSENT


def _write(db: sqlite3.Connection, collection: str, change: DocumentChange) -> bool:
    key = (collection, change.name)
    if _revision(db, *key) != change.builds_on:
        return False
    if change.parts is None:
        db.execute(f"DELETE FROM parts {_ONE}", key)
        db.execute(f"DELETE FROM documents {_ONE}", key)
        return True
    db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", (*key, change.revision))
    # One statement for all parts, since each gives up the interpreter lock and may wait long to get it back.
    if gone := [part for part, value in change.parts.items() if value is None]:
        db.execute(f"DELETE FROM parts {_ONE} AND part IN ({','.join('?' * len(gone))})", (*key, *gone))
    if rows := [(*key, part, value) for part, value in change.parts.items() if value is not None]:
        db.execute(f"INSERT OR REPLACE INTO parts VALUES {','.join(['(?, ?, ?, ?)'] * len(rows))}", [*chain(*rows)])
    return True
