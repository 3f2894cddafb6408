"""Reads judge tasks, and finds the text of each one's event: in the ledger or, before it is sealed, in the log."""

from collections.abc import Iterator, Sequence
from functools import partial

from keelwatch.queries.history import SealedHistory
from keelwatch.records.base import Interaction, Text
from keelwatch.records.decisions import Judgement, JudgeTask
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.ports.log import Log, Message
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stage import readable
from keelwatch.stream_agents.state.detectors import progress_of


class TaskReader:
    """The judge stage's port to the events. It goes on while ClickHouse is down, and never gives erased text."""

    def __init__(self, log: Log, state: State, history: SealedHistory) -> None:
        self._log, self._state, self._history, self._optional = log, state, history, OptionalReads()

    def due(self, batch: Sequence[Message]) -> Iterator[tuple[tuple[str, int], JudgeTask, Text | None]]:
        """The place, task and text for each event that is not known to have a verdict."""
        tasks: dict[EventKey, tuple[Message, JudgeTask]] = {}
        for message, task in readable(batch):
            if isinstance(task, JudgeTask):
                tasks.setdefault((*task.agent, task.event_id), (message, task))
        answer = self._optional.attempt(partial(self._sealed, [*tasks]))
        judged, sealed = answer or (set(), {})
        for key, (message, task) in tasks.items():
            if key in judged:
                continue
            event = sealed.get(key)
            if event is None and (answer or not self._may_be_erased(task)):
                event = self._from_log(task)
            event = event or self._history.events([key]).get(key)
            yield (message.chain, message.offset), task, event.text if event else None

    def _sealed(self, keys: Sequence[EventKey]) -> tuple[set[EventKey], dict[EventKey, Interaction]]:
        """The events whose verdict is sealed, and those of the others that are sealed themselves."""
        verdicts = {(*key[:2], Judgement.id_of(key[2])): key for key in keys}
        judged = {verdicts[found] for found in self._history.existing(Judgement, [*verdicts])}
        return judged, self._history.events([key for key in keys if key not in judged])

    def _may_be_erased(self, task: JudgeTask) -> bool:
        """Kafka's copy of an event outlasts its erasure."""
        progress = progress_of(self._state, task.agent)
        return progress is None or (progress.erased_at is not None and progress.erased_at >= task.received)

    def _from_log(self, task: JudgeTask) -> Interaction | None:
        messages = self._log.fetch(*task.place) if task.place else ()
        found = readable([message for message in messages if (message.chain, message.offset) == task.place])
        return next((event for _, event in found if isinstance(event, Interaction)), None)
