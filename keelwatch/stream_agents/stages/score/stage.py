"""The score stage (L1): scores each event against its agent's baseline, and escalates."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.divergence.drift.pool import Sample
from keelwatch.divergence.features import Observation, Turn
from keelwatch.encoders import encoder_for
from keelwatch.errors import ConfigError
from keelwatch.records.backfill import is_backfill, moved_on
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import Lineage
from keelwatch.records.findings import Alert, BaselineAccepted, Rejection
from keelwatch.records.upkeep import Erasure
from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents.dead_letters import dead_letter_id
from keelwatch.stream_agents.runtime.log import Message
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.score import recovery
from keelwatch.stream_agents.stages.score.assessment import ALERT_OF, assess, baseline_ready, usual_mistakes
from keelwatch.stream_agents.stages.score.extractor import Extractor
from keelwatch.stream_agents.stages.score.features import ExtractorInput, Features, check_encoder, extract
from keelwatch.stream_agents.stages.score.pools import Pools
from keelwatch.stream_agents.state.agents import MAX_PARENTS, ResolvedAgent
from keelwatch.stream_agents.state.detectors import DetectorState, DetectorStore

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY = 1_000
"""Events. It bounds the work of recovering a watch."""

_WAIT_FOR_SEAL = 0.05


@functools.cache
def _still_loads(settings: EncoderSettings) -> bool:
    try:
        return bool(encoder_for(settings))
    except ConfigError as error:
        logger.error("agents whose baseline needs an earlier encoder go unscored until one is accepted: %s", error)
        return False


class ScoreStage(Stage):
    name = "score"

    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads, self._registry, self._detectors = (
            store.heads,
            store.registry,
            DetectorStore(store.state, store.settings),
        )
        self._pools, self._last_seen = Pools(store), store.last_seen
        self._extractor = Extractor()
        self._went_ahead: set[tuple[str, int]] = set()

    def process(self, batch: Sequence[Message]) -> BatchResult:
        """Only the ledger knows every id that was ever used, so scoring follows sealing."""
        heads = self._heads.get({message.chain for message in batch})
        sealed = [m for m in batch if m.chain in heads and m.offset <= heads[m.chain].offset]
        wait = _WAIT_FOR_SEAL if len(sealed) < len(batch) else 0
        if wait:
            # The sealed part goes ahead, once.
            sealed = [message for message in sealed if (message.chain, message.offset) not in self._went_ahead]
        if not sealed:
            return BatchResult(wait=wait)
        self._pools.begin()
        records, taken = self._score(sealed)

        def save() -> bool:
            if saved := self._detectors.save(taken):
                self._pools.commit()
            self._went_ahead = self._went_ahead | {(m.chain, m.offset) for m in sealed} if saved and wait else set()
            return saved

        return BatchResult(records, save, wait)

    def check(self) -> None:
        super().check()
        self._store.clickhouse.ping()
        check_encoder(encoder_for(self._store.settings.encoder))

    def dead_letter(self, message: Message, cause: str) -> BatchResult:
        """A new agent gets its watch all the same. Without one, its next event would go back over this one."""
        firsts = {record.agent: (message, record) for _, record in readable([message]) if record.agent_id}
        known = recovery.with_a_past(self._store, firsts)
        new = {agent: each for agent, each in self._detectors.checkout(firsts.keys() - known).items() if not each.found}
        return replace(super().dead_letter(message, cause), save=lambda: self._detectors.save(new))

    def close(self) -> None:
        self._extractor.close()

    def _score(self, batch: Sequence[Message]) -> tuple[list[Record], dict[Agent, DetectorState]]:
        starts = {message.chain: message.offset for message in reversed(batch)}
        copies = self._store.ledger.copies({m.chain: (starts[m.chain], m.offset) for m in batch})
        offered = [
            (m, record) for m, record in readable(batch) if (m.chain, m.offset) not in copies and record.agent_id
        ]
        taken = self._detectors.checkout(record.agent for _, record in offered)
        resolved_agents = self._registry.resolve_all(taken)
        firsts = {record.agent: (m, record) for m, record in reversed(offered) if not taken[record.agent].found}
        for agent in recovery.with_a_past(self._store, firsts):
            taken[agent] = self._recover(*firsts[agent], taken[agent], resolved_agents[agent])
        work = [(message, record) for message, record in offered if _is_new(message, taken[record.agent])]
        work = _without_backfill(work, taken)
        records = [
            *_lineage([record for _, record in work], resolved_agents),
            *self._advance(work, taken, resolved_agents),
        ]
        self._last_seen.note(record for _, record in work if _is_live(record))
        return records, taken

    def _advance(
        self,
        work: recovery.Work,
        taken: dict[Agent, DetectorState],
        resolved_agents: dict[Agent, ResolvedAgent],
        *,
        pool: bool = True,
    ) -> list[Record]:
        records: list[Record] = []
        examined = self._extract([record for _, record in work], taken)
        for message, record in work:
            state, resolved = taken[record.agent], resolved_agents[record.agent]
            progress = state.progress
            progress.chain, progress.offset = message.chain, message.offset
            if _is_live(record):
                progress.newest = moved_on(progress.newest, record)
            if isinstance(record, BaselineAccepted):
                records += self._accept_baseline(record, state, resolved)
            elif isinstance(record, Erasure):
                self._forget(record, state)
            elif _is_scored(record):
                seen = next(examined)
                records += assess(record, seen, state, resolved, self._store.settings.judge)
                progress.since_snapshot += 1
                if pool:
                    records += self._pool(record, seen.observation, state.detector)
            if progress.since_snapshot >= SNAPSHOT_EVERY or not isinstance(record, Interaction):
                records.append(state.snapshot(record))
            if not isinstance(record, Interaction):
                self._pools.forget(record.agent)
        return records

    def _pool(self, event: Interaction, seen: Observation, detector: DriftDetector) -> Iterator[Record]:
        if event.model and seen.row and detector.ready:
            yield from self._pools.take(
                event, event.model, Sample(event.agent_id, event.time, seen.row, detector.baseline_stats)
            )

    def _recover(self, message: Message, record: Record, lost: DetectorState, resolved: ResolvedAgent) -> DetectorState:
        """The live state lost this watch. What it finds again on the way was sent out the first time."""
        agent, state = record.agent, self._detectors.restored(lost, recovery.last_snapshot(self._store, record.agent))
        for work in recovery.records_between(self._store, state.progress.model_copy(), message, record):
            keys = [(past.tenant, "", dead_letter_id(past, self.title)) for _, past in work]
            failed = self._store.history.existing(Rejection, keys)
            work = [each for each, key in zip(work, keys, strict=True) if key not in failed]
            self._advance(_without_backfill(work, {agent: state}), {agent: state}, {agent: resolved}, pool=False)
        return state

    def _forget(self, erasure: Erasure, state: DetectorState) -> None:
        detector = state.detector
        if erasure.before is None:
            detector.forget({*erasure.ids, *erasure.asked_again})
        else:
            events = self._store.history.events([(*erasure.agent, event_id) for event_id in detector.event_ids])
            detector.blend({event.id for event in events.values() if event.received < erasure.before})
        state.replaced = True

    def _extract(self, records: Sequence[Record], taken: dict[Agent, DetectorState]) -> Iterator[Features]:
        """Each of those that are scored, by the encoder that its agent's baseline will have by then."""
        usual = self._store.settings.encoder
        encoders = {agent: state.progress.encoder for agent, state in taken.items()}
        exhibits = []
        for record in records:
            if isinstance(record, BaselineAccepted):
                encoders[record.agent] = usual
            elif _is_scored(record):
                encoder = encoders[record.agent]
                if encoder == usual or not _still_loads(encoder):
                    exhibits.append(ExtractorInput(_turn(record), usual, comparable=encoder == usual))
                else:
                    exhibits.append(ExtractorInput(_turn(record), encoder))
        return self._extractor.extract(exhibits)

    def _accept_baseline(
        self, accepted: BaselineAccepted, state: DetectorState, resolved: ResolvedAgent
    ) -> Iterator[Record]:
        progress = state.progress
        if progress.baseline_id == accepted.id:
            return
        keys = [(*accepted.agent, event_id) for event_id in accepted.event_ids]
        events = self._store.history.events(keys)
        progress.baseline_id, progress.encoder = accepted.id, self._store.settings.encoder
        chosen = [events[key] for key in keys if key in events]
        examined = extract([ExtractorInput(_turn(event), progress.encoder) for event in chosen])
        progress.mistakes = usual_mistakes(each.certificate for each in examined if each.certificate)
        observations = (each.observation for each in examined)
        state.detector = DriftDetector.from_baseline(observations, false_alarm_every=self._detectors.false_alarm_every)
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


