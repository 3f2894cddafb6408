"""The keys that may act for an agent, and an operator's decisions on them."""

from fastapi import APIRouter

from keelwatch.errors import BadInputError
from keelwatch.records.base import Model
from keelwatch.records.event import Name
from keelwatch.server.access import decide_on_key
from keelwatch.server.context import ControlRoute, Operator, Reader, Serving
from keelwatch.server.releases import DEFAULT_REASON
from keelwatch.server.routes.agents import AboutAgent, Reason

router = APIRouter(tags=["keys"], route_class=ControlRoute)


class KeyRuling(AboutAgent):
    """An operator's decision that a key, and the others of its app, may act for an agent or no longer."""

    key: Name
    allowed: bool = True
    reason: Reason = DEFAULT_REASON


class ShownKeys(Model):
    """An agent's keys. Those of one app go by the name of its first."""

    approved: list[str]
    unapproved: list[str]
    """Those that have tried to act for it, or were denied."""


@router.get("/agent-keys")
def get_agent_keys(agent_id: Name, caller: Reader, services: Serving) -> ShownKeys:
    keys = services.store.agent_keys.of(caller.agent(agent_id))
    return ShownKeys(approved=keys.apps, unapproved=sorted({*keys.incidents, *keys.denied}))


@router.post("/agent-keys")
def post_agent_key(body: KeyRuling, caller: Operator, services: Serving) -> ShownKeys:
    """Allows or denies a key for an agent, which need not have reported yet."""
    agent = caller.agent(body.agent_id)
    key = services.store.api_keys.named(body.key, caller.tenant)
    if key is None and (body.allowed or body.key not in services.store.agent_keys.of(agent).apps):
        raise BadInputError(f"there is no key named {body.key!r}")
    if key and key.role != "emit":
        raise BadInputError(f"only an emit key is tied to agents, and this key's role is {key.role}")
    if key and body.allowed and (why := key.beyond_limit(agent.id)):
        raise BadInputError(why)
    decide_on_key(services, caller, agent, key.app if key else body.key, body.reason, allowed=body.allowed)
    return get_agent_keys(agent.id, caller, services)
