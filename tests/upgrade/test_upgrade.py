"""What the last release stored is whole under this code, once an operator has followed the manual.

That upgrades either runtime under traffic, or moves the embedded store straight into a cluster.
"""

import json
import shutil
from typing import NamedTuple

import pytest

from keelwatch import Monitor
from keelwatch.errors import ConfigError
from tests.conftest import _deployment
from tests.support.deployments import Deployment
from tests.support.processes import until
from tests.upgrade import live_app, release, story
from tests.upgrade.guide import Operator

EMBEDDED, CLUSTER, MOVED = "embedded", *(pytest.param(way, marks=pytest.mark.cluster) for way in ("cluster", "moved"))
in_place = pytest.mark.parametrize("way", [EMBEDDED, CLUSTER])


class Upgraded(NamedTuple):
    deployment: Deployment
    left: story.Left


class Followed(NamedTuple):
    upgraded: Upgraded
    operator: Operator
    app: live_app.LiveApp | None = None


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp("release"))


def upgrade(deployment, released, title, last_stop):
    operator = Operator(deployment, released)
    release.install(released, deployment)
    left = story.use(deployment)
    operator.instead[last_stop] = lambda: story.stop_halfway(deployment, left)
    app = live_app.LiveApp(deployment, left.app_key)
    try:
        until(lambda: counted(deployment, "live") > len(live_app.BASELINE), "the release to hear from the app")
        operator.follow("upgrading", title, after_each=app.await_turn)
        app.finish()
    finally:
        app.process.kill()
    deployment.settle()
    return Followed(Upgraded(deployment, left), operator, app)


@pytest.fixture(scope="module")
def followed_embedded(released, tmp_path_factory, request):
    for deployment in _deployment("embedded", tmp_path_factory.mktemp("embedded"), request):
        yield upgrade(deployment, released, "An embedded store", "systemctl stop keelwatch")


@pytest.fixture(scope="module")
def followed_cluster(released, tmp_path_factory, request):
    for deployment in _deployment("cluster", tmp_path_factory.mktemp("cluster"), request):
        yield upgrade(deployment, released, "A cluster", "systemctl stop keelwatch-worker")
        deployment.clickhouse.drop(f"{deployment.namespace}_back")


@pytest.fixture(scope="module")
def followed_moved(followed_embedded, tmp_path_factory, request):
    """From the copy that the upgrade made: the release's own store, with records that wait in its log."""
    (old, left), folder = followed_embedded.upgraded, tmp_path_factory.mktemp("moved")
    shutil.copytree(old.folder / "keelwatch-data.0.1.0", folder / "keelwatch-data", symlinks=True)
    for file in old.folder.glob("*.jsonl"):
        shutil.copy(file, folder)
    for deployment in _deployment("cluster", folder, request):
        (operator := Operator(deployment, None)).follow("moving", "Moving a store into a cluster")
        deployment.settle()
        yield Followed(Upgraded(deployment, left), operator)


@pytest.fixture(params=[EMBEDDED, CLUSTER, MOVED])
def way(request):
    return request.param


@pytest.fixture
def followed(way, request):
    return request.getfixturevalue(f"followed_{way}")


@pytest.fixture
def upgraded(followed):
    return followed.upgraded


def counted(deployment, agent_id):
    return deployment.value(f"SELECT count() FROM interactions WHERE agent_id = '{agent_id}'")


def scores(deployment, agent_id, events):
    rows = deployment.sql(f"SELECT id, score, provisional FROM scores WHERE agent_id = '{agent_id}'")
    by_id = {row["id"]: row for row in rows}
    assert len(by_id) == len(rows) and not any(by_id[event["id"]]["provisional"] for event in events)
    return [by_id[event["id"]]["score"] for event in events]


def assert_scored_as_by_the_release(deployment, events):
    expected = scores(deployment, "twin", events)
    assert len(set(expected)) > 1
    assert scores(deployment, "steady", events) == pytest.approx(expected, abs=1e-3)


def assert_rows_are_kept(deployment, left):
    for view, rows in story.views(deployment).items():
        assert left.views[view] and [row for row in left.views[view] if row not in rows] == []


def quarantined_by(deployment, agent_id):
    (status,) = deployment.api.post("/v1/status", [{"agent_id": agent_id}])
    return status["quarantine"] and status["quarantine"]["agent_id"]


