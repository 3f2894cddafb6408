"""Finds the messages in the bodies of a model's request and response, as clients send them and logs hold them."""

from typing import Any

from keelwatch.records.messages import are_messages, is_message, read_message
from keelwatch.records.parts import Json, are_parts, given


def messages_sent(request: Json) -> list[Json]:
    """Out of what is known to be a request's body, so that any prompt counts. Its system prompt comes first."""
    asked = request.get("messages") or request.get("input") or request.get("prompt")
    if isinstance(asked, list) and any(isinstance(item, dict) for item in asked):
        messages = [item if isinstance(item, dict) else {"role": "user", "content": item} for item in asked]
    elif isinstance(asked, dict) and is_message(asked):
        messages = [asked]
    elif images := request.get("images"):
        messages = [{"role": "user", "content": asked, "images": images}]
    else:
        messages = [{"role": "user", "content": asked}] if asked else []
    system = request.get("system") or request.get("instructions")
    return [{"role": "system", "content": system}, *messages] if system else messages


def messages_asked(value: object) -> list[Json] | None:
    """Out of a request's body, a list of messages, one message, or a list of parts. None if it is none of these."""
    if isinstance(value, dict):
        if is_message(value):
            return [value]
        value = given(value, "messages", "contents", "input", "prompt")
        if isinstance(value, str):
            return [{"role": "user", "content": value}]
        if is_message(value):
            value = [value]
    if not isinstance(value, list) or not value:
        return None
    if len(value) == 1 and are_messages(value[0]):
        # LangChain's batch of one.
        value = value[0]
    if are_messages(value):
        return list(value)
    return [{"role": "user", "content": value}] if are_parts(value) else None


def messages_answered(value: object) -> list[Json] | None:
    """Out of a response's body, a list of messages, one message, or a list of parts. Of several choices, the first."""
    if isinstance(value, dict) and not is_message(value):
        value = _within(value)
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list) or not value:
        return None
    if all(map(is_message, value)):
        chosen = value[:1] if all("finish_reason" in message for message in value) else value
        return [{"role": "assistant", **m} if "parts" in m and "kind" not in m else m for m in chosen]
    is_output = are_parts(value) or all(isinstance(item, dict) and item.get("type") == "reasoning" for item in value)
    return [{"role": "assistant", "content": value}] if is_output else None


def is_an_answer(messages: list[Json]) -> bool:
    """Whether they end with something that an assistant said or called."""
    last = read_message(messages[-1])
    return last.role == "assistant" and (last.has_words or bool(last.calls))


def _within(body: Json) -> Any:
    choices = given(body, "choices", "candidates")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        said = given(choices[0], "message", "content")
        return {"role": "assistant", **said} if isinstance(said, dict) else None
    if isinstance(output := body.get("output"), dict):
        return output.get("message")
    return output if isinstance(output, list) else body["message"] if is_message(body.get("message")) else None
