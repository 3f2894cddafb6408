"""Which name an agent gets, and what is said of a model call in a dialect that is not known."""

import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.producers.otlp import CallReader, read_export
from keelwatch.producers.otlp.spooled import SpooledExports
from tests.support.otlp import chat, span, traces

UUID = str(uuid.UUID(int=0x1234_5678_9ABC_4DEF_8123_4567_89AB_CDEF))
ID, NAME = "gen_ai.agent.id", "gen_ai.agent.name"
GENERATION = {"langfuse.observation.type": "generation"}


def read(*spans, scope="library"):
    return CallReader().read(read_export(traces(*spans, scope=scope)))


def agents(*spans):
    return [(found.content["agent_id"], found.content["parent_id"]) for found in read(*spans).found]


@pytest.mark.parametrize(
    "key", [UUID, UUID.replace("-", ""), f"agent-{UUID}", "asst_abc", "9f3c21ab", "x7Kq2mZp9RtL4vB"]
)
def test_a_name_outranks_a_random_id(key):
    assert agents(span(1, chat() | {ID: key, NAME: "refunds"})) == [("refunds", None)]
    assert agents(span(1, chat() | {ID: key})) == [(key, None)]


@pytest.mark.parametrize("key", ["planner", "support-bot-2", "SupportBotV2", "billing_agent_2024", "客服"])
def test_an_id_that_somebody_chose_outranks_the_name(key):
    assert agents(span(1, chat() | {ID: key, NAME: "Our assistant"})) == [(key, None)]


def test_a_random_id_has_the_name_that_stands_beside_it_above():
    assert agents(span(1, chat() | {ID: UUID}, parent=9), span(9, {ID: UUID, NAME: "refunds"})) == [("refunds", None)]


def test_in_a_file_a_later_export_names_an_earlier_one():
    exports = SpooledExports(None)
    exports.add("line 1", read_export(traces(span(1, chat(), parent=9))))
    exports.add("line 2", read_export(traces(span(9, {NAME: "refunds", "session.id": "chat-1"}))))
    named = [(at, found.content["agent_id"], found.content["conversation_id"]) for at, found in exports.events()]
    assert named == [("line 1", "refunds", "chat-1")]


@pytest.mark.parametrize(
    "fields",
    [
        {"acme.span.kind": "LLM", "acme.input": "Private?"},
        {"acme.model": "small", "acme.prompt": "Private?"},
        {"gen_ai.operation.name": "chat", "acme.request_body": "Private?"},
    ],
)
def test_a_call_in_an_unknown_dialect_is_reported_without_its_text(fields):
    found, silent, _ = read(span(1, fields), scope="acme")
    (call,) = silent
    assert not found and "'acme'" in call.notice and list(fields)[-1] in call.notice and "Private" not in call.notice


@pytest.mark.parametrize("fields", [{"http.route": "/chat"}, {"device.model.name": "Pixel", "request": "GET /"}])
def test_other_spans_are_not_reported(fields):
    assert read(span(1, fields))[:2] == ([], {})


def test_a_call_without_content_is_reported_though_others_of_its_agent_have_some():
    found, silent, _ = read(span(1, chat()), span(2, chat(None, None)))
    assert len(found) == 1 and [call.agent_id for call in silent] == ["shop"]


def test_a_half_that_cannot_be_read_is_reported_and_not_stored_as_words():
    said = {"langfuse.observation.input": json.dumps({"a": 1, "b": 2}), "langfuse.observation.output": "Rain."}
    (found,) = read(span(1, GENERATION | said)).found
    assert (found.content["request"], found.content["response"]) == (None, "Rain.")
    assert "langfuse.observation.input" in found.notice


_DIALECTS = [
    (GENERATION, "", "langfuse.observation.input langfuse.observation.output langfuse.observation.usage_details"),
    ({"langfuse.observation.type": "tool"}, "", "langfuse.observation.input langfuse.observation.output"),
    ({"ai.operationId": "ai.streamText.doStream"}, "ai", "ai.prompt.messages ai.prompt.tools ai.response.toolCalls"),
    ({"gen_ai.request.model": "m"}, "logfire.openai", "request_data response_data events gen_ai.output.messages"),
    ({"gen_ai.request.model": "m"}, "logfire.openai_agents", "raw_input input output response events tools"),
]
_KEYS = st.sampled_from(["role", "content", "messages", "message", "type", "tool_calls", "event.name", "args", "text"])
_VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["", "user", "assistant", "tool", "text", "gen_ai.choice"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(_DIALECTS), st.lists(_VALUES, min_size=6, max_size=6))
def test_whatever_a_tracer_recorded_gives_an_event_or_a_notice(dialect, values):
    marks, scope, names = dialect
    fields = {name: json.dumps(value) for name, value in zip(names.split(), values, strict=False)}
    found, silent, _ = read(span(1, marks | fields | {"gen_ai.response.id": "r1"}), scope=scope)
    assert [each.fault for each in found] == [None] or (silent and not found)
