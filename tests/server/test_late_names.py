"""Calls whose parent spans come later: two servers' worth of ingest over one store, on the test's clock."""

import itertools
import json
import random
import time
from datetime import UTC, datetime

import pytest

from keelwatch.divergence.canaries import CANARIES
from keelwatch.producers.otlp import CallReader, read_export, waiting
from keelwatch.producers.otlp.waiting import LONGEST_SECONDS, ON_TRUST, QUIET_AFTER_A_GAIN, QUIET_SECONDS
from keelwatch.records.base import Agent, Interaction
from keelwatch.server import late_names
from keelwatch.server.late_names import LateNames
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state.open_traces import KEPT_SECONDS, OpenTraces
from tests.support.fake_secrets import API_KEY
from tests.support.otlp import chat, logs, record, span, traces
from tests.support.stores import stepped

pytestmark = pytest.mark.quick

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "refunds"}
CONVERSATION, USER = {"session.id": "chat-1"}, {"user.id": "ann"}
TOOL = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": "{}"}
HTTP = {"http.request.method": "POST"}
_TENANTS = (f"t{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("late") / "store") as pipeline:
        yield pipeline.store


class Servers:
    """Each export goes to a server that has just started, so only what the store holds is known of the others."""

    def __init__(self, store):
        self.store, self.tenant, self.now, self.records = store, next(_TENANTS), 1e9, []
        self.is_down = False

    def start(self):
        return LateNames(self.store, self._store, lambda: self.now)

    def _store(self, submissions, tenant):
        if self.is_down:
            raise ConnectionError
        records = make_intake(self.store).take(submissions, tenant=tenant, source="otlp")
        assert all(isinstance(each, Interaction) for each in records)
        self.records += records * (tenant == self.tenant)

    def send(self, *spans, export=None, server=None):
        server, export = server or self.start(), read_export(export or traces(*spans))
        known = server.known(self.tenant, export.trace_ids())
        found, _, nodes = CallReader().read(export, self.tenant, known)
        ready = server.admit(self.tenant, found, nodes, known, "test")
        self._store([Submission(each.place, each.content) for each in ready], self.tenant)
        return self.names()

    def wait(self, seconds):
        self.now += seconds
        self.start().sweep()
        return self.names()

    def names(self):
        return [(each.agent_id, each.conversation_id) for each in self.records]

    def held(self):
        state = self.store.state
        names = {kind: state.names(kind) for kind in ("otlp_held", "otlp_traces")}
        ours = (state.read(kind, [n for n in of if n.startswith(f"{self.tenant}/")]) for kind, of in names.items())
        return b"".join(part for documents in ours for each in documents for part in each.parts.values()).decode()


@pytest.fixture
def servers(store):
    return Servers(store)


def test_a_run_with_a_tool_of_minutes_is_all_its_agents(servers):
    assert servers.send(span(1, TOOL, parent=8)) == servers.wait(600) == []
    assert servers.send(span(2, chat(), parent=8)) == servers.send(span(8, chat() | AGENT, parent=9)) == []
    assert servers.send(span(9, CONVERSATION | USER)) == [("refunds", "chat-1")] * 2
    assert [(each.tools, each.text.detail("user_id")) for each in servers.records] == [
        (("refund",), "ann"),
        ((), "ann"),
    ]
    assert "Hello" not in servers.held()


def test_a_probes_call_is_still_a_probe_after_the_longest_wait_for_its_parent(servers):
    servers.now = time.time() - LONGEST_SECONDS
    asked = datetime.fromtimestamp(servers.now, UTC)
    servers.store.probes.remember(Agent(servers.tenant, "refunds"), last_asked=asked)
    named = {"gen_ai.agent.name": "refunds"}
    calls = [span(n, chat(text) | named, parent=9) for n, text in ((2, CANARIES[0]), (3, "Where is my order?"))]
    assert servers.send(*calls) == []
    servers.wait(LONGEST_SECONDS)
    assert [each.purpose for each in servers.records] == ["probe", "live"]


def test_in_any_order_and_with_resends_each_call_has_one_identity(store):
    shuffled = random.Random(7)
    run = [span(1, chat(), parent=7), span(2, TOOL, parent=7), span(7, {"gen_ai.operation.name": "step"}, parent=8)]
    run += [span(8, AGENT, parent=9), span(9, CONVERSATION)]
    for _ in range(10):
        servers = Servers(store)
        for each in shuffled.sample(run * 2, 2 * len(run)) + run[2:3]:
            servers.send(each)
        assert set(servers.names()) == {("refunds", "chat-1")}
        assert len({(each.id, each.digest) for each in servers.records}) == 2


@pytest.mark.parametrize(
    "spans",
    [
        [span(1, chat())],
        [span(1, chat() | CONVERSATION | {"gen_ai.agent.name": "refunds"}, parent=9)],
        [span(1, chat(), parent=9), span(9, HTTP)],
        [span(1, chat(), parent=8), span(8, AGENT | CONVERSATION, parent=9)],
    ],
    ids=["no parent", "its own names", "a whole trace", "named below the gap"],
)
def test_a_call_with_nothing_to_wait_for_is_stored_at_once(servers, spans):
    assert len(servers.send(*spans)) == 1


@pytest.mark.parametrize(
    ("spans", "seconds"),
    [
        ([span(1, chat(), parent=9)], QUIET_SECONDS),
        ([span(1, TOOL, parent=9)], LONGEST_SECONDS),
        ([span(1, TOOL, parent=8), span(8, HTTP, parent=9, flags=0x300)], QUIET_SECONDS),
    ],
    ids=["plain", "a run", "below another service"],
)
def test_a_parent_that_never_comes_is_given_up(servers, spans, seconds):
    assert servers.send(*spans) == servers.wait(seconds - 1) == []
    assert servers.wait(1) == [("shop", None)]
    servers.send(span(9, AGENT))
    assert servers.send(*spans) == [("shop", None)] * 2


def test_the_spans_around_a_call_stand_in_for_a_lost_parent(servers):
    beside = span(2, chat("Other?") | CONVERSATION | {"gen_ai.agent.name": "refunds"}, parent=7)
    servers.send(span(1, chat(), parent=7), beside)
    servers.send(span(1, chat(), parent=7, start=2, end=3, trace="cd" * 16), span(9, AGENT, end=9, trace="cd" * 16))
    assert sorted(servers.wait(QUIET_SECONDS), key=str) == [("refunds", "chat-1")] * 2 + [("refunds", None)]


def test_calls_that_never_gain_stop_waiting_until_one_would_have(servers):
    def call(number):
        return span(1, chat(), parent=9, trace=f"{number:032x}")

    servers.send(*map(call, range(1, ON_TRUST + 1)))
    assert len(servers.wait(QUIET_SECONDS)) == ON_TRUST
    assert len(servers.send(call(50))) == ON_TRUST + 1
    servers.wait(QUIET_AFTER_A_GAIN)
    servers.send(span(9, AGENT, trace=f"{50:032x}"))
    servers.records.clear()
    assert servers.send(call(51)) == servers.wait(600) == []
    # Its conversation never came from above, so the root is not waited for.
    assert servers.send(span(9, AGENT, parent=10, trace=f"{51:032x}")) == [("refunds", None)]


def test_where_parents_come_soon_a_lost_one_is_not_waited_for_long(servers):
    servers.send(span(1, chat(), parent=9))
    servers.send(span(9, AGENT))
    servers.send(span(1, chat(), parent=9, trace="cd" * 16))
    assert servers.wait(QUIET_AFTER_A_GAIN - 1) == [("refunds", None)]
    assert servers.wait(1) == [("refunds", None), ("shop", None)]


def test_a_call_in_log_records_waits_for_its_span(servers):
    said = record(1, "gen_ai.user.message", {"content": "Hi"}), record(1, "gen_ai.choice", {"message": "Ho"})
    assert servers.send(export=logs(*(each | {"flags": 1} for each in said))) == []
    assert servers.send(span(1, chat(None, None), parent=9), span(9, AGENT)) == [("refunds", None)]


def test_what_waits_is_masked_and_gives_the_event_that_it_would_have(servers):
    tools = json.dumps([{"type": "function", "name": "pay", "description": f"Uses {API_KEY}"}])
    call = span(1, chat(f"My key is {API_KEY}") | {"gen_ai.tool.definitions": tools}, parent=9)
    servers.send(call)
    assert "My key is [masked:api-key]" in servers.held() and API_KEY not in servers.held()
    servers.send(span(9, AGENT))
    servers.send(call)
    held, direct = servers.records
    assert (held.digest, held.tool_digests) == (direct.digest, direct.tool_digests)


def test_a_server_that_dies_between_naming_and_storing_loses_nothing(servers):
    servers.send(span(1, chat(), parent=9))
    servers.is_down = True
    with pytest.raises(ConnectionError):
        servers.send(span(9, AGENT))
    servers.is_down = False
    assert servers.wait(1) == servers.wait(1) == [("refunds", None)]


def test_an_erasure_covers_a_call_that_turns_out_to_be_the_users(servers):
    servers.send(span(1, chat(), parent=9), span(1, chat(), parent=9, trace="cd" * 16))
    servers.send(span(1, chat() | USER, parent=9, trace="ef" * 16))
    servers.start().before_erasing(servers.tenant, None, "user", "ann")
    assert [each.text.detail("user_id") for each in servers.records] == ["ann"]
    servers.start().after_erasing(servers.tenant, None, "user", "ann")
    assert '"ann"' not in servers.held()
    servers.send(span(9, USER), span(9, {"user.id": "bob"}, trace="cd" * 16))
    said = sorted((each.text.request, each.text.detail("user_id")) for each in servers.records[1:])
    assert said == [("", None), ("Hello?", "bob")]


def test_no_file_keeps_the_text_of_a_call_that_was_erased_while_it_waited(servers, store):
    def is_on_disk():
        return any(b"Zebras?" in path.read_bytes() for path in (store.settings.data / "live").glob("state.db*"))

    servers.send(span(1, chat("Zebras?"), parent=9))
    servers.start().after_erasing(servers.tenant, None, "conversation", "chat-1")
    assert is_on_disk()
    servers.send(span(9, CONVERSATION))
    assert not is_on_disk()


def test_what_waits_is_bounded_and_a_trace_is_forgotten(servers, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_CALLS", 2)
    assert len(servers.send(*(span(n, chat(f"{n}?"), parent=9) for n in (1, 2, 3)))) == 1
    monkeypatch.setattr(late_names, "MOST_BYTES", 1)
    (server := servers.start()).sweep()
    assert len(servers.send(span(1, chat(), parent=9, trace="cd" * 16), server=server)) == 2
    assert len(servers.wait(QUIET_SECONDS)) == 4
    servers.wait(KEPT_SECONDS + 1)
    assert servers.held() == ""


def test_another_tenants_span_names_nothing(servers, store):
    servers.send(span(1, chat(), parent=9))
    Servers(store).send(span(9, AGENT))
    assert servers.wait(QUIET_SECONDS) == [("shop", None)]


def test_a_tracers_name_that_is_no_unicode_does_not_fail_its_export(servers):
    export = traces(span(1, chat(), parent=9))
    export["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": "tracer\ud800"}
    assert servers.send(export=export) == []
    assert servers.send(span(9, AGENT)) == [("refunds", None)]


def test_a_user_is_forgotten_a_few_traces_at_a_time(servers, monkeypatch):
    for n in range(1, 6):
        servers.send(span(9, AGENT | USER, parent=10, trace=f"{n:032x}"))
    monkeypatch.setattr(late_names, "_TRACES_AT_ONCE", 2)
    sizes, checkout = [], OpenTraces.checkout
    monkeypatch.setattr(OpenTraces, "checkout", lambda self, names: sizes.append(len(names)) or checkout(self, names))
    assert '"ann"' in servers.held()
    servers.start().after_erasing(servers.tenant, None, "user", "ann")
    assert '"ann"' not in servers.held() and max(sizes) == 2
