"""What each check of the gate hands back."""

from dataclasses import dataclass, field

from keelwatch.compare.flips import FlipTest


@dataclass
class ComparedAspect:
    """One respect in which the two sides may differ, with its tests and what to show of it."""

    kind: str
    title: str
    summary: str
    """It quotes no answer."""
    tests: list[FlipTest]
    details: list[str] = field(default_factory=list)
    """They may quote words of the answers, and names of tools."""
    examples: list[tuple[int, str]] = field(default_factory=list)
    """The numbers of the pairs that show it, best first, each with a remark or an empty text."""
    worse: int = 0
    better: int = 0
    """For a fault: in how many independent units only the candidate has it, and in how many only the approved side."""
