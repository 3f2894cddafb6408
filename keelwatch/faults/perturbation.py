"""Turns a right payload into a plausible wrong one."""

import copy
import dataclasses
import itertools
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol, get_args

from pydantic import BaseModel

from keelwatch import limits
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.faults.fields import Field, field_at, fields_of, is_named, mentions, parsed, path_text, spelling
from keelwatch.faults.schemas import Schema
from keelwatch.faults.substitutes import Catalogue, other_entities, other_numbers, other_periods

Fault = Literal["wrong_period", "wrong_entity", "numeric_noise"]
FAULTS: tuple[Fault, ...] = get_args(Fault)

PERTURBED_VALUES = 500_000
_ATTEMPTS = 200
_NEEDS = {"wrong_period": "period", "wrong_entity": "entity", "numeric_noise": "number that 5% would change"}
_ENTITY_FORMATS = ("uuid", "email", "hostname", "ipv4")


class NothingToPerturbError(BadInputError):
    """The payload has no field that this fault could change. Try another fault, or name a field."""


class FieldChange(NamedTuple):
    """One value that a fault replaced."""

    path: str
    before: Any
    after: Any


class Perturbed(NamedTuple):
    """A payload with a fault in it, and what was changed."""

    payload: Any
    fault: Fault
    changes: tuple[FieldChange, ...]


class FaultGenerator(Protocol):
    """Anything that puts a fault into a payload, as `perturb` and `LLMGenerator` do."""

    def __call__(
        self,
        payload: Any,
        fault: Fault,
        *,
        seed: int = 0,
        schema: Mapping[str, Any] | None = None,
        fields: Sequence[str] = (),
        catalogue: Catalogue | None = None,
    ) -> Perturbed: ...


class Original:
    """A payload that is about to be perturbed."""

    def __init__(self, payload: Any, fault: Fault, schema: Mapping[str, Any] | None, named: Sequence[str]) -> None:
        require_fault(fault)
        self.value = parsed(payload, limits.EVENT_BYTES)
        self._as_text = self.value is not payload
        self.fields, whole = fields_of(self.value, PERTURBED_VALUES)
        if not whole:
            raise BadInputError(f"the payload has more than {PERTURBED_VALUES:,} values, or is nested too deeply")
        self.schema = None if schema is None else Schema(schema)
        if self.schema and (violation := self.schema.violation(self.value)):
            raise BadInputError(f"the payload does not fit its schema: {violation}")
        self.open = self.fields
        """The fields that may change."""
        if named := [named] if isinstance(named, str) else named:
            self.open = [field for field in self.fields if any(is_named(field.path, name) for name in named)]
            for name in named:
                if not any(is_named(field.path, name) for field in self.open):
                    raise NothingToPerturbError(f"nothing to perturb: the payload has no value at {name!r}")

    def as_given(self, value: Any) -> Any:
        return json.dumps(value, ensure_ascii=False) if self._as_text else value


def require_fault(fault: str) -> None:
    if fault not in FAULTS:
        raise ConfigError(f"unknown fault {fault!r}; there are {', '.join(FAULTS)}")


