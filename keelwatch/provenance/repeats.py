"""Finds where later events repeat erased ones in their messages, as a chat app's do with every call.

Equal words are not enough, since everybody says "yes". A message counts as a repeat by what ties the two events, by the
messages around it, and by whether an event that stays said the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from keelwatch.provenance.transcript import REQUEST, Item, Transcript

DISTINCTIVE = 24
"""From this many characters, two people are not taken to have written the same by chance."""

_REACH, _ENOUGH_NEIGHBOURS = 32, 3
_ANYONE = ""

Arrival = tuple[datetime, int]


class TranscribedEvent(NamedTuple):
    """An event's transcript, with whose it is and when it came."""

    agent_id: str
    conversation_id: str | None
    arrival: Arrival
    time: datetime
    said: Transcript

    @property
    def own(self) -> list[Item]:
        return self.said.items[self.said.turn :]


class _Speakers:
    """The users and conversations of some events, to ask in constant time whether an event could follow one."""

    def __init__(self) -> None:
        self._marks: set[tuple[str | None, str | None]] = set()

    def add(self, event: TranscribedEvent) -> None:
        self._marks |= {(u, c) for u in (event.said.user_id, _ANYONE) for c in (event.conversation_id, _ANYONE)}

    def may_precede(self, event: TranscribedEvent) -> bool:
        users, conversations = ((name, None) if name else (_ANYONE,) for name in _names(event))
        return any((user, conversation) in self._marks for user in users for conversation in conversations)

    def share_a_name_with(self, event: TranscribedEvent) -> bool:
        user, conversation = _names(event)
        return ((_ANYONE, conversation) if conversation else (user, _ANYONE)) in self._marks


@dataclass(eq=False)
class _Erased:
    event: TranscribedEvent
    twins: _Speakers = field(default_factory=_Speakers)
    """Events that stay, and that said the same after the same history."""


class _Fit(NamedTuple):
    """How the messages around one of an erased event agree with those around one of a later event."""

    pairs: list[tuple[int, int]]
    clean: bool
    """Nothing disagrees."""
    same_start: bool
    cut_here: bool
    """The later event's messages begin within the run that agrees."""


