import gzip
import json
import subprocess
import sys

import httpx2
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from keelwatch import limits
from tests.support.data import ROOT, public_rows
from tests.support.deployments import ADMIN_KEY, Deployment
from tests.support.fake_secrets import API_KEY
from tests.support.llm_server import LLMServer
from tests.support.otlp import chat, span, traces
from tests.support.providers import Provider

OFFICIAL = "opentelemetry.instrumentation.openai_v2"
TRACELOOP = "opentelemetry.instrumentation.openai"
OPEN_INFERENCE = "openinference.instrumentation.openai"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("otlp")) as deployment:
        yield deployment.start()


def post(server, headers=(), **body):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}", **dict(headers)}
    return httpx2.post(f"{server.url}/v1/traces", headers=headers, trust_env=False, timeout=60, **body)


def stored(server, agent):
    server.settle()
    return server.sql(f"SELECT request, response FROM interactions WHERE agent_id = '{agent}'")


def rejections(server, about):
    server.settle()
    return [row["reason"] for row in server.sql("SELECT place, reason FROM rejected") if about in str(row)]


def run_app(server, agent, modules, env, status=0):
    with LLMServer(f"Use {API_KEY}") as llm:
        env = {
            "NO_PROXY": "127.0.0.1",
            "OPENAI_BASE_URL": f"{llm.url}/v1",
            "OPENAI_API_KEY": "unused",
            "OTEL_SERVICE_NAME": agent,
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{ADMIN_KEY}",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            **env,
        }
        command = [sys.executable, "-m", "tests.support.instrumented_app", *modules]
        assert subprocess.run(command, env=server.env | env, cwd=ROOT, timeout=120).returncode == status


@pytest.mark.parametrize(
    ("agent", "modules", "env"),
    [
        ("older-events", [OFFICIAL], {CAPTURE: "true"}),
        ("span-and-event", [OFFICIAL], {CAPTURE: "span_and_event", **LATEST}),
        ("three-nested", [TRACELOOP, OFFICIAL, OPEN_INFERENCE], {CAPTURE: "true"}),
    ],
)
def test_a_really_instrumented_call_is_one_masked_event(server, agent, modules, env):
    run_app(server, agent, modules, env)
    assert stored(server, agent) == [{"request": "你好?", "response": "Use [masked:api-key]"}]
    assert rejections(server, agent) == []


def test_a_failure_that_three_instrumentations_saw_is_one_event(server):
    with Provider() as provider:
        provider.fail_with = 401
        env = {CAPTURE: "true", "OPENAI_BASE_URL": provider.url}
        run_app(server, "failing", [TRACELOOP, OFFICIAL, OPEN_INFERENCE], env, status=1)
    server.settle()
    (row,) = server.sql("SELECT request, response, metadata FROM interactions WHERE agent_id = 'failing'")
    metadata = json.loads(row["metadata"])
    assert (row["request"], bool(row["response"]), metadata["seconds"] > 0) == ("你好?", False, True)
    assert metadata["error"].startswith("AuthenticationError (HTTP 401)")


def test_the_text_of_a_stream_that_broke_is_kept_and_not_scored(server):
    spans = span(1, chat(response="Hel"), trace="ef" * 16, status={"code": 2}), span(2, chat(), trace="ef" * 16)
    post(server, json=traces(*spans, service="broken"))
    assert {row["response"] for row in stored(server, "broken")} == {"Hel", "Hello."}
    tiers = server.sql("SELECT tier FROM scores WHERE agent_id = 'broken' ORDER BY id")
    assert [row["tier"] for row in tiers] == ["unscored", "learning"]


def test_with_capture_off_the_operator_is_told_once_how_to_turn_it_on(server):
    run_app(server, "no-capture", [OFFICIAL], {})
    partial = post(server, json=traces(span(1, chat(None, None)), service="no-capture")).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1"
    assert f"{CAPTURE}=true" in partial["errorMessage"]
    assert rejections(server, "no-capture") == [partial["errorMessage"]]
    assert server.logs().count(partial["errorMessage"]) == 1
    assert stored(server, "no-capture") == []


def test_a_span_that_lost_its_question_is_stored_and_the_operator_is_told_once(server):
    fields = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "An older question"}
    for number in (1, 2):
        export = traces(span(number, fields, trace="cd" * 16, droppedAttributesCount=9), service="long-chat")
        partial = post(server, json=export).json()["partialSuccess"]
        assert partial["rejectedSpans"] == "0"
        assert "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in partial["errorMessage"]
    assert rejections(server, "long-chat") == [partial["errorMessage"]]
    assert stored(server, "long-chat") == [{"request": None, "response": None}] * 2


def test_real_exports_that_are_sent_twice_count_once(server):
    for row in public_rows("otel_traces") * 2:
        assert post(server, json=row["payload"]).json() == {}
    assert (len(stored(server, "unknown_service")), len(stored(server, "helm_agent"))) == (7, 6)
    assert rejections(server, "unknown_service") == rejections(server, "helm_agent") == []


def test_a_bad_span_is_a_partial_success_in_the_requests_own_encoding(server):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for number, agent in enumerate(["partial", "x" * 300], 1):
        added = spans.add(trace_id=bytes([7] * 16), span_id=bytes([number] * 8))
        for name, value in (chat() | {"gen_ai.agent.id": agent}).items():
            added.attributes.add(key=name).value.string_value = value
    answer = post(server, PROTOBUF, content=request.SerializeToString())
    partial = ExportTraceServiceResponse.FromString(answer.content).partial_success
    assert (answer.status_code, answer.headers["content-type"]) == (200, PROTOBUF["Content-Type"])
    assert partial.rejected_spans == 1
    assert "span 0202020202020202: agent_id" in partial.error_message
    assert len(stored(server, "partial")) == 1


def test_a_request_that_cannot_be_taken_gets_a_status_that_says_why(server):
    def refusal(content, **headers):
        answer = post(server, PROTOBUF | headers, content=content)
        return answer.status_code, Status.FromString(answer.content).message

    many = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{}] * (limits.BODY_SPANS + 1)}]}])
    bomb = gzip.compress(bytes(limits.BODY_BYTES + 1), 1)
    assert refusal(b"{}") == (400, "not a protobuf export of traces; is the Content-Type right?")
    assert refusal(many.SerializeToString()) == (413, "an export may have 100,000 spans or log records at most")
    assert refusal(bomb, **{"Content-Encoding": "gzip"}) == (
        413,
        "a request may have 64 MiB at most, once decompressed",
    )
    assert post(server, json={"spans": []}).status_code == 400
    assert post(server, content=b"{}").status_code == 415
    assert post(server, {"Authorization": ""}, json={}).status_code == 401
