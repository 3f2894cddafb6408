"""The fields of a payload, and what each one holds, told from its value wherever that is enough."""

import dataclasses
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from keelwatch import limits
from keelwatch.faults.periods import Period, periods_in, read_period
from keelwatch.text_caches import on_erasure

FieldPath = tuple[str | int, ...]
FieldKind = Literal["identifier", "name", "period", "quantity", "masked", "other"]

CHECKED_VALUES = 20_000
"""How many values of one payload H2 and H3 read."""

_JSON_CHARS = limits.MIB
_VALUE_CHARS = 128
_KEY_CHARS = 512
_PROSE_CHARS = 8_000
ROW = "*"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+")
_MARK = re.compile(r"\[masked:[a-z-]+\]|, sha256 [0-9a-f]{64}\]|__REDACTED__|\*{3}")
_DECIMAL = re.compile(r"[$€£¥]?-?(?:\d{1,3}(?:,\d{3}){1,6}(?:\.\d{1,12})?|\d{1,18}\.\d{1,12})%?|[$€£¥]\d{1,18}|\d\d?%")
_MEASURE = re.compile(
    r"\d\d?:\d\d.*|[$€£¥]?-?[\d.,]+ ?(?:[a-z%°/]{1,4}|[KMB]|°?[CF]|[KMGT]i?B)|v?\d+\.\d+\.\d+|\w+://.*"
)
_TOKEN = re.compile(r"[$€£¥]?\w(?:[\w@.:/-]|,(?=\d{3})){0,64}(?<=\w)%?")
_DATA_KEY = re.compile(r"\d{3}|@")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A bare number does not say whether it counts, names or dates something, so only there a name is consulted.
_NAMING = _set("id uid sku key code no ref account phone postcode")
_TIMING = _set("time timestamp ts at dt epoch created updated")
_JOINING = _set("of and the de la del van von der da &")
# Capitalised, these look like names, but they are states, and states change.
_STATES = _set(
    "ok true false yes no none null unknown n/a new open opened closed active inactive enabled disabled on off pending "
    "queued running started stopped paused waiting processing progress review done complete completed finished success "
    "successful succeeded failed failure error cancelled canceled approved rejected declined denied accepted confirmed "
    "paid unpaid refunded overdue expired draft published archived deleted created updated sent shipped delivered "
    "returned transit resolved assigned unassigned escalated blocked suspended scheduled delayed available unavailable "
    "online offline healthy unhealthy degraded ready merged filled won lost low medium high normal urgent critical"
)
_CHANGING = _set("stage phase condition priority severity level outcome message description")


class Field(NamedTuple):
    """One value of a payload, with its place and the kind of thing that it holds."""

    path: FieldPath
    route: tuple[str, ...]
    """The path's names in one spelling, with ROW for a list's index or a key that is data."""
    name: str
    value: Any
    kind: FieldKind
    text: str
    """The value without case, accents or punctuation."""
    period: Period | None = None
    is_key: bool = False

    @property
    def row(self) -> FieldPath:
        """The outermost row that it is in, or () for none."""
        return self.path[: self.route.index(ROW) + 1] if ROW in self.route else ()

    @property
    def is_entity(self) -> bool:
        return self.kind in ("identifier", "name")


def parsed(payload: Any, limit: int = _JSON_CHARS) -> Any:
    """Tools often return their JSON as a string."""
    if isinstance(payload, str) and len(payload) <= limit:
        try:
            return json.loads(payload)
        except (ValueError, RecursionError):
            pass
    return payload


def fields_of(payload: Any, limit: int = CHECKED_VALUES) -> tuple[list[Field], bool]:
    """The fields in order, and whether that is all of them."""
    walk = _walk(payload, (), ())
    read = list(itertools.islice(walk, limit))
    fields = [field for field in read if field]
    too_deep = any(len(field.path) >= limits.NESTING for field in fields)
    return fields, not too_deep and not list(itertools.islice(walk, 1))


