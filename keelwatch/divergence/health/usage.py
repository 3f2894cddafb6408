"""The test of one measure of usage, which is latency, input tokens or output tokens, for a large change that lasts.

Calls are pooled in slots of time, by the mean of their logarithms. A slot is compared with the range of the earlier
ones, which takes in the load of the day, after allowing for all that the size of its calls could explain.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from keelwatch.divergence.health.signals import EventMark, HealthSignal

Measure = Literal["latency", "input_tokens", "output_tokens"]

_SLOT, _SLOT_CALLS = 15 * 60.0, 20
_FIRST_SLOTS, _WAITING, _SLOTS_TO_OPEN, _SLOTS_TO_RESOLVE = 3, 8, 6, 2
_LARGE = math.log(1.5)
_ELASTICITY = 1.25
"""Longer texts are often denser ones too, such as code or tables."""
_LEARNT_FOR = 7 * 86_400.0
# A change up to this size that ends by itself within this time is taken for the load of the day.
_LOAD, _LOAD_LASTS = math.log(2.5), 16 * 3_600.0

# A release's report: on so many calls, a change of at least this size and so many standard errors.
_FEWEST_REPORTED, _MOST_REPORTED, _WORTH_REPORTING, _CLEAR = 10, 400, math.log(1.2), 4.0

_OFFSETS: dict[Measure, float] = {"latency": 0.1, "input_tokens": 10, "output_tokens": 10}
"""Added before the logarithm, so that 2 ms against 4 ms, or 2 tokens against 4, is no change."""
_SIZE_OFFSET = 10


@dataclass
class _Sums:
    calls: int = 0
    level: float = 0.0
    square: float = 0.0
    size: float = 0.0

    def add(self, level: float, size: float) -> None:
        self.calls += 1
        self.level += level
        self.square += level * level
        self.size += size


class _Slot(NamedTuple):
    level: float
    size: float
    began: EventMark


@dataclass
class _Range:
    """The levels that have been usual."""

    low: float
    high: float
    size: float
    since: float
    typical: float
    slots: int = 1
    last: tuple[float, float] | None = None

    def unexplained(self, slot: _Slot) -> tuple[float, float]:
        """The least and the most that its level could have been, with calls of the usual size."""
        allowed = _ELASTICITY * (slot.size - self.size)
        return slot.level - max(allowed, 0), slot.level - min(allowed, 0)

    def excess(self, slot: _Slot) -> float:
        """How far it is above the range or, if negative, below."""
        least, most = self.unexplained(slot)
        return max(least - self.high, 0) + min(most - self.low, 0)

    def learn(self, slot: _Slot) -> None:
        """It takes two slots in a row to widen it. One may be chance, or hold the edge of an outage."""
        if slot.began.time - self.since < _LEARNT_FOR:
            least, most = now = self.unexplained(slot)
            if self.last:
                self.low, self.high = min(self.low, max(most, self.last[1])), max(self.high, min(least, self.last[0]))
            self.last, self.slots = now, self.slots + 1
            self.typical += (slot.level - self.typical) / self.slots


@dataclass
class UsageTest:
    """One measure's test, with its stored sums."""

    usual: _Range | None = None
    waiting: list[_Slot] = field(default_factory=list)
    """The latest slots. They are learnt from only when later ones have shown no change."""
    slot: _Sums = field(default_factory=_Sums)
    slot_began: EventMark | None = None
    raised: _Slot | None = None
    """While an alert is open, the middle one of the slots that opened it, dated to the first."""
    first: _Sums = field(default_factory=_Sums)
    """The release's first calls."""
    predecessor: float | None = None
    """The typical level of the release before."""

    def step(self, measure: Measure, value: float, size: float, mark: EventMark) -> HealthSignal | None:
        """`size` is the amount of text that the value should go by."""
        signal, began = None, self.slot_began
        if began and self.slot.calls >= _SLOT_CALLS and mark.time - began.time >= _SLOT:
            means = (round(total / self.slot.calls, 3) for total in (self.slot.level, self.slot.size))
            signal = self._close(measure, _Slot(next(means), next(means), began), mark)
            self.slot, self.slot_began = _Sums(), None
        self.slot_began = self.slot_began or mark
        level = math.log(value + _OFFSETS[measure])
        self.slot.add(level, math.log(size + _SIZE_OFFSET))
        if self.first.calls < _MOST_REPORTED:
            self.first.add(level, 0.0)
        return signal

    def settle(self) -> None:
        """Drops an open alert, and the slots that are not learnt from yet."""
        self.raised, self.waiting, self.slot, self.slot_began = None, [], _Sums(), None

    def inherited(self) -> "UsageTest":
        """For the next release, which is held to this one's range unless it was planned."""
        own = self.first.level / self.first.calls if self.first.calls >= _FEWEST_REPORTED else self.predecessor
        usual = self.usual and replace(self.usual)
        return UsageTest(usual, predecessor=usual.typical if usual else own)

    def excuse(self) -> None:
        """For a planned release, which learns a range of its own."""
        self.settle()
        self.usual = None

    def difference(self, measure: Measure) -> str | None:
        """How the release's first calls differ from its predecessor's, if they clearly do."""
        first = self.first
        if self.predecessor is None or first.calls < _FEWEST_REPORTED:
            return None
        mean = first.level / first.calls
        error = math.sqrt(max(first.square / first.calls - mean * mean, 0) / first.calls)
        is_clear = abs(mean - self.predecessor) >= max(_WORTH_REPORTING, _CLEAR * error)
        return _in_words(measure, mean, self.predecessor) if is_clear else None

    def forget_events(self) -> None:
        self.waiting = [slot._replace(began=slot.began.erased()) for slot in self.waiting]
        self.slot_began = self.slot_began and self.slot_began.erased()
        self.raised = self.raised and self.raised._replace(began=self.raised.began.erased())

    def _close(self, measure: Measure, slot: _Slot, mark: EventMark) -> HealthSignal | None:
        self.waiting.append(slot)
        if (usual := self.usual) is None:
            if len(self.waiting) == _FIRST_SLOTS:
                level, size, _ = _middle(self.waiting)
                self.usual, self.waiting = _Range(level, level, size, slot.began.time, level), []
            return None
        if self.raised:
            return self._follow(measure, usual, self.raised, mark)
        above, below = ([each for each in self.waiting if sign * usual.excess(each) >= _LARGE] for sign in (1, -1))
        if len(large := max(above, below, key=len)) >= _SLOTS_TO_OPEN:
            self.raised, self.waiting = _middle(large)._replace(began=large[0].began), []
            change = _in_words(measure, self.raised.level, usual.typical)
            return HealthSignal("opened", change, self.raised.began, examples=(mark.id,))
        if len(self.waiting) == _WAITING:
            oldest = self.waiting.pop(0)
            if abs(usual.excess(oldest)) < _LARGE and 2 * len(large) < _WAITING:
                usual.learn(oldest)
        return None

    def _follow(self, measure: Measure, usual: _Range, raised: _Slot, mark: EventMark) -> HealthSignal | None:
        self.waiting, excess = self.waiting[-_SLOTS_TO_RESOLVE:], usual.excess(raised)
        still = [each for each in self.waiting if math.copysign(1, excess) * usual.excess(each) >= _LARGE / 2]
        if still or len(self.waiting) < _SLOTS_TO_RESOLVE:
            return None
        if abs(excess) <= _LOAD and mark.time - raised.began.time <= _LOAD_LASTS:
            usual.learn(raised)
            usual.learn(raised)
        self.raised = None
        return HealthSignal("resolved", f"{_said(measure, self.waiting[-1].level)} again", raised.began)


def _middle(slots: list[_Slot]) -> _Slot:
    return sorted(slots)[len(slots) // 2]


def _in_words(measure: Measure, level: float, before: float) -> str:
    return f"{_said(measure, level)}, was {_amount(measure, before)}"


def _said(measure: Measure, level: float) -> str:
    amount = _amount(measure, level)
    return f"calls take {amount}" if measure == "latency" else f"calls use {amount} {measure.replace('_', ' ')}"


def _amount(measure: Measure, level: float) -> str:
    value = max(math.exp(level) - _OFFSETS[measure], 0)
    if measure == "latency":
        return f"{value:.1f} s" if value >= 0.95 else f"{value:.2f} s"
    return f"{value:,.0f}"
