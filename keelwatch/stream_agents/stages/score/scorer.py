"""Moves agents' drift detectors on by their records: events, accepted baselines and erasures."""

import functools
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeGuard

from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.divergence.drift.pool import Sample
from keelwatch.divergence.features import Turn
from keelwatch.encoders import encoder_for
from keelwatch.errors import ConfigError
from keelwatch.records.backfill import is_backfill, moved_on
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.findings import Alert, BaselineAccepted
from keelwatch.records.upkeep import Erasure
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.stages.score.assessment import ALERT_OF, assess, baseline_ready, usual_mistakes
from keelwatch.stream_agents.stages.score.extractor import Extractor
from keelwatch.stream_agents.stages.score.features import ExtractorInput, Features, extract
from keelwatch.stream_agents.stages.score.pools import Pools
from keelwatch.stream_agents.stages.score.sealed_past import Placed, SealedPast
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.detectors import DetectorState, false_alarm_every

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY = 1_000
"""Events. It bounds the work of recovering a detector."""


class Scorer:
    """Scores records in order. It changes only the states and pools that it is given, and saves nothing."""

    def __init__(self, settings: Settings, past: SealedPast) -> None:
        self._settings, self._past, self._extractor = settings, past, Extractor()

    def advance(
        self,
        work: Sequence[Placed],
        states: Mapping[Agent, DetectorState],
        agents: Mapping[Agent, ResolvedAgent],
        pools: Pools | None,
    ) -> list[Record]:
        """Returns what was found."""
        found: list[Record] = []
        extracted = self._extract(work, states)
        for message, record in work:
            state, resolved = states[record.agent], agents[record.agent]
            progress = state.progress
            progress.chain, progress.offset = message.chain, message.offset
            if is_live(record):
                progress.newest = moved_on(progress.newest, record)
            if isinstance(record, BaselineAccepted):
                found += self._accept_baseline(record, state, resolved)
            elif isinstance(record, Erasure):
                self._forget(record, state)
            elif _is_scored(record):
                found += assess(record, features := next(extracted), state, resolved, self._settings.judge)
                progress.since_snapshot += 1
                progress.salt = derive_id(progress.salt, record.text and record.text.salt)
                if pools and record.model and (row := features.observation.row) and state.detector.ready:
                    sample = Sample(record.agent_id, record.time, row, state.detector.baseline_stats)
                    found += pools.take(record, record.model, sample)
            if progress.since_snapshot >= SNAPSHOT_EVERY or not isinstance(record, Interaction):
                found.append(state.snapshot(record, message.time))
            if pools and not isinstance(record, Interaction):
                pools.forget(record.agent)
        return found

    def close(self) -> None:
        self._extractor.close()

    def _extract(self, work: Sequence[Placed], states: Mapping[Agent, DetectorState]) -> Iterator[Features]:
        """Each of those that are scored, by the encoder that its agent's baseline will have by then."""
        current = self._settings.encoder
        encoders = {agent: state.progress.encoder for agent, state in states.items()}
        inputs = []
        for _, record in work:
            if isinstance(record, BaselineAccepted):
                encoders[record.agent] = current
            elif _is_scored(record):
                encoder = encoders[record.agent]
                comparable = encoder == current or _still_loads(encoder)
                inputs.append(ExtractorInput(_turn(record), encoder if comparable else current, comparable))
        return self._extractor.extract(inputs)

    def _forget(self, erasure: Erasure, state: DetectorState) -> None:
        if erasure.before is None:
            state.detector.forget({*erasure.ids, *erasure.asked_again})
        else:
            events = self._past.events(erasure.agent, state.detector.event_ids)
            state.detector.blend({event.id for event in events if event.received < erasure.before})
        # By chance, like the stand-ins: what an erasure leaves must not follow from what it took.
        state.replaced, state.progress.salt = True, secrets.token_hex(16)
        state.progress.erased_at = max(erasure.received, state.progress.erased_at or erasure.received)

    def _accept_baseline(
        self, accepted: BaselineAccepted, state: DetectorState, resolved: ResolvedAgent
    ) -> Iterator[Record]:
        progress = state.progress
        if progress.baseline_id == accepted.id:
            return
        progress.baseline_id, progress.encoder = accepted.id, self._settings.encoder
        chosen = self._past.events(accepted.agent, accepted.event_ids)
        progress.salt = derive_id(progress.salt, [event.text and event.text.salt for event in chosen])
        features = extract([ExtractorInput(_turn(event), progress.encoder) for event in chosen])
        progress.mistakes = usual_mistakes(each.certificate for each in features if each.certificate)
        observations = (each.observation for each in features)
        state.detector = DriftDetector.from_baseline(observations, false_alarm_every=false_alarm_every(self._settings))
        state.replaced, progress.clean_events = True, 0
        for test, incident in progress.incidents.items():
            yield Alert.caused_by(
                accepted,
                variant=test,
                kernel=resolved.label,
                alert=ALERT_OF[test],
                operator=accepted.operator,
                state="resolved",
                incident=incident,
                summary=f"{accepted.operator} accepted a new baseline",
            )
        progress.incidents = {}
        if state.detector.ready:
            yield from baseline_ready(accepted, resolved)


def without_backfill(work: Sequence[Placed], states: Mapping[Agent, DetectorState]) -> list[Placed]:
    """An event that is older than its agent's newest stays sealed, and changes nothing."""
    newest = {agent: state.progress.newest for agent, state in states.items()}
    kept = []
    for message, record in work:
        if is_live(record):
            if is_backfill(record, newest[record.agent]):
                continue
            newest[record.agent] = moved_on(newest[record.agent], record)
        kept.append((message, record))
    return kept


def is_live(record: Record) -> TypeGuard[Interaction]:
    return isinstance(record, Interaction) and record.purpose == "live"


def _is_scored(record: Record) -> TypeGuard[Interaction]:
    return is_live(record) and not record.tool_status


def _turn(event: Interaction) -> Turn:
    text = event.text
    request = text.request if text and event.has_request else None
    response = text.response if text and (event.has_response or event.tools) else None
    return Turn(event.id, event.time, request, response, event.conversation_id, event.tools)


@functools.cache
def _still_loads(settings: EncoderSettings) -> bool:
    try:
        return bool(encoder_for(settings))
    except ConfigError as error:
        logger.error("agents whose baseline needs an earlier encoder go unscored until one is accepted: %s", error)
        return False
