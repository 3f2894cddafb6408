"""Answers an operator's request about an incident, at its place among the findings that change the incident."""

from keelwatch.records.base import Record
from keelwatch.records.findings import Alert, IncidentAction, IncidentRequest, StaleAction
from keelwatch.records.state_marks import Aspect, Aspects, changes_since
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents

EVIDENCE = ("severity", "evidence")
BEARS_ON = {"acknowledge": (*EVIDENCE, "acknowledged"), "silence": (*EVIDENCE, "silenced"), "resolve": EVIDENCE}
"""The aspects that each action is held to."""


def aspects_of(incident: Incident) -> Aspects:
    until, by = incident.silenced_until, incident.acknowledged_by
    is_silenced = until and incident.acted and until > incident.acted
    why = f" ({incident.confirmation})" if incident.confirmation else ""
    return {
        "severity": Aspect(
            (incident.severity, incident.from_history),
            f"the incident has become {incident.severity}{why}",
        ),
        "evidence": Aspect((incident.changes, incident.event_ids), f"more has shown in it ({incident.summary})"),
        "acknowledged": Aspect(by, f"{by} has acknowledged it" if by else "its acknowledgement was undone"),
        "silenced": Aspect(
            until and until.timestamp(),
            f"it was silenced until {until:%Y-%m-%d %H:%M} UTC" if is_silenced else "its silence was ended",
        ),
    }


def answer(request: IncidentRequest, known: AgentIncidents) -> list[Record]:
    if request.id in known.answers:
        return []
    incident = known.incidents.get(request.incident)
    # The server acts by itself while this stage is stalled.
    if incident and request.action != "resolve" and incident.acted == request.time:
        known.answer(request, holds=True)
        return []
    if not incident or incident.resolved or changes_since(request.seen, aspects_of(incident), BEARS_ON[request.action]):
        known.answer(request, holds=False)
        return [StaleAction.of(request, request.operator)]
    known.answer(request, holds=True)
    return [action_of(request, incident)]


def action_of(request: IncidentRequest, incident: Incident) -> Alert | IncidentAction:
    if request.action == "resolve":
        alert = incident.resolving(f"{request.operator} resolved it", request.operator)
        return alert.model_copy(update={"time": request.time, "received": request.received})
    fields = request.model_dump(include={"incident", "action", "operator", "until"})
    return IncidentAction.caused_by(
        request, severity=incident.severity if request.action == "acknowledge" else None, **fields
    )
