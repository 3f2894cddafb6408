"""A two-sample test: do the last rows differ in their mean from the rows before them?

The statistic is the linear-kernel MMD, less the terms that pair a unit (a conversation) with itself.
Its null distribution is that of shuffling whole units, taken from its moments.
"""

import math

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Vector = NDArray[np.float64]

# The cheap moments understate the tail, so evidence above this is worked out again with the full ones.
_REFINE_ABOVE = 6.0
_GREAT_SKEW = 6.0
_BATCH = 8


class Splits:
    """Ways to cut one run of rows in two: after each cut come the last `sizes[k]` rows."""

    def __init__(self, units: NDArray[np.intp], sizes: NDArray[np.intp]) -> None:
        """`units` numbers each row's unit from 0, in the order in which the units first appear."""
        count = len(units)
        self._share = sizes / count
        self._after = (np.arange(count) >= count - sizes[:, None]).astype(np.float32)
        self._contrast = (self._after - self._share[:, None]).astype(np.float32)
        self._units = units
        self._turns = np.bincount(units)
        self._settled = int(units[: count - sizes.max()].max()) + 1
        # Groups of rows in which no unit comes twice: each unit's last turn, its last but one, and so on.
        self._rounds: list[NDArray[np.intp]] = []
        if len(self._turns) < count:
            order = np.argsort(units, kind="stable")
            ends = np.cumsum(self._turns) - 1
            self._rounds = [order[ends[self._turns > n] - n] for n in range(self._turns.max())]

    def rose(self, column: Matrix) -> NDArray[np.bool_]:
        """For each cut, whether the column's mean is higher after it."""
        return np.asarray((self._contrast @ column).ravel() > 0)

    def evidence(self, rows: Matrix) -> Vector:
        """For each cut, -ln of the p-value. The columns of `rows` have a mean of zero."""
        share = self._share
        rows, sums, own = self._by_unit(rows)
        norms = np.vecdot(sums, sums).astype(np.float64)
        scatter = sums.T @ sums if sums.shape[1] < len(sums) else sums @ sums.T
        square = float(np.vdot(scatter, scatter))
        # The last term is for a trait that one event alone shows: centring pairs that event with itself.
        variance = 2 * (square - norms @ norms) + 0.5 * norms.max() ** 2
        if square < 1e-6:
            return np.zeros(len(share))

        spread = share * (1 - share)
        gap = np.square(self._contrast @ rows).sum(axis=1)
        excess = (gap - own) / spread - norms.sum() / len(sums)
        # Neighbours that resemble each other (a burst from one user) widen every gap by this factor.
        dispersion = _dispersion(sums[: self._settled], square / norms.sum() ** 2)
        z = (excess - (dispersion - 1) * norms.sum()) / (dispersion * math.sqrt(variance))
        squared = scatter @ scatter.T
        # The gamma variable is matched on kurtosis. Its skewness would understate a far tail that one
        # strong direction (mostly length) drives.
        skew = math.sqrt(8 * float(np.vdot(squared, squared))) / square
        evidence = gamma_tail(z, np.full(len(z), skew))
        if evidence.max() > _REFINE_ABOVE:
            # Rare traits add skew to a short window, which a few events that share one can fill.
            kernel = sums @ sums.T
            np.fill_diagonal(kernel, 0)
            lopsided = (1 - 2 * share) ** 2 / spread * max(0, float(np.vdot(np.square(kernel), kernel)))
            evidence = gamma_tail(z, skew + 4 * lopsided / variance**1.5)
        return evidence

    def _by_unit(self, rows: Matrix) -> tuple[Matrix, Matrix, Vector]:
        """The rows as weighted, each unit's sum, and for each cut the terms that pair a unit with itself."""
        if not self._rounds:
            return rows, rows, np.square(self._contrast) @ np.vecdot(rows, rows)
        # A long conversation is weighted down, so that it cannot drown the others.
        weights = (self._turns**-0.25).astype(np.float32)[self._units]
        rows = weights[:, None] * (rows - weights @ rows / weights.sum())
        sums = np.zeros((len(self._turns), rows.shape[1]), np.float32)
        with_later = np.empty(len(rows))
        for picked in self._rounds:
            turns, later = rows[picked], sums[self._units[picked]]
            with_later[picked] = np.vecdot(turns, turns + 2 * later)
            sums[self._units[picked]] = later + turns
        with_unit = np.vecdot(rows, sums[self._units])
        share = self._share
        own = self._after @ with_later - 2 * share * (self._after @ with_unit) + share**2 * with_unit.sum()
        return rows, sums, own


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
