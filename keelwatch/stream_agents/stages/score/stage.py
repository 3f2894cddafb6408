"""The score stage (L1): picks the records of a batch that count, has them scored, and saves each agent's state.

It runs beside the seal stage and goes on while ClickHouse is down. It needs the ledger, and waits for it, only to
recover a lost detector, to accept a baseline, to erase by age, and to replay a file into an agent with a long past.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from keelwatch.encoders import encoder_for
from keelwatch.provenance.keys import Key
from keelwatch.records.backfill import is_replayed
from keelwatch.records.base import Agent, Interaction, Record, derive_id
from keelwatch.records.decisions import Lineage, Reinstatement
from keelwatch.records.findings import BaselineAccepted, Score
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import Erasure
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.ports.state import ABSENT, State
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.score.breaches import BreachFinder
from keelwatch.stream_agents.stages.score.features import check_encoder
from keelwatch.stream_agents.stages.score.pools import Pools
from keelwatch.stream_agents.stages.score.scorer import Scorer, is_live, without_backfill
from keelwatch.stream_agents.stages.score.sealed_past import Placed, SealedPast
from keelwatch.stream_agents.state.agents import MAX_PARENTS, AgentRegistry, ResolvedAgent
from keelwatch.stream_agents.state.approved_tools import ApprovedTools, approved_tools
from keelwatch.stream_agents.state.detectors import DetectorState, DetectorStore
from keelwatch.stream_agents.state.incidents import Incidents
from keelwatch.stream_agents.state.last_seen import LastSeenStore
from keelwatch.stream_agents.state.latest_scores import LatestScores
from keelwatch.stream_agents.state.probe_queue import ProbeQueue
from keelwatch.stream_agents.state.readiness import ReadinessStore
from keelwatch.stream_agents.state.recent_ids import KEPT, RecentIds

_WAIT_FOR_SEAL = BatchResult(wait=0.1)


class ScoreStage(Stage):
    """Turns events into scores, alerts, and tasks for the judge and the probes."""

    name = "score"

    def __init__(self, settings: Settings, state: State, registry: AgentRegistry, past: SealedPast, key: Key) -> None:
        self._encoder, self._registry, self._past = settings.encoder, registry, past
        self._detectors, self._pools = DetectorStore(state, settings), Pools(Incidents(state))
        self._latest_scores, self._last_seen = LatestScores(state), LastSeenStore(state)
        self._scorer = Scorer(settings, past, key)
        self._approved_tools, self._readiness = approved_tools(state), ReadinessStore(state)
        self._breaches = BreachFinder(registry, Incidents(state), self._last_seen, ProbeQueue(state, settings))

    def process(self, batch: Sequence[Message]) -> BatchResult:
        offered = [(message, record) for message, record in readable(batch) if record.agent_id]
        if not self._past.is_sealed(message for message, record in offered if _reads_the_past(record)):
            return _WAIT_FOR_SEAL
        states = self._detectors.checkout(record.agent for _, record in offered)
        agents, lost = self._registry.resolve_all(states), self._lost(offered, states)
        if not self._past.is_sealed(message for message, _ in lost.values()):
            return _WAIT_FOR_SEAL
        for agent, first in lost.items():
            states[agent] = self._recover(first, states[agent], agents[agent])
        if (counted := self._first_copies(offered, states)) is None:
            return _WAIT_FOR_SEAL
        work = without_backfill(counted, states)
        pools = self._pools.begin()
        records = [*_lineage(work, agents), *self._scorer.advance(work, states, agents, pools)]
        records += self._breaches.find([record for _, record in counted], agents)
        back = _reinstatements(counted, agents)
        records += back.values()
        scores = list(_numbered(records, states))

        def save() -> bool:
            self._last_seen.note(record for _, record in work if is_live(record) and not record.environment)
            # Whether or not the save succeeds: a retry leaves out the agents that it did save.
            self._latest_scores.add(scores)
            self._publish_tools(states, agents)
            self._readiness.publish(states)
            if saved := self._detectors.save(states):
                pools.commit()
                # Such as one whose detector was recovered only for an erasure.
                self._registry.free(a for a, resolved in agents.items() if resolved.status.retired and a not in back)
            return saved

        return BatchResult(records, save)

    def check(self) -> None:
        super().check()
        check_encoder(encoder_for(self._encoder))

    def dead_letter(self, message: Message, cause: str) -> BatchResult:
        """A new agent gets its detector all the same. Without one, its next event would go back over this one."""
        offered = [(message, record) for _, record in readable([message]) if record.agent_id]
        states = self._detectors.checkout(record.agent for _, record in offered)
        lost = self._lost(offered, states)
        new = {agent: state for agent, state in states.items() if not state.found and agent not in lost}
        return replace(super().dead_letter(message, cause), save=lambda: self._detectors.save(new))

    def close(self) -> None:
        self._scorer.close()

    def _publish_tools(self, states: Mapping[Agent, DetectorState], agents: Mapping[Agent, ResolvedAgent]) -> None:
        due = {
            agent.key: ApprovedTools(
                digests=state.releases.approved_tools(),
                awaited_versions=[*filter(None, state.releases.awaited_versions())],
            )
            for agent, state in states.items()
            if state.releases and agents[agent].profile.settings.require_approval
        }
        found = self._approved_tools.checkout(due).items()
        self._approved_tools.commit({key: (revision, due[key]) for key, (revision, was) in found if was != due[key]})

    def _lost(self, offered: Sequence[Placed], states: Mapping[Agent, DetectorState]) -> dict[Agent, Placed]:
        """The agents whose detector has to be recovered, each with its first record here."""
        firsts = {record.agent: (m, record) for m, record in reversed(offered) if not states[record.agent].found}
        statuses = self._registry.statuses.get_many(agent.key for agent in firsts)
        rebuilt = {Agent.from_key(key) for key, status in statuses.items() if status.is_rebuilt}
        damaged = {agent for agent in firsts if states[agent].revision != ABSENT}
        return {agent: firsts[agent] for agent in rebuilt | damaged | self._past.with_earlier_events(firsts)}

    def _recover(self, first: Placed, lost: DetectorState, resolved: ResolvedAgent) -> DetectorState:
        """Scores the agent's sealed records again. What that finds was sent out the first time."""
        agent = first[1].agent
        states = {agent: self._detectors.restored(agent, lost, self._past.last_snapshot(agent))}
        if not (states[agent].found or self._past.has_releases(agent)):
            states[agent].releases = None
        for page in self._past.records_between(states[agent].progress.model_copy(), first, failed_in=self.title):
            self._scorer.advance(without_backfill(page, states), states, {agent: resolved}, pools=None)
        states[agent].ids = RecentIds({}, self._past.last_ids(first, KEPT))
        return states[agent]

    def _first_copies(self, offered: Sequence[Placed], states: Mapping[Agent, DetectorState]) -> list[Placed] | None:
        """The records that were not scored before. None if that cannot be told until more is sealed.

        An agent's recent ids show a redelivery. The ledger is asked about older ids if it answers. A replayed file
        is as likely as not to be old, so that waits for the answer.
        """
        work = [(m, r) for m, r in offered if _is_new(m, r, states[r.agent])]
        unsure = [(m, r) for m, r in work if isinstance(r, Interaction) and not states[r.agent].ids.complete]
        replayed = [message for message, event in unsure if is_replayed(event)]
        if not self._past.is_sealed(replayed):
            return None
        copies = self._past.copies(unsure, required=bool(replayed))
        return [(message, record) for message, record in work if (message.chain, message.offset) not in copies]


