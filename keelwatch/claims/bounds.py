"""The bounds that every check works under, and the errors that end a check early."""

from dataclasses import dataclass

from keelwatch.claims.claim import ClaimVerdict, refused

MAX_CLAIMS = 2_000
MAX_DIGITS = 4_096
MAX_BITS = 13_607  # as many as MAX_DIGITS digits need
MAX_TERMS = 256
MAX_NESTING = 40
MAX_STEPS = 500_000
"""For one text. A step is about a microsecond of work, but it is counted, so a text has one result on any machine."""


class ClaimTooLargeError(Exception):
    """This claim is past a bound. Refuse it, and go on to the next."""

    @property
    def verdict(self) -> ClaimVerdict:
        return ClaimVerdict("REFUSED", str(self), bounded=True)


class UnreadableError(Exception):
    """This is no arithmetic with one plain value. Refuse the claim."""

    @property
    def verdict(self) -> ClaimVerdict:
        return refused(str(self))


class OutOfStepsError(Exception):
    """The text has had its share of work. Stop."""


@dataclass(slots=True)
class WorkLimit:
    """The steps of work that are left for one text. Spending more raises OutOfStepsError."""

    steps: int = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfStepsError
