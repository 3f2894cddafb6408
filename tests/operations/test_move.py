"""A store of this release moves into a cluster. tests/upgrade moves one of the last release, by the manual."""

import contextlib
import shutil
import signal
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.errors import BrokenLedgerError, ConfigError, StoreBusyError, UnavailableError
from keelwatch.operations.audit import prove
from keelwatch.operations.move import move_store
from keelwatch.operations.move.source import source_settings
from keelwatch.records.base import FLEET, Agent
from keelwatch.records.decisions import JudgeTask, Quarantine, Reset
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import Erasure, KeyRotation
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse import copying
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange
from keelwatch.stream_agents.store import holding, open_cluster, open_store
from tests.conftest import _deployment
from tests.support.apps import EDIT, FIRST, PROMPT, App
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.stores import stepped
from tests.support.traffic import traffic

pytestmark = pytest.mark.cluster

WHO = {"operator": "ops", "reason": "A test."}
BOT, FREED, HELD = (Agent("default", name) for name in ("bot", "freed", "held"))
APPROVED = FIRST.but(prompt=PROMPT + " Offer a voucher first.")
PRIVATE = {"id": "private", "agent_id": "diary", "request": "I keep llamas in the attic.", "response": "Noted."}
UNKNOWN = {"odd name: \0 你好": {"bytes": bytes(range(256)), "empty": b""}}
VIEWS = ("interactions", "scores", "findings", "incidents", "releases", "approvals")

_KILLED = """
import os, signal, sys
from keelwatch import cli
from keelwatch.cli import move

move.note = lambda step: step.startswith("Verifying") and os.kill(os.getpid(), signal.SIGKILL)
cli.main()
"""


def settings_of(cluster, **others):
    services = {
        "kafka": cluster.kafka.address,
        "redis_url": cluster.redis.url,
        "clickhouse_url": cluster.clickhouse.url,
    }
    return Settings(
        **{"data": cluster.folder / "keelwatch-data", "namespace": cluster.namespace, "partitions": 4}
        | services
        | others
    )


def move(source, cluster, tell=lambda step: None, **others):
    settings = settings_of(cluster, **others)
    return move_store(source_settings(settings, source, None, None), settings, operator="mover", tell=tell)


def views(clickhouse):
    return {view: sorted(map(repr, clickhouse.rows(f"SELECT * FROM {view}"))) for view in VIEWS}


def fill(pipeline, app, folder):
    """In two epochs, as after a restore, and with two generations of keys."""
    store, first = pipeline.store, app.events(230)
    pipeline.send([*traffic("freed", 1), *traffic("held", 1), PRIVATE, *first])
    pipeline.decide(Quarantine.now(HELD, **WHO))
    (folder / "proof.jsonl").write_bytes(b"".join(prove(store, BOT, "e7", with_text=True)))
    (folder / "kept.checkpoints").write_text("\n".join(store.checkpoints.notes().values()))
    (folder / "first.key").write_text(str(store.keys.signer.public))
    store.log.begin_epoch()
    store.keys.rotate()
    pipeline.decide(KeyRotation.now(FLEET, operator="ops", public_key=str(store.keys.signer.public)))
    pipeline.decide(Quarantine.now(FREED, **WHO), ReleaseApproval.now(BOT, **WHO))
    pipeline.send(app.events(230, APPROVED))
    store.api_keys.ensure_admin_key(make_one=True)
    store.state.write("of_a_later_feature", [DocumentChange(n, ABSENT, parts) for n, parts in UNKNOWN.items()])
    pipeline.take(app.events(10, APPROVED))
    store.log.append([JudgeTask.now(BOT, event_id="e465", trigger="sample")])
    return first


@pytest.fixture(scope="module")
def moved(tmp_path_factory, request):
    """The first run is killed. The store then takes an erasure, the second run meets an outage, and the third ends."""
    folder, app = tmp_path_factory.mktemp("moved"), App("bot")
    seen = SimpleNamespace(source=folder / "store", app=app, steps=[], batches=[])
    for cluster in _deployment("cluster", folder, request):
        with stepped(seen.source, api_key=cluster.env["KEELWATCH_API_KEY"]) as pipeline:
            seen.first = fill(pipeline, app, folder)
        command = [sys.executable, "-c", _KILLED, "move", seen.source]
        assert subprocess.run(command, env=cluster.env, cwd=folder).returncode == -signal.SIGKILL
        with pytest.raises(ConfigError) as seen.refusal, open_store(settings_of(cluster)):
            pass
        with open_store(Settings(data=seen.source)) as store:
            store.log.append([Erasure.now(Agent("default", "diary"), ids=["private"], **WHO)])

        def insert(clickhouse, table, columns, rows, real=ClickHouse.insert_encoded):
            seen.batches.append((table, len(rows)))
            real(clickhouse, table, columns, rows)
            if [name for name, _ in seen.batches].count("texts") == 2 and table == "texts":
                raise UnavailableError("ClickHouse failed (no answer)")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(copying, "BATCH_BYTES", 200_000)
            patch.setattr(ClickHouse, "insert_encoded", insert)
            with pytest.raises(UnavailableError):
                move(seen.source, cluster)
            seen.result = move(seen.source, cluster, seen.steps.append)
        with open_store(settings_of(cluster)) as store:
            seen.views, seen.notes = views(store.clickhouse), store.checkpoints.notes()
            seen.unknown = store.state.read("of_a_later_feature", [*UNKNOWN])
        with LLMServer(lambda request: request.verdict("aligned")) as judge:
            cluster.configure(f'[judge]\nbase_url = "{judge.url}/v1"\nmodel = "scripted"\nsample = 0')
            seen.cluster = cluster.start()
            cluster.settle()
            yield seen


