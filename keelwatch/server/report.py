"""Puts together, for each agent, its state and the incidents behind it."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.queries.call_health import CallHealth
from keelwatch.queries.call_outcomes import CallOutcome
from keelwatch.records.base import PRODUCTION, Agent, Interaction
from keelwatch.records.decisions import CanaryReport, ProbeReport, cannot_stop
from keelwatch.records.releases import ReleaseReport
from keelwatch.records.state_marks import mark_of
from keelwatch.server.agent_marks import agent_aspects
from keelwatch.server.agent_states import STATES, AgentSignals, by_agent, canary_checks, documents_of
from keelwatch.server.context import Services
from keelwatch.server.dependencies import dependencies
from keelwatch.server.diffs import incident_diffs
from keelwatch.server.shown_releases import live_releases
from keelwatch.stream_agents.state.agents import AgentRegistry
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store

EXAMPLE_CHARS = 600

_FIGURES = ("events", "events_outside_production", "dropped", "last_event", "score")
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
    if agent_id is None:
        retired = {name for name, each in documents_of(store.registry.short_statuses, tenant).items() if each.retired}
        known = {*activity, *(agent.id for agent in store.registry.agents() if agent.tenant == tenant)} - retired
    elif agent_id in activity or store.registry.knows(Agent(tenant, agent_id)):
        known = {agent_id}
    else:
        raise BadInputError(f"there is no agent named {agent_id!r}")
    resolved_agents = store.registry.resolve_all(Agent(tenant, name) for name in known)
    found = [each for each in store.incidents.all(tenant) if not agent_id or each.agent_id in (agent_id, "")]
    incidents, canaries = by_agent(found), canary_checks(store, found) if has_history else {}
    runs = store.history.findings(ProbeReport, tenant, agent_id, last=1) if has_history else []
    probes, quotes = (
        {run.agent_id: " ".join(filter(None, (run.summary, run.harm))) for run in runs},
        agent_id and has_history,
    )
    diffs = incident_diffs(services, sorted(found, key=Incident.urgency)) if quotes else {}
    signals = AgentSignals.read(store, tenant, agent_id, has_history=has_history)
    agents: list[dict[str, Any]] = []
    for agent, resolved in resolved_agents.items():
        seen, own = activity.get(agent.id, _UNSEEN if has_history else {}), incidents.get(agent.id, ())
        readiness = signals.readiness.get(agent.id)
        agents.append(
            {
                "agent_id": agent.id,
                "state": signals.state_of(agent.id, resolved, own, canaries),
                "learning_steps": readiness.learning if readiness else (),
                **{name: seen.get(name) for name in _FIGURES},
                "trend": signals.trends.get(agent.id),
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
        shown = Agent(tenant, agent_id)
        agents[0]["mark"] = mark_of(agent_aspects(store, shown, resolved_agents[shown].status.hold, found))
        agents[0]["releases"] = [each for each in live_releases(store.state, Agent(tenant, agent_id)) if each.runs]
        agents[0]["retired"] = resolved_agents[shown].status.retired
    ranks = (*STATES, "retired")
    return {
        "agents": sorted(agents, key=lambda agent: (ranks.index(agent["state"]), agent["agent_id"])),
        "fleet": [_explained(each, canaries, diffs) for each in incidents.get("", ()) if not each.resolved],
        "dependencies": dependencies(store, tenant),
        "has_history": has_history,
    }


def unenforced_notice(registry: AgentRegistry, agent: Agent) -> str | None:
    """Says, as things stand now, that nothing stops a quarantined agent or some of its descendants."""
    if not (order := registry.resolve(agent).quarantine):
        return None
    descendants = registry.stopped_with([agent], automatic=order.automatic)[agent]
    return cannot_stop(names) if (names := registry.enforcers.unenforced(agent, descendants)) else None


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
