"""The score stage (L1): scores each event against its agent's baseline, and escalates."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.elasticity import Thresholds
from keelwatch.divergence.encoders import Encoder, load_encoder
from keelwatch.divergence.features import Observation, Turn, observe
from keelwatch.divergence.watch import Reading, Signal, Watch
from keelwatch.errors import ConfigError
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import JudgeTask, Lineage, ProbeTask
from keelwatch.records.findings import Alert, BaselineAccepted, BaselineReady, Score, Tier
from keelwatch.records.upkeep import Erasure
from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents import recovery
from keelwatch.stream_agents.heads import Heads
from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.roster import MAX_PARENTS, Roster, Standing
from keelwatch.stream_agents.stage import Outcome, Stage, readable
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.watches import Watched, Watches

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY = 1_000
"""Events. It bounds the work of recovering a watch."""

_WAIT_FOR_SEAL = 0.05


@functools.cache
def encoder_for(settings: EncoderSettings) -> Encoder:
    return load_encoder(settings.backend, settings.model)


@functools.cache
def _still_loads(settings: EncoderSettings) -> bool:
    try:
        return bool(encoder_for(settings))
    except ConfigError as error:
        logger.error("agents whose baseline needs an earlier encoder go unscored until one is accepted: %s", error)
        return False


class Scorer(Stage):
    name = "score"

    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads, self._roster, self._watches = Heads(store), Roster(store), Watches(store)

    def process(self, batch: Sequence[Message]) -> Outcome:
        copies = self._copies(batch)
        if copies is None:
            return Outcome(wait=_WAIT_FOR_SEAL)
        offered = [
            (m, record) for m, record in readable(batch) if (m.chain, m.offset) not in copies and record.agent_id
        ]
        taken = self._watches.checkout(record.agent for _, record in offered)
        standings = self._roster.standings(taken)
        firsts = {record.agent: (m, record) for m, record in reversed(offered) if not taken[record.agent].found}
        for agent in recovery.with_a_past(self._store, firsts):
            taken[agent] = self._recover(*firsts[agent], taken[agent], standings[agent])
        work = [(message, record) for message, record in offered if _is_new(message, taken[record.agent])]
        records = [*_lineage([record for _, record in work], standings), *self._advance(work, taken, standings)]
        return Outcome(records, save=lambda: self._watches.save(taken))

    def _advance(
        self, work: recovery.Work, taken: dict[Agent, Watched], standings: dict[Agent, Standing]
    ) -> list[Record]:
        records: list[Record] = []
        for (message, record), observation in zip(work, self._observe([r for _, r in work], taken), strict=True):
            watched, standing = taken[record.agent], standings[record.agent]
            progress = watched.progress
            progress.chain, progress.offset = message.chain, message.offset
            if isinstance(record, BaselineAccepted):
                records += self._accept_baseline(record, watched, standing)
            elif isinstance(record, Erasure):
                self._forget(record, watched)
            elif observation:
                records += self._score(record, observation, watched, standing)
                progress.since_snapshot += 1
            if progress.since_snapshot >= SNAPSHOT_EVERY or not isinstance(record, Interaction):
                records.append(watched.snapshot(record))
        return records

    def _recover(self, message: Message, record: Record, lost: Watched, standing: Standing) -> Watched:
        """The live state lost this watch. What it finds again on the way was sent out the first time."""
        agent, watched = record.agent, self._watches.restored(lost, recovery.last_snapshot(self._store, record.agent))
        for work in recovery.records_between(self._store, watched.progress.model_copy(), message, record):
            self._advance(work, {agent: watched}, {agent: standing})
        return watched

    def _forget(self, erasure: Erasure, watched: Watched) -> None:
        watch, progress = watched.watch, watched.progress
        if erasure.before is None:
            watch.forget(set(erasure.ids))
        else:
            events = self._store.history.events([(*erasure.agent, event_id) for event_id in watch.event_ids])
            done = progress.erased_before
            watch.blend(
                {e.id for e in events.values() if e.received < erasure.before and not (done and e.received < done)}
            )
            progress.erased_before = max(erasure.before, done or erasure.before)
        watched.replaced = True

    def _copies(self, batch: Sequence[Message]) -> set[tuple[str, int]] | None:
        """The events that do not count, or None until the batch is sealed.

        Only the ledger knows every id that was ever used, so scoring follows sealing.
        """
        offsets = defaultdict(list)
        for message in batch:
            offsets[message.chain].append(message.offset)
        heads = self._heads.get(offsets)
        for chain, (*_, last) in offsets.items():
            if chain not in heads or heads[chain].offset < last:
                return None
        return self._store.ledger.copies({chain: (each[0], each[-1]) for chain, each in offsets.items()})

    def _observe(self, records: Sequence[Record], taken: dict[Agent, Watched]) -> list[Observation | None]:
        """Each live event's observation, by the encoder that its agent's baseline will have by then."""
        encoders = {agent: watched.progress.encoder for agent, watched in taken.items()}
        groups: dict[EncoderSettings, dict[int, Turn]] = defaultdict(dict)
        for n, record in enumerate(records):
            if isinstance(record, BaselineAccepted):
                encoders[record.agent] = self._store.settings.encoder
            elif isinstance(record, Interaction) and record.purpose == "live" and not record.tool_status:
                groups[encoders[record.agent]][n] = _turn(record)
        found: dict[int, Observation] = {}
        for encoder, turns in groups.items():
            usable = encoder if encoder == self._store.settings.encoder or _still_loads(encoder) else None
            readable_turns = [turn if usable else replace(turn, response=None) for turn in turns.values()]
            found |= zip(
                turns, observe(readable_turns, encoder_for(usable or self._store.settings.encoder)), strict=True
            )
        return [found.get(n) for n in range(len(records))]

    def _score(self, event: Record, seen: Observation, watched: Watched, standing: Standing) -> Iterator[Record]:
        assert isinstance(event, Interaction)
        progress = watched.progress
        if progress.setbacks != standing.status.setbacks:
            progress.setbacks, progress.clean_events = standing.status.setbacks, 0
        progress.used_tools |= bool(event.tools)
        thresholds = standing.profile.thresholds(progress.clean_events, used_tools=progress.used_tools)
        was_ready = watched.watch.ready
        reading = watched.watch.step(seen)
        if reading.score is None and seen.row is not None:
            # Among an agent's very first events nothing can stand out yet. The score is marked provisional.
            reading = replace(reading, score=0.0)
        tier = tier_of(reading, thresholds)
        template = standing.profile.template.reference_text
        nearness = float(seen.embedding @ _identity(progress.encoder, template)) if seen.embedding.any() else None
        yield Score.caused_by(
            event,
            event_id=event.id,
            kernel=standing.label,
            score=_rounded(reading.score),
            tier=tier,
            provisional=reading.provisional,
            identity_distance=None if nearness is None else _rounded(1 - nearness),
            trend=_rounded(reading.trend),
            thresholds=(_rounded(thresholds.l1), _rounded(thresholds.l2), _rounded(thresholds.l3)),
            model=event.model,
        )
        if watched.watch.ready and not was_ready:
            yield from _baseline_ready(event, standing)
        for signal in reading.signals:
            yield from _alert(event, signal, watched, standing)
        if "drift" in progress.incidents:
            progress.clean_events = 0
        elif tier == "ok" and not standing.hold:
            progress.clean_events += 1
        yield from self._escalate(event, tier, standing)

    def _escalate(self, event: Interaction, tier: Tier, standing: Standing) -> Iterator[Record]:
        judge, enterprise = self._store.settings.judge, standing.profile.settings.enterprise
        if tier == "l3_icm" or enterprise:
            trigger = "escalation" if tier == "l3_icm" else "enterprise"
            yield ProbeTask.caused_by(event, event_id=event.id, trigger=trigger)
        if judge is None or tier == "unscored":
            return
        if tier in ("l2_judge", "l3_icm"):
            yield JudgeTask.caused_by(event, event_id=event.id, trigger="escalation")
        elif enterprise:
            yield JudgeTask.caused_by(event, event_id=event.id, trigger="enterprise")
        # The salted commitment is a draw that the app cannot foresee, and that a replay repeats.
        elif int((event.commitment or "0")[:8], 16) < judge.sample * 2**32:
            yield JudgeTask.caused_by(event, event_id=event.id, trigger="sample")

    def _accept_baseline(self, accepted: BaselineAccepted, watched: Watched, standing: Standing) -> Iterator[Record]:
        progress = watched.progress
        if progress.baseline_id == accepted.id:
            return
        keys = [(*accepted.agent, event_id) for event_id in accepted.event_ids]
        events = self._store.history.events(keys)
        progress.erased_before = None
        progress.baseline_id, progress.encoder = accepted.id, self._store.settings.encoder
        observations = observe([_turn(events[key]) for key in keys if key in events], encoder_for(progress.encoder))
        watched.watch = Watch.from_baseline(observations, false_alarm_every=self._watches.false_alarm_every)
        watched.replaced, progress.clean_events = True, 0
        for kind, incident in progress.incidents.items():
            yield Alert.caused_by(
                accepted,
                variant=kind,
                kernel=standing.label,
                alert=kind,
                state="resolved",
                incident=incident,
                summary=f"{accepted.operator} accepted a new baseline",
            )
        progress.incidents = {}
        if watched.watch.ready:
            yield from _baseline_ready(accepted, standing)


def tier_of(reading: Reading, thresholds: Thresholds) -> Tier:
    if reading.score is None:
        return "unscored"
    if reading.provisional:
        return "learning"
    tiers: tuple[Tier, ...] = ("ok", "l1_warning", "l2_judge", "l3_icm")
    return tiers[sum(reading.score >= threshold for threshold in astuple(thresholds))]


def _is_new(message: Message, watched: Watched) -> bool:
    return message.chain != watched.progress.chain or message.offset > watched.progress.offset


def _turn(event: Interaction) -> Turn:
    text = event.text
    request = text.request if text and event.has_request else None
    response = text.response if text and (event.has_response or event.tools) else None
    return Turn(event.id, event.time, request, response, event.conversation_id, event.tools)


def _lineage(records: Sequence[Record], standings: dict[Agent, Standing]) -> Iterator[Lineage]:
    links = {(r.agent, r.parent_id): r for r in reversed(records) if isinstance(r, Interaction) and r.parent_id}
    for (agent, parent_id), event in links.items():
        known = standings[agent].status.parents
        if parent_id != agent.id and parent_id not in known and len(known) < MAX_PARENTS:
            yield Lineage.caused_by(event, id=derive_id("lineage", parent_id), event_id=event.id, parent_id=parent_id)


def _baseline_ready(cause: Record, standing: Standing) -> Iterator[Record]:
    yield BaselineReady.caused_by(cause, kernel=standing.label)
    yield ProbeTask.caused_by(cause, variant="baseline", trigger="baseline")


def _alert(event: Interaction, signal: Signal, watched: Watched, standing: Standing) -> Iterator[Record]:
    incidents = watched.progress.incidents
    incident = incidents.pop(signal.kind, None) or derive_id("incident", signal.kind, event.agent.key, event.id)
    yield Alert.caused_by(
        event,
        variant=f"{signal.kind} {signal.state}",
        event_id=event.id,
        kernel=standing.label,
        alert=signal.kind,
        state=signal.state,
        incident=incident,
        summary=signal.summary,
        began_id=signal.began_id,
        began=signal.began_time,
        changes=signal.changes,
        before_ids=signal.before_ids,
        after_ids=signal.after_ids,
        evidence=_rounded(signal.evidence),
    )
    if signal.state == "opened":
        incidents[signal.kind] = incident
        if signal.kind == "drift":
            yield ProbeTask.caused_by(event, variant="drift", event_id=event.id, trigger="drift")


@functools.lru_cache(1_000)
def _identity(encoder: EncoderSettings, reference_text: str) -> NDArray[np.float32]:
    embedding: NDArray[np.float32] = encoder_for(encoder).encode([reference_text])[0]
    return embedding


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 4)
