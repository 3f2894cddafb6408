"""Frees the live state of retired agents.

What stays is small, and is what binds an agent if it comes back: its status, its approved tools, the fingerprints of
its canaries, and its open incidents. Its detector is then recovered from the ledger, as after a rebuild.
"""

from collections.abc import Iterable

from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange, State
from keelwatch.stream_agents.state import (
    breaker,
    budget,
    detectors,
    enforcers,
    last_seen,
    latest_scores,
    probe_queue,
    readiness,
)

_FREED = (
    *(detectors.COLLECTION, latest_scores.COLLECTION, readiness.COLLECTION, last_seen.COLLECTION, enforcers.COLLECTION),
    *(probe_queue.WORK, probe_queue.DEFERRED, probe_queue.TIES, breaker.COLLECTION, budget.COLLECTION),
)


def free(state: State, agents: Iterable[Agent]) -> None:
    """A stage that holds one of the documents fails to save it, and does its batch again."""
    keys = [agent.key for agent in agents]
    for collection in _FREED:
        while left := [
            DocumentChange(key, revision, None)
            for key, revision in zip(keys, state.revisions(collection, keys), strict=True)
            if revision != ABSENT
        ]:
            state.write(collection, left)
