"""Which incidents a receiver is notified of, and what it is owed given what it was last sent. No I/O."""

import functools
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import quote

from keelwatch.operations.notifications.statuses import DeliveryStatus
from keelwatch.receivers import Receiver
from keelwatch.records.base import FLEET, PRODUCTION, Agent, derive_id
from keelwatch.records.findings import Severity
from keelwatch.settings import Settings
from keelwatch.sinks.notifiers.notice import Notice, NoticeType
from keelwatch.stream_agents.state.incident import Incident, IncidentState

STALE = timedelta(days=1)
"""An incident that a receiver never heard of is no news this long after it was resolved."""

_NAMED_AGENTS = 20
_DIFFERING = {"id", "time", "severity", "agents", "silenced_until", "environment", "version"}
_COPIED = set(Notice.model_fields) & set(Incident.model_fields) - _DIFFERING


class Route:
    """One receiver's filter on incidents, and the notices that follow from it."""

    def __init__(self, settings: Settings, receiver: Receiver) -> None:
        self._receiver, self._public_url = receiver, (settings.public_url or "").rstrip("/")
        self._labels = functools.lru_cache(50_000)(lambda agent: settings.for_agent(agent).labels)
        wanted = receiver.environments or [PRODUCTION]
        self._environments = [settings.environment_of(name) or PRODUCTION for name in wanted]

    def takes(self, incident: Incident) -> bool:
        """A model's incident goes wherever that of any of its agents would."""
        receiver = self._receiver
        if incident.receiver == receiver.name or not receiver.wants(incident.severity, incident.tenant):
            return False
        if not any(fnmatchcase(incident.environment or PRODUCTION, each) for each in self._environments):
            return False
        return not receiver.labels or any(receiver.covers(self._labels(agent)) for agent in _concerned(incident))

    def owed(self, incident: Incident, sent: Notice | None, *, since: datetime, now: datetime) -> Notice | None:
        """`since` is when the receiver began to listen."""
        state, pages = incident.state(now), self._receiver.pages
        if sent and sent.state == state == "resolved":
            return None
        if sent is None:
            if incident.part_of or incident.from_history or state == "silenced" or (pages and state == "acknowledged"):
                return None
            if (incident.kind, incident.severity, state) == ("hijacked", "warning", "resolved"):
                return None
            # An end is sent even so: the start may have been taken without our knowing.
            if incident.resolved and incident.resolved < max(since, now - STALE):
                return None
            return self.notice(incident, state, incident.severity, None, now) if self.takes(incident) else None
        # One that was sent before it became part of another is still followed to its end, but gets no louder.
        if incident.part_of and state == "open":
            return None
        quiet = state == "silenced" or (pages and state != "open") or incident.part_of
        severity = sent.severity if quiet else incident.severity
        until = incident.silenced_until if state == "silenced" else None
        if (sent.state, sent.severity, sent.silenced_until) == (state, severity, until):
            return None
        return self.notice(incident, state, severity, sent, now)

    def notice(
        self, incident: Incident, state: IncidentState, severity: Severity, sent: Notice | None, now: datetime
    ) -> Notice:
        change: NoticeType
        if state != "open":
            change = state
        else:
            change = "opened" if sent is None else "reopened" if sent.severity == severity else "escalated"
        until = incident.silenced_until if state == "silenced" else None
        return Notice(
            id=derive_id(self._receiver.name, sent and sent.id, incident.id, state, severity, str(until)),
            change=change,
            time=now,
            incident=incident.id,
            state=state,
            severity=severity,
            silenced_until=until,
            environment=incident.environment or PRODUCTION,
            version=incident.version_label,
            agents=incident.agents[:_NAMED_AGENTS],
            # They do not change, since to Alertmanager they are part of which alert this is.
            labels=sent.labels if sent else self._shared_labels(incident),
            url=f"{self._public_url}/incidents/{quote(incident.id, safe='')}" if self._public_url else None,
            **incident.model_dump(include=_COPIED),
        )

    def recovery(self, status: DeliveryStatus, now: datetime) -> Notice:
        """The end of the receiver's own failures. It is true if it arrives."""
        name = self._receiver.name
        incident = Incident(
            id=status.incident(name),
            tenant=FLEET.tenant,
            agent_id=FLEET.id,
            kind="receiver_down",
            severity="critical",
            summary=f"the receiver {name} takes notices again",
            opened=status.failing_since or now,
            resolved=now,
        )
        return self.unlisted(incident, now)

    def unlisted(self, incident: Incident, now: datetime) -> Notice:
        """For an incident that may have no page. Its link leads to the receivers."""
        notice = self.notice(incident, incident.state(now), incident.severity, None, now)
        return notice.model_copy(update={"url": f"{self._public_url}/pipeline" if self._public_url else None})

    def _shared_labels(self, incident: Incident) -> dict[str, str]:
        return dict(sorted(set.intersection(*(set(self._labels(agent).items()) for agent in _concerned(incident)))))


def ending(sent: Notice, now: datetime) -> Notice:
    """For an incident that is gone from the live state, which keeps a resolved one only for a time."""
    ended = {"change": "resolved", "state": "resolved", "resolved": now, "silenced_until": None}
    return sent.model_copy(update={"id": derive_id(sent.id, "gone"), "time": now, **ended})


def _concerned(incident: Incident) -> list[Agent]:
    return [Agent(incident.tenant, name) for name in incident.agents] or [incident.agent]
