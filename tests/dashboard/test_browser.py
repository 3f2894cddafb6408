"""The dashboard in Chromium."""

import json
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import log_in
from tests.dashboard.deploys import PROMPT, App
from tests.dashboard.visitor import Visitor
from tests.support.deployments import ADMIN_KEY, Deployment, healthy
from tests.support.inbox import SECRET, Inbox
from tests.support.processes import free_port, until
from tests.support.releases import tool
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

MARKUP = "</script><img src=x class=planted>'\"{{7*7}}"
ODD_NAME = f"../a/b?c=d&e#f 你好\n{MARKUP}"


def with_a_receiver(deployment):
    with Inbox() as inbox:
        deployment.inbox = inbox
        deployment.configure(
            f'public_url = "{deployment.url}"\n'
            f'[[receivers]]\nname = "on-call"\nkind = "webhook"\nurl = "{inbox.url}"\nsecret = "{SECRET}"\n'
        )
        yield deployment.start()


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("dashboard")) as deployment:
        yield from with_a_receiver(deployment)


@pytest.fixture
def on_a_cluster(cluster):
    yield from with_a_receiver(cluster)


def from_the_alert_to_the_ledger(page, deployment):
    key = deployment.new_key("night-shift", "operate")
    deployment.send(traffic("concierge", 260, swap_at=230))
    notices = until(lambda: [each.json["data"] for each in deployment.inbox.taken], "the notification")
    log_in(page, next(notice["url"] for notice in notices if notice["kind"] == "drift"), key)

    expect(page.get_by_role("heading", level=1)).to_contain_text("Drift: concierge")
    expect(page.locator(".changes")).to_contain_text("of answers have bullet points, was 0%")
    expect(page.locator(".after")).to_contain_text("**")
    expect(page.locator(".before .example")).to_have_count(3)
    expect(page.locator(".before")).not_to_contain_text("**")
    expect(page.locator(".chart .point")).to_have_count(260)
    expect(page.locator(".chart .annotation-text")).to_have_text(["Change point", "Drift"])

    page.get_by_role("button", name="Quarantine").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("It is not the model that we approved.")
    page.get_by_role("dialog").get_by_role("button", name="Quarantine").click()
    expect(page.get_by_role("status")).to_contain_text("The agent is quarantined")
    (status,) = deployment.api.post("/v1/status", [{"agent_id": "concierge"}])
    assert status["quarantine"]["operator"] == "night-shift"

    page.get_by_role("link", name="See the order in the ledger").click()
    row = page.get_by_role("row").filter(has_text="It is not the model that we approved.")
    expect(row.get_by_role("cell")).to_contain_text(["Quarantined", "concierge", "night-shift"])
    shown = row.locator(".sealed").inner_text().strip()
    sealed = json.loads(deployment.value(f"SELECT record FROM ledger WHERE startsWith(hash, '{shown}')"))
    assert (sealed["kind"], sealed["id"]) == ("quarantine", status["quarantine"]["id"])
    assert key not in deployment.logs()


def test_an_alert_leads_to_its_explanation_to_a_quarantine_and_to_that_in_the_ledger(page, one_process):
    from_the_alert_to_the_ledger(page, one_process)


def test_an_app_that_goes_on_in_quarantine_pages_and_the_pages_say_that_nothing_stops_it(page, one_process):
    call = {"agent_id": "traced", "request": "Hello?", "response": "Hello.", "seconds": 0}
    one_process.send([call])
    one_process.api.post("/v1/quarantine", {"agent_id": "traced", "reason": "It leaked an address."})
    one_process.send([call] * 3)

    def notice_of(kind):
        told = (each.json["data"] for each in one_process.inbox.taken if b"traced" in each.body)
        return next((each for each in told if each["kind"] == kind), None)

    assert "Keelwatch cannot stop traced" in until(lambda: notice_of("quarantine"), "the order's notice")["summary"]
    notice = until(lambda: notice_of("quarantine_ignored"), "the page")
    assert notice["severity"] == "critical"
    log_in(page, notice["url"], ADMIN_KEY)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Working in spite of its quarantine")
    expect(page.get_by_text("Keelwatch cannot stop traced")).to_be_visible()
    page.get_by_role("link", name="traced", exact=True).first.click()
    expect(page.locator("strong", has_text="Keelwatch cannot stop traced")).to_be_visible()


