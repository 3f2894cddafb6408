"""Finds the release that one event belongs to, or starts one.

Another model or tool shows in a single event. An edit of the prompt takes several, and these then move to its release.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import timedelta

from keelwatch.releases.authority import Policy, authorise, kept_by, ran_beside
from keelwatch.releases.configuration import Aspect, Configuration
from keelwatch.releases.environment import MAX_RELEASES, Environment, OverLimitError
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.steps import Step
from keelwatch.releases.templates import NewTemplate, TemplateMatch, Templates

_NEARLY_ALL = 0.8
_SLOTS_CHANGE_WITHIN = timedelta(hours=36)
ROLLED_BACK_AFTER = 20
"""Events of its step without it, after which an approval is not meant for a release, and its return is a new deploy."""


@dataclass
class Placement:
    """The release that an event is tested with, and what the event changed."""

    release: KnownRelease | None = None
    """None past a limit."""
    is_certain: bool = True
    """If not, its prompt fits no template yet."""
    settled: bool = True
    """If not, it may be among the first events of a new release."""
    deviates: bool = False
    """Its prompt is not quite its release's template."""
    started: bool = False
    """The release is new, or has only now shown its prompt."""
    resumed: bool = False
    planned_now: bool = False
    """It had run unapproved, and has come back as planned."""
    moved: tuple[str, ...] = ()
    """Earlier events that turn out to be the release's."""
    stopped: list[KnownRelease] = field(default_factory=list)
    forgotten: list[KnownRelease] = field(default_factory=list)
    over_limit: str | None = None


