"""Prometheus metrics. All are read from what the deployment stores, so any server gives those of every worker."""

import contextlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from prometheus_client import Metric, generate_latest

from keelwatch.errors import UnavailableError
from keelwatch.operations.notifications.statuses import delivery_statuses
from keelwatch.queries.totals import Tally, Totals
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.call_faults import CallFault
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Tier
from keelwatch.server.agent_states import STATES
from keelwatch.server.dependencies import judge_health, unwell_targets
from keelwatch.server.fleet_summary import FleetSummary
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.stream_agents.runtime.timings import BOUNDS, DELAY_STAGES, Timing, Timings
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import STAGES, stages_of

logger = logging.getLogger(__name__)

FRESH_FOR = 1.0
AGENTS_A_SECOND = 100
"""A tenant's count of agents by state is kept a second for every so many, so that its cost does not grow with them."""

METRICS = {
    "events_total": "Events sealed, each counted once.",
    "duplicates_total": "Events that came again, and were not counted.",
    "dropped_total": "Events that were lost by their sender, rejected, or sent under an id that was taken.",
    "scores_total": "Events scored in production, by the tier that the score gave.",
    "model_calls_total": "Model calls in production that were checked for faults.",
    "model_call_faults_total": "Faults found in those calls. One call may have several.",
    "model_call_tokens_total": "Tokens of agents' model calls, as far as their apps report them.",
    "verdicts_total": "Verdicts of the judge on events in production.",
    "judge_tokens_total": "Tokens that the judge spent on verdicts and on grading probes.",
    "agents": "Agents in each state, as the fleet page and the report give it.",
    "incidents": "Incidents that are not resolved, in production and of Keelwatch itself.",
    "incidents_outside_production": "Incidents that are not resolved, in all other environments together.",
    "probe_breakers_open": "Agents whose probe target has an open circuit breaker.",
    "probe_targets_failing": "Agents whose probe target failed its last run, or leaves a probe unanswered.",
    "agent_budgets_spent": "Agents that have spent their own token budget today (UTC).",
    "stage_lag_messages": "Messages of the log that wait for a stage.",
    "stage_lag_seconds": "The age of the oldest message that a stage has not finished.",
    "stage_batch_duration_seconds": "How long a stage took over a batch.",
    "event_delay_seconds": "From an event's arrival until the score stage or the seal stage had finished it.",
    "stage_messages_total": "Messages of the log that a stage has finished.",
    "judge_breaker_open": "1 while the judge's circuit breaker is open.",
    "judge_failing": "1 if the judge failed its last call, or leaves one unanswered.",
    "judge_tokens_today": "Tokens spent today (UTC) from the fleet's budget.",
    "judge_budget_tokens": "The fleet's budget for a day.",
    "notifications_total": "Notices that a receiver took, and attempts that failed.",
    "notifications_waiting": "Notices that a receiver is owed.",
    "receiver_failing": "1 if the last attempt to notify a receiver failed.",
    "service_up": "1 if the log, the live state or the history answered for this scrape.",
}
"""Each is named with the prefix keelwatch_. docs/metrics.md lists them for users."""

# Each total's metric and label. Every series starts at zero, or Prometheus would not see its first rise.
_TOTALS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "events": ("events_total", "", ("",)),
    "duplicates": ("duplicates_total", "", ("",)),
    "dropped": ("dropped_total", "cause", ("sender", "rejected", "conflict")),
    "scores": ("scores_total", "tier", get_args(Tier)),
    "calls": ("model_calls_total", "", ("",)),
    "faults": ("model_call_faults_total", "fault", get_args(CallFault)),
    "call_tokens": ("model_call_tokens_total", "direction", ("input", "output")),
    "verdicts": ("verdicts_total", "verdict", get_args(Judgement.model_fields["verdict"].annotation)),
    "tokens": ("judge_tokens_total", "direction", ("input", "output")),
}


