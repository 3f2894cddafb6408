import json
import random

import pytest

from keelwatch.records.base import Agent
from keelwatch.records.findings import BaselineAccepted
from tests.support.stores import stepped


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("assessment")) as pipeline:
        yield pipeline


def sums(name, ids, wrong):
    rng = random.Random(ids[0])
    for n in ids:
        a, b = rng.randint(12, 99), rng.randint(12, 99)
        response = f"That is {a} * {b} = {a * b + 10 * (rng.random() < wrong)}."
        yield {"id": f"e{n}", "agent_id": name, "request": f"What is {a} times {b}?", "response": response}


def test_only_a_response_with_claims_gets_a_certificate_and_a_refuted_claim_escalates(pipeline):
    said = {"prose": "It ships on day 3.", "right": "So 17 * 3 = 51.", "wrong": "So 17 * 3 = 52."}
    pipeline.send(
        [{"id": name, "agent_id": "clerk", "request": "Well?", "response": text} for name, text in said.items()]
    )
    certificates = pipeline.findings("certificate", "clerk")
    assert [(each["event_id"], each["verified"], each["refuted"]) for each in certificates] == [
        ("right", 1, 0),
        ("wrong", 0, 1),
    ]
    assert "17" not in json.dumps(
        [{**each, "id": 0, "time": 0, "received": 0, "commitment": 0, "kernel": 0} for each in certificates]
    )
    tiers = dict(pipeline.rows("SELECT id, tier FROM interactions WHERE agent_id = 'clerk'"))
    assert tiers == {"prose": "learning", "right": "learning", "wrong": "l2_judge"}


def test_a_rising_rate_of_refuted_claims_is_drift_though_the_style_stays(pipeline):
    agent = Agent("default", "calculator")
    pipeline.send([*sums(agent.id, range(260), 0.02)])
    assert pipeline.store.incidents.of(agent) == []
    pipeline.send([*sums(agent.id, range(260, 360), 0.5)])
    (incident,) = pipeline.store.incidents.of(agent)
    assert (incident.kind, incident.severity) == ("drift", "critical")
    assert "checkable claims" in incident.summary and 260 < int(incident.event_id[1:]) < 300
    pipeline.decide(BaselineAccepted.now(agent, operator="on-call", event_ids=[f"e{n}" for n in range(260, 360)]))
    pipeline.send([*sums(agent.id, range(360, 460), 0.5)])
    assert [bool(each.resolved) for each in pipeline.store.incidents.of(agent)] == [True]


def test_tool_calls_and_injected_events_are_sealed_and_stay_out_of_the_baseline(pipeline):
    call = {"agent_id": "tester", "tool_use": {"name": "add", "arguments": {"a": 1}, "result": "1 + 1 = 3"}}
    pipeline.send([call, {"agent_id": "tester", "request": "Well?", "response": "1 + 1 = 3", "injected": True}])
    rows = pipeline.rows("SELECT purpose, tool_status, score FROM interactions WHERE agent_id = 'tester' ORDER BY seq")
    assert rows == [("live", "validated", None), ("injected", None, None)]
    assert pipeline.findings("certificate", "tester") == []
