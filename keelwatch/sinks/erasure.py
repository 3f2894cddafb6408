"""Which text has been erased, and removing it from ClickHouse.

No query here carries a user's id or any text, not even as a digest, because a server keeps its queries in a log.
"""

import contextlib
import json
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import product
from typing import Literal, NamedTuple, Self

from keelwatch.errors import UnavailableError
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import Agent, Interaction, Record
from keelwatch.records.plain import canonical
from keelwatch.records.upkeep import Erasure, Redaction
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.clickhouse.schema import feeds
from keelwatch.sinks.tables import AGENTS, KEY_LIST, KEYS, TENANT, EventKey, in_chunks, look_up, micros, whose

ErasureScope = Literal["event", "conversation", "user"]

_GONE_WITHIN, _PLACES_A_DELETION = 60.0, 200
# A server takes 128 KiB in one parameter, and slows a table down at 500 waiting deletions.
_CALLS_A_DELETION, _DELETIONS_AT_ONCE = 4_000, 100
_FEW_RECORDS = 200
_BOTH = "finding_rows WHERE kind IN ('erasure', 'redaction')"
IDS = "JSONExtract(record, 'ids', 'Array(String)')"
# In microseconds, since a forged row may hold a time that Python cannot.
BEFORE = "toUnixTimestamp64Micro(parseDateTime64BestEffortOrZero(JSONExtractString(record, 'before'), 6, 'UTC'))"
_ERASED = f"SELECT tenant, agent_id, arrayJoin({IDS}) FROM finding_rows WHERE kind = 'erasure'"
_REDACTED = "SELECT tenant, agent_id, ifNull(event_id, '') FROM finding_rows WHERE kind = 'redaction'"

_ID_FIELDS = {"event": ("id", "event_id"), "conversation": ("conversation_id",), "user": ("user_id",)}
_ID_NAMES = ("agent_id", "id", "event_id", "conversation_id", "user_id")
_ID_FIELD = re.compile(rf'"({"|".join(_ID_NAMES)})"\s*+:\s*+("(?:[^"\\]|\\.)*+"|-?\d++)')

ContentKey = tuple[str, str, str, str]
"""An event's key and its digest, which its duplicates share."""


class UnsealedRecord(NamedTuple):
    """A rejection that stands in for a record, and the event which that record is, or is about."""

    rejection: EventKey
    event: EventKey


@dataclass
class Tombstones:
    """What some sealed erasures and redactions cover. They are found through the table `tombstones`."""

    keys: set[Row] = field(default_factory=set)
    before: dict[Agent, datetime] = field(default_factory=dict)
    conversations: set[Row] = field(default_factory=set)
    """Each tenant, agent and conversation that had an erasure."""
    unfinished: set[Row] = field(default_factory=set)
    redactions: dict[ContentKey, list[Redaction]] = field(default_factory=dict)

    @classmethod
    def of(cls, clickhouse: ClickHouse, records: Collection[Record], keys: Keys) -> Self:
        """Enough to tell about these records. Only an erasure that the `keys` signed counts."""
        names, oldest = set[EventKey](), dict[Agent, int]()
        if len(records) > _FEW_RECORDS:
            # Most agents have had no erasure, and the engine is slow to parse many names.
            sql = f"SELECT DISTINCT tenant, agent_id FROM tombstones WHERE {AGENTS}"
            with_any = set(look_up(clickhouse, sql, {(record.tenant, record.agent_id) for record in records}))
            records = [record for record in records if (record.tenant, record.agent_id) in with_any]
        for record in records:
            agent, received = record.agent, micros(record.received)
            names.add(_text_key(record))
            if isinstance(record, Interaction) and record.conversation_id:
                names.add((*agent, record.conversation_id))
            oldest[agent] = min(received, oldest.get(agent, received))
        return cls.about(clickhouse, keys, names, oldest)

    @classmethod
    def about(cls, clickhouse: ClickHouse, keys: Keys, names: Iterable[Row], oldest: Mapping[Agent, int]) -> Self:
        """Those that name these events or conversations, or that reach what these agents sent at these `micros`."""
        sql = (
            "SELECT tenant, agent_id, name, before, chain, seq FROM tombstones "
            f"WHERE (tenant, agent_id, name) IN {KEY_LIST} AND (name != '' OR before > {{since:Int64}})"
        )
        wanted = [*names, *((*agent, "") for agent in oldest)]
        rows = look_up(clickhouse, sql, wanted, since=min(oldest.values(), default=0))
        found = {row[4:] for row in rows if row[2] or row[3] > oldest.get(Agent(*row[:2]), row[3])}
        tombstones = cls()
        for record in authentic.records(clickhouse, found, keys).values():
            tombstones._take(record)
        return tombstones

    def _take(self, record: Record) -> None:
        agent = record.agent
        if isinstance(record, Redaction):
            self.redactions.setdefault((*_text_key(record), record.digest), []).append(record)
        elif isinstance(record, Erasure):
            self.keys.update((*agent, erased) for erased in record.ids)
            self.conversations.update((*agent, name) for name in record.conversations)
            self.unfinished.update((*agent, name) for name in record.unfinished)
            if record.before:
                self.before[agent] = max(record.before, self.before.get(agent, record.before))

    def cover(self, record: Record) -> bool:
        return bool(self.keys or self.before) and self.reach(_text_key(record), record.received)

    def reach(self, key: EventKey, received: datetime) -> bool:
        before = self.before.get(Agent(*key[:2]))
        return key in self.keys or (before is not None and received < before)

    def supersede(self, record: Record) -> bool:
        """Whether a redaction has made a newer version of the record's text."""
        if not (self.redactions and isinstance(record, Interaction | Redaction)):
            return False
        removed = len(record.removed) if isinstance(record, Redaction) else 0
        return removed < self.most_removed((*_text_key(record), record.digest))

    def most_removed(self, content: ContentKey) -> int:
        """Each version of a text lacks more than the one before, so this tells the newest."""
        return max((len(redaction.removed) for redaction in self.redactions.get(content, ())), default=0)


