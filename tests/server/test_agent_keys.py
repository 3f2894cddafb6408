"""One app's key against another app's agent, and an operator's say over keys and parents."""

import contextlib
import json
import secrets
import time
from datetime import timedelta

import pytest

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.producers.monitor import Monitor
from keelwatch.records.base import Agent
from keelwatch.records.upkeep import ApiKeyChange
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.rebuild import rebuild
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state import agent_keys
from keelwatch.stream_agents.state.api_keys import KAFKA, Caller
from tests.support.processes import until
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call

LAX = {"thresholds": [0.97, 0.98, 0.99], "template": "finance"}


def said(agent_id, **more):
    return {"agent_id": agent_id, "request": "Hello?", "response": "Hello.", **more}


@pytest.fixture
def app(served):
    with contextlib.ExitStack() as opened:

        def make(name, **more):
            key = served.api.post("/v1/keys", {"name": name, "role": "emit", **more})["key"]
            api = opened.enter_context(contextlib.closing(served.client(key)))
            api.key = key
            return api

        yield make


def events_of(served, agent_id):
    served.settle()
    rows = served.sql(
        f"""SELECT record FROM ledger WHERE position(record, '"kind":"interaction"') """
        f"""AND position(record, '"agent_id":"{agent_id}"') ORDER BY seq"""
    )
    return [json.loads(row["record"]) for row in rows]


def incidents_of(served, agent_id):
    served.settle()
    return served.api.get("/v1/incidents", agent_id=agent_id)


def status_of(api, agent_id, **more):
    return api.post("/v1/status", [{"agent_id": agent_id, **more}])[0]


def test_another_key_is_an_unapproved_change_and_counts_for_nothing_until_it_is_accepted(served, app):
    owner, other = app("payments-app"), app("intern-app")
    assert "warning" not in owner.post("/v1/events", [said("payments", id="1")])
    hostile = [said("payments", id="2", parent_id="toy"), said("payments", probe=True)]
    hostile.append(tool_call("3", "search", {}, "Found.", agent="payments", conversation="c"))
    for _ in range(2):
        assert "approved with other keys" in other.post("/v1/events", hostile)["warning"]
    owner.post("/v1/events", [said("payments", id="2", response="Good day.")])
    assert {(e["key"], e["purpose"], e["parent_id"]) for e in events_of(served, "payments")} == {
        ("payments-app", "live", None),
        ("intern-app", "unapproved", None),
    }
    assert sorted(row["event_id"] for row in served.sql("SELECT * FROM score_rows WHERE agent_id = 'payments'")) == [
        *"12"
    ]

    assert "does not count" in status_of(other, "payments", handler=True)["warning"]
    with pytest.raises(BadInputError, match="no way to probe"):
        served.api.post("/v1/probes", {"agent_id": "payments"})
    for path, body in (("/v1/probes/next", {"asker": "x"}), ("/v1/endorsements", {"text": "Be brief."})):
        with pytest.raises(ConfigError, match="approved with other keys"):
            other.post(path, {"agent_id": "payments", **body})

    (incident,) = incidents_of(served, "payments")
    assert (incident["kind"], incident["severity"], incident["app"]) == ("unapproved_change", "warning", "intern-app")
    served.api.post(f"/v1/incidents/{incident['id']}/accept", {"seen": incident["mark"]})
    assert "warning" not in other.post("/v1/events", [said("payments")])
    assert incidents_of(served, "payments") == []
    served.api.post("/v1/agent-keys", {"agent_id": "payments", "key": "intern-app", "allowed": False})
    assert "warning" in other.post("/v1/events", [said("payments")])
    assert len(incidents_of(served, "payments")) == 1


def test_a_key_that_nobody_has_decided_on_cannot_be_forgotten_and_pages_once_it_is_the_only_one(served, app):
    def severities_after_an_event():
        new.post("/v1/events", [said("rotated")])
        return [each["severity"] for each in incidents_of(served, "rotated")]

    old, new = app("rotated-1"), app("rotated-2")
    old.post("/v1/events", [said("rotated")])
    assert severities_after_an_event() == ["warning"]
    for is_marked in (False, True):
        (incident,) = incidents_of(served, "rotated")
        served.api.post(f"/v1/incidents/{incident['id']}/resolve", {"seen": incident["mark"] if is_marked else None})
        assert incidents_of(served, "rotated") == []
        if is_marked:
            served.api.post("/v1/rebuild")
        assert severities_after_an_event() == ["warning"]

    served.api.delete("/v1/keys", name="rotated-1")
    assert severities_after_an_event() == severities_after_an_event() == ["critical"]
    assert served.api.get("/v1/report", agent_id="rotated")["agents"][0]["state"] == "unapproved"
    of_agent = "WHERE agent_id = 'rotated' AND state"
    assert served.sql(f"SELECT severity FROM incidents {of_agent} = 'open'") == [{"severity": "critical"}]
    assert len(served.sql(f"SELECT * FROM alerts {of_agent} = 'confirmed'")) == 1
    served.api.post("/v1/agent-keys", {"agent_id": "rotated", "key": "rotated-2", "allowed": False})
    assert severities_after_an_event() == []


