import re
from datetime import timedelta

import pytest

from keelwatch.provenance.bundles import verify_bundle
from keelwatch.records.base import Agent
from keelwatch.records.decisions import EndorsementStep
from keelwatch.server import sessions
from keelwatch.server.dashboard import words
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.tenants import Tenant
from tests.dashboard.visitor import Visitor, words_in
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    agents = [{"tenant": "ranked", "id": "hand-*", "parent": "boss"}]
    settings = Settings(data=tmp_path_factory.mktemp("pages"), agents=agents)
    with host(settings, calls_out=False, shared=False) as served:
        yield served


@pytest.fixture
def tenant(hosted, request):
    return Tenant(hosted, request.node.name[5:60].replace("_", "-").partition("[")[0])


def test_a_new_tenants_pages_say_what_to_do_next(tenant):
    for path, advice in {
        "/": "keelwatch keys create",
        "/incidents": "keelwatch alerts test",
        "/endorsements": "keelwatch rules propose",
        "/recall": "@monitor.tool",
        "/ledger": "Nothing has been decided yet",
        "/pipeline": "[judge]",
    }.items():
        assert advice in tenant.visitor.read(path)


def test_the_fleet_is_worst_first_with_the_reports_states_and_can_be_searched(hosted):
    tenant, uncaptured = Tenant(hosted, "ranked"), {"request": "q", "response": None}
    tenant.call(
        "/v1/events",
        [
            *traffic("steady", 210),
            {"agent_id": "steady", **uncaptured},
            *(event | {"model": "Breeze-1"} for event in traffic("swapped", 230, swap_at=210)),
            *traffic("hand-1", 1),
            {"agent_id": "a-grandchild", "parent_id": "hand-1", "request": "q", "response": "a"},
            *traffic("young", 3),
            *traffic("lapsed", 1),
            *[{"agent_id": "lapsed", **uncaptured}] * 200,
            tool_call("t", "search", {}, agent="tools-only"),
        ],
    )
    tenant.visitor.act("/agent/quarantine", {"reason": "Why."}, id="boss")
    assert tenant.listed() == [
        *((name, "Quarantined") for name in ("boss", "a-grandchild", "hand-1")),
        ("swapped", "Drifting"),
        *((name, "Nothing scored") for name in ("lapsed", "tools-only")),
        ("young", "Learning"),
        ("steady", "Steady"),
    ]
    for agent in tenant.call("/v1/report")["agents"]:
        state, page = words.BADGES["state"][agent["state"]][0], tenant.visitor.read("/agent", id=agent["agent_id"])
        score = "–" if agent["score"] is None else f"{agent['score']:.2f}"
        assert (agent["agent_id"], state) in tenant.listed(q=agent["agent_id"])
        assert f"{agent['agent_id']} {state}" in page and f"Recent score {score} Events {agent['events']} " in page
    assert tenant.listed(q=" breeze") == tenant.listed(state="drifting") == [("swapped", "Drifting")]
    assert tenant.listed(parent="boss") == [("hand-1", "Quarantined")]
    assert "Sub-agents a-grandchild" in tenant.visitor.read("/agent", id="hand-1")
    assert "Highest score" in tenant.visitor.read("/agent", id="steady", span="week")
    assert "Anchors never change" in tenant.visitor.read("/agent", id="steady", tab="kernel")


def test_long_lists_come_a_page_at_a_time_and_skip_nothing(tenant):
    tenant.call("/v1/events", [*(e for n in range(60) for e in traffic(f"a{n:02}", 1)), *traffic("z", 30)])
    assert [name for page in (1, 2) for name, _ in tenant.listed(page=page)] == [*(f"a{n:02}" for n in range(60)), "z"]
    pages = [tenant.visitor.get("/agent", params={"id": "z", "tab": "events"}).text]
    pages += [tenant.visitor.get(re.search('rel="next" href="(.*?)"', pages[0])[1].replace("&amp;", "&")).text]
    assert re.findall(r"&amp;id=e(\d+)", "".join(pages)) == [str(n) for n in reversed(range(30))]
    assert ['rel="next"' in page for page in pages] == [True, False]


