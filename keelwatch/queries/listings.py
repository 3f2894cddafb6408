"""Events and findings a page at a time, for a person to look through."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from keelwatch.queries.history import SealedHistory
from keelwatch.records.base import Agent, Interaction, Record
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.findings import Finding
from keelwatch.records.tiers import effective_tier
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT, KEY_LIST, EventKey, in_chunks, whose

Sort = Literal["exchanges", "calls", "validated", "blocked", "failed"]

_SORTS = {"exchanges": "tool_status IS NULL", "calls": "tool_status IS NOT NULL"}
_ABOUT = "if(kind = 'probe_report', JSONExtract(record, 'event_ids', 'Array(String)'), [ifNull(event_id, '')])"
_NEWEST = "ORDER BY received DESC, seq DESC LIMIT {count:UInt32} OFFSET {skip:UInt32}"


@dataclass(frozen=True)
class Scored:
    """An event with its score and its effective tier, if it has a score."""

    event: Interaction
    score: float | None = None
    tier: str | None = None


@dataclass(frozen=True)
class Sealed:
    """A finding with its place in the ledger."""

    record: Finding
    chain: str
    seq: int


class Listings:
    """The queries behind the dashboard's lists."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse, self._history = clickhouse, SealedHistory(clickhouse)

    def events(self, agent: Agent, sort: Sort, *, skip: int, count: int) -> list[Scored]:
        """Newest first."""
        where = _SORTS.get(sort, "tool_status = {sort:String}")
        rows = self._clickhouse.rows(
            f"SELECT id FROM event_rows WHERE {AGENT} AND copy = 'first' AND {where} {_NEWEST}",
            tenant=agent.tenant,
            agent=agent.id,
            sort=sort,
            skip=skip,
            count=count,
        )
        return self._scored([(*agent, event_id) for (event_id,) in rows])

    def conversation(self, tenant: str, conversation_id: str, *, skip: int, count: int) -> list[Scored]:
        """Of every agent that took part, oldest first."""
        rows = self._clickhouse.rows(
            "SELECT agent_id, id FROM event_rows WHERE tenant = {tenant:String} AND conversation_id = {id:String} "
            "AND copy = 'first' ORDER BY time, received, seq LIMIT {count:UInt32} OFFSET {skip:UInt32}",
            tenant=tenant,
            id=conversation_id,
            skip=skip,
            count=count,
        )
        return self._scored([(tenant, agent_id, event_id) for agent_id, event_id in rows])

    def findings(
        self,
        tenant: str,
        kinds: Sequence[type[Record]],
        *,
        agent_id: str | None = None,
        holding: str = "",
        decided: bool = False,
        skip: int = 0,
        count: int,
    ) -> list[Sealed]:
        """Newest first, without their text.

        `holding` is looked for in the sealed record, in any case. `decided` keeps those that name an operator.
        """
        where = whose(agent_id)
        if decided:
            where += " AND JSONExtractString(record, 'operator') != ''"
        if holding:
            where += " AND positionCaseInsensitiveUTF8(record, {holding:String}) > 0"
        return self._sealed(
            f"{where} AND kind IN {{kinds:Array(String)}} {_NEWEST}",
            tenant=tenant,
            agent=agent_id or "",
            kinds=_names(kinds),
            holding=holding,
            skip=skip,
            count=count,
        )

    def about(self, keys: Sequence[EventKey], kinds: Sequence[type[Record]]) -> list[Sealed]:
        """The findings about these events, oldest first, without their text."""
        return [
            sealed
            for chunk in in_chunks(keys)
            for sealed in self._sealed(
                f"(tenant, agent_id) IN arrayMap(k -> (k.1, k.2), {KEY_LIST}) "
                f"AND kind IN {{kinds:Array(String)}} AND (tenant, agent_id, arrayJoin({_ABOUT})) IN {KEY_LIST} "
                "ORDER BY received, seq",
                keys=chunk,
                kinds=_names(kinds),
            )
        ]

    def with_text(self, found: Sequence[Sealed]) -> Sequence[Sealed]:
        texts = self._history.texts([(*each.record.agent, each.record.id) for each in found if each.record.commitment])
        for each in found:
            each.record.text = texts.get((each.chain, each.seq))
        return found

    def _sealed(self, condition: str, **parameters: object) -> list[Sealed]:
        rows = self._clickhouse.rows(f"SELECT record, chain, seq FROM finding_rows WHERE {condition}", **parameters)
        found = (Sealed(cast(Finding, decode_header(record)), chain, seq) for record, chain, seq in rows)
        return list({(each.record.agent, each.record.kind, each.record.id): each for each in found}.values())

    def _scored(self, keys: Sequence[EventKey]) -> list[Scored]:
        events = self._history.events(keys)
        scores = {
            row[:3]: row[3:]
            for chunk in in_chunks(key for key, event in events.items() if not event.tool_status)
            for row in self._clickhouse.rows(
                "SELECT tenant, agent_id, event_id, score, tier FROM score_rows "
                f"WHERE (tenant, agent_id, event_id) IN {KEY_LIST}",
                keys=chunk,
            )
        }
        findings = defaultdict(list)
        for sealed in self.about(list(scores), [Judgement, ProbeReport]):
            record = sealed.record
            for event_id in record.event_ids if isinstance(record, ProbeReport) else [record.event_id]:
                findings[*record.agent, event_id].append(record)
        raised = {key: (score, effective_tier(tier, findings[key])) for key, (score, tier) in scores.items()}
        return [Scored(events[key], *raised.get(key, ())) for key in dict.fromkeys(keys)]


def _names(kinds: Sequence[type[Record]]) -> list[str]:
    return [kind.model_fields["kind"].default for kind in kinds]
