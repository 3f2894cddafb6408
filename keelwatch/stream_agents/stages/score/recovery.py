"""Finds what an agent's watch has to be given to be as it was: its last snapshot, and the records after that."""

import itertools
from collections.abc import Iterator, Mapping
from datetime import datetime

from keelwatch.records.base import Agent, Record
from keelwatch.records.upkeep import Snapshot
from keelwatch.records.wire import decode_header
from keelwatch.sinks import authentic
from keelwatch.stream_agents.runtime.log import Message
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.state.detectors import ScoringProgress

_PAGE = 1_000

Work = list[tuple[Message, Record]]


def with_a_past(store: Store, firsts: Mapping[Agent, tuple[Message, Record]]) -> set[Agent]:
    """Of agents with no watch, those that had events before the one that is now in hand."""
    return {
        agent
        for agent, chain, offset, received in store.history.beginnings(firsts)
        if _is_before(chain, offset, received, *firsts[agent])
    }


def last_snapshot(store: Store, agent: Agent) -> Snapshot | None:
    """One that is not what was sealed is passed over; the events alone will do."""
    for chain, seq, text in store.history.snapshots(agent):
        for entry, _ in store.ledger.authentic(chain, [seq], store.keys).values():
            record = decode_header(entry.record)
            if isinstance(record, Snapshot) and (record.agent, record.commitment) == (agent, text.commitment()):
                record.text = text
                return record
    return None


def records_between(store: Store, since: ScoringProgress, message: Message, record: Record) -> Iterator[Work]:
    """The agent's sealed records after what `since` covers and before this one, in order, a page at a time."""
    agent = record.agent
    places = store.history.places_since(agent, since.chain, since.offset)
    for chain, in_chain in itertools.groupby(places, key=lambda place: place[0]):
        while seqs := [seq for _, seq in itertools.islice(in_chain, _PAGE)]:
            entries = [entry for entry, _ in store.ledger.authentic(chain, seqs, store.keys).values()]
            sealed = [(entry, decode_header(entry.record)) for entry in entries]
            texts = store.history.texts([(*agent, past.id) for _, past in sealed])
            changed = [
                (*agent, past.id)
                for entry, past in sealed
                if (text := texts.get((chain, entry.seq))) and text.commitment() != past.commitment
            ]
            redacted = {place: event.text for place, event in authentic.events(store.clickhouse, changed, store.keys)}
            work: Work = []
            for entry, past in sealed:
                text = texts.get((chain, entry.seq))
                past.text = text if text and text.commitment() == past.commitment else redacted.get((chain, entry.seq))
                covered = chain == since.chain and entry.offset <= since.offset
                if (
                    not covered
                    and past.agent == agent
                    and _is_before(chain, entry.offset, past.received, message, record)
                ):
                    work.append((Message(past.topic, chain, entry.offset, past.received, b""), past))
            yield work


def _is_before(chain: str, offset: int, received: datetime, message: Message, record: Record) -> bool:
    return offset < message.offset if chain == message.chain else received < record.received
