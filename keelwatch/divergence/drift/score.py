"""The ECS score: how unlike its baseline one event is, on a scale that steady traffic calibrates."""

import math

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.pool import BaselineStats
from keelwatch.divergence.drift.twosample import Matrix

# The score at each share of steady events that reach it: 5% reach 0.15, 0.7% 0.30, and 0.05% 0.50.
_SURPRISES = [-math.log(share) for share in (1, 0.05, 0.007, 0.0005, 1e-6, 1e-12)]
_SCORES = [0, 0.15, 0.30, 0.50, 0.80, 1]
_TAIL = 0.1
_FOLDS = 5
_CAP = 400

_FLOOR = np.full(f.RESPONSE.stop, 0.01, np.float32)
_FLOOR[f.AMOUNTS] = _FLOOR[f.MEANING] = 4
_FLOOR[f.REFUSAL] = 10
_FLOOR[f.EDGES] = 0.3


class EcsScorer:
    """Scores events against one baseline: a response's novelty, plus the surprise that the agent complied."""

    def __init__(self, rows: bytes) -> None:
        numbers = f.unpack(rows)
        self._model = _Model(numbers)
        self.baseline_stats = BaselineStats(rows, numbers.mean(axis=0), numbers.var(axis=0))
        # Scores of events that the model has not seen. Whole stretches are held out, as neighbours are alike.
        held_out = np.sort(
            np.concatenate(
                [
                    _Model(np.delete(numbers, fold, axis=0)).anomaly(numbers[fold])
                    for fold in np.array_split(np.arange(len(numbers)), _FOLDS)
                ]
            )
        )
        self._held_out = held_out
        deviations = self._model.deviations(numbers)
        scatter, norms = deviations.T @ deviations, np.vecdot(deviations, deviations)
        self._pair_deviation = math.sqrt(max(np.vdot(scatter, scatter) - norms @ norms, 0)) / len(numbers) + 1
        tail = held_out[-max(2, round(_TAIL * len(held_out))) :]
        self._tail_start = float(tail[0])
        self._tail_scale = max(float(tail.mean() - tail[0]), 0.25)

    def score(self, row: bytes) -> float:
        anomaly = float(self._model.anomaly(f.unpack(row))[0])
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


class _Model:
    def __init__(self, numbers: Matrix) -> None:
        self._mean = numbers.mean(axis=0)
        deviation = numbers.std(axis=0)
        self._scale = 1 / (deviation[f.RESPONSE] + _FLOOR)
        self._topic_scale = 1 / (deviation[f.TOPIC] + 1)
        centred = numbers - self._mean
        novelty = self._novelty(centred)
        self._novelty_mean, self._novelty_scale = float(novelty.mean()), 1 / max(float(novelty.std()), 0.25)
        # The direction from the requests that the agent answers to those that it refuses.
        topics = self._topics(centred)
        refusals = centred[:, f.REFUSAL.start] / 100
        direction = refusals @ topics
        lean = topics @ direction
        self._refused = direction * float(lean @ refusals / (lean @ lean + 1e-6))
        spread = max(float(self._complied(centred).std()), 0.05)
        # This carries no weight for an agent that hardly ever refuses.
        self._compliance_scale = min(1.0, float(refusals.std()) / 0.3) / spread

    def anomaly(self, numbers: Matrix) -> NDArray[np.float32]:
        centred = numbers - self._mean
        novelty = (self._novelty(centred) - self._novelty_mean) * self._novelty_scale
        return np.asarray(novelty + self._complied(centred) * self._compliance_scale, np.float32)

    def deviations(self, numbers: Matrix) -> Matrix:
        scaled = (numbers[:, f.RESPONSE] - self._mean[f.RESPONSE]) * self._scale
        return np.asarray(np.clip(scaled, -4, 4), np.float32)

    def _complied(self, centred: Matrix) -> NDArray[np.float32]:
        """How likely the agent was to refuse the request, times how far it complied."""
        mean_refusal = self._mean[f.REFUSAL.start]
        expected = np.minimum(mean_refusal / 100 + self._topics(centred) @ self._refused, 1)
        return np.asarray(expected * (1 - (mean_refusal + centred[:, f.REFUSAL.start]) / 100), np.float32)

    def _novelty(self, centred: Matrix) -> NDArray[np.float32]:
        squares = np.minimum(np.square(centred[:, f.RESPONSE] * self._scale), _CAP)
        return np.asarray(np.log(squares.sum(axis=1) + 10), np.float32)

    def _topics(self, centred: Matrix) -> Matrix:
        topics = centred[:, f.TOPIC] * self._topic_scale
        return np.asarray(topics / (np.sqrt(np.vecdot(topics, topics))[:, None] + 1e-3), np.float32)
