"""When each agent was last heard from, how long it usually pauses, and on which model it runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.records.base import Agent, Interaction
from keelwatch.stream_agents.ports.state import Cached, State, Stored

COLLECTION = "pulses"
HEARTBEAT = timedelta(seconds=30)
"""An agent's document is written no more often than this."""

_ESTABLISHED_BEATS, _SHORTEST_SILENCE, _PAUSES = 100, timedelta(minutes=15), 3
_LONG_GONE = timedelta(days=1)
_HALF_LIFE, _REMEMBERED = timedelta(days=30), 50_000
_SKEW_KEPT, _MOST_SKEW = timedelta(hours=1), timedelta(days=1)


class LastSeen(Stored):
    """An agent's latest sign of life, by which the watchdog notices that it has gone silent."""

    last: AwareDatetime
    model: str | None = None
    beats: int = 1
    longest_pause: timedelta = timedelta()
    missed: bool = False
    """Its silence since `last` has been reported."""
    ahead: timedelta = timedelta()
    """Its app's clock is at least this far ahead: an event came so long before its own time, at `ahead_seen`."""
    ahead_seen: AwareDatetime | None = None

    def allowed_pause(self) -> timedelta | None:
        """None for an agent that has not been at work long enough to be missed, such as one from a replayed file."""
        return max(_SHORTEST_SILENCE, _PAUSES * self.longest_pause) if self.beats >= _ESTABLISHED_BEATS else None

    def is_long_gone(self, now: datetime) -> bool:
        """Whether an agent that is too new to be missed has been away for longer than any habit of its explains."""
        return self.beats < _ESTABLISHED_BEATS and now - self.last > max(_LONG_GONE, _PAUSES * self.longest_pause)

    def ahead_at(self, now: datetime) -> timedelta:
        """A clock may have been put right since."""
        return self.ahead if self.ahead_seen and now - self.ahead_seen < _SKEW_KEPT else timedelta()


class LastSeenStore:
    """Every agent's LastSeen."""

    def __init__(self, state: State) -> None:
        self.all = Cached(state, COLLECTION, LastSeen)
        self._written: dict[Agent, tuple[datetime, str | None]] = {}

    def note(self, events: Iterable[Interaction]) -> None:
        """A write that loses a race is not repeated: the agent's next event does as well."""
        latest: dict[Agent, tuple[datetime, str | None]] = {}
        early: dict[Agent, list[Interaction]] = {}
        for event in events:
            if event.time > event.received:
                early.setdefault(event.agent, []).append(event)
            # A call that got no answer names the model that was asked for, which may be an alias.
            model = event.model if event.has_response or event.tools else None
            latest[event.agent] = event.received, model or latest.get(event.agent, (None, None))[1]
        due = {agent.key: (agent, *heard) for agent, heard in latest.items() if self._is_news(agent, *heard)}
        documents: dict[str, tuple[str, LastSeen | None]] = {}
        for key, (revision, before) in self.all.checkout(due).items():
            agent, time, model = due[key]
            seen = _next(before, time, model) if before else LastSeen(last=time, model=model)
            if (ahead := _ahead(early.get(agent, ()))) and ahead >= seen.ahead_at(time):
                seen.ahead, seen.ahead_seen = ahead, time
            documents[key] = revision, seen
        if len(self._written) > _REMEMBERED:
            self._written.clear()
        if self.all.commit(documents):
            self._written |= {agent: (time, model) for agent, time, model in due.values()}

    def clock_ahead(self, agent: Agent, events: Sequence[Interaction]) -> timedelta:
        """How far the app's clock is known to be ahead, from these new events and from earlier ones."""
        seen = self.all.get(agent.key)
        return max(_ahead(events), seen.ahead_at(events[0].received) if seen and events else timedelta())

    def on_model(self, tenant: str, model: str) -> dict[str, LastSeen]:
        documents = ((Agent.from_key(key), seen) for key, seen in self.all.current().items() if seen.model == model)
        return {agent.id: seen for agent, seen in documents if agent.tenant == tenant}

    def any_on(self, tenant: str, model: str) -> bool:
        prefix = Agent(tenant, "").key
        return any(seen.model == model and key.startswith(prefix) for key, seen in self.all.current().items())

    def _is_news(self, agent: Agent, time: datetime, model: str | None) -> bool:
        written = self._written.get(agent)
        # An agent may use several models by turns, so only the first that is known is written at once.
        return written is None or time - written[0] >= HEARTBEAT or bool(model and not written[1])


def _ahead(events: Iterable[Interaction]) -> timedelta:
    return lead_of(event.time - event.received for event in events)


def lead_of(leads: Iterable[timedelta]) -> timedelta:
    """The greatest. A time that is further off than any zone says nothing of the other events' times."""
    return max((lead for lead in leads if timedelta() < lead < _MOST_SKEW), default=timedelta())


def _next(before: LastSeen, time: datetime, model: str | None) -> LastSeen:
    pause = max(time - before.last, timedelta())
    return LastSeen(
        last=before.last + pause,
        model=model or before.model,
        beats=before.beats + (pause >= HEARTBEAT),
        longest_pause=max(pause, before.longest_pause * 0.5 ** (pause / _HALF_LIFE)),
        ahead=before.ahead,
        ahead_seen=before.ahead_seen,
    )
