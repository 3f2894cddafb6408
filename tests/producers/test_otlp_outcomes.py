"""How a model call ended, in each dialect and in whichever order its span and its records come."""

import itertools
import json

import pytest

from keelwatch import limits
from keelwatch.producers.otlp import CallReader, read_export
from keelwatch.records.call_outcome import has_failed
from tests.producers.test_otlp import CHOICE, DETAILS, INDEXED, OPEN_INFERENCE, PROMPT, SPAN_EVENTS, events
from tests.support.otlp import attributes, chat, logs, parts, record, span, traces

SECOND = 10**9
FAILED = {"code": 2, "message": "Error code: 429 - {'error': {'code': 'rate_limit_exceeded'}}"}
BARE = chat(None, None)
ASKING = {
    "GenAI": (chat(response=None), []),
    "an empty answer": (chat(response=""), []),
    "indexed": ({"gen_ai.prompt.0.content": "Hello?"}, []),
    "OpenInference": ({name: value for name, value in OPEN_INFERENCE.items() if "output" not in name}, []),
    "older events": ({}, SPAN_EVENTS[:1]),
}
SUCCESS = traces(span(9, BARE, trace="cd" * 16))
"""Shows that the agent's spans have no content."""


def raised(kind, message=""):
    return {"name": "exception", "attributes": attributes({"exception.type": kind, "exception.message": message})}


def told(*exports):
    return [(event.request, event.response, event.error and event.error.split()[0]) for event in events(*exports)]


@pytest.mark.parametrize("dialect", ASKING)
def test_a_failed_span_is_an_event_with_its_error_and_its_length(dialect):
    fields, logged = ASKING[dialect]
    failed = span(1, fields | {"error.type": "RateLimitError"}, end=2 * SECOND, status=FAILED, events=logged)
    (event,) = events(traces(failed))
    assert (event.request, event.response, event.seconds, event.model) == ("Hello?", None, 2, None)
    assert event.error == f"RateLimitError (HTTP 429, rate_limit_exceeded): {FAILED['message']}"
    assert event.metadata["http_status"] == 429 and "error" not in event.metadata


@pytest.mark.parametrize(
    ("fields", "extra", "error"),
    [
        ({}, {"status": {"code": 2}}, "ProviderError"),
        ({"error.type": "timeout"}, {}, "timeout"),
        ({"error.type": "503"}, {"status": {"code": 2}}, "ProviderError (HTTP 503)"),
        ({}, {"status": {"code": 2, "message": "TimeoutError: Too slow."}}, "TimeoutError: Too slow."),
        (
            {"http.response.status_code": 500},
            {"events": [raised("openai.APIError", "No.")]},
            "APIError (HTTP 500): No.",
        ),
        ({"gen_ai.response.finish_reasons": ["stop"]}, {"events": [raised("Retried")]}, None),
        ({}, {"status": {"code": 1}, "events": [raised("Retried")]}, None),
        ({}, {"status": {"code": 2}, "events": [raised("asyncio.exceptions.CancelledError")]}, None),
        ({"error.type": "LengthFinishReasonError"}, {"status": {"code": 2}}, None),
    ],
)
def test_each_sign_of_a_failure_is_read(fields, extra, error):
    assert [event.error for event in events(traces(span(1, chat(response=None) | fields, **extra)))] == [error]


def test_keelwatchs_own_refusal_is_no_failure():
    (event,) = events(traces(span(1, chat(response=None) | {"error.type": "UnapprovedToolError"})))
    assert not has_failed({"error": event.error, **event.metadata})


def test_a_long_error_is_cut_at_a_word():
    (event,) = events(traces(span(1, chat(response=None), status={"code": 2, "message": "a-secret " * 9_000})))
    assert len(event.error) <= limits.ERROR_CHARS and event.error.endswith("a-secret …")


