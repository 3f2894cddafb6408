"""What happens outside production moves none of production's figures, and the views say where each thing happened."""

from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.queries.overview import Activity, Overview
from keelwatch.queries.score_points import Onset, ScorePoints
from keelwatch.records.base import Agent
from keelwatch.records.findings import Alert
from keelwatch.records.releases import ReleaseApproval, ReleaseReport
from keelwatch.sinks.clickhouse.schema import changed_view, refill_derived_tables
from tests.support.releases import BOT, answer, release, seal
from tests.support.stores import stepped

SOON = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("store")) as pipeline:
        yield pipeline


def figures(store):
    overview, scores = Overview(store.clickhouse), ScorePoints(store.clickhouse, BOT)
    shown, reported = overview.activity(BOT.tenant, [BOT.id])[BOT.id], store.history.activity(*BOT)[BOT.id]
    return (
        (shown.events, shown.last_event, shown.scores),
        reported | {"events_outside_production": None},
        overview.latest(*BOT),
        overview.children(Agent("default", "boss")),
        scores.latest(10),
        scores.since(Onset("p1", SOON), margin=5, most=10, keep=()),
        scores.stretches(SOON, timedelta(days=2), count=2),
        store.history.latest_event_ids(BOT, releases=["r1", "r2"], since_id=None, last=10),
    )


def test_staging_moves_no_figure_of_production(pipeline):
    store, staging = pipeline.store, ScorePoints(pipeline.store.clickhouse, BOT, "staging")
    answer(pipeline, ["p1", "p2"], "r1", model="m1", version="v1", environment="Prod")
    before = figures(store)
    staged = {"score": 0.9, "provisional": True, "model": "m2", "parent_id": "boss", "dropped": 3}
    answer(pipeline, [f"s{n}" for n in range(250)], "r2", environment="Staging", **staged)
    assert before[0][::2] == (2, (0.1, 0.1))
    assert figures(store) == before
    refill_derived_tables(store.clickhouse)
    assert figures(store) == before
    around = staging.since(Onset("s0", SOON), until_id="s0", margin=1, most=10, keep=())
    assert [point.event_id for point in around] == ["s0", "s1"]
    assert [point.score for point in staging.latest(1)] == [0.9]


def test_an_agent_seen_only_in_staging_is_listed_with_its_events(pipeline):
    overview = Overview(pipeline.store.clickhouse)
    answer(pipeline, ["s1", "s2"], "r1", agent_id="new", environment="staging", model="m2")
    assert overview.latest("default").models["new"] == ""
    assert overview.activity("default", ["new"]) == {"new": Activity(events_outside_production=2)}
    reported = pipeline.store.history.activity("default", None)["new"]
    assert (reported["events"], reported["events_outside_production"], reported["last_event"]) == (0, 2, None)


def test_an_event_has_the_step_of_its_release_or_its_score_or_else_the_one_that_it_names(pipeline):
    answer(pipeline, ["named", "scored"], "r1", agent_id="steps", version="v1")
    unscored = {"agent_id": "steps", "id": "waiting", "request": "Hi.", "response": "Hm."}
    pipeline.take([unscored | {"step": "router", "environment": "QA"}])
    seal(pipeline, release(2, agent=Agent("default", "steps"), step="step 2", event_ids=["named"]))
    for view in ("scores", "interactions"):
        sql = f"SELECT id, version, environment, step, release FROM {view} WHERE agent_id = 'steps' ORDER BY id"
        assert pipeline.rows(sql) == [
            ("named", "v1", "production", "step 2", "r2"),
            ("scored", "v1", "production", "step 1", "r1"),
            ("waiting", None, "qa", "router", None),
        ]


def test_an_incident_says_where_it_happened_and_is_critical_only_in_production(pipeline):
    about = {"alert": "drift", "summary": "", "step": "chat", "version": "v2", "release": "r2", "cause": "Why."}
    for name, environment in (("here", None), ("there", "staging")):
        states = ("opened", "confirmed")
        seal(pipeline, *(Alert.now(BOT, incident=name, state=s, environment=environment, **about) for s in states))
    labels = "environment, step, version, release, cause"
    assert pipeline.rows(f"SELECT severity, {labels} FROM incidents ORDER BY id") == [
        ("critical", "production", "chat", "v2", "r2", "Why."),
        ("warning", "staging", "chat", "v2", "r2", "Why."),
    ]
    assert pipeline.rows(f"SELECT DISTINCT {labels} FROM alerts WHERE incident = 'there'") == [
        ("staging", "chat", "v2", "r2", "Why.")
    ]


def test_releases_approvals_and_reports_have_views(pipeline):
    agent = Agent("acme", "bot")
    approval = ReleaseApproval.now(agent, operator="ops", reason="Planned.", version="v2")
    approved = {"status": "approved", "approval": approval.id, "operator": "ops", "approved": approval.time}
    report = {"release": "r2", "predecessor": "r1", "outcome": "changed", "summary": "Longer.", "evidence": 9}
    records = [
        release(1, agent=agent, environment="staging"),
        release(2, 2, agent=agent, tools={"refund": ["d1"]}, **approved),
        release(2, 1, agent=agent, status="unapproved"),
        approval,
        *(ReleaseReport.now(agent, events=n, final=n == 200, **report) for n in (200, 40)),
    ]
    seal(pipeline, *records, *records)
    columns = "number, environment, status, operator, approved, tool_digests"
    assert pipeline.rows(f"SELECT {columns} FROM releases WHERE tenant = 'acme'") == [
        (1, "staging", "initial", None, None, {}),
        (2, "production", "approved", "ops", approval.time, {"refund": ["d1"]}),
    ]
    assert pipeline.rows("SELECT id, reason, version, release FROM approvals") == [
        (approval.id, "Planned.", "v2", None)
    ]
    assert pipeline.rows("SELECT release, events, is_final FROM release_reports") == [("r2", 200, True)]
    assert pipeline.rows("SELECT number FROM releases WHERE status = 'unapproved'") == []
    assert changed_view(pipeline.store.clickhouse) is None
