"""One call, reported in several ways."""

import itertools
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import UnavailableError
from keelwatch.operations.erasure import erase
from keelwatch.sinks.erasure import find
from keelwatch.stream_agents.calls import matcher
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state import recent_calls
from tests.support.stores import stepped

WAYS = {
    "sdk": ("http", ""),
    "kafka": ("kafka", ""),
    "tracer": ("otlp", "openinference"),
    "other tracer": ("otlp", "logfire"),
    "file": ("replay 0123abcd", ""),
}
WEATHER = [{"name": "weather", "arguments": {"city": "Oslo"}}]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("calls")) as pipeline:
        yield pipeline
        assert pipeline.problems() == []


class Fleet:
    """A tenant of its own. Each report goes through a new intake, as if to another server."""

    def __init__(self, pipeline, ago=30):
        self.pipeline, self.tenant = pipeline, f"t{secrets.token_hex(4)}"
        self.began, self._ids = datetime.now(UTC) - timedelta(seconds=ago), itertools.count()

    def call(self, agent="bot", response_id="chatcmpl-Bx7kQ2mZr8TfLw3A", at=0, metadata=None, **fields):
        said = {} if "tool_use" in fields else {"request": "Where is my order?", "response": "It ships.", "seconds": 1}
        time = (self.began + timedelta(seconds=at)).isoformat()
        known = {"metadata": {"response_id": response_id, **(metadata or {})}, "time": time}
        return {"id": f"e/{next(self._ids)}", "agent_id": agent, **said, **known, **fields}

    def take(self, way, *events, intake=None):
        source, tracer = WAYS[way]
        submissions = [Submission("item", event, tracer=tracer) for event in events]
        return (intake or make_intake(self.pipeline.store)).take(submissions, tenant=self.tenant, source=source)

    def report(self, way, *events):
        self.pipeline.log.append(records := self.take(way, *events))
        return records

    def counted(self, columns="agent_id"):
        self.pipeline.drain()
        rows = self.pipeline.rows(f"SELECT {columns} FROM interactions WHERE tenant = '{self.tenant}' ORDER BY time")
        return [row if len(row) > 1 else row[0] for row in rows]

    def lose_the_live_state(self):
        self.pipeline.drain()
        self.pipeline.lose_state()
        rebuild_if_lost(self.pipeline.store)


@pytest.fixture
def fleet(pipeline):
    return Fleet(pipeline)


def distinct(*records):
    return len({(record.agent_id, record.id) for record in records})


def test_a_call_counts_and_is_scored_once_however_many_ways_report_it_and_however_often(fleet, pipeline):
    reports = {way: fleet.call(way) for way in ("sdk", "tracer", "other tracer", "file")}
    for way, event in [*reports.items(), *reports.items()]:
        fleet.report(way, event)
    assert fleet.counted() == ["sdk"]
    assert pipeline.value(f"SELECT count() FROM score_rows WHERE tenant = '{fleet.tenant}'") == 1
    copies = pipeline.rows(f"SELECT toString(copy), count() FROM event_rows WHERE tenant = '{fleet.tenant}' GROUP BY 1")
    assert dict(copies) == {"first": 1, "duplicate": 7}


@pytest.mark.parametrize(
    ("second", "events"),
    [
        ({"at": 1.2}, 1),
        ({"request": None}, 1),
        ({"response": "It  ships.\n"}, 1),
        ({"response_id": None, "agent": "bot"}, 1),
        ({"response_id": None}, 2),
        ({"response_id": "chatcmpl-Zr8TfLw3ABx7kQ2m", "agent": "bot"}, 2),
        ({"request": "Where is my refund?"}, 2),
        ({"response": "It is lost."}, 2),
        ({"at": 20}, 2),
    ],
    ids=str,
)
def test_a_second_way_adds_an_event_unless_its_id_its_words_and_its_time_agree(fleet, second, events):
    first = fleet.take("sdk", fleet.call())
    assert distinct(*first, *fleet.take("tracer", fleet.call(**{"agent": "shop"} | second))) == events


def test_tenants_share_no_call(fleet, pipeline):
    fleet.take("sdk", fleet.call())
    assert Fleet(pipeline).take("tracer", fleet.call())[0].reported_as is None


