"""The schema of some JSON records, fitted to the first half of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

from keelwatch.claims.generators.bits import text_bits
from keelwatch.claims.generators.evidence import beyond_luck
from keelwatch.claims.generators.generator import Generator, shown
from keelwatch.errors import BadInputError
from keelwatch.limits import NESTING

MAX_VALUES = 200_000
_RULE_CHARS = 2_000
_TYPES = {
    "null": type(None),
    "boolean": bool,
    "number": int | float | Decimal,
    "string": str,
    "array": list | tuple,
    "object": Mapping,
}


@dataclass
class _Schema:
    types: set[str] = field(default_factory=set)
    fields: dict[str, "_Schema"] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    items: "_Schema | None" = None

    def widen(self, value: Any) -> None:
        kind = _type(value)
        if kind == "object":
            names = set(map(str, value))
            self.required = self.required & names if kind in self.types else names
            for name, inner in value.items():
                self.fields.setdefault(str(name), _Schema()).widen(inner)
        elif kind == "array":
            self.items = self.items or _Schema()
            for inner in value:
                self.items.widen(inner)
        self.types.add(kind)

    def conformed(self, value: Any, place: str) -> Any:
        """The value without the fields that the schema lacks."""
        kind = _type(value)
        if kind not in self.types:
            raise BadInputError(
                f"{place} is of type {kind}, and the schema has {' or '.join(sorted(self.types)) or 'nothing'}"
            )
        if kind == "object":
            if missing := self.required - set(map(str, value)):
                raise BadInputError(f"{place} lacks the field {shown(min(missing))}")
            return {
                name: self.fields[str(name)].conformed(inner, f"{place}[{shown(str(name))}]")
                for name, inner in value.items()
                if str(name) in self.fields
            }
        if kind == "array" and self.items:
            return [self.items.conformed(inner, f"{place}[{n}]") for n, inner in enumerate(value)]
        return value

    def __str__(self) -> str:
        fields = ", ".join(
            f"{name if name.isidentifier() else shown(name)}{'' if name in self.required else '?'}: {schema}"
            for name, schema in sorted(self.fields.items())
        )
        written = {"object": f"{{{fields}}}", "array": f"[{self.items}]"}
        return " | ".join(written.get(kind, kind) for kind in sorted(self.types))


def collapse_schema(surface: object) -> Generator:
    records = list(surface) if isinstance(surface, list | tuple) else [surface]
    sizes = _sizes(records)
    half = (len(records) + 1) // 2
    fitted, schema = _schema(records[:half]), _schema(records)
    held = fitted == schema
    text = str(schema)
    rule = "Records of " + (text if len(text) <= _RULE_CHARS else text[:_RULE_CHARS] + "...")
    return Generator(
        "schema",
        "records",
        rule if held else f"{rule}, of which the first half shows only a part",
        # A value's type counts for one bit.
        verified=held and beyond_luck(sizes[half:]),
        held_out=len(records) - half if held else 0,
        bits=text_bits(text),
        literal_bits=sum(text_bits(str(_schema([record]))) for record in records),
        law=schema,
        apply=partial(_conformed, schema),
    )


def _schema(records: Iterable[Any]) -> _Schema:
    schema = _Schema()
    for record in records:
        schema.widen(record)
    return schema


def _conformed(schema: _Schema, material: object) -> Any:
    if isinstance(material, list | tuple):
        return [schema.conformed(record, f"record {n}") for n, record in enumerate(material, 1)]
    return schema.conformed(material, "the record")


def _sizes(records: list[Any]) -> list[int]:
    """How many values each record has."""
    sizes, total = [], 0
    for record in records:
        before, waiting = total, [(record, 0)]
        while waiting:
            value, depth = waiting.pop()
            total += 1
            if total > MAX_VALUES or depth > NESTING:
                raise BadInputError(f"records may have {MAX_VALUES:,} values in all, nested {NESTING} deep")
            if (kind := _type(value)) in ("object", "array"):
                waiting += [(inner, depth + 1) for inner in (value.values() if kind == "object" else value)]
        sizes.append(total - before)
    return sizes


def _type(value: object) -> str:
    for name, types in _TYPES.items():
        if isinstance(value, types):
            return name
    raise BadInputError(f"a record holds a {type(value).__name__}, which JSON does not have")
