"""The faults, latency and tokens of agents' model calls, as their scores have them.

A rollup cannot hold these, since a sum would count a replayed row twice. So they are read from the rows of scores,
which are narrow and lie together by agent.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self, get_args

from keelwatch.queries.history import HAPPENED
from keelwatch.queries.paging import Page, PageCursor, SortOrder
from keelwatch.queries.selection import Sql
from keelwatch.records.base import Agent
from keelwatch.records.call_faults import CallFault
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT, ENVIRONMENT, IN_PRODUCTION, TENANT, micros

FAULTS: tuple[CallFault, ...] = get_args(CallFault)
LATEST = 1_000
"""How many of an agent's latest events say how its calls go now."""

# A call that failed may have been refused at once or have run into a timeout. Neither is the model's latency.
_ANSWERED = "NOT has(faults, 'error')"
MEASURES = f"""
    countIf(faults_checked) AS calls,
    countIf(notEmpty(faults)) AS faulty,
    {", ".join(f"countIf(has(faults, '{fault}')) AS {fault}" for fault in FAULTS)},
    round(quantileExactLowIf(0.5)(seconds, {_ANSWERED}), 4) AS median_seconds,
    round(quantileExactIf(0.95)(seconds, {_ANSWERED}), 4) AS p95_seconds,
    round(avg(input_tokens), 1) AS mean_input_tokens,
    round(avg(output_tokens), 1) AS mean_output_tokens,
    sum(input_tokens) AS total_input_tokens,
    sum(output_tokens) AS total_output_tokens"""
"""For rows of the view `scores`, or of the table under it. What no call reported is NULL."""

_FIGURES = f"{MEASURES}, countIf(NOT faults_checked) AS unchecked, countIf(seconds >= 0 AND {_ANSWERED}) AS timed"
_COLUMNS = "time, received, seq, faults, faults_checked, seconds, input_tokens, output_tokens"
_NEWEST_FIRST = "received DESC, seq DESC"
# A score is stored again when its batch is replayed, and sealed again when its stage is.
_ONCE = "LIMIT 1 BY sipHash64(event_id)"
_MOST_COPIES = 10
_BY_FIRST_COPY = SortOrder({"toUnixTimestamp64Micro(first.1)": "Int64", "first.2": "UInt64", "event_id": "String"})
_MOST_GROUPS, _SMALLEST_GROUP = 40, 5

# The step as the view `scores` has it, at a small part of the cost of that view's joins: the one of the last release
# that names the event, or else its score's, or else the one that the app named.
_NAMED = f"""
    SELECT arrayJoin(JSONExtract(record, 'event_ids', 'Array(String)')) AS named FROM finding_rows
    WHERE {AGENT} AND kind = 'release' GROUP BY named"""
_IN_STEP = f"""if(
    event_id IN ({_NAMED}),
    event_id IN ({_NAMED} HAVING argMax(JSONExtractString(record, 'step'), (received, seq)) = {{step:String}}),
    ifNull(step = {{step:String}}, event_id IN (
        SELECT id FROM event_rows WHERE {AGENT} AND step = {{step:String}}
        AND id IN (SELECT event_id FROM score_rows WHERE {AGENT} AND step IS NULL))))"""


@dataclass(frozen=True)
class CallFigures:
    """The counts, latency and tokens of some model calls. A figure that none of them reported is None."""

    calls: int
    """Those that were checked for faults."""
    unchecked: int
    """Events that were scored before Keelwatch looked for faults. They are in no other figure."""
    faulty: int
    """Calls with at least one fault."""
    faults: dict[CallFault, int]
    timed: int
    """Calls that did not fail, and said how long they took."""
    median_seconds: float | None
    p95_seconds: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    total_input_tokens: int | None
    total_output_tokens: int | None

    @classmethod
    def of_row(cls, row: dict[str, Any]) -> Self:
        named = {name: row[name] for name in cls.__annotations__ if name != "faults"}
        return cls(faults={fault: row[fault] for fault in FAULTS}, **named)


class CallGroup(NamedTuple):
    """The calls behind one point of a chart."""

    millis: int
    """The start of its stretch of time or, among the latest calls, the time of its last."""
    last_millis: int
    """The time of its last call, by the app's clock."""
    figures: CallFigures


class CallSeries(NamedTuple):
    """Calls as a whole, and in groups from the oldest on. No group is empty."""

    total: CallFigures
    groups: list[CallGroup]


