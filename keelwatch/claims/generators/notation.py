"""Writes formulas so that a person, and `certify`, can read them."""

import re
from collections.abc import Iterable, Sequence

from keelwatch.claims.claim import Rational

_LISTED = 24


def listed(terms: Sequence[Rational]) -> str:
    shown = [text if len(text) <= 40 else f"{text[:12]}...{text[-12:]}" for text in map(str, terms[:_LISTED])]
    return ", ".join(shown) + (f" and {len(terms) - _LISTED} more" if len(terms) > _LISTED else "")


def polynomial(weights: Iterable[tuple[int, int]], factors: Sequence[str] = ()) -> str:
    """The sum of weight * n^power for each (power, weight), times the factors. Empty if it is zero."""
    parts = [(weight, [f"n^{power}" if power > 1 else "n"] if power else []) for power, weight in weights if weight]
    if len(parts) == 1:
        return _product(parts[0][0], [*parts[0][1], *factors])
    text = added(_product(*part) for part in parts)
    return "*".join([f"({text})", *factors]) if text and factors else text


def added(parts: Iterable[str]) -> str:
    return " + ".join(filter(None, parts)).replace("+ -", "- ")


def quotient(top: str, bottom: str) -> str:
    return (top or "0") if bottom == "1" else f"{bracketed(top or '0', ' ')}/{bracketed(bottom, ' */-')}"


def bracketed(text: str, operators: str) -> str:
    """In brackets, if one of these stands outside those that it has. A space means a sum or a difference."""
    outside, found = text, 1
    while found:
        outside, found = re.subn(r"\([^()]*\)", "", outside)
    return f"({text})" if set(outside) & set(operators) else text


def _product(weight: int, factors: Sequence[str]) -> str:
    return {1: "", -1: "-"}.get(weight, f"{weight}*") + "*".join(factors) if factors else str(weight)
