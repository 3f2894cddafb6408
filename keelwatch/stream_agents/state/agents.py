"""What is known of each agent: the operator's settings for it, its status, its ancestors and its kernel."""

import functools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import AwareDatetime, Field

from keelwatch.divergence.elasticity import ElasticityScheduler, RiskProfile, Thresholds
from keelwatch.errors import ConfigError
from keelwatch.identity.ancestry import MAX_DEPTH, Ancestry
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.compatibility import CompatibilityLayer
from keelwatch.identity.endorsement import Endorsement, apply
from keelwatch.identity.formats import Kernel, Template
from keelwatch.identity.hierarchy import inherit
from keelwatch.identity.scripted_probes import AnyProbe
from keelwatch.records.base import DEFAULT_TENANT, Agent, Model
from keelwatch.records.plain import canonical
from keelwatch.settings import AgentSettings, Declaration, Settings
from keelwatch.stream_agents.ports.state import Cached, Collection, FollowedNames, Shortlist, State, Stored
from keelwatch.stream_agents.state import detectors
from keelwatch.stream_agents.state.detectors import detector_keys, with_detectors
from keelwatch.stream_agents.state.enforcers import Enforcers
from keelwatch.stream_agents.state.orders import ActiveQuarantine
from keelwatch.stream_agents.state.retirement import free

logger = logging.getLogger(__name__)

MAX_PARENTS = 256


class ActiveRetirement(Model):
    """A retirement in force."""

    id: str
    operator: str
    reason: str
    time: AwareDatetime


class AgentStatus(Stored):
    """What an agent's findings add up to. The guard stage alone writes it."""

    chain: str = ""
    offset: int = -1
    applied: list[str] = Field(default_factory=list)
    """The ids of the latest findings, since each may come more than once."""
    stale: list[str] = Field(default_factory=list)
    """Those of them that did nothing, since they named another state."""
    parents: list[str] = Field(default_factory=list)
    removed_parents: list[str] = Field(default_factory=list)
    """By an operator. No event makes one of them a parent again."""
    hold: ActiveQuarantine | None = None
    """Its own quarantine, under the name that is stored."""
    reset_at: AwareDatetime | None = None
    bad_runs: int = 0
    grading: int = 1
    """That of the runs which `bad_runs` counts."""
    setbacks: int = 0
    """How often the agent was found at fault. Each time takes its earned slack back."""
    declared: dict[str, Any] = Field(default_factory=dict)
    endorsements: dict[str, Endorsement] = Field(default_factory=dict)
    had_events: bool = False
    retired: ActiveRetirement | None = None

    @property
    def is_rebuilt(self) -> bool:
        """Whether the agent had events when it was last rebuilt or retired, and so lost its detector.

        Version 0.1.0 left only a status that no finding made.
        """
        return self.had_events or self.offset < 0


class ShortStatus(Stored):
    """The part of an agent's status that its place in the fleet depends on."""

    parents: tuple[str, ...] = ()
    hold: ActiveQuarantine | None = None
    bad_runs: int = 0
    retired: ActiveRetirement | None = None


def why_not_retired(status: AgentStatus | ShortStatus) -> str | None:
    """Retiring must not hide a quarantine, nor drop the probe run that would lead to one."""
    if status.hold:
        return "it is quarantined: reset it first"
    return "it failed its last probe run: reset it first" if status.bad_runs else None


@dataclass(frozen=True)
class Profile:
    """The operator's settings for an agent, with the files that they name."""

    settings: AgentSettings
    template: Template
    kernel: Kernel
    probes: tuple[AnyProbe, ...]
    elasticity: ElasticityScheduler

    def thresholds(self, clean_events: int, *, used_tools: bool) -> Thresholds:
        chosen = self.settings
        risk = RiskProfile(
            tools=chosen.tools or used_tools, vision=chosen.vision, audio=chosen.audio, mcp_servers=chosen.mcp_servers
        )
        return self.elasticity.calculate_thresholds(clean_events, risk)


@dataclass(frozen=True)
class ResolvedAgent:
    """An agent as it stands now, with what it inherits from its ancestors."""

    profile: Profile
    status: AgentStatus
    kernel: Kernel
    """With its endorsed rules, under the kernels of its ancestors."""
    label: str
    quarantine: ActiveQuarantine | None
    """Its own, or an ancestor's."""
    parents: tuple[str, ...]