def _walk(value: Any, path: FieldPath, route: tuple[str, ...]) -> Iterator[Field | None]:
    """Gives None for a container, so that a payload of empty ones meets the limit too."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping | list | tuple) or len(path) >= limits.NESTING:
        yield field_at(path, route, value)
        return
    yield None
    if not isinstance(value, Mapping):
        for index, item in enumerate(value):
            yield from _walk(item, (*path, index), (*route, ROW))
        return
    for key, item in value.items():
        if not isinstance(key, str | int) or (isinstance(key, str) and len(key) > _KEY_CHARS):
            yield None
            continue
        name = _key_name(str(key)[:_VALUE_CHARS])
        if name == ROW:
            yield field_at((*path, key), (*route, ROW), str(key))._replace(is_key=True)
        yield from _walk(item, (*path, key), (*route, name))


@functools.lru_cache(maxsize=4096)
def _key_name(key: str) -> str:
    if read_period(key) or _MARK.search(key) or (_DATA_KEY.search(key) and " " not in key):
        return ROW
    return spelling(key)


def spelling(name: str) -> str:
    """orderIds, order_id and "Order ID" are one name."""
    return "_".join(word.lower().removesuffix("s") or "s" for word in _WORD.findall(name))


def words(name: str) -> set[str]:
    return set(name.split("_"))


def field_at(path: FieldPath, route: tuple[str, ...], value: Any) -> Field:
    name = next((part for part in reversed(route) if part != ROW), "")
    if isinstance(value, date):
        value = value.isoformat()
    elif isinstance(value, Decimal) and value.is_finite():
        value = float(value)
    is_short_text = isinstance(value, str) and len(value) <= _VALUE_CHARS
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 10**30
    if not (is_short_text or is_number):
        return Field(path, route, name, value, "other", "")
    return Field(path, route, name, value, *_classified(name, value))


@functools.lru_cache(maxsize=4096, typed=True)
def _classified(name: str, value: str | int | float) -> tuple[FieldKind, str, Period | None]:
    text = str(value).strip()
    bare = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))
    if _MARK.search(text):
        return "masked", "", None
    if isinstance(value, float):
        return "quantity", text, None
    if text.isascii() and text.isdigit():
        if period := read_period(number_as_period(name, int(text))):
            return "period", bare, period
        if name.rpartition("_")[2] in _NAMING or (isinstance(value, str) and len(text) >= 4):
            return "identifier", bare, None
        return "quantity", text, None
    if isinstance(value, int) or _DECIMAL.fullmatch(text):
        return "quantity", text, None
    # May and April are people too.
    if (period := read_period(text)) and (not text.isalpha() or words(name) & {"month", "period"}):
        return "period", bare, period
    return _kind_of_text(name, text), bare, None


def number_as_period(name: str, number: int) -> str:
    """The period that a number stands for under this name, or ""."""
    last = name.rpartition("_")[2]
    if last in ("year", "fy") and 1900 <= number < 2200:
        return f"FY{number}"
    if name in ("quarter", "fiscal_quarter") and 1 <= number <= 4:
        return f"Q{number}"
    if name == "month" and 1 <= number <= 12:
        return f"--{number:02}"
    seconds = number // 1000 if number > 10**11 else number
    if last in _TIMING and 10**9 < seconds < 4 * 10**9:
        return datetime.fromtimestamp(seconds, UTC).isoformat()
    return ""


def _kind_of_text(name: str, text: str) -> FieldKind:
    parts = text.split()
    if not any(map(str.isalnum, text)) or len(parts) > 6 or _MEASURE.fullmatch(text):
        return "other"
    if re.split(r"[ _-]", text.lower())[-1] in _STATES or name.rpartition("_")[2] in _CHANGING:
        return "other"
    if len(parts) == 1 and ("@" in text or any(map(str.isdigit, text))):
        return "identifier"
    if text.isalpha() and text.isupper() and len(text) >= 6:
        return "identifier"
    return "name" if all(not part[0].islower() or part in _JOINING for part in parts) else "other"


def mentions(prose: str, path: FieldPath = (), route: tuple[str, ...] = ()) -> list[Field]:
    """The periods, identifiers and amounts near the start of a text."""
    prose = _MARK.sub(" ", prose[:_PROSE_CHARS])
    periods = dict(periods_in(prose))
    for spelt in periods:
        prose = prose.replace(spelt, " ")
    tokens = dict.fromkeys((*periods, *_TOKEN.findall(prose)))
    found = (Field(path, route, "", token, *_classified("", token)) for token in tokens)
    return [field for field in found if field.kind in ("period", "identifier", "quantity")]


def same(one: Field, other: Field) -> bool:
    """Whether they may be the same thing. Only fields of one kind can be told apart: "NYC" may be "New York"."""
    if one.period and other.period:
        return not one.period.differs(other.period)
    if one.text == other.text or not (one.text and other.text) or one.text.isascii() != other.text.isascii():
        return True
    if one.kind == other.kind == "identifier":
        short, long = sorted((len(one.text), len(other.text)))
        of_one_scheme = ("@" in str(one.value)) == ("@" in str(other.value)) and long <= 2 * short
        return not of_one_scheme or one.text.lstrip("0") == other.text.lstrip("0") or _within(one, other)
    if _is_code(one) and _is_code(other):
        return one.text in other.text or other.text in one.text
    if {one.kind, other.kind} <= {"name", "other"} and "name" in (one.kind, other.kind):
        return _is_code(one) or _is_code(other) or one.text in other.text or other.text in one.text
    return True


def _is_code(field: Field) -> bool:
    return field.is_entity and str(field.value).isupper() and " " not in str(field.value)


def _within(one: Field, other: Field) -> bool:
    """Such as "1042" in "ORD-1042"."""
    short, long = sorted((one, other), key=lambda field: len(field.text))
    return short.text in re.split(r"[\W_]+", str(long.value).casefold())


def number_of(field: Field) -> float:
    return float(re.sub(r"[^\d.-]", "", field.value) if isinstance(field.value, str) else field.value)


def path_text(path: FieldPath) -> str:
    """Such as items[0].sku"""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".") or "$"


def is_named(path: FieldPath, name: str) -> bool:
    """Whether `name` is this path or its end, with its indexes, with [*] for them or with none. $ is the top."""
    whole = "".join(["$", *(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)])
    spellings = (whole, re.sub(r"\[\d+\]", "[*]", whole), re.sub(r"\[\d+\]", "", whole))
    return name in spellings or any(text.endswith(name if name[:1] == "[" else f".{name}") for text in spellings)


on_erasure(_key_name.cache_clear, _classified.cache_clear)
