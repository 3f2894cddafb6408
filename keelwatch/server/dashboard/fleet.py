"""The fleet, worst first."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from fastapi import APIRouter, Response

from keelwatch.queries.overview import Overview
from keelwatch.server.dashboard.visit import PageNumber, SearchText, Visiting
from keelwatch.server.fleet_summary import FleetSummary
from keelwatch.stream_agents.state.incident import Incident

router = APIRouter()

PAGE, URGENT = 50, 3

_HANDLED = ("open", "acknowledged", "silenced")


@router.get("/")
def fleet_page(
    visit: Visiting, q: SearchText = "", state: SearchText = "", parent: SearchText = "", page: PageNumber = 1
) -> Response:
    tenant, sought = visit.caller.tenant, q.strip().casefold()
    summary: FleetSummary = visit.request.app.state.fleet_summary
    fleet = summary.take(tenant, visit.incidents)
    matching = [
        name
        for name, its_state in fleet.states.items()
        if (not state or its_state == state)
        and (not parent or parent in fleet.ancestry.parents.get(name, ()))
        and (not sought or sought in name.casefold() or sought in fleet.signals.models.get(name, "").casefold())
    ]
    current = [incident for incident in visit.incidents if not incident.resolved and not incident.environment]
    urgent = _by_urgency(current)
    address = (visit.services.store.settings.public_url or str(visit.request.base_url)).rstrip("/")
    return visit.page(
        "fleet.html",
        urgent=urgent[:URGENT],
        more_urgent=len(urgent[URGENT:]),
        address=address,
        events_address=shlex.quote(f"{address}/v1/events"),
        drifting_models={each.model: each.id for each in current if each.kind == "model_drift"},
        fleet=fleet,
        counts=Counter(fleet.states.values()),
        matching=len(matching),
        shown=Overview(visit.services.store.clickhouse).activity(tenant, matching[(page - 1) * PAGE : page * PAGE]),
        q=q,
        state=state,
        parent=parent,
        page=page,
        pages=math.ceil(len(matching) / PAGE),
    )


def _by_urgency(current: Sequence[Incident]) -> list[Incident]:
    """One for each agent, so that one agent's incidents do not hide another's. What nobody has handled comes first."""
    now = datetime.now(UTC)

    def order(incident: Incident) -> tuple[object, ...]:
        # An agent in quarantine does no work until a person acts, so it leads among those of its severity.
        rank = incident.severity != "critical", incident.kind != "quarantine"
        return _HANDLED.index(incident.state(now)), rank, incident.urgency()

    firsts: dict[str, Incident] = {}
    for incident in sorted((each for each in current if each.severity != "info" and not each.part_of), key=order):
        firsts.setdefault(incident.agent_id or incident.id, incident)
    return list(firsts.values())
