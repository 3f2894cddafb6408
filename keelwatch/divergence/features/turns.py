"""One model call as the drift test reads it, and how that is taken from a stored event."""

import json
from dataclasses import dataclass, field
from datetime import datetime

from keelwatch.divergence.features.situation import MOST_MESSAGES, Situation, situation_after
from keelwatch.provenance.conversation_ids import conversation_of
from keelwatch.provenance.keys import Key
from keelwatch.records.base import Interaction
from keelwatch.records.call_outcome import has_failed
from keelwatch.records.messages import read_message
from keelwatch.records.parts import flat_call

_INPUT_CHARS = 20_000


@dataclass(frozen=True)
class ReportedTurn:
    """One request and its response. None is a text that was not reported, and "" one that was empty."""

    id: str
    time: datetime
    request: str | None
    response: str | None
    conversation_id: str | None = None
    tools: tuple[str, ...] = ()
    arguments: tuple[object, ...] = ()
    """Of each of the tools, as JSON or as its text."""
    situation: Situation = field(default_factory=Situation)
    said: str = ""
    """The end of what users and tools said before it."""
    instructions: str = ""
    """The start of its system prompt."""


def turn_of(event: Interaction, key: Key) -> ReportedTurn:
    """A failed call has no response here: what came before it broke off says nothing of the agent's style.

    `key` gives a conversation id to an event that was taken in before ids were derived.
    """
    if (text := event.text) is None:
        return ReportedTurn(event.id, event.time, None, None, event.conversation_id, event.tools)
    details = json.loads(text.details)
    is_answered = (event.has_response or event.tools) and not has_failed(details.get("metadata") or {})
    messages = details.get("messages") or []
    history = [read_message(message) for message in messages[-MOST_MESSAGES:]]
    while history and history[-1].role == "assistant":
        history.pop()
    given = (message for message in history if message.role in ("user", "tool"))
    said = (each for message in given for each in (*message.texts, *(result.value for result in message.results)))
    first = read_message(messages[0]) if messages else None
    return ReportedTurn(
        event.id,
        event.time,
        text.request if event.has_request else None,
        text.response if is_answered else None,
        conversation_of(event, key, details),
        event.tools,
        tuple(flat_call(call).get("arguments") for call in details.get("tool_calls") or ()),
        situation_after(history, max(len(messages) - MOST_MESSAGES, 0) + len(history)),
        "\n".join(str(each)[:_INPUT_CHARS] for each in said)[-_INPUT_CHARS:],
        (first.text() or "")[:_INPUT_CHARS] if first and first.role == "system" else "",
    )
