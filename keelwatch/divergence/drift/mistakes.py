"""Tests whether an agent's checkable claims are wrong more often than they used to be."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

_WINDOWS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 100)
_MIN_REFERENCE, _BASELINE_MAX = 20, 1_000
_RECOVERY_EVIDENCE, _RECOVERY_WINDOW = 2.0, 48


class MistakeSignal(NamedTuple):
    """The opening, confirmation or end of a rise in wrong answers."""

    state: Literal["opened", "confirmed", "resolved"]
    summary: str
    evidence: float


class Mistakes(BaseModel):
    """The test of an agent's rate of wrong answers, with its stored counts.

    Only answers with a verified or refuted claim count. One is wrong if any of its claims is refuted.
    """

    checked: int = 0
    wrong: int = 0
    """These two are the baseline, which answers join once they are no longer recent."""
    recent: str = ""
    """A 1 for each wrong answer and a 0 for each right one, oldest first."""
    last_wrong: str = ""
    state: Literal["calm", "opened", "confirmed"] = "calm"

    def learn(self, *, wrong: bool) -> None:
        if self.checked < _BASELINE_MAX:
            self.checked, self.wrong = self.checked + 1, self.wrong + wrong

    def inherited(self) -> Self:
        """For the next release, which is held to this one's usual rate."""
        usual = self.recent if self.state == "calm" else ""
        return type(self)(checked=self.checked + len(usual), wrong=self.wrong + usual.count("1"))

    def await_confirmation(self) -> None:
        """Starts the confirmation of an open change again: only the answers from here on count towards it."""
        if self.state != "calm":
            self.recent, self.state = "", "opened"

    def step(self, *, wrong: bool, source: str, threshold: float) -> MistakeSignal | None:
        """`source` stands for the conversation or the request: a mistake that is repeated there counts once."""
        if wrong and source == self.last_wrong:
            return None
        self.last_wrong = source if wrong else self.last_wrong
        self.recent += "01"[wrong]
        if len(self.recent) > _WINDOWS[-1]:
            if self.state == "calm":
                self.learn(wrong=self.recent[0] == "1")
            self.recent = self.recent[1:]
        return self._follow(threshold) if self.state != "calm" else self._open(threshold) if wrong else None

    def _open(self, threshold: float) -> MistakeSignal | None:
        checked, wrong = self.checked + len(self.recent), self.wrong + self.recent.count("1")
        sizes = [size for size in _WINDOWS if size <= min(len(self.recent), checked - _MIN_REFERENCE)]
        tests = ((rise_evidence(checked, wrong, size, self.recent[-size:].count("1")), size) for size in sizes)
        evidence, size = max(tests, default=(0.0, 0))
        if evidence <= threshold:
            return None
        for answer in self.recent[:-size]:
            self.learn(wrong=answer == "1")
        self.recent, self.state = self.recent[-size:], "opened"
        return MistakeSignal("opened", self._rates(self.recent), evidence)

    def _follow(self, threshold: float) -> MistakeSignal | None:
        latest = self.recent[-_RECOVERY_WINDOW:]
        if len(latest) == _RECOVERY_WINDOW and (evidence := self._against_baseline(latest)) < _RECOVERY_EVIDENCE:
            self.recent, self.state = latest, "calm"
            return MistakeSignal("resolved", self._rates(latest), evidence)
        if self.state == "opened" and (evidence := self._against_baseline(self.recent)) > 2 * threshold:
            self.state = "confirmed"
            return MistakeSignal("confirmed", f"its evidence keeps growing: {self._rates(self.recent)}", evidence)
        return None

    def _against_baseline(self, answers: str) -> float:
        wrong = answers.count("1")
        return rise_evidence(self.checked + len(answers), self.wrong + wrong, len(answers), wrong)

    def _rates(self, answers: str) -> str:
        now, was = answers.count("1") / len(answers), self.wrong / self.checked
        return f"{now:.0%} of answers with checkable claims get one wrong, was {was:.0%}"


def rise_evidence(checked: int, wrong: int, size: int, wrong_within: int) -> float:
    """-ln of the chance that a window of this size holds so many of the wrong answers: Fisher's exact test."""
    ways = sum(math.comb(wrong, k) * math.comb(checked - wrong, size - k) for k in range(wrong_within, size + 1))
    return math.log(math.comb(checked, size)) - math.log(ways)
