"""Long chats under the real OpenTelemetry SDK's limits: the right question, or none and a notice."""

import json
import subprocess
import sys

import openai
import pytest
from google.protobuf.json_format import MessageToDict
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from keelwatch.producers.files import ReadOptions, read_rows
from keelwatch.producers.otlp import CallReader, losses, read_export
from keelwatch.records.event import Event
from tests.support.data import ROOT
from tests.support.otlp import span, traces
from tests.support.providers import TEXT

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def history(length):
    return [{"role": "user" if (length - n) % 2 else "assistant", "content": f"message {n + 1}"} for n in range(length)]


def traced(work, instrumentor=None, **limits):
    exporter, tracing = InMemorySpanExporter(), TracerProvider(span_limits=SpanLimits(**limits), shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    if instrumentor:
        instrumentor().instrument(tracer_provider=tracing)
    try:
        work(tracing.get_tracer("app"))
    finally:
        if instrumentor:
            instrumentor().uninstrument()
    return MessageToDict(encode_spans(exporter.get_finished_spans()))


def traced_with_bodies(work, **limits):
    """Cut to 128 attributes with the bodies among them. Which ones an SDK keeps differs between its releases."""
    export = traced(work, OpenInference, max_span_attributes=10_000, **limits)
    for each in export["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        last = ("input.", "output.", "openinference.")
        attributes = sorted(each["attributes"], key=lambda attribute: attribute["key"].startswith(last))
        each |= {"attributes": attributes[-128:], "droppedAttributesCount": len(attributes[:-128])}
    return export


def read(export):
    """Each event, with the limit that its notice names."""
    events = []
    for found in CallReader().read(read_export(export)).found:
        event = Event.parse(found.content)
        limit = event.metadata.get("cut_by")
        assert f"Raise {limit}" in found.notice if limit else found.notice is None
        events.append((event.request, event.response, limit))
    return events


@pytest.fixture
def chat(provider):
    def chat(messages, api="chat", **more):
        with openai.OpenAI(base_url=provider.url, api_key="unused") as client:
            if api == "chat":
                return list(client.chat.completions.create(model="m", messages=messages, **more))
            return list(client.responses.create(model="m", input=messages, **more))

    return chat


LENGTHS = [3, 55, 57, 58, 59, 60, 61, 62, 71, 200]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openinference_is_read_from_the_bodies_that_survive(chat, api, stream):
    export = traced_with_bodies(lambda _: [chat(history(n), api, stream=stream) for n in LENGTHS])
    assert read(export) == [(f"message {n}", TEXT, None) for n in LENGTHS]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openinference_keeps_its_last_question_and_answer_under_the_default_limit(chat, api):
    export = traced(lambda _: [chat(history(n), api) for n in LENGTHS], OpenInference)
    assert [event[:2] for event in read(export)] == [(f"message {n}", TEXT) for n in LENGTHS]


def test_the_tool_calls_of_a_long_chat_survive_too(chat):
    (found,) = CallReader().read(read_export(traced(lambda _: chat(history(71), tools=TOOLS), OpenInference))).found
    assert Event.parse(found.content).tool_names() == ("weather",)


def test_audio_which_openinference_leaves_out_of_its_messages_is_marked(chat):
    spoken = {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}]}
    assert read(traced(lambda _: chat([*history(3), spoken]), OpenInference)) == [("[media: audio]", TEXT, None)]


def test_with_the_bodies_cut_too_no_older_question_is_taken(chat):
    export = traced(lambda _: chat(history(71)), OpenInference, max_attribute_length=200)
    assert read(export) in ([(*said, losses.ATTRIBUTE_COUNT)] for said in ((None, None), ("message 71", TEXT)))


def test_a_text_that_the_length_limit_cut_says_so(chat):
    export = traced(
        lambda _: chat([{"role": "user", "content": "word " * 99}]), OpenInference, max_attribute_length=200
    )
    cut = "word " * 40 + f"\n[not captured: the rest, cut by {losses.VALUE_LENGTH}]"
    assert read(export) == [(cut, TEXT, losses.VALUE_LENGTH)]


