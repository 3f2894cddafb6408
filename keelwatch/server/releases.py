"""Approving releases."""

from collections.abc import Callable
from typing import Literal

from keelwatch.errors import BadInputError
from keelwatch.records.base import Agent
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.state_marks import stale
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.detectors import ApprovalOutcome, digest_of_releases, progress_of, releases_of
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
    check: Callable[[], None] | None = None,
) -> ApprovalOutcome:
    """Appends an approval to the log, and waits for its effect. It does not need ClickHouse.

    Raises BadInputError if it covers nothing. An agent that has not reported yet can have only its next release
    approved, which is what a first deploy asks for. `check` raises if the operator saw another state.
    """
    store, agent = services.store, caller.agent(agent_id)
    if release is not None:
        if scope == "next":
            raise BadInputError("name a release or ask for the next one, not both")
        scope = "running"
    if scope == "running" and not has_reported(store, agent):
        raise BadInputError(f"no agent named {agent.id!r} has reported; `keelwatch report` lists the agents")
    approval = ReleaseApproval.now(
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
    if release is not None:
        approval = _pinned(store, approval, any_environment=environment is None)
    if check:
        # Read first: what the check then finds is no older, and the score stage refuses anything newer.
        tracker = releases_of(store.state, agent)
        approval.seen = digest_of_releases(tracker.meant_by(approval) if tracker else ())
        check()
    store.log.append([approval])
    services.wait_for(lambda: _outcome_of(store, approval) is not None or _was_stale(store, approval), "score")
    if check and _was_stale(store, approval):
        check()
        raise stale("the agent's releases have changed")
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
    if progress := progress_of(store.state, agent):
        # An agent from before releases were tracked has no tracker until its next event or approval.
        tracker = releases_of(store.state, agent)
        return tracker is None or tracker.count > 0 or progress.scored > 0
    status = store.registry.statuses.get(agent.key)
    return status is not None and status.is_rebuilt


def _pinned(store: Store, approval: ReleaseApproval, *, any_environment: bool) -> ReleaseApproval:
    """With the id and environment of the release that it names, so that the ledger says exactly what was approved."""
    tracker = releases_of(store.state, approval.agent)
    if not (named := tracker.meant_by(approval) if tracker else []):
        raise BadInputError(f"{approval.agent_id!r} has no release {approval.release!r} to approve; {_SEE_RELEASES}")
    release = named[0]
    fits = {
        "environment": any_environment or approval.environment == release.environment,
        "step": approval.step in (None, release.step),
        "version": approval.version in (None, release.version, *release.versions),
    }
    if other := next((name for name, is_same in fits.items() if not is_same), None):
        raise BadInputError(f"release {release.number} has another {other} than the one given; {_SEE_RELEASES}")
    return approval.model_copy(update={"release": release.id, "environment": release.environment})


def _outcome_of(store: Store, approval: ReleaseApproval) -> ApprovalOutcome | None:
    progress = progress_of(store.state, approval.agent)
    return next((each for each in progress.approvals if each.id == approval.id), None) if progress else None


def _was_stale(store: Store, approval: ReleaseApproval) -> bool:
    progress = progress_of(store.state, approval.agent)
    return progress is not None and approval.id in progress.stale


def require_as_shown(store: Store, agent: Agent, release_id: str | None, changes: int) -> None:
    """A new model shows at once, and an edit of the prompt that came with it only later."""
    tracker = releases_of(store.state, agent)
    if (release := tracker.get(release_id) if tracker else None) is None:
        return
    if release.approver:
        raise stale(f"{release.approver.operator} has approved release {release.number}")
    if len(release.changes) > changes:
        raise stale(f"more changes have shown in release {release.number}: {'; '.join(release.changes)}")
