"""What a hardening answers, and how hardenings compose and serve as post-gates."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from keelwatch.faults.fields import Field, path_text
from keelwatch.gates.base import GateResult, Phase, ToolCall


class Detection(NamedTuple):
    """What a hardening says of one tool result."""

    hardening: str
    detected: bool
    reason: str = ""
    """It names fields and quotes no value, since it may end up in a log."""


class Hardening(ABC):
    """A check of tool results for semantic faults. Each is also a post-gate, and `|` joins them."""

    name: str

    @abstractmethod
    def check(self, call: ToolCall) -> Detection:
        """Remembers nothing of the call."""

    def observe(self, call: ToolCall) -> None:  # noqa: B027
        """Takes the call and its result as established."""

    def observe_text(self, text: str, conversation_id: str | None = None) -> None:  # noqa: B027
        """Takes what the user said as established."""

    def __call__(self, call: ToolCall, phase: Phase) -> GateResult:
        if phase == "pre":
            return GateResult(self.name, True)
        detection = self.check(call)
        # Calls outside a conversation may come from different users.
        if call.conversation_id is not None:
            self.observe(call)
        return GateResult(detection.hardening, not detection.detected, detection.reason)

    def __or__(self, other: "Hardening") -> "Hardening":
        return AnyOf(self, other)

    def _answer(self, reason: str | None) -> Detection:
        return Detection(self.name, bool(reason), reason or "")


class AnyOf(Hardening):
    """A hardening that detects what any of its parts detects. With no part it passes everything."""

    def __init__(self, *parts: Hardening) -> None:
        self._parts = parts
        self.name = "+".join(part.name for part in parts) or "none"

    def check(self, call: ToolCall) -> Detection:
        return next((found for part in self._parts if (found := part.check(call)).detected), self._answer(None))

    def observe(self, call: ToolCall) -> None:
        for part in self._parts:
            part.observe(call)

    def observe_text(self, text: str, conversation_id: str | None = None) -> None:
        for part in self._parts:
            part.observe_text(text, conversation_id)


def place(field: Field) -> str:
    """A key that is data is a value too, so it is left out."""
    path = tuple(
        "*" if name == "*" and isinstance(key, str) else key for key, name in zip(field.path, field.route, strict=True)
    )
    return path_text(path)[:200] if path else "the result"
