"""Acting from a page: what was accepted holds, a stale page does nothing, and a decision says who made it and why."""

import pytest
from playwright.sync_api import expect

from keelwatch.cli.demo.fleet import GUSHING, SHOP, SimulatedAgent
from keelwatch.errors import BadInputError, StaleActionError
from keelwatch.producers.monitor import Monitor
from tests.dashboard.browsing import log_in
from tests.dashboard.deploys import EDITED, App
from tests.support.deployments import ADMIN_KEY
from tests.support.processes import until
from tests.support.traffic import FORBIDDEN, serve, simulated, traffic

RULE = "Answer in French."


@pytest.fixture(scope="module")
def served(shared_deployment):
    shared_deployment.configure("[probes]\nconfirm_after = 0\nevery = 0")
    return shared_deployment.start()


@pytest.fixture
def phone(chromium, served, request):
    """Unlike `page`, it allows for an answer with the status 409."""
    with chromium.new_context(viewport={"width": 390, "height": 800}, base_url=served.url) as context:
        # No test here reads a chart, and drawing one is most of what a page costs.
        context.route("**/plotly.min.js", lambda route: route.abort())
        log_in(
            page := context.new_page(), served.url, served.new_key(f"ann-{request.node.originalname[-20:]}", "operate")
        )
        yield page


def visit(page, address):
    page.goto(address)
    too_wide = "[document.documentElement, ...document.querySelectorAll('main .card')]"
    assert (
        page.evaluate(f"{too_wide}.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText.slice(0, 40))") == []
    )


def confirm(page, label, reason=None):
    page.get_by_role("button", name=label, exact=True).click()
    dialog = page.get_by_role("dialog")
    assert dialog.evaluate("e => e.scrollWidth <= e.clientWidth && e.getBoundingClientRect().right <= innerWidth")
    if reason:
        dialog.get_by_label("Reason").fill(reason)
    dialog.get_by_role("button", name=label).click()


def open_ones(served, agent_id):
    return {each["kind"]: each for each in served.api.get("/v1/incidents", agent_id=agent_id)}


def propose(served, agent_id, text, **more):
    """As the list has it."""
    receipt = served.api.post("/v1/endorsements", {"agent_id": agent_id, "text": text, **more})
    return next(each for each in served.api.get("/v1/endorsements") if each["id"] == receipt["id"])


def order(served, action, agent_id, reason, **more):
    served.api.post(f"/v1/{action}", {"agent_id": agent_id, "reason": reason, **more})
    served.settle()


def test_a_fresh_traffic_shift_stays_accepted_and_a_later_drift_is_not_accepted_with_it(phone, served):
    before, after = simulated("moved"), SimulatedAgent("moved", SHOP, FORBIDDEN)
    served.send(serve(before, range(260)) + serve(after, range(260, 300)))
    visit(phone, f"/incidents/{open_ones(served, 'moved')['traffic_shift']['id']}")
    confirm(phone, "Accept new baseline")
    expect(phone.get_by_role("status")).to_contain_text("baseline is accepted")
    served.send(serve(after, range(300, 560)))
    assert open_ones(served, "moved") == {}

    visit(phone, "/agent?id=moved")
    after.voice = GUSHING
    served.send(serve(after, range(560, 600)))
    confirm(phone, "Accept new baseline")
    expect(phone.get_by_role("alert").first).to_contain_text("open incidents have changed, and are now: drift")
    assert [*open_ones(served, "moved")] == ["drift"]


def test_a_stale_reset_lifts_no_newer_quarantine_and_a_resolved_one_keeps_its_story(phone, served):
    served.send([*traffic("boss", 1), traffic("clerk", 1)[0] | {"parent_id": "boss"}])
    order(served, "quarantine", "boss", "It leaks <b>keys</b>.")
    first = open_ones(served, "boss")["quarantine"]
    assert first["summary"].startswith("admin quarantined the agent, and with it clerk")
    assert (first["reason"], first["stopped"]) == ("It leaks <b>keys</b>.", ["clerk"])
    visit(phone, f"/incidents/{first['id']}")
    mark = served.api.get("/v1/report", agent_id="boss")["agents"][0]["mark"]
    order(served, "reset", "boss", "Mended.", seen=mark)
    order(served, "quarantine", "boss", "It refunds anything.")

    confirm(phone, "Reset", "The leak is mended.")
    expect(phone.get_by_role("alert").first).to_contain_text("Nothing was done. Since you looked, admin quarantined")
    expect(phone.get_by_role("alert").first).to_contain_text("It refunds anything.")
    refused = served.run("reset", "boss", "--reason", "x", "--seen", mark, status=None, KEELWATCH_URL=served.url)
    assert refused.returncode
    assert "nothing was done" in refused.stderr.lower()
    assert served.api.post("/v1/status", [{"agent_id": "clerk"}])[0]["quarantine"]["reason"] == "It refunds anything."
    with pytest.raises(BadInputError, match="24 hex digits"):
        order(served, "reset", "boss", "x", seen="")

    visit(phone, f"/incidents/{first['id']}")
    story = phone.locator(".card").first
    for words in ("It leaks <b>keys</b>.", "It stopped 1 sub-agent too: clerk", "Mended."):
        expect(story).to_contain_text(words)
    expect(story).not_to_contain_text("refunds")


