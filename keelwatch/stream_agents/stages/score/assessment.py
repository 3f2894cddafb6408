"""What one event leads to: its score, its certificate, alerts, and tasks for the judge and the probes."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from keelwatch.claims.certificate import Certificate
from keelwatch.divergence.drift.detector import DriftSignal, EventResult
from keelwatch.divergence.drift.direction import WRONG_CLAIMS
from keelwatch.divergence.drift.mistakes import Mistakes
from keelwatch.divergence.elasticity import Thresholds
from keelwatch.encoders import encoder_for
from keelwatch.records.ages import is_history
from keelwatch.records.base import Interaction, Record, Text, derive_id
from keelwatch.records.decisions import JudgeTask, ProbeTask
from keelwatch.records.findings import Alert, AlertKind, BaselineReady, ClaimCheck, Score, Tier
from keelwatch.records.plain import canonical
from keelwatch.settings import EncoderSettings, JudgeSettings
from keelwatch.stream_agents.dead_letters import cause_of, dead_letter
from keelwatch.stream_agents.stages.score.features import Features
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.detectors import DetectorState, ScoringProgress

ALERT_OF: dict[str, AlertKind] = {"drift": "drift", "mistakes": "drift", "traffic_shift": "traffic_shift"}
"""What each of an agent's tests raises."""

_TIERS: tuple[Tier, ...] = ("ok", "l1_warning", "l2_judge", "l3_icm")


def assess(
    event: Interaction, features: Features, state: DetectorState, resolved: ResolvedAgent, judge: JudgeSettings | None
) -> Iterator[Record]:
    progress, (observation, certificate, failures) = state.progress, features
    yield from (dead_letter(event, analysis, cause) for analysis, cause in failures.items())
    if progress.setbacks != resolved.status.setbacks:
        progress.setbacks, progress.clean_events = resolved.status.setbacks, 0
    progress.used_tools |= bool(event.tools)
    thresholds = resolved.profile.thresholds(progress.clean_events, used_tools=progress.used_tools)
    if progress.from_history and not is_history(event.time, event.received):
        # Nobody was told of these. They are if the present shows the same.
        for test in progress.from_history:
            (progress.mistakes if test == "mistakes" else state.detector).await_confirmation()
        progress.from_history = []
    was_ready = state.detector.ready
    result = state.detector.step(observation)
    if result.failure:
        yield dead_letter(event, "the drift test", cause_of(result.failure))
    if result.score is None and observation.row is not None:
        # Among an agent's very first events nothing can stand out yet. The score is marked provisional.
        result = replace(result, score=0.0)
    tier = tier_of(result, thresholds)
    if certificate and certificate["counts"]["refuted"] and tier != "l3_icm":
        tier = "l2_judge"
    template = resolved.profile.template.reference_text
    nearness = float(observation.embedding @ _identity(progress.encoder, template))
    yield Score.caused_by(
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
    )
    if certificate:
        yield from _claims(event, certificate, state, resolved)
    if state.detector.ready and not was_ready:
        yield from baseline_ready(event, resolved)
    for signal in result.signals:
        yield from _alert(event, signal.kind, signal, progress, resolved)
    if "drift" in progress.incidents or "mistakes" in progress.incidents:
        progress.clean_events = 0
    elif tier == "ok" and not resolved.quarantine:
        progress.clean_events += 1
    yield from _escalate(event, (progress.chain, progress.offset), tier, resolved.profile.settings.enterprise, judge)


def tier_of(result: EventResult, thresholds: Thresholds) -> Tier:
    if (score := result.score) is None:
        return "unscored"
    if result.provisional:
        return "learning"
    return _TIERS[(score >= thresholds.l1) + (score >= thresholds.l2) + (score >= thresholds.l3)]


def baseline_ready(cause: Record, resolved: ResolvedAgent) -> Iterator[Record]:
    yield BaselineReady.caused_by(cause, kernel=resolved.label)
    yield ProbeTask.caused_by(cause, variant="baseline", trigger="baseline")


