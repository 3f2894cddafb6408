"""What apps and models wrote, laid out for reading. Nothing here changes a word or a digit of it."""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.records.base import Interaction, Text

Stretch = tuple[int, int, str]
"""The start and end of a part of a text, and what it is."""

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\{\s*+\}|\[\s*+\]|[{}\[\],:]|[^\s{}\[\],:"]++')
_CODE = re.compile(
    # A block that is never closed runs to the end, as in an answer that was cut off.
    r"(?P<block>^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n.*?(?:^[ \t]*+(?P=fence)[`~]*+[ \t\r]*+$\n?|\Z))"
    r"|(?<!`)(?P<ticks>`{1,3}+)[^`\n]++(?P=ticks)(?!`)",
    re.MULTILINE | re.DOTALL,
)
_WORD_END = re.compile(r"(?<=[_./:-])(?=[^_./:-])|(?<=[a-z])(?=[A-Z])")
_LONGEST_WORD = 24
_NOT_WORTH_A_FOLD, _FOLD_WITHIN = 200, 100


class TextRun(NamedTuple):
    """A part of a text that has one font."""

    code: str | None
    """It is "block", "inline", or None for prose."""
    pieces: list[tuple[str, str | None]]
    """Each with its mark, if it has one."""


def indented(value: Any) -> str:
    """JSON is laid out, and any other text is left as it is. Numbers keep their spelling, and no key is dropped."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    if not _is_json(text):
        return text
    depth, parts = 0, []
    for token in _JSON_TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "\n" + "  " * min(depth, limits.NESTING)
        if token in ("{", "[", ","):
            parts.append(token + line)
        elif token in ("}", "]"):
            parts.append(line + token)
        elif token[0] == '"' and "\\u" in token:
            parts.append(json.dumps(json.loads(token), ensure_ascii=False))
        else:
            parts.append(": " if token == ":" else token)
    return "".join(parts).encode(errors="backslashreplace").decode()


def folded(text: str, limit: int | None) -> tuple[str, str]:
    """What is shown at once, and the rest. They part at the end of a line or a word, if one is near."""
    if limit is None or len(text) <= limit + _NOT_WORTH_A_FOLD:
        return text, ""
    ends = (text.rfind(space, max(limit - _FOLD_WITHIN, 0), limit) + 1 for space in "\n ")
    end = next(filter(None, ends), limit)
    return text[:end], text[end:]


def runs(text: str, start: int, end: int, marks: Sequence[Stretch] = ()) -> list[TextRun]:
    """This part of the text, with its code told from its prose. `marks` are in order, and do not overlap."""
    found = ((*each.span(), "block" if each["block"] else "inline") for each in _CODE.finditer(text))
    code = [(0, len(text), "block")] if _is_json(text) else list(found)
    edges = {edge for first, last, _ in (*code, *marks) for edge in (first, last) if start < edge < end}
    pieces = groupby(pairwise(sorted({start, end, *edges})), key=lambda piece: _around(code, piece[0]))
    return [
        TextRun(stretch and stretch[2], [(text[a:b], (_around(marks, a) or (a, b, None))[2]) for a, b in within])
        for stretch, within in pieces
    ]


def name_parts(name: str) -> list[str]:
    """A name such as `get_order_status`, in the pieces between which a line may break. A short one has none."""
    if len(name) <= _LONGEST_WORD:
        return [name]
    return [word[n : n + _LONGEST_WORD] for word in _WORD_END.split(name) for n in range(0, len(word), _LONGEST_WORD)]


def calls_asked_for(event: Interaction) -> list[tuple[str, Any]]:
    """The tools that a model's answer asks for, each with its arguments or None."""
    calls = (event.text and event.text.detail("tool_calls")) or ()
    flat = (call.get("function", call) for call in calls)
    return [
        (tool, call.get("arguments", call.get("input", call.get("args"))) if isinstance(call, dict) else None)
        for tool, call in zip(event.tools, flat, strict=False)
    ]


def why_it_failed(text: Text | None) -> list[str]:
    """Of a tool's call: what each gate that it did not pass said, and what it raised."""
    use = (text and text.detail("tool_use")) or {}
    gates = [gate for gate in use.get("gates", ()) if not gate["passed"]]
    reasons = [f"Gate {gate['name']}: {gate.get('message') or 'it gave no reason'}" for gate in gates]
    if use.get("error"):
        reasons.append(use["error"])
    return reasons or (["The app gave no reason."] if use.get("status") in ("blocked", "failed") else [])


def _is_json(text: str) -> bool:
    """Whether it is an object or an array."""
    try:
        return isinstance(json.loads(text, parse_int=str, parse_float=str), dict | list)
    except (ValueError, RecursionError):
        return False


def _around(stretches: Sequence[Stretch], place: int) -> Stretch | None:
    n = bisect_right(stretches, place, key=lambda stretch: stretch[0]) - 1
    return stretches[n] if n >= 0 and place < stretches[n][1] else None
