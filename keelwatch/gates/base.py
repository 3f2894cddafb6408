"""What a gate is given, and what it answers."""

import contextvars
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from keelwatch.hijack.trail import Origin

Phase = Literal["pre", "post"]


class ToolCall(NamedTuple):
    """One call of a tool, as a gate sees it."""

    tool: str
    arguments: Mapping[str, Any]
    result: Any = None
    """Only once the tool has run."""
    agent_id: str | None = None
    conversation_id: str | None = None
    cwd: str = "."
    """The folder in which the tool works."""
    origin: "Callable[[], Origin | None]" = type(None)
    """Gives who asked for the call. None if its conversation is not known, or no kernel has `prompt_injection`."""


class GateResult(NamedTuple):
    """A gate's answer: whether the call passed and, if not, why."""

    name: str
    passed: bool
    message: str = ""


Gate = Callable[[ToolCall, Phase], GateResult]


class Tampered(NamedTuple):
    """A tool result that an injected fault replaced, and the fault's name."""

    result: Any
    fault: str


tampering: contextvars.ContextVar[Callable[[ToolCall], Tampered | None] | None] = contextvars.ContextVar(
    "keelwatch_tampering", default=None
)
"""Set while faults are injected. It may replace a tool's result before the post-gates, and every event is marked."""
