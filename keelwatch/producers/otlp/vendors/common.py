"""What the translations share: the attributes that they write, and messages out of the bodies that tracers record."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import first
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json
from keelwatch.records.traced import traced_input, traced_output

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
    """The messages in a recorded input, or None. JSON that was cut stays as it is, so that the loss is reported."""
    return recorded if losses.is_cut_json(recorded) else traced_input(recorded).messages or None


def answered_in(recorded: object) -> object:
    """Likewise for an output, as a list of one message."""
    if losses.is_cut_json(recorded):
        return recorded
    return [answer] if (answer := traced_output(recorded).answer) else None


def of_older_attributes(attributes: Json) -> Json:
    """The first conventions had one attribute for each half, which LangSmith's exporter and others still write."""
    asked, answered = first(attributes, "gen_ai.prompt"), first(attributes, "gen_ai.completion")
    found = {ASKED: asked and asked_in(asked), ANSWERED: answered and answered_in(answered)}
    return {name: value for name, value in found.items() if value}