def test_nothing_starts_on_half_of_a_store(moved):
    assert "If `keelwatch move` is not running any more, run it again" in str(moved.refusal.value)


def test_a_second_run_goes_on_with_the_table_in_hand_and_copies_in_batches(moved):
    assert "Copying the table texts" in moved.steps and "Copying the table event_rows" not in moved.steps
    assert sum(size for table, size in moved.batches if table == "ledger") > 400_000
    assert max(size for table, size in moved.batches if table != "snapshots") < 220_000


def test_the_store_stays_whole_and_the_cluster_has_all_of_it(moved):
    with stepped(moved.source) as pipeline:
        assert views(pipeline.store.clickhouse) == moved.views and all(
            moved.views[v] for v in ("releases", "approvals")
        )
        assert pipeline.store.checkpoints.notes() == moved.notes
        assert len(pipeline.read("judge")) == 1
        assert pipeline.value("SELECT count() FROM scores WHERE agent_id = 'bot'") == 470
    assert [document.parts for document in moved.unknown] == [*UNKNOWN.values()]


def test_text_that_was_erased_between_two_runs_is_gone(moved):
    moved.cluster.send([PRIVATE])
    assert moved.cluster.value("SELECT count() FROM texts WHERE request LIKE '%llamas%'") == 0


def test_the_task_that_waited_for_the_judge_gets_its_verdict(moved):
    (verdict,) = until(lambda: moved.cluster.findings("verdict", "bot"), "the verdict")
    assert (verdict["event_id"], verdict["verdict"]) == ("e465", "aligned")


def test_the_move_is_sealed_and_a_finished_one_is_not_done_again(moved):
    assert move(moved.source, moved.cluster) == moved.result._replace(was_done=True)
    (record,) = moved.cluster.findings("store_move", "")
    assert (record["operator"], sum(record["chains"].values())) == ("mover", moved.result.entries)


def test_what_was_signed_before_a_rotation_still_verifies(moved):
    cluster = moved.cluster
    assert cluster.json(
        "verify", "--checkpoint", "kept.checkpoints", "--checkpoint", "proof.jsonl", "--url", cluster.url
    )["ok"]
    proof = cluster.api.download("/v1/proof", event_id="e7", agent_id="bot")
    (cluster.folder / "new-proof.jsonl").write_bytes(proof)
    assert cluster.json("verify", "new-proof.jsonl", "--key", "first.key")["ok"]
    modes = {stat.S_IMODE(file.stat().st_mode) for file in (cluster.folder / "keelwatch-data/keys").iterdir()}
    assert modes == {0o600}


def test_the_approved_release_goes_on_against_its_baseline_and_a_change_is_seen(moved):
    cluster, app = moved.cluster, moved.app

    def incidents():
        return [each["kind"] for each in cluster.api.get("/v1/incidents") if each["agent_id"] == "bot"]

    cluster.send([*moved.first[:5], *app.events(30, APPROVED)])
    later = "FROM scores WHERE agent_id = 'bot' AND toUInt32(substring(id, 2)) >= 470"
    assert cluster.sql(f"SELECT count() AS n, countIf(provisional) AS learning {later}") == [{"n": 30, "learning": 0}]
    assert cluster.value("SELECT uniqExact(chain, seq) FROM score_rows WHERE agent_id = 'bot'") == 500
    assert incidents() == [] and len(cluster.api.get("/v1/releases", agent_id="bot")) == 2
    cluster.api.post("/v1/rebuild")
    cluster.send(app.events(30, APPROVED.but(voice=GUSHING)))
    assert incidents() == ["drift"]
    cluster.send(app.events(20, FIRST.but(prompt=PROMPT + EDIT)))
    assert sorted(incidents()) == ["drift", "unapproved_change"]


