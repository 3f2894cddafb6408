"""The questions that are asked of the sealed history by conversation."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from keelwatch.sinks.clickhouse import ClickHouse
from keelwatch.sinks.history import KEY_LIST, whose
from keelwatch.sinks.tables import KEYS, EventKey, in_chunks, micros

ConversationKey = tuple[str, str, str]
"""A tenant, an agent's id and a conversation's id."""

_KEY = "(tenant, agent_id, ifNull(conversation_id, ''))"


def events_between(
    clickhouse: ClickHouse, chain: str, after: Mapping[ConversationKey, int], before: int, *, since: datetime, last: int
) -> list[EventKey]:
    """Each conversation's last events between two offsets, oldest first. After -1, those of earlier chains too."""
    found: list[EventKey] = []
    new = {key for key, offset in after.items() if offset < 0}
    # Apart, so that one new conversation does not make the others be read from their start.
    for keys in (*in_chunks(new), *in_chunks(after.keys() - new)):
        offsets = [after[tenant, agent_id, name] for tenant, agent_id, name in keys]
        rows = clickhouse.rows(
            "SELECT tenant, agent_id, id FROM event_rows PREWHERE received > fromUnixTimestamp64Micro({since:Int64}) "
            "AND if(chain = {chain:String}, offset > {least:Int64} AND offset < {before:UInt64}, {least:Int64} < 0) "
            f"AND {_KEY} IN {KEY_LIST} WHERE copy = 'first' AND purpose != 'probe' "
            f"AND offset > arrayElement({{after:Array(Int64)}}, indexOf({KEY_LIST}, {_KEY})) "
            "ORDER BY chain = {chain:String} DESC, seq DESC LIMIT {last:UInt32} BY tenant, agent_id, conversation_id",
            keys=keys,
            after=offsets,
            least=min(offsets),
            chain=chain,
            before=before,
            since=micros(since),
            last=last,
        )
        found += [(tenant, agent_id, event_id) for tenant, agent_id, event_id in reversed(rows)]
    return list(dict.fromkeys(found))


def findings_that_may_quote(clickhouse: ClickHouse, events: Sequence[EventKey]) -> set[EventKey]:
    """A certificate quotes its event. A doubt about a result may quote any event of the conversation."""
    sql = (
        "SELECT tenant, agent_id, id FROM finding_rows WHERE kind IN ('certificate', 'suspect_result') "
        f"AND (tenant, agent_id, ifNull(event_id, '')) IN {KEY_LIST} UNION ALL "
        "SELECT tenant, agent_id, id FROM finding_rows WHERE kind = 'suspect_result' "
        "AND (tenant, agent_id, ifNull(event_id, '')) IN (SELECT tenant, agent_id, id FROM event_rows "
        f"WHERE {_KEY} IN (SELECT {_KEY} FROM event_rows WHERE {KEYS} AND conversation_id IS NOT NULL))"
    )
    return {(row[0], row[1], row[2]) for keys in in_chunks(events) for row in clickhouse.rows(sql, keys=keys)}


def events_of(
    clickhouse: ClickHouse, tenant: str, agent_id: str | None, conversation_id: str, most: int
) -> list[tuple[str, str]]:
    """The agent and id of each event in a conversation, in which several agents may take part."""
    rows = clickhouse.rows(
        f"SELECT DISTINCT agent_id, id FROM event_rows WHERE {whose(agent_id)} "
        "AND conversation_id = {conversation:String} AND copy = 'first' LIMIT {most:UInt32}",
        tenant=tenant,
        agent=agent_id or "",
        conversation=conversation_id,
        most=most,
    )
    return [(agent, event_id) for agent, event_id in rows]
