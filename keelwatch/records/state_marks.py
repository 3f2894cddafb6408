"""Marks: short names for the state that a person saw, which an action carries so that it applies to no other.

A mark is a few digits for each aspect of a thing. So an action is held only to the aspects that bear on it, and a
refusal can say which of them changed.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

from pydantic import StringConstraints

from keelwatch.errors import BadInputError, StaleActionError
from keelwatch.records.base import derive_id

_DIGITS = 6

Mark = Annotated[str, StringConstraints(max_length=64)]


class Aspect(NamedTuple):
    """One side of a thing's state, and what a person is told if it has changed."""

    value: object
    news: str

    @property
    def digits(self) -> str:
        return derive_id(self.value)[:_DIGITS]


Aspects = Mapping[str, Aspect]


def mark_of(aspects: Aspects) -> str:
    return "".join(each.digits for each in aspects.values())


def changes_since(seen: str, aspects: Aspects, names: Collection[str]) -> list[str]:
    """The news of those of the named aspects that differ from the mark's."""
    parts = (seen[n : n + _DIGITS] for n in range(0, len(seen), _DIGITS))
    return [
        each.news
        for (name, each), part in zip(aspects.items(), parts, strict=False)
        if name in names and part != each.digits
    ]


def require_unchanged(seen: str | None, aspects: Aspects, names: Collection[str]) -> None:
    """An action that names no state applies to any."""
    if seen is None:
        return
    if len(seen) != _DIGITS * len(aspects) or seen.strip("0123456789abcdef"):
        raise BadInputError(f"seen: the mark for this action has {_DIGITS * len(aspects)} hex digits")
    if news := changes_since(seen, aspects, names):
        raise stale(*news)


def stale(*news: str) -> StaleActionError:
    return StaleActionError(f"nothing was done. Since you looked, {'; and '.join(news or ['it has changed'])}")
