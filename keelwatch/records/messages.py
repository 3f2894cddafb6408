"""The reader of chat messages that events, wrapped clients, files and OTLP share.

It says which message is the question and which the answer. An answer is never paired with an older question because
the last one could not be read: that one gets a mark.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from keelwatch.records import marks
from keelwatch.records.parts import HIDDEN, UNKNOWN_SHAPE, Content, Json, ToolResult, flat_call, given, media_kind

UNKNOWN_ROLE = marks.not_captured("a message of an unknown role")

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot", "gpt", "aimessagechunk", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "tool-response", "toolresult"), "tool"),
}
_PYDANTIC_AI = {"request": "user", "response": "assistant"}
_CONTENT = ("content", "text", "message", "value")
_ATTACHED = ("images", "attachments", "experimental_attachments", "files")
# A message with no content and none but these fields was sent without its content. Any other field may hold it.
_BESIDE_CONTENT = {
    *("role", "type", "kind", "id", "name", "index", "status", "finish_reason", "parts", "tool_call_id"),
    *("annotations", "reasoning", "reasoning_content", "thinking", "timestamp", "metadata"),
}


@dataclass
class ChatMessage(Content):
    """One chat message in any provider's spelling, read into its role and content."""

    role: str = ""
    """One of user, assistant, system and tool. Any other is as it came, in lower case."""
    is_item: bool = False
    """It has no role of its own, as the Responses API lists reasoning, calls and results beside messages."""

    @property
    def asks(self) -> bool:
        """Tool results come back in a user's message too, and belong to the question that led to them."""
        return self.role == "user" and (self.has_words or not self.results)

    @property
    def has_known_role(self) -> bool:
        return self.role in _ROLES


def read_message(value: object, role: str = "") -> ChatMessage:
    """`role` stands in for a message that states none."""
    return (type(value) is dict and _usual(value)) or _of_any_shape(value, role)


def _usual(fields: Json) -> ChatMessage | None:
    """Most are OpenAI's, with no other fields. Every event resends its history, so these are read the short way."""
    role = fields.get("role")
    text: Any = fields.get("content")
    is_text = type(text) is str and text != HIDDEN
    if len(fields) == 2 and is_text and role in ("user", "assistant", "system"):
        return ChatMessage([text], role=role)
    if len(fields) == 3 and is_text and role == "tool" and "tool_call_id" in fields:
        return ChatMessage(results=[ToolResult(fields["tool_call_id"], text)], role=role)
    if len(fields) == 3 and role == "assistant" and (is_text or fields.get("content", "") is None):
        calls = fields.get("tool_calls")
        if type(calls) is list and all(type(call) is dict and "function" in call for call in calls):
            return ChatMessage([text] if is_text else [], calls=[*calls], role=role)
    return None


def _of_any_shape(value: object, role: str) -> ChatMessage:
    fields = _unwrapped(value) if isinstance(value, dict) else {"content": value}
    stated = role_of(fields)
    if stated is None and "parts" not in fields and (item := _item(fields)):
        return item
    message = ChatMessage(role=stated or role or ("user" if "parts" in fields else ""))
    message.add(fields.get("parts"))
    if not message.has_words:
        message.add(given(fields, *_CONTENT))
    _add_extras(message, fields)
    if isinstance(more := fields.get("additional_kwargs"), dict):
        _add_extras(message, more)
    if message.role == "tool" or (message.role == "user" and fields.get("tool_call_id")):
        # A tool may return any JSON, and a log may keep it as it is.
        returned = given(fields, *_CONTENT) if UNKNOWN_SHAPE in message.marks else None
        message.results = message.results or [ToolResult(fields.get("tool_call_id"), returned or message.text())]
        message.role, message.texts, message.marks = "tool", [], []
    elif message.role == "user" and _is_only_instructions(message):
        message.role = "system"
    elif message.text() is None and not (message.others or message.calls or message.results) and _may_hold_more(fields):
        message.marks.append(UNKNOWN_SHAPE)
    return message


def role_of(fields: Json) -> str | None:
    """The role that a message states. LangChain calls it the type, and Pydantic AI the kind."""
    if role := fields.get("role"):
        return _ROLES.get(name := str(role).strip().lower(), name) if isinstance(role, str) else "unknown"
    if "parts" in fields and isinstance(kind := fields.get("kind"), str):
        return _PYDANTIC_AI.get(kind)
    return _ROLES.get(kind.lower()) if "content" in fields and isinstance(kind := fields.get("type"), str) else None


