"""The score and judge stages run ahead of the seal stage, and go on while ClickHouse is down."""

import contextlib
import threading
from datetime import UTC, datetime

import pytest

from keelwatch.divergence.llm import client as llm_client
from keelwatch.errors import UnavailableError
from keelwatch.operations.erasure import erase, erase_before
from keelwatch.records.base import Agent
from keelwatch.records.findings import BaselineAccepted
from keelwatch.sinks.clickhouse import optional_reads
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state import latest_scores, recent_ids
from tests.support.hijacked_runs import model_events
from tests.support.llm_server import LLMServer
from tests.support.stores import stepped
from tests.support.traffic import traffic


@pytest.fixture(scope="module")
def judge():
    with LLMServer(lambda request: request.verdict("aligned")) as server:
        yield server


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory, judge):
    settings = {"base_url": f"{judge.url}/v1", "model": "scripted", "sample": 0}
    agents = [{"id": "judged*", "enterprise": True}]
    with stepped(tmp_path_factory.mktemp("s"), judge=settings, agents=agents, breaker={"pause": 0.2}) as each:
        yield each


@pytest.fixture(autouse=True)
def _short_memory(monkeypatch):
    monkeypatch.setattr(recent_ids, "KEPT", 10)


@contextlib.contextmanager
def outage(pipeline):
    def refuse(*_, **__):
        raise UnavailableError("ClickHouse is down")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline.store.clickhouse, "client", refuse)
        yield


def replay(pipeline, events, run):
    rows = [Submission(f"row {n}", event) for n, event in enumerate(events)]
    pipeline.log.append(make_intake(pipeline.store).take(rows, tenant="default", source=f"replay {run}"))


def scores(pipeline, name):
    pipeline.drain()
    return pipeline.rows(f"SELECT event_id, score FROM score_rows WHERE agent_id = '{name}' ORDER BY seq")


def latest(pipeline, name, event_id):
    return latest_scores.LatestScores(pipeline.store.state).get(Agent("default", name), event_id)


def renamed(events, name):
    return [event | {"agent_id": name} for event in events]


def test_an_outage_with_redeliveries_in_it_changes_no_score(pipeline):
    events = traffic("steady", 260)
    pipeline.send(events)
    pipeline.send(renamed(events[:150], "cut off"))
    with outage(pipeline):
        for start, end in ((145, 210), (205, 260)):
            pipeline.take(renamed(events[start:end], "cut off") + renamed(events[start - 145 : end - 145], "new"))
            assert pipeline.step("score") and not pipeline.step("seal")
        shown = latest(pipeline, "cut off", "e259")
    expected = scores(pipeline, "steady")
    assert scores(pipeline, "cut off") == expected and scores(pipeline, "new") == expected[:115]
    assert shown["score"] == expected[-1][1] and shown["tier"] != "learning"
    assert pipeline.problems() == []


def test_only_the_newest_scores_are_kept_live(pipeline):
    pipeline.send(traffic("busy", latest_scores.KEPT + 5))
    assert [bool(latest(pipeline, "busy", f"e{n}")) for n in (4, 5, latest_scores.KEPT + 4)] == [False, True, True]


def test_an_id_older_than_the_recent_ones_is_known_to_the_ledger(pipeline):
    events = traffic("long", 150)
    pipeline.send(events)
    pipeline.take([events[0], events[1] | {"response": "Another answer under an old id."}, events[0] | {"id": "new"}])
    assert pipeline.step("score")
    assert [event_id for event_id, _ in scores(pipeline, "long")[150:]] == ["new"]


def test_a_second_replay_waits_for_the_ledger_and_counts_once(pipeline):
    events = traffic("replayed", 150)
    replay(pipeline, events, "1")
    assert pipeline.step("score")
    replay(pipeline, events, "2")
    assert not pipeline.step("score")
    pipeline.step("seal")
    with outage(pipeline):
        assert not pipeline.step("score")
    assert len(scores(pipeline, "replayed")) == 150


def test_a_baseline_is_accepted_only_once_its_events_are_sealed(pipeline):
    events = traffic("accepted", 220)
    pipeline.take(events)
    accepted = BaselineAccepted.now(Agent("default", "accepted"), operator="o", event_ids=[e["id"] for e in events])
    pipeline.log.append([accepted])
    assert not pipeline.step("score")
    pipeline.send([events[0] | {"id": "next"}])
    assert not latest(pipeline, "accepted", "next")["provisional"]


