import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from keelwatch.cli.doctor import doctor as command
from keelwatch.cli.doctor.checks import run_together
from keelwatch.cli.doctor.services import service_checks
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.notes import Checkpoint, Signer
from keelwatch.settings import BucketSettings, Settings
from keelwatch.sinks.checkpoint_bucket import CheckpointBucket
from tests.support.deployments import ADMIN_KEY, Deployment
from tests.support.llm_server import LLMServer
from tests.support.processes import clean_env
from tests.support.services import PASSWORD

SECRET = "a-secret-that-must-not-show"
# Runs the command as if only the plain install were there.
PLAIN = """
import sys
absent = "chdb faust pydantic_settings rich numpy mcp gplearn sentence_transformers redis openai"
sys.modules.update(dict.fromkeys(absent.split()))
from keelwatch.cli import main
main()
"""


def outcomes(done):
    assert not any(secret in done.stdout + done.stderr for secret in (SECRET, PASSWORD, ADMIN_KEY))
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    assert all(check["advice"] for check in report["checks"] if check["status"] == "failed")
    return {check["name"]: f"{check['status']}: {check['detail']}" for check in report["checks"]}


def doctor(deployment, *options, status, **env):
    # With no model in the cache the checks of the encoders end at once.
    env = {"HF_HOME": str(deployment.folder / "hub"), "HF_HUB_CACHE": str(deployment.folder / "hub")} | env
    return outcomes(deployment.run("doctor", "--json", *options, status=status, **env))


def plain(folder, *options, **env):
    words = [sys.executable, "-c", PLAIN, "doctor", *options]
    return subprocess.run(words, capture_output=True, text=True, cwd=folder, env=clean_env(**env), timeout=120)


