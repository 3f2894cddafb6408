"""A model call's question and answer, as the flat OpenAI-style messages that every dialect is turned into."""

from dataclasses import dataclass, field
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.records.messages import latest_first, question_in, read_message
from keelwatch.records.parts import HIDDEN, Content, Json, are_parts, flat_call
from keelwatch.records.plain import canonical, parse_json, uncut

LOST = {"role": "user", "content": None}
"""Stands where messages are missing, any of which may have been the question."""


@dataclass
class Exchange:
    """The messages that a model was given, and its answer. A content is None if it was not captured."""

    asked: list[Json] = field(default_factory=list)
    answer: Json | None = None
    cut_by: str | None = None
    """The limit of the app's SDK that cost it its question or its answer, or a part of them."""
    prompt_cut_by: str | None = None
    """The limit that may have cost it its system prompt, or a part of that."""

    @property
    def request(self) -> str | None:
        return question_in(latest_first(self.asked))

    @property
    def lost_the_question(self) -> bool:
        return next((message for message in reversed(self.asked) if message["role"] == "user"), None) is LOST

    @property
    def response(self) -> str | None:
        return self.answer["content"] if self.answer else None

    @property
    def tool_calls(self) -> list[Json]:
        return self.answer.get("tool_calls", []) if self.answer else []

    @property
    def answered(self) -> bool:
        return self.response is not None or bool(self.tool_calls)

    @property
    def has_more_than_names(self) -> bool:
        """With capture off, some instrumentations still name the tools that were called."""
        has_arguments = any("arguments" in call for call in self.tool_calls)
        return has_arguments or any(half is not None for half in (self.request, self.response, self.cut_by))

    @property
    def has_content(self) -> bool:
        return self.answered or self.request is not None or self.cut_by is not None


def first(attributes: Json, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) not in (None, "", HIDDEN)), None)


def flat_messages(given: list[Json], role: str) -> list[Json]:
    """A tool's result is a message of its own, wherever it came."""
    found: list[Json] = []
    for fields in given:
        message = read_message(_with_parts_parsed(fields, role), role)
        results = [
            {"role": "tool", "content": _as_text(value), **({"tool_call_id": call_id} if call_id else {})}
            for call_id, value in message.results
        ]
        is_own = not results or message.has_words or message.calls
        own = [_flat(message.role, message)] if is_own else []
        found += own + results if message.role == "assistant" else results + own
    return found


def flat_answer(fields: Json) -> Json:
    return _flat("assistant", read_message({**_with_parts_parsed(fields, "assistant"), "role": "assistant"}))


def _flat(role: str, content: Content) -> Json:
    extra = {"tool_calls": [flat_call(call) for call in content.calls], "parts": content.others}
    return {"role": role, "content": content.text(), **{name: value for name, value in extra.items() if value}}


def _with_parts_parsed(fields: Json, role: str) -> Json:
    """Some instrumentations write a list of parts as JSON, which must be told from JSON that somebody said."""
    content = fields.get("content")
    if not (isinstance(content, str) and content.startswith("[{") and isinstance(parts := structured(content), list)):
        return fields
    if not all(isinstance(part, dict) and "type" in part for part in parts):
        return fields
    has_text = any(part["type"] in ("text", "input_text", "tool_result") for part in parts)
    is_media = (fields.get("role") or role) == "user" and are_parts(parts)
    return fields | {"content": parts} if has_text or is_media else fields


def _as_text(value: object) -> str | None:
    return None if value in (None, HIDDEN) else value if isinstance(value, str) else canonical(value)


def structured(value: object) -> Any:
    """Structured attributes often travel as JSON in a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return uncut(parse_json(value))
        except BadInputError:
            pass
    return value


def object_in(value: object) -> Json:
    """Empty unless the attribute is an object, or one in JSON."""
    return found if isinstance(found := structured(value), dict) else {}
