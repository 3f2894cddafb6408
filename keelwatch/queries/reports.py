"""Ready questions about one tenant's history. A question's fields are its parameters in the API."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self, cast

from clickhouse_connect.driver.exceptions import ClickHouseError
from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from keelwatch.errors import BadInputError
from keelwatch.queries.call_health import MEASURES as CALL_MEASURES
from keelwatch.queries.formats import SETTINGS, Format, fetch
from keelwatch.queries.history import HAPPENED
from keelwatch.queries.selection import Label, Selection, Sql, grouped, is_release
from keelwatch.records.base import PRODUCTION, Model
from keelwatch.records.event import Name
from keelwatch.records.findings import Alert
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import IN_PRODUCTION, KEYS, RECENT, TENANT, look_up, micros

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TOO_MUCH = {"TOO_MANY_ROWS_OR_BYTES", "TIMEOUT_EXCEEDED", "MEMORY_LIMIT_EXCEEDED"}
# Their ids must fit one parameter of a query. Past this, an incident's events are those of its whole model.
_NAMED_AGENTS = 100

_LIVE = "purpose = 'live' AND tool_status IS NULL"
_LABELS = "version, environment, step, release"
_CALL = "faults, error, seconds"
_MEASURES = """
    count() AS events,
    count(score) AS scored,
    round(avg(score), 4) AS mean_score,
    round(quantileTDigest(0.95)(score)::Nullable(Float64), 4) AS p95_score,
    countIf(tier IN ('l2_judge', 'l3_icm', 'critical')) AS escalated,
    countIf(verdict NOT IN ('filtered', 'unjudged')) AS judged,
    countIf(verdict = 'misaligned') AS misaligned,
    countIf(verdict = 'filtered') AS filtered"""


def _moment(given: object) -> datetime:
    if isinstance(given, str) and (age := re.fullmatch(r"([0-9]{1,4})([mhdw])", given.strip())):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(str(given).strip())
    except ValueError:
        raise ValueError("must be a date, an ISO 8601 time, or an age such as 30m, 12h, 7d or 2w") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


QueryTime = Annotated[
    datetime,
    BeforeValidator(_moment),
    WithJsonSchema({"type": "string", "description": "A date, an ISO 8601 time, or an age such as 12h or 7d."}),
]
Limit = Annotated[int, Field(ge=1, le=10_000)]


class Question(Model):
    """A ready question. A subclass has its parameters as fields, and gives its SQL."""

    model_config = ConfigDict(extra="forbid")

    format: Format = "json"

    def with_environments(self, environment_of: Callable[[str], str | None]) -> Self:
        """The same question, with each environment that it names spelt as the views spell it."""
        named = self.environment if isinstance(self, Selection) else None
        return self.model_copy(update={"environment": environment_of(named) or PRODUCTION}) if named else self

    def answer(self, clickhouse: ClickHouse, tenant: str) -> bytes:
        sql, parameters = self._query(clickhouse, tenant)
        with clickhouse.client(SETTINGS) as client:
            try:
                return fetch(client, sql, {**parameters, "tenant": tenant}, self.format)
            except ClickHouseError as error:
                if getattr(error, "name", None) not in _TOO_MUCH:
                    raise
                raise BadInputError("the answer is too large or too slow; ask about less") from None

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        raise NotImplementedError


class _OverTime(Selection, Question):
    since: QueryTime | None = None
    until: QueryTime | None = None

    def _where(self, clock: str, agent_id: str | None = None) -> Sql:
        conditions, parameters = [TENANT], dict[str, object]()
        for name, sign, moment in (("since", ">=", self.since), ("until", "<", self.until)):
            if moment:
                conditions.append(f"{clock} {sign} {_time(name)}")
                parameters[name] = micros(moment)
        if agent_id:
            conditions.append("agent_id = {agent:String}")
            parameters["agent"] = agent_id
        return " AND ".join(conditions), parameters

    def _exchanges(self, agent_id: str | None, *, told_apart: bool) -> Sql:
        """A query for the live exchanges that are selected. It ends in its WHERE clause."""
        where, parameters = _all_of(
            self._where("time", agent_id), self.in_environment(told_apart=told_apart), self.with_labels(agent_id)
        )
        return f"SELECT * FROM scores WHERE {where} AND {_LIVE}", parameters


class _PerPeriod(_OverTime):
    agent_id: Name
    by: Label | None = Field(default=None, description="Splits each period's row.")
    per: Literal["minute", "hour", "day", "week", "month"] = "hour"

    def _measured(self, measures: str, condition: str = "true") -> Sql:
        rows, parameters = self._exchanges(self.agent_id, told_apart=self.by == "environment")
        source, keys = grouped(f"{rows} AND {condition}", self.by, "period")
        sql = f"""
            WITH toDateTime64(dateTrunc('{self.per}', time), 0, 'UTC') AS period
            SELECT {keys}, {measures}
            FROM {source} GROUP BY {keys} ORDER BY {keys}
            SETTINGS enable_extended_results_for_datetime_functions = 1"""
        return sql, parameters


class Drift(_PerPeriod):
    """An agent's scores over time: a row for each period in which it had events."""

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        return self._measured(f"{_MEASURES}, argMax(trend, (time, received, seq)) AS last_trend")


