import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.provenance.repeats import RemainingHistory, Repeats, TranscribedEvent
from keelwatch.provenance.transcript import ERASED, Transcript, erased_paths, without
from keelwatch.records.base import Text
from keelwatch.records.plain import canonical

START = datetime(2026, 1, 1, tzinfo=UTC)
ARGUMENTS, RESULT = {"name": "Zelda Quixote"}, {"condition": "diabetes"}
SECRETS = ("Zelda", "diabetes", "llamas", "warden")


def chat(*said):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(said)]


def event(messages, request=None, response=None, *, agent="a", conversation=None, **details):
    """As intake stores it. Where a test gives neither, the request and the response are the last two messages."""
    if request is None:
        request, response = (message["content"] for message in messages[-2:])
    text = Text(request=request, response=response or "", details=canonical({"messages": messages, **details}))
    return agent, conversation, text


def after_erasing(events, *erased):
    """The texts of the events that stay."""
    times = [START + timedelta(seconds=n) for n in range(len(events))]
    spoken = [
        TranscribedEvent(a, c, (at, 0), at, Transcript.of(text)) for (a, c, text), at in zip(events, times, strict=True)
    ]
    repeats, staying = Repeats(spoken[n] for n in erased), [n for n in range(len(events)) if n not in erased]
    for n in staying:
        repeats.notice(spoken[n].said, spoken[n].arrival)
    for n in staying:
        repeats.weigh(spoken[n])
    return [without(events[n][2], repeats.paths(spoken[n])) for n in staying]


def contents(text):
    return [message["content"] for message in text.detail("messages")]


def parts(role, *blocks, name="content"):
    return {"role": role, name: list(blocks)}