def test_each_action_on_an_incident_takes_effect_and_is_in_the_ledger(tenant):
    tenant.call("/v1/events", traffic("bot", 230, swap_at=210))
    path, act = f"/incidents/{tenant.call('/v1/incidents')[0]['id']}", tenant.visitor.act
    assert "resolves when" in words_in(act(f"{path}/resolve").text)
    assert "Minutes: Input should be a valid number" in words_in(act(f"{path}/silence", {"minutes": "x"}).text)
    for action, fields, status in (
        ("acknowledge", {}, "acknowledged"),
        ("silence", {"minutes": 60}, "silenced"),
        ("silence", {"minutes": 0}, "acknowledged"),
        ("accept", {}, "resolved"),
    ):
        assert act(f"{path}/{action}", fields, back=path).headers["location"].startswith(f"{path}?done=")
        tenant.call("/v1/backlog")
        assert tenant.call(f"/v1{path}")["status"] == status
        assert status.capitalize() in tenant.visitor.read(path)
    assert act("/agent/quarantine", {"reason": " "}, id="bot").status_code == 400
    for action in ("quarantine", "reset"):
        assert act(f"/agent/{action}", {"reason": f'A "{action}".'}, id="bot").status_code == 303
    ledger = tenant.visitor.read("/ledger")
    assert all(f"{deed} bot {tenant.name}-operate" in ledger for deed in ("Acknowledged", "Accepted a baseline"))
    assert "Not sealed" not in ledger
    found = tenant.visitor.read("/ledger", q='a "RESET"')
    assert "Reset bot" in found and "Quarantined" not in found
    assert "Drift: bot" in tenant.visitor.read("/incidents", resolved=True)


def test_a_proposal_waits_in_the_queue_until_it_is_decided(tenant, hosted):
    # Put there directly, since the route that checks a rule first loads a model for seconds.
    check = {"outcome": "needs_person", "reason": "It changes a commitment."}
    rule = {"id": "r1", "rule_text": "Keep replies under eighty words.", "commitment_id": "detail", "check": check}
    rule |= {"kernel_label": "k", "proposer": "app", "proposed_at": "2026-01-05T10:00:00Z", "content_hash": "h"}
    hosted.services.decide(
        EndorsementStep.now(Agent(tenant.name, "bot"), operator="app", follows=None, endorsement=rule)
    )
    path = "/endorsements/r1"
    assert re.search("Now Length of replies.*Proposed Keep replies under", tenant.visitor.read("/endorsements"))
    tenant.visitor.act(path, {"decision": "staged"}, agent="bot")
    assert "On trial" in tenant.visitor.read("/endorsements")
    tenant.visitor.act(path, {"decision": "approved", "reason": "Shorter is better."}, agent="bot")
    assert "No rule waits" in tenant.visitor.read("/endorsements")
    assert "Shorter is better." in tenant.visitor.read("/endorsements", decided=True)
    assert "Keep replies under eighty words." in tenant.visitor.read("/agent", id="bot", tab="kernel")


