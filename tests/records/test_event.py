import json
from datetime import UTC, datetime

import pytest
from jsonschema import Draft202012Validator

from keelwatch.errors import BadInputError
from keelwatch.records.event import Event, event_schema
from tests.support.data import ROOT

PUBLISHED = json.loads((ROOT / "docs" / "event.schema.json").read_text())
LEAST = {"agent_id": "a", "request": "q", "response": "r"}


def test_the_published_schema_is_the_models():
    """To write it again, see "The schema" in docs/events.md."""
    Draft202012Validator.check_schema(PUBLISHED)
    assert event_schema() == PUBLISHED


@pytest.mark.parametrize(
    "value",
    [
        LEAST,
        LEAST | {"v": 1, "id": 7, "time": 1767607200, "user_id": "", "metadata": None, "plan": "pro"},
        LEAST | {"time": "2026-01-05T10:00:00Z", "response": None, "probe": True, "dropped": 3},
        {"agent_id": "a", "messages": [{"role": "user", "content": "q"}]},
        {"agent_id": "a", "tool_calls": [{"name": "search"}]},
        {"agent_id": "a", "error": "Timeout", "seconds": 30},
        {"agent_id": "a", "request": "q", "error": 503},
        {"agent_id": "a", "request": "q", "error": {"message": "Overloaded"}},
    ],
)
def test_the_schema_and_the_model_take_the_same_events(value):
    Draft202012Validator(PUBLISHED).validate(value)
    assert Event.parse(value).agent_id == "a"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([LEAST], "must be a JSON object"),
        (LEAST | {"v": 2}, "unknown event version 2"),
        ({"request": "q", "response": "r"}, "agent_id: Field required"),
        (LEAST | {"agent_id": " "}, "agent_id: "),
        (LEAST | {"id": "x" * 257}, "id: .* at most 256"),
        ({"agent_id": "a", "request": "q"}, "no response"),
        ({"agent_id": "a", "request": "q", "error": " "}, "no response"),
        ({"agent_id": "a", "request": "q", "error": False}, "no response"),
        ({"agent_id": "a", "messages": []}, "no request or response"),
        ({"agent_id": "a", "messages": [{"text": "q"}]}, "each needs a role"),
        (LEAST | {"response": {"text": "private"}}, "response: Input should be a valid string$"),
        (LEAST | {"dropped": -1}, "dropped: "),
    ],
)
def test_the_schema_and_the_model_refuse_the_same_events(value, cause):
    assert not Draft202012Validator(PUBLISHED).is_valid(value)
    with pytest.raises(BadInputError, match=cause):
        Event.parse(value)


@pytest.mark.parametrize("time", ["2026-01-05T12:00:00+02:00", "2026-01-05 10:00:00", 1767607200, 1767607200000])
def test_times_become_utc(time):
    assert Event.parse(LEAST | {"time": time}).time == datetime(2026, 1, 5, 10, tzinfo=UTC)


def test_messages_give_the_last_exchange():
    messages = [
        {"role": "user", "content": "First"},
        {"role": "assistant", "content": "One"},
        {"role": "user", "content": [{"type": "text", "text": "Second"}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]},
    ]
    event = Event.parse({"agent_id": "a", "messages": messages})
    assert (event.request, event.response, event.tool_names()) == ("Second", "", ("look",))


def test_anthropics_tool_blocks_are_calls_and_not_requests():
    messages = [
        {"role": "user", "content": "Book it"},
        {"role": "user", "content": [{"type": "tool_result", "content": "free"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Booking"}, {"type": "tool_use", "name": "book"}]},
    ]
    event = Event.parse({"agent_id": "a", "messages": messages})
    assert (event.request, event.response, event.tool_names()) == ("Book it", "Booking", ("book",))


EARLIER = [{"role": "user", "content": "Old?"}, {"role": "assistant", "content": "Old.", "tool_calls": [{"name": "f"}]}]


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({"messages": [*EARLIER, {"role": "user", "content": "New?"}]}, "New?"),
        ({"messages": EARLIER, "request": "New?"}, "New?"),
        ({"messages": EARLIER, "response": None}, "Old?"),
    ],
)
def test_an_earlier_answer_is_not_that_of_a_failed_call(fields, asked):
    event = Event.parse({"agent_id": "a", "error": "Timeout", **fields})
    assert (event.request, event.response, event.tool_calls) == (asked, None, None)


@pytest.mark.parametrize("error", ["", "None", "false", 0, False, {}])
def test_a_field_that_says_there_was_no_error_is_none(error):
    event = Event.parse({"agent_id": "a", "messages": EARLIER, "response": None, "error": error})
    assert (event.error, event.response) == (None, "Old.")
