"""The result of a comparison. `keelwatch compare --json` prints it as it stands."""

from dataclasses import dataclass, field
from typing import Literal

GateVerdict = Literal["no_change_shown", "changed", "cannot_tell"]
EXIT_STATUS: dict[GateVerdict, int] = {"no_change_shown": 0, "changed": 1, "cannot_tell": 2}


@dataclass
class ExamplePair:
    """A pair that shows a difference. Its texts are masked, and long ones have lost their middle."""

    request: str
    approved: str
    candidate: str
    approved_place: str
    candidate_place: str
    remark: str


@dataclass
class AspectResult:
    """What one check found."""

    kind: str
    title: str
    result: Literal["changed", "possible", "not_shown"]
    """A possible one is worth a look, and may be chance."""
    p_value: float
    """How often chance alone makes any of the checks as clear as this one."""
    summary: str
    details: list[str]
    examples: list[ExamplePair]


@dataclass
class SideSummary:
    """What became of one side's rows."""

    name: str
    rows: int
    bad_rows: int
    unpaired: int
    unanswered: int


@dataclass
class Sensitivity:
    """The smallest changes that these pairs would show four times in five. Smaller ones may have been missed."""

    length_percent: int | None
    """None if too few pairs have a text on both sides."""
    fault_percent: int
    approved_refusals: int
    """A refusal can be seen to be lost only among these."""


@dataclass
class GateReport:
    """Whether the candidate differs from the approved release, in what, and how surely."""

    verdict: GateVerdict
    pairs: int
    independent_pairs: int
    """The repeats of a request count as one, and so do the turns of a conversation."""
    approved: SideSummary
    candidate: SideSummary
    level: float
    p_value: float | None = None
    reasons: list[str] = field(default_factory=list)
    """Why it cannot tell."""
    differences: list[AspectResult] = field(default_factory=list)
    could_have_missed: Sensitivity | None = None
