"""A two-sample test: do the last rows differ in their mean from the rows before them?

The statistic is the linear-kernel MMD, less the terms that pair a unit (a conversation) with itself.
Its null distribution is that of shuffling whole units, taken from its moments.
"""

import copy
import math
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Vector = NDArray[np.float64]

_GREAT_SKEW = 6.0
_BATCH = 8


class Splits:
    """Ways to cut one run of rows in two: after each cut come the last `sizes[k]` rows."""

    def __init__(self, units: NDArray[np.intp], sizes: NDArray[np.intp]) -> None:
        """`units` numbers each row's unit from 0, in the order in which the units first appear."""
        count, turns = len(units), np.bincount(units)
        self.sizes, self.share = sizes, sizes / count
        self._after = (np.arange(count) >= count - sizes[:, None]).astype(np.float32)
        self.contrast = (self._after - self.share[:, None]).astype(np.float32)
        """For each cut, each row's weight in the gap between the two sides."""
        self.settled = int(units[: count - sizes.max()].max()) + 1
        """So many units began before every cut."""
        # A long conversation is weighted down, so that it cannot drown the others.
        self.weights = (turns**-0.25).astype(np.float32)[units]
        order = np.argsort(units, kind="stable")
        self.pairs: list[tuple[NDArray[np.intp], NDArray[np.intp]]] = []
        """The rows that share a unit: those that are one turn apart, two turns, and so on."""
        for apart in range(1, turns.max()):
            same = units[order[apart:]] == units[order[:-apart]]
            self.pairs.append((order[:-apart][same], order[apart:][same]))
        self._units, self._rounds = (
            units,
            [order[(np.cumsum(turns) - turns)[turns > n] + n] for n in range(turns.max())],
        )

    def matched(self, matches: Matrix) -> Self:
        """The same cuts, in which a row counts only as far as its matches lie on the other side."""
        twin = copy.copy(self)
        twin.contrast = self._after - self._after @ matches.T
        return twin

    def by_unit(self, rows: Matrix) -> Matrix:
        """Each unit's sum."""
        if not self.pairs:
            return rows
        sums = rows[self._rounds[0]]
        for picked in self._rounds[1:]:
            sums[self._units[picked]] += rows[picked]
        return sums


class MeanTest:
    """The test of one view at every cut. The columns of `rows` have a mean of zero."""

    def __init__(self, splits: Splits, rows: Matrix) -> None:
        if splits.pairs:
            rows = splits.weights[:, None] * (rows - splits.weights @ rows / splits.weights.sum())
        self._splits, self._rows, self._sums = splits, rows, (sums := splits.by_unit(rows))
        self.evidence: Vector = np.zeros(len(splits.sizes))
        """For each cut, -ln of the p-value. It is quick to find, and may overstate a far tail: see `checked`."""
        norms, scatter = np.vecdot(sums, sums).astype(np.float64), _scatter(sums)
        if (square := float(np.vdot(scatter, scatter))) < 1e-6:
            return
        # The last term is for a trait that one event alone shows: centring pairs that event with itself.
        self._variance = 2 * (square - norms @ norms) + 0.5 * norms.max() ** 2
        contrast, self._spread = splits.contrast, splits.share * (1 - splits.share)
        own = np.square(contrast) @ np.vecdot(rows, rows)
        for one, other in splits.pairs:
            own += 2 * (contrast[:, one] * contrast[:, other]) @ np.vecdot(rows[one], rows[other])
        excess = (np.square(contrast @ rows).sum(axis=1) - own) / self._spread - norms.mean()
        # Neighbours that resemble each other (a burst from one user) widen every gap by this factor.
        dispersion = _dispersion(sums[: splits.settled], square / norms.sum() ** 2)
        self._excess = (excess - (dispersion - 1) * norms.sum()) / dispersion
        # The gamma variable is matched on kurtosis. Its skewness would understate a far tail that one
        # strong direction (mostly length) drives.
        self._skew = math.sqrt(8) * float(np.linalg.norm(scatter @ scatter.T)) / square
        self.evidence = gamma_tail(self._excess / math.sqrt(self._variance), np.full(len(excess), self._skew))

    def rose(self, cut: int) -> bool:
        """Whether the first column's mean is higher after this cut."""
        return bool(self._splits.contrast[cut] @ self._rows[:, 0] > 0)

    def checked(self, cut: int) -> float:
        """The evidence at one cut, allowing for what shuffling whole units leaves out.

        A window holds parts of conversations, and may vary more than the rows before it. So the variance is also
        taken from the units as this cut weighs them, less the gap itself, and the greater of the two counts.
        """
        if not self.evidence[cut]:
            return 0.0
        contrast, share, spread = self._splits.contrast[cut], self._splits.share[cut], self._spread[cut]
        gap = contrast * self._splits.weights
        level = self._rows - np.outer(gap, gap @ self._rows / (gap @ gap + 1e-6))
        sums = self._splits.by_unit(contrast[:, None] * level)
        norms, scatter = np.vecdot(sums, sums).astype(np.float64), _scatter(sums)
        variance = max(self._variance, 2 * (float(np.vdot(scatter, scatter)) - norms @ norms) / spread**2)
        # Rare traits add skew to a short window, which a few events that share one can fill.
        skew = self._skew + 4 * (1 - 2 * share) ** 2 / spread * self._cubes / self._variance**1.5
        return float(gamma_tail(self._excess[cut : cut + 1] / math.sqrt(variance), np.array([skew]))[0])

    @cached_property
    def _cubes(self) -> float:
        kernel = self._sums @ self._sums.T
        np.fill_diagonal(kernel, 0)
        return max(0.0, float(np.vdot(np.square(kernel), kernel)))


def _scatter(rows: Matrix) -> Matrix:
    """The smaller of the two products, which have the same eigenvalues."""
    return rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T


def _dispersion(rows: Matrix, concentration: float) -> float:
    """How much more sums of neighbouring rows vary than they would by chance. 1 unless that is clear."""
    batches = len(rows) // _BATCH
    if batches < 4:
        return 1.0
    rows = rows[: batches * _BATCH]
    sums = rows.reshape(batches, _BATCH, -1).sum(axis=1)
    centre = float(np.square(sums.sum(axis=0)).sum()) / len(rows)
    total = float(np.vdot(rows, rows)) - centre
    if total < 1e-6:
        return 1.0
    ratio = (float(np.vdot(sums, sums)) - _BATCH * centre) / total * batches / (batches - 1)
    return max(1.0, ratio - 1.5 * math.sqrt(2 * concentration / batches))


def gamma_tail(z: Vector, skew: Vector) -> Vector:
    """-ln P(Z > z) for a gamma variable of unit variance, by Wilson and Hilferty's cube root."""
    skew = np.maximum(skew, 0.05)
    normal = 6 / skew * (np.cbrt(np.maximum(1 + skew * z / 2, 0)) - 1) + skew / 6
    evidence = np.array([_normal_tail(value) for value in normal.tolist()])
    # The cube root fails for a great skew. There the tail is close to the shape times an exponential integral.
    shape = 4 / skew**2
    x = np.maximum(shape + 2 * z / skew, 1e-3)
    steep = np.maximum(x - np.log(shape * np.log1p(1 / x)), 0)
    return np.where(skew > _GREAT_SKEW, steep, evidence)


def _normal_tail(z: float) -> float:
    if z > 30:
        return z * z / 2 + math.log(z * math.sqrt(2 * math.pi))
    return -math.log(math.erfc(z / math.sqrt(2)) / 2)
