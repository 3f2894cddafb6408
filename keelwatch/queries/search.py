"""Finds events by a phrase, an id, and who sent them when.

There is no index: ClickHouse reads the texts themselves, so erasure has nothing else to remove and ingest pays nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from keelwatch import limits
from keelwatch.provenance.keys import Keys
from keelwatch.queries.listings import Listings, Scored
from keelwatch.queries.paging import CURSOR_CHARS, Page, PageCursor, SortKey, SortOrder
from keelwatch.queries.phrases import MatchedPassage, Phrase
from keelwatch.queries.reports import QueryTime
from keelwatch.queries.selection import Selection
from keelwatch.queries.sifting import sifted_page
from keelwatch.records.base import Body
from keelwatch.records.event import Name
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.records.plain import canonical
from keelwatch.records.tiers import EffectiveTier
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import TENANT, micros, whose

NEWEST_TEXTS = 10_000
"""So many are searched first."""

_CANDIDATES, _ROUNDS = 240, 2
# The engine reads this many rows or none.
_GRANULE, _MOST_GRANULES = 512, 250
# What the phrase is the id of comes before what only holds it.
_BY_TEXT, _BY_CONVERSATION, _BY_EVENT = range(3)
_ORDER = SortOrder({"rank": "Int64", "micros": "Int64", "agent_id": "String", "id": "String"})
# To skip the rows that have matched already, the engine would copy all the others. And each thread reads its own
# files, in large pieces: handing small reads to others takes a fifth of the time. So some wait for the disk, and
# there are two for each core.
_WHOLE_READ = (
    "SETTINGS short_circuit_function_evaluation = 'disable', local_filesystem_read_method = 'pread', "
    "max_read_buffer_size_local_fs = 1048576, max_threads = {threads}"
)
_MARK = re.compile(r"\[masked:[a-z-]+\]")

_MICROS = "toUnixTimestamp64Micro(time)"
# A set of numbers is several times cheaper than one of strings.
_KEY, _ITS_EVENT = "cityHash64(agent_id, id)", "cityHash64(agent_id, ifNull(event_id, ''))"
_ITS_EVENTS = "cityHash64(agent_id, arrayJoin(JSONExtract(record, 'event_ids', 'Array(String)')))"
_RAISED_BY = {
    "l2_judge": (_ITS_EVENT, "kind = 'hijack'"),
    "l3_icm": (_ITS_EVENT, "kind = 'verdict' AND JSONExtractBool(record, 'escalates')"),
    "critical": (_ITS_EVENTS, "kind = 'probe_report' AND JSONExtractString(record, 'outcome') = 'failed'"),
}
"""For each tier, the findings that may put an event there. `effective_tier` says whether they do."""


class SearchQuery(Body):
    """What to search events by. An event must meet all that is given."""

    phrase: str = Field(default="", max_length=limits.PHRASE_CHARS, description="Or an event's or conversation's id.")
    agent_id: Name | None = None
    user_id: Name | None = None
    conversation_id: Name | None = None
    event_id: Name | None = None
    since: QueryTime | None = None
    until: QueryTime | None = None
    tier: EffectiveTier | None = None
    release: Name | None = Field(default=None, description="Its id or, with an agent, its number.")
    version: Name | None = None
    limit: int = Field(default=25, ge=1, le=limits.SEARCH_HITS)
    cursor: str | None = Field(default=None, max_length=CURSOR_CHARS, description="The `next` of the last answer.")


@dataclass(frozen=True)
class SearchHit:
    """An event that was found, with the passage that holds the phrase if one does."""

    scored: Scored
    passage: MatchedPassage | None


class EventSearch:
    """One search of a tenant's events, newest first."""

    def __init__(
        self, clickhouse: ClickHouse, keys: Keys, masking: MaskingSettings, tenant: str, query: SearchQuery
    ) -> None:
        self._clickhouse, self._keys, self._tenant, self._query = clickhouse, keys, tenant, query
        self._typed = query.phrase.strip()
        self._phrase = Phrase(_wordings(self._typed, masking))
        self._ours = whose(query.agent_id)
        self._parameters: dict[str, Any] = {"tenant": tenant, "agent": query.agent_id or ""}

    def page(self) -> Page[SearchHit]:
        cursor = PageCursor.parse(self._query.cursor)
        return sifted_page(self._candidates, self._hits, cursor, self._query.limit, rounds=_ROUNDS)

    def _candidates(self, cursor: PageCursor | None) -> Page[SortKey]:
        """A common phrase fills its page from the newest texts, and the others are then not read."""

        ((cores,),) = self._clickhouse.rows("SELECT toUInt64(getSetting('max_threads'))")
        settings = _WHOLE_READ.format(threads=2 * cores)

        def among(*span: str) -> Page[SortKey]:
            columns, source = ", ".join(_ORDER.key), f"({' UNION ALL '.join(self._sources(span))}) WHERE true"
            return _ORDER.page(self._clickhouse, columns, source, cursor, _CANDIDATES, settings, **self._parameters)

        if self._typed and (span := self._newest_span(cursor)):
            found = among(*span)
            if len(found.rows) > self._query.limit:
                return replace(found, next=PageCursor(found.rows[-1]))
        return among()

    def _newest_span(self, cursor: PageCursor | None) -> list[str]:
        """Conditions for the newest texts after the cursor. There are none if that would save little."""
        span = []
        if cursor:
            cursor.require(*_ORDER.key.values())
            if cursor.back or cursor.key[0] != _BY_TEXT:
                return []
            self._parameters["latest"] = cursor.key[1]
            span.append(f"{_MICROS} <= {{latest:Int64}}")
        where = self._all([*span, *self._conditions(with_release=False)])
        ((count, earliest, granules),) = self._clickhouse.rows(
            f"SELECT count(), min({_MICROS}), uniqExact(_part, intDiv(_part_offset, {_GRANULE})) "
            f"FROM (SELECT time, _part, _part_offset FROM texts WHERE {where} ORDER BY time DESC LIMIT {NEWEST_TEXTS})",
            **self._parameters,
        )
        # Texts are stored by id, so in a large part those with random ids are scattered all over it.
        if count < NEWEST_TEXTS or granules > _MOST_GRANULES:
            return []
        self._parameters["earliest"] = earliest
        return [*span, f"{_MICROS} >= {{earliest:Int64}}"]

    def _sources(self, span: Sequence[str]) -> list[str]:
        """Queries for the candidates, which may be too many but never too few. `span` narrows those found by text."""
        query, common, labels = self._query, self._conditions(), self._labels()
        tier = [self._may_have_tier(query.tier)] if query.tier else []
        # PREWHERE copies the texts that it keeps, which pays only if it keeps few.
        early, late = ([], tier) if query.tier == "ok" else (tier, [])
        in_rows, in_texts = [*common, *tier, *labels], [*common, *span, *early, "startsWith(chain, 'events/')"]
        if labels:
            has_labels = f"{_KEY} IN (SELECT {_KEY} FROM event_rows WHERE {self._all(labels)})"
            (in_texts if query.conversation_id else late).append(has_labels)
        if query.user_id:
            field = canonical({"user_id": query.user_id})[1:-1]
            in_texts.append(f"position(details, {self._given('user', field)}) > 0")
        texts = f"texts PREWHERE {self._all(in_texts)}"
        if not self._typed:
            source = f"{texts} WHERE {self._all(late)}" if query.user_id else f"event_rows WHERE {self._all(in_rows)}"
            return [_select(_BY_TEXT, source)]
        sources = [_select(rank, f"event_rows WHERE {self._all([*in_rows, named])}") for rank, named in self._named]
        return [*sources, _select(_BY_TEXT, f"{texts} AND {self._holds_phrase()} WHERE {self._all(late)}")]

    @cached_property
    def _named(self) -> list[tuple[int, str]]:
        """A rank and a condition for each kind of id that the phrase is. Mostly it is none."""
        name = self._among("name", self._typed)
        # A call that two ways reported is also found by the id of the second.
        copied = f"SELECT id FROM event_rows WHERE {TENANT} AND reported_as[2] IN {name}"
        kinds = {
            _BY_EVENT: f"id IN (SELECT arrayJoin({name}) UNION ALL {copied})",
            _BY_CONVERSATION: f"ifNull(conversation_id, '') IN {name}",
        }
        tried = (f"(SELECT {rank} FROM event_rows WHERE {self._all([named])} LIMIT 1)" for rank, named in kinds.items())
        return [(rank, kinds[rank]) for (rank,) in self._clickhouse.rows(" UNION ALL ".join(tried), **self._parameters)]

    def _holds_phrase(self) -> str:
        if not self._phrase:
            return "false"
        self._parameters |= {"patterns": self._phrase.patterns(), "in_values": self._phrase.value_patterns()}
        return (
            "(multiMatchAny(request, {patterns:Array(String)}) OR multiMatchAny(response, {patterns:Array(String)}) "
            "OR multiMatchAny(details, {in_values:Array(String)}))"
        )

    def _conditions(self, *, with_release: bool = True) -> list[str]:
        """Those that fit both `texts` and `event_rows`."""
        query, conditions = self._query, [*self._span_of_labels]
        for name, sign, moment in (("since", ">=", query.since), ("until", "<", query.until)):
            if moment:
                conditions.append(f"time {sign} fromUnixTimestamp64Micro({{{name}:Int64}})")
                self._parameters[name] = micros(moment)
        if query.event_id:
            conditions.append(f"id IN {self._among('event', query.event_id)}")
        if query.release and with_release:
            conditions.append(self._has_release(query.release))
        return conditions

    @cached_property
    def _span_of_labels(self) -> list[str]:
        """A version or a conversation lasts for a while, and the texts of other times need not be read."""
        if not (self._typed and (labels := self._labels())):
            return []
        sql = f"SELECT min({_MICROS}), max({_MICROS}) FROM event_rows WHERE {self._all(labels)}"
        ((self._parameters["first"], self._parameters["last"]),) = self._clickhouse.rows(sql, **self._parameters)
        return [f"{_MICROS} BETWEEN {{first:Int64}} AND {{last:Int64}}"]

    def _labels(self) -> list[str]:
        """The conditions that only `event_rows` can tell."""
        asked = {"conversation_id": self._query.conversation_id, "version": self._query.version}
        return [f"ifNull({column}, '') IN {self._among(column, value)}" for column, value in asked.items() if value]

    def _may_have_tier(self, tier: EffectiveTier) -> str:
        scored = f"SELECT {_ITS_EVENT} FROM score_rows WHERE {self._ours} AND tier"
        if tier == "unscored":
            return f"{_KEY} NOT IN ({scored} != 'unscored')"
        if tier == "ok" and self._typed:
            # Most events are, so a set of the others is the smaller.
            return f"{_KEY} NOT IN ({scored} != 'ok')"
        scored += f" = {self._given('tier', tier)}"
        if tier in _RAISED_BY:
            events, kind = _RAISED_BY[tier]
            scored += f" UNION ALL SELECT {events} FROM finding_rows WHERE {self._all([kind])}"
        return f"{_KEY} IN ({scored})"

    def _has_release(self, release: str) -> str:
        """As in the view `scores`, a release may name its first events after they were scored."""
        is_it, parameters = Selection(release=release).with_labels(self._query.agent_id)
        self._parameters |= parameters
        named = (
            f"SELECT {_ITS_EVENTS} AS event, agent_id, argMax(JSONExtractString(record, 'release'), (received, seq)) "
            f"AS release FROM finding_rows WHERE {self._ours} AND kind = 'release' GROUP BY event, agent_id"
        )
        return (
            f"{_KEY} IN (SELECT event FROM ({named}) WHERE {is_it} UNION ALL SELECT {_ITS_EVENT} AS event "
            f"FROM score_rows WHERE {self._all([is_it])} AND event NOT IN (SELECT event FROM ({named})))"
        )

    def _all(self, conditions: Sequence[str]) -> str:
        return " AND ".join((self._ours, *conditions))

    def _given(self, name: str, value: str) -> str:
        self._parameters[name] = value
        return f"{{{name}:String}}"

    def _among(self, name: str, value: str) -> str:
        """A set of one. The engine logs the bounds that it looks up in a key, and of a set only its size."""
        self._parameters[name] = [value]
        return f"{{{name}:Array(String)}}"

    def _hits(self, candidates: Sequence[SortKey]) -> list[SearchHit | None]:
        rows = Listings(self._clickhouse).scored([(self._tenant, agent, name) for *_, agent, name in candidates])
        # An erasure counts once it is sealed, which is before its text is deleted.
        erased = Tombstones.of(self._clickhouse, [row.event for row in rows], self._keys)
        for row in rows:
            row.event.text = None if erased.cover(row.event) else row.event.text
        found = {(micros(row.event.time), row.event.agent_id, row.event.id): row for row in rows}
        return [self._hit(key[0], found[key[1:]]) if key[1:] in found else None for key in candidates]

    def _hit(self, rank: int, row: Scored) -> SearchHit | None:
        """`row` is the copy that counts, in its newest version. The candidate may have been another."""
        query, event, text = self._query, row.event, row.event.text
        if query.tier and query.tier != (row.tier or "unscored"):
            return None
        if query.user_id and not (text and text.detail("user_id") == query.user_id):
            return None
        if rank < {event.conversation_id: _BY_CONVERSATION, event.id: _BY_EVENT}.get(self._typed, _BY_TEXT):
            return None
        if not self._typed or rank != _BY_TEXT:
            return SearchHit(row, None)
        passage = text and self._phrase.passage_in(text, is_call=bool(event.tool_status))
        return SearchHit(row, passage) if passage else None


def _select(rank: int, source: str) -> str:
    return f"(SELECT toInt64({rank}) AS rank, {_MICROS} AS micros, agent_id, id FROM {source})"


def _wordings(phrase: str, masking: MaskingSettings) -> list[str]:
    """As it was typed, and as intake or an app's SDK would have stored it. A mark alone would match everyone's."""
    strictest = masking.model_copy(update=dict.fromkeys(("secrets", "cards", "emails", "phones"), True))
    masked = (Masker(settings).text(phrase) for settings in (masking, strictest))
    return [phrase, *(each for each in masked if re.search(r"\w", _MARK.sub("", each)))]
