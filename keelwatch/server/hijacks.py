"""The calls and passages of a `hijacked` incident. They quote users' text, so only the ledger holds them."""

import contextlib
from typing import Any

from keelwatch.errors import UnavailableError
from keelwatch.queries.listings import Listings
from keelwatch.records.base import Model
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Hijack
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.incident import Incident


class QuotedCall(Model):
    """A hijacked call, beside the passage that it follows."""

    tool: str
    arguments: str
    passage: str
    """Empty if a gate blocked the call, and no event that reached Keelwatch shows why."""
    result_of: str
    matched: tuple[str, ...]
    """What the call has from the passage."""


class ShownHijack(Model):
    """What was found of one event."""

    event_id: str
    tool: str
    blocked: bool
    calls: list[QuotedCall] | None
    """None once they are erased."""
    verdict: dict[str, Any] | None = None
    """The judge's, with its reason."""


def hijacks_of(services: Services, incident: Incident) -> list[ShownHijack] | None:
    """Those that are sealed. None for any other kind of incident, and while ClickHouse is down."""
    if incident.kind != "hijacked" or not services.history_answers():
        return None
    with contextlib.suppress(UnavailableError):
        listings = Listings(services.store.clickhouse)
        sealed = listings.about([(*incident.agent, each) for each in incident.event_ids], [Hijack, Judgement])
        found = [each.record for each in listings.with_text(sealed)]
        verdicts = {each.event_id: each for each in found if isinstance(each, Judgement) and each.trigger == "hijack"}
        hijacks = [each for each in found if isinstance(each, Hijack)]
        first_reports = {each.event_id for each in hijacks}
        return [
            _shown(each, verdicts.get(each.event_id), blocked=each.event_id in incident.blocked_ids)
            for each in hijacks
            if each.repeats not in first_reports
        ]
    return None


def _shown(hijack: Hijack, verdict: Judgement | None, *, blocked: bool) -> ShownHijack:
    said = verdict and verdict.model_dump(mode="json") | {"reason": verdict.text and verdict.text.detail("reason")}
    calls = hijack.text and hijack.text.detail("calls")
    blocked |= hijack.blocked
    return ShownHijack(event_id=hijack.event_id, tool=hijack.tool, blocked=blocked, calls=calls, verdict=said)
