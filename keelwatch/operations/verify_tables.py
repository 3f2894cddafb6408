"""Checks that the tables which people query say what the ledger says.

The engine derives each entry's rows from its record, as tables.py does for the writer, and compares fingerprints.
Their key is drawn for each check, so no row can have been made to match one.
"""

import secrets
from collections.abc import Mapping

from keelwatch.operations.verify_sql import ERASED, EXPIRED, LAST_ROLLED_UP, ON_RECORD, SPILL, chain_ends
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import COLUMNS, EARLIEST, LATEST, SEALED_TEXTS, TEXT_PLACE, micros

CHECKED = {
    **COLUMNS,
    "texts": ("shown_chain", "shown_seq", "tenant", "agent_id", "text_id", "received", "time", "removed", "commitment"),
    "snapshots": (*TEXT_PLACE, "commitment"),
}
BEFORE_THE_FIRST = 2**64 - 1
"""Stands for the last entry of rows among which one has the number 0. No chain gets this far either."""

_SUPERSEDED = (
    "SELECT tenant, agent_id, ifNull(event_id, ''), JSONExtractString(record, 'digest'), "
    f"arrayJoin(range(JSONLength(record, 'removed'))) {ON_RECORD} 'redaction'"
)

_FIELDS = {
    "String": "kind tenant agent_id id time received source digest purpose tier event_chain",
    "Nullable(String)": "commitment conversation_id parent_id model tool_status event_id kernel "
    "version environment step release faults call_key",
    "Bool": "has_request has_response provisional",
    "Nullable(Float64)": "score identity_distance trend seconds",
    "Array(String)": "tools removed reported_as",
    "Array(Float64)": "thresholds",
    "UInt32": "dropped",
    "UInt64": "event_seq",
    "Nullable(UInt64)": "input_tokens output_tokens",
}
_RECORD = ", ".join(f"{name} {kind}" for kind, names in _FIELDS.items() for name in names.split())
_SEALED = {
    **{name: f"r.{name}" for names in _FIELDS.values() for name in names.split()},
    **{f"l{n}": f"r.thresholds[{n}]" for n in (1, 2, 3)},
    **{name: f"{name}_micros" for name in ("time", "received")},
    **{name: name for name in ("offset", "record", "removed")},
    # It is read as JSON text first, since an array would be empty for a score that has no such field.
    "faults": "JSONExtract(ifNull(r.faults, '[]'), 'Array(String)')",
    "faults_checked": "toBool(r.faults IS NOT NULL)",
    "shown_chain": "if(r.kind = 'redaction', r.event_chain, chain)",
    "shown_seq": "if(r.kind = 'redaction', r.event_seq, seq)",
}
_STORED = {
    **{name: f"toUnixTimestamp64Micro({name})" for name in ("time", "received")},
    "text_id": "id",
    "commitment": "lower(hex(SHA256(concat(salt, SHA256(request), SHA256(response), SHA256(details)))))",
}
_SPAN = "(SPANS)"
_CHAINS_A_QUERY = 32
_LEDGER, _TABLE = 1, 2
_SOURCES = {table: SEALED_TEXTS if table == "texts" else table for table in CHECKED}


def _micros(field: str) -> str:
    return (
        f"multiIf(r.{field} < '{EARLIEST:%Y-%m-%d}', {micros(EARLIEST)}, r.{field} >= '{LATEST:%Y-%m-%d}', "
        f"{micros(LATEST)}, toUnixTimestamp64Micro(parseDateTime64BestEffortOrZero(r.{field}, 6, 'UTC')))"
    )


def _fingerprint(table: str, spelling: dict[str, str]) -> str:
    values = (spelling.get(column, column) for column in CHECKED[table] if column not in ("chain", "seq"))
    return f"sipHash64Keyed(({{key:UInt64}}, {{other_key:UInt64}}), toString(({', '.join(values)})))"


_NUMBER = {table: n for n, table in enumerate(("ledger", *CHECKED))}
_ROW = {table: f"({_NUMBER[table]}, {_fingerprint(table, _SEALED)})" for table in CHECKED}
_STORED_ROWS = [
    f"SELECT chain, seq, {_NUMBER[table]}, {_fingerprint(table, _STORED)}, {_TABLE} FROM {source} WHERE {_SPAN}"
    for table, source in _SOURCES.items()
]
# A row that may be gone counts as seen on both sides. Each snapshot replaces the one before.
_DISAGREEMENT = f"""
SELECT chain, seq, place, groupBitOr(side) AS sides FROM (
    SELECT chain, seq, row.1 AS place, row.2 AS fingerprint,
        if(place = {_NUMBER["snapshots"]} OR place = {_NUMBER["texts"]} AND erased,
            {_LEDGER | _TABLE}, {_LEDGER}) AS side
    FROM (
        SELECT chain, seq, (r.tenant, r.agent_id, text_id) IN ({ERASED}) OR received_micros < expired.before
                OR (r.tenant, r.agent_id, text_id, r.digest, removed) IN ({_SUPERSEDED}) AS erased,
            arrayFilter((_, due) -> due, [
                multiIf(r.kind = 'score', {_ROW["score_rows"]}, r.kind = 'interaction', {_ROW["event_rows"]},
                    {_ROW["finding_rows"]}),
                multiIf(r.commitment IS NULL, (0, 0), r.kind = 'snapshot', {_ROW["snapshots"]}, {_ROW["texts"]}),
                (0, 0)
            ], [true, r.commitment IS NOT NULL, arrival != received_micros]) AS rows
        FROM (
            SELECT chain, seq, offset, record, toUnixTimestamp64Micro(received) AS arrival,
                JSONExtract(record, 'Tuple({_RECORD})') AS r,
                if(r.kind = 'redaction', ifNull(r.event_id, ''), r.id) AS text_id,
                if(r.kind = 'redaction', length(r.removed), 0) AS removed,
                {_micros("time")} AS time_micros, {_micros("received")} AS received_micros
            FROM ledger WHERE {_SPAN}
        ) AS sealed
        LEFT ANY JOIN ({EXPIRED}) AS expired ON r.tenant = expired.tenant AND r.agent_id = expired.agent_id
    ) ARRAY JOIN rows AS row
    UNION ALL {" UNION ALL ".join(_STORED_ROWS)}
) GROUP BY chain, seq, place, fingerprint HAVING sides != {_LEDGER | _TABLE} ORDER BY seq, sides DESC LIMIT 1 BY chain
SETTINGS {SPILL}, max_block_size = 4096
"""


