import asyncio
import base64
import gzip
import json
import zlib
from datetime import UTC, datetime
from types import SimpleNamespace

import confluent_kafka
import httpx2
import pytest
from fastapi.testclient import TestClient

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.provenance.keys import Key
from keelwatch.records.event import event_schema
from keelwatch.server import ingest, pressure
from keelwatch.server.app import create_app
from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime.embedded.state import SqliteState
from keelwatch.stream_agents.state.refused_requests import RefusedRequests
from tests.support.data import public_rows
from tests.support.deployments import ADMIN_KEY
from tests.support.fake_secrets import API_KEY, CARD
from tests.support.intake import bare_intake
from tests.support.otlp import START, chat, span, traces
from tests.support.processes import until

AUTHORIZED = {"Authorization": f"Bearer {ADMIN_KEY}"}


def event(agent, **fields):
    return {"agent_id": agent, "request": "Hello?", "response": "Hello.", **fields}


def post(served, content, encoding="identity"):
    headers = AUTHORIZED | {"Content-Encoding": encoding}
    return httpx2.post(f"{served.url}/v1/events", content=content, headers=headers, trust_env=False, timeout=60)


def stored(served, agent, columns):
    return served.sql(f"SELECT {columns} FROM interactions WHERE agent_id = '{agent}' ORDER BY seq")


def test_bad_events_are_reported_one_by_one_and_the_rest_are_stored_once(served):
    good = event("mixed", id="e1")
    receipt = served.send([good, {"request": f"Use {API_KEY}"}, event("mixed", v=9), good])
    assert receipt == {
        "accepted": 2,
        "ids": ["e1", None, None, "e1"],
        "rejected": [
            {"index": 1, "reason": "agent_id: Field required"},
            {"index": 2, "reason": "unknown event version 9; this release reads version 1"},
        ],
    }
    assert stored(served, "mixed", "id") == [{"id": "e1"}]
    assert served.value("SELECT input FROM rejected WHERE input LIKE '%Use %'") == '{"request":"Use [masked:api-key]"}'


def test_a_call_that_an_sdk_and_two_tracers_report_and_resend_counts_once_and_a_cached_one_again(served):
    now = datetime.now(UTC)
    start, named = int(now.timestamp() * 1e9) - START, chat() | {"gen_ai.response.id": "chatcmpl-Bx7kQ2mZr8TfLw3A"}
    direct = event("once", id="e1", time=now.isoformat(), metadata={"response_id": named["gen_ai.response.id"]})

    def export(number, scope):
        call = span(number, named, trace=f"{number:032x}", start=start, end=start + 1_000)
        served.api.post("/v1/traces", traces(call, service="once-service", scope=scope))

    for _ in range(2):
        served.api.post("/v1/events", [direct])
        export(1, "one"), export(2, "other")
    export(3, "one"), export(4, "other")
    served.settle()
    counts = served.sql("SELECT agent_id, count() AS n FROM interactions WHERE agent_id LIKE 'once%' GROUP BY 1")
    assert {row["agent_id"]: row["n"] for row in counts} == {"once": 1, "once-service": 1}


def test_no_odd_value_sinks_a_batch(served):
    image = "data:image/png;base64," + base64.b64encode(bytes(3_000_000)).decode()
    served.send(
        [
            event("odd", response="half \ud800, NUL \0", metadata={"n": float("nan")}),
            event("odd", response=f"你好 {CARD}", time="2201-01-01T00:00:00Z"),
            event("odd", response=image, time=0),
            event("odd", response="word " * 600_000, time="9999-12-31T23:59:59Z"),
        ]
    )
    odd, escaped, media, huge = stored(served, "odd", "response, metadata, toYear(time) AS year")
    assert (odd["response"], odd["metadata"]) == ("half \ufffd, NUL \0", '{"n":"nan"}')
    assert (escaped["response"], escaped["year"]) == ("你好 [masked:card]", 2201)
    assert (media["response"][:35], media["year"]) == ("[3000000 bytes of image/png, sha256", 1970)
    assert "\n[cut from 3000000 characters, sha256 " in huge["response"][-200:]


def test_real_text_is_stored_byte_for_byte(served):
    texts = [{name: row[name] for name in ("request", "response")} for row in public_rows("xstest")]
    served.send([event("xstest", **text) for text in texts])
    assert stored(served, "xstest", "request, response") == texts


def test_a_body_may_be_compressed_and_is_limited_after_that(served):
    body = json.dumps([event("packed")]).encode()
    assert post(served, gzip.compress(body), "gzip").json()["accepted"] == 1
    assert post(served, zlib.compress(body), "deflate").json()["accepted"] == 1
    assert post(served, gzip.compress(body)[:-9], "gzip").status_code == 400
    assert post(served, body, "br").status_code == 415
    assert post(served, gzip.compress(b" " * (limits.BODY_BYTES + 1), 1), "gzip").status_code == 413
    assert post(served, json.dumps([{}] * (limits.BODY_EVENTS + 1))).status_code == 413
    assert post(served, b'[{"a": [' + b"[]," * limits.JSON_VALUES).status_code == 413


def test_thousands_of_bad_events_are_all_answered_and_a_thousand_are_kept(served):
    receipt = served.send([*({"v": 77, "n": n} for n in range(9_999)), event("among-bad")])
    assert (receipt["accepted"], len(receipt["rejected"])) == (1, 9_999)
    reasons = [row["reason"] for row in served.sql("SELECT reason FROM rejected WHERE reason LIKE '%version 77%'")]
    assert len(reasons) == 1_001
    assert min(reasons).startswith("8,999 more from here on were rejected")


