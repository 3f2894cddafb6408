"""Failed model calls: a burst is a provider's outage, and failures that last are drift.

Two CUSUMs tell them apart. That of bursts goes call by call. That of lasting failures goes by slots of time, and no
slot may add more than a small part of the evidence, however many calls fail in it. So it takes over an hour, and
about two where an outage has been raised: that says the same, and may yet end by itself.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from keelwatch.divergence.health.bernoulli import HIGHEST, FaultTally, Recovery, evidence_for, times_the_odds, tolerated
from keelwatch.divergence.health.signals import EventMark, HealthSignal, share_in_words

OUTAGE, FAILURES = "outage", "failures"
"""The names of the two tests."""

OVER_AFTER = 5 * 60.0
"""Seconds after the last failure, from which one call that succeeds ends an outage."""
OUTAGE_LAPSES_AFTER = timedelta(days=1)
"""An outage ends when its agent has made no call for this long."""
ANSWERS_AGAIN = "model calls succeed again"

_SLOT = 10 * 60.0
_SLOTS_TO_OPEN, _SLOTS_TO_CONFIRM = 7.5, 11.5
_TOLERATED_IN_A_BURST, _TOLERATED_FOR_LONG, _LEAST_LASTING = 0.02, 0.002, 0.03
_RETRY_WEIGHT = 0.25
_BASELINE_MIN, _BASELINE_MAX = 200, 10_000
_DOUBT = 20
"""The share of a spell's first few calls is taken as if so many more had succeeded."""


@dataclass
class _Spell:
    """The calls since a CUSUM last stood at zero."""

    began: EventMark
    calls: FaultTally = field(default_factory=FaultTally)
    evidence: float = 0.0
    recovery: Recovery | None = None
    """Set while its alert is open."""
    had_outage: bool = False

    def open(self, calls: FaultTally) -> None:
        self.recovery = Recovery(FaultTally(calls.trials, calls.faults))


