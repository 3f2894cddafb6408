"""What recall finds, a page at a time."""

from typing import NamedTuple

from keelwatch.provenance.keys import Keys
from keelwatch.queries.paging import Page, PageCursor, page_of
from keelwatch.recall.index import CallFilter, CallIndex, IndexedCall
from keelwatch.recall.search import MOST_CALLS, RecallQuery, ranked, with_text
from keelwatch.records.base import Text
from keelwatch.settings import EncoderSettings
from keelwatch.sinks.clickhouse.connection import ClickHouse


class RecalledCall(NamedTuple):
    """A tool call that was found, with its text as it was sealed, and why it matches."""

    call: IndexedCall
    text: Text
    why: list[str]


def page_of_calls(
    clickhouse: ClickHouse,
    keys: Keys,
    encoder: EncoderSettings,
    tenant: str,
    question: RecallQuery,
    cursor: PageCursor | None,
) -> tuple[Page[RecalledCall], bool]:
    """A page of `question.limit` calls, and whether it ends a ranking that may go on past its last call."""
    among = CallFilter(tenant, question.agent_id, question.conversation_id, question.tool)
    if not question.has_cues:
        latest = CallIndex(clickhouse).latest(among, cursor, question.limit)
        shown = with_text(clickhouse, keys, tenant, latest.rows)
        return latest.holding(RecalledCall(call, text, []) for call, text in shown), False
    # Each new call changes what every word is worth. So later pages rank the calls that the first one did.
    if cursor:
        cursor.require("UInt64", "UInt64", "UInt64")
    until = cursor.key[0] if cursor else CallIndex(clickhouse).last_arrival(tenant)
    ranking = ranked(CallIndex(clickhouse, until), encoder, among, question, MOST_CALLS)
    places = {each.call: (until, n, each.call) for n, each in enumerate(ranking.calls)}
    if cursor:
        # An erasure, or a call that was indexed late, may have moved the call that the cursor names.
        cursor = cursor._replace(key=places.get(cursor.key[2], cursor.key))
    page = page_of(ranking.calls, lambda each: places[each.call], cursor, question.limit)
    shown = with_text(clickhouse, keys, tenant, page.rows)
    found = page.holding(RecalledCall(call, text, ranking.why(call, text)) for call, text in shown)
    return found, len(places) == MOST_CALLS and not page.next
