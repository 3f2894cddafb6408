import base64
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import BadInputError
from keelwatch.producers.otlp import CallReader, calls, dialects, read_export
from keelwatch.records.event import Event
from tests.support.data import public_rows
from tests.support.otlp import TRACE, attributes, chat, logs, parts, record, span, traces

DETAILS = "gen_ai.client.inference.operation.details"
STRUCTURED = {"gen_ai.input.messages": parts("user", "Hello?"), "gen_ai.output.messages": parts("assistant", "Hello.")}
PROMPT = record(1, "gen_ai.user.message", {"content": "Hello?"})
CHOICE = record(1, "gen_ai.choice", {"index": 0, "message": {"content": "Hello."}}, at=1)
OPEN_INFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.text": "Hello?",
    "llm.output_messages.0.message.content": "Hello.",
}
INDEXED = {"gen_ai.prompt.0.content": "Hello?", "gen_ai.completion.0.content": "Hello."}
SPAN_EVENTS = [
    {"name": "gen_ai.user.message", "attributes": attributes({"content": "Hello?"})},
    {"name": "gen_ai.choice", "attributes": attributes({"message": '[{"text": "Hello."}]'})},
]
DIALECTS = {
    "GenAI as JSON": traces(span(1, chat())),
    "GenAI, structured": traces(span(1, STRUCTURED)),
    "GenAI in a log record": logs(record(1, DETAILS, fields=STRUCTURED)),
    "GenAI in a span's event": traces(span(1, {}, events=[{"name": DETAILS, "attributes": attributes(STRUCTURED)}])),
    "older events": logs(PROMPT, CHOICE),
    "older events on a span": traces(span(1, {}, events=SPAN_EVENTS)),
    "indexed": traces(span(1, INDEXED)),
    "OpenInference": traces(span(1, OPEN_INFERENCE)),
}


def events(*exports, reader=None):
    reader = reader or CallReader()
    return [Event.parse(found.content) for export in exports for found in reader.read(read_export(export)).found]


