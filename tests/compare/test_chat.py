import pytest

from keelwatch.compare.chat import CandidateChanges, can_be_asked_again, request_for
from keelwatch.errors import BadInputError
from keelwatch.records.event import Event
from tests.support.comparing import call, said

ASKED = {"role": "user", "content": "Where is it?"}
AS_OPENAI = [
    ASKED,
    {"role": "assistant", "content": None, "tool_calls": [call("lookup", '{"order":7}')]},
    {"role": "tool", "tool_call_id": "c1", "content": "In Leeds."},
]
AS_ANTHROPIC = [
    ASKED,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "lookup", "input": {"order": 7}}]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "In Leeds."}]}],
    },
]
AS_RESPONSES = [
    ASKED,
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": '{"order":7}'},
    {"type": "function_call_output", "call_id": "c1", "output": "In Leeds."},
]


def event(**fields):
    return Event.parse({"agent_id": "bot", "model": "old", "response": "In Leeds.", **fields})


@pytest.mark.parametrize("messages", [AS_OPENAI, AS_ANTHROPIC, AS_RESPONSES])
def test_any_providers_conversation_and_tools_become_a_chat_request_without_the_answer(messages):
    tools = [{"name": "lookup", "input_schema": {"type": "object"}}, {"type": "web_search"}]
    recorded = event(messages=[*messages, {"role": "assistant", "content": "In Leeds."}], tool_definitions=tools)
    assert can_be_asked_again(recorded)
    assert request_for(recorded, CandidateChanges()) == {
        "model": "old",
        "messages": AS_OPENAI,
        "tools": [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}],
    }


def test_the_candidates_own_settings_replace_the_recorded_ones():
    sampling = {"temperature": 0.2, "top_p": 0.9, "input_tokens": 5}
    recorded = event(messages=said("Hi", system="Old."), metadata=sampling, tool_definitions=[{"name": "lookup"}])
    request = request_for(recorded, CandidateChanges("new", "New.", [], {"top_p": None, "seed": 1}))
    assert request == {"model": "new", "messages": said("Hi", system="New."), "temperature": 0.2, "seed": 1}


@pytest.mark.parametrize(
    ("fields", "option"), [({"model": None}, "--model"), ({"tool_calls": [call("lookup")]}, "--tools")]
)
def test_what_is_needed_and_not_recorded_is_asked_for(fields, option):
    with pytest.raises(BadInputError, match=option):
        request_for(event(request="Hi", **fields), CandidateChanges())


def test_a_request_with_a_picture_or_with_a_half_missing_is_not_asked_again():
    picture = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "[9 bytes]"}}]
    unfit = [{"messages": said(picture)}, {"request": None}, {"request": "Hi", "response": None}]
    unfit.append({"request": "And then?", "metadata": {"cut_by": "previous_response_id"}})
    assert not any(can_be_asked_again(event(**fields)) for fields in unfit)
