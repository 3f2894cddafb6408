import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.records.dumps import decoded
from keelwatch.records.messages import latest_first, question_in
from keelwatch.records.parts import flat_call
from keelwatch.records.traced import traced_arguments, traced_input, traced_output, traced_result

USER = {"role": "user", "content": "Q"}
ANSWER = {"role": "assistant", "content": "A"}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def question(value):
    return question_in(latest_first(traced_input(value).messages))


def answer(value, **options):
    return (traced_output(value, **options).answer or {}).get("content")


def dumps_of(value):
    return [value, json.dumps(value), json.dumps(json.dumps(value, indent=2)), repr(value)][: 3 + (value != str(value))]


@pytest.mark.parametrize(
    "value",
    [
        [USER],
        {"args": [], "kwargs": {"messages": [USER]}},
        {"args": ["Q"], "kwargs": {}},
        {"prompt": json.dumps({"messages": [USER]})},
        {"contents": [{"role": "user", "parts": [{"text": "Q"}]}], "config": {"system_instruction": "S"}},
        {"0": {"role": "system", "content": "S"}, "1": USER},
        [[{"lc": 1, "id": ["langchain_core", "messages", "HumanMessage"], "kwargs": {"content": "Q"}}]],
        [{"type": "UserMessage", "content": "Q", "source": "user"}],
        [{"message.role": "user", "message.contents": [{"message_content": {"type": "text", "text": "Q"}}]}],
        [{"Role": "user", "Contents": [{"$type": "text", "Text": "Q"}]}],
        [{"role": "user", "blocks": [{"block_type": "text", "text": "Q"}]}],
        [{"role": "user", "gen_ai.event.content": json.dumps(USER)}],
        [{"role": "user", "content": '[{"text": "Q"}]'}, {"role": "user", "content": '[{"toolResult": {}}]'}],
        "system: S\nuser: Q",
    ],
)
def test_the_question_is_found_in_any_wrapping_and_any_dump(value):
    assert {question(dump) for dump in dumps_of(value)} == {"Q"}


@pytest.mark.parametrize(
    "value",
    [
        ANSWER,
        {"choices": [{"message": ANSWER}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "A"}]}}, "stopReason": "end_turn"},
        {"message": '[{"text": "A"}]', "finish_reason": "end_turn"},
        {"generations": [[{"text": "A"}]]},
        {"replies": ["A"]},
        {"text": "A", "files": [], "warnings": []},
        {"update": {"messages": [{"type": "human", "content": "Q"}, {"type": "ai", "content": "A"}]}, "goto": []},
        [{"choices": [{"delta": {"role": "assistant"}}]}, {"choices": [{"delta": {"content": "A"}}]}, {"choices": []}],
        "assistant: A",
    ],
)
def test_the_answer_is_found_in_any_wrapping_and_any_dump(value):
    assert {answer(dump) for dump in dumps_of(value)} == {"A"}


@pytest.mark.parametrize(
    "value",
    [
        CALL,
        [CALL],
        {"role": "assistant", "content": json.dumps([CALL])},
        {"role": "assistant", "tool_calls": json.dumps([CALL])},
        {"content": [{"id": "c1", "name": "find", "arguments": "{}"}], "finish_reason": "function_calls"},
    ],
)
def test_a_call_of_a_tool_is_not_an_answers_text(value):
    found = traced_output(value).answer
    assert (found["content"], [flat_call(call)["name"] for call in found["tool_calls"]]) == (None, ["find"])


@pytest.mark.parametrize(
    "value",
    [
        json.dumps([USER])[:-3],
        '{"id": "x", "choices": [{"mess',
        "ModelResponse(id='x', choices=[])",
        {"object": "list", "data": [{"embedding": [0.1]}]},
        {"id": "x", "model": "m", "status": "ok"},
        {"run": {"total_tokens": 9}, "state": "done"},
        {"error": {"message": "Overloaded"}},
        [0.1, 0.2],
        "__REDACTED__",
    ],
)
def test_what_is_cut_hidden_or_not_known_is_nobodys_words(value):
    assert (question(value), answer(value)) == (None, None)


@pytest.mark.parametrize(
    "text",
    ['{"label": "billing"}', '{"name": "Ann", "role": "engineer"}', '[{"text": "a", "score": 1}]', "42", '"Hi" I said'],
)
def test_json_that_somebody_did_write_stays_as_written(text):
    assert answer(text) == answer(ANSWER | {"content": text}) == question([USER | {"content": text}]) == text


def test_a_providers_body_and_an_answer_bound_to_json_are_not_unpacked():
    text = '[{"text": "a"}]'
    assert question({"model": "m", "messages": [USER | {"content": text}]}) == text
    assert answer({"choices": [{"message": ANSWER | {"content": text}}]}) == answer(text, is_json=True) == text


def test_a_printed_value_is_read_and_not_run(tmp_path):
    assert decoded(f"{{'a': open('{tmp_path}/made', 'w'), 'b': UUID('7')}}") == {"a": None, "b": "7"}
    assert not any(tmp_path.iterdir())


NAMES = """role content type text parts message messages choices candidates delta output args kwargs id name function
user assistant tool tool_calls generations usage blocks Role 0 model"""
WORDS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(VALUES)
def test_any_value_is_read_without_an_error(value):
    assert isinstance(question(value), str | None)
    assert isinstance(answer(value), str | None)
    json.dumps([traced_arguments(value), traced_result(value)])
