"""Retiring agents, from the command line and in Chromium."""

import json

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from keelwatch.cli import keelwatch
from keelwatch.errors import KeelwatchError
from tests.dashboard.browsing import log_in
from tests.support.deployments import ADMIN_KEY
from tests.support.processes import until


def event(name, **more):
    return {"agent_id": name, "request": "Is the kettle on?", "response": "It is.", **more}


def listed(served, prefix):
    return {each["agent_id"] for each in served.api.get("/v1/report")["agents"] if each["agent_id"].startswith(prefix)}


def retire(served, *arguments, status=0):
    command = ["retire", *arguments, "--reason", "Done.", "--json", "--url", served.url]
    result = CliRunner().invoke(keelwatch, command, env={"KEELWATCH_API_KEY": ADMIN_KEY})
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_agents_are_retired_by_pattern_and_idleness_but_for_the_quarantined(served):
    served.send([event(name) for name in ("job-1", "job-2", "job-held", "other")])
    served.api.post("/v1/quarantine", {"agent_id": "job-held", "reason": "It leaked."})
    assert retire(served, "--pattern", "job-*", "--idle-days", "1")["retired"] == []
    assert retire(served, "--pattern", "job-?", "--dry-run")["retired"] == ["job-1", "job-2"]
    assert len(listed(served, "job-")) == 3
    outcome = retire(served, "--pattern", "job-*", "--idle-days", "1e-9", status=1)
    assert (outcome["retired"], [*outcome["refused"]]) == (["job-1", "job-2"], ["job-held"])
    assert listed(served, "job-") == {"job-held"}
    (report,) = served.api.get("/v1/report", agent_id="job-1")["agents"]
    assert (report["state"], report["events"], report["retired"]["operator"]) == ("retired", 1, "admin")
    for names, why in ((None, "say which"), (["other", "typo"], "no agent named"), (["other", "job-held"], "reset it")):
        with pytest.raises(KeelwatchError, match=why):
            served.api.post("/v1/retire", {"agent_ids": names, "reason": "Done."})
    with pytest.raises(KeelwatchError, match="operate"):
        served.client(served.new_key("app", "emit")).post("/v1/retire", {"pattern": "*", "reason": "Done."})
    assert listed(served, "other")


def test_the_button_retires_an_agent_and_its_next_event_brings_it_back(served, page):
    served.send([event("seasonal")])
    log_in(page, f"{served.url}/agent?id=seasonal", ADMIN_KEY)
    page.get_by_role("button", name="Retire").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("The <b>season</b> is over.")
    page.get_by_role("dialog").get_by_role("button", name="Retire").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Retired")
    expect(page.get_by_text("The <b>season</b> is over.")).to_be_visible()
    page.goto(f"{served.url}/?q=seasonal")
    expect(page.get_by_role("link", name="seasonal", exact=True)).to_have_count(0)
    served.send([event("seasonal")])
    until(lambda: listed(served, "seasonal"), "its return")
    page.reload()
    expect(page.get_by_role("link", name="seasonal", exact=True)).to_be_visible()


def test_a_large_quarantine_names_its_first_descendants_and_leads_to_the_rest(served, page):
    served.send([event(f"hand-{n:03}", parent_id="foreman") for n in range(105)])
    until(
        lambda: all(each["parents"] for each in served.api.get("/v1/report")["agents"] if "hand-" in each["agent_id"]),
        "their parents",
    )
    order = served.api.post("/v1/quarantine", {"agent_id": "foreman", "reason": "It leaked."})
    assert (len(order["descendants"]), order["more_descendants"]) == (100, 5)
    served.settle()
    (incident,) = served.api.get("/v1/incidents", agent_id="foreman")
    log_in(page, f"{served.url}/incidents/{incident['id']}", ADMIN_KEY)
    expect(page.get_by_text("It stopped 105 sub-agents too:")).to_be_visible()
    page.get_by_role("link", name="5 more", exact=True).click()
    expect(page.get_by_role("link", name="hand-000", exact=True)).to_be_visible()