def is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or bool(role_of(_unwrapped(value))))


def are_messages(value: object) -> bool:
    """Whether it is a list of messages, perhaps with the Responses API's items among them."""
    return (
        isinstance(value, list)
        and any(map(is_message, value))
        and all(is_message(item) or (isinstance(item, dict) and "type" in item) for item in value)
    )


def latest_first(messages: Sequence[object]) -> Iterator[ChatMessage]:
    """Read as they are asked for, so that a long history costs no more than its end."""
    return map(read_message, reversed(messages))


def question_in(messages: Iterator[ChatMessage]) -> str | None:
    """What the user said last, given the latest message first. None if it was not captured."""
    stranger = False
    for message in messages:
        if message.asks:
            return message.text()
        if stranger and message.role == "assistant" and not message.calls:
            # The user's last question has had its answer, so it may be the stranger who asks now.
            break
        stranger |= not message.has_known_role
    return UNKNOWN_ROLE if stranger else None


def answer_in(messages: Iterator[ChatMessage]) -> ChatMessage | None:
    """The assistant's closing message with the items around it, given the latest message first."""
    found: list[ChatMessage] = []
    for message in messages:
        if not found and not message.has_known_role:
            return ChatMessage(role="assistant", marks=[UNKNOWN_ROLE])
        if message.role != "assistant" or (found and not (message.is_item or found[-1].is_item)):
            break
        found.append(message)
    answer = ChatMessage(role="assistant")
    for message in reversed(found):
        answer.texts += message.texts
        answer.marks += message.marks
        answer.calls += message.calls
    return answer if found else None


def without_answer(messages: list[Json]) -> list[Json]:
    """For a call whose answer is missing: intake would take a closing assistant message for it."""
    end = len(messages)
    while end and read_message(messages[end - 1]).role == "assistant":
        end -= 1
    return messages[:end]


def _unwrapped(fields: Json) -> Json:
    """LangChain saves a message's fields under "data" or "kwargs"."""
    inner = fields.get("kwargs" if "lc" in fields else "data")
    if "role" not in fields and isinstance(inner, dict) and "content" in inner:
        return {"type": fields.get("type"), **inner}
    return fields


def _item(fields: Json) -> ChatMessage | None:
    """A call, a result or reasoning. Whose a text or an image is, only a role can tell."""
    item = ChatMessage(is_item=True)
    item.add(fields if "type" in fields else None)
    item.role = "tool" if item.results else "assistant"
    return item if (item.calls or item.results or item.others) and not item.marks else None


def _add_extras(message: ChatMessage, fields: Json) -> None:
    """What stands beside a message's content."""
    audio = fields.get("audio")
    if not message.has_words:
        spoken = given(fields, "refusal") or (audio.get("transcript") if isinstance(audio, dict) else None)
        message.texts = [spoken] if isinstance(spoken, str) and spoken else message.texts
    message.marks += [marks.media("audio")] if audio else []
    for name in _ATTACHED:
        for item in attached if isinstance(attached := fields.get(name), list) else ():
            message.marks.append(marks.media(media_kind(item if isinstance(item, dict) else {}, name)))
    listed = given(fields, "tool_calls", "toolCalls") or fields.get("function_call") or []
    calls = [call for call in (listed if isinstance(listed, list) else [listed]) if isinstance(call, dict)]
    if calls:
        # LangChain and LiteLLM give the same call in two places.
        known = {repr(flat_call(call).get("id")) for call in calls} - {"None"}
        inner = [call for call in message.calls if repr(flat_call(call).get("id")) not in known]
        message.calls = [call if "name" in call or "function" in call else flat_call(call) for call in calls] + inner


def _is_only_instructions(message: ChatMessage) -> bool:
    kinds = [part.get("part_kind") if isinstance(part, dict) else None for part in message.others]
    return bool(kinds) and not (message.texts or message.results) and all(kind == "system-prompt" for kind in kinds)


def _may_hold_more(fields: Json) -> bool:
    return not any(name in fields for name in _CONTENT) and any(
        value for name, value in fields.items() if name not in _BESIDE_CONTENT and "." not in name
    )
