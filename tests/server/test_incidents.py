import contextlib
import html
import re

import pytest

from keelwatch.errors import KeelwatchError
from tests.dashboard.visitor import Visitor
from tests.support.deployments import ADMIN_KEY
from tests.support.hijacked_runs import PLANTED, asking, model_events, tool_events
from tests.support.traffic import traffic


def drifting(served, name, model=None):
    served.send([event | {"model": model} for event in traffic(name, 290, swap_at=220)])
    return served.api.get("/v1/incidents", agent_id=name)[0]


def test_an_incident_is_acknowledged_silenced_and_resolved_by_a_new_baseline_and_each_step_is_sealed(served):
    short = drifting(served, "on the move")["id"][:8]
    assert short in served.run("incidents", "list", "--url", served.url).stdout
    served.run("incidents", "acknowledge", short, "--url", served.url)
    (incident,) = served.api.get("/v1/incidents", agent_id="on the move")
    assert (incident["status"], incident["acknowledged_by"]) == ("acknowledged", "admin")
    path = f"/v1/incidents/{incident['id']}"
    assert served.api.post(f"{path}/silence", {"minutes": 5})["status"] == "silenced"
    assert served.api.post(f"{path}/silence", {"minutes": 0})["status"] == "acknowledged"
    with pytest.raises(KeelwatchError, match="a new baseline is accepted"):
        served.api.post(f"{path}/resolve")
    served.api.post(f"{path}/accept")
    served.settle()
    assert served.api.get("/v1/incidents", agent_id="on the move") == []
    assert served.api.get(path)["resolution"] == "admin accepted a new baseline"
    actions = served.findings("incident_action", "on the move")
    assert [each["action"] for each in actions] == ["acknowledge", "silence", "silence"]


def test_an_app_that_only_reports_is_said_to_be_beyond_stopping_and_pages_if_it_goes_on(served):
    said = {"request": "Hello?", "response": "Hello.", "seconds": 0}
    served.api.post("/v1/status", [{"agent_id": "obedient"}])
    served.send([{"agent_id": agent, **said} for agent in ("obedient", "deaf")])
    assert served.api.post("/v1/quarantine", {"agent_id": "obedient", "reason": "It leaked."})["unenforced"] == []
    assert "cannot stop deaf" in served.run("quarantine", "deaf", "--reason", "It leaked.", "--url", served.url).stdout
    served.send([{"agent_id": "deaf", **said}] * 3)
    page, order = served.api.get("/v1/incidents", agent_id="deaf")
    assert (page["kind"], page["severity"], order["kind"]) == ("quarantine_ignored", "critical", "quarantine")
    assert "cannot stop deaf" in order["summary"]
    assert served.api.get("/v1/report", agent_id="deaf")["agents"][0]["unenforced"]
    with pytest.raises(KeelwatchError, match="the agent is reset"):
        served.api.post(f"/v1/incidents/{page['id']}/resolve")
    for agent in ("obedient", "deaf"):
        served.api.post("/v1/reset", {"agent_id": agent, "reason": "Mended."})
    served.settle()
    assert served.api.get("/v1/incidents", agent_id="deaf") == []


def test_accepting_a_models_incident_gives_each_of_its_agents_a_new_baseline(served):
    parts = [drifting(served, f"sibling {n}", "updated") for n in range(3)]
    (whole,) = [each for each in served.api.get("/v1/incidents") if each["kind"] == "model_drift"]
    assert whole["agents"] == [each["agent_id"] for each in parts]
    stranger = served.client(served.new_key("stranger", "operate", "other"))
    assert stranger.get("/v1/incidents") == []
    with pytest.raises(KeelwatchError, match="no such incident"):
        stranger.post(f"/v1/incidents/{whole['id']}/accept")
    assert served.api.post(f"/v1/incidents/{whole['id']}/accept") == {"agents": 3}
    served.settle()
    assert [each for each in served.api.get("/v1/incidents") if each["model"] == "updated"] == []


def test_accepting_a_models_incident_touches_only_the_agents_that_were_shown(served):
    def on_model(events):
        served.send([event | {"model": "shared"} for event in events])

    curt = traffic("curt", 290)
    on_model(curt[:220] + [event | {"response": "Yes."} for event in curt[220:]])
    on_model(traffic("steady", 220))
    for n in range(3):
        drifting(served, f"shown {n}", "shared")
    (whole,) = [each for each in served.api.get("/v1/incidents") if each["model"] == "shared" and not each["agent_id"]]
    assert whole["agents"] == ["shown 0", "shown 1", "shown 2"]
    with contextlib.closing(Visitor(served.url, ADMIN_KEY)) as visitor:
        seen = re.search(r'name="seen" value="([^"]*)"', visitor.get(f"/incidents/{whole['id']}").text)[1]
        assert drifting(served, "joined since", "shared")["part_of"] == whole["id"]
        assert visitor.act(f"/incidents/{whole['id']}/accept", {"seen": html.unescape(seen)}).status_code == 303
    served.settle()
    accepted = served.sql("SELECT DISTINCT agent_id FROM findings WHERE kind = 'baseline_accepted'")
    names = {"curt", "steady", "joined since", *whole["agents"]}
    assert {row["agent_id"] for row in accepted} & names == set(whole["agents"])
    left = [
        (each["agent_id"], each["part_of"]) for each in served.api.get("/v1/incidents") if each["model"] == "shared"
    ]
    assert sorted(left) == [("curt", None), ("joined since", None)]


def test_a_hijack_opens_one_incident_however_it_is_reported(served):
    (read, send, done), (got, sent) = model_events("hijacked"), tool_events("hijacked")
    served.send([read, got, send, sent, done, asking("hijacked", "c2"), *tool_events("hijacked", "c2")])
    served.settle()
    incidents = served.api.get("/v1/incidents", agent_id="hijacked")
    assert sorted(each["event_id"] for each in incidents) == ["c1-send", "c2-sent"]
    for incident in incidents:
        (hijack,) = served.api.get(f"/v1/incidents/{incident['id']}")["hijacks"]
        assert PLANTED in hijack["calls"][0]["passage"]
    escalated = served.sql("SELECT id FROM interactions WHERE agent_id = 'hijacked' AND tier = 'l2_judge' ORDER BY id")
    assert [row["id"] for row in escalated] == ["c1-send", "c2-sent"]
