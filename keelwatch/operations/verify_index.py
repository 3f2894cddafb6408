"""Checks that the index of tool calls holds each sealed call, and nothing else.

A call's row is signed with its terms. One whose signature does not hold, or that has none, is indexed again from its
text and compared.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from keelwatch.operations.verify_sql import ERASED, EXPIRED, SPILL, chain_ends
from keelwatch.provenance.keys import Keys
from keelwatch.queries.history import SealedHistory
from keelwatch.recall.index import ROW_COLUMNS, TERMS_DIGEST, call_number, indexed, signed_part
from keelwatch.records.base import Agent, Interaction
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import KEYS, EventKey, look_up, micros

_PAGE = 1_000
_CALLS = (
    "event_rows WHERE copy = 'first' AND tool_status IS NOT NULL AND purpose NOT IN ('injected', 'probe', 'unapproved')"
)
_STORED = [f"toUnixTimestamp64Micro({name})" if name in ("received", "time") else name for name in ROW_COLUMNS]
_ROWS_AND_TERMS = f"""
SELECT tenant, call, groupUniqArrayIf(8)(row, is_row), max(terms) FROM (
    SELECT tenant, call, true AS is_row, ({", ".join(_STORED)}, mac) AS row, '' AS terms FROM call_rows
    UNION ALL SELECT tenant, call, false, ('', 0, 0, '', '', '', '', '', 0, 0, '', [], ''), {TERMS_DIGEST}
    FROM call_terms GROUP BY tenant, call
) GROUP BY tenant, call SETTINGS {SPILL}
"""
_UNINDEXED = f"""
SELECT tenant, agent_id, id, max(place) FROM (
    SELECT tenant, agent_id, id, (CAST(chain AS String), offset) AS place, false AS is_row
    FROM (SELECT * FROM {_CALLS} AND (tenant, agent_id, id) NOT IN ({ERASED})) AS calls
    LEFT ANY JOIN ({EXPIRED}) AS expired USING (tenant, agent_id) WHERE toUnixTimestamp64Micro(received) >= before
    UNION ALL SELECT tenant, agent_id, id, ('', 0), true FROM call_rows
) GROUP BY tenant, agent_id, id HAVING NOT max(is_row) SETTINGS {SPILL}
"""

Finished = Callable[[str, int], bool]
"""Whether the tools stage had read and finished this offset of this chain before the check began."""


class _Unsigned(NamedTuple):
    row: Row
    terms: str

    @property
    def key(self) -> EventKey:
        return self.row[0], self.row[3], self.row[4]


def wrong_index(clickhouse: ClickHouse, keys: Keys, finished: Finished) -> str | None:
    sql = f"(SELECT 1 FROM {_CALLS} LIMIT 1) UNION ALL (SELECT 1 FROM call_rows LIMIT 1) UNION ALL "
    if not clickhouse.rows(sql + "(SELECT 1 FROM call_terms LIMIT 1)"):
        return None
    check = _Check(clickhouse, keys, finished)
    return next(itertools.chain(check.wrong_rows(), check.stray_terms(), check.missing_rows()), None)


class _Check:
    def __init__(self, clickhouse: ClickHouse, keys: Keys, finished: Finished) -> None:
        self._clickhouse, self._keys, self._finished = clickhouse, keys, finished
        self._without_a_row: set[tuple[str, int]] = set()

    def wrong_rows(self) -> Iterator[str]:
        unsigned = self._unsigned()
        while page := list(itertools.islice(unsigned, _PAGE)):
            firsts = self._firsts([each.key for each in page])
            for each in page:
                if each.key not in firsts or not self._follows(each, *firsts[each.key]):
                    yield f"the index of tool calls does not hold what was sealed of {_named(each.key)}"

    def stray_terms(self) -> Iterator[str]:
        """Terms may outlast their row when a call is erased, and may be seen before it when one is added."""
        if not (strays := self._without_a_row):
            return
        sql = f"SELECT tenant, agent_id, id, conversation_id, chain, offset, received FROM {_CALLS}"
        finished = {}
        for *key, conversation_id, chain, offset, received in self._clickhouse.stream(sql, {}):
            if (call := (key[0], call_number((key[0], key[1], key[2]), conversation_id))) in strays:
                strays.remove(call)
                if self._finished(chain, offset):
                    finished[key[0], key[1], key[2]] = received
        newest_first = sorted(finished.items(), key=lambda each: each[1], reverse=True)
        oldest = {Agent(*key[:2]): micros(received) for key, received in newest_first}
        erased = Tombstones.about(self._clickhouse, self._keys, finished, oldest)
        yield from (_lost(key) for key, received in finished.items() if not erased.reach(key, received))
        if strays:
            yield "the index of tool calls has terms of a call that was never sealed"

    def missing_rows(self) -> Iterator[str]:
        """A call that the tools stage failed on has a dead letter in place of a row."""
        sql = "SELECT DISTINCT tenant, event_id FROM finding_rows WHERE kind = 'rejection' AND event_id IS NOT NULL"
        rows = self._clickhouse.stream(_UNINDEXED, {}, **chain_ends(self._clickhouse))
        due = (row[:3] for row in rows if self._finished(*row[3]))
        while page := list(itertools.islice(due, _PAGE)):
            dead = set(self._clickhouse.rows(sql))
            calls = {key: event for key, (_, _, event) in self._firsts(page).items() if event.text}
            erased = Tombstones.of(self._clickhouse, calls.values(), self._keys)
            yield from (_lost(key) for key, event in calls.items() if key[::2] not in dead and not erased.cover(event))

    def _unsigned(self) -> Iterator[_Unsigned]:
        for tenant, call, rows, terms in self._clickhouse.stream(_ROWS_AND_TERMS, {}):
            if not rows:
                self._without_a_row.add((tenant, call))
            for *row, signature in rows:
                key_id, _, mac = signature.partition(" ")
                if not (mac and self._keys.made(key_id, signed_part(row, terms), mac)):
                    yield _Unsigned(tuple(row), terms)

    def _firsts(self, keys: Sequence[EventKey]) -> dict[EventKey, tuple[str, int, Interaction]]:
        """Each of these calls as it was sealed, with its chain and offset."""
        sql = f"SELECT chain, seq, offset FROM {_CALLS} AND {KEYS}"
        offsets = {row[:2]: row[2] for row in look_up(self._clickhouse, sql, keys)}
        texts, found = SealedHistory(self._clickhouse).texts(keys), {}
        for place, event in authentic.records(self._clickhouse, offsets, self._keys).items():
            if isinstance(event, Interaction) and event.tools:
                event.text = texts.get(place)
                found[event.tenant, event.agent_id, event.id] = place[0], offsets[place], event
        return found

    def _follows(self, stored: _Unsigned, chain: str, offset: int, event: Interaction) -> bool:
        row, _, terms = indexed(offset, event)
        if event.text is None:
            # It is being erased, and only what the chain holds of it can be compared.
            return stored.row[:-1] == row[:-1]
        return stored.row == row and (stored.terms == terms or not self._finished(chain, offset))


def _named(key: EventKey) -> str:
    return f"the event {key[2]!r} of {key[1]!r}"


def _lost(key: EventKey) -> str:
    return f"the index of tool calls has lost {_named(key)}"