@pytest.mark.parametrize(("one", "other"), [("sdk", "sdk"), ("sdk", "kafka"), ("tracer", "tracer")])
def test_a_reply_that_a_cache_gives_twice_counts_twice(fleet, one, other):
    assert distinct(*fleet.take(one, fleet.call()), *fleet.take(other, fleet.call())) == 2


@pytest.mark.parametrize(("response_id", "before"), [("chatcmpl-123", 0), ("chatcmpl-of-a-mock-server", 2)])
def test_an_id_that_may_be_a_mocks_needs_all_the_words_to_agree(fleet, response_id, before):
    opening = "Sum up the ticket below in one line, for a colleague who has not read it: "
    fleet.take("sdk", *(fleet.call(response_id=response_id, request=f"Earlier {n}") for n in range(before)))
    first = fleet.take("sdk", fleet.call(response_id=response_id, request=f"{opening} A"))
    other, same = fleet.take("tracer", *(fleet.call(response_id=response_id, request=f"{opening} {x}") for x in "BA"))
    assert (distinct(*first, other), distinct(*first, same)) == (2, 1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    calls=st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([0.01, 0.4, 5])), min_size=1, max_size=6),
    turns=st.lists(st.tuples(st.sampled_from(["sdk", "tracer", "other tracer"]), st.booleans()), max_size=18),
    response_id=st.sampled_from(["1", "chatcmpl-of-a-mock-server", None]),
)
def test_calls_with_one_id_count_once_each_in_any_interleaving(pipeline, calls, turns, response_id):
    fleet, times = Fleet(pipeline, ago=60), list(itertools.accumulate(pause for _, pause in calls))
    due = {
        way: [fleet.call("bot", response_id, at, request=text) for (text, _), at in zip(calls, times, strict=True)]
        for way in ("sdk", "tracer", "other tracer")
    }
    records = []
    for way, is_resent in turns:
        if due[way]:
            records += fleet.take(way, due[way][0] if is_resent else due[way].pop(0))
    for way, rest in due.items():
        records += fleet.take(way, *rest)
    assert distinct(*records) == len(calls)


def test_of_two_reports_that_reach_two_servers_at_once_one_finds_the_other(fleet):
    def send(way):
        intake = make_intake(fleet.pipeline.store)
        return [fleet.take(way, fleet.call(way, f"chatcmpl-{n:016}"), intake=intake)[0] for n in range(80)]

    with ThreadPoolExecutor() as pool:
        assert distinct(*itertools.chain(*pool.map(send, ["sdk", "tracer", "other tracer"]))) == 80


def test_a_server_that_was_lapped_reads_the_ring_again(fleet, monkeypatch):
    monkeypatch.setattr(recent_calls, "RING", 3)
    monkeypatch.setattr(recent_calls, "FULL_AT", 2)
    idle = make_intake(fleet.pipeline.store)
    for n in range(11):
        (last,) = fleet.take("sdk", fleet.call(response_id=f"chatcmpl-{n:016}"), intake=None if n else idle)
    assert distinct(last, *fleet.take("tracer", fleet.call("shop", f"chatcmpl-{10:016}"), intake=idle)) == 1
    assert len(fleet.pipeline.store.state.names(f"calls.{fleet.tenant}")) == 3


def test_a_tools_run_and_a_failed_call_are_known_by_the_names_that_a_model_call_tied(fleet):
    def run(agent, status="validated"):
        use = {**WEATHER[0], "seconds": 0.1, "status": status}
        return fleet.call(agent, None, 2, tool_use=use), fleet.call(agent, None, 3, response=None, error="Timeout")

    first = fleet.take("sdk", fleet.call(), *run("bot"))
    assert distinct(*first, *fleet.take("tracer", *run("shop"), fleet.call("shop"))) == 3
    assert distinct(*first, *fleet.take("other tracer", *run("stranger"))) == 5
    assert fleet.take("file", run("bot", "blocked")[0])[0].reported_as is None


def test_a_span_that_names_its_agent_beats_one_that_has_only_its_service(fleet):
    calls = [fleet.call(agent, metadata={"service": "shop"}) for agent in ("shop", "triage")]
    submissions = [Submission("span", call, tracer=call["agent_id"]) for call in calls]
    records = make_intake(fleet.pipeline.store).take(submissions, tenant=fleet.tenant, source="otlp")
    assert [record.agent_id for record in records] == ["triage", "triage"]


