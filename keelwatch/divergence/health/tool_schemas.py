"""The schemas of the tools on offer, cut down to what can be checked safely, and compiled once for each digest.

A schema comes with an event, so anyone who can send events chooses it. Only plain rules are kept: no patterns, no
reference that leaves the schema or leads back into itself, and a bounded number in all. What is dropped allows more,
so a call that fits the whole schema always fits what is left.
"""

import json
import math
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from keelwatch.gates.schemas import checker
from keelwatch.records.base import Interaction
from keelwatch.records.parts import Json
from keelwatch.records.tool_definitions import by_name

MOST_RULES = 200
"""The subschemas of one tool that are checked."""
_DEEPEST, _MOST_CHOICES, _KEPT = 8, 200, 2_000

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems")
# The validator is generated code, so no text with quotes, braces or backslashes goes into it. Nor does a year, since
# a digest is the same whatever the dates in its definition.
_PLAIN_TEXT = re.compile(r"(?!.*\d{4})[\w .,:/+@#&()-]*")


class ToolSchema(NamedTuple):
    """What a tool's definition says of its arguments."""

    needs_arguments: bool
    takes_arguments: bool
    subschemas: int
    fault_in: Callable[[Mapping[str, Any]], str | None]


_compiled: OrderedDict[str, ToolSchema | None] = OrderedDict()
_lock = threading.Lock()


def schema_of(name: str, event: Interaction) -> ToolSchema | None:
    """None if the event has no usable schema for the tool, as no event that is read from the ledger has."""
    digest = (event.tool_digests or {}).get(name)
    if not (digest and event.tool_definitions):
        return None
    with _lock:
        if digest not in _compiled:
            definition = by_name(json.loads(event.tool_definitions)).get(name, {})
            _compiled[digest] = _compile(definition.get("parameters"))
            if len(_compiled) > _KEPT:
                _compiled.popitem(last=False)
        _compiled.move_to_end(digest)
        return _compiled[digest]


def _compile(schema: object) -> ToolSchema | None:
    if not isinstance(schema, dict):
        return None
    rules = (reduction := _Reduction(schema)).of(schema, 0)
    try:
        fault_in = checker(json.dumps(rules))
    except ValueError:
        return None
    return ToolSchema(
        bool(rules.get("required")), schema.get("properties") != {}, MOST_RULES - reduction.left, fault_in
    )


class _Reduction:
    """One pass over a schema, with its budget of rules."""

    def __init__(self, root: Json) -> None:
        self._root, self.left = root, MOST_RULES

    def of(self, schema: object, depth: int) -> Json:
        self.left -= 1
        if not isinstance(schema, dict) or self.left < 0 or depth > _DEEPEST:
            return {}
        rules = self.of(self._target(schema["$ref"]), depth + 1) if "$ref" in schema else self._rules(schema, depth + 1)
        # OpenAPI's way to allow null, which Gemini uses.
        return {"anyOf": [rules, {"type": "null"}]} if schema.get("nullable") is True else rules

    def _rules(self, schema: Json, depth: int) -> Json:
        rules = _own_rules(schema)
        properties = schema.get("properties", {})
        if isinstance(properties, dict) and len(properties) <= self.left and all(map(_is_plain, properties)):
            rules["properties"] = {name: self.of(each, depth) for name, each in properties.items()}
            if schema.get("additionalProperties") is False and "patternProperties" not in schema:
                rules["additionalProperties"] = False
        if isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
            rules["items"] = self.of(schema["items"], depth)
        # With rules dropped, a value may fit more than one of `oneOf`.
        for keyword, kept_as in (("allOf", "allOf"), ("oneOf", "anyOf"), ("anyOf", "anyOf")):
            if isinstance(listed := schema.get(keyword), list) and 0 < len(listed) <= self.left:
                rules[kept_as] = [self.of(each, depth) for each in listed]
        return rules

    def _target(self, reference: object) -> object:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            return None
        target: object = self._root
        for name in reference[2:].split("/"):
            target = target.get(name) if isinstance(target, dict) else None
        return target


def _own_rules(schema: Json) -> Json:
    """Those that hold no further schema."""
    rules = {
        name: schema[name] for name in _BOUNDS if type(schema.get(name)) in (int, float) and _is_plain(schema[name])
    }
    rules |= {name: schema[name] for name in _SIZES if type(schema.get(name)) is int and schema[name] >= 0}
    stated = schema.get("type")
    types = [str(each).lower() for each in (stated if isinstance(stated, list) else [stated])]
    if types and all(each in _TYPES for each in types):
        rules["type"] = sorted(set(types))
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(choices, list) and 0 < len(choices) <= _MOST_CHOICES and all(map(_is_plain, choices)):
        rules["enum"] = choices
    if isinstance(required := schema.get("required"), list):
        rules["required"] = sorted({n for n in required[:_MOST_CHOICES] if isinstance(n, str) and _is_plain(n)})
    return rules


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= 100 and _PLAIN_TEXT.fullmatch(value) is not None
    return value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
