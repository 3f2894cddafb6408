"""Reads judge tasks, and finds the text of each one's event: in the ledger or, before it is sealed, in the log."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from keelwatch.queries.history import SealedHistory
from keelwatch.records.base import Interaction
from keelwatch.records.decisions import Judgement, JudgeTask
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.ports.log import Log, Message
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stage import readable
from keelwatch.stream_agents.state.detectors import progress_of


class TaskEvent(NamedTuple):
    """A task's event, with its text."""

    event: Interaction
    is_sealed: bool
    ledger_is_up: bool


class TaskReader:
    """The judge stage's port to the events. It goes on while ClickHouse is down, and never gives erased text."""

    def __init__(self, log: Log, state: State, history: SealedHistory) -> None:
        self._log, self._state, self._history, self._optional = log, state, history, OptionalReads()

    def due(self, batch: Sequence[Message]) -> list[tuple[Message, JudgeTask]]:
        """The tasks that are not known to have a verdict. One about a hijack takes the place of its event's other."""
        tasks: dict[EventKey, tuple[Message, JudgeTask]] = {}
        for message, task in readable(batch):
            if isinstance(task, JudgeTask):
                tasks.setdefault((*task.agent, task.verdict_id), (message, task))
        for task in [task for _, task in tasks.values() if task.trigger == "hijack"]:
            tasks.pop((*task.agent, Judgement.id_of(task.event_id)), None)
        judged = self._optional.attempt(partial(self._history.existing, Judgement, [*tasks])) or ()
        return [each for key, each in tasks.items() if key not in judged]

    def events(self, tasks: Sequence[JudgeTask]) -> dict[int, TaskEvent | None]:
        """By each task's index, with None for an erased one. In an outage it leaves out those that need the ledger."""
        keys = [(*task.agent, task.event_id) for task in tasks]
        sealed, found = self._optional.attempt(partial(self._history.events, keys)), {}
        for n, (key, task) in enumerate(zip(keys, tasks, strict=True)):
            event, logged = sealed.get(key) if sealed else None, None
            if event is None and (sealed is not None or not self._may_be_erased(task)):
                event = logged = self._from_log(task)
            if event is None and sealed is not None:
                # It may have left the log for the ledger just now.
                event = self._history.events([key]).get(key)
            if event or sealed is not None:
                found[n] = TaskEvent(event, not logged, sealed is not None) if event and event.text else None
        return found

    def _may_be_erased(self, task: JudgeTask) -> bool:
        """Kafka's copy of an event outlasts its erasure."""
        progress = progress_of(self._state, task.agent)
        return progress is None or (progress.erased_at is not None and progress.erased_at >= task.received)

    def _from_log(self, task: JudgeTask) -> Interaction | None:
        messages = self._log.fetch(*task.place) if task.place else ()
        found = readable([message for message in messages if (message.chain, message.offset) == task.place])
        return next((event for _, event in found if isinstance(event, Interaction)), None)
