"""How delivery to each receiver stands, as live state. Dispatchers write it; the watchdog, API and metrics read it."""

from datetime import datetime

from pydantic import AwareDatetime

from keelwatch.records.base import derive_id
from keelwatch.settings import BreakerSettings
from keelwatch.stream_agents.ports.state import Collection, State, Stored

WELL: dict[str, object] = {"failures": 0, "error": None, "failing_since": None}
"""The fields of a status whose receiver is not failing."""


class DeliveryStatus(Stored):
    """How delivery to one receiver stands."""

    route: str
    since: AwareDatetime
    holder: str | None = None
    held_until: AwareDatetime | None = None
    waiting: int = 0
    delivered: int = 0
    failed: int = 0
    delivered_at: AwareDatetime | None = None
    repeated_at: AwareDatetime | None = None
    failures: int = 0
    """In a row. Only a notice that is taken ends them."""
    failing_since: AwareDatetime | None = None
    error: str | None = None
    retry_at: AwareDatetime | None = None

    def is_down(self, settings: BreakerSettings, now: datetime) -> bool:
        """Whether it has failed often and long enough to be an incident."""
        has_lasted = self.failing_since is not None and (now - self.failing_since).total_seconds() >= settings.pause
        return has_lasted and self.failures >= settings.failures

    def incident(self, receiver: str) -> str:
        """The id of the incident that its present failures are, or would be."""
        return derive_id("incident", "receiver_down", receiver, self.failing_since and self.failing_since.isoformat())


def delivery_statuses(state: State) -> Collection[DeliveryStatus]:
    return Collection(state, "receivers", DeliveryStatus)
