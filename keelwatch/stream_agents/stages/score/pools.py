"""Keeps a pool for each model that this worker's agents use, and raises what the pools find."""

import copy
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from keelwatch.divergence.drift.pool import Pool, Sample
from keelwatch.records.ages import is_history
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter
from keelwatch.stream_agents.state.incidents import Incidents

MAX_POOLS = 1_000


class _Key(NamedTuple):
    tenant: str
    model: str
    from_history: bool
    """Old logs have pools of their own, since they say nothing of the model as it is now."""


@dataclass
class _Pooled:
    pool: Pool = field(default_factory=Pool)
    raised: str | None = None
    """The incident that the pool raised, since the triage stage may be far behind."""


class Pools:
    """The pooled drift test of each model.

    A batch changes copies, which count from `commit` on. So a batch that is done again finds the same again.
    """

    def __init__(self, incidents: Incidents) -> None:
        self._incidents = incidents
        self._kept: dict[_Key, _Pooled] = {}
        self._changed: dict[_Key, _Pooled] = {}
        self._lock = threading.Lock()

    def begin(self) -> Self:
        """The same pools, for one batch to change. Another tenant's batch may run beside it."""
        own = copy.copy(self)
        own._changed = {}
        return own

    def commit(self) -> None:
        with self._lock:
            for key, pooled in self._changed.items():
                self._kept.pop(key, None)
                self._kept[key] = pooled
            while len(self._kept) > MAX_POOLS:
                del self._kept[next(iter(self._kept))]
        self._changed = {}

    def forget(self, agent: Agent) -> None:
        for key in self._kept | self._changed:
            if key.tenant == agent.tenant:
                self._copy(key).pool.forget(agent.id)

    def take(self, event: Interaction, model: str, sample: Sample) -> Iterator[Record]:
        key = _Key(event.tenant, model, is_history(event.time, event.received))
        pooled = self._copy(key)
        if not pooled.pool.add(sample):
            return
        try:
            found = pooled.pool.test()
        except Exception as error:
            yield dead_letter(event, "the pooled test of its model", cause_of(error))
            return
        if not (found or pooled.pool.is_stable):
            return
        known = {each.id: each for each in self._incidents.of(Agent(event.tenant, "")) if each.model == model}
        if pooled.raised in known:
            pooled.raised = None
        lasting = [each for each in known.values() if not each.resolved]
        current = pooled.raised or next((each.id for each in lasting if each.from_history == key.from_history), None)
        about = {"agent_id": "", "event_id": event.id, "alert": "model_drift", "model": model}
        if found and not current:
            pooled.raised = incident = derive_id("incident", "model_drift", event.agent.key, event.id)
            yield Alert.caused_by(
                event,
                id=derive_id(incident, "opened"),
                state="opened",
                incident=incident,
                summary=f"the agents on {model} changed together: {'; '.join(found.changes)}",
                began=found.began,
                changes=found.changes,
                direction=found.direction,
                agents=found.agents,
                evidence=found.evidence,
                **about,
            )
        elif not found:
            # The present may end what an old log opened, but not the other way round.
            ended = current or next((each.id for each in lasting if each.from_history), None)
            if ended and not self._incidents.has_open_parts(event.tenant, ended):
                pooled.raised = None
                summary = f"the agents on {model} match their baselines again"
                yield Alert.caused_by(
                    event, id=derive_id(ended, "resolved"), state="resolved", incident=ended, summary=summary, **about
                )

    def _copy(self, key: _Key) -> _Pooled:
        if key not in self._changed:
            kept = self._kept.get(key)
            self._changed[key] = _Pooled(kept.pool.copy(), kept.raised) if kept else _Pooled()
        return self._changed[key]
