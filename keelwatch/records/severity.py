"""How severe an incident is. The view `incidents` is made from these tables too, in sinks/clickhouse/rules.py."""

from keelwatch.records.findings import AlertKind, Severity

OPENS_AS: dict[AlertKind, Severity] = {
    "traffic_shift": "info",
    "model_drift": "critical",
    "quarantine_ignored": "critical",
    "receiver_down": "critical",
    "stalled": "critical",
    "gap": "critical",
    "ledger_broken": "critical",
    "checkpoints_unsaved": "critical",
    "checkpoints_unsent": "critical",
}
WITHOUT_AGENT_OPENS_AS: dict[AlertKind, Severity] = {"outage": "critical"}
"""An outage of no one agent's is the judge's."""
OTHERS_OPEN_AS: Severity = "warning"
ONCE_CONFIRMED: Severity = "critical"


def opening_severity(kind: AlertKind, agent_id: str) -> Severity:
    return (OPENS_AS if agent_id else OPENS_AS | WITHOUT_AGENT_OPENS_AS).get(kind, OTHERS_OPEN_AS)
