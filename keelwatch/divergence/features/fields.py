"""Measures what an answer fills in: the arguments of its tool calls, or the fields of its JSON."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.features import style
from keelwatch.divergence.features.conventions import share, size, stored
from keelwatch.divergence.features.words import spaced

# Each name completes a sentence: "tool calls have more ...". The gap takes "arguments" or "fields".
AMOUNTS = (
    "{}",
    "text in their {}",
    "blank {}",
    "numbers among their {}",
    "nested {}",
    "of the request's words in their {}",
)
NAME_BINS = 32

_MOST_CALLS, _MOST_VALUES, _DEEPEST, _READ_CHARS = 16, 64, 4, 500
_LONGEST_JSON = 100_000


class FilledField(NamedTuple):
    """One value in a tool's arguments or in a JSON answer. `owner` is the tool's name, and "" for the answer."""

    owner: str
    name: str
    value: object
    is_nested: bool


def filled_in(response: str, tools: Sequence[str], arguments: Sequence[object]) -> tuple[int, list[FilledField]]:
    """How many calls or JSON answers there are, and their fields. Arguments that were not reported do not count."""
    forms = [
        (tool, {} if given in ("", "null") else _parsed(given))
        for tool, given in zip(tools, arguments, strict=False)
        if given is not None
    ]
    if not tools and isinstance(answer := _parsed(_unfenced(response)), dict | list):
        forms = [("", answer)]
    forms = forms[:_MOST_CALLS]
    return len(forms), [field for owner, form in forms for field in islice(_leaves(owner, "", form, 0), _MOST_VALUES)]


def measure(filled: Sequence[tuple[int, list[FilledField]]], asked: Sequence[bytes]) -> NDArray[np.uint8]:
    """For what each turn `filled_in`, the amounts named above, then the bins of the fields' names.

    `asked` are the turns' requests, `spaced`.
    """
    rows = np.zeros((len(filled), len(AMOUNTS) + NAME_BINS), np.uint8)
    if not (chosen := [n for n, (forms, _) in enumerate(filled) if forms]):
        return rows
    counts = np.array([_counts(*filled[n], asked[n]) for n in chosen])
    forms, fields, characters, blank, numbers, nested, copied, words = counts.T
    shares = [share(some, fields) for some in (blank, numbers, nested)]
    amounts = [size(fields / forms) * 2, size(characters / forms), *shares, share(copied, words)]
    rows[chosen, : len(AMOUNTS)] = stored(amounts)
    for n in chosen:
        names = (f"{field.owner}.{field.name}".encode(errors="replace") for field in filled[n][1])
        rows[n, len(AMOUNTS) :] = style.hashed(names, NAME_BINS)
    return rows


def _counts(forms: int, fields: Sequence[FilledField], asked: bytes) -> tuple[int, ...]:
    texts = [field.value for field in fields if isinstance(field.value, str)]
    words = set(spaced(" ".join(text[:_READ_CHARS] for text in texts)).split())
    return (
        forms,
        len(fields),
        sum(map(len, texts)),
        sum(field.value in (None, "", [], {}) for field in fields),
        sum(type(field.value) in (int, float) for field in fields),
        sum(field.is_nested for field in fields),
        len(words.intersection(asked.split())),
        len(words),
    )


def _unfenced(response: str) -> str:
    text = response.strip()
    return text.partition("\n")[2].removesuffix("```").strip() if text.startswith("```") else text


def _parsed(value: object) -> object:
    """JSON text as what it holds, and anything else as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "[")) and len(value) <= _LONGEST_JSON):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _leaves(owner: str, name: str, value: object, depth: int) -> Iterator[FilledField]:
    if isinstance(value, dict) and (value or not depth) and depth < _DEEPEST:
        for key, inner in value.items():
            yield from _leaves(owner, key, inner, depth + 1)
    elif isinstance(value, list) and value and depth < _DEEPEST:
        for inner in value:
            yield from _leaves(owner, name, inner, depth + 1)
    else:
        yield FilledField(owner, name, value, depth > 1)
