"""Which incident speaks for which others. It is worked out when they are read, and never stored."""

from keelwatch.stream_agents.state.hijacks import wholes_of
from keelwatch.stream_agents.state.incident import Incident

_AGAINST_THE_AGENT = ("drift", "misaligned", "probes_failed", "quarantine")


def grouped(incidents: list[Incident]) -> list[Incident]:
    """A model's incident speaks for its agents' like drifts while it lasts, and for nothing else of theirs."""
    incidents.sort(key=lambda incident: incident.opened)
    for n, whole in enumerate(incidents):
        if whole.kind == "model_drift":
            parts = [m for m, each in enumerate(incidents) if _is_part(each, whole)]
            apart = set() if whole.resolved else _with_other_incidents(incidents, set(parts), whole)
            parts = [m for m in parts if incidents[m].agent_id not in apart]
            for m in parts:
                incidents[m] = incidents[m].model_copy(update={"part_of": whole.id})
            drifting = {incidents[m].agent_id for m in parts if not incidents[m].resolved}
            left = set() if whole.resolved else {*whole.accepted} - drifting
            agents = {*whole.agents, *(incidents[m].agent_id for m in parts)} - apart - left
            incidents[n] = whole.model_copy(update={"agents": tuple(sorted(agents))})
    wholes = wholes_of(each for each in incidents if each.kind == "hijacked")
    return _under_changes([e.model_copy(update={"part_of": wholes[e.id]}) if e.id in wholes else e for e in incidents])


def _under_changes(incidents: list[Incident]) -> list[Incident]:
    """An unapproved change speaks for the drift that began with it, unless a model's incident speaks for both."""
    places = {each.id: n for n, each in enumerate(incidents) if each.kind == "unapproved_change"}
    for n, drift in enumerate(incidents):
        if (place := places.get(drift.began_with or "")) is None:
            continue
        change = incidents[place]
        if drift.part_of and not (drift.resolved or change.resolved):
            incidents[place] = change.model_copy(update={"part_of": drift.part_of})
        elif not drift.part_of and (drift.resolved or not change.resolved):
            incidents[n] = drift.model_copy(update={"part_of": change.id})
    return incidents


def _with_other_incidents(incidents: list[Incident], parts: set[int], whole: Incident) -> set[str]:
    """The agents for which a new baseline would also approve another drift, or the breaking of a rule."""
    return {
        each.agent_id
        for place, each in enumerate(incidents)
        if each.tenant == whole.tenant and each.kind in _AGAINST_THE_AGENT and not each.resolved and place not in parts
        if not each.environment
    }


def _is_part(incident: Incident, whole: Incident) -> bool:
    if incident.resolved is None:
        overlaps = whole.resolved is None
    else:
        overlaps = whole.opened <= incident.resolved <= (whole.resolved or incident.resolved)
    return overlaps and whole.accounts_for(incident)
