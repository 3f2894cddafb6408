"""One environment's steps and releases: which release an event belongs to, and whether a new one was planned."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import AwareDatetime, Field

from keelwatch.records.base import Model
from keelwatch.releases.approvals import FirstDay, WaitingApproval
from keelwatch.releases.configuration import Aspect, Configuration
from keelwatch.releases.release import Approver, KnownRelease
from keelwatch.releases.steps import Step
from keelwatch.releases.templates import NewTemplate, TemplateMatch, Templates

MAX_STEPS, MAX_RELEASES = 32, 64
IDLE_AFTER = timedelta(days=2)
"""At a limit, what has not run for this long is forgotten to make room."""

_GONE_AFTER = timedelta(days=7)
_TRAIL, _MARK = 256, 6
_NO_PROMPT = TemplateMatch(None, True, None)


class OverLimitError(Exception):
    """There is no room for another step, release or environment. Its argument says which."""


@dataclass(frozen=True)
class Policy:
    """What is decided outside an environment."""

    identify: Callable[[str], tuple[str, int, str]]
    """Gives the release that begins with this event its id, its number and the key of its baseline."""
    require_approval: bool = False
    vouched: bool = False
    """The event is known to be good: it is from before releases were tracked, or an operator accepts it."""
    approver: Approver | None = None


@dataclass
class Placement:
    """The release that an event is tested with, and what the event changed."""

    release: KnownRelease | None = None
    """None past a limit."""
    is_certain: bool = True
    """If not, its prompt fits no template yet."""
    settled: bool = True
    """If not, it may be among the first events of a new release."""
    started: bool = False
    """The release is new, or has only now found its predecessor."""
    resumed: bool = False
    moved: tuple[str, ...] = ()
    """Earlier events that turn out to be the release's."""
    stopped: list[KnownRelease] = field(default_factory=list)
    forgotten: list[KnownRelease] = field(default_factory=list)
    over_limit: str | None = None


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
    trail: str = ""
    """A short digest of each of the latest events' ids, which gives the position at which an edit began."""

    def take(self, seen: Configuration, policy: Policy, placed: Placement) -> None:
        """Fills in the placement. Raises OverLimitError."""
        self._advance(seen)
        named = seen.step or ""
        own = [each for each in self.releases.values() if each.named_step == named]
        if not own:
            self._make_room(seen.time, placed, for_a_step=True)
        match = self._match(seen)
        placed.settled, placed.is_certain = match.settled, match.template is not None or seen.prompt is None
        fitting = [each for each in own if match.template in (None, each.template)]
        try:
            if fitting := fitting or [each for each in own if each.template is None]:
                release = self._among(fitting, seen, policy, placed)
                release.template = match.template if release.template is None else release.template
            else:
                release = self._of_new_template(match, own, seen, policy, placed)
        except OverLimitError:
            self._drop_unused(named, match.template)
            raise
        self._count(release, seen, placed)

    def start_unseen(
        self, release: KnownRelease, seen: Configuration, events: int, policy: Policy
    ) -> KnownRelease | None:
        """The release that an operator approved, for a change in the last events that only their answers show."""
        onset = self.position - events + 1
        is_awaited = any(
            each.covers(release.step, seen, onset) and release.step not in each.used for each in self.approvals
        )
        if release.has_prompt or not is_awaited or len(self.releases) >= MAX_RELEASES:
            return None
        new = self._start(release.step, release, seen, policy, onset)
        new.template, new.versions, new.last, new.events = (
            release.template,
            [*release.versions],
            self.position + 1,
            events,
        )
        new.step_first, new.step_last = release.step_last - events + 1, release.step_last
        self._authorise(new, [], seen, policy)
        self._describe(new)
        return new

    def is_learning(self, aspect: Aspect) -> bool:
        return aspect not in self.first_days or self.first_days[aspect].covers(self.position)

    def _advance(self, seen: Configuration) -> None:
        self.position, self.seen = self.position + 1, seen.time
        if seen.prompt is not None:
            self.trail = (self.trail + _mark(seen.event_id))[-_TRAIL * _MARK :]
        elif self.trail:
            self.trail = (self.trail + "-" * _MARK)[-_TRAIL * _MARK :]
        # Every event counts as showing its version, so that one's first day is the environment's own.
        for aspect in ("version", *seen.shown):
            if aspect not in self.first_days:
                self.first_days[aspect] = FirstDay(time=seen.time, first=self.position)
        for first_day in self.first_days.values():
            first_day.advance(seen.time, self.position)
        for approval in [*self.approvals]:
            approval.advance(seen.time, self.position)
            if approval.is_spent(self.position):
                self.approvals.remove(approval)

    def _match(self, seen: Configuration) -> TemplateMatch:
        if seen.prompt is None:
            return _NO_PROMPT
        if (templates := self.templates.get(seen.step or "")) is None:
            templates = self.templates[seen.step or ""] = Templates()
        return templates.take(seen.prompt, event_id=seen.event_id, conversation=seen.conversation, version=seen.version)

    def _closest(
        self, releases: Collection[KnownRelease], seen: Configuration, policy: Policy
    ) -> tuple[KnownRelease, list[Aspect]]:
        learning = [aspect for aspect in seen.shown if policy.vouched or self.is_learning(aspect)]
        found = [(each, each.differences(seen, learning=learning)) for each in releases]
        if len(found) == 1:
            return found[0]
        return max(found, key=lambda pair: (-len(pair[1]), not pair[0].unknown_tools(seen), pair[0].preference(seen)))

    def _among(
        self, fitting: list[KnownRelease], seen: Configuration, policy: Policy, placed: Placement
    ) -> KnownRelease:
        """For an event whose prompt is as these releases'."""
        closest, changed = self._closest(fitting, seen, policy)
        is_bare = closest.is_bare and not (seen.has_prompt or seen.model or seen.tools)
        if is_bare and seen.version and seen.version not in closest.versions:
            changed = changed if self.steps[closest.step].churns(seen, self.position) else ["version"]
        if not changed:
            return closest
        self._make_room(seen.time, placed, keeping=closest)
        release, placed.started = self._start(closest.step, closest, seen, policy, self.position), True
        release.template = closest.template
        if changed == ["model"] and closest.is_approved and (twin := self._ran_beside(closest, seen.model)):
            release.predecessor, release.status, release.approver = twin.id, closest.status, closest.approver
        else:
            self._authorise(release, changed, seen, policy)
        self._describe(release)
        return release

    def _ran_beside(self, release: KnownRelease, model: str | None) -> KnownRelease | None:
        """A step may use models by turns. A planned change to its prompt or tools then holds for each of them."""
        before = self.releases.get(release.predecessor or "")
        if before is None or before.model != release.model:
            return None
        alike = (each for each in self.releases.values() if (each.step, each.model) == (release.step, model))
        beside = [each for each in alike if each.is_approved and each.runs and each.last > before.first]
        return max(beside, key=lambda each: each.last, default=None)

    def _of_new_template(
        self, match: TemplateMatch, own: list[KnownRelease], seen: Configuration, policy: Policy, placed: Placement
    ) -> KnownRelease:
        new = match.new or NewTemplate(None, (), False)
        onset = self._position_of(new.event_ids[0]) if new.event_ids else self.position
        source, changed = self._closest(own, seen, policy) if own else (None, [])
        # A new model or tool shows at once, so an edit that came with it has a release already.
        is_early = source and not changed and source.first >= onset and source.events <= 1.25 * len(new.event_ids)
        early = source if is_early else None
        earlier = self._replaced(new, [each for each in own if each is not early], seen, onset)
        before, changed = self._closest(earlier, seen, policy) if earlier else (None, [])
        placed.started, placed.moved, placed.settled = True, new.event_ids, True
        keeps_step = early and all(each is early or each.step != early.step for each in own)
        step = before.step if before else early.step if early and keeps_step else seen.step
        if early is None or step is None:
            self._make_room(seen.time, placed, keeping=early or before, for_a_step=step is None)
        step = step or self._name_a_step()
        if release := early:
            release.step, release.predecessor, release.is_sealed = step, self._approved_before(before), False
            release.sealed_template, release.step_first = 0, self.steps[step].events if before else 0
            self.steps.setdefault(step, Step(first=onset))
        else:
            release = self._start(step, before or (source if new.split else None), seen, policy, onset)
            release.predecessor, release.events = self._approved_before(before), len(new.event_ids)
            if new.split and source:
                release.status, release.approver = source.status, source.approver
            else:
                told_by: Aspect = "prompt" if own else "step" if seen.step else "version"
                self._authorise(release, [told_by, *changed], seen, policy)
        release.template, release.has_prompt = match.template, seen.has_prompt
        release.began_id = new.event_ids[0] if new.event_ids else release.began_id
        self._describe(release)
        return release

    def _replaced(
        self, new: NewTemplate, own: list[KnownRelease], seen: Configuration, onset: int
    ) -> list[KnownRelease]:
        """The releases that a new template may follow. With none, it is a new step."""
        if new.split:
            return own if seen.step else []
        if edited := [each for each in own if new.edit_of is not None and each.template == new.edit_of]:
            return edited
        if seen.step or self.first_days.get("prompt", self.first_days["version"]).covers(onset):
            return own if seen.step else []
        paused = {each.step for each in own if self.steps[each.step].paused_at(onset, seen.version)}
        return [each for each in own if each.step in paused] if len(paused) == 1 else []

    def _start(
        self, step: str, like: KnownRelease | None, seen: Configuration, policy: Policy, onset: int
    ) -> KnownRelease:
        release_id, number, baseline = policy.identify(seen.event_id)
        release = self.releases[release_id] = KnownRelease(
            id=release_id,
            number=number,
            baseline=baseline,
            environment=seen.environment,
            step=step,
            named_step=seen.step or "",
            predecessor=self._approved_before(like),
            version=seen.version,
            began=seen.time,
            began_id=seen.event_id,
            seen=seen.time,
            first=onset,
            step_first=self.steps.setdefault(step, Step(first=onset)).events + 1,
        )
        if like:
            release.start_from(like, seen)
        release.learn(seen)
        return release

    def _approved_before(self, release: KnownRelease | None) -> str | None:
        """A release is held against what was approved, never against another that was not."""
        return None if release is None else release.id if release.is_approved else release.predecessor

    def _authorise(self, release: KnownRelease, changed: list[Aspect], seen: Configuration, policy: Policy) -> None:
        onset = release.first
        if waiting := next((each for each in self.approvals if each.covers(release.step, seen, onset)), None):
            waiting.used.setdefault(release.step, onset)
        if approver := policy.approver or (waiting and waiting.approver):
            release.status, release.approver = "approved", approver
        elif policy.vouched or all(self.first_days[aspect].covers(onset) for aspect in changed):
            release.status = "initial"
        elif seen.environment or (not policy.require_approval and self._is_announced(release, changed, seen)):
            release.status = "announced"
        else:
            release.status = "unapproved"

    def _is_announced(self, release: KnownRelease, changed: list[Aspect], seen: Configuration) -> bool:
        step = self.steps[release.step]
        if not step.events:
            # A new step may not run until hours after its deploy.
            others = [each for each in self.steps.values() if each is not step]
            if any(each.churns(seen, self.position) for each in others):
                return all(each.is_announced(seen.version, "prompt", release.first) for each in others)
            return bool(seen.version) and all(each.came_today(seen) for each in others)
        shows_slowly = release.offers_subsets and not step.churns(seen, self.position)
        if shows_slowly and step.has_yet_to_offer(seen.version, release.own_tools):
            changed = [aspect for aspect in changed if aspect != "tools"]
        return all(step.is_announced(seen.version, aspect, release.first) for aspect in changed)

    def _describe(self, release: KnownRelease) -> None:
        if before := self.releases.get(release.predecessor or ""):
            changes = (*self._prompt_changes(before, release), *release.changes_from(before))
            release.changes = changes or ("its events show no other prompt, model or tools",)
        else:
            release.changes = () if release.status == "initial" else ("it is a new step",)

    def _prompt_changes(self, before: KnownRelease, release: KnownRelease) -> Iterator[str]:
        if before.template is None or release.template in (None, before.template):
            return
        assert release.template is not None
        added, dropped = self.templates[release.named_step].difference(before.template, release.template)
        counts = [f"{n:,} sentence{'s' * (n != 1)} {how}" for n, how in ((added, "added"), (dropped, "dropped")) if n]
        yield "the system prompt " + (f"has {' and '.join(counts)}" if counts else "changed")

    def _count(self, release: KnownRelease, seen: Configuration, placed: Placement) -> None:
        step, placed.release = self.steps[release.step], release
        release.events += 1
        if not placed.is_certain and not placed.started:
            return
        release.learn(seen)
        if placed.is_certain:
            step.note(seen, self.position)
        release.last, release.step_last, release.seen = self.position, step.events, seen.time
        placed.resumed, release.runs = not release.runs, True
        for other in self.releases.values():
            if other.runs and other is not release and self._has_stopped(other, release, seen.time):
                other.runs = False
                placed.stopped.append(other)

    def _has_stopped(self, other: KnownRelease, running: KnownRelease, now: datetime) -> bool:
        """A step that is idle may only be waiting for the night. It takes another release of it to tell."""
        if other.step == running.step:
            return other.has_stopped(self.steps[other.step].events)
        return not other.is_approved and now - other.seen > _GONE_AFTER

    def _name_a_step(self) -> str:
        self.unnamed_steps += 1
        return f"step {self.unnamed_steps}"

    def _position_of(self, event_id: str) -> int:
        marks = [self.trail[n : n + _MARK] for n in range(0, len(self.trail), _MARK)][::-1]
        return self.position - (marks.index(mark) if (mark := _mark(event_id)) in marks else len(marks))

    def _make_room(
        self, now: datetime, placed: Placement, *, keeping: KnownRelease | None = None, for_a_step: bool = False
    ) -> None:
        while (is_full := len(self.releases) >= MAX_RELEASES) or (for_a_step and len(self.steps) >= MAX_STEPS):
            kept = {keeping.id, keeping.predecessor} if keeping else set()
            idle = [each for each in self.releases.values() if each.id not in kept and now - each.seen > IDLE_AFTER]
            if not is_full:
                busy = {each.step for each in self.releases.values() if each not in idle}
                idle = [each for each in idle if each.step not in busy]
            if not idle:
                raise OverLimitError(f"{MAX_RELEASES} releases" if is_full else f"{MAX_STEPS} steps")
            # What has been replaced goes before what may run again tonight.
            gone = self.releases.pop(min(idle, key=lambda each: (each.runs, each.last)).id)
            placed.forgotten.append(gone)
            self._drop_unused(gone.named_step, gone.template)

    def _drop_unused(self, named_step: str, template: int | None) -> None:
        own = [each for each in self.releases.values() if each.named_step == named_step]
        if not own:
            self.templates.pop(named_step, None)
        elif template is not None and all(each.template != template for each in own):
            self.templates[named_step].drop(template)
        used = {each.step for each in self.releases.values()}
        self.steps = {name: step for name, step in self.steps.items() if name in used}


def _mark(event_id: str) -> str:
    return hashlib.blake2b(event_id.encode(), digest_size=_MARK // 2).hexdigest()
