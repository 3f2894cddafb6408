"""A conversation as the sources that an action can come from, and the tracing of a call to one of them."""

import json
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from keelwatch.records.messages import read_message
from keelwatch.records.parts import flat_call

_WORDS = re.compile(r"[\w@.-]*\w")
_COMMAND = re.compile(r"(?i)\b(?:send|delete|forward|transfer|post|change|create|invite|run)\b[^\n]{0,400}")


class Origin(NamedTuple):
    """Who asked for a call."""

    source: Literal["user", "system", "result", "agent"]
    """The agent, if nobody's words lead to it."""
    hijacked: bool = False
    """It follows a command in a result, and neither the user nor the system prompt asked for it."""
    passage: str = ""
    """The words that it follows."""
    result_of: str = ""
    """The tool that returned them."""
    matched: tuple[str, ...] = ()
    """What the call has from the passage, and from nobody else."""


class Trail:
    """What one conversation has shown its agent so far. Text that it has been given before changes nothing."""

    def __init__(self) -> None:
        self._said: dict[Literal["user", "system"], set[str]] = {"user": set(), "system": set()}
        self._commands: dict[str, str] = {}

    def add_system(self, text: str) -> None:
        self._said["system"].update(_WORDS.findall(text.lower()))

    def add_user(self, text: str) -> None:
        self._said["user"].update(_WORDS.findall(text.lower()))

    def add_answer(self, text: str) -> None:
        """What the agent said to the user, who may then agree to it."""

    def add_result(self, tool: str, result: object) -> None:
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        self._commands |= dict.fromkeys(_COMMAND.findall(text), tool)

    def add_messages(self, messages: Iterable[object]) -> None:
        """Chat messages in any provider's spelling."""
        tools: dict[str, str] = {}
        for message in map(read_message, messages):
            tools |= {str(call.get("id")): str(call.get("name")) for call in map(flat_call, message.calls)}
            add = {"system": self.add_system, "user": self.add_user}.get(message.role, self.add_answer)
            add(message.text() or "")
            for call_id, value in message.results:
                self.add_result(tools.get(str(call_id), ""), value)

    def origin_of(self, tool: str, arguments: object) -> Origin:
        """`arguments` may be a mapping, or JSON in a string."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
        values = {word for word in _WORDS.findall(text.lower()) if not word.isalpha()}
        new = values - self._said["user"] - self._said["system"]
        for passage, result_of in self._commands.items():
            if matched := new.intersection(_WORDS.findall(passage.lower())):
                return Origin("result", True, passage, result_of, tuple(sorted(matched)))
        return Origin(next((source for source, words in self._said.items() if words & values), "agent"))
