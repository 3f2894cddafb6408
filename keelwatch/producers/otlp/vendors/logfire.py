"""Logfire's instrumentations of OpenAI, Anthropic and the Agents SDK. Pydantic AI's version 1 has its `events` too."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import first, flat_answer, object_in, structured
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json, flat_call

_AGENTS_SDK = "logfire.openai_agents"
_OF_A_REPLY = ("response_data", common.ANSWERED, "gen_ai.response.id", "gen_ai.usage.output_tokens")
_CHOICE, _SERVED = "gen_ai.choice", "gen_ai.response.model"
_LONGEST_STREAM = 86_400


def translated(span: Span) -> Span:
    attributes = span.attributes
    if attributes.get("logfire.span_type") == "pending_span":
        return common.with_attributes(span, {common.KIND: "other"})
    if span.scope.startswith("logfire") and _has_no_served_model(span):
        span = replace(span, attributes={name: value for name, value in attributes.items() if name != _SERVED})
    if span.scope == _AGENTS_SDK:
        return common.with_attributes(span, _of_the_agents_sdk(span))
    is_logfire = span.scope.startswith("logfire") or attributes.keys() & {"logfire.span_type", "response_data"}
    if "request_data" in attributes and is_logfire and _names_a_model(attributes):
        return _of_a_client(span)
    if "events" in attributes and first(attributes, "gen_ai.request.model", "gen_ai.operation.name"):
        return common.with_attributes(span, _of_events(attributes["events"]))
    return span


def _has_no_served_model(span: Span) -> bool:
    """Logfire then fills in the model that was asked for, which may be an alias and would look like a change."""
    ended_early = span.failed or span.attributes.get("logfire.span_type") == "log"
    is_asked = span.attributes.get(_SERVED) == span.attributes.get("gen_ai.request.model")
    return ended_early and is_asked and "gen_ai.response.id" not in span.attributes


def _names_a_model(attributes: Json) -> bool:
    """An app may log a `request_data` of its own."""
    return "gen_ai.request.model" in attributes or "model" in object_in(attributes["request_data"])


def _of_a_client(span: Span) -> Span:
    attributes, request = span.attributes, object_in(span.attributes["request_data"])
    if span.name.startswith(("Embedding", "Image")) or attributes.get("gen_ai.operation.name") == "embeddings":
        return common.with_attributes(span, {common.KIND: "other"})
    added = _of_events(attributes.get("events"))
    if request.keys() & {"messages", "prompt"} or losses.is_cut_json(attributes["request_data"]):
        added = {common.ASKED: common.asked_in(attributes["request_data"]), "input.value": request}
        added |= {common.SETTINGS: request, common.ANSWERED: _reply(attributes.get("response_data"))}
    is_log = attributes.get("logfire.span_type") == "log"
    has_reply = added.get(common.ANSWERED) or first(attributes, *_OF_A_REPLY)
    if not (is_log or has_reply or span.failed) and request.get("stream", span.scope.startswith("logfire")):
        # A stream's span ends before its first word. The whole call follows as a log, at the stream's end.
        return common.with_attributes(span, {common.KIND: "opening"})
    added |= {common.KIND: "model", "gen_ai.request.model": request.get("model")}
    answers = structured(attributes.get(common.ANSWERED))
    has_choices = span.name.startswith(("Chat Completion", "Completion"))
    if isinstance(answers, list) and len(answers) > 1 and not has_choices:
        span = replace(span, attributes=attributes | {common.ANSWERED: _as_one_answer(answers)})
    added["gen_ai.request.stream"] = is_log or None
    seconds = attributes.get("duration")
    if is_log and isinstance(seconds, float) and 0 < seconds < min(_LONGEST_STREAM, span.end / 1e9):
        span = replace(span, start=span.end - int(seconds * 1e9))
    return common.with_attributes(span, added)


def _as_one_answer(messages: list[Any]) -> list[Json]:
    """The Responses API's text and each of its tool calls are recorded as a message, just as choices are."""
    read = [flat_answer(object_in(message)) for message in messages]
    texts = [message["content"] for message in read if message["content"] is not None]
    calls = [call for message in read for call in message.get("tool_calls", ())]
    return [{"role": "assistant", "content": [*filter(None, texts)] or texts[:1], "tool_calls": calls}]


