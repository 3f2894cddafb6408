"""Approving a key and removing a parent, from their pages."""

import contextlib

from playwright.sync_api import expect

from tests.dashboard.browsing import log_in
from tests.support.processes import until

KEY, PARENT = "<i>second</i>", '"><b>toy</b>'


def test_an_operator_approves_a_new_key_and_removes_a_parent(served, page):
    for name in ("first", KEY):
        with contextlib.closing(served.client(served.new_key(name, "emit"))) as app:
            app.post("/v1/events", [{"agent_id": "billing", "parent_id": PARENT, "request": "q", "response": "a"}])
    served.settle()
    (incident,) = served.api.get("/v1/incidents")
    until(lambda: served.api.get("/v1/report", agent_id="billing")["agents"][0]["parents"], "the parent")
    log_in(page, served.url, served.new_key("ann", "operate"))

    page.goto(f"{served.url}/incidents/{incident['id']}")
    expect(page.get_by_text(f"The key {KEY} acts for the agent")).to_be_visible()
    page.get_by_role("button", name="Approve the key").click()
    page.get_by_role("dialog").get_by_role("button", name="Approve the key").click()
    expect(page.get_by_text("The key is approved")).to_be_visible()

    page.goto(f"{served.url}/agent?id=billing")
    expect(page.get_by_text(f"first, {KEY}")).to_be_visible()
    page.get_by_role("button", name="Remove a parent").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("Not its child.")
    page.get_by_role("dialog").get_by_role("button", name="Remove a parent").click()
    expect(page.get_by_text("The parent is removed")).to_be_visible()
    expect(page.get_by_role("link", name=PARENT)).to_have_count(0)

    page.goto(f"{served.url}/ledger?q=billing")
    expect(page.get_by_role("row", name="Removed a parent")).to_contain_text(f"{PARENT}: Not its child.")
    expect(page.get_by_role("row", name="Allowed a key")).to_have_count(1)
