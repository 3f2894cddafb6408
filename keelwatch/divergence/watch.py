"""One agent's drift detector: what it remembers, when it looks, and when an incident opens or ends.

A watch is a pure function of the events that it was given, in order. It reads no clock and draws no
random number, so a replay from any dump gives the same readings.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal, Self

from keelwatch.divergence import explain
from keelwatch.divergence import features as f
from keelwatch.divergence.comparison import Comparison, compare
from keelwatch.divergence.features import Observation
from keelwatch.divergence.history import History
from keelwatch.divergence.score import Scorer
from keelwatch.errors import BadInputError, ConfigError

DEFAULT_FALSE_ALARM_EVERY = 25_000
BASELINE_MIN = 200
BASELINE_MAX = 400

Kind = Literal["drift", "traffic_shift"]

_FORMAT = b"\x01"
_WINDOWS = (4, 6, 8, 12, 16, 24, 32, 44, 60, 80, 104, 132, 164, 200, 240)
_RECENT = 200  # An event joins a baseline only after this many later ones have failed to show a change.
_BLOCK = 40  # Events leave the recent ones this many at a time, so that a baseline is seldom rewritten.
_CHUNK = 8  # The recent events are dumped in parts of this many.
_SECOND_MAX = 240
_FEWEST_BEFORE = 48
_FEWEST_TO_SCORE = 16
_TREND_SPAN = 50

# Overlapping windows and views make about this many independent tests for each event (measured).
_TESTS_PER_EVENT = 10

_GLANCE, _STARTLING = 16, 3.0

_CALM = 4.5
# Calm events that end an incident: many, or a few if the events were seen to change once more.
_PATIENCE, _PATIENCE_AFTER_CHANGE = 300, 48


@dataclass(frozen=True)
class Signal:
    """An incident opens or resolves. `evidence` is -ln of the p-value of the test that decided it."""

    kind: Kind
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
    """What one event showed.

    `score` is None if its response is missing, or if there are too few events yet to compare it with.
    `trend` is the moving average of the scores since the baseline was ready.
    """

    score: float | None
    provisional: bool
    trend: float | None
    signals: tuple[Signal, ...]


@dataclass
class _Incident:
    """Positions count the watch's events from 0."""

    began_id: str
    began_time: str
    began: int
    latest_change: int
    calm_since: int
    patience: int = _PATIENCE


