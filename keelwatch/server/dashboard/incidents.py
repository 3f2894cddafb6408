"""The incidents, each one's explanation, and what an operator does about it."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, Response

from keelwatch.queries.listings import Listings
from keelwatch.queries.overview import Overview
from keelwatch.queries.paging import page_of
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.queries.score_points import ScorePoints
from keelwatch.queries.verdicts import verdict_against
from keelwatch.records.decisions import ProbeReport, Quarantine, Reset
from keelwatch.records.findings import Alert, Finding, IncidentAction, StaleAction
from keelwatch.records.releases import Release
from keelwatch.records.state_marks import mark_of
from keelwatch.server.agent_marks import agent_aspects
from keelwatch.server.agent_states import canary_checks
from keelwatch.server.dashboard.charts import incident_chart
from keelwatch.server.dashboard.visit import Cursor, Order, Visit, Visiting
from keelwatch.server.report import examples, unenforced_notice
from keelwatch.server.routes import incidents as api
from keelwatch.stream_agents.state.incident import Incident

router = APIRouter()

PAGE, AGENTS_SHOWN, STEPS, DRIFTS_SHOWN = 50, 50, 50, 3
ORDERS, ALL_STEPS = 500, 100_000


@router.get("/incidents")
def incidents_page(visit: Visiting, cursor: Cursor, resolved: bool = False) -> Response:
    # The incident of a model or of an unapproved change speaks for its parts, and lists them on its own page.
    listed = [each for each in visit.incidents if not each.part_of]
    ended = [each for each in listed if each.resolved]
    if resolved:
        page = page_of(ended, lambda each: (-(each.resolved or each.opened).timestamp(), each.id), cursor, PAGE)
    else:
        page = page_of((e for e in listed if not e.resolved), lambda each: (*each.urgency(), each.id), cursor, PAGE)
    return visit.page(
        "incidents.html",
        incidents=page.rows,
        counts=(len(listed) - len(ended), len(ended)),
        resolved=resolved,
        page=page,
    )


@router.get("/incidents/{incident_id}")
def incident_page(visit: Visiting, incident_id: str, all_steps: bool = False) -> Response:
    services, tenant = visit.services, visit.caller.tenant
    incident, everyones = api.get_incident(incident_id, visit.caller, services), visit.incidents
    parts = sorted((each for each in everyones if each.part_of == incident.id), key=Incident.urgency)
    # A model has no answers of its own, so one of its agents shows the change.
    witness = incident if incident.agent_id else next((each for each in parts if each.kind == "drift"), None)
    witness = None if incident.kind == "hijacked" else witness
    most = ALL_STEPS if all_steps else STEPS
    steps = Listings(services.store.clickhouse).findings(
        tenant, [Alert, IncidentAction], agent_id=incident.agent_id, containing=incident.id, count=most + 1
    )
    agents = incident.agents[:AGENTS_SHOWN]
    history = ReleaseHistory(services.store.clickhouse)
    releases = history.latest(witness.agent) if witness else {}
    drifts = [each for each in everyones if each.began_with == incident.id]
    resolved = services.store.registry.resolve(incident.agent) if incident.agent_id else None
    return visit.page(
        "incident.html",
        incident=incident,
        resolved_agent=resolved,
        agent_mark=resolved and mark_of(agent_aspects(services.store, incident.agent, resolved.status.hold, everyones)),
        orders=_orders(visit, incident) if incident.kind == "quarantine" else [],
        unenforced=unenforced_notice(services.store.registry, incident.agent) if incident.agent_id else None,
        whole=next((each for each in everyones if each.id == incident.part_of), None),
        began_with=next((each for each in everyones if each.id == incident.began_with), None),
        drifts=[(each, examples(services.store, each)) for each in drifts[-DRIFTS_SHOWN:]],
        related=[
            each
            for each in everyones
            if incident.agent_id and each.agent_id == incident.agent_id and each.id != incident.id and not each.resolved
            if not (each.kind == "hijacked" and each.part_of)
        ],
        agents=Overview(services.store.clickhouse).activity(tenant, agents),
        steps=steps[:most][::-1],
        has_earlier_steps=len(steps) > most,
        canaries=canary_checks(services.store, [incident, *drifts]),
        ends_when=api.ends_when(incident),
        has_baseline=incident.kind in api.HAS_BASELINE,
        witness=witness,
        parts=parts,
        **_change(history, incident, releases.get(incident.release or "")),
        **(_evidence(visit, witness, releases.values()) if witness else {}),
    )


def _orders(visit: Visit, incident: Incident) -> list[Finding]:
    """The quarantines that it stands for and the reset that ended it, oldest first."""
    listings = Listings(visit.services.store.clickhouse)
    kinds: list[type[Finding]] = [Quarantine, Reset, StaleAction]
    found = [
        each.record for each in listings.findings(incident.tenant, kinds, agent_id=incident.agent_id, count=ORDERS)
    ]
    stale = {each.action_id for each in found if isinstance(each, StaleAction)}
    orders = [each for each in reversed(found) if not isinstance(each, StaleAction) and each.id not in stale]
    own = [each for each in orders if incident.opened <= each.received <= (incident.resolved or each.received)]
    return own if own and own[0].received == incident.opened else []


def _change(history: ReleaseHistory, incident: Incident, release: Release | None) -> dict[str, Any]:
    """An unapproved change shows its release's diff or, for a new step, all that it runs on."""
    diff = contents = None
    if release and incident.kind == "unapproved_change" and not (diff := history.diff(release.agent, release.release)):
        contents = history.contents(release.agent, [release.release])[release.release]
    return {"release": release, "diff": diff, "contents": contents}


