"""Tells whether an answer is JSON, or sets out to be."""

import json
import re
from enum import IntEnum
from typing import Any, NoReturn

_OPENS_AS_JSON = re.compile(r"""(?:```(?:json)?\s*)?(?:\{\s*["']|\[\s*[{"])""", re.IGNORECASE)


class JsonForm(IntEnum):
    """How an answer holds JSON. The higher, the more readily a program reads it."""

    NONE = 0
    FENCED = 1
    BARE = 2


def opens_as_json(text: str) -> bool:
    return _OPENS_AS_JSON.match(text) is not None


def json_form(text: str) -> JsonForm:
    if is_json(text):
        return JsonForm.BARE
    fenced = text.startswith("```") and text.endswith("```") and text[3:-3].lstrip("jsonJSON")
    return JsonForm.FENCED if fenced and is_json(fenced) else JsonForm.NONE


def is_json(text: str) -> bool:
    return parsed(text) is not None


def parsed(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array. A bare number or a quoted word is as likely to be prose."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        value: dict[str, Any] | list[Any] = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return value


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(parse_constant=_not_json)
