"""Reads events from JSON Lines files, a line at a time."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from keelwatch import limits
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.records.plain import canonical, parse_json, plain, plain_text


class FileRow(NamedTuple):
    place: str
    content: object
    origin: str | None = None
    """For a row with no id: how many times the same content came before it in the file."""
    fault: str | None = None


class Read(NamedTuple):
    row: FileRow
    size: int
    """About how many bytes the row holds."""
    position: int
    """How many of the file's bytes have been read."""


def read_rows(path: Path) -> Iterator[Read]:
    try:
        # An unnamed database spills to disk, so the count of each content needs no more memory for a longer file.
        with path.open("rb") as file, contextlib.closing(sqlite3.connect("")) as counts:
            counts.execute("CREATE TABLE seen (content BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID")
            position = 0
            for number, (line, length) in enumerate(_lines(file), 1):
                position += length
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield Read(_row(f"{path}:{number}", line, counts), len(line), position)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _lines(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each line with its length. Of one that is too long, only enough to tell so is kept."""
    while line := file.readline(limits.EVENT_BYTES + 1):
        rest, length = line, len(line)
        while rest and not rest.endswith(b"\n"):
            length += len(rest := file.readline(limits.MIB))
        yield line, length


def _row(place: str, line: bytes, counts: sqlite3.Connection) -> FileRow:
    try:
        if len(line) > limits.EVENT_BYTES:
            raise BadInputError(f"larger than {limits.EVENT_BYTES // limits.MIB} MiB")
        content = plain(parse_json(line))
    except BadInputError as error:
        return FileRow(place, plain_text(line.decode(errors="replace").strip()), fault=str(error))
    if isinstance(content, dict) and str(content.get("id") or "").strip():
        return FileRow(place, content)
    (before,) = counts.execute(
        "INSERT INTO seen VALUES (?, 0) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times",
        (hashlib.sha256(canonical(content).encode()).digest()[:16],),
    ).fetchone()
    return FileRow(place, content, str(before))
