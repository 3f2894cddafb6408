"""Reads what a model call runs on out of its request's body: the system prompt, the tools and the sampling settings.

Any value may come, a client library's "not given" included, so nothing here counts on a field or on its type.
"""

import contextlib
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, as_object, given

_NUMBERS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
SAMPLING = (*_NUMBERS, "reasoning_effort")
"""The keys of an event's metadata that hold its sampling settings."""

_OF_SAMPLING = {*SAMPLING, *_NUMBERS.values(), "reasoningEffort", "reasoning", "output_config"}
_GROUPS = ("options", "config", "generationConfig", "generation_config", "inferenceConfig", "extra_body")
_SYSTEM_PROMPT = ("system", "instructions", "systemInstruction", "system_instruction")
CONTINUED = ("previous_response_id", "conversation")
"""The fields by which a request goes on from a history that the provider keeps."""
_SCHEMAS = ("responseSchema", "response_schema", "responseJsonSchema", "response_json_schema", "guided_json")
_CREDENTIALS = ("headers", "authorization")


def sampling_of(request: Json) -> Json:
    """The settings that the request sets, under the names in SAMPLING."""
    found: Json = {}
    for group in (request, *[as_object(request[name]) for name in _GROUPS if name in request]):
        if _OF_SAMPLING.isdisjoint(group):
            continue
        for name, other in _NUMBERS.items():
            if (value := _number(group.get(name, group.get(other)))) is not None:
                found[name] = value
        nested = as_object(group.get("reasoning")) | as_object(group.get("output_config"))
        effort = given(group, "reasoning_effort", "reasoningEffort") or nested.get("effort")
        if effort and isinstance(effort, str):
            found["reasoning_effort"] = effort
    return found


def asks_for_json(request: Json) -> bool:
    """Whether the request binds the answer to be JSON. Words in a prompt do not count."""
    for group in (request, *(as_object(request.get(name)) for name in (*_GROUPS, "text", "output_config"))):
        formats = (group.get(name) for name in ("response_format", "output_format", "format"))
        media_type = given(group, "responseMimeType", "response_mime_type")
        if any(map(_is_json_format, formats)) or media_type == "application/json" or any(map(group.get, _SCHEMAS)):
            return True
    return False


def _is_json_format(value: object) -> bool:
    """Frameworks take a class for a schema, and Ollama the word "json" or a bare schema."""
    if isinstance(value, dict):
        return bool(value) and value.get("type") not in ("text", "grammar", "regex")
    return isinstance(value, type) or value in ("json", "json_object", "json_schema")


def tools_offered(request: Json) -> list[Any] | None:
    """Each tool's definition. None if they are not known: a stored prompt has its own, and an iterator is the app's."""
    request = request | as_object(request.get("extra_body"))
    listed = request.get("tools") or as_object(request.get("toolConfig")).get("tools") or []
    functions = request.get("functions") or []
    if not (isinstance(listed, list | tuple) and isinstance(functions, list | tuple)):
        return None
    if not (listed or functions) and uses_stored_prompt(request):
        return None
    tools = [definition for tool in listed for definition in definitions_in(tool)]
    return tools + [{"type": "function", "function": function} for function in functions]


def system_messages_of(request: Json) -> list[Json]:
    """The system prompt that stands beside the request's messages, as a message."""
    prompt = next((request[name] for name in _SYSTEM_PROMPT if request.get(name)), None)
    if isinstance(prompt, dict) and "parts" in prompt:
        prompt = prompt["parts"]
    return [{"role": "system", "content": prompt}] if isinstance(prompt, str | list) else []


def opening(messages: Sequence[Any]) -> list[Any]:
    """The system and developer messages with which these begin."""
    return list(takewhile(lambda message: read_message(message).role == "system", messages))


def uses_stored_prompt(request: Json) -> bool:
    """Whether it names a prompt that the provider keeps, as the Responses API can."""
    return "id" in as_object(request.get("prompt"))


def prompt_left_out_by(request: Json, messages: Sequence[Any]) -> str | None:
    """The request's field by which the provider adds a system prompt that is not among these messages, if any."""
    if opening(messages):
        return None
    return "prompt" if uses_stored_prompt(request) else next((name for name in CONTINUED if request.get(name)), None)


def definitions_in(tool: object) -> list[Any]:
    """Those in one entry of a request's tools. Gemini lists several in one, and Bedrock wraps each."""
    if not isinstance(tool, dict):
        return [tool]
    if isinstance(declared := given(tool, "functionDeclarations", "function_declarations"), list):
        return declared
    if tool.get("type") == "mcp":
        # They are secret, and are renewed while the tool stays the same.
        return [{name: value for name, value in tool.items() if name not in _CREDENTIALS}]
    return [] if "cachePoint" in tool else [tool.get("toolSpec", tool)]


def _number(value: object) -> float | None:
    """Logs and telemetry may have it as text."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            number = float(value)
            return int(number) if number == int(number) else number
    return None