def perturb(
    payload: Any,
    fault: Fault,
    *,
    seed: int = 0,
    schema: Mapping[str, Any] | None = None,
    fields: Sequence[str] = (),
    catalogue: Catalogue | None = None,
) -> Perturbed:
    """A copy with one wrong value. A period or an entity is replaced wherever it stands, or only in `fields`."""
    original = Original(payload, fault, schema, fields)
    rng = random.Random(f"{seed} {fault}")
    held = {field.text for field in original.fields} if fault == "wrong_entity" else set()
    keys = {field.value for field in original.fields if field.is_key}
    attempts = (
        (target, value)
        for target, keywords in _targets(original, fault, bool(fields), rng)
        for value in _substitutes(target, fault, keywords, catalogue or {}, rng)
        if value != target.value and field_at((), target.route, value).text not in held
    )
    violation = None
    for target, value in itertools.islice(attempts, min(_ATTEMPTS, 4 * PERTURBED_VALUES // (len(original.fields) + 1))):
        edits = list(_edits(original.open, target, value, everywhere=fault != "numeric_noise"))
        if not edits or any(field.is_key and new in keys for field, new in edits):
            continue
        changed = _rebuilt(original.value, edits, 0)
        if not (violation := original.schema and original.schema.violation(changed)):
            changes = tuple(FieldChange(path_text(field.path), field.value, new) for field, new in edits)
            return Perturbed(original.as_given(changed), fault, changes)
    if violation:
        raise NothingToPerturbError(f"nothing to perturb: the schema refused every change that was tried ({violation})")
    raise NothingToPerturbError(
        f"nothing to perturb: {'the named fields hold' if fields else 'the payload holds'} no {_NEEDS[fault]}"
    )


def _targets(
    original: Original, fault: Fault, named: bool, rng: random.Random
) -> Iterator[tuple[Field, Mapping[str, Any]]]:
    """Each distinct value is as likely as any other. What a text mentions comes after the fields."""
    distinct = list(original.open)
    if fault != "numeric_noise":
        distinct = list({(field.kind, field.text or field.path): field for field in reversed(distinct)}.values())
    rng.shuffle(distinct)
    texts = []
    for field in distinct:
        keywords = original.schema.at(field.path) if original.schema else {}
        if isinstance(title := keywords.get("title"), str) and field.kind == "quantity":
            titled = field_at(field.path, (spelling(title),), field.value)
            field = field if titled.kind == "quantity" else titled
        if "const" in keywords:
            continue
        if _suits(field, fault, keywords) or (named and _can_be(field, fault)):
            yield field, keywords
        elif field.kind == "other" and isinstance(field.value, str):
            texts.append(field)
    for field in texts:
        found = [mention for mention in mentions(field.value, field.path, field.route) if _suits(mention, fault, {})]
        yield from ((mention, {}) for mention in rng.sample(found, len(found)))


def _suits(field: Field, fault: Fault, keywords: Mapping[str, Any]) -> bool:
    if fault == "wrong_period":
        return field.kind == "period"
    if fault == "numeric_noise":
        return field.kind == "quantity"
    one_of_many = isinstance(field.value, str) and len(keywords.get("enum", ())) > 2 and field.kind == "other"
    return field.is_entity or one_of_many or keywords.get("format") in _ENTITY_FORMATS


def _can_be(field: Field, fault: Fault) -> bool:
    """The user named this field, and knows better what it holds."""
    if type(field.value) not in (str, int) or not field.text or " " in str(field.value):
        return False
    return fault != "numeric_noise" or str(field.value).isdigit()


def _substitutes(
    field: Field, fault: Fault, keywords: Mapping[str, Any], catalogue: Catalogue, rng: random.Random
) -> Iterator[Any]:
    if fault == "wrong_entity":
        return other_entities(field, keywords, catalogue, rng)
    return (other_periods if fault == "wrong_period" else other_numbers)(field, keywords, rng)


def _edits(fields: list[Field], target: Field, value: Any, *, everywhere: bool) -> Iterator[tuple[Field, Any]]:
    old = target.value
    in_text = re.compile(rf"(?<![\w.,-]){re.escape(str(old))}(?![\w-]|[.,]\d)")
    for field in fields:
        if field.path != target.path and not everywhere:
            continue
        # The same number elsewhere, under another name, is a coincidence.
        if (
            field.text == target.text
            and field.value == old
            and (field.path == target.path or isinstance(old, str) or field.name == target.name)
        ):
            yield field, value
        elif field.kind == "other" and isinstance(field.value, str) and isinstance(old, str):
            text, count = in_text.subn(lambda _: value, field.value)
            if count:
                yield field, text


def _rebuilt(value: Any, edits: list[tuple[Field, Any]], depth: int) -> Any:
    """A copy with the edits made, of the same types, that shares what they leave alone."""
    below: dict[Any, list[tuple[Field, Any]]] = {}
    renamed = {}
    for field, new in edits:
        if len(field.path) == depth:
            if isinstance(value, date):
                return type(value).fromisoformat(new)
            return Decimal(str(new)) if isinstance(value, Decimal) else new
        if field.is_key and len(field.path) == depth + 1:
            renamed[field.path[depth]] = int(new) if isinstance(field.path[depth], int) else new
        else:
            below.setdefault(field.path[depth], []).append((field, new))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        changed = copy.copy(value)
        for name, inner in below.items():
            object.__setattr__(changed, name, _rebuilt(getattr(value, name), inner, depth + 1))
        return changed
    pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
    items = {renamed.get(k, k): _rebuilt(item, below[k], depth + 1) if k in below else item for k, item in pairs}
    return items if isinstance(value, Mapping) else getattr(value, "_make", type(value))(items.values())
