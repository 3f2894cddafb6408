"""Opens a model's incident when several of its agents have each raised the same drift, and ends one of faults.

It finds what the pools cannot: agents that are few, or spread too thinly over workers.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from statistics import median_low

from keelwatch.divergence.drift.direction import likeness, typical
from keelwatch.divergence.drift.pool import FEWEST_AGENTS
from keelwatch.records.base import Record, derive_id
from keelwatch.records.decisions import MOST_LISTED
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import RECOVERED, AgentIncidents, Incidents
from keelwatch.stream_agents.state.last_seen import LastSeenStore

# It takes this share of the agents that used the model within this time. Chance makes about 1 in 100.
_SHARE, _ACTIVE = 0.2, timedelta(hours=24)
# Of one batch's drifts. Each is compared with all that are open, and a shared one is a fifth of them at least.
_MOST_TRIED = 25
# A model's incident may be read only after its last part has ended.
_MAY_END = (("drift", "resolved"), ("model_drift", "opened"))


class SharedDriftFinder:
    """Looks for a model's drift among the open incidents, each time that one of its agents raises one."""

    def __init__(self, incidents: Incidents, last_seen: LastSeenStore) -> None:
        self._incidents, self._last_seen = incidents, last_seen

    def find(self, records: Sequence[Record], changed: dict[str, AgentIncidents]) -> Iterator[Alert]:
        """`changed` holds the incidents of the agents that have taken these records, and are yet to be saved."""
        causes = [
            record
            for record in records
            if isinstance(record, Alert) and (record.alert, record.state) == ("drift", "opened") and record.model
            if not record.environment
        ]
        current = self._open_incidents(changed) if causes else []
        for (tenant, model), now in {(cause.tenant, cause.model or ""): cause.received for cause in causes}.items():
            on_model = {each.id: each for each in current if (each.tenant, each.model) == (tenant, model)}
            active = sum(now - seen.last < _ACTIVE for seen in self._last_seen.on_model(tenant, model).values())
            taken = {each.from_history for each in on_model.values() if each.kind == "model_drift"}
            for cause in [cause for cause in reversed(causes) if cause.incident in on_model][:_MOST_TRIED]:
                if (drift := on_model[cause.incident]).from_history not in taken:
                    whole, parts = _around(drift, [*on_model.values()])
                    if len({part.agent_id for part in parts}) >= max(FEWEST_AGENTS, _SHARE * active):
                        taken.add(drift.from_history)
                        yield _opening(cause, whole, parts, active)

    def end(self, records: Sequence[Record], changed: dict[str, AgentIncidents]) -> Iterator[Alert]:
        """Resolves the models' incidents of faults whose last part these records have ended."""
        if any(isinstance(record, Alert) and (record.alert, record.state) in _MAY_END for record in records):
            current = self._open_incidents(changed)
            yield from (each.resolving(RECOVERED) for each in current if each.has_outlived_its_parts(current))

    def _open_incidents(self, changed: dict[str, AgentIncidents]) -> list[Incident]:
        by_agent = self._incidents.by_agent.current() | changed
        return [each for known in by_agent.values() for each in known.incidents.values() if not each.resolved]


def _around(drift: Incident, others: Sequence[Incident]) -> tuple[Incident, list[Incident]]:
    """What is typical of the drifts that are like this one, and those of them that it accounts for."""
    alike = [each for each in others if each is drift or (drift.accounts_for(each) and each.accounts_for(drift))]
    began = median_low(each.began or each.time for each in alike)
    whole = drift.model_copy(update={"began": began, "direction": typical([each.direction for each in alike])})
    return whole, [each for each in alike if whole.accounts_for(each)]


def _opening(cause: Alert, whole: Incident, parts: Sequence[Incident], active: int) -> Alert:
    """The agents that it does not list belong to the incident all the same, by their own drifts."""
    incident, agents = derive_id("incident", "model_drift", cause.incident), sorted({each.agent_id for each in parts})
    changes = max(parts, key=lambda part: likeness(whole.direction, part.direction)).changes
    summary = f"{len(agents):,} of the {max(active, len(agents)):,} agents on {whole.model} drift together"
    return Alert.caused_by(
        cause,
        id=derive_id(incident, "opened"),
        agent_id="",
        event_id=cause.event_id,
        kernel=cause.kernel,
        alert="model_drift",
        state="opened",
        incident=incident,
        summary=f"{summary}: {'; '.join(changes)}" if changes else summary,
        began=whole.began,
        changes=changes,
        direction=whole.direction,
        model=whole.model,
        agents=agents[:MOST_LISTED],
    )
