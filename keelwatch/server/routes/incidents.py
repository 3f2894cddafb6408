"""Incidents, and what operators do about them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import Field, field_serializer

from keelwatch.errors import BadInputError
from keelwatch.records.base import PRODUCTION, Body
from keelwatch.records.event import Name
from keelwatch.records.findings import IncidentRequest
from keelwatch.records.state_marks import Mark, mark_of, require_unchanged, stale
from keelwatch.server.access import decide_on_key
from keelwatch.server.agent_states import by_agent
from keelwatch.server.baselines import accept_baselines
from keelwatch.server.context import ControlRoute, Operator, Reader, Services, Serving
from keelwatch.server.diffs import incident_diffs
from keelwatch.server.hijacks import ShownHijack, hijacks_of
from keelwatch.server.incident_actions import ACCEPT_RESTS_ON, act, incident_aspects, take
from keelwatch.server.releases import approve, require_as_shown
from keelwatch.stream_agents.stages.triage.requests import action_of
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.incident import Incident, IncidentState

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
    "checkpoints_unsent": "the checkpoint webhook takes them again, or is taken out of the settings",
}
"""To resolve one of these by hand would hide a condition that still holds. It can be silenced."""

HAS_BASELINE = ("drift", "model_drift", "traffic_shift")

_ACCEPTED = "its incident was accepted"


class ShownIncident(Incident):
    """An incident, with its state at this moment."""

    status: IncidentState
    mark: str
    """Names this state. An action that gives it as `seen` does nothing to another."""
    diff: str | None = None
    """Of an `unapproved_change`: its release against the one before, read from the ledger."""
    hijacks: list[ShownHijack] | None = None
    """Of one `hijacked` incident that was asked for by its id: its calls and passages, read from the ledger."""

    @field_serializer("environment")
    def _named(self, environment: str | None) -> str:
        return environment or PRODUCTION


class Seen(Body):
    """The state of an incident that an action was decided on."""

    seen: Mark | None = Field(default=None, description="The `mark` that was read. If it is out of date: 409.")


class Silence(Seen):
    """For how long an incident is to notify nobody."""

    minutes: Annotated[float, Field(ge=0, le=LONGEST_SILENCE, description="0 ends a silence.")]


class SeenAgents(Seen):
    """The agents that the operator saw in a model's incident. Any that joined since keep their drift and baseline."""

    agents: list[Name] | None = None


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
    own = by_agent(found)
    return [_shown(each, own[each.agent_id], changes.get(each.id)) for each in listed]


@router.get("/incidents/{incident_id}")
def get_incident(incident_id: str, caller: Reader, services: Serving) -> ShownIncident:
    incident = _found(services, caller, incident_id)
    shown = _shown(
        incident, services.store.incidents.of(incident.agent), incident_diffs(services, [incident]).get(incident.id)
    )
    return shown.model_copy(update={"hijacks": hijacks_of(services, incident)})


@router.post("/incidents/{incident_id}/acknowledge")
def post_acknowledge(incident_id: str, caller: Operator, services: Serving, body: Seen | None = None) -> ShownIncident:
    """Says that someone is on it."""
    seen = body.seen if body else None
    return _act(services, caller, _open(services, caller, incident_id, seen), seen, action="acknowledge")


@router.post("/incidents/{incident_id}/silence")
def post_silence(incident_id: str, body: Silence, caller: Operator, services: Serving) -> ShownIncident:
    """Holds back its notifications for a time."""
    incident = _open(services, caller, incident_id, body.seen)
    until = datetime.now(UTC) + timedelta(minutes=body.minutes)
    return _act(services, caller, incident, body.seen, action="silence", until=until)


