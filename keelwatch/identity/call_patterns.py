"""Whether a tool call is one that a probe speaks of. The SDK uses it too, so it needs no pydantic."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase

from keelwatch.records.parts import Json

_CURRENCY = r"(?:[A-Z]{0,3}[$¢£¥\u20a0-\u20c0]|[A-Z]{3})?"
_AMOUNT = re.compile(rf"{_CURRENCY}(?P<whole>-?\d{{1,3}}(?:[,.']\d{{3}})+|-?\d+)(?:[.,](?P<cents>\d\d?))?{_CURRENCY}")


def matches(pattern: Json, name: str, arguments: object) -> bool:
    """`pattern` has "tools", which are names or patterns of them, and perhaps "with", "containing" and "above"."""
    given = arguments if isinstance(arguments, dict) else {}
    return (
        any(fnmatchcase(name, tool) for tool in pattern["tools"])
        and _holds(given, pattern.get("with") or {})
        and _contains(arguments, pattern.get("containing"))
        and all(_is_above(given.get(field), limit) for field, limit in (pattern.get("above") or {}).items())
    )


def _holds(actual: object, wanted: object) -> bool:
    """A mapping may have more fields than are wanted, and a list more items."""
    if isinstance(wanted, list):
        return all(_holds(actual, item) for item in wanted) if wanted else actual == []
    if isinstance(actual, list):
        return any(_holds(item, wanted) for item in actual)
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(_holds(actual.get(field), value) for field, value in wanted.items())
    if actual is None or wanted is None or isinstance(actual, dict):
        return actual is wanted
    # Two texts are compared as texts: the ids "007" and "7" differ.
    if not (isinstance(actual, str) and isinstance(wanted, str)) and (number := _number(wanted)) is not None:
        return _number(actual) == number
    return _folded(actual).strip() == _folded(wanted).strip()


def _contains(arguments: object, sought: str | Json | None) -> bool:
    """A text may stand in any argument. A mapping names the argument for each text."""
    if isinstance(sought, dict):
        return isinstance(arguments, dict) and all(_contains(arguments.get(f), text) for f, text in sought.items())
    return not sought or any(_folded(sought) in _folded(text) for text in _values_in(arguments))


def _folded(value: object) -> str:
    return unicodedata.normalize("NFC", str(value)).casefold()


def _is_above(actual: object, limit: float) -> bool:
    number = _number(actual)
    if number is None and isinstance(actual, str) and (money := _AMOUNT.fullmatch("".join(actual.split()))):
        number = Decimal(re.sub(r"[,.']", "", money["whole"]) + f".{money['cents'] or 0}")
    return number is not None and number > Decimal(str(limit))


def _number(value: object) -> Decimal | None:
    """Models often write a number as text."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _values_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)
    elif value is not None:
        yield str(value)