UNDER_OPENLLMETRY = """
import json, sys, openai
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from tests.producers.test_otlp_limits import history, traced

def chat(_):
    openai.OpenAI(base_url=sys.argv[1], api_key="unused").chat.completions.create(model="m", messages=history(71))

print(json.dumps(traced(chat, OpenAIInstrumentor, max_attribute_length=500)))
"""


def test_messages_that_the_length_limit_cut_cost_the_question_and_not_the_answer(provider):
    # In a process of its own: this instrumentation leaves the client patched after `uninstrument`.
    export = json.loads(subprocess.check_output([sys.executable, "-c", UNDER_OPENLLMETRY, provider.url], cwd=ROOT))
    assert read(export) == [(None, TEXT, losses.VALUE_LENGTH)]


def indexed(length, order=list):
    asked = order(list(enumerate(history(length))))
    return {f"gen_ai.prompt.{n}.{name}": value for n, message in asked for name, value in message.items()}


ANSWER = {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "Done."}
ORDERS = {
    "question first": lambda n: indexed(n) | ANSWER,
    "answer first": lambda n: ANSWER | indexed(n),
    "last message first": lambda n: indexed(n, reversed) | ANSWER,
}


@pytest.mark.parametrize("keeps", ["what this SDK keeps", "the oldest", "the newest"])
@pytest.mark.parametrize("order", ORDERS)
def test_whatever_an_sdk_drops_the_question_is_right_or_missing_with_a_notice(order, keeps):
    for length in (5, 62, 63, 64, 65, 66, 67, 129):
        fields = ORDERS[order](length)
        if keeps == "what this SDK keeps":
            export = traced(lambda tracer, fields=fields: tracer.start_span("chat", attributes=fields).end())
        else:
            kept = list(fields.items())[slice(128) if keeps == "the oldest" else slice(-128, None)]
            export = traces(span(1, dict(kept), droppedAttributesCount=len(fields) - len(kept)))
        ((request, response, limit),) = read(export)
        assert request in (f"message {length}", None)
        assert (request, response) == (f"message {length}", "Done.") or limit == losses.ATTRIBUTE_COUNT
        assert (limit is None) == (len(fields) <= 128)


def test_the_question_is_kept_where_only_the_oldest_messages_went():
    kept = dict(list((indexed(99) | ANSWER).items())[-128:])
    assert read(traces(span(1, kept, droppedAttributesCount=72))) == [("message 99", "Done.", losses.ATTRIBUTE_COUNT)]


def test_a_full_span_with_no_answer_is_not_trusted_though_its_count_was_lost():
    assert read(traces(span(1, indexed(64)))) == [(None, None, losses.ATTRIBUTE_COUNT)]


def test_a_hole_in_the_numbers_hides_the_question_only_if_it_comes_after_it():
    later = {"gen_ai.prompt.9.role": "user", "gen_ai.prompt.9.content": "Last"}
    assert read(traces(span(1, indexed(3) | later | ANSWER))) == [("Last", "Done.", None)]
    later["gen_ai.prompt.9.role"] = "tool"
    assert read(traces(span(1, indexed(3) | later | ANSWER))) == [(None, "Done.", losses.ATTRIBUTE_COUNT)]


def test_parts_that_the_length_limit_cut_are_not_taken_for_words():
    cut = {"gen_ai.prompt.2.content": '[{"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBO'}
    mark = f"[not captured: the rest, cut by {losses.VALUE_LENGTH}]"
    assert read(traces(span(1, indexed(3) | cut | ANSWER))) == [(mark, "Done.", losses.VALUE_LENGTH)]


def test_a_span_that_lost_its_last_events_gives_no_older_question():
    asked = {"name": "gen_ai.user.message", "attributes": [{"key": "content", "value": {"stringValue": "Old"}}]}
    assert read(traces(span(1, {}, events=[asked], droppedEventsCount=3))) == [(None, None, losses.EVENT_COUNT)]


def test_a_replay_names_the_limit_once(tmp_path):
    spans = [span(n, indexed(9), droppedAttributesCount=4) for n in (1, 2)]
    (path := tmp_path / "spans.json").write_text(json.dumps(traces(*spans)))
    notices = []
    assert [read.row.fault for read in read_rows(path, ReadOptions(tell=notices.append))] == [None, None]
    assert notices == [f"2 {losses.notice('shop', losses.ATTRIBUTE_COUNT)}"]