class AgentRegistry:
    """Puts the settings and the stored statuses together, and says of any agent what binds it."""

    def __init__(self, state: State, settings: Settings) -> None:
        self._settings, self._state = settings, state
        self.catalog = Catalog(settings.identity)
        self.statuses = Collection(state, "statuses", AgentStatus)
        self.short_statuses = Cached(state, "statuses", ShortStatus)
        self.with_rules = self.statuses.shortlist(lambda _, status: status.endorsements)
        self._near_endpoints = Shortlist(
            state, "statuses", ShortStatus, lambda key, status: self._endpoints_at(Agent.from_key(key), status)
        )
        self._scored_near_endpoints = FollowedNames(
            state, detectors.COLLECTION, lambda key: self._endpoints_at(Agent.from_key(key))
        )
        self._shared_profiles: dict[tuple[bool, ...], Profile] = {}
        self.enforcers = Enforcers(state)
        self.profile = functools.lru_cache(50_000)(self._profile)
        self._resolved = functools.lru_cache(50_000)(self._resolve)
        self._bound = functools.lru_cache(1_000)(_bound)
        named = [Agent(section.tenant or DEFAULT_TENANT, section.id) for section in settings.agents]
        self._configured = [agent for agent in named if not set(agent.id) & set("*?")]
        # A mistake in the settings shows now, and not when that agent's first event arrives.
        for agent in named:
            self.profile(agent)

    def resolve(self, agent: Agent, *, parent_id: str | None = None) -> ResolvedAgent:
        """`parent_id` is one that the app names, which may not have reached the stream yet."""
        return self.resolve_all([agent], {agent: parent_id} if parent_id else {})[agent]

    def resolve_all(
        self, agents: Iterable[Agent], named: Mapping[Agent, str] | None = None
    ) -> dict[Agent, ResolvedAgent]:
        wanted = list(dict.fromkeys(agents))
        statuses: dict[Agent, AgentStatus] = {}
        parents: dict[Agent, list[Agent]] = {}
        unread = wanted
        for _ in range(MAX_DEPTH + 1):
            found = self.statuses.get_many(agent.key for agent in unread)
            for agent in unread:
                statuses[agent] = status = found.get(agent.key) or AgentStatus()
                parents[agent] = self._parents(agent, status, (named or {}).get(agent))
            unread = list({parent for agent in unread for parent in parents[agent]} - statuses.keys())
            if not unread:
                break
        ancestry = Ancestry(parents, self.observes_only)
        orders = {agent: status.hold for agent, status in statuses.items() if status.hold}
        stopped = ancestry.stopped_by({agent: order.automatic for agent, order in orders.items()})
        kernels = {agent: self._endorsed(agent, status) for agent, status in statuses.items()}
        resolved_agents = {}
        for agent in wanted:
            # Most ancestors share a kernel, and inheriting one again adds nothing.
            above = {id(kernels[member]): kernels[member] for member in reversed(ancestry.ancestors(agent))}
            kernel, label = self._bound((*above.values(), kernels[agent]))
            resolved_agents[agent] = ResolvedAgent(
                self._declared(agent, statuses[agent]),
                statuses[agent],
                kernel,
                label,
                orders[stopped[agent]] if agent in stopped else None,
                tuple(parent.id for parent in parents[agent]),
            )
        return resolved_agents

    def agents(self) -> list[Agent]:
        """Those that have sent an event, or that a finding, a child or the settings name, but for the retired."""
        ancestry, retired = self._ancestry()
        working = ancestry.parents.keys() - retired
        named = {parent for agent in working for parent in ancestry.parents[agent]}
        return sorted(agent for agent in (working | named) - retired if agent.id)

    def knows(self, agent: Agent) -> bool:
        return bool(self.known_among([agent]))

    def known_among(self, agents: Iterable[Agent]) -> list[Agent]:
        """Retired or not. The whole fleet is looked at only for a name that has nothing of its own."""
        asked = {agent.key: agent for agent in agents}
        own = {*self.short_statuses.get_many(asked), *with_detectors(self._state, [*asked])}
        own |= {agent.key for agent in self._configured}
        parents = self._ancestry()[0].children if asked.keys() - own else {}
        return [agent for key, agent in asked.items() if key in own or agent in parents]

    def with_endpoints(self) -> list[Agent]:
        """Those of `agents` that have one. Of the others, only what was written since the last call is looked at."""
        if not any(section.endpoint for section in self._settings.agents):
            return []
        statuses = {Agent.from_key(key): status for key, status in self._near_endpoints.current().items()}
        retired = {agent for agent, status in statuses.items() if status.retired}
        working = {*map(Agent.from_key, self._scored_near_endpoints.current()), *statuses, *self._configured} - retired
        return sorted({each for agent in working for each in self._endpoints_at(agent, statuses.get(agent))} - retired)

    def _endpoints_at(self, agent: Agent, status: ShortStatus | None = None) -> list[Agent]:
        """Which of an agent and its ancestors have one. An ancestor may be known only by being named."""
        parents = self._parents(agent, status, None)
        line = [agent, *parents, *(above for parent in parents for above in self._parents(parent, None, None))]
        return [each for each in line if each.id and self.profile(each).settings.endpoint]

    def retired_among(self, agents: Iterable[Agent]) -> set[Agent]:
        statuses = self.short_statuses.get_many(agent.key for agent in agents)
        return {Agent.from_key(key) for key, status in statuses.items() if status.retired}

    def free(self, retired: Iterable[Agent]) -> None:
        free(self._state, retired)

    def stopped_with(self, agents: Iterable[Agent], *, automatic: bool) -> dict[Agent, list[str]]:
        """For each agent, the descendants that its quarantine would stop. It binds the retired too, unlisted."""
        ancestry, retired = self._ancestry()
        stopped = {agent: ancestry.stopped_by({agent: automatic}).keys() - retired - {agent} for agent in agents}
        return {agent: sorted(other.id for other in others) for agent, others in stopped.items()}

    def observes_only(self, agent: Agent) -> bool:
        return self.profile(agent).settings.observe_only

    def _ancestry(self) -> tuple[Ancestry[Agent], set[Agent]]:
        """That of all agents, and those of them that are retired."""
        statuses = {Agent.from_key(key): status for key, status in self.short_statuses.current().items()}
        found = {*map(Agent.from_key, detector_keys(self._state)), *statuses, *self._configured}
        parents = {agent: self._parents(agent, statuses.get(agent), None) for agent in found}
        only_named = {parent for above in parents.values() for parent in above} - found
        parents |= {agent: above for agent in only_named if (above := self._parents(agent, None, None))}
        return Ancestry(parents, self.observes_only), {agent for agent, each in statuses.items() if each.retired}

    def _parents(self, agent: Agent, status: AgentStatus | ShortStatus | None, named: str | None) -> list[Agent]:
        named = None if isinstance(status, AgentStatus) and named in status.removed_parents else named
        names = dict.fromkeys([self.profile(agent).settings.parent, *(status.parents if status else ()), named])
        return [Agent(agent.tenant, name) for name in names if name]

    def _endorsed(self, agent: Agent, status: AgentStatus) -> Kernel:
        kernel = self._declared(agent, status).kernel
        return apply(kernel, status.endorsements.values(), datetime.now(UTC)) if status.endorsements else kernel

    def _declared(self, agent: Agent, status: AgentStatus) -> Profile:
        return self._resolved(agent, canonical(status.declared)) if status.declared else self.profile(agent)

    def _resolve(self, agent: Agent, declared: str) -> Profile:
        """A declaration is sealed for good, and the files that it names may go. That must stop no stage."""
        try:
            return self.profile(agent, declared)
        except ConfigError as error:
            logger.error("what an app declared no longer holds, so the operator's settings apply: %s", error)
            return self.profile(agent)

    def _profile(self, agent: Agent, declared: str = "{}") -> Profile:
        if declared != "{}":
            return load_profile(self._settings, self.catalog, agent, Declaration.model_validate_json(declared))
        sections = tuple(section.covers(agent) for section in self._settings.agents)
        if sections not in self._shared_profiles:
            self._shared_profiles[sections] = load_profile(self._settings, self.catalog, agent)
        return self._shared_profiles[sections]


