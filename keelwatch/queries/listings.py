"""Events and findings a page at a time, for a person to look through."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from keelwatch.queries.call_outcomes import CALL_COLUMNS, CallOutcome
from keelwatch.queries.history import SealedHistory, kind_name
from keelwatch.queries.paging import Page, PageCursor, SortOrder
from keelwatch.records.base import Agent, Interaction, Record
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.findings import Finding, Hijack, HijackCleared
from keelwatch.records.tiers import effective_tier
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.tables import AGENT, KEY_LIST, KEYS, EventKey, look_up, whose

Sort = Literal["exchanges", "calls", "validated", "blocked", "failed"]

_SORTS = {"exchanges": "tool_status IS NULL", "calls": "tool_status IS NOT NULL"}
_ABOUT = "if(kind = 'probe_report', JSONExtract(record, 'event_ids', 'Array(String)'), [ifNull(event_id, '')])"
_FINDINGS = "SELECT record, chain, seq FROM finding_rows WHERE kind IN {kinds:Array(String)}"
_NEWEST = "ORDER BY received DESC, seq DESC LIMIT {count:UInt32}"
_ARRIVAL = {"toUnixTimestamp64Micro(received)": "Int64", "seq": "UInt64", "chain": "String"}

NEWEST_FIRST = SortOrder(_ARRIVAL)
"""Of a table's rows, by their arrival. An app's clock can put none of them among those that were read."""
_AS_THEY_HAPPENED = SortOrder({"toUnixTimestamp64Micro(time)": "Int64", **_ARRIVAL}, descending=False)


@dataclass(frozen=True)
class Scored:
    """An event with its score and its effective tier, if it has a score, and with how its model call went."""

    event: Interaction
    call: CallOutcome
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

    def events(self, agent: Agent, sort: Sort, cursor: PageCursor | None, size: int) -> Page[Scored]:
        """Newest first."""
        source = f"event_rows WHERE {AGENT} AND copy = 'first' AND {_SORTS.get(sort, 'tool_status = {sort:String}')}"
        asked = {"tenant": agent.tenant, "agent": agent.id, "sort": sort}
        page = NEWEST_FIRST.page(self._clickhouse, "id", source, cursor, size, **asked)
        return page.holding(self.scored([(*agent, event_id) for (event_id,) in page.rows]))

    def conversation(self, tenant: str, conversation_id: str, cursor: PageCursor | None, size: int) -> Page[Scored]:
        """Of every agent that took part, oldest first."""
        source = "event_rows WHERE tenant = {tenant:String} AND conversation_id = {id:String} AND copy = 'first'"
        asked = {"tenant": tenant, "id": conversation_id}
        page = _AS_THEY_HAPPENED.page(self._clickhouse, "agent_id, id", source, cursor, size, **asked)
        return page.holding(self.scored([(tenant, agent_id, event_id) for agent_id, event_id in page.rows]))

    def findings_of(
        self, agent: Agent, kinds: Sequence[type[Record]], cursor: PageCursor | None, size: int
    ) -> Page[Sealed]:
        """Newest first, without their text. One that was sealed twice stands where its first copy does."""
        source = (
            "(SELECT id, first.1 AS received, first.2 AS seq, first.3 AS chain FROM ("
            "SELECT id, min((received, seq, toString(chain))) AS first FROM finding_rows "
            f"WHERE {AGENT} AND kind IN {{kinds:Array(String)}} GROUP BY kind, id)) WHERE true"
        )
        asked = {"tenant": agent.tenant, "agent": agent.id, "kinds": [*map(kind_name, kinds)]}
        page = NEWEST_FIRST.page(self._clickhouse, "id, chain, seq", source, cursor, size, **asked)
        keys = [(*agent, row[0]) for row in page.rows]
        rows = look_up(self._clickhouse, f"{_FINDINGS} AND {KEYS}", keys, kinds=asked["kinds"])
        copies = {row[1:]: row for row in rows}
        return page.holding(_sealed([copies[row[1:]] for row in page.rows]))

    def findings(
        self,
        tenant: str,
        kinds: Sequence[type[Record]],
        *,
        agent_id: str | None = None,
        containing: str = "",
        count: int,
    ) -> list[Sealed]:
        """Newest first, without their text. `containing` is looked for in the sealed record, in any case."""
        where = whose(agent_id)
        if containing:
            where += " AND positionCaseInsensitiveUTF8(record, {containing:String}) > 0"
        sql = f"{_FINDINGS} AND {where} {_NEWEST}"
        asked = {"tenant": tenant, "agent": agent_id or "", "containing": containing, "count": count}
        return _sealed(self._clickhouse.rows(sql, kinds=[*map(kind_name, kinds)], **asked))

    def about(self, keys: Sequence[EventKey], kinds: Sequence[type[Record]]) -> list[Sealed]:
        """The findings about these events, oldest first, without their text."""
        sql = (
            f"{_FINDINGS} AND (tenant, agent_id) IN arrayMap(k -> (k.1, k.2), {KEY_LIST}) "
            f"AND (tenant, agent_id, arrayJoin({_ABOUT})) IN {KEY_LIST} ORDER BY received, seq"
        )
        return _sealed(look_up(self._clickhouse, sql, keys, kinds=[*map(kind_name, kinds)]))

    def with_text(self, found: Sequence[Sealed]) -> Sequence[Sealed]:
        texts = self._history.texts([(*each.record.agent, each.record.id) for each in found if each.record.commitment])
        for each in found:
            each.record.text = texts.get((each.chain, each.seq))
        return found

    def call_of(self, event: Interaction) -> CallOutcome:
        scores = self._scores([(*event.agent, event.id)])
        return CallOutcome.of(event, next((score[2:] for score in scores.values()), None))

    def scored(self, keys: Sequence[EventKey]) -> list[Scored]:
        """These events, in this order. One whose score was sealed before it is left out until it is sealed too."""
        events = self._history.events(keys)
        scores = self._scores([key for key, event in events.items() if not event.tool_status])
        findings = defaultdict(list)
        for sealed in self.about(list(events), [Judgement, ProbeReport, Hijack, HijackCleared]):
            record = sealed.record
            for event_id in record.event_ids if isinstance(record, ProbeReport) else [record.event_id]:
                findings[*record.agent, event_id].append(record)
        raised = {key: (score, effective_tier(tier, findings[key])) for key, (score, tier, *_) in scores.items()}
        for key in (key for key in events if key in findings and key not in scores):
            raised[key] = (None, effective_tier("unscored", findings[key]))
        calls = {key: score[2:] for key, score in scores.items()}
        return [
            Scored(events[key], CallOutcome.of(events[key], calls.get(key)), *raised.get(key, ()))
            for key in dict.fromkeys(keys)
            if key in events
        ]

    def _scores(self, keys: Sequence[EventKey]) -> dict[EventKey, Row]:
        sql = (
            f"SELECT tenant, agent_id, event_id, score, tier, {CALL_COLUMNS} FROM score_rows "
            f"WHERE (tenant, agent_id, event_id) IN {KEY_LIST}"
        )
        return {row[:3]: row[3:] for row in look_up(self._clickhouse, sql, keys)}


def _sealed(rows: Sequence[Row]) -> list[Sealed]:
    """Each finding once, though it may have been sealed twice."""
    found = (Sealed(cast(Finding, decode_header(record)), chain, seq) for record, chain, seq in rows)
    return list({(each.record.agent, each.record.kind, each.record.id): each for each in found}.values())
