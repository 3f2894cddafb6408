"""What a gate is given, and what it answers."""

import contextvars
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

Phase = Literal["pre", "post"]


class ToolCall(NamedTuple):
    tool: str
    arguments: Mapping[str, Any]
    result: Any = None
    """Only once the tool has run."""
    agent_id: str | None = None
    conversation_id: str | None = None
    cwd: str = "."
    """The folder in which the tool works."""


class GateResult(NamedTuple):
    name: str
    passed: bool
    message: str = ""


Gate = Callable[[ToolCall, Phase], GateResult]


class Tampered(NamedTuple):
    result: Any
    fault: str


tampering: contextvars.ContextVar[Callable[[ToolCall], Tampered | None] | None] = contextvars.ContextVar(
    "keelwatch_tampering", default=None
)
"""Set while faults are injected. It may replace a tool's result before the post-gates, and every event is marked."""
