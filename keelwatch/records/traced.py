"""Finds the messages in what a tracer recorded as a model call's input and output.

A tracer records whatever the traced function took and returned: a body, messages, a framework's objects, or a text.
This takes off those wrappings, and leaves bodies and messages to `bodies` and `messages`. A wrapping that is not known
gives no message, so that it is never taken for what somebody said. An output with no sign of a wrapping is the model's
own JSON.
"""

import json
import re
from typing import Any, NamedTuple

from keelwatch.records.bodies import messages_answered
from keelwatch.records.call_outcome import outcome_in, tokens_in
from keelwatch.records.dumps import decoded, decoded_object, is_broken_dump
from keelwatch.records.messages import answer_in, are_messages, is_message, latest_first, read_message, role_of
from keelwatch.records.parts import HIDDEN, Json, are_parts, given
from keelwatch.records.request_settings import opening, system_messages_of
from keelwatch.records.traced_messages import SPEAKER, are_plainly_parts, is_call, respelled, unpacked

_DEEPEST = 6
_ASKED = (
    *("messages", "contents", "input", "prompt", "prompts", "question", "query", "user_input", "user_message"),
    *("user_prompt", "message", "text", "request", "llm_request", "body", "inputs", "items", "kwargs", "args"),
)
_RETURNED = ("output", "outputs", "completion", "text", "content", "response", "result", "generated_text")
"""Under these, alone, a tracer puts what a function returned."""
_BESIDE_FIGURES = (*_RETURNED, "message", "messages", "replies", "answer")
_FIGURES = {
    *("usage", "usage_metadata", "usageMetadata", "finish_reason", "finishReason", "stop_reason", "done_reason"),
    *("choices", "candidates", "generations", "tool_calls", "toolCalls", "additional_kwargs", "response_metadata"),
    *("done", "raw", "llm_output", "stopReason", "token_usage", "replies", "providerMetadata"),
}
"""An object with one of these is a reply, and not a model's answer in JSON."""
_WRAPPING = re.compile(
    r"""[{ ]\\*"(?:[\w.]*role\\*": ?\\*"(?:assistant|model|user|system|tool)|type\\*": ?\\*"(?:ai|human|tool_use)"""
    r"""|tool_?calls|finish_?reason|\w*_tokens|embeddings?|delta|candidates|gen_ai\.[\w.]+)\\*["]""",
    re.IGNORECASE,
)
"""The signs of a reply, at any depth of some JSON."""
_LEFT_OUT = (HIDDEN, "<truncated due to size exceeding limit>")


class TracedInput(NamedTuple):
    """What a model was given."""

    messages: list[Json]
    body: Json
    """What stood beside the messages, such as the tools and the sampling settings."""


class TracedOutput(NamedTuple):
    """What a model gave back."""

    answer: Json | None
    """As one assistant's message. None if there is none that can be read."""
    facts: Json
    """`model`, `response_id`, `system_fingerprint`, and those of `outcome_in`, as far as they are told."""


def traced_input(value: object) -> TracedInput:
    """It has no messages if none can be read."""
    messages, body = _asked(value, 0)
    # Langfuse's LangChain callback lists the tools on offer among the messages.
    if offered := [message["content"] for message in messages if _is_a_definition(message)]:
        messages, body = [m for m in messages if not _is_a_definition(m)], body | {"tools": offered}
    # A provider's own body has each text as it was sent.
    messages = messages if "model" in body else [*map(unpacked, messages)]
    config = decoded_object(body.get("config"))
    if messages and not opening(messages):
        prompt = system_messages_of(body) or system_messages_of(config)
        messages = [*(prompt or system_messages_of({"system": body.get("system_prompt")})), *messages]
    return TracedInput(messages, {"tools": config["tools"], **body} if config.get("tools") else body)


def traced_output(value: object, *, is_json: bool = False) -> TracedOutput:
    """`is_json` says that the request bound the answer to be JSON."""
    facts: Json = {}
    messages = _answered(value, facts, is_json, 0)
    if not messages or not (said := answer_in(latest_first(messages))):
        return TracedOutput(None, facts)
    _note(messages[-1], facts)
    return TracedOutput({"role": "assistant", "content": said.text(), "tool_calls": said.calls}, facts)


def traced_arguments(value: object) -> Any:
    """What a tool was called with, without a decorator's `args` and `kwargs` around it."""
    value = decoded(value)
    if isinstance(value, dict) and value and value.keys() <= {"args", "kwargs"}:
        listed, named = value.get("args") or [], value.get("kwargs") or {}
        if isinstance(listed, list) and isinstance(named, dict):
            return value if listed and named else listed or named
    if isinstance(value, dict) and value.keys() == {"input"} and isinstance(inner := decoded(value["input"]), dict):
        return inner
    return value.get("args") if isinstance(value, dict) and value.get("type") == "tool_call" else value


