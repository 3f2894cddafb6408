"""Incidents as they stand: what their alerts and the operators' actions add up to."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, get_args

from pydantic import AwareDatetime, Field
from pydantic_core import to_json

from keelwatch.divergence.drift.direction import LOST_REFUSALS, accounts_for
from keelwatch.divergence.health.failures import FAILURES
from keelwatch.divergence.health.suite import ANSWER_FAULTS, MEASURES
from keelwatch.records.ages import happened, is_history
from keelwatch.records.base import Agent, Model, Record, derive_id
from keelwatch.records.decisions import Quarantine, Reset
from keelwatch.records.findings import Alert, AlertKind, IncidentAction, IncidentRequest, Severity
from keelwatch.records.releases import Release
from keelwatch.records.severity import ONCE_CONFIRMED, opening_severity
from keelwatch.stream_agents.ports.state import Shortlist, State, Stored
from keelwatch.stream_agents.state.hijacks import MOST_RESOLVED, wholes_of
from keelwatch.stream_agents.state.orders import ActiveQuarantine, hold_after, is_stale

KEPT_RESOLVED = timedelta(days=7)
"""After this, a resolved incident is only in the history."""
RECOVERED = "none of its agents has the fault any more"
"""Why a model's incident of faults or failed calls is resolved."""

# An agent's drift began with its model's unless it was raised this long before, or began this long after. The
# second is the longer, since a provider rolls a change out slowly and an agent may work once a day.
_BEFORE, _AFTER = timedelta(hours=1), timedelta(hours=24)

IncidentState = Literal["open", "acknowledged", "silenced", "resolved"]

_COLLECTION = "dockets"
_REMEMBERED_ACTIONS = 128
_SHARES = re.compile(r"^[\d.]+% (of .+), was (?:none|[\d.]+%)$")

_AGAINST_THE_AGENT = ("drift", "misaligned", "probes_failed", "quarantine")

# Alerts and incidents that were stored without the field `filtered` say it in these words alone.
_FILTERED = "the judge's content filter blocked an exchange, so it may be harmful and nobody has read it"


