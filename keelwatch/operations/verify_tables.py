"""Checks that the tables which people query say what the ledger says.

The engine derives each entry's rows from its record, as tables.py does for the writer, and compares fingerprints.
Their key is drawn for each check, so no row can have been made to match one.
"""

import re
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
_TYPES = {name: kind for kind, names in _FIELDS.items() for name in names.split()}
_SEALED = {
    **{name: f"r.{name}" for name in _TYPES},
    **{f"l{n}": f"r.thresholds[{n}]" for n in (1, 2, 3)},
    **{name: f"{name}_micros" for name in ("time", "received")},
    **{name: name for name in ("offset", "record")},
    # It is read as JSON text first, since an array would be empty for a score that has no such field.
    "faults": "JSONExtract(ifNull(r.faults, '[]'), 'Array(String)')",
    "faults_checked": "toBool(r.faults IS NOT NULL)",
    "shown_chain": "if(r.kind = 'redaction', r.event_chain, chain)",
    "shown_seq": "if(r.kind = 'redaction', r.event_seq, seq)",
    "text_id": "if(r.kind = 'redaction', ifNull(r.event_id, ''), r.id)",
    "removed": "if(r.kind = 'redaction', length(r.removed), 0)",
}
_STORED = {
    **{name: f"toUnixTimestamp64Micro({name})" for name in ("time", "received")},
    "text_id": "id",
    "commitment": "lower(hex(SHA256(concat(salt, SHA256(request), SHA256(response), SHA256(details)))))",
}
_SPAN = "(SPANS)"
_CHAINS_A_QUERY = 32
_LEDGER, _TABLE, _BOTH = 1, 2, 3
"""The sides on which a row was seen. One that may be gone counts as seen on both."""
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
_TEXT_KEY = f"r.tenant, r.agent_id, {_SEALED['text_id']}"
_IS_ERASED = (
    f"({_TEXT_KEY}) IN ({ERASED}) OR received_micros < expired.before "
    f"OR ({_TEXT_KEY}, r.digest, {_SEALED['removed']}) IN ({_SUPERSEDED})"
)
_WITH_EXPIRY = f"LEFT ANY JOIN ({EXPIRED}) AS expired ON r.tenant = expired.tenant AND r.agent_id = expired.agent_id"
_TEXT_SIDE = f"multiIf(r.commitment IS NULL OR r.kind = 'snapshot', 0, {_IS_ERASED}, {_BOTH}, {_LEDGER})"
# Each snapshot replaces the one before.
_SNAPSHOT_SIDE = f"if(r.commitment IS NOT NULL AND r.kind = 'snapshot', {_BOTH}, 0)"


def _due_rows(of_kind: str, **sides: object) -> str:
    """The rows that the entries of some kinds call for. `sides` gives each table's side, or 0 where no row is due."""
    rows = [f"({_NUMBER[table]}, {_fingerprint(table, _SEALED)}, {side})" for table, side in sides.items()]
    rows.append(f"({_NUMBER['ledger']}, 0, if(arrival = received_micros, 0, {_LEDGER}))")
    times = f"{_micros('time')} AS time_micros, {_micros('received')} AS received_micros"
    fields = sorted({*re.findall(r"\br\.(\w+)", " ".join([*rows, times]))})
    return f"""
    SELECT chain, seq, row.1 AS place, row.2 AS fingerprint, row.3 AS side FROM (
        SELECT chain, seq, [{", ".join(rows)}] AS rows FROM (
            SELECT chain, seq, offset, record, toUnixTimestamp64Micro(received) AS arrival, {times},
                JSONExtract(record, 'Tuple({", ".join(f"{name} {_TYPES[name]}" for name in fields)})') AS r
            FROM ledger WHERE {_SPAN} AND simpleJSONExtractString(record, 'kind') {of_kind}
        ) AS sealed {_WITH_EXPIRY if "texts" in sides else ""}
    ) ARRAY JOIN rows AS row WHERE side != 0
    """


# Each kind has a branch of its own, and nothing is evaluated lazily. To choose between the fingerprints row by row,
# the engine would copy the parsed record for each field that they read.
_ROWS = [
    _due_rows("= 'interaction'", event_rows=_LEDGER, texts=_TEXT_SIDE),
    _due_rows("= 'score'", score_rows=_LEDGER),
    _due_rows("NOT IN ('interaction', 'score')", finding_rows=_LEDGER, texts=_TEXT_SIDE, snapshots=_SNAPSHOT_SIDE),
    *(
        f"SELECT chain, seq, {_NUMBER[table]}, {_fingerprint(table, _STORED)}, {_TABLE} FROM {source} WHERE {_SPAN}"
        for table, source in _SOURCES.items()
    ),
]
_DISAGREEMENT = f"""
SELECT chain, seq, place, groupBitOr(side) AS sides FROM ({" UNION ALL ".join(_ROWS)})
GROUP BY chain, seq, place, fingerprint HAVING sides != {_BOTH} ORDER BY seq, sides DESC LIMIT 1 BY chain
SETTINGS {SPILL}, max_block_size = 4096, short_circuit_function_evaluation = 'disable'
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