def _text_key(record: Record) -> EventKey:
    return (record.tenant, record.agent_id, record.event_id if isinstance(record, Redaction) else record.id)


def find(clickhouse: ClickHouse, tenant: str, agent_id: str | None, scope: ErasureScope, value: str) -> list[EventKey]:
    """The events meant. A call that two ways reported is also found by the agent and the id of the second."""
    asked = {"tenant": tenant, "agent": agent_id or ""}
    theirs = whose(agent_id)
    if agent_id is not None:
        copies = f"SELECT agent_id, id FROM event_rows WHERE {TENANT} AND reported_as[1] = {{agent:String}}"
        theirs = f"{TENANT} AND (agent_id = {{agent:String}} OR (agent_id, id) IN ({copies}))"
    if scope == "user":
        sql = (
            "SELECT agent_id, id, JSONExtractString(details, 'user_id') AS user_id FROM texts "
            f"WHERE {theirs} AND user_id != ''"
        )
        rows = [row[:2] for row in clickhouse.stream(sql, {}, **asked) if row[2] == value]
    else:
        columns = ("id", "reported_as[2]") if scope == "event" else ("conversation_id",)
        named = " OR ".join(f"{column} = {{value:String}}" for column in columns)
        sql = f"SELECT DISTINCT agent_id, id FROM event_rows WHERE {theirs} AND ({named})"
        rows = clickhouse.rows(sql, value=value, **asked)
    return sorted({(tenant, agent, event_id) for agent, event_id in rows})


def find_rejected(
    clickhouse: ClickHouse, tenant: str, agent_id: str | None, scope: ErasureScope, value: str
) -> dict[EventKey, set[str]]:
    """Input that was set aside and that has this id, with the agents that each names."""
    sql = (
        "SELECT agent_id, id, details FROM texts WHERE (tenant, agent_id, id) IN "
        f"(SELECT tenant, agent_id, id FROM finding_rows WHERE {TENANT} AND kind = 'rejection')"
    )
    # A record from the log holds its details as JSON within JSON.
    spellings = canonical(value), canonical(canonical(value))[1:-1]
    found = {}
    for filed_under, rejection_id, stored in clickhouse.stream(sql, {}, tenant=tenant):
        details = json.loads(stored)
        kept = details.get("input", "")
        shown = _ids_in(kept) | {name: {given} for name, given in details.get("about", {}).items()}
        agents = shown.get("agent_id", set())
        named = any(value in shown.get(name, ()) for name in _ID_FIELDS[scope])
        # A user's id means the same wherever it stands. A short id of an event may be anything, in another field.
        quoted = (scope == "user" or not shown) and any(spelling in kept for spelling in spellings)
        if (named or quoted) and (scope == "user" or not (agent_id and agents) or agent_id in agents):
            found[tenant, filed_under, rejection_id] = agents
    return found


