"""Takes erased messages out of the later events that repeat them, by sealing new versions of their texts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.provenance.repeats import Repeats, Spoken, turn_numbers, unaccounted
from keelwatch.provenance.transcript import Transcript, erased_paths, without
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.decisions import MONITOR
from keelwatch.records.upkeep import Redaction
from keelwatch.sinks import authentic, conversations, erasure
from keelwatch.sinks.authentic import SealedEvent
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.store import Store

LOOK_BACK = timedelta(days=1)
"""How long before the first erased event the search begins, except in its own conversation."""

REMEMBERED_EVENTS = 1_000
"""Of a conversation's latest events, how many account for the history of one that arrives after an erasure."""

_UNSEALED_FOR = timedelta(minutes=5)


class Search:
    """A search for the repeats of some events of one tenant. It holds their text, which may be deleted meanwhile."""

    def __init__(self, store: Store, tenant: str, erased: Collection[EventKey]) -> None:
        self._store, self._tenant = store, tenant
        self.spoken = {(each.event.id, each.place): _spoken(each) for each in _events(store, erased)}
        """By id and place, those that still have their text."""
        self._examined = set(erased)
        self._repeats = Repeats(self.spoken.values())
        self._since = min((each.arrival[0] for each in self.spoken.values()), default=datetime.now(UTC)) - LOOK_BACK

    def redactions(self, operator: str) -> Iterator[Redaction]:
        """Asked again, it looks only at what has come in since."""
        if not self.spoken:
            return
        clickhouse, tenant = self._store.clickhouse, self._tenant
        since, self._since = self._since, datetime.now(UTC) - _UNSEALED_FOR
        names = {each.conversation_id for each in self.spoken.values() if each.conversation_id}
        suspects = conversations.events_in(clickhouse, tenant, names) - self._examined
        for key, arrival, text in conversations.texts_since(clickhouse, tenant, since):
            if key not in self._examined and self._repeats.notice(Transcript.of(text), arrival):
                suspects.add(key)
        self._examined |= suspects
        for each in _events(self._store, suspects):
            spoken = _spoken(each)
            self._repeats.notice(spoken.said, spoken.arrival)
            self._repeats.weigh(spoken)
        for each in _events(self._store, suspects):
            yield from _redaction(each, self._repeats.paths(_spoken(each)), operator)

    def turns(self, agent: Agent, ids: Collection[str]) -> dict[str, tuple[int, ...]]:
        """For each conversation of these events, the numbers of their turns."""
        found: dict[str, set[int]] = defaultdict(set)
        for (event_id, _), each in self.spoken.items():
            if each.agent_id == agent.id and event_id in ids and each.conversation_id:
                numbers = list(turn_numbers(each.said.items))
                found[each.conversation_id].update([] if each.said.is_tool_call else numbers[-1:])
        return {name: tuple(sorted(turns)) for name, turns in found.items()}


def of_late_events(store: Store, arrived: Sequence[SealedEvent], erased: Tombstones) -> Iterator[Redaction]:
    """For events that were just sealed, in conversations that have had an erasure."""
    by_conversation: dict[conversations.ConversationKey, list[SealedEvent]] = defaultdict(list)
    for each in arrived:
        event = each.event
        if event.conversation_id and (key := (*event.agent, event.conversation_id)) in erased.turns:
            by_conversation[key].append(each)
    for key, late in by_conversation.items():
        members = conversations.events_in(store.clickhouse, key[0], [key[2]], last=REMEMBERED_EVENTS + len(late))
        staying = list(_events(store, members))
        gone = Tombstones.of(store.clickhouse, [each.event for each in staying], store.keys)
        owns = (_spoken(each).own for each in staying if not gone.cover(each.event))
        kept = {said for own in owns for item in own for said in item.keys}
        for each in late:
            yield from _redaction(each, unaccounted(_spoken(each).said, kept, erased.turns[key]), MONITOR)


def of_forks(store: Store) -> Iterator[Redaction]:
    """Two erasures at once may each redact one event. A third version then lacks what either took out."""
    forked = erasure.redacted_twice(store.clickhouse)
    sealed = Tombstones.about(store.clickhouse, store.keys, forked, {})
    for each in _events(store, forked):
        versions = sealed.redactions.get((*each.event.agent, each.event.id, each.event.digest), ())
        yield from _redaction(each, {path for version in versions for path in version.removed}, MONITOR)


def _events(store: Store, keys: Iterable[EventKey]) -> Iterator[SealedEvent]:
    """Without duplicates: a redaction of the first copy does away with their texts."""
    seen = set()
    for each in authentic.events(store.clickhouse, keys, store.keys):
        if (content := (*each.event.agent, each.event.id, each.event.digest)) not in seen:
            seen.add(content)
            yield each


def _spoken(sealed: SealedEvent) -> Spoken:
    event = sealed.event
    assert event.text
    arrival = event.received, sealed.place[1]
    return Spoken(event.agent_id, event.conversation_id, arrival, event.time, Transcript.of(event.text))


def _redaction(sealed: SealedEvent, paths: Collection[str], operator: str) -> Iterator[Redaction]:
    """One, unless nothing would change."""
    (chain, seq), event = sealed
    if not (paths and event.text):
        return
    text = without(event.text, paths)
    if len(removed := erased_paths(text)) > len(erased_paths(event.text)):
        place = {"event_id": event.id, "event_chain": chain, "event_seq": seq, "digest": event.digest}
        variant = derive_id(chain, seq, removed)
        yield Redaction.caused_by(event, variant=variant, operator=operator, removed=removed, text=text, **place)