def said(*exports):
    return [(event.request, event.response) for event in events(*exports)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_event(dialect):
    (event,) = events(DIALECTS[dialect])
    assert (event.id, event.agent_id) == (f"{TRACE}-{1:016x}", "shop")
    assert (event.request, event.response, str(event.time)) == ("Hello?", "Hello.", "2026-01-05 10:00:00+00:00")


def test_ids_in_base64_are_the_same_ids():
    ids = {"traceId": base64.b64encode(bytes.fromhex(TRACE)).decode(), "spanId": "AAAAAAAAAAE="}
    assert events(traces(span(1, chat()) | ids)) == events(traces(span(1, chat())))


def test_indexes_are_sorted_as_numbers():
    prompts = {f"gen_ai.prompt.{n}.content": f"turn {n}" for n in sorted(range(12), key=str)}
    assert said(traces(span(1, INDEXED | prompts))) == [("turn 11", "Hello.")]


def test_instructions_tool_calls_and_their_results_are_kept():
    result = {"role": "user", "parts": [{"type": "tool_call_response", "response": {"seats": 2}}]}
    call = {"type": "tool_call", "id": "c1", "name": "book", "arguments": {"seat": "2A"}}
    fields = {
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.input.messages": [*parts("user", "Book it"), result],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [call]}],
    }
    (event,) = events(traces(span(1, fields)))
    assert (event.request, event.tool_calls) == ("Book it", [{"id": "c1", "name": "book", "arguments": {"seat": "2A"}}])
    assert [(m["role"], m["content"]) for m in event.messages] == [
        ("system", "Be brief."),
        ("user", "Book it"),
        ("tool", '{"seats":2}'),
    ]


BOOKING = {"name": "book", "arguments": {"seat": "2A"}, "result": "done"}
TOOL_SPANS = {
    "GenAI": {
        "gen_ai.tool.name": "book",
        "gen_ai.tool.call.arguments": {"seat": "2A"},
        "gen_ai.tool.call.result": "done",
    },
    "OpenInference": {
        "openinference.span.kind": "TOOL",
        "tool.name": "book",
        "input.value": '{"seat": "2A"}',
        "output.value": "done",
    },
}


@pytest.mark.parametrize("dialect", TOOL_SPANS)
def test_a_tool_span_is_a_tool_call_beside_the_model_call_that_asked(dialect):
    asking = span(1, {"gen_ai.prompt.0.content": "Book it", "gen_ai.completion.0.tool_calls.0.name": "book"})
    running = traces(span(2, TOOL_SPANS[dialect] | {"session.id": "c1"}, end=2 * 10**9))
    exchange, call, again = events(traces(asking), running, running)
    assert (exchange.tool_calls, exchange.tool_use) == ([{"name": "book"}], None)
    assert call.tool_use.model_dump(exclude_defaults=True) == BOOKING | {"seconds": 2.0}
    assert (call.id, call.conversation_id, call) == (f"{TRACE}-{2:016x}", "c1", again)


def test_a_tool_that_raised_is_a_failed_call():
    raised = [{"name": "exception", "attributes": attributes({"exception.type": "KeyError"})}]
    (event,) = events(traces(span(1, {"gen_ai.tool.name": "book"}, status={"code": 2}, events=raised)))
    assert (event.tool_use.status, event.tool_use.error, event.response) == ("failed", "KeyError", None)


def test_nested_spans_of_one_tool_call_are_one_event_and_a_second_call_is_another():
    inner, outer = TOOL_SPANS.values()
    assert len(events(traces(span(1, inner, parent=2), span(2, outer, end=2), span(3, outer, start=3, end=4)))) == 2


def test_a_tool_call_does_not_stand_for_the_answer_of_the_agent_around_it():
    agent = span(2, chat() | {"gen_ai.operation.name": "invoke_agent"}, end=2)
    assert said(traces(span(1, TOOL_SPANS["GenAI"], parent=2), agent))[1] == ("Hello?", "Hello.")


INNER, BETWEEN = span(1, OPEN_INFERENCE, parent=2, start=2, end=3), span(2, {}, parent=3, start=1, end=4)
OUTER = span(3, chat(), end=5)


@pytest.mark.parametrize(
    "exports",
    [
        [traces(OUTER, BETWEEN, INNER)],
        [traces(INNER), traces(BETWEEN), traces(OUTER)],
        [traces(OUTER), traces(BETWEEN, INNER)],
        [
            traces(INNER, BETWEEN),
            traces(span(3, chat("Hi", "Final: hello") | {"gen_ai.operation.name": "invoke_agent"})),
        ],
        [traces(span(1, chat(), parent=9), scope="one"), traces(span(2, INDEXED, parent=9), scope="other")],
        [traces(span(1, chat())), DIALECTS["GenAI in a log record"]],
        [logs(PROMPT), traces(span(1, chat(None, None))), logs(CHOICE)],
        [logs(PROMPT, CHOICE), traces(OUTER, BETWEEN, span(1, chat(None, None), parent=2))],
    ],
    ids=["together", "apart", "outer first", "agent", "siblings", "span and log", "prompt apart", "logs and wrapper"],
)
def test_one_model_call_is_one_event(exports):
    assert said(*exports) == [("Hello?", "Hello.")]


def test_the_same_words_said_twice_are_two_events():
    assert said(traces(span(1, chat(), parent=3), span(2, chat(), parent=3), OUTER)) == [("Hello?", "Hello.")] * 2


def test_another_call_made_inside_a_call_is_its_own_event():
    assert said(traces(span(1, chat("Safe?", "Yes"), parent=3), OUTER)) == [("Safe?", "Yes"), ("Hello?", "Hello.")]


def test_a_failed_try_does_not_hide_the_answer_of_the_call_around_it():
    failed = span(1, chat(response=None), parent=3, status={"code": "STATUS_CODE_ERROR"})
    assert said(traces(failed), traces(OUTER)) == [("Hello?", None), ("Hello?", "Hello.")]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_retried_export_gives_the_same_event_again_even_after_a_restart(dialect):
    first, again = events(DIALECTS[dialect], DIALECTS[dialect])
    assert [first] == [again] == events(DIALECTS[dialect])


def test_a_retry_keeps_its_agent_when_the_agents_span_came_between():
    call = traces(span(1, chat(), parent=2))
    first, again = events(call, traces(span(2, {"gen_ai.agent.name": "planner"})), call)
    assert first == again


def test_log_records_without_spans_are_paired_in_order():
    def turn(text):
        return record(0, "gen_ai.user.message", {"content": text}), record(0, "gen_ai.choice", {"message": text * 2})

    assert said(logs(*turn("a"), *turn("b"))) == [("a", "aa"), ("b", "bb")]


def test_agent_parent_and_conversation_come_from_the_spans_above():
    planner = span(3, {"gen_ai.agent.id": "planner", "gen_ai.conversation.id": "c1"})
    (event,) = events(traces(span(1, chat(), parent=2), span(2, {"gen_ai.agent.name": "writer"}, parent=3), planner))
    assert (event.agent_id, event.parent_id, event.conversation_id, event.model) == ("writer", "planner", "c1", "small")


def test_hidden_content_is_absent_and_not_text():
    hidden = {"llm.input_messages.0.message.contents.0.message_content.text": "__REDACTED__"}
    assert said(traces(span(1, OPEN_INFERENCE | hidden))) == [(None, "Hello.")]


def test_calls_without_content_are_counted_until_their_agent_sends_some():
    reader, bare = CallReader(), read_export(traces(span(5, chat(None, None)), span(6, {"http.method": "GET"})))
    assert reader.read(bare)[:2] == ([], {("shop", "library", ()): 1})
    reader.read(read_export(logs(PROMPT, CHOICE)))
    assert reader.read(bare)[:2] == ([], {})


def test_one_tenant_never_sees_anothers_prompt():
    reader = CallReader()
    reader.read(read_export(logs(PROMPT)), "one")
    assert reader.read(read_export(logs(CHOICE)), "other").found[0].content["request"] is None


def test_the_oldest_traces_are_forgotten(monkeypatch):
    monkeypatch.setattr(calls, "MEMORY_BYTES", 10_000)
    others = [logs(PROMPT | {"traceId": f"{n:032x}"}) for n in range(1, 20)]
    newest = logs(CHOICE | {"traceId": f"{19:032x}"})
    assert said(logs(PROMPT), *others, newest, logs(CHOICE)) == [("Hello?", "Hello."), (None, "Hello.")]


def test_a_bad_span_costs_only_itself():
    found = CallReader().read(read_export(traces(7, span(1, chat()) | {"spanId": "?"}, span(3, chat())))).found
    assert [f.content["response"] for f in found if f.content] == ["Hello."]
    assert [f.place for f in found if f.fault] == ["span 1", "span 2"]


def test_an_unexpected_error_costs_only_its_span_and_quotes_nothing(monkeypatch):
    def span_kind(attributes):
        if "odd" in attributes:
            raise KeyError("a prompt")
        return "model"

    monkeypatch.setattr(dialects, "span_kind", span_kind)
    odd, good = CallReader().read(read_export(traces(span(1, {"odd": 1}), span(2, chat(), end=2)))).found
    assert (odd.fault, good.content["response"]) == ("it could not be read (KeyError)", "Hello.")


ANSWERED = [*parts("user", "Old?"), *parts("assistant", "Done.")]
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
MEDIA = {
    "GenAI": {"gen_ai.input.messages": [*ANSWERED, {"role": "user", "parts": [{"type": "uri", "modality": "image"}]}]},
    "indexed": {"gen_ai.prompt.0.content": "Old?", "gen_ai.prompt.1.content": json.dumps([IMAGE])},
    "OpenInference": {
        "llm.input_messages.0.message.content": "Old?",
        "llm.input_messages.1.message.contents.0.message_content.type": "image",
    },
}


@pytest.mark.parametrize("dialect", MEDIA)
def test_a_turn_of_media_alone_is_marked(dialect):
    assert said(traces(span(1, MEDIA[dialect] | {"gen_ai.completion.0.content": "A cat."}))) == [
        ("[media: image]", "A cat.")
    ]


def test_a_turn_of_media_alone_is_marked_in_the_older_events():
    assert said(logs(PROMPT, record(1, "gen_ai.user.message", {"content": [IMAGE]}), CHOICE)) == [
        ("[media: image]", "Hello.")
    ]


def test_a_tool_result_in_a_users_message_is_not_the_question():
    result = {"role": "user", "content": "Rain.", "tool_call_id": "t"}
    fields = OPEN_INFERENCE | {f"llm.input_messages.1.message.{name}": value for name, value in result.items()}
    assert said(traces(span(1, fields))) == [("Hello?", "Hello.")]


def test_the_calls_of_other_choices_are_not_the_first_ones():
    name = "llm.output_messages.{}.message.tool_calls.0.tool_call.function.name"
    fields = OPEN_INFERENCE | {name.format(0): "book", name.format(1): "cancel"}
    assert events(traces(span(1, fields)))[0].tool_names() == ("book", "cancel")
    assert events(traces(span(1, fields | {"llm.invocation_parameters": '{"n": 2}'})))[0].tool_names() == ("book",)


@pytest.mark.parametrize(
    ("kind", "count", "agent"),
    [
        ("otlp_json_openinference", 7, "unknown_service"),
        ("tempo_batches_gen_ai", 2, "helm_agent"),
        ("jaeger_gen_ai", 2, "helm_agent"),
        ("otlp_json_spec_example", 0, None),
    ],
)
def test_real_exports_give_one_event_for_each_model_call(kind, count, agent):
    found = events(*(row["payload"] for row in public_rows("otel_traces") if row["format"] == kind))
    calls, found = [event for event in found if event.tool_use], [event for event in found if not event.tool_use]
    assert [event.agent_id for event in found] == [agent] * count
    assert [(call.tool_use.name, "NAMESPACE" in call.response) for call in calls] == [("helm_list_releases", True)] * (
        agent == "helm_agent"
    )
    assert all(event.request and event.model and (event.response or event.tool_calls) for event in found)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


ODD = [None, True, -1, 1e400, "", "[{", '[{"role": [], "parts": [{"type": []}, 1]}]', [], [None], {}, {"values": 1}]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.sampled_from([*DIALECTS.values(), traces(span(1, TOOL_SPANS["GenAI"]))]),
    st.integers(0, 999),
    st.sampled_from(ODD),
)
def test_a_damaged_export_is_read_or_refused_with_a_cause(export, where, odd):
    damaged = copy.deepcopy(export)
    every = list(places(damaged))
    owner, key = every[where % len(every)]
    owner[key] = odd
    try:
        parsed = read_export(damaged)
    except BadInputError:
        return
    for found in CallReader().read(parsed).found:
        assert "could not be read" not in found.fault if found.fault else json.dumps(found.content)