def test_an_event_shows_its_claims_gates_doubts_and_proof_until_its_text_is_erased(tenant, hosted):
    gates = {"gates": [{"name": "limit", "phase": "pre", "passed": False, "message": "too much"}]}
    tenant.call(
        "/v1/events",
        [
            {
                "id": "sum",
                "agent_id": "bot",
                "conversation_id": "c1",
                "request": "Total?",
                "response": "So 7 * 6 = 43.",
            },
            tool_call("wrong", "get_invoice", {"invoice_id": "INV-2057"}, {"invoice_id": "INV-2075"}),
            tool_call("stopped", "refund", {"amount": 900}, status="blocked", use=gates),
        ],
    )
    visitor = tenant.visitor
    assert re.search('<mark class="bad"[^>]*>7 \\* 6 = 43</mark>', visitor.get("/event?agent=bot&id=sum").text)
    assert "The proof verifies" in visitor.read("/event", agent="bot", id="sum")
    assert "This result is suspect" in visitor.read("/event", agent="bot", id="wrong")
    assert "limit before the call too much Failed" in visitor.read("/event", agent="bot", id="stopped")
    blocked = visitor.read("/agent", id="bot", tab="calls", only="blocked")
    assert "Gate limit: too much" in blocked and "get_invoice" not in blocked
    assert re.search("Refuted claim.*Suspect result.*Blocked", visitor.read("/conversation", id="c1"))
    assert "get_invoice" in visitor.read("/recall", q="INV-2057")
    for path in ("/event/proof?agent=bot&id=sum", "/conversation/audit?id=c1"):
        checked = verify_bundle(visitor.get(path).content.splitlines(), hosted.services.store.keys.signer.public)
        assert checked.entries and not checked.problems

    erased = {"reason": "Asked.", "tenant": tenant.name, "scope": "conversation", "value": "c1"}
    tenant.call("/v1/erase", erased, key=hosted.key)
    for path in (
        *(f"/event?agent=bot&id={name}" for name in ("sum", "wrong", "stopped")),
        *(f"/agent?id=bot&tab={tab}" for tab in ("events", "calls", "claims")),
        "/conversation?id=c1",
    ):
        page = visitor.read(path)
        assert "Erased" in page and not re.search("= 43|INV-20|too much", page), path