def _is_new(message: Message, state: DetectorState) -> bool:
    return message.chain != state.progress.chain or message.offset > state.progress.offset


def _without_backfill(work: recovery.Work, taken: dict[Agent, DetectorState]) -> recovery.Work:
    """An event that is older than its agent's newest stays sealed, and changes nothing."""
    newest = {agent: state.progress.newest for agent, state in taken.items()}
    kept = []
    for message, record in work:
        if _is_live(record):
            if is_backfill(record, newest[record.agent]):
                continue
            newest[record.agent] = moved_on(newest[record.agent], record)
        kept.append((message, record))
    return kept


def _is_live(record: Record) -> TypeGuard[Interaction]:
    return isinstance(record, Interaction) and record.purpose == "live"


def _is_scored(record: Record) -> TypeGuard[Interaction]:
    return _is_live(record) and not record.tool_status


def _turn(event: Interaction) -> Turn:
    text = event.text
    request = text.request if text and event.has_request else None
    response = text.response if text and (event.has_response or event.tools) else None
    return Turn(event.id, event.time, request, response, event.conversation_id, event.tools)


def _lineage(records: Sequence[Record], resolved_agents: dict[Agent, ResolvedAgent]) -> Iterator[Lineage]:
    links = {(r.agent, r.parent_id): r for r in reversed(records) if isinstance(r, Interaction) and r.parent_id}
    for (agent, parent_id), event in links.items():
        known = resolved_agents[agent].status.parents
        if parent_id != agent.id and parent_id not in known and len(known) < MAX_PARENTS:
            yield Lineage.caused_by(event, id=derive_id("lineage", parent_id), event_id=event.id, parent_id=parent_id)
