"""The queue of rules that wait for a person, and what was decided about one agent's."""

from typing import Any

from fastapi import APIRouter, Response

from keelwatch.identity.endorsement import MIN_TRIAL_SECONDS
from keelwatch.queries.listings import Listings
from keelwatch.queries.paging import PageCursor, page_of
from keelwatch.records.base import Agent
from keelwatch.records.decisions import RuleRefused
from keelwatch.server.dashboard.visit import AgentId, Cursor, Order, Visit, Visiting
from keelwatch.server.endorsements import shown_endorsements
from keelwatch.server.routes import rules as api

router = APIRouter()

PAGE, REFUSALS = 25, 10


@router.get("/endorsements")
def endorsements_page(visit: Visiting, cursor: Cursor, decided: bool = False) -> Response:
    found = api.get_endorsements(visit.caller, visit.services)
    waiting = [each for each in found if each.decision in ("pending", "staged")]
    listed = [each for each in found if each.decision in ("approved", "rejected")] if decided else waiting
    page = page_of(listed, lambda e: (e.proposed_at.timestamp(), e.agent_id, e.id), cursor, PAGE, descending=decided)
    return visit.page(
        "endorsements.html",
        endorsements=page.rows,
        counts=(len(waiting), len(found) - len(waiting)),
        decided=decided,
        trial_minutes=MIN_TRIAL_SECONDS // 60,
        page=page,
    )


def kernel_tab(visit: Visit, agent: Agent, cursor: PageCursor | None) -> dict[str, Any]:
    store = visit.services.store
    rules = shown_endorsements(store, [agent])
    in_force = [each for each in rules if each.effective_at and each.decision != "rejected"]
    refused = Listings(store.clickhouse).findings(agent.tenant, [RuleRefused], agent_id=agent.id, count=REFUSALS)
    return {
        "page": page_of(
            rules, lambda e: ((e.decided_at or e.proposed_at).timestamp(), e.id), cursor, PAGE, descending=True
        ),
        "set_by": {each.target: each for each in sorted(in_force, key=lambda each: (each.effective_at, each.id))},
        "refused": [each.record for each in refused],
    }


@router.post("/endorsements/{endorsement_id}")
def rule(visit: Visiting, endorsement_id: str, agent_id: AgentId, form: Order) -> Response:
    ruling = api.Ruling.model_validate({**form, "agent_id": agent_id})
    return visit.done(api.post_ruling(endorsement_id, ruling, visit.caller, visit.services).decision)