class CallScope(NamedTuple):
    """The calls of one agent in one environment: of one step, or of all."""

    agent: Agent
    environment: str | None = None
    step: str | None = None

    def rows(self, condition: str = "true", *, latest: int | None = None, once: bool = True) -> Sql:
        """A query for each of their scores that meets the condition, once. `latest` keeps the newest so many."""
        where = f"{AGENT} AND {ENVIRONMENT} AND {_IN_STEP if self.step else 'true'} AND {condition}"
        sql = f"SELECT event_id, {_COLUMNS} FROM score_rows WHERE {where}"
        if latest:
            # The engine finds a bounded number of rows without sorting them all, but not if it must drop copies too.
            newest = f"{sql} ORDER BY {_NEWEST_FIRST} LIMIT {latest * _MOST_COPIES}"
            sql = f"SELECT * FROM ({newest}) ORDER BY {_NEWEST_FIRST} {_ONCE} LIMIT {latest}"
        elif once:
            sql += f" {_ONCE}"
        whom = {"tenant": self.agent.tenant, "agent": self.agent.id}
        return sql, {**whom, "environment": self.environment or "", "step": self.step or ""}


class CallHealth:
    """The queries behind the figures and charts of model calls."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def latest(self, scope: CallScope) -> CallSeries | None:
        """The latest calls in groups of equal size, so that a quiet night is no run of shares of 0 and 100%."""
        rows, parameters = scope.rows(latest=LATEST)
        groups = f"least(intDiv(count() OVER () - 1, {_SMALLEST_GROUP}) + 1, {_MOST_GROUPS})"
        part = f"intDiv((row_number() OVER (ORDER BY {HAPPENED}, received, seq) - 1) * {groups}, count() OVER ())"
        return self._series(rows, part, f"toUnixTimestamp64Milli(max({HAPPENED}))", parameters)

    def latest_total(self, scope: CallScope) -> CallFigures:
        rows, parameters = scope.rows(latest=LATEST)
        return CallFigures.of_row(self._clickhouse.dicts(f"SELECT {_FIGURES} FROM ({rows})", **parameters)[0])

    def stretches(self, scope: CallScope, end: datetime, span: timedelta, width: timedelta) -> CallSeries | None:
        """The time before `end`, by the app's clock, in stretches of this width."""
        first, last, millis = micros(end - span), micros(end), width // timedelta(milliseconds=1)
        rows, parameters = scope.rows(f"{HAPPENED} BETWEEN {_time(first)} AND {_time(last)}")
        part = f"intDiv(toUnixTimestamp64Milli({HAPPENED}), {millis})"
        return self._series(rows, part, f"part * {millis}", parameters)

    def latest_by_agent(self, tenant: str, agent_id: str | None) -> dict[str, CallFigures]:
        """Of each agent's latest events in production. An agent none of whose calls was checked is left out."""
        if agent_id:
            total = self.latest_total(CallScope(Agent(tenant, agent_id)))
            return {agent_id: total} if total.calls else {}
        sql = f"""
            SELECT agent_id, {_FIGURES} FROM (
                SELECT * FROM (
                    SELECT agent_id, {_COLUMNS} FROM score_rows WHERE {TENANT} AND {IN_PRODUCTION}
                    ORDER BY tenant, agent_id, {_NEWEST_FIRST} LIMIT 1 BY sipHash64(agent_id, event_id)
                ) LIMIT {LATEST} BY agent_id
            ) GROUP BY agent_id HAVING calls > 0"""
        rows = self._clickhouse.dicts(sql, tenant=tenant)
        return {row["agent_id"]: CallFigures.of_row(row) for row in rows}

    def with_fault(
        self, scope: CallScope, fault: CallFault | None, *, until: datetime | None, cursor: PageCursor | None, size: int
    ) -> Page[str]:
        """The ids of events with this fault or with any, newest first. `until` counts to the millisecond."""
        condition = "has(faults, {fault:String})" if fault else "notEmpty(faults)"
        if until:
            condition += f" AND {HAPPENED} < {_time(micros(until) + 1_000)}"
        rows, parameters = scope.rows(condition, once=False)
        source = f"(SELECT event_id, min((received, seq)) AS first FROM ({rows}) GROUP BY event_id) WHERE true"
        page = _BY_FIRST_COPY.page(self._clickhouse, "event_id", source, cursor, size, fault=fault or "", **parameters)
        return page.holding(event_id for (event_id,) in page.rows)

    def _series(self, rows: str, part: str, millis: str, parameters: dict[str, object]) -> CallSeries | None:
        """None if there are no rows. ROLLUP adds a row for the whole, which a quantile cannot be put together for."""
        found = self._clickhouse.dicts(
            f"SELECT {millis} AS millis, toUnixTimestamp64Milli(max({HAPPENED})) AS last_millis, {_FIGURES} "
            f"FROM (SELECT *, {part} AS part FROM ({rows})) GROUP BY ROLLUP(part) ORDER BY grouping(part), part",
            **parameters,
        )
        groups = [CallGroup(row["millis"], row["last_millis"], CallFigures.of_row(row)) for row in found]
        return CallSeries(groups[-1].figures, groups[:-1]) if len(groups) > 1 else None


def _time(moment: int) -> str:
    return f"fromUnixTimestamp64Micro({moment:d})"
