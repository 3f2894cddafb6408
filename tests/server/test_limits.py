"""What one tenant can cost a server: a backlog, compressed bodies, and many requests at once."""

import asyncio
import gzip
import json
import secrets
import threading
import time
import tracemalloc
import zlib
from types import SimpleNamespace

import httpx2
import pytest
from fastapi import HTTPException
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from keelwatch import Monitor, limits
from keelwatch.cli.replay import Replay
from keelwatch.errors import BadInputError
from keelwatch.producers.otlp.protobuf import TooManyFieldsError, decode_request
from keelwatch.records.base import Agent
from keelwatch.server import lanes
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.stream_agents.state.allowances import Allowances, allowances
from tests.support.deployments import Deployment, write_events
from tests.support.processes import until
from tests.support.traffic import traffic

JSON, PROTOBUF = "application/json", "application/x-protobuf"


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with host(Settings(data=folder / "data"), calls_out=False, shared=False) as hosted:
        deployment = Deployment(folder)
        deployment.url, deployment.key, deployment.services = hosted.url, hosted.key, hosted.services
        deployment.api = deployment.client(hosted.key)
        yield deployment


def delimited(number, content):
    size, spelled = len(content), bytearray([number << 3 | 2])
    while size >= 0x80:
        spelled.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*spelled, size]) + content


def in_a_scope(spans):
    return delimited(1, delimited(2, spans))


BOMBS = {
    "values": ("events", JSON, lambda: b'{"agent_id":"a","metadata":{"m":[' + b"{}," * 1_900_000 + b"{}]}}"),
    "events": ("events", JSON, lambda: b"[" + b"{}," * 1_900_000 + b"{}]"),
    "nesting": ("events", JSON, lambda: b"[" + (b"[" * 50 + b"]" * 50 + b",") * 60_000 + b"1]"),
    "spans in JSON": ("traces", JSON, lambda: b'{"resourceSpans":[' + b"{}," * 1_900_000 + b"{}]}"),
    "spans": ("traces", PROTOBUF, lambda: in_a_scope(delimited(2, b"") * 3_000_000)),
    "attributes": ("traces", PROTOBUF, lambda: in_a_scope(delimited(2, delimited(9, b"") * 3_000_000))),
    "resources": ("logs", PROTOBUF, lambda: delimited(1, b"") * 3_000_000),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_small_compressed_body_is_refused_before_it_takes_much_memory(hosted, kind):
    route, media_type, make = BOMBS[kind]
    body = gzip.compress(make())
    headers = {"Authorization": f"Bearer {hosted.key}", "Content-Type": media_type, "Content-Encoding": "gzip"}
    # Protobuf's parser takes memory that tracemalloc cannot see, so the answer has to show that it did not run.
    if media_type == JSON:
        tracemalloc.start()
    try:
        answer = httpx2.post(f"{hosted.url}/v1/{route}", content=body, headers=headers, trust_env=False, timeout=60)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(body) < 25_000
    assert answer.status_code == 413
    assert b"of this size may have" in answer.content
    assert peak < 32 * limits.MIB


def test_the_fields_of_an_export_are_counted_exactly_and_a_text_counts_once():
    attribute = {"key": "k", "value": {"string_value": "\x0a\x00" * 500}}
    span = {"name": "n", "start_time_unix_nano": 1, "kind": 3, "flags": 1, "attributes": [attribute]}
    body = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [span] * 3}]}]).SerializeToString()
    assert decode_request("traces", body, 29) == decode_request("traces", body)
    with pytest.raises(TooManyFieldsError):
        decode_request("traces", body, 28)
    for broken in (body[:-1], b"\x0b" + body, b"\xff" * 100):
        with pytest.raises(BadInputError, match="not a protobuf export"):
            decode_request("traces", broken, 29)


def request_with(body, **headers):
    async def stream():
        yield body

    return SimpleNamespace(stream=stream, headers={name.replace("_", "-"): value for name, value in headers.items()})


