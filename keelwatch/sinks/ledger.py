"""Writes sealed entries to ClickHouse. Nothing else writes to its tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from keelwatch.provenance.chain import Entry, Head
from keelwatch.records.base import Interaction, Record
from keelwatch.sinks.clickhouse import ClickHouse, Row
from keelwatch.sinks.tables import COLUMNS, TEXT_PLACE, micros, row_of, text_place

# A ClickHouse server takes 128 KiB in one parameter, and a character may need four bytes.
_LOOKUP_CHARS = 30_000

EventKey = tuple[str, str, str]


class Ledger:
    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def head_before(self, chain: str, offset: int) -> Head:
        rows = self._clickhouse.rows(
            "SELECT seq, offset, hash FROM ledger WHERE chain = {chain:String} AND offset < {offset:UInt64} "
            "ORDER BY seq DESC LIMIT 1",
            chain=chain,
            offset=offset,
        )
        return Head(*rows[0]) if rows else Head()

    def write(self, sealed: Sequence[tuple[Entry, Record]]) -> None:
        """Writing the same entries again changes nothing."""
        texts: list[Row] = []
        tables: dict[str, list[Row]] = defaultdict(list)
        copies = iter(self._label_copies([(e, r) for e, r in sealed if isinstance(r, Interaction)]))
        for entry, record in sealed:
            if text := record.text:
                texts.append((*text_place(entry, record), text.salt, text.request, text.response, text.details))
            table, row = row_of(entry, record)
            tables[table].append((*row, next(copies)) if table == "event_rows" else row)
        self._clickhouse.insert("texts", (*TEXT_PLACE, "salt", "request", "response", "details"), texts)
        for table, rows in tables.items():
            self._clickhouse.insert(table, COLUMNS[table] + (("copy",) if table == "event_rows" else ()), rows)
        # Last, so that whatever the ledger holds has its other rows too.
        entries = [(*entry, micros(record.received)) for entry, record in sealed]
        self._clickhouse.insert("ledger", (*Entry._fields, "received"), entries)

    def copies(self, spans: Mapping[str, tuple[int, int]]) -> set[tuple[str, int]]:
        """Between each chain's two offsets, the events that do not count because their id came before."""
        rows = self._clickhouse.rows(
            "SELECT chain, offset FROM event_rows PREWHERE copy != 'first' WHERE arrayExists("
            "span -> chain = span.1 AND offset BETWEEN span.2 AND span.3, "
            "{spans:Array(Tuple(String, UInt64, UInt64))})",
            spans=[(chain, *span) for chain, span in spans.items()],
        )
        return {(chain, offset) for chain, offset in rows}

    def _label_copies(self, events: Sequence[tuple[Entry, Interaction]]) -> list[str]:
        keys = [(event.tenant, event.agent_id, event.id) for _, event in events]
        firsts = {
            row[:3]: row[3:]
            for chunk in in_chunks(keys)
            for row in self._clickhouse.rows(
                "SELECT tenant, agent_id, id, chain, seq, digest FROM event_rows "
                "WHERE (tenant, agent_id, id) IN {keys:Array(Tuple(String, String, String))} AND copy = 'first'",
                keys=chunk,
            )
        }
        labels = []
        for key, (entry, event) in zip(keys, events, strict=True):
            chain, seq, digest = firsts.setdefault(key, (entry.chain, entry.seq, event.digest))
            if (chain, seq) == (entry.chain, entry.seq):
                labels.append("first")
            else:
                labels.append("duplicate" if digest == event.digest else "conflict")
        return labels


def in_chunks(keys: Sequence[EventKey]) -> Iterator[list[EventKey]]:
    """Sorted, so that each chunk reads its own part of the table."""
    chunk: list[EventKey] = []
    size = 0
    for key in sorted(set(keys)):
        chunk.append(key)
        size += sum(map(len, key)) + 4
        if size > _LOOKUP_CHARS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