def disagreements(clickhouse: ClickHouse, spans: Mapping[str, tuple[int, int]]) -> dict[str, str]:
    """For each chain that has one, the first row that is wrong or missing, after one entry and up to another."""
    due, found = [(chain, after, end) for chain, (after, end) in spans.items() if after < end], dict[str, str]()
    for start in range(0, len(due), _CHAINS_A_QUERY):
        asked = {"key": secrets.randbits(64), "other_key": secrets.randbits(64), **chain_ends(clickhouse)}
        conditions = []
        for n, (chain, after, end) in enumerate(due[start : start + _CHAINS_A_QUERY]):
            asked[f"chain{n}"] = chain
            # From 0 at the start, so that a row placed before the first entry shows too.
            conditions.append(f"chain = {{chain{n}:String}} AND seq BETWEEN {after and after + 1:d} AND {end:d}")
        sql = _DISAGREEMENT.replace(_SPAN, f"({' OR '.join(conditions)})")
        found |= {chain: _described(*fault) for chain, *fault in clickhouse.rows(sql, **asked)}
    return found


def _described(seq: int, place: int, sides: int) -> str:
    table = list(_NUMBER)[place]
    if table == "ledger":
        return f"entry {seq} was changed: its time of arrival is wrong"
    if sides == _TABLE:
        return f"the row for entry {seq} in {table} is not what was sealed"
    return f"entry {seq} has lost its row in {table}"


def miscounted(clickhouse: ClickHouse) -> list[str]:
    """Which copy of an event counts is the one thing in these tables that no entry states.

    It is the earliest in its chain, and no epoch before has one. A duplicate has its digest, and a conflict has not.
    """
    epoch = "splitByChar('/', chain)[2]"
    epochs = clickhouse.rows(
        f"SELECT {epoch} FROM (SELECT chain, min(received) AS began FROM ledger WHERE startsWith(chain, 'events/') "
        "GROUP BY chain) GROUP BY ALL ORDER BY min(began) DESC"
    )
    rows = clickhouse.rows(
        f"WITH indexOf({{newest_first:Array(String)}}, {epoch}) AS age, copy = 'first' AS counts "
        "SELECT any(chain), min(seq) FROM event_rows WHERE (tenant, agent_id, id) IN ("
        "SELECT tenant, agent_id, id FROM event_rows GROUP BY ALL HAVING count() > 1 OR any(copy) != 'first') "
        "GROUP BY tenant, agent_id, id HAVING uniqExactIf((chain, seq), counts) != 1 "
        "OR minIf(seq, counts) > minMap(map(CAST(chain AS String), seq))[anyIf(chain, counts)] "
        "OR maxIf(age, counts) BETWEEN 1 AND max(age) - 1 "
        "OR uniqExact(chain, seq, copy) != uniqExact(chain, seq) OR uniqExactIf(digest, copy != 'conflict') > 1 "
        "OR uniqExact(digest, copy = 'conflict') != uniqExact(digest) "
        "LIMIT 1 SETTINGS optimize_aggregation_in_order = 1",
        newest_first=[name for (name,) in epochs],
    )
    return [f"{chain}: event_rows does not count the event of entry {seq} once" for chain, seq in rows]


def last_rows(clickhouse: ClickHouse) -> dict[tuple[str, str], int]:
    """For each table whose rows follow from entries, and each chain there, the last entry that it has a row for."""
    numbered = [(table, source, "seq") for table, source in _SOURCES.items()]
    numbered += [("event_rollups", "event_rollups", LAST_ROLLED_UP), ("score_rollups", "score_rollups", "last_seq")]
    sql = " UNION ALL ".join(
        f"SELECT {n}, chain, if(min({seq}) = 0, {BEFORE_THE_FIRST}, max({seq})) FROM {source} GROUP BY chain"
        for n, (_, source, seq) in enumerate(numbered)
    )
    return {(numbered[n][0], chain): seq for n, chain, seq in sorted(clickhouse.rows(sql))}