def traced_result(value: object) -> tuple[Any, Json | None]:
    """What a tool returned, and the tool message that held it, if one did."""
    value = decoded(value)
    if isinstance(value, dict) and value.keys() == {"output"}:
        value = decoded(value["output"])
    message = respelled(value) if isinstance(value, dict) else None
    if isinstance(message, dict) and "content" in message and role_of(message) == "tool":
        return decoded(message["content"]), message
    return value, None


def _asked(given_value: object, depth: int) -> TracedInput:
    value = decoded(given_value)
    if depth > _DEEPEST or value in _LEFT_OUT:
        return TracedInput([], {})
    if isinstance(value, str):
        return TracedInput(_in_prompt(value), {})
    if isinstance(value, list):
        return _in_list(value, depth)
    if not isinstance(value, dict):
        return TracedInput([], {})
    if is_message(message := respelled(value)):
        return TracedInput([message], {})
    if value and all(map(str.isdecimal, value)):
        return _in_list([*value.values()], depth)
    for name in _ASKED:
        inner = value.get(name)
        if isinstance(inner, str) and name != "messages" and not _holds_messages(decoded(inner)):
            # Here even JSON is what the model was asked.
            return TracedInput(_in_prompt(inner), value)
        # Of a function's arguments, the question mostly follows the object and the instructions.
        options = inner[::-1] if name == "args" and isinstance(inner, list) else [inner] if inner else []
        for option in sorted(options, key=lambda each: not are_messages(each)):
            if (found := _asked(option, depth + 1)).messages:
                return TracedInput(found.messages, value | found.body)
    only = next(iter(value.values())) if len(value) == 1 and "content" not in value else None
    return _asked(only, depth + 1) if isinstance(only, str) or are_messages(only) else TracedInput([], value)


def _holds_messages(value: object) -> bool:
    return are_messages(given(value, "messages", "contents") if isinstance(value, dict) else value)


def _in_list(items: list[Any], depth: int) -> TracedInput:
    messages = [*map(respelled, items)]
    if are_messages(messages) or (items and all(isinstance(m, dict) and read_message(m).is_item for m in messages)):
        return TracedInput(messages, {})
    if len(items) == 1 and (found := _asked(items[0], depth + 1)).messages:
        return found
    are_texts = items and all(isinstance(item, str) and not is_broken_dump(item) for item in items)
    return TracedInput([{"role": "user", "content": items}] if are_texts or are_parts(items) else [], {})


def _in_prompt(text: str) -> list[Json]:
    """Some tracers write a chat as lines that each begin with the speaker."""
    if not text.strip() or is_broken_dump(text):
        return []
    before, *pieces = SPEAKER.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    messages = [{"role": role.lower(), "content": said.removesuffix("\n")} for role, said in turns]
    is_chat = not before and any(read_message(message).asks for message in messages)
    return messages if is_chat else [{"role": "user", "content": text}]


def _is_a_definition(message: Json) -> bool:
    content = message.get("content")
    if message.get("role") != "tool" or message.get("tool_call_id") or not isinstance(content, dict):
        return False
    fields = content["function"] if isinstance(content.get("function"), dict) else content
    return "name" in fields and (fields is not content or not fields.keys().isdisjoint(("parameters", "input_schema")))


def _answered(given_value: object, facts: Json, is_json: bool, depth: int) -> list[Json] | None:
    value = decoded(given_value)
    if value in (None, "null", [], {}, *_LEFT_OUT) or depth > _DEEPEST:
        return None
    if isinstance(value, str):
        if is_broken_dump(value) and not is_json:
            return None
        # Within a reply, quotes around a text are the model's.
        said = given_value if depth and isinstance(given_value, str) else value.removeprefix("assistant: ")
        return [{"role": "assistant", "content": said}]
    if isinstance(value, dict):
        value = _first_generation(value, facts)
        if isinstance(message := respelled(value), dict) and _is_spoken(message):
            _note(value, facts)
            return _as_answer([message], is_json)
        if _is_a_reply(value, is_json):
            # Beside a text alone, a field named "model" or "id" need not be the provider's.
            _note(value if len(value) > 1 else {}, facts)
            return _in_reply(value, facts, is_json, depth)
    if isinstance(value, dict | list) and (messages := _listed_answer(value, facts, is_json)):
        return messages
    dumped = json.dumps(value, ensure_ascii=False)
    if not is_json and (_WRAPPING.search(dumped) or _is_no_answer(value)):
        return _as_answer(_buried(value, 0)[-1:], is_json)
    is_verbatim = isinstance(given_value, str) and given_value[:1] != '"'
    return [{"role": "assistant", "content": given_value if is_verbatim else dumped}]


def _is_spoken(fields: Json) -> bool:
    """A model's own JSON may have a field named "role"."""
    return is_message(fields) and read_message(fields, "assistant").has_known_role


