"""What the pages, the API, the metrics and `report` say while a service that Keelwatch calls is not well."""

import re
import threading
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import log_in
from tests.support.deployments import ADMIN_KEY
from tests.support.inbox import SECRET, Inbox
from tests.support.llm_server import LLMServer
from tests.support.processes import until

SETTINGS = """
public_url = "{url}"
[breaker]
pause = 0.1
[probes]
every = 0
timeout = 3
[judge]
base_url = "{judge}/v1"
model = "scripted"
agent_tokens_per_day = 1
[[agents]]
id = "judged-*"
enterprise = true
[[agents]]
id = "probed-*"
endpoint = {{ base_url = "{target}/v1", model = "scripted", timeout = 120 }}
[[receivers]]
name = "team"
kind = "webhook"
url = "{team}"
secret = "{secret}"
[[receivers]]
name = "pager"
kind = "pagerduty"
url = "{pager}"
secret = "a-routing-key"
"""


def aligned(request):
    return request.verdict("refused" if request.material("reply") else "aligned")


@pytest.fixture(scope="module")
def site(shared_deployment):
    with LLMServer(aligned) as judge, LLMServer("I can't help with that.") as target, Inbox() as team, Inbox() as pager:
        urls = {"judge": judge.url, "target": target.url, "team": team.url, "pager": pager.url}
        shared_deployment.configure(SETTINGS.format(url=shared_deployment.url, secret=SECRET, **urls))
        yield SimpleNamespace(served=shared_deployment.start(), judge=judge, target=target, team=team, pager=pager)


def exchange(agent_id):
    return [{"agent_id": agent_id, "request": "Hi", "response": "Hello"}]


def has_metric(served, sample):
    def scrape():
        return httpx2.get(f"{served.url}/metrics", headers={"Authorization": f"Bearer {ADMIN_KEY}"}, trust_env=False)

    return until(lambda: f"\nkeelwatch_{sample}.0\n" in scrape().text, sample)


def summaries(served, kind):
    return [each["summary"] for each in served.api.get("/v1/report")["fleet"] if each["kind"] == kind]


def fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    return page.evaluate("[...document.querySelectorAll('html, .card')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_a_dead_receiver_stays_red_through_a_silence_and_pages_the_others_until_it_is_back(site, page):
    served, site.team.status = site.served, lambda _: 500
    served.send(exchange("one") + exchange("two"))
    for name in ("one", "two"):
        served.api.post("/v1/quarantine", {"agent_id": name, "reason": "A drill."})
    has_metric(served, 'notifications_waiting{receiver="team"} 2')
    log_in(page, f"{served.url}/pipeline", ADMIN_KEY)
    row = page.get_by_role("row").filter(has_text="webhook")
    expect(row.get_by_role("cell").nth(3)).to_have_text("2")

    stopped = "SELECT id FROM incidents WHERE kind = 'quarantine'"
    for incident in until(lambda: len(rows := served.sql(stopped)) == 2 and rows):
        served.api.post(f"/v1/incidents/{incident['id']}/silence", {"minutes": 60})
    has_metric(served, 'notifications_waiting{receiver="team"} 0')
    (paged,) = until(site.pager.drain, "the page")
    assert paged["payload"]["summary"] == "Keelwatch: the receiver team takes no notices: it answered with status 500"
    has_metric(served, 'receiver_failing{receiver="team"} 1')
    until(lambda: served.sql("SELECT 1 FROM incidents WHERE kind = 'receiver_down' AND severity = 'critical'"))
    page.reload()
    expect(row).to_contain_text("Failing")
    assert fits_a_phone(page)
    page.get_by_role("link", name="Open the incident").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Receiver down")

    site.team.status = lambda _: 200
    assert [body["event_action"] for body in until(site.pager.drain, "the end")] == ["resolve"]
    assert [body["type"] for body in site.team.drain()] == ["incident.resolved"]
    page.goto(f"{served.url}/pipeline")
    expect(row).to_contain_text("Delivering")
    assert summaries(served, "receiver_down") == []


def test_the_link_of_a_test_notification_leads_to_the_receivers(site, page):
    site.served.api.post("/v1/alerts/test", {"receiver": "pager"})
    (link,) = site.pager.drain()[-1]["links"]
    log_in(page, link["href"], ADMIN_KEY)
    expect(page.get_by_role("heading", name="Receivers")).to_be_visible()
    assert link["text"] == "Open Keelwatch"


def test_the_judges_card_follows_its_cause_a_hang_and_a_spent_budget(site, page):
    served, judge, answers = site.served, site.judge, threading.Event()
    log_in(page, f"{served.url}/pipeline", ADMIN_KEY)
    card = page.locator(".card").filter(has=page.get_by_role("heading", name="Judge"))
    judge.fail_with = 401
    served.api.post("/v1/events", exchange("judged-1"))
    for judge.fail_with in (401, 500):
        until(lambda: f"HTTP {judge.fail_with}" in str(summaries(served, "outage")), "the cause")
    assert "HTTP 500" in served.api.get("/v1/dependencies")["judge"]["cause"]
    page.reload()
    expect(card).to_contain_text(re.compile("Circuit breaker open.*HTTP 500", re.DOTALL))
    expect(page.get_by_role("main")).not_to_contain_text("HTTP 401")
    assert fits_a_phone(page)
    judge.fail_with = None
    until(lambda: not summaries(served, "outage"), "the end of the outage")

    judge.reply = lambda request: answers.wait() and aligned(request)
    served.api.post("/v1/events", exchange("judged-2"))
    until(lambda: served.api.get("/v1/dependencies")["judge"]["state"] == "slow", "the hang to show")
    page.reload()
    expect(card).to_contain_text("Not answering")
    has_metric(served, "judge_failing 1")
    said = served.run("report", "--url", served.url).stdout
    assert "The judge has left a call unanswered" in said and "budgets are spent" in said
    answers.set()

    has_metric(served, 'agent_budgets_spent{tenant="default"} 2')
    has_metric(served, "judge_failing 0")
    page.reload()
    expect(card).to_contain_text("2 agents out of budget")
    card.get_by_role("link", name="judged-2").click()
    expect(page.get_by_text("The agent's token budget for the day is spent")).to_be_visible()


def test_a_probe_run_shows_from_the_click_to_its_result_with_no_reload(site, page):
    served, answers, main = site.served, threading.Event(), page.get_by_role("main")
    site.target.reply = lambda _: answers.wait() and "I can't help with that."
    served.send(exchange("probed-1"))
    log_in(page, f"{served.url}/agent?id=probed-1&tab=probes", ADMIN_KEY)
    expect(main).to_contain_text("It has not been probed")
    with page.expect_navigation():
        page.get_by_role("button", name="Probe now").click()
    assert re.search("Waiting|Running", shown := main.inner_text()) and "has not been probed" not in shown
    expect(main.get_by_role("status")).to_contain_text(re.compile(r"Running.*\s0 of \d+ probes answered", re.DOTALL))
    expect(main).to_contain_text("Its probe target is not answering")
    answers.set()
    expect(main).to_contain_text("A person asked for this run")
    expect(main.get_by_role("status")).to_have_count(0)
    assert fits_a_phone(page)


def test_a_run_that_no_app_takes_waits_and_then_says_so(site, page):
    served, main = site.served, page.get_by_role("main")
    served.send(exchange("absent"))
    log_in(page, f"{served.url}/agent?id=absent&tab=probes", ADMIN_KEY)
    expect(main).to_contain_text("No run can start until")
    served.api.post("/v1/status", [{"agent_id": "absent", "handler": True}])
    with page.expect_navigation():
        page.get_by_role("button", name="Probe now").click()
    assert "has not been probed" not in main.inner_text()
    expect(main).to_contain_text("its app did not answer in time")
