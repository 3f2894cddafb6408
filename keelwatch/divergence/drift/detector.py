"""One agent's drift detector: when it tests, what it learns, and when an incident opens or ends.

The first events are the baseline. Later ones are scored against it one by one (`score.py`), and every few events a
two-sample test compares windows of the latest with all before them (`comparison.py`). Its result is *evidence*, -ln of
the p-value. Changed answers are a *drift*, and changed requests a *traffic shift*.

A detector is a pure function of the events that it was given, in order. It reads no clock, and only an
erasure can draw a random number, so a replay from any dump gives the same results.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Self

from keelwatch.divergence import features
from keelwatch.divergence.drift import explain, forgetting, memory
from keelwatch.divergence.drift.comparison import Comparison, compare, locate
from keelwatch.divergence.drift.direction import Direction, direction_of
from keelwatch.divergence.drift.memory import DetectorMemory, DriftKind, OpenDrift
from keelwatch.divergence.drift.pool import BaselineStats
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.drift.score import EcsScorer
from keelwatch.divergence.features import Observation
from keelwatch.errors import ConfigError

DEFAULT_FALSE_ALARM_EVERY = 25_000
BASELINE_MIN = 200
BASELINE_MAX = 400
MIN_REFERENCE = 48
"""The fewest events that others are tested against."""

_WINDOWS = (4, 6, 8, 12, 16, 24, 32, 44, 60, 80, 104, 132, 164, 200)
_RECENT = 200  # An event joins a baseline only after this many later ones have failed to show a change.
_BLOCK = 40  # Events leave the recent ones this many at a time: a whole number of dumped parts.
_SECOND_MAX = 240
_MIN_TO_SCORE = 16
_TREND_SPAN = 50

# Turns the operator's rate into a p-value for one view in one window. Measured on steady streams.
_TESTS_PER_EVENT = 10
# The far tail is heavier than the p-values say, so a rate below the default takes this much more evidence.
_FAR_TAIL = 0.6

# A test costs milliseconds. Events until the next one, by how far the evidence is from the threshold:
_TEST_INTERVALS = ((2.0, 4), (5.0, 8), (7.5, 16), (math.inf, 40))
_PRECHECK_EVENTS, _PRECHECK_Z = 16, 3.0

# Drift is confirmed when the events after the alert pass the threshold by this much. They are first tested this soon.
_CONFIRMATION_MARGIN, _FIRST_CONFIRMATION = 4.0, 16

# An incident ends once the evidence has stayed this low for a while: a long while, since a faint change
# comes and goes by chance, unless the events were seen to change once more.
_RECOVERY_EVIDENCE = 4.5
_RECOVERY_EVENTS, _RECOVERY_EVENTS_AFTER_CHANGE = 300, 48


@dataclass(frozen=True)
class DriftSignal:
    """An incident's opening, confirmation or end. `evidence` is -ln of the p-value of the test that decided it."""

    kind: DriftKind
    state: Literal["opened", "confirmed", "resolved"]
    began_id: str
    began_time: datetime
    summary: str
    changes: tuple[str, ...]
    before_ids: tuple[str, ...]
    after_ids: tuple[str, ...]
    evidence: float
    direction: Direction = field(default_factory=dict)


@dataclass(frozen=True)
class EventResult:
    """What one event showed.

    `score` is None if its response is missing, or if there are too few events yet to compare it with.
    `trend` is the moving average of the scores since the baseline was ready.
    `failure` is what the drift test raised, if it did. The score stands, and the test is tried again later.
    """

    score: float | None
    provisional: bool
    trend: float | None
    signals: tuple[DriftSignal, ...]
    failure: Exception | None = None


