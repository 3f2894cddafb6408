"""The fleet and an agent's page in Chromium: states, times, charts, refreshing, and narrow screens."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from keelwatch.server.dashboard.words import TABS
from tests.dashboard.browsing import log_in
from tests.support.traffic import traffic

SAID = {"request": "Hello?", "response": "Hello."}


class Team:
    """A tenant of its own, with an operator who is logged in."""

    def __init__(self, page, served, name):
        self.page, self.served, self.name = page, served, name
        key = served.new_key(name, "operate", name)
        self.api = served.client(key)
        page.clock.install()
        log_in(page, served.url, key)

    def post(self, path, body):
        self.api.post(path, body)
        self.served.settle()

    def send(self, events):
        self.post("/v1/events", events)

    def open(self, path):
        self.page.goto(self.served.url + path)

    def row(self, agent_id):
        return self.page.get_by_role("row").filter(has=self.page.get_by_role("link", name=agent_id, exact=True))

    def wait_a_round(self):
        self.page.clock.fast_forward(10_000)

    def says_everywhere(self, agent_id, state, badge):
        (reported,) = self.api.get("/v1/report", agent_id=agent_id)["agents"]
        assert reported["state"] == state
        self.open(f"/agent?id={agent_id}")
        expect(self.page.locator("h1 .badge")).to_have_text(badge)
        self.open("/")
        expect(self.row(agent_id).locator(".badge")).to_have_text(badge)
        return reported


@pytest.fixture
def team(page, served, request):
    return Team(page, served, request.node.originalname[5:45].replace("_", "-"))


def click_the_highest_dot(page):
    page.locator(".chart").scroll_into_view_if_needed()
    expect(page.locator(".chart .point").first).to_be_attached()
    boxes = page.locator(".chart .xy .point").evaluate_all(
        "all => all.map(dot => dot.getBoundingClientRect().toJSON())"
    )
    top = min(boxes, key=lambda box: box["y"])
    page.mouse.move(top["x"] + top["width"] / 2, top["y"] + top["height"] / 2)
    expect(page.locator(".hovertext")).to_contain_text("Score")
    page.mouse.down()
    page.mouse.up()
    page.wait_for_url("**/event?*")


def test_a_busy_agents_charts_show_its_change_point_and_every_span_leads_to_events(page, team):
    events = traffic("busy", 1_260, swap_at=230)
    team.send(events[:1_000])
    team.send(events[1_000:])
    (drift,) = (
        each for each in team.says_everywhere("busy", "drifting", "Drifting")["incidents"] if each["kind"] == "drift"
    )
    for path in (f"/incidents/{drift['id']}", "/agent?id=busy", "/agent?id=busy&span=week"):
        team.open(path)
        expect(page.locator(".chart .annotation-text").first).to_have_text("Change point")
        click_the_highest_dot(page)
    highest = team.served.value("SELECT max(score) FROM scores WHERE agent_id = 'busy'")
    opened = page.url.rpartition("id=")[2]
    assert team.served.value(f"SELECT score FROM scores WHERE agent_id = 'busy' AND id = '{opened}'") == highest


def test_after_accepting_a_few_events_it_is_learning_with_no_trend(page, team):
    team.send(traffic("swapped", 240, swap_at=215))
    assert team.says_everywhere("swapped", "drifting", "Drifting")["trend"] > 0
    team.open("/agent?id=swapped")
    page.get_by_role("button", name="Accept").click()
    page.get_by_role("dialog").get_by_role("button", name="Accept").click()
    expect(page.get_by_role("status")).to_be_visible()
    team.served.settle()
    assert team.says_everywhere("swapped", "learning", "Learning")["trend"] is None
    expect(team.row("swapped").get_by_role("cell").nth(4)).to_have_text("–")


def test_a_step_that_learns_shows_whichever_step_answered_last(page, team):
    textless = {"agent_id": "stepped", "step": "embed", "request": "q", "response": None}
    others = [
        {"agent_id": "stepped", **labels, **SAID} for labels in ({"step": "summarise"}, {"environment": "staging"})
    ]
    team.send([textless, *others, *(each | {"step": "answer"} for each in traffic("stepped", 210))])
    assert team.says_everywhere("stepped", "learning", "Learning")["learning_steps"] == ["summarise"]
    expect(team.row("stepped")).to_contain_text("1 of 2 steps learning")
    team.open("/agent?id=stepped")
    expect(page.locator(".notice")).to_contain_text("no drift is reported for summarise")


@pytest.mark.parametrize("odd", [["2024-01-01", "late"], ["2201-01-01", "1970-01-01"]], ids=["late", "wrong"])
def test_an_odd_time_moves_no_last_event_and_empties_no_chart(page, served, odd):
    team, now = Team(page, served, f"odd-{odd[0]}"), datetime.now(UTC).replace(microsecond=0)
    times = [now - timedelta(hours=12 - n) for n in range(10)]
    times += [now - timedelta(hours=20) if each == "late" else datetime.fromisoformat(f"{each}T00:00Z") for each in odd]
    team.send([each | {"time": time.isoformat()} for each, time in zip(traffic("bot", 12), times, strict=True)])
    (reported,) = team.api.get("/v1/report", agent_id="bot")["agents"]
    last = datetime.fromisoformat(reported["last_event"])
    assert last == times[9] if "late" in odd else now <= last <= datetime.now(UTC)
    assert abs(datetime.fromisoformat(reported["releases"][0]["last_event"]) - last) < timedelta(seconds=1)
    for path in ("/", "/agent?id=bot&span=day"):
        team.open(path)
        expect(page.locator("main time").first).to_have_attribute("datetime", last.isoformat())
    expect(page.locator(".chart .xy .point")).to_have_count(11)
    team.open("/agent?id=bot&tab=health&span=day")
    expect(page.locator(".figures .note").first).to_have_text(f"0 of {11 if 'late' in odd else 12} calls")
    team.open("/agent?id=bot&tab=releases&span=day")
    expect(page.locator("main")).to_contain_text(f"{last.day} {last:%b %H:%M}")


def test_silenced_incidents_leave_room_for_an_unhandled_quarantine(page, team):
    names = ["unhandled", "a", "b", "c", "d"]
    team.send([{"agent_id": name, **SAID} for name in names])
    for name in names:
        team.post("/v1/quarantine", {"agent_id": name, "reason": "It leaked an address."})
    for agent in team.api.get("/v1/report")["agents"][:4]:
        team.post(f"/v1/incidents/{agent['incidents'][0]['id']}/silence", {"minutes": 60})
    team.open("/")
    card = page.locator("section").filter(has_text="Needs attention")
    expect(card.get_by_role("listitem").first).to_contain_text("Quarantine: unhandled")
    expect(card.get_by_role("link", name="2 more")).to_be_visible()


def test_refreshing_keeps_focus_and_typing_and_says_when_it_pauses(page, team):
    team.send([{"agent_id": "m", **SAID}])
    team.open("/")
    page.keyboard.press("j")
    team.send([{"agent_id": "a", **SAID}])
    team.wait_a_round()
    expect(team.row("a")).to_be_visible()
    expect(page.get_by_role("link", name="m", exact=True)).to_be_focused()

    page.get_by_role("searchbox").press_sequentially("hal")
    page.keyboard.press("ArrowLeft")
    team.send([{"agent_id": "b", **SAID}])
    team.wait_a_round()
    expect(team.row("b")).to_be_visible()
    page.keyboard.type("i")
    expect(page.get_by_role("searchbox")).to_have_value("hail")

    page.get_by_role("heading", name="Fleet").dblclick(position={"x": 10, "y": 10})
    team.send([{"agent_id": "c", **SAID}])
    team.wait_a_round()
    expect(page.get_by_role("alert")).to_contain_text("paused while text is selected", use_inner_text=True)
    assert page.evaluate("String(getSelection())") == "Fleet"
    page.evaluate("getSelection().empty()")
    expect(team.row("c")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_hanging_server_and_an_ended_session_are_told(page, team):
    team.open("/pipeline")
    page.route("**/pipeline", lambda _: None)
    with page.expect_request("**/pipeline"):
        team.wait_a_round()
    team.wait_a_round()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer", use_inner_text=True)
    page.unroute("**/pipeline")
    team.wait_a_round()
    expect(page.get_by_role("alert")).to_be_hidden()

    team.served.api.delete("/v1/keys", name=team.name)
    team.wait_a_round()
    page.get_by_role("alert").get_by_role("link", name="Log in again").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_long_ids_fit_a_phone(page, team):
    parent, child = "parent" * 40, "child" * 50
    team.send([{"agent_id": child, "parent_id": parent, "model": "model" * 40, "step": "step" * 15, **SAID}])
    team.post("/v1/quarantine", {"agent_id": parent, "reason": "why" * 100})
    page.set_viewport_size({"width": 390, "height": 800})
    overflowing = """() => [document.documentElement, ...document.querySelectorAll(".card, dialog[open], .side")]
        .filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText.slice(0, 40))"""
    for path in ("/", f"/?parent={parent}", f"/agent?id={parent}", f"/agent?id={child}"):
        team.open(path)
        assert page.evaluate(overflowing) == [], path
    page.get_by_role("button", name="Quarantine").click()
    assert page.evaluate(overflowing) == []
    team.open(f"/agent?id={child}&tab=kernel")
    tab = page.get_by_role("link", name=TABS["kernel"], exact=True)
    tab.evaluate("tab => scrollBy(0, tab.getBoundingClientRect().y - 100)")
    expect(tab).to_be_in_viewport(ratio=0.95)


def test_the_empty_fleets_snippets_run_as_they_stand(page, team):
    served, programs = team.served, Path(sys.executable).parent
    key, python, curl = (page.get_by_label(name).inner_text() for name in ("Make a key", "Python", "curl"))
    # As on a cluster, commands find the server by its address.
    env = served.env | {"PATH": f"{programs}:{served.env['PATH']}", "KEELWATCH_URL": served.url}
    script = f'{key}\nunset KEELWATCH_URL\n{curl}\npython -c "$1"'
    subprocess.run(["bash", "-ec", script, "bash", python], env=env, cwd=served.folder, check=True)
    served.settle()
    team.wait_a_round()
    expect(team.row("support-bot").get_by_role("cell").nth(5)).to_have_text("2")
