"""Takes an operator's action on an incident, if that is still as they saw it."""

from collections.abc import Callable, Iterable

from keelwatch.records.findings import Alert, IncidentAction, IncidentRequest
from keelwatch.records.state_marks import Aspect, Aspects, require_unchanged, stale
from keelwatch.server.agent_marks import changes_aspect
from keelwatch.server.context import Services
from keelwatch.stream_agents.stages.triage.requests import BEARS_ON, EVIDENCE, action_of, aspects_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store

ACCEPT_RESTS_ON = (*EVIDENCE, "changes")

_STALLED_AFTER = 5.0


def incident_aspects(incident: Incident, of_its_agent: Iterable[Incident]) -> Aspects:
    """To accept a drift or a traffic shift also ends its agent's others, so those are part of its state."""
    ends_others = incident.kind in ("drift", "traffic_shift")
    others = changes_aspect(incident.agent, of_its_agent) if ends_others else Aspect(None, "")
    return {**aspects_of(incident), "changes": others}


def act(services: Services, request: IncidentRequest, still_open: Callable[[], Incident]) -> None:
    """The triage stage decides, since it alone knows the order. `still_open` reads the incident, or raises."""
    store = services.store

    def checked() -> Incident:
        require_unchanged(request.seen, incident_aspects(now := still_open(), ()), BEARS_ON[request.action])
        return now

    def is_answered() -> bool:
        return store.incidents.answer_to(request) is not None

    checked()
    store.log.append([request])
    if request.action == "resolve":
        services.wait_for(is_answered, "triage")
    elif not services.comes_about(is_answered, _STALLED_AFTER):
        # A stalled pipeline has to be acknowledged too.
        take(store, action_of(request, checked()))
        return
    if not store.incidents.answer_to(request):
        checked()
        raise stale()


def take(store: Store, record: Alert | IncidentAction) -> None:
    """It takes effect here and now, without waiting for the triage stage."""
    store.log.append([record])
    store.incidents.take(record)
