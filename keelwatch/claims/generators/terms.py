"""Numbers as people give them, read exactly."""

import numbers
import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import islice

from keelwatch.claims.bounds import MAX_DIGITS
from keelwatch.claims.claim import Rational
from keelwatch.claims.generators.generator import TOO_LONG, shown
from keelwatch.errors import BadInputError

MAX_TERMS = 1_000

_NUMBER = re.compile(r"[-+]?(?:\d+/\d+|(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,4})?)", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", re.ASCII)


def written_terms(text: str) -> list[str] | None:
    """The numbers of a text such as `1, 2, 4, ...`. None if it has anything else."""
    text = text.replace("\N{MINUS SIGN}", "-").lstrip("\ufeff").strip().strip("[](){}").rstrip(".\u2026,; \t\r\n")
    words = [word for word in (word.strip(",") for word in re.split(r"[\s;]+", text)) if word]
    # Where spaces part the terms, the comma of 1,024 is within one.
    grouped = len(words) > 1 and all(_GROUPED.fullmatch(word) for word in words if "," in word)
    terms = [word.replace(",", "") for word in words] if grouped else ",".join(words).split(",")
    terms = [term.strip('"') for term in terms]
    if not all(map(_NUMBER.fullmatch, terms)):
        return None
    if not grouped and len(words) > 2 and max(word.count(",") for word in words) == 1:
        word = next(word for word in words if "," in word)
        raise BadInputError(
            f"{shown(word)} may be one term or two. Write decimals with a point, and part all terms alike"
        )
    return terms


def is_number(value: object) -> bool:
    if isinstance(value, str):
        return _NUMBER.fullmatch(value.strip()) is not None
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def read_terms(surface: object) -> list[Rational]:
    values = written_terms(surface) if isinstance(surface, str) else surface
    if not isinstance(values, Iterable):
        raise BadInputError("expected numbers, such as 1, 2, 4, 8 or 1/2, 0.25")
    terms = [_exact(value, place) for place, value in enumerate(islice(values, MAX_TERMS + 1), 1)]
    if not 0 < len(terms) <= MAX_TERMS:
        raise BadInputError(f"a sequence must have from 1 to {MAX_TERMS:,} terms")
    return terms


def _exact(value: object, place: int) -> Rational:
    too_long = BadInputError(f"term {place} has more than {MAX_DIGITS:,} digits")
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        term = Fraction(int(value.numerator), int(value.denominator))
    else:
        # A float is taken as it prints: 0.1 is a tenth.
        text = str(value).strip() if is_number(value) else ""
        if len(text) > MAX_DIGITS + 1:
            raise too_long
        if not _NUMBER.fullmatch(text) or re.search(r"/0+$", text):
            raise BadInputError(f"term {place} is not a finite number")
        term = Fraction(text)
    if max(abs(term.numerator), term.denominator) >= TOO_LONG:
        raise too_long
    return term.numerator if term.denominator == 1 else term
