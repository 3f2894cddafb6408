"""Puts together, for each agent, its state and the incidents behind it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.queries.call_health import CallHealth
from keelwatch.queries.call_outcomes import CallOutcome
from keelwatch.queries.listings import Listings
from keelwatch.records.base import PRODUCTION, Agent, Interaction
from keelwatch.records.decisions import CanaryReport, ProbeReport, cannot_stop
from keelwatch.records.releases import ReleaseReport
from keelwatch.server.context import Services
from keelwatch.server.dependencies import dependencies
from keelwatch.server.diffs import incident_diffs
from keelwatch.server.shown_releases import live_releases
from keelwatch.stream_agents.state.agents import AgentRegistry
from keelwatch.stream_agents.state.incidents import Incident
from keelwatch.stream_agents.store import Store

STATES = (
    "quarantined",
    "failing",
    "hijacked",
    "drifting",
    "unapproved",
    "cleared",
    "traffic_shift",
    "unknown",
    "learning",
    "steady",
)
"""Worst first."""

EXAMPLE_CHARS = 600

_STATE_OF_KIND = {"drift": "drifting", "unapproved_change": "unapproved", "traffic_shift": "traffic_shift"}
_FIGURES = ("events", "events_outside_production", "dropped", "last_event", "score", "trend")
_UNSEEN = {"events": 0, "events_outside_production": 0}
_EXPLAINED = {
    *("id", "kind", "severity", "summary", "changes", "began", "began_id", "event_id", "before_ids", "after_ids"),
    *("model", "agents", "part_of", "resolved", "resolution", "release", "step", "cause", "began_with"),
    "conversation_id",
}


def report(services: Services, tenant: str, agent_id: str | None) -> dict[str, Any]:
    """While ClickHouse does not answer, it has what the live state knows: no figures, examples or diffs.

    Only the report of one agent has examples, diffs and its running releases.
    """
    store, has_history = services.store, services.history_answers()
    activity = store.history.activity(tenant, agent_id) if has_history else {}
    calls = CallHealth(store.clickhouse).latest_by_agent(tenant, agent_id) if has_history else {}
    known = {*activity, *(agent.id for agent in store.registry.agents() if agent.tenant == tenant)}
    if agent_id is not None and agent_id not in known:
        raise BadInputError(f"there is no agent named {agent_id!r}")
    resolved_agents = store.registry.resolve_all(Agent(tenant, name) for name in ([agent_id] if agent_id else known))
    found = [each for each in store.incidents.all(tenant) if not agent_id or each.agent_id in (agent_id, "")]
    incidents, canaries = by_agent(found), canary_checks(store, found) if has_history else {}
    runs = store.history.findings(ProbeReport, tenant, agent_id, last=1) if has_history else []
    probes, quotes = {run.agent_id: run.summary for run in runs}, agent_id and has_history
    diffs = incident_diffs(services, sorted(found, key=Incident.urgency)) if quotes else {}
    agents: list[dict[str, Any]] = []
    for agent, resolved in resolved_agents.items():
        seen, own = activity.get(agent.id, _UNSEEN if has_history else {}), incidents.get(agent.id, ())
        state = state_of(
            own,
            canaries,
            quarantined=resolved.quarantine is not None,
            failing=resolved.status.bad_runs > 0,
            scored=seen.get("score") is not None,
            learning=seen.get("learning", True),
        )
        agents.append(
            {
                "agent_id": agent.id,
                "state": state,
                **{name: seen.get(name) for name in _FIGURES},
                "model_calls": asdict(calls[agent.id]) if agent.id in calls else None,
                "kernel": resolved.label,
                "parents": resolved.parents,
                "quarantine": resolved.quarantine,
                "unenforced": bool(resolved.quarantine and store.registry.enforcers.unenforced(agent)),
                "probes": probes.get(agent.id),
                "incidents": [
                    _explained(each, canaries, diffs) | (_quoted(store, each) if quotes else {}) for each in own
                ],
            }
        )
    if agent_id:
        agents[0]["releases"] = [each for each in live_releases(store.state, Agent(tenant, agent_id)) if each.runs]
    return {
        "agents": sorted(agents, key=lambda agent: (STATES.index(agent["state"]), agent["agent_id"])),
        "fleet": [_explained(each, canaries, diffs) for each in incidents.get("", ()) if not each.resolved],
        "dependencies": dependencies(store, tenant),
        "has_history": has_history,
    }


def by_agent(incidents: Iterable[Incident]) -> dict[str, list[Incident]]:
    grouped = defaultdict(list)
    for incident in incidents:
        grouped[incident.agent_id].append(incident)
    return grouped


def canary_checks(store: Store, incidents: Iterable[Incident]) -> dict[str, CanaryReport]:
    """What the canaries last said of each drift, by its incident's id."""
    drifts = {(*each.agent, each.event_id): each.id for each in incidents if each.kind == "drift" and each.event_id}
    return {
        drifts[*check.agent, check.event_id]: check
        for sealed in Listings(store.clickhouse).about(list(drifts), [CanaryReport])
        if isinstance(check := sealed.record, CanaryReport) and check.event_id and check.outcome != "recorded"
    }


