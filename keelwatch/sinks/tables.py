"""The rows that people query, as they follow from a ledger entry.

The writer inserts these, and operations/verify_tables.py derives them again to check what is stored.
"""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from keelwatch.errors import BadInputError
from keelwatch.provenance.chain import Entry
from keelwatch.records.base import Interaction, Record
from keelwatch.records.findings import Finding, Score
from keelwatch.records.upkeep import Redaction
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row

_PLACE = ("chain", "seq", "tenant", "agent_id")
COLUMNS = {
    "event_rows": (
        *(*_PLACE, "id", "received", "time", "offset", "source", "digest", "conversation_id"),
        *("parent_id", "model", "tools", "tool_status", "has_request", "has_response", "purpose", "dropped"),
        *("version", "environment", "step", "call_key", "reported_as"),
    ),
    "score_rows": (
        *(*_PLACE, "event_id", "received", "score", "tier", "provisional", "identity_distance"),
        *("trend", "kernel", "time", "model", "l1", "l2", "l3", "environment", "step", "release"),
        *("faults", "faults_checked", "seconds", "input_tokens", "output_tokens"),
    ),
    "finding_rows": (*_PLACE, "id", "received", "time", "kind", "event_id", "record"),
}
TEXT_PLACE = (*_PLACE, "id", "received", "time")
TEXT_COLUMNS = (*TEXT_PLACE, "salt", "request", "response", "details")
VERSION_COLUMNS = ("redaction_chain", "redaction_seq", "removed")
"""Those of `texts` that tell which version of an event's text a row holds."""

_OF_A_TEXT = "tenant, agent_id, id, received, time, salt, request, response, details, removed"
SEALED_TEXTS = (
    f"(SELECT chain, seq, chain AS shown_chain, seq AS shown_seq, {_OF_A_TEXT} FROM texts WHERE redaction_seq = 0 "
    f"UNION ALL SELECT redaction_chain, redaction_seq, chain, seq, {_OF_A_TEXT} FROM texts WHERE redaction_seq > 0)"
)
"""Each text under the entry that commits to it, with the place at which the views show it."""

EventKey = tuple[str, str, str]
KEYS = "(tenant, agent_id, id) IN {keys:Array(Tuple(String, String, String))}"
AGENTS = "(tenant, agent_id) IN {keys:Array(Tuple(String, String))}"
TENANT = "tenant = {tenant:String}"
AGENT = f"{TENANT} AND agent_id = {{agent:String}}"
KEY_LIST = "{keys:Array(Tuple(String, String, String))}"
IN_PRODUCTION = "environment IS NULL"
ENVIRONMENT = "ifNull(environment, '') = {environment:String}"
"""For the tables, where production has no name. The views call it 'production'."""
RECENT = 200
"""How many of an agent's latest scores say how it stands. migrations/0004_rollups.sql keeps as many."""
PACKED_SCORE = "-toInt64(seq * 100000 + ifNull(toUInt32(round(score * 10000)), 99999))"
"""A row of score_rows, as that migration puts it into `recent`."""

