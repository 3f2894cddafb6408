"""The index of tool calls in ClickHouse: a row for each call, and a row for each of its terms."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from keelwatch.provenance.keys import Key
from keelwatch.queries.paging import Page, PageCursor, SortOrder
from keelwatch.recall.terms import FULL_WEIGHT, Term, result_of, terms_of, value_of
from keelwatch.records.base import Interaction, Text
from keelwatch.records.plain import canonical
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.tables import TENANT, EventKey, micros

_CALLS = "call IN {calls:Array(UInt64)}"
_TERMS = "term IN {terms:Array(UInt32)}"
_ARRIVED = "toUnixTimestamp64Micro(received)"
_TERM_COLUMNS = ("tenant", "term", "call", "weight", "received")
_LINKING_ENTITIES = 16
_OWN_BITS = 40
# A question takes less time than sharing it among threads would.
_SMALL = "SETTINGS max_threads = 1, use_query_condition_cache = 0, use_index_for_in_with_subqueries_max_values = 2000"
_LATEST_FIRST = SortOrder({"toUnixTimestamp64Micro(time)": "Int64", "offset": "UInt64", "call": "UInt64"})


class IndexedCall(NamedTuple):
    """A tool call's row in the index, which holds none of its text."""

    call: int
    agent_id: str
    id: str
    conversation_id: str
    tool: str
    status: str
    time: datetime
    offset: int
    commitment: str
    entities: list[int]


class CallFilter(NamedTuple):
    """The calls that a question is about."""

    tenant: str
    agent_id: str | None = None
    conversation_id: str | None = None
    tool: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def condition(self) -> str:
        equal = " AND ".join(f"{name} = {{{name}:String}}" for name in self.given)
        return f"{equal} AND {_beside(_start_of(self.conversation_id))}" if self.conversation_id else equal

    @property
    def condition_on_terms(self) -> str:
        """A tool's calls are read faster from its term than from the calls' own rows."""
        if self.agent_id or self.conversation_id:
            return f"{TENANT} AND call IN (SELECT call FROM call_rows WHERE {self.condition})"
        if self.tool:
            term = Term("tool", self.tool).number
            return f"{TENANT} AND call IN (SELECT call FROM call_terms WHERE {TENANT} AND term = {term:d})"
        return TENANT


ROW_COLUMNS = ("tenant", "received", *IndexedCall._fields)
TERMS_DIGEST = (
    "lower(hex(SHA256(concat(toString(toUInt32(min(received))), ' ', toString(toUInt32(max(received))), ' ', "
    "arrayStringConcat(arrayCompact(arraySort(groupArray(toUInt64(term) * 256 + weight))), ' ')))))"
)
"""Of a call's rows in call_terms, as `indexed` makes it."""


def call_number(event: EventKey, conversation_id: str | None) -> int:
    return _start_of(conversation_id or event[2]) | _hashed(repr(event), _OWN_BITS)


