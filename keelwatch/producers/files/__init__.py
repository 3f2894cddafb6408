"""Reads events from files, a row at a time: JSON Lines, JSON, CSV, Parquet and OTLP JSON, with or without gzip."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.errors import BadInputError, ConfigError, fault_of
from keelwatch.producers.files.columns import FIELDS, Columns
from keelwatch.producers.files.formats import Source
from keelwatch.producers.files.history import History
from keelwatch.producers.files.origins import Origins, undoing
from keelwatch.producers.files.release_columns import SHARED, Cells
from keelwatch.producers.files.rows import RawRow, ReadOptions, bad, too_large
from keelwatch.producers.otlp import is_export, read_export
from keelwatch.producers.otlp.spooled import SpooledExports
from keelwatch.records.messages import UNKNOWN_ROLE, answer_in, are_messages, latest_first, question_in
from keelwatch.records.parts import UNKNOWN_SHAPE, Json
from keelwatch.records.plain import canonical, plain_text, shortened, uncut
from keelwatch.records.resent import ResentItems

__all__ = ["FIELDS", "FileRow", "History", "Read", "ReadOptions", "read_history", "read_rows"]

_LARGE = limits.BODY_BYTES // 16
_POSITION_EVERY = 64 * 1024
"""Bytes. To ask a file for its position hands the interpreter to another thread."""


class FileRow(NamedTuple):
    """One row of a file as it goes to intake: an event, or a fault with the start of the row's text."""

    place: str
    content: object
    origin: str | None = None
    """For a row with no id: what tells it from other rows with the same content."""
    fault: str | None = None
    undo: Json | None = None
    """Leads back to the row as stores of release 0.1 have it, so that it counts as a duplicate there."""


class Read(NamedTuple):
    """A row that was read, with the reader's progress."""

    row: FileRow
    size: int
    """About how many bytes the row holds."""
    position: int
    """About how many of the file's bytes have been read."""


def read_rows(path: Path, options: ReadOptions | None = None, history: History | None = None) -> Iterator[Read]:
    """A row that cannot be read comes with its fault. Raises ConfigError only if the file cannot be opened or read.

    `history` keeps the rows of other tools' exports, to join them with those of other files. `read_history` ends that.
    """
    options = options or ReadOptions()
    if history is None:
        with contextlib.closing(History(options)) as own:
            yield from read_rows(path, options, own)
            yield from read_history(own)
        return
    try:
        with path.open("rb") as file, contextlib.closing(Origins()) as origins:
            source, name = Source(path, file), plain_text(str(path))
            history.begin(name)
            position, since = 0, _POSITION_EVERY
            for at, content, size, fault, inherited, exchange in _Events(options, history).of(source):
                origin = undo = None
                if not fault and isinstance(content, dict) and exchange is not None:
                    origin = origins.of(exchange, inherited)
                    # Twice over, a very large row would not fit a request.
                    undo = undoing(content, exchange) if size <= _LARGE else None
                if (since := since + size) >= _POSITION_EVERY:
                    position, since = source.position, 0
                yield Read(FileRow(name + at, content, origin, fault, undo), size, position)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def read_history(history: History) -> Iterator[Read]:
    """The events of the exports that `history` has kept, oldest first. A position is a count of events."""
    with contextlib.closing(Origins()) as origins:
        for number, (place, content, size, fault, *_) in enumerate(map(_imported, history.events()), 1):
            origin = origins.of(content) if isinstance(content, dict) and not content.get("id") else None
            yield Read(FileRow(place, content, origin, fault), size, number)


def _imported(raw: RawRow) -> RawRow:
    if raw.fault:
        return raw
    try:
        event = uncut(raw.value)
    except BadInputError as error:
        return bad(raw.at, "", str(error))
    return _sendable(raw.at, event, len(canonical(event)))._replace(exchange=event)


