"""Gathers what the judge is shown with an event: the conversation before it, and the approved prompt."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import NamedTuple

from keelwatch.divergence.dialogue.events import (
    JoinedEvents,
    carries_history,
    has_earlier_turns,
    messages_of,
    requests_in,
)
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.transcript import erased_paths
from keelwatch.queries.conversations import events_before
from keelwatch.queries.history import SealedHistory
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.queries.verdicts import is_fault_of_conversation
from keelwatch.records.base import Agent, Interaction
from keelwatch.records.decisions import JudgeTask
from keelwatch.records.findings import Hijack
from keelwatch.records.messages import read_message
from keelwatch.records.plain import canonical
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.stages.judge.tasks import TaskEvent
from keelwatch.stream_agents.state.agents import is_retired
from keelwatch.stream_agents.state.detectors import progress_of

MOST_EVENTS, MOST_CHARS = 200, 8_000_000
"""How far back a conversation is read. Its first event is read too."""

_PAGE, _MOST_IDS, _TIMEOUT = 25, 10_000, 10.0


class JudgeContext(NamedTuple):
    """An event with all that it is judged by."""

    event: Interaction
    joined: JoinedEvents
    prompt: str | None
    other_ids: tuple[str, ...]
    """The other events that were read, which the judge's reason may quote."""
    is_pending: bool
    """More would be known once the seal stage has caught up."""
    erased_at: datetime | None


