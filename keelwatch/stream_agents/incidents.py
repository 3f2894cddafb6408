"""Incidents as they stand: what their alerts and the operators' actions add up to."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Agent, Model
from keelwatch.records.findings import AlertKind, Severity
from keelwatch.stream_agents.state import Cached, Stored
from keelwatch.stream_agents.store import Store

KEPT_RESOLVED = timedelta(days=7)
"""After this, a resolved incident is only in the history."""

IncidentState = Literal["open", "acknowledged", "silenced", "resolved"]


class Incident(Model):
    """It holds nothing that a user or an agent wrote."""

    id: str
    tenant: str
    agent_id: str
    """Empty if it is about a model, or about Keelwatch itself."""
    kind: AlertKind
    severity: Severity
    """Only a critical incident is worth waking someone."""
    summary: str
    opened: AwareDatetime
    """When Keelwatch opened it."""
    version: int = 1
    """It rises with each change."""
    event_id: str | None = None
    began: AwareDatetime | None = None
    began_id: str | None = None
    changes: tuple[str, ...] = ()
    before_ids: tuple[str, ...] = ()
    after_ids: tuple[str, ...] = ()
    model: str | None = None
    agents: tuple[str, ...] = ()
    """For `model_drift`, those that drift together."""
    part_of: str | None = None
    """The incident that speaks for this one, so that this one notifies nobody."""
    confirmation: str | None = None
    """Why it became critical, if it did not open so."""
    acknowledged_by: str | None = None
    silenced_until: AwareDatetime | None = None
    resolved: AwareDatetime | None = None
    resolution: str | None = None

    @property
    def agent(self) -> Agent:
        return Agent(self.tenant, self.agent_id)

    def state(self, now: datetime) -> IncidentState:
        if self.resolved:
            return "resolved"
        if self.silenced_until and now < self.silenced_until:
            return "silenced"
        return "acknowledged" if self.acknowledged_by else "open"


class Docket(Stored):
    """One agent's incidents. Written by the triage stage alone."""

    chain: str = ""
    offset: int = -1
    incidents: dict[str, Incident] = Field(default_factory=dict)


class Incidents:
    """Keep one: it reads again only what has changed."""

    def __init__(self, store: Store) -> None:
        self.dockets = Cached(store.state, "dockets", Docket)

    def all(self, tenant: str | None = None) -> list[Incident]:
        """Those that are open or were resolved lately, oldest first."""
        found = (incident for docket in self.dockets.current().values() for incident in docket.incidents.values())
        return sorted((each for each in found if tenant in (None, each.tenant)), key=lambda each: each.opened)

    def of(self, agent: Agent) -> list[Incident]:
        docket = self.dockets.get(agent.key)
        return list(docket.incidents.values()) if docket else []

    def get(self, tenant: str, incident_id: str) -> Incident | None:
        return next((incident for incident in self.all(tenant) if incident.id == incident_id), None)
