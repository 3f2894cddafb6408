"""The ways in which one model call can go wrong. docs/health.md says what counts as each."""

from typing import Literal

CallFault = Literal[
    "error",
    "cut",
    "empty",
    "filtered",
    "broken_json",
    "stray_script",
    "unknown_tool",
    "bad_arguments",
    "no_arguments",
]
