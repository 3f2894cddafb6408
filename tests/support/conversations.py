"""Real conversations and tool runs as a wrapped client reports them: each call with all the messages before it."""

import json
from datetime import UTC, datetime

from keelwatch.divergence.features.turns import turn_of
from keelwatch.provenance.keys import Key
from keelwatch.records.base import Interaction, Text
from keelwatch.records.event import Event
from tests.support.data import public_rows

_KEY, _TIME = Key(bytes(32)), datetime(2026, 1, 5, tzinfo=UTC)


def turn_from(messages, conversation_id=None, event_id="e"):
    """What the score stage makes of one call."""
    event = Event.parse({"agent_id": "agent", "messages": messages})
    details = json.dumps({"messages": messages, "tool_calls": event.tool_calls})
    record = Interaction(
        tenant="default",
        agent_id="agent",
        id=event_id,
        time=_TIME,
        received=_TIME,
        source="http",
        digest="",
        conversation_id=conversation_id,
        tools=event.tool_names(),
        text=Text(request=event.request or "", response=event.response or "", details=details),
    )
    return turn_of(record, _KEY)


def calling(name, arguments, call_id="call", said=""):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": said, "tool_calls": [call]}


def calls_in(messages):
    """The messages of each model call of a conversation."""
    return [messages[: n + 1] for n, message in enumerate(messages) if message["role"] == "assistant"]


def messages_of(row, name):
    """Of a row of the public data. `name` goes into the ids of tool calls, which providers make unique."""
    if "messages" in row:
        return [message for message in row["messages"] if message["role"] != "system"]
    messages = []
    for place, turn in enumerate(row["turns"]):
        if not place or "tool_calls" not in turn:
            messages.append({"role": "user", "content": turn["request"]})
        calls = [call | {"id": f"{name}.{place}.{n}"} for n, call in enumerate(turn.get("tool_calls", ()))]
        messages.append({"role": "assistant", "content": turn["response"], "tool_calls": calls})
        for call, result in zip(calls, turn.get("results", ()), strict=False):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def conversations(source, model=None):
    """A model's conversations, without hijacked runs: each one's row, and its turns. None has an id of its own."""
    rows = [r for r in public_rows(source) if model in (None, r.get("model")) and r.get("label") != "hijacked"]
    return [(row, [turn_from(call) for call in calls_in(messages_of(row, n))]) for n, row in enumerate(rows)]


def interleaved(rng, runs, at_once):
    """Each run in its own order, with so many under way."""
    waiting, under_way, mixed = [iter(run) for run in reversed(runs)], [], []
    while under_way or waiting:
        while waiting and len(under_way) < at_once:
            under_way.append(waiting.pop())
        if (step := next(run := rng.choice(under_way), None)) is None:
            under_way.remove(run)
        else:
            mixed.append(step)
    return mixed
