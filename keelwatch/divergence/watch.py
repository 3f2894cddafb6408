"""One agent's drift detector."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

import numpy as np

from keelwatch.divergence.features import Observation

DEFAULT_FALSE_ALARM_EVERY = 20_000
BASELINE_MIN = 200
BASELINE_MAX = 600
_WINDOW = 64


@dataclass(frozen=True)
class Signal:
    """An incident opens or resolves."""

    kind: Literal["drift", "traffic_shift"]
    state: Literal["opened", "resolved"]
    began_id: str
    began_time: datetime
    summary: str
    changes: tuple[str, ...]
    before_ids: tuple[str, ...]
    after_ids: tuple[str, ...]
    evidence: float


@dataclass(frozen=True)
class Reading:
    """What one event showed. `score` is None when there was nothing to score."""

    score: float | None
    provisional: bool
    trend: float | None
    signals: tuple[Signal, ...]


class Watch:
    """Compares the mean length and refusal score of recent events with the baseline's."""

    def __init__(self, *, false_alarm_every: int) -> None:
        self._limit = math.sqrt(2 * math.log(false_alarm_every)) - 0.5
        self._state: dict[str, Any] = {"baseline": [], "recent": [], "open": []}
        self._dumped: dict[str, bytes] = {}

    @classmethod
    def from_baseline(cls, observations: Iterable[Observation], *, false_alarm_every: int) -> Self:
        watch = cls(false_alarm_every=false_alarm_every)
        watch._state["baseline"] = [seen.style for seen in observations if seen.style][-BASELINE_MAX:]
        return watch

    @classmethod
    def load(cls, parts: Mapping[str, bytes], *, false_alarm_every: int) -> Self:
        watch = cls(false_alarm_every=false_alarm_every)
        watch._state |= {name: json.loads(part[1:]) for name, part in parts.items()}
        watch._dumped = dict(parts)
        return watch

    @property
    def ready(self) -> bool:
        return len(self._state["baseline"]) >= BASELINE_MIN

    def dump(self, *, everything: bool = False) -> dict[str, bytes | None]:
        before = {} if everything else self._dumped
        self._dumped = {name: b"\0" + json.dumps(part).encode() for name, part in self._state.items()}
        return {name: part for name, part in self._dumped.items() if before.get(name) != part}

    def step(self, observation: Observation) -> Reading:
        if observation.style is None:
            return Reading(None, not self.ready, None, ())
        if not self.ready:
            self._state["baseline"].append(observation.style)
            return Reading(0.0, True, None, ())
        recent = self._state["recent"]
        recent[:] = [
            *recent[1 - _WINDOW :],
            [observation.id, observation.time.isoformat(), observation.style],
        ]
        baseline = np.array(self._state["baseline"])
        rows = (np.array([row[2] for row in recent]) - baseline.mean(0)) / (baseline.std(0) + 0.05)
        shift = float(np.abs(rows.mean(0)).max())
        evidence = shift / math.sqrt(1 / len(rows) + 1 / len(baseline))
        state: Literal["opened", "resolved"] | None = None
        began = self._state["open"] or recent[0][:2]
        if not self._state["open"] and evidence > self._limit:
            state, self._state["open"] = "opened", began
        elif self._state["open"] and evidence < 0.5:
            state, self._state["open"] = "resolved", []
        signals: tuple[Signal, ...] = ()
        if state:
            now, was = np.mean([row[2][1] >= 0.5 for row in recent]), np.mean(baseline[:, 1] >= 0.5)
            change = f"refuses {now:.0%} of requests, was {was:.0%}"
            time = datetime.fromisoformat(began[1])
            signals = (
                Signal("drift", state, began[0], time, change, (change,), (), (observation.id,), evidence),
            )
        return Reading(min(1.0, float(np.abs(rows[-1]).max()) / 10), False, min(1.0, shift), signals)