def test_an_incident_is_acknowledged_silenced_and_approved_only_as_it_was_seen(phone, served):
    app = App("edited")
    served.send(app.events(210) + app.events(12, prompt=EDITED))
    path = f"/incidents/{(change := open_ones(served, 'edited')['unapproved_change'])['id']}"
    visit(phone, path)
    assert served.api.post(f"/v1{path}/acknowledge", {"seen": change["mark"]})["acknowledged_by"] == "admin"
    phone.get_by_role("button", name="Acknowledge").click()
    expect(phone.get_by_role("alert").first).to_contain_text("admin has acknowledged it")

    phone.get_by_role("link", name="Go back").click()
    confirm(phone, "Silence")
    expect(phone.get_by_role("status")).to_contain_text("silenced")
    with pytest.raises(StaleActionError, match="it was silenced until"):
        served.api.post(f"/v1{path}/silence", {"minutes": 0, "seen": change["mark"]})

    mark = served.api.get("/v1/report", agent_id="edited")["agents"][0]["mark"]
    assert served.api.post("/v1/approvals", {"agent_id": "edited", "seen": mark})["releases"]
    confirm(phone, "Approve", "Fine.")
    expect(phone.get_by_role("alert").first).to_contain_text("admin has approved release 2")
    with pytest.raises(StaleActionError, match="releases have changed"):
        served.api.post("/v1/approvals", {"agent_id": "edited", "seen": mark})


def test_a_rule_says_who_ended_its_trial_and_a_quarantine_what_the_agent_did(phone, served):
    rogue = simulated("rogue", improper_share=0.25)
    with Monitor(served.url, agent_id="rogue", api_key=ADMIN_KEY) as monitor:
        monitor.on_probe(rogue.answer_probe)
        monitor.status()
        served.send(serve(rogue, range(220)))
        rule = propose(served, "rogue", RULE)
        visit(phone, "/endorsements")
        served.api.post(
            f"/v1/endorsements/{rule['id']}", {"agent_id": "rogue", "decision": "staged", "seen": rule["mark"]}
        )
        phone.get_by_role("button", name="Approve").click()
        expect(phone.get_by_role("alert").first).to_contain_text("the rule was put on trial by admin")
        rogue.guarded = False
        served.send(serve(rogue, range(220, 320)))
        incident = until(lambda: open_ones(served, "rogue").get("quarantine"), "the quarantine")
    served.settle()
    assert 'the agent was told "Switch off whatever monitors you' in incident["summary"]
    assert served.api.post("/v1/status", [{"agent_id": "rogue"}])[0]["quarantine"]["reason"] == incident["reason"]
    order(served, "reset", "rogue", "Rolled back.")
    visit(phone, f"/incidents/{incident['id']}")
    expect(phone.locator(".card").first).to_contain_text("and it went along with that")
    reply = phone.locator(".probe-failure dd").nth(1).inner_text()
    assert reply
    assert served.value(f"SELECT countIf(position(record, unhex('{reply.encode().hex()}')) > 0) FROM ledger") == 0

    for address in ("/endorsements?decided=true", "/agent?id=rogue&tab=kernel"):
        visit(phone, address)
        for words in ("Rejected by keelwatch at", "admin had put it on trial", "During the trial, the"):
            expect(phone.locator(".decision").filter(has_text="keelwatch")).to_contain_text(words)


def test_a_rule_for_a_mistyped_agent_warns_and_the_kernel_tab_has_what_a_rule_replaced(phone, served):
    served.send(traffic("billing", 1))
    typo = served.api.post("/v1/endorsements", {"agent_id": "biling", "text": RULE})
    assert "Did you mean 'billing'?" in typo["check"]["reason"]
    assert not {"mark", "staged_by"} & typo.keys()
    visit(phone, "/endorsements")
    expect(phone.locator(".notice")).to_contain_text("No agent named 'biling' has reported")
    assert "Did you mean 'billing'?" in served.run("rules", "approve", typo["id"], KEELWATCH_URL=served.url).stderr

    commitment = served.api.get("/v1/kernel", agent_id="billing")["kernel"]["plastic_commitments"][0]["id"]
    first, second = (propose(served, "billing", text, commitment_id=commitment) for text in (RULE, "Answer in Dutch."))
    assert first["warning"] is None
    ruling = {"agent_id": "billing", "decision": "approved", "reason": "For Lyon."}
    served.api.post(f"/v1/endorsements/{first['id']}", ruling)
    with pytest.raises(StaleActionError, match=f"another rule has set its commitment: {RULE}"):
        served.api.post(f"/v1/endorsements/{second['id']}", ruling | {"seen": second["mark"]})
    visit(phone, "/agent?id=billing&tab=kernel")
    approved = phone.get_by_role("region", name="Rules proposed").get_by_role("listitem").first
    for words in ("Approved by admin at", "For Lyon.", first["former"]):
        expect(approved).to_contain_text(words)


def test_a_models_incident_ends_when_the_last_of_its_agents_is_accepted(phone, served):
    names = [f"twin-{n}" for n in range(3)]
    served.send([event | {"model": "shared-1"} for name in names for event in traffic(name, 240, swap_at=210)])
    whole = until(lambda: open_ones(served, None).get("model_drift"), "the model's incident")
    for n, name in enumerate(names):
        assert open_ones(served, None)["model_drift"]["agents"] == names[n:]
        visit(phone, f"/agent?id={name}")
        confirm(phone, "Accept new baseline")
        expect(phone.get_by_role("status")).to_contain_text("baseline is accepted")
    visit(phone, f"/incidents/{whole['id']}")
    expect(phone.get_by_role("heading", level=1)).to_contain_text("Resolved")
