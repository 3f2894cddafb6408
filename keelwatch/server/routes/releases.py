"""An agent's releases, and their approval."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from keelwatch.errors import BadInputError
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import PRODUCTION, Agent, Model
from keelwatch.records.event import Name
from keelwatch.records.state_marks import require_unchanged
from keelwatch.server.agent_marks import aspects_now
from keelwatch.server.context import ControlRoute, Operator, Reader, Services, Serving
from keelwatch.server.diffs import MOST_DIFFS
from keelwatch.server.releases import DEFAULT_MINUTES, DEFAULT_REASON, ApprovalScope, approve, has_reported
from keelwatch.server.routes.agents import AgentAction, Reason
from keelwatch.server.shown_releases import BriefRelease, ShownRelease, live_releases, with_text

router = APIRouter(tags=["releases"], route_class=ControlRoute)

LONGEST_WAIT = 30 * 24 * 60


class ApprovalOrder(AgentAction):
    """An operator's approval of an agent's releases."""

    reason: Reason = DEFAULT_REASON
    scope: ApprovalScope = Field(default="either", description="With either: those that run, or else the next.")
    release: Name | Annotated[int, Field(ge=1, lt=2**63, strict=True)] | None = Field(
        default=None, description="A release's id or number."
    )
    version: Name | None = None
    step: Name | None = None
    environment: Name | None = None
    minutes: float = Field(
        default=DEFAULT_MINUTES,
        gt=0,
        le=LONGEST_WAIT,
        description="How long it waits for the next release, from the agent's next event on. With a version, 30 days.",
    )


class ApprovalReceipt(Model):
    """What an approval came to."""

    id: str
    agent_id: str
    environment: str
    operator: str
    releases: list[BriefRelease]
    """Those that it approved."""
    waits: bool
    """It covers the next release."""
    minutes: float | None
    """How long it waits, from the agent's next event on."""
    note: str | None


@router.post("/approvals")
def post_approval(body: ApprovalOrder, caller: Operator, services: Serving) -> ApprovalReceipt:
    """Approves the releases that run without an approval or, if there is none, the next one."""
    store, asked = services.store, body.model_dump(exclude={"release", "seen"})
    agent, release = caller.agent(body.agent_id), None if body.release is None else str(body.release)

    def check() -> None:
        require_unchanged(body.seen, aspects_now(store, agent), ["releases"])

    outcome = approve(services, caller, release=release, check=None if body.seen is None else check, **asked)
    is_new = not has_reported(store, agent)
    approved = [each for each in live_releases(store.state, agent) if each.id in outcome.releases]
    environment = approved[0].environment if approved else store.settings.environment_of(body.environment)
    return ApprovalReceipt(
        id=outcome.id,
        agent_id=agent.id,
        releases=approved,
        waits=outcome.waits,
        environment=environment or PRODUCTION,
        operator=caller.name,
        minutes=(LONGEST_WAIT if body.version else body.minutes) if outcome.waits else None,
        note=f"No agent named {agent.id!r} has reported yet. Check the name, unless it is new." if is_new else None,
    )


@router.get("/releases")
def get_releases(
    agent_id: Name,
    caller: Reader,
    services: Serving,
    environment: Name | None = None,
    last: Annotated[int, Query(ge=1, le=MOST_DIFFS)] = MOST_DIFFS,
    before: Annotated[int | None, Query(ge=1, description="Only releases with a lower number.")] = None,
    text: Annotated[bool, Query(description="With each one's template, tool definitions and diff.")] = True,
) -> list[ShownRelease]:
    """An agent's last releases, oldest first: of all environments, unless one is named."""
    agent, history = caller.agent(agent_id), ReleaseHistory(services.store.clickhouse)
    found = [each for each in _releases(services, agent) if before is None or each.number < before]
    if environment:
        wanted = services.store.settings.environment_of(environment) or PRODUCTION
        found = [each for each in found if each.environment == wanted]
    return with_text(history, agent, found[-last:]) if text else found[-last:]


@router.get("/releases/{release}")
def get_release(release: str, agent_id: Name, caller: Reader, services: Serving) -> ShownRelease:
    """One release, by its id or its number."""
    agent = caller.agent(agent_id)
    if not (found := [each for each in _releases(services, agent) if release in (each.id, str(each.number))]):
        raise HTTPException(404, f"{agent.id!r} has no such release; `keelwatch releases AGENT` lists them")
    return with_text(ReleaseHistory(services.store.clickhouse), agent, found)[0]


def _releases(services: Services, agent: Agent) -> list[ShownRelease]:
    services.require_history()
    found = ReleaseHistory(services.store.clickhouse).of(agent)
    if not found and not services.store.registry.knows(agent):
        raise BadInputError(f"there is no agent named {agent.id!r}; `keelwatch report` lists them")
    running = {each.id for each in live_releases(services.store.state, agent) if each.runs}
    return [ShownRelease.from_sealed(each, runs=each.release.release in running) for each in found]
