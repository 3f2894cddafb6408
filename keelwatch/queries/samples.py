"""Draws a sample of an agent's production exchanges, whole enough to be asked again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.provenance.transcript import ERASED
from keelwatch.queries.history import SealedHistory
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import PRODUCTION, Agent, Interaction
from keelwatch.records.call_outcome import is_error
from keelwatch.records.messages import read_message, without_answer
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical
from keelwatch.records.releases import Release
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT

MOST_DRAWN = 1_000
WINDOW = 5_000
"""How many of the latest events a sample is drawn from."""

_BATCH = 100


class _Row(NamedTuple):
    id: str
    conversation_id: str | None
    step: str | None
    release: str | None
    chain: str
    seq: int


class ExchangeSample:
    """The exchanges of an agent's approved releases. Like `SealedHistory`, it trusts the tables."""

    def __init__(self, clickhouse: ClickHouse, agent: Agent) -> None:
        self._clickhouse, self._agent, self._history = clickhouse, agent, ReleaseHistory(clickhouse)
        self._releases = self._history.latest(agent)
        self._definitions: dict[str, dict[str, Json]] = {}

    def draw(self, count: int, *, version: str | None = None, step: str | None = None) -> list[Json]:
        """As events. Without a version, they are of the release that answered last in each step.

        No request comes twice, and the same history gives the same sample.
        """
        rows = self._latest(version, step)
        drawn: dict[str, Json] = {}
        size = 0
        for event in self._events(_spread(rows if version else _of_last_releases(rows))):
            if drawn.setdefault(_what_was_asked(event), event) is event:
                size += len(canonical(event))
            if len(drawn) == count or size > limits.BODY_BYTES:
                break
        return list(drawn.values())

    def _latest(self, version: str | None, step: str | None) -> list[_Row]:
        """Newest first."""
        sql = (
            f"SELECT {', '.join(_Row._fields)} FROM scores WHERE {AGENT} AND environment = '{PRODUCTION}' "
            "AND purpose = 'live' AND tool_status IS NULL AND has_request AND (has_response OR notEmpty(tools)) "
            "AND NOT has(faults, 'error') AND NOT has({unapproved:Array(String)}, ifNull(release, '')) "
            f"{'AND version = {version:String}' * bool(version)} {'AND step = {step:String}' * bool(step)} "
            f"ORDER BY received DESC, seq DESC LIMIT {WINDOW}"
        )
        asked: dict[str, Any] = {"version": version or "", "step": step or ""}
        asked["unapproved"] = [name for name, release in self._releases.items() if release.status == "unapproved"]
        rows = self._clickhouse.rows(sql, tenant=self._agent.tenant, agent=self._agent.id, **asked)
        return [_Row(*row) for row in rows]

    def _events(self, rows: Sequence[_Row]) -> Iterator[Json]:
        """Those whose answer is whole, and of which nothing is erased."""
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            records = SealedHistory(self._clickhouse).events([(*self._agent, row.id) for row in batch])
            offered = self._offered(batch)
            for row in batch:
                record = records.get((*self._agent, row.id))
                if not (record and record.text) or ERASED in record.text.request + record.text.details:
                    continue
                if not _broke_off(details := json.loads(record.text.details)):
                    tools = self._tools(self._releases.get(row.release or ""), offered.get((row.chain, row.seq)))
                    yield _as_event(record, details, row, tools)

    def _offered(self, rows: Sequence[_Row]) -> dict[tuple[str, int], dict[str, str]]:
        """The digests of the tools that each event was offered, by its place. Only its sealed record has them."""
        found = self._clickhouse.rows(
            "SELECT chain, seq, JSONExtractRaw(record, 'tool_digests') FROM ledger "
            "WHERE (chain, seq) IN {places:Array(Tuple(String, UInt64))}",
            places=[(row.chain, row.seq) for row in rows],
        )
        return {(chain, seq): json.loads(digests) for chain, seq, digests in found if digests}

    def _tools(self, own: Release | None, offered: Mapping[str, str] | None) -> list[Json] | None:
        """None if they were not reported, or one of them is no longer stored."""
        if offered is None:
            return None
        # A definition is stored once, so it may be with an earlier release.
        holders = [*([own] if own else []), *reversed(self._releases.values())]
        tools = []
        for name, digest in offered.items():
            fitting = (each for each in holders if digest in ((each.tools or {}).get(name, [""]) or [digest]))
            if not (tool := next(filter(None, (self._stored(each).get(name) for each in fitting)), None)):
                return None
            tools.append(tool if "type" in tool else {"type": "function", "function": tool})
        return tools

    def _stored(self, release: Release) -> dict[str, Json]:
        if (name := release.release) not in self._definitions:
            self._definitions[name] = self._history.contents(self._agent, [name])[name].tool_definitions
        return self._definitions[name]


def _of_last_releases(rows: Sequence[_Row]) -> list[_Row]:
    """The last to answer need not be the newest, as after a rollback."""
    last = {row.step: row.release for row in reversed(rows) if row.release}
    return [row for row in rows if not last or (row.release and row.release == last[row.step])]


def _spread(rows: Sequence[_Row]) -> list[_Row]:
    """Shuffled, with one turn of every conversation before a second of any, since turns are not independent."""
    turns: Counter[str] = Counter()

    def round_of(row: _Row) -> int:
        turns[name := row.conversation_id or row.id] += 1
        return turns[name]

    return sorted(sorted(rows, key=lambda row: hashlib.sha256(row.id.encode()).digest()), key=round_of)


def _broke_off(details: Json) -> bool:
    """Whether the call failed, or the app left its stream. An answer that ran out of tokens is the release's own."""
    metadata = details.get("metadata") or {}
    return is_error(metadata.get("error")) or metadata.get("incomplete") is True


def _what_was_asked(event: Json) -> str:
    before = [
        message for message in without_answer(event.get("messages", [])) if read_message(message).role != "system"
    ]
    return canonical([event.get("step"), event["request"], before])


def _as_event(record: Interaction, details: Json, row: _Row, tools: list[Json] | None) -> Json:
    event = record.model_dump(mode="json", include={"id", "time", "agent_id", "model", "version"})
    event |= {"conversation_id": given_conversation(record), "step": row.step, "tool_definitions": tools}
    event |= {name: details.get(name) for name in ("messages", "tool_calls", "metadata")}
    if record.text:
        event |= {"request": record.text.request, "response": record.text.response}
    return {name: value for name, value in event.items() if value is not None}