class Repeats:
    """Finds the messages of later events that repeat some erased events.

    Show it every event that stays with `notice`, then those that it asked for with `weigh`, then ask for `paths`.
    """

    def __init__(self, erased: Iterable[TranscribedEvent]) -> None:
        self._erased = [_Erased(event) for event in erased]
        self._places: dict[str, list[tuple[_Erased, int]]] = defaultdict(list)
        self._by_conversation: dict[tuple[str, str | None], set[str]] = defaultdict(set)
        self._first_seen: dict[str, Arrival] = {}
        for each in self._erased:
            event = each.event
            for n, item in enumerate(event.said.items):
                if not item.erased:
                    self._first_seen[item.key] = min(event.arrival, self._first_seen.get(item.key, event.arrival))
                    for key in item.keys if n >= event.said.turn else ():
                        self._places[key].append((each, n))
                        if len(key) >= DISTINCTIVE and event.conversation_id:
                            self._by_conversation[event.agent_id, event.conversation_id].add(key)
        self._users = {each.event.said.user_id for each in self._erased}
        self._known: set[str] = set()
        self._owners: dict[str, _Speakers] = defaultdict(_Speakers)

    def notice(self, said: Transcript, arrival: Arrival) -> bool:
        """Whether the event needs a closer look. So does every event in an erased event's conversation."""
        keys = {key for item in said.items for key in item.keys}
        self._known.update(key for key in keys if arrival < self._first_seen.get(key, arrival))
        may_be_theirs = said.user_id is None or None in self._users or said.user_id in self._users
        return may_be_theirs and any(key in self._places for key in keys)

    def weigh(self, event: TranscribedEvent) -> None:
        """Notes what the event said itself, which is then no proof of a repeat."""
        own, inherited = event.own, 0
        for erased, n in self._places.get(own[0].key, ()) if own else ():
            if n == erased.event.said.turn and _fit(erased.event.said, n, event.said, event.said.turn).clean:
                if _continues(event, erased.event):
                    inherited = max(inherited, len(erased.event.own))
                elif [item.key for item in own] == [item.key for item in erased.event.own]:
                    erased.twins.add(event)
        for item in own[inherited:]:
            for key in item.keys:
                if key in self._places or (event.agent_id, event.conversation_id) in self._by_conversation:
                    self._owners[key].add(event)

    def paths(self, later: TranscribedEvent) -> set[str]:
        said = later.said
        hits: dict[tuple[_Erased, int], list[int]] = defaultdict(list)
        for place, item in enumerate(said.items[: said.answer]):
            for erased, n in self._places.get(item.key, ()) if item.path else ():
                if _may_follow(later, erased.event):
                    hits[erased, n].append(place)
        places = set(self._reworded(later))
        for (erased, n), found in hits.items():
            find = self._tool_call if erased.event.said.is_tool_call else self._exchange
            places.update(find(erased, n, later, found))
        paths = {said.items[place].path for place in places if place < said.answer} - {""}
        return paths | ({REQUEST} if said.turn in places and said.items[said.turn].kind == "user" else set())

    def _exchange(self, erased: _Erased, n: int, later: TranscribedEvent, found: Sequence[int]) -> Iterator[int]:
        ours, theirs = erased.event.said, later.said
        fits = [(place, _fit(ours, n, theirs, place)) for place in found]
        # The later event's own turn stays, unless it is the erased one's, carried on after a tool has answered.
        fits = [(p, fit) for p, fit in fits if p < theirs.turn or (fit.clean and _continues(later, erased.event))]
        fits = [(place, fit) for place, fit in fits if self._is_repeat(erased, later, fit)]
        if fits and not self._is_unique(ours.items[n], erased.event, later):
            fits = [max(fits, key=lambda each: (each[1].clean, len(each[1].pairs)))]
        for place, fit in fits:
            yield place
            # History that no earlier event has came in with the erased one, and is as much its own.
            yield from (p for i, p in fit.pairs if i < ours.turn and ours.items[i].key not in self._known)

    def _is_repeat(self, erased: _Erased, later: TranscribedEvent, fit: _Fit) -> bool:
        event = erased.event
        items = event.said.items
        unique = [items[i] for i, _ in fit.pairs if i >= event.said.turn and self._is_unique(items[i], event, later)]
        if _same_conversation(event, later):
            return fit.clean or bool(unique) or len(fit.pairs) > _ENOUGH_NEIGHBOURS
        if _same_user(event, later):
            return bool(unique) or (fit.clean and not erased.twins.share_a_name_with(later))
        if erased.twins.may_precede(later):
            return False
        # An agent says the same long things to many. What users and tools say is the evidence.
        telling = sum(len(items[i].key) for i, _ in fit.pairs if items[i].kind != "assistant")
        long = {item.kind for item in unique if len(item.key) >= DISTINCTIVE}
        alike = event.agent_id == later.agent_id and not _differ(event.conversation_id, later.conversation_id)
        opens_alike = alike and (fit.same_start or (fit.cut_here and bool(long)))
        return "user" in long or (fit.clean and (telling >= DISTINCTIVE or opens_alike))

    def _tool_call(self, erased: _Erased, n: int, later: TranscribedEvent, found: Sequence[int]) -> Iterator[int]:
        """An event that is one call of a tool has no messages around it. Its call and result go together."""
        event, items = erased.event, later.said.items
        tied = _same_conversation(event, later) or _same_user(event, later)
        if not tied and erased.twins.may_precede(later):
            return
        keys = [item.key for item in event.own]
        for place in found:
            if n > event.said.turn:
                if items[place].kind == "result" and tied and len(keys[1]) >= DISTINCTIVE:
                    yield place
                continue
            result = _result_of(items, place)
            agreed = len(keys[0]) + (len(keys[1]) if result and [items[result].key] == keys[1:] else 0)
            if tied or (agreed > len(keys[0]) and agreed >= DISTINCTIVE):
                yield from (place, result) if result else (place,)

    def _reworded(self, later: TranscribedEvent) -> Iterator[int]:
        """An app may add to a message, or take from it, before it sends it again: a time, a name, retrieved text."""
        erased = self._by_conversation.get((later.agent_id, later.conversation_id), ())
        for place, item in enumerate(later.said.items[: later.said.turn] if erased else ()):
            if (
                len(item.key) >= DISTINCTIVE
                and item.key not in self._known
                and not (item.key in self._owners and self._owners[item.key].share_a_name_with(later))
                and any(key != item.key and (key in item.key or item.key in key) for key in erased)
            ):
                yield place

    def _is_unique(self, item: Item, erased: TranscribedEvent, later: TranscribedEvent) -> bool:
        """Whether no event that stays, and that the later one could be repeating, said this itself."""
        tied = _same_conversation(erased, later) or _same_user(erased, later)
        owners = (self._owners[key] for key in item.keys if key in self._owners)
        return not any(each.share_a_name_with(later) if tied else each.may_precede(later) for each in owners)


