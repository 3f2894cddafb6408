"""Checks a call's arguments against a JSON Schema, of draft 7."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import fastjsonschema

from keelwatch.gates.shell.runs import names
from keelwatch.records.plain import uncut

_HOLD_SCHEMAS = names(
    "items additionalItems additionalProperties contains propertyNames not if then else allOf anyOf oneOf"
)
_MAP_SCHEMAS = names("properties patternProperties definitions $defs")
_PLAIN = names(
    "type enum const required pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength "
    "maxLength minItems maxItems uniqueItems minProperties maxProperties dependencies $ref $schema $comment title "
    "description default examples"
)


def checker(text: str) -> Callable[[Mapping[str, Any]], str | None]:
    """A function that gives the fault in some arguments, if there is one. Raises ValueError for a bad schema."""
    schema = json.loads(text)
    _refuse_the_unchecked(schema)
    try:
        validate = fastjsonschema.compile(schema | {"$schema": "draft-07"}, use_default=False)
    except Exception as error:
        raise ValueError(f"is not a JSON Schema: {error}") from None

    def fault_in(arguments: object) -> str | None:
        try:
            validate(arguments)
        except fastjsonschema.JsonSchemaValueException as error:
            return f"{str(error.name).replace('data', 'arguments', 1)} breaks the schema's {_rule(error)}"
        return None

    def check(arguments: Mapping[str, Any]) -> str | None:
        # As JSON, NaN is no number, and so cannot slip under a maximum.
        given = uncut(arguments)
        # To Python, an argument that is None is one that was left out.
        return fault_in(given) and fault_in({name: value for name, value in given.items() if value is not None})

    return check


def _rule(error: Any) -> str:
    if error.rule in _HOLD_SCHEMAS or error.rule is None:
        return str(error.rule or "rules")
    return f"{error.rule}: {json.dumps(error.rule_definition)[:200]}"


def _refuse_the_unchecked(schema: object) -> None:
    """A validator ignores a keyword that it does not know, so a misspelt one would allow everything."""
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        raise ValueError("holds a schema that is not a mapping")
    for keyword, value in schema.items():
        if keyword in _MAP_SCHEMAS and isinstance(value, dict):
            inner = list(value.values())
        elif keyword in _HOLD_SCHEMAS:
            inner = value if isinstance(value, list) else [value]
        elif keyword not in _PLAIN:
            raise ValueError(f"has the keyword {keyword!r}, which is not checked; draft 7's are")
        elif keyword == "$ref" and not str(value).startswith("#"):
            raise ValueError("has a $ref to another document")
        else:
            inner = [v for v in value.values() if isinstance(v, dict)] if keyword == "dependencies" else []
        for each in inner:
            _refuse_the_unchecked(each)
