"""Evaluates an expression in rational numbers. No float is ever made, and no result passes MAX_DIGITS."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from keelwatch.claims.bounds import MAX_BITS, MAX_DIGITS, ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import Rational, size
from keelwatch.claims.expressions import Node
from keelwatch.claims.tokens import Token
from keelwatch.claims.vocabulary import SCALES

_ROOT_DECIMALS = 60
_MAX_ROOT = 12
_LOOKS_ROUNDED = re.compile(r"\.\d*(?:33|6[67])$|^3\.14$|\.\d{3,}$(?<!0)")
_THIRDS = (33, 66, 67)
_SWAPPABLE = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Interval(NamedTuple):
    """The bounds of a value. They differ only for an irrational root, or for an operand taken as rounded."""

    low: Rational
    high: Rational

    @property
    def is_exact(self) -> bool:
        return self.low == self.high

    def meets(self, other: "Interval") -> bool:
        return self.low <= other.high and other.low <= self.high

    def integer(self) -> int:
        if not self.is_exact or self.low.denominator != 1:
            raise UnreadableError("it is defined only for whole numbers")
        return self.low.numerator


@dataclass(frozen=True, slots=True)
class Interpretation:
    """One way to take what was written. The default is the literal one."""

    percent_is_label: bool = False
    scale_is_label: bool = False
    percent_is_markup: bool = False
    """80 + 10% is 88."""
    decimal_comma: bool = False
    rounded: Literal["none", "likely", "all"] = "none"
    """Which decimal operands stand for a longer number."""
    variable: int = 0
    values: Mapping[int, Rational] | None = None
    """What some numbers stand for, each by where it starts in the text."""
    markups: frozenset[int] = frozenset()
    """Where the numbers start that are a share of the amount before them, though they have no percent sign."""


LITERAL = Interpretation()


def point(value: Rational) -> Interval:
    return Interval(value, value)


def evaluate(node: Node, budget: WorkLimit, reading: Interpretation = LITERAL) -> Interval:
    if node.name == "number":
        budget.spend(2)
        return _number(node.token, reading)
    if node.name == "variable":
        return point(reading.variable)
    if node.name == "mod":
        modulus = evaluate(node.parts[1], budget, reading).integer()
        return point(residue(node.parts[0], modulus, budget, reading))
    if node.name == "...":
        digits = node.parts[0].token
        return Interval(digits.value, digits.value + Fraction(10) ** -(digits.decimals or 0))
    if node.name == "%" and reading.rounded != "none" and (percent := node.parts[0]).token.decimals == 0:
        points = percent.token.value
        if percent.name == "number" and (reading.rounded == "all" or points in _THIRDS):
            return Interval(Fraction(2 * points - 1, 200), Fraction(points + 1, 100))
    values = [evaluate(part, budget, reading) for part in node.parts]
    if not node.joints:
        return _counted(_applied(node.name, values, budget, reading), budget)
    result = values[0]
    for joint, part, value in zip(node.joints, node.parts[1:], values[1:], strict=True):
        is_markup = (reading.percent_is_markup and part.name == "%") or part.token.start in reading.markups
        if is_markup and joint in "+-":
            value = _combined("*", result, value)
        result = _counted(_combined(joint, result, value), budget)
    return result


def residue(node: Node, modulus: int, budget: WorkLimit, reading: Interpretation = LITERAL) -> int:
    """A power is reduced as it is raised, so its exponent may be far past what `evaluate` takes."""
    if modulus <= 0:
        raise UnreadableError("the modulus is not positive")
    if node.name != "^":
        return evaluate(node, budget, reading).integer() % modulus
    base, exponent = (evaluate(part, budget, reading).integer() for part in node.parts)
    if exponent < 0 and math.gcd(base, modulus) != 1:
        raise UnreadableError("it has no inverse")
    budget.spend(power_steps(exponent, modulus))
    return pow(base, exponent, modulus)


def power_steps(exponent: int, modulus: int) -> int:
    return (exponent.bit_length() + 64) * (1 + modulus.bit_length() ** 2 // 25_000) // 8


def _number(token: Token, reading: Interpretation) -> Interval:
    if reading.values and token.text and token.start in reading.values:
        return point(reading.values[token.start])
    if reading.decimal_comma and _SWAPPABLE.fullmatch(token.text):
        return point(token.value * 1000 if "." in token.text else Fraction(token.value, 1000))
    if reading.rounded == "none" or not token.decimals:
        return Interval(token.value, token.value)
    if reading.rounded == "likely" and not _LOOKS_ROUNDED.search(token.text):
        return point(token.value)
    unit = Fraction(10) ** -token.decimals
    return Interval(token.value - unit / 2, token.value + unit)  # it may have been cut, not rounded


def _bits(value: Rational) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _require_size(bits: int) -> None:
    if bits > MAX_BITS:
        raise ClaimTooLargeError(f"a value has more than {MAX_DIGITS:,} digits")


def _counted(value: Interval, budget: WorkLimit) -> Interval:
    bits = _bits(value.low)
    _require_size(bits)
    steps = (3 if isinstance(value.low, int) else 8) + bits * bits // 100_000
    budget.spend(steps if value.low is value.high else 6 * steps)
    return value


def _combined(joint: str, left: Interval, right: Interval) -> Interval:
    if joint in "/%" and right.low <= 0 <= right.high:
        raise UnreadableError("it divides by zero")
    if joint == "%":
        if left.low < 0 or right.low < 0:
            raise UnreadableError("ambiguous: languages differ on the remainder of a negative number")
        return point(left.integer() % right.integer())
    if left.is_exact and right.is_exact:
        return point(_operated(joint, left.low, right.low))
    corners = [_operated(joint, a, b) for a in left for b in right]
    return Interval(min(corners), max(corners))


def _operated(joint: str, a: Rational, b: Rational) -> Rational:
    return a + b if joint == "+" else a - b if joint == "-" else a * b if joint == "*" else Fraction(a, b)


def _applied(name: str, values: list[Interval], budget: WorkLimit, reading: Interpretation) -> Interval:
    first = values[0]
    match name:
        case "mixed":
            return first
        case "negative":
            return _combined("-", point(0), first)
        case "%":
            return first if reading.percent_is_label else _combined("/", first, point(100))
        case _ if name in SCALES:
            return first if reading.scale_is_label else _combined("*", first, point(SCALES[name]))
        case "^":
            return _power(first, values[1], budget)
        case "sqrt" | "cbrt":
            return _power(first, point(Fraction(1, 2 if name == "sqrt" else 3)), budget)
        case "sum" | "average" | "product":
            for value in values[1:]:
                first = _counted(_combined("*" if name == "product" else "+", first, value), budget)
            return _combined("/", first, point(len(values))) if name == "average" else first
        case "gcd" | "lcm":
            for value in values[1:]:
                both = first.integer(), value.integer()
                budget.spend(_bits(both[0]) * _bits(both[1]) // 100_000)
                first = _counted(point(math.gcd(*both) if name == "gcd" else math.lcm(*both)), budget)
            return first
    return point(_selections(name, first.integer(), values[-1].integer(), budget))


def _selections(name: str, n: int, k: int, budget: WorkLimit) -> int:
    """n!, n choose k, or the arrangements of k among n."""
    if n < 0 or k < 0:
        raise UnreadableError("it is not defined for a negative number")
    if k > n:
        return 0
    k = min(k, n - k) if name == "choose" else k
    # A result has at least an eighth of these bits, or else is small, so this only spares work on what is too large.
    _require_size(k * n.bit_length() // 8)
    budget.spend((k * n.bit_length()) ** 2 // 200_000)
    return math.comb(n, k) if name == "choose" else math.perm(n, k)


def _power(base: Interval, exponent: Interval, budget: WorkLimit) -> Interval:
    times, degree = exponent.low.numerator, exponent.low.denominator
    is_near_zero = base.low <= 0 <= base.high and (times < 0 or not base.is_exact)
    if is_near_zero or not exponent.is_exact or degree > _MAX_ROOT or (degree > 1 and base.low < 0):
        raise UnreadableError("the power has no exact value")
    if base.is_exact and base.low in (-1, 0, 1) and times:
        return point(base.low if times % 2 else size(base.low))
    _require_size((max(_bits(base.low), _bits(base.high)) - 1) * abs(times))
    ends = [end**times if times >= 0 else Fraction(end) ** times for end in {*base}]
    if degree == 1:
        return Interval(min(ends), max(ends))
    roots = [_root(end, degree, budget) for end in ends]
    return Interval(min(root.low for root in roots), max(root.high for root in roots))


def _root(value: Rational, degree: int, budget: WorkLimit) -> Interval:
    below = value.denominator * 10**_ROOT_DECIMALS
    target = value.numerator * below**degree // value.denominator
    root = _integer_root(target, degree, budget)
    budget.spend(20 + target.bit_length() ** 2 // 100_000)
    return Interval(Fraction(root, below), Fraction(root + (root**degree != target), below))


def _integer_root(target: int, degree: int, budget: WorkLimit) -> int:
    root = 1 << -(-target.bit_length() // degree)
    while True:
        budget.spend(2 + target.bit_length() ** 2 // 500_000)
        better: int = ((degree - 1) * root + target // root ** (degree - 1)) // degree
        if better >= root:
            return root
        root = better
