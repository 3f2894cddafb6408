"""Writes sealed entries to ClickHouse, and reads them back by their place."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from keelwatch.provenance import merkle
from keelwatch.provenance.chain import Entry, Head, leaf_of
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import Interaction, Record
from keelwatch.records.findings import Score
from keelwatch.records.upkeep import Snapshot
from keelwatch.records.wire import opening_of
from keelwatch.sinks import authentic, tables
from keelwatch.sinks.authentic import SealedEvent
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.clickhouse.schema import refill_derived_tables
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import COLUMNS, KEYS, TEXT_COLUMNS, VERSION_COLUMNS, EventKey

_PAGE, _MONTHS_AN_INSERT = 100_000, 30
_SCORE = opening_of(Score)
_CHECKED_PAGE = f"""
SELECT {", ".join(Entry._fields)}, sound FROM (
    SELECT *, hash = lower(hex(SHA256(concat(
        'keelwatch entry 1\\n', lagInFrame(hash, 1, {{previous:String}}) OVER (ORDER BY seq), '\\n', chain, '\\n',
        toString(seq), '\\n', toString(offset), '\\n', lower(hex(SHA256(record))))))) AS sound
    FROM ledger FINAL WHERE chain = {{chain:String}} AND seq BETWEEN {{first:UInt64}} AND {{last:UInt64}}
) WHERE NOT sound OR seq = {{last:UInt64}} OR NOT startsWith(record, {{score:String}}) ORDER BY seq
"""


class Ledger:
    """The chains of sealed entries in ClickHouse, and the one writer of the tables that follow from them."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def write(self, sealed: Sequence[tuple[Entry, Record]], erased: Tombstones) -> list[SealedEvent]:
        """Returns the events whose text it stored, but for duplicates.

        Writing the same entries again changes nothing, and brings no erased text back.
        """
        return [event for part in _of_few_months(sealed) for event in self._write(part, erased)]

    def _write(self, sealed: Sequence[tuple[Entry, Record]], erased: Tombstones) -> list[SealedEvent]:
        rows: dict[str, list[Row]] = defaultdict(list)
        copies = iter(self._label_copies([(e, r) for e, r in sealed if isinstance(r, Interaction)]))
        stored = []
        for entry, record in sealed:
            if keeps_text := record.text and not (erased.cover(record) or erased.supersede(record)):
                if isinstance(record, Snapshot):
                    rows["snapshots"].append(tables.text_row(entry, record)[: len(TEXT_COLUMNS)])
                else:
                    rows["texts"].append(tables.text_row(entry, record))
            table, row = tables.row_of(entry, record)
            if isinstance(record, Interaction):
                row = (*row, next(copies))
                if keeps_text and row[-1] != "duplicate":
                    stored.append(SealedEvent((entry.chain, entry.seq), record))
            rows[table].append(row)
        # Texts go first, or a row could show for a moment as if its text had been erased.
        texts = ("texts", (*TEXT_COLUMNS, *VERSION_COLUMNS), rows.pop("texts", []))
        self._clickhouse.insert_all([texts], [(table, _columns(table), some) for table, some in rows.items()])
        # Last, so that whatever the ledger holds has its other rows too.
        entries = [(*entry, tables.micros(record.received)) for entry, record in sealed]
        self._clickhouse.insert("ledger", (*Entry._fields, "received"), entries)
        return stored

    def clear_after(self, chain: str, seq: int) -> None:
        """Deletes the rows that a failed write left for the entry after this one, which is to be another."""
        place = "= ({chain:String}, {seq:UInt64})"
        places = [(table, f"(chain, seq) {place}") for table in ("texts", "snapshots", *COLUMNS)]
        for table, at in (*places, ("texts", f"(redaction_chain, redaction_seq) {place}")):
            if self._clickhouse.rows(f"SELECT 1 FROM {table} WHERE {at} LIMIT 1", chain=chain, seq=seq + 1):
                sql = f"ALTER TABLE {table} DELETE WHERE {at} SETTINGS mutations_sync = 2"
                self._clickhouse.command(sql, chain=chain, seq=seq + 1)
                if table in ("event_rows", "score_rows"):
                    # A row cannot be taken back out of a rollup.
                    refill_derived_tables(self._clickhouse)

    def ends(self) -> dict[str, int]:
        return dict(self._clickhouse.rows("SELECT chain, max(seq) FROM ledger GROUP BY chain"))

    def head_before(self, chain: str, offset: int) -> Head:
        for seq, last_offset, digest in self._last_before(chain, offset):
            return Head(seq, last_offset, digest, tuple(self.span_hashes(chain, merkle.peak_spans(seq))))
        return Head()

    def _last_before(self, chain: str, offset: int) -> list[Row]:
        """One row or none. The engine reads back from the chain's end, and stops there."""
        sql = "SELECT seq, offset, hash FROM ledger WHERE chain = {chain:String} AND offset < {offset:UInt64}"
        return self._clickhouse.rows(f"{sql} ORDER BY chain DESC, seq DESC LIMIT 1", chain=chain, offset=offset)

    def span_hashes(self, chain: str, spans: Sequence[merkle.LeafRange]) -> list[bytes]:
        return self.hashes_of({chain: spans})[chain]

    def hashes_of(self, spans: Mapping[str, Sequence[merkle.LeafRange]]) -> dict[str, list[bytes]]:
        """By chain. Where an entry is missing or damaged the hash is wrong, and no proof that holds it will verify."""
        needed: dict[str, set[int]] = defaultdict(set)

        def note(chain: str, seq: int, _: bool) -> bytes:
            needed[chain].add(seq)
            return b""

        def stored(chain: str, seq: int, whole: bool) -> bytes:
            with contextlib.suppress(KeyError, ValueError):
                return bytes.fromhex(found[chain, seq][1]) if whole else leaf_of(found[chain, seq][0])
            return bytes(merkle.HASH_BYTES)

        def hashed(read: Callable[[str, int, bool], bytes]) -> dict[str, list[bytes]]:
            return {c: [merkle.span_hash(span, partial(read, c)) for span in each] for c, each in spans.items()}

        hashed(note)
        places = [(chain, seq) for chain, seqs in needed.items() for seq in seqs]
        sql = "SELECT chain, seq, hash, peak FROM ledger WHERE (chain, seq) IN {places:Array(Tuple(String, UInt64))}"
        found = {row[:2]: row[2:] for row in self._clickhouse.rows(sql, places=places)} if places else {}
        return hashed(stored)

    def authentic(self, chain: str, seqs: Iterable[int], keys: Keys) -> dict[int, tuple[Entry, str]]:
        """Those of these entries that carry our signature, in order, each with the hash before it."""
        return authentic.entries(self._clickhouse, chain, seqs, keys)

    def authentic_at(self, chain: str, offset: int, keys: Keys) -> Entry | None:
        """The entry for this offset of the log, if there is one that carries our signature."""
        seqs = [seq for seq, at, _ in self._last_before(chain, offset + 1) if at == offset]
        return next((entry for entry, _ in self.authentic(chain, seqs, keys).values()), None)

    def all_but_scores(self, chain: str, end: int, keys: Keys) -> Iterator[tuple[list[Entry], bool]]:
        """A chain's entries that are not scores, a page at a time, each with whether the page is sound.

        The engine recomputes every hash and the last is checked against its signature, so that an entry which
        was taken out shows, at a small part of the cost of reading them all.
        """
        previous = Head().hash
        for first in range(1, end + 1, _PAGE):
            last = min(first + _PAGE - 1, end)
            rows = self._clickhouse.stream(
                _CHECKED_PAGE,
                {"record": "bytes"},
                chain=chain,
                first=first,
                last=last,
                previous=previous,
                score=_SCORE.decode(),
            )
            found = [(Entry(*row[:-1]), row[-1]) for row in rows]
            tail = found[-1][0] if found else None
            signed = tail is not None and tail.seq == last and keys.made(tail.key_id, tail.hash.encode(), tail.mac)
            yield (
                [entry for entry, _ in found if not entry.record.startswith(_SCORE)],
                signed and all(ok for _, ok in found),
            )
            previous = tail.hash if tail else ""

    def firsts(self, keys: Iterable[EventKey]) -> dict[EventKey, tuple[str, int]]:
        """The chain and offset of each id's first copy, which is the one that counts."""
        sql = f"SELECT tenant, agent_id, id, chain, offset FROM event_rows WHERE {KEYS} AND copy = 'first'"
        return {row[:3]: row[3:] for row in tables.look_up(self._clickhouse, sql, keys)}

    def places(self, keys: Iterable[EventKey]) -> list[tuple[str, int]]:
        """The chain and offset of every copy of these events."""
        return list(tables.look_up(self._clickhouse, f"SELECT chain, offset FROM event_rows WHERE {KEYS}", keys))

    def _label_copies(self, events: Sequence[tuple[Entry, Interaction]]) -> list[str]:
        keys = [(event.tenant, event.agent_id, event.id) for _, event in events]
        sql = f"SELECT tenant, agent_id, id, chain, seq, digest FROM event_rows WHERE {KEYS} AND copy = 'first'"
        firsts = {row[:3]: row[3:] for row in tables.look_up(self._clickhouse, sql, keys)}
        labels = []
        for key, (entry, event) in zip(keys, events, strict=True):
            chain, seq, digest = firsts.setdefault(key, (entry.chain, entry.seq, event.digest))
            if (chain, seq) == (entry.chain, entry.seq):
                labels.append("first")
            else:
                labels.append("duplicate" if digest == event.digest else "conflict")
        return labels


def _of_few_months(sealed: Sequence[tuple[Entry, Record]]) -> Iterator[Sequence[tuple[Entry, Record]]]:
    """In order. A month is a partition, and ClickHouse refuses an insert into more than a hundred."""
    start, months = 0, set[tuple[int, int]]()
    for n, (_, record) in enumerate(sealed):
        months.add(month := (record.received.year, record.received.month))
        if len(months) > _MONTHS_AN_INSERT:
            yield sealed[start:n]
            start, months = n, {month}
    yield sealed[start:]


def _columns(table: str) -> tuple[str, ...]:
    return COLUMNS.get(table, TEXT_COLUMNS) + (("copy",) if table == "event_rows" else ())
