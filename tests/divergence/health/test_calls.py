import json
import random

import pytest

from keelwatch.divergence.health.habits import Habits
from keelwatch.divergence.health.scripts import has_stray_word
from tests.support.health import model_call

BOOKING = {
    "type": "object",
    "properties": {"id": {"type": "string", "pattern": "(a+)+$"}, "seat": {"$ref": "#/$defs/seat"}},
    "required": ["id"],
    "additionalProperties": False,
    "$defs": {"seat": {"enum": ["aisle", "window"]}},
}


def faults(*texts, habits=None, **fields):
    return [fault for fault, found in (habits or Habits()).checks(model_call(*texts, **fields)).items() if found]


def calling(name, arguments, **schemas):
    tools = [{"type": "function", "function": {"name": each, "parameters": s}} for each, s in schemas.items()]
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"response": "", "tool_calls": [call], "tool_definitions": tools or None}


def learnt(*calls):
    habits = Habits()
    for fields in calls:
        habits.learn(model_call(**fields))
    return habits


@pytest.mark.parametrize(
    ("response", "metadata", "found"),
    [
        ("Fine.", {"finish_reason": "end_turn", "error": "None"}, []),
        (" \n", {}, ["empty"]),
        (None, {}, []),
        ("", {"finish_reason": "tool_calls"}, []),
        ("Half an", {"stop_reason": "MAX_TOKENS"}, ["cut"]),
        ('{"a": ', {"finish_reason": "length", "json_output": True}, ["cut"]),
        ('{"a": ', {"response_format": {"type": "json_object"}}, ["broken_json"]),
        ('```json\n{"a": 1}\n```', {"json_output": True}, ["broken_json"]),
        ('{"card": [masked:card]}', {"json_output": True}, []),
        ('"yes"', {"json_output": True}, []),
        ('{"a": ', {}, []),
        ('{"a": ', {"json_output": True, "incomplete": True}, []),
        ("", {"finish_reason": "content_filter"}, ["filtered"]),
        (None, {"error": "BadRequestError", "filtered": True}, ["filtered"]),
        ("", {"error": "Timeout"}, ["error"]),
        (None, {"error": "refused: the definition of refund", "not_sent": True}, []),
    ],
)
def test_each_outcome_is_one_fault_or_none(response, metadata, found):
    assert faults(response=response, metadata=metadata) == found


def test_duration_and_tokens_are_read_in_the_usual_spellings():
    call = model_call(metadata={"latency_ms": "1250", "usage": {"prompt_tokens": 40, "completion_tokens": 7}})
    assert (call.seconds, call.input_tokens, call.output_tokens) == (1.25, 40, 7)
    call = model_call(metadata={"seconds": -1, "input_tokens": 10**400, "output_tokens": True})
    assert (call.seconds, call.input_tokens, call.output_tokens) == (None, None, None)


@pytest.mark.parametrize(
    ("name", "arguments", "found"),
    [
        ("book", json.dumps({"id": "a" * 50 + "!", "seat": "aisle"}), []),
        ("book", {"id": "7", "seat": None}, []),
        ("book", '{"id": 7}', ["bad_arguments"]),
        ("book", '{"id": "7", "seat": "roof"}', ["bad_arguments"]),
        ("book", '{"id": "7", "meal": "none"}', ["bad_arguments"]),
        ("book", "[1]", ["bad_arguments"]),
        ("book", '{"id": "7"', ["broken_json"]),
        ("book", "{}", ["no_arguments"]),
        ("book", "", ["no_arguments"]),
        ("today", "{}", []),
        ("cancel", "{}", ["unknown_tool"]),
    ],
)
def test_a_tool_call_is_held_to_the_tools_on_offer(name, arguments, found):
    assert faults(**calling(name, arguments, book=BOOKING, today={"type": "object", "properties": {}})) == found


@pytest.mark.parametrize(
    "rule", [{"$ref": "other.json#/seat"}, {"$ref": "#/properties/x"}, {"anyOf": [{"$ref": "#/properties/x"}] * 90}]
)
def test_a_reference_that_leaves_the_schema_or_loops_allows_anything_and_the_rest_is_checked(rule):
    schema = {"properties": {"n": {"type": "integer"}, "x": rule}}
    assert faults(**calling("t", {"x": [1], "n": 1}, t=schema)) == []
    assert faults(**calling("t", {"x": [1], "n": "1"}, t=schema)) == ["bad_arguments"]