def test_a_span_that_comes_at_once_waits_for_the_sdk_only_where_one_is_at_work(pipeline, monkeypatch):
    fleet, sent = Fleet(pipeline), []

    def now(agent, n):
        return fleet.call(agent, f"chatcmpl-{n:016}", time=datetime.now(UTC).isoformat(), seconds=0)

    class Clock:
        """The SDK's report arrives during the first pause."""

        monotonic = staticmethod(lambda: 0)
        sleep = staticmethod(lambda _: sent.extend(fleet.take("sdk", fleet.call("bot", **same))))

    monkeypatch.setattr(matcher, "time", Clock)
    monkeypatch.setattr(matcher, "_JUST_ENDED", 60)
    intake = make_intake(pipeline.store)
    assert (fleet.take("tracer", now("shop", 0), intake=intake)[0].agent_id, sent) == ("shop", [])
    pipeline.registry.enforcers.note({fleet.take("sdk", fleet.call())[0].agent: None}, datetime.now(UTC))
    for n in (1, 2):
        span = now("shop", n)
        same = {"response_id": span["metadata"]["response_id"], "time": span["time"]}
        assert fleet.take("tracer", span, intake=intake)[0].agent_id == "bot"
    assert len(sent) == 2


def test_a_spool_and_a_file_find_the_call_in_the_ledger(pipeline):
    fleet = Fleet(pipeline, ago=1_800)
    spooled, row = fleet.call(), fleet.call("export", time=None)
    fleet.report("tracer", fleet.call("shop"))
    for _ in range(2):
        fleet.lose_the_live_state()
        fleet.report("sdk", spooled)
        fleet.report("file", row)
    fleet.lose_the_live_state()
    fleet.report("sdk", fleet.call("cached"))
    assert sorted(fleet.counted()) == ["cached", "shop"]


def test_without_the_live_state_a_report_is_taken_all_the_same(fleet, monkeypatch):
    def down(*_):
        raise UnavailableError("down")

    monkeypatch.setattr(recent_calls.RecentCalls, "decide", down)
    assert [record.agent_id for record in fleet.take("sdk", fleet.call())] == ["bot"]


@pytest.mark.parametrize("link", [{"previous_response_id": "resp_2"}, {"provider_conversation": "conv_a"}], ids=str)
def test_a_response_that_another_process_continues_keeps_its_conversation_and_its_request(fleet, link):
    name = link.get("provider_conversation", "resp_1")
    fleet.report("sdk", fleet.call(response_id="resp_2", conversation_id=name, response=None, tool_calls=WEATHER))
    fleet.lose_the_live_state()
    guess = link.get("previous_response_id")
    fleet.report("sdk", fleet.call("bot", "resp_3", 1, link, conversation_id=guess, request=None))
    assert fleet.counted("conversation_id, request") == [(name, "Where is my order?")] * 2


def test_an_erasure_by_the_second_reports_names_takes_both_texts_and_the_request_is_not_handed_on(fleet, pipeline):
    (first,) = fleet.report("tracer", fleet.call("shop", "resp_1", tool_calls=WEATHER))
    fleet.report("sdk", fleet.call("bot", "resp_1", id="mine", user_id="u7", tool_calls=WEATHER))
    assert fleet.counted() == ["shop"]
    assert find(pipeline.store.clickhouse, fleet.tenant, "bot", "event", "mine") == [(fleet.tenant, "shop", first.id)]
    assert erase(pipeline, fleet.tenant, "bot", "user", "u7", operator="ops", reason="Asked to.") == 1
    assert pipeline.value(f"SELECT count() FROM texts WHERE tenant = '{fleet.tenant}' AND request != ''") == 0
    (later,) = fleet.take("sdk", fleet.call("bot", "resp_2", 1, {"previous_response_id": "resp_1"}, request=None))
    assert (later.has_request, later.text.request) == (False, "")


@pytest.mark.parametrize("link", ["previous_response_id", "provider_conversation"])
def test_metadata_that_is_too_long_for_a_name_names_no_conversation(fleet, link):
    (event,) = fleet.take("sdk", fleet.call(metadata={link: "The whole chat so far. " * 20}))
    assert event.conversation_id is None