def is_retired(state: State, agent: Agent) -> bool:
    status = Collection(state, "statuses", ShortStatus).get(agent.key)
    return bool(status and status.retired)


def load_profile(settings: Settings, catalog: Catalog, agent: Agent, declared: Declaration | None = None) -> Profile:
    """Raises ConfigError if a file that the agent's settings name is missing or wrong."""
    chosen = settings.for_agent(agent, declared)
    try:
        kernel_name = chosen.kernel or chosen.template
        fit = CompatibilityLayer.check(chosen.template, kernel_name, catalog)
        template, kernel = catalog.template(chosen.template), catalog.kernel(kernel_name)
        if not fit.is_usable:
            raise ConfigError(f"the template {chosen.template} conflicts with the kernel {kernel_name}. {fit.note}")
        own_pack = catalog.family(kernel_name) in catalog.names().probes
        probes = catalog.probes(chosen.probes or (kernel_name if own_pack else "general"))
        maximum = Thresholds(*map(max, chosen.thresholds, chosen.max_thresholds))
        elasticity = ElasticityScheduler(
            base=Thresholds(*chosen.thresholds), maximum=maximum, rate=chosen.elasticity_rate
        )
    except ConfigError as error:
        raise ConfigError(f"in the settings for the agent {agent.id!r}: {error}") from None
    return Profile(chosen, template, kernel, probes, elasticity)


def _bound(line: tuple[Kernel, ...]) -> tuple[Kernel, str]:
    """The last kernel under all those before it."""
    kernel = functools.reduce(inherit, line)
    return kernel, kernel.label