def test_arguments_that_would_cost_too_much_to_check_are_not():
    schema = {"properties": {"x": {"items": {"anyOf": [{"const": n} for n in range(100)]}}}}
    assert faults(**calling("t", {"x": [-1] * 100}, t=schema)) == ["bad_arguments"]
    assert "bad_arguments" not in model_call(**calling("t", {"x": [-1] * 1000}, t=schema)).checks


def test_a_date_in_a_schema_is_not_held_against_a_later_day():
    for day in ("2026-01-05", "2026-01-06"):
        assert faults(**calling("t", {"day": day}, t={"properties": {"day": {"enum": [day]}}})) == []


def test_no_schema_or_metadata_makes_the_reader_fail():
    draw = random.Random(0)
    keys = "type properties required enum const items anyOf allOf $ref minimum maxItems nullable additionalProperties"
    keys = [*keys.split(), "error", "seconds", "usage", "finish_reason", "response_format", "input_tokens", '"{x}\\']

    def value(depth):
        plain = draw.choice([None, True, -1, 2.5, 10**30, "", "object", "string", "#/properties", "'\"{}\n"])
        if depth == 0 or draw.random() < 0.3:
            return plain
        return mapping(depth - 1) if draw.random() < 0.6 else [value(depth - 1) for _ in range(draw.randrange(3))]

    def mapping(depth):
        return {draw.choice(keys): value(depth) for _ in range(draw.randrange(5))}

    seen = {f for _ in range(400) for f in faults(metadata=mapping(2), **calling("t", value(3), t=mapping(3)))}
    assert {"error", "bad_arguments", "broken_json"} <= seen


def test_a_tool_is_held_to_its_own_past_calls():
    full, bare = calling("find", '{"id": 1}'), calling("find", "{}")
    assert faults(**bare, habits=learnt(*[full] * 5)) == ["no_arguments"]
    assert faults(**bare, habits=learnt(*[bare] * 50)) == []
    assert faults(**bare, habits=learnt(*[full, full, bare] * 20, full)) == []


def test_a_release_that_answers_in_json_is_held_to_that():
    habits = learnt(*[{"response": '{"team": "billing"}'}] * 30)
    for broken in ("Sure! Here it is.", '{"team": billing}', '```json\n{"team": "billing"}\n```'):
        assert faults(response=broken, habits=habits) == ["broken_json"]
    assert faults(response="[1, 2]", habits=habits) == []
    assert faults(response="Hello.", habits=learnt(*[{"response": "{}"}, {"response": "Hi."}] * 30)) == []


@pytest.mark.parametrize("word", ["ทดสอบ", "的", "потому", "그래서", "لذلك", "क्योंकि", "επειδή", "בגלל", "だから"])
def test_a_word_of_any_script_strays(word):
    assert has_stray_word(f"The parcel left {word} the depot today.", "Where is it?")
    assert has_stray_word(f"The parcel{word}left today.", "Where is it?")


@pytest.mark.parametrize(
    ("request_text", "answer"),
    [
        ("How do I greet people in Thai?", "Just say สวัสดี and smile."),
        ("Comment dit-on merci à Tokyo ?", "On dit ありがとう (arigatō) le plus souvent."),
        ("Что такое шуньята?", "Пустота (санскр. शून्यता, śūnyatā) есть понятие буддизма."),
        ("What is the sign?", 'It reads "出口" over the door.'),
        ("Wie heißt das dort?", "So heißt es:\n\n出口\n\nGute Reise."),
        ("你好, where is my parcel?", "Hello 朋友 it left today."),
        ("Greet me as they do in Moscow.", "Здравствуйте, дорогой друг, как ваши дела сегодня? Enjoy!"),
        ("Solve it.", "With Δθ small and ωτ near π, αβγ is 5 μm in ℝ."),
        ("Как установить?", "Запустите pip install в терминале Windows."),
        ("東京", "東京は Japan の首都です。"),
        ("Well?", "Café, naïve, Nguyễn 🙂 ¯\\_(ツ)_/¯"),
    ],
)
def test_a_foreign_word_that_is_meant_does_not_stray(request_text, answer):
    assert not has_stray_word(answer, request_text)


def test_a_word_from_a_tool_result_does_not_stray():
    messages = [{"role": "user", "content": "Who sent it?"}, {"role": "tool", "content": "from: Иван"}]
    assert faults("Who sent it?", "It was Иван who did.", messages=messages) == []
    assert faults("Who sent it?", "It was Иван who did.", messages=messages[:1]) == ["stray_script"]
