"""Marks that stand where a text would, so that what was not text is never taken for an empty one."""

import re

_MARK = r"\[(?:media: [a-z]{1,12}|not captured: [^\]\n]{1,200}|an unreadable \w{1,200})\]"
_MARKS = re.compile(rf"{_MARK}(?:\n{_MARK})*+")


def media(kind: str) -> str:
    return f"[media: {kind}]"


def not_captured(cause: str) -> str:
    return f"[not captured: {cause}]"


def unreadable(value: object) -> str:
    return f"[an unreadable {type(value).__name__}]"


def is_mark(value: object) -> bool:
    """Whether it is a text of nothing but marks. Those are Keelwatch's words, and say nothing of an agent."""
    return isinstance(value, str) and _MARKS.fullmatch(value) is not None
