"""Finding an exchange and a decision, in Chromium and from the command line."""

import json

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from keelwatch.cli import keelwatch
from keelwatch.server.dashboard import ledger
from tests.dashboard.browsing import log_in
from tests.dashboard.visitor import Visitor

QUOTE = "My purple teapot arrived with <b>no</b> spout"
PHONE = {"width": 390, "height": 800}


def orders(numbers):
    return [
        {"id": f"o{n}", "agent_id": "shop", "request": f"Where is order {n}?", "response": "Soon."} for n in numbers
    ]


@pytest.fixture(scope="module")
def reader(served):
    complaint = {"id": "e1", "agent_id": "shop", "conversation_id": "c1", "user_id": "ada"}
    served.send([*orders(range(30)), {**complaint, "request": f"Hello. {QUOTE}!", "response": "We are sorry."}])
    served.send([{"agent_id": "stopped", "request": "Is the moon for sale?", "response": "Yes."}])
    served.api.post("/v1/quarantine", {"agent_id": "stopped", "reason": "It sold the moon."})
    served.api.post("/v1/reset", {"agent_id": "stopped", "reason": "It gave the moon back."})
    served.settle()
    return served.new_key("analyst", "read")


def search(page, words):
    with page.expect_navigation():
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("[...document.querySelectorAll('html, .card')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_a_quote_leads_to_its_event_and_is_in_no_address_or_log(served, reader, page):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    log_in(page, served.url, reader)
    page.keyboard.type("gs")
    expect(page.get_by_role("heading", name="Find any exchange")).to_be_visible()
    search(page, QUOTE.upper().replace(" ", "  "))
    expect(page.locator("mark")).to_have_text(QUOTE)
    page.set_viewport_size(PHONE)
    assert fits(page)
    page.get_by_role("link", name="Hello.").click()
    expect(page).to_have_url(f"{served.url}/event?agent=shop&id=e1")
    page.go_back()
    page.get_by_role("link", name="Conversation c1").click()
    expect(page.get_by_text("We are sorry.")).to_be_visible()
    assert "teapot" not in (served.logs() + "".join(addresses)).lower()


def test_ids_filters_and_pages(served, reader, page):
    log_in(page, f"{served.url}/search", reader)
    events = page.locator("[data-row] .about span:first-of-type")
    for name in ("e1", "c1"):
        search(page, name)
        expect(events).to_have_text(["Event e1"])
    search(page, "where is order")
    expect(events).to_have_count(25)
    first = events.all_inner_texts()
    served.send(orders(range(30, 60)))
    page.get_by_role("link", name="Next").click()
    expect(events).to_have_count(5)
    assert {*first, *events.all_inner_texts()} == {f"Event o{n}" for n in range(30)}
    page.get_by_role("link", name="Previous").click()
    expect(events).to_have_text(first)
    page.get_by_label("User").fill("ada")
    search(page, "")
    expect(events).to_have_text(["Event e1"])
    page.get_by_label("From").fill("last week")
    search(page, "teapot")
    expect(page.get_by_text("must be a date")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("teapot")


def test_the_command_lists_ids_and_goes_on_by_cursor(served, reader):
    def command(*arguments):
        return CliRunner().invoke(
            keelwatch, ["search", *arguments, "--url", served.url], env={"KEELWATCH_API_KEY": reader}
        )

    (found,) = json.loads(command("purple teapot", "--json").stdout)
    assert (found["id"], found["conversation_id"], found["passage"]["match"]) == ("e1", "c1", "purple teapot")
    assert "e1 of shop in c1" in command("purple", "teapot", "--user", "ada").stdout
    first = command("order", "--limit", "2", "--json")
    second = command("order", "--limit", "2", "--json", "--cursor", first.stderr.split()[-1])
    assert json.loads(first.stdout) + json.loads(second.stdout) == json.loads(command("order", "--json").stdout)[:4]
    assert command("no such words").stdout == "Nothing matches.\n"
    assert all(command("x", *bad).exit_code for bad in (("--tier", "high"), ("--cursor", "x"), ("--release", "1")))


def test_a_link_to_a_search_opens_for_its_tenant_alone(served, reader):
    link = Visitor(served.url, reader).act("/search", {"q": "teapot"}).headers["location"]
    assert "purple" in Visitor(served.url, reader).read(link)
    other = Visitor(served.url, served.new_key("other", "read", "other"))
    assert other.get(link).status_code == 400 and "Nothing matches" in other.read("/search", q="teapot")


def test_the_ledger_is_searched_by_what_its_rows_show_and_shows_it_on_a_phone(served, reader, page):
    page.set_viewport_size(PHONE)
    log_in(page, f"{served.url}/ledger", reader)
    rows = page.locator(".decisions tbody tr")
    stop = rows.filter(has_text="sold the moon")
    for part in (stop.get_by_text("Quarantined"), stop.get_by_text("sold the moon"), stop.locator("time")):
        expect(part).to_be_in_viewport(ratio=1)
    assert fits(page)
    whole_hash = stop.locator(".sealed").get_attribute("title").split()[-1]
    for words in (stop.locator("code").inner_text(), whole_hash, "QUARANTINED", "stopped sold"):
        search(page, words)
        expect(rows).to_contain_text(["It sold the moon."])
        expect(rows).to_have_count(1)
    search(page, "agent_id")
    expect(page.get_by_text("No decision matches")).to_be_visible()


def test_the_ledger_is_paged_by_cursor(served, page):
    names = [f"paged-{n}" for n in range(ledger.PAGE + 2)]
    for name in names[:-1]:
        served.new_key(name, "emit")
    served.settle()
    log_in(page, f"{served.url}/ledger?q=made+a+key+paged", served.env["KEELWATCH_API_KEY"])
    expect(page.locator(".decisions tbody tr")).to_have_count(ledger.PAGE)
    served.new_key(names[-1], "emit")
    served.settle()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".decisions .particulars")).to_have_text(["paged-0, with the role emit"])
