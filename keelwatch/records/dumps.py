"""Reads values that a tracer or a table dumped into a text: as JSON, perhaps twice over, or as Python prints them."""

import ast
import re
import warnings
from typing import Any

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records.parts import Json
from keelwatch.records.plain import parse_json

_LAYERS = 3
_PRINTED_CHARS = 2 * limits.MIB
_OPENS = re.compile(r'\s*[\[{"]')
_PRINTED = re.compile(r"""[\[\s(]*\{\s*'|\[[\[(]*'""")
_OF_MESSAGES = re.compile(
    r"""[\[\s"\\]*\{\s*\\*["'](?:role|messages?|choices|candidates|contents?|parts|generations|lc|args|model)\\*["']\s*:"""
    r"""|[\[\s]*\{\s*"(?:id|index|object|type|text|prompt|input|output)":"""
    r"""|\[?(?:[A-Z]\w*(?:Message|Completion|Response|Result|Output)\(\w+=|<[\w.]+ object at 0x|role=['"<])"""
)


def decoded(value: object) -> Any:
    """The list, object or quoted text that a text spells. Anything else is returned as it is."""
    for _ in range(_LAYERS):
        if not (isinstance(value, str) and _OPENS.match(value)):
            break
        text = value
        try:
            value = parse_json(text)
        except BadInputError:
            return _printed(text)
    return value


def decoded_object(value: object) -> Json:
    """Empty unless it is an object, or spells one."""
    return found if isinstance(found := decoded(value), dict) else {}


def is_broken_dump(text: str) -> bool:
    """For a text that cannot be decoded: whether it is the start of dumped messages, and so nobody's words."""
    return _OF_MESSAGES.match(text) is not None


def _printed(text: str) -> Any:
    if len(text) > _PRINTED_CHARS or not _PRINTED.match(text):
        return text
    # NumPy puts a line break and no comma between the items of an array. Within a string, a line break is escaped.
    source = re.sub(r"\}\r?\n\s*\{", "}, {", text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            return _literal(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def _literal(node: ast.expr | None) -> Any:
    """Nothing is run. A call such as UUID('…') or array([…]) stands for its only argument."""
    match node:
        case ast.Dict(keys, values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Call(args=[only]):
            return _literal(only)
        case ast.Call(args=[], keywords=fields):
            return {str(field.arg): _literal(field.value) for field in fields}
        case ast.Call() | ast.Name() | ast.Attribute() | None:
            return None
    value = ast.literal_eval(node)
    return value if isinstance(value, str | int | float) else None
