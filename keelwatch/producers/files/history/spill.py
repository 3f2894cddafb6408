"""Keeps rows on disk until all files are read, so that joining and sorting them takes little memory."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from keelwatch.errors import ConfigError
from keelwatch.records.parts import Json


class Piece(NamedTuple):
    """A part of an export that is read together with the others of its group, such as a span of a trace."""

    group: str
    key: str | None
    """Of pieces with the same group and key, the last is kept."""
    head: Any
    """The little that is held in memory for each piece of a group."""
    body: Any


class Kept(NamedTuple):
    """A piece on disk."""

    number: int
    place: str
    head: Any
    mapped: Json
    """The fields that the user's options give its events."""


class Outcome(NamedTuple):
    """What a piece led to: an event, a fault, or the kind of thing that it was passed over as."""

    of: Kept
    event: Json | None = None
    time: int = 0
    passed_over: str | None = None
    fault: str | None = None
    notice: str | None = None


class Spill:
    """A database with no name, which the system removes even if the process is killed. Only this process writes it."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE pieces (reader TEXT, part BLOB, key BLOB, kept BLOB, body BLOB, UNIQUE (reader, part, key));
            CREATE TABLE events (time INTEGER, key BLOB UNIQUE, event BLOB);
            CREATE INDEX by_time ON events (time);
            """
        )

    def close(self) -> None:
        self._database.close()

    def add(self, reader: str, piece: Piece, place: str, mapped: Json) -> bool:
        """False if it takes the place of an earlier copy."""
        names = (reader, _bytes(piece.group), piece.key and _bytes(piece.key))
        values = (pickle.dumps((place, piece.head, mapped)), pickle.dumps(piece.body))
        if self._write("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?, ?)", names + values).rowcount:
            return True
        self._write("UPDATE pieces SET kept = ?, body = ? WHERE reader = ? AND part = ? AND key = ?", values + names)
        return False

    def groups(self) -> Iterator[tuple[str, list[Kept]]]:
        """Each with its reader's name, and its pieces in the order in which they came."""
        for names in self._database.execute("SELECT reader, part FROM pieces GROUP BY 1, 2 ORDER BY min(rowid)"):
            rows = self._database.execute("SELECT rowid, kept FROM pieces WHERE reader = ? AND part = ?", names)
            yield names[0], [Kept(number, *pickle.loads(kept)) for number, kept in sorted(rows)]

    def body_of(self, kept: Kept) -> Any:
        (body,) = self._database.execute("SELECT body FROM pieces WHERE rowid = ?", (kept.number,)).fetchone()
        return pickle.loads(body)

    def add_event(self, time: int, place: str, event: Json) -> bool:
        """False if its agent has one with that id already."""
        key = _bytes(repr((event["agent_id"], event["id"]))) if event.get("id") else None
        row = (time // 1000 or None, key, pickle.dumps((place, event)))
        return bool(self._write("INSERT OR IGNORE INTO events VALUES (?, ?, ?)", row).rowcount)

    def events(self) -> Iterator[tuple[str, Json]]:
        """Oldest first. Those with no time come last, since they get the time of their arrival."""
        for condition in ("IS NOT NULL", "IS NULL"):
            for (event,) in self._database.execute(f"SELECT event FROM events WHERE time {condition} ORDER BY time"):
                yield pickle.loads(event)

    def _write(self, statement: str, values: tuple[Any, ...]) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise ConfigError(f"the export needs temporary space ({error}). Set TMPDIR to a folder with room") from None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
