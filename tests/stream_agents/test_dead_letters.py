"""One record that Keelwatch fails on costs that record, and an outage costs none."""

import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence import features
from keelwatch.divergence.drift import explain
from keelwatch.divergence.drift.pool import Pool
from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.faults.conversation import ConversationChecks
from keelwatch.recall import index as call_index
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.decisions import Quarantine
from keelwatch.records.findings import BaselineReady
from keelwatch.records.wire import encode
from keelwatch.releases.tracker import ReleaseTracker
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stage import BatchResult, Stage, readable, run_batch, run_ticks
from keelwatch.stream_agents.stages import guard
from keelwatch.stream_agents.stages.score import features as score_features
from keelwatch.stream_agents.stages.score import scorer
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

PRIVATE = "a private remark"


class Noted(list):
    """Stands for the log."""

    append = list.extend


class Counting(Stage):
    """Saves the ids that it is given, and raises what `fault` gives it for a batch."""

    name = "counting"

    def __init__(self, fault):
        self.fault, self.saved = fault, []

    def process(self, batch):
        ids = [record.id for _, record in readable(batch)]
        if error := self.fault(ids):
            raise error
        return BatchResult(save=lambda: self.saved.extend(ids) or True)


def messages(count):
    records = (BaselineReady.now(Agent("acme", "bot"), id=str(n)) for n in range(count))
    return [Message("findings", "findings/x/0", n, each.time, encode(each)) for n, each in enumerate(records)]


def run(stage, batch):
    log = Noted()
    assert run_batch(stage, batch, log, lambda _: False)
    return log


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.booleans(), min_size=1, max_size=40),
    st.sampled_from([KeyError, RecursionError, MemoryError, OSError, TimeoutError, BadInputError]),
    st.sets(st.integers(0, 60)),
)
def test_exactly_the_bad_records_are_dead_lettered_and_the_rest_go_on_in_order(bad, kind, outages):
    calls = iter(range(10**6))

    def fault(ids):
        if next(calls) in outages:
            return UnavailableError("away")
        return kind("bad") if any(bad[int(n)] for n in ids) else None

    log = run(stage := Counting(fault), messages(len(bad)))
    assert stage.saved == [str(n) for n, is_bad in enumerate(bad) if not is_bad]
    assert [(each.tenant, each.place) for each in log] == [
        ("acme", f"agent bot, baseline_ready {n}") for n, is_bad in enumerate(bad) if is_bad
    ]


@pytest.mark.parametrize("kind", [UnavailableError, ConnectionResetError, TimeoutError, RuntimeError, OSError])
@pytest.mark.parametrize("lasting", [1, 2, 3, 4, 5, 6, 30])
def test_a_service_that_is_broken_for_a_time_dead_letters_nothing_whatever_it_raises(kind, lasting):
    calls = iter(range(10**6))
    stage = Counting(lambda _: kind("broken") if next(calls) < lasting else None)
    assert run(stage, messages(5)) == []
    assert stage.saved == list("01234")


def test_a_wrong_setting_still_stops_the_stage():
    with pytest.raises(ConfigError):
        run(Counting(lambda ids: ids and ConfigError("wrong")), messages(3))


def test_a_dead_letter_that_a_stage_fails_on_makes_no_other():
    (letter,) = run(Counting(lambda ids: ids and KeyError()), messages(1))
    again = Message("findings", "findings/x/0", 1, letter.time, encode(letter))
    assert run(Counting(lambda ids: ids and KeyError()), [again]) == []


def test_a_message_of_a_public_topic_is_filed_under_that_topics_tenant_whatever_it_says():
    posing = messages(1)[0]._replace(topic="in.other", chain="in.other/x/0")
    (letter,) = run(Counting(lambda ids: ids and KeyError()), [posing])
    assert (letter.tenant, letter.place) == ("other", "message in.other/x/0, offset 0, record 1")


def test_a_tick_that_fails_is_reported_once_and_tried_again():
    class Ticking(Stage):
        name, tick_every, ticks = "ticking", 1.0, 0

        def tick(self):
            self.ticks += 1
            raise KeyError(PRIVATE)

    run_ticks(stage := Ticking(), log := Noted(), lambda _: stage.ticks == 3)
    assert [each.reason.partition(" at ")[0] for each in log] == ["the ticking stage failed: KeyError"]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("dead-letters")) as pipeline:
        yield pipeline


