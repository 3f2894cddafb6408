"""Decides which agents get canaries by the clock: those with too little traffic for the drift test to see a swap."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta

from keelwatch.divergence.drift.detector import BASELINE_MIN
from keelwatch.queries.traffic import busy_agents
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.decisions import CanaryReport
from keelwatch.releases.environment import Environment
from keelwatch.settings import ProbeSettings
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stages.icm.canary_basis import approved_until, basis_of, is_outdated, runs_unapproved
from keelwatch.stream_agents.state.agents import AgentRegistry, ResolvedAgent
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.detectors import releases_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import Incidents
from keelwatch.stream_agents.state.probe_queue import ProbeQueue
from keelwatch.stream_agents.state.scheduled_canaries import CanaryPlan, ScheduledCanaries

# In one interval: how often an agent is looked at, which reads its whole detector, and how many runs it gets at most.
_LOOKS, _MOST_RUNS = 24, 4
_BUDGET_SHARE = 0.5  # The rest is kept for escalations.
_READ_WITHIN, _LONGEST_INTERVAL = 5.0, 3650 * 86_400


class CanarySchedule:
    """Plans each scheduled run of the canaries from the shared live state, so every worker comes to the same plan."""

    def __init__(
        self,
        settings: ProbeSettings,
        log: Log,
        state: State,
        clickhouse: ClickHouse,
        registry: AgentRegistry,
        queue: ProbeQueue,
        budget: JudgeBudget | None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        seconds = settings.every if settings.canaries_every is None else settings.canaries_every
        self._every = timedelta(seconds=min(seconds, _LONGEST_INTERVAL))
        self.look_every = self._every / _LOOKS
        self._log, self._state, self._clickhouse, self._registry = log, state, clickhouse, registry
        self._queue, self._budget, self._clock = queue, budget, clock
        self._incidents, self._reads = Incidents(state), OptionalReads(_READ_WITHIN)
        self._looked: dict[Agent, tuple[datetime, datetime | None]] = {}

    def to_look_at(self, agents: Collection[Agent]) -> list[Agent]:
        """Those whose turn it is, but for the busy ones. One that the canaries hold to have drifted is never busy."""
        now, found = self._clock(), self._queue.scheduled.get_many(agent.key for agent in agents if self._every)
        known = {agent: found.get(agent.key) or ScheduledCanaries() for agent in agents if self._every}
        if not (turn := [agent for agent in known if self._has_its_turn(agent, known[agent], now)]):
            return []
        since = now - self._every
        busy = self._reads.attempt(lambda: busy_agents(self._clickhouse, turn, since=since, answers=BASELINE_MIN))
        if busy is None:
            return []
        self._looked |= {agent: (now, known[agent].recorded) for agent in turn}
        return [agent for agent in turn if agent not in busy or known[agent].incident]

    def plan(self, agent: Agent) -> CanaryPlan | None:
        """The run that is due, if any. What holds one up is reported, once in an interval."""
        now, known, resolved = self._clock(), self._known(agent), self._registry.resolve(agent)
        environments = self._environments(agent)
        production = environments.get("")
        if not self._every or resolved.quarantine or (environments and not production):
            return None
        basis, until = basis_of(resolved, production), approved_until(production)
        against = known.fingerprints or self._of_the_baseline(agent, known, production)
        # Early by one look, and by as long for the run itself, so that a swap shows within the interval.
        is_due = known.concluded is None or now - known.concluded >= self._every - 2 * self.look_every
        if until and (known.recorded is None or known.recorded < until):
            # What is recorded before the approval's end may be the old agent, and is recorded again.
            against, is_due = (), is_due or now >= until or bool(known.incident)
        elif not against or (known.fingerprints and is_outdated(known.basis, basis)):
            against, is_due = (), True
        ends_a_drift = known.incident and not against and known.attempted == known.concluded
        if not is_due or (known.attempted and now - known.attempted < self._every / _MOST_RUNS and not ends_a_drift):
            return None
        changes = (each.id for each in self._open(agent) if each.is_of_a_release)
        doubt = None if against else self._doubt(agent, known, resolved, production)
        if why := doubt or (self._budget and self._budget.refusal(agent, _BUDGET_SHARE) and "half the budget is spent"):
            self._report_skipped(agent, known, resolved, why)
            return None
        return CanaryPlan(time=now, basis=basis, against=against, unapproved=next(changes, None))

    def overtaken(self, agent: Agent, plan: CanaryPlan) -> str | None:
        """Why a run's answers must not be used as it planned, if something happened while they were asked."""
        known, resolved = self._known(agent), self._registry.resolve(agent)
        production = self._environments(agent).get("")
        if not plan.against:
            return self._doubt(agent, known, resolved, production)
        until = approved_until(production)
        if is_outdated(plan.basis, basis_of(resolved, production)) or (until and plan.time < until):
            return "a planned release came meanwhile"
        return "a baseline was accepted meanwhile" if known.accepted and not known.fingerprints else None

    def _environments(self, agent: Agent) -> dict[str, Environment]:
        tracker = releases_of(self._state, agent)
        return tracker.environments if tracker else {}

    def _known(self, agent: Agent) -> ScheduledCanaries:
        return self._queue.scheduled.get(agent.key) or ScheduledCanaries()

    def _open(self, agent: Agent) -> list[Incident]:
        incidents = self._incidents.of(agent)
        return [each for each in incidents if not (each.resolved or each.environment or each.from_history)]

    def _has_its_turn(self, agent: Agent, known: ScheduledCanaries, now: datetime) -> bool:
        looked, recorded = self._looked.get(agent, (None, None))
        return looked is None or now - looked >= self.look_every or recorded != known.recorded

    def _of_the_baseline(
        self, agent: Agent, known: ScheduledCanaries, production: Environment | None
    ) -> tuple[str, ...]:
        """The one round that was recorded with its baseline, unless a planned release has yet to get its own."""
        releases = production.releases.values() if production else ()
        is_old = any(r.runs and r.is_approved and r.predecessor and r.events < BASELINE_MIN for r in releases)
        fingerprint = self._queue.past(agent).canaries
        return (fingerprint,) if fingerprint and not (is_old or known.accepted) else ()

    def _doubt(
        self, agent: Agent, known: ScheduledCanaries, resolved: ResolvedAgent, production: Environment | None
    ) -> str | None:
        """Why its present answers must not be recorded as good."""
        incidents = [each for each in self._open(agent) if each.id != known.incident]
        if runs_unapproved(production) or any(each.is_of_a_release for each in incidents):
            return "the agent runs an unapproved release"
        if any(each.kind == "drift" for each in incidents):
            return "the agent has an open drift"
        return "the agent failed its probes" if resolved.status.bad_runs or resolved.quarantine else None

    def _report_skipped(self, agent: Agent, known: ScheduledCanaries, resolved: ResolvedAgent, why: str) -> None:
        if known.skipped and self._clock() - known.skipped < self._every:
            return
        report = CanaryReport.now(
            agent,
            id=derive_id("canaries skipped", str(known.skipped), str(known.attempted), why),
            time=self._clock(),
            kernel=resolved.label,
            scheduled=True,
            task_ids=(),
            outcome="inconclusive",
            summary=f"the scheduled canaries were not asked: {why}",
        )
        self._log.append([report])
        self._queue.take(report)
