"""Reads only what carries the store's signature. Whatever Keelwatch deletes or signs again rests on this."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelwatch.provenance.chain import Entry, Head, entry_hash
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import Interaction, Record, Text
from keelwatch.records.upkeep import Redaction
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import KEYS, EventKey, in_chunks

AT = "chain = {chain:String} AND seq IN {seqs:Array(UInt64)}"

_SEQS_A_QUERY, _EVENTS_A_QUERY = 5_000, 500

EntryPlace = tuple[str, int]
"""A chain, and an entry's number in it."""


class SealedEvent(NamedTuple):
    """An event, with its place in the ledger."""

    place: EntryPlace
    event: Interaction
    """With the newest version of its text."""


def entries(clickhouse: ClickHouse, chain: str, seqs: Iterable[int], keys: Keys) -> dict[int, tuple[Entry, str]]:
    """Those of these entries that carry our signature, in order, each with the hash before it."""
    found: dict[int, tuple[Entry, str]] = {}
    wanted = iter(sorted(set(seqs) - {0}))
    while some := set(itertools.islice(wanted, _SEQS_A_QUERY)):
        sql = f"SELECT {', '.join(Entry._fields)} FROM ledger WHERE {AT} ORDER BY seq"
        around = sorted(some | {seq - 1 for seq in some})
        hashes = {0: Head().hash}
        for row in clickhouse.stream(sql, {"record": "bytes"}, chain=chain, seqs=around):
            entry = Entry(*row)
            hashes[entry.seq], previous = entry.hash, hashes.get(entry.seq - 1, "")
            digest = entry_hash(previous, chain, entry.seq, entry.offset, entry.record)
            if entry.seq in some and keys.made(entry.key_id, digest.encode(), entry.mac):
                found[entry.seq] = entry, previous
    return found


def records(clickhouse: ClickHouse, places: Iterable[EntryPlace], keys: Keys) -> dict[EntryPlace, Record]:
    chains: dict[str, list[int]] = defaultdict(list)
    for chain, seq in places:
        chains[chain].append(seq)
    return {
        (chain, seq): decode_header(entry.record)
        for chain, seqs in chains.items()
        for seq, (entry, _) in entries(clickhouse, chain, seqs, keys).items()
    }


def events(clickhouse: ClickHouse, wanted: Iterable[EventKey], keys: Keys) -> Iterator[SealedEvent]:
    """Each copy of these events that has a text which was sealed, an event's copies in the order of their arrival."""
    sql = (
        "SELECT chain, seq, redaction_chain, redaction_seq, salt, request, response, details FROM texts "
        f"WHERE {KEYS} AND startsWith(chain, 'events/') ORDER BY received, seq, removed"
    )
    for chunk in in_chunks(wanted):
        for start in range(0, len(chunk), _EVENTS_A_QUERY):
            rows = clickhouse.rows(sql, keys=chunk[start : start + _EVENTS_A_QUERY])
            sealed = records(clickhouse, (place for row in rows for place in (row[:2], row[2:4])), keys)
            found: dict[EntryPlace, Interaction] = {}
            for chain, seq, *redaction, salt, request, response, details in rows:
                text = Text(salt=salt, request=request, response=response, details=details)
                event, version = sealed.get((chain, seq)), sealed.get((redaction[0], redaction[1]))
                is_its = isinstance(version, Redaction) and (version.event_chain, version.event_seq) == (chain, seq)
                committed = version if is_its else event
                if isinstance(event, Interaction) and committed and committed.commitment == text.commitment():
                    event.text, found[chain, seq] = text, event
            yield from itertools.starmap(SealedEvent, found.items())
