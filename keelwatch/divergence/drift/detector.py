"""One agent's drift detector: what it learns, what it scores, and when it tests.

The first events are the baseline. Later ones are scored against it one by one (`score.py`), and every few events a
two-sample test compares windows of the latest with all before them (`comparison.py`). Its result is *evidence*, -ln of
the p-value. Changed answers are a *drift*, and changed requests a *traffic shift* (`incident_rules.py`).

A detector is a pure function of the events that it was given, in order. It reads no clock, and only an
erasure can draw a random number, so a replay from any dump gives the same results.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from keelwatch.divergence.drift import first_format, forgetting, memory
from keelwatch.divergence.drift.choice_names import ChoiceNames
from keelwatch.divergence.drift.incident_rules import (
    LONGEST_INTERVAL,
    MIN_REFERENCE,
    SECOND_MAX,
    DriftSignal,
    IncidentRules,
)
from keelwatch.divergence.drift.memory import DetectorMemory
from keelwatch.divergence.drift.pool import BaselineStats
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.drift.score import EcsScorer
from keelwatch.divergence.features import Observation, keys
from keelwatch.errors import ConfigError

DEFAULT_FALSE_ALARM_EVERY = 25_000
BASELINE_MIN = 200
BASELINE_MAX = 400

_RECENT = 200  # An event joins a baseline only after this many later ones have failed to show a change.
_LONGEST_RECENT = 600  # A conversation is one sample, so more are kept while they are of fewer than that many.
_BLOCK = 40  # Events leave the recent ones this many at a time: a whole number of dumped parts.
_MIN_TO_SCORE = 16
_TREND_SPAN = 50
_FIT = "fit"

# Turns the operator's rate into a p-value for one view in one window. Measured on steady streams.
_TESTS_PER_EVENT = 10
# The far tail is heavier than the p-values say, so a rate below the default takes this much more evidence.
_FAR_TAIL = 0.6

_PRECHECK_EVENTS, _PRECHECK_Z = 16, 3.0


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
        self._is_first_format = False
        self._scorers: dict[str, EcsScorer] = {}
        self._stored_fit = b""

    @classmethod
    def from_baseline(cls, observations: Iterable[Observation], *, false_alarm_every: int) -> Self:
        """A detector whose baseline is the last of these events. If they are too few, it goes on learning."""
        detector = cls(false_alarm_every=false_alarm_every)
        state, observations = detector._memory, list(observations)
        known = [EventRows.of(seen.row, seen.id, seen.time) for seen in observations if seen.row is not None]
        state.baseline = EventRows.join(known[-BASELINE_MAX:])
        state.learn_names(dict.fromkeys(each for seen in observations for each in seen.names))
        return detector

    def restarted(self, baseline: EventRows, recent: EventRows) -> "DriftDetector":
        """A detector with this one's settings and no incident, which tests these recent events against this baseline.

        A baseline that is too short to test against goes on learning, from the recent events first.
        """
        detector = DriftDetector(false_alarm_every=self._false_alarm_every)
        state = detector._memory
        state.baseline, state.in_use = baseline[-BASELINE_MAX:], len(baseline) >= MIN_REFERENCE
        detector.take_in(recent)
        state.choice_names = self._memory.choice_names
        state.drop_rare_names()
        return detector

    @classmethod
    def load(cls, parts: Mapping[str, bytes], *, false_alarm_every: int) -> Self:
        """The detector that dumped these parts, or a new one if there are none. Raises BadInputError."""
        detector = cls(false_alarm_every=false_alarm_every)
        if parts:
            detector._memory = memory.load(parts)
            detector._stored, detector._is_first_format = detector._memory.snapshot(), memory.is_first_format(parts)
            detector._stored_fit = parts.get(_FIT, b"")
        return detector

    def dump(self, *, everything: bool = False) -> dict[str, bytes | None]:
        """The parts of the state that changed since the last dump or load. None deletes a part."""
        parts = memory.dump(self._memory, self._stored, everything=everything or self._is_first_format)
        self._stored, self._is_first_format = self._memory.snapshot(), False
        return parts

    def dump_fit(self, *, everything: bool = False) -> dict[str, bytes | None]:
        """One more part, if it has changed. `load` works without it, but the first score then takes longer.

        It is apart from `dump` because its last bits vary by machine, and so it must not go into a record.
        """
        is_usable = self.ready and len(self._memory.baseline) >= _MIN_TO_SCORE
        fit = self._scorer("baseline", self._memory.baseline).fit if is_usable else b""
        is_stored, self._stored_fit = fit == self._stored_fit, fit
        return {} if is_stored and not everything else {_FIT: fit or None}

    @property
    def ready(self) -> bool:
        """Whether the baseline has been learnt. No erasure undoes that."""
        return self._memory.in_use or len(self._memory.baseline) + self._memory.erased >= BASELINE_MIN

    @property
    def trend(self) -> float | None:
        """The moving average of the scores against this baseline. None until there is one."""
        return self._memory.trend

    @property
    def baseline(self) -> EventRows:
        return self._memory.baseline

    @property
    def recent(self) -> EventRows:
        """The events since the baseline that it still holds, without those of incidents that have ended."""
        return self._memory.since(0)

    @property
    def choice_names(self) -> ChoiceNames:
        return self._memory.choice_names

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

    def add_details(self, observations: Sequence[Observation]) -> None:
        """Completes rows of the first format from new observations of their events. The next dump is of everything."""
        state, measured = self._memory, {each.id: each.row for each in observations if each.row}
        state.baseline, state.second, state.recent = (
            first_format.completed(run, measured) for run in (state.baseline, state.second, state.recent)
        )
        state.learn_names(dict.fromkeys(name for each in observations for name in each.names))
        self._stored = None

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
        IncidentRules(after, self.threshold).allow_for_erasure(before, ready=ready)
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
        IncidentRules(self._memory, self.threshold).await_confirmation()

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
            state.learn_names(observation.names)
            provisional = self._scorer("baseline", known).score(row) if len(known) >= _MIN_TO_SCORE else None
            return EventResult(provisional, True, None, ())

        score = self._score(row)
        state.recent += event
        state.count += 1
        state.learn_names(observation.names)
        trend = state.trend or 0.0
        state.trend = round(trend + (score - trend) / min(state.count, _TREND_SPAN), 6)
        while self._has_block_to_spare():
            self._retire_block()
        if not test or (state.count < state.next_look and not self._precheck()):
            return EventResult(score, False, state.trend, ())
        before = state.snapshot()
        try:
            return EventResult(score, False, state.trend, tuple(IncidentRules(state, self.threshold).test()))
        except Exception as error:
            self._memory = before
            before.last_look, before.next_look = state.count, state.count + LONGEST_INTERVAL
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
        if name not in self._scorers or self._scorers[name].baseline_stats.rows != baseline.rows:
            self._scorers[name] = EcsScorer(baseline.rows, self._stored_fit)
        return self._scorers[name]

    def _has_block_to_spare(self) -> bool:
        state = self._memory
        if len(state.recent) < _RECENT + _BLOCK:
            return False
        if state.incidents or len(state.recent) >= _LONGEST_RECENT + _BLOCK:
            return True
        # Counted only now and then. A few repeated requests do not make the window longer.
        return not len(state.recent) % _BLOCK and len({*keys(state.recent.rows).tolist()}) >= _RECENT

    def _retire_block(self) -> None:
        """Drop the oldest recent events. Those that no incident touched top up a baseline that has room."""
        state = self._memory
        first, block = state.first, state.recent[:_BLOCK]
        state.recent = state.recent[_BLOCK:]
        if "drift" not in state.incidents:
            self._learn_from(block, first)
        state.drop_rare_names()

    def _learn_from(self, block: EventRows, first: int) -> None:
        state = self._memory
        start = max(0, state.floor - first)
        shift = state.incidents.get("traffic_shift")
        steady = block[start : max(0, shift.began - first) if shift else None]
        if steady and (room := BASELINE_MAX - state.erased - len(state.baseline)) > 0:
            state.baseline += steady[:room]
        elif steady:
            state.baseline = first_format.renewed(state.baseline, steady)
        if shift and len(state.second) < SECOND_MAX:
            state.second = (state.second + block[max(start, shift.latest_change - first) :])[:SECOND_MAX]

    def _precheck(self) -> bool:
        """A cheap z-test between full tests, so that a gross change is caught within a few events."""
        state = self._memory
        waited = state.count - state.last_look
        if state.incidents or waited % 4 or waited < 8:
            return False
        return self._scorer("baseline", state.baseline).z_score(state.recent[-_PRECHECK_EVENTS:].rows) > _PRECHECK_Z