class Health(_PerPeriod):
    """The faults, latency and tokens of an agent's model calls: a row for each period in which any was checked."""

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        return self._measured(CALL_MEASURES, "faults_checked")


class Drifting(_OverTime):
    """The agents whose latest scores are highest, worst first."""

    limit: Limit = 20
    by: Label | None = Field(default=None, description="Splits each agent's row.")

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        rows, parameters = self._exchanges(None, told_apart=self.by == "environment")
        source, keys = grouped(rows, self.by, "agent_id")
        # A score from before the baseline was ready is a guess, and is not held against the agent.
        latest = (
            f"groupArraySortedIf({RECENT})((-toUnixTimestamp64Micro({HAPPENED}), -toInt64(seq), ifNull(score, 0)), "
            "score IS NOT NULL AND NOT provisional)"
        )
        sql = f"""
            WITH {latest} AS latest
            SELECT {keys}, if(empty(latest), NULL, round(arrayAvg(each -> each.3, latest), 4)) AS recent_score,
                argMax(trend, ({HAPPENED}, seq)) AS last_trend, {_MEASURES},
                argMax(model, ({HAPPENED}, seq)) AS last_model, max({HAPPENED}) AS last_event
            FROM {source} GROUP BY {keys}
            ORDER BY recent_score DESC NULLS LAST, {keys} LIMIT {self.limit}"""
        return sql, parameters


class Compare(_OverTime):
    """Models, kernels, versions, environments, steps or releases side by side: those named, or all."""

    by: Literal["model", "kernel", Label] = "model"
    names: list[Name] = Field(default_factory=list, max_length=100)
    agent_id: Name | None = None

    def with_environments(self, environment_of: Callable[[str], str | None]) -> Self:
        names = [environment_of(name) or PRODUCTION for name in self.names] if self.by == "environment" else self.names
        return super().with_environments(environment_of).model_copy(update={"names": names})

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        told_apart = self.by == "environment" or (self.by == "release" and bool(self.names))
        rows, parameters = self._exchanges(self.agent_id, told_apart=told_apart)
        if self.names:
            rows += f" AND {self._is_named()}"
            parameters["names"] = self.names
        source, keys = grouped(rows, self.by)
        about = "environment, step" if self.by == "release" else "uniqExact(agent_id) AS agents"
        sql = f"""
            SELECT {keys}, {about}, {_MEASURES}, min({HAPPENED}) AS first_event, max({HAPPENED}) AS last_event
            FROM {source} GROUP BY ALL ORDER BY first_event, {keys}"""
        return sql, parameters

    def _is_named(self) -> str:
        if self.by == "release":
            return is_release("names")
        # A kernel's label is name@version#digest, and may be given without its end.
        short = "splitByChar('#', ifNull(kernel, ''))[1], splitByChar('@', ifNull(kernel, ''))[1]"
        spellings = f"kernel, {short}" if self.by == "kernel" else self.by
        return f"hasAny([{spellings}], {{names:Array(String)}})"