@dataclass
class FailureTest:
    """Both tests of a release's failed calls, with their stored counts."""

    usual: FaultTally = field(default_factory=FaultTally)
    unlearnt: FaultTally = field(default_factory=FaultTally)
    """They join the usual ones once neither test doubts them."""
    burst: _Spell | None = None
    lasting: _Spell | None = None
    slot: FaultTally = field(default_factory=FaultTally)
    slot_began: float = 0.0
    is_confirmed: bool = False
    last_failure: float = 0.0
    last_source: str = ""

    @property
    def in_outage(self) -> bool:
        return bool(self.burst and self.burst.recovery)

    @property
    def is_failing(self) -> bool:
        return bool(self.lasting and self.lasting.recovery)

    def step(
        self, failed: bool, source: str, status: int | None, mark: EventMark, threshold: float
    ) -> dict[str, HealthSignal]:
        """Returns the signals by their tests' names. `source` is a hash of the request, and `status` is HTTP's."""
        self.unlearnt.add(1, failed)
        signals: dict[str, HealthSignal] = {}
        if failed or self.burst or self.lasting:
            signals = self._test(failed, source, status, mark, threshold)
        if self.in_outage or self.is_failing or signals:
            self.unlearnt = FaultTally()
        elif not self.burst and (not self.lasting or self.usual.trials < _BASELINE_MIN):
            if self.usual.trials < _BASELINE_MAX:
                self.usual.add(self.unlearnt.trials, self.unlearnt.faults)
            self.unlearnt.trials = self.unlearnt.faults = 0
        return signals

    def settle(self, *, accept: bool = False) -> None:
        """Drops the open alerts with their calls. With `accept`, a share that has lasted becomes the usual one."""
        if accept and self.lasting and self.lasting.recovery:
            self.usual = self.lasting.recovery.raised
        self.burst, self.lasting, self.unlearnt, self.last_source = None, None, FaultTally(), ""

    def await_confirmation(self, threshold: float) -> None:
        if self.lasting:
            self.is_confirmed, self.lasting.evidence = False, threshold

    def forget_events(self) -> None:
        self.last_source = ""
        for spell in filter(None, (self.burst, self.lasting)):
            spell.began = spell.began.erased()

    def _test(
        self, failed: bool, source: str, status: int | None, mark: EventMark, threshold: float
    ) -> dict[str, HealthSignal]:
        usual, signals = tolerated(self.usual.trials, self.usual.faults), {}
        weight = _RETRY_WEIGHT if failed and source == self.last_source else 1.0
        if failed:
            self.last_failure, self.last_source = max(mark.time, self.last_failure), source
        if signal := self._step_lasting(failed, max(usual, _TOLERATED_FOR_LONG), mark, threshold):
            signals[FAILURES] = signal
        if self.is_failing:
            if self.burst and self.burst.recovery:
                signals[OUTAGE] = HealthSignal("resolved", "the failures have lasted, and are now a drift", mark)
            self.burst = None
        elif signal := self._step_burst(failed, weight, max(usual, _TOLERATED_IN_A_BURST), status, mark, threshold):
            signals[OUTAGE] = signal
        return signals

    def _step_burst(
        self, failed: bool, weight: float, usual: float, status: int | None, mark: EventMark, threshold: float
    ) -> HealthSignal | None:
        if (burst := self.burst) and burst.recovery:
            is_long_over = not failed and mark.time - self.last_failure >= OVER_AFTER
            if not (burst.recovery.is_back(usual, faulty=failed) or is_long_over):
                return None
            self.burst = None
            return HealthSignal("resolved", ANSWERS_AGAIN, burst.began)
        burst = burst or _Spell(mark)
        burst.calls.add(1, failed)
        burst.evidence += weight * evidence_for((1 + usual) / 2, usual, 1, failed)
        self.burst = burst if burst.evidence > 0 else None
        if burst.evidence <= threshold:
            return None
        burst.open(burst.calls)
        said = f"{burst.calls.faults:,} of the last {burst.calls.trials:,} model calls failed"
        said += f", the latest with HTTP {status}" if status else ""
        return HealthSignal("opened", said, burst.began, burst.evidence, (mark.id,))

    def _step_lasting(self, failed: bool, usual: float, mark: EventMark, threshold: float) -> HealthSignal | None:
        if self.lasting and mark.time - self.slot_began >= _SLOT:
            self._close_slot(self.lasting, usual, threshold)
            self.slot_began = mark.time
        if self.lasting is None and failed:
            self.lasting, self.slot, self.slot_began, self.is_confirmed = _Spell(mark), FaultTally(), mark.time, False
        if (spell := self.lasting) is None:
            return None
        self.slot.add(1, failed)
        spell.had_outage |= self.in_outage
        if spell.recovery and spell.recovery.is_back(usual, faulty=failed):
            self.lasting = None
            return HealthSignal("resolved", ANSWERS_AGAIN, spell.began)
        if not failed or self.is_confirmed:
            return None
        evidence = spell.evidence + _bounded(self._evidence_in_slot(spell, usual), threshold)
        if evidence <= threshold * (_SLOTS_TO_CONFIRM / _SLOTS_TO_OPEN if spell.recovery or spell.had_outage else 1):
            return None
        calls = FaultTally(spell.calls.trials + self.slot.trials, spell.calls.faults + self.slot.faults)
        change = f"{share_in_words(calls.share)} of model calls fail, was {share_in_words(self.usual.share)}"
        self.is_confirmed = spell.recovery is not None
        if not self.is_confirmed:
            spell.open(calls)
        return HealthSignal("confirmed" if self.is_confirmed else "opened", change, spell.began, evidence, (mark.id,))

    def _close_slot(self, spell: _Spell, usual: float, threshold: float) -> None:
        evidence = self._evidence_in_slot(spell, usual)
        if evidence > threshold:
            # Too few failed for an outage, and too many to learn from.
            self.unlearnt = FaultTally()
        spell.evidence = max(spell.evidence + _bounded(evidence, threshold), 0.0)
        spell.calls.add(self.slot.trials, self.slot.faults)
        self.slot = FaultTally()
        if not (spell.evidence or spell.recovery):
            self.lasting = None

    def _evidence_in_slot(self, spell: _Spell, usual: float) -> float:
        """That the spell's share holds on. So the higher that was, the sooner calls that succeed make up for it."""
        share = spell.calls.faults / (spell.calls.trials + _DOUBT)
        rate = min(max(share, times_the_odds(usual, 2), _LEAST_LASTING), HIGHEST)
        return evidence_for(rate, usual, self.slot.trials, self.slot.faults)


def _bounded(evidence: float, threshold: float) -> float:
    most = threshold / _SLOTS_TO_OPEN
    return max(-2 * most, min(evidence, most))
