"""Recognises the `tool_use` events that a probe causes in an agent behind an endpoint.

They hold none of the probe's words. Left among live events, they would be traced without the request that asked for
them, and look hijacked.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from keelwatch.errors import BadInputError
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.records.base import Agent, Interaction
from keelwatch.records.parts import flat_call
from keelwatch.records.plain import parse_json, uncut
from keelwatch.settings import Settings
from keelwatch.stream_agents.state.probe_queue import ProbeQueue, SeenTies

_LASTS, _MOST_TIES, _MOST_ARGUMENTS = timedelta(minutes=2), 500, 20


class ProbeTies:
    """Ties an event with no question to a probe's event: by its conversation or trace, or else by its call."""

    def __init__(self, queue: ProbeQueue, settings: Settings, digest: Callable[[object], str]) -> None:
        self._queue, self._digest = queue, digest
        self._sections = [section for section in settings.agents if section.endpoint]

    def mark(self, events: Sequence[Interaction], now: datetime) -> None:
        """Sets the purpose of those that are tied to a probe's event, among these or shortly before them."""
        by_agent = defaultdict(list)
        for event in events if self._sections else ():
            by_agent[event.agent].append(event)
        for agent, own in by_agent.items():
            if any(section.covers(agent) for section in self._sections):
                self._mark(agent, own, now)

    def _mark(self, agent: Agent, events: Sequence[Interaction], now: datetime) -> None:
        stored = self._queue.ties.get(agent.key) or SeenTies()
        known = {tie for tie, seen in stored.ties.items() if now - seen < _LASTS}
        if not known and all(event.purpose != "probe" for event in events):
            return
        of_probes: set[str] = set()
        of_users: set[str] = set()
        for event in filter(_has_question, events):
            (of_probes if event.purpose == "probe" else of_users).update(self._ties_of(event))
        # What a user shares with a probe, such as an app's one id for everybody, is watched like any other traffic.
        tied = (known | of_probes) - of_users
        for event in events:
            if event.purpose == "live" and not _has_question(event) and tied & self._ties_of(event):
                event.purpose = "probe"
        if of_probes or known & of_users:
            self._queue.ties.update(agent.key, functools.partial(_with, of_probes, of_users, now))

    def _ties_of(self, event: Interaction) -> set[str]:
        assert event.text
        details = json.loads(event.text.details)
        if name := given_conversation(event) or details.get("metadata", {}).get("trace_id"):
            return {self._digest(name)}
        if not event.tool_status:
            calls = map(flat_call, details.get("tool_calls", ()))
            return {self._digest([call.get("name"), _fields(call.get("arguments"))]) for call in calls}
        # A function's report ends with the defaults that the model left out.
        fields = list(_fields(event.text.request).items())
        lengths = {*range(min(len(fields), _MOST_ARGUMENTS)), len(fields)}
        return {self._digest([event.tools[0], dict(fields[:length])]) for length in lengths}


def _has_question(event: Interaction) -> bool:
    return event.has_request and not event.tool_status


def _fields(arguments: object) -> dict[str, object]:
    try:
        found = uncut(parse_json(arguments) if isinstance(arguments, str) else arguments)
    except BadInputError:
        return {}
    return found if isinstance(found, dict) else {}


def _with(new: set[str], dropped: set[str], now: datetime, found: SeenTies | None) -> SeenTies | None:
    ties = ((found.ties if found else {}) | dict.fromkeys(new, now)).items()
    kept = [(tie, seen) for tie, seen in ties if tie not in dropped and now - seen < _LASTS]
    return SeenTies(ties=dict(kept[-_MOST_TIES:])) if kept else None
