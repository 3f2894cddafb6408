"""The questions that are asked of the sealed history by conversation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from keelwatch.provenance.conversation_ids import DERIVED_PATTERN
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.transcript import Transcript
from keelwatch.records.base import Interaction, Text
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import (
    KEY_LIST,
    KEYS,
    TENANT,
    EventKey,
    in_chunks,
    look_up,
    micros,
    whose,
)

ConversationKey = tuple[str, str, str]
"""A tenant, an agent's id and a conversation's id."""

# As the projection `by_conversation` spells it, or a query would read all of an agent's events.
_NAME = "ifNull(conversation_id, '')"
_KEY = f"(tenant, agent_id, {_NAME})"
_GIVEN = f"{_NAME} != '' AND NOT match({_NAME}, {{derived:String}})"


def events_between(
    clickhouse: ClickHouse, chain: str, spans: Mapping[ConversationKey, tuple[int, int]], *, since: datetime, last: int
) -> list[EventKey]:
    """Each conversation's last events between its two offsets, oldest first. After -1, those of earlier chains too.

    The id "" stands for all the events whose app named no conversation.
    """
    found: list[EventKey] = []
    # Apart, so that one new conversation does not make the others be read from their start.
    groups = defaultdict(list)
    for key, (offset, _) in spans.items():
        groups[offset < 0, _KEY if key[2] else "(tenant, agent_id, '')"].append(key)
    for column, keys in ((column, keys) for (_, column), group in groups.items() for keys in in_chunks(group)):
        after, before = zip(*(spans[tenant, agent_id, name] for tenant, agent_id, name in keys), strict=True)
        rows = clickhouse.rows(
            "SELECT tenant, agent_id, id FROM event_rows WHERE received > fromUnixTimestamp64Micro({since:Int64}) "
            "AND (chain = {chain:String} AND offset > {least:Int64} AND offset < {most:UInt64} "
            "OR chain != {chain:String} AND {least:Int64} < 0) "
            f"AND {column} IN {KEY_LIST} AND copy = 'first' AND purpose NOT IN ('probe', 'unapproved') "
            + ("" if column == _KEY else f"AND NOT ({_GIVEN}) ")
            + f"AND offset > arrayElement({{after:Array(Int64)}}, indexOf({KEY_LIST}, {column}) AS place) "
            "AND (chain != {chain:String} OR offset < arrayElement({before:Array(UInt64)}, place)) "
            f"ORDER BY chain = {{chain:String}} DESC, seq DESC LIMIT {{last:UInt32}} BY {column}",
            derived=DERIVED_PATTERN,
            keys=keys,
            after=[*after],
            before=[*before],
            least=min(after),
            most=max(before),
            chain=chain,
            since=micros(since),
            last=last,
        )
        found += reversed(rows)
    return list(dict.fromkeys(found))


def events_before(clickhouse: ClickHouse, event: Interaction, *, last: int) -> list[EventKey]:
    """Its agent's last events in its conversation and environment that came before it, oldest first."""
    ours = f"{_KEY} IN {KEY_LIST} AND copy = 'first'"
    sql = (
        f"SELECT tenant, agent_id, id FROM event_rows WHERE {ours} AND purpose NOT IN ('probe', 'unapproved') "
        "AND ifNull(environment, '') = {environment:String} AND (received, seq) < "
        f"(SELECT min((received, seq)) FROM event_rows WHERE {ours} AND id = {{id:String}}) "
        "ORDER BY received DESC, seq DESC LIMIT {last:UInt32}"
    )
    keys = [(*event.agent, event.conversation_id or "")]
    return clickhouse.rows(sql, keys=keys, environment=event.environment or "", id=event.id, last=last)[::-1]


def findings_that_may_quote(clickhouse: ClickHouse, events: Sequence[EventKey]) -> set[EventKey]:
    """A certificate or a release quotes its event. A doubt about a result may quote any that the app tied to it."""
    sql = (
        "SELECT tenant, agent_id, id FROM finding_rows WHERE kind IN ('certificate', 'suspect_result', 'release') "
        f"AND (tenant, agent_id, ifNull(event_id, '')) IN {KEY_LIST} UNION ALL "
        "SELECT tenant, agent_id, id FROM finding_rows WHERE kind = 'suspect_result' "
        "AND (tenant, agent_id, ifNull(event_id, '')) IN (SELECT tenant, agent_id, id FROM event_rows "
        f"WHERE {_KEY} IN (SELECT {_KEY} FROM event_rows WHERE {KEYS} AND {_GIVEN}))"
    )
    return set(look_up(clickhouse, sql, events, derived=DERIVED_PATTERN)) | hijacks_that_quote(clickhouse, events)


def hijacks_that_quote(clickhouse: ClickHouse, events: Iterable[EventKey]) -> set[EventKey]:
    """Those with a call or a passage from one of these events."""
    sql = (
        "SELECT tenant, agent_id, id FROM finding_rows WHERE kind = 'hijack' AND (tenant, agent_id, arrayJoin("
        f"arrayPushBack(JSONExtract(record, 'quotes', 'Array(String)'), ifNull(event_id, '')))) IN {KEY_LIST}"
    )
    return set(look_up(clickhouse, sql, events))