class Watch:
    """Learns an agent's baseline from its first events, then scores each event and tests for drift."""

    def __init__(self, *, false_alarm_every: int) -> None:
        if false_alarm_every < 100:
            raise ConfigError(f"false_alarm_every must be 100 events or more, but is {false_alarm_every}.")
        self._threshold = math.log(false_alarm_every * _TESTS_PER_EVENT)
        self._baseline = History()
        # While traffic is shifted: how the agent answers the new traffic. It never replaces the first.
        self._second = History()
        self._recent = History()
        self._count = 0  # Events since the baseline was ready.
        self._floor = 0  # Recent events before this position belong to an incident that has ended.
        self._next_look = _WINDOWS[1]
        self._last_look = 0
        self._trend: float | None = None
        self._incidents: dict[Kind, _Incident] = {}
        self._scorers: dict[str, tuple[bytes, Scorer]] = {}
        self._dumped: dict[str, object] = {}

    @classmethod
    def from_baseline(cls, observations: Iterable[Observation], *, false_alarm_every: int) -> Self:
        """A watch whose baseline is the last of these events. If they are too few, it goes on learning."""
        watch = cls(false_alarm_every=false_alarm_every)
        known = [(seen.row, seen.id, seen.time) for seen in observations if seen.row is not None]
        for event in known[-BASELINE_MAX:]:
            watch._baseline.append(*event)
        return watch

    @property
    def ready(self) -> bool:
        """Whether the baseline is large enough to test against."""
        return len(self._baseline) >= BASELINE_MIN

    def step(self, observation: Observation) -> Reading:
        """Take the agent's next event."""
        row = observation.row
        if row is None:
            return Reading(None, not self.ready, self._trend, ())
        if not self.ready:
            known = len(self._baseline)
            # Refitted only as the baseline doubles.
            fitted = self._baseline[: 1 << known.bit_length() >> 1]
            score = self._scorer("baseline", fitted).score(row) if known >= _FEWEST_TO_SCORE else None
            self._baseline.append(row, observation.id, observation.time)
            return Reading(score, True, None, ())

        score = self._scorer("baseline", self._baseline).score(row)
        if len(self._second) >= 2 * _BLOCK:
            score = min(score, self._scorer("second", self._second).score(row))
        self._recent.append(row, observation.id, observation.time)
        self._count += 1
        trend = self._trend or 0.0
        self._trend = round(trend + (score - trend) / min(self._count, _TREND_SPAN), 6)
        if len(self._recent) >= _RECENT + _BLOCK:
            self._retire_block()
        signals = self._look() if self._count >= self._next_look or self._startled() else []
        return Reading(score, False, self._trend, tuple(signals))

    def _startled(self) -> bool:
        """A glance between looks, so that a gross change is caught within a few events."""
        waited = self._count - self._last_look
        if self._incidents or waited % 4 or waited < 8:
            return False
        return self._scorer("baseline", self._baseline).unrest(self._recent[-_GLANCE:].rows) > _STARTLING

    def _scorer(self, name: str, baseline: History) -> Scorer:
        if name not in self._scorers or self._scorers[name][0] != baseline.rows:
            self._scorers[name] = baseline.rows, Scorer(baseline.rows)
        return self._scorers[name][1]

    def _since(self, position: int) -> History:
        return self._recent[max(0, len(self._recent) - (self._count - position)) :]

    def _retire_block(self) -> None:
        """Drop the oldest recent events. Those that no incident touched top up a baseline that has room."""
        first = self._count - len(self._recent)
        block, self._recent = self._recent[:_BLOCK], self._recent[_BLOCK:]
        if "drift" in self._incidents:
            return
        start = max(0, self._floor - first)
        shift = self._incidents.get("traffic_shift")
        stop = max(0, shift.began - first) if shift else _BLOCK
        if len(self._baseline) < BASELINE_MAX:
            self._baseline = (self._baseline + block[start:stop])[:BASELINE_MAX]
        if shift and len(self._second) < _SECOND_MAX:
            self._second = (self._second + block[max(start, shift.latest_change - first) :])[:_SECOND_MAX]

    def _look(self) -> list[Signal]:
        self._last_look = self._count
        if drift := self._incidents.get("drift"):
            self._next_look = self._count + 32
            return self._follow_drift(drift)

        signals = []
        recent = self._since(self._floor)
        tests = [(self._baseline, recent, _test(self._baseline, recent))]
        found = tests[0][2]
        if shift := self._incidents.get("traffic_shift"):
            recent = self._since(max(self._floor, shift.latest_change))
            tests.append((self._second, recent, _test(self._second, recent)))
            signals += self._follow_shift(shift, found, tests[1][2])
        elif found.shift > self._threshold:
            signals.append(self._open("traffic_shift", self._baseline, recent, found))

        baseline, recent, found = max(tests, key=lambda test: test[2].drift)
        if found.drift > self._threshold:
            signals.append(self._open("drift", baseline, recent, found))
            if baseline is self._baseline:
                self._second = History()
        # The nearer the evidence is to the threshold, the sooner the next look.
        margin = self._threshold - max(found.drift, 0 if shift else found.shift)
        self._next_look = self._count + (4 if margin < 2 else 8 if margin < 5 else 16 if margin < 7.5 else 40)
        return signals

    def _open(self, kind: Kind, baseline: History, recent: History, found: Comparison) -> Signal:
        window = found.drift_window if kind == "drift" else found.shift_window
        before, after = baseline + recent[:-window], recent[-window:]
        if kind == "drift" and "traffic_shift" in self._incidents and baseline is self._second:
            # The drift will be followed against the new traffic as it was before the change.
            self._second = before[:_SECOND_MAX]
        began_id, began_time = after.label(0)
        began = self._count - window
        self._incidents[kind] = _Incident(began_id, began_time.isoformat(), began, began, self._count)

        old, new = f.unpack(before.rows), f.unpack(after.rows)
        if kind == "drift":
            changes, columns = explain.response_changes(old, new), f.RESPONSE
        else:
            changes, columns = explain.request_changes(old, new), slice(f.TOPIC.start, None)
        earlier, later = explain.examples(old[:, columns], new[:, columns])
        return Signal(
            kind,
            "opened",
            began_id,
            began_time,
            "; ".join(changes),
            changes,
            tuple(before.label(place)[0] for place in earlier),
            tuple(after.label(place)[0] for place in later),
            found.drift if kind == "drift" else found.shift,
        )

    def _follow_shift(self, shift: _Incident, overall: Comparison, within: Comparison) -> list[Signal]:
        if within.shift > self._threshold:
            # The window's first events may still be of the old traffic.
            shift.latest_change = self._count - within.shift_window * 3 // 4
            shift.calm_since, shift.patience = self._count, _PATIENCE_AFTER_CHANGE
            self._second = History()
            return []
        recent = self._since(max(self._floor, shift.latest_change))
        # Unless the traffic changed again, the overall test has already covered these events.
        if shift.patience == _PATIENCE_AFTER_CHANGE:
            overall = compare(self._baseline.rows + recent.rows, [len(recent)])
        signals = self._resolve_if_calm("traffic_shift", overall.shift, recent)
        if signals:
            self._second = History()
        return signals

    def _follow_drift(self, drift: _Incident) -> list[Signal]:
        recent = self._since(drift.latest_change)
        within = _test(History(), recent, fewest_before=8)
        if within.drift > self._threshold:
            drift.latest_change = self._count - within.drift_window * 3 // 4
            drift.calm_since, drift.patience = self._count, _PATIENCE_AFTER_CHANGE
            return []
        # Answers to other requests show nothing either way, so the requests have to match as well.
        matches = [
            compare(baseline.rows + recent.rows, [len(recent)])
            for baseline in (self._baseline, self._second)
            if len(baseline) >= _FEWEST_BEFORE
        ]
        return self._resolve_if_calm("drift", min(max(m.undiscounted, m.shift) for m in matches), recent)

    def _resolve_if_calm(self, kind: Kind, evidence: float, recent: History) -> list[Signal]:
        incident = self._incidents[kind]
        if evidence > _CALM:
            incident.calm_since = self._count
            if evidence > self._threshold:
                incident.patience = _PATIENCE
        if self._count - incident.calm_since < incident.patience:
            return []
        del self._incidents[kind]
        self._floor = self._count - len(recent)
        subject = "answers" if kind == "drift" else "requests"
        return [
            Signal(
                kind,
                "resolved",
                incident.began_id,
                datetime.fromisoformat(incident.began_time),
                f"the last {len(recent)} {subject} match the baseline again",
                (),
                (),
                tuple(recent.label(place)[0] for place in (-3, -2, -1)),
                evidence,
            )
        ]

    def dump(self, *, everything: bool = False) -> dict[str, bytes | None]:
        """The parts of the state that changed since the last dump or load. None deletes a part."""
        first = self._count - len(self._recent)
        runs = {
            **{f"baseline.{n}": (self._baseline, n, _BLOCK) for n in range(0, len(self._baseline), _BLOCK)},
            **{f"second.{n}": (self._second, n, _BLOCK) for n in range(0, len(self._second), _BLOCK)},
            **{f"recent.{first + n}": (self._recent, n, _CHUNK) for n in range(0, len(self._recent), _CHUNK)},
        }
        head = {
            "sizes": [len(self._baseline), len(self._second), len(self._recent)],
            "positions": [self._count, self._floor, self._next_look, self._last_look],
            "trend": self._trend,
            "incidents": {kind: asdict(incident) for kind, incident in self._incidents.items()},
        }
        encoded = _FORMAT + json.dumps(head, separators=(",", ":")).encode()
        # A run of events is known by its first and last labels and its length, without encoding it.
        marks: dict[str, object] = {"head": encoded}
        parts: dict[str, bytes | None] = {name: None for name in self._dumped if name not in runs}
        parts.pop("head", None)
        if everything or self._dumped.get("head") != encoded:
            parts["head"] = encoded
        for name, (history, start, size) in runs.items():
            stop = min(start + size, len(history))
            marks[name] = hash((history.labels[start], history.labels[stop - 1], stop - start))
            if everything or self._dumped.get(name) != marks[name]:
                parts[name] = history[start:stop].to_bytes()
        self._dumped = marks
        return parts

    @classmethod
    def load(cls, parts: Mapping[str, bytes], *, false_alarm_every: int) -> Self:
        """The watch that dumped these parts, or a new one if there are none."""
        watch = cls(false_alarm_every=false_alarm_every)
        if not parts:
            return watch
        if parts.get("head", _FORMAT)[:1] != _FORMAT:
            raise BadInputError("This agent's state is in another format. Accept a new baseline for it.")

        def joined(name: str, first: int, count: int, size: int) -> History:
            runs = (History.from_bytes(parts[f"{name}.{first + n}"]) for n in range(0, count, size))
            history = sum(runs, History())
            if len(history) != count:
                raise ValueError(f"{name} has {len(history)} events of {count}")
            return history

        try:
            head = json.loads(parts["head"][1:])
            baseline, second, recent = head["sizes"]
            watch._count, watch._floor, watch._next_look, watch._last_look = head["positions"]
            watch._trend = head["trend"]
            watch._incidents = {kind: _Incident(**fields) for kind, fields in head["incidents"].items()}
            watch._baseline = joined("baseline", 0, baseline, _BLOCK)
            watch._second = joined("second", 0, second, _BLOCK)
            watch._recent = joined("recent", watch._count - recent, recent, _CHUNK)
        except (KeyError, TypeError, ValueError) as error:
            raise BadInputError(f"This agent's state is damaged ({error}). Accept a new baseline for it.") from error
        watch.dump()
        return watch


def _test(baseline: History, recent: History, fewest_before: int = _FEWEST_BEFORE) -> Comparison:
    """Try every window that leaves enough events before it."""
    longest = min(len(recent), len(baseline) + len(recent) - fewest_before)
    if longest < _WINDOWS[0]:
        return Comparison(0.0, 0, 0.0, 0, 0.0)
    return compare(baseline.rows + recent.rows, [*(size for size in _WINDOWS if size < longest), longest])
