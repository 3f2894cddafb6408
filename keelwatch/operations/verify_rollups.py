"""Checks that the dashboard's rollups and the index of erasures say what the rows under them say."""

from collections.abc import Sequence

from keelwatch.operations.verify_sql import END_OF_CHAIN, LAST_ROLLED_UP, chain_ends
from keelwatch.queries.history import HAPPENED
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.erasure import missing_tombstones
from keelwatch.sinks.tables import AGENTS, IN_PRODUCTION, PACKED_SCORE, RECENT, in_chunks

# As in migrations/0004_rollups.sql.
_MOST_PARENTS = 256
_TRIES = 4

# Each side gives its last entry, the values that must be equal, and a list that is compared by a rule of its own.
_COMPARED = {
    "event_rollups": (
        f"max({LAST_ROLLED_UP}), toString((groupBitmapMerge(seqs), groupBitmapMerge(other_seqs), max(last_received), "
        "max(last_happened), argMaxMerge(last_time), argMaxMerge(last_model))), "
        "groupUniqArrayArray(CAST(parents AS Array(String)))",
        f"max(seq), toString((groupBitmapIf(seq, ({IN_PRODUCTION}) AS counts), groupBitmapIf(seq, NOT counts), "
        f"maxIf(received, counts), maxIf({HAPPENED}, counts), argMaxIf(time, seq, counts), "
        "argMaxIf(CAST(ifNull(model, '') AS String), if(model IS NULL, 0, seq), counts))), "
        "groupUniqArrayIf(parent_id, counts)",
        "event_rows WHERE copy = 'first' AND",
        f"hasAll(due, shown) AND length(shown) >= least(length(due), {_MOST_PARENTS})",
    ),
    "score_rollups": (
        "max(last_seq), toString((max(last_scored_seq), max(last_received), argMaxMerge(last_trend), "
        f"argMaxMerge(learning))), groupArraySortedMerge({RECENT})(recent)",
        "max(seq), toString((max(if(score IS NULL, 0, seq)), max(received), argMax(ifNull(trend, nan), seq), "
        f"argMax(toUInt8(provisional), seq))), groupArraySorted({RECENT})({PACKED_SCORE})",
        f"score_rows FINAL WHERE {IN_PRODUCTION} AND",
        # A row that was delivered twice takes two places in a list, so a full list may end early. `Overview` does
        # not show such a list, and reads the rows.
        f"(arrayCompact(shown) = due OR length(shown) = {RECENT} AND startsWith(due, arrayCompact(shown)))",
    ),
}


def wrong_derived_table(clickhouse: ClickHouse) -> str | None:
    """The first problem in a table that a materialized view feeds."""
    # A row too many in `tombstones` points at an entry that says nothing of the kind, and changes nothing.
    sql = f"SELECT chain, seq FROM ({missing_tombstones()}) WHERE seq <= {END_OF_CHAIN} LIMIT 1"
    for chain, seq in clickhouse.rows(sql, **chain_ends(clickhouse)):
        return f"{chain}: the index of erasures has lost entry {seq}; `keelwatch rebuild` puts it back"
    return next(filter(None, (_wrong_in(clickhouse, table) for table in _COMPARED)), None)


def _wrong_in(clickhouse: ClickHouse, table: str) -> str | None:
    """A rollup that is ahead of the ledger holds a batch in flight, and is looked at again.

    One that stays ahead is left to the next check. If no entry ever follows, `last_rows` shows it.
    """
    asked: Sequence[Sequence[Row] | None] = [None]
    for _ in range(_TRIES):
        differing = [row for agents in asked for row in _differing(clickhouse, table, agents)]
        for _, agent_id, chain, ahead in differing:
            if not ahead:
                return f"{chain}: {table} does not hold what was sealed of the agent {agent_id!r}"
        asked = list(in_chunks(row[:2] for row in differing))
    return None


def _differing(clickhouse: ClickHouse, table: str, agents: Sequence[Row] | None) -> list[Row]:
    rolled_up, from_rows, rows, lists_agree = _COMPARED[table]
    whose, group = AGENTS if agents else "true", "tenant, agent_id, chain"
    sql = f"""
    SELECT {group}, max(last) > {END_OF_CHAIN} AS ahead FROM (
        SELECT {group}, true AS is_shown, compared.1 AS last, compared.2 AS facts, compared.3 AS list
        FROM (SELECT {group}, ({rolled_up}) AS compared FROM {table} WHERE {whose} GROUP BY {group})
        UNION ALL SELECT {group}, false, compared.1, compared.2, compared.3
        FROM (SELECT {group}, ({from_rows}) AS compared FROM {rows} {whose} AND seq <= {END_OF_CHAIN} GROUP BY {group})
    ) GROUP BY {group} HAVING count() != 2 OR uniqExact(last, facts) != 1
        OR NOT arrayAll((shown, due) -> {lists_agree}, [anyIf(list, is_shown)], [anyIf(list, NOT is_shown)])
    """
    return clickhouse.rows(sql, keys=agents, **chain_ends(clickhouse))
