"""The tools stage: checks each tool call's result against its conversation, indexes the call for recall, and
traces the calls that an event cannot account for by itself.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from pydantic_core import to_json

from keelwatch.errors import UnavailableError
from keelwatch.provenance.conversation_ids import given_conversation, is_derived
from keelwatch.provenance.keys import Keys
from keelwatch.queries.conversations import ConversationKey, events_between
from keelwatch.queries.history import SealedHistory
from keelwatch.recall.index import CallIndex
from keelwatch.records.base import Agent, Interaction
from keelwatch.records.decisions import JudgeTask
from keelwatch.records.findings import Finding, Hijack
from keelwatch.records.upkeep import Erasure
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.ledger import Ledger
from keelwatch.stream_agents.dead_letters import dead_letters_for
from keelwatch.stream_agents.ports.log import Message
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.tools.conversation import ConversationState
from keelwatch.stream_agents.stages.tools.threads import Threads, needs_a_thread, without_cleared
from keelwatch.stream_agents.state.chain_heads import ChainHeads
from keelwatch.stream_agents.state.erasure_mark import ErasureMark
from keelwatch.text_caches import forget_texts

CONVERSATIONS, IDLE_SECONDS = 1_000, 600.0
"""How many conversations a worker holds in memory, and for how long. Any other is read again from the history."""

EVENTS_BACK, TIME_BACK = 100, timedelta(hours=6)

_WAIT_FOR_SEAL = 0.05
# Well over IDLE_SECONDS, and the time that an erasure takes.
_ERASED_LATELY = "SELECT DISTINCT tenant, agent_id FROM finding_rows WHERE kind = 'erasure' AND received > now() - 3600"
_CALLS = b'"tools":["'
# An event's messages are JSON within JSON. Whatever they quote is escaped once more, and does not match.
_DETAILS, _MESSAGES = b',"details":"', b'\\"messages\\":['
_RESULTS = (b'\\"role\\":\\"tool\\"', b'\\"type\\":\\"tool_result\\"')

_PlacedEvent = tuple[Message, Interaction]


class _Cached(NamedTuple):
    conversation: ConversationState
    threads: Threads
    chain: str
    offset: int
    used: float


class ToolsStage(Stage):
    """Checks each tool result against its conversation, and indexes the call. Indexing one twice changes nothing."""

    name = "tools"
    tick_every = 60.0

    def __init__(
        self, clickhouse: ClickHouse, keys: Keys, heads: ChainHeads, erasures: ErasureMark, *, has_judge: bool = False
    ) -> None:
        self._clickhouse, self._keys, self._heads, self._has_judge = clickhouse, keys, heads, has_judge
        # These hold what users wrote, so they are in no live state, and an erasure drops them.
        self._cache: OrderedDict[ConversationKey, _Cached] = OrderedDict()
        self._lock, self._erasures = threading.Lock(), erasures
        self._last_erasure: str | None = None

    def process(self, batch: Sequence[Message], *, indexed: bool = True) -> BatchResult:
        erased = {record.agent for _, record in readable(batch, [Erasure])}
        with_tools, awaited = {(m.chain, m.offset) for m in batch if _tells_of_a_tool(m.value)}, self._awaited(batch)
        if not (with_tools or awaited):
            return BatchResult(save=lambda: self._save(erased, {}, ()))
        ends = dict(sorted((message.chain, message.offset) for message in batch))
        heads = self._heads.get(ends)
        if any(chain not in heads or heads[chain].offset < end for chain, end in ends.items()):
            # Only the ledger knows which events are copies, and which were erased.
            return BatchResult(wait=_WAIT_FOR_SEAL)
        self._drop_erased()
        events = self._that_count(batch, with_tools, awaited)
        calls = [(m.offset, event) for m, event in events if event.tool_status and event.purpose != "injected"]
        if indexed:
            CallIndex(self._clickhouse).add(calls, self._keys.chain)
        chains = {_key(event): m.chain for m, event in events if _is_followed(event) or _key(event) in awaited}
        # Tenants take turns, so where the batch starts and ends says nothing of any one conversation.
        own = [(_key(event), m.offset) for m, event in events if chains.get(_key(event)) == m.chain]
        starts, lasts = dict(reversed(own)), dict(own)
        cached = {key: self._cached(key, chain, starts[key], erased) for key, chain in chains.items()}
        followed: list[Interaction] = []
        for event in self._missed(cached, starts, [event for _, event in events]):
            if given_conversation(event):
                cached[_key(event)].conversation.follow(event, check=False)
            cached[_key(event)].threads.follow(event, check=False)
            followed.append(event)
        findings: list[Finding] = []
        traced: list[Finding] = []
        for message, event in events:
            is_checked = event.purpose != "probe"
            if is_checked and given_conversation(event):
                findings += cached[_key(event)].conversation.follow(event, check=True)
            elif is_checked and (message.chain, message.offset) in with_tools:
                findings += ConversationState().follow(event, check=True)
            if _key(event) in cached:
                traced += cached[_key(event)].threads.follow(event, check=True)
                followed.append(event)
        traced = without_cleared(traced)
        records = [*findings, *traced, *(_judge_tasks(traced, events) if self._has_judge else ())]
        moved = {key: each._replace(offset=lasts[key], used=time.monotonic()) for key, each in cached.items()}
        return BatchResult(records, save=lambda: self._save(erased, moved, followed))

    def check(self) -> None:
        super().check()
        self._clickhouse.ping()

    def dead_letter(self, message: Message, cause: str) -> BatchResult:
        """If it is only the index that cannot take a call, its result is still checked."""
        try:
            checked = self.process([message], indexed=False)
        except UnavailableError:
            raise
        except Exception:
            return super().dead_letter(message, cause)
        letters = dead_letters_for(message, "the index of tool calls", cause)
        return replace(checked, records=[*letters, *checked.records])

    def tick(self) -> None:
        with self._lock:
            while self._cache and next(iter(self._cache.values())).used < time.monotonic() - IDLE_SECONDS:
                self._cache.popitem(last=False)
        if self._cache:
            self._drop_erased()

    def _drop_erased(self) -> None:
        """For the erasures that another worker read, while it had the partition."""
        if (latest := self._erasures.latest()) != self._last_erasure:
            erased = set(self._clickhouse.rows(_ERASED_LATELY))
            with self._lock:
                for key in [key for key in self._cache if key[:2] in erased]:
                    del self._cache[key]
            self._last_erasure = latest

    def _awaited(self, batch: Sequence[Message]) -> set[ConversationKey]:
        """The conversations in which a late request may clear a hijack, if the batch may hold their events."""
        with self._lock:
            waits = [(key, until) for key, each in self._cache.items() if (until := each.threads.awaits_until)]
        earliest = min((message.time for message in batch), default=None)
        keys = {key for key, until in waits if earliest and earliest < until}
        names = {_conversation_in(message.value) for message in batch} if keys else set()
        return {key for key in keys if _spelled(key) in names}

    def _that_count(
        self, batch: Sequence[Message], with_tools: set[tuple[str, int]], awaited: set[ConversationKey]
    ) -> list[_PlacedEvent]:
        """The events that tell of a tool, and the others of their conversations, but for copies and erased ones.

        A probe's event counts only as one of those others, since it may clear the calls that came ahead of it.
        """
        telling = list(_events([m for m in batch if (m.chain, m.offset) in with_tools]))
        events = [(message, event) for message, event in telling if event.purpose != "probe"]
        keys = {_key(event) for _, event in events if _is_followed(event)} | awaited
        names = set(map(_spelled, keys))
        others = [m for m in batch if (m.chain, m.offset) not in with_tools and _conversation_in(m.value) in names]
        probes = [(message, event) for message, event in telling if event.purpose == "probe"]
        events += [(message, event) for message, event in (*probes, *_events(others)) if _key(event) in keys]
        # An event for which a stand-in was sealed is no first copy either.
        firsts = set(Ledger(self._clickhouse).firsts((*event.agent, event.id) for _, event in events).values())
        erased = Tombstones.of(self._clickhouse, [event for _, event in events], self._keys)
        counting = ((m, event) for m, event in events if (m.chain, m.offset) in firsts and not erased.cover(event))
        return sorted(counting, key=lambda pair: pair[0].offset)

    def _cached(self, key: ConversationKey, chain: str, start: int, erased: set[Agent]) -> _Cached:
        """A conversation from before this offset, or else a new one."""
        with self._lock:
            cached = self._cache.get(key)
        if cached and cached.chain == chain and cached.offset < start and key[:2] not in erased:
            return cached
        return _Cached(ConversationState(), Threads(), chain, -1, 0)

    def _missed(
        self, cached: dict[ConversationKey, _Cached], starts: dict[ConversationKey, int], events: Sequence[Interaction]
    ) -> Iterator[Interaction]:
        """The sealed events that lie between what is cached of each conversation and its start in the batch."""
        for chain in {each.chain for each in cached.values()}:
            spans = {key: (each.offset, starts[key]) for key, each in cached.items() if each.chain == chain}
            since = min(event.received for event in events) - TIME_BACK
            missed = events_between(self._clickhouse, chain, spans, since=since, last=EVENTS_BACK)
            for start in range(0, len(missed), self.batch_size):
                found = SealedHistory(self._clickhouse).events(some := missed[start : start + self.batch_size])
                erased = Tombstones.of(self._clickhouse, found.values(), self._keys)
                yield from (found[key] for key in some if found[key].text and not erased.cover(found[key]))

    def _save(self, erased: set[Agent], moved: dict[ConversationKey, _Cached], followed: Iterable[Interaction]) -> bool:
        for event in followed:
            moved[_key(event)].conversation.unsaved.pop(event.id, None)
            moved[_key(event)].threads.unsaved.pop(event.id, None)
        if erased:
            forget_texts()
        with self._lock:
            for key in [key for key in self._cache if key in moved or key[:2] in erased]:
                del self._cache[key]
            self._cache |= moved
            while len(self._cache) > CONVERSATIONS:
                self._cache.popitem(last=False)
        return True


def _tells_of_a_tool(value: bytes) -> bool:
    if value.find(_CALLS, 0, value.find(b"\n")) >= 0:
        return True
    messages = value.find(_MESSAGES, value.rfind(_DETAILS))
    return messages >= 0 and any(value.find(result, messages) >= 0 for result in _RESULTS)


def _conversation_in(value: bytes) -> bytes:
    """As the header spells it, up to any comma. It is enough to pass over most events undecoded."""
    start = value.find(b'"conversation_id":')
    name = value[start : value.find(b",", start)].partition(b":")[2]
    return b"null" if is_derived(name.strip(b'"').decode(errors="replace")) else name


def _spelled(key: ConversationKey) -> bytes:
    return _conversation_in(b'"conversation_id":%b,' % to_json(key[2] or None))


def _events(messages: Sequence[Message]) -> Iterator[_PlacedEvent]:
    """All but the runs of a probe's tools, and those of a key that does not count."""
    events = ((m, e) for m, e in readable(messages) if isinstance(e, Interaction) and e.text)
    events = ((m, e) for m, e in events if e.purpose != "unapproved")
    return ((m, e) for m, e in events if not (e.purpose == "probe" and e.tool_status))


def _judge_tasks(traced: Sequence[Finding], events: Sequence[_PlacedEvent]) -> Iterator[JudgeTask]:
    due = {(each.agent, each.event_id) for each in traced if isinstance(each, Hijack) and not each.repeats}
    for message, event in events:
        if (event.agent, event.id) in due and not event.environment:
            yield JudgeTask.caused_by(event, event_id=event.id, place=(message.chain, message.offset), trigger="hijack")


def _is_followed(event: Interaction) -> bool:
    return bool(given_conversation(event)) or needs_a_thread(event)


def _key(event: Interaction) -> ConversationKey:
    """All of an agent's events that name no conversation have one key."""
    return (event.tenant, event.agent_id, given_conversation(event) or "")