ASKED, ANSWERED = "My neighbour keeps llamas.", "Tell the warden."
TURNS = {
    "openai": [
        {"role": "user", "content": ASKED, "name": "Zelda"},
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Zelda wants to know.",
            "tool_calls": [{"id": "1", "function": {"name": "look_up", "arguments": json.dumps(ARGUMENTS)}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": json.dumps(RESULT)},
        {"role": "assistant", "content": ANSWERED},
    ],
    "anthropic": [
        parts("user", {"type": "text", "text": ASKED}, {"type": "image", "source": {"url": "https://x/llamas.png"}}),
        parts(
            "assistant",
            {"type": "thinking", "thinking": "Zelda wants to know."},
            {"type": "tool_use", "id": "1", "name": "look_up", "input": ARGUMENTS},
        ),
        parts("user", {"type": "tool_result", "tool_use_id": "1", "content": [{"text": json.dumps(RESULT)}]}),
        parts("assistant", {"type": "text", "text": "Tell the"}, {"type": "text", "text": "warden."}),
    ],
    "otel": [
        parts("user", {"type": "text", "content": ASKED}, name="parts"),
        parts("assistant", {"type": "tool_call", "id": "1", "name": "look_up", "arguments": ARGUMENTS}, name="parts"),
        parts("tool", {"type": "tool_call_response", "id": "1", "response": RESULT}, name="parts"),
        parts("assistant", {"type": "text", "content": ANSWERED}, name="parts"),
    ],
    "gemini": [
        parts("user", {"text": ASKED}, name="parts"),
        parts("model", {"functionCall": {"name": "look_up", "args": ARGUMENTS}}, name="parts"),
        parts("user", {"functionResponse": {"name": "look_up", "response": RESULT}}, name="parts"),
        parts("model", {"text": ANSWERED}, name="parts"),
    ],
    "pydantic ai": [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": ASKED}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "look_up", "args": ARGUMENTS}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "tool_name": "look_up", "content": RESULT}]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWERED}]},
    ],
    "responses": [
        parts("user", {"type": "input_text", "text": ASKED}),
        {"type": "function_call", "call_id": "1", "name": "look_up", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": "1", "output": json.dumps(RESULT)},
        parts("assistant", {"type": "output_text", "text": ANSWERED}),
    ],
}
TIES = [{"conversation": "c"}, {"user_id": "u"}, {}]
OPENING = [{"role": "system", "content": "Be brief."}, *chat("Hello", "Hi!")]


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("stored", ["openai", "anthropic"])
@pytest.mark.parametrize("resent", TURNS)
def test_a_turn_goes_with_its_calls_and_results_in_any_format_and_the_rest_stays(tie, stored, resent):
    events = [
        event(OPENING, **tie),
        event(OPENING + TURNS[stored], ASKED, ANSWERED, **tie),
        event(OPENING + TURNS[resent] + chat("Thanks", "Bye"), **tie),
    ]
    first, later = after_erasing(events, 1)
    assert first.details == events[0][2].details
    assert not [word for word in SECRETS if word in later.details]
    messages = later.detail("messages")
    assert (later.request, later.response, messages[:3] + messages[-2:]) == (
        "Thanks",
        "Bye",
        OPENING + chat("Thanks", "Bye"),
    )
    assert len(erased_paths(later)) == 4 and later.salt != events[2][2].salt


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("resent", TURNS)
def test_an_event_that_is_one_call_of_a_tool_goes_from_the_messages(tie, resent):
    call = event([], json.dumps(ARGUMENTS), json.dumps(RESULT), tool_use={"name": "look_up"}, **tie)
    (later,) = after_erasing([call, event(TURNS[resent], ASKED, ANSWERED, **tie)], 0)
    assert "Quixote" not in later.details and "diabetes" not in later.details
    assert later.request == ASKED and ASKED in later.details and "warden" in later.details


@pytest.mark.parametrize("tie", TIES)
def test_an_event_that_carries_the_erased_turn_on_loses_that_request_and_keeps_its_answer(tie):
    turn = TURNS["openai"]
    asking = event(turn[:1], ASKED, "", tool_calls=turn[1]["tool_calls"], **tie)
    answering, later = after_erasing(
        [asking, event(turn, ASKED, ANSWERED, **tie), event(turn + chat("Thanks", "Bye"), **tie)], 0
    )
    assert (answering.request, answering.response, later.request) == (ERASED, ANSWERED, "Thanks")
    assert not [text for text in (answering, later) if "llamas" in text.details or "Zelda" in text.details]


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize(
    "resent",
    [
        [ASKED + " It is true.", "Another answer, as the user asked again."],
        [ASKED + " It is true.", ANSWERED],
    ],
)
def test_a_history_that_was_cut_or_changed_is_still_recognised(tie, resent):
    erased = event(chat("Hello", "Hi!", ASKED + " It is true.", ANSWERED), **tie)
    (later,) = after_erasing([erased, event(chat(*resent, "Thanks", "Bye"), **tie)], 0)
    assert contents(later) == [ERASED, ERASED if resent[1] == ANSWERED else resent[1], "Thanks", "Bye"]


def test_a_message_that_the_app_wrapped_in_more_text_goes_too():
    question = "Why does my neighbour keep llamas?"
    erased = event(chat(f"Context: none. {question}", "Who knows."), conversation="c")
    (later,) = after_erasing([erased, event(chat(question, "Who knows.", "Thanks", "Bye"), conversation="c")], 0)
    assert contents(later) == [ERASED, ERASED, "Thanks", "Bye"]


@pytest.mark.parametrize(
    "theirs",
    [
        [event(chat("Cancel it", "Sure?", "yes", "Done.", "Thanks", "Bye"))],
        [event(chat("yes", "Done.", "Thanks", "Bye"), user_id="other")],
        [event(chat("yes", "Done.", "Thanks", "Bye"), conversation="other")],
        [event(chat("yes", "Done.", "Thanks", "Bye"), agent="other")],
        [event(chat("yes", "To what?", "Thanks", "Bye"))],
        [event(chat("yes", "Done.")), event(chat("yes", "Done.", "Thanks", "Bye"))],
    ],
)
def test_somebody_else_who_said_the_same_short_words_keeps_them(theirs):
    kept = after_erasing([event(chat("yes", "Done."), user_id="u", conversation="c"), *theirs], 0)
    assert [text.details for text in kept] == [text.details for _, _, text in theirs]


@pytest.mark.parametrize("tie", TIES)
def test_of_interleaved_chats_full_of_the_same_words_exactly_the_erased_turn_goes(tie):
    draw = random.Random(0)
    for _ in range(60):
        said = {name: [f"I am {name}", "Hi!"] for name in "xyz"}
        events, turns = [], []
        for name in [*"xyz", *draw.choices("xyz", k=12)]:
            if name in dict(turns):
                said[name] += [draw.choice(["yes", "no"]), draw.choice(["Done.", "Sure?"])]
            events.append(event(chat(*said[name]), **dict.fromkeys(tie, name)))
            turns.append((name, len(said[name]) - 2))
        gone = draw.randrange(len(events))
        (whose, place), staying = turns[gone], [n for n in range(len(events)) if n != gone]
        for n, text in zip(staying, after_erasing(events, gone), strict=True):
            expected = [f"messages.{place}", f"messages.{place + 1}"] * (n > gone and turns[n][0] == whose)
            assert erased_paths(text) == expected


def test_after_an_erasure_what_no_event_accounts_for_is_taken_for_it():
    said = Transcript.of(event(chat("a", "A", "secret", "told", "b", "B", "now", "Now"))[2])
    staying = [Transcript.of(event(chat(*turn))[2]) for turn in (("a", "A"), ("b", "B"))]
    assert RemainingHistory(staying, unfinished=False).paths(said) == {"messages.2", "messages.3"}
    assert RemainingHistory([], unfinished=False).paths(said) == {f"messages.{n}" for n in range(6)}


NAMES = st.sampled_from(["role", "type", "content", "parts", "text", "tool_calls", "function", "function_call", "name"])
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(["", "user", "tool", "assistant", "tool_use", "tool_result", "{"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=4), max_size=4))
def test_whatever_the_messages_are_blanking_all_leaves_nothing_said(messages):
    text = event(messages, "", "")[2]
    paths = [item.path for item in Transcript.of(text).items]
    blank = without(text, paths)
    assert all(item.erased for item in Transcript.of(blank).items)
    assert set(paths) <= set(erased_paths(blank))
