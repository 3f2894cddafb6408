import contextlib
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from keelwatch.errors import UnavailableError
from tests.chaos import suite
from tests.support.data import ROOT
from tests.support.deployments import Deployment, healthy
from tests.support.needs import missing
from tests.support.processes import until
from tests.support.services import ClickHouse, Redis, ThreeBrokers
from tests.support.traffic import traffic

pytestmark = pytest.mark.no_forks

SEED = 0


@pytest.fixture(scope="module")
def events():
    return suite.fleet_traffic(agents=8, each=400, seed=SEED)


@pytest.fixture(scope="module")
def expected(events, tmp_path_factory):
    alerts, scores = suite.undisturbed(tmp_path_factory.mktemp("undisturbed"), events)
    assert len({alert["agent_id"] for alert in alerts if alert["kind"] == "drift"}) == 4
    return alerts, scores


@pytest.fixture
def breakable(kafka, tmp_path, tmp_path_factory):
    """A cluster whose Redis and ClickHouse no other test uses."""
    own = [Redis(tmp_path_factory.mktemp("redis")), ClickHouse(tmp_path_factory.mktemp("clickhouse"), stand_in=True)]
    try:
        with Deployment(tmp_path, [kafka, *own]) as deployment:
            yield deployment
    finally:
        for service in own:
            service.process.kill()


def test_the_embedded_runtime_keeps_its_word_through_every_fault(embedded, events, expected):
    suite.Run(embedded, events, expected, SEED).through(suite.plan(suite.ON_BOTH, len(suite.ON_BOTH), SEED))
    assert "Traceback" not in embedded.logs()


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_cluster_keeps_its_word_through_every_fault(breakable, events, expected):
    faults = suite.plan(suite.ON_A_CLUSTER, len(suite.ON_A_CLUSTER), SEED)
    assert suite.freeze_and_kill_clickhouse in faults[-6:], "its scores must come after the agents' baselines"
    suite.Run(breakable, events, expected, SEED).through(faults)
    assert not [event for event in events[:50] if event["request"] in breakable.logs()]


@pytest.mark.cluster
def test_a_cluster_keeps_its_word_while_one_of_three_brokers_is_lost(redis, clickhouse, events, expected, tmp_path):
    with (
        contextlib.closing(ThreeBrokers(tmp_path)) as kafka,
        Deployment(tmp_path, [kafka, redis, clickhouse]) as deployment,
    ):
        suite.Run(deployment, events[:800], expected, SEED).through([suite.lose_a_broker])
    clickhouse.drop(deployment.namespace)


def test_the_suite_fails_when_an_acknowledgement_comes_before_the_write(embedded, events, expected, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent("""
            import time
            from keelwatch.stream_agents.runtime.embedded import runner

            in_order = runner.run_batch

            def acknowledging_first(stage, batch, log, interrupted):
                if stage.name == "seal" and "agent-" in repr(batch):
                    for last in {message.topic: message for message in batch}.values():
                        log.acknowledge(stage.name, last)
                    # Widens the window, so that one kill is sure to fall into it.
                    time.sleep(0.7)
                return in_order(stage, batch, log, interrupted)

            runner.run_batch = acknowledging_first
        """)
    )
    embedded.env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    run = suite.Run(embedded, events[:800], expected, SEED)
    run.timeout = 20
    with pytest.raises(AssertionError, match="after kill_a_process"):
        run.through([suite.kill_a_process])


@pytest.mark.cluster
def test_a_worker_that_stops_making_progress_fails_its_health_check_and_exits(breakable):
    shutil.copy(Path(__file__).with_name("hanging.py"), breakable.folder / "sitecustomize.py")
    paths = os.pathsep.join([str(breakable.folder), str(ROOT)])
    breakable.env |= {"KEELWATCH_STALL_TIMEOUT": "8", "PYTHONPATH": paths}
    (worker,) = breakable.start().workers
    breakable.send(traffic("a", 2))
    breakable.api.post("/v1/events", traffic("hangs", 2))
    worker.wait_for(lambda: not healthy(worker.port), "its health check to fail")
    until(lambda: not worker.running, "the worker to exit")
    assert worker.popen.returncode == 2
    assert "the seal stage made no progress for 8 s" in worker.output


def test_a_disk_that_is_really_full_refuses_events_and_loses_none(embedded):
    (disk := embedded.folder / "keelwatch-data").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], capture_output=True).returncode:
        missing("mounting a small disk needs root on Linux")
    try:
        embedded.start().api.post("/v1/events", traffic("before", 300))
        with (disk / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError, match="No space"):
            while True:
                ballast.write(os.urandom(4096))
        with pytest.raises(UnavailableError, match="full"):
            embedded.api.post("/v1/events", traffic("during", 9_000))
        (disk / "ballast").unlink()
        suite.retrying(lambda: embedded.send(traffic("after", 5)), "the server to take events again")
        assert embedded.sql("SELECT agent_id, count(score) AS n FROM interactions GROUP BY 1 ORDER BY 1") == [
            {"agent_id": "after", "n": 5},
            {"agent_id": "before", "n": 300},
        ]
        assert embedded.problems() == []
    finally:
        embedded.server.kill()
        subprocess.run(["umount", disk], check=True)