class RemainingHistory:
    """What a conversation's remaining events said, for when nothing is left of the erased text to compare with.

    Whatever else an event repeats is taken for what was erased. Positions cannot narrow that down: apps put examples
    before a history, cut its start, and leave turns unreported.
    """

    def __init__(self, staying: Iterable[Transcript], *, unfinished: bool) -> None:
        """`unfinished` says that an erased event was waiting for a tool, so a later one may carry its turn on."""
        self._unfinished = unfinished
        self._calls: dict[str, set[str]] = defaultdict(set)
        """For each request, the calls that were made for it."""
        turns = [
            said._replace(items=said.items[said.turn :], turn=0, answer=said.answer - said.turn) for said in staying
        ]
        # A turn that no event that stays has begun proves nothing, though it makes the erased event's call again.
        begun = {said.items[0].key for said in turns if said.items and said.answer <= 1}
        for said in turns:
            for call in _calls_made(said) if said.items and said.items[0].key in begun else ():
                self._calls[said.items[0].key].add(call)
        owns = (said.items[said.answer if self._carries_on(said) else 0 :] for said in turns)
        self._kept = {key for own in owns for item in own for key in item.keys}

    def paths(self, said: Transcript) -> set[str]:
        carries_on = self._carries_on(said)
        repeated = said.items[: said.answer if carries_on else said.turn]
        paths = {item.path for item in repeated if item.key not in self._kept and not item.erased} - {""}
        return paths | ({REQUEST} if carries_on and said.items[said.turn].path in paths else set())

    def _carries_on(self, said: Transcript) -> bool:
        """Whether its turn goes on from a call that no event that stays has made."""
        so_far = said.items[said.turn : said.answer]
        if not (self._unfinished and any(item.kind == "result" for item in so_far) and so_far[0].kind == "user"):
            return False
        made = self._calls.get(so_far[0].key)
        return not made or any(item.kind == "call" and item.key not in made for item in so_far)


def awaits_a_tool(said: Transcript) -> bool:
    return bool(_calls_made(said))


def _calls_made(said: Transcript) -> list[str]:
    """Those that the model asked for in this event."""
    return [] if said.is_tool_call else [item.key for item in said.items[said.answer :] if item.kind == "call"]


def _names(event: TranscribedEvent) -> tuple[str | None, str | None]:
    return event.said.user_id, event.conversation_id


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)


def _same_conversation(one: TranscribedEvent, other: TranscribedEvent) -> bool:
    if not one.conversation_id or one.conversation_id != other.conversation_id:
        return False
    users = one.said.user_id, other.said.user_id
    return not _differ(*users) and (one.agent_id == other.agent_id or all(users))


def _same_user(one: TranscribedEvent, other: TranscribedEvent) -> bool:
    same = bool(one.said.user_id) and one.said.user_id == other.said.user_id
    return same and not _differ(one.conversation_id, other.conversation_id)


def _may_follow(later: TranscribedEvent, erased: TranscribedEvent) -> bool:
    """Two users meet only in a conversation that they share."""
    shared = bool(erased.conversation_id) and erased.conversation_id == later.conversation_id
    is_later = later.arrival > erased.arrival or later.time > erased.time
    return is_later and (shared or not _differ(erased.said.user_id, later.said.user_id))


def _continues(later: TranscribedEvent, erased: TranscribedEvent) -> bool:
    """Whether the later event's turn is the erased one's, with more after it."""
    ours, theirs = erased.own, later.own
    return (
        len(ours) < len(theirs)
        and any(item.kind == "call" for item in ours)
        and all(map(_agree, ours, theirs))
        and not _differ(erased.conversation_id, later.conversation_id)
        and _may_follow(later, erased)
    )


def _agree(one: Item, other: Item) -> bool:
    return one.erased or other.erased or one.key in other.keys or other.key == one.alias


def _fit(ours: Transcript, n: int, theirs: Transcript, place: int) -> _Fit:
    pairs, clean, ends = [(n, place)], True, {}
    mine, other = range(len(ours.items)), range(len(theirs.items))
    for step in (-1, 1):
        i, p = n + step, place + step
        for _ in range(_REACH):
            if i not in mine or p not in other:
                break
            one, two = ours.items[i], theirs.items[p]
            # Many apps leave a turn's calls and results out of the history.
            if one.of_a_tool != two.of_a_tool:
                i, p = (i + step, p) if one.of_a_tool else (i, p + step)
                continue
            if not _agree(one, two):
                clean = False
                break
            pairs += [] if one.erased or two.erased else [(i, p)]
            i, p = i + step, p + step
        ends[step] = i < 0, p < 0
    return _Fit(pairs, clean, all(ends[-1]), ends[-1][1])


def _result_of(items: Sequence[Item], call: int) -> int | None:
    for place in range(call + 1, min(call + _REACH, len(items))):
        if items[place].kind == "result" and items[place].link in (items[call].link, ""):
            return place
    return None
