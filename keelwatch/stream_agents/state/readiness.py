"""Which of an agent's steps in production have a baseline, in a document that is small enough to read for a fleet."""

from collections.abc import Mapping

from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import Cached, State, Stored
from keelwatch.stream_agents.state.detectors import DetectorState

COLLECTION = "readiness"


class Readiness(Stored):
    """How far an agent is watched for drift. Its last score cannot say: it is of one step, and may predate a change."""

    steps: int
    """How many run in production."""
    learning: tuple[str, ...]
    """Those of them that run a release whose baseline is not ready."""
    has_trend: bool
    """False from when the baseline of its last score is replaced, until the new one has given a trend."""


class ReadinessStore:
    """Every agent's Readiness. There is none for an agent until its detector is next saved."""

    def __init__(self, state: State) -> None:
        self.all = Cached(state, COLLECTION, Readiness)

    def publish(self, states: Mapping[Agent, DetectorState]) -> None:
        """Writes those that have changed."""
        due = {agent.key: found for agent, state in states.items() if (found := _readiness_of(state))}
        stored = self.all.checkout(due).items()
        self.all.commit({key: (revision, due[key]) for key, (revision, was) in stored if was != due[key]})


def _readiness_of(state: DetectorState) -> Readiness | None:
    known = state.releases.all() if state.releases else ()
    running = [each for each in known if each.runs and not each.environment and each.baseline in state.baselines]
    if not running:
        return None
    detectors = {each.id: state.baselines[each.baseline].detector for each in running}
    # A step whose events have no text never gets a baseline, and would keep its agent learning for good.
    scored = [each for each in running if detectors[each.id].ready or detectors[each.id].baseline] or running
    return Readiness(
        steps=len({each.step for each in scored}),
        learning=tuple(sorted({each.step for each in scored if not detectors[each.id].ready})),
        has_trend=detectors[max(running, key=lambda each: each.last).id].trend is not None,
    )
