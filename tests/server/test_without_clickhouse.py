"""What operators and apps can still do on a cluster whose ClickHouse hangs, or is down."""

import contextlib
import signal
import socket

import pytest

from keelwatch import Monitor
from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, CriticalDivergenceError
from tests.support import services
from tests.support.deployments import ADMIN_KEY, Deployment, healthy
from tests.support.processes import until
from tests.support.traffic import traffic

pytestmark = pytest.mark.cluster

MORE_THAN_THE_THREADS = 60


@pytest.fixture(scope="module")
def running(tmp_path_factory, kafka, redis):
    clickhouse = services.ClickHouse(tmp_path_factory.mktemp("clickhouse"), stand_in=True)
    try:
        with Deployment(tmp_path_factory.mktemp("cluster"), (kafka, redis, clickhouse)) as deployment:
            deployment.start().send([*traffic("boss", 2), *(e | {"parent_id": "boss"} for e in traffic("aide", 2))])
            yield deployment
    finally:
        clickhouse.process.kill()


@pytest.fixture(params=[signal.SIGSTOP, signal.SIGKILL], ids=["hangs", "is down"])
def cut_off(running, request):
    running.clickhouse.process.popen.send_signal(request.param)
    query = f"GET /v1/rejected HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n\r\n".encode()
    with contextlib.ExitStack() as readers:
        for _ in range(MORE_THAN_THE_THREADS):
            readers.enter_context(socket.create_connection(("127.0.0.1", running.port))).sendall(query)
        yield running
    running.clickhouse.process.popen.send_signal(signal.SIGCONT)


def test_agents_are_seen_stopped_and_reset(cut_off):
    remote = ("--url", cut_off.url)
    assert healthy(cut_off.port) and healthy(cut_off.workers[0].port)
    stopping = cut_off.run("quarantine", "boss", "--reason", "It lies.", *remote)
    assert "and with it aide" in stopping.stdout and "will be sealed" in stopping.stderr
    with Monitor(cut_off.url, agent_id="aide", api_key=ADMIN_KEY) as monitor, pytest.raises(CriticalDivergenceError):
        until(monitor.check, "the SDK to hear of the quarantine")
    # With no URL, the command opens the cluster by itself, as a server or a worker that starts now would.
    report = cut_off.run("report", "aide")
    assert "with its ancestor boss" in report.stdout and "ClickHouse does not answer" in report.stderr
    (incident,) = until(lambda: cut_off.api.get("/v1/incidents"), "the incident")
    assert cut_off.api.post(f"/v1/incidents/{incident['id']}/acknowledge")["status"] == "acknowledged"

    receipt = cut_off.api.post("/v1/approvals", {"agent_id": "boss", "release": 1})
    assert [(each["number"], each["status"]) for each in receipt["releases"]] == [(1, "approved")]

    key = cut_off.new_key(f"app {incident['id']}", "emit")
    with contextlib.closing(Api(cut_off.url, key)) as app:
        app.post("/v1/enrolment", {"agent_id": f"new {incident['id']}", "settings": {"tools": True}})
        with pytest.raises(ConfigError, match="is at work with other settings"):
            app.post("/v1/enrolment", {"agent_id": "boss", "settings": {"tools": True}})

    assert cut_off.api.post("/v1/reset", {"agent_id": "boss", "reason": "Mended."}) == {"quarantine": None}
    until(lambda: not cut_off.api.get("/v1/incidents"), "the incident to resolve")