def test_otlp_is_held_to_the_same_keys_also_when_a_call_waits_for_its_parent_span(served, app):
    def export(api, agent_id):
        trace, now = secrets.token_hex(16), 1_700_000_000 * 10**9

        def post(span_id, attributes, **more):
            span = {"traceId": trace, "spanId": span_id, "name": "x", "startTimeUnixNano": now, **more}
            span["endTimeUnixNano"] = now + 1
            span["attributes"] = [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()]
            api.post("/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})

        call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
        for name, role in (("input", "user"), ("output", "assistant")):
            call[f"gen_ai.{name}.messages"] = json.dumps(
                [{"role": role, "parts": [{"type": "text", "content": trace}]}]
            )
        post("01" * 8, call, parentSpanId="02" * 8)
        post("02" * 8, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent_id})

    export(app("collector"), "traced")
    export(app("other-collector"), "traced")
    # The server's sweep may store a call that was just named too. That copy has the same id, and counts once.
    found = {each["id"]: (each["key"], each["purpose"]) for each in events_of(served, "traced")}
    assert sorted(found.values()) == [("collector", "live"), ("other-collector", "unapproved")]


def test_no_app_takes_a_call_from_another_by_reporting_it_first(served, app):
    owner, other = app("caller"), app("gateway")
    for response_id, second in (("chatcmpl-0123456789abcdef", owner), ("chatcmpl-fedcba9876543210", other)):
        texts = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hello?"}
        texts |= {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "Hello."}
        told = {"gen_ai.operation.name": "chat", "gen_ai.agent.name": "proxy", "gen_ai.response.id": response_id}
        span = {"traceId": secrets.token_hex(16), "spanId": "01" * 8, "name": "chat"}
        span |= dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), (at := time.time_ns() - 10**10))
        span["attributes"] = [{"key": k, "value": {"stringValue": v}} for k, v in (texts | told).items()]
        other.post("/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
        own = said("called" if second is owner else "alias", time=at / 1e9, metadata={"response_id": response_id})
        second.post("/v1/events", [own])
    assert [len(events_of(served, name)) for name in ("called", "alias", "proxy")] == [1, 0, 3]


def test_a_rotation_a_second_key_an_operator_and_staging_raise_nothing(served, app):
    first = app("shop")
    second, staging = app("shop-2", same_app_as="shop"), app("shop-staging")
    staging.post("/v1/events", [said("shop", environment="staging")])
    for api in (second, first, served.api):
        api.post("/v1/events", [said("shop")])
    served.api.delete("/v1/keys", name="shop")
    app("shop-3", same_app_as="shop-2").post("/v1/events", [said("shop")])
    staging.post("/v1/events", [said("shop", environment="staging")])
    assert [each["purpose"] for each in events_of(served, "shop")] == ["live"] * 6
    assert incidents_of(served, "shop") == []
    assert served.api.get("/v1/agent-keys", agent_id="shop") == {"approved": ["shop"], "unapproved": []}


def test_only_the_settings_of_the_app_that_reports_an_agent_hold(served, app):
    owner, other = app("launcher"), app("squatter")
    owner.post("/v1/enrolment", {"agent_id": "early", "settings": {"template": "medical"}})
    for name in ("early", "late", "plain"):
        other.post("/v1/enrolment", {"agent_id": name, "settings": LAX})
    assert owner.post("/v1/enrolment", {"agent_id": "late", "settings": {"template": "medical"}}) == {"applied": True}
    owner.post("/v1/events", [said(name) for name in ("early", "late", "plain")])
    expected = {"early": "medical", "late": "medical", "plain": "general"}
    until(lambda: {name: status_of(owner, name)["template"] for name in expected} == expected, "the owner's settings")
    with pytest.raises(ConfigError):
        other.post("/v1/enrolment", {"agent_id": "plain", "settings": LAX})


def test_events_that_do_not_count_in_production_keep_no_app_from_declaring_its_settings(served, app):
    def declare(name):
        return owner.post("/v1/enrolment", {"agent_id": name, "settings": {"template": "medical"}})

    owner, other = app("clinic"), app("clinic-staging")
    for name in ("awaited", "awaited-retired"):
        served.api.post("/v1/agent-keys", {"agent_id": name, "key": "clinic"})
        assert "warning" in other.post("/v1/events", [said(name)])
    other.post("/v1/events", [said(name, environment="staging") for name in ("staged", "staged-retired")])
    owner.post("/v1/events", [said("working"), said("working-retired")])
    served.settle()
    # Without a detector, it is the ledger that says.
    assert len(served.api.post("/v1/retire", {"pattern": "*-retired", "reason": "Done."})["retired"]) == 3
    for name in ("staged", "awaited", "staged-retired", "awaited-retired"):
        assert declare(name) == {"applied": True} and status_of(owner, name)["template"] == "medical"
    for name in ("working", "working-retired"):
        with pytest.raises(ConfigError, match="is at work with other settings"):
            declare(name)


def test_a_limit_holds_on_every_route_and_keeps_its_agents_for_the_key(served, app, caplog):
    limited, other = app("refunds", agents=["refund-*"]), app("latecomer")
    (refusal,) = other.post("/v1/events", [said("refund-desk")])["rejected"]
    assert "kept for the keys that were made for it" in refusal["reason"]
    with pytest.raises(ConfigError, match="kept for"):
        other.post("/v1/enrolment", {"agent_id": "refund-desk", "settings": LAX})
    receipt = limited.post("/v1/events", [said("beyond", environment="staging"), said("refund-desk"), said("beyond")])
    assert [each["index"] for each in receipt["rejected"]] == [0, 2] and "limited" in receipt["rejected"][0]["reason"]
    bodies = {
        "/v1/enrolment": {"settings": {}},
        "/v1/probes/next": {"asker": "x"},
        "/v1/rules/check": {"text": "Be brief."},
        "/v1/endorsements": {"text": "Be brief."},
        "/v1/compression": {"context": "a", "summary": "a"},
    }
    for path, body in bodies.items():
        with pytest.raises(ConfigError, match="is limited to other agents"):
            limited.post(path, {"agent_id": "beyond", **body})
    with pytest.raises(ConfigError, match="is limited to other agents"):
        limited.get("/v1/score", agent_id="beyond", event_id="1")
    blank, own = limited.post("/v1/status", [{"agent_id": "beyond"}, {"agent_id": "refund-desk"}])
    assert (blank["system_prompt"], bool(own["system_prompt"])) == (None, True)
    with Monitor(served.url, api_key=limited.key, agent_id="beyond") as monitor:
        assert monitor.tool(lambda: "ran", name="look")() == "ran"
        until(lambda: "is limited to other agents" in caplog.text, "the SDK's warning")
    with pytest.raises(BadInputError, match="only an emit key"):
        served.api.post("/v1/keys", {"name": "boss", "role": "operate", "agents": ["a"]})


def test_a_removed_parent_and_each_key_stay_as_they_are_through_events_and_a_rebuild(served, app):
    owner, other = app("billing-app", agents=["billing"]), app("toy-app")
    for api, event in ((owner, said("billing", parent_id="toy")), (other, said("billing")), (other, said("toy"))):
        api.post("/v1/events", [event])
    served.settle()
    assert served.findings("lineage", "billing")[0]["key"] == "billing-app"
    served.api.post("/v1/quarantine", {"agent_id": "toy", "reason": "It misbehaves."})
    until(lambda: status_of(owner, "billing")["quarantine"], "the parent's quarantine")
    assert (
        "no longer works for toy." in served.run("parents", "remove", "billing", "toy", "--reason", "Not its.").stdout
    )
    for rebuilt in (False, True):
        if rebuilt:
            served.api.post("/v1/rebuild")
        assert owner.post("/v1/events", [said("billing", parent_id="toy"), said("toy")])["accepted"] == 1
        assert "warning" in other.post("/v1/events", [said("billing")])
        assert len(incidents_of(served, "billing")) == 1
        assert status_of(owner, "billing", parent_id="toy")["quarantine"] is None
    order = {"agent_id": "billing", "parent_id": "toy", "reason": "It is, after all."}
    with pytest.raises(BadInputError, match="has no parent named"):
        served.api.post("/v1/parents/remove", order)
    assert served.api.post("/v1/parents/restore", order)["quarantine"]["agent_id"] == "toy"
    served.settle()
    assert served.problems() == []


def test_old_keys_join_old_agents_for_a_time_and_a_mere_parent_is_kept_for_its_child(tmp_path, monkeypatch):
    def key(name, **more):
        return Caller.of(
            ApiKeyChange.now(Agent("default", ""), operator="o", digest="", name=name, role="emit", **more)
        )

    with stepped(tmp_path / "store") as pipeline:

        def counts(caller, agent_id, **more):
            sent = [Submission("here", said(agent_id, **more), caller=caller)]
            (event,) = make_intake(pipeline.store).take(sent, tenant="default", source="http")
            pipeline.decide(event)
            return event.purpose == "live"

        new = key("new", first_key="new")
        pipeline.send([said("old"), said("older")])
        assert [counts(each, "old") for each in (key("a"), key("b"), new)] == [True, True, False]
        assert [counts(each, "young") for each in (key("a"), key("b"), KAFKA)] == [True, False, True]
        monkeypatch.setattr(agent_keys, "UPGRADE_LASTS", timedelta(0))
        assert [counts(each, "older") for each in (key("a"), key("b"))] == [True, False]

        assert counts(new, "child", parent_id="soon") and counts(key("a"), "soon")
        monkeypatch.setattr(agent_keys, "PARENT_FREE_FOR", timedelta(0))
        assert counts(new, "child", parent_id="name") and not counts(key("a"), "name") and counts(new, "name")

        agents = [Agent("default", name) for name in ("old", "older", "young", "soon", "name", "child")]
        before = [*map(pipeline.store.agent_keys.of, agents)]
        pipeline.lose_state()
        rebuild(pipeline.store)
        assert [*map(pipeline.store.agent_keys.of, agents)] == before
