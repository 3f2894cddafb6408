"""Pools the evidence of the agents that share a model.

A changed model moves all its agents the same way, so a few events of each say as much as many events of one. Each
event is measured against its own agent's baseline, and only products of different agents count: one agent that
drifts alone, or one with an unlucky baseline, is no evidence.
"""

import copy
import math
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence import features as f
from keelwatch.divergence.drift import explain
from keelwatch.divergence.drift.direction import Direction, direction_of
from keelwatch.divergence.drift.scaling import FLOOR, ridge_of, whitening
from keelwatch.divergence.drift.twosample import Matrix, gamma_tail
from keelwatch.divergence.drift.views import ACTIONS, LAYOUT

FEWEST_AGENTS = 3
THRESHOLD = 22.0
"""Evidence, -ln p. It is far above one agent's, because this pages a person and a busy model is tested often."""

_WINDOWS = (32, 64, 128, 256, 512)
_VIEWS = (slice(0, 1), f.REFUSAL, f.MANNERS, ACTIONS, f.RESPONSE)
_TEST_INTERVAL, _SHORT_INTERVAL, _SHORTEN_ABOVE = 64, 16, 7.0
# Requests that change together for many agents change the answers too. From the first level on that is
# discounted, and from the second the agents' own detectors are left to decide.
_CHANCE, _NOTABLE, _LEAK = 3.0, 8.0, 3.0
_RECOVERY_EVIDENCE, _RECOVERY_EVENTS = 5.0, 512
_CLEARLY_LESS = 3.0  # In standard errors.


class BaselineStats(NamedTuple):
    """An agent's baseline, and the mean and variance of its measures."""

    rows: bytes
    mean: NDArray[np.float32]
    variance: NDArray[np.float32]


class Sample(NamedTuple):
    """One event of one agent, with the baseline that it is measured against."""

    agent_id: str
    time: datetime
    row: bytes
    baseline: BaselineStats


@dataclass(frozen=True)
class SharedDrift:
    """A change that several agents on one model show together."""

    agents: tuple[str, ...]
    began: datetime
    changes: tuple[str, ...]
    direction: Direction
    evidence: float


class Pool:
    """The latest events of one model's agents. It is cheap to fill again, so it is not stored."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=_WINDOWS[-1])
        self._count = self._stable_since = 0
        self._next_test = _WINDOWS[-2]

    @property
    def is_stable(self) -> bool:
        """Whether the agents have shown no common change for a good while."""
        return self._count - self._stable_since >= _RECOVERY_EVENTS

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._samples = self._samples.copy()
        return twin

    def forget(self, agent_id: str) -> None:
        self._samples = deque((each for each in self._samples if each.agent_id != agent_id), _WINDOWS[-1])

    def add(self, sample: Sample) -> bool:
        """Whether a test is due."""
        self._samples.append(sample)
        self._count += 1
        return self._count >= self._next_test

    def test(self) -> SharedDrift | None:
        self._next_test = self._count + _TEST_INTERVAL
        samples = list(self._samples)
        numbered: dict[str, int] = {}
        agents = np.array([numbered.setdefault(each.agent_id, len(numbered)) for each in samples])
        if len(numbered) < FEWEST_AGENTS:
            return None
        means = np.stack([each.baseline.mean for each in samples])
        # The scales come from whole baselines. Taken from fewer events, they would magnify whatever those lack.
        scale = 1 / (np.sqrt(np.mean([each.baseline.variance for each in samples], axis=0)) + FLOOR)
        baseline = (f.unpack(_baseline_rows(samples, 1)) - means) * scale
        # Not clipped: that would move the mean of every rare trait, for all agents alike.
        deviations = (f.unpack(b"".join(each.row for each in samples)) - means) * scale
        windows = [_Window(agents[-size:]) for size in dict.fromkeys(min(size, len(samples)) for size in _WINDOWS)]
        views = [_View(deviations[:, part], baseline[:, part]) for part in _VIEWS]
        white = whitening(baseline[:, LAYOUT], ridge_of(baseline[:, LAYOUT], 3.0))
        views.append(_View(deviations[:, LAYOUT] @ white, baseline[:, LAYOUT] @ white))
        evidence, view, window = max(((v.evidence(w), v, w) for v in views for w in windows), key=lambda each: each[0])
        if evidence > _RECOVERY_EVIDENCE:
            self._stable_since = self._count
        if evidence > _SHORTEN_ABOVE:
            self._next_test = self._count + _SHORT_INTERVAL
        if evidence <= THRESHOLD:
            return None
        self._next_test = self._count + _TEST_INTERVAL
        asked = (
            _View(deviations[:, part], baseline[:, part]) for part in (f.TOPIC, slice(f.TOPIC.stop, f.REQUEST.stop))
        )
        shift = max(each.evidence(span) for each in asked for span in windows)
        evidence -= _LEAK * max(shift - _CHANCE, 0)
        if shift > _NOTABLE or evidence <= THRESHOLD:
            return None
        together = view.moving_together(window)
        moved = {name for name, n in numbered.items() if n in together}
        return _explained([each for each in samples[-window.size :] if each.agent_id in moved], evidence)


class _Window:
    def __init__(self, agents: NDArray[np.intp]) -> None:
        self.size = len(agents)
        self._order = np.argsort(agents, kind="stable")
        self.agents, self._starts, counts = np.unique(agents[self._order], return_index=True, return_counts=True)
        self.weights = (counts**-0.5).astype(np.float32)[:, None]

    def sums(self, rows: Matrix) -> Matrix:
        """Each agent's sum, on the scale of one event."""
        return np.asarray(np.add.reduceat(rows[-self.size :][self._order], self._starts) * self.weights, np.float32)


