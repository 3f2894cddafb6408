"""What became of the rows of a replay: how many were sealed, and the alerts and release reports that they led to."""

from typing import Any

from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import PRODUCTION
from keelwatch.records.findings import Alert
from keelwatch.server.context import Services
from keelwatch.server.diffs import diffs_of
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.store import Store

_NOT_SHOWN = {"v", "kind", "alert", "commitment", "event_ids", "cleared_ids", "blocked_ids"}
# A record leaves these out while they are None, and a reader should find every key in every alert.
_OPTIONAL = dict.fromkeys(("step", "version", "release", "cause", "began_with", "conversation_id", "tool"))


def replay_outcome(services: Services, tenant: str, source: str) -> dict[str, Any]:
    """As far as it is sealed."""
    store = services.store
    counts, alerts = store.history.outcome_of(tenant, source)
    incidents = {each.id: each for each in store.incidents.all(tenant)}
    opened = (each for each in alerts if (each.alert, each.state) == ("unapproved_change", "opened"))
    changes = {each.id: (each.agent, each.release) for each in opened if each.release}
    found = diffs_of(services, changes.values())
    diffs = {alert_id: found.get(release) for alert_id, release in changes.items()}
    return {
        "events": counts.get("first", 0),
        "duplicates": counts.get("duplicate", 0),
        "conflicts": counts.get("conflict", 0),
        "not_scored": store.history.unscored_of(tenant, source),
        "alerts": [_shown(each, incidents.get(each.incident), diffs.get(each.id)) for each in alerts],
        "release_reports": _reports(store, tenant, source),
    }


def _shown(alert: Alert, incident: Incident | None, diff: str | None) -> dict[str, Any]:
    # A gate may have blocked the call after its incident opened.
    latest = incident if incident and (alert.alert, alert.state) == ("hijacked", "opened") else alert
    return {
        "kind": alert.alert,
        **_OPTIONAL | alert.model_dump(mode="json", exclude=_NOT_SHOWN),
        "environment": alert.environment or PRODUCTION,
        "summary": latest.summary,
        "severity": incident and incident.severity,
        "part_of": incident and incident.part_of,
        "diff": diff,
    }


def _reports(store: Store, tenant: str, source: str) -> list[dict[str, Any]]:
    reports, history = store.history.release_reports_of(tenant, source), ReleaseHistory(store.clickhouse)
    releases = {agent: history.latest(agent) for agent in {report.agent for report in reports}}
    return [
        {
            **report.model_dump(mode="json", exclude=_NOT_SHOWN),
            "environment": report.environment or PRODUCTION,
            **{
                name: getattr(releases[report.agent].get(report.release), name, None)
                for name in ("number", "step", "version")
            },
        }
        for report in reports
    ]
