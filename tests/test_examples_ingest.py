"""Runs the examples of the ways in that need no SDK."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.deployments import ADMIN_KEY, Deployment
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.providers import TEXT, Provider
from tests.support.services import program

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("examples")) as deployment:
        yield deployment.start()


def run(deployment, *command, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = deployment.env | {"KEELWATCH_URL": deployment.url, "PATH": path, "NO_PROXY": "127.0.0.1"} | env
    done = subprocess.run(command, env=env, cwd=deployment.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def responses(deployment, agent):
    deployment.settle()
    rows = deployment.sql(f"SELECT response FROM interactions WHERE agent_id = '{agent}' ORDER BY seq")
    return [row["response"] for row in rows]


def test_the_curl_example_stores_its_events(server):
    program("curl")
    assert json.loads(run(server, "sh", EXAMPLES / "http_events.sh"))["ids"] == ["curl-1", "curl-2"]
    assert responses(server, "curl-bot") == ["It ships today.", "Yes, within 30 days."]


def test_the_replay_example_stores_its_rows(server):
    assert "3 new events sealed" in run(server, "sh", EXAMPLES / "replay_log.sh")
    assert responses(server, "csv-bot")[2] == "To most countries.\nDelivery takes about a week."


def test_the_import_example_stores_the_calls_of_its_trace(server):
    assert "2 passed over: 1 trace, 1 agent" in run(server, "sh", EXAMPLES / "import_history.sh")
    assert responses(server, "order-desk")[-1] == "It has shipped."
    assert server.sql("SELECT tools FROM interactions WHERE agent_id = 'order-desk' AND tool_status = 'validated'") == [
        {"tools": ["find_order"]}
    ]


def test_the_otlp_example_reports_its_call(server):
    with LLMServer("It ships today.") as llm:
        run(
            server,
            sys.executable,
            EXAMPLES / "otlp_openai.py",
            OPENAI_BASE_URL=f"{llm.url}/v1",
            OPENAI_API_KEY="unused",
            OTEL_SERVICE_NAME="otel-bot",
            OTEL_EXPORTER_OTLP_ENDPOINT=server.url,
            OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{ADMIN_KEY}",
        )
    assert responses(server, "otel-bot") == ["It ships today."]


def test_a_wrapped_client_under_a_tracer_counts_each_call_once(server):
    wrapped = "import keelwatch; client = keelwatch.Monitor(agent_id='twice-bot').wrap(openai.OpenAI())"
    imports = (EXAMPLES / "otlp_openai.py").read_text().partition("completion =")[0]
    ask = "client.chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hi'}], stream=stream)"
    with Provider() as provider:
        run(
            server,
            *(sys.executable, "-c", f"{imports}{wrapped}\nfor stream in (False, True, False): list({ask})"),
            OPENAI_BASE_URL=provider.url,
            OPENAI_API_KEY="unused",
            OTEL_SERVICE_NAME="twice-service",
            OTEL_EXPORTER_OTLP_ENDPOINT=server.url,
            OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{ADMIN_KEY}",
        )
    assert responses(server, "twice-bot") + responses(server, "twice-service") == [TEXT] * 3
    assert server.value("SELECT count() FROM ledger WHERE record LIKE '%reported_as%twice-%'") == 3


@pytest.mark.cluster
def test_the_kafka_example_stores_its_event(cluster):
    cluster.start()
    run(cluster, sys.executable, EXAMPLES / "kafka_events.py", cluster.kafka.address, f"{cluster.namespace}.in.default")
    assert until(lambda: responses(cluster, "kafka-bot")) == ["It ships today."]