def find_unsealed(clickhouse: ClickHouse, tenant: str) -> list[UnsealedRecord]:
    """The records of the log that could not be sealed, and whose bytes a rejection holds in their place."""
    sql = (
        "SELECT agent_id, id, JSONExtractString(details, 'input') FROM texts WHERE (tenant, agent_id, id) IN "
        f"(SELECT tenant, agent_id, id FROM finding_rows WHERE {TENANT} AND kind = 'rejection' "
        "AND JSONExtractString(record, 'source') = 'log')"
    )
    found = []
    for filed_under, rejection_id, kept in clickhouse.stream(sql, {}, tenant=tenant):
        shown = _ids_in(kept.partition("\n")[0])
        event_ids = shown.get("event_id" if "event_id" in shown else "id", ())
        for agent_id, event_id in product(shown.get("agent_id", ()), event_ids):
            found.append(UnsealedRecord((tenant, filed_under, rejection_id), (tenant, agent_id, event_id)))
    return found


def _ids_in(kept: str) -> dict[str, set[str]]:
    """By field. Of input that is broken or was cut short, whatever looks like such a field, at any depth."""
    pairs: list[tuple[str, object]] = []
    try:
        pairs += json.loads(kept).items()
    except (ValueError, RecursionError, AttributeError):
        for name, literal in _ID_FIELD.findall(kept):
            with contextlib.suppress(ValueError):
                pairs.append((name, json.loads(literal)))
    shown = defaultdict(set)
    for name, given in pairs:
        if name in _ID_NAMES and isinstance(given, str | int) and (text := str(given).strip()):
            shown[name].add(text)
    return dict(shown)


def agents_with_text_before(clickhouse: ClickHouse, before: datetime) -> list[Agent]:
    sql = "SELECT DISTINCT tenant, agent_id FROM texts WHERE received < fromUnixTimestamp64Micro({before:Int64})"
    return [Agent(*row) for row in clickhouse.rows(sql, before=micros(before))]


def redacted_twice(clickhouse: ClickHouse) -> list[EventKey]:
    """Events with two redactions of which neither holds the other: they were made at the same time."""
    return clickhouse.rows(
        "SELECT tenant, agent_id, ifNull(event_id, '') FROM (SELECT *, JSONExtract(record, 'removed', 'Array(String)') "
        "AS paths FROM finding_rows WHERE kind = 'redaction') "
        "GROUP BY tenant, agent_id, event_id, JSONExtractString(record, 'digest') "
        "HAVING uniqExactArray(paths) > max(length(paths))"
    )