def indexed(offset: int, event: Interaction) -> tuple[Row, dict[int, int], str]:
    """A call's row in ROW_COLUMNS, its terms with their weights, and their digest."""
    text, received = event.text or Text(), micros(event.received)
    weights, entities = terms_of(event.tools[0], event.conversation_id, value_of(text.request), result_of(text))
    call = call_number((*event.agent, event.id), event.conversation_id)
    about = (event.agent_id, event.id, event.conversation_id or "", event.tools[0], event.tool_status)
    place = (micros(event.time), offset, event.commitment)
    numbers = [received // 10**6] * 2 + sorted([term * 256 + weight for term, weight in weights.items()])
    digest = hashlib.sha256(" ".join(map(str, numbers)).encode()).hexdigest()
    return (event.tenant, received, call, *about, *place, entities[:_LINKING_ENTITIES]), weights, digest


def signed_part(row: Sequence[object], terms_digest: str) -> bytes:
    return canonical(["keelwatch call", *row, terms_digest]).encode()


class CallIndex:
    """Writes and queries the index of tool calls."""

    def __init__(self, clickhouse: ClickHouse, until: int | None = None) -> None:
        """With `until`, it ranks only the calls that had arrived by that microsecond of Unix time."""
        self._clickhouse = clickhouse
        self._rows_so_far = self._terms_so_far = ""
        if until is not None:
            self._rows_so_far = f" AND {_ARRIVED} <= {until:d}"
            # A term has only the second of its call.
            second = until // 10**6
            in_last = (
                f"SELECT call FROM call_rows WHERE {TENANT} AND {_ARRIVED} BETWEEN {second * 10**6:d} AND {until:d}"
            )
            self._terms_so_far = f" AND (toUnixTimestamp(received) < {second:d} OR call IN ({in_last}))"

    def add(self, calls: Sequence[tuple[int, Interaction]], key: Key | None = None) -> None:
        """Each call with its offset in the log. Adding one again changes no answer.

        A call that the chain `key` has not signed takes as long to verify as it took to index.
        """
        rows: list[Row] = []
        columns: list[list[object]] = [[] for _ in _TERM_COLUMNS]
        tenants, terms, owners, amounts, seconds = columns
        for offset, event in calls:
            row, weights, digest = indexed(offset, event)
            rows.append((*row, f"{key.id} {key.sign(signed_part(row, digest))}" if key else ""))
            (tenant, received, call), count = row[:3], len(weights)
            tenants += [tenant] * count
            terms += weights
            owners += [call] * count
            amounts += weights.values()
            seconds += [received // 10**6] * count
        if not rows:
            return
        # The calls go first, because an erasure deletes the terms that have no call.
        self._clickhouse.insert("call_rows", (*ROW_COLUMNS, "mac"), rows)
        self._clickhouse.insert_columns("call_terms", _TERM_COLUMNS, columns)

    def frequencies(self, tenant: str, terms: Collection[int]) -> dict[int, int]:
        """In how many of the tenant's calls each term stands, if in any."""
        sql = f"SELECT term, count() FROM call_terms WHERE {TENANT} AND {_TERMS}{self._terms_so_far} GROUP BY term"
        return dict(self._rows(sql, tenant=tenant, terms=list(terms)))

    def size(self, tenant: str) -> int:
        return int(self._rows(f"SELECT count() FROM call_rows WHERE {TENANT}{self._rows_so_far}", tenant=tenant)[0][0])

    def last_arrival(self, tenant: str) -> int:
        """Of the calls that are indexed, in microseconds of Unix time."""
        return int(self._rows(f"SELECT max({_ARRIVED}) FROM call_rows WHERE {TENANT}", tenant=tenant)[0][0])

    def best(self, among: CallFilter, terms: Mapping[int, tuple[int, float]], limit: int) -> dict[int, float]:
        """Each term has a group and a worth. A call scores the sum, over the groups, of its best term in each."""
        groups = {group for group, _ in terms.values()}
        score = " + ".join(f"maxIf(worth, part = {group:d})" for group in groups)
        # In whole numbers, a weight times a worth fits two bytes, which halves the time of the grouping.
        step = max(worth for _, worth in terms.values()) / FULL_WEIGHT
        rows = self._rows(
            f"SELECT call, {score} AS score FROM (SELECT call, received, "
            "transform(term, {terms:Array(UInt32)}, {groups:Array(UInt16)}, 0) AS part, "
            "weight * transform(term, {terms:Array(UInt32)}, {worths:Array(UInt8)}, 0) AS worth "
            f"FROM call_terms WHERE {_TERMS} AND {among.condition_on_terms}{self._terms_so_far}) "
            "GROUP BY call HAVING score > 0 ORDER BY score DESC, any(received) DESC, call LIMIT {limit:UInt32}",
            terms=list(terms),
            groups=[group for group, _ in terms.values()],
            worths=[round(worth / step) for _, worth in terms.values()],
            limit=limit,
            **among.given,
        )
        return {call: score * step / FULL_WEIGHT for call, score in rows}

    def latest(self, among: CallFilter, cursor: PageCursor | None, size: int) -> Page[IndexedCall]:
        source = f"call_rows WHERE {among.condition}"
        page = _LATEST_FIRST.page(self._clickhouse, "call", source, cursor, size, **among.given)
        return page.holding(self.calls(among, [call for (call,) in page.rows]))

    def calls(self, among: CallFilter, calls: Collection[int]) -> list[IndexedCall]:
        """Those of them that the question is about, in the order given."""
        sql = f"SELECT {', '.join(IndexedCall._fields)} FROM call_rows WHERE {_CALLS} AND {among.condition}"
        rows = self._rows(sql + self._rows_so_far, calls=list(calls), **among.given)
        found = {row[0]: IndexedCall(*row) for row in rows}
        return [found[call] for call in calls if call in found]

    def neighbours(self, tenant: str, calls: Sequence[IndexedCall], reach: int) -> list[tuple[int, list[int]]]:
        """For each call that has a conversation, the run of calls around it."""
        return self._rows(
            "SELECT middle, arraySlice(run, greatest(at - {reach:Int64}, 1), least(at - 1, {reach:Int64}) + "
            "{reach:Int64} + 1) FROM (SELECT arrayMap(c -> c.3, arraySort(groupUniqArray((time, offset, call)))) "
            f"AS run, groupUniqArrayIf(call, {_CALLS}) AS middles FROM call_rows WHERE {TENANT} "
            f"AND ({' OR '.join(_beside(call.call) for call in calls)}) "
            "AND conversation_id IN {conversations:Array(String)} GROUP BY conversation_id) "
            "ARRAY JOIN middles AS middle, arrayMap(m -> toInt64(indexOf(run, m)), middles) AS at",
            tenant=tenant,
            reach=reach,
            calls=[call.call for call in calls],
            conversations=[call.conversation_id for call in calls if call.conversation_id],
        )

    def naming(self, tenant: str, entities: Collection[int], most: int) -> list[tuple[int, int, list[int]]]:
        """For each entity: how many calls name it, and those of them that are most about it."""
        sql = (
            f"SELECT term, uniqExact(call), arrayMap(c -> c.3, groupArraySorted({most:d})"
            "((-toInt16(weight), -toInt64(received), call))) "
            f"FROM call_terms WHERE {TENANT} AND {_TERMS}{self._terms_so_far} GROUP BY term"
        )
        return self._rows(sql, tenant=tenant, terms=list(entities))

    def _rows(self, sql: str, /, **parameters: object) -> list[Row]:
        return self._clickhouse.rows(f"{sql} {_SMALL}", **parameters)


def _start_of(conversation_id: str) -> int:
    """A call's number begins with its conversation's hash, so one sort order finds a call and its neighbours."""
    return _hashed(conversation_id, 64 - _OWN_BITS) << _OWN_BITS


def _beside(call: int) -> str:
    start = call >> _OWN_BITS << _OWN_BITS
    return f"call BETWEEN {start:d} AND {start + 2**_OWN_BITS - 1:d}"


def _hashed(text: str, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[: bits // 8])
