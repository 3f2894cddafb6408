"""Opens a model's incident when several of its agents have each raised a drift of their own."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from keelwatch.divergence.pool import FEWEST_AGENTS
from keelwatch.records.base import Record, derive_id
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.incidents import Docket, Incidents
from keelwatch.stream_agents.pulses import Pulses

# Agents drift together if this share of a model's agents begin to within this time. Chance makes about 1 in 100.
_SHARE, _TOGETHER = 0.2, timedelta(hours=24)


class SharedDrift:
    def __init__(self, incidents: Incidents, pulses: Pulses) -> None:
        self._incidents, self._pulses = incidents, pulses

    def find(self, records: Sequence[Record], changed: dict[str, Docket]) -> Iterator[Alert]:
        """For agents that drift each in their own way, or that are spread too thinly over workers to be pooled."""
        causes = {
            (record.tenant, record.model): record
            for record in records
            if isinstance(record, Alert) and (record.alert, record.state) == ("drift", "opened") and record.model
        }
        dockets = self._incidents.dockets.current() | changed if causes else {}
        for (tenant, model), cause in causes.items():
            current = [each for docket in dockets.values() for each in docket.incidents.values() if not each.resolved]
            alike = [each for each in current if (each.tenant, each.model) == (tenant, model)]
            drifting = [each for each in alike if each.kind == "drift" and abs(each.time - cause.time) < _TOGETHER]
            agents = sorted({each.agent_id for each in drifting})
            if len(agents) < FEWEST_AGENTS or any(each.kind == "model_drift" for each in alike):
                continue
            now = datetime.now(UTC)
            active = sum(now - pulse.last < _TOGETHER for pulse in self._pulses.on_model(tenant, model).values())
            if len(agents) >= _SHARE * active:
                incident = derive_id("incident", "model_drift", cause.incident)
                summary = f"{len(agents):,} of the {max(active, len(agents)):,} agents on {model} drift together"
                began = min(each.began or each.time for each in drifting)
                about: dict[str, Any] = {
                    "agent_id": "",
                    "model": model,
                    "agents": agents,
                    "began": began,
                    "changes": cause.changes,
                }
                yield Alert.caused_by(
                    cause,
                    id=derive_id(incident, "opened"),
                    event_id=cause.event_id,
                    kernel=cause.kernel,
                    alert="model_drift",
                    state="opened",
                    incident=incident,
                    summary=summary,
                    **about,
                )
