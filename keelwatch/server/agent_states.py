"""The one definition of an agent's state, for the dashboard, the report and the metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self, TypeVar

from keelwatch.queries.listings import Listings
from keelwatch.queries.overview import Overview
from keelwatch.records.base import Agent
from keelwatch.records.decisions import CanaryReport
from keelwatch.stream_agents.ports.state import Cached, Stored
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.readiness import Readiness
from keelwatch.stream_agents.store import Store

S = TypeVar("S", bound=Stored)

STATES = (
    "quarantined",
    "failing",
    "hijacked",
    "drifting",
    "unapproved",
    "misaligned",
    "calls_failing",
    "cleared",
    "silent",
    "traffic_shift",
    "unknown",
    "learning",
    "steady",
)
"""Worst first."""

_STATE_OF_KIND = {
    "unapproved_change": "unapproved",
    "misaligned": "misaligned",
    "provider_outage": "calls_failing",
    "silent": "silent",
    "traffic_shift": "traffic_shift",
}


@dataclass
class AgentSignals:
    """What the scores and the live state say of a tenant's agents in production, apart from incidents and orders."""

    models: dict[str, str] = field(default_factory=dict)
    """For every agent that has sent an event in any environment, though it may be empty."""
    trends: dict[str, float] = field(default_factory=dict)
    scored: set[str] = field(default_factory=set)
    learning: set[str] = field(default_factory=set)
    silent: set[str] = field(default_factory=set)
    readiness: dict[str, Readiness] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store, tenant: str, agent_id: str | None = None, *, has_history: bool = True) -> Self:
        """Of one agent, or of all. Without the history, none counts as scored."""
        signals, now = cls(), datetime.now(UTC)
        if has_history:
            latest = Overview(store.clickhouse).latest(tenant, agent_id)
            signals = cls(latest.models, latest.trends, latest.scored, latest.learning)
        signals.readiness = documents_of(store.readiness.all, tenant, agent_id)
        for name, readiness in signals.readiness.items():
            (signals.learning.add if readiness.learning else signals.learning.discard)(name)
            if not readiness.has_trend:
                signals.trends.pop(name, None)
        for name, seen in documents_of(store.last_seen.all, tenant, agent_id).items():
            is_gone = (
                seen.is_long_gone(now) and store.registry.profile(Agent(tenant, name)).settings.silent_after is None
            )
            if seen.missed or is_gone:
                signals.silent.add(name)
        return signals

    def state(
        self,
        name: str,
        incidents: Sequence[Incident],
        canaries: Mapping[str, CanaryReport],
        *,
        quarantined: bool,
        failing: bool,
    ) -> str:
        """One of STATES. `incidents` are the agent's own, of which only those in production count."""
        if quarantined:
            return "quarantined"
        if failing:
            return "failing"
        if name in self.silent:
            usual = "silent"
        else:
            usual = "unknown" if name not in self.scored else "learning" if name in self.learning else "steady"
        if not incidents:
            return usual
        current = {each.id: each for each in incidents if not each.resolved and each.environment is None}
        shown = (_state_shown_by(each, current, canaries) for each in current.values())
        return min([usual, *filter(None, shown)], key=STATES.index)

    def state_of(
        self, name: str, resolved: ResolvedAgent, incidents: Sequence[Incident], canaries: Mapping[str, CanaryReport]
    ) -> str:
        """One of STATES, or else "retired"."""
        if resolved.status.retired and not resolved.quarantine:
            return "retired"
        quarantined, failing = resolved.quarantine is not None, resolved.status.bad_runs > 0
        return self.state(name, incidents, canaries, quarantined=quarantined, failing=failing)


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


def documents_of(collection: Cached[S], tenant: str, agent_id: str | None = None) -> dict[str, S]:
    """Those of a tenant's agents, or of one of them, by the agent's id."""
    prefix = Agent(tenant, "").key
    found = collection.get_many([Agent(tenant, agent_id).key]) if agent_id else collection.current()
    return {key[len(prefix) :]: each for key, each in found.items() if key.startswith(prefix)}


def _state_shown_by(
    incident: Incident, own: Mapping[str, Incident], canaries: Mapping[str, CanaryReport]
) -> str | None:
    is_critical = incident.severity == "critical"
    if incident.kind == "drift":
        # A few harmless prompts do not outweigh a confirmation, nor the other agents that drift with its model.
        is_borne_out = is_critical or (incident.part_of is not None and incident.part_of not in own)
        check = canaries.get(incident.id)
        return "cleared" if check and check.outcome == "cleared" and not is_borne_out else "drifting"
    if incident.kind == "hijacked":
        return "hijacked" if is_critical else None
    return _STATE_OF_KIND.get(incident.kind)
