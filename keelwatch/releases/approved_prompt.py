"""Which system prompt an event's agent was approved to run on: the event's own, or an earlier release's."""

from keelwatch.records.decisions import PromptSource
from keelwatch.releases.authority import Policy, would_be_planned
from keelwatch.releases.configuration import Configuration
from keelwatch.releases.environment import Environment
from keelwatch.releases.placement import Placement
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.tracker import ReleaseTracker


def prompt_source(
    tracker: ReleaseTracker | None, placed: Placement, seen: Configuration, policy: Policy
) -> PromptSource | None:
    """None if no prompt is known to be approved for it.

    An edit takes several events to become a release. Until then, a prompt that may be one is not taken at its word.
    """
    if tracker is None or (release := placed.release) is None or seen.prompt is None:
        return None
    environment = tracker.environments[release.environment or ""]
    approved = _with_approved_prompt(environment, release)
    is_known = placed.is_certain and placed.settled and not placed.deviates
    if approved is release and (is_known or would_be_planned(environment, release.step, seen, policy)):
        return PromptSource() if seen.has_prompt else None
    steps = {each.step for each in environment.releases.values() if each.named_step == release.named_step}
    # A prompt that fits no template could be any step's, and another step's rules would make false faults.
    if not placed.is_certain and len(steps) > 1:
        return None
    return PromptSource(release=approved.id) if approved and approved.sealed_template else None


def _with_approved_prompt(environment: Environment, release: KnownRelease) -> KnownRelease | None:
    """The release itself if its prompt is approved, even where its model or tools are not."""
    changed = environment.releases.get(release.keeps or "") if release.is_approved else release
    if changed is None or changed.is_approved:
        return release
    before = environment.releases.get(changed.predecessor or "")
    if before is None:
        return None
    # What was approved may itself have kept an earlier edit.
    if before.number < release.number and (earlier := _with_approved_prompt(environment, before)) is not before:
        return earlier
    return release if before.template == changed.template else before
