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


def first_form(content: object, origin: str) -> tuple[Json, str] | None:
    """The content and origin that ids in stores of release 0.1 were made of, if they are not these."""
    copies, _, rest = origin.partition("/")
    if not (rest and copies.isdecimal() and isinstance(content, dict)):
        return None
    inherited = set(rest.partition("/")[2].split(",")) - {"agent_id"}
    return {name: value for name, value in content.items() if name not in inherited}, copies
