"""The shortest rule for a string: a repeated unit, a mirror, or an even walk through the alphabet."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise

from keelwatch.claims.generators.bits import count_bits, number_bits, recalled_bits, text_bits
from keelwatch.claims.generators.evidence import beyond_luck, enough
from keelwatch.claims.generators.generator import Generator, exactly, shortest, shown, verbatim
from keelwatch.claims.generators.periods import period
from keelwatch.errors import BadInputError

_FRESH_BITS = 4


def collapse_string(text: str) -> Generator:
    literal = verbatim("string", text, text_bits(text), "No rule was found that is shorter than the text")
    return shortest(_rules(text, literal), literal)


def _rules(text: str, literal: Generator) -> Iterator[Generator]:
    costs = _surprisals(text)
    unit = text[: period(text)]
    if 2 * len(unit) <= len(text):
        yield replace(
            literal,
            family="periodic",
            rule=f"{shown(unit)}, repeated",
            verified=enough(costs[len(unit) :], len(unit)),
            held_out=len(text) - len(unit),
            bits=count_bits(len(unit)) + text_bits(unit),
            law=("periodic", len(unit)),
            items=partial(cycle, unit),
            apply=lambda material: "".join(islice(cycle(_characters(material, len(unit))), len(text))),
        )
    half, mirrored = text[: (len(text) + 1) // 2], len(text) // 2
    if mirrored and text == text[::-1]:
        yield replace(
            literal,
            family="palindrome",
            rule=f"{shown(half)}, then its mirror image",
            verified=beyond_luck(costs[len(half) :]),
            held_out=mirrored,
            bits=count_bits(len(text)) + text_bits(half),
            law="palindrome",
            apply=lambda material: _characters(material, len(half)) + material[:mirrored][::-1],
        )
    steps = {ord(after) - ord(before) for before, after in pairwise(text)}
    if len(text) > 2 and len(steps) == 1 and (step := steps.pop()):
        yield replace(
            literal,
            family="progression",
            rule=f"From {shown(text[0])}, in steps of {step} through the characters",
            verified=enough(costs[2:], 2),
            held_out=len(text) - 2,
            bits=text_bits(text[0]) + number_bits(step),
            law=("progression", step),
            items=partial(_walk, text, step),
            apply=lambda material: "".join(islice(_walk(_characters(material, 1), step), len(text))),
        )


def _walk(text: str, step: int) -> Iterator[str]:
    """Ends with the letters or the digits: nobody means { to follow z."""
    for point in range(ord(text[0]), sys.maxunicode + 1 if step > 0 else -1, step):
        character = chr(point)
        if text.isalnum() and not character.isalnum():
            return
        yield character


def _characters(material: object, count: int) -> str:
    if not isinstance(material, str):
        raise BadInputError("a string's generator is cast onto a string")
    exactly(count, "characters", material)
    return material


def _surprisals(text: str) -> list[int]:
    seen: Counter[str] = Counter()
    costs = []
    for n, character in enumerate(text):
        costs.append(recalled_bits(seen, character, n, _FRESH_BITS))
        seen[character] += 1
    return costs
