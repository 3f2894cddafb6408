"""Verifies the stored ledger, and that the tables which people query say what it says."""

import contextlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.provenance.chain import Entry, Head
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint
from keelwatch.provenance.verifier import ChainVerifier
from keelwatch.records.base import Record
from keelwatch.records.upkeep import Snapshot
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse import ClickHouse, Row
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.ledger import Ledger
from keelwatch.sinks.tables import COLUMNS, TEXT_PLACE, micros, row_of, text_place

_COMMITMENT = "lower(hex(SHA256(concat(salt, SHA256(request), SHA256(response), SHA256(details)))))"
_CHECKED = {**COLUMNS, "texts": (*TEXT_PLACE, _COMMITMENT)}
_REPORT_EVERY = 5_000
_SORT_BYTES = 32 * limits.MIB


@dataclass
class Audit:
    total: int
    entries: int = 0
    chains: int = 0
    problems: list[str] = field(default_factory=list)
    """The first problem of each chain."""
    warnings: list[str] = field(default_factory=list)
    """What could not be checked."""
    done: bool = False


class Rows:
    """One chain's rows of a table, in order. Each begins with its chain and its entry's number."""

    def __init__(self, rows: Iterator[Row]) -> None:
        self._rows = rows
        self.next = next(rows, None)

    def take(self, seq: int) -> list[Row]:
        """The different rows up to this entry's. FINAL would hide those that differ, and they must show."""
        taken: list[Row] = []
        while self.next is not None and self.next[1] <= seq:
            if self.next not in taken and len(taken) < 8:
                taken.append(self.next)
            self.next = next(self._rows, None)
        return taken


@contextlib.contextmanager
def chain_rows(
    clickhouse: ClickHouse, table: str, columns: Sequence[str], chain: str, after: int, end: int
) -> Iterator[Rows]:
    sql = (
        f"SELECT {', '.join(columns)} FROM {table} WHERE chain = {{chain:String}} "
        "AND seq >= {first:UInt64} AND seq <= {end:UInt64} ORDER BY seq "
        # Most tables are ordered by agent. Their sort spills to disk, so that memory does not grow with them.
        f"SETTINGS max_bytes_before_external_sort = {_SORT_BYTES}, max_bytes_ratio_before_external_sort = 0, "
        "max_block_size = 2048, max_threads = 1"
    )
    formats = {"time": "int", "received": "int"} | ({"record": "bytes"} if table == "ledger" else {})
    # From 0 at the start, so that a row placed before the first entry shows too.
    rows = clickhouse.stream(sql, formats, chain=chain, first=after and after + 1, end=end)
    with contextlib.closing(rows):
        yield Rows(map(tuple, rows))


def last_rows(clickhouse: ClickHouse) -> dict[tuple[str, str], int]:
    """For each table that people query, and each chain there, the last entry that it has a row for."""
    sql = " UNION ALL ".join(f"SELECT '{table}', chain, max(seq) FROM {table} GROUP BY chain" for table in _CHECKED)
    return {(table, chain): seq for table, chain, seq in clickhouse.rows(sql)}


