"""What is known of one agent in one environment: its steps and releases, and keeping them within their limits."""

import hashlib
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.releases.approvals import FirstDay, WaitingApproval
from keelwatch.releases.configuration import Aspect, Configuration
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.steps import Step
from keelwatch.releases.templates import Templates

MAX_STEPS, MAX_RELEASES = 32, 64
IDLE_AFTER = timedelta(days=2)
"""At a limit, what has not run for this long is forgotten to make room."""

_GONE_AFTER = timedelta(days=10)  # A weekly job has not stopped.
_TRAIL = 200


class OverLimitError(Exception):
    """There is no room for another step, release or environment. Its argument says which."""


class Environment(Model):
    """The steps and releases of one agent in one environment. A position counts its events, from 1."""

    position: int = 0
    seen: AwareDatetime
    first_days: dict[Aspect, FirstDay] = Field(default_factory=dict)
    approvals: list[WaitingApproval] = Field(default_factory=list)
    templates: dict[str, Templates] = Field(default_factory=dict)
    """For each named step, and under the empty name for the rest."""
    steps: dict[str, Step] = Field(default_factory=dict)
    unnamed_steps: int = 0
    releases: dict[str, KnownRelease] = Field(default_factory=dict)
    trail: list[tuple[str, int]] = Field(default_factory=list)
    """A short digest of each of the latest events' ids, with its time in seconds. It tells where an edit began."""

    def advance(self, seen: Configuration) -> None:
        """Moves on to the next event."""
        self.position, self.seen = self.position + 1, seen.time
        if seen.prompt is not None or self.trail:
            self.trail.append((_digest(seen.event_id), int(seen.time.timestamp())))
            del self.trail[:-_TRAIL]
        # Every event counts as showing its version, so that one's first day is the environment's own.
        for aspect in ("version", *seen.shown):
            if aspect not in self.first_days:
                self.first_days[aspect] = FirstDay(time=seen.time, first=self.position)
        for first_day in self.first_days.values():
            first_day.advance(seen.time, self.position)
        for approval in [*self.approvals]:
            approval.advance(seen, self.position)
            if approval.is_spent(self.position):
                self.approvals.remove(approval)

    def is_learning(self, aspect: Aspect, position: int | None = None) -> bool:
        """Whether that aspect's first day lasts until this position, or until now."""
        return aspect not in self.first_days or self.first_days[aspect].covers(position or self.position)

    def place_of(self, event_id: str) -> tuple[int, datetime]:
        """The position and time of a recent event. For an older one, those of the oldest that is remembered."""
        digests = [digest for digest, _ in self.trail]
        index = digests.index(digest) if (digest := _digest(event_id)) in digests else 0
        return self.position - len(digests) + 1 + index, datetime.fromtimestamp(self.trail[index][1], UTC)

    def is_in_effect(self, release: KnownRelease) -> bool:
        """Whether it runs, or a later release that kept its unapproved change does."""
        return release.runs or any(each.runs and each.keeps == release.id for each in self.releases.values())

    def confirm_template(self, release: KnownRelease) -> None:
        """A place that is rewritten again and again is taken for a slot, unless that is planned or slow."""
        if release.template is not None:
            self.templates[release.named_step].confirm(release.template)

    def name_a_step(self) -> str:
        self.unnamed_steps += 1
        return f"step {self.unnamed_steps}"

    def stopped_by(self, running: KnownRelease) -> Iterator[KnownRelease]:
        """Marks the releases that no longer run. An idle step may only be waiting for the night."""
        for other in self.releases.values():
            if other is running or not other.runs:
                continue
            if other.step == running.step:
                other.runs = not other.has_stopped(self.steps[other.step].events)
            else:
                other.runs = self.seen - other.seen <= _GONE_AFTER
            if not other.runs:
                yield other

    def make_room(self, kept: Collection[str | None], *, for_a_step: bool) -> Iterator[KnownRelease]:
        """Forgets idle releases, but for those with these ids, until another fits. Raises OverLimitError."""
        while (is_full := len(self.releases) >= MAX_RELEASES) or (for_a_step and len(self.steps) >= MAX_STEPS):
            busy = {r.id: r.step for r in self.releases.values() if r.id in kept or self.seen - r.seen <= IDLE_AFTER}
            idle = [r for r in self.releases.values() if r.id not in busy and (is_full or r.step not in busy.values())]
            if not idle:
                raise OverLimitError(f"{MAX_RELEASES} releases" if is_full else f"{MAX_STEPS} steps")
            # What has been replaced goes before what may run again tonight.
            gone = self.releases.pop(min(idle, key=lambda each: (each.runs, each.last)).id)
            self.drop_unused(gone.named_step, gone.template)
            yield gone

    def drop_unused(self, named_step: str, template: int | None) -> None:
        """Forgets this template, and any step, that no release has."""
        own = [each for each in self.releases.values() if each.named_step == named_step]
        if not own:
            self.templates.pop(named_step, None)
        elif template is not None and all(each.template != template for each in own):
            self.templates[named_step].drop(template)
        used = {each.step for each in self.releases.values()}
        self.steps = {name: step for name, step in self.steps.items() if name in used}

    def changes_of(self, release: KnownRelease) -> tuple[str, ...]:
        """From its predecessor, in words that quote no prompt."""
        if (before := self.releases.get(release.predecessor or "")) is None:
            return () if release.status == "initial" or len(self.releases) == 1 else ("it is a new step",)
        changes = [*release.changes_from(before)]
        if before.template is not None and release.template is not None and release.template != before.template:
            counts = self.templates[release.named_step].difference(before.template, release.template)
            said = [
                f"{n:,} sentence{'s' * (n > 1)} {how}" for n, how in zip(counts, ("added", "dropped"), strict=True) if n
            ]
            changes.insert(0, "the system prompt " + (f"has {' and '.join(said)}" if said else "changed"))
        return tuple(changes) or ("its events show no other prompt, model or tools",)


def _digest(event_id: str) -> str:
    return hashlib.blake2b(event_id.encode(), digest_size=4).hexdigest()
