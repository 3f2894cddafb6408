"""Incidents as they stand: what their alerts and the operators' actions add up to."""

import re
from datetime import datetime, timedelta

from pydantic import AwareDatetime, Field
from pydantic_core import to_json

from keelwatch.records.ages import is_history
from keelwatch.records.base import Agent, Record
from keelwatch.records.decisions import MOST_LISTED, Quarantine, Reset
from keelwatch.records.findings import Alert, AlertKind, IncidentAction, IncidentRequest
from keelwatch.records.releases import Release
from keelwatch.records.severity import ONCE_CONFIRMED, opening_severity
from keelwatch.stream_agents.ports.state import Shortlist, State, Stored
from keelwatch.stream_agents.state.hijacks import MOST_RESOLVED
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incident_groups import grouped
from keelwatch.stream_agents.state.orders import ActiveQuarantine, hold_after, is_stale

KEPT_RESOLVED = timedelta(days=7)
"""After this, a resolved incident is only in the history."""
RECOVERED = "none of its agents has the fault any more"
"""Why a model's incident of faults or failed calls is resolved."""


_COLLECTION = "dockets"
_REMEMBERED_ACTIONS = 128
_SHARES = re.compile(r"^[\d.]+% (of .+), was (?:none|[\d.]+%)$")


_FROM_ALERT = (Alert.model_fields.keys() & Incident.model_fields.keys()) - {"id", "kind", "version"}


class AgentIncidents(Stored):
    """The incidents of one agent or, under no agent, of a tenant's models and of Keelwatch itself."""

    chain: str = ""
    offset: int = -1
    """How far the triage stage has read."""
    incidents: dict[str, Incident] = Field(default_factory=dict)
    reset_at: AwareDatetime | None = None
    breaches: list[str] = Field(default_factory=list)
    """The first few calls that seem to have begun after its quarantine."""
    hold: ActiveQuarantine | None = None
    knows_hold: bool = False
    """It does once it has taken an order that shows which quarantine is in force."""
    answers: dict[str, bool] = Field(default_factory=dict)
    """Whether each of the latest orders and requests held, by its id."""

    def open(self, kind: AlertKind) -> list[Incident]:
        return [incident for incident in self.incidents.values() if incident.kind == kind and not incident.resolved]

    def take(self, record: Record) -> None:
        """A record that it has taken before changes nothing."""
        if isinstance(record, Release):
            self._restate(record)
        if not isinstance(record, Alert | IncidentAction):
            return
        before = self.incidents.get(record.incident)
        if before is None and isinstance(record, Alert) and record.state == "opened":
            self._open(record)
        elif before and not before.resolved and (changes := _changes(before, record)):
            self.incidents[before.id] = before.model_copy(update={**changes, "version": before.version + 1})

    def take_order(self, order: Quarantine | Reset) -> bool:
        """Whether it takes effect: not if it is stale, or has come before."""
        if order.id in self.answers:
            return False
        self.answer(order, holds=not (self.knows_hold and is_stale(order, self.hold)))
        may_leave_another = isinstance(order, Quarantine) and not order.replaces and self.open("quarantine")
        if self.answers[order.id] and (self.knows_hold or not may_leave_another):
            self.hold, self.knows_hold = hold_after(order, self.hold), True
        return self.answers[order.id]

    def answer(self, action: Quarantine | Reset | IncidentRequest, *, holds: bool) -> None:
        self.answers = dict([*self.answers.items(), (action.id, holds)][-_REMEMBERED_ACTIONS:])

    def prune(self, now: datetime) -> "AgentIncidents":
        for incident_id in self.past(now):
            del self.incidents[incident_id]
        return self

    def past(self, now: datetime) -> set[str]:
        """The ids of the resolved incidents that are no longer kept."""
        ended = sorted((each.resolved, each.id, each.kind) for each in self.incidents.values() if each.resolved)
        hijacks = [incident_id for _, incident_id, kind in ended if kind == "hijacked"]
        return {*hijacks[:-MOST_RESOLVED], *(each for at, each, _ in ended if now - at > KEPT_RESOLVED)}

    def _restate(self, release: Release) -> None:
        """A new model shows at once, and an edit of the prompt that came with it only later."""
        incident = self.incidents.get(release.incident or "")
        if incident and not incident.resolved and len(release.changes) > len(incident.changes):
            restated = {"changes": release.changes, "summary": "; ".join(release.changes), "step": release.step}
            self.incidents[incident.id] = incident.model_copy(update={**restated, "version": incident.version + 1})

    def _open(self, alert: Alert) -> None:
        # Several workers or servers may each have seen the same thing.
        alike = {(each.model, each.from_history) for each in self.open(alert.alert)}
        is_known = (alert.model, is_history(alert.time, alert.received)) in alike
        if is_known and not alert.agent_id and alert.alert not in ("gap", "receiver_down"):
            return
        if alert.alert == "over_limit" and any(each.summary == alert.summary for each in self.open("over_limit")):
            return
        self.incidents[alert.incident] = Incident(
            id=alert.incident,
            kind=alert.alert,
            severity=opening_severity(alert.alert, alert.agent_id),
            opened=alert.received,
            version_label=alert.version,
            **alert.model_dump(include=_FROM_ALERT),
        )


