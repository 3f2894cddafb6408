"""What a JSON Schema says of one field, and whether a payload fits it."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fastjsonschema

from keelwatch import limits
from keelwatch.errors import ConfigError
from keelwatch.faults.fields import FieldPath
from keelwatch.records.plain import uncut

_UNCHECKED = ("unevaluatedProperties", "unevaluatedItems", "minContains", "maxContains", "$dynamicRef", "$recursiveRef")
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_DATA = ("enum", "const", "default", "examples", "dependentRequired")


class _NoFetching(dict[str, Callable[[str], Any]]):
    """Claims every URL scheme, since the validator would open a reference whose scheme has no handler."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Callable[[str], Any]:
        raise ValueError("it refers to another document; put that under $defs")


@functools.lru_cache(maxsize=64)
def _compiled(text: str) -> Callable[[Any], Any]:
    try:
        return fastjsonschema.compile(_as_draft_7(json.loads(text)), handlers=_NoFetching(), use_default=False)
    except Exception as error:
        raise ConfigError(f"not a usable JSON Schema: {error}") from None


def _as_draft_7(node: Any) -> Any:
    """The validator passes over keywords of later drafts."""
    if not isinstance(node, dict):
        return [_as_draft_7(item) for item in node] if isinstance(node, list) else node
    if unchecked := next((keyword for keyword in _UNCHECKED if keyword in node), None):
        raise ConfigError(f"the schema uses {unchecked}, which cannot be checked")
    older: dict[str, Any] = {}
    for keyword, value in node.items():
        if keyword in _NAMED:
            older[keyword] = {name: _as_draft_7(inner) for name, inner in value.items()}
        elif keyword not in ("$id", "id"):
            older[keyword] = value if keyword in _DATA else _as_draft_7(value)
    if "prefixItems" in older:
        older |= {"additionalItems": older.get("items", True), "items": older["prefixItems"]}
    besides = [{"dependencies": older[name]} for name in ("dependentRequired", "dependentSchemas") if name in older]
    if "$ref" in older:
        besides.append({"$ref": older.pop("$ref")})
    return older | {"allOf": [*older.get("allOf", ()), *besides]} if besides else older


class Schema:
    """A JSON Schema that validates payloads, and gives the keywords that apply to a field."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        if not isinstance(document, Mapping):
            raise ConfigError("a JSON Schema must be an object")
        self._document = document
        self._validate = _compiled(json.dumps(uncut(document)))

    def violation(self, payload: Any) -> str | None:
        """Where and why the payload is not valid, or None."""
        try:
            self._validate(uncut(payload))
        except fastjsonschema.JsonSchemaValueException as error:
            return f"{str(error.name).replace('data', '$', 1)} breaks its {error.rule!r}"
        except RecursionError:
            raise ConfigError("not a usable JSON Schema: it refers to itself without end") from None
        return None

    def at(self, path: FieldPath) -> dict[str, Any]:
        """The keywords that may apply there. They guide the search; `violation` has the last word."""
        nodes = list(self._expanded(self._document, set()))
        for part in path:
            seen: set[int] = set()
            nodes = [found for node in nodes for found in self._expanded(_child(node, part), seen)]
        return {keyword: value for node in reversed(nodes) for keyword, value in node.items()}

    def _expanded(self, node: Any, seen: set[int]) -> Iterator[Mapping[str, Any]]:
        if not isinstance(node, Mapping) or id(node) in seen or len(seen) > limits.NESTING:
            return
        seen.add(id(node))
        yield node
        if str(node.get("$ref")).startswith("#"):
            target: Any = self._document
            for name in node["$ref"].split("/")[1:]:
                target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
            yield from self._expanded(target, seen)
        for keyword in ("allOf", "anyOf", "oneOf"):
            for branch in node.get(keyword, ()):
                yield from self._expanded(branch, seen)


def _child(node: Mapping[str, Any], part: str | int) -> Any:
    if isinstance(part, str):
        return node.get("properties", {}).get(part, node.get("additionalProperties"))
    first = node.get("prefixItems", node.get("items"))
    return first[part] if isinstance(first, list) and part < len(first) else node.get("items")