def unenforced_notice(registry: AgentRegistry, agent: Agent) -> str | None:
    """Says, as things stand now, that nothing stops a quarantined agent or some of its descendants."""
    if not (order := registry.resolve(agent).quarantine):
        return None
    descendants = registry.stopped_with([agent], automatic=order.automatic)[agent]
    return cannot_stop(names) if (names := registry.enforcers.unenforced(agent, descendants)) else None


def state_of(
    incidents: Sequence[Incident],
    canaries: Mapping[str, CanaryReport],
    quarantined: bool,
    failing: bool,
    scored: bool,
    learning: bool,
) -> str:
    """One of STATES. Only incidents in production count."""
    if quarantined:
        return "quarantined"
    if failing:
        return "failing"
    current = (each for each in incidents if not each.resolved and each.environment is None)
    if shown := {state for each in current if (state := _state_shown_by(each, canaries))}:
        return min(shown, key=STATES.index)
    if not scored:
        return "unknown"
    return "learning" if learning else "steady"


def _state_shown_by(incident: Incident, canaries: Mapping[str, CanaryReport]) -> str | None:
    if incident.kind == "drift" and (check := canaries.get(incident.id)) and check.outcome == "cleared":
        return "cleared"
    if (incident.kind, incident.severity) == ("hijacked", "critical"):
        return "hijacked"
    return _STATE_OF_KIND.get(incident.kind)


def examples(store: Store, incident: Incident | ReleaseReport) -> dict[str, list[Interaction] | None]:
    """The events from before and after that show its change best, but for erased ones. None until they are sealed."""
    sides = {"before": incident.before_ids, "after": incident.after_ids}
    keys = [(*incident.agent, event_id) for ids in sides.values() for event_id in ids]
    sealed = {event.id: event for event in store.history.events(keys).values()}
    return {
        side: [sealed[each] for each in ids if sealed[each].text] if sealed.keys() >= set(ids) else None
        for side, ids in sides.items()
    }


def _explained(incident: Incident, canaries: Mapping[str, CanaryReport], diffs: Mapping[str, str]) -> dict[str, Any]:
    check = canaries.get(incident.id)
    return {
        **incident.model_dump(include=_EXPLAINED),
        "open": incident.resolved is None,
        "status": incident.state(datetime.now(UTC)),
        "raised": incident.time,
        "environment": incident.environment or PRODUCTION,
        "version": incident.version_label,
        "diff": diffs.get(incident.id),
        "canaries": check and {"outcome": check.outcome, "summary": check.summary},
    }


def _quoted(store: Store, incident: Incident) -> dict[str, Any]:
    return {
        side: [
            {"id": e.id, "request": e.text.request[:EXAMPLE_CHARS], "response": e.text.response[:EXAMPLE_CHARS]}
            | ({"error": error[:EXAMPLE_CHARS]} if (error := CallOutcome.of(e).error) else {})
            for e in events or ()
            if e.text
        ]
        for side, events in examples(store, incident).items()
    }
