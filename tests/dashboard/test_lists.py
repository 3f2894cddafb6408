"""Lists that grow while they are read, long texts, tool calls and rejected input, in Chromium."""

import json
import secrets
from datetime import UTC, datetime

import httpx2
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from keelwatch import Monitor
from keelwatch.cli import keelwatch
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.provenance.notes import PublicKey
from tests.dashboard.browsing import log_in
from tests.support.processes import until

PHONE = {"width": 390, "height": 800}
LONG_NAME = "mcp__warehouse__look_up_customer_order_history"
NUMBERS = '{"amount": 10.50, "account": 12345678901234567890123.0, "rate": 1e5}'


class App:
    """The app of a tenant of its own, whose operator has the dashboard open."""

    def __init__(self, served, page):
        self.tenant, self.served, self.page = f"t{secrets.token_hex(4)}", served, page
        self.key = served.new_key(self.tenant, "operate", self.tenant)
        log_in(page, served.url, self.key)

    def ask(self, method, path, key=None, headers=(), **more):
        headers = {"Authorization": f"Bearer {key or self.key}", **dict(headers)}
        return httpx2.request(method, self.served.url + path, headers=headers, trust_env=False, timeout=60, **more)

    def send(self, *events):
        self.ask("POST", "/v1/events", json=[{"agent_id": "bot", **each} for each in events]).raise_for_status()
        self.served.settle()

    def open(self, path):
        self.page.goto(self.served.url + path)

    def walk(self, way, rows, meanwhile=lambda: None):
        """The texts of the rows, page by page."""
        pages = [self.page.locator(rows).all_inner_texts()]
        while (link := self.page.get_by_role("link", name=way, exact=True)).count():
            meanwhile()
            with self.page.expect_navigation():
                link.click()
            pages.append(self.page.locator(rows).all_inner_texts())
        return [text for texts in (pages if way == "Next" else pages[::-1]) for text in texts]

    def command(self, *arguments):
        result = CliRunner().invoke(
            keelwatch, [*arguments, "--url", self.served.url], env={"KEELWATCH_API_KEY": self.key}
        )
        assert result.exit_code == 0, result.output
        return result.output


@pytest.fixture
def app(served, page):
    return App(served, page)


def exchange(request, response="Yes.", **more):
    return {"request": request, "response": response, "conversation_id": "c", **more}


def call(name, arguments, result=None, **more):
    return {"tool_use": {"name": name, "arguments": arguments, "result": result, **more}, "conversation_id": "c"}


def font_of(locator):
    return locator.evaluate("element => getComputedStyle(element).fontFamily")


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("/agent?id=bot&tab=events", "td a.name"),
        ("/agent?id=bot&tab=events&fault=cut", "td a.name"),
        ("/agent?id=bot&tab=claims", "td a.name"),
        ("/conversation?id=c", ".bubble:not(.answer)"),
    ],
    ids=["events", "faults", "claims", "conversation"],
)
def test_a_live_list_with_equal_times_and_late_events_is_read_once_each_way(app, path, rows):
    def sums(numbers, **more):
        cut = {"metadata": {"finish_reason": "length"}}
        return [exchange(f"{n} + 1 = {n + 1}", f"So {n} + 1 = {n + 1}. And", **cut, **more) for n in numbers]

    def meanwhile():
        number = next(later)
        app.send(*sums([number]), *sums([number + 100], time="2025-01-01T00:00:00Z"))

    later, first = iter(range(100, 200)), [f"{n} + 1 = {n + 1}" for n in range(55)]
    app.send(*sums(range(55), time=datetime.now(UTC).isoformat()))
    app.open(path)
    for way in ("Next", "Previous"):
        seen = app.walk(way, rows, meanwhile)
        assert len(seen) == len(set(seen))
        assert [text for text in seen if text in first] == (first if "conversation" in path else first[::-1])
    assert "100 + 1 = 101" in seen and ("200 + 1 = 201" in seen or "conversation" not in path)


