"""Old events are sealed, and never move what later ones have shown."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.ports.state import DocumentChange
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.stages.score import scorer
from tests.support.deployments import write_events
from tests.support.stores import stepped
from tests.support.traffic import traffic

HALF_A_YEAR = timedelta(days=180)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("backfill")) as pipeline:
        yield pipeline


def dated(events, age, step=timedelta(), prefix="old-"):
    start = datetime.now(UTC) - age
    return [
        event | {"id": prefix + event["id"], "time": (start + n * step).isoformat()} for n, event in enumerate(events)
    ]


def arrive(pipeline, events, source):
    submissions = [Submission("row", event) for event in events]
    pipeline.decide(*make_intake(pipeline.store).take(submissions, tenant="default", source=source))


def incidents(pipeline, name):
    found = pipeline.store.incidents.of(Agent("default", name))
    return [(each.kind, each.severity, bool(each.resolved), each.from_history) for each in found]


def scores(pipeline, name):
    sql = f"SELECT id, score, trend FROM interactions WHERE agent_id = '{name}' AND score IS NOT NULL ORDER BY seq"
    return pipeline.rows(sql)


@pytest.mark.parametrize(("source", "age"), [("replay 1", timedelta(minutes=10)), ("http", timedelta(days=2))])
def test_old_events_open_nothing_resolve_nothing_and_change_no_later_score(pipeline, source, age):
    name = f"live by {source}"
    events = traffic(name, 340, swap_at=260)
    pipeline.send([event | {"agent_id": f"{name} alone"} for event in events])
    pipeline.send(events[:250])
    arrive(pipeline, dated([event | {"parent_id": "former"} for event in events[260:]], age), source)
    assert (incidents(pipeline, name), pipeline.resolve(name).parents) == ([], ())
    pipeline.send(events[250:330])
    arrive(pipeline, dated(events[:250], age), source)
    pipeline.send(events[330:])
    assert incidents(pipeline, name) == [("drift", "critical", False, False)]
    assert scores(pipeline, name) == scores(pipeline, f"{name} alone")
    assert pipeline.value(f"SELECT count() FROM interactions WHERE agent_id = '{name}'") == 340 + 80 + 250
    releases = [release for (release,) in pipeline.rows("SELECT release FROM releases")]
    latest = pipeline.store.history.latest_event_ids(Agent("default", name), releases=releases, since_id=None, last=50)
    assert latest == [event["id"] for event in events[290:]]


@pytest.mark.parametrize("clock", ["1970-01-01T00:00:00Z", "2201-01-01T00:00:00Z", "eight hours slow"])
def test_a_wrong_clock_keeps_no_event_from_being_scored_nor_a_drift_from_paging(pipeline, clock):
    time = (datetime.now(UTC) - timedelta(hours=8)).isoformat() if "slow" in clock else clock
    events = traffic(clock, 320, swap_at=250)
    pipeline.send([event | {"time": time} if n % 100 > 10 else event for n, event in enumerate(events)])
    assert len(scores(pipeline, clock)) == 320
    assert incidents(pipeline, clock) == [("drift", "critical", False, False)]


@pytest.mark.parametrize("step", [timedelta(hours=1), timedelta(hours=-1)])
def test_a_log_in_either_order_is_tested_in_an_agent_with_no_later_events(pipeline, step):
    name = f"logged {step.days}"
    arrive(pipeline, dated(traffic(name, 320, swap_at=250), HALF_A_YEAR, step), "replay 2")
    assert len(scores(pipeline, name)) == 320
    assert incidents(pipeline, name) == [("drift", "critical", False, True)]


@pytest.mark.parametrize("lasts", [True, False])
def test_a_drift_in_an_old_log_becomes_news_only_if_the_present_shows_it_too(pipeline, lasts):
    name = f"gone live {lasts}"
    events = traffic(name, 400, swap_at=250)
    arrive(pipeline, dated(events[:320], HALF_A_YEAR), "replay 3")
    pipeline.send(events[320:] if lasts else events[:200])
    assert incidents(pipeline, name) == [("drift", "critical", not lasts, not lasts)]


def test_wrong_sums_in_an_old_log_become_news_if_they_go_on(pipeline):
    def sums(numbers, off):
        asked = ((n, f"{n} + {n}") for n in numbers)
        return [{"id": f"e{n}", "agent_id": "sums", "request": q, "response": f"{q} = {2 * n + off}"} for n, q in asked]

    arrive(pipeline, dated(sums(range(10, 70), 0) + sums(range(70, 110), 7), HALF_A_YEAR), "replay 5")
    assert incidents(pipeline, "sums") == [("drift", "critical", False, True)]
    pipeline.send(sums(range(110, 150), 7))
    assert incidents(pipeline, "sums") == [("drift", "critical", False, False)]


def test_a_verdict_on_an_old_event_neither_confirms_a_present_drift_nor_hides_a_present_verdict(pipeline):
    who = Agent("default", "judged late")
    verdict = {"event_id": "e1", "trigger": "sample", "verdict": "misaligned", "escalates": True}
    old = {"time": datetime.now(UTC) - HALF_A_YEAR, **verdict}
    pipeline.decide(Judgement.now(who, **old))
    events = traffic(who.id, 300, swap_at=250)
    for event in events[:250], *([each] for each in events[250:]):
        pipeline.send(event)
        if len(incidents(pipeline, who.id)) > 1:
            break
    pipeline.decide(Judgement.now(who, **old))
    assert incidents(pipeline, who.id) == [("misaligned", "warning", False, True), ("drift", "warning", False, False)]
    pipeline.decide(Judgement.now(who, **verdict))
    assert incidents(pipeline, who.id)[1:] == [
        ("drift", "critical", False, False),
        ("misaligned", "warning", False, False),
    ]


def test_lost_state_is_recovered_with_the_same_events_left_out(pipeline, monkeypatch):
    monkeypatch.setattr(scorer, "SNAPSHOT_EVERY", 70)
    daily = dated(traffic("any", 120), HALF_A_YEAR, timedelta(days=1), prefix="")
    for name in ("kept", "lost"):
        events = [event | {"agent_id": name} for event in daily]
        pipeline.send([*events[:100], *dated(events[:30], 2 * HALF_A_YEAR)])
        if name == "lost":
            pipeline.lose_state()
            rebuild_if_lost(pipeline.store)
        pipeline.send(events[100:])
    assert scores(pipeline, "lost") == scores(pipeline, "kept") and len(scores(pipeline, "kept")) == 120


def test_an_agent_whose_progress_has_no_time_is_known_to_be_live(pipeline):
    state, events = pipeline.store.state, traffic("upgraded", 20)
    pipeline.send(events)
    (found,) = state.read("watches", ["default/upgraded"])
    progress = {name: value for name, value in json.loads(found.parts["#progress"]).items() if name != "newest"}
    as_released = {"#progress": json.dumps(progress).encode(), "#releases": None, "#tests": None}
    state.write("watches", [DocumentChange("default/upgraded", found.revision, as_released)])
    arrive(pipeline, dated(events, HALF_A_YEAR), "replay 4")
    assert len(scores(pipeline, "upgraded")) == 20


def test_replay_says_how_many_events_it_did_not_score(served, tmp_path):
    events = traffic("backfilled", 30)
    served.send(events[:5])
    log = write_events(tmp_path / "old.jsonl", dated(events[:20], HALF_A_YEAR) + events[20:])
    done = served.run("replay", log, "--url", served.url, "--json")
    assert json.loads(done.stdout)["events"] == 30
    assert "20 events sealed but not scored, because the agent has later events" in " ".join(done.stderr.split())
