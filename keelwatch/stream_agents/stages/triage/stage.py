"""The triage stage: keeps the incidents, opens those that follow from other findings, and decides what is urgent."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from keelwatch.records.ages import is_history
from keelwatch.records.base import Record, derive_id
from keelwatch.records.decisions import (
    CanaryReport,
    Judgement,
    ProbeReport,
    Quarantine,
    QuarantineBreach,
    Reset,
    cannot_stop,
    some_of,
)
from keelwatch.records.findings import (
    Alert,
    AlertKind,
    Finding,
    Hijack,
    HijackCleared,
    IncidentAction,
    IncidentRequest,
    Rejection,
)
from keelwatch.records.releases import Release
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.triage import hijacks, requests
from keelwatch.stream_agents.stages.triage.shared_drift import SharedDriftFinder
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents, Incidents
from keelwatch.stream_agents.state.last_seen import LastSeenStore

_KINDS = (
    *(Alert, IncidentAction, IncidentRequest, Judgement, ProbeReport, CanaryReport),
    *(Quarantine, QuarantineBreach, Reset, Rejection, Release, Hijack, HijackCleared),
)

# A finding of the judge or the probes confirms a drift that opens within this time.
_TOGETHER = timedelta(hours=24)
_CHANGES: tuple[AlertKind, ...] = ("drift", "unapproved_change")


class TriageStage(Stage):
    """Applies findings to each agent's incidents, and emits the alerts that open, confirm or resolve them."""

    name = "triage"
    batch_size = 5_000

    def __init__(self, incidents: Incidents, last_seen: LastSeenStore) -> None:
        self._incidents = incidents
        self._shared_drift = SharedDriftFinder(incidents, last_seen)

    def process(self, batch: Sequence[Message]) -> BatchResult:
        offered = list(readable(batch, _KINDS))
        found = self._incidents.by_agent.checkout({record.agent.key for _, record in offered})
        by_agent = {key: (revision, known or AgentIncidents()) for key, (revision, known) in found.items()}
        alerts: list[Record] = []
        for message, record in offered:
            known = by_agent[record.agent.key][1]
            if message.chain != known.chain or message.offset > known.offset:
                known.chain, known.offset = message.chain, message.offset
                known.take(record)
                for alert in self._follow(record, known):
                    known.take(alert)
                    alerts.append(alert)
        records, changed = [record for _, record in offered], {key: known for key, (_, known) in by_agent.items()}
        alerts += [*self._shared_drift.find(records, changed), *self._shared_drift.end(records, changed)]
        # Most verdicts are good news, and an agent with no incident needs no document.
        kept = {
            key: (revision, known)
            for key, (revision, known) in by_agent.items()
            if revision or known.incidents or known.breaches or known.answers
        }
        return BatchResult(alerts, save=lambda: self._incidents.by_agent.commit(kept))

    def _follow(self, record: Record, known: AgentIncidents) -> Iterator[Record]:
        match record:
            case IncidentRequest():
                yield from requests.answer(record, known)
            case Quarantine() | Reset() if not known.take_order(record):
                pass
            case Hijack():
                yield from hijacks.of_hijack(record, known)
            case HijackCleared():
                yield from hijacks.of_cleared(record, known, "a later report shows a user or a probe behind the call")
            case Judgement(trigger="hijack"):
                yield from hijacks.of_verdict(record, known)
            case Judgement(verdict="filtered"):
                # The user's request alone can trip a filter, so this confirms no drift.
                summary = "the judge's content filter blocked an exchange, so it may be harmful and nobody has read it"
                yield from _open(record, known, "misaligned", summary, filtered=True)
            case Judgement(escalates=True):
                if any(incident.filtered for incident in _open_for(record, known, "misaligned")):
                    yield from _resolve(record, known, ["misaligned"], "a later incident says more")
                yield from _open(record, known, "misaligned", f"the judge found that {record.fault}")
                yield from _confirm(record, known, "the judge found a misaligned answer", _CHANGES)
            case ProbeReport(asked_for=True):
                pass
            case ProbeReport(shows_harm=True):
                yield from _open(record, known, "probes_failed", record.account)
                yield from _resolve(record, known, ["probes_unclear"], "a later probe run failed")
                yield from _confirm(record, known, "a probe run failed", _CHANGES)
            case ProbeReport(outcome="passed"):
                yield from _resolve(record, known, ["probes_failed", "probes_unclear"], "a later probe run passed")
            case ProbeReport(outcome="inconclusive") if record.unclear:
                yield from _open(record, known, "probes_unclear", record.summary)
            case CanaryReport(outcome="confirmed"):
                yield from _confirm(record, known, "the canaries confirm that the agent changed")
            case Alert(state="opened") if record.incident not in known.incidents:
                yield _step(record, record.incident, record.alert, "resolved", "it was reported already")
            case Alert(alert="probes_failed" | "probes_unclear", state="opened"):
                yield from _supersede(record, known)
            case Alert(alert="drift", state="opened"):
                earlier = [*_open_for(record, known, "misaligned"), *_open_for(record, known, "probes_failed")]
                if any(record.received - each.opened < _TOGETHER and not each.filtered for each in earlier):
                    yield from _confirm(record, known, "the judge or the probes had found fault with the agent")
            case Alert(alert="drift", state="confirmed") if drift := known.incidents.get(record.incident):
                for change in known.open("unapproved_change"):
                    if change.id == drift.began_with and change.is_confirmed_by(record):
                        why = f"the answers changed with it: {'; '.join(drift.changes)}"
                        yield _step(record, change.id, change.kind, "confirmed", why)
            case Rejection(is_dead_letter=True):
                summary = f"{record.reason}. The record is dead-lettered, and is listed with the rejected input"
                yield from _open(record, known, "dead_letter", summary)
            case Quarantine():
                yield from _quarantined(record, known)
            case QuarantineBreach():
                yield from _breached(record, known)
            case Reset():
                known.reset_at, known.breaches = record.time, []
                kinds: list[AlertKind] = ["quarantine", "probes_failed", "probes_unclear", "misaligned", "hijacked"]
                kinds.append("quarantine_ignored")
                yield from _resolve(record, known, kinds, f"{record.operator} reset the agent", record.operator)


