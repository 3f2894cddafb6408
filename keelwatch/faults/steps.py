"""One tool call, reduced to the entities and periods that it asked for and that came back."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from keelwatch import limits
from keelwatch.faults.fields import Field, FieldPath, fields_of, mentions, parsed, spelling, words
from keelwatch.gates.base import ToolCall

_ARGUMENT_VALUES = 200
_TOP_VALUES = 500
_K = TypeVar("_K", bound=Hashable)

# A field or a tool with such a word in its name is about something else each time, and rightly so.
_VOLATILE = frozenset(
    "request trace span correlation cursor token etag nonce session version revision hash signature server "  # noqa: SIM905
    "latest next previous prev current updated modified random".split()
)


def grouped(fields: Iterable[Field], key: Callable[[Field], _K]) -> dict[_K, list[Field]]:
    groups = defaultdict(list)
    for field in fields:
        groups[key(field)].append(field)
    return dict(groups)


def is_volatile(name: str) -> bool:
    return not _VOLATILE.isdisjoint(words(name))


def shape(value: object) -> str:
    """The same for identifiers of one scheme: ORD-1042 and ORD-7730, or K3XJ9P and QW77AB."""
    text = str(value)
    if text.isalnum() and text.isupper():
        return "X" * len(text)
    return re.sub(r"\d", "9", re.sub(r"[a-z]+", "a", text))


class CallFacts:
    """The entities and periods in one tool call's arguments and result, indexed for H3."""

    def __init__(self, call: ToolCall) -> None:
        self.tool = spelling(str(call.tool)[: limits.NAME_CHARS])
        arguments, all_read = fields_of(parsed(call.arguments), _ARGUMENT_VALUES)
        payload = parsed(call.result)
        result, self.whole = fields_of(payload)
        self.in_prose = (
            mentions(payload)[:_ARGUMENT_VALUES] if isinstance(payload, str) and "[masked:" not in payload else []
        )
        given = frozenset((f.path, f.value if isinstance(f.value, str | int) else f.text) for f in arguments)
        self.question: object = hash((call.tool, given))
        if not all_read or any(field.kind == "masked" for field in arguments):
            # Two such calls look alike, and may not be.
            self.question = object()
        self.argument_count = sum(field.value is not None for field in arguments)
        self.asked = [field for field in arguments if field.text and field.kind != "quantity"]
        self.asked_texts = {field.text for field in self.asked}
        self.asked_names = {name for field in arguments for name in field.route}
        self.facts = [field for field in result if field.is_entity or field.kind in ("period", "masked")]
        self.measured = {field.path[:-1] for field in result if field.kind == "quantity"}
        self.outline = {field.route for field in result}
        self.size = sum(map(len, (arguments, self.facts, self.outline, self.measured, self.in_prose)))

    @cached_property
    def texts(self) -> set[str]:
        return {field.text for field in self.facts}

    @cached_property
    def top(self) -> list[Field]:
        """The facts that are in no row."""
        return [field for field in self.facts if not field.row][:_TOP_VALUES]

    @cached_property
    def by_name(self) -> dict[str, list[Field]]:
        return grouped(self.facts, lambda field: field.name)

    @cached_property
    def by_route(self) -> dict[tuple[str, ...], list[Field]]:
        return grouped(self.facts, lambda field: field.route)

    @cached_property
    def records(self) -> dict[FieldPath, list[Field]]:
        """The objects in rows, each with its own facts."""
        rows = (field for field in self.facts if field.row and field.route[-1] == field.name)
        return grouped(rows, lambda field: field.path[:-1])

    @cached_property
    def identity(self) -> Field | None:
        """By custom a record begins with its own identifier."""
        depth = min((len(field.path) for field in self.top), default=0)
        own = (field for field in self.top if len(field.path) == depth and not is_volatile(field.name))
        return next((field for field in own if field.kind == "identifier" and "@" not in str(field.value)), None)

    @cached_property
    def subject(self) -> frozenset[str]:
        """What the call asked about, where the result confirms it."""
        confirmed = {field.text for field in self.top} & self.asked_texts
        if self.identity and self.identity.text not in confirmed:
            return frozenset()
        if self.identity:
            confirmed = {self.identity.text} | {field.text for field in self.asked if field.period and not field.row}
        return frozenset(confirmed)
