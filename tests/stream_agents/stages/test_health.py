import re
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.divergence.drift.direction import LOST_REFUSALS
from keelwatch.records.base import Agent
from keelwatch.records.decisions import CanaryReport
from keelwatch.records.findings import BaselineAccepted, Score
from keelwatch.stream_agents.stage import readable
from keelwatch.stream_agents.state.incident import Incident
from keelwatch.stream_agents.state.last_seen import HEARTBEAT
from tests.support.apps import BARE, FIRST, App
from tests.support.stores import stepped

FAILING = {"response": None, "model": None, "error": "RateLimitError (HTTP 429): a secret", "seconds": 30}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("health")) as pipeline:
        yield pipeline
        assert pipeline.findings("rejection") == []


def incidents(pipeline, app):
    return pipeline.store.incidents.of(Agent("default", app.name))


def test_an_outage_of_all_steps_is_one_warning_that_asks_for_no_probes_and_ends_by_itself(pipeline):
    app, steps = App("outage"), [BARE.but(step=name, model="atlas-2", seconds=1.5) for name in ("chat", "router")]
    pipeline.send(app.events(120, *steps))
    pipeline.take(app.events(60, *[step.but(**FAILING) for step in steps]))
    pipeline.step("score")
    assert pipeline.read("icm") == []
    *_, last = (record for _, record in readable(pipeline.read("triage"), (Score,)))
    assert (last.faults, last.seconds) == (("error",), 30)
    pipeline.drain()
    (outage,) = incidents(pipeline, app)
    assert (outage.kind, outage.severity, outage.resolved) == ("provider_outage", "warning", None)
    assert "secret" not in outage.model_dump_json()
    pipeline.send(app.events(50, steps[0]))
    assert [each.resolution for each in incidents(pipeline, app)] == ["model calls succeed again"]


def test_failures_that_last_become_a_drift_that_pages(pipeline):
    app = App("failing", every=timedelta(minutes=3))
    pipeline.send(app.events(60, BARE) + app.events(46, BARE.but(**FAILING)))
    outage, drift = incidents(pipeline, app)
    assert outage.resolved and (drift.kind, drift.severity) == ("drift", "critical")
    assert drift.changes == ("100% of model calls fail, was none",)


def test_failures_that_last_on_a_fleet_are_one_incident_of_the_served_model_that_ends_with_its_parts(pipeline):
    apps, served = [App(f"fleet-{n}", every=timedelta(minutes=3)) for n in range(3)], BARE.but(model="boreas-0801")
    pipeline.send([event for app in apps for event in app.events(60, served)])
    failed = pipeline.take([e for app in apps for e in app.events(45, BARE.but(**FAILING | {"model": "boreas"}))])
    pipeline.drain()
    (whole,) = pipeline.store.incidents.of(Agent("default", ""))
    assert (whole.kind, whole.model, whole.resolved) == ("model_drift", "boreas-0801", None)
    assert whole.summary == "3 of the 3 agents on boreas-0801 drift together: 100% of model calls fail, was none"
    pipeline.store.last_seen.note(each.model_copy(update={"received": each.received + HEARTBEAT}) for each in failed)
    assert len(pipeline.store.last_seen.on_model("default", "boreas-0801")) == 3
    for app, resolution in zip(apps, (None, None, "none of its agents has the fault any more"), strict=True):
        pipeline.send(app.events(10, served))
        assert pipeline.store.incidents.get("default", whole.id).resolution == resolution


def test_a_drift_stays_part_of_its_models_when_the_drift_test_sees_the_same_fault():
    about = {"tenant": "default", "severity": "critical", "summary": "", "opened": datetime.now(UTC), "model": "atlas"}
    whole = Incident(id="whole", agent_id="", kind="model_drift", direction={"cut": 1}, **about)
    part = Incident(id="part", agent_id="a", kind="drift", direction={"cut": 1, "length": -9}, **about)
    assert whole.accounts_for(part) and not whole.has_outlived_its_parts([part])
    for direction in ({"empty": 1}, {"cut": 1, LOST_REFUSALS: 3}):
        assert whole.has_outlived_its_parts([part.model_copy(update={"direction": direction})])


def test_a_fault_that_several_tests_see_is_one_incident_and_accepting_it_ends_it(pipeline):
    app, cut = App("cut"), FIRST.but(voice=GUSHING, metadata={"finish_reason": "length"})
    pipeline.send(app.events(220) + (events := app.events(90, cut)))
    (drift,) = incidents(pipeline, app)
    assert drift.severity == "critical" and drift.changes[0].endswith("of answers are cut short, was none")
    assert len(drift.changes) > 1 and all(change in drift.summary for change in drift.changes)
    ids = [event["id"] for event in events]
    pipeline.decide(BaselineAccepted.now(drift.agent, operator="on-call", release=drift.release, event_ids=ids))
    pipeline.send(app.events(30, cut))
    assert [each.resolution for each in incidents(pipeline, app)] == ["on-call accepted a new baseline"]


def test_the_page_gives_the_share_of_a_fault_as_later_answers_show_it(pipeline):
    app, filtered = App("filtered"), BARE.but(metadata={"finish_reason": "content_filter"})
    pipeline.send(app.events(150, BARE) + app.events(4, filtered))
    assert incidents(pipeline, app)[0].changes == ("100% of answers are filtered, was none",)
    pipeline.send([event for _ in range(8) for event in app.events(4, BARE) + app.events(1, filtered)])
    (drift,) = incidents(pipeline, app)
    assert drift.severity == "critical" and len(drift.changes) == 1
    assert re.match(r"[23]\d% of answers are filtered, was none\. No change", drift.summary)


def test_slowness_is_a_warning_that_nothing_confirms_and_in_a_planned_release_only_a_report(pipeline):
    slow, planned = (App(name, every=timedelta(minutes=1)) for name in ("slow", "planned"))
    usual = FIRST.but(version="1", seconds=1.3)
    pipeline.send(slow.events(80, usual) + slow.events(130, usual.but(seconds=4.1)))
    (drift,) = incidents(pipeline, slow)
    assert (drift.kind, drift.changes, drift.model) == ("drift", ("calls take 4.1 s, was 1.3 s",), None)
    assert not drift.is_confirmed_by(CanaryReport.model_construct(time=drift.opened, received=drift.opened))
    pipeline.send(planned.events(80, usual) + planned.events(205, usual.but(version="2", model="b-1", seconds=4.1)))
    assert incidents(pipeline, planned) == []
    assert pipeline.findings("release_report", planned.name)[-1]["changes"] == ["calls take 4.1 s, was 1.3 s"]
