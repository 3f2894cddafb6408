"""The alerts of one release's tests: opening and ending them, and saying what a drift began with."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from keelwatch.divergence.drift.detector import BASELINE_MAX
from keelwatch.divergence.drift.direction import LOST_REFUSALS
from keelwatch.divergence.drift.incident_rules import DriftSignal
from keelwatch.divergence.health.failures import FAILURES, OUTAGE
from keelwatch.divergence.health.suite import ANSWER_FAULTS, MEASURES
from keelwatch.records.ages import is_history
from keelwatch.records.base import Interaction, Record, derive_id
from keelwatch.records.decisions import ProbeTask
from keelwatch.records.findings import Alert, AlertKind, BaselineReady
from keelwatch.releases.release import KnownRelease
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.baselines import BaselineTests, ReleaseBaseline
from keelwatch.stream_agents.state.detectors import DetectorState

ALERT_OF: dict[str, AlertKind] = {
    **dict.fromkeys(("drift", "mistakes", FAILURES, *ANSWER_FAULTS, *MEASURES), "drift"),
    OUTAGE: "provider_outage",
    "traffic_shift": "traffic_shift",
}
"""What each of a release's tests raises."""

OTHERS, OTHERS_ELSEWHERE = "others", "others elsewhere"
"""The keys of the baselines of events with no release, such as those past a limit: in production, and outside it."""

_HINT_WITHIN = 300
OF_ANSWERS = ("drift", *ANSWER_FAULTS)
"""The tests that may all see one fault. Those that raise it within so many events of the first share its incident."""
_TOGETHER_WITHIN = 400
_FAILING = "Its model calls have been failing for over an hour, so look to the provider, the account and the requests"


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
        """Whether any release in production has, by its answers."""
        tests = (
            each.tests
            for key, each in self.state.baselines.items()
            if each.tests.incidents and not self._environment_of(key)
        )
        return any(ALERT_OF[test] == "drift" and test not in MEASURES for each in tests for test in each.incidents)

    def in_outage(self) -> list[str]:
        """The keys of the baselines whose calls are failing, in the record's environment."""
        keys = (key for key, each in self.state.baselines.items() if OUTAGE in each.tests.incidents)
        return [key for key in keys if self._environment_of(key) == self.cause.environment]

    def is_held(self, incident: str) -> bool:
        """Whether any test still has it open."""
        return any(incident in each.tests.incidents.values() for each in self.state.baselines.values())

    def _environment_of(self, key: str) -> str | None:
        releases = self.state.releases.all() if self.state.releases else ()
        own = next((each.environment for each in releases if each.baseline == key), None)
        return (self.cause.environment or OTHERS_ELSEWHERE) if key == OTHERS_ELSEWHERE else own


def raised(
    scoring: Scoring, test: str, signal: DriftSignal, baseline: ReleaseBaseline, release: KnownRelease | None
) -> Iterator[Record]:
    """The alert for a test's signal, unless another test's has said it or keeps it open."""
    event, tests = scoring.cause, baseline.tests
    assert isinstance(event, Interaction)
    if signal.state == "opened":
        yield from _opened(scoring, event, test, signal, baseline, release)
    elif signal.state == "resolved":
        if (incident := tests.incidents.pop(test, None)) and not scoring.is_held(incident):
            yield _alert(scoring, test, incident, signal, release)
    elif not event.environment and (incident := tests.incidents.get(test)):
        about: dict[str, Any] = {}
        if test in OF_ANSWERS:
            about = {"changes": tests.untold_changes, "direction": tests.untold_direction}
            tests.untold_changes, tests.untold_direction = [], {}
        if test in ANSWER_FAULTS:
            about["changes"] += signal.changes
            # Two of an incident's tests may confirm it on one event.
            about["id"] = Alert.id_for(event, f"{incident} confirmed {test}")
        yield _alert(scoring, test, incident, signal, release, **about)


def ended(
    scoring: Scoring,
    baseline: ReleaseBaseline,
    release: KnownRelease | None,
    why: str,
    only: Collection[str] = ALERT_OF,
) -> Iterator[Alert]:
    """Resolves the open incidents of these tests, if no other holds them. Whoever calls it starts the tests afresh."""
    operator, incidents = getattr(scoring.cause, "operator", None), baseline.tests.incidents
    for test in [test for test in incidents if test in only]:
        if not ((incident := incidents.pop(test)) in incidents.values() or scoring.is_held(incident)):
            yield scoring.alert(ALERT_OF[test], incident, "resolved", release, summary=why, operator=operator)