class Incident(Model):
    """Something that a person may have to act on. It holds nothing that a user or an agent wrote."""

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
    time: AwareDatetime = Field(default_factory=lambda fields: fields["opened"])
    """The same by the app's clock, which is the one that `began` goes by."""
    from_history: bool = Field(default_factory=lambda fields: is_history(fields["time"], fields["opened"]))
    """Only events that were long past when they arrived show it. It notifies nobody."""
    version: int = 1
    """It rises with each change."""
    event_id: str | None = None
    began: AwareDatetime | None = None
    began_id: str | None = None
    changes: tuple[str, ...] = ()
    direction: dict[str, float] = Field(default_factory=dict)
    """Of a drift: which measures of the answers moved."""
    before_ids: tuple[str, ...] = ()
    after_ids: tuple[str, ...] = ()
    model: str | None = None
    agents: tuple[str, ...] = ()
    """For `model_drift`, those that drift together. Accepting it gives these, and no others, a new baseline."""
    accepted: tuple[str, ...] = ()
    """For `model_drift`, those that were given a new baseline by themselves. They leave `agents` while it lasts."""
    reason: str | None = None
    stopped: tuple[str, ...] = ()
    """Of `quarantine`: the reason of the order that opened it, and the descendants that this lists.

    Receivers get the reason only if Keelwatch gave it, as part of the summary.
    """
    filtered: bool = False
    """For `misaligned`: a content filter blocked the exchange, so the judge never read it."""
    environment: str | None = None
    """None is production. An incident of any other is never critical."""
    release: str | None = None
    step: str | None = None
    version_label: str | None = None
    """The `version` of the event that raised it."""
    cause: str | None = None
    """Of a drift: whether it began with a change of prompt, model or tools. Its summary ends with this."""
    began_with: str | None = None
    """Of a drift: the `unapproved_change` incident that it began with, and is part of while that is open."""
    conversation_id: str | None = None
    receiver: str | None = None
    """Of `receiver_down`: its name."""
    tool: str | None = None
    """Of `hijacked`: the tool of its first call."""
    event_ids: tuple[str, ...] = ()
    """Of `hijacked`: the events that report its calls."""
    cleared_ids: tuple[str, ...] = ()
    """Those of them that are no longer in doubt, or that only repeat another."""
    blocked_ids: tuple[str, ...] = ()
    """Those of them whose call a gate blocked."""
    app: str | None = None
    """Of an `unapproved_change` that is a new key, and no release: the name of its app's first key."""
    part_of: str | None = None
    """The incident that speaks for this one, so that this one notifies nobody."""
    confirmation: str | None = None
    """Why it became critical, if it did not open so."""
    acknowledged_by: str | None = None
    silenced_until: AwareDatetime | None = None
    acted: AwareDatetime | None = None
    """When an operator last acknowledged or silenced it."""
    resolved: AwareDatetime | None = None
    resolution: str | None = None

    def model_post_init(self, _context: object) -> None:
        self.filtered |= self.summary == _FILTERED

    @property
    def agent(self) -> Agent:
        return Agent(self.tenant, self.agent_id)

    @property
    def account(self) -> str:
        """Its summary, and after that an operator's reason."""
        is_told = not self.reason or self.reason.rstrip(".") in self.summary
        return self.summary if is_told else f"{self.summary}. The reason: {self.reason}"

    @property
    def is_of_a_release(self) -> bool:
        return self.kind == "unapproved_change" and not self.app

    @property
    def is_of_usage(self) -> bool:
        """Whether it is a drift of latency or tokens alone, which nothing confirms."""
        return bool(self.direction) and self.direction.keys() <= set(MEASURES)

    @property
    def faults(self) -> set[str]:
        """The tests of faults and of failed calls that have raised it."""
        return self.direction.keys() & {FAILURES, *ANSWER_FAULTS}

    @property
    def doubted_ids(self) -> set[str]:
        return {*self.event_ids} - {*self.cleared_ids}

    def state(self, now: datetime) -> IncidentState:
        if self.resolved:
            return "resolved"
        if self.silenced_until and now < self.silenced_until:
            return "silenced"
        return "acknowledged" if self.acknowledged_by else "open"

    def urgency(self) -> tuple[bool, int, bool, float]:
        """The most urgent sorts first."""
        rank = -get_args(Severity).index(self.severity)
        return bool(self.resolved), rank, bool(self.part_of), -self.opened.timestamp()

    def is_confirmed_by(self, evidence: Record) -> bool:
        """Whether this makes it more urgent. History confirms only itself, and the present brings it up to date."""
        if self.environment or evidence.environment or self.is_of_usage or self.app:
            return False
        if is_history(evidence.time, evidence.received):
            return self.from_history and self.severity != ONCE_CONFIRMED
        return self.from_history or self.severity != ONCE_CONFIRMED

    def accounts_for(self, drift: "Incident") -> bool:
        """Whether that is an agent's drift on the same model, which began with this one and looks like it."""
        same = (drift.tenant, drift.model, drift.from_history) == (self.tenant, self.model, self.from_history)
        if drift.kind != "drift" or drift.environment or not same:
            return False
        (began, raised), (our_began, our_raised) = drift._span(), self._span()
        if raised < our_began - _BEFORE or began > our_raised + _AFTER:
            return False
        # The measures that a fault moves are in standard errors, and would outweigh the fault itself.
        if self.faults & drift.faults and LOST_REFUSALS not in drift.direction:
            return True
        if self.direction and drift.direction:
            return accounts_for(self.direction, drift.direction)
        # Incidents stored by version 0.1.0 have only words for it.
        ours, theirs = ({re.sub(r"[\d.,]+", "", change) for change in each.changes} for each in (self, drift))
        return theirs <= ours

    def has_outlived_its_parts(self, incidents: Iterable["Incident"]) -> bool:
        """Whether it is a model's drift of faults or failed calls, which none of these incidents shows any more.

        Only its agents' own tests see those, so it need not wait for the model's pool to settle.
        """
        if self.kind != "model_drift" or not self.faults:
            return False
        return not any(self.accounts_for(each) for each in incidents if not each.resolved)

    def _span(self) -> tuple[datetime, datetime]:
        """When its change began, and when it was raised."""
        return happened(self.began or self.time, self.opened), happened(self.time, self.opened)

    def resolving(self, why: str, operator: str | None = None) -> Alert:
        fields = {"alert": self.kind, "incident": self.id, "summary": why, "operator": operator, "model": self.model}
        fields |= {"environment": self.environment, "release": self.release}
        return Alert.now(self.agent, id=derive_id(self.id, "resolved"), state="resolved", **fields)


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
            return {"resolved": record.received, "resolution": record.summary}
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
        return _grouped([incident for incident in found if tenant in (None, incident.tenant)])

    def of(self, agent: Agent) -> list[Incident]:
        """For no agent, a model's incident lists only the agents that it opened with."""
        documents = self.by_agent.get_many({agent.key, Agent(agent.tenant, "").key}).values()
        found = _grouped([incident for document in documents for incident in document.incidents.values()])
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


