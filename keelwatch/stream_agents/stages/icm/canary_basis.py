"""What an agent is approved to run on, as far as that decides whether its canaries' fingerprints still apply."""

from datetime import datetime, timedelta

from keelwatch.records.base import derive_id
from keelwatch.records.decisions import CanaryBasis
from keelwatch.releases.environment import Environment
from keelwatch.releases.placement import ROLLED_BACK_AFTER
from keelwatch.releases.release import KnownRelease
from keelwatch.stream_agents.state.agents import ResolvedAgent


def basis_of(resolved: ResolvedAgent, production: Environment | None) -> CanaryBasis:
    settings = resolved.profile.settings
    endpoint, prompt = settings.endpoint, settings.system_prompt.replace("{kernel}", resolved.kernel.system_prompt())
    target = derive_id(endpoint and [endpoint.base_url, endpoint.model, prompt])
    if production is None:
        return CanaryBasis(target=target)
    running = [each for each in production.releases.values() if _runs(each, production)]
    # An agent's first event makes a release too, and that is no change.
    planned = sorted(each.id for each in running if each.is_approved and (each.predecessor or each.status != "initial"))
    latest = max(running, key=lambda each: each.last, default=None)
    version = latest.versions[-1] if latest and latest.versions and not settings.require_approval else None
    return CanaryBasis(target=target, releases=planned, version=version)


def is_outdated(then: CanaryBasis, now: CanaryBasis) -> bool:
    """Whether a planned change lies between. Releases that are not known, as after a loss of live state, show none."""
    return then.target != now.target or now.releases not in (None, then.releases or ())


def approved_until(production: Environment | None) -> datetime | None:
    """The end of the time for a deploy that an operator approved beforehand. No event may ever tell of that deploy."""
    waiting = production.approvals if production else ()
    return max((each.approver.time + timedelta(minutes=each.minutes) for each in waiting), default=None)


def runs_unapproved(production: Environment | None) -> bool:
    return production is not None and any(
        not each.is_approved and production.is_in_effect(each) for each in production.releases.values()
    )


def _runs(release: KnownRelease, production: Environment) -> bool:
    return release.runs and not release.has_stopped(production.steps[release.step].events, after=ROLLED_BACK_AFTER)
