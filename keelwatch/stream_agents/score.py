"""The score stage (L1): scores each event against its agent's baseline, and escalates."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from keelwatch.divergence.encoders import encoder_for
from keelwatch.divergence.features import Observation, Turn, observe
from keelwatch.divergence.pool import Sample
from keelwatch.divergence.watch import Watch
from keelwatch.errors import ConfigError
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import Lineage
from keelwatch.records.findings import Alert, BaselineAccepted
from keelwatch.records.upkeep import Erasure
from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents import recovery
from keelwatch.stream_agents.assessment import ALERT_OF, assess, baseline_ready, usual_mistakes
from keelwatch.stream_agents.heads import Heads
from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.pools import Pools
from keelwatch.stream_agents.pulses import Pulses
from keelwatch.stream_agents.roster import MAX_PARENTS, Roster, Standing
from keelwatch.stream_agents.stage import Outcome, Stage, readable
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.watches import Watched, Watches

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


class Scorer(Stage):
    name = "score"

    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads, self._roster, self._watches = Heads(store), Roster(store), Watches(store)
        self._pools, self._pulses = Pools(store), Pulses(store)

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
        self._pulses.note(r for _, r in work if isinstance(r, Interaction) and r.purpose == "live")
        return Outcome(records, save=lambda: self._watches.save(taken))

    def _advance(
        self, work: recovery.Work, taken: dict[Agent, Watched], standings: dict[Agent, Standing], *, pool: bool = True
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
            elif observation and isinstance(record, Interaction):
                records += assess(record, observation, watched, standing, self._store.settings.judge)
                progress.since_snapshot += 1
                if pool:
                    records += self._pool(record, observation, watched.watch)
            if progress.since_snapshot >= SNAPSHOT_EVERY or not isinstance(record, Interaction):
                records.append(watched.snapshot(record))
            if not isinstance(record, Interaction):
                self._pools.forget(record.agent)
        return records

    def _pool(self, event: Interaction, seen: Observation, watch: Watch) -> Iterator[Alert]:
        if event.model and seen.row and watch.ready:
            yield from self._pools.take(event, event.model, Sample(event.agent_id, event.time, seen.row, watch.usual))

    def _recover(self, message: Message, record: Record, lost: Watched, standing: Standing) -> Watched:
        """The live state lost this watch. What it finds again on the way was sent out the first time."""
        agent, watched = record.agent, self._watches.restored(lost, recovery.last_snapshot(self._store, record.agent))
        for work in recovery.records_between(self._store, watched.progress.model_copy(), message, record):
            self._advance(work, {agent: watched}, {agent: standing}, pool=False)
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

    def _accept_baseline(self, accepted: BaselineAccepted, watched: Watched, standing: Standing) -> Iterator[Record]:
        progress = watched.progress
        if progress.baseline_id == accepted.id:
            return
        keys = [(*accepted.agent, event_id) for event_id in accepted.event_ids]
        events = self._store.history.events(keys)
        progress.erased_before = None
        progress.baseline_id, progress.encoder = accepted.id, self._store.settings.encoder
        chosen = [events[key] for key in keys if key in events]
        observations = observe([*map(_turn, chosen)], encoder_for(progress.encoder))
        progress.mistakes = usual_mistakes(chosen)
        watched.watch = Watch.from_baseline(observations, false_alarm_every=self._watches.false_alarm_every)
        watched.replaced, progress.clean_events = True, 0
        for test, incident in progress.incidents.items():
            yield Alert.caused_by(
                accepted,
                variant=test,
                kernel=standing.label,
                alert=ALERT_OF[test],
                operator=accepted.operator,
                state="resolved",
                incident=incident,
                summary=f"{accepted.operator} accepted a new baseline",
            )
        progress.incidents = {}
        if watched.watch.ready:
            yield from baseline_ready(accepted, standing)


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
