"""Approving releases."""

from typing import Literal

from keelwatch.errors import BadInputError
from keelwatch.records.base import Agent
from keelwatch.records.releases import Approval
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.detectors import ApprovalOutcome, progress_of, releases_of
from keelwatch.stream_agents.store import Store

ApprovalScope = Literal["running", "next", "either"]

DEFAULT_REASON = "no reason given"
DEFAULT_MINUTES = 60.0

_SEE_RELEASES = "`keelwatch releases AGENT` lists its releases"


def approve(
    services: Services,
    caller: Caller,
    agent_id: str,
    *,
    reason: str = DEFAULT_REASON,
    scope: ApprovalScope = "either",
    release: str | None = None,
    version: str | None = None,
    step: str | None = None,
    environment: str | None = None,
    minutes: float = DEFAULT_MINUTES,
) -> ApprovalOutcome:
    """Appends an approval to the log, and waits for its effect. It does not need ClickHouse.

    Raises BadInputError if it covers nothing. An agent that has not reported yet can have only its next release
    approved, which is what a first deploy asks for.
    """
    store, agent = services.store, caller.agent(agent_id)
    if release is not None:
        if scope == "next":
            raise BadInputError("name a release or ask for the next one, not both")
        scope = "running"
    if scope == "running" and not has_reported(store, agent):
        raise BadInputError(f"no agent named {agent.id!r} has reported; `keelwatch report` lists the agents")
    approval = Approval.now(
        agent,
        kernel=store.registry.resolve(agent).label,
        operator=caller.name,
        reason=services.masked(reason),
        scope=scope,
        release=release,
        # An event's labels are masked, and these have to match them.
        version=version and services.masked(version),
        step=step and services.masked(step),
        environment=store.settings.environment_of(environment and services.masked(environment)),
        minutes=minutes,
    )
    # Or the ledger would hold an approval of a number that some later release gets.
    if release and not ((tracker := releases_of(store.state, agent)) and tracker.meant_by(approval)):
        raise BadInputError(f"{agent.id!r} has no release {release!r} to approve; {_SEE_RELEASES}")
    store.log.append([approval])
    services.wait_for(lambda: _outcome_of(store, approval) is not None, "score")
    outcome = _outcome_of(store, approval)
    if outcome is None or not (outcome.releases or outcome.waits):
        # An approval that may wait fails only for want of room.
        lack = (
            "no running release that lacks an approval" if scope == "running" else "too many environments for another"
        )
        raise BadInputError(f"{agent.id!r} has {lack}; {_SEE_RELEASES}")
    return outcome


def has_reported(store: Store, agent: Agent) -> bool:
    """Whether the live state knows of an event of the agent's. An approval alone does not make it so."""
    if (progress := progress_of(store.state, agent)) and progress.scored:
        return True
    status = store.registry.statuses.get(agent.key)
    return status is not None and status.is_rebuilt


def _outcome_of(store: Store, approval: Approval) -> ApprovalOutcome | None:
    progress = progress_of(store.state, approval.agent)
    return next((each for each in progress.approvals if each.id == approval.id), None) if progress else None
