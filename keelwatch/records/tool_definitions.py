"""Names and digests the tools that a model is offered. The SDK and the server must come to the same digests."""

import hashlib
import re
from collections.abc import Iterable

from keelwatch import limits
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import canonical

_SCHEMA = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_FOR_THE_PROVIDER = ("cache_control",)

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
    rf"(?:\d{{4}}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{{4}}|(?:{_MONTH} {_DAY},?|{_DAY} {_MONTH}) \d{{4}})"
    r"(?:[T ]\d\d:\d\d[\d:.]{0,10})?"
)


def by_name(definitions: Iterable[Json]) -> dict[str, Json]:
    """In one spelling, so that a tool is the same to OpenAI's two APIs and to Anthropic's."""
    named: dict[str, Json] = {}
    for flat in sorted(map(_flat, definitions), key=canonical):
        name = str(given(flat, "name", "server_label", "type") or "unnamed")[: limits.NAME_CHARS]
        # A second definition must not hide behind the first of its name.
        while name in named and named[name] != flat:
            name = f"{name[: limits.NAME_CHARS - 9]} {digest_of(flat, name)[:8]}"
        named[name] = flat
    return named


def digests_of(definitions: Iterable[Json], salt: str) -> dict[str, str]:
    """By name. The salt is the store's, since a digest outlives erased text and must not confirm a guess at it."""
    return {name: digest_of(flat, salt) for name, flat in sorted(by_name(definitions).items())}


def digest_of(flat: Json, salt: str) -> str:
    """Dates are left out: a calendar's tool often says what day it is."""
    return hashlib.sha256((salt + _DATE.sub("<date>", canonical(flat))).encode()).hexdigest()[:24]


def _flat(definition: Json) -> Json:
    inner = given(definition, "function", "custom")
    fields = {**definition, **inner} if isinstance(inner, dict) else definition
    left_out = {"function", "custom", *_SCHEMA, *_FOR_THE_PROVIDER}
    flat = {name: value for name, value in fields.items() if name not in left_out and value is not None}
    if flat.get("type") == "function":
        del flat["type"]
    schema = given(fields, *_SCHEMA)
    return flat if schema is None else flat | {"parameters": _in_order(schema)}


def _in_order(schema: object) -> object:
    """Apps build `required` and `enum` from sets, whose order differs from one process to the next."""
    if isinstance(schema, list):
        return [*map(_in_order, schema)]
    if not isinstance(schema, dict):
        return schema
    return {
        name: sorted(value, key=canonical)
        if name in ("required", "enum") and isinstance(value, list)
        else _in_order(value)
        for name, value in schema.items()
    }