@pytest.mark.parametrize(
    "fields",
    [
        {
            **chat(response=None),
            "gen_ai.output.messages": [parts("assistant", "")[0] | {"finish_reason": "content_filter"}],
            "gen_ai.usage.input_tokens": 7,
            "gen_ai.usage.output_tokens": 3,
            "gen_ai.output.type": "json",
        },
        {
            **INDEXED,
            "gen_ai.completion.0.finish_reason": "content_filter",
            "gen_ai.usage.prompt_tokens": 7,
            "gen_ai.usage.completion_tokens": 3,
            "gen_ai.request.structured_output_schema": '{"type": "object"}',
        },
        {
            **OPEN_INFERENCE,
            "llm.invocation_parameters": '{"response_format": {"type": "json_object"}}',
            "output.value": json.dumps(
                {"choices": [{"finish_reason": "content_filter"}], "usage": {"input_tokens": 7, "output_tokens": 3}}
            ),
        },
    ],
    ids=["GenAI", "indexed", "OpenInference"],
)
def test_the_dialects_agree_on_an_answers_outcome(fields):
    (event,) = events(traces(span(1, fields, end=SECOND // 2)))
    names = ("finish_reason", "filtered", "input_tokens", "output_tokens", "json_output")
    assert [event.metadata[name] for name in names] == ["content_filter", True, 7, 3, True]
    assert (event.error, event.seconds) == (None, 0.5)


def test_a_stream_that_was_left_is_incomplete_and_no_failure():
    (event,) = events(traces(span(1, chat() | {"gen_ai.is_streaming": True})))
    assert (event.response, event.error, event.metadata["incomplete"]) == ("Hello.", None, True)


BROKEN = traces(span(1, BARE | {"error.type": "APIError"}, status={"code": 2}))
SO_FAR = logs(PROMPT, record(1, "gen_ai.choice", {"finish_reason": "error", "message": "Hel"}, at=1) | {"flags": 1})


@pytest.mark.parametrize("step", [1, -1], ids=["records first", "span first"])
@pytest.mark.parametrize(
    ("exports", "expected"),
    [
        ([logs(PROMPT), BROKEN], (None, "APIError")),
        ([SO_FAR, BROKEN], ("Hel", "APIError")),
        ([SO_FAR, traces(span(1, BARE))], ("Hel", None)),
        (
            [logs(record(1, DETAILS, fields=chat(response=None) | {"error.type": "APIError"})), BROKEN],
            (None, "APIError"),
        ),
    ],
    ids=["failed", "broken", "left", "details"],
)
def test_a_span_and_its_records_are_one_event_in_either_order(exports, expected, step):
    assert told(SUCCESS, *exports[::step]) == [("Hello?", *expected)]
    first, *again = events(SUCCESS, *exports[::step] * 2)
    assert all(event == first for event in again)


def test_records_alone_give_the_duration_and_an_earlier_span_its_tokens():
    answer = record(1, "gen_ai.choice", {"finish_reason": "length", "message": "Hello."}, at=SECOND)
    (alone,) = events(logs(PROMPT, answer))
    (joined,) = events(traces(span(1, BARE | {"gen_ai.usage.output_tokens": 3}, end=2 * SECOND)), logs(PROMPT, answer))
    assert (alone.seconds, alone.metadata["finish_reason"]) == (1, "length")
    assert (joined.seconds, joined.metadata["finish_reason"], joined.metadata["output_tokens"]) == (2, "length", 3)


def test_a_record_does_not_wait_for_a_span_that_may_never_come():
    assert told(SO_FAR) == [("Hello?", "Hel", None)]
    assert told(SUCCESS, logs(PROMPT, CHOICE | {"flags": 1})) == [("Hello?", "Hello.", None)]


def test_a_failure_with_no_content_is_an_event_unless_the_agent_has_capture_off():
    assert told(BROKEN) == [(None, None, "APIError")]
    assert told(SUCCESS, BROKEN) == told(SUCCESS, logs(record(1, "gen_ai.user.message")), BROKEN) == []
    reader = CallReader()
    reader.read(read_export(BROKEN))
    assert reader.read(read_export(SUCCESS)).silent == {("shop", "library", ()): 1}


@pytest.mark.parametrize("nested", [True, False], ids=["nested", "siblings"])
def test_a_failure_that_several_layers_saw_is_one_event(nested):
    layers = [
        traces(span(n, fields, parent=n + 1 if nested else 9, end=n, status=FAILED), scope=f"library {n}")
        for n, fields in enumerate((ASKING["OpenInference"][0], BARE, chat(response=None)), 1)
    ]
    for order in [layers] if nested else itertools.permutations(layers):
        assert len(events(*order)) == 1


def test_a_broken_stream_does_not_hide_the_answer_of_the_retry_around_it():
    broken = span(1, chat(response="Hel"), parent=2, status=FAILED)
    assert told(traces(broken), traces(span(2, chat(), end=2))) == [
        ("Hello?", "Hel", "ProviderError"),
        ("Hello?", "Hello.", None),
    ]
