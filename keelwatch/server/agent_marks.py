"""The aspects of an agent that an operator's action on it rests on."""

from collections.abc import Iterable

from keelwatch.records.base import Agent
from keelwatch.records.state_marks import Aspect, Aspects
from keelwatch.releases.tracker import ReleaseTracker
from keelwatch.stream_agents.state.detectors import digest_of_releases, progress_of, releases_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.orders import ActiveQuarantine
from keelwatch.stream_agents.store import Store

_ENDED_BY_ACCEPTING = ("drift", "traffic_shift", "unapproved_change")


def agent_aspects(store: Store, agent: Agent, hold: ActiveQuarantine | None, incidents: Iterable[Incident]) -> Aspects:
    """`hold` and `incidents` are those that are shown, or acted on: a second read might find others."""
    progress = progress_of(store.state, agent)
    return {
        "quarantine": quarantine_aspect(hold),
        "baseline": Aspect(progress.baseline_id if progress else "", "another baseline was accepted for the agent"),
        "changes": changes_aspect(agent, incidents),
        "releases": _releases_aspect(releases_of(store.state, agent)),
    }


def aspects_now(store: Store, agent: Agent) -> Aspects:
    return agent_aspects(store, agent, store.registry.resolve(agent).status.hold, store.incidents.of(agent))


def quarantine_aspect(hold: ActiveQuarantine | None) -> Aspect:
    if hold is None:
        return Aspect("", "the agent was reset, and has no quarantine of its own")
    return Aspect(hold.id, f"{hold.operator} quarantined the agent at {hold.time:%Y-%m-%d %H:%M:%S} UTC: {hold.reason}")


def changes_aspect(agent: Agent, incidents: Iterable[Incident]) -> Aspect:
    """The agent's open incidents that a new baseline would end."""
    found = [each for each in incidents if each.agent == agent and not each.resolved]
    found = [each for each in found if each.kind in _ENDED_BY_ACCEPTING and not each.app]
    listed = ", ".join(f"{each.kind.replace('_', ' ')} ({each.summary})" for each in found) or "none"
    return Aspect(sorted(each.id for each in found), f"the agent's open incidents have changed, and are now: {listed}")


def _releases_aspect(tracker: ReleaseTracker | None) -> Aspect:
    known = [*tracker.all()] if tracker else []
    waiting = [
        f"release {each.number} ({'; '.join(each.changes)})" for each in known if each.runs and not each.is_approved
    ]
    news = f"these run without an approval: {', '.join(waiting)}" if waiting else "none runs without an approval"
    return Aspect(digest_of_releases(known), f"the agent's releases have changed, and {news}")
