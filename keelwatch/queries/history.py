"""The questions that Keelwatch itself asks of the sealed history."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any, TypeVar, cast

from keelwatch.records.base import Agent, Interaction, Record, Text
from keelwatch.records.findings import Alert
from keelwatch.records.releases import ReleaseReport
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.tables import (
    AGENT,
    AGENTS,
    ENVIRONMENT,
    IN_PRODUCTION,
    KEY_LIST,
    KEYS,
    RECENT,
    TENANT,
    EventKey,
    look_up,
    micros,
    whose,
)

R = TypeVar("R", bound=Record)

_KIND = "kind = {kind:String}"
_SOURCE = f"{TENANT} AND source = {{source:String}}"
# As `happened` in records/ages.py.
HAPPENED = "if(time BETWEEN toDateTime64('2010-01-01', 6, 'UTC') AND received, time, received)"


class SealedHistory:
    """Looks up sealed events, findings and texts. It trusts the tables: `sinks/authentic.py` checks signatures."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def events(self, keys: Sequence[EventKey]) -> dict[EventKey, Interaction]:
        """The copy of each event that counts, with its text if that is still stored."""
        fields = ("tenant", "agent_id", "id", "time", "received", "source", "digest", "conversation_id", "model")
        columns = (*fields, "tools", "tool_status", "has_request", "has_response", "version", "environment", "step")
        sql = f"SELECT {', '.join(columns)}, chain, seq FROM event_rows WHERE {KEYS} AND copy = 'first'"
        # In this order, or an event that is being sealed could show as if its text had been erased.
        rows, texts = look_up(self._clickhouse, sql, keys), self.texts(keys)
        return {r[:3]: Interaction(**dict(zip(columns, r[:-2], strict=True)), text=texts.get(r[-2:])) for r in rows}

    def existing(self, kind: type[Record], keys: Sequence[EventKey]) -> set[EventKey]:
        """Those of these findings that are sealed."""
        sql = f"SELECT tenant, agent_id, id FROM finding_rows WHERE {_KIND} AND {KEYS}"
        return set(look_up(self._clickhouse, sql, keys, kind=kind_name(kind)))

    def findings(self, kind: type[R], tenant: str, agent_id: str | None = None, *, last: int) -> list[R]:
        """The last findings of each agent, oldest first, without their text."""
        return [record for record, _ in self._findings(kind, tenant, agent_id, last)]

    def findings_with_text(self, kind: type[R], agent: Agent, *, last: int) -> list[R]:
        found = self._findings(kind, agent.tenant, agent.id, last)
        texts = self.texts([(*agent, record.id) for record, _ in found])
        for record, place in found:
            record.text = texts.get(place)
        return [record for record, _ in found]

    def finding(self, kind: type[R], agent: Agent, finding_id: str) -> R | None:
        key = (*agent, finding_id)
        sql = f"SELECT record, chain, seq FROM finding_rows WHERE {_KIND} AND {KEYS} ORDER BY seq LIMIT 1"
        if not (rows := look_up(self._clickhouse, sql, [key], kind=kind_name(kind))):
            return None
        record = cast(R, decode_header(rows[0][0]))
        record.text = self.texts([key]).get(rows[0][1:])
        return record

    def score(self, agent: Agent, event_id: str) -> dict[str, Any] | None:
        sql = (
            "SELECT score, tier, provisional, identity_distance, trend, kernel FROM score_rows "
            f"WHERE {AGENT} AND event_id = {{id:String}} LIMIT 1"
        )
        return next(iter(self._clickhouse.dicts(sql, tenant=agent.tenant, agent=agent.id, id=event_id)), None)

    def latest_event_ids(
        self,
        agent: Agent,
        *,
        releases: Sequence[str],
        since_id: str | None,
        since: datetime | None = None,
        last: int,
        environment: str | None = None,
    ) -> list[str]:
        """An environment's newest live events that have a response, oldest first, but for backfills and erased ones.

        Among the `releases`, "" stands for the events that have none.
        """
        rows = self._clickhouse.rows(
            f"SELECT id FROM event_rows FINAL WHERE {AGENT} AND copy = 'first' AND purpose = 'live' "
            f"AND {ENVIRONMENT} AND id IN (SELECT event_id FROM score_rows WHERE {AGENT}) "
            f"AND id IN (SELECT id FROM scores WHERE {AGENT} AND has({{releases:Array(String)}}, ifNull(release, ''))) "
            f"AND tool_status IS NULL AND (has_response AND id IN (SELECT id FROM texts WHERE {AGENT}) "
            "OR id = {since:String}) "
            "AND toUnixTimestamp64Micro(time) >= {earliest:Int64} ORDER BY received DESC, seq DESC LIMIT {last:UInt32}",
            tenant=agent.tenant,
            agent=agent.id,
            environment=environment or "",
            releases=list(releases),
            since=since_id or "",
            earliest=micros(since) if since else -(2**63),
            last=last,
        )
        ids = [event_id for (event_id,) in reversed(rows)]
        return ids[ids.index(since_id) :] if since_id in ids else ids

    def activity(self, tenant: str, agent_id: str | None) -> dict[str, dict[str, Any]]:
        """For each agent: how many events it sent in production, the time of the latest, and how they scored."""
        where = whose(agent_id)
        asked = {"tenant": tenant, "agent": agent_id or ""}
        sql = (
            f"WITH {IN_PRODUCTION} AS counts SELECT agent_id, countIf(counts) AS events, "
            f"countIf(NOT counts) AS events_outside_production, sumIf(e.dropped, counts) AS dropped, "
            f"maxOrNullIf({HAPPENED}, counts) AS last_event FROM event_rows AS e FINAL "
            f"WHERE {where} AND copy = 'first' GROUP BY agent_id"
        )
        agents = {row.pop("agent_id"): row | {"score": None} for row in self._clickhouse.dicts(sql, **asked)}
        for agent, score in self._clickhouse.rows(
            f"SELECT agent_id, avg(score) FROM (SELECT * FROM score_rows FINAL WHERE {where} AND {IN_PRODUCTION} "
            f"ORDER BY received DESC, seq DESC LIMIT {RECENT} BY agent_id) GROUP BY agent_id",
            **asked,
        ):
            if agent in agents:
                agents[agent]["score"] = score
        return agents

    def outcome_of(self, tenant: str, source: str) -> tuple[dict[str, int], list[Alert]]:
        """For what came from one source: how many events were first copies and not, and their alerts."""
        asked = {"tenant": tenant, "source": source}
        sql = f"SELECT copy, count() FROM event_rows FINAL WHERE {_SOURCE} GROUP BY copy"
        counts = self._clickhouse.rows(sql, **asked)
        alerts = self._clickhouse.rows(
            "SELECT record FROM findings WHERE tenant = {tenant:String} AND kind = 'alert' AND (agent_id, event_id) "
            # An alert about a model is filed under no agent.
            f"IN (SELECT arrayJoin([agent_id, '']), id FROM event_rows WHERE {_SOURCE} AND copy = 'first') "
            "ORDER BY received, chain, seq",
            **asked,
        )
        return dict(counts), [cast(Alert, decode_header(record)) for (record,) in alerts]

    def release_reports_of(self, tenant: str, source: str) -> list[ReleaseReport]:
        """The reports that the events from one source led to, oldest first. Of each release, only the last."""
        sql = (
            f"SELECT record FROM findings WHERE {TENANT} AND kind = 'release_report' AND (agent_id, event_id) "
            f"IN (SELECT agent_id, id FROM event_rows WHERE {_SOURCE} AND copy = 'first') ORDER BY received, chain, seq"
        )
        rows = self._clickhouse.rows(sql, tenant=tenant, source=source)
        reports = (cast(ReleaseReport, decode_header(record)) for (record,) in rows)
        return list({(report.agent, report.release): report for report in reports}.values())

    def unscored_of(self, tenant: str, source: str) -> int:
        """How many exchanges from one source the score stage has given nothing."""
        ours = f"{_SOURCE} AND copy = 'first' AND purpose = 'live' AND tool_status IS NULL"
        sql = (
            f"SELECT (SELECT uniqExact(agent_id, id) FROM event_rows WHERE {ours}) - uniqExact(agent_id, event_id) "
            f"FROM score_rows WHERE {TENANT} "
            f"AND (agent_id, event_id) IN (SELECT agent_id, id FROM event_rows WHERE {ours})"
        )
        return int(self._clickhouse.rows(sql, tenant=tenant, source=source)[0][0])

    def interactions(self, agent: Agent, *, last: int) -> list[dict[str, Any]]:
        sql = (
            "SELECT id, time, request, response, score, tier, verdict, kernel, chain, seq, purpose, "
            "version, environment, step, release, faults, faults_checked, error, seconds, input_tokens, output_tokens "
            f"FROM interactions WHERE {AGENT} ORDER BY received DESC, seq DESC LIMIT {{last:UInt32}}"
        )
        return self._clickhouse.dicts(sql, tenant=agent.tenant, agent=agent.id, last=last)

    def agents(self) -> list[Agent]:
        return [Agent(*row) for row in self._clickhouse.rows("SELECT DISTINCT tenant, agent_id FROM event_rows")]

    def agents_of(self, tenant: str, event_id: str) -> list[str]:
        sql = "SELECT DISTINCT agent_id FROM event_rows WHERE tenant = {tenant:String} AND id = {id:String} ORDER BY 1"
        return [agent_id for (agent_id,) in self._clickhouse.rows(sql, tenant=tenant, id=event_id)]

    def places_about(self, events: Sequence[EventKey]) -> list[tuple[str, int, EventKey | None]]:
        """The chain and number of these events and their findings, each with its key if its text is about one."""
        sql = (
            f"SELECT chain, seq, tenant, agent_id, id FROM event_rows WHERE {KEYS} UNION ALL "
            f"SELECT chain, seq, tenant, agent_id, '' FROM score_rows WHERE (tenant, agent_id, event_id) IN {KEY_LIST} "
            "UNION ALL SELECT chain, seq, tenant, agent_id, multiIf(kind = 'redaction', ifNull(event_id, ''), "
            "kind IN ('verdict', 'certificate', 'suspect_result', 'hijack'), id, '') "
            "FROM finding_rows ARRAY JOIN arrayPushBack(if(kind = 'probe_report', "
            "JSONExtract(record, 'event_ids', 'Array(String)'), []), ifNull(event_id, '')) AS about "
            f"WHERE (tenant, agent_id, about) IN {KEY_LIST}"
        )
        rows = set(look_up(self._clickhouse, sql, events))
        return [(row[0], row[1], cast(EventKey, row[2:]) if row[4] else None) for row in sorted(rows)]

    def beginnings(self, agents: Iterable[Agent]) -> list[tuple[Agent, str, int, datetime]]:
        """For each chain that these agents have events in, the offset and arrival of the first."""
        sql = f"SELECT tenant, agent_id, chain, min(offset), min(received) FROM event_rows WHERE {AGENTS} GROUP BY ALL"
        rows = look_up(self._clickhouse, sql, agents)
        return [(Agent(tenant, agent_id), chain, offset, at) for tenant, agent_id, chain, offset, at in rows]

    def has_worked_in_production(self, agent: Agent) -> bool:
        sql = f"SELECT 1 FROM event_rows WHERE {AGENT} AND {IN_PRODUCTION} AND purpose IN ('live', 'seed') LIMIT 1"
        return bool(self._clickhouse.rows(sql, tenant=agent.tenant, agent=agent.id))

    def snapshots(self, agent: Agent) -> list[tuple[str, int, Text]]:
        """Newest first."""
        sql = f"SELECT chain, seq, salt, details FROM snapshots WHERE {AGENT} ORDER BY received DESC, seq DESC LIMIT 3"
        rows = self._clickhouse.rows(sql, tenant=agent.tenant, agent=agent.id)
        return [(chain, seq, Text(salt=salt, details=details)) for chain, seq, salt, details in rows]

    def places_since(self, agent: Agent, chain: str, offset: int) -> list[tuple[str, int]]:
        """What the score stage is given of an agent: its events after this place, and decisions on its baseline."""
        sql = (
            "SELECT DISTINCT chain, seq, received FROM ("
            f"SELECT chain, seq, received FROM event_rows WHERE {AGENT} AND copy = 'first' "
            "AND (chain != {chain:String} OR offset > {offset:Int64}) "
            f"UNION ALL SELECT chain, seq, received FROM finding_rows WHERE {AGENT} "
            "AND kind IN ('baseline_accepted', 'approval', 'erasure'))"
        )
        rows = self._clickhouse.rows(sql, tenant=agent.tenant, agent=agent.id, chain=chain, offset=offset)
        began = {name: at for _, name, _, at in self.beginnings([agent])}
        # The agent may have nothing but decisions in that chain.
        if chain not in began and (decided := [at for name, _, at in rows if name == chain]):
            began[chain] = max(decided)
        return _in_order([row for row in rows if chain not in began or (began.get(row[0]) or row[2]) >= began[chain]])

    def last_accepted(self) -> dict[Agent, datetime]:
        sql = (
            "SELECT tenant, agent_id, max(received) FROM finding_rows WHERE kind = 'baseline_accepted' AND id NOT IN "
            "(SELECT JSONExtractString(record, 'action_id') FROM finding_rows WHERE kind = 'stale_action') GROUP BY ALL"
        )
        return {Agent(tenant, agent_id): at for tenant, agent_id, at in self._clickhouse.rows(sql)}

    def chains_by_age(self) -> list[str]:
        """By when each one's epoch ended. A late finding has its event's time, so a new chain may begin long ago."""
        sql = (
            "SELECT chain FROM (SELECT chain, max(received) AS last FROM ledger GROUP BY chain) "
            "ORDER BY max(last) OVER (PARTITION BY arrayPopBack(splitByChar('/', chain))), chain"
        )
        return [chain for (chain,) in self._clickhouse.rows(sql)]

    def tokens_spent(self, day: date) -> dict[Agent, int]:
        rows = self._clickhouse.rows(
            "SELECT tenant, agent_id, sum(JSONExtractUInt(record, 'input_tokens') + JSONExtractUInt(record, "
            "'output_tokens')) FROM findings WHERE kind IN ('verdict', 'probe_report') "
            "AND toDate(received) = {day:Date} GROUP BY ALL",
            day=day,
        )
        return {Agent(tenant, agent_id): tokens for tenant, agent_id, tokens in rows}

    def _findings(self, kind: type[R], tenant: str, agent_id: str | None, last: int) -> list[tuple[R, tuple[str, int]]]:
        sql = (
            "SELECT record, chain, seq FROM (SELECT agent_id, record, received, chain, seq FROM finding_rows "
            f"WHERE {whose(agent_id)} AND {_KIND} ORDER BY seq LIMIT 1 BY agent_id, id) "
            "ORDER BY received DESC, seq DESC LIMIT {last:UInt32} BY agent_id"
        )
        rows = self._clickhouse.rows(sql, tenant=tenant, agent=agent_id or "", kind=kind_name(kind), last=last)
        return [(cast(R, decode_header(record)), (chain, seq)) for record, chain, seq in reversed(rows)]

    def texts(self, keys: Sequence[tuple[str, ...]]) -> dict[tuple[str, int], Text]:
        """The newest version of each text, by the place of the record that it belongs to."""
        return {shown: text for shown, (_, text) in self._newest_texts(keys).items()}

    def texts_as_sealed(self, keys: Sequence[tuple[str, ...]]) -> dict[tuple[str, int], Text]:
        """The same, by the entry that commits to each. For an event that was redacted, that is the redaction."""
        return dict(self._newest_texts(keys).values())

    def _newest_texts(self, keys: Sequence[tuple[str, ...]]) -> dict[Row, tuple[Row, Text]]:
        sql = (
            "SELECT chain, seq, redaction_chain, redaction_seq, salt, request, response, details FROM texts "
            f"WHERE {KEYS} ORDER BY removed"
        )
        return {
            row[:2]: (row[2:4] if row[3] else row[:2], Text(**dict(zip(Text.model_fields, row[4:], strict=True))))
            for row in look_up(self._clickhouse, sql, keys)
        }


def kind_name(kind: type[Record]) -> str:
    """As the column `kind` has it."""
    return str(kind.model_fields["kind"].default)


def _in_order(rows: Sequence[Row]) -> list[tuple[str, int]]:
    """Rows of chain, number and arrival. Each chain keeps its own order, and they are merged by arrival."""
    chains = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[1]):
        chains[row[0]].append(row)
    return [(chain, seq) for chain, seq, _ in heapq.merge(*chains.values(), key=lambda row: row[2])]
