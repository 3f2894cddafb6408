"""Every agent of a tenant in its order, for thousands at once.

`AgentRegistry` works out each agent's kernel too, which is too slow for that. And no object is made for each agent
here, since that many would set off a full garbage collection within the request.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from keelwatch.identity.ancestry import Ancestry
from keelwatch.queries.overview import Latest, Overview
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.server.report import STATES, by_agent, canary_checks, state_of
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.state import Cached, Stored
from keelwatch.stream_agents.state.agents import ActiveQuarantine
from keelwatch.stream_agents.state.incidents import Incident
from keelwatch.stream_agents.store import Store

_RANKS = {state: rank for rank, state in enumerate(STATES)}


class _ShortStatus(Stored):
    """The part of an agent's status that its place in the fleet depends on."""

    parents: tuple[str, ...] = ()
    hold: ActiveQuarantine | None = None
    bad_runs: int = 0


@dataclass(frozen=True)
class Fleet:
    """A tenant's agents, as the fleet page lists them."""

    states: dict[str, str]
    """Worst first, and those that a quarantine stops right after the agent that it is for."""
    latest: Latest
    ancestry: Ancestry[str]
    stopped_by: dict[str, str]
    """Each agent that is stopped, with the nearest whose quarantine does it."""


class FleetSummary:
    """Ranks a tenant's agents for the fleet page. Keep one: it reads again only the statuses that have changed."""

    def __init__(self, store: Store) -> None:
        self._store, self._statuses = store, Cached(store.state, "statuses", _ShortStatus)

    def take(self, tenant: str, incidents: Sequence[Incident]) -> Fleet:
        store, registry, prefix = self._store, self._store.registry, Agent(tenant, "").key
        latest = Overview(store.clickhouse).latest(tenant)
        statuses = {
            key[len(prefix) :]: status for key, status in self._statuses.current().items() if key.startswith(prefix)
        }
        names = {*latest.models, *statuses, *configured(store.settings, tenant)}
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
        # Most agents have no incident, and so are in one of a few states.
        state_without = functools.cache(functools.partial(state_of, (), canaries))
        ranked = []
        for name in {*names, *ancestry.children} - {""}:
            signs = name in stopped, name in failing, name in latest.scored, name in latest.learning
            state = state_of(theirs[name], canaries, *signs) if name in theirs else state_without(*signs)
            lead = stopped.get(name, name)
            ranked.append((_RANKS[state], -latest.trends.get(lead, 0), lead, lead != name, name))
        ranked.sort()
        return Fleet({each[-1]: STATES[each[0]] for each in ranked}, latest, ancestry, stopped)


def configured(settings: Settings, tenant: str) -> set[str]:
    """The agents that the settings name. They may have sent no event."""
    sections = (each for each in settings.agents if (each.tenant or DEFAULT_TENANT) == tenant)
    return {name for each in sections for name in (each.id, each.parent) if name and not set(name) & set("*?")}
