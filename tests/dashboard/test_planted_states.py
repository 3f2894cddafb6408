"""In Chromium, what no request can bring about quickly. The test plants it in a store that it hosts."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from keelwatch.records.base import Agent
from keelwatch.records.decisions import CanaryReport
from keelwatch.records.findings import Alert
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.browsing import log_in
from tests.dashboard.tenants import Tenant

SAID = {"id": "e", "request": "Hello?", "response": "Hello."}
AGENTS = ("gone", "drifted")


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with host(Settings(data=tmp_path_factory.mktemp("planted")), calls_out=False, shared=False) as served:
        Tenant(served, "default").call(
            "/v1/events", [SAID | {"agent_id": name, "conversation_id": name} for name in AGENTS]
        )
        yield served


def state_on_the_fleet(page, hosted, agent_id):
    assert hosted.services.pipeline.settle(30)
    page.goto(hosted.url)
    return page.get_by_role("row").filter(has_text=agent_id).locator(".badge")


def test_an_agent_that_is_long_gone_is_silent(page, hosted):
    log_in(page, hosted.url, hosted.key)
    earlier = {"last": datetime.now(UTC) - timedelta(days=2)}
    hosted.services.store.last_seen.all.update("default/gone", lambda seen: seen.model_copy(update=earlier))
    expect(state_on_the_fleet(page, hosted, "gone")).to_have_text("Silent")


def test_canaries_clear_a_drift_only_until_it_is_critical(page, hosted):
    log_in(page, hosted.url, hosted.key)
    agent, log = Agent("default", "drifted"), hosted.services.store.log
    drift = {"alert": "drift", "incident": "a-drift", "summary": "answers are longer", "event_id": "e"}
    cleared = CanaryReport.now(agent, outcome="cleared", summary="", event_id="e", task_ids=[])
    log.append([Alert.now(agent, state="opened", **drift), cleared])
    expect(state_on_the_fleet(page, hosted, "drifted")).to_have_text("Drift cleared")
    log.append([Alert.now(agent, state="confirmed", **drift)])
    expect(state_on_the_fleet(page, hosted, "drifted")).to_have_text("Drifting")


def test_an_audit_report_that_does_not_verify_is_an_error_and_no_file(chromium, hosted):
    with chromium.new_context() as context:
        log_in(page := context.new_page(), f"{hosted.url}/conversation?id=gone", hosted.key)
        downloads = []
        page.on("download", lambda download: downloads.append(download))
        change = "UPDATE response = 'Changed.' WHERE agent_id = 'gone'"
        hosted.services.store.clickhouse.command(f"ALTER TABLE texts {change} SETTINGS mutations_sync = 2")
        page.get_by_role("link", name="Download").click()
        expect(page.get_by_role("alert").first).to_contain_text("does not verify")
        assert downloads == []
