"""Moves agents' releases and detectors on by their records: events, approvals, accepted baselines and erasures."""

import functools
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeGuard

from keelwatch.divergence.drift.pool import Sample
from keelwatch.divergence.features.turns import turn_of
from keelwatch.encoders import encoder_for
from keelwatch.errors import ConfigError
from keelwatch.precedence import give_way, is_ahead
from keelwatch.provenance.keys import Key
from keelwatch.records.backfill import is_backfill, moved_on
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.findings import BaselineAccepted, StaleAction
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import Erasure
from keelwatch.releases.tracker import FIRST_BASELINE
from keelwatch.settings import EncoderSettings, Settings
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.stages.score import known_good, releases
from keelwatch.stream_agents.stages.score.alerts import Scoring, ended
from keelwatch.stream_agents.stages.score.assessment import assess
from keelwatch.stream_agents.stages.score.extractor import Extractor
from keelwatch.stream_agents.stages.score.features import ExtractorInput, Features, extract
from keelwatch.stream_agents.stages.score.pools import Pools
from keelwatch.stream_agents.stages.score.sealed_past import Placed, SealedPast
from keelwatch.stream_agents.state.agents import ResolvedAgent
from keelwatch.stream_agents.state.detectors import DetectorState, ScoringProgress, digest_of_releases
from keelwatch.text_caches import forget_texts

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY = 1_000
"""Events, for each baseline that a snapshot holds. It bounds the work of recovering a detector."""
_STALE_KEPT = 64


class Scorer:
    """Scores records in order. It changes only the states and pools that it is given, and saves nothing."""

    def __init__(self, settings: Settings, past: SealedPast, key: Key) -> None:
        self._settings, self._past, self._extractor = settings, past, Extractor()
        self._digest_key, self._key = key, bytes.fromhex(key.sign(b"system prompts"))

    def advance(
        self,
        work: Sequence[Placed],
        states: Mapping[Agent, DetectorState],
        agents: Mapping[Agent, ResolvedAgent],
        pools: Pools | None,
    ) -> list[Record]:
        """Returns what was found. There are no pools when the records are scored again, to recover a state."""
        found: list[Record] = []
        extracted, tried = self._extract(work, states), set[Agent]()
        for message, record in work:
            give_way()
            state = states[record.agent]
            scoring, progress = Scoring(record, state, agents[record.agent]), state.progress
            progress.chain, progress.offset = message.chain, message.offset
            is_decision = not isinstance(record, Interaction)
            if pools and state.releases is None and (record.agent not in tried or isinstance(record, ReleaseApproval)):
                tried.add(record.agent)
                found += self._adopt(scoring, message)
            if is_live(record):
                _note_time(progress, record)
            if isinstance(record, BaselineAccepted | ReleaseApproval) and _is_stale(record, state):
                progress.stale = [*progress.stale, record.id][-_STALE_KEPT:]
                found.append(StaleAction.of(record, record.operator))
            elif isinstance(record, BaselineAccepted):
                found += self._accept_baseline(scoring, record)
            elif isinstance(record, ReleaseApproval) and state.releases:
                found += releases.approve(scoring, state.releases, record)
            elif isinstance(record, Erasure):
                self._forget(record, state)
            elif _is_scored(record):
                found += self._score(scoring, record, next(extracted), pools)
            if is_decision or progress.since_snapshot >= SNAPSHOT_EVERY * max(len(state.baselines), 1):
                found.append(state.snapshot(record, message.time))
            if pools and is_decision:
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
                inputs.append(
                    ExtractorInput(turn_of(record, self._digest_key), encoder if comparable else current, comparable)
                )
        # The extractor is at work for the long turn, if this is a short one beside it.
        return iter(extract(inputs)) if is_ahead() else self._extractor.extract(inputs)

    def _score(self, scoring: Scoring, event: Interaction, features: Features, pools: Pools | None) -> list[Record]:
        progress = scoring.state.progress
        found, baseline = assess(event, scoring, features, self._settings.judge, self._key)
        progress.since_snapshot += 1
        progress.salt = derive_id(progress.salt, event.text and event.text.salt)
        # A planned release differs from its baseline by design, and staging says nothing of a model in production.
        is_typical = baseline.detector.ready and not (baseline.tests.on_trial or event.environment)
        if pools and event.model and (row := features.observation.row) and is_typical:
            sample = Sample(event.agent_id, event.time, row, baseline.detector.baseline_stats)
            found += pools.take(event, event.model, sample)
        return found

    def _adopt(self, scoring: Scoring, message: Message) -> Iterator[Record]:
        """While the ledger is away, the agent is scored as it was before the upgrade."""
        state, cause = scoring.state, scoring.cause
        detector = state.baseline(FIRST_BASELINE).detector
        held = dict.fromkeys(detector.event_ids)
        events = self._past.sample((message, cause), held, required=isinstance(cause, ReleaseApproval))
        if events is not None:
            if _still_loads(encoder := state.progress.encoder):
                features = self._measured([event for event in events if event.id in held], encoder)
                detector.add_details([each.observation for each in features])
            yield from known_good.adopt(scoring, events, self._key)
            # What was read cannot be told from the events alone, so a recovery has to start after it.
            state.progress.since_snapshot = SNAPSHOT_EVERY * len(state.baselines)

    def _measured(self, sealed: Sequence[Interaction], encoder: EncoderSettings) -> list[Features]:
        return extract([ExtractorInput(turn_of(event, self._digest_key), encoder) for event in sealed])

    def _forget(self, erasure: Erasure, state: DetectorState) -> None:
        forget_texts()
        for detector in (each.detector for each in state.baselines.values()):
            if erasure.before is None:
                detector.forget({*erasure.ids, *erasure.asked_again})
            else:
                events = self._past.events(erasure.agent, detector.event_ids)
                detector.blend({event.id for event in events if event.received < erasure.before})
        for baseline in state.baselines.values():
            baseline.tests.health.forget_events()
        if state.releases:
            state.releases.forget(erasure)
        # By chance, like the stand-ins: what an erasure leaves must not follow from what it took.
        state.replaced, state.progress.salt = True, secrets.token_hex(16)
        state.progress.erased_at = max(erasure.received, state.progress.erased_at or erasure.received)

    def _accept_baseline(self, scoring: Scoring, accepted: BaselineAccepted) -> Iterator[Record]:
        state, progress = scoring.state, scoring.state.progress
        if progress.baseline_id == accepted.id:
            return
        if progress.encoder != self._settings.encoder:
            # An agent has one encoder, so its other releases learn their baselines again.
            while state.baselines:
                yield from ended(
                    scoring, state.baselines.popitem()[1], None, f"{accepted.operator} accepted a new baseline"
                )
        progress.baseline_id, progress.encoder = accepted.id, self._settings.encoder
        chosen = self._past.events(accepted.agent, accepted.event_ids)
        progress.salt = derive_id(progress.salt, [event.text and event.text.salt for event in chosen])
        features = self._measured(chosen, progress.encoder)
        state.replaced, progress.clean_events = True, 0
        yield from known_good.accept(scoring, accepted, chosen, features, self._key)