def _grouped(incidents: list[Incident]) -> list[Incident]:
    """A model's incident speaks for its agents' like drifts while it lasts, and for nothing else of theirs."""
    incidents.sort(key=lambda incident: incident.opened)
    for n, whole in enumerate(incidents):
        if whole.kind == "model_drift":
            parts = [m for m, each in enumerate(incidents) if _is_part(each, whole)]
            apart = set() if whole.resolved else _with_other_incidents(incidents, set(parts), whole)
            parts = [m for m in parts if incidents[m].agent_id not in apart]
            for m in parts:
                incidents[m] = incidents[m].model_copy(update={"part_of": whole.id})
            drifting = {incidents[m].agent_id for m in parts if not incidents[m].resolved}
            left = set() if whole.resolved else {*whole.accepted} - drifting
            agents = {*whole.agents, *(incidents[m].agent_id for m in parts)} - apart - left
            incidents[n] = whole.model_copy(update={"agents": tuple(sorted(agents))})
    wholes = wholes_of(each for each in incidents if each.kind == "hijacked")
    return _under_changes([e.model_copy(update={"part_of": wholes[e.id]}) if e.id in wholes else e for e in incidents])


def _under_changes(incidents: list[Incident]) -> list[Incident]:
    """An unapproved change speaks for the drift that began with it, unless a model's incident speaks for both."""
    places = {each.id: n for n, each in enumerate(incidents) if each.kind == "unapproved_change"}
    for n, drift in enumerate(incidents):
        if (place := places.get(drift.began_with or "")) is None:
            continue
        change = incidents[place]
        if drift.part_of and not (drift.resolved or change.resolved):
            incidents[place] = change.model_copy(update={"part_of": drift.part_of})
        elif not drift.part_of and (drift.resolved or not change.resolved):
            incidents[n] = drift.model_copy(update={"part_of": change.id})
    return incidents


def _with_other_incidents(incidents: list[Incident], parts: set[int], whole: Incident) -> set[str]:
    """The agents for which a new baseline would also approve another drift, or the breaking of a rule."""
    return {
        each.agent_id
        for place, each in enumerate(incidents)
        if each.tenant == whole.tenant and each.kind in _AGAINST_THE_AGENT and not each.resolved and place not in parts
        if not each.environment
    }


def _is_part(incident: Incident, whole: Incident) -> bool:
    if incident.resolved is None:
        overlaps = whole.resolved is None
    else:
        overlaps = whole.opened <= incident.resolved <= (whole.resolved or incident.resolved)
    return overlaps and whole.accounts_for(incident)
