"""How the judge and the probe targets stand. The Pipeline page, the API, `report` and the metrics all ask here."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime

from keelwatch.records.base import FLEET, Agent, Model
from keelwatch.stream_agents.state.breaker import BreakerState
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.slow_calls import SLOW
from keelwatch.stream_agents.store import Store


class DependencyHealth(Model):
    """How a service that Keelwatch calls stands."""

    state: Literal["ok", "slow", "failing", "down"]
    """`failing` until its circuit breaker opens, and `down` from then."""
    cause: str | None = None
    """Of its latest failure."""
    since: AwareDatetime | None = None
    unanswered_since: AwareDatetime | None = None
    """When a call began that has waited long for its answer."""
    retry_at: AwareDatetime | None = None


class Dependencies(Model):
    """The judge, and what is wrong with one tenant's probe targets and budgets."""

    judge: DependencyHealth | None
    """None if there is no judge."""
    probe_targets: dict[str, DependencyHealth]
    """By agent, those that are not `ok`."""
    fleet_budget_spent: bool
    agent_budgets_spent: list[str]


def dependencies(store: Store, tenant: str) -> Dependencies:
    budget = JudgeBudget(store.state, store.settings.judge) if store.settings.judge else None
    return Dependencies(
        judge=judge_health(store),
        probe_targets={agent.id: each for agent, each in unwell_targets(store).items() if agent.tenant == tenant},
        fleet_budget_spent=bool(budget and budget.fleet_is_spent()),
        agent_budgets_spent=[agent.id for agent in budget.spent_agents() if agent.tenant == tenant] if budget else [],
    )


def judge_health(store: Store) -> DependencyHealth | None:
    return _health(store.breakers.judge.state, store.breakers.slow_calls.oldest()) if store.settings.judge else None


def unwell_targets(store: Store) -> dict[Agent, DependencyHealth]:
    failing, now = store.breakers.failing(), datetime.now(UTC)
    asked = {key: work.run.unanswered_since for key, work in store.probes.work.all().items() if work.run}
    slow = {Agent.from_key(key): since for key, since in asked.items() if since and now - since > SLOW}
    return {agent: _health(failing.get(agent), slow.get(agent)) for agent in sorted({*failing, *slow} - {FLEET})}


def _health(breaker: BreakerState | None, unanswered_since: datetime | None) -> DependencyHealth:
    if breaker is None:
        since = unanswered_since
        return DependencyHealth(state="slow" if since else "ok", since=since, unanswered_since=since)
    return DependencyHealth(
        state="down" if breaker.open_until else "failing",
        cause=breaker.cause,
        since=breaker.since,
        unanswered_since=unanswered_since,
        retry_at=breaker.open_until,
    )
