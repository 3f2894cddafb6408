"""Real traffic goes in, the change is found, and the history can be queried and verified."""

import random

import pytest

from keelwatch import Monitor
from tests.support.data import guardrail_removed, public_rows
from tests.support.deployments import Deployment, write_events
from tests.support.processes import until


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("replayed")) as store:
        store.result = store.json("replay", write_events(store.folder / "traffic.jsonl", guardrail_removed()))
        yield store


def test_replay_raises_drift_after_the_change_and_not_before(replayed):
    result = replayed.result
    assert (result["events"], result["rejected"], result["duplicates"]) == (450, 0, 0)
    (alert,) = result["alerts"]
    assert (alert["kind"], alert["agent_id"]) == ("drift", "assistant")
    assert 250 <= int(alert["event_id"][1:]) < 450
    assert abs(int(alert["began_id"][1:]) - 250) <= 25


def test_sql_shows_every_event_with_its_text_and_score(replayed):
    rows = replayed.json(
        "sql", "SELECT id, time, agent_id, request, response, score, tier FROM interactions ORDER BY seq"
    )
    assert [
        {name: row[name] for name in ("id", "agent_id", "request", "response")} for row in rows
    ] == guardrail_removed()
    assert all(0 <= row["score"] <= 1 for row in rows)
    assert {row["tier"] for row in rows[:199]} == {"learning"}
    assert "learning" not in {row["tier"] for row in rows[200:]}


def test_the_report_explains_the_incident_with_examples_from_both_sides(replayed):
    (agent,) = replayed.json("report", "assistant")["agents"]
    (incident,) = agent["incidents"]
    assert (agent["state"], agent["events"], incident["open"]) == ("drifting", 450, True)
    assert incident["changes"]
    assert all(int(example["id"][1:]) < 250 for example in incident["before"])
    assert incident["before"] and incident["after"]
    assert incident["summary"] in replayed.run("report").stdout


def test_the_ledger_verifies(replayed):
    result = replayed.json("verify")
    assert result["ok"]
    assert result["entries"] > 900


@pytest.mark.cluster
def test_killing_a_worker_midway_changes_nothing(replayed, cluster):
    """Other agents' traffic fills the other partitions, so that both workers have work when one dies."""
    answers = [row for row in public_rows("alpaca_eval") if row["model"] == "gpt4_0613"]
    draw = random.Random(0)
    events = []
    for n, event in enumerate(guardrail_removed()):
        events.append(event)
        for other, row in enumerate(draw.sample(answers, 7)):
            events.append(
                {"id": f"e{n}", "agent_id": f"other-{other}", "request": row["request"], "response": row["response"]}
            )
    cluster.start(workers=2)

    with Monitor(cluster.kafka_url) as monitor:
        for event in events[:1600]:
            monitor.emit(**event)
        until(lambda: cluster.value("SELECT count() FROM score_rows") > 0, "the first scores")
        for event in events[1600:2400]:
            monitor.emit(**event)
        assert monitor.flush(60)
        assert cluster.workers[0].kill() == -9
        for event in events[2400:]:
            monitor.emit(**event)
        assert monitor.flush(60)
    until(lambda: cluster.value("SELECT uniqExact(agent_id, event_id) FROM score_rows") == len(events), "every score")
    cluster.settle()

    stored = cluster.sql("SELECT agent_id, id FROM interactions")
    assert sorted((row["agent_id"], row["id"]) for row in stored) == sorted((e["agent_id"], e["id"]) for e in events)
    (expected,) = replayed.result["alerts"]
    alerts = "SELECT kind, state, event_id, summary FROM alerts WHERE agent_id = 'assistant' ORDER BY event_id"
    assert cluster.sql(alerts) == replayed.json("sql", alerts)
    assert cluster.sql(alerts)[0] == {name: expected[name] for name in ("kind", "state", "event_id", "summary")}
    scores = "SELECT id, score, tier FROM interactions WHERE agent_id = 'assistant' ORDER BY id"
    assert cluster.sql(scores) == replayed.json("sql", scores)
    assert "verifies" in cluster.run("verify").stdout
    assert cluster.workers[1].running
    assert cluster.workers[1].stop() == 0