class MetricSample(NamedTuple):
    """One value of a metric in METRICS."""

    name: str
    labels: dict[str, str]
    value: float
    suffix: str = ""
    """Which of a histogram's series it belongs to."""


class _StateCounts(NamedTuple):
    counts: Counter[str]
    incidents: dict[str, int]
    """The versions that they are of. Every bad state comes with an incident, and so shows at once."""
    until: float


class Metrics:
    """Reads a deployment's metrics for a scrape. A service that is down costs only the series that it holds."""

    def __init__(self, store: Store) -> None:
        self._store, self._totals = store, Totals(store.clickhouse)
        self._fleet = FleetSummary(store)
        self._counts: dict[str, _StateCounts] = {}
        self._budget = JudgeBudget(store.state, store.settings.judge) if store.settings.judge else None
        self._stages = stages_of(cluster=bool(store.settings.kafka))
        self._pings, self._counting, self._read_at = OptionalReads(), threading.Lock(), -math.inf
        self._samples: list[MetricSample] = []

    def exposition(self, tenant: str | None) -> bytes:
        """For one tenant, or for all. What is about Keelwatch itself is filed under FLEET, as its incidents are."""
        if time.monotonic() - self._read_at > FRESH_FOR:
            self._samples, self._read_at = list(self._read()), time.monotonic()
        samples = self._samples
        return generate_latest(_Families(s for s in samples if tenant in (None, s.labels.get("tenant", FLEET.tenant))))

    def _read(self) -> Iterator[MetricSample]:
        for service, read in (("log", self._lags), ("state", self._live), ("history", self._sealed)):
            try:
                samples, up = list(read()), True
            except UnavailableError as error:
                logger.warning("a scrape of the metrics goes without the %s: %s", service, error)
                samples, up = [], False
            yield from (*samples, MetricSample("service_up", {"service": service}, up))

    def _lags(self) -> Iterator[MetricSample]:
        log, stages = self._store.log, {stage: STAGES[stage].reads for stage in self._stages}
        ends = {topic: log.ends(topic) for topic in {topic for topics in stages.values() for topic in topics}}
        # An embedded log gives one offset for all its chains.
        combined = sum if self._store.settings.kafka else max
        for stage, topics in stages.items():
            lag, done, now = 0, 0, datetime.now(UTC)
            for topic in topics:
                unread = log.acknowledged(stage, topic)
                lag += combined(max(ends[topic].get(chain, 0) - offset, 0) for chain, offset in unread.items())
                done += combined(unread.values())
            times = [at for topic in topics if lag for at in log.waiting_since(stage, topic).values()]
            yield MetricSample("stage_lag_seconds", {"stage": stage}, (now - min([now, *times])).total_seconds())
            yield MetricSample("stage_lag_messages", {"stage": stage}, lag)
            yield MetricSample("stage_messages_total", {"stage": stage}, done)

    def _live(self) -> Iterator[MetricSample]:
        state, settings, now = self._store.state, self._store.settings, datetime.now(UTC)
        yield from self._incidents(now)
        yield from self._histogram("stage_batch_duration_seconds", "batch", self._stages)
        yield from self._histogram("event_delay_seconds", "delay", DELAY_STAGES)
        judge, targets = judge_health(self._store), unwell_targets(self._store)
        yield MetricSample("judge_breaker_open", {}, self._store.breakers.judge.is_open)
        yield MetricSample("judge_failing", {}, bool(judge and judge.state != "ok"))
        yield from self._by_tenant("probe_breakers_open", (a for a, each in targets.items() if each.state == "down"))
        yield from self._by_tenant("probe_targets_failing", targets)
        if settings.judge and (budget := self._budget):
            yield from self._by_tenant("agent_budgets_spent", budget.spent_agents())
            yield MetricSample("judge_tokens_today", {}, budget.spent_by_fleet())
            yield MetricSample("judge_budget_tokens", {}, settings.judge.fleet_tokens_per_day)
        statuses = delivery_statuses(state).get_many(receiver.name for receiver in settings.receivers)
        for name, progress in statuses.items():
            yield MetricSample("notifications_total", {"receiver": name, "outcome": "delivered"}, progress.delivered)
            yield MetricSample("notifications_total", {"receiver": name, "outcome": "failed"}, progress.failed)
            yield MetricSample("notifications_waiting", {"receiver": name}, progress.waiting)
            yield MetricSample("receiver_failing", {"receiver": name}, bool(progress.failures))

    def _by_tenant(self, name: str, agents: Iterable[Agent]) -> Iterator[MetricSample]:
        counts = Counter(agent.tenant for agent in agents)
        for tenant in {*counts, *self._store.settings.tenants}:
            yield MetricSample(name, {"tenant": tenant}, counts[tenant])

    def _incidents(self, now: datetime) -> Iterator[MetricSample]:
        """Other environments get a metric of their own: with only a label, they would set off production's rules."""
        counts = Counter(
            (bool(each.environment), each.tenant, each.kind, each.severity, each.state(now))
            for each in self._store.incidents.all()
            if not each.resolved
        )
        for (outside, tenant, kind, severity, state), count in counts.items():
            labels = {"tenant": tenant, "kind": kind, "severity": severity, "state": state}
            yield MetricSample("incidents_outside_production" if outside else "incidents", labels, count)

    def _histogram(self, name: str, timing: Timing, stages: Iterable[str]) -> Iterator[MetricSample]:
        histograms = Timings(self._store.state).read()
        for stage in stages:
            counts = histograms.cumulative(timing, stage)
            for bound, count in zip(BOUNDS, counts, strict=True):
                yield MetricSample(name, {"stage": stage, "le": str(bound).replace("inf", "+Inf")}, count, "_bucket")
            yield MetricSample(name, {"stage": stage}, counts[-1], "_count")
            yield MetricSample(name, {"stage": stage}, histograms.seconds(timing, stage), "_sum")

    def _agents(self, tenant: str) -> Iterator[MetricSample]:
        # The live state may be what is down, and `service_up` must not blame the history for that.
        with contextlib.suppress(UnavailableError):
            incidents, kept = self._store.incidents.all(tenant), self._counts.get(tenant)
            versions = {each.id: each.version for each in incidents}
            if not kept or kept.incidents != versions or time.monotonic() >= kept.until:
                fleet = self._fleet.take(tenant, incidents)
                until = time.monotonic() + len(fleet.signals.models) // AGENTS_A_SECOND
                self._counts[tenant] = kept = _StateCounts(Counter(fleet.states.values()), versions, until)
            counts = kept.counts
            yield from (MetricSample("agents", {"state": state, "tenant": tenant}, counts[state]) for state in STATES)

    def _sealed(self) -> Iterator[MetricSample]:
        # With nothing new to count, this is the only sign that ClickHouse is down.
        if not self._pings.attempt(self._store.clickhouse.ping):
            raise UnavailableError("ClickHouse does not answer")
        with self._counting:
            self._totals.advance({chain: head.seq for chain, head in self._store.heads.get().items()})
            counts = self._totals.counts.copy()
        for tenant in {*(tally.tenant for tally in counts), *self._store.settings.tenants}:
            yield from self._agents(tenant)
            for what, (name, label, sorts) in _TOTALS.items():
                for sort in sorts:
                    labels = {"tenant": tenant, label: sort} if label else {"tenant": tenant}
                    yield MetricSample(name, labels, counts[Tally(what, tenant, sort)])


class _Families:
    def __init__(self, samples: Iterable[MetricSample]) -> None:
        self._families: dict[str, Metric] = {}
        for name, labels, value, suffix in samples:
            if name not in self._families:
                kind = "histogram" if suffix else "counter" if name.endswith("_total") else "gauge"
                self._families[name] = Metric(f"keelwatch_{name.removesuffix('_total')}", METRICS[name], kind)
            self._families[name].add_sample(f"keelwatch_{name}{suffix}", labels, float(value))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()
