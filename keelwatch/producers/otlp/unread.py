"""Model calls that make no event, and what the operator is told of them. None passes in silence."""

import re
from typing import NamedTuple

from keelwatch.producers.otlp.exchange import Exchange, first
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json

_MODEL = re.compile(r"(?:^|[._])(?:llm|model)(?:[._]?(?:name|id))?$", re.IGNORECASE)
_OF_A_CALL = re.compile(r"token(?:s|_?count|_?usage)|prompt|completion|messages", re.IGNORECASE)
_TYPE = re.compile(r"(?:span|run|observation)[._]?(?:kind|type)$", re.IGNORECASE)
_MODEL_TYPES = {"llm", "chat_model", "generation"}
_CONTENT = re.compile(
    r"(?:^|[._])(?:span)?(?:prompts?|completions?|messages|inputs?|outputs?|request|response|answer|question)"
    r"(?:[._]?(?:text|json|body|data|content|[0-9]+\.content))?$",
    re.IGNORECASE,
)
_READ = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.prompt.", "gen_ai.completion.", "llm.")
_NAMED, _NAME_CHARS = 4, 80


class UnreadCall(NamedTuple):
    """A kind of model call that gave no messages: whose it is, and which instrumentation recorded it."""

    agent_id: str
    scope: str
    attributes: tuple[str, ...] = ()
    """The names of those that seem to hold its messages. With none, it came without content."""

    @property
    def notice(self) -> str:
        if not self.attributes:
            return no_content(self.agent_id)
        return (
            f"model calls of {self.agent_id!r} could not be read, so they are not scored. The instrumentation "
            f"{self.scope[:_NAME_CHARS] or '(unnamed)'!r} puts their content in {', '.join(self.attributes)}, in a "
            "shape that Keelwatch does not know. Record chat messages there, or use one of the dialects in "
            "docs/otlp.md, or the SDK"
        )


def no_content(agent_id: str) -> str:
    return (
        f"model calls of {agent_id!r} came without content, so there is nothing to score. Turn capture on in the app: "
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true (span_only with the latest GenAI conventions), "
        "TRACELOOP_TRACE_CONTENT=true, no OPENINFERENCE_HIDE_ variable, Pydantic AI's include_content, or Vercel's "
        "recordInputs and recordOutputs. If the instrumentation puts content in log records, export logs to "
        "/v1/logs too"
    )


def half_notice(agent_id: str, span: Span, exchange: Exchange) -> str | None:
    """For a call that makes an event, though its question or its answer is in a shape that is not known."""
    sides = ("input", "prompt") * (not exchange.asked) + ("output", "completion") * (not exchange.answer)
    if not (sides and (names := [name for name in content_in(span) if any(side in name for side in sides)])):
        return None
    return UnreadCall(agent_id, span.scope, tuple(names)).notice


def looks_like_a_call(attributes: Json) -> bool:
    """For a span of no known dialect: it is typed as a model's, or names a model beside tokens or a prompt."""
    if any(_TYPE.search(name) and str(value).strip('"').lower() in _MODEL_TYPES for name, value in attributes.items()):
        return True
    models = {name for name in attributes if _MODEL.search(name) and not name.startswith(("device.", "host."))}
    if not models or any("embed" in f"{name} {attributes[name]}"[:200].lower() for name in models):
        return False
    return any(_OF_A_CALL.search(name) or _CONTENT.search(name) for name in attributes if name not in models)


def content_in(span: Span) -> tuple[str, ...]:
    """The names of the attributes that seem to hold what was said. Their values are never shown."""
    found = (
        name[:_NAME_CHARS]
        for name in span.attributes
        if _CONTENT.search(name)
        and not name.startswith(_READ)
        and name != "request_data"
        and isinstance(value := first(span.attributes, name), str | list | dict)
        and value != "null"
    )
    return tuple(sorted(found)[:_NAMED])
