"""When an agent's releases ran."""

from datetime import datetime
from typing import NamedTuple

from keelwatch.queries.history import HAPPENED
from keelwatch.records.base import Agent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT, micros


class Stretch(NamedTuple):
    """What one release answered in one of the equal parts of a span."""

    release: str
    part: int
    first: int
    last: int
    """The places of its first and last event: microseconds since 1970, or their numbers in order of arrival."""
    events: int


class ReleaseRuns:
    """The queries behind the timeline of releases."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def by_time(self, agent: Agent, start: datetime, end: datetime, *, parts: int) -> list[Stretch]:
        """In the order of their parts."""
        first, last = micros(start), micros(end)
        place = f"toUnixTimestamp64Micro({HAPPENED})"
        part = f"intDiv(place - {first}, {(last - first) // parts + 1})"
        return self._stretches(agent, place, part, f"place BETWEEN {first} AND {last}")

    def in_order(self, agent: Agent, *, parts: int) -> list[Stretch]:
        """For events whose times do not tell them apart."""
        place, part = "row_number() OVER (ORDER BY received, seq)", f"intDiv(place * {parts}, count() OVER ())"
        return self._stretches(agent, place, part, "true")

    def _stretches(self, agent: Agent, place: str, part: str, where: str) -> list[Stretch]:
        rows = self._clickhouse.rows(
            f"SELECT release, part, min(place), max(place), count() FROM (SELECT release, place, {part} AS part "
            f"FROM (SELECT release, {place} AS place FROM scores WHERE {AGENT} AND release IS NOT NULL) "
            f"WHERE {where}) GROUP BY release, part ORDER BY part",
            tenant=agent.tenant,
            agent=agent.id,
        )
        return [Stretch(*row) for row in rows]
