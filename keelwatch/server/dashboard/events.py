"""One event with its proof, a conversation, and recall of tool calls."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from keelwatch.errors import BrokenLedgerError, UnavailableError
from keelwatch.operations.audit import prove
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.provenance.conversation_ids import are_several, is_derived
from keelwatch.provenance.transcript import Transcript
from keelwatch.queries.listings import Listings
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.recall.pages import page_of_calls
from keelwatch.recall.search import MOST_CALLS, RecallQuery
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.findings import Alert, ClaimCheck, Hijack, HijackCleared, SuspectResult
from keelwatch.records.tiers import effective_tier
from keelwatch.server.context import Services
from keelwatch.server.dashboard.origins import origins_of
from keelwatch.server.dashboard.reading import Stretch
from keelwatch.server.dashboard.visit import AgentId, Cursor, OwnId, SearchText, Visiting
from keelwatch.server.routes.scores import get_score

router = APIRouter()

PAGE, RECALLED = 50, 25


@router.get("/event")
def event_page(visit: Visiting, agent_id: AgentId, event_id: OwnId) -> Response:
    services, agent = visit.services, visit.caller.agent(agent_id)
    key, listings = (*agent, event_id), Listings(services.store.clickhouse)
    if (event := services.store.history.events([key]).get(key)) is None:
        raise HTTPException(404, f"{agent.id!r} has no sealed event with the id {event_id!r}")
    findings = defaultdict(list)
    kinds = (Judgement, ProbeReport, ClaimCheck, SuspectResult, Hijack, HijackCleared, Alert)
    for each in listings.with_text(listings.about([key], kinds)):
        findings[each.record.kind].append(each.record)
    if reading := None if event.tool_status else get_score(agent.id, event_id, visit.caller, services):
        reading["tier"] = effective_tier(reading["tier"], [each for found in findings.values() for each in found])
    hijacks = [each for each in findings["hijack"] if isinstance(each, Hijack) and not findings["hijack_cleared"]]
    certificate = next((check.text.detail("certificate") for check in findings["certificate"] if check.text), None)
    claims = certificate["claims"] if certificate else []
    return visit.page(
        "event.html",
        event=event,
        details=json.loads(event.text.details) if event.text else {},
        reading=reading,
        call=listings.call_of(event),
        release=ReleaseHistory(services.store.clickhouse).answered(agent, event_id),
        findings=findings,
        hijacks=hijacks,
        origins=origins_of(services.store, event, hijacks),
        claims=claims,
        marks=list(_marks(claims)),
        proof=_proof(services, agent, event_id),
    )


@router.get("/conversation")
def conversation_page(visit: Visiting, conversation_id: OwnId, cursor: Cursor) -> Response:
    listings = Listings(visit.services.store.clickhouse)
    page = listings.conversation(visit.caller.tenant, conversation_id, cursor, PAGE)
    if not (turns := page.rows):
        raise HTTPException(404, f"there is no conversation with the id {conversation_id!r}")
    flags = defaultdict(list)
    kinds = (Judgement, ClaimCheck, SuspectResult, Hijack, HijackCleared)
    for each in listings.about([(*t.event.agent, t.event.id) for t in turns], kinds):
        flags[each.record.agent_id, each.record.event_id].append(each.record)
    derived = is_derived(conversation_id)
    return visit.page(
        "conversation.html",
        conversation_id=conversation_id,
        derived=derived,
        several=derived and are_several(Transcript.of(turn.event.text) for turn in turns if turn.event.text),
        turns=turns,
        flags=flags,
        page=page,
    )


@router.get("/recall")
def recall_page(
    visit: Visiting, cursor: Cursor, q: SearchText = "", tool: SearchText = "", agent: SearchText = ""
) -> Response:
    store, tenant = visit.services.store, visit.caller.tenant
    question = RecallQuery(query=q, tool=tool.strip() or None, agent_id=agent.strip() or None, limit=RECALLED)
    page, capped = page_of_calls(store.clickhouse, store.keys, store.settings.encoder, tenant, question, cursor)
    return visit.page("recall.html", page=page, most=capped and MOST_CALLS, q=q, tool=tool, agent=agent)


def _marks(claims: Sequence[dict[str, Any]]) -> Iterator[Stretch]:
    """Where each claim stands in the response, with its status. Of two that overlap, the first."""
    at = 0
    for claim in sorted(claims, key=lambda claim: claim["span"]):
        start, end = claim["span"]
        if start >= at:
            yield start, end, claim["status"]
            at = end


def _proof(services: Services, agent: Agent, event_id: str) -> dict[str, Any]:
    """Made now, and checked as an auditor would check it."""
    key = services.store.keys.signer.public
    try:
        lines = list(prove(services.store, agent, event_id, with_text=True))
    except BrokenLedgerError as error:
        return {"problem": str(error), "broken": True}
    except UnavailableError as error:
        return {"problem": str(error), "broken": False}
    if problems := verify_bundle(lines, key).problems:
        return {"problem": problems[0], "broken": True}
    entries = [line for line in map(json.loads, lines) if line["type"] == "entry"]
    return {"key": str(key), "entries": [e | {"kind": json.loads(e["record"])["kind"]} for e in entries]}
