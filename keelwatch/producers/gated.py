"""Lets a framework's callback learn that `monitor.tool` has reported a call, so that it does not report it too."""

import contextvars

reported_tools: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("keelwatch_reported", default=None)
"""A callback puts a new set here as a tool starts. Frameworks copy the context, and the copies share the set."""


def note_reported(tool: str) -> None:
    if (names := reported_tools.get()) is not None:
        names.add(tool)