def _reads_the_past(record: Record) -> bool:
    return isinstance(record, BaselineAccepted) or (isinstance(record, Erasure) and record.before is not None)


def _is_new(message: Message, record: Record, state: DetectorState) -> bool:
    """Whether the state covers neither its place nor, for an event, its id. It notes the id."""
    if message.chain == state.progress.chain and message.offset <= state.progress.offset:
        return False
    return not isinstance(record, Interaction) or state.ids.add(record.id)


def _numbered(records: Sequence[Record], states: Mapping[Agent, DetectorState]) -> Iterator[tuple[int, Score]]:
    """The scores, each with its number among its agent's."""
    for record in records:
        if isinstance(record, Score):
            states[record.agent].progress.scored += 1
            yield states[record.agent].progress.scored, record


def _reinstatements(work: Sequence[Placed], agents: Mapping[Agent, ResolvedAgent]) -> dict[Agent, Reinstatement]:
    """For the retired agents that report again, in any environment, or that are given an approval or a baseline."""
    return {
        r.agent: Reinstatement.caused_by(
            r, id=derive_id("reinstatement", retired.id), retirement=retired.id, environment=None
        )
        for _, r in reversed(work)
        if (retired := agents[r.agent].status.retired) and r.received > retired.time
        if is_live(r) or isinstance(r, BaselineAccepted | ReleaseApproval)
    }


def _lineage(work: Sequence[Placed], agents: Mapping[Agent, ResolvedAgent]) -> Iterator[Lineage]:
    links = {
        (r.agent, r.parent_id): r
        for _, r in reversed(work)
        if isinstance(r, Interaction) and not r.environment and r.parent_id
    }
    for (agent, parent_id), event in links.items():
        known, removed = agents[agent].status.parents, agents[agent].status.removed_parents
        if parent_id not in (agent.id, *known, *removed) and len(known) < MAX_PARENTS:
            link: dict[str, Any] = {"event_id": event.id, "parent_id": parent_id, "key": event.key}
            yield Lineage.caused_by(event, id=derive_id("lineage", parent_id), **link)
