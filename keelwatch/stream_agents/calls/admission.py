"""The part of intake that holds each event's key against the keys that its agent was approved with."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from keelwatch.records.backfill import is_replayed
from keelwatch.records.base import Agent, Interaction, derive_id
from keelwatch.stream_agents.state.agent_keys import AgentKeyStore, Standing
from keelwatch.stream_agents.state.api_keys import Caller


def unapproved(keys: AgentKeyStore, sent: Mapping[int, tuple[Caller, Interaction]]) -> dict[int, Standing]:
    """The places of the events whose key does not count. Only live traffic in production ties an agent to a key."""
    by_key: dict[str, dict[int, Interaction]] = defaultdict(dict)
    for place, (caller, event) in sent.items():
        if not is_replayed(event):
            by_key[caller.name][place] = event
    found: dict[int, Standing] = {}
    for events in by_key.values():
        caller = sent[next(iter(events))][0]
        in_production = [event for event in events.values() if not event.environment]
        agents = {event.agent for event in in_production}
        parents = {Agent(event.tenant, event.parent_id) for event in in_production if event.parent_id}
        standings = keys.admit(caller, agents, parents)
        if elsewhere := {event.agent for event in events.values()} - agents:
            standings |= keys.standings(caller, [*elsewhere])
        found |= {place: standings[e.agent] for place, e in events.items() if standings[e.agent] != "approved"}
    return found


def set_apart(event: Interaction) -> None:
    """It is sealed whole, and no stage acts on it. With the id that it came with, it could displace a true event."""
    event.purpose, event.id = "unapproved", derive_id("unapproved", event.key, event.id)
    event.parent_id = event.call_key = None
    event.dropped = 0


@contextlib.contextmanager
def copies_within_keys(keys: AgentKeyStore, sent: Sequence[tuple[Caller, Interaction]]) -> Iterator[None]:
    """Around the matching of calls, which files a second report under the first one's agent. That must be the key's.

    Otherwise an app that reported another's call first would take it from that app's agent.
    """
    before = [(event.agent_id, event.id, event.digest, event.parent_id) for _, event in sent]
    yield
    callers = {caller.name: caller for caller, _ in sent}
    standing = functools.cache(lambda name, agent: keys.standings(callers[name], [agent])[agent])
    for (caller, event), own in zip(sent, before, strict=True):
        if event.agent_id != own[0] and (
            caller.beyond_limit(event.agent_id)
            or (not event.environment and standing(caller.name, event.agent) != "approved")
        ):
            event.agent_id, event.id, event.digest, event.parent_id = own
            event.reported_as = None
