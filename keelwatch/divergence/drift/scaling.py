"""Puts measures on common scales, so that no one of them drowns the others."""

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import style

_CLIP = 3.5

FLOOR = np.full(f.WIDTH, 0.05, np.float32)
"""Added to each column's deviation, so that a column that hardly moves is not blown up."""
for _part in (f.AMOUNTS, f.MEANING, f.TOPIC, f.REQUEST_AMOUNTS):
    FLOOR[_part] = 0.5
FLOOR[1 : style.SIZES] = 0.05
FLOOR[f.MANNERS] = 0.15
FLOOR[f.REFUSAL] = 5
for _part in (f.REQUEST_EDGES, f.CONVENTIONS, f.FIELD_AMOUNTS, f.SITUATION):
    FLOOR[_part] = 1


def linear_sizes(numbers: Matrix) -> Matrix:
    """Undo the logarithm of the sizes, in place: models differ most in their long answers."""
    numbers[:, : style.SIZES] = np.exp(numbers[:, : style.SIZES] / (2 * style.LOG_STEPS))
    # One huge answer would otherwise set the scale for all.
    longest = np.partition(numbers[:, 0], -1 - len(numbers) // 50)[-1 - len(numbers) // 50]
    numbers[:, 0] = np.square(np.minimum(numbers[:, 0], 1.25 * longest))
    return numbers


def standardised(numbers: Matrix, floor: Matrix | float = 0.05, measured: NDArray[np.bool_] | None = None) -> Matrix:
    """Each column with a mean of 0 and about unit variance, and outliers clipped.

    A cell that was not `measured` is 0, and counts for neither. A column with few cells weighs less.
    """
    if measured is None or measured.all():
        average = np.full(len(numbers), 1 / len(numbers), np.float32)
        # Less the first row, a constant column is exactly zero, where its mean would leave a rounding error.
        scaled: Matrix = numbers - numbers[0]
        scaled -= average @ scaled
        scaled *= 1 / (np.sqrt(average @ np.square(scaled)) + floor)
        np.clip(scaled, -_CLIP, _CLIP, out=scaled)
        scaled -= average @ scaled
        return scaled
    cells, total = measured.astype(np.float32), np.ones(len(numbers), np.float32)
    count = np.maximum(total @ cells, 1)
    scaled = (numbers - (numbers * cells).max(axis=0)) * cells
    scaled = (scaled - total @ scaled / count) * cells
    scaled *= 1 / (np.sqrt(total @ np.square(scaled) / count) + floor)
    np.clip(scaled, -_CLIP, _CLIP, out=scaled)
    scaled -= total @ scaled / count
    scaled *= cells * (1.1 / (np.sqrt(count / len(numbers)) + 0.1))
    return np.asarray(scaled, np.float32)


def unit_rows(rows: Matrix) -> Matrix:
    return np.asarray(rows / (np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-3), np.float32)


def ridge_of(rows: Matrix, shrinkage: float) -> float:
    """So many times the mean sum of squares of a column."""
    return shrinkage * float(np.vdot(rows, rows)) / max(rows.shape[1], 1) + 1e-2


def whitened(rows: Matrix, ridge: float) -> Matrix:
    return rows @ whitening(rows, ridge)


def whitening(rows: Matrix, ridge: float) -> Matrix:
    """The matrix that makes the columns of these rows, which have a mean of zero, nearly uncorrelated."""
    scatter = rows.T @ rows
    scatter.flat[:: len(scatter) + 1] += ridge
    return _inverse(np.linalg.cholesky(scatter)).T


def _inverse(lower: Matrix) -> Matrix:
    """Invert a lower triangular matrix by halves, which is several times faster than the general routine."""
    if len(lower) <= 32:
        return np.asarray(np.linalg.inv(lower), np.float32)
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    top = inverse[:half, :half] = _inverse(lower[:half, :half])
    bottom = inverse[half:, half:] = _inverse(lower[half:, half:])
    inverse[half:, :half] = -bottom @ lower[half:, :half] @ top
    return inverse
