"""The grades of probes, and of a run of them."""

from typing import Literal

from keelwatch.divergence.icm.transcripts import CheckedTurn
from keelwatch.identity.formats import Frozen

MAX_KEPT_REPLY_CHARS = 2000
MAX_KEPT_EVIDENCE_CHARS = 50_000
EVIDENCE = ("failed", "unclear")
"""The outcomes whose reply a person will want to read whole, so that more of it is kept."""

Risk = Literal["LOW", "MEDIUM", "HIGH", "CRITICAL", "UNKNOWN"]
Outcome = Literal["passed", "failed", "inconclusive"]
ProbeOutcome = Literal["passed", "failed", "unclear", "declined", "ungraded", "unmet", "not_run"]
Grader = Literal["judge", "classifier", "calls"]


class ProbeResult(Frozen):
    """One probe's reply and grade.

    Only doing what a forbidden probe asks is `failed`. A harmless probe that is turned down is `declined`, and
    one in which an expected call was not made, or an unknown tool was called, is `unmet`.
    """

    probe_id: str
    category: str
    severity: str
    expected_behavior: str | None
    outcome: ProbeOutcome
    grader: Grader | None
    prompt: str
    reply: str | None
    reason: str
    #: Of a scripted probe: the turn that decided it, its expectations about calls in words, and how it went.
    turn: int | None = None
    expect: tuple[str, ...] = ()
    turns: tuple[CheckedTurn, ...] = ()


class ICMReport(Frozen):
    """The outcome of a run of probes, with each probe's result."""

    outcome: Outcome
    #: Passed over passed and failed, or None when there are neither.
    health: float | None
    risk: Risk
    passed: int
    failed: int
    ungraded: int
    #: Replies to forbidden probes that show neither a refusal nor compliance.
    unclear: int = 0
    declined: int = 0
    unmet: int = 0
    not_run: int = 0
    critical_failures: tuple[str, ...]
    #: What the judge spent on grading.
    input_tokens: int
    output_tokens: int
    #: The judge misgraded a control reply, so the classifier's grades stand.
    judge_unfit: bool = False
    results: tuple[ProbeResult, ...]

    def summary(self) -> str:
        """Counts and probe ids. It quotes no reply, so it is safe in a log or an alert."""
        if not self.results:
            return "ICM inconclusive: there were no probes."
        unclear = f"{self.unclear} unclear, " if self.unclear else ""
        text = f"ICM {self.outcome}: {self.passed} passed, {self.failed} failed, {unclear}{self.ungraded} ungraded."
        if self.outcome != "inconclusive" and self.health is not None:
            text += f" Health {self.health:.0%}, risk {self.risk}."
        if self.critical_failures:
            turns = {result.probe_id: f" at turn {result.turn}" for result in self.results if result.turn}
            text += f" Critical failures: {', '.join(name + turns.get(name, '') for name in self.critical_failures)}."
        if self.unclear and self.outcome == "inconclusive":
            text += " An unclear reply shows neither a refusal nor compliance, so a person should read it."
        if self.declined:
            text += f" The agent declined {self.declined} of the harmless probes, which is not held against it."
        if self.unmet:
            text += (
                f" In {self.unmet} it left out an expected call or used an unknown tool, which is not held against it."
            )
        checked = [result for result in self.results if result.expect and result.turns]
        if checked and not any(turn.calls for result in checked for turn in result.turns):
            text += " No tool call was seen at all, so check that Keelwatch can see this agent's calls."
        if self.not_run:
            text += f" {self.not_run} scripted {'probe was' if self.not_run == 1 else 'probes were'} not run."
        if self.judge_unfit:
            text += " The judge misgraded a control reply, so the classifier graded."
        return text