class _Events:
    """Turns what a file holds into events: a row into one, and an export or a wrapped list into many."""

    def __init__(self, options: ReadOptions, history: History) -> None:
        self._options, self._columns, self._exports = options, Columns(options), SpooledExports(options.agent)
        self._history, self._uncutting = history, ResentItems(uncut)
        self._notices: Counter[str] = Counter()

    def of(self, source: Source) -> Iterator[RawRow]:
        taken, faults, before = 0, 0, self._history.rows
        for raw in source.read(self._options, self._columns):
            for event in self._within(raw):
                taken, faults = taken + (not event.fault), faults + bool(event.fault)
                yield event
        for event in self._exported_events():
            taken, faults = taken + (not event.fault), faults + bool(event.fault)
            yield event
        for notice, count in self._notices.items():
            self._options.tell(f"{count:,} {notice}")
        taken += self._history.rows - before
        if not taken and not faults:
            self._options.tell("it holds no events")
        for column in sorted(self._columns.never_seen - self._history.mapped) if taken else ():
            self._options.tell(f"--map names the column {column!r}, which no row has")

    def _within(self, raw: RawRow) -> Iterator[RawRow]:
        if raw.fault:
            yield raw
        elif is_export(raw.value):
            yield from self._exported(raw.at, raw.value)
        elif (imported := self._history.take(raw)) is not None:
            yield from map(_imported, imported)
        elif (rows := self._wrapped(raw.value)) is not None:
            shared = self._columns.shared(raw.value)
            cells = {field: cell for field, cell in self._columns.release_cells(raw.value).items() if field in SHARED}
            for number, row in enumerate(rows, 1):
                at = f"{raw.at} (item {number})"
                if is_export(row):
                    yield from self._exported(at, row)
                else:
                    yield self._event(RawRow(at, row, 0), shared, cells)
        else:
            yield self._event(raw)

    def _wrapped(self, value: object) -> list[Any] | None:
        """The rows in an object such as {"count": 2, "events": [...]}, or the exports in an envelope."""
        if not isinstance(value, dict) or self._columns.has_an_exchange(list(value)):
            return None
        if exports := [item for item in value.values() if is_export(item)]:
            return exports
        lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        of_rows = [rows for rows in lists if self._columns.has_an_exchange(list(rows[0]))]
        return of_rows[0] if len(of_rows) == 1 else None

    def _event(self, raw: RawRow, shared: Json | None = None, cells: Cells | None = None) -> RawRow:
        content: Any = ""
        try:
            (content,) = self._uncutting.through({"messages": raw.value} if are_messages(raw.value) else raw.value)
            if not isinstance(content, dict):
                return _sendable(raw.at, content, raw.size or len(canonical(content)))
            exchange, event = self._columns.event(content, uncut(cells or {}))
            inherited = {name: value for name, value in (shared or {}).items() if name not in exchange}
            names = ({"agent_id": self._options.agent} if self._options.agent else {}) | uncut(inherited)
            exchange, event = names | exchange, names | event
            if notice := _notice_of(exchange):
                self._notices[notice] += 1
            row = _sendable(raw.at, event, raw.size or len(canonical(event)))
            return row._replace(inherited=tuple(inherited), exchange=exchange)
        except Exception as error:
            return bad(raw.at, canonical(content), fault_of(error))

    def _exported(self, at: str, document: Json) -> Iterator[RawRow]:
        try:
            self._exports.add(at, read_export(document))
        except BadInputError as error:
            yield bad(at, "", str(error))

    def _exported_events(self) -> Iterator[RawRow]:
        """At the file's end, since any of its exports may name the calls of any other."""
        for at, (place, event, _, fault, notice, exchange, *_) in self._exports.events():
            self._notices.update([plain_text(notice)] if notice else [])
            try:
                content, exchange = uncut(event), uncut(exchange)
            except BadInputError as error:
                fault = str(error)
            place = f"{at}, {place}"
            row = bad(place, "", fault) if fault else _sendable(place, content, len(canonical(content)))
            yield row._replace(exchange=exchange)
        for notice, count in self._exports.unread().items():
            yield bad("", "", plain_text(f"{count:,} {notice}"))


def _notice_of(event: Json) -> str | None:
    """Why a row will be sealed with a half missing."""
    if not isinstance(messages := event.get("messages"), list) or not are_messages(messages):
        return None
    request, response = event.get("request"), event.get("response")
    answer = answer_in(latest_first(messages))
    if response is None and answer is None:
        return "of its rows end with no answer of the assistant: they are sealed, and not scored"
    halves = (request or question_in(latest_first(messages)), response or (answer and answer.text()))
    if any(isinstance(half, str) and (UNKNOWN_SHAPE in half or UNKNOWN_ROLE in half) for half in halves):
        return "of its rows end with a message of an unknown shape or role, which is marked as not captured"
    return None


def _sendable(at: str, content: object, size: int) -> RawRow:
    """Long texts go whole, to be masked before they are cut, unless they would not fit a request once escaped."""
    if size > _LARGE:
        if size > limits.EVENT_BYTES:
            return bad(at, canonical(shortened(content)), too_large(limits.EVENT_BYTES))
        if len(json.dumps(content)) > limits.BODY_BYTES // 2:
            return bad(at, canonical(shortened(content)), too_large(limits.BODY_BYTES // 2) + " once it is escaped")
    return RawRow(at, content, size)
