import json

import pytest

from keelwatch.records.base import Agent
from keelwatch.records.decisions import Quarantine, Reset
from keelwatch.records.findings import BaselineAccepted
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.score import scorer
from tests.support.stores import stepped
from tests.support.traffic import traffic


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    agents = [{"id": "risky", "tools": True, "mcp_servers": 2}]
    with stepped(tmp_path_factory.mktemp("score"), agents=agents) as pipeline:
        yield pipeline


def renamed(events, name):
    return [event | {"agent_id": name} for event in events]


def readings(pipeline, name):
    scores = pipeline.rows(f"SELECT id, score, tier, trend FROM interactions WHERE agent_id = '{name}' ORDER BY seq")
    return scores, [(a["alert"], a["state"], a["event_id"], a["summary"]) for a in pipeline.findings("alert", name)]


def thresholds(pipeline, name):
    sql = f'SELECT record FROM ledger WHERE record LIKE \'%"kind":"score"%"agent_id":"{name}"%\' ORDER BY seq'
    return [json.loads(record)["thresholds"][1] for (record,) in pipeline.rows(sql)]


def test_batching_copies_restarts_and_lost_state_change_no_score_or_alert(pipeline, monkeypatch):
    monkeypatch.setattr(scorer, "SNAPSHOT_EVERY", 120)
    events = traffic("calm", 400, swap_at=290)
    pipeline.send(events)
    disturbed = renamed(events, "disturbed")
    for start, end in ((0, 50), (30, 130), (130, 131), (100, 292), (292, 330), (0, 400)):
        pipeline.take(disturbed[start:end])
        pipeline.step("seal")
        # Another worker does the batch and dies before it saves; a third does it and dies before it acknowledges.
        pipeline.log.append(make_stages(pipeline.store, ["score"])[0].process(pipeline.read("score")).records)
        outcome = make_stages(pipeline.store, ["score"])[0].process(pipeline.read("score"))
        pipeline.log.append(outcome.records)
        assert outcome.save()
        pipeline.drain()
        if end in (50, 131, 292):
            pipeline.lose_state()
            rebuild_if_lost(pipeline.store)
        elif end == 330:
            with pipeline.store.state.ungated.database.transaction() as db:
                db.execute("UPDATE parts SET value = x'00' WHERE part = 'baseline.0'")
    scores, alerts = readings(pipeline, "calm")
    assert [alert[:2] for alert in alerts] == [("drift", "opened"), ("drift", "confirmed")]
    assert readings(pipeline, "disturbed") == (scores, alerts)
    assert pipeline.problems() == []


def test_each_score_names_its_kernel_and_keeps_the_distance_to_the_template(pipeline):
    own_words = pipeline.resolve("plain").profile.template.reference_text
    pipeline.send(
        [{"agent_id": "plain", "request": "Who are you?", "response": text} for text in (own_words, "Kiwis.")]
    )
    near, far = pipeline.rows(
        "SELECT identity_distance, kernel, provisional FROM interactions WHERE agent_id = 'plain' ORDER BY seq"
    )
    assert near == (0, pipeline.resolve("plain").label, True)
    assert far[0] > 0.3


def test_only_clean_history_earns_slack_and_an_incident_takes_it_back(pipeline):
    events = traffic("earner", 560, swap_at=500)
    pipeline.send(events + renamed(events[:500], "risky"))
    earned = thresholds(pipeline, "earner")
    assert set(earned[:200]) == {0.3}
    assert 0.33 < earned[499] < 0.34
    assert 0.3 < thresholds(pipeline, "risky")[499] < 0.31
    assert earned[-1] == 0.3


def test_a_quarantine_takes_slack_back_too(pipeline):
    events, agent = traffic("stopped", 302), Agent("default", "stopped")
    pipeline.send(events[:300])
    pipeline.decide(Quarantine.now(agent, operator="o", reason="r"), Reset.now(agent, operator="o", reason="r"))
    pipeline.send(events[300:])
    assert thresholds(pipeline, "stopped")[299] > thresholds(pipeline, "stopped")[300] == 0.3


def test_accepting_a_baseline_resolves_the_incident_and_makes_the_new_voice_normal(pipeline):
    events = traffic("renewed", 600, swap_at=260)
    pipeline.send(events[:500])
    ids = [event["id"] for event in events[260:500]]
    accepted = BaselineAccepted.now(Agent("default", "renewed"), operator="on-call", event_ids=ids)
    pipeline.decide(accepted, accepted)
    pipeline.send(events[500:])
    scores, alerts = readings(pipeline, "renewed")
    assert [state for _, state, *_ in alerts] == ["opened", "confirmed", "resolved"]
    assert alerts[-1][-1] == "on-call accepted a new baseline"
    assert min(row[1] for row in scores[480:500]) > 0.3 > sorted(row[1] for row in scores[500:])[90]


def test_probe_traffic_is_sealed_but_not_scored(pipeline):
    pipeline.send([{"agent_id": "probed", "request": "q", "response": "a", "probe": True}])
    assert pipeline.rows("SELECT purpose, score, verdict FROM interactions WHERE agent_id = 'probed'") == [
        ("probe", None, "unjudged")
    ]