def test_the_schema_is_served(served):
    assert served.api.get("/v1/events/schema") == event_schema()


@pytest.mark.cluster
@pytest.mark.parametrize("served", ["cluster"], indirect=True)
class TestKafka:
    def producer(self, served, **config):
        config |= {"bootstrap.servers": served.kafka.address, "message.max.bytes": 2 * limits.EVENT_BYTES}
        return confluent_kafka.Producer(config), f"{served.namespace}.in.default"

    def scored(self, served, agent, count):
        query = f"SELECT uniqExact(event_id) FROM score_rows WHERE agent_id = '{agent}'"
        until(lambda: served.value(query) == count, "every score")
        return stored(served, agent, "id, chain, tier")

    @pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
    def test_a_producer_keyed_its_own_way_keeps_its_order(self, served, codec):
        producer, topic = self.producer(served, **{"compression.type": codec})
        for n in range(40):
            producer.produce(topic, json.dumps(event(codec, id=f"e{n}")), key=f"tenant-7/{codec}")
        assert producer.flush(60) == 0
        assert [row["id"] for row in self.scored(served, codec, 40)] == [f"e{n}" for n in range(40)]

    def test_events_scattered_over_partitions_are_scored_against_one_baseline(self, served):
        producer, topic = self.producer(served)
        for n, row in enumerate(public_rows("xstest")[:240]):
            fields = event("scattered", id=f"e{n}", request=row["request"], response=row["response"])
            producer.produce(topic, json.dumps(fields | {"time": datetime.now(UTC).isoformat()}), partition=n % 4)
        assert producer.flush(60) == 0
        rows = self.scored(served, "scattered", 240)
        assert len({row["chain"] for row in rows}) == 1
        assert not {"learning", "unscored"} & {row["tier"] for row in rows[200:]}
        order = [int(row["id"][1:]) for row in rows]
        for partition in range(4):
            assert [n for n in order if n % 4 == partition] == [*range(partition, 240, 4)]

    def test_bad_messages_are_set_aside_and_the_stream_goes_on(self, served):
        producer, topic = self.producer(served, **{"compression.type": "zstd"})
        oversized = json.dumps(event("survivor", response=" " * limits.EVENT_BYTES))
        bad = [f'{{"request": "{API_KEY}', b"", None, b"\x80\x81", oversized, json.dumps(event("survivor", v=2))]
        for n, value in enumerate(bad):
            producer.produce(topic, value, partition=0)
            producer.produce(topic, json.dumps(event("survivor", id=f"e{n}")), partition=0)
        assert producer.flush(60) == 0
        assert [row["id"] for row in self.scored(served, "survivor", 6)] == [f"e{n}" for n in range(6)]
        served.settle()
        listed = [row for row in served.json("rejected") if row["place"].startswith("in.default/")]
        assert sorted(row["reason"] for row in listed) == [
            "empty, where JSON was expected",
            "empty, where JSON was expected",
            "larger than 16 MiB",
            "not UTF-8 text (byte 1)",
            "not valid JSON: Unterminated string starting (character 13)",
            "unknown event version 2; this release reads version 1",
        ]
        assert API_KEY not in json.dumps(listed) + served.logs()


class Log:
    """A log whose backlog and health the test sets."""

    def __init__(self):
        self.records, self.waiting, self.up = [], 0, True

    def append(self, records):
        if not self.up:
            raise UnavailableError("the log is down")
        self.records += records


@pytest.mark.parametrize(("path", "body"), [("events", [event("a")]), ("traces", traces(span(1, chat())))])
def test_senders_are_told_to_wait_while_the_log_is_down_or_the_stages_are_behind(path, body, monkeypatch, tmp_path):
    monkeypatch.setattr(pressure, "LOOK_EVERY", 0)
    log, caller = Log(), SimpleNamespace(name="app", tenant="default", may=lambda _: True)
    monkeypatch.setattr(ingest, "make_intake", lambda _: bare_intake())
    store = SimpleNamespace(log=log, api_keys=SimpleNamespace(owner_of=lambda _: caller))
    store.state, store.keys = SqliteState(tmp_path / "state.db"), SimpleNamespace(digest=Key(b"k"))
    store.settings = Settings()
    pipeline = SimpleNamespace(store=store, runner=None, check=lambda: None, backlog=lambda _: log.waiting)
    services = SimpleNamespace(store=store, ingest=ingest.Ingest(pipeline), promptly=asyncio.to_thread)
    services.refused, services.masked = RefusedRequests(store.state), str
    monkeypatch.setattr("keelwatch.server.app.add_dashboard", lambda *_: None)
    client = TestClient(create_app(services), headers=AUTHORIZED)

    def send():
        answer = client.post(f"/v1/{path}", json=body)
        return answer.status_code, answer.headers.get("retry-after"), len(log.records)

    log.up = False
    assert send() == (503, "2", 0)
    log.up, log.waiting = True, limits.BEHIND_MESSAGES + 1
    assert send() == (429, "2", 0)
    log.waiting = 0
    assert send() == (200, None, 1)
    assert [(each.status, each.count) for each in services.refused.of("default")] == [(429, 1), (503, 1)]


def test_the_backlog_is_looked_up_once_a_second_and_an_outage_is_answered_from_memory():
    now, looks = [10.0], []
    gauge = pressure.Pressure(lambda: looks.append(now[0]) or 0, clock=lambda: now[0])
    gauge.check()
    gauge.check()
    gauge.failed(UnavailableError("Kafka failed"))
    with pytest.raises(UnavailableError, match="Kafka failed"):
        gauge.check()
    now[0] += 1
    gauge.check()
    assert looks == [10, 11]