def _as_answer(messages: list[Json], is_json: bool) -> list[Json] | None:
    messages = [{"role": "assistant", **m} if "parts" in m and "kind" not in m else m for m in messages]
    return (messages if is_json else [*map(unpacked, messages)]) or None


def _is_a_reply(value: Json, is_json: bool) -> bool:
    if not _FIGURES.isdisjoint(value) or value.get("object") == "response" or is_message(value.get("content")):
        return True
    filled = {name for name, field in value.items() if field not in (None, [], {})}
    return value.keys() == {"output"} or (not is_json and len(filled) == 1 and filled <= {*_RETURNED, "messages"})


def _is_no_answer(value: object) -> bool:
    """A vector, or a reply that has only its figures or an error."""
    if isinstance(value, dict):
        return value.keys() >= {"id", "model"} or isinstance(value.get("error"), dict)
    return isinstance(value, list) and all(isinstance(item, float) for item in value)


def _buried(value: object, depth: int) -> list[Json]:
    """The messages within a wrapping that is not known."""
    if isinstance(message := respelled(value), dict) and role_of(message) and _is_spoken(message):
        return [message]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [found for item in inner for found in _buried(item, depth + 1)] if depth < _DEEPEST else []


def _in_reply(reply: Json, facts: Json, is_json: bool, depth: int) -> list[Json] | None:
    choices = reply.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict) and "message" not in choices[0]:
        return [{"role": "assistant", "content": choices[0].get("text")}]
    if (messages := messages_answered(reply)) or "choices" in reply or "candidates" in reply:
        return messages
    inner, calls = given(reply, *_BESIDE_FIGURES), given(reply, "tool_calls", "toolCalls")
    if calls:
        return [{"role": "assistant", "content": inner, "tool_calls": decoded(calls)}]
    inner = inner[0] if "replies" in reply and isinstance(inner, list) and inner else inner
    return _answered(inner, facts, is_json, depth + 1)


def _listed_answer(value: Json | list[Any], facts: Json, is_json: bool) -> list[Json] | None:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        messages = [*map(respelled, items)]
        return messages if are_messages(messages) else None
    if all(map(is_call, items)):
        return [{"role": "assistant", "tool_calls": items}]
    if all(isinstance(given(item, "choices", "candidates"), list) for item in items):
        return _joined(items, facts)
    messages = [*map(respelled, items)]
    if are_messages(messages) and any(map(_is_spoken, messages)):
        are_choices = all("finish_reason" in item or "index" in item for item in items)
        return _as_answer(messages[: 1 if are_choices else None], is_json)
    if all(not item.keys().isdisjoint(("type", "toolCallId")) for item in items):
        return messages_answered(items)
    return [{"role": "assistant", "content": items}] if not is_json and are_plainly_parts(items) else None


def _joined(chunks: list[Json], facts: Json) -> list[Json] | None:
    """The words of a stream that was recorded chunk by chunk. None if it has calls, which come in fragments."""
    firsts = (decoded_object(next(iter(given(chunk, "choices", "candidates")), None)) for chunk in chunks)
    pieces = [read_message(given(first, "delta", "message", "content") or {}, "assistant") for first in firsts]
    for chunk in reversed(chunks):
        _note(chunk, facts)
    text = "".join(text for piece in pieces for text in piece.texts)
    return [{"role": "assistant", "content": text}] if text and not any(piece.calls for piece in pieces) else None


def _first_generation(value: Json, facts: Json) -> Json:
    """LangChain's result has a list of generations for each prompt."""
    generation = value.get("generations")
    while isinstance(generation, list) and generation:
        generation = generation[0]
    if not isinstance(generation, dict):
        return value
    for part in (generation.get("generation_info"), generation.get("generationInfo"), value.get("llm_output")):
        _note(decoded_object(part), facts)
    message = respelled(generation.get("message"))
    if isinstance(message, dict) and is_message(message):
        return message
    return {"role": "assistant", "content": generation.get("text")}


def _note(reply: Json, facts: Json) -> None:
    """Adds what a reply, or a part of one, tells of the call. What was noted first stays."""
    for part in (decoded_object(reply.get("response_metadata")), reply):
        usage = decoded_object(given(part, "usage_metadata", "token_usage", "tokenUsage"))
        counts = {"input_tokens": "prompt_token_count", "output_tokens": "candidates_token_count"}
        usage = {name: usage.get(other) for name, other in counts.items()} | usage
        response_id = given(part, "response_id", "responseId", "id")
        # A message's own id is its framework's, unless it has come with the provider's figures.
        is_providers = given(part, "model", "model_name", "model_version", "modelVersion")
        named = {
            "model": is_providers,
            "response_id": is_providers and response_id,
            "system_fingerprint": part.get("system_fingerprint"),
        }
        found = {name: text for name, text in named.items() if text and isinstance(text, str)}
        facts |= found | tokens_in(usage) | outcome_in(part) | facts
