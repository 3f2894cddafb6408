"""When checkpoints are signed by the clock, and what happens while their storage is down."""

import logging
import time
from collections.abc import Callable

from keelwatch.errors import StorageError
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.stream_agents.state.alarm import StorageAlarm
from keelwatch.stream_agents.state.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


class LastRound(Stored):
    """When a worker last took its turn to sign checkpoints."""

    at: float


class CheckpointRounds:
    """Signs the checkpoints that are due. Each call is one round.

    A bucket charges for each request, so one worker has a turn in each interval, however many there are. An outage
    holds nothing else up: the heads stay in the live state, and the next checkpoint covers all that came meanwhile.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        state: State,
        alarm: StorageAlarm,
        settings: Settings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._checkpoints, self._alarm, self._clock = checkpoints, alarm, clock
        self._rounds = Collection(state, "store", LastRound)
        self._every = settings.checkpoint_bucket.every if settings.checkpoint_bucket else 0
        self._patience = settings.stalled_after
        self._failing_since: float | None = None

    def __call__(self) -> None:
        now = self._clock()
        if self._failing_since is None and not self._take_turn(now):
            return
        try:
            self._checkpoints.sign()
        except StorageError as error:
            if self._failing_since is None:
                self._failing_since = now
                logger.warning("checkpoints wait: %s", error)
            if self._clock() - self._failing_since >= self._patience:
                self._alarm.sound(str(error))
        else:
            self._failing_since = None
            self._alarm.clear()

    def _take_turn(self, now: float) -> bool:
        if not self._every:
            return True
        revision, last = self._rounds.checkout(["checkpoints"])["checkpoints"]
        # Either way, so that a clock which was far ahead stops nobody.
        is_due = last is None or abs(now - last.at) >= self._every
        return is_due and self._rounds.commit({"checkpoints": (revision, LastRound(at=now))})
