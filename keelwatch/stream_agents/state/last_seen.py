"""When each agent was last heard from, how long it usually pauses, and on which model it runs."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import AwareDatetime

from keelwatch.records.base import Agent, Interaction
from keelwatch.stream_agents.ports.state import Cached, State, Stored

HEARTBEAT = timedelta(seconds=30)
"""An agent's document is written no more often than this."""

_ESTABLISHED_BEATS, _SHORTEST_SILENCE, _PAUSES = 100, timedelta(minutes=15), 3
_HALF_LIFE, _REMEMBERED = timedelta(days=30), 50_000


class LastSeen(Stored):
    """An agent's latest sign of life, by which the watchdog notices that it has gone silent."""

    last: AwareDatetime
    model: str | None = None
    beats: int = 1
    longest_pause: timedelta = timedelta()
    missed: bool = False
    """Its silence since `last` has been reported."""

    def allowed_pause(self) -> timedelta | None:
        """None for an agent that has not been at work long enough to be missed, such as one from a replayed file."""
        return max(_SHORTEST_SILENCE, _PAUSES * self.longest_pause) if self.beats >= _ESTABLISHED_BEATS else None


class LastSeenStore:
    """Every agent's LastSeen."""

    def __init__(self, state: State) -> None:
        self.all = Cached(state, "pulses", LastSeen)
        self._written: dict[Agent, tuple[datetime, str | None]] = {}

    def note(self, events: Iterable[Interaction]) -> None:
        """A write that loses a race is not repeated: the agent's next event does as well."""
        latest: dict[Agent, tuple[datetime, str | None]] = {}
        for event in events:
            # A call that got no answer names the model that was asked for, which may be an alias.
            model = event.model if event.has_response or event.tools else None
            latest[event.agent] = event.received, model or latest.get(event.agent, (None, None))[1]
        due = {agent.key: (agent, *heard) for agent, heard in latest.items() if self._is_news(agent, *heard)}
        documents: dict[str, tuple[str, LastSeen | None]] = {}
        for key, (revision, before) in self.all.checkout(due).items():
            _, time, model = due[key]
            documents[key] = revision, _next(before, time, model) if before else LastSeen(last=time, model=model)
        if len(self._written) > _REMEMBERED:
            self._written.clear()
        if self.all.commit(documents):
            self._written |= {agent: (time, model) for agent, time, model in due.values()}

    def on_model(self, tenant: str, model: str) -> dict[str, LastSeen]:
        documents = ((Agent.from_key(key), seen) for key, seen in self.all.current().items() if seen.model == model)
        return {agent.id: seen for agent, seen in documents if agent.tenant == tenant}

    def _is_news(self, agent: Agent, time: datetime, model: str | None) -> bool:
        written = self._written.get(agent)
        # An agent may use several models by turns, so only the first that is known is written at once.
        return written is None or time - written[0] >= HEARTBEAT or bool(model and not written[1])


def _next(before: LastSeen, time: datetime, model: str | None) -> LastSeen:
    pause = max(time - before.last, timedelta())
    return LastSeen(
        last=before.last + pause,
        model=model or before.model,
        beats=before.beats + (pause >= HEARTBEAT),
        longest_pause=max(pause, before.longest_pause * 0.5 ** (pause / _HALF_LIFE)),
    )
