"""An event's text as a list of things said, in whichever provider's format, and blanking some of them.

A path names one: "request", "messages.2" for what a message says, or "messages.2.tool_calls.0" for a call or a result
within it. Blanking keeps every list's length, so a path means the same in each version of a text.
"""

import contextlib
import json
import sys
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from keelwatch.records.base import Text, derive_id
from keelwatch.records.messages import role_of
from keelwatch.records.parts import Json, given, tool_kind
from keelwatch.records.plain import canonical

ERASED = "[erased]"
REQUEST = "request"

ItemKind = Literal["user", "assistant", "call", "result"]

_LISTS = ("content", "parts", "tool_calls")
_CALL_WRAPPERS = ("function", "function_call", "functionCall", "toolUse", "custom")
_RESULT_WRAPPERS = ("function_response", "functionResponse", "toolResult")
_LINKS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_KEPT = ("role", "type", "part_kind", "name", "toolName", "tool_name", *_LINKS)
_UNSAID = ("thinking", "redacted_thinking", "reasoning")


class Item(NamedTuple):
    """A message, a tool call or a tool's result."""

    kind: ItemKind
    key: str
    """What it says, with no white space and with JSON in one spelling, as apps and providers change both."""
    path: str = ""
    """Empty if it is not among the messages."""
    link: str = ""
    """The id that a call and its result share."""
    alias: str = ""
    """The key of the event's request, where the message that stands for that says something else."""

    @property
    def erased(self) -> bool:
        return self.key == ERASED

    @property
    def of_a_tool(self) -> bool:
        return self.kind in ("call", "result")

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key, self.alias) if self.alias else (self.key,)


class Transcript(NamedTuple):
    """An event's messages, request and response as one list, in the order in which they were said."""

    items: list[Item]
    turn: int
    """Where the event's own turn begins. What comes before is history that the app sent again."""
    answer: int
    """Where what the event itself put out begins."""
    user_id: str | None = None
    is_tool_call: bool = False

    @classmethod
    def of(cls, text: Text) -> "Transcript":
        details = json.loads(text.details)
        items, user_id = list(_items_in(details.get("messages") or ())), details.get("user_id")
        if use := details.get("tool_use"):
            own = [Item("call", _call_key(use.get("name"), text.request)), Item("result", _data_key(text.response))]
            return cls(items + [item for item in own if item.key], len(items), len(items), user_id, True)
        request, response = _squeezed(text.request), _squeezed(text.response)
        turn = next((n for n in reversed(range(len(items))) if items[n].kind == "user"), None)
        if turn is None or (request not in ("", items[turn].key) and _is_history(items, response)):
            turn = 0 if turn is None and not request else len(items)
            items += [Item("user", request)] if request else []
        elif request not in ("", items[turn].key):
            items[turn] = items[turn]._replace(alias=request)
        answer = len(items)
        while answer > turn and items[answer - 1].kind in ("assistant", "call"):
            answer -= 1
        calls = [_tool_item("call", call, "") for call in details.get("tool_calls") or ()]
        already = {item.key for item in items[answer:]}
        items += [item for item in (Item("assistant", response), *calls) if item.key and item.key not in already]
        return cls(items, turn, answer, user_id)


def erased_paths(text: Text) -> list[str]:
    blank = [item.path for item in _items_in(text.detail("messages") or ()) if item.erased]
    return [REQUEST] * (text.request == ERASED) + blank


def without(text: Text, paths: Collection[str]) -> Text:
    """Under a new salt: with the old one, the old commitment would confirm a guess at what is gone.

    It is a hash of the old salt, which is deleted with the old text. So a second attempt makes the same bytes.
    """
    details = json.loads(text.details)
    for n, message in enumerate(details.get("messages") or ()):
        found = [item.path for item in _items_of(message, n)]
        if not (due := [path for path in found if path in paths]):
            continue
        whole = f"messages.{n}"
        if _kind_of(message):
            _blank(message)
            continue
        for path, _, block in _tool_blocks(message, whole):
            if path in due:
                _blank(block)
        # The reasoning that stands beside a call goes with it.
        if whole in due or whole not in found:
            _blank_words(message)
    request = ERASED if REQUEST in paths else text.request
    salt = derive_id("salt", text.salt, sorted(paths))
    return Text(salt=salt, request=request, response=text.response, details=canonical(details))


def _is_history(items: list[Item], response: str) -> bool:
    """Whether the messages end before the event's own exchange."""
    return items[-1].kind == "assistant" and response not in ("", items[-1].key)


def _items_in(messages: Collection[Json]) -> Iterator[Item]:
    return (item for n, message in enumerate(messages) for item in _items_of(message, n))


