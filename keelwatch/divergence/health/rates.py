"""The sequential test of one fault's rate: a Bernoulli CUSUM that fits the new rate, and where it began.

Faults cluster, and three things allow for that. Those of one conversation or one request count once. A rate has to
pass what the baseline leaves possible, not just its mean. And evidence is divided by how unevenly the baseline's own
faults were spread, as they are when they belong to a topic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keelwatch.divergence.health.bernoulli import FaultTally, Recovery, evidence_of_rise, tolerated
from keelwatch.divergence.health.signals import EventMark, HealthSignal, share_in_words
from keelwatch.records.call_faults import CallFault

_RECENT, _BASELINE_MAX, _FEWEST_BEFORE = 800, 2_000, 48
_BLOCK = 25
"""Trials join the baseline so many at a time, and the spread of faults is measured over such blocks."""
_FEWEST_FAULTS = 4
_LONGEST_WINDOW = 1.25
"""As a multiple of the trials before it. A longer one would find the error in their rate."""
_FIRST_CONFIRMATION, _FEWEST_TO_RESOLVE = 16, 24
_MARKS_KEPT, _SOURCES_KEPT = 12, 48
# A source counts again after so many more faults, or a quarter as many sound calls. Some agents have only one.
_MUTED_FOR, _SOUND_CALL = 48, 4

_WORDS: dict[CallFault, tuple[str, str]] = {
    "cut": ("cut answers", "of answers are cut short"),
    "empty": ("empty answers", "of answers are empty"),
    "filtered": ("filtered answers", "of answers are filtered"),
    "broken_json": ("answers with broken JSON", "of answers have broken JSON"),
    "stray_script": ("stray words", "of answers have a stray word in another script"),
    "unknown_tool": ("calls of unknown tools", "of tool calls name a tool that is not on offer"),
    "bad_arguments": ("unfit arguments", "of tool calls have arguments that do not fit the schema"),
    "no_arguments": ("calls with no arguments", "of tool calls have no arguments"),
}
"""Each fault as a noun, and as it follows a share."""


@dataclass
class _Counts:
    """Trials and faults, with what else is known of the faults."""

    trials: int = 0
    faults: int = 0
    counted: int = 0
    """The faults that repeat no recent one's conversation or request."""
    squares: int = 0
    """The sum, over the blocks, of the square of their counted faults."""

    def joined_by(self, trials: int, faults: int, counted: int) -> "_Counts":
        """`faults` and `counted` have a bit for each trial."""
        squares = sum(_latest(counted >> n, _BLOCK) ** 2 for n in range(0, trials, _BLOCK)) if counted else 0
        sums = (self.faults + faults.bit_count(), self.counted + counted.bit_count(), self.squares + squares)
        return _Counts(self.trials + trials, *sums)

    def evidence_of(self, trials: int, faults: int, counted: int) -> float:
        """That these later trials have more faults, both with repeats and without."""
        with_repeats = evidence_of_rise(tolerated(self.trials, self.faults), trials, faults)
        return min(with_repeats, evidence_of_rise(tolerated(self.trials, self.counted), trials, counted))

    def dispersion(self) -> float:
        """The variance of a block's faults, as a multiple of what independent ones would have."""
        if not 0 < self.counted < self.trials:
            return 1.0
        share = self.counted / self.trials
        return max((self.squares / self.counted - _BLOCK * share) / (1 - share), 1.0)


class _Rise(NamedTuple):
    evidence: float
    trials: int
    faults: int
    counted: int
    before: _Counts


@dataclass
class _Raised:
    began: EventMark
    recovery: Recovery
    counted: int
    since_alert: _Counts = field(default_factory=_Counts)
    is_confirmed: bool = False