def address(bound):
    return f"127.0.0.1:{bound.getsockname()[1]}"


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def closed():
    """An address that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield address(reserved)


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_a_judge_that_answers_prose_fails(embedded):
    with LLMServer("It looks fine to me.") as model:
        embedded.configure(f'judge = {{base_url = "{model.endpoint().base_url}", model = "m"}}')
        found = outcomes(embedded.run("doctor", "--json", status=1))
    assert found["judge"].startswith("failed")
    assert "holds no JSON verdict" in found["judge"]


def test_a_sound_setup_passes_and_nothing_is_made_or_sent(embedded, silent):
    with LLMServer(lambda request: request.verdict("aligned") if request.material("response") else "OK") as model:
        embedded.configure(f"""
            judge = {{base_url = "{model.endpoint().base_url}", model = "judge-1", api_key = "{SECRET}"}}
            agents = [{{id = "bot", endpoint = {{base_url = "{model.endpoint().base_url}", model = "bot-1"}}}}]
            receivers = [{{name = "chat", kind = "slack", url = "http://{address(silent)}/{SECRET}"}}]
        """)
        before = files(embedded.folder)
        found = outcomes(embedded.run("doctor", "--json"))
    for name in ("claims", "gates", "extra server", "identity", "encoder", "judge", "agent bot", "receiver chat"):
        assert found[name].startswith("ok"), found
    assert found["store"] == "skipped: none yet in keelwatch-data"
    assert sorted(request.body["model"] for request in model.requests) == ["bot-1", "judge-1"]
    assert files(embedded.folder) == before
    with silent.accept()[0] as connection:
        assert connection.recv(1) == b""


def test_each_broken_service_is_named_with_its_cause_and_no_secret(embedded, closed):
    with LLMServer() as model:
        model.fail_with = 401
        embedded.configure(f"""
            url = "http://user:{SECRET}@{closed}"
            kafka = "{closed}"
            redis_url = "redis://:{SECRET}@{closed}/0"
            clickhouse_url = "http://user:{SECRET}@{closed}"
            checkpoint_webhook = "http://{closed}/{SECRET}"
            judge = {{base_url = "{model.endpoint().base_url}", model = "m", api_key = "{SECRET}"}}
            agents = [{{id = "bot", template = "nosuch", endpoint = {{base_url = "http://{closed}", model = "m"}}}}]
            receivers = [
                {{name = "pager", kind = "pagerduty", url = "http://{closed}", secret = "{SECRET}"}},
                {{name = "chat", kind = "slack", url_env = "KEELWATCH_TEST_UNSET"}},
            ]
        """)
        found = doctor(embedded, status=1)
    causes = {
        "identity": "nosuch",
        "url": "no answer",
        "kafka": "is down",
        "redis": "is down",
        "clickhouse": "does not answer",
        "judge": "HTTP 401",
        "agent bot": "connection failed",
        "receiver pager": "Connection refused",
        "receiver chat": "is not set",
        "checkpoint webhook": "Connection refused",
    }
    assert {name for name, outcome in found.items() if outcome.startswith("failed")} == causes.keys()
    assert all(cause in found[name] for name, cause in causes.items()), found
    assert found["encoder"] == "warning: its model is not downloaded yet"
    assert not (embedded.folder / "hub").exists()


def test_bad_settings_are_a_failed_check(tmp_path):
    (tmp_path / "keelwatch.toml").write_text(f'api_kye = "{SECRET}"')
    result = CliRunner().invoke(command, ["--config", str(tmp_path / "keelwatch.toml")])
    assert result.exit_code == 1 and "api_kye" in result.output and SECRET not in result.output


def test_a_store_is_checked_through_its_server_or_on_disk(embedded):
    embedded.start()
    found = doctor(embedded, status=0, KEELWATCH_URL=embedded.url, KEELWATCH_API_KEY=embedded.new_key("r", "read"))
    assert embedded.url in found["store"] and found["url"].endswith("takes the key") and found["keys"].startswith("ok")
    wrong = plain(embedded.folder, "--json", KEELWATCH_URL=embedded.url, KEELWATCH_API_KEY=SECRET)
    assert outcomes(wrong)["url"].endswith("does not take the key")

    embedded.server.stop()
    store = embedded.folder / "keelwatch-data"
    (store / "live" / "state.db").write_bytes(b"damaged " * 1000)
    shutil.rmtree(store / "keys")
    before = files(store)
    found = doctor(embedded, status=1)
    assert "state.db: file is not a database" in found["store"] and "is missing" in found["keys"]
    assert files(store) == before


@pytest.mark.cluster
def test_a_cluster_is_checked_without_being_set_up(tmp_path, kafka, redis, clickhouse):
    cluster = Deployment(tmp_path, (kafka, redis, clickhouse))
    found = doctor(cluster, status=0)
    assert all(found[name].startswith("ok") for name in ("kafka", "redis", "clickhouse")), found

    found = doctor(
        cluster,
        status=1,
        KEELWATCH_URL=cluster.kafka_url,
        KEELWATCH_REPLICATION="3",
        KEELWATCH_REDIS_URL=redis.url.replace(PASSWORD, SECRET),
        KEELWATCH_CLICKHOUSE_URL=clickhouse.url.replace("@", f"{SECRET}@"),
    )
    assert "has no topic" in found["url"] and "replication is 3" in found["kafka"]
    assert "refused the password" in found["redis"] and "refused the user" in found["clickhouse"]


def test_the_plain_install_checks_itself_and_says_what_it_lacks(tmp_path):
    done = plain(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert 'pip install ".[server]"' in done.stdout and "a false one is refuted" in done.stdout


def test_a_service_that_never_answers_fails_at_the_deadline(tmp_path, silent):
    done = plain(tmp_path, "--json", "--seconds", "1", KEELWATCH_URL=f"http://{address(silent)}")
    assert outcomes(done)["url"] == "failed: no answer in 1 s"


def test_the_checkpoint_bucket_is_read_and_is_held_to_versions_locks_and_this_stores_keys(s3, tmp_path):
    def outcome(bucket):
        checks = service_checks(Settings(checkpoint_bucket=bucket, keys_dir=tmp_path))
        status, detail, advice = dict(run_together(checks, 60))["checkpoint bucket"]
        assert PASSWORD not in detail and SECRET not in detail
        return f"{status}: {detail} {advice}"

    assert re.match("warning: .*Turn on versioning", outcome(s3.bucket()))
    assert re.match("warning: .*Turn on Object Lock", outcome(s3.bucket(versioned=True)))
    bucket, keys = s3.bucket(locked=True), Keys(tmp_path, create=True)
    assert re.match("failed: .*SignatureDoesNotMatch", outcome(bucket | {"secret_access_key": SECRET}))
    storage = CheckpointBucket(BucketSettings(**bucket), "keelwatch")
    for size, signer, expected in ((1, keys.signer, "ok: "), (2, Signer(bytes(32)), "failed: .*another store's key")):
        storage.keep("events/x/0", Checkpoint("events/x/0", size, bytes(32)).signed_by(signer))
        assert re.match(expected, outcome(bucket))
    assert len(s3.versions(bucket)) == 2
