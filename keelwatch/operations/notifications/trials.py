"""Tries a route with a made-up incident, which is neither kept nor sealed."""

import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Literal

from keelwatch.errors import BadInputError, KeelwatchError
from keelwatch.operations.notifications.routing import Route
from keelwatch.receivers import Receiver
from keelwatch.records.base import DEFAULT_TENANT, Body, Model, Tenant
from keelwatch.records.event import Name
from keelwatch.records.findings import Severity
from keelwatch.settings import Settings
from keelwatch.sinks.notifiers import notifier_for
from keelwatch.stream_agents.state.incident import Incident


class TrialResult(Model):
    """What became of a test notification at one receiver."""

    receiver: str
    outcome: Literal["delivered", "failed", "not routed"]
    error: str | None = None


class RouteTrial(Body):
    """A test notification: a made-up incident to send along its route."""

    receiver: Name | None = None
    """It is sent the incident whatever its route says, and no other is."""
    tenant: Tenant = DEFAULT_TENANT
    agent_id: Name = "test-agent"
    environment: Name | None = None
    severity: Severity | None = None
    """By default the highest that an incident there can have: critical in production, and else a warning."""

    def run(self, settings: Settings) -> list[TrialResult]:
        if not settings.receivers:
            raise BadInputError("there are no receivers; add a [[receivers]] section to the settings")
        chosen = [receiver for receiver in settings.receivers if self.receiver in (None, receiver.name)]
        if not chosen:
            names = ", ".join(receiver.name for receiver in settings.receivers)
            raise BadInputError(f"there is no receiver named {self.receiver!r}, only {names}")
        environment = settings.environment_of(self.environment)
        incident = Incident(
            id=f"test-{secrets.token_hex(8)}",
            kind="drift",
            summary="this is a test of notifications, and nothing is wrong",
            opened=datetime.now(UTC),
            tenant=self.tenant,
            agent_id=self.agent_id,
            environment=environment,
            severity=self.severity or ("warning" if environment else "critical"),
        )
        with ThreadPoolExecutor(len(chosen)) as threads:
            return list(threads.map(lambda receiver: self._try(settings, receiver, incident), chosen))

    def _try(self, settings: Settings, receiver: Receiver, incident: Incident) -> TrialResult:
        route = Route(settings, receiver)
        if not (self.receiver or route.takes(incident)):
            return TrialResult(receiver=receiver.name, outcome="not routed")
        notice = route.unlisted(incident, incident.opened)
        try:
            with contextlib.closing(notifier_for(receiver)) as notifier:
                notifier.send(notice.model_copy(update={"kind": "test"}), None)
        except KeelwatchError as error:
            return TrialResult(receiver=receiver.name, outcome="failed", error=str(error))
        return TrialResult(receiver=receiver.name, outcome="delivered")
