"""Every agent of a tenant in its order, for thousands at once.

The roster works out each agent's kernel too, which is too slow for that. And no object is made for each agent
here, since that many would set off a full garbage collection within the request.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from keelwatch.queries.overview import Latest, Overview
from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.server.context import Services
from keelwatch.server.report import STATES, by_agent, canary_checks, state_of
from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.state import Cached, Stored
from keelwatch.stream_agents.state.agents import ActiveQuarantine
from keelwatch.stream_agents.state.incidents import Incident

_RANKS = {state: rank for rank, state in enumerate(STATES)}


class _Gist(Stored):
    """The part of an agent's status that its place in the fleet depends on."""

    parents: tuple[str, ...] = ()
    hold: ActiveQuarantine | None = None
    bad_runs: int = 0


@dataclass(frozen=True)
class Fleet:
    states: dict[str, str]
    """Worst first, and those that a quarantine stops right after the agent that it is for."""
    latest: Latest
    parents: dict[str, tuple[str, ...]]
    children: dict[str, list[str]]
    holders: dict[str, str]
    """Each agent that is stopped, with the nearest whose quarantine does it."""


class FleetSummary:
    """Keep one: it reads again only the statuses that have changed."""

    def __init__(self, services: Services) -> None:
        self._services, self._gists = services, Cached(services.store.state, "statuses", _Gist)

    def take(self, tenant: str, incidents: Sequence[Incident]) -> Fleet:
        store, prefix = self._services.store, Agent(tenant, "").key
        latest = Overview(store.clickhouse).latest(tenant)
        gists = {key[len(prefix) :]: gist for key, gist in self._gists.current().items() if key.startswith(prefix)}
        names = {*latest.models, *gists, *configured(store.settings, tenant)}
        parents = {name: gist.parents for name, gist in gists.items() if gist.parents}
        if any(section.parent for section in store.settings.agents):
            for name in names:
                if parent := self._services.registry.profile(Agent(tenant, name)).settings.parent:
                    parents[name] = tuple(dict.fromkeys([parent, *parents.get(name, ())]))
        children = defaultdict(list)
        for name, above in parents.items():
            for parent in above:
                children[parent].append(name)
        holds = {name: gist.hold for name, gist in gists.items() if gist.hold}
        holders = _holders(list(holds), children)
        by_people = _holders([name for name, hold in holds.items() if not hold.automatic], children)
        for name in holders.keys() - holds.keys():
            if self._services.registry.profile(Agent(tenant, name)).settings.observe_only:
                del holders[name]
                holders |= {name: by_people[name]} if name in by_people else {}
        failing = {name for name, gist in gists.items() if gist.bad_runs}
        current = [incident for incident in incidents if not incident.resolved]
        theirs, canaries = by_agent(current), canary_checks(self._services, current)

        def state_with(own: Sequence[Incident], quarantined: bool, failing: bool, scored: bool, learning: bool) -> str:
            return state_of(own, canaries, quarantined=quarantined, failing=failing, scored=scored, learning=learning)

        # Most agents have no incident, and so are in one of a few states.
        state_without = functools.cache(functools.partial(state_with, ()))
        ranked = []
        for name in {*names, *children} - {""}:
            signs = name in holders, name in failing, name in latest.scored, name in latest.learning
            state = state_with(theirs[name], *signs) if name in theirs else state_without(*signs)
            lead = holders.get(name, name)
            ranked.append((_RANKS[state], -latest.trends.get(lead, 0), lead, lead != name, name))
        ranked.sort()
        return Fleet({each[-1]: STATES[each[0]] for each in ranked}, latest, parents, dict(children), holders)


def configured(settings: Settings, tenant: str) -> set[str]:
    """The agents that the settings name. They may have sent no event."""
    sections = (each for each in settings.agents if (each.tenant or DEFAULT_TENANT) == tenant)
    return {name for each in sections for name in (each.id, each.parent) if name and not set(name) & set("*?")}


def _holders(quarantined: list[str], children: Mapping[str, list[str]]) -> dict[str, str]:
    holders, reached = {name: name for name in quarantined}, list(quarantined)
    for name in reached:
        for child in children.get(name, ()):
            if child not in holders:
                holders[child] = holders[name]
                reached.append(child)
    return holders