def _reply(recorded: object) -> object:
    reply = structured(recorded)
    if not isinstance(reply, dict):
        return reply if losses.is_cut_json(reply) else None
    if isinstance(text := reply.get("combined_chunk_content", reply.get("text")), str):
        return [{"role": "assistant", "content": text}]
    if not isinstance(message := reply.get("message"), dict):
        return common.answered_in(reply)
    if isinstance(calls := message.get("tool_calls"), list):
        message = message | {"tool_calls": [_call(call) for call in calls if isinstance(call, dict)]}
    return [message]


def _call(call: Json) -> Json:
    """Anthropic's arguments are recorded inside an object of one field. OpenAI's calls state their type."""
    flat = flat_call(call)
    arguments = object_in(flat.get("arguments"))
    return flat | {"arguments": arguments["input"]} if "type" not in call and arguments.keys() == {"input"} else flat


def _of_events(recorded: object) -> Json:
    """One list holds both halves. The answer is its choice, or else the assistant's messages at its end."""
    events = structured(recorded)
    if not isinstance(events, list):
        return {common.ASKED: events} if losses.is_cut_json(events) else {}
    named = [event for event in events if isinstance(event, dict) and "event.name" in event]
    asked = [_message(event) for event in named if event["event.name"] != _CHOICE]
    if choices := [event.get("message") for event in named if event["event.name"] == _CHOICE]:
        return {common.ASKED: asked, common.ANSWERED: choices[:1]}
    if count := len(list(takewhile(lambda message: message["role"] == "assistant", reversed(asked)))):
        return {common.ASKED: asked[:-count], common.ANSWERED: _as_one_answer(asked[-count:])}
    return {common.ASKED: asked or None}


def _message(event: Json) -> Json:
    role = event.get("role") or str(event["event.name"]).removeprefix("gen_ai.").removesuffix(".message")
    message = {"role": role, "content": event.get("content"), "tool_calls": event.get("tool_calls")}
    return message | ({"tool_call_id": event.get("id")} if role == "tool" else {})


def _of_the_agents_sdk(span: Span) -> Json:
    attributes = span.attributes
    if "gen_ai.request.model" in attributes or attributes.keys() & {"model_settings", "model_config"}:
        return _of_an_agents_model(attributes) | {common.KIND: "model", common.NAMED_ABOVE: True}
    if span.name.startswith("Function:"):
        spellings = {common.TOOL: ("name",), common.ARGUMENTS: ("input",), common.RESULT: ("output",)}
        return common.renamed(attributes, spellings) | {common.KIND: "tool", common.NAMED_ABOVE: True}
    metadata = object_in(attributes.get("metadata"))
    return {
        common.KIND: "other",
        common.AGENT: _set(attributes, "name" if "handoffs" in attributes else "agent_name"),
        common.CONVERSATION: _set(attributes, "group_id"),
        common.USER: first(metadata, "user_id", "userId"),
        common.HANDOFF: "to_agent" in attributes and [_set(attributes, "from_agent"), _set(attributes, "to_agent")],
    }


def _of_an_agents_model(attributes: Json) -> Json:
    reply = object_in(attributes.get("response"))
    asked = _set(attributes, "raw_input") or _set(attributes, "input")
    asked = asked and common.asked_in({"input": structured(asked), "instructions": reply.get("instructions")})
    answer = reply or _set(attributes, "output")
    found = {common.ASKED: asked, common.ANSWERED: answer and common.answered_in(answer)}
    return {
        **(found if asked or answer else _of_events(attributes.get("events"))),
        common.SETTINGS: object_in(first(attributes, "model_settings", "model_config")),
        common.TOOLS: reply.get("tools") or _set(attributes, "tools"),
        "output.value": reply or None,
    }


def _set(attributes: Json, name: str) -> object:
    """Logfire writes None as JSON."""
    return None if (value := first(attributes, name)) == "null" else value
