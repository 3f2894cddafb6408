"""What happens to a release's baseline: it starts as its predecessor's, goes on trial, and becomes its own."""

from collections.abc import Collection, Iterator

from keelwatch.divergence.drift import trial
from keelwatch.divergence.drift.incident_rules import MIN_REFERENCE
from keelwatch.divergence.drift.rows import EventRows
from keelwatch.divergence.health.suite import MEASURES
from keelwatch.records.base import Interaction, Record
from keelwatch.records.releases import ReleaseReport
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.tracker import ReleaseTracker
from keelwatch.stream_agents.stages.score.alerts import Scoring, baseline_ready, ended
from keelwatch.stream_agents.state.baselines import BaselineTests, ReleaseBaseline

MAX_BASELINES = 64
KEPT_FOR_ROLLBACK = 3
"""Of each step's releases that have stopped, so many keep their baselines."""

_OF_THE_DETECTOR = ("drift", "traffic_shift")


def start(scoring: Scoring, tracker: ReleaseTracker, release: KnownRelease, moved: Collection[str]) -> Iterator[Record]:
    """Gives a new release its predecessor's baseline, and its first events from wherever they were tested."""
    state, before = scoring.state, tracker.get(release.predecessor)
    baseline = state.baseline(release.baseline)
    yield from _drop_least_used(scoring, tracker, release)
    if not (before or moved):
        return
    yield from ended(scoring, baseline, release, "its events turned out to be of a new release")
    own = (
        baseline.detector.recent if baseline.tests.inherited or baseline.detector.ready else baseline.detector.baseline
    )
    others = [each for each in state.baselines.values() if each is not baseline] if moved else []
    own = EventRows.join([*(each.detector.take_out(moved) for each in others), own])
    inherited, baseline.tests, state.replaced = EventRows(), BaselineTests(), True
    if before and (source := state.baselines.get(before.baseline)):
        inherited = _usual_events(source)
        baseline.tests = _inherited(source.tests, is_planned=release.is_approved)
    baseline.detector = baseline.detector.restarted(inherited, own)
    baseline.tests.inherited = bool(inherited)
    baseline.tests.on_trial = bool(inherited) and release.is_approved


def start_unseen(scoring: Scoring, old: KnownRelease, new: KnownRelease, events: int) -> Iterator[Record]:
    """Puts the last events of one release on trial as another's. Its drift, which has just opened, is not raised."""
    before, baseline = scoring.state.baseline(old.baseline), scoring.state.baseline(new.baseline)
    yield from ended(scoring, before, old, "a new release began", _OF_THE_DETECTOR)
    usual, recent = before.detector.baseline, before.detector.recent
    before.detector = before.detector.restarted(usual, recent[:-events])
    baseline.detector = before.detector.restarted(usual, recent[-events:])
    baseline.tests = _inherited(before.tests, is_planned=True)
    baseline.tests.inherited = baseline.tests.on_trial = True
    scoring.state.replaced = True


def excuse(scoring: Scoring, release: KnownRelease, why: str) -> Iterator[Record]:
    """Puts a release that was approved late on trial. A drift that it did not begin with, or lost refusals, stand."""
    baseline = scoring.state.baseline(release.baseline)
    tests, detector = baseline.tests, baseline.detector
    if release.predecessor:
        yield from ended(scoring, baseline, release, why, MEASURES)
        tests.health.excuse_usage()
    if not tests.inherited or tests.on_trial or ("drift" in tests.incidents and not tests.came_with_release):
        return
    if len(detector.recent) >= trial.FEWEST_TO_REPORT and (found := trial.difference_of(detector)).lost_refusals:
        yield _report(scoring, release, baseline, found, final=True)
        return
    yield from ended(scoring, baseline, release, why, _OF_THE_DETECTOR)
    baseline.detector, tests.on_trial = detector.restarted(detector.baseline, detector.recent), True
    scoring.state.replaced = True
    yield from review(scoring, release, now=True)