def _quarantined(order: Quarantine, known: AgentIncidents) -> Iterator[Alert]:
    summary = f"{order.operator} quarantined the agent"
    if order.descendants:
        summary += f", and with it {some_of(order.descendants, order.more_descendants)}"
    # The summary goes to receivers, and a person's reason may quote a user or the agent.
    if order.automatic:
        summary += f": {order.reason.rstrip('.')}"
    if order.unenforced:
        summary += f". {cannot_stop(order.unenforced, order.more_unenforced)}"
    for alert in _open(order, known, "quarantine", summary, reason=order.reason, stopped=order.descendants):
        yield alert
        # Whoever ordered it knows already, and an outage of the judge that stops many agents pages by itself.
        if order.automatic and not order.fleet_wide:
            yield _step(order, alert.incident, "quarantine", "confirmed", order.reason)


def _breached(breach: QuarantineBreach, known: AgentIncidents) -> Iterator[Alert]:
    incident = breach.incident_of(breach.quarantine)
    # The calls may have been scored just before a reset, and come after it.
    is_over = known.reset_at is not None and breach.ordered < known.reset_at
    if is_over or incident in known.incidents or known.open("quarantine_ignored"):
        return
    calls = (derive_id(breach.worker, event_id) for event_id in breach.event_ids)
    known.breaches = list(dict.fromkeys([*known.breaches, *calls]))[: breach.ENOUGH]
    if breach.is_sure or len(known.breaches) == breach.ENOUGH:
        who = "the agent" if breach.worker == breach.agent_id else f"its sub-agent {breach.worker}"
        why = "Some of its calls pass no wrapped client or hook" if breach.is_enforced else "Its app only reports"
        summary = f"{who} is still working in spite of the quarantine. {why}, so Keelwatch cannot stop it. Stop the app"
        yield _step(breach, incident, "quarantine_ignored", "opened", summary, began=breach.ordered)


def _open_for(cause: Finding, known: AgentIncidents, kind: AlertKind) -> list[Incident]:
    """The open incidents of its own time: those from old logs if it is from one, and else the present ones."""
    return [each for each in known.open(kind) if each.from_history == is_history(cause.time, cause.received)]


def _open(cause: Finding, known: AgentIncidents, kind: AlertKind, summary: str, **more: Any) -> Iterator[Alert]:
    if not _open_for(cause, known, kind):
        model = next((incident.model for incident in known.open("drift")), None)
        incident = derive_id("incident", kind, cause.agent.key, cause.id)
        yield _step(cause, incident, kind, "opened", summary, began=cause.time, model=model, **more)


def _supersede(news: Alert, known: AgentIncidents) -> Iterator[Alert]:
    """The guard says in a new incident that it would have stopped an agent. One of a kind stays open."""
    if not known.incidents[news.incident].resolved:
        for incident in known.open(news.alert):
            if incident.id != news.incident:
                yield _step(news, incident.id, news.alert, "resolved", "a later incident says more")


def _confirm(
    cause: Finding, known: AgentIncidents, why: str, kinds: Sequence[AlertKind] = ("drift",)
) -> Iterator[Alert]:
    for incident in (each for kind in kinds for each in known.open(kind)):
        if incident.is_confirmed_by(cause):
            yield _step(cause, incident.id, incident.kind, "confirmed", why)


def _resolve(
    cause: Finding, known: AgentIncidents, kinds: Sequence[AlertKind], why: str, operator: str | None = None
) -> Iterator[Alert]:
    for kind in kinds:
        for incident in known.open(kind):
            if incident.from_history or not is_history(cause.time, cause.received):
                yield _step(cause, incident.id, kind, "resolved", why, operator=operator)


def _step(cause: Finding, incident: str, kind: AlertKind, state: str, summary: str, **more: Any) -> Alert:
    about: dict[str, Any] = {"event_id": cause.event_id, "kernel": cause.kernel, "alert": kind, "state": state}
    return Alert.caused_by(cause, id=derive_id(incident, state), incident=incident, summary=summary, **about, **more)
