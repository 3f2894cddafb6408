"""What a check hands back, and the bounds that every check works under."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

ClaimStatus = Literal["VERIFIED", "REFUTED", "REFUSED"]
Rational = int | Fraction

MAX_CLAIMS = 2_000
MAX_DIGITS = 4_096
MAX_BITS = 13_607  # as many as MAX_DIGITS digits need
MAX_TERMS = 256
MAX_NESTING = 40
MAX_STEPS = 500_000
"""For one text. A step is about a microsecond of work, but it is counted, so a text has one result on any machine."""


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


class ClaimTooLargeError(Exception):
    """This claim is past a bound. Refuse it, and go on to the next."""

    @property
    def verdict(self) -> ClaimVerdict:
        return ClaimVerdict("REFUSED", str(self), bounded=True)


class UnreadableError(Exception):
    """This is no arithmetic with one plain value. Refuse the claim."""

    @property
    def verdict(self) -> ClaimVerdict:
        return refused(str(self))


class OutOfStepsError(Exception):
    """The text has had its share of work. Stop."""


@dataclass(slots=True)
class WorkLimit:
    """The steps of work that are left for one text. Spending more raises OutOfStepsError."""

    steps: int = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfStepsError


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
