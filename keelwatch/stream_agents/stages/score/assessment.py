"""What one event leads to: its release, its score, its certificate, alerts, and tasks for the judge and the probes."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keelwatch.claims.certificate import Certificate
from keelwatch.divergence.drift.detector import EventResult
from keelwatch.divergence.drift.direction import WRONG_CLAIMS, Direction
from keelwatch.divergence.drift.incident_rules import DriftSignal
from keelwatch.divergence.drift.mistakes import MistakeSignal
from keelwatch.divergence.elasticity import Thresholds
from keelwatch.divergence.health.calls import CheckedCall, read_call
from keelwatch.encoders import encoder_for
from keelwatch.hijack.events import finding_of
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.records.ages import is_history
from keelwatch.records.base import Interaction, Record, Text, derive_id
from keelwatch.records.findings import ClaimCheck, Score, Tier
from keelwatch.records.plain import canonical
from keelwatch.releases.approved_prompt import prompt_source
from keelwatch.releases.authority import Policy
from keelwatch.releases.configuration import Configuration, configuration_of, details_of
from keelwatch.releases.placement import Placement
from keelwatch.releases.release import KnownRelease
from keelwatch.releases.tracker import FIRST_BASELINE
from keelwatch.settings import EncoderSettings, JudgeSettings
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter
from keelwatch.stream_agents.stages.score import baselines, health, releases
from keelwatch.stream_agents.stages.score.alerts import OTHERS, OTHERS_ELSEWHERE, Scoring, baseline_ready, raised
from keelwatch.stream_agents.stages.score.conversation_sample import sampled_turn
from keelwatch.stream_agents.stages.score.escalation import escalate
from keelwatch.stream_agents.stages.score.features import Features
from keelwatch.stream_agents.stages.score.hijacks import hijacks_in
from keelwatch.stream_agents.state.baselines import ReleaseBaseline

_TIERS: tuple[Tier, ...] = ("ok", "l1_warning", "l2_judge", "l3_icm")
# The drift test goes without 24 events in a row at most, and without one in ten for long.
_ONE_IN = 10
_MOST_LEFT_OUT = 24 * _ONE_IN


class Assessed(NamedTuple):
    """What an event led to, and the baseline that it was tested against."""

    records: list[Record]
    baseline: ReleaseBaseline


def assess(
    event: Interaction, scoring: Scoring, features: Features, judge: JudgeSettings | None, key: bytes
) -> Assessed:
    """`key` goes into the hashes of prompts."""
    state, tracker = scoring.state, scoring.state.releases
    found: list[Record] = [dead_letter(event, analysis, cause) for analysis, cause in features.failures.items()]
    seen, placed, details, call = Configuration(event.id, event.time), Placement(), details_of(event), CheckedCall()
    policy = Policy(scoring.resolved.profile.settings.require_approval)
    try:
        call = read_call(event, details)
    except Exception as error:
        found.append(dead_letter(event, "the check of its model call", cause_of(error)))
    try:
        seen = configuration_of(event, key, details)
        placed = tracker.take(seen, policy) if tracker else placed
    except Exception as error:
        found.append(dead_letter(event, "the search for its release", cause_of(error)))
    hijack = None
    try:
        if calls := hijacks_in(event, details, state.calls, key):
            hijack = finding_of(event, calls, kernel=scoring.resolved.label)
    except Exception as error:
        found.append(dead_letter(event, "the tracing of its calls", cause_of(error)))
    if tracker:
        found += releases.follow(scoring, tracker, placed)
    others = OTHERS_ELSEWHERE if event.environment else OTHERS
    baseline = state.baseline(placed.release.baseline if placed.release else others if tracker else FIRST_BASELINE)
    was_ready = baseline.detector.ready
    settled = placed.settled and placed.is_certain
    result = _step(event, features, baseline, settled=settled)
    is_its_own = settled or not was_ready or baseline.tests.left_out > _MOST_LEFT_OUT
    old, ids = placed.release, _drifted(result, baseline)
    if tracker and old and ids and (new := tracker.start_unseen(old, seen, len(ids))):
        found += baselines.start_unseen(scoring, old, new, len(ids))
        placed = Placement(new, started=True, moved=ids[:-1])
        baseline, result = state.baseline(new.baseline), replace(result, signals=())
    release = placed.release
    if tracker:
        found += releases.sealed(scoring, tracker, placed, event, seen)
    if result.failure:
        found.append(dead_letter(event, "the drift test", cause_of(result.failure)))
    named = release if placed.is_certain or placed.started else None
    score = _score(scoring, event, features, result, named, health.score_fields(call, baseline))
    if hijack and score.tier != "l3_icm":
        score.tier = "l2_judge"
    found += filter(None, (score, hijack))
    found += _claims(scoring, event, features.certificate, baseline, release)
    found += health.step(scoring, call, baseline, release, key, is_its_own=is_its_own)
    if baseline.detector.ready and not was_ready:
        found += baseline_ready(scoring, release)
    for signal in result.signals:
        found += raised(scoring, signal.kind, signal, baseline, release)
    if release and baseline.tests.on_trial and features.observation.row:
        found += baselines.review(scoring, release, now=placed.started)
    # A call that failed has no answer to judge, and is no reason to probe.
    if not (event.environment or call.has_failed):
        _count_clean(scoring, score.tier)
        place, enterprise = (state.progress.chain, state.progress.offset), scoring.resolved.profile.settings.enterprise
        prompt = prompt_source(tracker, placed, seen, policy) if judge else None
        found += escalate(event, place, score.tier, enterprise, judge, hijacked=bool(hijack), prompt=prompt)
        found += sampled_turn(event, details, place, judge, prompt, key)
    return Assessed(found, baseline)


def tier_of(result: EventResult, thresholds: Thresholds) -> Tier:
    if (score := result.score) is None:
        return "unscored"
    if result.provisional:
        return "learning"
    return _TIERS[(score >= thresholds.l1) + (score >= thresholds.l2) + (score >= thresholds.l3)]


def _step(event: Interaction, features: Features, baseline: ReleaseBaseline, *, settled: bool) -> EventResult:
    """An event that may be the start of a new release is kept out of the drift test, which would blame the old one."""
    tests, observation = baseline.tests, features.observation
    if tests.from_history and not is_history(event.time, event.received):
        # Nobody was told of these. They are if the present shows the same.
        for test in tests.from_history:
            if test == "drift":
                baseline.detector.await_confirmation()
            elif test == "mistakes":
                tests.mistakes.await_confirmation()
            else:
                tests.health.await_confirmation(test, baseline.detector.threshold)
        tests.from_history = []
    tests.joinable_for = max(tests.joinable_for - 1, 0)
    tests.left_out = max(tests.left_out - 1, 0) if settled else min(tests.left_out + _ONE_IN, 2 * _MOST_LEFT_OUT)
    if baseline.detector.ready and not settled and tests.left_out <= _MOST_LEFT_OUT:
        return baseline.detector.score_only(observation)
    result = baseline.detector.step(observation, test=not tests.on_trial)
    # Among an agent's very first events nothing can stand out yet. The score is marked provisional.
    return replace(result, score=0.0) if result.score is None and observation.row is not None else result


def _drifted(result: EventResult, baseline: ReleaseBaseline) -> tuple[str, ...]:
    """The events of a drift that has just opened."""
    began = next((each.began_id for each in result.signals if (each.kind, each.state) == ("drift", "opened")), None)
    ids = baseline.detector.recent.ids if began else []
    return tuple(ids[ids.index(began) :]) if began and began in ids else ()


def _score(
    scoring: Scoring,
    event: Interaction,
    features: Features,
    result: EventResult,
    release: KnownRelease | None,
    of_call: dict[str, Any],
) -> Score:
    progress, resolved, (observation, certificate, _) = scoring.state.progress, scoring.resolved, features
    if progress.setbacks != resolved.status.setbacks:
        progress.setbacks, progress.clean_events = resolved.status.setbacks, 0
    progress.used_tools |= bool(event.tools) and not event.environment
    thresholds = resolved.profile.thresholds(progress.clean_events, used_tools=progress.used_tools)
    tier = tier_of(result, thresholds)
    if certificate and certificate["counts"]["refuted"] and tier != "l3_icm":
        tier = "l2_judge"
    nearness = float(observation.embedding @ _identity(progress.encoder, resolved.profile.template.reference_text))
    return Score.caused_by(
        event,
        event_id=event.id,
        kernel=resolved.label,
        score=_rounded(result.score),
        tier=tier,
        provisional=result.provisional,
        identity_distance=_rounded(1 - nearness) if nearness else None,
        trend=_rounded(result.trend),
        thresholds=(_rounded(thresholds.l1), _rounded(thresholds.l2), _rounded(thresholds.l3)),
        model=event.model,
        step=release.step if release else None,
        release=release.id if release else None,
        **of_call,
    )


def _count_clean(scoring: Scoring, tier: Tier) -> None:
    if scoring.has_drift():
        scoring.state.progress.clean_events = 0
    elif tier == "ok" and not scoring.resolved.quarantine:
        scoring.state.progress.clean_events += 1


def _claims(
    scoring: Scoring,
    event: Interaction,
    certificate: Certificate | None,
    baseline: ReleaseBaseline,
    release: KnownRelease | None,
) -> Iterator[Record]:
    if certificate is None:
        return
    counts = certificate["counts"]
    yield ClaimCheck.caused_by(
        event,
        event_id=event.id,
        kernel=scoring.resolved.label,
        verified=counts["verified"],
        refuted=counts["refuted"],
        refused=counts["refused"],
        text=Text(
            salt=derive_id("claims", event.text and event.text.salt), details=canonical({"certificate": certificate})
        ),
    )
    if not (counts["verified"] or counts["refuted"]):
        return
    source, mistakes = given_conversation(event) or event.digest, baseline.tests.mistakes.model_copy()
    try:
        change = mistakes.step(wrong=counts["refuted"] > 0, source=source, threshold=baseline.detector.threshold)
    except Exception as error:
        yield dead_letter(event, "the test of wrong claims", cause_of(error))
        return
    baseline.tests.mistakes = mistakes
    if change:
        yield from raised(scoring, "mistakes", _as_drift(event, change, WRONG_CLAIMS), baseline, release)


def _as_drift(event: Interaction, change: MistakeSignal, direction: Direction) -> DriftSignal:
    """It is dated to this event, since the test keeps no ids."""
    changes = (change.summary,) if change.state == "opened" else ()
    about = (change.summary, changes, (), (event.id,), change.evidence, direction)
    return DriftSignal("drift", change.state, event.id, event.time, *about)


@functools.lru_cache(1_000)
def _identity(encoder: EncoderSettings, reference_text: str) -> NDArray[np.float32]:
    embedding: NDArray[np.float32] = encoder_for(encoder).encode([reference_text])[0]
    return embedding


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 4)