def _opened(
    scoring: Scoring,
    event: Interaction,
    test: str,
    signal: DriftSignal,
    baseline: ReleaseBaseline,
    release: KnownRelease | None,
) -> Iterator[Record]:
    tests, is_drift = baseline.tests, ALERT_OF[test] == "drift"
    is_young = bool(release and release.predecessor and release.events <= BASELINE_MAX)
    with_release = is_young and (tests.inherited or test != "drift")
    if test == "drift" and release:
        tests.came_with_release = with_release
    shared = tests.incidents.get(test) or _incident_to_share(scoring, test, signal, tests)
    tests.incidents[test] = incident = shared or derive_id("incident", test, event.agent.key, event.id)
    if not shared:
        changes, about = signal.changes, dict[str, Any]()
        if test == "drift" and (suspected := tests.health.suspicions(baseline.detector.threshold)):
            about["changes"] = changes = (*suspected, *changes)
            about["summary"] = "; ".join(changes)
        if is_drift and release:
            cause = (
                _change_of(release, test) if with_release else _FAILING if test == FAILURES else _no_change_of(release)
            )
            about |= {"summary": f"{about.get('summary', signal.summary)}. {cause}", "cause": cause}
            about["began_with"] = release.incident if with_release and not release.is_approved else None
        yield _alert(scoring, test, incident, signal, release, **about)
        if test in OF_ANSWERS:
            tests.joinable_for, tests.untold_changes, tests.untold_direction = _TOGETHER_WITHIN, [], {}
    elif test in OF_ANSWERS:
        tests.untold_changes += signal.changes
        tests.untold_direction |= signal.direction
    if is_drift and not event.environment:
        if is_history(event.time, event.received):
            tests.from_history = sorted({*tests.from_history, test})
        # Probes would fail as the calls do, and say nothing of latency.
        if test not in (FAILURES, *MEASURES) and (test == "drift" or not shared):
            yield ProbeTask.caused_by(event, variant="drift", event_id=event.id, trigger="drift")


def _incident_to_share(scoring: Scoring, test: str, signal: DriftSignal, tests: BaselineTests) -> str | None:
    """The open incident that already stands for this fault. Lost refusals always get one of their own."""
    if test == OUTAGE:
        return next((scoring.state.baselines[key].tests.incidents[OUTAGE] for key in scoring.in_outage()), None)
    is_joinable = test in OF_ANSWERS and tests.joinable_for and LOST_REFUSALS not in signal.direction
    others = OF_ANSWERS if is_joinable else MEASURES if test in MEASURES else ()
    return next((incident for other, incident in reversed(tests.incidents.items()) if other in others), None)


def _alert(
    scoring: Scoring, test: str, incident: str, signal: DriftSignal, release: KnownRelease | None, **about: Any
) -> Alert:
    event, kind = scoring.cause, ALERT_OF[test]
    assert isinstance(event, Interaction)
    # A failed call names no model, or an alias. A drift with none is never grouped into its model's, which pages.
    model = (release.model if release else None) if test in (OUTAGE, FAILURES) else event.model
    fields: dict[str, Any] = {
        "summary": signal.summary,
        "began_id": signal.began_id,
        "began": signal.began_time,
        "changes": signal.changes,
        "direction": signal.direction if kind == "drift" else {},
        "before_ids": signal.before_ids,
        "after_ids": signal.after_ids,
        "evidence": round(float(signal.evidence), 4),
        "model": None if kind == "traffic_shift" or test in MEASURES else model,
    }
    return scoring.alert(kind, incident, signal.state, release, **fields | about)


def baseline_ready(scoring: Scoring, release: KnownRelease | None) -> Iterator[Record]:
    cause, environment = scoring.cause, release.environment if release else scoring.cause.environment
    variant = release.baseline if release else ""
    yield BaselineReady.caused_by(cause, variant=variant, kernel=scoring.resolved.label, environment=environment)
    # The canaries are recorded anew, but never from an agent that may have changed.
    releases = scoring.state.releases.all() if scoring.state.releases else ()
    if not (environment or scoring.has_drift() or any(each.incident for each in releases)):
        yield ProbeTask.caused_by(cause, variant="baseline", trigger="baseline")


def _change_of(release: KnownRelease, test: str) -> str:
    said = f"It began with this change: {'; '.join(release.changes)}"
    if not release.is_approved or test in MEASURES:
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