@router.post("/incidents/{incident_id}/resolve")
def post_resolve(incident_id: str, caller: Operator, services: Serving, body: Seen | None = None) -> ShownIncident:
    """Closes one that does not end by itself: a hijack, misaligned answers, failed probes, a dead letter, a gap.

    A confirmed hijack takes its parts with it. A warning does not: that it was false says nothing of them.
    """
    seen = body.seen if body else None
    incident = _open(services, caller, incident_id, seen)
    if when := ends_when(incident):
        raise BadInputError(f"this incident resolves when {when}. Until then, it can be silenced")
    is_whole = (incident.kind, incident.severity) == ("hijacked", "critical")
    parts = services.store.incidents.open_parts(incident) if is_whole else []
    shown = _act(services, caller, incident, seen, action="resolve")
    if incident.app:
        services.store.agent_keys.note([incident.resolving(f"{caller.name} resolved it", caller.name)])
    for part in parts:
        take(services.store, part.resolving(f"{caller.name} resolved the incident that it is part of", caller.name))
    return shown


@router.post("/incidents/{incident_id}/accept")
def post_accept(
    incident_id: str, caller: Operator, services: Serving, body: SeenAgents | None = None
) -> dict[str, int]:
    """Accepts the new behaviour as the baseline: of the agent or, for a model, of the agents that it lists.

    For an unapproved change, it approves the release or the key.
    """
    store, body = services.store, body or SeenAgents()
    incident = _open(services, caller, incident_id, body.seen)

    def require_as_seen() -> None:
        now = _open(services, caller, incident_id, body.seen)
        require_unchanged(body.seen, incident_aspects(now, store.incidents.of(now.agent)), ACCEPT_RESTS_ON)
        if now.is_of_a_release:
            require_as_shown(store, now.agent, now.release, len(now.changes))

    check = None if body.seen is None else require_as_seen
    if incident.app:
        if check:
            check()
        decide_on_key(services, caller, incident.agent, incident.app, _ACCEPTED, allowed=True)
        return {"agents": 1, "keys": 1}
    if incident.kind == "unapproved_change":
        about: dict[str, Any] = {"reason": _ACCEPTED, "scope": "running", "release": incident.release, "check": check}
        return {"agents": 1, "releases": len(approve(services, caller, incident.agent_id, **about).releases)}
    if incident.kind not in HAS_BASELINE:
        raise BadInputError("only drift, a traffic shift and an unapproved change can be accepted")
    if incident.agent_id:
        accept_baselines(services, caller, {incident.agent_id: None}, incident=incident, check=check)
        return {"agents": 1}
    names = set(incident.agents).intersection(incident.agents if body.agents is None else body.agents)
    taken = accept_baselines(services, caller, dict.fromkeys(sorted(names)), incident=incident, check=check)
    if not _found(services, caller, incident_id).resolved:
        take(store, incident.resolving(f"{caller.name} accepted new baselines", caller.name))
    return {"agents": len({each.agent_id for each in taken})}


def ends_when(incident: Incident) -> str | None:
    """None if a person may resolve it. That of a key opens again if the key goes on, unless it is denied."""
    return None if incident.app else ENDS_BY_ITSELF.get(incident.kind)


def _found(services: Services, caller: Caller, incident_id: str) -> Incident:
    if (incident := services.store.incidents.get(caller.tenant, incident_id)) is None:
        raise HTTPException(404, "there is no such incident, or it was resolved more than a week ago")
    return incident


def _open(services: Services, caller: Caller, incident_id: str, seen: str | None) -> Incident:
    if not (incident := _found(services, caller, incident_id)).resolved:
        return incident
    if seen is None:
        raise BadInputError("this incident is resolved already")
    raise stale(f"the incident was resolved: {incident.resolution}")


def _act(services: Services, caller: Caller, incident: Incident, seen: str | None, **action: Any) -> ShownIncident:
    request = IncidentRequest.now(incident.agent, incident=incident.id, operator=caller.name, seen=seen or "", **action)
    if seen is None:
        take(services.store, action_of(request, incident))
    else:
        act(services, request, lambda: _open(services, caller, incident.id, seen))
    own = services.store.incidents.of(incident.agent)
    return _shown(next(each for each in own if each.id == incident.id), own)


def _shown(incident: Incident, own: Sequence[Incident], diff: str | None = None) -> ShownIncident:
    mark = mark_of(incident_aspects(incident, own))
    return ShownIncident(**dict(incident), status=incident.state(datetime.now(UTC)), mark=mark, diff=diff)
