"""Reads a file's exports in two passes, so that a call has the names of its trace in whatever order they stand."""

import contextlib
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator

from keelwatch.producers.otlp.calls import CallReader, FoundEvent
from keelwatch.producers.otlp.names import SpanNode, node_of
from keelwatch.producers.otlp.unread import UnreadCall
from keelwatch.producers.otlp.vendors import translated
from keelwatch.producers.otlp.wire import Export

_SCHEMA = """
CREATE TABLE exports (place TEXT, export BLOB);
CREATE TABLE nodes (trace TEXT, span TEXT, node BLOB, PRIMARY KEY (trace, span)) WITHOUT ROWID
"""
_MOST_NODES = 50_000


class SpooledExports:
    """The exports of one file, kept until its end. `agent` stands in where they name neither agent nor service."""

    def __init__(self, agent: str | None) -> None:
        self._calls = CallReader(agent, knows_all=True)
        self._silent: Counter[UnreadCall] = Counter()
        self._spool: sqlite3.Connection | None = None

    def add(self, place: str, export: Export) -> None:
        if self._spool is None:
            # An unnamed database spills to a file with no name, which not even a crash leaves behind.
            self._spool = sqlite3.connect("")
            self._spool.executescript(_SCHEMA)
        self._spool.execute("INSERT INTO exports VALUES (?, ?)", (place, pickle.dumps(export)))
        self._spool.executemany("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?)", _nodes(export))

    def events(self) -> Iterator[tuple[str, FoundEvent]]:
        """Each with the place of its export, in the order of the file."""
        if self._spool is None:
            return
        with contextlib.closing(self._spool) as spool:
            for place, pickled in spool.execute("SELECT place, export FROM exports ORDER BY rowid"):
                export = pickle.loads(pickled)
                new = (trace_id for trace_id in export.trace_ids() if not self._calls.remembers(trace_id))
                found, silent, _ = self._calls.read(export, known={each: _known(spool, each) for each in new})
                self._silent += silent
                yield from ((place, event) for event in found)

    def unread(self) -> Counter[str]:
        """How many calls each notice is about. Ask at the end, since content may follow in log records."""
        notices: Counter[str] = Counter()
        for call, count in self._silent.items():
            notices[call.notice] += 0 if self._calls.is_explained(call) else count
        return +notices


def _nodes(export: Export) -> Iterator[tuple[str, str, bytes]]:
    for span in export.spans:
        # The second pass reports it.
        with contextlib.suppress(Exception):
            if span.trace_id and span.span_id:
                yield span.trace_id, span.span_id, pickle.dumps(node_of(translated(span)))


def _known(spool: sqlite3.Connection, trace_id: str) -> dict[str, SpanNode]:
    rows = spool.execute("SELECT span, node FROM nodes WHERE trace = ? LIMIT ?", (trace_id, _MOST_NODES))
    return {span_id: pickle.loads(node) for span_id, node in rows}
