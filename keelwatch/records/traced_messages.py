"""Respells one message as a tracer recorded it, so that `messages` can read it."""

import re
from typing import Any

from keelwatch.records.dumps import decoded
from keelwatch.records.messages import is_message, read_message
from keelwatch.records.parts import Json, are_parts, given

SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE | re.MULTILINE)

_CLASS = re.compile(r"(Human|User|AI|Assistant|System|Tool|Function)Message(?:Chunk)?")
_ROLE = ("Role", "_role", "message.role")
_PREFIX = re.compile(r"^(?:message\.|message_content\.|block_|[_$])")
_ONLY_FIELD = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "cachePoint"}
"""Bedrock's parts state no type."""
_OF_A_CALL = {"id", "call_id", "type", "index", "name", "arguments", "args"}


def respelled(item: Any) -> Any:
    """Anything that is no message is returned as it is."""
    if isinstance(item, str) and item.startswith("{") and is_message(inner := decoded(item)):
        item = inner
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and SPEAKER.fullmatch(f"{item[0]}: "):
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return item
    if "gen_ai.event.content" in item and isinstance(event := decoded(item["gen_ai.event.content"]), dict):
        item = item | event
    if is_message(item.get("message")):
        item = item["message"]
    if not item.get("role"):
        item = _with_role(item)
    if not item.get("role"):
        return item
    if item.get("content") is None and isinstance(parts := given(item, "contents", "blocks"), list):
        item = item | {"content": [*map(_part, parts)]}
    return item | {"tool_calls": decoded(item["tool_calls"])} if isinstance(item.get("tool_calls"), str) else item


def unpacked(message: Json) -> Json:
    """For tracers that write a message's parts or calls as JSON, in the place of its text. Other JSON stays a text."""
    text = message.get("content")
    if not isinstance(text, str) or not isinstance(value := decoded(text), list | dict) or not value:
        return message
    items = value if isinstance(value, list) else [value]
    role = read_message({"role": message.get("role")}).role
    if role != "user" and not message.get("tool_call_id") and all(map(is_call, items)):
        return message | {"role": "assistant", "content": None, "tool_calls": items}
    if role == "tool":
        return message
    if role and isinstance(value, dict) and value.get("role") == message["role"]:
        return value
    return message | {"content": items} if are_plainly_parts(items) else message


def is_call(item: object) -> bool:
    """Whether it is a call of a tool and nothing else. With no id, it may be JSON that the model wrote."""
    if not isinstance(item, dict):
        return False
    if isinstance(function := item.get("function"), dict):
        return "name" in function
    return (
        "name" in item
        and item.keys() <= _OF_A_CALL
        and all(not item.keys().isdisjoint(names) for names in (("id", "call_id"), ("arguments", "args")))
    )


def are_plainly_parts(items: list[Any]) -> bool:
    """Stricter than `are_parts`, which takes any object that has a text."""
    is_marked = (isinstance(part, dict) and ("type" in part or part.keys() <= _ONLY_FIELD) for part in items)
    return all(is_marked) and are_parts(items)


def _with_role(item: Json) -> Json:
    if isinstance(fields := item.get("kwargs"), dict) and isinstance(path := item.get("id"), list) and path:
        # LangChain for JavaScript, and older ones for Python, tell the role by the class alone.
        named = _CLASS.fullmatch(str(path[-1]))
        return {"content": "", **fields, "type": named[1].lower()} if named else fields
    if "content" in item and isinstance(kind := item.get("type"), str) and (named := _CLASS.fullmatch(kind)):
        return item | {"role": named[1].lower()}
    if given(item, *_ROLE) and read_message(plain := _plain(item)).has_known_role:
        return plain
    return item


def _part(part: Any) -> Any:
    return (
        _plain(inner)
        if isinstance(part, dict) and isinstance(inner := part.get("message_content", part), dict)
        else part
    )


def _plain(fields: Json) -> Json:
    """Without the capitals of .NET, the marks of private fields, and OpenInference's prefixes."""
    return {_PREFIX.sub("", name[:1].lower() + name[1:]): value for name, value in fields.items()}