def _items_of(message: Json, n: int) -> Iterator[Item]:
    path, role = f"messages.{n}", role_of(message) or str(message.get("type") or "").lower()
    if kind := _kind_of(message):
        found = [_tool_item(kind, message, path)]
    elif role == "system" or role in _UNSAID:
        found = []
    else:
        found = [_tool_item(kind, block, place) for place, kind, block in _tool_blocks(message, path)]
        said = Item("assistant" if role in ("assistant", "agent") else "user", _words_key(message), path)
        found = [said, *found] if said.kind == "assistant" else [*found, said]
    return (item for item in found if item.key)


def _kind_of(message: Json) -> ItemKind | None:
    """Of a message that is a call or a result as a whole."""
    plain_result = role_of(message) == "tool" and not any(_tool_blocks(message, ""))
    return tool_kind(message.get("type")) or ("result" if plain_result else None)


def _block_kind(block: object) -> ItemKind | None:
    if not isinstance(block, dict):
        return None
    if any(isinstance(block.get(name), dict) for name in _CALL_WRAPPERS):
        return "call"
    is_result = any(isinstance(block.get(name), dict) for name in _RESULT_WRAPPERS)
    return tool_kind(given(block, "type", "part_kind")) or ("result" if is_result else None)


def _tool_blocks(message: Json, path: str) -> Iterator[tuple[str, ItemKind, Json]]:
    for name in _LISTS:
        for n, block in enumerate(blocks if isinstance(blocks := message.get(name), list) else ()):
            if kind := "call" if name == "tool_calls" and isinstance(block, dict) else _block_kind(block):
                yield f"{path}.{name}.{n}", kind, block
    if isinstance(message.get("function_call"), dict):
        yield f"{path}.function_call", "call", message["function_call"]


def _tool_item(kind: ItemKind, block: Json, path: str) -> Item:
    inner = next((block[n] for n in (*_CALL_WRAPPERS, *_RESULT_WRAPPERS) if isinstance(block.get(n), dict)), block)
    if block.get("erased") is True:
        key = ERASED
    elif kind == "call":
        key = _call_key(
            given(inner, "name", "toolName", "tool_name"), given(inner, "arguments", "input", "args", "parameters")
        )
    else:
        key = _data_key(given(inner, "content", "parts", "output", "response", "result"))
    return Item(kind, key, path, str(given(block, *_LINKS) or given(inner, *_LINKS) or ""))


def _call_key(name: object, arguments: object) -> str:
    key = _data_key(arguments)
    return sys.intern(f"{name}({'' if key == '{}' else key})")


def _data_key(value: object) -> str:
    if isinstance(value, list) and value and all(isinstance(part, dict) and _text_in(part) for part in value):
        value = "".join(map(_text_in, value))
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return _squeezed("" if value is None else value if isinstance(value, str) else canonical(value))


def _words_key(message: Json) -> str:
    content = message.get("content") or message.get("parts") or given(message, "refusal", "text", "audio") or []
    parts = [
        part
        for part in (content if isinstance(content, list) else [content])
        if not _block_kind(part)
        and not (isinstance(part, dict) and (part.get("type") in _UNSAID or part.get("thought")))
    ]
    texts = [text for text in map(_text_in, parts) if text]
    if texts and all(text == ERASED for text in texts):
        return ERASED
    # A message with no words, such as a picture, is told by what it does hold.
    media = [part for part in parts if isinstance(part, dict) and "text" not in part]
    return _squeezed("".join(texts) or (canonical(media) if media else ""))


def _text_in(part: object) -> str:
    text = given(part, "text", "content", "refusal", "transcript") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def _squeezed(text: str) -> str:
    # Interned, since each event of a conversation holds all the messages before it.
    return sys.intern("".join(text.split()))


def _blank(block: Json) -> None:
    for name, value in block.items():
        if isinstance(value, dict) and name in (*_CALL_WRAPPERS, *_RESULT_WRAPPERS):
            _blank(value)
        elif value is not None and not (name in _KEPT and isinstance(value, str)):
            block[name] = ERASED
    # A call with no arguments would look as it did.
    block["erased"] = True


def _blank_words(message: Json) -> None:
    """Everything but its role, its calls and its results. A name here may be the user's."""
    for name, value in message.items():
        if name in ("content", "parts") and isinstance(value, list):
            message[name] = [part if _block_kind(part) else _blank_part(part) for part in value]
        elif value and name not in ("role", "type", "kind", "tool_calls", "function_call"):
            message[name] = ERASED


def _blank_part(part: object) -> Json:
    unsaid = isinstance(part, dict) and (part.get("type") in _UNSAID or part.get("thought"))
    return {"type": "reasoning" if unsaid else "text", "text": ERASED}
