"""Input that was set aside: one by one, and grouped by the app that sent it and the cause."""

from datetime import UTC, datetime

from pydantic import AwareDatetime

from keelwatch.queries.paging import Page, PageCursor, SortOrder
from keelwatch.records.base import Model
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import TENANT, micros

NUMBER = r"\b[0-9]+(?:[,.][0-9]+)*\b"
"""Two causes that differ only in these, such as the place of a fault in a text, are the same."""

_PATTERNS = {
    "number": NUMBER,
    "sender": r"^(?:(?:HTTP|OTLP)[^,]*, key [^,]*|[^,]*)",
    "line": r"(?::[0-9]+|/[0-9]+|\[[0-9]+\])$",
    "named": r'"agent_id"\s*:\s*"([^"\\]{1,256})"',
}
# The view `rejected` has the same input at the same place once. Here each time that it arrived counts.
_ROWS = f"""(
    SELECT received, place, reason, input, agent, tie,
        replaceRegexpOne(extract(place, {{sender:String}}), {{line:String}}, '') AS sender,
        lower(hex(sipHash64(sender, agent, replaceRegexpAll(reason, {{number:String}}, '')))) AS group_id
    FROM (
        SELECT received, JSONExtractString(record, 'place') AS place, JSONExtractString(record, 'reason') AS reason,
            JSONExtractString(details, 'input') AS input, extract(input, {{named:String}}) AS agent, id AS tie
        FROM (
            SELECT id, received, record, chain, seq FROM finding_rows WHERE {TENANT} AND kind = 'rejection'
            ORDER BY chain, seq LIMIT 1 BY id, received
        ) AS f
        LEFT ANY JOIN (SELECT chain, seq, details FROM texts WHERE {TENANT} AND agent_id = '') AS t USING (chain, seq)
        UNION ALL
        SELECT received, concat(source, ', agent ', agent_id, ', id ', id),
            concat('the id was already used for other content; this copy is entry ', toString(seq), ' of ', chain),
            '', agent_id, concat(chain, ' ', toString(seq))
        FROM event_rows WHERE {TENANT} AND copy = 'conflict' LIMIT 1 BY chain, seq
    )
)"""
_RECEIVED = "toUnixTimestamp64Micro(received)"
# A group keeps the rank that it had when the first page was read. Else a busy one would jump to pages already read.
_GROUPS = f"""(
    SELECT group_id, any(sender) AS app, any(agent) AS named_agent, count() AS times, min(received) AS first,
        max(received) AS last, argMax((reason, input), (received, tie)) AS latest,
        greatest(min({_RECEIVED}), maxIf({_RECEIVED}, {_RECEIVED} <= {{as_of:Int64}})) AS rank
    FROM {_ROWS} GROUP BY group_id
) WHERE true"""
_NEWEST_ROW = SortOrder({_RECEIVED: "Int64", "place": "String", "tie": "String"})
_NEWEST_GROUP = SortOrder({"{as_of:Int64}": "Int64", "rank": "Int64", "group_id": "String"})


class RejectedInput(Model):
    """One input that was set aside."""

    received: AwareDatetime
    place: str
    reason: str
    input: str
    """All that was kept of it, masked. Empty if none was, or it was erased."""


class RejectedGroup(Model):
    """The inputs that one app sent, and that were set aside for one cause."""

    id: str
    sender: str
    """The key, topic or file that they came by."""
    agent_id: str | None
    """The agent that they name, if that can be read."""
    count: int
    first: AwareDatetime
    last: AwareDatetime
    reason: str
    input: str
    """Of the latest, as is the reason."""


def rejected_inputs(
    clickhouse: ClickHouse, tenant: str, group: str | None, cursor: PageCursor | None, size: int
) -> Page[RejectedInput]:
    """Newest first: of one group, or of all."""
    source = f"{_ROWS} WHERE {'group_id = {group:String}' if group else 'true'}"
    fields = RejectedInput.model_fields
    page = _NEWEST_ROW.page(
        clickhouse, ", ".join(fields), source, cursor, size, tenant=tenant, group=group or "", **_PATTERNS
    )
    return page.holding(RejectedInput(**dict(zip(fields, row, strict=True))) for row in page.rows)


def rejected_groups(clickhouse: ClickHouse, tenant: str, cursor: PageCursor | None, size: int) -> Page[RejectedGroup]:
    """The one with the latest input first."""
    as_of = cursor.key[0] if cursor and cursor.key else micros(datetime.now(UTC))
    columns = "group_id, app, nullIf(named_agent, ''), times, first, last, latest.1, latest.2"
    page = _NEWEST_GROUP.page(clickhouse, columns, _GROUPS, cursor, size, tenant=tenant, as_of=as_of, **_PATTERNS)
    return page.holding(RejectedGroup(**dict(zip(RejectedGroup.model_fields, row, strict=True))) for row in page.rows)
