"""Keeps the incidents of receivers, circuit breakers and providers true to what the live state says now."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from keelwatch.divergence.health.failures import OUTAGE_LAPSES_AFTER
from keelwatch.operations.notifications.statuses import WELL, DeliveryStatus, delivery_statuses
from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store


def outage_alerts(store: Store, current: Sequence[Incident], now: datetime) -> Iterator[Alert]:
    """`current` are the open incidents. They must have been read first, or a new one could seem to have no cause."""
    yield from _of_receivers(store, [each for each in current if each.kind == "receiver_down"], now)
    breakers = store.breakers.failing()
    for incident in current:
        if incident.kind == "outage" and incident.agent not in breakers:
            # Two workers may have opened and closed it at once, and announced that in the wrong order.
            yield incident.resolving("its circuit breaker is closed")
        elif incident.kind == "provider_outage" and _has_lapsed(store, incident, now):
            yield incident.resolving("the agent has made no call for a day")


def _has_lapsed(store: Store, incident: Incident, now: datetime) -> bool:
    seen = None if incident.environment else store.last_seen.all.get(incident.agent.key)
    return seen is not None and now - max(seen.last, incident.opened) > OUTAGE_LAPSES_AFTER


def _of_receivers(store: Store, incidents: Sequence[Incident], now: datetime) -> Iterator[Alert]:
    statuses, names = delivery_statuses(store.state), {receiver.name for receiver in store.settings.receivers}
    down: dict[str, tuple[str, DeliveryStatus]] = {}
    for name, status in statuses.all().items():
        if name in names and status.is_down(store.settings.breaker, now):
            down[status.incident(name)] = name, status
        elif name not in names and status.failures:
            # Should the name come back, its failures are a new incident.
            statuses.update(name, lambda found: found and found.model_copy(update=WELL))
    for incident in incidents:
        if incident.id not in down:
            why = "takes notices again" if incident.receiver in names else "is no longer in the settings"
            yield incident.resolving(f"the receiver {incident.receiver} {why}")
    said = {incident.id: incident.summary for incident in incidents}
    for incident_id, (name, status) in down.items():
        summary = f"the receiver {name} takes no notices: {status.error}"
        if said.get(incident_id) != summary:
            state = "updated" if incident_id in said else "opened"
            alert_id = derive_id(incident_id, state, *([status.failed] if state == "updated" else []))
            about = {"alert": "receiver_down", "incident": incident_id, "receiver": name, "state": state}
            yield Alert.now(FLEET, id=alert_id, summary=summary, began=status.failing_since, **about)
