"""The alerts of one release's tests: opening and ending them, and saying what a drift began with."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from keelwatch.divergence.drift.detector import BASELINE_MAX, DriftSignal
from keelwatch.records.ages import is_history
from keelwatch.records.base import Interaction, Record, derive_id
from keelwatch.records.decisions import ProbeTask
from keelwatch.records.findings import Alert, AlertKind, BaselineReady
from keelwatch.releases.release import KnownRelease
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.baselines import ReleaseBaseline
from keelwatch.stream_agents.state.detectors import DetectorState

ALERT_OF: dict[str, AlertKind] = {
    "drift": "drift",
    "mistakes": "drift",
    "broken": "drift",
    "traffic_shift": "traffic_shift",
}
"""What each of a release's tests raises."""

OTHERS, OTHERS_ELSEWHERE = "others", "others elsewhere"
"""The keys of the baselines of events with no release, such as those past a limit: in production, and outside it."""

_HINT_WITHIN = 300


@dataclass(frozen=True)
class Scoring:
    """The record that is being scored, with its agent's state and settings."""

    cause: Record
    state: DetectorState
    resolved: ResolvedAgent

    def alert(self, kind: AlertKind, incident: str, state: str, release: KnownRelease | None, **more: Any) -> Alert:
        cause, about = (
            self.cause,
            dict[str, Any](kernel=self.resolved.label, alert=kind, incident=incident, state=state),
        )
        if isinstance(cause, Interaction):
            about |= {"event_id": cause.id, "version": cause.version}
        if release:
            about |= {"environment": release.environment, "release": release.id, "step": release.step}
        return Alert.caused_by(cause, variant=f"{incident} {state}", **about, **more)

    def has_drift(self) -> bool:
        """Whether any release in production has."""
        releases = self.state.releases.all() if self.state.releases else ()
        elsewhere = {OTHERS_ELSEWHERE, *(each.baseline for each in releases if each.environment)}
        tests = (each.tests for key, each in self.state.baselines.items() if key not in elsewhere)
        return any(ALERT_OF[test] == "drift" for each in tests for test in each.incidents)


def raised(
    scoring: Scoring, test: str, signal: DriftSignal, baseline: ReleaseBaseline, release: KnownRelease | None
) -> Iterator[Record]:
    event, tests = scoring.cause, baseline.tests
    assert isinstance(event, Interaction)
    if event.environment and signal.state == "confirmed":
        return
    incident = tests.incidents.get(test) or derive_id("incident", test, event.agent.key, event.id)
    about: dict[str, Any] = {"summary": signal.summary}
    if (signal.kind, signal.state) == ("drift", "opened") and release:
        is_young = bool(release.predecessor) and release.events <= BASELINE_MAX
        with_release = is_young and (tests.inherited or test != "drift")
        tests.came_with_release = with_release if test == "drift" else tests.came_with_release
        cause = _change_of(release) if with_release else _no_change_of(release)
        about = {"summary": f"{signal.summary}. {cause}", "cause": cause}
        about["began_with"] = release.incident if with_release and not release.is_approved else None
    yield scoring.alert(
        signal.kind,
        incident,
        signal.state,
        release,
        began_id=signal.began_id,
        began=signal.began_time,
        changes=signal.changes,
        direction=signal.direction,
        before_ids=signal.before_ids,
        after_ids=signal.after_ids,
        evidence=round(float(signal.evidence), 4),
        model=event.model if signal.kind == "drift" else None,
        **about,
    )
    if signal.state == "resolved":
        tests.incidents.pop(test, None)
    elif signal.state == "opened":
        tests.incidents[test] = incident
        if signal.kind == "drift" and not event.environment:
            if is_history(event.time, event.received):
                tests.from_history = sorted({*tests.from_history, test})
            yield ProbeTask.caused_by(event, variant="drift", event_id=event.id, trigger="drift")


def ended(
    scoring: Scoring,
    baseline: ReleaseBaseline,
    release: KnownRelease | None,
    why: str,
    only: Collection[str] = ALERT_OF,
) -> Iterator[Alert]:
    """Resolves the open incidents of these tests. Whoever calls it starts those tests afresh."""
    operator = getattr(scoring.cause, "operator", None)
    for test in [test for test in baseline.tests.incidents if test in only]:
        incident = baseline.tests.incidents.pop(test)
        yield scoring.alert(ALERT_OF[test], incident, "resolved", release, summary=why, operator=operator)


def baseline_ready(scoring: Scoring, release: KnownRelease | None) -> Iterator[Record]:
    cause, environment = scoring.cause, release.environment if release else scoring.cause.environment
    variant = release.baseline if release else ""
    yield BaselineReady.caused_by(cause, variant=variant, kernel=scoring.resolved.label, environment=environment)
    # The canaries are recorded anew, but never from an agent that may have changed.
    releases = scoring.state.releases.all() if scoring.state.releases else ()
    if not (environment or scoring.has_drift() or any(each.incident for each in releases)):
        yield ProbeTask.caused_by(cause, variant="baseline", trigger="baseline")


def _change_of(release: KnownRelease) -> str:
    said = f"It began with this change: {'; '.join(release.changes)}"
    if not release.is_approved:
        return said
    return f"{said}. That was planned, but lost refusals and broken or wrong answers are never excused"


def _no_change_of(release: KnownRelease) -> str:
    known = {"prompt": release.template is not None, "model": release.model, "tools": release.tools is not None}
    if not (shown := [name for name, is_shown in known.items() if is_shown]):
        return "No change of prompt, model or tools is known: its events show none of them"
    listed = " or ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
    said = f"No change of {listed} came with it, so look to the provider, or to what the agent is given"
    if len(release.fingerprints) > 1 and release.events - release.fingerprint_changed <= _HINT_WITHIN:
        said += f". The provider's system_fingerprint lately became {release.fingerprints[-1]}"
    return said
