"""An operator's decisions on an agent's parents."""

from fastapi import APIRouter

from keelwatch.errors import BadInputError
from keelwatch.records.base import Model
from keelwatch.records.decisions import ParentChange
from keelwatch.records.event import Name
from keelwatch.server.context import ControlRoute, Operator, Services, Serving
from keelwatch.server.routes.agents import AboutAgent, Reason
from keelwatch.stream_agents.state.agents import MAX_PARENTS
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.orders import ActiveQuarantine

router = APIRouter(tags=["agents"], route_class=ControlRoute)


class ParentOrder(AboutAgent):
    """An operator's order about one of an agent's parents."""

    parent_id: Name
    reason: Reason


class ParentsLeft(Model):
    """An agent's parents after an order, and the quarantine that binds it now."""

    parents: tuple[str, ...]
    quarantine: ActiveQuarantine | None


@router.post("/parents/remove")
def post_parent_removal(body: ParentOrder, caller: Operator, services: Serving) -> ParentsLeft:
    """Frees an agent from a parent's kernel and quarantine, even if its events go on naming that parent."""
    resolved = services.store.registry.resolve(caller.agent(body.agent_id))
    if body.parent_id == resolved.profile.settings.parent:
        raise BadInputError(f"the settings make {body.parent_id!r} the parent of {body.agent_id!r}: change it there")
    if body.parent_id not in resolved.parents:
        raise BadInputError(f"{body.agent_id!r} has no parent named {body.parent_id!r}")
    return _give(body, caller, services, removed=True)


@router.post("/parents/restore")
def post_parent_return(body: ParentOrder, caller: Operator, services: Serving) -> ParentsLeft:
    """Undoes a removal."""
    status = services.store.registry.resolve(caller.agent(body.agent_id)).status
    if body.parent_id not in status.removed_parents:
        raise BadInputError(f"no parent named {body.parent_id!r} was removed from {body.agent_id!r}")
    if len(status.parents) >= MAX_PARENTS:
        raise BadInputError(f"{body.agent_id!r} has {MAX_PARENTS} parents already: remove another first")
    return _give(body, caller, services, removed=False)


def _give(body: ParentOrder, caller: Caller, services: Services, *, removed: bool) -> ParentsLeft:
    agent, registry = caller.agent(body.agent_id), services.store.registry
    decided = {"operator": caller.name, "reason": services.masked(body.reason), "parent_id": body.parent_id}
    services.decide(ParentChange.now(agent, kernel=registry.resolve(agent).label, removed=removed, **decided))
    after = registry.resolve(agent)
    return ParentsLeft(parents=after.parents, quarantine=after.quarantine)