@dataclass
class Placer:
    """Places one event in its environment, and fills in `placed`."""

    environment: Environment
    seen: Configuration
    policy: Policy
    identify: Callable[[], tuple[str, int, str]]
    """Gives a new release its id, its number and the key of its baseline."""
    placed: Placement = field(default_factory=Placement)

    def place(self) -> None:
        """Raises OverLimitError."""
        self.environment.advance(self.seen)
        named = self.seen.step or ""
        own = [each for each in self.environment.releases.values() if each.named_step == named]
        if not own:
            self._make_room(for_a_step=True)
        match = self._match_prompt()
        fitting = [each for each in own if match.template in (None, each.template)]
        try:
            if fitting := fitting or [each for each in own if each.template is None]:
                release = self._by_model_and_tools(fitting)
                release.template = match.template if release.template is None else release.template
            else:
                release = self._of_new_template(match, own)
        except OverLimitError:
            self.environment.drop_unused(named, match.template)
            raise
        self._count(release)

    def start_unseen(self, old: KnownRelease, events: int) -> KnownRelease | None:
        """The release that an operator approved, for a change in the last events that only their answers show."""
        environment = self.environment
        onset, unused = environment.position - events + 1, [a for a in environment.approvals if old.step not in a.used]
        is_awaited = any(approval.covers(old.step, self.seen, onset) for approval in unused)
        if old.has_prompt or not is_awaited or len(environment.releases) >= MAX_RELEASES:
            return None
        new = self._start(old.step, old, onset)
        new.template, new.versions, new.events = old.template, [*old.versions], events
        new.step_first, new.step_last = old.step_last - events + 1, old.step_last
        # The two look alike, and the one that was seen last gets the events.
        new.last, old.last = environment.position, onset - 1
        authorise(environment, new, onset, self.seen, self.policy)
        new.changes = environment.changes_of(new)
        return new

    def _match_prompt(self) -> TemplateMatch:
        seen, templates = self.seen, self.environment.templates
        if seen.prompt is None:
            return TemplateMatch(None, True, None)
        if (named := seen.step or "") not in templates:
            templates[named] = Templates()
        about = {"event_id": seen.event_id, "conversation": seen.conversation}
        match = templates[named].take(seen.prompt, version=seen.version, **about)
        self.placed.settled, self.placed.is_certain = match.settled, match.template is not None
        self.placed.deviates = match.deviates
        return match

    def _closest(self, releases: Collection[KnownRelease]) -> tuple[KnownRelease, list[Aspect]]:
        """With the aspects in which the event differs from it, apart from the prompt."""
        seen = self.seen
        learning = [aspect for aspect in seen.shown if self.policy.known_good or self.environment.is_learning(aspect)]
        found = [(each, each.differences(seen, learning=learning)) for each in releases]
        if len(found) == 1:
            return found[0]
        return max(found, key=lambda pair: (-len(pair[1]), not pair[0].unknown_tools(seen), pair[0].preference(seen)))

    def _by_model_and_tools(self, fitting: list[KnownRelease]) -> KnownRelease:
        """For an event whose prompt is as these releases'."""
        environment, seen, (closest, changed) = self.environment, self.seen, self._closest(fitting)
        is_bare = closest.is_bare and not (seen.has_prompt or seen.model or seen.tools)
        is_relabelled = is_bare and seen.version and seen.version not in closest.versions
        if is_relabelled and not environment.steps[closest.step].churns(seen, environment.position):
            changed = ["version"]
        if not changed:
            self._reconsider(closest)
            return closest
        self._make_room(closest)
        release, self.placed.started = self._start(closest.step, closest, environment.position), True
        release.template, release.changed = closest.template, changed
        if changed == ["model"] and (twin := ran_beside(environment, closest, seen.model)):
            release.predecessor, release.status, release.approver = twin.id, closest.status, closest.approver
        else:
            authorise(environment, release, environment.position, seen, self.policy)
        release.keeps = kept_by(environment, release, closest, seen)
        release.changes = environment.changes_of(release)
        return release

    def _reconsider(self, release: KnownRelease) -> None:
        """A change that was caught and rolled back may be shipped properly later."""
        if release.is_approved or not self.placed.is_certain:
            return
        environment = self.environment
        if not release.runs or release.has_stopped(environment.steps[release.step].events, after=ROLLED_BACK_AFTER):
            authorise(environment, release, environment.position, self.seen, self.policy)
            self.placed.planned_now = release.is_approved
            release.is_sealed &= not release.is_approved

    def _of_new_template(self, match: TemplateMatch, own: list[KnownRelease]) -> KnownRelease:
        environment, seen, new = self.environment, self.seen, match.new or NewTemplate(None, (), split=False)
        onset, began = environment.place_of(new.event_ids[0]) if new.event_ids else (environment.position, seen.time)
        if release := self._started_early(new, own, onset):
            release.template, release.changed = match.template, ["prompt", *release.changed]
        else:
            release = self._start_with_template(match.template, new, own, onset)
            release.began, release.began_id = began, next(iter(new.event_ids), seen.event_id)
        release.has_prompt = seen.has_prompt
        release.changes = environment.changes_of(release)
        self.placed.started, self.placed.moved, self.placed.settled = True, new.event_ids, True
        return release

    def _started_early(self, new: NewTemplate, own: list[KnownRelease], onset: int) -> KnownRelease | None:
        """The release that a new model or tool began, if this template came with it. It gets its true step."""
        early, changed = self._closest(own) if own else (None, [])
        if early is None or changed or early.first < onset or len(new.event_ids) < _NEARLY_ALL * early.events:
            return None
        others = [each for each in own if each is not early]
        before = self._closest(earlier)[0] if (earlier := self._replaced(new, others, onset)) else None
        if before:
            early.step = before.step
        elif any(each.step == early.step for each in others):
            self._make_room(early, for_a_step=True)
            early.step = self.environment.name_a_step()
        early.step_first = self.environment.steps.setdefault(early.step, Step(first=onset)).events
        early.predecessor, early.is_sealed, early.sealed_template = _last_approved(before), False, 0
        return early

    def _start_with_template(
        self, template: int | None, new: NewTemplate, own: list[KnownRelease], onset: int
    ) -> KnownRelease:
        before, changed = self._closest(earlier) if (earlier := self._replaced(new, own, onset)) else (None, [])
        # Events that are only now told apart ran on what their old release did, and were approved as far as that was.
        source = self._closest(own)[0] if new.split and own else None
        self._make_room(before or source, for_a_step=not (before or self.seen.step))
        step = before.step if before else self.seen.step or self.environment.name_a_step()
        release = self._start(step, before or source, onset)
        release.predecessor, release.events = _last_approved(before), len(new.event_ids)
        told_by: Aspect = "prompt" if own else "step" if self.seen.step else "version"
        is_a_new_model = self.seen.model not in {
            None,
            *(r.model for r in self.environment.releases.values() if r is not release),
        }
        release.template, release.changed = template, [told_by, *changed]
        if source:
            release.status, release.approver, release.changed = source.status, source.approver, [*source.changed]
            return release
        if is_a_new_model and "model" not in changed:
            release.changed.append("model")
        authorise(self.environment, release, onset, self.seen, self.policy)
        release.keeps = kept_by(self.environment, release, before, self.seen) if before else None
        return release

    def _replaced(self, new: NewTemplate, own: list[KnownRelease], onset: int) -> list[KnownRelease]:
        """The releases that a new template may follow. With none, it is a new step."""
        edited = [each for each in own if new.edit_of is not None and each.template == new.edit_of]
        if edited or self.seen.step:
            return edited or own
        if new.split or self.environment.is_learning("prompt", onset):
            return []
        # A prompt that is written anew takes the place of the one step that pauses as it begins.
        paused = {each.step for each in own if self.environment.steps[each.step].paused_at(onset, self.seen.version)}
        return [each for each in own if each.step in paused] if len(paused) == 1 else []

    def _start(self, step: str, like: KnownRelease | None, onset: int) -> KnownRelease:
        environment, seen, (release_id, number, baseline) = self.environment, self.seen, self.identify()
        release = environment.releases[release_id] = KnownRelease(
            id=release_id,
            number=number,
            baseline=baseline,
            environment=seen.environment,
            step=step,
            named_step=seen.step or "",
            predecessor=_last_approved(like),
            version=seen.version,
            began=seen.time,
            began_id=seen.event_id,
            seen=seen.time,
            first=onset,
            step_first=environment.steps.setdefault(step, Step(first=onset)).events + 1,
        )
        if like:
            release.start_from(like, seen)
        release.learn(seen)
        return release

    def _count(self, release: KnownRelease) -> None:
        seen, placed, position, step = (
            self.seen,
            self.placed,
            self.environment.position,
            self.environment.steps[release.step],
        )
        placed.release, release.events = release, release.events + 1
        if not (placed.is_certain or placed.started):
            return
        release.learn(seen)
        if placed.is_certain:
            step.note(seen, position)
        # An edit beside retrieved text cannot be suspected from one prompt, but a new label says to expect one.
        if (
            seen.has_prompt
            and not placed.started
            and step.is_announced(seen.version, "prompt", position, strictly=True)
        ):
            placed.settled = False
        is_planned = placed.started and release.status in ("announced", "approved") and not seen.environment
        if is_planned or seen.time - release.began > _SLOTS_CHANGE_WITHIN:
            self.environment.confirm_template(release)
        release.last, release.step_last, release.seen = position, step.events, max(release.seen, seen.time)
        placed.resumed, release.runs = not release.runs, True
        for approval in self.environment.approvals:
            approval.note_tools(seen)
        if self.policy.approver is None:
            placed.stopped += self.environment.stopped_by(release)
            return
        # Events that an operator picked say nothing of what runs now.
        for other in self.environment.releases.values():
            if other.step == release.step and other is not release:
                other.step_first, other.step_last = other.step_first + 1, other.step_last + 1

    def _make_room(self, keeping: KnownRelease | None = None, *, for_a_step: bool = False) -> None:
        kept = (keeping.id, keeping.predecessor) if keeping else ()
        # One by one, since those that have gone stay gone if there is still no room.
        for gone in self.environment.make_room(kept, for_a_step=for_a_step):
            self.placed.forgotten.append(gone)


def _last_approved(release: KnownRelease | None) -> str | None:
    """A release is held against what was approved, never against another that was not."""
    return None if release is None else release.id if release.is_approved else release.predecessor
