"""Decides whether a new release was planned: by an operator, by coming in the first day, or by a new label."""

from dataclasses import dataclass

from keelwatch.releases.configuration import Configuration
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


def authorise(environment: Environment, release: KnownRelease, onset: int, seen: Configuration, policy: Policy) -> None:
    """Sets the status of a release that began, or came back, at this position."""
    only_tools = release.own_tools if release.offers_subsets and release.changed == ["tools"] else ()
    if waiting := next((a for a in environment.approvals if a.covers(release.step, seen, onset, only_tools)), None):
        waiting.used.setdefault(release.step, onset)
    if approver := policy.approver or (waiting and waiting.approver):
        release.status, release.approver = "approved", approver
    elif policy.known_good or all(environment.is_learning(aspect, onset) for aspect in release.changed):
        release.status = "initial"
    elif seen.environment or (not policy.require_approval and _is_announced(environment, release, onset, seen)):
        release.status = "announced"
    else:
        release.status = "unapproved"


def would_be_planned(environment: Environment, step: str, seen: Configuration, policy: Policy) -> bool:
    """Whether an edit of this step's prompt that began with this event would need no further approval."""
    onset, known = environment.position, environment.steps[step]
    if environment.is_learning("prompt") or any(each.covers(step, seen, onset) for each in environment.approvals):
        return True
    churns = known.churns(seen, onset)
    return not policy.require_approval and known.is_announced(seen.version, "prompt", onset, strictly=churns)


def kept_by(environment: Environment, new: KnownRelease, source: KnownRelease, seen: Configuration) -> str | None:
    """The unapproved release whose change this one still has. A label or an approval covers only what it came with."""
    old = environment.releases.get(source.keeps or "") if source.is_approved else source
    if old is None or old.is_approved:
        return None
    kept = {
        "model": new.model == old.model,
        "tools": bool({*old.own_tools} & {*(seen.tools or ())} - {*old.unknown_tools(seen)}),
        "sampling": new.sampling == old.sampling,
        "prompt": _keeps_the_edit(environment, new, old),
    }
    return old.id if any(kept.get(aspect, True) for aspect in old.changed) else None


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


def _is_announced(environment: Environment, release: KnownRelease, onset: int, seen: Configuration) -> bool:
    step, position, changed = environment.steps[release.step], environment.position, release.changed
    if not step.events:
        # A new step may not be among its deploy's first calls. Labels that come all day long get no such leeway.
        others = [each for each in environment.steps.values() if each is not step]
        if any(each.churns(seen, position) for each in others):
            return all(each.is_announced(seen.version, "prompt", onset, strictly=True) for each in others)
        return bool(seen.version) and all(each.has_a_new_label(seen, position) for each in others)
    churns = step.churns(seen, position)
    if release.offers_subsets and not churns and step.has_yet_to_offer(seen.version, release.own_tools):
        changed = [aspect for aspect in changed if aspect != "tools"]
    return all(step.is_announced(seen.version, aspect, onset, strictly=churns) for aspect in changed)


def _keeps_the_edit(environment: Environment, new: KnownRelease, old: KnownRelease) -> bool:
    approved = environment.releases.get(old.predecessor or "")
    if approved is None or approved.template is None or old.template is None or new.template in (None, old.template):
        return True
    assert new.template is not None
    difference = environment.templates[new.named_step].difference
    added, dropped = difference(approved.template, old.template)
    if added:
        return difference(old.template, new.template)[1] < added
    return difference(approved.template, new.template)[1] >= dropped