@pytest.mark.cluster
def test_so_it_does_on_a_cluster_whose_servers_share_their_sessions(page, on_a_cluster):
    second = on_a_cluster.spawn("serve", "--port", port := free_port())
    from_the_alert_to_the_ledger(page, on_a_cluster)
    second.wait_for(lambda: healthy(port))
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.get_by_role("row").filter(has_text="concierge")).to_contain_text("Quarantined")
    on_a_cluster.api.delete("/v1/keys", name="night-shift")
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()


def test_markup_shows_as_text_and_no_page_is_wider_than_a_phone(page, one_process):
    key = one_process.new_key(MARKUP, "operate", "odd")
    api, visitor = one_process.client(key), Visitor(one_process.url, key)
    said = {"request": MARKUP, "response": f"{MARKUP} so 2 + 2 = 5. {'x' * 300}", "metadata": {MARKUP: MARKUP}}
    gates = {"gates": [{"name": MARKUP, "phase": "pre", "passed": False, "message": MARKUP}]}
    api.post(
        "/v1/events",
        [
            {"id": MARKUP, "agent_id": ODD_NAME, "model": MARKUP, "conversation_id": MARKUP, **said},
            tool_call("call", MARKUP, {"a": MARKUP}, agent=ODD_NAME, conversation=MARKUP, status="blocked", use=gates),
            {"agent_id": "child", "parent_id": ODD_NAME, **said},
            {"request": MARKUP},
        ],
    )
    one_process.settle()
    page.set_viewport_size({"width": 375, "height": 700})
    log_in(page, one_process.url, key)
    page.get_by_role("link", name="../a/b").first.click()
    page.get_by_role("button", name="Quarantine").click()
    page.get_by_role("dialog").get_by_label("Reason").fill(MARKUP)
    page.get_by_role("dialog").get_by_role("button", name="Quarantine").click()
    expect(page.locator(".notice.bad")).to_contain_text(MARKUP)
    (incident,) = until(lambda: api.get("/v1/incidents", agent_id=ODD_NAME))
    for path, query in (
        *((path, {}) for path in ("/", "/incidents", f"/incidents/{incident['id']}", "/recall", "/ledger")),
        *(("/agent", {"id": ODD_NAME, "tab": tab}) for tab in ("events", "calls", "claims")),
        *(("/event", {"agent": ODD_NAME, "id": event_id}) for event_id in (MARKUP, "call")),
        ("/conversation", {"id": MARKUP}),
        ("/", {"q": MARKUP}),
    ):
        page.goto(f"{one_process.url}{path}?{urlencode(query)}")
        assert MARKUP in page.locator("main").text_content(), path
        assert page.locator(".planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    assert "<img src=x" in visitor.read("/pipeline") and "<img src=x" not in visitor.get("/pipeline").text


def test_an_unapproved_release_is_found_on_the_chart_and_approved_and_its_markup_stays_text(page, one_process):
    key, app, link = one_process.new_key("owner", "operate", "deploys"), App("bot"), '<a href="/x">y</a>&lt;'
    labels = {"step": MARKUP, "version": link}
    changed = {"model": MARKUP, "prompt": f"{PROMPT} Say {MARKUP.replace('7', 'a')}", "tools": [tool(MARKUP, MARKUP)]}
    one_process.client(key).post("/v1/events", [*app.events(210, **labels), *app.events(25, **labels, **changed)])
    one_process.settle()
    page.set_viewport_size({"width": 390, "height": 800})
    log_in(page, one_process.url, key)
    expect(page.get_by_role("row").filter(has_text="bot")).to_contain_text("Unapproved change")
    page.get_by_role("link", name="bot", exact=True).click()

    page.locator(".chart").scroll_into_view_if_needed()
    # Plotly takes the pointer's events on a layer above its points.
    (mark := page.locator(".chart .xy2 .point")).hover(force=True)
    expect(page.locator(".hovertext .line")).to_have_text(["Release 2: unapproved", MARKUP, link, MARKUP])
    mark.click(force=True)
    expect(page.locator(".diff .added")).to_contain_text([MARKUP, "+Say </script>", "</script><img"])

    page.get_by_role("button", name="Approve").click()
    page.get_by_role("dialog").get_by_label("Reason").fill(MARKUP)
    page.get_by_role("dialog").get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("The release is approved")
    expect(page.locator(".release")).to_contain_text(f"Approved by owner, just now. {MARKUP}")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    (incident,) = one_process.client(key).get("/v1/incidents", resolved=True)
    assert incident["status"] == "resolved"
    for path in (
        *(f"/agent?id=bot{query}" for query in ("", "&tab=releases", "&tab=releases&release=2", "&tab=events")),
        *(f"/incidents/{incident['id']}", "/incidents?resolved=true", "/event?agent=bot&id=e230", "/ledger"),
    ):
        page.goto(one_process.url + path)
        assert MARKUP in page.locator("main").text_content(), path
        assert page.locator(".planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_a_fault_is_found_on_its_chart_and_leads_to_the_call_whose_error_stays_text(page, one_process):
    key, usage = one_process.new_key("on-call", "operate", "faults"), {"input_tokens": 90, "output_tokens": 20}
    events = [event | {"seconds": 0.5, "metadata": usage, "step": MARKUP} for event in traffic("bot", 20)]
    events[7] |= {"response": None, "error": MARKUP}
    one_process.client(key).post("/v1/events", events)
    one_process.settle()
    page.set_viewport_size({"width": 375, "height": 800})
    log_in(page, f"{one_process.url}/agent?id=bot", key)
    page.get_by_role("link", name="Charts of faults").click()
    for name in ("latency", "tokens"):
        expect(page.locator(f"[data-plot={name}] .point")).to_have_count(8)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    (chart := page.locator("[data-plot=faults]")).scroll_into_view_if_needed()
    (point := chart.locator(".trace").last.locator(".point").nth(1)).hover(force=True)
    expect(chart.locator(".hovertext")).to_contain_text("20%, 1 of 5 calls")
    point.click(force=True)
    expect(page.locator("tr[data-row] .failure")).to_have_text([f"Failed after 500 ms: {MARKUP}"])
    page.locator("tr[data-row] a").click()
    expect(page.locator(".bubble.failure")).to_contain_text(MARKUP)
    assert page.locator(".planted").count() == 0


def test_it_can_be_used_by_keyboard_and_remembers_the_theme(page, one_process):
    one_process.send(traffic("typist-a", 2) + traffic("typist-b", 2))
    log_in(page, f"{one_process.url}/pipeline", ADMIN_KEY)
    expect(page.get_by_role("row").filter(has_text="on-call")).to_contain_text("webhook")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.keyboard.type("tgf")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 15, 22)")
    page.keyboard.type("/typist\n")
    expect(page.locator("tr[data-row]")).to_have_count(2)
    page.keyboard.type("jjkj\n")
    expect(page.get_by_role("heading", level=1)).to_contain_text("typist-b")
    page.keyboard.type("?")
    expect(page.get_by_role("dialog")).to_contain_text("Keyboard shortcuts")


def test_an_open_fleet_page_shows_a_new_agent_by_itself(page, one_process):
    page.clock.install()
    log_in(page, one_process.url, key := one_process.new_key("watcher", "operate", "fresh"))
    expect(page.locator("main")).to_contain_text("No agent has sent an event yet")
    one_process.client(key).post("/v1/events", traffic("newcomer", 1))
    one_process.settle()
    page.clock.fast_forward(10_000)
    expect(page.locator("tr[data-row]")).to_contain_text("newcomer")
