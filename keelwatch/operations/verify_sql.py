"""The pieces of SQL that the checks of tables, rollups and indexes share."""

from keelwatch import limits
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.erasure import BEFORE, IDS
from keelwatch.sinks.ledger import Ledger

END_OF_CHAIN = "{ends:Array(UInt64)}[indexOf({chains:Array(String)}, chain)]"
"""Takes the parameters that `chain_ends` gives."""

# Only a row that has an entry excuses anything. That it is the entry's own is checked with all other rows.
ON_RECORD = f"FROM finding_rows WHERE seq BETWEEN 1 AND {END_OF_CHAIN} AND kind ="
ERASED = f"SELECT tenant, agent_id, arrayJoin({IDS}) {ON_RECORD} 'erasure'"
EXPIRED = f"SELECT tenant, agent_id, max({BEFORE}) AS before {ON_RECORD} 'erasure' GROUP BY ALL"
LAST_ROLLED_UP = "greatest(bitmapMax(seqs), bitmapMax(other_seqs))"
"""The last entry that a row of `event_rollups` covers."""
SPILL = f"max_bytes_before_external_group_by = {128 * limits.MIB}, max_bytes_ratio_before_external_group_by = 0"


def chain_ends(clickhouse: ClickHouse) -> dict[str, object]:
    ends = Ledger(clickhouse).ends()
    return {"chains": [*ends], "ends": [*ends.values()]}