def hijacks_across(clickhouse: ClickHouse, time: datetime) -> list[EventKey]:
    """Those from this time on that still hold a passage from before it."""
    sql = (
        "SELECT DISTINCT tenant, agent_id, id FROM texts WHERE (tenant, agent_id, id) IN (SELECT tenant, agent_id, id "
        "FROM finding_rows WHERE kind = 'hijack' AND received >= fromUnixTimestamp64Micro({time:Int64}) AND "
        "parseDateTime64BestEffortOrNull(JSONExtractString(record, 'quotes_since'), 6, 'UTC') "
        "< fromUnixTimestamp64Micro({time:Int64})) ORDER BY id"
    )
    return clickhouse.rows(sql, time=micros(time))


def verdicts_that_may_quote(clickhouse: ClickHouse, events: Iterable[EventKey]) -> set[EventKey]:
    """Those for which the judge read any of these events."""
    sql = (
        "SELECT DISTINCT tenant, agent_id, id FROM finding_rows ARRAY JOIN "
        "arrayPushBack(JSONExtract(record, 'context_ids', 'Array(String)'), ifNull(event_id, '')) AS about "
        f"WHERE kind = 'verdict' AND (tenant, agent_id) IN arrayMap(k -> (k.1, k.2), {KEY_LIST}) "
        f"AND (tenant, agent_id, about) IN {KEY_LIST}"
    )
    return set(look_up(clickhouse, sql, events))


def events_in(clickhouse: ClickHouse, tenant: str, names: Iterable[str], *, last: int = 2**31) -> set[EventKey]:
    """The last events of each of the conversations with these ids, whichever agent's."""
    sql = (
        f"SELECT tenant, agent_id, id FROM event_rows WHERE (tenant, {_NAME}) IN {{keys:Array(Tuple(String, String))}} "
        "ORDER BY received DESC, seq DESC LIMIT {last:UInt32} BY conversation_id"
    )
    return set(look_up(clickhouse, sql, ((tenant, name) for name in names), last=last))


class EventOutline(NamedTuple):
    """What is known of an event without its text."""

    agent_id: str
    id: str
    conversation_id: str
    arrival: tuple[datetime, int]
    time: datetime
    called_tools: bool
    """The model asked for a tool in it."""


def outlines(clickhouse: ClickHouse, events: Iterable[EventKey]) -> Iterator[EventOutline]:
    """Of each copy of these events whose app named its conversation."""
    sql = (
        "SELECT agent_id, id, conversation_id, received, seq, time, notEmpty(tools) AND tool_status IS NULL "
        f"FROM event_rows WHERE {KEYS} AND {_GIVEN}"
    )
    for agent_id, event_id, name, received, seq, time, called in look_up(
        clickhouse, sql, events, derived=DERIVED_PATTERN
    ):
        yield EventOutline(agent_id, event_id, name, (received, seq), time, bool(called))


def texts_since(
    clickhouse: ClickHouse, tenant: str, since: datetime
) -> Iterator[tuple[EventKey, tuple[datetime, int], Text]]:
    """Every event's text, with its arrival and number. The caller searches them, so no query holds what it seeks."""
    sql = (
        f"SELECT agent_id, id, received, seq, request, response, details FROM texts WHERE {TENANT} "
        "AND startsWith(chain, 'events/') AND received >= fromUnixTimestamp64Micro({since:Int64}) "
        "SETTINGS max_block_size = 1024, max_threads = 1"
    )
    for agent_id, event_id, received, seq, *said in clickhouse.stream(sql, {}, tenant=tenant, since=micros(since)):
        text = Text(salt="", request=said[0], response=said[1], details=said[2])
        yield (tenant, agent_id, event_id), (received, seq), text


def unrelated_agents(clickhouse: ClickHouse, events: Sequence[EventKey]) -> bool:
    """Whether these events may be of several conversations: not all their agents share a user, or a line of descent."""
    sql = (
        f"SELECT DISTINCT agent_id, 'agent', ifNull(parent_id, agent_id) FROM event_rows WHERE {KEYS} UNION ALL "
        f"SELECT DISTINCT agent_id, 'user', JSONExtractString(details, 'user_id') FROM texts WHERE {KEYS}"
    )
    ties: dict[str, set[tuple[str, str]]] = {agent_id: {("agent", agent_id)} for _, agent_id, _ in events}
    for agent_id, kind, name in look_up(clickhouse, sql, events):
        ties[agent_id].update([(kind, name)] if name else [])
    _, reached = ties.popitem()
    while joined := [agent_id for agent_id, theirs in ties.items() if not theirs.isdisjoint(reached)]:
        reached.update(*(ties.pop(agent_id) for agent_id in joined))
    return bool(ties)


def transcripts(clickhouse: ClickHouse, keys: Keys, events: Iterable[EventKey]) -> Iterator[Transcript]:
    """Of each of these events that still has its text, once however often it was sent."""
    seen = set()
    for _, event in authentic.events(clickhouse, events, keys):
        if event.text and (key := (*event.agent, event.id)) not in seen:
            seen.add(key)
            yield Transcript.of(event.text)


def events_of(
    clickhouse: ClickHouse, tenant: str, agent_id: str | None, conversation_id: str, most: int
) -> list[tuple[str, str]]:
    """The agent and id of each event in a conversation, in which several agents may take part."""
    sql = (
        f"SELECT DISTINCT agent_id, id FROM event_rows WHERE {whose(agent_id)} "
        f"AND {_NAME} = {{conversation:String}} AND copy = 'first' LIMIT {{most:UInt32}}"
    )
    return clickhouse.rows(sql, tenant=tenant, agent=agent_id or "", conversation=conversation_id, most=most)