def test_its_text_can_be_searched(upgraded):
    def found(phrase):
        return [event["id"] for event in upgraded.deployment.api.post("/v1/search", {"phrase": phrase})["events"]]

    assert (found("BOOK IT."), found("ord-48213"), found("Quillfeather")) == (["child"], ["call"], [])


@in_place
def test_each_event_of_an_app_that_kept_running_is_scored_once(followed):
    deployment, sent = followed.upgraded.deployment, live_app.BASELINE + followed.app.emitted
    rows = deployment.sql("SELECT id, agent_id, request, response FROM interactions WHERE agent_id = 'live'")
    assert sorted(rows, key=lambda row: int(row["id"][1:])) == sent
    assert deployment.value("SELECT uniqExact(chain, seq) FROM score_rows WHERE agent_id = 'live'") == len(sent)
    assert None not in scores(deployment, "live", followed.app.emitted)


@in_place
def test_that_app_was_stopped_on_every_turn(followed):
    assert set(followed.app.turns) == {"stopped"}


def test_no_incident_comes_of_it(upgraded):
    deployment, left = upgraded
    assert story.views(deployment)["incidents"] == left.views["incidents"]


def test_every_row_is_still_there(upgraded):
    deployment, left = upgraded
    assert_rows_are_kept(deployment, left)
    texts = deployment.sql("SELECT id, agent_id, request, response FROM interactions WHERE agent_id = 'drifting'")
    assert sorted(texts, key=lambda row: int(row["id"][1:])) == story.DRIFTING
    (call,) = deployment.api.post("/v1/recall", {"query": "ORD-48213"})["calls"]
    assert call["id"] == story.CALL["id"]


def test_old_events_are_productions_and_no_release_is_claimed_for_them(upgraded):
    deployment = upgraded.deployment
    labels = deployment.sql(
        "SELECT DISTINCT version, environment, step, release FROM scores WHERE agent_id = 'drifting'"
    )
    assert labels == [{"version": None, "environment": "production", "step": None, "release": None}]
    assert deployment.sql("SELECT DISTINCT environment FROM incidents") == [{"environment": "production"}]


def test_old_events_are_not_taken_for_calls_without_a_fault(upgraded):
    deployment = upgraded.deployment
    found = deployment.sql("SELECT DISTINCT faults, faults_checked, seconds FROM scores WHERE agent_id = 'drifting'")
    assert found == [{"faults": [], "faults_checked": False, "seconds": None}]
    assert deployment.api.get("/v1/report", agent_id="drifting")["agents"][0]["model_calls"] is None


def test_staging_is_kept_out_of_the_old_rollups(upgraded):
    deployment = upgraded.deployment
    (before,) = deployment.api.get("/v1/report", agent_id="drifting")["agents"]
    deployment.send([story.DRIFTING[0] | {"id": "staged", "environment": "staging"}])
    (after,) = deployment.api.get("/v1/report", agent_id="drifting")["agents"]
    # The last digits of a mean depend on the order in which the engine reads its parts.
    before["score"] = pytest.approx(before["score"])
    assert after == before | {"events_outside_production": 1, "releases": after["releases"], "mark": after["mark"]}
    counts = "groupBitmapMerge(seqs) AS production, groupBitmapMerge(other_seqs) AS others"
    assert deployment.sql(f"SELECT {counts} FROM event_rollups WHERE agent_id = 'drifting'") == [
        {"production": len(story.DRIFTING), "others": 1}
    ]


def test_the_records_that_waited_are_sealed_and_scored(upgraded, way):
    deployment = upgraded.deployment
    assert_scored_as_by_the_release(deployment, story.SEALED + story.WAITING)
    if way == "cluster":
        query = "SELECT response FROM interactions WHERE agent_id = 'kafka-bot' AND tier = 'learning'"
        assert until(lambda: deployment.sql(query)) == [{"response": story.PUBLIC["response"]}]


def test_old_ids_count_once_and_the_baseline_goes_on_scoring(upgraded):
    deployment = upgraded.deployment
    deployment.send([*story.SCORED[:5], *story.SCORED[-5:], *story.SEALED, *story.WAITING, *story.LATER])
    assert deployment.value("SELECT count() FROM interactions WHERE agent_id = 'steady'") == len(story.STEADY)
    assert_scored_as_by_the_release(deployment, story.LATER)
    report = {agent["agent_id"]: agent for agent in deployment.api.get("/v1/report")["agents"]}
    assert (report["steady"]["events"], report["steady"]["state"]) == (len(story.STEADY), "steady")


