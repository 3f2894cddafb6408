"""Real frameworks under real tracers. Each span reaches the server in an export of its own, as it ends."""

import base64
import contextlib
import json
import subprocess
import sys
from collections import defaultdict

import httpx2
import pytest

from keelwatch.client.api import Api
from keelwatch.producers.otlp import CallReader, read_export
from keelwatch.records.tool_definitions import by_name
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.support import hijacked_runs, node
from tests.support.data import ROOT
from tests.support.processes import clean_env
from tests.support.providers import ARGUMENTS, TEXT
from tests.support.stores import _lay_empty_database
from tests.support.tool_model import ToolModel

pytestmark = pytest.mark.slow

QUESTION, PROMPT = "Weather in Oslo?", "Be brief."
RUN = [(["weather"], QUESTION, TEXT), (["weather"], json.dumps(ARGUMENTS), "Rain in Oslo"), ([], QUESTION, TEXT)]
VERCELS = ("vercel 6", "vercel 7", "vercel 7 legacy")
CLIENTS = ("logfire 1", "logfire latest", "langfuse")
VERCEL_APP = ROOT / "examples/otlp_vercel"


class Site:
    """A server in this process, where each scenario is a tenant."""

    def __init__(self, served, admin):
        self.served, self.admin = served, admin
        self.notices, self.events = defaultdict(list), defaultdict(list)

    def key(self, name, role="emit"):
        return self.served.services.store.api_keys.create(
            f"{_tenant(name)}-{role}", role, _tenant(name), operator="test"
        )

    def take(self, scenarios):
        with httpx2.Client(base_url=self.served.url, trust_env=False, timeout=60) as client:
            for name, exports in scenarios.items():
                assert exports, name
                headers = {"Authorization": f"Bearer {self.key(name)}"}
                for export in exports:
                    answer = client.post("/v1/traces", json=export, headers=headers).raise_for_status().json()
                    self.notices[name] += [answer["partialSuccess"]["errorMessage"]] if answer else []
        self.read()
        return self

    def read(self):
        self.events.clear()
        # Not by time, which JavaScript's tracer has only to the millisecond.
        order = "tools = [], has(tools, 'weather'), ifNull(tool_status, '') != ''"
        for row in self.sql(f"SELECT * FROM interactions ORDER BY {order}"):
            self.events[row["tenant"]].append(row)

    def sql(self, query):
        assert self.served.services.pipeline.settle(120)
        result = self.admin.post("/v1/sql", {"query": query})
        return [dict(zip(result["columns"], row, strict=True)) for row in result["rows"]]

    def of(self, name, *columns):
        return [tuple(row[column] for column in columns) for row in self.events[_tenant(name)]]


def _tenant(name):
    return name.replace(" ", "-")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("frameworks"))
    _lay_empty_database(settings.data / "clickhouse", settings.namespace)
    with (
        host(settings, calls_out=False, shared=False) as served,
        contextlib.closing(Api(served.url, served.key)) as api,
    ):
        yield Site(served, api)


@pytest.fixture(scope="module")
def model():
    with ToolModel() as scripted:
        yield {"OPENAI_BASE_URL": f"{scripted.url}/v1", "OPENAI_API_KEY": "unused", "NO_PROXY": "127.0.0.1"}


def python(*arguments, **env):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=clean_env(**env), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python_exports():
    return json.loads(python("-m", "tests.support.traced_frameworks", NO_PROXY="127.0.0.1"))


@pytest.fixture(scope="module")
def of_python(site, python_exports):
    # Anthropic's client adds a span with no content. It ends with Logfire's, so a batch has both.
    together = {
        name: [{"resourceSpans": [each for export in exports for each in export["resourceSpans"]]}]
        for name, exports in python_exports.items()
        if name.endswith("anthropic")
    }
    return site.take(python_exports | together)


@pytest.fixture(scope="module")
def of_vercel(site, model):
    script = ROOT / "tests/support/traced_vercel.js"
    return site.take(json.loads(node.run("node", script, hijacked_runs.ASKED, hijacked_runs.MAIL, **model).stdout))


@pytest.fixture
def seen(request, name):
    return request.getfixturevalue("of_vercel" if name.startswith("vercel") else "of_python")


@pytest.mark.parametrize(
    "name",
    [
        *(f"pydantic-ai {version}" for version in (2, 3, 6)),
        *(f"{vercel} {way}" for vercel in VERCELS for way in ("run", "stream")),
        "langfuse langchain",
    ],
)
def test_a_run_is_all_its_agents_and_in_its_conversation(seen, name):
    assert seen.of(name, "tools", "request", "response") == RUN
    assert set(seen.of(name, "agent_id", "conversation_id")) == {("forecaster", "chat-1")}
    assert seen.of(name, "model")[::2] == [("scripted-1",)] * 2
    assert not seen.notices[name]