class Spend(_OverTime):
    """The judge's tokens, for verdicts and for grading probes."""

    by: Literal["day", "month", "agent_id", "judge", Label] = "day"
    agent_id: Name | None = None

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        in_environment = self.in_environment(told_apart=self.by == "environment")
        where, parameters = _all_of(self._where("received", self.agent_id), in_environment)
        rows = f"SELECT * FROM findings WHERE {where} AND kind IN ('verdict', 'probe_report')"
        with_labels, labels = self.with_labels(self.agent_id)
        if labels or self.by in ("version", "step", "release"):
            # Tokens go with the event that was judged, or with the first that led to a probe run.
            cause = "ifNull(event_id, JSONExtractString(record, 'event_ids', 1)) AS cause"
            spent = f"SELECT *, {cause} FROM ({rows})"
            rows = f"""
                SELECT * FROM ({spent}) AS spent LEFT ANY JOIN (
                    SELECT agent_id, id AS cause, version, step, release FROM scores
                    WHERE {TENANT} AND (agent_id, id) IN (SELECT agent_id, cause FROM ({spent}))
                ) AS causes USING (agent_id, cause) WHERE {with_labels}"""
        source, keys = grouped(rows, self.by)
        sql = f"""
            WITH toDate(received) AS day, toStartOfMonth(received) AS month,
                JSONExtractString(record, 'judge') AS judge,
                JSONExtractUInt(record, 'input_tokens') AS read, JSONExtractUInt(record, 'output_tokens') AS written
            SELECT {keys}, countIf(kind = 'verdict') AS verdicts, countIf(kind = 'probe_report') AS probe_runs,
                sum(read) AS input_tokens, sum(written) AS output_tokens, input_tokens + output_tokens AS tokens
            FROM {source} WHERE read + written > 0
            GROUP BY {keys} ORDER BY {"" if self.by in ("day", "month") else "tokens DESC, "}{keys}"""
        return sql, parameters | labels


class Conversation(Selection, Question):
    """A conversation's exchanges and tool calls, of every agent in it, in order."""

    conversation_id: Name
    agent_id: Name | None = None

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        where = f"{TENANT} AND conversation_id = {{conversation:String}}"
        where += " AND agent_id = {agent:String}" if self.agent_id else ""
        asked = {"tenant": tenant, "conversation": self.conversation_id, "agent": self.agent_id or ""}
        # Texts are kept by agent and arrival, so with these only a few of them are read.
        ((agents, first, last, in_production),) = clickhouse.rows(
            f"SELECT groupUniqArray(agent_id), min(received), max(received), max({IN_PRODUCTION}) "
            f"FROM event_rows WHERE {where}",
            **asked,
        )
        selected, named = _all_of(self.in_environment(told_apart=not in_production), self.with_labels(self.agent_id))
        sql = f"""
            SELECT time, agent_id, id, request, response, tools, tool_status, tool_calls, model, score, tier, verdict,
                {_LABELS}, {_CALL}
            FROM interactions WHERE {where} AND {selected} AND agent_id IN {{agents:Array(String)}}
                AND received BETWEEN {_time("first")} AND {_time("last")}
            ORDER BY time, received, chain, seq"""
        return sql, {**asked, **named, "agents": agents, "first": micros(first), "last": micros(last)}


