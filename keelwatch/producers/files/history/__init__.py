"""Reads the history that other tools keep: Langfuse, LangSmith, Phoenix, OpenAI's batches, ShareGPT and Claude Code.

A span's parent, or a result's request, may be anywhere in any file. So `readers` tells whose a row is, that reader's
module makes pieces of it, and `spill` keeps them. When all files are read, each trace, session or batch request
is turned into events, and those are sent oldest first.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from keelwatch.errors import BadInputError, ConfigError, fault_of
from keelwatch.producers.files.columns import names_an_exchange
from keelwatch.producers.files.history import claude_code, langfuse, langsmith, phoenix
from keelwatch.producers.files.history.batches import BatchLines
from keelwatch.producers.files.history.cells import ExportRow, name_in
from keelwatch.producers.files.history.frames import rows_in
from keelwatch.producers.files.history.lineage import SpanTree
from keelwatch.producers.files.history.readers import reader_of
from keelwatch.producers.files.history.sharegpt import Conversations
from keelwatch.producers.files.history.spill import Kept, Outcome, Piece, Spill
from keelwatch.producers.files.history.traces import TraceReading
from keelwatch.producers.files.rows import RawRow, ReadOptions, bad
from keelwatch.records.dumps import decoded
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical, plain_text

__all__ = ["History"]

_PARTS = {"langfuse": langfuse.parts, "langsmith": langsmith.parts}
_MAPPED = ("agent_id", "parent_id", "conversation_id", "user_id", "model", "version", "environment", "step")
_COPY = "copy"
_KINDS = 50


class History:
    """The exports among one run's files."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._batches, self._conversations = options, BatchLines(), Conversations()
        self._pieces: dict[str, Callable[[ExportRow], Iterator[Piece | str]]] = {
            "langfuse": langfuse.pieces,
            "langsmith": langsmith.pieces,
            "phoenix": phoenix.pieces,
            "batch": self._batches.pieces,
            "claude-code": claude_code.pieces,
        }
        self._file = ""
        self.rows = 0
        """How many have been taken."""
        self.found = 0
        """How many events they have given."""
        self.passed_over: Counter[str] = Counter()
        """What is neither a model's call nor a tool's, by its kind."""
        self.mapped: set[str] = set()
        """The columns that the user named, and that some row has had."""

    @cached_property
    def _spill(self) -> Spill:
        return Spill()

    def close(self) -> None:
        if "_spill" in vars(self):
            self._spill.close()

    def begin(self, file: str) -> None:
        self._file, self._conversations = file, Conversations()

    def take(self, raw: RawRow) -> Iterator[RawRow] | None:
        """None if the row is of no export. Otherwise its faults, and the events that need no other row."""
        if not isinstance(raw.value, dict):
            return None
        reader = reader_of(raw.value, self._options)
        # A table in JSON has the fields of a row, and a page of Langfuse's may look like a trace.
        is_framed = reader is None or all(isinstance(value, dict) for value in raw.value.values())
        is_event = "request" in raw.value or (reader is None and names_an_exchange(tuple(raw.value)))
        if is_framed and not is_event and (rows := rows_in(raw.value, self._fits)) is not None:
            known = next(filter(None, (reader_of(row, self._options) for row in rows)), "langfuse")
            return (
                found
                for number, row in enumerate(rows, 1)
                for found in self._take(reader_of(row, self._options) or known, f"{raw.at} (item {number})", row)
            )
        return None if reader is None else self._take(reader, raw.at, raw.value)

    def events(self) -> Iterator[RawRow]:
        """Those of all rows so far, oldest first, after their faults. A place begins with its file's name."""
        if "_spill" not in vars(self):
            return
        notices: Counter[str] = Counter()
        for reader, pieces in self._spill.groups():
            for kept, event, time, passed_over, fault, notice in self._outcomes(reader, pieces):
                notices.update([notice] if notice else [])
                if fault:
                    yield bad(kept.place, "", fault)
                elif event is None or not self._spill.add_event(time, kept.place, self._tidy(event, kept.mapped)):
                    self._pass_over(passed_over or _COPY)
                else:
                    self.found += 1
        for notice, count in notices.items():
            self._options.tell(f"{count:,} {notice}")
        yield from (RawRow(place, event, 0) for place, event in self._spill.events())

    def _fits(self, value: object) -> bool:
        return reader_of(value, self._options) is not None

    def _take(self, reader: str, at: str, value: object) -> Iterator[RawRow]:
        waiting = [(at, value)]
        while waiting:
            place, value = waiting.pop()
            self.rows += 1
            try:
                if not isinstance(value, dict):
                    raise BadInputError("a row must be a JSON object")
                whole = ExportRow(value, self._options)
                row, inner = _PARTS[reader](whole) if reader in _PARTS else (whole, [])
                waiting += reversed([(f"{place[:200]} (span {n})", item) for n, item in enumerate(inner, 1)])
                if row:
                    yield from self._row(reader, place, row)
            except ConfigError:
                raise
            except Exception as error:
                yield bad(place, _excerpt(value), fault_of(error))

    def _row(self, reader: str, at: str, row: ExportRow) -> Iterator[RawRow]:
        mapped = self._mapped(row)
        if reader == "sharegpt":
            for turn, event in self._conversations.events(row, self._options.agent):
                if isinstance(event, str):
                    self._pass_over(event)
                else:
                    yield RawRow(f"{at} (turn {turn})", self._tidy(event, mapped), 0)
            return
        for piece in self._pieces[reader](row):
            if isinstance(piece, str) or not self._spill.add(reader, piece, self._file + at, mapped):
                self._pass_over(piece if isinstance(piece, str) else _COPY)

    def _mapped(self, row: ExportRow) -> Json:
        mapped = {"agent_id": name_in(row.fields.get("agent_id"))}
        for field, column in self._options.columns.items():
            value: Any = row.fields
            for step in [column] if row.has(column) else column.split("."):
                value = row.within(inner).get(step) if isinstance(inner := decoded(value), dict) else None
            self.mapped.update([column] if value is not None else [])
            mapped |= {field: name_in(value)} if field in _MAPPED else {}
        return {field: name for field, name in mapped.items() if name}

    def _outcomes(self, reader: str, pieces: list[Kept]) -> Iterator[Outcome]:
        load, agent = self._spill.body_of, self._options.agent
        if reader == "batch":
            return self._batches.outcomes(pieces, load, agent)
        if reader == "claude-code":
            return claude_code.SessionReading(pieces, load, agent).outcomes()
        # What the user takes from a trace's own row is meant for its calls.
        shared = {name: value for kept in reversed(pieces) for name, value in kept.mapped.items()}
        pieces = [kept._replace(mapped=shared | kept.mapped) for kept in pieces] if shared else pieces
        return TraceReading(SpanTree(pieces, agent, reader), load).outcomes()

    def _tidy(self, event: Json, mapped: Json) -> Json:
        event = event | mapped | ({} if self._options.with_times else {"time": None})
        return {name: value for name, value in event.items() if value is not None or name in ("request", "response")}

    def _pass_over(self, kind: str) -> None:
        """The kind may be a file's own word, of which there may be any number."""
        kind = plain_text(kind[:40])
        self.passed_over[kind if kind in self.passed_over or len(self.passed_over) < _KINDS else "other"] += 1


def _excerpt(value: object) -> str:
    try:
        return canonical(value)
    except (ValueError, TypeError, RecursionError):
        return ""