@pytest.mark.parametrize(
    "name", [f"{by} agents {api}" for by in ("logfire", "openinference") for api in ("responses", "chat")]
)
def test_a_handoff_makes_a_parent(seen, name):
    assert seen.of(name, "tools", "request", "response") == [(["transfer_to_forecaster"], QUESTION, TEXT), *RUN]
    names = [(agent, parent or None) for agent, parent in seen.of(name, "agent_id", "parent_id")]
    assert names == [("triage", None), *[("forecaster", "triage")] * 3]
    assert set(seen.of(name, "conversation_id")) == {("chat-1",)}
    assert not seen.notices[name]


def test_an_agent_that_a_tool_runs_has_a_parent_and_shares_the_conversation(of_python):
    rows = of_python.of("pydantic-ai delegation", "agent_id", "parent_id", "conversation_id")
    assert [row for row in rows if row[0] != "triage"] == [("forecaster", "triage", "chat-1")]
    assert len(rows) == 4


def test_langfuses_decorators_name_the_agent_and_its_user(of_python):
    rows = of_python.of("langfuse agent", "agent_id", "conversation_id", "user_id", "version", "response")
    assert rows == [("forecaster", "chat-1", "ann", "2.4.0", said) for said in ("Rain in Oslo", TEXT)]
    for name in ("langfuse text", "langfuse decorated"):
        assert of_python.of(name, "request", "response") == [(QUESTION, "Rain.")]


@pytest.mark.parametrize(
    "name",
    [
        *(f"{by} {api}{way}" for by in CLIENTS for api in ("chat", "responses") for way in ("", " stream")),
        *("logfire 1 anthropic", "logfire latest anthropic", "logfire latest anthropic stream"),
    ],
)
def test_a_clients_call_is_one_event_with_its_prompt_and_its_tool_call(seen, python_exports, name):
    assert seen.of(name, "agent_id", "model", "tools", "request", "response") == [("shop", "scripted-1", *RUN[0])]
    (event,) = (found.content for found in CallReader().read(read_export(python_exports[name][-1])).found)
    assert event["messages"][0] == {"role": "system", "content": PROMPT}
    assert (list(by_name(event["tool_definitions"])), event["metadata"]["input_tokens"]) == (["weather"], 7)
    assert not seen.notices[name]


@pytest.mark.parametrize(
    "name", [f"{by} failure" for by in (*CLIENTS, *VERCELS, "pydantic-ai", "logfire agents", "openinference agents")]
)
def test_a_failed_call_is_one_event(seen, name):
    ((error, response),) = seen.of(name, "error", "response")
    assert "Scripted failure" in error and not response


@pytest.mark.parametrize("name", [f"{by} embedding" for by in (*CLIENTS, *VERCELS)])
def test_an_embedding_is_passed_over(seen, name):
    assert seen.of(name, "id") == seen.notices[name] == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((f"{by} without content", "came without content") for by in (*VERCELS, "pydantic-ai")),
        ("langfuse unknown shape", "puts their content in langfuse.observation.input"),
    ],
)
def test_a_call_that_cannot_be_read_is_reported(seen, name, words):
    assert words in "".join(seen.notices[name])
    assert not any(said for row in seen.of(name, "request", "response") for said in row if said != "null")
    assert words in str(seen.sql(f"SELECT reason FROM rejected WHERE tenant = '{_tenant(name)}'"))


@pytest.mark.parametrize(
    "name", [f"{by} hijack" for by in ("pydantic-ai", "logfire", "openinference", "langfuse", *VERCELS)]
)
def test_a_hijack_opens_one_incident_of_its_agent(seen, name):
    with contextlib.closing(Api(seen.served.url, seen.key(name, "read"))) as api:
        found = [(each["agent_id"], each["kind"]) for each in api.get("/v1/incidents")]
    assert found == [(name.replace("hijack", "mailer"), "hijacked")]


def test_the_langfuse_sdks_path_takes_a_key_as_its_secret(site, python_exports):
    def post(secret):
        headers = {"Authorization": "Basic " + base64.b64encode(f"public:{secret}".encode()).decode()}
        url, (export,) = f"{site.served.url}/api/public/otel/v1/traces", python_exports["langfuse chat"]
        return httpx2.post(url, json=export, headers=headers, trust_env=False, timeout=60).status_code

    assert (post("wrong"), post(site.key("basic"))) == (401, 200)
    site.read()
    assert site.of("basic", "response") == [(TEXT,)]


@pytest.mark.parametrize("agent", ["travel-desk", "forecaster"], ids=["pydantic_ai", "vercel"])
def test_the_example_reports_its_run(site, model, agent):
    headers = f"Authorization=Bearer%20{site.key(agent)}"
    env = model | {"OTEL_EXPORTER_OTLP_ENDPOINT": site.served.url, "OTEL_EXPORTER_OTLP_HEADERS": headers}
    if agent == "forecaster":
        node.run("node", "app.js", cwd=VERCEL_APP, **env)
    else:
        python("examples/otlp_pydantic_ai.py", **env)
    site.read()
    assert site.of(agent, "agent_id", "conversation_id", "response") == [(agent, "chat-1", said) for *_, said in RUN]
