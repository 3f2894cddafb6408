"""The ECS score: how unlike its baseline one event is, on a scale that steady traffic calibrates."""

import math
import zlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.pool import BaselineStats
from keelwatch.divergence.drift.twosample import Matrix

Floats = NDArray[np.float32]

# The score at each share of steady events that reach it: 5% reach 0.15, 0.7% 0.30, and 0.05% 0.50.
_SURPRISES = -np.log([1, 0.05, 0.007, 0.0005, 1e-6, 1e-12])
_SCORES = np.array([0, 0.15, 0.30, 0.50, 0.80, 1])
_TAIL = 0.1
_FOLDS = 5
_CAP = 400

_FLOOR = np.full(f.RESPONSE.stop, 0.01, np.float32)
_FLOOR[f.AMOUNTS] = _FLOOR[f.MEANING] = 4
_FLOOR[f.REFUSAL] = 10
_FLOOR[f.EDGES] = 0.3

# A stored fit with another number is made again. Raise it with any change to how one is made.
_FIT_FORMAT = 1
_STORED_FLOAT, _CHECK_BYTES = np.dtype("<f4"), 4


class _Calibration(NamedTuple):
    """What a model learns beyond each measure's mean and variance."""

    novelty_mean: float
    novelty_scale: float
    compliance_scale: float


class EcsScorer:
    """Scores events against one baseline: a response's novelty, plus the surprise that the agent complied."""

    def __init__(self, rows: bytes, stored: bytes = b"") -> None:
        """`stored` is an earlier `fit`. If it is of these rows, it saves the milliseconds that fitting takes."""
        of_rows = zlib.crc32(rows, _FIT_FORMAT)
        if not stored or _checked(stored[_CHECK_BYTES:], of_rows) != stored:
            stored = _checked(_fitted(rows).tobytes(), of_rows)
        self.fit = stored
        values = np.frombuffer(stored, _STORED_FLOAT, offset=_CHECK_BYTES)
        model, (pair_deviation,), self._held_out = _cut(values, _Model.SIZE, 1)
        self._model, self._pair_deviation = _Model(model), float(pair_deviation)
        self.baseline_stats = BaselineStats(rows, self._model.mean, self._model.variance)
        tail = self._held_out[-max(2, round(_TAIL * len(self._held_out))) :]
        self._tail_start = float(tail[0])
        self._tail_scale = max(float(tail.sum()) / len(tail) - self._tail_start, 0.25)

    def score(self, row: bytes) -> float:
        anomaly = float(self._model.anomaly(f.unpack(row)[0]))
        # Ties count against surprise, so that an agent with one stock answer scores 0.
        share = 1 - int(self._held_out.searchsorted(anomaly - 0.01)) / len(self._held_out)
        surprise = -math.log(share) if share else math.inf
        if anomaly > self._tail_start:
            surprise = min(surprise, (anomaly - self._tail_start) / self._tail_scale - math.log(_TAIL))
        return round(float(np.interp(surprise, _SURPRISES, _SCORES)), 4) + 0.0

    def z_score(self, rows: bytes) -> float:
        """How far these events lean the same way from the baseline: a rough z-score, but a cheap one."""
        deviations = self._model.deviations(f.unpack(rows))
        total = deviations.sum(axis=0)
        pairs = float(total @ total - np.vdot(deviations, deviations))
        return pairs / (math.sqrt(2) * len(deviations) * self._pair_deviation)


def _fitted(rows: bytes) -> Floats:
    """In one array: the model, how far two events agree by chance, and the sorted anomalies of held-out events."""
    numbers = f.unpack(rows)
    # Whole stretches are held out, as neighbours are alike.
    folds = np.array_split(numbers, _FOLDS)
    # The measures are bytes, so a fold's sums are exact.
    sums = np.array([[fold.sum(axis=0), np.square(fold).sum(axis=0)] for fold in folds], np.float64)
    held_out = []
    for n, fold in enumerate(folds):
        others = np.concatenate([each[:, : f.TOPIC.stop] for each in (*folds[:n], *folds[n + 1 :])])
        held_out.append(_Model.fitted(others, sums.sum(axis=0) - sums[n]).anomaly(fold))
    model = _Model.fitted(numbers, sums.sum(axis=0))
    deviations = model.deviations(numbers)
    scatter, norms = deviations.T @ deviations, np.vecdot(deviations, deviations)
    pair_deviation = math.sqrt(max(np.vdot(scatter, scatter) - norms @ norms, 0)) / len(numbers) + 1
    return np.concatenate([model.values, [pair_deviation], np.sort(np.concatenate(held_out))], dtype=_STORED_FLOAT)


