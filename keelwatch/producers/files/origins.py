"""What tells a file's row with no id from other rows with the same content. Intake makes its id of the two."""

import hashlib
import sqlite3
from collections.abc import Sequence

from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical


class Origins:
    """What the rows of one file so far were, from which each next row gets its origin.

    A row with a time is known by its content, so exports that overlap count it once. One with no time is known by
    all the rows before it too, which are the same in a file that has grown, and not in another file.
    """

    def __init__(self) -> None:
        # An unnamed database spills to disk, so the count of each content needs no more memory for a longer file.
        self._counts = sqlite3.connect("")
        self._counts.execute("CREATE TABLE seen (content BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        self._so_far = hashlib.sha256()

    def close(self) -> None:
        self._counts.close()

    def of(self, content: Json, inherited: Sequence[str] = ()) -> str | None:
        """`inherited` are the fields that the row has from the object around it. None for a row with an id."""
        # The agent is left out, so that giving --agent for the rows that lacked one does not make the others new.
        rest = canonical({name: value for name, value in content.items() if name not in ("agent_id", *inherited)})
        before = self._so_far.hexdigest()[:32]
        self._so_far.update(rest.encode())
        if content.get("id"):
            return None
        (copies,) = self._counts.execute(
            "INSERT INTO seen VALUES (?, 0) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times",
            (hashlib.sha256(f"{content.get('agent_id')!r}{rest}".encode()).digest()[:16],),
        ).fetchone()
        return f"{copies}/{'' if content.get('time') else before}/{','.join(inherited)}".rstrip("/")


def undoing(event: Json, exchange: Json) -> Json | None:
    """The fields that make the row's exchange of its event again, with None for those to remove.

    None if stores of release 0.1 have the event as it is.
    """
    changes = {name: exchange.get(name) for name in event | exchange if event.get(name) != exchange.get(name)}
    return changes if changes or event.get("tool_definitions") is not None else None


def first_form(content: Json, origin: str | None, undo: Json | None) -> tuple[Json, str | None] | None:
    """The content and origin that ids in stores of release 0.1 were made of, if the row may differ from those."""
    copies, _, rest = (origin or "").partition("/")
    if undo is None and not (rest and copies.isdecimal()):
        return None
    removed = {name for name, value in (undo or {}).items() if value is None}
    removed |= set(rest.partition("/")[2].split(",")) - {"agent_id"}
    return {name: value for name, value in (content | (undo or {})).items() if name not in removed}, copies or None


def as_first_stored(content: Json, event_id: str) -> Json:
    """Release 0.1 kept tool definitions among the metadata, like any field that it did not know."""
    first: Json = content | {"id": event_id}
    if (tools := first.pop("tool_definitions", None)) is not None:
        first["metadata"] = {"tool_definitions": tools, **(first.get("metadata") or {})}
    return first
