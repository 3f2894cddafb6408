"""An agent's releases in all its environments, and the approvals that operators give them.

A tracker is a pure function of the events and decisions that it was given, in order. It holds no text.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model, derive_id
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import Erasure
from keelwatch.releases.approvals import WaitingApproval
from keelwatch.releases.authority import Policy
from keelwatch.releases.configuration import Configuration
from keelwatch.releases.environment import IDLE_AFTER, Environment, OverLimitError
from keelwatch.releases.placement import ROLLED_BACK_AFTER, Placement, Placer
from keelwatch.releases.release import Approver, KnownRelease
from keelwatch.releases.steps import NEW_FOR

MAX_ENVIRONMENTS = 16
FIRST_BASELINE = ""
"""The key of the baseline of an agent's first release in production."""

_BY_DEFAULT = Policy()
_WAITING = 8
_JUST_DEPLOYED = timedelta(hours=1)
_LIMIT_REPORTED_EVERY = timedelta(days=1)


class ReleaseTracker(Model):
    """Assigns each of an agent's events to a release."""

    v: Literal[1] = 1
    agent_key: str
    environments: dict[str, Environment] = Field(default_factory=dict)
    """Production is under the empty name."""
    count: int = 0
    over_limit: dict[str, AwareDatetime] = Field(default_factory=dict)
    """When each limit was last reported."""

    def all(self) -> Iterator[KnownRelease]:
        return (release for each in self.environments.values() for release in each.releases.values())

    def get(self, release_id: str | None) -> KnownRelease | None:
        return next((release for release in self.all() if release.id == release_id), None)

    def take(self, seen: Configuration, policy: Policy = _BY_DEFAULT) -> Placement:
        placed = Placement()
        try:
            environment = self._environment(seen.environment, seen.time, placed)
            Placer(environment, seen, policy, partial(self._identify, seen), placed).place()
        except OverLimitError as error:
            placed = Placement(forgotten=placed.forgotten)
            limit = f"{error} {'outside' if seen.environment else 'in'} production"
            if limit not in self.over_limit or seen.time - self.over_limit[limit] > _LIMIT_REPORTED_EVERY:
                self.over_limit[limit], placed.over_limit = seen.time, str(error)
        return placed

    def start_unseen(self, release: KnownRelease, seen: Configuration, events: int) -> KnownRelease | None:
        """The release that a drift in the last `events` is, if an approval awaits one and no prompt can show it."""
        placer = Placer(self.environments[release.environment or ""], seen, _BY_DEFAULT, partial(self._identify, seen))
        return placer.start_unseen(release, events)

    def meant_by(self, approval: ReleaseApproval) -> list[KnownRelease]:
        """The releases that exist, and that it would approve."""
        if approval.release:
            return [each for each in self.all() if approval.release in (each.id, str(each.number))]
        environment = self.environments.get(approval.environment or "")
        if environment is None or approval.scope == "next":
            return []
        running = [
            each
            for each in environment.releases.values()
            if approval.step in (None, each.step) and (approval.version is None or approval.version in each.versions)
            if each.runs and not each.has_stopped(environment.steps[each.step].events, after=ROLLED_BACK_AFTER)
        ]
        announced = [each for each in running if each.status == "announced"]
        if approval.scope == "either" and not approval.version:
            # An older one is not what a deploy step means.
            announced = [r for r in announced if r.events <= NEW_FOR and environment.seen - r.began < _JUST_DEPLOYED]
        in_effect = {each.id for each in running} | {each.keeps for each in running}
        return [
            each for each in environment.releases.values() if each.id in in_effect and not each.is_approved
        ] or announced

    def await_next(self, approval: ReleaseApproval, approver: Approver) -> bool:
        """False if there is no room for its environment."""
        try:
            environment = self._environment(approval.environment, approval.received, None)
        except OverLimitError:
            return False
        waiting = WaitingApproval(approver=approver, **approval.model_dump(include={"version", "step", "minutes"}))
        # The same again replaces it, or two runs of one deploy step would cover two changes.
        others = [
            each for each in environment.approvals if (each.version, each.step) != (waiting.version, waiting.step)
        ]
        environment.approvals = [*others, waiting][-_WAITING:]
        for release in environment.releases.values():
            environment.confirm_template(release)
        return True

    def approved_tools(self) -> dict[str, list[str]] | None:
        """Each tool's approved definitions in production. None while any may be offered."""
        production = self.environments.get("")
        if production is None or production.is_learning("tools"):
            return None
        if None in self.awaited_versions():
            return None
        tools: dict[str, list[str]] = {}
        for release in production.releases.values():
            for name, digests in (release.tools or {}).items() if release.is_approved else ():
                tools[name] = sorted({*tools.get(name, ()), *digests}) if digests and tools.get(name) != [] else []
        return tools

    def awaited_versions(self) -> list[str | None]:
        """The labels whose next release in production is approved already. None stands for any."""
        waiting = self.environments[""].approvals if "" in self.environments else ()
        return [each.version for each in waiting if each.lapsed is None and not each.used]

    def forget(self, erasure: Erasure) -> None:
        """A release whose stored text goes with these events has it sealed again from its next one."""
        ids = {*erasure.ids}
        for environment in self.environments.values():
            for templates in environment.templates.values():
                templates.forget(ids)
        for release in self.all():
            sources = release.sealed_from.items()
            if any(event_id in ids or (erasure.before and at < erasure.before) for event_id, at in sources):
                release.sealed_template, release.sealed_tools, release.sealed_from = 0, [], {}

    def _identify(self, seen: Configuration) -> tuple[str, int, str]:
        self.count += 1
        release_id = derive_id("release", self.agent_key, self.count, seen.event_id)[:16]
        is_first = not seen.environment and not self.environments[""].releases
        return release_id, self.count, FIRST_BASELINE if is_first else release_id

    def _environment(self, name: str | None, now: datetime, placed: Placement | None) -> Environment:
        if (name or "") not in self.environments:
            others = {key: each for key, each in self.environments.items() if key}
            if name and len(others) >= MAX_ENVIRONMENTS - 1:
                oldest = min(others, key=lambda key: others[key].seen)
                if placed is None or now - others[oldest].seen <= IDLE_AFTER:
                    raise OverLimitError(f"{MAX_ENVIRONMENTS} environments")
                placed.forgotten += self.environments.pop(oldest).releases.values()
            self.environments[name or ""] = Environment(seen=now)
        return self.environments[name or ""]
