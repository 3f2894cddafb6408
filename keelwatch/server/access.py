"""What an app's key may do about an agent: within its limit, and only if the agent was approved with it."""

from collections.abc import Iterable

from fastapi import HTTPException

from keelwatch.records.base import Agent, Interaction, Record
from keelwatch.server.context import Services
from keelwatch.server.incident_actions import take
from keelwatch.stream_agents.state.agent_keys import refusal
from keelwatch.stream_agents.state.api_keys import Caller


def within_limit(caller: Caller, agent_id: str) -> Agent:
    if why := caller.beyond_limit(agent_id):
        raise HTTPException(403, why)
    return caller.agent(agent_id)


def own_agent(services: Services, caller: Caller, agent_id: str, *, claims: bool = False) -> Agent:
    """If it `claims`, an agent with no key gets this one, and an unapproved key opens an incident."""
    agent, keys = within_limit(caller, agent_id), services.store.agent_keys
    if (standing := (keys.admit if claims else keys.standings)(caller, [agent])[agent]) != "approved":
        raise HTTPException(403, refusal(caller, agent_id, standing))
    return agent


def unapproved_notice(caller: Caller, records: Iterable[Record]) -> str | None:
    """For a sender of events, if any of them were sealed and will not count."""
    apart = next((each for each in records if isinstance(each, Interaction) and each.purpose == "unapproved"), None)
    return refusal(caller, apart.agent_id, "unapproved") if apart else None


def decide_on_key(services: Services, caller: Caller, agent: Agent, app: str, reason: str, *, allowed: bool) -> None:
    decided = {"operator": caller.name, "reason": services.masked(reason)}
    if resolved := services.store.agent_keys.decide(agent, app, allowed=allowed, **decided):
        known = services.store.incidents.get(agent.tenant, resolved.incident)
        if not (known and known.resolved):
            take(services.store, resolved)
