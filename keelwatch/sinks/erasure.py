"""Which text has been erased, and removing it from ClickHouse."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Self

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent, Record
from keelwatch.records.plain import canonical
from keelwatch.sinks.clickhouse import ClickHouse, Row
from keelwatch.sinks.history import KEY_LIST, whose
from keelwatch.sinks.tables import AGENTS, KEYS, EventKey, in_chunks, micros

Scope = Literal["event", "conversation", "user"]

_GONE_WITHIN = 60.0
_ERASURES = "FROM finding_rows WHERE kind = 'erasure'"
ERASED = (
    "SELECT tenant, agent_id, erased FROM (SELECT tenant, agent_id, "
    f"arrayJoin(JSONExtract(record, 'ids', 'Array(String)')) AS erased {_ERASURES})"
)
EXPIRED = (
    "SELECT tenant, agent_id, max(parseDateTime64BestEffortOrNull(JSONExtractString(record, 'before'), 6, 'UTC')) "
    f"AS before {_ERASURES} GROUP BY ALL"
)


@dataclass
class Tombstones:
    """What the sealed erasures cover."""

    keys: set[Row] = field(default_factory=set)
    before: dict[Agent, datetime] = field(default_factory=dict)

    @classmethod
    def of(cls, clickhouse: ClickHouse, records: Collection[Record] | None = None) -> Self:
        """All of them, or just enough to tell about these records."""
        erased = {Agent(tenant, agent_id): before for tenant, agent_id, before in clickhouse.rows(EXPIRED)}
        if records is None:
            keys = clickhouse.rows(ERASED)
        else:
            asked = in_chunks((*record.agent, record.id) for record in records if record.agent in erased)
            sql = f"{ERASED} WHERE (tenant, agent_id, erased) IN {KEY_LIST}"
            keys = [row for some in asked for row in clickhouse.rows(sql, keys=some)]
        return cls(set(keys), {agent: before for agent, before in erased.items() if before})

    def cover(self, record: Record) -> bool:
        if (record.tenant, record.agent_id, record.id) in self.keys:
            return True
        before = self.before.get(record.agent) if self.before else None
        return before is not None and record.received < before


def find(clickhouse: ClickHouse, tenant: str, agent_id: str | None, scope: Scope, value: str) -> list[EventKey]:
    """The events meant, and input that was set aside which names the same id."""
    where = whose(agent_id)
    events = {
        "event": f"event_rows WHERE {where} AND id = {{value:String}}",
        "conversation": f"event_rows WHERE {where} AND conversation_id = {{value:String}}",
        "user": f"texts WHERE {where} AND JSONExtractString(details, 'user_id') = {{value:String}}",
    }[scope]
    rows = clickhouse.rows(
        f"SELECT tenant, agent_id, id FROM {events} UNION DISTINCT SELECT tenant, agent_id, id FROM texts "
        "WHERE tenant = {tenant:String} AND agent_id = '' "
        "AND (position(JSONExtractString(details, 'input'), {quoted:String}) > 0 "
        "OR JSONExtractString(details, 'about', {field:String}) = {value:String})",
        tenant=tenant,
        agent=agent_id or "",
        value=value,
        field="id" if scope == "event" else f"{scope}_id",
        quoted=canonical(value),
    )
    return sorted((row[0], row[1], row[2]) for row in rows)


def agents_with_text_before(clickhouse: ClickHouse, before: datetime) -> list[Agent]:
    sql = "SELECT DISTINCT tenant, agent_id FROM texts WHERE received < fromUnixTimestamp64Micro({before:Int64})"
    return [Agent(*row) for row in clickhouse.rows(sql, before=micros(before))]


def remove_erased(clickhouse: ClickHouse) -> bool:
    """Deletes whatever an erasure covers and is still there, and says whether there was any."""
    by_time = defaultdict(list)
    for agent, before in Tombstones.of(clickhouse, ()).before.items():
        by_time[micros(before)].append(agent)
    deletions: list[tuple[str, str, object]] = []
    for table in ("texts", "call_rows"):
        sql = f"SELECT DISTINCT tenant, agent_id, id FROM {table} WHERE (tenant, agent_id, id) IN ({ERASED})"
        deletions += [(table, KEYS, some) for some in in_chunks(clickhouse.rows(sql))]
        for before_micros, agents in by_time.items():
            old = f"{AGENTS} AND received < fromUnixTimestamp64Micro({before_micros})"
            deletions += [(table, old, some) for some in in_chunks(agents)]
    if clickhouse.rows(f"SELECT 1 {_ERASURES} LIMIT 1"):
        deletions.append(("call_terms", f"call NOT IN (SELECT call FROM `{clickhouse.database}`.call_rows)", None))
    # Each erasure leaves a snapshot without what it erased, so every earlier one has to go. They are named one by
    # one, since another may be sealed before the deletion.
    stale = clickhouse.rows(
        "SELECT tenant, agent_id, earlier FROM (SELECT tenant, agent_id, groupUniqArray(id) AS ids, "
        "argMax(id, (received, seq)) AS latest FROM snapshots "
        f"WHERE (tenant, agent_id) IN (SELECT tenant, agent_id {_ERASURES}) GROUP BY tenant, agent_id) "
        "ARRAY JOIN ids AS earlier WHERE earlier != latest"
    )
    deletions += [("snapshots", KEYS, some) for some in in_chunks(stale)]
    removed = False
    for table, condition, keys in deletions:
        if clickhouse.rows(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", keys=keys):
            clickhouse.command(f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2", keys=keys)
            removed = True
    return removed


def wait_until_gone(clickhouse: ClickHouse) -> None:
    """A deletion writes new parts. The text is on disk until the old ones, and any that were damaged, are dropped."""
    ours = "database = currentDatabase() AND table IN ('texts', 'snapshots', 'call_rows', 'call_terms')"
    for table, part in clickhouse.rows(f"SELECT table, name FROM system.detached_parts WHERE {ours} AND reason != ''"):
        clickhouse.command(f"ALTER TABLE {table} DROP DETACHED PART '{part}' SETTINGS allow_drop_detached = 1")
    sql = f"SELECT name FROM system.parts WHERE {ours} AND NOT active"
    old, deadline = set(clickhouse.rows(sql)), time.monotonic() + _GONE_WITHIN
    while old := old & set(clickhouse.rows(sql)):
        if time.monotonic() > deadline:
            raise UnavailableError("the text is deleted, but ClickHouse has not yet dropped the files that held it")
        time.sleep(0.2)
