"""What is approved without a label: whatever an agent shows at first, and what an operator approved beforehand."""

from collections.abc import Collection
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
    """Those of the first event after it, under its label if it names one."""
    lapsed: int | None = None
    used: dict[str, int] = Field(default_factory=dict)
    """Where each step's release began."""
    offered: list[str] = Field(default_factory=list)
    """The tools that have been on offer since then."""

    def advance(self, seen: Configuration, position: int) -> None:
        if self.time is None and self.version in (None, seen.version):
            self.time, self.first = seen.time, position
        if self.time is None:
            is_over = seen.time - self.approver.time > _LONGEST_WAIT
        else:
            is_late = (
                seen.time - self.time > timedelta(minutes=self.minutes) and position - self.first >= _FEWEST_EVENTS
            )
            is_over = is_late or position - min(self.used.values(), default=position) > _OTHER_STEPS
        if self.lapsed is None and is_over:
            self.lapsed = position

    def note_tools(self, seen: Configuration) -> None:
        if self.used and seen.tools:
            self.offered = sorted({*self.offered, *seen.tools})

    def is_spent(self, position: int) -> bool:
        """It is kept for a while after it lapses, for a change that began in time and shows only later."""
        return self.lapsed is not None and position - self.lapsed > FIRST_EVENTS

    def covers(self, step: str, seen: Configuration, onset: int, only_tools: Collection[str] = ()) -> bool:
        """`only_tools` are all that changed, of a step that offers a few at a time and so shows them one by one."""
        if self.step not in (None, step) or self.version not in (None, seen.version):
            return False
        is_first_offer = bool(only_tools) and not set(only_tools) & set(self.offered)
        is_same_deploy = is_first_offer or onset - self.used.get(step, onset) <= _SAME_DEPLOY
        return is_same_deploy and (self.lapsed is None or onset < self.lapsed)
