import json
import random

import pytest

from keelwatch.provenance.conversation_ids import are_several, conversation_of, is_derived
from keelwatch.provenance.keys import Key
from keelwatch.provenance.transcript import Transcript, without
from keelwatch.records.base import Agent, Interaction, Text

KEY = Key(b"k" * 32)
QUESTION = "Where is my order of the blue teapot?"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*texts):
    return [said(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]


def event(messages, *, request="", response="", agent=("default", "a"), environment=None, **details):
    text = Text(request=request, response=response, details=json.dumps({"messages": messages, **details}))
    return Interaction.now(Agent(*agent), source="http", digest="", text=text, environment=environment)


def id_of(messages, **fields):
    return conversation_of(event(messages, **fields), KEY)


def test_every_call_has_the_first_calls_id_whatever_its_system_prompt():
    history = chat(QUESTION, "It ships today.", "Thanks", "Welcome!", "And the lid?", "With it.")
    ids = {id_of([said("system", f"It is 10:0{n}."), *history[:n]]) for n in range(2, 7)}
    assert len(ids) == 1 and is_derived(ids.pop())


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        (chat(QUESTION + "\n", "\n It ships\ntoday.  "), {}),
        (chat(QUESTION, "<think>Look it up.</think>It ships today."), {}),
        (chat(QUESTION, [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "It ships today."}]), {}),
        (
            [{"parts": [{"text": QUESTION}]}, said("model", [{"text": "It ships "}, {"text": "today."}])],
            {},
        ),
        ([*chat(QUESTION), {"type": "reasoning", "summary": []}, said("assistant", "It ships today.")], {}),
        (chat(QUESTION), {"response": "It ships today."}),
        ([said("system", "Be brief.")], {"request": QUESTION, "response": "It ships today."}),
        (chat(QUESTION, "It ships today."), {"request": "Thanks", "response": "Welcome!"}),
        ([said("assistant", "How can I help?"), *chat(QUESTION, "It ships today.")], {}),
        ([said("user", "2+2", example=True), *chat(QUESTION, "It ships today.")], {}),
    ],
)
def test_spellings_of_one_answer_give_one_id(messages, fields):
    assert id_of(messages, **fields) == id_of(chat(QUESTION, "It ships today.", "Thanks", "Welcome!")) is not None


def openai_call(call_id="c1"):
    return {"id": call_id, "type": "function", "function": {"name": "find", "arguments": '{"n": 1, "q": "pot"}'}}


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        ([said("assistant", None, tool_calls=[openai_call()], refusal=None)], {}),
        ([said("assistant", "Let me look.", tool_calls=[openai_call()])], {}),
        ([said("assistant", [{"type": "tool_use", "id": "c1", "name": "find", "input": {"q": "pot", "n": 1}}])], {}),
        ([said("model", [{"function_call": {"id": "c1", "name": "find", "args": {"n": 1.0, "q": "pot"}}}])], {}),
        (
            [
                said("assistant", "Let me look."),
                {"type": "function_call", "id": "fc", "call_id": "c1", **openai_call()["function"]},
            ],
            {},
        ),
        ([], {"tool_calls": [openai_call()]}),
    ],
)
def test_spellings_of_one_tool_call_give_one_id(answer, fields):
    resent = [*chat(QUESTION), said("assistant", "", tool_calls=[openai_call()]), said("tool", "packed")]
    assert id_of([*chat(QUESTION), *answer], **fields) == id_of(resent, response="It is packed.") is not None


def test_whatever_tells_two_openings_apart_gives_two_ids():
    hello = chat("Hi", "Hello!")
    ids = [
        *(id_of(hello), id_of(chat("Hi", "Hello there!")), id_of(chat("Hey", "Hello!"))),
        *(id_of(hello, user_id=user) for user in ("u1", "u2")),
        *(id_of(hello, agent=agent) for agent in (("default", "b"), ("other", "a"))),
        *(id_of(chat("Hi"), tool_calls=[openai_call(call_id)]) for call_id in ("c1", "c2")),
        id_of(hello, environment="staging"),
        conversation_of(event(hello), Key(b"another key")),
    ]
    assert all(ids) and len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    "messages",
    [[], chat(QUESTION), chat(QUESTION, ""), chat(None, "Hello!"), chat("Hi", [{"type": "new", "x": 1}])],
    ids=["no messages", "failed", "empty answer", "question not captured", "answer not captured"],
)
def test_without_a_question_and_an_answer_there_is_no_id(messages):
    assert id_of(messages) is None


@pytest.mark.parametrize("path", ["messages.0", "messages.1.tool_calls.0"])
def test_an_erased_opening_gives_no_id(path):
    sealed = event([*chat(QUESTION), said("assistant", None, tool_calls=[openai_call()]), *chat("More", "Here")])
    assert conversation_of(sealed.model_copy(update={"text": without(sealed.text, [path])}), KEY) is None


def test_a_given_id_stays():
    assert conversation_of(event(chat("Hi", "Hello!")).model_copy(update={"conversation_id": "c1"}), KEY) == "c1"


def test_messages_of_any_shape_give_an_id_or_none():
    rng = random.Random(0)
    names = ("role", "content", "parts", "type", "text", "tool_calls", "function", "arguments", "name", "id")
    leaves = (None, 1, True, "", "user", "assistant", "tool_use", "function_call", '"\\ud800"', "1" * 5000, "[" * 5000)

    def value(depth):
        if not depth or rng.random() < 0.4:
            return rng.choice(leaves)
        return fields(depth - 1) if rng.random() < 0.5 else [value(depth - 1) for _ in range(2)]

    def fields(depth):
        return {name: value(depth) for name in rng.sample(names, 3)}

    shapes = ([*chat("Hi"), {"role": "assistant"} | fields(3), fields(3)] for _ in range(1500))
    assert {is_derived(found) or found for found in map(id_of, shapes)} == {True, None}


def calls(*texts, start=2):
    return [chat(*texts[:n]) for n in range(start, len(texts) + 1, 2)]


@pytest.mark.parametrize(
    ("histories", "several"),
    [
        (calls("Hi", "Hello!", "a", "b", "c", "d"), False),
        ([*calls("Hi", "Hello!", "a", "b"), chat("Hi", "Hello!", "a", "b, said again")], False),
        ([*calls(QUESTION, "Which?", "a", "b"), chat(QUESTION, "Which?", "a, edited", "c")], False),
        (calls("Hi", "Hello!", "a", "b") + calls("Hi", "Hello!"), True),
        (calls("Hi", "Hello!", "a", "b") + calls("Hi", "Hello!", "c", "d", start=4), True),
        (calls(QUESTION, "orders", "a", "b", start=4) + calls(QUESTION, "orders", "c", "d", start=4), True),
    ],
    ids=["one", "regenerated", "edited", "two first calls", "a stock opening forks", "few-shot examples"],
)
def test_conversations_that_share_an_id_are_noticed(histories, several):
    assert are_several(Transcript.of(event(messages).text) for messages in histories) == several
