"""Compares an agent's latest events with those before them, allowing for what was asked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.twosample import Matrix, Splits, Vector
from keelwatch.divergence.features import style

LAYOUT = slice(0, f.MANNERS.stop)
ACTIONS = slice(f.CALLS.start, f.TOOLS.stop)
_TOPIC = slice(f.TOPIC.start, f.TOPIC.start + 64)  # The rest helps the score, but here only costs time.
_CLIP = 3.5

# Levels of evidence. Steady requests reach the first by chance.
_CHANCE, _NOTABLE, _CLEAR = 3.0, 7.0, 40.0
# The request explains only part of an answer, so a shift in requests leaks into every view. A view
# loses this much evidence for each unit of the root of the requests' own. Length and wording leak most.
_LEAKS = np.array(
    list({"length": 3.0, "refusal": 1.5, "manner": 2.0, "layout": 1.5, "tools": 2.0, "everything": 4.0}.values())
)
# And this much for each unit of it: between very different requests there is little left to compare.
_LEAK_FAR = 0.03
_FRESH_LEAK = 1.75  # Stands in for that root while a shift is fresh.
# Events of a new kind of request: before the regression can allow for them at all, and before it does so well.
_FEWEST_NEW, _MANY_NEW = 24, 80

# A conversation is one sample. An endless one would be no evidence at all, so it is cut into stretches.
_LONGEST_UNIT = 32
_STRETCH = 8
# Where conversations show in the events but are not named, this many neighbours are taken for one.
_UNNAMED_UNIT = 16

# Added to each column's deviation, so that a column that hardly moves is not blown up.
FLOOR = np.full(f.WIDTH, 0.05, np.float32)
for _part in (f.AMOUNTS, f.MEANING, f.TOPIC, f.REQUEST_AMOUNTS):
    FLOOR[_part] = 0.5
FLOOR[1 : style.SIZES] = 0.05
FLOOR[f.MANNERS] = 0.15
FLOOR[f.REFUSAL] = 5
FLOOR[f.REQUEST_EDGES] = 1


@dataclass(frozen=True)
class Comparison:
    """The evidence, -ln p, that the answers changed (`drift`) and that the requests did (`shift`).

    Each window is the number of latest events that stand out most. `undiscounted` is `drift` before any allowance.
    """

    drift: float
    drift_window: int
    shift: float
    shift_window: int
    undiscounted: float


def compare(rows: bytes, windows: Sequence[int], *, fresh_shift: bool = False) -> Comparison:
    """Test whether the last events of `rows` differ from all before them, for each size of window.

    `fresh_shift` allows less for shifted requests. That finds a change that came with the shift, but would
    end in a false alarm if it were kept up for ever.
    """
    numbers = _comparable(rows)
    units = _units(f.keys(rows))
    settled = len(units) - max(windows)
    if _neighbours_alike(numbers[:settled], f.named(rows)[:settled]):
        units = np.arange(len(units)) // _UNNAMED_UNIT
    splits = Splits(units, np.array(windows))

    asked, answers = _regress(numbers)
    shift = splits.evidence(asked)
    evidence = _evidence(answers, splits)
    drift = _beyond_requests(evidence, shift, np.array(windows), fresh_shift)

    # An agent that is asked for more of what it should refuse is right to refuse more, and its whole style
    # changes when it does. Refusing less is never excused in this way.
    best, refusals = int(drift.argmax()), numbers[:, f.REFUSAL]
    maybe_provoked = shift.max() > _CHANCE or windows[best] < _FEWEST_NEW
    if maybe_provoked and splits.rose(refusals)[best] and splits.evidence(refusals)[best] > _NOTABLE:
        drift = np.minimum(drift, _NOTABLE)
    # Rounded, so that the last bits of a matrix product, which vary by machine, seldom reach a decision.
    return Comparison(
        round(float(drift.max()), 2),
        windows[int(drift.argmax())],
        round(float(shift.max()), 2),
        windows[int(shift.argmax())],
        round(float(evidence.max()), 2),
    )


def locate(rows: bytes, longest: int, *, in_requests: bool) -> int:
    """How many of the last events, at most `longest`, came after a change that has been found."""
    asked, answers = _regress(_comparable(rows))
    # Every turn counts here, so that the change can be placed within a conversation.
    windows = np.arange(3, longest + 1)
    splits = Splits(np.arange(len(asked)), windows)
    evidence = splits.evidence(asked) if in_requests else _evidence(answers, splits).max(axis=0)
    return int(windows[evidence.round(2).argmax()])


def _comparable(rows: bytes) -> Matrix:
    numbers = f.unpack(rows)
    if f.lacks_topic(numbers):
        numbers[:, f.TOPIC] = f.NO_TOPIC
    return standardise(linear_sizes(numbers))


def _regress(numbers: Matrix) -> tuple[Matrix, Matrix]:
    """The requests, whitened, and the part of the answers that they do not explain."""
    asked = np.hstack(
        [
            _direction(numbers[:, _TOPIC]),
            0.7 * _direction(numbers[:, f.REQUEST_AMOUNTS.start : f.REQUEST_HABITS.stop]),
            0.6 * _direction(numbers[:, f.REQUEST_EDGES]),
        ]
    )
    asked = _whiten(asked - asked.mean(axis=0), shrinkage=1.5)
    # With whitened requests, this product is the ridge regression of the answers on them.
    return asked, numbers[:, f.RESPONSE] - asked @ (asked.T @ numbers[:, f.RESPONSE])


def _evidence(answers: Matrix, splits: Splits) -> Vector:
    """One line for each view, in the order of `_LEAKS`. Small views keep a narrow change from being diluted."""
    views = (
        answers[:, :1],
        answers[:, f.REFUSAL],
        answers[:, f.MANNERS],
        _whiten(answers[:, LAYOUT], shrinkage=1.0),
        answers[:, ACTIONS],
        answers,
    )
    return np.array([splits.evidence(view) for view in views])


def _beyond_requests(evidence: Vector, shift: Vector, windows: NDArray[np.intp], fresh_shift: bool) -> Vector:
    """For each window, the best view's evidence, less what a shift in the requests could account for."""
    if shift.max() > _NOTABLE and windows[shift.argmax()] < _FEWEST_NEW:
        return np.zeros(len(windows))
    excess = max(shift.max() - _CHANCE, 0)
    leak = np.full(len(windows), excess**0.5)
    if fresh_shift:
        # The regression is at its best where it has many events of the new traffic, and few others.
        leak[(windows >= _MANY_NEW) & (shift > max(_CLEAR, 0.8 * shift.max()))] = _FRESH_LEAK
    return np.asarray((evidence - _LEAKS[:, None] * leak - _LEAK_FAR * excess).max(axis=0))