class Auditor:
    def __init__(self, clickhouse: ClickHouse, keys: Keys) -> None:
        self._clickhouse, self._keys = clickhouse, keys
        self._erased = Tombstones()
        self.reached: dict[str, Head] = {}
        """The head of each chain that was found sound."""

    def run(
        self, checkpoints: Sequence[Checkpoint], starts: Mapping[str, Head], written: Mapping[tuple[str, str], int]
    ) -> Iterator[Audit]:
        """Yields its progress, and last the result. The ledger may grow meanwhile, so gather the arguments first.

        `written` are the `last_rows` from before the seal stage last caught up: their entries must exist by now.
        """
        ends = Ledger(self._clickhouse).ends()
        result = Audit(total=sum(end - starts.get(chain, Head()).seq for chain, end in ends.items()))
        for chain in sorted({*ends, *(checkpoint.chain for checkpoint in checkpoints), *(c for _, c in written)}):
            result.chains += 1
            end, anchors = ends.get(chain, 0), [c for c in checkpoints if c.chain == chain]
            if end and not anchors:
                result.warnings.append(f"{chain}: no checkpoint is on record, so a cut tail would not show")
            verifier = ChainVerifier(chain, anchors, starts.get(chain))
            problem = f"entries {end + 1} to {verifier.head.seq} are missing" if end < verifier.head.seq else None
            with contextlib.closing(self._check_chain(chain, end, verifier)) as checks:
                while not problem and (problem := next(checks, "")) is None:
                    result.entries += 1
                    if result.entries % _REPORT_EVERY == 0:
                        yield result
            unsealed = (table for (table, of), seq in written.items() if of == chain and seq > end)
            if problem := problem or next((f"{table} has rows that were never sealed" for table in unsealed), None):
                result.problems.append(f"{chain}: {problem}")
            else:
                self.reached[chain] = verifier.head
        if not starts:
            result.problems += self._miscounted()
        result.done = True
        yield result

    def _check_chain(self, chain: str, end: int, verifier: ChainVerifier) -> Generator[str | None]:
        """None for each sound entry, until the first problem."""
        with contextlib.ExitStack() as streams:
            ledger, *others = (
                streams.enter_context(chain_rows(self._clickhouse, table, columns, chain, verifier.head.seq, end))
                for table, columns in {"ledger": (*Entry._fields, "received"), **_CHECKED}.items()
            )
            tables = dict(zip(_CHECKED, others, strict=True))
            while ledger.next:
                yield self._check_entry(ledger.take(ledger.next[1]), verifier, tables)
            if problem := verifier.finish():
                yield problem
            for table, rows in tables.items():
                if rows.next:
                    yield f"{table} has a row for entry {rows.next[1]} that was never sealed"

    def _check_entry(self, rows: list[Row], verifier: ChainVerifier, tables: Mapping[str, Rows]) -> str | None:
        entries = [Entry(*row[:-1]) for row in rows]
        entry = entries[0]
        # Around a rotation, two writers may sign one entry with two keys.
        if len(rows) > 1 and len({(*row[:-3], row[-1]) for row in rows}) > 1:
            return f"entry {entry.seq} has two different rows: one was inserted"
        if problem := verifier.check(entry.seq, entry.offset, entry.format, entry.record, entry.hash):
            return problem
        if not all(self._keys.made(each.key_id, each.hash.encode(), each.mac) for each in entries):
            return f"entry {entry.seq} is not signed with this store's key"
        try:
            record = decode_header(entry.record)
        except BadInputError as error:
            return f"entry {entry.seq} cannot be read: {error}"
        if (rows[0][-1], entry.peak) != (micros(record.received), verifier.head.peak):
            return f"entry {entry.seq} was changed: its time of arrival or its place in the tree is wrong"
        return self._check_rows(entry, record, tables)

    def _check_rows(self, entry: Entry, record: Record, tables: Mapping[str, Rows]) -> str | None:
        expected = [row_of(entry, record)]
        if record.commitment and not isinstance(record, Snapshot):
            expected.append(("texts", (*text_place(entry, record), record.commitment)))
        for table, row in expected:
            stored = tables[table].take(entry.seq)
            if wrong := next((each for each in stored if each != row), None):
                return f"the row for entry {wrong[1]} in {table} is not what was sealed"
            if not stored and not (table == "texts" and self._is_erased(record)):
                return f"entry {entry.seq} has lost its row in {table}"
        return None

    def _is_erased(self, record: Record) -> bool:
        if not self._erased.cover(record):
            # Read anew, since the erasure may have come after this audit began.
            self._erased = Tombstones.of(self._clickhouse)
        return self._erased.cover(record)

    def _miscounted(self) -> list[str]:
        """Which copy of an event counts is the one thing in these tables that no entry states."""
        rows = self._clickhouse.rows(
            "SELECT any(chain), min(seq) FROM event_rows GROUP BY tenant, agent_id, id "
            "HAVING uniqExactIf((chain, seq), copy = 'first') != 1 "
            "OR minIf(seq, copy = 'first') > min(seq) AND min(chain) = max(chain) "
            "OR uniqExact(chain, seq, copy) != uniqExact(chain, seq) OR uniqExactIf(digest, copy != 'conflict') > 1 "
            "LIMIT 1 SETTINGS optimize_aggregation_in_order = 1"
        )
        return [f"{chain}: event_rows does not count the event of entry {seq} once" for chain, seq in rows]