def test_a_tenants_large_requests_are_read_one_at_a_time_and_hold_up_no_other_tenant(monkeypatch):
    packed, release, started = gzip.compress(bytes(lanes.LARGE_BYTES + 1)), threading.Event(), []
    monkeypatch.setattr(limits, "IN_FLIGHT_BYTES", 50 * len(packed))

    def blocked(body):
        started.append(body)
        release.wait()

    async def scene(server):
        def large(tenant, take):
            return server.run(tenant, request_with(packed, content_encoding="gzip"), take)

        flood = [asyncio.create_task(large("noisy", blocked)) for _ in range(50)]
        try:
            await asyncio.to_thread(until, lambda: started, "the first request")
            assert await large("quiet", len) == len(packed)
            assert await server.run("quiet", request_with(b"[]"), len) == 2
            with pytest.raises(HTTPException, match="429"):
                await large("noisy", len)
            assert len(started) == 1
        finally:
            release.set()
        await asyncio.gather(*flood)
        assert (len(started), await large("noisy", len)) == (50, len(packed))

    asyncio.run(scene(lanes.Lanes()))


def by_the_sdk(hosted, agent):
    with Monitor(hosted.url, api_key=hosted.key) as monitor:
        monitor.emit(agent_id=agent, request="Hi.", response="Hello.")
        assert monitor.flush(60)


def by_replay(hosted, agent):
    Replay(hosted.api).send_files([write_events(hosted.folder / "rows.jsonl", traffic(agent, 1))])


def by_an_exporter(hosted, agent):
    exporter = OTLPSpanExporter(
        f"{hosted.url}/v1/traces", headers={"Authorization": f"Bearer {hosted.key}"}, timeout=60
    )
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    messages = {
        f"gen_ai.{side}.messages": json.dumps([{"role": role, "parts": [{"type": "text", "content": "Hi."}]}])
        for side, role in (("input", "user"), ("output", "assistant"))
    }
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.agent.name": agent, **messages}
    provider.get_tracer("app").start_span("chat", attributes=attributes).end()
    provider.shutdown()


@pytest.mark.parametrize("send", [by_the_sdk, by_replay, by_an_exporter])
def test_a_sender_that_is_told_to_wait_loses_nothing(hosted, send, monkeypatch):
    agent, tenants, refusals = secrets.token_hex(4), hosted.services.ingest.tenants, []
    stored, check = allowances(hosted.services.store.state), tenants.check
    stored.update("test", lambda _: Allowances(room={"default": -limits.BACKLOG_BYTES}, until=time.time() + 3_600))
    until(lambda: tenants.is_behind_others("another"), "the server to hear of the backlog")

    def until_one_is_refused(*arguments):
        try:
            check(*arguments)
        except HTTPException as refusal:
            refusals.append(refusal.status_code)
            stored.update("test", lambda _: None)
            raise

    monkeypatch.setattr(tenants, "check", until_one_is_refused)
    send(hosted, agent)
    hosted.settle()
    assert set(refusals) == {429}
    assert hosted.value(f"SELECT count() FROM interactions WHERE agent_id = '{agent}'") == 1


def partition(tenant, agent_id):
    return zlib.crc32(Agent(tenant, agent_id).key.encode()) % 4


def test_an_event_is_scored_before_another_tenants_backlog_and_all_of_that_is_scored_too(shared_deployment):
    deployment = shared_deployment.start()
    noisy = deployment.client(deployment.new_key("noisy", "emit", "noisy"))
    deployment.send(traffic("quiet", 1))
    sums = " ".join(f"Row {n}: {n * 7} + {n} = {n * 8}." for n in range(7_000))[:40_000]
    batch = [{"id": f"e{n}", "agent_id": "writer", "request": "Report.", "response": f"{n} {sums}"} for n in range(30)]
    assert noisy.post("/v1/events", batch)["accepted"] == 30
    # On one partition with the other, so that the ledger has their scores in the order in which they were made.
    agent = next(f"a{n}" for n in range(99) if partition("default", f"a{n}") == partition("noisy", "writer"))
    deployment.api.post("/v1/events", traffic(agent, 1))
    deployment.settle()

    def last_score(agent):
        query = f"SELECT count(), max(seq) FROM score_rows WHERE agent_id = '{agent}'"
        return deployment.sql(query)[0].values()

    (theirs, backlog_done), (ours, overtaken) = last_score("writer"), last_score(agent)
    assert (theirs, ours) == (30, 1)
    assert overtaken < backlog_done