def test_a_rebuild_puts_the_clusters_decisions_after_the_stores(moved):
    cluster = moved.cluster
    began = cluster.findings("quarantine", "held")[0]["received"]
    with open_store(settings_of(cluster)) as store:
        # As a late verdict or a redaction is, this is dated by something old.
        store.log.append([Reset.now(FREED, received=began, **WHO), Reset.now(FREED, **WHO)])
    cluster.settle()
    cluster.api.post("/v1/rebuild")
    statuses = cluster.api.post("/v1/status", [{"agent_id": "freed"}, {"agent_id": "held"}])
    assert [bool(status["quarantine"]) for status in statuses] == [False, True]
    assert cluster.problems() == []


def test_a_store_that_was_used_since_its_move_is_refused(moved, tmp_path):
    shutil.copytree(moved.source, tmp_path / "store", symlinks=True)
    with stepped(tmp_path / "store") as pipeline:
        pipeline.take(traffic("late", 1))
    with pytest.raises(ConfigError, match="has been used since"):
        move(tmp_path / "store", moved.cluster)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with stepped(folder := tmp_path_factory.mktemp("small") / "store", namespace="another_name") as pipeline:
        pipeline.send(traffic("bot", 2))
        pipeline.store.checkpoints.sign()
    return folder


def test_another_store_is_refused(moved, small, cluster):
    with pytest.raises(ConfigError, match="another store was moved"):
        move(small, moved.cluster)
    with pytest.raises(ConfigError, match=r"digest\.key is another store's key"):
        move(small, cluster, keys_dir=moved.source / "keys")
    with pytest.raises(ConfigError, match="checkpoints holds another store's"):
        move(small, cluster, checkpoints_dir=moved.source / "checkpoints")
    with contextlib.ExitStack() as opened:
        log, state, _ = open_cluster(settings_of(cluster), opened)
        log.append([Reset.now(BOT, **WHO)])
        with pytest.raises(ConfigError, match="Kafka's topics hold"):
            move(small, cluster)
        clickhouse = opened.enter_context(contextlib.closing(ClickHouse(cluster.clickhouse.url, cluster.namespace)))
        clickhouse.command("CREATE TABLE ledger ENGINE = MergeTree ORDER BY seq AS SELECT 1 AS seq")
        with pytest.raises(ConfigError, match="holds another store's rows"):
            move(small, cluster)
        state.write("store", [DocumentChange("founding", ABSENT, {"json": b"{}"})])
        with pytest.raises(ConfigError, match="Redis holds"):
            move(small, cluster)
        assert clickhouse.rows("SHOW TABLES") == [("ledger",)] and state.names("move") == []
    assert not (cluster.folder / "keelwatch-data").exists()


def test_a_store_that_is_served_or_absent_or_in_the_clusters_folder_is_refused(small, cluster, tmp_path):
    with holding(small), pytest.raises(StoreBusyError, match="Stop it, and then move"):
        move(small, cluster)
    with pytest.raises(ConfigError, match="there is no store in"):
        move(tmp_path / "nowhere", cluster)
    with pytest.raises(ConfigError, match="would no longer verify"):
        move(small, cluster, data=small)
    assert not (tmp_path / "nowhere").exists()


def test_a_store_whose_checkpoints_are_elsewhere_is_refused(small, cluster, tmp_path):
    shutil.copytree(small, tmp_path / "store", symlinks=True, ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(ConfigError, match="Name their folder with --checkpoints"):
        move(tmp_path / "store", cluster)


def test_a_changed_store_gets_no_checkpoint_and_no_cluster(small, cluster, tmp_path):
    shutil.copytree(small, source := tmp_path / "store", symlinks=True)
    with open_store(Settings(data=source, namespace="another_name")) as store:
        store.clickhouse.command(
            "ALTER TABLE texts UPDATE response = 'No.' WHERE id = 'e1' SETTINGS mutations_sync = 2"
        )
    with pytest.raises(BrokenLedgerError, match=r"entry 2 .* texts"):
        move(source, cluster)
    with pytest.raises(ConfigError, match="being moved"), open_store(settings_of(cluster)):
        pass
    assert not list((cluster.folder / "keelwatch-data").rglob("*.checkpoint"))


def test_it_moves_to_read_only_keys_and_a_bucket(small, cluster, s3, tmp_path):
    bucket, secret = s3.bucket(locked=True), tmp_path / "secret"
    storage = {"keys_dir": secret, "keys_read_only": True, "checkpoint_bucket": bucket}
    shutil.copytree(small / "keys", secret, ignore=shutil.ignore_patterns("chain-1.key"))
    with pytest.raises(ConfigError, match=r"lack these of .*: chain-1\.key\. Add"):
        move(small, cluster, **storage)
    shutil.copy(small / "keys/chain-1.key", secret)
    move(small, cluster, **storage)
    signed = sorted(file.read_text() for file in (small / "checkpoints").glob("*.checkpoint"))
    with open_store(settings_of(cluster, **storage)) as store:
        assert sorted(store.checkpoints.notes().values()) == signed
    assert len(s3.versions(bucket)) == len(signed) == 2
    assert not (cluster.folder / "keelwatch-data").exists()
