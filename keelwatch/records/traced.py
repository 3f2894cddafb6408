"""Finds the messages in what a tracer recorded as a model call's input and output.

A tracer records whatever the traced function took and returned: a body, messages, a framework's objects, or a text.
This takes off those wrappings, and leaves bodies and messages to `bodies` and `messages`. A wrapping that is not known
gives no message, so that it is never taken for what somebody said.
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

_DEEPEST = 6
_ASKED = (
    *("messages", "contents", "input", "prompt", "prompts", "question", "query", "user_input", "user_message"),
    *("user_prompt", "message", "text", "request", "llm_request", "body", "inputs", "kwargs", "args"),
)
_SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE | re.MULTILINE)
_LANGCHAIN_CLASS = re.compile(r"(Human|AI|System|Tool|Function)Message(?:Chunk)?")
_RETURNED = ("output", "outputs", "completion", "text", "content")
"""Under these, alone, a tracer puts what a function returned."""
_BESIDE_FIGURES = (*_RETURNED, "response", "result", "message", "messages", "generated_text", "answer")
_FIGURES = {
    *("usage", "usage_metadata", "usageMetadata", "finish_reason", "finishReason", "stop_reason", "done_reason"),
    *("choices", "candidates", "generations", "tool_calls", "toolCalls", "additional_kwargs", "response_metadata"),
    *("done", "raw", "llm_output"),
}
"""An object with one of these is a reply, and not a model's answer in JSON."""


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
    message = _message(value) if isinstance(value, dict) else None
    if isinstance(message, dict) and "content" in message and role_of(message) == "tool":
        return decoded(message["content"]), message
    return value, None


def _asked(given_value: object, depth: int) -> TracedInput:
    value = decoded(given_value)
    if depth > _DEEPEST or value == HIDDEN:
        return TracedInput([], {})
    if isinstance(value, str):
        return TracedInput(_in_prompt(value), {})
    if isinstance(value, list):
        return _in_list(value, depth)
    if not isinstance(value, dict):
        return TracedInput([], {})
    if is_message(message := _message(value)):
        return TracedInput([message], {})
    for name in _ASKED:
        inner = value.get(name)
        if isinstance(inner, str) and name != "messages" and not are_messages(decoded(inner)):
            # Here even JSON is what the model was asked.
            return TracedInput(_in_prompt(inner), value)
        # Of a function's arguments, the question mostly follows the object and the instructions.
        options = inner[::-1] if name == "args" and isinstance(inner, list) else [inner] if inner else []
        for option in sorted(options, key=lambda each: not are_messages(each)):
            if (found := _asked(option, depth + 1)).messages:
                return TracedInput(found.messages, value | found.body)
    only = next(iter(value.values())) if len(value) == 1 and "content" not in value else None
    return _asked(only, depth + 1) if isinstance(only, str) or are_messages(only) else TracedInput([], value)


def _in_list(items: list[Any], depth: int) -> TracedInput:
    messages = [*map(_message, items)]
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
    before, *pieces = _SPEAKER.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    messages = [{"role": role.lower(), "content": said.removesuffix("\n")} for role, said in turns]
    is_chat = not before and any(read_message(message).asks for message in messages)
    return messages if is_chat else [{"role": "user", "content": text}]


def _message(item: Any) -> Any:
    """A message as `read_message` knows it. Anything else is returned as it is."""
    if isinstance(item, str) and item.startswith("{") and is_message(inner := decoded(item)):
        item = inner
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and _SPEAKER.fullmatch(f"{item[0]}: "):
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict) or item.get("role"):
        return item
    if isinstance(fields := item.get("kwargs"), dict) and isinstance(path := item.get("id"), list) and path:
        # LangChain for JavaScript, and older ones for Python, tell the role by the class alone.
        named = _LANGCHAIN_CLASS.fullmatch(str(path[-1]))
        return {"content": "", **fields, "type": named[1].lower()} if named else fields
    return _message(item["message"]) if is_message(item.get("message")) else item


def _is_a_definition(message: Json) -> bool:
    content = message.get("content")
    if message.get("role") != "tool" or message.get("tool_call_id") or not isinstance(content, dict):
        return False
    fields = content["function"] if isinstance(content.get("function"), dict) else content
    return "name" in fields and (fields is not content or not fields.keys().isdisjoint(("parameters", "input_schema")))


def _answered(given_value: object, facts: Json, is_json: bool, depth: int) -> list[Json] | None:
    value = decoded(given_value)
    if value in (None, HIDDEN, [], {}) or depth > _DEEPEST:
        return None
    if isinstance(value, str):
        if is_broken_dump(value) and not is_json:
            return None
        # Within a reply, quotes around a text are the model's.
        return [{"role": "assistant", "content": given_value if depth and isinstance(given_value, str) else value}]
    if isinstance(value, dict):
        value = _first_generation(value, facts)
        if isinstance(message := _message(value), dict) and is_message(message):
            _note(value, facts)
            return [message] if read_message(message, "assistant").role == "assistant" else None
        if is_reply := not _FIGURES.isdisjoint(value):
            _note(value, facts)
        if is_reply or (not is_json and len(value) == 1 and value.keys() <= {*_RETURNED, "messages"}):
            return _in_reply(value, facts, is_json, depth)
        if value.keys() == {"output"}:
            return _answered(value["output"], facts, is_json, depth + 1)
        if value.get("type") in ("function_call", "tool_call", "tool_use", "text") and are_parts([value]):
            return [{"role": "assistant", "content": [value]}]
        if value.get("object") == "response" or is_message(value.get("content")):
            _note(value, facts)
            return _in_reply(value, facts, is_json, depth)
    elif isinstance(value, list) and (messages := _listed_answer(value)):
        return messages
    text = given_value if isinstance(given_value, str) and given_value[:1] != '"' else None
    return [{"role": "assistant", "content": text or json.dumps(value, ensure_ascii=False)}]


def _in_reply(reply: Json, facts: Json, is_json: bool, depth: int) -> list[Json] | None:
    choices = reply.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict) and "message" not in choices[0]:
        return [{"role": "assistant", "content": choices[0].get("text")}]
    if (messages := messages_answered(reply)) or "choices" in reply or "candidates" in reply:
        return messages
    inner, calls = given(reply, *_BESIDE_FIGURES), given(reply, "tool_calls", "toolCalls")
    if calls:
        return [{"role": "assistant", "content": inner, "tool_calls": decoded(calls)}]
    return _answered(inner, facts, is_json, depth + 1)


def _listed_answer(items: list[Any]) -> list[Json] | None:
    messages = [*map(_message, items)]
    if all(isinstance(item, dict) and "function" in item for item in items):
        return [{"role": "assistant", "tool_calls": items}]
    if are_messages(messages):
        are_choices = all("finish_reason" in item or "index" in item for item in items if isinstance(item, dict))
        return [{"role": "assistant", **m} if "parts" in m and "kind" not in m else m for m in messages][
            : 1 if are_choices else None
        ]
    is_typed = all(isinstance(item, dict) and not item.keys().isdisjoint(("type", "toolCallId")) for item in items)
    return messages_answered(items) if is_typed else None


def _first_generation(value: Json, facts: Json) -> Json:
    """LangChain's result has a list of generations for each prompt."""
    generation = value.get("generations")
    while isinstance(generation, list) and generation:
        generation = generation[0]
    if not isinstance(generation, dict):
        return value
    for part in (generation.get("generation_info"), generation.get("generationInfo"), value.get("llm_output")):
        _note(decoded_object(part), facts)
    message = _message(generation.get("message"))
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