def review(scoring: Scoring, release: KnownRelease, *, now: bool = False) -> Iterator[Record]:
    """Every few events of a trial: reports a difference, and ends the trial when it is over."""
    baseline = scoring.state.baseline(release.baseline)
    tests, detector = baseline.tests, baseline.detector
    recent = detector.recent
    if len(recent) < trial.FEWEST_TO_REPORT or (len(recent) % trial.REVIEW_EVERY and not now):
        return
    found, own = trial.difference_of(detector), trial.own_events(detector)
    if own is not None and own < len(recent):
        found = trial.difference_of(detector.restarted(detector.baseline, recent[:own]))
    if found.lost_refusals:
        baseline.detector, tests.on_trial = detector.restarted(detector.baseline, recent), False
    elif own is not None:
        baseline.detector = detector.restarted(recent[:own], recent[own:])
        tests.on_trial = tests.inherited = False
        yield from baseline_ready(scoring, release)
    elif len(recent) >= MIN_REFERENCE:
        detector.score_also_against(recent)
    scoring.state.replaced |= not tests.on_trial
    if not tests.on_trial or (found.is_clear and not tests.reported):
        yield _report(scoring, release, baseline, found, final=not tests.on_trial)


def stop(scoring: Scoring, release: KnownRelease) -> Iterator[Record]:
    """Ends the incidents of a release that no longer runs, and reports on a trial that it cut short."""
    if (baseline := scoring.state.baselines.get(release.baseline)) is None:
        return
    tests, detector = baseline.tests, baseline.detector
    scoring.state.replaced = True
    if tests.incidents:
        yield from ended(scoring, baseline, release, f"release {release.number} no longer runs")
        baseline.detector = detector.restarted(detector.baseline, detector.recent if tests.on_trial else EventRows())
        tests.mistakes, tests.from_history = tests.mistakes.inherited(), []
        tests.health.settle()
    if tests.on_trial and len(detector.recent) >= max(trial.FEWEST_TO_REPORT, tests.reported):
        yield _report(scoring, release, baseline, trial.difference_of(detector), final=True)


def _inherited(tests: BaselineTests, *, is_planned: bool) -> BaselineTests:
    """A planned release's latency and tokens are for its report. Its faults are held to the old rates all the same."""
    heir = BaselineTests(mistakes=tests.mistakes.inherited(), health=tests.health.inherited())
    if is_planned:
        heir.health.excuse_usage()
    return heir


def _usual_events(baseline: ReleaseBaseline) -> EventRows:
    """Those that say how a release answers. None if they are too few to test against."""
    detector = baseline.detector
    if baseline.tests.on_trial and len(detector.recent) >= MIN_REFERENCE:
        return detector.recent
    return detector.baseline if len(detector.baseline) >= MIN_REFERENCE else EventRows()


def _drop_least_used(scoring: Scoring, tracker: ReleaseTracker, new: KnownRelease) -> Iterator[Record]:
    baselines = scoring.state.baselines
    others = [each for each in tracker.all() if each.baseline in baselines and each.id not in (new.id, new.predecessor)]
    others.sort(key=lambda each: (not each.environment, each.runs, each.seen))
    stopped = [
        each for each in others if (each.environment, each.step, each.runs) == (new.environment, new.step, False)
    ]
    for release in (*stopped[:-KEPT_FOR_ROLLBACK], *others[: max(len(baselines) - MAX_BASELINES, 0)]):
        yield from stop(scoring, release)
        baselines.pop(release.baseline, None)


def _report(
    scoring: Scoring, release: KnownRelease, baseline: ReleaseBaseline, found: trial.Difference, *, final: bool
) -> ReleaseReport:
    baseline.tests.reported, cause = found.events, scoring.cause
    usage = baseline.tests.health.usage_differences()
    shown = (*(found.changes if found.is_shown else ()), *usage)
    summary = "; ".join(shown) or f"{found.events} answers show no change"
    return ReleaseReport.caused_by(
        cause,
        variant=f"{release.id} {final}",
        environment=release.environment,
        event_id=cause.id if isinstance(cause, Interaction) else None,
        kernel=scoring.resolved.label,
        release=release.id,
        predecessor=release.predecessor,
        events=found.events,
        final=final,
        outcome="changed" if found.is_shown or usage else "no_change_shown",
        summary=summary
        + ". The requests differ too, which may hide a change or account for one" * found.other_requests,
        changes=shown or found.changes,
        before_ids=found.before_ids,
        after_ids=found.after_ids,
        evidence=found.evidence,
    )
