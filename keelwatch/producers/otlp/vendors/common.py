"""What the translations share: the attributes that they write, and messages out of the bodies that tracers record."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import first, flat_answer, structured
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.bodies import messages_answered, messages_asked
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import system_messages_of

ASKED, ANSWERED = "gen_ai.input.messages", "gen_ai.output.messages"
AGENT, CONVERSATION, USER = "gen_ai.agent.name", "gen_ai.conversation.id", "user.id"
TOOL, ARGUMENTS, RESULT = "gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
TOOLS, SETTINGS = "gen_ai.tool.definitions", "llm.invocation_parameters"

# The conventions have no words for these.
KIND = "keelwatch.span.kind"
"""Overrules the span's operation: a `dialects.SpanKind`."""
HANDOFF = "keelwatch.handoff"
"""The agent that handed the run over, and the one that took it."""
IS_DELEGATE = "keelwatch.delegate"
"""Its agent was started by another, whose span is somewhere above."""
NAMED_ABOVE = "keelwatch.named_above"
"""Its framework always has an agent's span above a call."""


def with_attributes(span: Span, added: Json, **changes: Any) -> Span:
    new = {name: value for name, value in added.items() if value not in (None, "") and name not in span.attributes}
    return replace(span, attributes=span.attributes | new, **changes)


def renamed(attributes: Json, spellings: Mapping[str, tuple[str, ...]]) -> Json:
    return {name: first(attributes, *names) for name, names in spellings.items()}


def asked_in(recorded: object) -> object:
    """The messages in a request's body or a prompt. None for other JSON, which is not what somebody said."""
    value = structured(recorded)
    if isinstance(value, str):
        return value if losses.is_cut_json(value) else [{"role": "user", "content": value}]
    messages = messages_asked(value)
    return messages and [*(system_messages_of(value) if isinstance(value, dict) else ()), *messages]


def answered_in(recorded: object) -> object:
    """The message in a reply's body or a text. None for other JSON."""
    value = structured(recorded)
    if isinstance(value, str):
        return value if losses.is_cut_json(value) else [{"role": "assistant", "content": value}]
    messages = messages_answered(value) or (isinstance(value, dict) and "type" in value and messages_answered([value]))
    return as_one_answer(messages) if messages else None


def as_one_answer(messages: list[Json]) -> list[Json]:
    """The Responses API's text and each of its tool calls may be recorded as a message of its own."""
    if len(messages) == 1:
        return messages
    read = [flat_answer(message) for message in messages]
    texts = [message["content"] for message in read if message["content"] is not None]
    calls = [call for message in read for call in message.get("tool_calls", ())]
    return [{"role": "assistant", "content": [*filter(None, texts)] or texts[:1], "tool_calls": calls}]


def of_older_attributes(attributes: Json) -> Json:
    """The first conventions had one attribute for each half, which LangSmith's exporter and others still write."""
    asked, answered = first(attributes, "gen_ai.prompt"), first(attributes, "gen_ai.completion")
    found = {ASKED: asked and asked_in(asked), ANSWERED: answered and answered_in(answered)}
    return {name: value for name, value in found.items() if value}
