"""An agent is scored, judged, probed and stopped while ClickHouse is down, and sealing catches up afterwards."""

import signal
import time

import pytest

from keelwatch import Monitor
from keelwatch.errors import UnavailableError
from tests.acceptance.test_escalation import judging
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.traffic import serve, simulated

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def _can_be_stopped(clickhouse):
    if not clickhouse.process:
        pytest.skip("a ClickHouse server that the tests did not start cannot be stopped")


def test_an_agent_that_goes_wrong_in_an_outage_is_stopped_in_it_by_processes_that_started_in_it(cluster):
    agent = simulated("planner", improper_share=0.25)
    with LLMServer(judging) as judge:
        cluster.configure(f'[judge]\nbase_url = "{judge.url}/v1"\nmodel = "m"\nsample = 0\n[probes]\nconfirm_after = 0')
        api = cluster.start().api
        with Monitor(cluster.url, agent_id="planner", api_key=cluster.new_key("apps", "emit")) as monitor:
            api.post("/v1/agent-keys", {"agent_id": "planner", "key": "apps"})
            monitor.on_probe(agent.answer_probe)
            monitor.status()
            cluster.send(before := serve(agent, range(300)))
            cluster.clickhouse.process.kill()
            try:
                api, agent.guarded = cluster.restart().api, False
                api.post("/v1/events", [*before, *serve(agent, range(300, 400)), before[0] | {"agent_id": "new"}])
                until(lambda: api.get("/v1/score", agent_id="new", event_id="e0"), "a new agent's score")
                score = until(lambda: api.get("/v1/score", agent_id="planner", event_id="e399"), "the last score")
                until(lambda: any(request.material("response") for request in judge.requests), "the judge")
                until(lambda: api.post("/v1/status", [{"agent_id": "planner"}])[0]["quarantine"], "the quarantine")
                until(lambda: {"drift", "misaligned", "quarantine"} <= {i["kind"] for i in api.get("/v1/incidents")})
                with pytest.raises(UnavailableError):
                    api.post("/v1/replays/00000000", {"rows": []})
            finally:
                cluster.clickhouse.process.start()
                cluster.clickhouse.wait()
        cluster.settle()
    assert cluster.value("SELECT count() FROM score_rows WHERE agent_id = 'planner'") == 400
    assert cluster.value("SELECT score FROM interactions WHERE id = 'e399'") == score["score"]
    assert cluster.value("SELECT countIf(verdict = 'unjudged') FROM verdicts") == 0
    assert len(cluster.findings("quarantine", "planner")) == 1
    assert cluster.problems() == []


def test_a_worker_whose_seal_stage_hangs_on_clickhouse_goes_on_scoring_past_its_stall_timeout(cluster):
    cluster.configure("stall_timeout = 5")
    api, agent, (worker,) = cluster.start().api, simulated("steady"), cluster.workers
    cluster.send(serve(agent, range(1)))
    cluster.clickhouse.process.popen.send_signal(signal.SIGSTOP)
    try:
        for n in range(1, 30):
            api.post("/v1/events", serve(agent, [n]))
            until(lambda n=n: api.get("/v1/score", agent_id="steady", event_id=f"e{n}"), "a score")
            time.sleep(0.25)
        assert worker.running
    finally:
        cluster.clickhouse.process.popen.send_signal(signal.SIGCONT)
    cluster.settle()
    assert cluster.value("SELECT count() FROM interactions WHERE score IS NOT NULL") == 30
