"""The fleet, worst first."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from keelwatch.records.base import DEFAULT_TENANT, Agent
from keelwatch.server.context import Services
from keelwatch.server.dashboard.visit import PageNumber, Search, Visiting
from keelwatch.server.report import STATES, by_agent, canary_checks, state_of
from keelwatch.sinks.overview import Latest, Overview
from keelwatch.stream_agents.incidents import Incident
from keelwatch.stream_agents.roster import Status
from keelwatch.stream_agents.state import Cached
from keelwatch.stream_agents.watches import watched_keys

router = APIRouter()

PAGE = 50
URGENT = 3

_RANKS = {state: rank for rank, state in enumerate(STATES)}
_UNSEEN, _UNTOUCHED = Latest(), Status()


class Member(NamedTuple):
    id: str
    state: str
    latest: Latest
    parents: Sequence[str]
    children: int
    stopped_with: str | None
    """The ancestor whose quarantine stops it."""


@dataclass(frozen=True)
class Family:
    named: set[str]
    """Agents that a finding, a child or the settings name. They may have sent no event."""
    statuses: dict[str, Status]
    parents: dict[str, list[str]]
    children: dict[str, list[str]]


class Fleets:
    """Keep one: it reads again only the statuses that have changed.

    The roster works out each agent's kernel too, which is too slow for thousands at once.
    """

    def __init__(self, services: Services) -> None:
        self._services, self._statuses = services, Cached(services.store.state, "statuses", Status)

    def family(self, tenant: str) -> Family:
        store, prefix = self._services.store, Agent(tenant, "").key
        statuses = {
            key[len(prefix) :]: status for key, status in self._statuses.current().items() if key.startswith(prefix)
        }
        sections = [each for each in store.settings.agents if (each.tenant or DEFAULT_TENANT) == tenant]
        named = {*statuses, *(each.id for each in sections if not set(each.id) & set("*?"))}
        parents = {name: status.parents for name, status in statuses.items() if status.parents}
        if any(section.parent for section in store.settings.agents):
            watched = (key[len(prefix) :] for key in watched_keys(store.state) if key.startswith(prefix))
            for name in {*named, *watched}:
                if parent := self._services.roster.profile(Agent(tenant, name)).settings.parent:
                    parents[name] = list(dict.fromkeys([parent, *parents.get(name, ())]))
        children = defaultdict(list)
        for name, above in parents.items():
            for parent in above:
                children[parent].append(name)
        return Family({*named, *children} - {""}, statuses, parents, dict(children))

    def members(self, tenant: str, incidents: Sequence[Incident]) -> list[Member]:
        """Worst first, and those that a quarantine stops right after the agent that it is for."""
        latest = Overview(self._services.store.clickhouse).latest(tenant)
        family = self.family(tenant)
        stopped = _stopped(family)
        current = [incident for incident in incidents if not incident.resolved]
        theirs, canaries = by_agent(current), canary_checks(self._services, current)
        members = []
        for name in {*latest, *family.named}:
            seen, holder = latest.get(name, _UNSEEN), stopped.get(name)
            state = state_of(
                theirs.get(name, ()),
                canaries,
                held=holder is not None,
                failing=family.statuses.get(name, _UNTOUCHED).bad_runs > 0,
                scored=seen.scored,
                learning=seen.learning,
            )
            below = len(family.children.get(name, ()))
            above = family.parents.get(name, ())
            members.append(Member(name, state, seen, above, below, None if holder == name else holder))

        def rank(member: Member) -> tuple[int, float, str, bool, str]:
            lead = member.stopped_with or member.id
            trend = latest.get(lead, _UNSEEN).trend or 0
            return _RANKS[member.state], -trend, lead, bool(member.stopped_with), member.id

        return sorted(members, key=rank)


def fleets_of(request: Request) -> Fleets:
    fleets: Fleets = request.app.state.fleets
    return fleets


def _stopped(family: Family) -> dict[str, str]:
    """Each agent that is stopped, with the nearest whose quarantine does it."""
    holders = {name: name for name, status in family.statuses.items() if status.hold}
    reached = list(holders)
    for name in reached:
        for child in family.children.get(name, ()):
            if child not in holders:
                holders[child] = holders[name]
                reached.append(child)
    return holders


def _most_urgent(current: Sequence[Incident]) -> list[Incident]:
    """One for each agent, so that one agent's troubles do not hide another's."""
    firsts: dict[str, Incident] = {}
    for incident in sorted((each for each in current if not each.part_of), key=Incident.urgency):
        firsts.setdefault(incident.agent_id or incident.id, incident)
    return list(firsts.values())[:URGENT]


@router.get("/")
def fleet_page(
    visit: Visiting, q: Search = "", state: Search = "", parent: Search = "", page: PageNumber = 1
) -> Response:
    tenant, sought = visit.caller.tenant, q.strip().casefold()
    incidents = visit.services.incidents.all(tenant)
    members = fleets_of(visit.request).members(tenant, incidents)
    matching = [
        member
        for member in members
        if (not state or member.state == state)
        and (not parent or parent in member.parents)
        and (not sought or sought in member.id.casefold() or sought in member.latest.model.casefold())
    ]
    shown = matching[(page - 1) * PAGE : page * PAGE]
    current = [incident for incident in incidents if not incident.resolved]
    counts = Counter(member.state for member in members)
    return visit.page(
        "fleet.html",
        incidents_of_tenant=incidents,
        urgent=_most_urgent(current),
        drifting_models={each.model: each.id for each in current if each.kind == "model_drift"},
        total=len(members),
        counts={name: counts[name] for name in STATES if counts[name]},
        matching=len(matching),
        members=shown,
        activity=Overview(visit.services.store.clickhouse).activity(tenant, [member.id for member in shown]),
        q=q,
        state=state,
        parent=parent,
        page=page,
        pages=math.ceil(len(matching) / PAGE),
    )