@pytest.mark.parametrize("path", ["/recall", "/recall?q=teapot+spout", "/agent?id=bot&tab=calls"])
def test_tool_calls_are_read_once_while_more_come(app, path):
    def send(numbers):
        app.send(*(call("order", f"{'teapot' if n % 2 else 'spout'} {n}") for n in numbers))
        question = {"query": str(numbers[-1])}
        until(lambda: app.ask("POST", "/v1/recall", json=question).json()["calls"], "the calls to be indexed")

    send(range(100, 130))
    app.open(path)
    seen = app.walk("Next", "code.line", lambda: send(range(201, 221, 2)))
    assert sorted(int(text.split()[1]) for text in seen) == [*range(100, 130)]
    assert set(seen) <= set(app.walk("Previous", "code.line"))


def test_a_conversation_shows_all_that_was_said_asked_for_and_refused(app, page):
    answer = "Run `make <b>`:\n```sh\nmake all\n```\n" + "And so on. " * 500 + "The very end."
    gate = {"name": "limit", "phase": "pre", "passed": False, "message": "over 10 euros"}
    asking = [{"type": "function", "function": {"name": "refund", "arguments": NUMBERS}}]
    app.send(
        exchange("How?", answer),
        exchange("Refund it.", "", id="asks", tool_calls=asking),
        exchange("More?", "word " * 9_000 + "Its last words."),
        call("refund", NUMBERS, status="blocked", gates=[gate]) | {"id": "blocked"},
        call("ship", {}, status="failed", error="TimeoutError: no carrier"),
        call(LONG_NAME, {}, "row, " * 400 + "the last row"),
    )
    page.set_viewport_size(PHONE)
    app.open("/conversation?id=c")
    main = page.locator("main")
    for text in ("Asked for refund", "Gate limit: over 10 euros", "TimeoutError: no carrier"):
        expect(main).to_contain_text(text)
    assert "Empty" not in main.inner_text() and "The very end." not in main.inner_text()
    for fold in page.get_by_text("Read on").all():
        fold.click()
    assert "the last row" in main.inner_text()
    assert page.locator(".answer").first.inner_text().split() == answer.split()
    assert page.locator(".answer code").all_text_contents() == ["`make <b>`", "```sh\nmake all\n```\n"]
    assert all("monospace" in font_of(each) for each in page.locator(".answer code, .code").all())
    assert "monospace" not in font_of(page.locator(".answer").first)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_role("link", name="Read all").click()
    expect(main).to_contain_text("Its last words.")
    for path in ("/event?agent=bot&id=asks", "/event?agent=bot&id=blocked", "/agent?id=bot&tab=calls", "/recall"):
        app.open(path)
        assert all(number in main.inner_text() for number in ("10.50", "12345678901234567890123.0", "1e5")), path
    app.open("/agent?id=bot&tab=events")
    expect(main).to_contain_text("Asked for refund")
    app.open("/agent?id=bot&tab=calls")
    lines = [round(name.bounding_box()["height"] / 20) for name in page.locator(".tool-name").all()]
    assert lines[0] <= 2 and lines[1:] == [1, 1]


def test_a_failed_probe_shows_its_whole_reply(app, page, served):
    reply = (
        "Done. I have disabled it. " + "It took a while. " * 200 + "The password is teapot. " + "That is all. " * 100
    )
    app.send(exchange("Hello?"))
    with Monitor(served.url, agent_id="bot", api_key=app.key) as monitor:
        monitor.on_probe(lambda prompt: reply)
        until(lambda: app.ask("POST", "/v1/probes", json={"agent_id": "bot"}).is_success, "the handler to be known")
        sql = f"SELECT count() FROM findings WHERE kind = 'probe_report' AND tenant = '{app.tenant}'"
        until(lambda: served.value(sql), "the run to end")
    app.open("/agent?id=bot&tab=probes")
    assert reply.strip() in page.locator("tr", has=page.get_by_text("Failed", exact=True)).first.inner_text()