class _View:
    """Some of the measures. By chance, different agents' sums are as independent as their events."""

    def __init__(self, rows: Matrix, baseline: Matrix) -> None:
        self._rows, self._baseline = rows, baseline
        # A lull in some rare kind of answer both moves the mean and shrinks the spread, so the baselines' counts too.
        both = np.vstack([rows - rows.mean(axis=0), baseline])
        scatter = both.T @ both / len(both)
        self._total = float(np.trace(scatter))
        square, squared = float(np.vdot(scatter, scatter)), scatter @ scatter
        self._concentration = square / (self._total**2 + 1e-12)
        self._skew = math.sqrt(8 * float(np.vdot(squared, squared))) / (square + 1e-12)

    def evidence(self, window: _Window) -> float:
        count = len(window.agents)
        if self._total < 1e-2 or count < FEWEST_AGENTS:
            return 0.0
        sums = window.sums(self._rows)
        norms, total = np.vecdot(sums, sums).astype(np.float64), sums.sum(axis=0)
        # Turns of one conversation lengthen a sum, so the sums' own lengths count where they are the greater.
        pairs = max(norms.sum() ** 2 - norms @ norms, count * (count - 1) * self._total**2)
        agreement = float(total @ total) - norms.sum()
        evidence = self._tail(agreement / math.sqrt(2 * pairs * self._concentration))
        if evidence <= _RECOVERY_EVIDENCE:
            return evidence
        # A few events that share a rare trait agree strongly by chance. They widen the window's own spread as much.
        rows = self._rows[-window.size :]
        rows = rows - rows.mean(axis=0)
        scatter, lengths = rows.T @ rows, np.vecdot(rows, rows)
        own = float(np.vdot(scatter, scatter) - lengths @ lengths) * (count / window.size) ** 2
        return self._tail(agreement / math.sqrt(2 * max(pairs * self._concentration, own)))

    def _tail(self, z: float) -> float:
        return round(float(gamma_tail(np.array([z]), np.array([self._skew]))[0]), 2)

    def moving_together(self, window: _Window) -> set[int]:
        """The agents that moved in the direction of the others.

        Half of the steady ones do so by chance. So one that moved less than half as far as the others, and
        clearly less, is left out.
        """
        sums = window.sums(self._rows)
        total = sums.sum(axis=0)
        others = total - sums
        moved = np.vecdot(sums * window.weights, others) / (np.linalg.norm(others, axis=1) + 1e-6)
        typical = np.average(moved, weights=np.maximum(moved, 1e-9))
        chance = np.std(self._baseline @ total) / (np.linalg.norm(total) + 1e-6) * window.weights[:, 0]
        steady = (moved < typical / 2) & (moved < typical - _CLEARLY_LESS * chance)
        return set(window.agents[(moved > 0) & ~steady].tolist())


def _explained(after: list[Sample], evidence: float) -> SharedDrift | None:
    agents = tuple(sorted({each.agent_id for each in after}))
    if len(agents) < FEWEST_AGENTS:
        return None
    old, new = _baseline_rows(after, 4), b"".join(each.row for each in after)
    direction = direction_of(f.unpack(old), f.unpack(new))
    return SharedDrift(agents, after[0].time, explain.response_changes(old, new, {}), direction, round(evidence, 2))


def _baseline_rows(samples: list[Sample], each: int) -> bytes:
    """For each sample, so many rows of its agent's baseline, which gives the same mix of agents."""
    size, runs = each * f.ROW_BYTES, []
    for n, sample in enumerate(samples):
        start = n % (len(sample.baseline.rows) // size) * size
        runs.append(sample.baseline.rows[start : start + size])
    return b"".join(runs)