def _changes(incident: Incident, record: Alert | IncidentAction) -> dict[str, object]:
    match record:
        case Alert(state="resolved"):
            # Nothing depends on that list any more, and the history has it.
            accepted = incident.accepted if len(incident.accepted) <= MOST_LISTED else ()
            return {"resolved": record.received, "resolution": record.summary, "accepted": accepted}
        case Alert(state="confirmed") if incident.is_confirmed_by(record):
            # Whoever acknowledged a warning has not yet seen that it is worse.
            worse = {"severity": ONCE_CONFIRMED, "confirmation": record.summary, "acknowledged_by": None}
            return {**worse, **_widened(incident, record), "from_history": is_history(record.time, record.received)}
        case Alert(state="confirmed"):
            return _widened(incident, record)
        case Alert(state="updated"):
            return _updated(incident, record)
        case IncidentAction() if record.severity not in (None, incident.severity):
            pass
        case IncidentAction(action="acknowledge") if not (incident.acted and incident.acted >= record.time):
            return {"acknowledged_by": record.operator, "acted": record.time}
        case IncidentAction(action="silence") if not (incident.acted and incident.acted >= record.time):
            return {"silenced_until": record.until, "acted": record.time}
    return {}


def _widened(incident: Incident, alert: Alert) -> dict[str, object]:
    """A confirmation also says what other tests have found of the same fault since the incident opened.

    Its share of a fault replaces the first one, which rested on a few calls.
    """
    changes = tuple({_SHARES.sub(r"\1", change): change for change in (*incident.changes, *alert.changes)}.values())
    if not alert.changes or changes == incident.changes:
        return {}
    summary = ". ".join(filter(None, ("; ".join(changes), incident.cause)))
    return {"changes": changes, "summary": summary, "direction": incident.direction | alert.direction}


def _updated(incident: Incident, alert: Alert) -> dict[str, object]:
    if alert.accepted:
        accepted = tuple(dict.fromkeys((*incident.accepted, *alert.accepted)))
        return {"accepted": accepted} if accepted != incident.accepted else {}
    if incident.kind != "hijacked":
        return {"summary": alert.summary} if alert.summary != incident.summary else {}
    had = {name: getattr(incident, name) for name in ("event_ids", "cleared_ids", "blocked_ids")}
    has = {name: tuple(dict.fromkeys((*ids, *(getattr(alert, name) or ())))) for name, ids in had.items()}
    return {**has, "summary": alert.summary} if has != had else {}


class Incidents:
    """The incidents in the live state, a document for each agent. Keep one: it reads again only what has changed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.by_agent = Shortlist(state, _COLLECTION, AgentIncidents, lambda _, known: known.incidents)

    def answer_to(self, request: IncidentRequest) -> bool | None:
        """Whether it held. None until the triage stage has read it."""
        known = self.by_agent.get(request.agent.key)
        return known.answers.get(request.id) if known else None

    def may_name(self, agent: Agent, event_id: str) -> bool:
        """Whether the agent has a `hijacked` incident, and one that holds this id. Nothing is parsed for it."""
        (found,) = self._state.read(_COLLECTION, [agent.key])
        return any(b'"kind":"hijacked"' in part and to_json(event_id) in part for part in found.parts.values())

    def all(self, tenant: str | None = None) -> list[Incident]:
        """Those that are open or were resolved lately, oldest first."""
        found = (incident for document in self.by_agent.current().values() for incident in document.incidents.values())
        return grouped([incident for incident in found if tenant in (None, incident.tenant)])

    def of(self, agent: Agent) -> list[Incident]:
        """For no agent, a model's incident lists only the agents that it opened with."""
        documents = self.by_agent.get_many({agent.key, Agent(agent.tenant, "").key}).values()
        found = grouped([incident for document in documents for incident in document.incidents.values()])
        return [incident for incident in found if incident.agent == agent]

    def get(self, tenant: str, incident_id: str) -> Incident | None:
        return next((incident for incident in self.all(tenant) if incident.id == incident_id), None)

    def open_parts(self, whole: Incident) -> list[Incident]:
        """Those of the same agent."""
        return [each for each in self.of(whole.agent) if each.part_of == whole.id and not each.resolved]

    def has_open_parts(self, tenant: str, incident_id: str) -> bool:
        return any(each.part_of == incident_id and not each.resolved for each in self.all(tenant))

    def take(self, record: Alert | IncidentAction) -> bool:
        """Applies a record without waiting for the triage stage, and says whether it is of a known incident."""

        def change(found: AgentIncidents | None) -> AgentIncidents:
            (document := found or AgentIncidents()).take(record)
            return document

        after = self.by_agent.update(record.agent.key, change)
        return after is not None and record.incident in after.incidents

    def prune(self, now: datetime) -> None:
        for key, document in self.by_agent.current().items():
            if document.past(now):
                self.by_agent.update(key, lambda found: found and found.prune(now))
