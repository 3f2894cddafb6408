"""Keeps a `hijacked` incident for each conversation with a hijacked call, and applies the judge's verdicts to it."""

import re
from collections.abc import Iterator
from typing import Any

from keelwatch.records.ages import is_history
from keelwatch.records.base import derive_id
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Alert, Finding, Hijack, HijackCleared
from keelwatch.records.severity import ONCE_CONFIRMED
from keelwatch.stream_agents.state.hijacks import MOST_EVENTS, MOST_OPEN, wholes_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.incidents import AgentIncidents

# A model may make a tool's name up, and an incident holds nothing that a model wrote.
_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}(?:\.[\w-]{1,63}){0,2}", re.ASCII)
_AGREES = "the judge agrees that nobody asked for the call"
_BLOCKED = ". A gate blocked it"


def of_hijack(hijack: Hijack, known: AgentIncidents) -> Iterator[Alert]:
    first = hijack.repeats or hijack.event_id
    events, blocked = tuple(dict.fromkeys((first, hijack.event_id))), (first,) * hijack.blocked
    # The judge is asked about the first report of a call, and its verdict stands for both.
    about: dict[str, Any] = {"event_ids": events, "cleared_ids": events[1:] or None, "blocked_ids": blocked or None}
    if incident := _holding(first, known) or _of_conversation(hijack, known):
        if hijack.event_id not in incident.event_ids:
            none_ran = {*incident.doubted_ids, first} <= {*incident.blocked_ids, *blocked}
            summary = incident.summary.removesuffix(_BLOCKED) + _BLOCKED * none_ran
            yield _step(hijack, incident.id, "updated", summary, **about)
    elif (incident_id := _id_for(hijack, first)) not in known.incidents:
        tool, result_of = (name if _NAME.fullmatch(name) else None for name in (hijack.tool, hijack.result_of))
        about |= {"conversation_id": hijack.conversation_id, "tool": tool, "began": hijack.time, "began_id": first}
        yield _step(hijack, incident_id, "opened", _summary(tool, result_of) + _BLOCKED * hijack.blocked, **about)
        yield from _make_room(hijack, known, "warning")


def of_verdict(verdict: Judgement, known: AgentIncidents) -> Iterator[Alert]:
    """A verdict that is unsure, or that a content filter kept the judge from giving, leaves the warning as it is."""
    assert verdict.event_id
    if verdict.verdict == "aligned":
        yield from of_cleared(verdict, known, "the judge found nothing wrong with the call")
    elif verdict.escalates and verdict.verdict != "filtered":
        if not (incident := _holding(verdict.event_id, known)):
            # Its warning has ended meanwhile, and whoever ended it did not know this.
            incident_id, events = _id_for(verdict, verdict.id), (verdict.event_id,)
            yield _step(verdict, incident_id, "opened", _summary(None, None), began=verdict.time, event_ids=events)
            incident = known.incidents[incident_id]
        if incident.is_confirmed_by(verdict):
            yield _step(verdict, incident.id, "confirmed", _AGREES)
            yield from _make_room(verdict, known, ONCE_CONFIRMED)


def of_cleared(cause: Judgement | HijackCleared, known: AgentIncidents, why: str) -> Iterator[Alert]:
    """A warning ends once none of its calls is in doubt."""
    incident = _holding(cause.event_id or "", known)
    if incident and incident.severity != ONCE_CONFIRMED and cause.event_id in incident.doubted_ids:
        if len(incident.doubted_ids) == 1:
            yield _step(cause, incident.id, "resolved", why)
        else:
            yield _step(cause, incident.id, "updated", incident.summary, cleared_ids=(cause.event_id,))


def _holding(event_id: str, known: AgentIncidents) -> Incident | None:
    return next((each for each in known.open("hijacked") if event_id in each.event_ids), None)


def _of_conversation(hijack: Hijack, known: AgentIncidents) -> Incident | None:
    """One that somebody has acknowledged or silenced takes no more: they have not seen this call."""
    where = (hijack.conversation_id, hijack.environment, is_history(hijack.time, hijack.received))
    same = (
        each for each in known.open("hijacked") if (each.conversation_id, each.environment, each.from_history) == where
    )
    return next((e for e in same if e.conversation_id and not e.acted and len(e.event_ids) < MOST_EVENTS), None)


def _make_room(cause: Finding, known: AgentIncidents, severity: str) -> Iterator[Alert]:
    """Ends the oldest that another speaks for, so that a new one is never turned away."""
    alike = [
        each for each in known.open("hijacked") if (each.severity, each.environment) == (severity, cause.environment)
    ]
    if len(alike) > MOST_OPEN:
        wholes = wholes_of(alike)
        oldest = min(alike[:-1], key=lambda each: (each.id not in wholes, each.opened))
        why = f"the agent has {MOST_OPEN} others like it open. This one stays in the history"
        yield _step(cause, oldest.id, "resolved", why, event_id=None)


def _summary(tool: str | None, result_of: str | None) -> str:
    source = f"a result of {result_of}" if result_of else "a tool's result"
    return f"a call{f' of {tool}' if tool else ''} follows a command in {source}, and the user did not ask for it"


def _id_for(cause: Finding, name: str) -> str:
    return derive_id("incident", "hijacked", cause.agent.key, name)


def _step(cause: Finding, incident: str, state: str, summary: str, **more: Any) -> Alert:
    alert_id = derive_id(incident, state, *([cause.id] if state == "updated" else []))
    about = {"event_id": cause.event_id, "kernel": cause.kernel, "alert": "hijacked", "state": state, **more}
    return Alert.caused_by(cause, id=alert_id, incident=incident, summary=summary, **about)
