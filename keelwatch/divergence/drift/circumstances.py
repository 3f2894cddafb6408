"""What each answer was a reply to: its request and its situation. It lets the drift test compare like with like."""

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.scaling import FLOOR, ridge_of, standardised, unit_rows, whitened
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features.situation import Position

_SHAPE = slice(f.REQUEST_AMOUNTS.start, f.REQUEST_HABITS.stop)
# Each beside the request's subject, which weighs 1.
_SHAPE_WEIGHT, _EDGES_WEIGHT, _AMOUNTS_WEIGHT = 0.7, 0.6, 0.4
_SHRINKAGE = 1.5
_LIKENESS_STEP = 0.08
"""A request that is less alike by this cosine counts e times less as a match."""
_UNLIKE = -2  # Below any cosine.
_LONELIEST = 0.1
"""An event is far from all others if its nearest is further than that of all but this share of events."""


class Circumstances:
    """The requests and situations of a run of events."""

    def __init__(self, numbers: Matrix) -> None:
        subject = unit_rows(standardised(f.subjects(numbers), float(FLOOR[f.TOPIC.start])))
        shape, edges = (unit_rows(standardised(numbers[:, part], FLOOR[part])) for part in (_SHAPE, f.REQUEST_EDGES))
        self._requests = np.hstack([subject, _SHAPE_WEIGHT * shape, _EDGES_WEIGHT * edges])
        self._requests -= self._requests.mean(axis=0)
        self._ridge = ridge_of(self._requests, _SHRINKAGE)
        self.requests = whitened(self._requests, self._ridge)
        """What is tested for a traffic shift. Situations are left out, since the agent brings them about."""
        position, amounts = numbers[:, f.POSITION], numbers[:, [f.DEPTH, f.RESULT_SIZE]]
        self._situations = np.zeros(len(numbers), np.intp)
        # Rows whose situation is not known could be of any, so then none are told apart.
        self._are_known = bool((position != Position.UNKNOWN).all() and (position != Position.OPENING).any())
        if self._are_known:
            self._situations = np.unique(position * 256 + numbers[:, f.LAST_TOOLS], return_inverse=True)[1]
            self._amounts = _AMOUNTS_WEIGHT * standardised(amounts, float(FLOOR[f.DEPTH]))

    def unexplained(self, answers: Matrix) -> Matrix:
        """What is left of the answers after a ridge regression on the requests, within each situation."""
        if not self._are_known:
            return answers - self.requests @ (self.requests.T @ answers)
        causes, left = np.hstack([self._requests, self._amounts]), self.centred(answers)
        causes = self.centred(causes)
        for situation in np.flatnonzero(np.bincount(self._situations) > 1):
            own = np.flatnonzero(self._situations == situation)
            left[own] = _residuals(causes[own], left[own], self._ridge * (len(own) / len(left)) ** 0.5)
        return left

    def centred(self, rows: Matrix) -> Matrix:
        """Each row less the mean of its situation's."""
        members = (np.arange(self._situations.max() + 1)[:, None] == self._situations).astype(np.float32)
        return np.asarray(rows - (members @ rows / members.sum(axis=1, keepdims=True))[self._situations], np.float32)

    def matches(self, units: NDArray[np.intp]) -> Matrix:
        """For each event, weights that sum to 1 on those of other units with the most similar circumstances.

        An event that is far from all others is its own match, and so counts for nothing.
        """
        directions = unit_rows(self._requests)
        likeness = directions @ directions.T
        if self._are_known:
            likeness[self._situations[:, None] != self._situations] = _UNLIKE
        if units.max() + 1 < len(units):
            likeness[units[:, None] == units] = _UNLIKE
        np.fill_diagonal(likeness, _UNLIKE)
        np.fill_diagonal(likeness, max(float(np.quantile(likeness.max(axis=1), _LONELIEST)), -1))
        # In place, since the matrix is large.
        likeness -= likeness.max(axis=1, keepdims=True)
        likeness *= 1 / _LIKENESS_STEP
        weights: Matrix = np.exp(likeness, out=likeness)
        weights *= 1 / weights.sum(axis=1, keepdims=True)
        return weights


def _residuals(causes: Matrix, effects: Matrix, ridge: float) -> Matrix:
    """Both ways give the same. Each solves the smaller system."""
    if len(causes) > causes.shape[1]:
        basis = whitened(causes, ridge)
        return effects - basis @ (basis.T @ effects)
    kernel = causes @ causes.T + ridge * np.eye(len(causes), dtype=np.float32)
    return np.asarray(ridge * np.linalg.inv(kernel) @ effects, np.float32)
