"""The readers of how a model call ended, which every way in shares."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.records.call_failure import CallFailure
from keelwatch.records.call_outcome import outcome_in
from keelwatch.records.request_settings import asks_for_json

ANTHROPIC = {"input_tokens": 2, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 1, "output_tokens": 3}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}, "stop"),
        ({"output": [], "status": "completed", "usage": {"input_tokens": 7, "output_tokens": 3}}, "completed"),
        ({"stop_reason": "end_turn", "usage": ANTHROPIC}, "end_turn"),
        ({"stop_reason": "end_turn", "usage": ANTHROPIC | {"prompt_tokens": 7}}, "end_turn"),
        ({"stopReason": "max_tokens", "usage": {"inputTokens": 7, "outputTokens": 3}}, "max_tokens"),
        ({"done_reason": "length", "prompt_eval_count": 7, "eval_count": 3}, "length"),
    ],
)
def test_each_providers_reply_gives_the_same_keys(reply, reason):
    assert outcome_in(reply) == {"finish_reason": reason, "input_tokens": 7, "output_tokens": 3}


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"response_format": {"type": "json_object"}}, True),
        ({"text": {"format": {"type": "json_schema"}}}, True),
        ({"output_config": {"format": {"type": "json_schema"}}}, True),
        ({"format": "json"}, True),
        ({"format": {"type": "object"}}, True),
        ({"generationConfig": {"responseMimeType": "application/json"}}, True),
        ({"response_format": {"type": "text"}}, False),
        ({"text": {"format": {"type": "text"}}, "format": ""}, False),
        ({"messages": [{"role": "user", "content": "Answer in json"}]}, False),
    ],
)
def test_only_a_bound_format_asks_for_json(request_, expected):
    assert asks_for_json(request_) is expected


def test_an_exception_that_cannot_be_printed_is_named():
    class OddError(Exception):
        def __str__(self):
            raise RuntimeError

    assert CallFailure.of(OddError()).text == "OddError"


NAMES = st.sampled_from(
    ["choices", "output", "message", "content", "status", "usage", "input_tokens", "error", "code", "format", "type"]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 503, 1.5, "", "json"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_body_is_read(body):
    assert {type(value) for value in outcome_in(body).values()} <= {str, int, bool}
    assert asks_for_json(body) in (True, False)
    assert CallFailure.in_reply(body).text.startswith("ProviderError")
