"""Takes erased messages out of the later events that repeat them, by sealing new versions of their texts."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.hijack.events import Dialogue, may_have_calls
from keelwatch.provenance.conversation_ids import given_conversation, is_derived, is_first_call
from keelwatch.provenance.keys import Keys
from keelwatch.provenance.repeats import RemainingHistory, Repeats, TranscribedEvent, awaits_a_tool
from keelwatch.provenance.transcript import REQUEST, Transcript, erased_paths, without
from keelwatch.queries import conversations
from keelwatch.queries.conversations import ConversationKey, EventOutline
from keelwatch.records.base import Agent, Interaction, derive_id
from keelwatch.records.decisions import MONITOR, Judgement
from keelwatch.records.findings import ClaimCheck, Hijack
from keelwatch.records.upkeep import Erasure, Redaction
from keelwatch.sinks import authentic, erasure
from keelwatch.sinks.authentic import SealedEvent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.erasure import Tombstones
from keelwatch.sinks.tables import EventKey

LOOK_BACK = timedelta(days=1)
"""How long before the first erased event the search begins, except in its own conversation."""

REMEMBERED_EVENTS = 1_000
"""Of a conversation's latest events, how many account for the history of one that arrives after an erasure."""

_UNSEALED_FOR = timedelta(minutes=5)


class RepeatSearch:
    """A search for the repeats of some events of one tenant. It holds their text, which may be deleted meanwhile."""

    def __init__(self, clickhouse: ClickHouse, keys: Keys, tenant: str, erased: Collection[EventKey]) -> None:
        self._clickhouse, self._keys, self._tenant = clickhouse, keys, tenant
        self._erased, self._searched = set(erased), set(erased)
        said = [(each.event, _spoken(each)) for each in _events(clickhouse, keys, erased)]
        self._spoken = [spoken for _, spoken in said]
        self._repeats = Repeats(self._spoken)
        self._since = min((each.arrival[0] for each in self._spoken), default=datetime.now(UTC)) - LOOK_BACK
        self._conversations: dict[EventKey, dict[str, bool]] = defaultdict(dict)
        """For each erased event, its conversation, and whether it was waiting for a tool there."""
        names = {event.conversation_id for event, _ in said if event.conversation_id}
        shared = {name for name in names if is_derived(name) and not self._began_once(name)}
        for event, spoken in said:
            if (name := event.conversation_id) and name not in shared:
                self._conversations[*event.agent, event.id][name] = awaits_a_tool(spoken.said)
        self._textless: dict[ConversationKey, list[EventOutline]] = defaultdict(list)
        """Erased events whose text had gone before, by age or by an earlier erasure."""
        for outline in conversations.outlines(clickhouse, self._erased - {(*e.agent, e.id) for e, _ in said}):
            self._conversations[tenant, outline.agent_id, outline.id][outline.conversation_id] = outline.called_tools
            self._textless[tenant, outline.agent_id, outline.conversation_id].append(outline)

    def redactions(self, operator: str) -> Iterator[Redaction]:
        """Asked again, it looks only at what has come in since."""
        clickhouse, tenant = self._clickhouse, self._tenant
        since, self._since = self._since, datetime.now(UTC) - _UNSEALED_FOR
        names = {name for each in self._conversations.values() for name in each}
        suspects = conversations.events_in(clickhouse, tenant, names) - self._searched
        for key, arrival, text in conversations.texts_since(clickhouse, tenant, since) if self._spoken else ():
            if key not in self._searched and self._repeats.notice(Transcript.of(text), arrival):
                suspects.add(key)
        self._searched |= suspects
        for each in _events(self._clickhouse, self._keys, suspects):
            spoken = _spoken(each)
            self._repeats.notice(spoken.said, spoken.arrival)
            self._repeats.weigh(spoken)
        accounted: dict[ConversationKey, RemainingHistory] = {}
        for each in _events(self._clickhouse, self._keys, suspects):
            spoken = _spoken(each)
            paths = self._repeats.paths(spoken) | self._after_textless(spoken, accounted)
            yield from _redaction(each, paths, operator)

    def conversations_of(self, agent: Agent, ids: Iterable[str], *, unfinished: bool = False) -> list[str]:
        """Those of these events, or only those in which one of them was waiting for a tool."""
        found = (pair for event_id in ids for pair in self._conversations.get((*agent, event_id), {}).items())
        return sorted({name for name, waiting in found if waiting or not unfinished})

    def _began_once(self, derived_id: str) -> bool:
        """If not, the id may be everybody's, and whatever comes later under it must not pay for this erasure."""
        members = conversations.events_in(self._clickhouse, self._tenant, [derived_id], last=REMEMBERED_EVENTS)
        return sum(map(is_first_call, conversations.transcripts(self._clickhouse, self._keys, members))) == 1

    def _after_textless(self, later: TranscribedEvent, accounted: dict[ConversationKey, RemainingHistory]) -> set[str]:
        key = (self._tenant, later.agent_id, later.conversation_id or "")
        gone = self._textless.get(key, ())
        if not any(later.arrival > each.arrival or later.time > each.time for each in gone):
            return set()
        if key not in accounted:
            members = conversations.events_in(self._clickhouse, key[0], [key[2]]) - self._erased
            accounted[key] = _accounted(
                self._clickhouse, self._keys, members, unfinished=any(each.called_tools for each in gone)
            )
        return accounted[key].paths(later.said)


