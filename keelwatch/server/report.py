"""Puts together, for each agent, its state and the incidents behind it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from keelwatch.errors import BadInputError
from keelwatch.records.base import FLEET, Agent, Record
from keelwatch.records.decisions import CanaryReport, ProbeReport
from keelwatch.records.findings import Alert
from keelwatch.server.context import Services
from keelwatch.stream_agents.roster import Standing

R = TypeVar("R", bound=Record)

STATES = ("quarantined", "failing", "drifting", "cleared", "traffic_shift", "unknown", "learning", "steady")
"""Worst first."""

LAST_ALERTS = 40
GAPS_SHOWN = timedelta(days=7)
EXAMPLE_CHARS = 600


def report(services: Services, tenant: str, agent_id: str | None) -> dict[str, Any]:
    history = services.store.history
    activity = history.activity(tenant, agent_id)
    known = {*activity, *(agent.id for agent in services.roster.agents() if agent.tenant == tenant)}
    if agent_id is not None and agent_id not in known:
        raise BadInputError(f"there is no agent named {agent_id!r}")
    standings = services.roster.standings(Agent(tenant, name) for name in ([agent_id] if agent_id else known))
    # An open incident is shown however many alerts came after it.
    alerts = _by_agent(
        [*history.open_alerts(tenant, agent_id), *history.findings(Alert, tenant, agent_id, last=LAST_ALERTS)]
    )
    canaries = _by_agent(history.findings(CanaryReport, tenant, agent_id, last=LAST_ALERTS))
    probes = _by_agent(history.findings(ProbeReport, tenant, agent_id, last=1))
    agents: list[dict[str, Any]] = []
    for agent, standing in standings.items():
        seen = activity.get(agent.id, {"events": 0})
        incidents = _incidents(alerts[agent.id], canaries[agent.id])
        agents.append(
            {
                "agent_id": agent.id,
                "state": _state(standing, seen, incidents),
                **{name: seen.get(name) for name in ("events", "dropped", "last_event", "score", "trend")},
                "kernel": standing.label,
                "parents": standing.parents,
                "quarantine": standing.hold,
                "probes": next((run.summary for run in probes[agent.id]), None),
                "incidents": incidents,
            }
        )
    if agent_id:
        _add_examples(services, Agent(tenant, agent_id), agents[0]["incidents"])
    # Nothing resolves a gap. These incidents may name any tenant's topic, so only the store's own tenant sees them.
    recent = datetime.now(UTC) - GAPS_SHOWN
    fleet = [
        a for a in history.open_alerts(*FLEET) if tenant == FLEET.tenant and (a.alert != "gap" or a.received > recent)
    ]
    return {
        "agents": sorted(agents, key=lambda agent: (STATES.index(agent["state"]), agent["agent_id"])),
        "fleet": _incidents(fleet, ()),
    }


def _by_agent(records: Iterable[R]) -> dict[str, list[R]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.agent_id].append(record)
    return grouped


def _incidents(alerts: Sequence[Alert], canaries: Sequence[CanaryReport]) -> list[dict[str, Any]]:
    ends = {alert.incident: alert for alert in alerts if alert.state == "resolved"}
    checks = {check.event_id: check for check in canaries if check.outcome != "recorded"}
    explained = {"summary", "changes", "began", "began_id", "event_id", "before_ids", "after_ids"}
    incidents = []
    for alert in sorted({alert.id: alert for alert in alerts}.values(), key=lambda alert: alert.received):
        if alert.state == "opened":
            end, check = (
                ends.get(alert.incident),
                checks.get(alert.event_id) if alert.alert == "drift" else None,
            )
            incidents.append(
                {
                    "id": alert.incident,
                    "kind": alert.alert,
                    "open": end is None,
                    "raised": alert.time,
                    **alert.model_dump(include=explained),
                    "resolved": end and end.time,
                    "resolution": end and end.summary,
                    "canaries": check and {"outcome": check.outcome, "summary": check.summary},
                }
            )
    return incidents


def _state(standing: Standing, seen: dict[str, Any], incidents: Sequence[dict[str, Any]]) -> str:
    current = {incident["kind"]: incident for incident in incidents if incident["open"]}
    if standing.hold:
        return "quarantined"
    if standing.status.bad_runs:
        return "failing"
    if drift := current.get("drift"):
        return "cleared" if drift["canaries"] and drift["canaries"]["outcome"] == "cleared" else "drifting"
    if "traffic_shift" in current:
        return "traffic_shift"
    if seen.get("score") is None:
        return "unknown"
    return "learning" if seen["learning"] else "steady"


def _add_examples(services: Services, agent: Agent, incidents: Sequence[dict[str, Any]]) -> None:
    for incident in incidents:
        for side in ("before", "after"):
            keys = [(*agent, event_id) for event_id in incident[f"{side}_ids"]]
            incident[side] = [
                {
                    "id": e.id,
                    "request": e.text.request[:EXAMPLE_CHARS],
                    "response": e.text.response[:EXAMPLE_CHARS],
                }
                for e in services.store.history.events(keys).values()
                if e.text
            ]