def test_the_open_incident_stays_open_and_can_be_acted_on(upgraded):
    deployment, left = upgraded
    (before,) = (row for row in left.views["incidents"] if row["kind"] == "drift")
    (now,) = (incident for incident in deployment.api.get("/v1/incidents") if incident["kind"] == "drift")
    assert (now["id"], now["agent_id"]) == (before["id"], "drifting")
    state = "SELECT state FROM incidents WHERE kind = 'drift'"
    assert deployment.value(state) == "open"
    deployment.api.post(f"/v1/incidents/{now['id']}/acknowledge", {})
    deployment.settle()
    assert deployment.value(state) == "acknowledged"


def test_the_quarantine_holds(upgraded):
    found = [quarantined_by(upgraded.deployment, agent_id) for agent_id in ("planner", "booker", "steady")]
    assert found == ["planner", "planner", None]


def test_erased_text_does_not_come_back(upgraded):
    deployment = upgraded.deployment
    deployment.send([story.ERASED])
    assert deployment.sql("SELECT request FROM interactions WHERE id = 'private'") == [{"request": None}]
    assert story.SECRET.encode() not in deployment.api.download("/v1/export", text="true")


def test_a_revoked_key_stays_revoked(upgraded):
    deployment, left = upgraded
    with pytest.raises(ConfigError):
        deployment.client(left.revoked_key).get("/v1/report")


@in_place
def test_the_spool_is_delivered_with_the_apps_old_key(upgraded):
    deployment, left = upgraded
    query = "SELECT request, response FROM interactions WHERE agent_id = 'spooler' ORDER BY seq"
    assert deployment.sql(query) == []
    with Monitor(deployment.url, api_key=left.app_key, spool_dir=deployment.folder / "spool") as monitor:
        assert monitor.flush(60)
    deployment.settle()
    assert [(row["request"], row["response"]) for row in deployment.sql(query)] == story.SPOOLED


def test_old_files_verify(upgraded):
    deployment, left = upgraded
    assert deployment.api.get("/v1/public-key")["key"] == left.public_key
    export, proof, audit = (
        deployment.json("verify", f"{name}.jsonl", "--key", left.public_key) for name in ("export", "proof", "audit")
    )
    assert export["entries"] == left.entries
    assert sorted(record["kind"] for record in proof["proven"]) == ["interaction", "lineage", "score"]
    assert "ORD-48213" in json.dumps(audit)
    assert proof["releases"] == audit["releases"] == []


def test_the_ledger_verifies_and_extends_the_old_export(upgraded):
    deployment, left = upgraded
    result = deployment.json("verify", "--checkpoint", "export.jsonl", "--url", deployment.url)
    assert result["ok"] and result["entries"] > left.entries


def test_lost_live_state_is_rebuilt_from_the_old_entries(upgraded):
    deployment, left = upgraded
    deployment.api.post("/v1/rebuild")
    assert quarantined_by(deployment, "booker") == "planner"
    assert deployment.client(left.app_key).post("/v1/events", [story.CHILD])["accepted"] == 1


@pytest.mark.parametrize("way", [EMBEDDED])
def test_the_backup_is_restored_whole(upgraded, embedded):
    deployment, left = upgraded
    embedded.run("restore", deployment.folder / "backup.zip", "--data", "keelwatch-data")
    embedded.start().send(story.SCORED[-5:] + story.SEALED)
    assert_rows_are_kept(embedded, left)
    assert_scored_as_by_the_release(embedded, story.SEALED)
    assert quarantined_by(embedded, "booker") == "planner"
    assert embedded.problems() == []


@in_place
def test_the_operator_can_go_back(followed, way):
    """Last, since it leaves the release running."""
    deployment, left = followed.upgraded
    followed.operator.follow("upgrading", {"embedded": "From an embedded store", "cluster": "From a cluster"}[way])
    deployment.send(story.STEADY[215:])
    assert "step" not in {column["name"] for column in deployment.sql("DESCRIBE scores")}
    assert_rows_are_kept(deployment, left)
    # The story stops a cluster with SEALED unscored, which the guide's wait for the workers spares an operator.
    assert_scored_as_by_the_release(deployment, story.SEALED * (way == "embedded") + story.WAITING + story.LATER)
    assert quarantined_by(deployment, "booker") == "planner"
    assert counted(deployment, "live") > len(live_app.BASELINE)
