"""Turns a recorded event, in any provider's spelling, into the same request to an OpenAI-compatible model."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from keelwatch.compare.answers import messages_before, metadata_of
from keelwatch.errors import BadInputError
from keelwatch.records.event import Event
from keelwatch.records.marks import is_mark
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Content, Json, are_parts, flat_call
from keelwatch.records.plain import canonical
from keelwatch.records.request_settings import SAMPLING
from keelwatch.records.tool_definitions import by_name

# OpenAI refuses a top_k.
_SAMPLING = tuple(name for name in SAMPLING if name != "top_k")
_OF_A_FUNCTION = ("name", "description", "parameters", "strict")


@dataclass(frozen=True)
class CandidateChanges:
    """What the candidate is given in the place of what each event had. None keeps the event's own."""

    model: str | None = None
    system_prompt: str | None = None
    tools: list[Json] | None = None
    parameters: Json = field(default_factory=dict)
    """Other fields of the request. One that is None is left out."""


def messages_for(event: Event, system_prompt: str | None = None) -> list[Json]:
    """The conversation up to the event's answer, as it was recorded but for the system prompt."""
    messages = messages_before(event)
    if system_prompt is None:
        return messages
    rest = [message for message in messages if read_message(message).role != "system"]
    return [{"role": "system", "content": system_prompt}, *rest] if system_prompt else rest


def can_be_asked_again(event: Event) -> bool:
    """Pictures and sound are not stored, and messages may have been lost, or be kept by the provider."""
    messages = [*map(read_message, messages_for(event))]
    is_whole = all(each.has_known_role and not (each.marks or is_mark(each.text())) for each in messages)
    is_whole &= not metadata_of(event).get("cut_by")
    is_answered = bool(event.tool_calls) or not (event.response is None or is_mark(event.response))
    return is_whole and is_answered and not event.error and all(each.has_words for each in messages if each.asks)


def request_for(event: Event, changes: CandidateChanges) -> Json:
    if not (model := changes.model or event.model):
        raise BadInputError("the recorded requests name no model; give the candidate's with --model")
    tools = as_functions((event.tool_definitions or []) if changes.tools is None else changes.tools)
    if event.tool_calls and event.tool_definitions is None and changes.tools is None:
        raise BadInputError("the approved side called tools whose definitions are not recorded; give them with --tools")
    recorded = metadata_of(event)
    request = {name: recorded.get(name) for name in _SAMPLING} | {"tools": tools or None} | changes.parameters
    request |= {"model": model, "messages": _as_chat(messages_for(event, changes.system_prompt))}
    return {name: value for name, value in request.items() if value is not None}


def as_functions(definitions: list[Json]) -> list[Json]:
    """A tool that the provider runs itself, such as a web search, is left out: no tool is run here."""
    functions = (flat for each in definitions for flat in by_name([each]).values())
    return [
        {"type": "function", "function": {name: flat[name] for name in _OF_A_FUNCTION if name in flat}}
        for flat in functions
        if "name" in flat and flat.get("type") in (None, "custom")
    ]


def _as_chat(messages: list[Json]) -> list[Json]:
    chat: list[Json] = []
    unanswered: list[str] = []
    for message in map(read_message, messages):
        calls = list(_calls(message.calls, len(chat)))
        if message.role == "assistant" and (calls or message.has_words):
            # The Responses API lists each call by itself, and a chat has them in the message that makes them.
            if not (message.is_item and chat and chat[-1]["role"] == "assistant"):
                chat.append({"role": "assistant", "content": message.text() or None})
            if calls:
                chat[-1]["tool_calls"] = [*chat[-1].get("tool_calls", ()), *calls]
                unanswered += (call["id"] for call in calls)
        for call_id, value in message.results:
            # Some providers give a call no id, and answer the calls in their order.
            answered = call_id if call_id in unanswered or not unanswered else unanswered[0]
            unanswered = [each for each in unanswered if each != answered]
            chat.append({"role": "tool", "tool_call_id": str(answered), "content": _as_text(value)})
        if message.role in ("system", "user") and message.has_words:
            chat.append({"role": message.role, "content": message.text()})
    return chat


def _calls(calls: list[Json], place: int) -> Iterator[Json]:
    for n, call in enumerate(map(flat_call, calls)):
        given = call.get("arguments", {})
        function = {"name": call.get("name"), "arguments": given if isinstance(given, str) else canonical(given)}
        yield {"id": str(call.get("id", f"call_{place}_{n}")), "type": "function", "function": function}


def _as_text(result: object) -> str:
    if isinstance(result, list) and are_parts(result):
        content = Content()
        content.add(result)
        result = content.text()
    return result or "" if isinstance(result, str | None) else canonical(result)
