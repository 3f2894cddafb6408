"""Decides whether a new release was planned: by an operator, by coming in the first day, or by a new label."""

from collections.abc import Sequence
from dataclasses import dataclass

from keelwatch.releases.configuration import Aspect, Configuration
from keelwatch.releases.environment import Environment
from keelwatch.releases.release import Approver, KnownRelease


@dataclass(frozen=True)
class Policy:
    """What is decided outside the events."""

    require_approval: bool = False
    known_good: bool = False
    """The event is from before releases were tracked, or an operator accepts it as a baseline."""
    approver: Approver | None = None
    """That operator."""


def authorise(
    environment: Environment, release: KnownRelease, changed: Sequence[Aspect], seen: Configuration, policy: Policy
) -> None:
    """Sets the status of a release that differs from what ran before in these aspects."""
    onset = release.first
    if waiting := next((each for each in environment.approvals if each.covers(release.step, seen, onset)), None):
        waiting.used.setdefault(release.step, onset)
    if approver := policy.approver or (waiting and waiting.approver):
        release.status, release.approver = "approved", approver
    elif policy.known_good or all(environment.is_learning(aspect, onset) for aspect in changed):
        release.status = "initial"
    elif seen.environment or (not policy.require_approval and _is_announced(environment, release, changed, seen)):
        release.status = "announced"
    else:
        release.status = "unapproved"


def ran_beside(environment: Environment, release: KnownRelease, model: str | None) -> KnownRelease | None:
    """The release on this model that ran by turns with that one's predecessor.

    A step may use several models, and a planned change to its prompt or tools then holds for each of them.
    """
    before = environment.releases.get(release.predecessor or "")
    if before is None or before.model != release.model or not release.is_approved:
        return None
    alike = (each for each in environment.releases.values() if (each.step, each.model) == (release.step, model))
    beside = [each for each in alike if each.is_approved and each.runs and each.last > before.first]
    return max(beside, key=lambda each: each.last, default=None)


def _is_announced(
    environment: Environment, release: KnownRelease, changed: Sequence[Aspect], seen: Configuration
) -> bool:
    step, position = environment.steps[release.step], environment.position
    if not step.events:
        # A new step may not run until hours after its deploy. Labels that come all day long get no such leeway.
        others = [each for each in environment.steps.values() if each is not step]
        if any(each.churns(seen, position) for each in others):
            return all(each.is_announced(seen.version, "prompt", release.first) for each in others)
        return bool(seen.version) and all(each.came_today(seen) for each in others)
    shows_tools_slowly = release.offers_subsets and not step.churns(seen, position)
    if shows_tools_slowly and step.has_yet_to_offer(seen.version, release.own_tools):
        changed = [aspect for aspect in changed if aspect != "tools"]
    return all(step.is_announced(seen.version, aspect, release.first) for aspect in changed)
