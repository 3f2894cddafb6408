"""Incidents, and what operators do about them."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import Field, field_serializer

from keelwatch.errors import BadInputError
from keelwatch.records.base import PRODUCTION, Body
from keelwatch.records.event import Name
from keelwatch.records.findings import Alert, IncidentAction
from keelwatch.server.baselines import accept_baselines
from keelwatch.server.context import ControlRoute, Operator, Reader, Services, Serving
from keelwatch.server.diffs import incident_diffs
from keelwatch.server.hijacks import ShownHijack, hijacks_of
from keelwatch.server.releases import approve
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.incidents import Incident, IncidentState

router = APIRouter(tags=["incidents"], route_class=ControlRoute)

LONGEST_SILENCE = 30 * 24 * 60

ENDS_BY_ITSELF = {
    "drift": "the agent matches its baseline again, or a new baseline is accepted",
    "unapproved_change": "its release is approved (`keelwatch approve AGENT`), or stops running",
    "model_drift": "the agents match their baselines again, or new baselines are accepted",
    "traffic_shift": "the usual requests return, or a new baseline is accepted",
    "quarantine": "the agent is reset",
    "quarantine_ignored": "the agent is reset",
    "provider_outage": "its model calls succeed again",
    "outage": "the service answers again, or is taken out of the settings",
    "receiver_down": "the receiver takes a notice again, or is taken out of the settings",
    "stalled": "the pipeline moves again",
    "ledger_broken": "the ledger verifies again",
    "checkpoints_unsaved": "checkpoints are saved again",
}
"""To resolve one of these by hand would hide a condition that still holds. It can be silenced."""

HAS_BASELINE = ("drift", "model_drift", "traffic_shift")

_ACCEPTED = "its incident was accepted"


class ShownIncident(Incident):
    """An incident, with its state at this moment."""

    status: IncidentState
    diff: str | None = None
    """Of an `unapproved_change`: its release against the one before, read from the ledger."""
    hijacks: list[ShownHijack] | None = None
    """Of one `hijacked` incident that was asked for by its id: its calls and passages, read from the ledger."""

    @field_serializer("environment")
    def _named(self, environment: str | None) -> str:
        return environment or PRODUCTION


class Silence(Body):
    """For how long an incident is to notify nobody."""

    minutes: Annotated[float, Field(ge=0, le=LONGEST_SILENCE, description="0 ends a silence.")]


class SeenAgents(Body):
    """The agents that the operator saw in a model's incident. Any that joined since keep their drift and baseline."""

    agents: list[Name]


@router.get("/incidents")
def get_incidents(
    caller: Reader, services: Serving, agent_id: Name | None = None, resolved: bool = False, diffs: bool = True
) -> list[ShownIncident]:
    """Open incidents, the most urgent first. With `resolved`, also those that ended in the last week.

    The first 50 unapproved changes come with their diffs, unless `diffs` is false or ClickHouse is down.
    """
    incidents = services.store.incidents
    found = incidents.of(caller.agent(agent_id)) if agent_id else incidents.all(caller.tenant)
    listed = [each for each in sorted(found, key=Incident.urgency) if resolved or not each.resolved]
    changes = incident_diffs(services, listed) if diffs else {}
    return [_shown(each, changes.get(each.id)) for each in listed]


@router.get("/incidents/{incident_id}")
def get_incident(incident_id: str, caller: Reader, services: Serving) -> ShownIncident:
    incident = _found(services, caller, incident_id)
    shown = _shown(incident, incident_diffs(services, [incident]).get(incident.id))
    return shown.model_copy(update={"hijacks": hijacks_of(services, incident)})


@router.post("/incidents/{incident_id}/acknowledge")
def post_acknowledge(incident_id: str, caller: Operator, services: Serving) -> ShownIncident:
    """Says that someone is on it."""
    incident = _open(services, caller, incident_id)
    action = IncidentAction.now(incident.agent, incident=incident.id, action="acknowledge", operator=caller.name)
    return _decide(services, action)


@router.post("/incidents/{incident_id}/silence")
def post_silence(incident_id: str, body: Silence, caller: Operator, services: Serving) -> ShownIncident:
    """Holds back its notifications for a time."""
    incident, until = _open(services, caller, incident_id), datetime.now(UTC) + timedelta(minutes=body.minutes)
    fields = {"incident": incident.id, "action": "silence", "operator": caller.name, "until": until}
    return _decide(services, IncidentAction.now(incident.agent, **fields))


@router.post("/incidents/{incident_id}/resolve")
def post_resolve(incident_id: str, caller: Operator, services: Serving) -> ShownIncident:
    """Closes one that does not end by itself: a hijack, misaligned answers, failed probes, a dead letter, a gap.

    A confirmed hijack takes its parts with it. A warning does not: that it was false says nothing of them.
    """
    incident = _open(services, caller, incident_id)
    if when := ENDS_BY_ITSELF.get(incident.kind):
        raise BadInputError(f"this incident resolves when {when}. Until then, it can be silenced")
    if (incident.kind, incident.severity) == ("hijacked", "critical"):
        for part in services.store.incidents.open_parts(incident):
            _decide(services, part.resolving(f"{caller.name} resolved the incident that it is part of", caller.name))
    return _decide(services, incident.resolving(f"{caller.name} resolved it", caller.name))


@router.post("/incidents/{incident_id}/accept")
def post_accept(
    incident_id: str, caller: Operator, services: Serving, body: SeenAgents | None = None
) -> dict[str, int]:
    """Accepts the new behaviour as the baseline: of the agent or, for a model, of the agents that it lists.

    For an unapproved change, it approves the release.
    """
    incident = _open(services, caller, incident_id)
    if incident.kind == "unapproved_change":
        outcome = approve(
            services, caller, incident.agent_id, reason=_ACCEPTED, scope="running", release=incident.release
        )
        return {"agents": 1, "releases": len(outcome.releases)}
    if incident.kind not in HAS_BASELINE:
        raise BadInputError("only drift, a traffic shift and an unapproved change can be accepted")
    if incident.agent_id:
        accept_baselines(services, caller, {incident.agent_id: None}, incident=incident)
        return {"agents": 1}
    names = set(incident.agents).intersection(body.agents if body else incident.agents)
    accept_baselines(services, caller, dict.fromkeys(sorted(names)), incident=incident)
    _decide(services, incident.resolving(f"{caller.name} accepted new baselines", caller.name))
    return {"agents": len(names)}


def _found(services: Services, caller: Caller, incident_id: str) -> Incident:
    if (incident := services.store.incidents.get(caller.tenant, incident_id)) is None:
        raise HTTPException(404, "there is no such incident, or it was resolved more than a week ago")
    return incident


def _open(services: Services, caller: Caller, incident_id: str) -> Incident:
    if (incident := _found(services, caller, incident_id)).resolved:
        raise BadInputError("this incident is resolved already")
    return incident


def _decide(services: Services, record: Alert | IncidentAction) -> ShownIncident:
    """It takes effect here and now, so that a stalled pipeline can be acknowledged too."""
    services.store.log.append([record])
    services.store.incidents.take(record)
    return _shown(next(each for each in services.store.incidents.of(record.agent) if each.id == record.incident))


def _shown(incident: Incident, diff: str | None = None) -> ShownIncident:
    return ShownIncident(**dict(incident), status=incident.state(datetime.now(UTC)), diff=diff)