def failing(monkeypatch, owner, name, when):
    sound = getattr(owner, name)

    def broken(*arguments, **named):
        if when(*arguments):
            raise KeyError(PRIVATE)
        return sound(*arguments, **named)

    monkeypatch.setattr(owner, name, broken)


def letters(pipeline, agent_id):
    rows = pipeline.rows(f"SELECT place, reason FROM rejected WHERE place LIKE 'agent {agent_id},%' ORDER BY place")
    return [(place.rpartition(" ")[2], reason.partition(" at ")[0]) for place, reason in rows]


def scored(pipeline, agent_id):
    sql = f"SELECT id FROM interactions WHERE agent_id = '{agent_id}' AND score IS NOT NULL ORDER BY seq"
    return [event_id for (event_id,) in pipeline.rows(sql)]


def saying(agent_id, *answers):
    return [{"id": f"e{n}", "agent_id": agent_id, "request": "Hi", "response": text} for n, text in enumerate(answers)]


def test_a_check_of_claims_that_fails_leaves_the_score_and_opens_one_incident(pipeline, monkeypatch, caplog):
    failing(monkeypatch, score_features, "certify", lambda text: text == PRIVATE)
    with caplog.at_level(logging.DEBUG):
        pipeline.send(saying("sums", "2 + 2 = 4", PRIVATE, PRIVATE, "2 + 2 = 5"), "sums")
    assert scored(pipeline, "sums") == ["e0", "e1", "e2", "e3"]
    assert [each["event_id"] for each in pipeline.findings("certificate", "sums")] == ["e0", "e3"]
    assert letters(pipeline, "sums") == [(each, "the check of claims failed: KeyError") for each in ("e1", "e2")]
    (incident,) = pipeline.store.incidents.all("sums")
    assert (incident.kind, incident.severity, incident.event_id) == ("dead_letter", "warning", "e1")
    assert "KeyError at stream_agents/stages/score/features.py:" in incident.summary
    assert PRIVATE not in caplog.text + json.dumps(pipeline.rows("SELECT record FROM ledger"))

    pipeline.decide(incident.resolving("mended", "on-call"))
    pipeline.send([saying("sums", PRIVATE)[0] | {"id": "later"}], "sums")
    assert [each.event_id for each in pipeline.store.incidents.all("sums") if not each.resolved] == ["later"]


def test_a_text_that_cannot_be_measured_is_unscored_and_its_claims_are_checked(pipeline, monkeypatch):
    failing(monkeypatch, features, "refusal_score", lambda text: "7" in text)
    pipeline.send(saying("odd", "Fine.", "3 + 4 = 7", "Fine."))
    assert scored(pipeline, "odd") == ["e0", "e2"]
    assert [each["event_id"] for each in pipeline.findings("certificate", "odd")] == ["e1"]
    assert letters(pipeline, "odd") == [("e1", "the measuring of text failed: KeyError")]


def test_an_encoder_that_fails_on_every_text_is_an_outage(pipeline, monkeypatch):
    with monkeypatch.context() as broken:
        failing(broken, score_features, "observe", lambda *_: True)
        pipeline.send(saying("waiting", "One.", "Two."))
        assert scored(pipeline, "waiting") == []
    pipeline.drain()
    assert (scored(pipeline, "waiting"), letters(pipeline, "waiting")) == (["e0", "e1"], [])


def test_a_pooled_test_that_fails_costs_no_score(pipeline, monkeypatch):
    monkeypatch.setattr(Pool, "add", lambda _, sample: sample.time.year == 2001)
    failing(monkeypatch, Pool, "test", lambda _: True)
    events = [event | {"model": "m"} for event in traffic("pooled", 203)]
    events[201]["time"] = "2001-01-01T00:00:00Z"
    pipeline.send(events)
    assert len(scored(pipeline, "pooled")) == 203
    assert letters(pipeline, "pooled") == [("e201", "the pooled test of its model failed: KeyError")]


def test_an_event_whose_release_cannot_be_found_is_scored_all_the_same(pipeline, monkeypatch):
    failing(monkeypatch, ReleaseTracker, "take", lambda _, seen, *__: seen.event_id == "e1")
    pipeline.send(saying("unplaced", "One.", "Two.", "Three."))
    assert scored(pipeline, "unplaced") == ["e0", "e1", "e2"]
    assert letters(pipeline, "unplaced") == [("e1", "the search for its release failed: KeyError")]


