"""The queue of rules that wait for a person."""

from fastapi import APIRouter, Response

from keelwatch.identity.endorsement import MIN_TRIAL_SECONDS
from keelwatch.queries.paging import page_of
from keelwatch.server.dashboard.visit import AgentId, Cursor, Order, Visiting
from keelwatch.server.routes import rules as api

router = APIRouter()

PAGE = 25


@router.get("/endorsements")
def endorsements_page(visit: Visiting, cursor: Cursor, decided: bool = False) -> Response:
    found = api.get_endorsements(visit.caller, visit.services)
    waiting = [each for each in found if each.decision in ("pending", "staged")]
    listed = [each for each in found if each.decision in ("approved", "rejected")] if decided else waiting
    page = page_of(listed, lambda e: (e.proposed_at.timestamp(), e.agent_id, e.id), cursor, PAGE, descending=decided)
    shown = page.rows
    resolved_agents = visit.services.store.registry.resolve_all(visit.caller.agent(each.agent_id) for each in shown)
    return visit.page(
        "endorsements.html",
        endorsements=shown,
        kernels={agent.id: resolved.kernel for agent, resolved in resolved_agents.items()},
        counts=(len(waiting), len(found) - len(waiting)),
        decided=decided,
        trial_minutes=MIN_TRIAL_SECONDS // 60,
        page=page,
    )


@router.post("/endorsements/{endorsement_id}")
def rule(visit: Visiting, endorsement_id: str, agent_id: AgentId, form: Order) -> Response:
    ruling = api.Ruling.model_validate({**form, "agent_id": agent_id})
    return visit.done(api.post_ruling(endorsement_id, ruling, visit.caller, visit.services).decision)
