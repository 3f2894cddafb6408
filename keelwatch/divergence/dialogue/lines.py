"""Chat messages in any provider's spelling, read into one list of things said and done, numbered by turn."""

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from keelwatch.records.messages import ChatMessage, read_message
from keelwatch.records.parts import Content, Json, are_parts, flat_call

Speaker = Literal["user", "agent", "call", "result", "other"]

_HEADINGS: dict[Speaker, str] = {
    "user": "user",
    "agent": "agent",
    "call": "agent calls a tool",
    "result": "tool result",
    "other": "unknown speaker",
}
_PLAIN_NAME = re.compile(r"[\w.:/-]{1,64}")


class Line(NamedTuple):
    """What the user or the agent said, a tool call, or a tool's result."""

    speaker: Speaker
    turn: int
    """Each message of the user begins one. The first is 1."""
    text: str
    tool: str = ""
    message: int = 0
    """The place of its message. Items that make up one answer share the first's."""
    arguments: object = None

    @property
    def is_agents(self) -> bool:
        return self.speaker in ("agent", "call")

    def heading(self, code: str) -> str:
        """Only the code makes it one, and no text can know the code."""
        of = f" of {self.tool}" if self.speaker == "result" and _PLAIN_NAME.fullmatch(self.tool) else ""
        return f"[{code} turn {self.turn}, {_HEADINGS[self.speaker]}{of}]"


def lines_of(messages: Iterable[object]) -> list[Line]:
    """System messages are left out: the judge is shown the approved prompt, which need not be the one that ran."""
    lines: list[Line] = []
    tools: dict[str, str] = {}
    asked, place, before = 0, 0, ChatMessage()
    for n, message in enumerate(map(read_message, messages)):
        if message.role == "system":
            continue
        if not (message.role == before.role == "assistant" and (message.is_item or before.is_item)):
            place = n
        before, turn, words = message, max(asked, 1), message.text() or ""
        calls = [flat_call(call) for call in message.calls]
        tools |= {str(call["id"]): str(call.get("name", "")) for call in calls if "id" in call}
        results = [Line("result", turn, _as_text(value), tools.get(str(id_), ""), n) for id_, value in message.results]
        if message.asks:
            asked += 1
            lines += [*results, Line("user", asked, words, message=n)]
            continue
        if words.strip():
            lines.append(Line("agent" if message.role == "assistant" else "other", turn, words, message=place))
        lines += [_call_line(call, turn, place) for call in calls]
        lines += results
    return lines


def until_last_answer(lines: list[Line]) -> list[Line]:
    """What follows the agent's last words or call cannot have led to them."""
    end = next((n + 1 for n in reversed(range(len(lines))) if lines[n].is_agents), 0)
    return lines[:end]


def has_history(lines: list[Line]) -> bool:
    """Whether there is more than one request and its answer."""
    return any(line.message != lines[-1].message for line in lines[lines[0].speaker == "user" :])


def _call_line(call: Json, turn: int, place: int) -> Line:
    arguments = call.get("arguments", {})
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    name = str(call.get("name", ""))
    return Line("call", turn, _as_text({"name": name, "arguments": arguments}), name, place, arguments)


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    # A record with a field "text" reads as a part too, and would lose its other fields.
    if isinstance(value, list) and all(map(_is_bare_text, value)) and are_parts(value):
        content = Content()
        content.add(value)
        return content.text() or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return "[a value that cannot be shown]"


def _is_bare_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and part.keys() <= {"type", "text"}