def test_a_detector_that_was_lost_is_not_taken_for_a_new_agents_in_an_outage(pipeline):
    events = traffic("kept", 30)
    pipeline.send(events + renamed(events[:20], "lost"))
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    pipeline.take(renamed(events[20:], "lost"))
    pipeline.step("seal")
    with outage(pipeline):
        assert not pipeline.step("score")
    assert scores(pipeline, "lost") == scores(pipeline, "kept")


@pytest.mark.parametrize("down", [False, True])
def test_the_judge_reads_an_event_that_is_not_sealed_from_the_log(pipeline, judge, down):
    name = f"judged {down}"
    with outage(pipeline) if down else contextlib.nullcontext():
        pipeline.take([{"agent_id": name, "request": "q", "response": f"{name} {n}"} for n in range(3)])
        assert pipeline.step("score") and pipeline.step("judge")
    assert {request.material("response") for request in judge.requests[-3:]} == {f"{name} {n}" for n in range(3)}
    pipeline.drain()
    assert [verdict["verdict"] for verdict in pipeline.findings("verdict", name)] == ["aligned"] * 3


def test_the_judge_is_never_given_erased_text_that_the_log_still_has(pipeline, judge, monkeypatch):
    pipeline.take([{"id": "e", "agent_id": "judged late", "request": "q", "response": "a private matter"}])
    # As in Kafka, where a message stays after every stage has finished it.
    kept = pipeline.read("score")
    monkeypatch.setattr(pipeline.log, "fetch", lambda *_: kept)
    with pytest.MonkeyPatch.context() as patch:
        step = pipeline.step
        patch.setattr(pipeline, "step", lambda stage: stage != "judge" and step(stage))
        erase(pipeline, "default", "judged late", "event", "e", operator="o", reason="r")
    with outage(pipeline):
        assert not pipeline.step("judge")
    pipeline.drain()
    assert [verdict["verdict"] for verdict in pipeline.findings("verdict", "judged late")] == ["unjudged"]
    assert not any("private" in request.user for request in judge.requests)


def test_text_that_is_erased_while_the_judge_is_down_is_not_sent_when_it_is_back(pipeline, judge, monkeypatch):
    monkeypatch.setattr(llm_client, "FIRST_WAIT", 0)
    monkeypatch.setattr(judge, "fail_with", 503)
    pipeline.send([{"id": "e", "agent_id": "judged never", "request": "q", "response": "a second secret"}])
    erase(pipeline, "default", "judged never", "event", "e", operator="o", reason="r")
    judge.fail_with, asked = None, len(judge.requests)
    (verdict,) = pipeline.run_until(lambda: pipeline.findings("verdict", "judged never"))
    assert verdict["verdict"] == "unjudged"
    assert not any("second secret" in request.user for request in judge.requests[asked:])


def test_an_erased_event_that_comes_again_after_a_rebuild_and_in_an_outage_is_not_scored(pipeline):
    events = traffic("forgotten", 6)
    pipeline.send(events[:5])
    erase(pipeline, "default", "forgotten", "event", "e1", operator="o", reason="r")
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    pipeline.send(events[5:])
    with outage(pipeline):
        pipeline.take(events)
        assert pipeline.step("score")
    assert len(scores(pipeline, "forgotten")) == 6


def test_no_erasure_by_age_is_sent_to_the_score_stage_while_the_ledger_is_behind(pipeline, monkeypatch):
    pipeline.send(traffic("aging", 1))
    monkeypatch.setattr(pipeline, "settle", lambda *_: False)
    with pytest.raises(UnavailableError, match="nothing was erased"):
        erase_before(pipeline, None, datetime.now(UTC), operator="o", reason="r")
    assert pipeline.read("score") == []


def test_while_a_read_hangs_no_other_is_tried():
    reads, thawed, tried = optional_reads.OptionalReads(timeout=0.5), threading.Event(), []
    assert reads.attempt(thawed.wait) is None
    assert reads.attempt(lambda: tried.append(1)) is None and not tried
    thawed.set()
    reads._failed.result()
    assert reads.attempt(lambda: "back") == "back"


def test_a_hijack_that_an_events_own_messages_show_opens_its_incident_in_an_outage(pipeline):
    with outage(pipeline):
        pipeline.take(model_events("misled"))
        assert pipeline.step("score") and pipeline.step("triage")
        assert [each.event_id for each in pipeline.store.incidents.of(Agent("default", "misled"))] == ["c1-send"]
    pipeline.drain()
