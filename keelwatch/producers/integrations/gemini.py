"""Reads the requests and replies of Google's two APIs, `generateContent` and Interactions, whole or streamed.

A request is put into the spelling that the other providers share, so that one reader and one tracer serve them all.
"""

import re
from typing import Any

from keelwatch.producers.integrations.providers import ModelReply, call_fields
from keelwatch.records.call_failure import CallFailure
from keelwatch.records.parts import Content, Json, as_object, as_objects, given

CACHED = "cached_content"
"""The field of a request in the common spelling that names a cache, which may hold the prompt and the tools."""

_CREDENTIALS = ("headers", "apiKey", "api_key", "apiAuth", "api_auth", "authConfig", "auth_config")
_DECLARED = ("functionDeclarations", "function_declarations")
_INLINE, _SIGNATURES = ("inlineData", "inline_data"), ("thoughtSignature", "thought_signature")
_ROLES = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_UNFINISHED = ("queued", "in_progress")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,9})\]|\[['\"](.*?)['\"]\]")
_DEEPEST = 32


def content_request(body: Json, model: str) -> Json:
    """The body of a `generateContent` call, whose URL names the model."""
    system, settings = Content(), as_object(body.get("generationConfig"))
    system.add(body.get("systemInstruction"))
    thinking = as_object(settings.get("thinkingConfig"))
    return {
        "model": model,
        "system": system.text(),
        "messages": _readable(body.get("contents")),
        "tools": [each for tool in as_objects(body.get("tools")) for each in _definitions(tool)],
        "generationConfig": settings,
        "reasoning_effort": _lower(given(thinking, "thinkingLevel", "thinking_level")),
        CACHED: body.get("cachedContent"),
    }


def interaction_request(body: Json) -> Json:
    settings, asked = as_object(body.get("generation_config")), body.get("input")
    steps = [asked] if isinstance(asked, dict) else asked
    formats = as_objects(wanted if isinstance(wanted := body.get("response_format"), list) else [wanted])
    is_json = any(each.get("mime_type") == "application/json" or "properties" in each for each in formats)
    tools = as_objects(body.get("tools"))
    return {
        "model": given(body, "model", "agent"),
        "system": body.get("system_instruction"),
        "input": [*map(_as_message, steps)] if isinstance(steps, list) else steps,
        "tools": [tool if tool.get("type") == "function" else _without_credentials(tool) for tool in tools],
        "generation_config": settings,
        "reasoning_effort": _lower(settings.get("thinking_level")),
        "response_mime_type": "application/json" if is_json else body.get("response_mime_type"),
        "previous_response_id": body.get("previous_interaction_id"),
        "store": body.get("store"),
        CACHED: body.get("cached_content"),
    }


def generate_content(reply: ModelReply, part: Json) -> None:
    about = {"model": part.get("modelVersion"), "usage": part.get("usageMetadata"), "error": part.get("error")}
    blocked = as_object(part.get("promptFeedback")).get("blockReason")
    reply.note(about, blocked)
    reply.is_refusal |= bool(blocked)
    reply.id = part["responseId"] if isinstance(part.get("responseId"), str) else reply.id
    for candidate in [each for each in as_objects(part.get("candidates")) if not each.get("index")][:1]:
        reply.note({}, candidate.get("finishReason"))
        for piece in as_objects(as_object(candidate.get("content")).get("parts")):
            if isinstance(call := piece.get("functionCall"), dict):
                _add_call(reply, call)
            elif isinstance(spoken := as_object(piece.get("audioTranscription")).get("text"), str):
                reply.say(spoken)
            elif not (piece.get("toolCall") or piece.get("toolResponse")):
                reply.hear({"content": [piece]})


def interactions(reply: ModelReply, part: Json) -> None:
    kind, place = part.get("event_type"), part.get("index")
    if kind == "step.start":
        _add_step(reply, as_object(part.get("step")), place)
    elif kind == "step.delta":
        delta = as_object(part.get("delta"))
        if delta.get("type") == "arguments_delta":
            (reply.calls.at(place) or reply.calls.start(place=place)).add(delta.get("arguments"))
        elif delta.get("type") in ("text", "image", "audio", "video", "document"):
            reply.hear({"content": [delta]})
    else:
        whole = as_object(part.get("interaction")) or part
        usage, status = as_object(whole.get("usage")), whole.get("status")
        counts = {name: usage.get(f"total_{name}") for name in ("input_tokens", "output_tokens")}
        error = whole.get("error") or (
            next(iter(as_objects(whole.get("errors"))), None) if status == "failed" else None
        )
        about = {"model": whole.get("model"), "usage": counts, "error": error}
        reply.note(about, None if status in _UNFINISHED else status)
        reply.id = whole["id"] if isinstance(whole.get("id"), str) else reply.id
        for step in () if reply.has_begun else _after_the_input(as_objects(whole.get("steps"))):
            _add_step(reply, step, None)


def _after_the_input(steps: list[Json]) -> list[Json]:
    """An interaction may list what it was given before what it made."""
    inputs = [n for n, step in enumerate(steps) if step.get("type") in ("user_input", "function_result")]
    return steps[inputs[-1] + 1 :] if inputs else steps


def _add_step(reply: ModelReply, step: Json, place: object) -> None:
    if step.get("type") == "function_call":
        reply.calls.start(*call_fields(step), place)
    elif step.get("type") == "model_output":
        reply.hear(step)
        reply.failure = CallFailure.in_reply(step) if step.get("error") else reply.failure


def _add_call(reply: ModelReply, piece: Json) -> None:
    """Vertex can stream a call's arguments: a piece with no name then sets values by their JSON path."""
    call = reply.calls.start(*call_fields(piece)) if piece.get("name") else reply.calls.at(None)
    for argument in as_objects(piece.get("partialArgs")) if call else ():
        steps = _PATH_STEP.findall(str(argument.get("jsonPath")))
        path = [int(index) if index else name or quoted for name, index, quoted in steps]
        if call and 0 < len(path) <= _DEEPEST:
            call.whole = _with_value(call.whole, path, given(argument, "stringValue", "numberValue", "boolValue"))


def _with_value(within: Any, path: list[str | int], value: object) -> Any:
    """A text goes on from what is there."""
    if not path:
        return within + value if isinstance(within, str) and isinstance(value, str) else value
    if isinstance(step := path[0], str):
        fields = as_object(within)
        fields[step] = _with_value(fields.get(step), path[1:], value)
        return fields
    items = within if isinstance(within, list) else []
    items += [None] * (step >= len(items))
    step = min(step, len(items) - 1)
    items[step] = _with_value(items[step], path[1:], value)
    return items


def _readable(value: object, name: str = "") -> object:
    """Without the opaque signatures of thoughts, and with media in the usual base64, by which it is known as media."""
    if isinstance(value, list):
        return [*map(_readable, value)]
    if not isinstance(value, dict):
        return value
    if name in _INLINE and isinstance(data := value.get("data"), str):
        return value | {"data": data.replace("-", "+").replace("_", "/")}
    return {key: _readable(inner, key) for key, inner in value.items() if key not in _SIGNATURES}


def _as_message(step: object) -> object:
    """Calls and results are read as they are, like the items of the Responses API."""
    if not isinstance(step, dict) or "role" in step:
        return step
    kind = str(step.get("type"))
    if kind in _ROLES:
        return {"role": _ROLES[kind], "content": step.get("content")}
    if kind == "thought":
        return {"type": "reasoning", "summary": step.get("summary")}
    if kind == "function_result":
        return {"role": "tool", "tool_call_id": step.get("call_id"), "content": step.get("result")}
    return step if kind.endswith(("_call", "_result")) else {"role": "user", "content": [step]}


def _definitions(tool: Json) -> list[Any]:
    """One entry may hold functions and Google's own tools, each of which is a field."""
    own = [
        {"type": name, "settings": _without_credentials(value)} for name, value in tool.items() if name not in _DECLARED
    ]
    return [*as_objects(given(tool, *_DECLARED)), *own]


def _without_credentials(value: object) -> object:
    """They are secret, and are renewed while the tool stays the same."""
    if isinstance(value, dict):
        return {name: _without_credentials(inner) for name, inner in value.items() if name not in _CREDENTIALS}
    return [*map(_without_credentials, value)] if isinstance(value, list) else value


def _lower(value: object) -> str | None:
    return value.lower() if isinstance(value, str) else None