def remove_erased(clickhouse: ClickHouse, keys: Keys) -> bool:
    """Deletes whatever a sealed erasure or redaction covers and is still there, and says whether there was any."""
    if not clickhouse.rows(f"SELECT 1 FROM {_BOTH} LIMIT 1"):
        return False
    # So that a damaged index spares no text.
    clickhouse.command(f"INSERT INTO tombstones {missing_tombstones()}")
    deletions = [deletion for table in ("texts", "call_rows") for deletion in _covered(clickhouse, keys, table)]
    deletions += _superseded(clickhouse, keys)
    # Each erasure leaves a snapshot without what it erased, so every earlier one has to go. They are named one by
    # one, since another may be sealed before the deletion.
    stale = clickhouse.rows(
        "SELECT tenant, agent_id, earlier FROM (SELECT tenant, agent_id, groupUniqArray(id) AS ids, "
        "argMax(id, (received, seq)) AS latest FROM snapshots "
        f"WHERE (tenant, agent_id) IN (SELECT tenant, agent_id FROM {_BOTH}) GROUP BY tenant, agent_id) "
        "ARRAY JOIN ids AS earlier WHERE earlier != latest"
    )
    deletions += [("snapshots", KEYS, some) for some in in_chunks(stale)]
    removed = False
    for table, condition, named in deletions:
        if clickhouse.rows(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", keys=named):
            clickhouse.command(f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2", keys=named)
            removed = True
    return _remove_unowned_terms(clickhouse) or removed


def remove_superseded(clickhouse: ClickHouse, keys: Keys, events: Iterable[EventKey]) -> None:
    """Begins to delete the versions of these events' texts that a redaction has replaced, and does not wait."""
    for some in in_chunks(events):
        for table, condition, named in _superseded(clickhouse, keys, some):
            clickhouse.command(f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 0", keys=named)


def missing_tombstones() -> str:
    """A query for the rows that the table `tombstones` ought to have, and lacks."""
    return f"SELECT * FROM ({feeds()['tombstones']}) EXCEPT SELECT * FROM tombstones"


def _remove_unowned_terms(clickhouse: ClickHouse) -> bool:
    """Deletes the index terms of calls that are gone. They are listed, as chDB 26.12 runs no subquery in a deletion."""
    calls = clickhouse.rows("SELECT DISTINCT call FROM call_terms WHERE call NOT IN (SELECT call FROM call_rows)")
    if not calls:
        return False
    # A deletion with a subquery that 0.1.0 began there would hold up all later ones, for good.
    stuck = "database = currentDatabase() AND table = 'call_terms' AND NOT is_done AND command LIKE '%SELECT%'"
    if clickhouse.rows(f"SELECT 1 FROM system.mutations WHERE {stuck}"):
        clickhouse.command(f"KILL MUTATION WHERE {stuck}")
    starts = range(0, len(calls), _CALLS_A_DELETION)
    for number, start in enumerate(starts, 1):
        # Deletions that wait together take one pass over the table.
        wait = 2 if number == len(starts) or number % _DELETIONS_AT_ONCE == 0 else 0
        clickhouse.command(
            f"ALTER TABLE call_terms DELETE WHERE call IN {{calls:Array(UInt64)}} SETTINGS mutations_sync = {wait}",
            calls=[call for (call,) in calls[start : start + _CALLS_A_DELETION]],
        )
    return True


def _covered(clickhouse: ClickHouse, keys: Keys, table: str) -> Iterator[tuple[str, str, object]]:
    """The rows that people query say where to look, and only the signed entries say what goes."""
    named = clickhouse.rows(
        f"SELECT DISTINCT tenant, agent_id, id FROM {table} WHERE (tenant, agent_id, id) IN ({_ERASED})"
    )
    oldest = clickhouse.rows(
        f"SELECT tenant, agent_id, toUnixTimestamp64Micro(min(received)) FROM {table} "
        "WHERE (tenant, agent_id) IN "
        f"(SELECT tenant, agent_id FROM {_BOTH} AND {BEFORE} != 0) GROUP BY ALL"
    )
    erased = Tombstones.about(clickhouse, keys, named, {Agent(*row[:2]): row[2] for row in oldest})
    yield from ((table, KEYS, some) for some in in_chunks(erased.keys.intersection(named)))
    by_time = defaultdict(list)
    for agent, before in erased.before.items():
        by_time[micros(before)].append(agent)
    for before_micros, agents in by_time.items():
        old = f"{AGENTS} AND received < fromUnixTimestamp64Micro({before_micros})"
        yield from ((table, old, some) for some in in_chunks(agents))


def _superseded(clickhouse: ClickHouse, keys: Keys, events: Sequence[Row] = ()) -> Iterator[tuple[str, str, object]]:
    """Of these events, or else of all."""
    which = KEYS if events else f"(tenant, agent_id, id) IN ({_REDACTED})"
    versions = clickhouse.rows(
        "SELECT tenant, agent_id, id, groupUniqArray((chain, seq, removed)) FROM texts "
        f"WHERE {which} GROUP BY ALL HAVING min(removed) < max(removed)",
        keys=events,
    )
    newest = Tombstones.about(clickhouse, keys, (row[:3] for row in versions), {})
    sealed = authentic.records(clickhouse, (version[:2] for row in versions for version in row[3]), keys)
    old = [
        (*row[:3], chain, seq, removed)
        for row in versions
        for chain, seq, removed in row[3]
        if isinstance(event := sealed.get((chain, seq)), Interaction)
        and removed < newest.most_removed((*_text_key(event), event.digest))
    ]
    kinds = "Array(Tuple(String, String, String, String, UInt64, UInt32))"
    condition = f"(tenant, agent_id, id, chain, seq, removed) IN {{keys:{kinds}}}"
    for start in range(0, len(old), _PLACES_A_DELETION):
        yield "texts", condition, old[start : start + _PLACES_A_DELETION]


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