def of_late_events(
    clickhouse: ClickHouse, keys: Keys, arrived: Sequence[SealedEvent], erased: Tombstones
) -> Iterator[Redaction | Erasure]:
    """For events that were just sealed, in conversations that have had an erasure."""
    by_conversation: dict[ConversationKey, list[SealedEvent]] = defaultdict(list)
    for each in arrived:
        event = each.event
        if event.conversation_id and (key := (*event.agent, event.conversation_id)) in erased.conversations:
            by_conversation[key].append(each)
    for key, late in by_conversation.items():
        members = conversations.events_in(clickhouse, key[0], [key[2]], last=REMEMBERED_EVENTS + len(late))
        accounted = _accounted(clickhouse, keys, members, unfinished=key in erased.unfinished)
        for each in late:
            for redaction in _redaction(each, accounted.paths(_spoken(each).said), MONITOR):
                yield redaction
                if REQUEST in redaction.removed:
                    yield _of_what_the_request_left(clickhouse, each.event, redaction)
                yield from _of_its_hijack(each.event, redaction)


def _of_its_hijack(event: Interaction, redaction: Redaction) -> Iterator[Erasure]:
    """The score stage reads the event as it came, and may quote what has just been taken out of it."""
    if event.text and may_have_calls(event) and Dialogue(event, json.loads(event.text.details)).hijacks():
        fields = {"operator": MONITOR, "reason": "It may quote an erased message.", "ids": [Hijack.id_of(event.id)]}
        yield Erasure.caused_by(redaction, variant="hijack", time=redaction.received, **fields)


def _of_what_the_request_left(clickhouse: ClickHouse, event: Interaction, redaction: Redaction) -> Erasure:
    """The drift detector holds its embedding, and the judge's reason may quote it."""
    quoting = {key[2] for key in conversations.findings_that_may_quote(clickhouse, [(*event.agent, event.id)])}
    return Erasure.caused_by(
        redaction,
        time=redaction.received,
        id=derive_id("erasure", redaction.id),
        operator=MONITOR,
        reason="It carried an erased turn on.",
        # The score stage does not wait for this one, so the event's own findings may be sealed already, or not yet.
        ids=sorted({*Judgement.ids_of(event.id), ClaimCheck.id_for(event), *quoting}),
        asked_again=[event.id],
    )


def _accounted(
    clickhouse: ClickHouse, keys: Keys, members: Iterable[EventKey], *, unfinished: bool
) -> RemainingHistory:
    staying = list(_events(clickhouse, keys, members))
    gone = Tombstones.of(clickhouse, [each.event for each in staying], keys)
    return RemainingHistory(
        (_spoken(each).said for each in staying if not gone.cover(each.event)), unfinished=unfinished
    )


def of_forks(clickhouse: ClickHouse, keys: Keys) -> Iterator[Redaction]:
    """Two erasures at once may each redact one event. A third version then lacks what either took out."""
    forked = erasure.redacted_twice(clickhouse)
    sealed = Tombstones.about(clickhouse, keys, forked, {})
    for each in _events(clickhouse, keys, forked):
        versions = sealed.redactions.get((*each.event.agent, each.event.id, each.event.digest), ())
        yield from _redaction(each, {path for version in versions for path in version.removed}, MONITOR)


def _events(clickhouse: ClickHouse, keys: Keys, wanted: Iterable[EventKey]) -> Iterator[SealedEvent]:
    """Without duplicates: a redaction of the first copy does away with their texts."""
    seen = set()
    for each in authentic.events(clickhouse, wanted, keys):
        if (content := (*each.event.agent, each.event.id, each.event.digest)) not in seen:
            seen.add(content)
            yield each


def _spoken(sealed: SealedEvent) -> TranscribedEvent:
    event = sealed.event
    assert event.text
    arrival = event.received, sealed.place[1]
    # A derived id says only that two events open alike, and the search compares their messages itself.
    return TranscribedEvent(event.agent_id, given_conversation(event), arrival, event.time, Transcript.of(event.text))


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
