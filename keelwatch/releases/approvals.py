"""What is approved without a label: whatever an agent shows at first, and what an operator approved beforehand."""

from datetime import datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.releases.configuration import Configuration
from keelwatch.releases.release import Approver

FIRST_DAY, FIRST_EVENTS = timedelta(days=1), 200

_LONGEST_WAIT = timedelta(days=30)
_FEWEST_EVENTS = 25  # An approval waits for so many at least, since an edit of a prompt takes up to 20 to show.
_SAME_DEPLOY, _OTHER_STEPS = 20, 200


class FirstDay(Model):
    """The time in which what an environment shows is approved. Each aspect has its own, from its first report."""

    time: AwareDatetime
    first: int
    ended: int | None = None

    def advance(self, time: datetime, position: int) -> None:
        if self.ended is None and (time - self.time >= FIRST_DAY or position - self.first >= FIRST_EVENTS):
            self.ended = position

    def covers(self, position: int) -> bool:
        return self.ended is None or position < self.ended


class WaitingApproval(Model):
    """An approval of the next release. It covers one deploy: one release of each step, close together."""

    approver: Approver
    version: str | None
    step: str | None
    minutes: float
    time: AwareDatetime | None = None
    first: int = 0
    """Those of the first event after it."""
    lapsed: int | None = None
    used: dict[str, int] = Field(default_factory=dict)
    """Where each step's release began."""

    def advance(self, time: datetime, position: int) -> None:
        if self.time is None:
            self.time, self.first = time, position
        if self.version:
            is_over = time - self.time > _LONGEST_WAIT
        else:
            is_late = time - self.time > timedelta(minutes=self.minutes) and position - self.first >= _FEWEST_EVENTS
            is_over = is_late or position - min(self.used.values(), default=position) > _OTHER_STEPS
        if self.lapsed is None and is_over:
            self.lapsed = position

    def is_spent(self, position: int) -> bool:
        """It is kept for a while after it lapses, for a change that began in time and shows only later."""
        return self.lapsed is not None and position - self.lapsed > FIRST_EVENTS

    def covers(self, step: str, seen: Configuration, onset: int) -> bool:
        if self.step not in (None, step) or self.version not in (None, seen.version):
            return False
        return onset - self.used.get(step, onset) <= _SAME_DEPLOY and (self.lapsed is None or onset < self.lapsed)
