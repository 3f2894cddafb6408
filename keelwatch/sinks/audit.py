"""Verifies the stored ledger, and that the tables which people query say what it says."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field

from keelwatch.errors import BadInputError
from keelwatch.provenance.chain import Entry, Head
from keelwatch.provenance.keys import Key
from keelwatch.provenance.verifier import ChainVerifier
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse import ClickHouse, Row
from keelwatch.sinks.tables import COLUMNS, TEXT_PLACE, micros, row_of, text_place

_COMMITMENT = "lower(hex(SHA256(concat(salt, SHA256(request), SHA256(response), SHA256(details)))))"
_CHECKED = {**COLUMNS, "texts": (*TEXT_PLACE, _COMMITMENT)}
_TIMES = {"time": "int", "received": "int"}
_REPORT_EVERY = 5_000


@dataclass
class Audit:
    total: int
    entries: int = 0
    chains: int = 0
    problems: list[str] = field(default_factory=list)
    """The first problem of each chain."""
    unanchored: list[str] = field(default_factory=list)
    """Chains with no head on record, whose tail could have been cut unseen."""
    done: bool = False


def audit(clickhouse: ClickHouse, key: Key, heads: Mapping[str, Head]) -> Iterator[Audit]:
    """Yields its progress, and last the result. Read `heads` first: the ledger may grow meanwhile."""
    ends: dict[str, int] = dict(clickhouse.rows("SELECT chain, max(seq) FROM ledger GROUP BY chain"))
    result = Audit(total=sum(ends.values()))
    for chain in sorted(ends.keys() | heads.keys()):
        result.chains += 1
        if chain not in heads:
            result.unanchored.append(chain)
        verifier = ChainVerifier(chain, key, heads.get(chain))
        with contextlib.closing(_check_chain(clickhouse, chain, ends.get(chain, 0), verifier)) as checks:
            for problem in checks:
                if problem:
                    result.problems.append(f"{chain}: {problem}")
                    break
                result.entries += 1
                if result.entries % _REPORT_EVERY == 0:
                    yield result
    result.problems += _miscounted(clickhouse)
    result.done = True
    yield result


def _check_chain(clickhouse: ClickHouse, chain: str, end: int, verifier: ChainVerifier) -> Generator[str | None]:
    """None for each sound entry, until the first problem."""
    with contextlib.ExitStack() as streams:

        def read(table: str, columns: tuple[str, ...], **formats: str) -> Iterator[Row]:
            sql = (
                f"SELECT {', '.join(columns)} FROM {table} "
                "WHERE chain = {chain:String} AND seq <= {end:UInt64} ORDER BY seq"
            )
            rows = clickhouse.stream(sql, _TIMES | formats, chain=chain, end=end)
            return _once_each(streams.enter_context(contextlib.closing(rows)))

        tables = {table: read(table, columns) for table, columns in _CHECKED.items()}
        for *fields, received in read("ledger", (*Entry._fields, "received"), record="bytes"):
            entry = Entry(*fields)
            yield verifier.check(entry) or _check_rows(entry, received, tables)
        if problem := verifier.finish():
            yield problem
        for table, rows in tables.items():
            if extra := next(rows, None):
                yield f"{table} has a row for entry {extra[1]} that was never sealed"


def _check_rows(entry: Entry, received: int, tables: Mapping[str, Iterator[Row]]) -> str | None:
    try:
        record = decode_header(entry.record)
    except BadInputError as error:
        return f"entry {entry.seq} cannot be read: {error}"
    if received != micros(record.received):
        return f"entry {entry.seq} was changed: its time of arrival does not match its record"
    expected = [row_of(entry, record)]
    if record.commitment:
        expected.append(("texts", (*text_place(entry, record), record.commitment)))
    for table, row in expected:
        stored = next(tables[table], None)
        if stored is None or stored[1] > entry.seq:
            return f"entry {entry.seq} has lost its row in {table}"
        if stored != row:
            return f"the row for entry {stored[1]} in {table} is not what was sealed"
    return None


def _once_each(rows: Iterator[Row]) -> Iterator[Row]:
    """Skips a replay's identical rows. FINAL would also hide rows that differ, which must show."""
    previous = None
    for row in rows:
        if row != previous:
            yield tuple(row)
        previous = row


def _miscounted(clickhouse: ClickHouse) -> list[str]:
    """Which copy of an event counts is the one thing in these tables that no entry states."""
    rows = clickhouse.rows(
        "SELECT any(chain), min(seq) FROM event_rows GROUP BY tenant, agent_id, id "
        "HAVING uniqExactIf((chain, seq), copy = 'first') != 1 "
        "OR minIf(seq, copy = 'first') > min(seq) AND min(chain) = max(chain) "
        "LIMIT 1 SETTINGS optimize_aggregation_in_order = 1"
    )
    return [f"{chain}: event_rows does not count the event of entry {seq} once" for chain, seq in rows]