def linear_sizes(numbers: Matrix) -> Matrix:
    """Undo the logarithm of the sizes, in place: models differ most in their long answers."""
    numbers[:, : style.SIZES] = np.exp(numbers[:, : style.SIZES] / (2 * style.LOG_STEPS))
    # One huge answer would otherwise set the scale for all.
    longest = np.partition(numbers[:, 0], -1 - len(numbers) // 50)[-1 - len(numbers) // 50]
    numbers[:, 0] = np.square(np.minimum(numbers[:, 0], 1.25 * longest))
    return numbers


def standardise(numbers: Matrix) -> Matrix:
    """Give each column a mean of 0 and about unit variance, in place, with outliers clipped."""
    average = np.full(len(numbers), 1 / len(numbers), np.float32)
    # Less the first row, a constant column is exactly zero, where its mean would leave a rounding error.
    numbers -= numbers[0].copy()
    numbers -= average @ numbers
    numbers *= 1 / (np.sqrt(average @ np.square(numbers)) + FLOOR[: numbers.shape[1]])
    np.clip(numbers, -_CLIP, _CLIP, out=numbers)
    numbers -= average @ numbers
    return numbers


def _direction(rows: Matrix) -> Matrix:
    return np.asarray(rows / (np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-3), np.float32)


def _whiten(rows: Matrix, *, shrinkage: float) -> Matrix:
    return rows @ whitening(rows, shrinkage=shrinkage)


def whitening(rows: Matrix, *, shrinkage: float) -> Matrix:
    """The matrix that whitens these rows, whose columns have a mean of zero."""
    scatter = rows.T @ rows
    scatter.flat[:: len(scatter) + 1] += shrinkage * np.trace(scatter) / len(scatter) + 1e-2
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


def _units(keys: NDArray[np.uint32]) -> NDArray[np.intp]:
    """Number the independent samples among the rows, in the order in which they first appear."""
    _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(counts) == len(keys):
        return np.arange(len(keys))
    order = np.argsort(group, kind="stable")
    place = np.arange(len(keys))
    turn = place - (np.cumsum(counts) - counts)[group[order]]
    into_unit = np.where(counts[group[order]] > _LONGEST_UNIT, turn % _STRETCH, turn)
    first_row = np.empty(len(keys), np.intp)
    first_row[order] = order[place - into_unit]
    return np.unique(first_row, return_inverse=True)[1]


def _neighbours_alike(numbers: Matrix, named: NDArray[np.bool_]) -> bool:
    """Whether the events that name no conversation resemble the next one, far beyond chance."""
    directions = _direction(numbers - numbers.mean(axis=0))
    directions -= directions.mean(axis=0)
    likeness = np.vecdot(directions[1:], directions[:-1])[~named[1:]]
    return bool(likeness.sum() > 5.5 * np.sqrt(likeness @ likeness) + 0.01)
