"""An incident of Keelwatch itself, which any process may raise and which is announced once."""

from datetime import UTC, datetime

from pydantic import AwareDatetime

from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.findings import Alert
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import Collection, State, Stored


class AlarmState(Stored):
    """An alarm that is on, and whether its incident has been opened."""

    since: AwareDatetime
    announced: bool = False


class LedgerAlarm:
    """Opens an incident when the ledger does not verify, and resolves it when it does again."""

    KIND = "ledger_broken"

    def __init__(self, log: Log, state: State) -> None:
        self._log, self._alarms = log, Collection(state, "alarms", AlarmState)

    def sound(self, problem: str) -> None:
        raised = self._alarms.update(self.KIND, lambda found: found or AlarmState(since=datetime.now(UTC)))
        if raised and not raised.announced:
            self._announce(raised, "opened", f"the ledger does not verify: {problem}")
            self._alarms.update(self.KIND, lambda found: found and AlarmState(since=found.since, announced=True))

    def clear(self) -> None:
        if raised := self._alarms.get(self.KIND):
            self._announce(raised, "resolved", "the ledger verifies again")
            self._alarms.update(self.KIND, lambda _: None)

    def _announce(self, raised: AlarmState, state: str, summary: str) -> None:
        incident = derive_id(self.KIND, raised.since.isoformat())
        fields = {"alert": self.KIND, "state": state, "incident": incident, "began": raised.since}
        self._log.append([Alert.now(FLEET, id=derive_id(incident, state), summary=summary, **fields)])
