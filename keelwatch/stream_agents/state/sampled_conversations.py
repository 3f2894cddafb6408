"""The conversations in the judge's sample, and when each is due. It holds no text.

Nobody says when a conversation ends. So it is judged once it has gone quiet, and a long one also as it goes. Each
verdict doubles the quiet that the next one waits for, or a slow chat would cost a call for every turn.
"""

import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.records.decisions import ConversationTurn, JudgeTask
from keelwatch.stream_agents.ports.state import Cached, State, Stored

COLLECTION = "conversations"
EVERY = 25
"""Events, after which a conversation is judged though it goes on."""
MOST_KEPT = 20_000
"""Past this many, the longest idle are judged and forgotten early, since each tick looks at them all."""

_LONGEST_QUIET, _FORGOTTEN_AFTER = timedelta(hours=6), timedelta(days=1)
_TURNS_KEPT = 2 * EVERY


class SampledConversation(Stored):
    """How far one conversation has come, and how far it has been judged."""

    latest: ConversationTurn
    noted: AwareDatetime
    turn_events: tuple[str, ...] = ()
    """The last event of each of its latest turns."""
    turns: int = 0
    new_turns: int = 0
    new_events: int = 0
    times_judged: int = 0

    def add(self, event: ConversationTurn, now: datetime) -> None:
        is_new = event.opens_turn or not self.turns or event.request not in (None, self.latest.request)
        added = max(event.turns - (self.latest.turns if self.turns else 0), is_new)
        earlier = self.turn_events if added else self.turn_events[:-1]
        self.turn_events = (*earlier, *[event.event_id] * min(max(added, 1), _TURNS_KEPT))[-_TURNS_KEPT:]
        self.new_turns = self.new_turns + added if self.new_turns else max(added, 1)
        self.turns, self.new_events, self.latest, self.noted = self.turns + added, self.new_events + 1, event, now

    def take_task(self) -> list[JudgeTask]:
        """One, if there is something new, and a second turn in which the agent could have given way."""
        if not self.new_events or self.turns < 2:
            return []
        about = self.latest.model_dump(include={"event_id", "place", "prompt"})
        about |= {"new_turns": self.new_turns, "turn_events": self.turn_events}
        self.new_turns, self.new_events, self.times_judged = 0, 0, self.times_judged + 1
        return [JudgeTask.caused_by(self.latest, trigger="conversation", **about)]

    def is_quiet(self, first_wait: timedelta, now: datetime) -> bool:
        wait = min(first_wait * 2 ** min(self.times_judged, 16), max(_LONGEST_QUIET, first_wait))
        return bool(now - self.noted >= wait)


Due = tuple[list[JudgeTask], Callable[[], bool]]
"""Tasks, and what saves the state once they are on the log."""


class SampledConversations:
    """Keeps a document for each sampled conversation, and says which are due."""

    def __init__(self, state: State) -> None:
        self._documents = Cached(state, COLLECTION, SampledConversation)

    def note(self, events: Sequence[ConversationTurn]) -> Due:
        """Events that were noted before change nothing."""
        found = self._documents.checkout({event.conversation for event in events})
        changed: dict[str, tuple[str, SampledConversation]] = {}
        tasks, now = [], datetime.now(UTC)
        for event in events:
            revision, known = changed.get(event.conversation) or found[event.conversation]
            if known and event.place[0] == known.latest.place[0] and event.place[1] <= known.latest.place[1]:
                continue
            # Under a derived id, what does not carry the last event on may be somebody else's conversation.
            if known and event.is_derived and event.length <= known.latest.length:
                tasks += known.take_task()
                known = None
            known = known or SampledConversation(latest=event, noted=now)
            known.add(event, now)
            tasks += known.take_task() if known.new_events >= EVERY else []
            changed[event.conversation] = revision, known
        return tasks, lambda: self._documents.commit(changed)

    def quiet_for(self, seconds: float) -> Due:
        """It also forgets those that have long been idle."""
        now, wait = datetime.now(UTC), timedelta(seconds=seconds)
        current, oldest = self._documents.current(), now - _FORGOTTEN_AFTER - wait
        surplus = heapq.nsmallest(len(current) - MOST_KEPT, current, key=lambda name: current[name].noted)
        idle = {*surplus, *(name for name, each in current.items() if each.noted < oldest)}
        return self._take(current, lambda each: each.is_quiet(wait, now), idle)

    def ended_with(self, tenant: str, source: str) -> Due:
        """Those whose latest event came from this source, such as a replayed file that has been read to its end."""
        current = self._documents.current()
        return self._take(current, lambda each: (each.latest.tenant, each.latest.source) == (tenant, source))

    def _take(
        self,
        current: Mapping[str, SampledConversation],
        is_due: Callable[[SampledConversation], bool],
        idle: Collection[str] = (),
    ) -> Due:
        due = (name for name, each in current.items() if each.new_events and each.turns > 1 and is_due(each))
        tasks: list[JudgeTask] = []
        changed: dict[str, tuple[str, SampledConversation | None]] = {}
        for name, (revision, known) in self._documents.checkout(sorted({*due, *idle})).items():
            if known and known.noted == current[name].noted:
                tasks += known.take_task()
                changed[name] = revision, None if name in idle else known
        return tasks, lambda: self._documents.commit(changed)
