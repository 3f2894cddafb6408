"""Puts each event's model call to its release's health tests, and raises what they find."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from keelwatch.divergence.drift.incident_rules import DriftSignal
from keelwatch.divergence.health.calls import CheckedCall, read_call
from keelwatch.divergence.health.failures import ANSWERS_AGAIN, FAILURES, OUTAGE, OUTAGE_LAPSES_AFTER
from keelwatch.divergence.health.signals import EventMark, HealthSignal
from keelwatch.divergence.health.suite import MEASURES, CallOrigin, HealthTests, Scope
from keelwatch.records.ages import happened
from keelwatch.records.base import Interaction, Record
from keelwatch.releases.configuration import details_of
from keelwatch.releases.release import KnownRelease
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter
from keelwatch.stream_agents.stages.score.alerts import OF_ANSWERS, Scoring, ended, raised
from keelwatch.stream_agents.state.baselines import ReleaseBaseline

_BY_SCHEMA = {"bad_arguments", "no_arguments", "broken_json"}
_IDLE_FOR = 15 * 60.0
"""Seconds after a release's last failure, from which another release's success ends its outage."""
_LAPSED_AFTER = OUTAGE_LAPSES_AFTER.total_seconds() - _IDLE_FOR
"""A little sooner than the watchdog ends an outage, so that no failure is counted into one that it has ended."""
_HASHED = 4_000


def score_fields(call: CheckedCall, baseline: ReleaseBaseline) -> dict[str, Any]:
    """What a score says of its model call."""
    checks = baseline.tests.health.habits.checks(call)
    faults = tuple(fault for fault, found in checks.items() if found) if checks else None
    tokens = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
    return {"faults": faults, "seconds": call.seconds, **tokens}


def step(
    scoring: Scoring,
    call: CheckedCall,
    baseline: ReleaseBaseline,
    release: KnownRelease | None,
    key: bytes,
    *,
    is_its_own: bool,
) -> Iterator[Record]:
    """The answer of an event that may be another release's is not tested. A failure is no release's fault."""
    event = scoring.cause
    assert isinstance(event, Interaction)
    origin, tests = _origin(event, key), baseline.tests
    if call.has_failed:
        yield from _end_idle_outages(scoring, origin.mark.time, _LAPSED_AFTER, "no call has failed for a day")
    # Where the answers have changed, so may latency and tokens, and that is the same fault.
    scope: Scope = "faults" if any(test in OF_ANSWERS for test in tests.incidents) else "all"
    try:
        signals = tests.health.step(call, origin, baseline.detector.threshold, scope if is_its_own else "failures")
    except Exception as error:
        yield dead_letter(event, "the tests of faults, latency and tokens", cause_of(error))
        return
    for test, signal in signals.items():
        yield from raised(scoring, test, _as_drift(event, test, signal, signals), baseline, release)
    if event.tool_definitions and signals.keys() & _BY_SCHEMA:
        # Schemas are not sealed with their events, so a recovery has to start from a snapshot after this one.
        scoring.state.progress.since_snapshot = sys.maxsize
    if call.is_whole:
        yield from _end_idle_outages(scoring, origin.mark.time, _IDLE_FOR, ANSWERS_AGAIN)


def learn(tests: HealthTests, events: Sequence[Interaction], key: bytes) -> None:
    """Takes these events' answers as the baseline. Those whose text is erased are left out."""
    tests.learn_answers((read_call(event, details_of(event)), _origin(event, key)) for event in events)


def learn_failures(baseline: ReleaseBaseline, events: Sequence[Interaction], key: bytes) -> None:
    """The events have to be all of a stretch of traffic, failed or not. An outage among them is not learnt."""
    failures = baseline.tests.health.failures
    for event in events:
        if (call := read_call(event, details_of(event))).checks:
            origin = _origin(event, key)
            failures.step(call.has_failed, origin.request, None, origin.mark, baseline.detector.threshold)
    failures.settle()


def _end_idle_outages(scoring: Scoring, now: float, idle_for: float, why: str) -> Iterator[Record]:
    """A step that seldom runs would keep its agent's outage open until it next did."""
    for key in scoring.in_outage():
        if now - scoring.state.baselines[key].tests.health.failures.last_failure >= idle_for:
            baseline = scoring.state.baseline(key)
            baseline.tests.health.failures.burst = None
            yield from ended(scoring, baseline, None, why, [OUTAGE])


def _origin(event: Interaction, key: bytes) -> CallOrigin:
    def hashed(text: str) -> str:
        return hashlib.blake2s(text.encode(), key=key[:32], digest_size=4).hexdigest()

    request = event.text.request if event.text else ""
    # Requests that are filled into a long template differ at one end or the other.
    asked = request if len(request) <= _HASHED else f"{request[: _HASHED // 2]}{len(request)}{request[-_HASHED // 2 :]}"
    mark = EventMark(event.id, happened(event.time, event.received).timestamp())
    return CallOrigin(mark, hashed(event.conversation_id or event.id), hashed(f"asks {asked or event.id}"))


def _as_drift(event: Interaction, test: str, signal: HealthSignal, signals: Mapping[str, HealthSignal]) -> DriftSignal:
    """Tests that open one incident on the same event each say what all of them found."""
    group = next((each for each in (OF_ANSWERS, MEASURES) if test in each), (test,))
    opened = {name: each.change for name, each in signals.items() if name in group and each.state == "opened"}
    opened = opened if signal.state == "opened" else {}
    summary = "; ".join(opened.values()) or signal.change
    if signal.state == "confirmed":
        summary = f"{'it goes on' if test == FAILURES else 'its evidence keeps growing'}: {summary}"
    return DriftSignal(
        kind="drift",
        state=signal.state,
        began_id=signal.began.id or event.id,
        began_time=datetime.fromtimestamp(signal.began.time, UTC),
        summary=summary,
        changes=(signal.change,) if signal.state == "confirmed" else tuple(opened.values()),
        before_ids=(),
        after_ids=signal.examples,
        evidence=signal.evidence,
        direction=dict.fromkeys(opened, 1.0),
    )