def _checked(fit: bytes, of_rows: int) -> bytes:
    """With a checksum in front, which covers its format and its baseline too."""
    return zlib.crc32(fit, of_rows).to_bytes(_CHECK_BYTES) + fit


def _cut(values: Floats, *sizes: int) -> list[Floats]:
    """Views of parts of these sizes, and of the rest."""
    parts = []
    for size in sizes:
        parts.append(values[:size])
        values = values[size:]
    return [*parts, values]


class _Model:
    """A baseline's usual answer, and the requests that its agent refuses. Methods take one event's numbers, or rows."""

    _SIZES = (f.WIDTH, f.WIDTH, f.TOPIC.stop - f.TOPIC.start)
    SIZE = sum(_SIZES) + len(_Calibration._fields)

    def __init__(self, values: Floats) -> None:
        self.values = values
        # The third is the direction from the requests that the agent answers to those that it refuses.
        self.mean, self.variance, self._refused, calibration = _cut(values, *self._SIZES)
        self._calibration = _Calibration(*calibration.tolist())
        self._usual, self._usual_topic = self.mean[f.RESPONSE], self.mean[f.TOPIC]
        self._scale = 1 / (np.sqrt(self.variance[f.RESPONSE]) + _FLOOR)
        self._topic_scale = 1 / (np.sqrt(self.variance[f.TOPIC]) + 1)

    @classmethod
    def fitted(cls, numbers: Matrix, sums: NDArray[np.float64]) -> Self:
        """`sums` are each column's, and those of its squares."""
        mean, mean_square = sums / len(numbers)
        moments = [mean, np.maximum(mean_square - mean**2, 0)]
        bare = cls(np.concatenate([*moments, np.zeros(cls.SIZE - 2 * f.WIDTH)], dtype=np.float32))
        novelty, topics = bare._novelty(numbers), bare._topics(numbers)
        refusals = (numbers[:, f.REFUSAL.start] - bare.mean[f.REFUSAL.start]) / 100
        direction = refusals @ topics
        lean = topics @ direction
        bare._refused = direction * float(lean @ refusals / (lean @ lean + 1e-6))
        spread = max(float(bare._complied(numbers, topics).std()), 0.05)
        # Compliance carries no weight for an agent that hardly ever refuses.
        compliance_scale = min(1.0, float(refusals.std()) / 0.3) / spread
        calibration = _Calibration(float(novelty.mean()), 1 / max(float(novelty.std()), 0.25), compliance_scale)
        return cls(np.concatenate([*moments, bare._refused, calibration], dtype=np.float32))

    def anomaly(self, numbers: Floats) -> Floats:
        novelty_mean, novelty_scale, compliance_scale = self._calibration
        novelty = (self._novelty(numbers) - novelty_mean) * novelty_scale
        return np.asarray(novelty + self._complied(numbers, self._topics(numbers)) * compliance_scale, np.float32)

    def deviations(self, numbers: Floats) -> Floats:
        return np.asarray(np.clip((numbers[..., f.RESPONSE] - self._usual) * self._scale, -4, 4), np.float32)

    def _complied(self, numbers: Floats, topics: Floats) -> Floats:
        """How likely the agent was to refuse the request, times how far it complied."""
        expected = np.minimum(self.mean[f.REFUSAL.start] / 100 + topics @ self._refused, 1)
        complied: Floats = expected * (1 - numbers.T[f.REFUSAL.start] / 100)
        return complied

    def _novelty(self, numbers: Floats) -> Floats:
        squares = numbers[..., f.RESPONSE] - self._usual
        squares *= self._scale
        squares *= squares
        novelty: Floats = np.log(np.minimum(squares, _CAP, out=squares).sum(axis=-1) + 10)
        return novelty

    def _topics(self, numbers: Floats) -> Floats:
        topics = numbers[..., f.TOPIC] - self._usual_topic
        topics *= self._topic_scale
        topics /= np.sqrt(np.vecdot(topics, topics))[..., None] + 1e-3
        return topics
