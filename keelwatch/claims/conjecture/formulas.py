"""Closed forms in n, as trees: evaluated exactly, and written out."""

from collections.abc import Iterator
from fractions import Fraction
from math import factorial
from typing import NamedTuple

from keelwatch.claims.generators.notation import bracketed

_MAX_BITS = 2**17
_MAX_FACTORIAL = 10_000


class Formula(NamedTuple):
    """An expression in n, as a tree. `head` is n, a whole number, or one of + - * / ^ ! with its operands."""

    head: str | int
    operands: tuple["Formula", ...] = ()

    def at(self, n: int) -> Fraction:
        """ArithmeticError where there is no rational value, or it is too long."""
        match self.head, [operand.at(n) for operand in self.operands]:
            case int(number), []:
                return Fraction(number)
            case "n", []:
                return Fraction(n)
            case "+", [a, b]:
                return a + b
            case "-", [a, b]:
                return a - b
            case "*", [a, b]:
                return a * b
            case "/", [a, b]:
                return a / b
            case "^", [a, b] if b.denominator == 1 and (a or b) and _length(a) * abs(b) <= _MAX_BITS:
                return a**b.numerator
            case "!", [a] if a.denominator == 1 and 0 <= a <= _MAX_FACTORIAL:
                return Fraction(factorial(a.numerator))
        raise ArithmeticError

    @property
    def leaves(self) -> int:
        return sum(operand.leaves for operand in self.operands) or 1

    def addends(self) -> tuple["Formula", ...]:
        """The parts of a sum or a difference, without their signs."""
        if self.head not in ("+", "-"):
            return (self,)
        return tuple(dict.fromkeys(part for operand in self.operands for part in operand.addends()))

    def prunings(self) -> Iterator["Formula"]:
        """Smaller formulas, each with one part put in the place of a larger one."""
        if self.operands:
            yield from (*self.operands, N, *map(Formula, range(1, 10)))
        for place, operand in enumerate(self.operands):
            for pruned in operand.prunings():
                yield Formula(self.head, (*self.operands[:place], pruned, *self.operands[place + 1 :]))

    def __str__(self) -> str:
        match self.head, list(map(str, self.operands)):
            case "+", [a, b]:
                return f"{a} + {bracketed(b, '-')}"
            case "-", [a, b]:
                return f"{a} - {bracketed(b, ' -')}"
            case "*" | "/", [a, b]:
                return f"{bracketed(a, ' ')}{self.head}{bracketed(b, ' */-')}"
            case "^", [a, b]:
                return f"{bracketed(a, ' */-^!')}^{bracketed(b, ' */-^!')}"
            case "!", [a]:
                return f"{bracketed(a, ' */-^!')}!"
        return str(self.head)


N = Formula("n")


def formula(head: str, *operands: Formula | int) -> Formula:
    return Formula(head, tuple(Formula(each) if isinstance(each, int) else each for each in operands))


def _length(number: Fraction) -> int:
    return max(abs(number.numerator), number.denominator).bit_length()
