"""An incident of Keelwatch itself, which any process may raise and which is announced once."""

from datetime import UTC, datetime
from typing import ClassVar

from pydantic import AwareDatetime

from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.findings import Alert, AlertKind
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import Collection, State, Stored


class AlarmState(Stored):
    """An alarm that is on, and whether its incident has been opened."""

    since: AwareDatetime
    announced: bool = False


class Alarm:
    """Opens an incident when something is wrong with Keelwatch itself, and resolves it when that is over."""

    KIND: ClassVar[AlertKind]
    WRONG: ClassVar[str]
    WELL: ClassVar[str]

    def __init__(self, log: Log, state: State) -> None:
        self._log, self._alarms = log, Collection(state, "alarms", AlarmState)

    def sound(self, problem: str) -> None:
        raised = self._alarms.update(self.KIND, lambda found: found or AlarmState(since=datetime.now(UTC)))
        if raised and not raised.announced:
            self._announce(raised, "opened", f"{self.WRONG}: {problem}")
            self._alarms.update(self.KIND, lambda found: found and AlarmState(since=found.since, announced=True))

    def clear(self) -> None:
        if raised := self._alarms.get(self.KIND):
            self._announce(raised, "resolved", self.WELL)
            self._alarms.update(self.KIND, lambda _: None)

    def _announce(self, raised: AlarmState, state: str, summary: str) -> None:
        incident = derive_id(self.KIND, raised.since.isoformat())
        fields = {"alert": self.KIND, "state": state, "incident": incident, "began": raised.since}
        self._log.append([Alert.now(FLEET, id=derive_id(incident, state), summary=summary, **fields)])


class LedgerAlarm(Alarm):
    """The alarm for a ledger that does not verify."""

    KIND, WRONG, WELL = "ledger_broken", "the ledger does not verify", "the ledger verifies again"


class StorageAlarm(Alarm):
    """The alarm for a folder or a bucket that takes no checkpoints."""

    KIND, WRONG, WELL = "checkpoints_unsaved", "new entries get no checkpoint", "checkpoints are saved again"


class WebhookAlarm(Alarm):
    """The alarm for a checkpoint webhook that takes none."""

    KIND, WRONG, WELL = "checkpoints_unsent", "new checkpoints are not sent", "no checkpoint waits to be sent any more"