def test_a_conversation_with_no_id_has_a_page_that_says_when_it_is_several(tenant):
    def call(name, *texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return {"id": name, "agent_id": "bot", "messages": messages}

    tenant.call("/v1/events", [call("e1", "Hi", "Hello!"), call("e2", "Hi", "Hello!", "Any llamas?", "Two.")])
    (name,) = re.findall(r"/conversation\?id=([\w-]+)", tenant.visitor.get("/event?agent=bot&id=e1").text)
    page = tenant.visitor.read("/conversation", id=name)
    assert "grouped by their first question and answer" in page and "Any llamas?" in page
    tenant.call("/v1/events", [call("another", "Hi", "Hello!")])
    assert "These are several conversations" in tenant.visitor.read("/conversation", id=name)


@pytest.mark.parametrize("year", [1, 9999])
def test_an_event_from_a_wrong_clock_breaks_no_page(hosted, year):
    tenant, event = Tenant(hosted, f"year-{year}"), {"time": f"{year:04}-06-01T00:00:00Z", "response": "2 + 2 = 5"}
    tenant.call("/v1/events", [each | event for each in traffic("bot", 2)])
    for query in ({}, {"span": "year"}, {"tab": "events"}, {"tab": "claims"}):
        assert "bot" in tenant.visitor.read("/agent", id="bot", **query)
    assert "The proof verifies" in tenant.visitor.read("/event", agent="bot", id="e0")


def test_a_login_needs_a_key_that_may_read_and_leads_only_to_this_site(tenant, hosted):
    stranger = Visitor(hosted.url)
    assert stranger.get("/agent?id=a/b").headers["location"] == "/login?back=%2Fagent%3Fid%3Da%252Fb"
    for key, status in (("wrong", 401), (tenant.new_key("emit"), 403)):
        answer = stranger.post("/login", data={"key": key})
        assert answer.status_code == status and not answer.cookies and key not in answer.text
    for back in ("//example.invalid", "/\\example.invalid", "https://example.invalid", "/\t/example.invalid"):
        assert stranger.post("/login", params={"back": back}, data={"key": tenant.key}).headers["location"] == "/"
    answer = stranger.post("/login", data={"key": tenant.key}, headers={"X-Forwarded-Proto": "https"})
    cookie = answer.headers["set-cookie"]
    assert all(part in cookie for part in ("HttpOnly", "SameSite=lax", "Secure")) and tenant.key not in cookie
    assert "default-src 'none'; script-src 'self';" in answer.headers["content-security-policy"]
    assert "unsafe" not in answer.headers["content-security-policy"]
    assert stranger.post("/login", data={"key": "x" * 70_000}).status_code == 413
    assert tenant.visitor.get("/v1/report").status_code == 401


def test_a_form_needs_its_own_sessions_token_and_must_come_from_this_site(tenant, hosted):
    tenant.call("/v1/events", traffic("bot", 1))
    path, own = "/agent/quarantine?id=bot", {"reason": "No.", "csrf": tenant.visitor.csrf}
    for fields, headers in (
        ({"reason": "No."}, {}),
        (own | {"csrf": Visitor(hosted.url, tenant.key).csrf}, {}),
        (own | {"csrf": "é"}, {}),
        (own, {"Sec-Fetch-Site": "same-site"}),
        (own, {"Origin": "https://example.invalid"}),
    ):
        assert tenant.visitor.post(path, data=fields, headers=headers).status_code == 403
    assert tenant.listed() == [("bot", "Learning")]
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    assert Visitor(hosted.url).post("/login", data={"key": tenant.key}, headers=elsewhere).status_code == 403
    assert "Quarantine" not in Visitor(hosted.url, tenant.new_key("read")).read("/agent", id="bot")


def test_a_session_ends_on_logout_with_age_and_with_its_key(tenant, hosted, monkeypatch):
    leaving, copy = Visitor(hosted.url, tenant.key), Visitor(hosted.url)
    copy.cookies.update(leaving.cookies)
    assert copy.get("/").status_code == 200
    leaving.act("/logout")
    assert copy.get("/").status_code == 303

    with monkeypatch.context() as patched:
        patched.setattr(sessions, "LIFETIME", timedelta())
        copy.post("/login", data={"key": tenant.key})
    assert copy.cookies and copy.get("/").status_code == 303

    assert tenant.visitor.get("/").status_code == 200
    hosted.services.store.api_keys.revoke(f"{tenant.name}-operate", operator="test")
    assert tenant.visitor.get("/").status_code == 303


def test_only_the_hosts_own_link_logs_in(tenant, hosted):
    link = hosted.login_link()
    assert hosted.key not in link
    assert "Fleet" in Visitor(hosted.url).get(link, follow_redirects=True).text
    (token,) = tenant.visitor.cookies.values()
    for wrong in (link + "x", f"/login/{token}"):
        assert Visitor(hosted.url).get(wrong).status_code == 401


def test_a_download_that_fails_is_an_error_page_and_no_file(tenant, hosted):
    tenant.call("/v1/events", [{"id": "e", "agent_id": "bot", "conversation_id": "c", "request": "a", "response": "b"}])

    def store_answer(text):
        change = f"UPDATE response = '{text}' WHERE tenant = '{tenant.name}' AND request = 'a'"
        hosted.services.store.clickhouse.command(f"ALTER TABLE texts {change} SETTINGS mutations_sync = 2")

    store_answer("changed")
    answers = [tenant.visitor.get(path) for path in ("/conversation/audit?id=c", "/event/proof?agent=bot&id=e")]
    store_answer("b")
    for answer in answers:
        assert answer.status_code == 409 and "content-disposition" not in answer.headers
        assert "does not verify" in answer.text


def test_a_long_timeline_leads_on_to_its_earlier_steps(tenant, monkeypatch):
    monkeypatch.setattr("keelwatch.server.dashboard.incidents.STEPS", 1)
    tenant.call("/v1/events", traffic("bot", 1))
    tenant.call("/v1/quarantine", {"agent_id": "bot", "reason": "Why."})
    (incident,) = tenant.call("/v1/incidents")
    tenant.call(f"/v1/incidents/{incident['id']}/acknowledge", {})
    latest, whole = (tenant.visitor.read(f"/incidents/{incident['id']}", all_steps=n) for n in (0, 1))
    assert ("Earlier steps" in latest, "Opened" in latest.partition("Timeline")[2]) == (True, False)
    assert ("Earlier steps" in whole, "Opened" in whole.partition("Timeline")[2]) == (False, True)