def test_a_drift_test_that_fails_costs_no_score_and_finds_the_drift_once_it_works(pipeline, monkeypatch):
    events = traffic("unexplained", 320, swap_at=220)
    with monkeypatch.context() as broken:
        failing(broken, explain, "response_changes", lambda *_: True)
        pipeline.send(events[:270])
    assert len(scored(pipeline, "unexplained")) == 270
    assert {reason for _, reason in letters(pipeline, "unexplained")} == {"the drift test failed: KeyError"}
    pipeline.send(events[270:])
    assert pipeline.findings("alert", "unexplained")[0]["state"] == "opened"


def test_scoring_goes_on_without_an_event_that_it_fails_on_also_after_the_live_state_is_lost(pipeline, monkeypatch):
    failing(monkeypatch, scorer, "assess", lambda event, *_: event.agent_id == "tripped" and event.id in ("e0", "e30"))
    events = traffic("tripped", 60)
    spared = [event | {"agent_id": "spared"} for event in events if event["id"] not in ("e0", "e30")]
    pipeline.send(events[:50] + spared[:48])
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    pipeline.send(events[50:] + spared[48:])
    readings = "SELECT id, score FROM interactions WHERE agent_id = '{}' AND score IS NOT NULL ORDER BY seq"
    assert pipeline.rows(readings.format("tripped")) == pipeline.rows(readings.format("spared"))
    assert letters(pipeline, "tripped") == [(each, "the score stage failed: KeyError") for each in ("e0", "e30")]
    assert pipeline.problems() == []


def test_the_index_of_tool_calls_and_the_check_of_results_each_fail_alone(pipeline, monkeypatch):
    checked = []
    failing(monkeypatch, call_index, "terms_of", lambda tool, *_: tool == "unindexed")
    failing(
        monkeypatch,
        ConversationChecks,
        "check_and_observe",
        lambda _, call: checked.append(call.tool) or call.tool == "odd",
    )
    pipeline.send([tool_call(tool, tool, {}, "ok", agent="caller") for tool in ("odd", "unindexed", "plain")])
    assert letters(pipeline, "caller") == [
        ("odd", "the check of tool results failed: KeyError"),
        ("unindexed", "the index of tool calls failed: KeyError"),
    ]
    assert checked == ["odd", "unindexed", "plain"]
    assert pipeline.rows("SELECT DISTINCT id FROM call_rows WHERE agent_id = 'caller' ORDER BY id") == [
        ("odd",),
        ("plain",),
    ]


@pytest.mark.parametrize("table", ["texts", "event_rows"])
def test_a_record_that_cannot_be_written_gets_a_stand_in_and_the_ledger_verifies(pipeline, monkeypatch, table):
    def holds_it(_, inserts):
        return any(name == table and any(row[4] == f"bad in {table}" for row in rows) for name, _, rows in inserts)

    failing(monkeypatch, ClickHouse, "insert_all", holds_it)
    insert_step = ClickHouse.insert_all
    monkeypatch.setattr(ClickHouse, "insert_all", lambda own, *steps: [insert_step(own, step) for step in steps])
    name = f"unwritten in {table}"
    pipeline.send([tool_call(each, "look", {}, "ok", agent=name) for each in ("before", f"bad in {table}", "after")])
    assert pipeline.rows(f"SELECT id FROM interactions WHERE agent_id = '{name}' ORDER BY seq") == [
        ("before",),
        ("after",),
    ]
    assert letters(pipeline, name) == [(table, "the seal stage failed: KeyError")]
    assert pipeline.value(f"SELECT count() FROM rejected WHERE input LIKE '%bad in {table}%'") == 1
    assert pipeline.problems() == []


def test_a_finding_that_the_guard_fails_on_keeps_no_other_from_holding_nor_the_state_from_being_rebuilt(
    pipeline, monkeypatch
):
    failing(monkeypatch, guard.GuardStage, "apply", lambda _, _chain, _offset, record, _status: record.id == "bad")
    orders = [Quarantine.now(Agent("default", name), id=name, operator="o", reason="r") for name in ("bad", "good")]
    pipeline.decide(*orders)
    assert letters(pipeline, "bad") == [("bad", "the guard stage failed: KeyError")]
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    assert pipeline.resolve("good").quarantine
    assert "dead_letter" in [each.kind for each in pipeline.store.incidents.of(FLEET)]
