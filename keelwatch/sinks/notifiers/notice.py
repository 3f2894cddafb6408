"""The notice: what a receiver is sent about an incident."""

from typing import Literal

from pydantic import AwareDatetime, Field

from keelwatch.records.base import PRODUCTION, Model
from keelwatch.records.findings import Severity

NoticeType = Literal["opened", "escalated", "acknowledged", "silenced", "reopened", "resolved"]


class Notice(Model):
    """An incident as it stands, so that one notice makes up for any that were never sent."""

    id: str
    """The same when it is sent again."""
    change: NoticeType
    time: AwareDatetime
    incident: str
    tenant: str
    agent_id: str
    kind: str
    severity: Severity
    state: Literal["open", "acknowledged", "silenced", "resolved"]
    summary: str
    opened: AwareDatetime
    began: AwareDatetime | None = None
    event_id: str | None = None
    changes: tuple[str, ...] = ()
    cause: str | None = None
    """Of a drift: whether it began with a change of prompt, model or tools."""
    environment: str = PRODUCTION
    version: str | None = None
    step: str | None = None
    release: str | None = None
    model: str | None = None
    agents: tuple[str, ...] = ()
    """The first few."""
    labels: dict[str, str] = Field(default_factory=dict)
    confirmation: str | None = None
    acknowledged_by: str | None = None
    silenced_until: AwareDatetime | None = None
    resolved: AwareDatetime | None = None
    resolution: str | None = None
    url: str | None = None
    request: str | None = None
    response: str | None = None
    """With `request`, the start of the event that raised it, for a receiver that asks for text."""

    @property
    def subject(self) -> str:
        return self.agent_id or self.model or "Keelwatch"

    @property
    def title(self) -> str:
        where = "" if self.environment == PRODUCTION else f" in {self.environment}"
        return f"{self.subject}{where}: {self.summary}"

    @property
    def link_text(self) -> str:
        return "Open the incident" if "/incidents/" in (self.url or "") else "Open Keelwatch"

    def details(self) -> dict[str, str]:
        """For a person to read, beside the title."""
        found = {
            "changes": "; ".join(change for change in self.changes if change not in self.summary),
            "cause": self.cause,
            "confirmation": self.confirmation,
            "environment": self.environment,
            "version": self.version,
            "step": self.step,
            "release": self.release,
            "model": self.model,
            "agents": ", ".join(self.agents),
            "acknowledged_by": self.acknowledged_by,
            "silenced_until": self.silenced_until and f"{self.silenced_until:%Y-%m-%d %H:%M %Z}",
            "resolution": self.resolution,
            "request": self.request,
            "response": self.response,
        }
        return {name: value for name, value in found.items() if value}


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
