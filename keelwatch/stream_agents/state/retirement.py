"""Frees the live state of retired agents.

What stays is small, and is what binds an agent if it comes back: its status, its approved tools, the fingerprints of
its canaries, and its open incidents. Its detector is then recovered from the ledger, as after a rebuild.
"""

from collections.abc import Iterable

from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange, State

_FREED = (
    *("watches", "latest_scores", "readiness", "pulses", "enforcers"),
    *("probe_work", "probe_held", "probe_ties", "breakers", "budgets"),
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
