"""The permutation test under every check: if nothing changed, each pair's sides could have been the other way round.

A check works out its statistic for each of the same 16,384 ways to flip the pairs. The first flips none. Since all
share the flips, the smallest of their p-values can be tested as well, which holds one error rate across them all.
"""

import functools
import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.018
"""How often, at most, a candidate that is no different is called changed."""

Numbers = NDArray[np.floating]

_BITS = 14
_MOST_GROUPS = 256


class SignFlips:
    """The flips of one set of pairs. The pairs of a unit flip together, and count for little more than one.

    Beyond 256 units, several flip together. That costs little power, and keeps the work linear.
    """

    def __init__(self, units: Sequence[int], requests: Sequence[Hashable]) -> None:
        """For each pair, the number of its unit, from 0 on, and what names its request."""
        self.units = max(units) + 1
        self._unit = np.array(units)
        repeats = Counter(requests)
        turns = Counter(unit for unit, _ in set(zip(units, requests, strict=True)))
        self._weight = np.array([turns[u] ** -0.5 / repeats[r] for u, r in zip(units, requests, strict=True)])
        self.signs = np.ascontiguousarray(_signs()[:, : self.units])
        """1 or -1, with a row for each flip and a column for each group of units."""

    def by_unit(self, values: Sequence[float] | Numbers) -> Numbers:
        """Each unit's weighted sum of its pairs' values."""
        return np.asarray(np.bincount(self._unit, self._weight * values, self.units), float).round(9)

    def by_group(self, table: NDArray[np.int8], pairs: Sequence[int]) -> Numbers:
        """Each group's weighted sum of the rows of a table, which has one for each of these pairs."""
        sums = np.zeros((self.signs.shape[1], table.shape[1]), np.float32)
        for pair, row in zip(pairs, table, strict=True):
            sums[self._unit[pair] % _MOST_GROUPS] += np.float32(self._weight[pair]) * row
        return sums

    def totals(self, of_units: Numbers) -> Numbers:
        """For each flip, the sum of the units' values."""
        return np.asarray(self.signs @ np.bincount(np.arange(self.units) % _MOST_GROUPS, of_units))


@dataclass(frozen=True, eq=False)
class FlipTest:
    """One statistic's p-value under each flip, with its claim on the error rate."""

    p_values: Numbers
    weight: float
    must_count: bool = False
    """A few pairs that all differ the same way are to be enough, whatever that leaves for the other tests."""


def p_values(statistic: Numbers) -> Numbers:
    """For each flip, the share of flips whose statistic is as large. Ties count against a change."""
    ordered = np.sort(statistic)
    rounding = 1e-5 * (ordered[-1] - ordered[0]) + 1e-6 * abs(ordered[-1])
    return np.asarray(1 - np.searchsorted(ordered, statistic - rounding) / len(ordered))


def adjusted(tests: Sequence[FlipTest]) -> list[float]:
    """Each test's p-value, allowing for all the others: how many flips make any test as extreme as this one is."""
    scaled = np.array([test.p_values / share for test, share in zip(tests, _shares(tests), strict=True)])
    best = scaled.min(axis=0)
    return [float((best <= observed).mean()) for observed in scaled[:, 0]]


def _shares(tests: Sequence[FlipTest]) -> list[float]:
    """Divides `LEVEL` among the tests, by nothing that a flip changes.

    Six pairs that differ cannot give a p-value under 1/64, which is more than any test's share by weight. So a test
    that must count is first given the least that it can use, in order, for as long as there is any left.
    """
    total, left = sum(test.weight for test in tests), LEVEL
    shares = [0.0] * len(tests)
    for n, test in enumerate(tests):
        if test.must_count and LEVEL * test.weight / total < (least := float(test.p_values.min())) < left:
            shares[n], left = least, left - least
    return [share + left * test.weight / total for share, test in zip(shares, tests, strict=True)]


@functools.cache
def _signs() -> NDArray[np.float32]:
    """The flips form a group, so the test is exact. They hold every way to flip the first 14 units.

    They come from a hash, as numpy does not promise to keep a seed's stream between versions.
    """
    drawn = np.frombuffer(hashlib.shake_128(b"flips").digest(4 * _MOST_GROUPS), "<u2") % 2**_BITS
    masks = list(dict.fromkeys([*(1 << bit for bit in range(_BITS)), *filter(None, drawn.tolist())]))[:_MOST_GROUPS]
    odd = np.bitwise_count(np.arange(2**_BITS, dtype=np.uint16)[:, None] & np.array(masks, np.uint16)) & 1
    return np.asarray(1 - 2 * odd.astype(np.float32))