def usual_mistakes(certificates: Iterable[Certificate]) -> Mistakes:
    """Of a baseline that an operator accepted."""
    mistakes = Mistakes()
    for certificate in certificates:
        if (counts := certificate["counts"])["verified"] or counts["refuted"]:
            mistakes.learn(wrong=counts["refuted"] > 0)
    return mistakes


def _claims(
    event: Interaction, certificate: Certificate, state: DetectorState, resolved: ResolvedAgent
) -> Iterator[Record]:
    counts = certificate["counts"]
    yield ClaimCheck.caused_by(
        event,
        event_id=event.id,
        kernel=resolved.label,
        verified=counts["verified"],
        refuted=counts["refuted"],
        refused=counts["refused"],
        text=Text(
            salt=derive_id("claims", event.text and event.text.salt), details=canonical({"certificate": certificate})
        ),
    )
    if not (counts["verified"] or counts["refuted"]):
        return
    source, mistakes = event.conversation_id or event.digest, state.progress.mistakes.model_copy()
    try:
        change = mistakes.step(wrong=counts["refuted"] > 0, source=source, threshold=state.detector.threshold)
    except Exception as error:
        yield dead_letter(event, "the test of wrong claims", cause_of(error))
        return
    state.progress.mistakes = mistakes
    if change:
        # It is dated to this event, since the test keeps no ids.
        changes = (change.summary,) if change.state == "opened" else ()
        about = (change.summary, changes, (), (event.id,), change.evidence, WRONG_CLAIMS)
        signal = DriftSignal("drift", change.state, event.id, event.time, *about)
        yield from _alert(event, "mistakes", signal, state.progress, resolved)


def _alert(
    event: Interaction, test: str, signal: DriftSignal, progress: ScoringProgress, resolved: ResolvedAgent
) -> Iterator[Record]:
    incident = progress.incidents.get(test) or derive_id("incident", test, event.agent.key, event.id)
    yield Alert.caused_by(
        event,
        variant=f"{test} {signal.state}",
        event_id=event.id,
        kernel=resolved.label,
        alert=signal.kind,
        state=signal.state,
        incident=incident,
        summary=signal.summary,
        began_id=signal.began_id,
        began=signal.began_time,
        changes=signal.changes,
        direction=signal.direction,
        before_ids=signal.before_ids,
        after_ids=signal.after_ids,
        evidence=_rounded(signal.evidence),
        model=event.model if signal.kind == "drift" else None,
    )
    if signal.state == "resolved":
        progress.incidents.pop(test, None)
    elif signal.state == "opened":
        progress.incidents[test] = incident
        if signal.kind == "drift":
            if is_history(event.time, event.received):
                progress.from_history = sorted({*progress.from_history, test})
            yield ProbeTask.caused_by(event, variant="drift", event_id=event.id, trigger="drift")


def _escalate(
    event: Interaction, place: tuple[str, int], tier: Tier, enterprise: bool, judge: JudgeSettings | None
) -> Iterator[Record]:
    if tier == "l3_icm" or enterprise:
        yield ProbeTask.caused_by(event, event_id=event.id, trigger="escalation" if tier == "l3_icm" else "enterprise")
    if judge is None or tier == "unscored":
        return
    task = functools.partial(JudgeTask.caused_by, event, event_id=event.id, place=place)
    if tier in ("l2_judge", "l3_icm"):
        yield task(trigger="escalation")
    elif enterprise:
        yield task(trigger="enterprise")
    # The salted commitment is a draw that the app cannot foresee, and that a replay repeats.
    elif int((event.commitment or "0")[:8], 16) < judge.sample * 2**32:
        yield task(trigger="sample")


@functools.lru_cache(1_000)
def _identity(encoder: EncoderSettings, reference_text: str) -> NDArray[np.float32]:
    embedding: NDArray[np.float32] = encoder_for(encoder).encode([reference_text])[0]
    return embedding


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 4)
