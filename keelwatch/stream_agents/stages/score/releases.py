"""Turns what the release tracker finds into records: releases, unapproved changes, and what an approval came to."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from keelwatch.records.base import Interaction, Record, Text, derive_id
from keelwatch.records.decisions import ProbeTask
from keelwatch.records.plain import canonical
from keelwatch.records.releases import Release, ReleaseApproval
from keelwatch.records.tool_definitions import by_name
from keelwatch.releases.configuration import Configuration
from keelwatch.releases.environment import IDLE_AFTER
from keelwatch.releases.placement import Placement
from keelwatch.releases.release import Approver, KnownRelease
from keelwatch.releases.tracker import ReleaseTracker
from keelwatch.stream_agents.stages.score import baselines
from keelwatch.stream_agents.stages.score.alerts import Scoring
from keelwatch.stream_agents.state.detectors import ApprovalOutcome

MOST_OPEN = 5
"""Unapproved changes of one step. More are on record, and open no incident."""

_OUTCOMES_KEPT = 8
_AS_KNOWN = {
    *("environment", "number", "revision", "step", "predecessor", "status", "began", "began_id", "version", "model"),
    *("tools", "sampling", "fingerprints", "changes", "incident"),
}


def follow(scoring: Scoring, tracker: ReleaseTracker, placed: Placement) -> Iterator[Record]:
    """What follows from an event's placement, before the event is tested."""
    yield from retire(scoring, tracker, placed)
    if placed.over_limit:
        summary = (
            f"the agent has more than {placed.over_limit} that ran in the last {IDLE_AFTER.days} days. Events of any "
            "more are tested together, and no change among them is raised. Look for a step, model, tool or "
            "environment that is named anew for each call, or split the agent"
        )
        incident = derive_id("incident", "over_limit", scoring.cause.agent.key, scoring.cause.id)
        yield scoring.alert("over_limit", incident, "opened", None, summary=summary, began=scoring.cause.time)
    if (release := placed.release) is None:
        return
    if placed.started:
        yield from baselines.start(scoring, tracker, release, placed.moved)
    if placed.planned_now:
        yield from _resolved(scoring, release, why := f"release {release.number} was shipped as planned")
        yield from baselines.excuse(scoring, release, why)
    if not (release.is_approved or release.incident) and (placed.started or placed.resumed):
        others = tracker.environments[release.environment or ""].releases.values()
        if sum(bool(each.incident) for each in others if each.step == release.step) < MOST_OPEN:
            yield from _unapproved(scoring, release, resumed=placed.resumed)


def retire(scoring: Scoring, tracker: ReleaseTracker, placed: Placement) -> Iterator[Record]:
    """Ends the incidents of what has stopped. An unapproved change that a later release kept has not."""
    for gone in (*placed.stopped, *placed.forgotten):
        yield from baselines.stop(scoring, gone)
    for gone in placed.forgotten:
        yield from _resolved(scoring, gone, f"release {gone.number} no longer runs")
        scoring.state.baselines.pop(gone.baseline, None)
    for environment in tracker.environments.values() if placed.stopped else ():
        for release in environment.releases.values():
            if not environment.is_in_effect(release):
                yield from _resolved(scoring, release, f"release {release.number} no longer runs")


def approve(scoring: Scoring, tracker: ReleaseTracker, approval: ReleaseApproval) -> Iterator[Record]:
    progress = scoring.state.progress
    if any(each.id == approval.id for each in progress.approvals):
        return
    approver = Approver(id=approval.id, operator=approval.operator, reason=approval.reason, time=approval.received)
    meant = tracker.meant_by(approval)
    may_wait = not (meant or approval.release) and approval.scope != "running"
    outcome = ApprovalOutcome(id=approval.id, releases=[each.id for each in meant])
    outcome.waits = may_wait and tracker.await_next(approval, approver)
    progress.approvals = [*progress.approvals, outcome][-_OUTCOMES_KEPT:]
    for release in meant:
        was_approved, why = release.is_approved, f"{approval.operator} approved release {release.number}"
        yield from approved(scoring, tracker, release, approver, why)
        if not was_approved:
            yield from baselines.excuse(scoring, release, why)


