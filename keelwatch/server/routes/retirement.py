"""Retiring agents: by name, by pattern, or by how long they have been idle."""

from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import islice

from fastapi import APIRouter
from pydantic import Field

from keelwatch.errors import BadInputError
from keelwatch.queries.overview import Overview
from keelwatch.records.base import Agent, Body, Model
from keelwatch.records.decisions import MOST_LISTED, Retirement
from keelwatch.records.event import Name
from keelwatch.server.agent_states import documents_of
from keelwatch.server.context import Operator, Services, Serving
from keelwatch.server.routes.agents import Reason
from keelwatch.stream_agents.state.agents import why_not_retired

router = APIRouter(tags=["agents"])

AT_ONCE = 1_000
_LONGEST_IDLE = 3650 * 86_400


class RetireOrder(Body):
    """An operator's order to retire the agents that meet all its conditions. It needs one at least."""

    agent_ids: list[Name] | None = Field(default=None, min_length=1, max_length=AT_ONCE)
    pattern: Name | None = Field(default=None, description="For the id, with `*` and `?`.")
    idle_seconds: float | None = Field(
        default=None, gt=0, le=_LONGEST_IDLE, description="It has sent events, and none has arrived for this long."
    )
    reason: Reason
    dry_run: bool = False


class RetireOutcome(Model):
    """What an order to retire came to or, in a dry run, would come to."""

    retired: list[str]
    remaining: int
    """So many more meet the conditions. Send the order again for them."""
    refused: dict[str, str]
    """The first 100 that meet them and cannot be retired, each with the cause."""
    more_refused: int


@router.post("/retire")
def post_retire(body: RetireOrder, caller: Operator, services: Serving) -> RetireOutcome:
    """Takes up to 1,000 agents off the fleet and frees their live state. Their history is kept.

    If an agent that is named in `agent_ids` is unknown or cannot be retired, nothing is done.
    """
    if not (body.agent_ids or body.pattern or body.idle_seconds):
        raise BadInputError("say which agents: by their names, by a pattern, or by how long they have been idle")
    services.wait_for_ledger()
    with_events = Overview(services.store.clickhouse).latest(caller.tenant).models.keys()
    names = _chosen(body, caller.tenant, set(with_events), services)
    statuses = documents_of(services.store.registry.short_statuses, caller.tenant)
    refused = {name: why for name in names if name in statuses and (why := why_not_retired(statuses[name]))}
    if body.agent_ids and refused:
        name, why = next(iter(refused.items()))
        raise BadInputError(f"{name!r} cannot be retired, since {why}")
    due = [name for name in names if name not in refused and not (name in statuses and statuses[name].retired)]
    if not body.dry_run:
        decided = {"operator": caller.name, "reason": services.masked(body.reason)}
        orders = [Retirement.now(caller.agent(n), had_events=n in with_events, **decided) for n in due[:AT_ONCE]]
        refused |= _give(services, orders)
    return RetireOutcome(
        retired=[name for name in due[:AT_ONCE] if name not in refused],
        remaining=len(due[AT_ONCE:]),
        refused=dict(islice(refused.items(), MOST_LISTED)),
        more_refused=max(len(refused) - MOST_LISTED, 0),
    )


def _chosen(order: RetireOrder, tenant: str, with_events: set[str], services: Services) -> list[str]:
    registry = services.store.registry
    if order.agent_ids:
        names = set(order.agent_ids)
        known = {agent.id for agent in registry.known_among(Agent(tenant, name) for name in names - with_events)}
        if unknown := names - with_events - known:
            raise BadInputError(f"there is no agent named {min(unknown)!r}; `keelwatch report` lists them")
    else:
        names = with_events | {agent.id for agent in registry.agents() if agent.tenant == tenant}
    if order.idle_seconds:
        since = datetime.now(UTC) - timedelta(seconds=order.idle_seconds)
        names &= with_events - Overview(services.store.clickhouse).heard_since(tenant, since)
    return sorted(name for name in names if not order.pattern or fnmatchcase(name, order.pattern))


def _give(services: Services, orders: list[Retirement]) -> dict[str, str]:
    """Returns those that the guard refused, since something came between."""
    waiting, refused = {order.agent.key: order for order in orders}, {}

    def all_applied() -> bool:
        for key, status in services.store.registry.statuses.get_many(waiting).items():
            if waiting[key].id in status.applied and (order := waiting.pop(key)).id in status.stale:
                refused[order.agent_id] = why_not_retired(status) or "it was quarantined meanwhile"
        return not waiting

    services.store.log.append(orders)
    services.wait_for(all_applied, "guard")
    return refused
