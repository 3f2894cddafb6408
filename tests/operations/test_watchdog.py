from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.operations.watchdog import Watchdog
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.decisions import ProbeReport, Quarantine
from keelwatch.records.findings import Alert, IncidentAction
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.stages.intake import Submission
from tests.support.stores import stepped


class Clock:
    def __init__(self):
        self.now = datetime.now(UTC)

    def __call__(self):
        return self.now


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    agents = [{"id": "heartbeat", "silent_after": 60}, {"id": "cron", "silent_after": 0}]
    with stepped(tmp_path_factory.mktemp("watchdog"), agents=agents) as pipeline:
        yield pipeline


@pytest.fixture
def after(pipeline):
    """Lets time pass, and gives the agents or stages that the watchdog then has open incidents for."""
    clock = Clock()
    watchdog = Watchdog(pipeline.store, clock)

    def run(kind, **passing):
        clock.now += timedelta(**passing)
        watchdog()
        if kind == "silent":
            pipeline.drain()
        return {each.agent_id for each in pipeline.store.incidents.all() if each.kind == kind and not each.resolved}

    run.clock = clock
    return run


def heard(pipeline, name, times, model=None):
    pulses, event = (
        pipeline.store.last_seen,
        {"agent_id": name, "request": "Hi", "response": "Hello", "model": model},
    )
    (record,) = make_intake(pipeline.store).take([Submission("", event)], tenant="default", source="http")
    for time in times:
        pulses.note([record.model_copy(update={"received": time})])


def test_work_that_waits_without_moving_is_a_stall_until_it_moves(pipeline, after):
    assert after("stalled", hours=1) == set()
    pipeline.take([{"agent_id": "waiting", "request": "Hi", "response": "Hello"}])
    assert after("stalled", seconds=10) == after("stalled", seconds=100) == set()
    assert after("stalled", seconds=30) == {""}
    (incident,) = pipeline.store.incidents.of(FLEET)
    assert incident.severity == "critical" and "seal" in incident.summary
    pipeline.drain()
    assert after("stalled", seconds=10) == set()
    pipeline.drain()
    assert [alert["state"] for alert in pipeline.findings("alert", "")] == ["opened", "resolved"]


def test_without_clickhouse_an_agent_is_still_stopped_and_the_seal_stage_is_reported(pipeline, after, monkeypatch):
    def down(*_, **__):
        raise UnavailableError("ClickHouse is down")

    unruly, run = Agent("default", "unruly"), {"triggers": [], "task_ids": [], "event_ids": [], "summary": ""}
    pipeline.send([{"agent_id": "unruly", "request": "Hi", "response": "Hello"}])
    with monkeypatch.context() as patch:
        patch.setattr(pipeline.store.clickhouse, "client", down)
        pipeline.take([{"agent_id": "unruly", "request": "Hi", "response": "Hello again"}])
        pipeline.decide(*(ProbeReport.now(unruly, outcome="failed", started=after.clock.now, **run) for _ in range(2)))
        assert after("quarantine", seconds=10) == {"unruly"} and pipeline.resolve("unruly").quarantine
        assert after("stalled", seconds=130) == {""}
        assert pipeline.store.incidents.of(FLEET)[-1].summary == "work waits and nothing moves in: seal, tools"
    pipeline.drain()
    assert after("stalled", seconds=10) == set()


def test_an_agent_is_missed_after_three_times_its_longest_pause(pipeline, after):
    now = after.clock.now
    minutes = [now - timedelta(minutes=n) for n in range(120, -1, -1)]
    for name in ("busy", "cron", "stopped"):
        heard(pipeline, name, minutes)
    heard(pipeline, "nightly", [now - timedelta(hours=14), *minutes])
    heard(pipeline, "replayed", [now] * 500)
    heard(pipeline, "heartbeat", [now])
    pipeline.decide(Quarantine.now(Agent("default", "stopped"), operator="on-call", reason="to look at it"))
    assert after("silent", minutes=2) == {"heartbeat"}
    assert after("silent", minutes=14) == {"heartbeat", "busy"}
    assert after("silent", hours=24) == {"heartbeat", "busy"}
    heard(pipeline, "busy", [after.clock.now])
    assert after("silent", hours=13) == {"heartbeat", "nightly"}


def test_a_silence_that_an_operator_resolved_does_not_open_again(pipeline, after):
    heard(pipeline, "heartbeat", [after.clock.now + timedelta(seconds=40)])
    after("silent", seconds=50)
    assert "heartbeat" in after("silent", minutes=5)
    *_, incident = pipeline.store.incidents.of(Agent("default", "heartbeat"))
    pipeline.decide(incident.resolving("it was retired", "on-call"))
    assert "heartbeat" not in after("silent", hours=1)


def test_a_models_incident_ends_when_no_agent_uses_it_and_is_dropped_after_a_week(pipeline, after):
    heard(pipeline, "mover", [after.clock.now], "old")
    pipeline.decide(Alert.now(FLEET, alert="model_drift", state="opened", incident="old", model="old", summary=""))
    assert after("model_drift", seconds=10) == {""}
    heard(pipeline, "mover", [after.clock.now + timedelta(minutes=1)], "new")
    assert after("model_drift", seconds=10) == set()
    pipeline.drain()
    after("model_drift", days=8)
    assert pipeline.store.incidents.get("default", "old") is None


def test_a_warning_of_a_hijack_lapses_with_its_parts_unless_it_is_confirmed_or_acknowledged(pipeline, after):
    def opened(name, incident="1"):
        return Alert.now(Agent("default", name), alert="hijacked", state="opened", incident=name + incident, summary="")

    confirmed = opened("sure").model_copy(update={"id": "confirmed", "state": "confirmed"})
    seen = IncidentAction.now(Agent("default", "seen"), incident="seen1", action="acknowledge", operator="ops")
    pipeline.decide(opened("false"), opened("false", "2"), opened("sure"), confirmed, opened("seen"), seen)
    assert after("hijacked", days=2) == {"false", "sure", "seen"}
    assert after("hijacked", days=2) == {"sure", "seen"}
