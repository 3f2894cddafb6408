"""Finds sealed reports of model calls by their `call_key`."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from keelwatch.provenance.call_keys import LONG
from keelwatch.records.base import Interaction
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import TENANT, micros

_MOST_ROWS, _KEYS_A_QUERY = 100_000, 4_000
_RESPONSE, _DIGESTS = f"left(ifNull(call_key, ''), {LONG})", "{keys:Array(String)}"


class CallReport(NamedTuple):
    """One way's report of a call, without its text."""

    agent_id: str
    id: str
    digest: str
    """These three are of the event that counts."""
    call_key: str
    source: str
    time: float
    """In seconds since 1970."""
    conversation_id: str | None
    reported_as: tuple[str, str] | None
    """Set if it is a copy."""
    seconds: float | None = None
    first_route: str | None = None
    """How the report that it copies came. The ledger keeps neither of these two."""

    @classmethod
    def of(cls, event: Interaction, seconds: float | None) -> "CallReport":
        told = (event.call_key or "", event.source, event.time.timestamp(), event.conversation_id, event.reported_as)
        return cls(event.agent_id, event.id, event.digest, *told, seconds)


class ReportedCalls:
    """The sealed reports of calls. Each lookup gives the oldest first."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def of_responses(self, tenant: str, digests: Collection[str], since: datetime) -> list[CallReport]:
        """Those with one of these digests of a response's id. An index serves it."""
        return self._where(f"{_RESPONSE} IN {_DIGESTS}", tenant, digests, since=micros(since))

    def with_digests(self, tenant: str, digests: Collection[str], since: datetime, until: datetime) -> list[CallReport]:
        """The live ones and the copies that have one of these digests, of a response's id or of a whole call.

        It reads one column of the months that it names.
        """
        condition = (
            "received <= fromUnixTimestamp64Micro({until:Int64}) "
            "AND (NOT startsWith(source, 'replay') OR notEmpty(reported_as)) "
            f"AND ({_RESPONSE} IN {_DIGESTS} OR substring(call_key, {LONG + 1}, {LONG}) IN {_DIGESTS})"
        )
        return self._where(condition, tenant, digests, since=micros(since), until=micros(until))

    def last_of(self, tenant: str, conversation_id: str) -> tuple[str, str] | None:
        """The agent and the id of the conversation's latest model call."""
        sql = (
            f"SELECT agent_id, id FROM event_rows WHERE {TENANT} AND ifNull(conversation_id, '') = {{id:String}} "
            "AND copy = 'first' AND tool_status IS NULL AND (has_response OR notEmpty(tools)) "
            "ORDER BY received DESC, seq DESC LIMIT 1"
        )
        return next(((row[0], row[1]) for row in self._clickhouse.rows(sql, tenant=tenant, id=conversation_id)), None)

    def _where(self, condition: str, tenant: str, digests: Collection[str], **times: int) -> list[CallReport]:
        sql = (
            "SELECT agent_id, id, digest, call_key, source, toUnixTimestamp64Micro(time) / 1e6, conversation_id, "
            f"reported_as FROM event_rows WHERE {TENANT} AND received >= fromUnixTimestamp64Micro({{since:Int64}}) "
            f"AND {condition} AND purpose != 'seed' AND (copy = 'first' OR notEmpty(reported_as)) "
            f"ORDER BY received DESC, seq DESC LIMIT {_MOST_ROWS}"
        )
        due = sorted(digests)
        chunks = (due[start : start + _KEYS_A_QUERY] for start in range(0, len(due), _KEYS_A_QUERY))
        rows = (row for chunk in chunks for row in self._clickhouse.rows(sql, keys=chunk, tenant=tenant, **times)[::-1])
        return [CallReport._make((*row[:-1], tuple(row[-1]) or None, None, None)) for row in rows]