class DriftDetector:
    """Learns an agent's baseline from its first events, then scores each event and tests for drift."""

    def __init__(self, *, false_alarm_every: int) -> None:
        if false_alarm_every < 100:
            raise ConfigError(f"false_alarm_every must be 100 events or more, but is {false_alarm_every}.")
        stricter = max(0.0, math.log(false_alarm_every / DEFAULT_FALSE_ALARM_EVERY))
        self.threshold = math.log(false_alarm_every * _TESTS_PER_EVENT) + _FAR_TAIL * stricter
        self._false_alarm_every, self._memory = false_alarm_every, DetectorMemory()
        self._stored: DetectorMemory | None = None
        self._scorers: dict[str, tuple[bytes, EcsScorer]] = {}

    @classmethod
    def from_baseline(cls, observations: Iterable[Observation], *, false_alarm_every: int) -> Self:
        """A detector whose baseline is the last of these events. If they are too few, it goes on learning."""
        detector = cls(false_alarm_every=false_alarm_every)
        known = [EventRows.of(seen.row, seen.id, seen.time) for seen in observations if seen.row is not None]
        detector._memory.baseline = EventRows.join(known[-BASELINE_MAX:])
        return detector

    def restarted(self, baseline: EventRows, recent: EventRows) -> "DriftDetector":
        """A detector with this one's settings and no incident, which tests these recent events against this baseline.

        A baseline that is too short to test against goes on learning, from the recent events first.
        """
        detector = DriftDetector(false_alarm_every=self._false_alarm_every)
        state = detector._memory
        state.baseline, state.in_use = baseline[-BASELINE_MAX:], len(baseline) >= MIN_REFERENCE
        detector.take_in(recent)
        return detector

    @classmethod
    def load(cls, parts: Mapping[str, bytes], *, false_alarm_every: int) -> Self:
        """The detector that dumped these parts, or a new one if there are none. Raises BadInputError."""
        detector = cls(false_alarm_every=false_alarm_every)
        if parts:
            detector._memory = memory.load(parts)
            detector._stored = detector._memory.snapshot()
        return detector

    def dump(self, *, everything: bool = False) -> dict[str, bytes | None]:
        """The parts of the state that changed since the last dump or load. None deletes a part."""
        parts = memory.dump(self._memory, self._stored, everything=everything)
        self._stored = self._memory.snapshot()
        return parts

    @property
    def ready(self) -> bool:
        """Whether the baseline has been learnt. No erasure undoes that."""
        return self._memory.in_use or len(self._memory.baseline) + self._memory.erased >= BASELINE_MIN

    @property
    def baseline(self) -> EventRows:
        return self._memory.baseline

    @property
    def recent(self) -> EventRows:
        """The events since the baseline that it still holds, without those of incidents that have ended."""
        return self._memory.since(0)

    def take_out(self, ids: Collection[str]) -> EventRows:
        """Gives up those of these events that are recent or being learnt. The next dump has to be of everything."""
        self._memory, taken = forgetting.taken_out(self._memory, ids, ready=self.ready)
        self._stored = None
        return taken

    def take_in(self, events: EventRows) -> None:
        """Adds events that another detector has scored."""
        state = self._memory
        if not self.ready:
            room = BASELINE_MIN - len(state.baseline)
            state.baseline, events = state.baseline + events[:room], events[room:]
        state.recent, state.count = state.recent + events, state.count + len(events)

    def score_also_against(self, events: EventRows) -> None:
        """An event's score is then the lower of two. It is for a detector that does not test."""
        self._memory.second = events

    @property
    def baseline_stats(self) -> BaselineStats:
        """The baseline's means and variances. There are none until the detector is `ready`."""
        return self._scorer("baseline", self._memory.baseline).baseline_stats

    @property
    def event_ids(self) -> list[str]:
        """The ids of the events that it still holds measures of."""
        return forgetting.ids_in(self._memory)

    def forget(self, ids: Collection[str]) -> None:
        """Drop these events' measures, and keep the baseline and incidents. The next dump has to be of everything."""
        before, ready = self._memory, self.ready
        after = forgetting.without(before, ids, ready=ready, min_to_test=MIN_REFERENCE)
        if after.count < before.count:
            after.next_look = max(after.next_look, after.count + _WINDOWS[0])
        for kind, incident in after.incidents.items():
            # A change back cannot be seen without the events before it. After a strong one, low evidence will do.
            was, left = before.since(before.incidents[kind].latest_change), after.since(incident.latest_change)
            if ready and len(left) < min(len(was), _RECOVERY_EVENTS_AFTER_CHANGE) and self._is_strong(kind, was):
                incident.calm_since, incident.changed_again = after.count, True
        self._memory, self._stored, self._scorers = after, None, {}

    def blend(self, ids: Collection[str]) -> None:
        """Drop these events' embeddings, and go on learning from them. The next dump has to be of everything."""
        self.forget(forgetting.too_few_to_blend(self._memory, ids))
        self._memory = forgetting.blended(self._memory, ids)

    @property
    def latest_time(self) -> datetime | None:
        """The latest time among the events that it holds."""
        held = self._memory.baseline + self._memory.recent
        return max((held.label(place)[1] for place in range(len(held))), default=None)

    def await_confirmation(self) -> None:
        """Starts the confirmation of an open drift again: only the events from here on count towards it."""
        state = self._memory
        if drift := state.incidents.get("drift"):
            drift.unconfirmed_since, state.next_look = state.count, state.count + _FIRST_CONFIRMATION

    def step(self, observation: Observation, *, test: bool = True) -> EventResult:
        """Take the agent's next event. Without `test` it is scored and kept, and no test is run."""
        state, row = self._memory, observation.row
        if row is None:
            return EventResult(None, not self.ready, state.trend, ())
        event = EventRows.of(row, observation.id, observation.time)
        if not self.ready:
            # The provisional scorer is fitted again only when the baseline has doubled.
            known = state.baseline[: 1 << len(state.baseline).bit_length() >> 1]
            state.baseline += event
            provisional = self._scorer("baseline", known).score(row) if len(known) >= _MIN_TO_SCORE else None
            return EventResult(provisional, True, None, ())

        score = self._score(row)
        state.recent += event
        state.count += 1
        trend = state.trend or 0.0
        state.trend = round(trend + (score - trend) / min(state.count, _TREND_SPAN), 6)
        if len(state.recent) >= _RECENT + _BLOCK:
            self._retire_block()
        if not test or (state.count < state.next_look and not self._precheck()):
            return EventResult(score, False, state.trend, ())
        before = state.snapshot()
        try:
            return EventResult(score, False, state.trend, tuple(self._run_test()))
        except Exception as error:
            self._memory = before
            before.last_look, before.next_look = state.count, state.count + _TEST_INTERVALS[-1][1]
            return EventResult(score, False, state.trend, (), error)

    def score_only(self, observation: Observation) -> EventResult:
        """For an event that may be another detector's. This one has to be `ready`, and keeps nothing of it."""
        return EventResult(
            None if observation.row is None else self._score(observation.row), False, self._memory.trend, ()
        )

    def _score(self, row: bytes) -> float:
        state = self._memory
        score = self._scorer("baseline", state.baseline).score(row)
        if len(state.second) >= MIN_REFERENCE:
            return min(score, self._scorer("second", state.second).score(row))
        self._scorers.pop("second", None)
        return score

    def _scorer(self, name: str, baseline: EventRows) -> EcsScorer:
        if name not in self._scorers or self._scorers[name][0] != baseline.rows:
            self._scorers[name] = baseline.rows, EcsScorer(baseline.rows)
        return self._scorers[name][1]

    def _is_strong(self, kind: DriftKind, events: EventRows) -> bool:
        """Whether a few of an incident's events are enough to show it."""
        few = events[:_RECOVERY_EVENTS_AFTER_CHANGE]
        if kind == "drift":
            return self._mismatch(few) > self.threshold
        return compare(self._memory.baseline.rows + few.rows, [len(few)]).shift > self.threshold

    def _retire_block(self) -> None:
        """Drop the oldest recent events. Those that no incident touched top up a baseline that has room."""
        state = self._memory
        first, block = state.first, state.recent[:_BLOCK]
        state.recent = state.recent[_BLOCK:]
        if "drift" in state.incidents:
            return
        start = max(0, state.floor - first)
        shift = state.incidents.get("traffic_shift")
        steady = block[start : max(0, shift.began - first) if shift else None]
        if steady and (room := BASELINE_MAX - state.erased - len(state.baseline)) > 0:
            state.baseline += steady[:room]
        if shift and len(state.second) < _SECOND_MAX:
            state.second = (state.second + block[max(start, shift.latest_change - first) :])[:_SECOND_MAX]

    def _precheck(self) -> bool:
        """A cheap z-test between full tests, so that a gross change is caught within a few events."""
        state = self._memory
        waited = state.count - state.last_look
        if state.incidents or waited % 4 or waited < 8:
            return False
        return self._scorer("baseline", state.baseline).z_score(state.recent[-_PRECHECK_EVENTS:].rows) > _PRECHECK_Z

    def _run_test(self) -> list[DriftSignal]:
        """The full test. It opens, confirms or resolves incidents, and schedules the next test."""
        state = self._memory
        state.last_look = state.count
        if drift := state.incidents.get("drift"):
            state.next_look = state.count + _TEST_INTERVALS[-1][1]
            return self._confirm(drift) + self._update_drift(drift)

        signals = []
        recent = state.since(0)
        shift = state.incidents.get("traffic_shift")
        overall = scan_windows(state.baseline, recent, fresh_shift=shift is not None and shift.began >= state.first)
        if shift:
            shifted = state.since(shift.latest_change)
            within = scan_windows(state.second, shifted)
            evidence = max(overall.drift, within.drift)
            if evidence <= self.threshold:
                signals += self._update_shift(shift, overall, within)
            elif within.drift > self.threshold / 2:
                # The agent changed after the traffic did, so what came between shows how it should answer.
                signals.append(self._open("drift", state.second, shifted, evidence))
                unchanged = shifted[: state.incidents["drift"].began - state.count]
                state.second = (state.second + unchanged)[:_SECOND_MAX]
            else:
                signals.append(self._open("drift", state.baseline, recent, evidence))
                state.second = EventRows()
        else:
            evidence = max(overall.drift, overall.shift)
            if overall.shift > self.threshold:
                signals.append(self._open("traffic_shift", state.baseline, recent, overall.shift))
            if overall.drift > self.threshold:
                signals.append(self._open("drift", state.baseline, recent, overall.drift))
        state.next_look = state.count + next(wait for gap, wait in _TEST_INTERVALS if self.threshold - evidence < gap)
        self.await_confirmation()
        return signals

    def _open(self, kind: DriftKind, baseline: EventRows, recent: EventRows, evidence: float) -> DriftSignal:
        state = self._memory
        events = baseline + recent
        longest = min(len(recent), len(events) - MIN_REFERENCE)
        window = locate(events.rows, longest, in_requests=kind == "traffic_shift")
        before, after = events[:-window], events[-window:]
        began_id, began_time = after.label(0)
        began = state.count - window
        state.incidents[kind] = OpenDrift(began_id, began_time.isoformat(), began, began, state.count)

        old, new = features.unpack(before.rows), features.unpack(after.rows)
        if kind == "drift":
            changes, columns = explain.response_changes(old, new), features.RESPONSE
        else:
            changes, columns = explain.request_changes(old, new), features.REQUEST
        earlier, later = explain.examples(old[:, columns], new[:, columns], before.with_text, after.with_text)
        before_ids, after_ids = tuple(before.at(earlier).ids), tuple(after.at(later).ids)
        summary, direction = "; ".join(changes), direction_of(old, new) if kind == "drift" else {}
        return DriftSignal(
            kind, "opened", began_id, began_time, summary, changes, before_ids, after_ids, evidence, direction
        )

    def _update_shift(self, shift: OpenDrift, overall: Comparison, within: Comparison) -> list[DriftSignal]:
        state = self._memory
        if within.shift > self.threshold:
            self._changed_again(shift, within.shift_window)
            state.second = EventRows()
            return []
        recent = state.since(shift.latest_change)
        if shift.changed_again or overall.shift <= self.threshold:
            overall = compare(state.baseline.rows + recent.rows, [len(recent)])
        signals = self._resolve_if_recovered("traffic_shift", overall.shift, recent)
        if signals:
            state.second = EventRows()
        return signals

    def _confirm(self, drift: OpenDrift) -> list[DriftSignal]:
        """A false alarm is a run of bad luck, and the events after it are ordinary again. A true one goes on."""
        state = self._memory
        if drift.unconfirmed_since is None:
            return []
        fresh = state.since(drift.unconfirmed_since)
        evidence = min(each.drift for each in self._against_baselines(fresh, "traffic_shift" in state.incidents))
        if evidence <= self.threshold + _CONFIRMATION_MARGIN:
            return []
        drift.unconfirmed_since = None
        summary = f"its evidence keeps growing: the {len(fresh)} latest answers show the change by themselves"
        return [DriftSignal("drift", "confirmed", drift.began_id, drift.time, summary, (), (), (), evidence)]

    def _update_drift(self, drift: OpenDrift) -> list[DriftSignal]:
        state = self._memory
        recent = state.since(drift.latest_change)
        within = scan_windows(EventRows(), recent, min_reference=_WINDOWS[0])
        if within.drift > self.threshold:
            self._changed_again(drift, within.drift_window)
            return []
        return self._resolve_if_recovered("drift", self._mismatch(recent), recent)

    def _mismatch(self, recent: EventRows) -> float:
        """The evidence that these events are not like those of either baseline."""
        # Answers to other requests show nothing either way, so the requests have to match as well.
        return min(max(each.undiscounted, each.shift) for each in self._against_baselines(recent))

    def _against_baselines(self, events: EventRows, fresh_shift: bool = False) -> list[Comparison]:
        usable = (each for each in (self._memory.baseline, self._memory.second) if len(each) >= MIN_REFERENCE)
        return [compare(each.rows + events.rows, [len(events)], fresh_shift=fresh_shift) for each in usable]

    def _changed_again(self, incident: OpenDrift, window: int) -> None:
        # The window's first events may still be from before the change.
        incident.latest_change = self._memory.count - window * 3 // 4
        incident.calm_since, incident.changed_again = self._memory.count, True

    def _resolve_if_recovered(self, kind: DriftKind, evidence: float, recent: EventRows) -> list[DriftSignal]:
        state = self._memory
        incident = state.incidents[kind]
        if evidence > _RECOVERY_EVIDENCE:
            incident.calm_since = state.count
        if evidence > self.threshold:
            incident.changed_again = False
        needed = _RECOVERY_EVENTS_AFTER_CHANGE if incident.changed_again else _RECOVERY_EVENTS
        if state.count - incident.calm_since < needed:
            return []
        del state.incidents[kind]
        state.floor = state.count - len(recent)
        summary = f"the last {len(recent)} {'answers' if kind == 'drift' else 'requests'} match the baseline again"
        latest = tuple(recent.at(recent.with_text[-3:]).ids)
        return [DriftSignal(kind, "resolved", incident.began_id, incident.time, summary, (), (), latest, evidence)]


def scan_windows(
    baseline: EventRows, recent: EventRows, *, min_reference: int = MIN_REFERENCE, fresh_shift: bool = False
) -> Comparison:
    """Try every window that leaves enough events before it."""
    longest = min(len(recent), len(baseline) + len(recent) - min_reference)
    if longest < _WINDOWS[0]:
        return Comparison(0.0, 0, 0.0, 0, 0.0)
    windows = [*(size for size in _WINDOWS if size < longest), longest]
    return compare(baseline.rows + recent.rows, windows, fresh_shift=fresh_shift)
