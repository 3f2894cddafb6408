"""The judge's sealed verdicts, with their reasons."""

from keelwatch.queries.listings import Listings
from keelwatch.records.decisions import Judgement
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import EventKey


def is_fault_of_conversation(clickhouse: ClickHouse, event: EventKey) -> bool:
    """Whether a conversation's verdict has escalated, and is filed under this event."""
    found = (each.record for each in Listings(clickhouse).about([event], [Judgement]))
    return any(isinstance(each, Judgement) and each.trigger == "conversation" and each.escalates for each in found)


def verdict_against(clickhouse: ClickHouse, event: EventKey) -> Judgement | None:
    """An event may have a verdict of its own and its conversation's. This is the first that escalated, if one did."""
    listings = Listings(clickhouse)
    found = (each.record for each in listings.with_text(listings.about([event], [Judgement])))
    return max((each for each in found if isinstance(each, Judgement)), key=lambda each: each.escalates, default=None)
