"""What operators do about an incident."""

from typing import Literal

from pydantic import AwareDatetime

from keelwatch.records.findings import Finding


class IncidentAction(Finding):
    """An operator's acknowledgement or silencing of an incident."""

    kind: Literal["incident_action"] = "incident_action"
    incident: str
    action: Literal["acknowledge", "silence"]
    operator: str
    until: AwareDatetime | None = None
    """When a silence ends."""