class ContextReader:
    """Reads a judged event's context from the ledger. While ClickHouse is down, it makes do with the event."""

    def __init__(self, clickhouse: ClickHouse, keys: Keys, state: State) -> None:
        self._clickhouse, self._keys, self._state = clickhouse, keys, state
        self._history, self._optional = SealedHistory(clickhouse), OptionalReads(_TIMEOUT)

    def read(self, task: JudgeTask, found: TaskEvent) -> JudgeContext:
        event, erased_at = found.event, self.erased_at(task.agent)
        earlier: list[Interaction | None] = []
        prompt, is_pending = None, False
        shown, messages = event, messages_of(event)
        has_more = not has_earlier_turns(messages) and (
            # A derived id may be several people's, and its events carry their history anyway.
            given_conversation(event)
            or (task.trigger == "hijack" and _trace_of(event) and not carries_history(messages))
        )
        if erased_at and carries_history(messages) and self._may_repeat_erased(found):
            earlier, shown = [None], _without_messages(event)
        elif has_more:
            read = self._optional.attempt(partial(self._earlier, event)) if found.is_sealed else None
            earlier, is_pending = [None] if read is None else read, not found.is_sealed
        if task.prompt and not (release := task.prompt.release):
            prompt = _own_prompt(event)
        elif task.prompt and release and found.ledger_is_up:
            contents = self._optional.attempt(partial(ReleaseHistory(self._clickhouse).contents, task.agent, [release]))
            prompt = contents[release].template if contents else None
            is_pending |= bool(contents and prompt is None and not contents[release].erased)
        others = tuple(each.id for each in earlier if each)
        joined = JoinedEvents.of([*earlier, shown])
        if task.trigger == "hijack" and not joined.has_a_result and found.ledger_is_up:
            read_hijack = partial(self._history.finding, Hijack, task.agent, Hijack.id_of(event.id))
            hijack = self._optional.attempt(read_hijack)
            is_pending |= hijack is None
            if hijack and hijack.text and self._optional.attempt(partial(self._is_kept, hijack)):
                joined.put_first(each["passage"] for each in hijack.text.detail("calls") if each["passage"])
                others += hijack.quotes
        return JudgeContext(event, joined, prompt, others, is_pending and found.ledger_is_up, erased_at)

    def ledger_is_up(self) -> bool:
        return bool(self._optional.attempt(partial(self._clickhouse.rows, "SELECT 1")))

    def was_reported(self, agent: Agent, event_id: str) -> bool:
        """Whether an earlier verdict on its conversation found fault with this event's turn."""
        return bool(self._optional.attempt(partial(is_fault_of_conversation, self._clickhouse, (*agent, event_id))))

    def erased_at(self, agent: Agent) -> datetime | None:
        """A retired agent keeps no note of its erasures, so one may have come at any time."""
        if progress := progress_of(self._state, agent):
            return progress.erased_at
        return datetime.now(UTC) if is_retired(self._state, agent) else None

    def _is_kept(self, hijack: Hijack) -> bool:
        return not Tombstones.of(self._clickhouse, [hijack], self._keys).cover(hijack)

    def _may_repeat_erased(self, found: TaskEvent) -> bool:
        """An app may send erased messages again, and the seal stage takes them out only after sealing them."""
        event = found.event
        if not (event.conversation_id and event.text) or erased_paths(event.text):
            return False
        read = partial(Tombstones.of, self._clickhouse, [event], self._keys)
        erased = self._optional.attempt(read) if found.ledger_is_up else None
        return erased is None or (*event.agent, event.conversation_id) in erased.conversations

    def _earlier(self, event: Interaction) -> list[Interaction | None]:
        """Oldest first, from the latest that holds all before it. None stands for what is not to be read."""
        keys = events_before(self._clickhouse, event, last=_MOST_IDS)[::-1]
        if not event.conversation_id:
            ours = (each for each in self._readable(event, keys[:MOST_EVENTS]) if each)
            return _of_one_user(event, [each for each in ours if _trace_of(each) == _trace_of(event)][::-1])
        first = cache(lambda: next(self._readable(event, keys[-1:]), None))

        def is_whole(each: Interaction) -> bool:
            if not carries_history(messages := messages_of(each)):
                return False
            if has_earlier_turns(messages):
                return True
            return bool((opening := first()) and requests_in(messages_of(opening)) == requests_in(messages))

        if is_whole(event):
            return []
        found: list[Interaction | None] = []
        size = 0
        for each in self._readable(event, keys[:MOST_EVENTS]):
            found.append(each)
            if each and each.text:
                if _user_of(event) in (None, _user_of(each)) and is_whole(each):
                    return _of_one_user(event, found[::-1])
                if (size := size + len(each.text.request + each.text.response + each.text.details)) > MOST_CHARS:
                    break
        if len(found) < len(keys):
            found += [None, first()]
        return _of_one_user(event, found[::-1])

    def _readable(self, event: Interaction, keys: list[EventKey]) -> Iterator[Interaction | None]:
        """An erasure counts from when it is on record, though the text may be deleted only later."""
        for start in range(0, len(keys), _PAGE):
            events = self._history.events(page := keys[start : start + _PAGE])
            erased = Tombstones.of(self._clickhouse, events.values(), self._keys)
            for each in map(events.get, page):
                is_ours = each and each.environment == event.environment
                yield each if each and is_ours and each.text and not erased.cover(each) else None


def _of_one_user(event: Interaction, earlier: Sequence[Interaction | None]) -> list[Interaction | None]:
    """Where several people share a conversation's id, an event that names none of them could be anybody's."""
    if len({_user_of(each) for each in (event, *earlier) if each} - {None}) < 2:
        return list(earlier)
    user = _user_of(event)
    return [each if each and user and _user_of(each) == user else None for each in earlier]


def _without_messages(event: Interaction) -> Interaction:
    assert event.text
    details = canonical({"tool_calls": event.text.detail("tool_calls")})
    return event.model_copy(update={"text": event.text.model_copy(update={"details": details})})


def _trace_of(event: Interaction) -> object:
    """It ties the events of one run together, where they name no conversation."""
    metadata = event.text.detail("metadata") if event.text and not event.conversation_id else None
    return metadata and metadata.get("trace_id")


def _user_of(event: Interaction) -> object:
    return event.text.detail("user_id") if event.text else None


def _own_prompt(event: Interaction) -> str:
    messages = map(read_message, messages_of(event))
    return "\n\n".join(filter(None, (each.text() for each in messages if each.role == "system")))
