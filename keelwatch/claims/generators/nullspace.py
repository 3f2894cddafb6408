"""Finds the one linear relation among the columns of a table.

The work is done modulo a prime, so it does not grow with the size of the numbers. What comes out is a proposal, which
the caller checks in exact arithmetic.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import zip_longest
from math import isqrt, lcm

from keelwatch.claims.claim import Rational

# Far from any power of a small number, which terms often are.
PRIME = 314_159_265_358_979_300_000_000_000_000_000_000_021
_LARGEST = isqrt(PRIME // 2)

Residues = Sequence[int]
# Rows in echelon form, each with the column of its pivot.
Basis = list[tuple[int, Residues]]


def residue(number: Rational) -> int:
    if number.denominator % PRIME == 0:
        return 0
    return number.numerator * pow(number.denominator, -1, PRIME) % PRIME


def independent(rows: Iterable[Residues]) -> bool:
    basis: Basis = []
    return all(_add(basis, row) for row in rows)


def relation(rows: Iterable[Residues], width: int) -> tuple[list[int], int] | None:
    """Coprime weights that make the first rows sum to zero, and how many rows it took to leave no other choice.

    The first that is not zero is positive. None unless the row after those sums to zero too.
    """
    basis: Basis = []
    for used, row in enumerate(rows):
        if len(basis) == width - 1:
            weights = None if _add(basis, row) else _solve(basis, width)
            return (weights, used) if weights else None
        _add(basis, row)
    return None


def _add(basis: Basis, row: Residues) -> bool:
    """Adds a row, unless it is a combination of those that are there."""
    for pivot, other in basis:
        if factor := row[pivot]:
            scale = other[pivot]
            row = [(x * scale - y * factor) % PRIME for x, y in zip(row, other, strict=True)]
    for column, x in enumerate(row):
        if x:
            basis.append((column, row))
            return True
    return False


def _solve(basis: Basis, width: int) -> list[int] | None:
    solution = [1] * width
    for pivot, _ in basis:
        solution[pivot] = 0
    for pivot, row in reversed(basis):
        total = sum(x * y for x, y in zip(row, solution, strict=True))
        solution[pivot] = -total * pow(row[pivot], -1, PRIME) % PRIME
    fractions = [_fraction(x) for x in solution]
    scale = lcm(*(fraction.denominator for fraction in fractions))
    sign = 1 if next(filter(None, fractions)) > 0 else -1
    return [int(fraction * scale * sign) for fraction in fractions] if scale <= _LARGEST else None


def _fraction(x: int) -> Fraction:
    """The fraction with a small numerator that has this residue, by Euclid's algorithm stopped halfway."""
    before, now = (PRIME, 0), (x, 1)
    while now[0] > _LARGEST:
        times = before[0] // now[0]
        before, now = now, (before[0] - times * now[0], before[1] - times * now[1])
    return Fraction(*now)


def shortest_recurrence(residues: Sequence[int]) -> list[int] | None:
    """The weights of the shortest linear recurrence, by Berlekamp and Massey. None if the terms do not bear it out."""
    weights, spare = [1], [1]
    length, spare_error = 0, 1
    for n in range(len(residues)):
        spare = [0, *spare]
        error = sum(w * residues[n - lag] for lag, w in enumerate(weights[: n + 1])) % PRIME
        if error:
            scale = error * pow(spare_error, -1, PRIME)
            mended = [(w - scale * s) % PRIME for w, s in zip_longest(weights, spare, fillvalue=0)]
            if 2 * length <= n:
                length, spare, spare_error = n + 1 - length, weights, error
            weights = mended
    while not weights[-1]:
        weights.pop()
    return weights if 3 * length <= len(residues) else None
