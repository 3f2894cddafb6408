"""What a check hands back: a claim, its verdict, and the values that its reason shows."""

from fractions import Fraction
from typing import Literal, NamedTuple

ClaimStatus = Literal["VERIFIED", "REFUTED", "REFUSED"]
Rational = int | Fraction


class ClaimVerdict(NamedTuple):
    """The status that a check gives a claim, and why."""

    status: ClaimStatus
    reason: str
    bounded: bool = False
    """A bound stopped the check, so the claim may well be false."""
    reads_remainder: bool = False
    """It is also about the words "remainder 2" after the equation, which are then a part of the claim."""


class CheckedClaim(NamedTuple):
    """A claim's kind, its span in the text, and its verdict."""

    kind: str
    start: int
    end: int
    verdict: ClaimVerdict


def verified(reason: str) -> ClaimVerdict:
    return ClaimVerdict("VERIFIED", reason)


def refuted(reason: str) -> ClaimVerdict:
    return ClaimVerdict("REFUTED", reason)


def refused(reason: str) -> ClaimVerdict:
    return ClaimVerdict("REFUSED", reason)


def decided(holds: bool, reason: str) -> ClaimVerdict:
    return verified(reason) if holds else refuted(reason)


def size(value: Rational) -> Rational:
    """`abs`, whose result mypy cannot type for a union."""
    return -value if value < 0 else value


def shown(value: Rational) -> str:
    """A value as a reason gives it: whole where it is short, and otherwise cut, with "..." after it."""
    if value < 0:
        return f"-{shown(-value)}"
    whole, rest = divmod(value, 1)
    if whole >= 10**40:
        return "a number of more than 40 digits"
    if not rest:
        return str(whole)
    decimals, cut = divmod(rest * 10**10, 1)
    return f"{whole}.{decimals:010}..." if cut else f"{whole}.{decimals:010}".rstrip("0")