def without_backfill(work: Sequence[Placed], states: Mapping[Agent, DetectorState]) -> list[Placed]:
    """An event that is older than its agent's newest stays sealed, and changes nothing."""
    ahead = {agent: state.progress.model_copy() for agent, state in states.items()}
    kept = []
    for message, record in work:
        if is_live(record):
            progress = ahead[record.agent]
            if is_backfill(record, progress.newest_elsewhere if record.environment else progress.newest):
                continue
            _note_time(progress, record)
        kept.append((message, record))
    return kept


def _is_stale(decision: BaselineAccepted | ReleaseApproval, state: DetectorState) -> bool:
    """One that comes again is as stale as it was the first time."""
    progress = state.progress
    if decision.seen is None or decision.id in (progress.baseline_id, *(each.id for each in progress.approvals)):
        return False
    if decision.id in progress.stale:
        return True
    if isinstance(decision, BaselineAccepted):
        return not decision.seen.covers(state.standing())
    return decision.seen != digest_of_releases(state.releases.meant_by(decision) if state.releases else ())


def _note_time(progress: ScoringProgress, event: Interaction) -> None:
    if event.environment:
        progress.newest_elsewhere = moved_on(progress.newest_elsewhere, event)
    else:
        progress.newest = moved_on(progress.newest, event)


def is_live(record: Record) -> TypeGuard[Interaction]:
    return isinstance(record, Interaction) and record.purpose == "live"


def _is_scored(record: Record) -> TypeGuard[Interaction]:
    return is_live(record) and not record.tool_status


@functools.cache
def _still_loads(settings: EncoderSettings) -> bool:
    try:
        return bool(encoder_for(settings))
    except ConfigError as error:
        logger.error("agents whose baseline needs an earlier encoder go unscored until one is accepted: %s", error)
        return False
