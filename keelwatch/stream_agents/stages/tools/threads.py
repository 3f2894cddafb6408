"""Sorts the events of a conversation, or those of an agent that name none, into threads, and follows each once."""

import json
from collections.abc import Sequence
from datetime import datetime

from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.records.base import Interaction
from keelwatch.records.findings import Finding, Hijack, HijackCleared
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter
from keelwatch.stream_agents.stages.tools.thread import REQUEST_WITHIN, Thread

MOST_THREADS, MOST_CHARS = 1_000, 8_000_000
"""Of one agent's events that name no conversation."""


class Threads:
    """The threads of one conversation id. With none, a trace's id ties events together, or else a user's."""

    def __init__(self) -> None:
        self._threads: dict[str, Thread] = {}
        self._chars = 0
        self.awaits_until: datetime | None = None
        """Until then, an event with no call of its own may bring the request that clears a hijack."""
        self.unsaved: dict[str, list[Finding]] = {}
        """The findings of each event whose batch is not yet saved, for a retry."""

    def follow(self, event: Interaction, *, check: bool) -> list[Finding]:
        if event.id not in self.unsaved:
            check &= event.purpose == "live"
            try:
                self.unsaved[event.id] = self._take_in(event, check)
            except Exception as error:
                failed = [dead_letter(event, "the tracing of its calls", cause_of(error))] if check else []
                self.unsaved[event.id] = [*failed]
            if event.tool_status and any(isinstance(each, Hijack) for each in self.unsaved[event.id]):
                self.awaits_until = event.received + REQUEST_WITHIN
        return self.unsaved[event.id]

    def _take_in(self, event: Interaction, check: bool) -> list[Finding]:
        assert event.text
        details = json.loads(event.text.details)
        tie = given_conversation(event) or details.get("metadata", {}).get("trace_id")
        name = repr((event.environment, tie, None if tie else details.get("user_id")))
        if event.purpose == "probe":
            return self._threads[name].cleared_by_probe(event, details) if name in self._threads else []
        self._threads[name] = thread = self._threads.pop(name, None) or Thread(mixed=not tie)
        self._chars -= thread.chars
        try:
            return thread.follow(event, details, check=check)
        finally:
            self._chars += thread.chars
            while len(self._threads) > MOST_THREADS or self._chars > MOST_CHARS:
                self._chars -= self._threads.pop(next(iter(self._threads))).chars


def needs_a_thread(event: Interaction) -> bool:
    """Whether it has calls, and neither a conversation id nor the opening messages that would give it one."""
    return bool(event.tools) and not event.conversation_id


def without_cleared(findings: Sequence[Finding]) -> list[Finding]:
    """A hijack that its own batch clears is never reported."""
    cleared = {(each.agent, each.event_id) for each in findings if isinstance(each, HijackCleared)}
    both = cleared.intersection((each.agent, each.event_id) for each in findings if isinstance(each, Hijack))
    return [each for each in findings if (each.agent, each.event_id) not in both]