def approved(
    scoring: Scoring, tracker: ReleaseTracker, release: KnownRelease, approver: Approver, why: str
) -> Iterator[Record]:
    """The first approval is the one that counts."""
    if release.approver is None:
        release.status, release.approver = "approved", approver
        yield from _resolved(scoring, release, why)
        yield _record(scoring, tracker, release, scoring.cause)


def sealed(
    scoring: Scoring, tracker: ReleaseTracker, placed: Placement, event: Interaction, seen: Configuration
) -> Iterator[Release]:
    """The release's record, if it is new or this event shows something of it that is not stored."""
    if (release := placed.release) is None or not (placed.is_certain or placed.started):
        return
    details: dict[str, object] = {}
    templates = tracker.environments[release.environment or ""].templates.get(release.named_step)
    if templates and seen.prompt is not None and release.template is not None and placed.is_certain:
        revision = templates.revision(release.template)
        if revision != release.sealed_template and (placed.settled or placed.started):
            details["template"], release.sealed_template = templates.text(release.template, seen.prompt), revision
    if due := release.unsealed_tools(seen.tools):
        release.sealed_tools += [release.tool_mark(name, seen.tools) for name in due]
        offered = json.loads(event.tool_definitions or "[]")
        # All but those that are surely stored: a tool whose name is taken, or was masked, goes by another.
        stored = (seen.tools or {}).keys() - set(due) if len(offered) == len(seen.tools or ()) else set()
        details["tool_definitions"] = [each for each in offered if not by_name([each]).keys() <= stored]
    if details:
        release.sealed_from[event.id] = event.received
    if details or not release.is_sealed:
        salt = derive_id("release", event.text and event.text.salt)
        text = Text(salt=salt, details=canonical(details)) if details else None
        yield _record(scoring, tracker, release, event, event_id=event.id, event_ids=placed.moved, text=text)


def naming(scoring: Scoring, tracker: ReleaseTracker, release: KnownRelease, event_ids: Sequence[str]) -> Release:
    """A record that says that these events, whose scores name no release, were of this one."""
    return _record(scoring, tracker, release, scoring.cause, event_ids=event_ids)


def _record(scoring: Scoring, tracker: ReleaseTracker, release: KnownRelease, cause: Record, **more: Any) -> Release:
    release.revision, release.is_sealed = release.revision + 1, True
    templates = tracker.environments[release.environment or ""].templates.get(release.named_step)
    if templates and release.template is not None and templates.revision(release.template):
        more["template"] = templates.digest(release.template)
    if approver := release.approver:
        more |= {"approval": approver.id, "operator": approver.operator, "reason": approver.reason}
        more["approved"] = approver.time
    return Release.caused_by(
        cause,
        variant=f"{release.id} {release.revision}",
        kernel=scoring.resolved.label,
        release=release.id,
        **release.model_dump(include=_AS_KNOWN),
        **more,
    )


def _unapproved(scoring: Scoring, release: KnownRelease, *, resumed: bool) -> Iterator[Record]:
    cause = scoring.cause
    release.incident, release.is_sealed = derive_id("incident", "unapproved_change", release.id, cause.id), False
    began = (
        {"began": cause.time, "began_id": cause.id} if resumed else release.model_dump(include={"began", "began_id"})
    )
    about = {"summary": "; ".join(release.changes), "changes": release.changes, "model": release.model, **began}
    yield scoring.alert("unapproved_change", release.incident, "opened", release, **about)
    if scoring.resolved.profile.settings.require_approval:
        why = "the agent's releases require an operator's approval"
        yield scoring.alert("unapproved_change", release.incident, "confirmed", release, summary=why)
    yield ProbeTask.caused_by(cause, variant="release", event_id=cause.id, trigger="escalation")


def _resolved(scoring: Scoring, release: KnownRelease, why: str) -> Iterator[Record]:
    if incident := release.incident:
        release.incident, operator = None, getattr(scoring.cause, "operator", None)
        yield scoring.alert("unapproved_change", incident, "resolved", release, summary=why, operator=operator)
