"""The tools stage: checks each tool call's result against its conversation, and indexes the call for recall."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from keelwatch.errors import UnavailableError
from keelwatch.queries.conversations import ConversationKey, events_between
from keelwatch.recall.index import CallIndex
from keelwatch.records.base import Agent, Interaction
from keelwatch.records.findings import Finding
from keelwatch.records.upkeep import Erasure
from keelwatch.sinks.erasure import Tombstones
from keelwatch.stream_agents.dead_letters import dead_letters_for
from keelwatch.stream_agents.runtime.log import Message
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.tools.conversation import ConversationState

CONVERSATIONS, IDLE_SECONDS = 1_000, 600.0
"""How many conversations a worker holds in memory, and for how long. Any other is read again from the history."""

EVENTS_BACK, TIME_BACK = 100, timedelta(hours=6)

_WAIT_FOR_SEAL = 0.05
_TOOL_CALL = b'"tool_status":"'
# An event's messages are JSON within JSON. Whatever they quote is escaped once more, and does not match.
_DETAILS, _MESSAGES = b',"details":"', b'\\"messages\\":['
_RESULTS = (b'\\"role\\":\\"tool\\"', b'\\"type\\":\\"tool_result\\"')

Placed = tuple[Message, Interaction]


class _Held(NamedTuple):
    conversation: ConversationState
    chain: str
    offset: int
    used: float


class ToolsStage(Stage):
    name = "tools"
    tick_every = 60.0

    def __init__(self, store: Store) -> None:
        self._store, self._heads = store, store.heads
        # These hold what users wrote, so they are in no live state, and an erasure drops them.
        self._held: OrderedDict[ConversationKey, _Held] = OrderedDict()
        self._lock = threading.Lock()

    def process(self, batch: Sequence[Message], *, indexed: bool = True) -> BatchResult:
        self._forget({record.agent for _, record in readable(batch, [Erasure])})
        if not (with_tools := {(m.chain, m.offset) for m in batch if _tells_of_a_tool(m.value)}):
            return BatchResult()
        firsts = {message.chain: message.offset for message in reversed(batch)}
        spans = {message.chain: (firsts[message.chain], message.offset) for message in batch}
        heads = self._heads.get(spans)
        if any(chain not in heads or heads[chain].offset < last for chain, (_, last) in spans.items()):
            # Only the ledger knows which events are copies, and which were erased.
            return BatchResult(wait=_WAIT_FOR_SEAL)
        ledger = self._store.ledger
        events = self._that_count(batch, with_tools, ledger.copies(spans) | ledger.stand_ins(spans))
        calls = [(m.offset, event) for m, event in events if event.tool_status and event.purpose != "injected"]
        if indexed:
            CallIndex(self._store.clickhouse).add(calls, self._store.keys.chain)
        taken = self._take(events, spans)
        findings: list[Finding] = []
        for _, event in events:
            conversation = taken[_key(event)].conversation if event.conversation_id else ConversationState()
            findings += conversation.follow(event, check=True)
        return BatchResult(findings, save=lambda: self._keep(taken))

    def check(self) -> None:
        super().check()
        self._store.clickhouse.ping()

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
            while self._held and next(iter(self._held.values())).used < time.monotonic() - IDLE_SECONDS:
                self._held.popitem(last=False)

    def _that_count(
        self, batch: Sequence[Message], with_tools: set[tuple[str, int]], copies: set[tuple[str, int]]
    ) -> list[Placed]:
        """The events that tell of a tool, and the others of their conversations."""
        firsts = [message for message in batch if (message.chain, message.offset) not in copies]
        told = list(_events([m for m in firsts if (m.chain, m.offset) in with_tools]))
        keys = {_key(event) for _, event in told if event.conversation_id}
        names = {_conversation_in(message.value) for message, event in told if event.conversation_id}
        others = [m for m in firsts if (m.chain, m.offset) not in with_tools and _conversation_in(m.value) in names]
        events = told + [(message, event) for message, event in _events(others) if _key(event) in keys]
        erased = Tombstones.of(self._store.clickhouse, [event for _, event in events], self._store.keys)
        return sorted(((m, e) for m, e in events if not erased.cover(e)), key=lambda pair: pair[0].offset)

    def _take(self, events: Sequence[Placed], spans: dict[str, tuple[int, int]]) -> dict[ConversationKey, _Held]:
        """Each conversation as it stood when the batch began. Held again only once the batch is done."""
        taken: dict[ConversationKey, _Held] = {}
        after: dict[str, dict[ConversationKey, int]] = defaultdict(dict)
        for key, chain in {_key(event): m.chain for m, event in events if event.conversation_id}.items():
            with self._lock:
                held = self._held.pop(key, None)
            if held is None or held.chain != chain or held.offset >= spans[chain][0]:
                held = _Held(ConversationState(), chain, -1, 0)
            after[chain][key] = held.offset
            taken[key] = held._replace(offset=spans[chain][1], used=time.monotonic())
        clickhouse = self._store.clickhouse
        for chain, known in after.items():
            since = min(event.received for _, event in events) - TIME_BACK
            missed = events_between(clickhouse, chain, known, spans[chain][0], since=since, last=EVENTS_BACK)
            for start in range(0, len(missed), self.batch_size):
                found = self._store.history.events(some := missed[start : start + self.batch_size])
                erased = Tombstones.of(clickhouse, found.values(), self._store.keys)
                for event in (found[key] for key in some if found[key].text and not erased.cover(found[key])):
                    taken[_key(event)].conversation.follow(event, check=False)
        return taken

    def _keep(self, taken: dict[ConversationKey, _Held]) -> bool:
        with self._lock:
            self._held |= taken
            while len(self._held) > CONVERSATIONS:
                self._held.popitem(last=False)
        return True

    def _forget(self, agents: set[Agent]) -> None:
        if agents:
            with self._lock:
                self._held = OrderedDict((key, held) for key, held in self._held.items() if key[:2] not in agents)


def _tells_of_a_tool(value: bytes) -> bool:
    if value.find(_TOOL_CALL, 0, value.find(b"\n")) >= 0:
        return True
    messages = value.find(_MESSAGES, value.rfind(_DETAILS))
    return messages >= 0 and any(value.find(result, messages) >= 0 for result in _RESULTS)


def _conversation_in(value: bytes) -> bytes:
    """As the header spells it, up to any comma. It is enough to pass over most events undecoded."""
    start = value.find(b'"conversation_id":')
    return value[start : value.find(b",", start)]


def _events(messages: Sequence[Message]) -> Iterator[Placed]:
    return ((m, e) for m, e in readable(messages) if isinstance(e, Interaction) and e.text and e.purpose != "probe")


def _key(event: Interaction) -> ConversationKey:
    return (event.tenant, event.agent_id, event.conversation_id or "")
