"""The tools stage: checks each tool call's result against its conversation, and indexes the call for recall."""

from collections import defaultdict
from collections.abc import Sequence

from keelwatch.records.base import Interaction
from keelwatch.sinks.call_index import CallIndex
from keelwatch.sinks.erasure import Tombstones
from keelwatch.stream_agents.heads import Heads
from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.stage import Outcome, Stage, readable
from keelwatch.stream_agents.store import Store

_WAIT_FOR_SEAL = 0.05
_TOOL_CALL = b'"tool_status":"'


class Tools(Stage):
    name = "tools"

    def __init__(self, store: Store) -> None:
        self._store, self._heads = store, Heads(store)

    def process(self, batch: Sequence[Message]) -> Outcome:
        calls = [message for message in batch if message.value.find(_TOOL_CALL, 0, message.value.find(b"\n")) >= 0]
        if not calls:
            return Outcome()
        if (copies := self._copies(calls)) is None:
            return Outcome(wait=_WAIT_FOR_SEAL)
        events = [
            (m, e) for m, e in readable(calls) if isinstance(e, Interaction) and (m.chain, m.offset) not in copies
        ]
        erased = Tombstones.of(self._store.clickhouse, [event for _, event in events])
        kept = [(m.offset, e) for m, e in events if e.purpose in ("live", "seed") and not erased.cover(e)]
        CallIndex(self._store.clickhouse).add(kept)
        return Outcome()

    def _copies(self, batch: Sequence[Message]) -> set[tuple[str, int]] | None:
        offsets = defaultdict(list)
        for message in batch:
            offsets[message.chain].append(message.offset)
        heads = self._heads.get(offsets)
        if any(chain not in heads or heads[chain].offset < each[-1] for chain, each in offsets.items()):
            return None
        return self._store.ledger.copies({chain: (each[0], each[-1]) for chain, each in offsets.items()})