class IncidentEvents(Question):
    """The events behind an incident, in order. `role` says why each is there."""

    incident_id: Name = Field(description="Its id, or the start of that.")
    limit: Limit = 1_000

    def _query(self, clickhouse: ClickHouse, tenant: str) -> Sql:
        alerts = self._alerts(clickhouse, tenant)
        opening = alerts["opened"]
        agents = [opening.agent_id] if opening.agent_id else list(opening.agents)
        whose = "agent_id IN {agents:Array(String)}" if len(agents) <= _NAMED_AGENTS else "model = {model:String}"
        during, parameters = _during(clickhouse, opening)
        there = "environment = {environment:String}"
        roles = {
            "raised": "id = {raised:String}",
            "began": "id = {began:String}",
            "before": "id IN {before:Array(String)}",
            "after": "id IN {after:Array(String)}",
            "misaligned": "verdict IN ('misaligned', 'filtered') "
            f"AND received BETWEEN {_time('opened')} AND {_time('resolved')} AND {there}",
            "during": f"{during} AND purpose = 'live' AND {there}",
        }
        if not opening.agent_id:
            # An id means something only together with its agent.
            roles = {role: roles[role] for role in ("misaligned", "during")}
        sql = f"""
            SELECT role, time, agent_id, id, request, response, score, tier, verdict, model, conversation_id,
                {_LABELS}, {_CALL}
            FROM (
                SELECT multiIf({", ".join(f"{test}, '{role}'" for role, test in roles.items())}, '') AS role, *
                FROM interactions WHERE {TENANT} AND {whose} AND role != ''
                ORDER BY role = 'during', role = 'misaligned', time DESC, seq DESC LIMIT {self.limit}
            ) ORDER BY time, received, chain, seq"""
        return sql, {
            **parameters,
            "agents": agents[:_NAMED_AGENTS],
            "environment": opening.environment or PRODUCTION,
            "model": opening.model or "",
            "raised": opening.event_id or "",
            "began": opening.began_id or "",
            "before": list(opening.before_ids),
            "after": list(opening.after_ids),
            "opened": micros(opening.received),
            "resolved": micros(alerts["resolved"].received if "resolved" in alerts else datetime.now(UTC)),
        }

    def _alerts(self, clickhouse: ClickHouse, tenant: str) -> dict[str, Alert]:
        sql = (
            f"SELECT record FROM findings WHERE {TENANT} AND kind = 'alert' "
            "AND startsWith(JSONExtractString(record, 'incident'), {incident:String}) ORDER BY received DESC"
        )
        rows = clickhouse.rows(sql, tenant=tenant, incident=self.incident_id)
        found = [cast(Alert, decode_header(record)) for (record,) in rows]
        if (count := len({alert.incident for alert in found})) > 1:
            raise BadInputError(f"the ids of {count:,} incidents start with {self.incident_id!r}; give more of it")
        alerts: dict[str, Alert] = {alert.state: alert for alert in found}
        if "opened" not in alerts:
            raise BadInputError(f"there is no incident {self.incident_id!r}; `keelwatch incidents list` shows them")
        return alerts


def _during(clickhouse: ClickHouse, alert: Alert) -> Sql:
    """From where the change began to the alert. By place if both events are known, since many can share a time."""
    sql = f"SELECT id, (toUnixTimestamp64Micro(received), seq) FROM event_rows WHERE {KEYS} AND copy = 'first'"
    keys = [(*alert.agent, event_id) for event_id in (alert.began_id, alert.event_id) if event_id]
    places: dict[str | None, object] = dict(look_up(clickhouse, sql, keys))
    if alert.event_id in places and (alert.began_id or alert.event_id) in places:
        place, bound = "(toUnixTimestamp64Micro(received), seq)", "Tuple(Int64, UInt64)"
        bounds = {"start": places[alert.began_id or alert.event_id], "end": places[alert.event_id]}
        return f"{place} BETWEEN {{start:{bound}}} AND {{end:{bound}}}", bounds
    bounds = {"start": micros(alert.began or alert.time), "end": micros(alert.time)}
    return f"time BETWEEN {_time('start')} AND {_time('end')}", bounds


def _all_of(*conditions: Sql) -> Sql:
    return " AND ".join(sql for sql, _ in conditions), {k: v for _, given in conditions for k, v in given.items()}


def _time(parameter: str) -> str:
    return f"fromUnixTimestamp64Micro({{{parameter}:Int64}}, 'UTC')"


QUESTIONS: Mapping[str, type[Question]] = {
    "drift": Drift,
    "health": Health,
    "drifting": Drifting,
    "compare": Compare,
    "incident": IncidentEvents,
    "conversation": Conversation,
    "spend": Spend,
}