# A ClickHouse server takes 128 KiB in one parameter, and a character may need four bytes.
_LOOKUP_CHARS = 30_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2299, 12, 31, tzinfo=UTC)
_NO_ENTRY, _HIGHEST_SCORE = Entry("", 0, 0, 0, b"", "", "", "", ""), 9.0
_MICROSECOND = timedelta(microseconds=1)
_FIRST_MICROS, _LAST_MICROS = ((time - _EPOCH) // _MICROSECOND for time in (EARLIEST, LATEST))


def micros(time: datetime) -> int:
    """Held to the range of a DateTime64 column. The sealed record keeps the time as it was given."""
    count = (time - _EPOCH) // _MICROSECOND
    return _FIRST_MICROS if count < _FIRST_MICROS else _LAST_MICROS if count > _LAST_MICROS else count


def text_row(entry: Entry, record: Record) -> Row:
    """In TEXT_COLUMNS, then VERSION_COLUMNS."""
    assert record.text
    text, times = record.text, (micros(record.received), micros(record.time))
    content = (*times, text.salt, text.request, text.response, text.details)
    if isinstance(record, Redaction):
        shown = (record.event_chain, record.event_seq, record.tenant, record.agent_id, record.event_id)
        return (*shown, *content, entry.chain, entry.seq, len(record.removed))
    return (entry.chain, entry.seq, record.tenant, record.agent_id, record.id, *content, "", 0, 0)


def check_storable(record: Record) -> None:
    """Raises BadInputError for a record that an insert would fail on. It depends on nothing but the record.

    Strings always fit, and times are held to their range. That leaves the numbers.
    """
    try:
        row_of(_NO_ENTRY, record)
    except MemoryError:
        raise
    except Exception as error:
        raise BadInputError(f"its row cannot be built ({type(error).__name__})") from None
    if isinstance(record, Interaction) and not 0 <= record.dropped < 2**32:
        raise BadInputError("dropped: out of range")
    if isinstance(record, Redaction) and not 0 < record.event_seq < 2**63:
        raise BadInputError("event_seq: out of range")
    if isinstance(record, Score):
        if not 0 <= (record.score or 0) <= _HIGHEST_SCORE:
            raise BadInputError("score: out of range")
        readings = (*record.thresholds, record.identity_distance, record.trend, record.seconds)
        if not math.isfinite(sum(filter(None, readings))):
            raise BadInputError("a reading of the score is not a finite number")
        if not all(0 <= (tokens or 0) < 2**63 for tokens in (record.input_tokens, record.output_tokens)):
            raise BadInputError("a count of tokens is out of range")


def row_of(entry: Entry, record: Record) -> tuple[str, Row]:
    """The table that this entry shows in, and its row there."""
    place = (entry.chain, entry.seq, record.tenant, record.agent_id)
    received = micros(record.received)
    if isinstance(record, Score):
        reading = (record.score, record.tier, record.provisional, record.identity_distance, record.trend)
        setting = (record.kernel, micros(record.time), record.model, *record.thresholds)
        assigned = (record.environment, record.step, record.release)
        faults = (list(record.faults or ()), record.faults is not None)
        cost = (record.seconds, record.input_tokens, record.output_tokens)
        return "score_rows", (*place, record.event_id, received, *reading, *setting, *assigned, *faults, *cost)
    row = (*place, record.id, received, micros(record.time))
    if isinstance(record, Interaction):
        return "event_rows", (
            *(*row, entry.offset, record.source, record.digest, record.conversation_id, record.parent_id),
            *(
                record.model,
                list(record.tools),
                record.tool_status,
                record.has_request,
                record.has_response,
                record.purpose,
                record.dropped,
            ),
            *(record.version, record.environment, record.step, record.call_key, record.reported_as or ()),
        )
    event_id = record.event_id if isinstance(record, Finding) else None
    return "finding_rows", (*row, record.kind, event_id, entry.record.decode())


def whose(agent_id: str | None) -> str:
    return TENANT if agent_id is None else AGENT


def look_up(clickhouse: ClickHouse, sql: str, keys: Iterable[Row], /, **parameters: object) -> list[Row]:
    """The rows of a query that has KEYS or AGENTS, for any number of keys. For none, it asks nothing."""
    return [row for chunk in in_chunks(keys) for row in clickhouse.rows(sql, keys=chunk, **parameters)]


def in_chunks(keys: Iterable[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    """For KEYS or AGENTS. Sorted, so that each chunk reads its own part of a table."""
    chunk: list[tuple[str, ...]] = []
    size = 0
    for key in sorted(set(keys)):
        chunk.append(tuple(key))
        size += sum(map(len, key)) + 4
        if size > _LOOKUP_CHARS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
