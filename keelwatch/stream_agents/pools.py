"""Keeps a pool for each model that this worker's agents use, and raises what the pools find."""

from collections.abc import Iterator

from keelwatch.divergence.pool import Pool, Sample
from keelwatch.records.base import Agent, Interaction, derive_id
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.incidents import Incidents
from keelwatch.stream_agents.store import Store

MAX_POOLS = 1_000


class Pools:
    def __init__(self, store: Store) -> None:
        self._incidents = Incidents(store)
        self._pools: dict[tuple[str, str], Pool] = {}
        # The incident that a pool raised, since the triage stage may be far behind.
        self._raised: dict[tuple[str, str], str] = {}

    def forget(self, agent: Agent) -> None:
        for (tenant, _), pool in self._pools.items():
            if tenant == agent.tenant:
                pool.forget(agent.id)

    def take(self, event: Interaction, model: str, sample: Sample) -> Iterator[Alert]:
        key = event.tenant, model
        pool = self._pools.pop(key, None) or Pool()
        self._pools[key] = pool
        if len(self._pools) > MAX_POOLS:
            del self._pools[idlest := next(iter(self._pools))]
            self._raised.pop(idlest, None)
        if not pool.add(sample):
            return
        found = pool.look()
        if not (found or pool.is_calm):
            return
        known = {each.id: each for each in self._incidents.of(Agent(event.tenant, "")) if each.model == model}
        if self._raised.get(key) in known:
            del self._raised[key]
        current = self._raised.get(key) or next((each.id for each in known.values() if not each.resolved), None)
        about = {"agent_id": "", "event_id": event.id, "alert": "model_drift", "model": model}
        if found and not current:
            self._raised[key] = incident = derive_id("incident", "model_drift", event.agent.key, event.id)
            yield Alert.caused_by(
                event,
                id=derive_id(incident, "opened"),
                state="opened",
                incident=incident,
                summary=f"the agents on {model} changed together: {'; '.join(found.changes)}",
                began=found.began,
                changes=found.changes,
                agents=found.agents,
                evidence=found.evidence,
                **about,
            )
        elif current and not found and not self._incidents.drifting_on(event.tenant, model):
            self._raised.pop(key, None)
            summary = f"the agents on {model} match their baselines again"
            yield Alert.caused_by(
                event, id=derive_id(current, "resolved"), state="resolved", incident=current, summary=summary, **about
            )