@dataclass
class RateTest:
    """One fault's test, with its stored counts. A trial is a call that could have shown the fault."""

    usual: _Counts = field(default_factory=_Counts)
    """The baseline, which trials join once they are no longer recent."""
    recent: int = 0
    faults: int = 0
    counted: int = 0
    """These two have a bit for each of the recent trials. The lowest is the latest."""
    marks: list[EventMark] = field(default_factory=list)
    """Of the latest counted faults."""
    muted: dict[str, int] = field(default_factory=dict)
    raised: _Raised | None = None

    def step(
        self, fault: CallFault, faulty: bool, sources: Sequence[str], mark: EventMark, threshold: float
    ) -> HealthSignal | None:
        """`sources` are hashes of the call's conversation and request."""
        counts = bool(faulty or self.muted) and self._counts(faulty, sources)
        if counts:
            self.marks = [*self.marks[1 - _MARKS_KEPT :], mark]
        if self.raised:
            return self._follow(self.raised, fault, faulty, counts, threshold)
        self.recent, self.faults, self.counted = self.recent + 1, self.faults << 1 | faulty, self.counted << 1 | counts
        if self.recent >= _RECENT + _BLOCK:
            self._retire(_RECENT)
        rise = self._clearest_rise(_FEWEST_FAULTS, threshold) if counts else None
        return self._open(rise, fault) if rise else None

    def suspicion(self, fault: CallFault, threshold: float) -> str | None:
        """A rise that is too young for an alert of its own, and may explain another test's."""
        rise = None if self.raised else self._clearest_rise(2, threshold / 2)
        return _in_words(fault, _share_of(rise), rise.before) if rise else None

    def settle(self) -> None:
        """Drops an open alert with its trials, or else takes the recent ones into the baseline."""
        self._retire(0)
        self.raised, self.marks, self.muted = None, [], {}

    def await_confirmation(self) -> None:
        if self.raised:
            self.raised.since_alert, self.raised.is_confirmed = _Counts(), False

    def forget_events(self) -> None:
        self.marks, self.muted = [mark.erased() for mark in self.marks], {}
        if self.raised:
            self.raised.began = self.raised.began.erased()

    def _counts(self, faulty: bool, sources: Sequence[str]) -> bool:
        """Whether it is a fault, and no repeat."""
        known = [source for source in sources if source in self.muted]
        for source in known:
            if (left := self.muted.pop(source) - (1 if faulty else _SOUND_CALL)) > 0:
                self.muted[source] = left
        if faulty:
            self.muted |= {source: _MUTED_FOR for source in sources if source not in known}
            while len(self.muted) > _SOURCES_KEPT:
                del self.muted[next(iter(self.muted))]
        return faulty and not known

    def _retire(self, kept: int) -> None:
        if self.usual.trials < _BASELINE_MAX:
            self.usual = self._before(kept)
        last = (1 << kept) - 1
        self.recent, self.faults, self.counted = kept, self.faults & last, self.counted & last

    def _before(self, window: int) -> _Counts:
        return self.usual.joined_by(self.recent - window, self.faults >> window, self.counted >> window)

    def _clearest_rise(self, fewest: int, threshold: float) -> _Rise | None:
        usual, rises = self.usual, []
        trials, all_faults = usual.trials + self.recent, usual.faults + self.faults.bit_count()
        all_counted = usual.counted + self.counted.bit_count()
        for window, counted in self._windows(fewest):
            faults = _latest(self.faults, window)
            before = _Counts(trials - window, all_faults - faults, all_counted - counted)
            if before.trials < max(_FEWEST_BEFORE, window / _LONGEST_WINDOW):
                break
            if (found := before.evidence_of(window, faults, counted)) > threshold:
                before = self._before(window)
                rises.append(_Rise(found / before.dispersion(), window, faults, counted, before))
        return max((rise for rise in rises if rise.evidence > threshold), key=lambda rise: rise.evidence, default=None)

    def _windows(self, fewest: int) -> Iterator[tuple[int, int]]:
        """The length and faults of stretches from a counted fault to the present. Long ones are thinned out."""
        left, counted, due = self.counted, 0, fewest
        while left:
            lowest = left & -left
            left, counted = left ^ lowest, counted + 1
            if counted >= due or (counted >= fewest and not left):
                due = counted + 1 + counted // 8
                yield lowest.bit_length(), counted

    def _open(self, rise: _Rise, fault: CallFault) -> HealthSignal:
        self.usual, self.recent, self.faults, self.counted = rise.before, 0, 0, 0
        self.marks = self.marks[-rise.counted :]
        self.raised = _Raised(self.marks[0], Recovery(FaultTally(rise.trials, rise.faults)), rise.counted)
        change = _in_words(fault, _share_of(rise), self.usual)
        return HealthSignal("opened", change, self.raised.began, rise.evidence, self._examples())

    def _follow(
        self, raised: _Raised, fault: CallFault, faulty: bool, counts: bool, threshold: float
    ) -> HealthSignal | None:
        usual, since, recovery = self.usual, raised.since_alert, raised.recovery
        since.trials, since.faults, since.counted = since.trials + 1, since.faults + faulty, since.counted + counts
        raised.counted += counts
        rate, weight = tolerated(usual.trials, usual.faults), raised.counted / recovery.raised.faults
        if recovery.is_back(rate, faulty=faulty, weight=min(weight, 1), fewest=_FEWEST_TO_RESOLVE):
            self.raised, self.marks = None, []
            return HealthSignal("resolved", f"{_WORDS[fault][0]} are as rare as before", raised.began)
        if faulty and not raised.is_confirmed and since.trials >= _FIRST_CONFIRMATION:
            evidence = usual.evidence_of(since.trials, since.faults, since.counted) / usual.dispersion()
            if evidence > threshold:
                raised.is_confirmed, change = True, _in_words(fault, recovery.raised.share, usual)
                return HealthSignal("confirmed", change, raised.began, evidence, self._examples())
        return None

    def _examples(self) -> tuple[str, ...]:
        return tuple(mark.id for mark in self.marks[-3:] if mark.id)


def _latest(bits: int, count: int) -> int:
    """How many of the lowest bits are set."""
    return (bits & (1 << count) - 1).bit_count()


def _share_of(rise: _Rise) -> float:
    """Its first fault is left out, since the stretch was chosen to begin with one."""
    return (rise.faults - 1) / (rise.trials - 1)


def _in_words(fault: CallFault, share: float, before: _Counts) -> str:
    return f"{share_in_words(share)} {_WORDS[fault][1]}, was {share_in_words(before.faults / before.trials)}"
