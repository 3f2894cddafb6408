"""How much traffic agents have had lately."""

from collections.abc import Iterable
from datetime import datetime

from keelwatch.records.base import Agent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENTS, IN_PRODUCTION, look_up, micros


def busy_agents(clickhouse: ClickHouse, agents: Iterable[Agent], *, since: datetime, answers: int) -> set[Agent]:
    """Those that have given so many answers in production since then. An old log that is replayed now gave none."""
    sql = (
        f"SELECT tenant, agent_id FROM event_rows WHERE {AGENTS} AND {IN_PRODUCTION} AND copy = 'first' "
        "AND purpose = 'live' AND tool_status IS NULL AND received > fromUnixTimestamp64Micro({since:Int64}) "
        "AND time > fromUnixTimestamp64Micro({since:Int64}) GROUP BY ALL HAVING count() >= {answers:UInt32}"
    )
    return {Agent(*row) for row in look_up(clickhouse, sql, agents, since=micros(since), answers=answers)}
