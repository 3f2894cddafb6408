"""Every agent of a tenant in its order, for thousands at once.

`AgentRegistry` works out each agent's kernel too, which is too slow for that. And no object is made for each agent
here, since that many would set off a full garbage collection within the request.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from keelwatch.identity.ancestry import Ancestry
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.server.agent_states import STATES, AgentSignals, by_agent, canary_checks, documents_of
from keelwatch.settings import Settings
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store

_RANKS = {state: rank for rank, state in enumerate(STATES)}


@dataclass(frozen=True)
class Fleet:
    """A tenant's agents, as the fleet page lists them."""

    states: dict[str, str]
    """Worst first, and those that a quarantine stops right after the agent that it is for."""
    signals: AgentSignals
    ancestry: Ancestry[str]
    stopped_by: dict[str, str]
    """Each agent that is stopped, with the nearest whose quarantine does it."""


class FleetSummary:
    """Ranks a tenant's agents by their states. Retired agents are left out."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def take(self, tenant: str, incidents: Sequence[Incident]) -> Fleet:
        store, registry = self._store, self._store.registry
        signals, statuses = AgentSignals.read(store, tenant), documents_of(registry.short_statuses, tenant)
        names = {*signals.models, *statuses, *configured(store.settings, tenant)}
        parents = {name: status.parents for name, status in statuses.items() if status.parents}
        if any(section.parent for section in store.settings.agents):
            for name in names:
                if parent := registry.profile(Agent(tenant, name)).settings.parent:
                    parents[name] = tuple(dict.fromkeys([parent, *parents.get(name, ())]))
        ancestry = Ancestry(parents, lambda name: registry.observes_only(Agent(tenant, name)))
        stopped = ancestry.stopped_by({name: status.hold.automatic for name, status in statuses.items() if status.hold})
        failing = {name for name, status in statuses.items() if status.bad_runs}
        current = [incident for incident in incidents if not incident.resolved]
        theirs, canaries = by_agent(current), canary_checks(store, current)
        if retired := {name for name, status in statuses.items() if status.retired}:
            working = {name: above for name, above in parents.items() if name not in retired}
            ancestry = Ancestry(working, lambda name: registry.observes_only(Agent(tenant, name)))
        ranked = []
        for name in {*names, *ancestry.children} - retired - {""}:
            own = theirs.get(name, ())
            state = signals.state(name, own, canaries, quarantined=name in stopped, failing=name in failing)
            lead = stopped.get(name, name)
            ranked.append((_RANKS[state], -signals.trends.get(lead, 0), lead, lead != name, name))
        ranked.sort()
        return Fleet({each[-1]: STATES[each[0]] for each in ranked}, signals, ancestry, stopped)


def configured(settings: Settings, tenant: str) -> set[str]:
    """The agents that the settings name. They may have sent no event."""
    sections = (each for each in settings.agents if (each.tenant or DEFAULT_TENANT) == tenant)
    return {name for each in sections for name in (each.id, each.parent) if name and not set(name) & set("*?")}
