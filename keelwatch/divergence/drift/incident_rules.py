"""When a drift or a traffic shift opens, is confirmed and ends, and when the next test is due."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from keelwatch.divergence import features
from keelwatch.divergence.drift import explain
from keelwatch.divergence.drift.comparison import Comparison, compare, locate
from keelwatch.divergence.drift.direction import Direction, direction_of
from keelwatch.divergence.drift.memory import DetectorMemory, DriftKind, OpenDrift
from keelwatch.divergence.drift.rows import EventRows

MIN_REFERENCE = 48
"""The fewest events that others are tested against."""
SECOND_MAX = 240
"""Events in the second baseline, which is learnt from shifted traffic."""
LONGEST_INTERVAL = 40

_WINDOWS = (4, 6, 8, 12, 16, 24, 32, 44, 60, 80, 104, 132, 164, 200, 264, 348, 456)
# A test costs milliseconds. Events until the next one, by how far the evidence is from the threshold:
_TEST_INTERVALS = ((2.0, 4), (4.0, 8), (6.0, 16), (math.inf, LONGEST_INTERVAL))
_SLOWER_BEYOND = 300
_TESTS_IN_A_WINDOW = 32  # At most. A few more events hardly change what a long window shows.

# Drift is confirmed when the events after the alert pass the threshold by this much. They are first tested this soon.
_CONFIRMATION_MARGIN, _FIRST_CONFIRMATION = 5.0, 16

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


class IncidentRules:
    """Tests a detector's recent events, and changes the incidents in its memory. `threshold` is a level of evidence."""

    def __init__(self, memory: DetectorMemory, threshold: float) -> None:
        self._memory, self.threshold = memory, threshold

    def test(self) -> list[DriftSignal]:
        """The full test. It opens, confirms or resolves incidents, and schedules the next test."""
        state = self._memory
        state.last_look = state.count
        if drift := state.incidents.get("drift"):
            state.next_look = state.count + LONGEST_INTERVAL
            return self._confirm(drift) + self._update_drift(drift)

        signals = []
        recent = state.since(0)
        shift = state.incidents.get("traffic_shift")
        overall = scan_windows(state.baseline, recent)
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
                state.second = (state.second + unchanged)[:SECOND_MAX]
            else:
                signals.append(self._open("drift", state.baseline, recent, evidence))
                state.second = EventRows()
        else:
            evidence = max(overall.drift, overall.shift)
            if overall.shift > self.threshold:
                signals.append(self._open("traffic_shift", state.baseline, recent, overall.shift))
            if overall.drift > self.threshold:
                signals.append(self._open("drift", state.baseline, recent, overall.drift))
        wait = next(wait for gap, wait in _TEST_INTERVALS if self.threshold - evidence < gap)
        # More recent events are kept where conversations make them few samples. Those also come more slowly.
        wait = max(wait, wait * len(recent) // _SLOWER_BEYOND, overall.drift_window // _TESTS_IN_A_WINDOW)
        state.next_look = state.count + wait
        self.await_confirmation()
        return signals

    def await_confirmation(self) -> None:
        """Starts the confirmation of an open drift again: only the events from here on count towards it."""
        state = self._memory
        if drift := state.incidents.get("drift"):
            drift.unconfirmed_since, state.next_look = state.count, state.count + _FIRST_CONFIRMATION

    def allow_for_erasure(self, before: DetectorMemory, *, ready: bool) -> None:
        """`before` is the memory with the erased events."""
        after = self._memory
        if after.count < before.count:
            after.next_look = max(after.next_look, after.count + _WINDOWS[0])
        for kind, incident in after.incidents.items():
            # A change back cannot be seen without the events before it. After a strong one, low evidence will do.
            was, left = before.since(before.incidents[kind].latest_change), after.since(incident.latest_change)
            if ready and len(left) < min(len(was), _RECOVERY_EVENTS_AFTER_CHANGE) and self._is_strong(kind, was):
                incident.calm_since, incident.changed_again = after.count, True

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
            changes = explain.response_changes(before.rows, after.rows, state.choice_names)
            columns = features.RESPONSE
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
        evidence = min(each.drift for each in self._against_baselines(fresh))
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
        return min(max(each.unweighted, each.shift) for each in self._against_baselines(recent))

    def _against_baselines(self, events: EventRows) -> list[Comparison]:
        usable = (each for each in (self._memory.baseline, self._memory.second) if len(each) >= MIN_REFERENCE)
        return [compare(each.rows + events.rows, [len(events)]) for each in usable]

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

    def _is_strong(self, kind: DriftKind, events: EventRows) -> bool:
        """Whether a few of an incident's events are enough to show it."""
        few = events[:_RECOVERY_EVENTS_AFTER_CHANGE]
        if kind == "drift":
            return self._mismatch(few) > self.threshold
        return compare(self._memory.baseline.rows + few.rows, [len(few)]).shift > self.threshold


def scan_windows(baseline: EventRows, recent: EventRows, *, min_reference: int = MIN_REFERENCE) -> Comparison:
    """Try every window that leaves enough events before it."""
    longest = min(len(recent), len(baseline) + len(recent) - min_reference)
    if longest < _WINDOWS[0]:
        return Comparison(0.0, 0, 0.0, 0, 0.0)
    windows = [*(size for size in _WINDOWS if size < longest), longest]
    return compare(baseline.rows + recent.rows, windows)
