"""Each agent's newest scores, which can be read before they are sealed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from keelwatch.records.base import Agent
from keelwatch.records.findings import Score
from keelwatch.stream_agents.ports.state import DocumentChange, State

KEPT = 200
COLLECTION = "latest_scores"
_SHOWN = {"event_id", "score", "tier", "provisional", "identity_distance", "trend", "kernel"}


class LatestScores:
    """A ring of KEPT scores for each agent. It is a cache: the ledger gets every score."""

    def __init__(self, state: State) -> None:
        self._state = state

    def add(self, scores: Iterable[tuple[int, Score]]) -> None:
        """Each comes with its number among its agent's."""
        rings: dict[str, dict[str, bytes]] = defaultdict(dict)
        for number, score in scores:
            rings[score.agent.key][str(number % KEPT)] = score.model_dump_json(include=_SHOWN).encode()
        revisions = zip(rings, self._state.revisions(COLLECTION, [*rings]), strict=True)
        self._state.write(COLLECTION, [DocumentChange(key, revision, rings[key]) for key, revision in revisions])

    def get(self, agent: Agent, event_id: str) -> dict[str, Any] | None:
        (ring,) = self._state.read(COLLECTION, [agent.key])
        named = b'{"event_id":%b,' % to_json(event_id)
        scores = (json.loads(b"{" + part.removeprefix(named)) for part in ring.parts.values() if part.startswith(named))
        return next(scores, None)