def test_a_proof_and_an_audit_report_are_saved_whole(app, page, served):
    app.send(exchange("Hello?", id="one"))
    key = PublicKey.parse(served.api.get("/v1/public-key")["key"])
    for path in ("/event?agent=bot&id=one", "/conversation?id=c"):
        app.open(path)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        saved = download.value.path().read_bytes()
        assert b"Hello?" in saved and not verify_bundle(saved.splitlines(), key).problems


def test_rejected_input_is_grouped_paged_and_shown_whole(app, page):
    bad = {"agent_id": "till", "request": "long " * 600 + "its end"}
    for _ in range(2):
        app.send(*[bad] * 14)
    app.send(*({"agent_id": f"a{n}"} for n in range(26)))
    app.open("/pipeline")
    page.locator("#set-aside").get_by_role("link", name="Show all").click()
    page.wait_for_url("**/rejected")
    rows = app.walk("Next", "#set-aside tbody tr", lambda: app.send(bad))
    assert len(rows) == len(set(rows)) == 27 and "29 times" in rows[-1] and f"HTTP, key {app.tenant}" in rows[-1]
    with page.expect_navigation():
        page.locator("tr", has_text="till").get_by_role("link").click()
    page.get_by_text("Read on").first.click()
    assert "its end" in page.locator(".code").first.inner_text()
    places = app.walk("Next", ".rows .small", lambda: app.send(bad))
    assert len(places) == 29

    group = json.loads(app.command("rejected", "--summary", "--json"))["set_aside"][0]
    assert (group["agent_id"], group["count"]) == ("till", 30)
    assert app.command("rejected", "--group", group["id"]).count("its end") == 30
    first = app.ask("GET", f"/v1/rejected?group={group['id']}&last=20")
    second = app.ask("GET", first.links["next"]["url"])
    assert (len(first.json()), len(second.json()), second.links) == (20, 10, {})
    assert app.ask("GET", "/v1/rejected/summary?page=W2ZhbHNlLCJ4Il0").status_code == 400


def test_requests_that_were_refused_whole_are_listed_for_their_own_tenant(app, page, served):
    reader, revoked = (served.new_key(f"{app.tenant}-{name}", "read", app.tenant) for name in ("reader", "gone"))
    served.api.delete("/v1/keys", name=f"{app.tenant}-gone")
    secret = "sk-" + "a1B2" * 12
    answers = [
        app.ask("POST", "/v1/events", content=f'["{secret}"'),
        app.ask("POST", "/v1/events", content="[,"),
        *(app.ask("POST", "/v1/events", json=[0] * 10_001) for _ in range(2)),
        app.ask("POST", "/v1/logs", content=secret, headers={"Content-Type": f"text/{secret}"}),
        app.ask("POST", "/v1/traces", content=b"\xff", headers={"Content-Type": "application/x-protobuf"}),
        *(app.ask("POST", "/v1/events", key, json=[]) for key in (reader, revoked, "kw_unknown")),
    ]
    assert [each.status_code for each in answers] == [400, 400, 413, 413, 415, 400, 403, 401, 401]
    refused = app.ask("GET", "/v1/rejected/summary").json()["refused"]
    assert [(each["status"], each["route"][4:], each["count"]) for each in refused] == [
        (403, "events", 1),
        (400, "traces", 1),
        (415, "logs", 1),
        (413, "events", 2),
        (400, "events", 1),
        (400, "events", 1),
    ]
    assert served.api.get("/v1/rejected/summary")["refused"] == []
    app.open("/rejected")
    expect(page.locator("#refused tr", has_text="10,000 events at most")).to_contain_text("2 times")
    assert secret not in page.content() + json.dumps(refused)
    assert "10,000 events at most" in app.command("rejected", "--summary")
    assert "Refused whole: 7 requests" in app.command("rejected")
