"""How agents stand, read at a cost that hardly grows with the history."""

import math
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime

from keelwatch.records.base import Agent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import (
    AGENTS,
    IN_PRODUCTION,
    PACKED_SCORE,
    RECENT,
    look_up,
    micros,
    whose,
)

# As migrations/0004_rollups.sql packs `recent`.
_PLACES, _NO_SCORE = 100_000, 99_999


@dataclass(frozen=True)
class Latest:
    """What the newest events in production say of each of a tenant's agents."""

    models: dict[str, str]
    """For every agent that has sent an event in any environment, though it may be empty."""
    trends: dict[str, float]
    learning: set[str]
    scored: set[str]
    """Those that have a score among their recent events."""


@dataclass
class Activity:
    """How much one agent has sent in production, and how its recent events there scored."""

    events: int = 0
    events_outside_production: int = 0
    last_event: datetime | None = None
    scores: tuple[float, ...] = ()
    """Of its recent events, oldest first."""

    @property
    def score(self) -> float | None:
        return sum(self.scores) / len(self.scores) if self.scores else None


class Overview:
    """The queries behind the dashboard's figures."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def latest(self, tenant: str, agent_id: str | None = None) -> Latest:
        where = whose(agent_id)
        asked = {"tenant": tenant, "agent": agent_id or ""}
        # Oldest chain first, so that an agent's newest is the one that stays.
        of_chains = f"WHERE {where} GROUP BY agent_id, chain ORDER BY max(last_received)"
        queries = (
            f"SELECT agent_id, argMaxMerge(last_model) FROM event_rollups {of_chains}",
            "SELECT agent_id, argMaxMerge(last_trend), argMaxMerge(learning), max(last_scored_seq), max(last_seq) "
            f"FROM score_rollups {of_chains}",
        )
        with ThreadPoolExecutor(2) as threads:
            models, rows = threads.map(lambda sql: self._clickhouse.rows(sql, **asked), queries)
        newest = {row[0]: row for row in rows}.values()
        scored = {name for name, _, _, scored_seq, seq in newest if scored_seq == seq}
        lapsed = {name for name, _, _, scored_seq, _ in rows if scored_seq} - scored
        return Latest(
            dict(models),
            {name: trend for name, trend, _, _, _ in newest if not math.isnan(trend)},
            {name for name, _, learning, _, _ in newest if learning},
            scored | {name for name, scores in self._recent(Agent(tenant, name) for name in lapsed).items() if scores},
        )

    def heard_since(self, tenant: str, since: datetime) -> set[str]:
        """The agents of which a live event has arrived since then, in any environment."""
        sql = (
            "SELECT DISTINCT agent_id FROM event_rows WHERE tenant = {tenant:String} AND purpose = 'live' "
            "AND received >= fromUnixTimestamp64Micro({since:Int64})"
        )
        return {name for (name,) in self._clickhouse.rows(sql, tenant=tenant, since=micros(since))}

    def children(self, agent: Agent) -> list[str]:
        """Those whose events name it as their parent."""
        sql = (
            "SELECT DISTINCT agent_id FROM event_rollups WHERE tenant = {tenant:String} "
            "AND has(parents, {agent:String}) AND agent_id != {agent:String} ORDER BY agent_id"
        )
        rows = self._clickhouse.rows(sql, tenant=agent.tenant, agent=agent.id)
        return [name for (name,) in rows]

    def activity(self, tenant: str, agent_ids: Iterable[str]) -> dict[str, Activity]:
        found = {name: Activity() for name in agent_ids}
        agents = [Agent(tenant, name) for name in found]
        sql = (
            "SELECT agent_id, groupBitmapMerge(seqs), groupBitmapMerge(other_seqs), max(last_happened) "
            f"FROM event_rollups WHERE {AGENTS} GROUP BY agent_id, chain ORDER BY max(last_received)"
        )
        for name, events, others, last_event in look_up(self._clickhouse, sql, agents):
            found[name].events += events
            found[name].events_outside_production += others
            if events:
                found[name].last_event = max(last_event, found[name].last_event or last_event)
        for name, scores in self._recent(agents).items():
            found[name].scores = scores
        return found

    def _recent(self, agents: Iterable[Agent]) -> dict[str, tuple[float, ...]]:
        sql = (
            f"SELECT tenant, agent_id, chain, groupArraySortedMerge({RECENT})(recent) FROM score_rollups "
            f"WHERE {AGENTS} GROUP BY tenant, agent_id, chain ORDER BY max(last_received) DESC"
        )
        lists = look_up(self._clickhouse, sql, agents)
        # Copies of a row take places in a list, and push other scores out of a full one.
        crowded = {row[:2] for row in lists if len(set(row[3])) < len(row[3]) == RECENT}
        sql = (
            f"SELECT agent_id, chain, groupArraySorted({RECENT})({PACKED_SCORE}) FROM score_rows FINAL "
            f"WHERE {AGENTS} AND {IN_PRODUCTION} GROUP BY agent_id, chain"
        )
        whole = {row[:2]: row[2] for row in look_up(self._clickhouse, sql, crowded)}
        newest_first: dict[str, list[int]] = defaultdict(list)
        for _, name, chain, packed in lists:
            newest_first[name] += (-each % _PLACES for each in dict.fromkeys(whole.get((name, chain)) or packed))
        return {
            name: tuple(score / 10_000 for score in reversed(scores[:RECENT]) if score != _NO_SCORE)
            for name, scores in newest_first.items()
        }
