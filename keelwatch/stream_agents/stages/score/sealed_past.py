"""All that the score stage asks of the ledger."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

from keelwatch.provenance.keys import Keys
from keelwatch.queries.history import SealedHistory
from keelwatch.records.base import Agent, Interaction, Record
from keelwatch.records.findings import Rejection
from keelwatch.records.releases import Release
from keelwatch.records.upkeep import Snapshot
from keelwatch.records.wire import decode_header
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.ledger import Ledger
from keelwatch.sinks.tables import AGENT, micros
from keelwatch.stream_agents.dead_letters import dead_letter_id
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.state.chain_heads import ChainHeads
from keelwatch.stream_agents.state.detectors import ScoringProgress

_PAGE = 1_000
_SAMPLED, _AN_HOUR, _LATEST, _SAMPLED_WITHIN = 1_000, 5, 200, 10.0

Placed = tuple[Message, Record]
"""A record, with the message that gives its place in the log."""


class SealedPast:
    """The score stage's port to the ledger. Given nothing to look up, it does not touch ClickHouse."""

    def __init__(self, clickhouse: ClickHouse, keys: Keys, heads: ChainHeads) -> None:
        self._clickhouse, self._keys, self._heads = clickhouse, keys, heads
        self._ledger, self._history, self._optional = Ledger(clickhouse), SealedHistory(clickhouse), OptionalReads()
        self._sampling = OptionalReads(_SAMPLED_WITHIN)

    def is_sealed(self, messages: Iterable[Message]) -> bool:
        places = [(message.chain, message.offset) for message in messages]
        heads = self._heads.get({chain for chain, _ in places})
        return all(chain in heads and offset <= heads[chain].offset for chain, offset in places)

    def copies(self, events: Sequence[Placed], *, required: bool) -> set[tuple[str, int]]:
        """The places of those whose id was sealed at another place first. Unless `required`, none in an outage."""
        if not events:
            return set()
        places = {(message.chain, message.offset): (*event.agent, event.id) for message, event in events}
        read = partial(self._ledger.firsts, places.values())
        firsts = read() if required else self._optional.attempt(read) or {}
        return {place for place, key in places.items() if firsts.get(key, place) != place}

    def with_earlier_events(self, firsts: Mapping[Agent, Placed]) -> set[Agent]:
        """Of these agents, the ones that had events before the record in hand. None in an outage."""
        beginnings = self._optional.attempt(partial(self._history.beginnings, firsts)) if firsts else None
        return {agent for agent, chain, offset, at in beginnings or () if _is_before(chain, offset, at, firsts[agent])}

    def events(self, agent: Agent, ids: Iterable[str]) -> list[Interaction]:
        """Those that are sealed, in the order of their ids."""
        found = self._history.events(keys := [(*agent, event_id) for event_id in ids])
        return [found[key] for key in keys if key in found]

    def has_releases(self, agent: Agent) -> bool:
        return bool(self._history.findings(Release, *agent, last=1))

    def sample(self, until: Placed, ids: Iterable[str], *, required: bool) -> list[Interaction] | None:
        """These events, the latest, and a few of each hour before this record. Unless `required`, None in an outage."""

        def read() -> list[Interaction]:
            scored = "AND purpose = 'live' AND tool_status IS NULL"
            more = self._ids_before(until, _SAMPLED, scored, f"LIMIT {_AN_HOUR} BY toStartOfHour(time), model")
            latest = self._ids_before(until, _LATEST, scored)
            return sorted(self.events(until[1].agent, dict.fromkeys([*ids, *more, *latest])), key=lambda e: e.time)

        return read() if required else self._sampling.attempt(read)

    def last_ids(self, until: Placed, count: int) -> list[str]:
        """Those of the agent's events before this record, oldest first."""
        return self._ids_before(until, count)

    def _ids_before(self, until: Placed, count: int, only: str = "", thinned: str = "") -> list[str]:
        message, record = until
        rows = self._clickhouse.rows(
            f"SELECT id FROM event_rows WHERE {AGENT} AND copy = 'first' {only} AND if(chain = {{chain:String}}, "
            "offset < {offset:UInt64}, toUnixTimestamp64Micro(received) < {received:Int64}) "
            f"ORDER BY received DESC, seq DESC {thinned} LIMIT {{count:UInt32}}",
            tenant=record.tenant,
            agent=record.agent_id,
            chain=message.chain,
            offset=message.offset,
            received=micros(record.received),
            count=count,
        )
        return [event_id for (event_id,) in reversed(rows)]

    def last_snapshot(self, agent: Agent) -> Snapshot | None:
        """One that is not what was sealed is passed over; the events alone will do."""
        for chain, seq, text in self._history.snapshots(agent):
            for record in authentic.records(self._clickhouse, [(chain, seq)], self._keys).values():
                if isinstance(record, Snapshot) and (record.agent, record.commitment) == (agent, text.commitment()):
                    record.text = text
                    return record
        return None

    def records_between(self, since: ScoringProgress, until: Placed, *, failed_in: str) -> Iterator[list[Placed]]:
        """The agent's sealed records after what `since` covers and before `until`, in order, a page at a time.

        Those that the stage `failed_in` dead-lettered are left out.
        """
        agent = until[1].agent
        places = self._history.places_since(agent, since.chain, since.offset)
        for chain, in_chain in itertools.groupby(places, key=lambda place: place[0]):
            while seqs := [seq for _, seq in itertools.islice(in_chain, _PAGE)]:
                page = {
                    message.offset: (message, past)
                    for message, past in self._read(agent, chain, seqs)
                    if not (chain == since.chain and message.offset <= since.offset)
                    and past.agent == agent
                    and _is_before(chain, message.offset, past.received, until)
                }
                letters = {n: (agent.tenant, "", dead_letter_id(past, failed_in)) for n, (_, past) in page.items()}
                failed = self._history.existing(Rejection, [*letters.values()])
                yield [each for offset, each in page.items() if letters[offset] not in failed]

    def _read(self, agent: Agent, chain: str, seqs: Sequence[int]) -> Iterator[Placed]:
        """Each with the text that was sealed for it, or that a sealed redaction left."""
        entries = [entry for entry, _ in authentic.entries(self._clickhouse, chain, seqs, self._keys).values()]
        sealed = {entry.seq: decode_header(entry.record) for entry in entries}
        texts = self._history.texts([(*agent, past.id) for past in sealed.values()])
        changed = {
            seq: (*agent, past.id)
            for seq, past in sealed.items()
            if (text := texts.get((chain, seq))) and text.commitment() != past.commitment
        }
        redacted = {place: e.text for place, e in authentic.events(self._clickhouse, changed.values(), self._keys)}
        for entry in entries:
            past = sealed[entry.seq]
            past.text = (redacted if entry.seq in changed else texts).get((chain, entry.seq))
            yield Message(past.topic, chain, entry.offset, past.received, b""), past


def _is_before(chain: str, offset: int, received: datetime, other: Placed) -> bool:
    message, record = other
    return offset < message.offset if chain == message.chain else received < record.received
