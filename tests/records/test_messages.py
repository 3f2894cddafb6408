"""Each provider's messages give the right question and answer, through events and through wrapped clients."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import BadInputError
from keelwatch.producers.integrations.providers import ModelReply, event_fields
from keelwatch.records.bodies import messages_answered, messages_asked
from keelwatch.records.event import Event
from keelwatch.records.marks import is_mark
from keelwatch.records.messages import UNKNOWN_ROLE, read_message
from keelwatch.records.parts import HIDDEN, UNKNOWN_SHAPE

OLD = [{"role": "user", "content": "When do you open?"}, {"role": "assistant", "content": "At nine."}]
DONE = {"role": "assistant", "content": "Done."}


def parse(*messages):
    return Event.parse({"agent_id": "a", "messages": list(messages)})


def question(*messages):
    asked = parse(*messages, DONE).request
    assert event_fields({"messages": list(messages)}, ModelReply(["Done."]))["request"] == asked
    return asked


def user(*parts):
    return {"role": "user", "content": list(parts)}


SPELLINGS = {
    "GenAI": [
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "reasoning", "content": "Hm"},
                {"type": "text", "content": "Hello"},
                {"type": "tool_call", "name": "look", "arguments": {"n": 1}},
            ],
        },
    ],
    "Gemini": [
        {"parts": [{"text": "Hi", "inline_data": None}]},
        {
            "role": "model",
            "parts": [{"text": "Hm", "thought": True}, "Hello", {"functionCall": {"name": "look", "args": {"n": 1}}}],
        },
    ],
    "Vercel's UI": [
        {"role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {"type": "tool-look", "toolCallId": "", "input": {"n": 1}, "output": "ok"},
                {"type": "text", "text": "Hello"},
            ],
        },
    ],
    "Vercel": [
        user({"type": "text", "text": "Hi"}),
        {"role": "assistant", "content": ["Hello", {"type": "tool-call", "toolName": "look", "input": {"n": 1}}]},
    ],
    "Pydantic AI": [
        {
            "kind": "request",
            "parts": [{"part_kind": "system-prompt", "content": "No"}, {"part_kind": "user-prompt", "content": "Hi"}],
        },
        {
            "kind": "response",
            "parts": [
                {"part_kind": "text", "content": "Hello"},
                {"part_kind": "tool-call", "tool_name": "look", "args": {"n": 1}},
            ],
        },
    ],
    "Bedrock": [
        user({"text": "Hi"}, {"cachePoint": {"type": "default"}}),
        {"role": "assistant", "content": [{"text": "Hello"}, {"toolUse": {"name": "look", "input": {"n": 1}}}]},
    ],
    "Responses": [
        user({"type": "input_text", "text": "Hi"}),
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]},
        {"type": "function_call", "name": "look", "arguments": {"n": 1}},
    ],
    "LangChain": [
        {"type": "human", "data": {"content": "Hi"}},
        {"type": "ai", "content": "Hello", "tool_calls": [{"name": "look", "arguments": {"n": 1}}]},
    ],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_exchange(name):
    event = parse(*OLD, *SPELLINGS[name])
    assert (event.request, event.response) == ("Hi", "Hello")
    assert event.tool_calls == [{"name": "look", "arguments": {"n": 1}}]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (user({"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}), "audio"),
        (user({"type": "text", "text": " "}, {"type": "image_url", "image_url": {"url": "u"}}), "image"),
        (user({"type": "file", "file": {"file_id": "f"}}), "file"),
        (user({"type": "video_url", "video_url": {"url": "u"}}), "video"),
        (user({"type": "input_image", "image_url": "u"}), "image"),
        (user({"type": "input_file", "file_id": "f"}), "file"),
        (user({"type": "document", "source": {"type": "text", "data": "A contract"}}), "file"),
        (user({"image": {"format": "png"}}), "image"),
        ({"role": "user", "content": "", "images": ["AA=="]}, "image"),
        ({"role": "user", "parts": [{"inlineData": {"mimeType": "audio/ogg", "data": "AA=="}}]}, "audio"),
        ({"role": "user", "parts": [{"type": "blob", "modality": "video", "content": "AA=="}]}, "video"),
        ({"role": "user", "parts": [{"type": "file", "mediaType": "image/png", "url": "u"}]}, "image"),
        ({"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [{"kind": "audio-url"}]}]}, "audio"),
    ],
    ids=range(13),
)
def test_a_turn_of_media_alone_gets_a_mark_and_never_an_older_question(message, kind):
    assert question(*OLD, message) == f"[media: {kind}]"
    assert question(*OLD, message, {"role": "assistant", "tool_calls": [{}]}, RESULTS[0]) == f"[media: {kind}]"


RESULTS = [
    {"role": "tool", "content": "Rain"},
    user({"type": "tool_result", "content": "Rain"}, {"type": "image", "source": {}}),
    {"type": "function_call_output", "output": "Rain"},
    {"role": "user", "parts": [{"function_response": {"name": "look", "response": {}}}]},
    {"role": "user", "parts": [{"type": "tool_call_response", "response": "Rain"}]},
    user({"toolResult": {"content": [{"text": "Rain"}]}}),
    {"kind": "request", "parts": [{"part_kind": "tool-return", "content": "Rain"}]},
]


@pytest.mark.parametrize("result", RESULTS, ids=range(len(RESULTS)))
def test_a_tool_result_belongs_to_the_question_that_led_to_it(result):
    assert question(*OLD, *SPELLINGS["Responses"], result) == "Hi"


@pytest.mark.parametrize(
    "said",
    [
        {"content": {"total": 3}},
        {"parts": [{"type": "hologram"}]},
        {"body": "Hi"},
        {"content": [{"type": "text", "v": 1}]},
    ],
    ids=range(4),
)
def test_content_of_an_unknown_shape_is_marked(said):
    event = parse(*OLD, {"role": "user", **said}, {"role": "assistant", **said})
    assert (event.request, event.response) == (UNKNOWN_SHAPE, UNKNOWN_SHAPE)


def test_an_unknown_role_is_marked_where_it_may_have_asked_or_answered():
    assert question(*OLD, {"role": "customer", "content": "Hi"}) == UNKNOWN_ROLE
    assert question(OLD[0], {"role": "context", "content": "We open at nine."}) == OLD[0]["content"]
    assert parse(OLD[0], {"role": "agent", "content": "Hello"}).response == UNKNOWN_ROLE
    with pytest.raises(BadInputError, match="each needs a role"):
        parse({"role": "customer", "content": "Hi"})


def test_an_empty_text_is_empty_and_a_missing_one_is_not_captured():
    assert question(*OLD, {"role": "user", "content": ""}) == ""
    assert question(*OLD, {"role": "user"}) is None


def test_a_spoken_answer_is_its_transcript_or_a_mark():
    spoken = {"role": "assistant", "content": None, "audio": {"id": "a1"}}
    assert parse(OLD[0], spoken).response == "[media: audio]"
    assert parse(OLD[0], spoken | {"audio": {"transcript": "Hello"}}).response == "Hello"


def test_a_call_that_stands_in_two_places_is_one_and_calls_with_no_ids_are_two():
    call, used = {"id": "t", "name": "look"}, {"type": "tool_use", "id": "t", "name": "look"}
    assert parse(OLD[0], {"role": "assistant", "content": [used], "tool_calls": [call]}).tool_calls == [call]
    assert parse(OLD[0], {"role": "assistant", "tool_calls": [{"name": "look"}] * 2}).tool_names() == ("look", "look")


def test_a_call_with_no_reply_takes_no_answer_from_its_history():
    assert Event.parse({"agent_id": "a", **event_fields({"messages": OLD}, None)}).response is None


NAMES = st.sampled_from(
    "role type kind part_kind content parts text value data kwargs lc tool_calls function function_call toolCallId "  # noqa: SIM905
    "toolInvocation audio images image mimeType choices candidates message messages output additional_kwargs".split()
)
WORDS = st.sampled_from(["user", "assistant", "tool", "request", "text", "tool_use", "tool-x", "image", "Hi", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@seeded
@given(VALUES)
def test_any_value_is_read_or_refused(value):
    for messages in (messages_asked(value), messages_answered(value), value):
        try:
            event = Event.parse({"agent_id": "a", "messages": messages})
        except BadInputError:
            continue
        assert all(isinstance(text, str | None) for text in (event.request, event.response))


@seeded
@given(st.sampled_from(["content", "parts"]), st.lists(NAMES | st.none(), max_size=4), WORDS)
def test_a_text_in_any_wrapping_is_read_or_marked_and_never_silently_empty(name, wrapping, kind):
    content = "Needle"
    for key in wrapping:
        content = [content] if key is None else {key: content, **({"type": "text"} if kind == "text" else {})}
    event = parse(*OLD, {"role": "user", name: content}, {"role": "assistant", name: content})
    is_a_tools = any(key in ("function_call", "toolCallId") for key in wrapping)
    for text in (event.request, event.response):
        assert text == "Needle" or is_mark(text) or is_a_tools or "Needle" not in json.dumps(content)
    assert event.request != OLD[0]["content"]


@pytest.mark.parametrize("role", ["user", "assistant", "system", "tool", ["user"]])
def test_a_usual_message_is_read_as_it_is_with_a_field_that_says_nothing(role):
    call = {"id": "c", "function": {"name": "add", "arguments": "{}"}}
    beside = [{}, {"tool_call_id": "c"}, {"tool_call_id": None}, {"refusal": "No."}]
    beside += [{"tool_calls": calls} for calls in ([call], [], [call, {"toolName": "add"}], [call, 1], None)]
    for content, more in itertools.product(["Words.", "", " ", HIDDEN, None, ["Words."]], beside):
        message = {"role": role, "content": content, **more}
        assert read_message(message) == read_message(message | {"index": 0, "status": None})