def _evidence(visit: Visit, incident: Incident, releases: Iterable[Release]) -> dict[str, Any]:
    store, agent, event_id = visit.services.store, incident.agent, incident.event_id
    scores, listings = ScorePoints(store.clickhouse, agent, incident.environment), Listings(store.clickhouse)
    marked = (each for each in visit.incidents if (each.agent_id, each.environment) == (agent.id, incident.environment))
    started = (each for each in releases if each.environment == incident.environment)
    judged = event_id if incident.kind == "misaligned" else None
    count = STEPS if incident.kind in ("probes_failed", "quarantine") else 0
    failed = listings.findings(agent.tenant, [ProbeReport], agent_id=agent.id, containing='"failed"', count=count)
    # A run that a person asked for may have been of another build, and led to nothing.
    runs = [each for each in failed if isinstance(each.record, ProbeReport) and not each.record.asked_for]
    # An incident opens at the time of the run that caused it. Other runs belong to other incidents.
    runs = [each for each in runs if each.record.received <= (incident.resolved or each.record.received)]
    runs = [each for each in runs if each.record.received >= incident.opened][:1]
    return {
        "chart": incident_chart(scores, incident, [*marked], [*started]),
        "examples": examples(store, incident),
        "event": judged and store.history.events([(*agent, judged)]).get((*agent, judged)),
        "verdict": judged and verdict_against(store.clickhouse, (*agent, judged)),
        "failed_run": next((each.record for each in listings.with_text(runs)), None),
    }


@router.post("/incidents/{incident_id}/acknowledge")
def acknowledge(visit: Visiting, incident_id: str, form: Order) -> Response:
    api.post_acknowledge(incident_id, visit.caller, visit.services, api.Seen(seen=form.get("mark")))
    return visit.done("acknowledge")


@router.post("/incidents/{incident_id}/silence")
def silence(visit: Visiting, incident_id: str, form: Order) -> Response:
    asked = api.Silence.model_validate({"seen": form.pop("mark", None), **form})
    api.post_silence(incident_id, asked, visit.caller, visit.services)
    return visit.done("silence" if asked.minutes else "unsilence")


@router.post("/incidents/{incident_id}/resolve")
def resolve(visit: Visiting, incident_id: str, form: Order) -> Response:
    api.post_resolve(incident_id, visit.caller, visit.services, api.Seen(seen=form.get("mark")))
    return visit.done("resolve")


@router.post("/incidents/{incident_id}/accept")
def accept(visit: Visiting, incident_id: str, form: Order) -> Response:
    agents = api.SeenAgents.model_validate_json(form.get("seen", "{}")).agents
    seen = api.SeenAgents(agents=agents, seen=form.get("mark"))
    accepted = api.post_accept(incident_id, visit.caller, visit.services, seen)
    return visit.done("key" if "keys" in accepted else "baseline")
