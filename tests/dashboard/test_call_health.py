"""From what an app reports of its model calls to the pages, the report and the metrics."""

import html
import json
import re
from datetime import timedelta

import pytest

from keelwatch.cli.report import print_report
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.tenants import Tenant
from tests.dashboard.visitor import words_in
from tests.support.model_calls import NOON, seal_calls
from tests.support.stores import stepped

ERROR = "RateLimitError: <b>slow down</b>"
SOUND = {"seconds": 0.25, "metadata": {"input_tokens": 1200, "output_tokens": 30}}
FAILED = {"response": None, "error": ERROR, "seconds": 12.0, "conversation_id": "c"}


def call(name, minutes, **fields):
    time = (NOON + timedelta(minutes=minutes)).isoformat()
    return {"id": name, "agent_id": "bot", "time": time, "request": "Hi", "response": "Hello.", "step": "chat"} | fields


@pytest.fixture(scope="module")
def tenant(tmp_path_factory):
    unchecked_failure = {"faults": None, "response": None, "error": ERROR, "metadata": {"seconds": 12.0}}
    with stepped(folder := tmp_path_factory.mktemp("calls")) as pipeline:
        for name in ("old", "upgraded"):
            seal_calls(pipeline, name, [{"faults": None}, unchecked_failure], tenant="acme")
        # These have their scores, as an earlier release gave them.
        pipeline.log.acknowledge("score", pipeline.read("score")[-1])
    with host(Settings(data=folder), calls_out=False, shared=False) as served:
        tenant = Tenant(served, "acme")
        events = [
            *(call(f"s{n}", n, **SOUND) for n in range(6)),
            call("failed", 200, **FAILED),
            call("cut", 201, step="summary", metadata={"finish_reason": "length"}),
            call("staged", 202, environment="staging", response=""),
            call("b", 0, agent_id="bare"),
            call("d", 0, agent_id="down", **FAILED),
            call("new", 9, agent_id="upgraded"),
        ]
        tenant.call("/v1/events", events)
        yield tenant


def points_on(tenant, **query):
    page = tenant.visitor.get("/agent", params={"id": "bot", "tab": "health", **query}).text
    return json.loads(re.search("data-calls='(.*?)'", page)[1])["points"]


def test_the_overview_and_the_tab_give_counts_and_shares(tenant):
    summary = (
        "Calls with a fault 25% 2 of 8 calls Failed calls 12.5% 1 of 8 calls Median latency 250 ms p95 250 ms "
        "Input tokens per call 1,200 7,200 in all Output tokens per call 30 180 in all"
    )
    for query in ({}, {"tab": "health"}, {"tab": "health", "span": "week"}):
        assert summary in tenant.visitor.read("/agent", id="bot", **query)
    assert "fault 100% 1 of 1 call " in tenant.visitor.read("/agent", id="bot", tab="health", environment="staging")
    assert "fault 14.3% 1 of 7 calls" in tenant.visitor.read("/agent", id="bot", tab="health", step="chat")


def test_a_time_with_no_calls_is_a_gap_in_the_charts(tenant):
    early, gap, late = points_on(tenant, span="day")
    assert (early["calls"], early["any"], early["median_seconds"]) == (6, 0, 0.25) and gap.keys() == {"x"}
    assert (late["calls"], late["error"], late["cut"], late["median_seconds"]) == (2, 1, 1, None)


def test_what_is_not_known_is_not_shown_as_zero(tenant):
    def tab(name, **query):
        return tenant.visitor.read("/agent", id=name, tab="health", **query)

    assert tab("bare").count("Not reported") == 3 and "No call came with its tokens" in tab("bare")
    assert "Median latency No call answered" in tab("down")
    assert "No call has been checked" in tab("old") and "%" not in tab("old")
    assert "with a fault" not in tenant.visitor.read("/agent", id="old")
    assert "0 of 1 call " in tab("upgraded") and "Left out: 2 events" in tab("upgraded")
    assert "No model calls in qa" in tab("bot", environment="qa", span="day")
    assert "Faults Not checked" in tenant.visitor.read("/event", agent="old", id="e0")


def test_each_fault_leads_to_the_events_that_show_it(tenant):
    def listed(address):
        return re.findall(r"/event\?agent=bot&amp;id=(\w+)", tenant.visitor.get(address).text)

    def links(**query):
        page = tenant.visitor.get("/agent", params={"id": "bot", "tab": "health", **query}).text
        return {fault: html.unescape(link) for link, fault in re.findall(r'href="([^"]*fault=(\w+))"', page)}

    found = {fault: listed(link) for fault, link in links().items()}
    assert found == {"any": ["cut", "failed"], "error": ["failed"], "cut": ["cut"]}
    assert listed(links(environment="staging")["any"]) == ["staged"] and listed(links(step="summary")["any"]) == ["cut"]
    assert listed(f"{links()['any']}&until={points_on(tenant, span='day')[0]['until']}") == []
    for unfit in ({"fault": "x'"}, {"fault": "cut", "until": 10**20}):
        assert tenant.visitor.get("/agent", params={"id": "bot", "tab": "events", **unfit}).status_code == 400


@pytest.mark.parametrize(
    "address",
    ["/event?agent=bot&id=failed", "/agent?id=bot&tab=events", "/conversation?id=c", "/event?agent=old&id=e1"],
)
def test_a_failed_call_shows_its_error_as_text_and_no_answer(tenant, address):
    page = tenant.visitor.get(address).text
    assert f"Failed after 12.0 s: {ERROR}" in words_in(page) and "Not captured" not in page


def test_an_outage_leads_to_the_charts(tenant):
    sound = [call(f"s{n}", n, agent_id="away", environment="eu") for n in range(60)]
    failed = [sound[0] | {"id": f"f{n}", "request": f"Order {n}?", "response": None, "error": ERROR} for n in range(6)]
    tenant.call("/v1/events", sound + failed)
    (outage,) = tenant.call("/v1/incidents")
    page = tenant.visitor.get(f"/incidents/{outage['id']}").text
    link = html.unescape(re.search(r'href="([^"]*)">See its faults', page)[1])
    assert "Failed calls 9.1% 6 of 66 calls" in words_in(tenant.visitor.get(link).text)
    assert "Not captured" not in page


def test_the_report_and_the_metrics_have_the_same_figures(tenant, capsys):
    print_report(report := tenant.call("/v1/report?agent_id=bot"))
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        "Of its latest 8 model calls, 2 had a fault. Faults: error 1 (12.5%), cut 1 (12.5%) "
        "Latency: median 250 ms, p95 250 ms Input tokens: 1,200 per call, 7,200 in all"
    ) in printed
    fleet = {agent["agent_id"]: agent["model_calls"] for agent in tenant.call("/v1/report")["agents"]}
    assert (fleet["bot"], fleet["old"]) == (report["agents"][0]["model_calls"], None)
    metrics = tenant.visitor.get("/metrics", headers={"Authorization": f"Bearer {tenant.key}"}).text
    assert 'keelwatch_model_call_faults_total{fault="error",tenant="acme"} 2.0' in metrics
    assert 'keelwatch_model_calls_total{tenant="acme"} 11.0' in metrics
