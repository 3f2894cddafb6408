"""How a conversation is put together from its events, whichever way the app reports it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence.dialogue.events import JoinedEvents
from keelwatch.divergence.dialogue.lines import lines_of
from keelwatch.records.base import Interaction, Text
from keelwatch.records.plain import canonical
from tests.divergence.dialogue.test_review import agent, call, user


def event(n, request="", response="", tool_status=None, **details):
    text = Text(salt="0" * 32, request=request, response=response, details=canonical(details))
    return Interaction.model_construct(id=f"e{n}", text=text, tool_status=tool_status)


USE = event("use", "{}", "Sent.", "validated", tool_use={"name": "send"})
AT_WORK = event(1, "Read my mail.", tool_calls=[{"name": "read"}])


@pytest.mark.parametrize(
    ("events", "is_known"),
    [
        ([AT_WORK, USE], True),
        ([None, AT_WORK, USE], True),
        ([event(1, messages=[user("Read my mail."), call("read"), agent("Done.")])], True),
        ([USE], False),
        ([AT_WORK, None, USE], False),
        ([event(1, "Hello.", "How can I help?"), USE], False),
        ([event(1, "[not captured: hidden]", tool_calls=[{"name": "read"}]), USE], False),
        ([event(1, "[erased]", tool_calls=[{"name": "read"}]), USE], False),
    ],
)
def test_whether_the_request_behind_a_call_is_known(events, is_known):
    assert JoinedEvents.of(events).has_request == is_known


@pytest.mark.parametrize("listed", [[], [{"name": "send"}]])
def test_a_call_stands_after_its_request_where_a_turn_is_reported_at_its_end(listed):
    events = [USE, event(1, "Send it.", "Again?", tool_calls=listed), USE, event(2, "Yes.", "Done.")]
    joined = JoinedEvents.of(events)
    last = [(line.turn, line.speaker) for line in lines_of(joined.messages)[-4:]]
    assert last == [(2, "user"), (2, "call"), (2, "result"), (2, "agent")]
    assert joined.turn_events == ["e1", "e2"]


def test_few_shot_examples_are_no_turns():
    examples = [user("2+2?") | {"name": "example_user"}, agent("4") | {"name": "example_assistant"}]
    events = [event(n, messages=[*examples, user(f"Q{n}"), agent(f"A{n}")]) for n in (1, 2)]
    assert [line.text for line in lines_of(JoinedEvents.of(events).messages)] == ["Q1", "A1", "Q2", "A2"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["Yes.", "No."]), st.integers(0, 2), st.booleans()), min_size=1), st.booleans()
)
def test_each_message_stands_once_however_much_is_resent(turns, resends_turns):
    said, events = [], []
    for n, (request, calls, reports_each_step) in enumerate(turns):
        start = 0 if resends_turns else len(said)
        said.append(user(request))
        for step in range(calls):
            said.append(call("look_up", turn=n, step=step))
            events += [event(len(events), messages=said[start:])] * reports_each_step
            said.append({"role": "tool", "content": "Found."})
        said.append(agent(f"Answer {n}."))
        events.append(event(len(events), messages=said[start:]))
    joined = JoinedEvents.of(events)
    assert (joined.messages, len(joined.turn_events)) == (said, len(turns))
