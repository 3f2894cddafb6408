from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.operations.watchdog import Watchdog
from keelwatch.records.base import Agent
from keelwatch.records.decisions import CanaryReport
from keelwatch.server.agent_states import AgentSignals
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.stream_agents.state.incident import Incident
from tests.dashboard.tenants import Tenant

SAID = {"request": "Hello?", "response": "Hello."}


@pytest.mark.parametrize(
    ("incidents", "state"),
    [
        (["unapproved_change"], "unapproved"),
        (["unapproved_change", "drift"], "drifting"),
        (["unapproved_change", "cleared drift"], "unapproved"),
        (["drift", "cleared drift"], "drifting"),
        (["cleared drift", "staging drift"], "cleared"),
        (["critical cleared drift"], "drifting"),
        (["shared cleared drift"], "drifting"),
        (["silent", "traffic_shift"], "silent"),
        (["misaligned", "provider_outage"], "misaligned"),
        (["provider_outage", "cleared drift"], "calls_failing"),
        (["silent", "drift"], "drifting"),
        (["staging drift", "staging traffic_shift", "over_limit"], "steady"),
    ],
)
def test_an_agents_state_is_the_worst_that_an_incident_in_production_shows(incidents, state):
    usual = {"tenant": "default", "agent_id": "bot", "summary": "", "opened": datetime.now(UTC)}
    found = [
        Incident(
            id=name,
            kind=name.split()[-1],
            environment="staging" if "staging" in name else None,
            severity="critical" if "critical" in name else "warning",
            part_of="the model's" if "shared" in name else None,
            **usual,
        )
        for name in incidents
    ]
    canaries = {name: CanaryReport.model_construct(outcome="cleared") for name in incidents if "cleared" in name}
    assert AgentSignals(scored={"bot"}).state("bot", found, canaries, quarantined=False, failing=False) == state


def test_an_agent_that_stopped_reporting_is_silent_everywhere_until_it_reports(tmp_path, monkeypatch):
    monkeypatch.setattr("keelwatch.server.metrics.FRESH_FOR", 0)
    monkeypatch.setattr("keelwatch.stream_agents.state.last_seen.HEARTBEAT", timedelta())
    agents = [{"id": "missed", "silent_after": 600}, {"id": "seasonal", "silent_after": 0}]
    with host(Settings(data=tmp_path, agents=agents), calls_out=False, shared=False) as hosted:
        tenant, store, names = Tenant(hosted, "default"), hosted.services.store, ["missed", "new", "seasonal"]

        def silent():
            found = [each["agent_id"] for each in tenant.call("/v1/report")["agents"] if each["state"] == "silent"]
            assert tenant.listed(state="silent") == [(name, "Silent") for name in found]
            assert [name for name in names if f"{name} Silent" in tenant.visitor.read("/agent", id=name)] == found
            metrics = tenant.visitor.get("/metrics", headers={"Authorization": f"Bearer {tenant.key}"}).text
            assert f'keelwatch_agents{{state="silent",tenant="default"}} {len(found)}.0' in metrics
            return found

        tenant.call("/v1/events", [{"agent_id": name, **SAID} for name in names])
        assert silent() == []
        now = datetime.now(UTC)
        for name in names:
            earlier = {"last": now - timedelta(days=2)}
            store.last_seen.all.update(Agent("default", name).key, lambda seen, to=earlier: seen.model_copy(update=to))
        Watchdog(store, iter([now - timedelta(hours=1), now]).__next__)()
        assert silent() == ["missed", "new"]
        (incident,) = store.incidents.all("default")
        tenant.call(f"/v1/incidents/{incident.id}/resolve", {})
        assert silent() == ["missed", "new"]
        tenant.call("/v1/events", [{"agent_id": name, **SAID} for name in names])
        assert silent() == []
