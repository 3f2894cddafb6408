"""All the health tests of one release, and which of them each model call goes to."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from keelwatch.divergence.health.calls import CheckedCall
from keelwatch.divergence.health.failures import FAILURES, FailureTest
from keelwatch.divergence.health.habits import Habits
from keelwatch.divergence.health.rates import RateTest
from keelwatch.divergence.health.signals import EventMark, HealthSignal
from keelwatch.divergence.health.usage import Measure, UsageTest
from keelwatch.records.call_faults import CallFault

ANSWER_FAULTS: tuple[CallFault, ...] = tuple(fault for fault in get_args(CallFault) if fault != "error")
MEASURES: tuple[Measure, ...] = get_args(Measure)
"""Each of these and of ANSWER_FAULTS is also the name of its test."""

Scope = Literal["failures", "faults", "all"]
"""Which tests take a call: that of failed calls, those of its answer's faults too, or also latency and tokens."""

_CONVERSATIONS_KEPT = 64
_BYTES_A_TOKEN, _READ_FOR_ONE_WRITTEN = 4, 50


class CallOrigin(NamedTuple):
    """Which event a call is, and keyed hashes of what ties it to others."""

    mark: EventMark
    conversation: str
    request: str


@dataclass
class HealthTests:
    """A release's tests of faults, failed calls, latency and tokens. It holds no text, and reads no clock."""

    habits: Habits = field(default_factory=Habits)
    rates: dict[CallFault, RateTest] = field(default_factory=dict)
    failures: FailureTest = field(default_factory=FailureTest)
    usage: dict[Measure, UsageTest] = field(default_factory=dict)
    conversations: list[str] = field(default_factory=list)
    """The latest of those whose calls count input tokens and do not show their history."""
    reports_reasons: bool = False
    reports_seconds: bool = False

    def step(
        self, call: CheckedCall, origin: CallOrigin, threshold: float, scope: Scope = "all"
    ) -> dict[str, HealthSignal]:
        """Returns the signals by their tests' names."""
        if not call.checks:
            return {}
        self._note_what_is_reported(call)
        signals = self.failures.step(call.has_failed, origin.request, call.http_status, origin.mark, threshold)
        # What gets through during an outage says nothing of the agent.
        if not (call.has_failed or scope == "failures" or self.failures.in_outage):
            signals |= self._step_faults(call, origin, threshold)
            signals |= self._step_usage(call, origin) if scope == "all" else {}
        return signals

    def learn_answers(self, calls: Iterable[tuple[CheckedCall, CallOrigin]]) -> None:
        """Starts the tests of answers, latency and tokens afresh, with these calls as their baseline."""
        self.habits, self.rates, self.usage, self.conversations = Habits(), {}, {}, []
        for call, origin in calls:
            self.reports_reasons |= call.ended_as_usual
            self.reports_seconds |= call.is_whole and call.seconds is not None
            self._step_faults(call, origin, math.inf)
            self._step_usage(call, origin)
        for rate in self.rates.values():
            rate.settle()
        for test in self.usage.values():
            if test.raised:
                test.excuse()

    def inherited(self) -> "HealthTests":
        """For the next release, which is held to this one's usual rates."""
        heir = copy.deepcopy(self)
        heir.settle()
        heir.usage = {measure: test.inherited() for measure, test in heir.usage.items()}
        return heir

    def settle(self) -> None:
        """Drops every open alert, with the calls that raised it."""
        for each in self._tests():
            each.settle()

    def excuse_usage(self) -> None:
        for test in self.usage.values():
            test.excuse()

    def usage_differences(self) -> tuple[str, ...]:
        """From the predecessor's, for a release's report."""
        return tuple(filter(None, (test.difference(measure) for measure, test in self.usage.items())))

    def suspicions(self, threshold: float) -> tuple[str, ...]:
        return tuple(filter(None, (rate.suspicion(fault, threshold) for fault, rate in self.rates.items())))

    def await_confirmation(self, test: str, threshold: float) -> None:
        """Starts the confirmation of a test's open alert again: only the calls from here on count towards it."""
        if test == FAILURES:
            self.failures.await_confirmation(threshold)
        for fault, rate in self.rates.items():
            if fault == test:
                rate.await_confirmation()

    def forget_events(self) -> None:
        """Drops every id and hash, and keeps the counts."""
        self.conversations = []
        for each in self._tests():
            each.forget_events()

    def _tests(self) -> list[RateTest | FailureTest | UsageTest]:
        return [*self.rates.values(), self.failures, *self.usage.values()]

    def _note_what_is_reported(self, call: CheckedCall) -> None:
        """An app that begins to report more, as after an upgrade of its SDK, shows faults that it always had."""
        if call.ended_as_usual and not self.reports_reasons:
            self.reports_reasons = True
            self.rates = {f: rate for f, rate in self.rates.items() if rate.raised or f not in ("cut", "filtered")}
        if call.is_whole and call.seconds is not None and not self.reports_seconds:
            self.reports_seconds = True
            self.usage = {measure: test for measure, test in self.usage.items() if test.raised}
            if not (self.failures.burst or self.failures.is_failing):
                self.failures = FailureTest()

    def _step_faults(self, call: CheckedCall, origin: CallOrigin, threshold: float) -> dict[str, HealthSignal]:
        signals: dict[str, HealthSignal] = {}
        sources = (origin.conversation, origin.request)
        for fault, faulty in self.habits.checks(call).items():
            if fault != "error":
                rate = self.rates.get(fault) or self.rates.setdefault(fault, RateTest())
                if signal := rate.step(fault, faulty, sources, origin.mark, threshold):
                    signals[fault] = signal
        self.habits.learn(call, but_for=[fault for fault, rate in self.rates.items() if rate.raised])
        return signals

    def _step_usage(self, call: CheckedCall, origin: CallOrigin) -> dict[str, HealthSignal]:
        signals: dict[str, HealthSignal] = {}
        for measure, value, size in self._usage_of(call, origin) if call.is_whole else ():
            test = self.usage.get(measure) or self.usage.setdefault(measure, UsageTest())
            if signal := test.step(measure, value, size, origin.mark):
                signals[measure] = signal
        return signals

    def _usage_of(self, call: CheckedCall, origin: CallOrigin) -> Iterable[tuple[Measure, float, float]]:
        """Each measure that it reports, with the size that goes with it, in tokens."""
        asked, answered = call.request_size / _BYTES_A_TOKEN, call.answer_size / _BYTES_A_TOKEN
        if call.seconds is not None:
            work = (call.output_tokens or answered) + (call.input_tokens or asked) / _READ_FOR_ONE_WRITTEN
            yield "latency", call.seconds, work
        if call.output_tokens:
            yield "output_tokens", call.output_tokens, answered
        if call.input_tokens and (call.shows_history or self._opens(origin.conversation)):
            yield "input_tokens", call.input_tokens, asked

    def _opens(self, conversation: str) -> bool:
        """Whether it is its conversation's first call. A later one's input has grown by what cannot be seen."""
        if is_known := conversation in self.conversations:
            self.conversations.remove(conversation)
        self.conversations = [*self.conversations[1 - _CONVERSATIONS_KEPT :], conversation]
        return not is_known
