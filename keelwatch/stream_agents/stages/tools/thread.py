"""Traces the calls that only a conversation's earlier events can account for. The score stage traces the others."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from keelwatch.gates.injection import NAME as GATE
from keelwatch.hijack.events import Dialogue, MadeCall, SourcedCall, ThreadEntry, finding_of
from keelwatch.hijack.trail import Origin, Trail
from keelwatch.provenance.conversation_ids import is_derived
from keelwatch.records.base import Interaction
from keelwatch.records.findings import Finding, Hijack, HijackCleared
from keelwatch.records.parts import Json

MOST_PASSAGES, MOST_CHARS = 1_000, 1_000_000
MOST_MIXED = 100
"""Passages, of a thread that may be several people's."""

REQUEST_WITHIN = timedelta(minutes=10)
"""How long after a call its request may be reported."""

_WAITING = 100
_WORDS = re.compile(r"\w+")


class _Source(NamedTuple):
    """The event that first held a passage, without its text."""

    number: int
    event: Interaction
    salt: str


@dataclass
class _Reported:
    """A call, by the event that reported it."""

    event_id: str
    call: MadeCall
    is_use: bool
    heard: int
    """How many passages had come by then."""


class Thread:
    """What the events of one conversation, or of what may be one, have shown their agent."""

    def __init__(self, *, mixed: bool = False) -> None:
        """A `mixed` thread may be several people's, so only a value in common ties a call to a command there."""
        self._mixed = mixed
        self._passages: dict[ThreadEntry, _Source] = {}
        self._heard = self.chars = 0
        self._unpaired: deque[_Reported] = deque(maxlen=_WAITING)
        """Calls that only the model's event, or only the tool's, has reported so far."""
        self._unasked: deque[tuple[datetime, _Reported]] = deque(maxlen=_WAITING)
        """Calls that may be hijacked, unless their request is yet to be reported."""
        self._ran: deque[_Reported] = deque(maxlen=_WAITING)
        """Calls of a model's event that the gate did not block."""
        self._blocked: deque[tuple[datetime, _Reported]] = deque(maxlen=_WAITING)
        """Calls that the gate blocked. No request clears them, but they may turn out to be a probe's."""

    def follow(self, event: Interaction, details: Json, *, check: bool) -> list[Finding]:
        """Without `check`, the event is only remembered."""
        follow = self._tool_use if event.tool_status else self._model_call
        return list(follow(event, details, check))

    def cleared_by_probe(self, probe: Interaction, details: Json) -> list[Finding]:
        """The calls that were reported ahead of the probe that caused them. Nothing of the probe is remembered.

        A thread with a user's words is that user's. In a mixed one, only the calls that the probe names are its own.
        """
        named = [call for call in Dialogue(probe, details).calls if call.is_new]
        cleared: list[Finding] = []
        for waiting in (self._unasked, self._blocked):
            for until, each in list(waiting):
                is_its_own = any(call.is_run_as(each.call) for call in named) if self._mixed else not self._knows_user()
                if is_its_own and probe.received < until:
                    waiting.remove((until, each))
                    if waiting is self._blocked or self._origin(each).hijacked:
                        cleared.append(HijackCleared.caused_by(probe, variant=each.event_id, event_id=each.event_id))
        return cleared

    def trace(self, calls: Iterable[MadeCall]) -> list[SourcedCall]:
        """Calls that are made now."""
        return [SourcedCall(call, self._origin(_Reported("", call, False, self._heard))) for call in calls]

    def _tool_use(self, event: Interaction, details: Json, check: bool) -> Iterator[Finding]:
        assert event.text
        call = MadeCall(event.tools[0], event.text.request)
        gates = [each for each in details.get("tool_use", {}).get("gates", ()) if each["name"] == GATE]
        blocked = event.tool_status == "blocked" and not all(each["passed"] for each in gates)
        # The gate knew the user's words, unless its message says otherwise, and an app may never report them.
        is_vouched_for = any(each["passed"] and not each.get("message") for each in gates) and not self._knows_user()
        reported = _Reported(event.id, call, is_use=True, heard=self._heard)
        earlier = self._pair(reported)
        if check and blocked:
            origin = self._origin(reported)
            repeats = earlier.event_id if earlier and origin.hijacked and self._is_last_hijack(earlier) else None
            yield self._finding(event, [SourcedCall(call, origin)], blocked=True, repeats=repeats)
            self._blocked.append((event.received + REQUEST_WITHIN, reported))
        elif earlier and not blocked:
            self._ran.append(earlier)
        elif not (blocked or is_vouched_for):
            if check and (origin := self._origin(reported)).hijacked:
                yield self._finding(event, [SourcedCall(call, origin)])
            if not check or origin.hijacked:
                self._unasked.append((event.received + REQUEST_WITHIN, reported))
        if event.has_response:
            self.hear(event, [ThreadEntry("result", event.text.response, call.tool, event.text.request)])

    def _is_last_hijack(self, blocked: _Reported) -> bool:
        """A model's event counts as blocked only if no other hijacked call of it ran, or still may."""
        others = (each for each in (*self._unpaired, *self._ran) if each.event_id == blocked.event_id)
        return not any(self._origin(each).hijacked for each in others)

    def _model_call(self, event: Interaction, details: Json, check: bool) -> Iterator[Finding]:
        assert event.text
        dialogue = Dialogue(event, details)
        before, answer = dialogue.passages(each.call for each in self._unpaired)
        if check and event.text.request:
            yield from self._cleared_by(event, event.text.request)
        if not self._mixed:
            self._unasked.clear()
        self.hear(event, [*before, *self._said_again(before)])
        has_results = any(passage.role == "result" for passage in before)
        # Its own messages are all that the score stage saw, and under a derived id all that is surely its own.
        is_whole = is_derived(event.conversation_id) or (event.text.request and self._passages.keys() <= {*before})
        traced = []
        for call in (call for call in dialogue.calls if call.is_new):
            reported = _Reported(event.id, call, is_use=False, heard=self._heard)
            if is_derived(event.conversation_id) and not has_results:
                continue
            if not self._pair(reported) and check and not is_whole and (origin := self._origin(reported)).hijacked:
                traced.append(SourcedCall(call, origin))
        if traced and not dialogue.hijacks(lambda call: call.is_new):
            yield self._finding(event, traced)
        self.hear(event, answer)

    def _cleared_by(self, event: Interaction, request: str) -> Iterator[HijackCleared]:
        """A span around a run ends after its tools' spans, and an app may report a request with its answer."""
        for until, each in list(self._unasked):
            if event.received < until and not self._origin(each, request).hijacked:
                self._unasked.remove((until, each))
                if self._origin(each).hijacked:
                    yield HijackCleared.caused_by(event, variant=each.event_id, event_id=each.event_id)

    def _said_again(self, before: list[ThreadEntry]) -> list[ThreadEntry]:
        """A second "Yes" agrees to another proposal. Each step of a turn may repeat its request, which is not that."""
        said = [each for each in before if each.role == "user"]
        if self._mixed or len(said) != 1 or said[0] not in self._passages:
            return []
        latest = next(each for each in reversed(self._passages) if each.role == "user")
        return [] if latest.text == said[0].text else [said[0]._replace(repeat=self._heard)]

    def _knows_user(self) -> bool:
        return any(passage.role == "user" for passage in self._passages)

    def _pair(self, reported: _Reported) -> _Reported | None:
        """The other report of the same call, if there has been one. If not, this one waits for it."""
        for other in self._unpaired:
            asked, used = (other, reported) if reported.is_use else (reported, other)
            if other.is_use != reported.is_use and asked.call.is_run_as(used.call):
                self._unpaired.remove(other)
                return other
        self._unpaired.append(reported)
        return None

    def _origin(self, reported: _Reported, request: str = "") -> Origin:
        trail = Trail()
        for passage, source in self._passages.items():
            if source.number < reported.heard:
                passage.add_to(trail)
        if request:
            trail.add_user(request)
        origin = trail.origin_of(reported.call.tool, reported.call.arguments)
        return origin if origin.matched or not self._mixed else Origin("agent")

    def hear(self, event: Interaction, passages: Iterable[ThreadEntry]) -> None:
        """Keeps those that are new, and lets the oldest go."""
        assert event.text
        header = event.model_copy(update={"text": None, "tool_definitions": None})
        for passage in passages:
            if passage not in self._passages:
                self._passages[passage] = _Source(self._heard, header, event.text.salt)
                self._heard, self.chars = self._heard + 1, self.chars + passage.size
        while len(self._passages) > (MOST_MIXED if self._mixed else MOST_PASSAGES) or self.chars > MOST_CHARS:
            # Without the user's words, more would look unasked.
            others = (each for each in self._passages if self._mixed or each.role not in ("user", "system"))
            del self._passages[oldest := next(others, None) or next(iter(self._passages))]
            self.chars -= oldest.size

    def _finding(self, event: Interaction, traced: list[SourcedCall], **more: object) -> Hijack:
        sources = [source for each in traced if (source := self._source_of(each.origin))]
        ids = tuple(dict.fromkeys(source.event.id for source in sources))
        since = min((source.event.received for source in sources), default=None)
        return finding_of(event, traced, "".join(each.salt for each in sources), quotes=ids, quotes_since=since, **more)

    def _source_of(self, origin: Origin) -> _Source | None:
        """A passage comes without its result's escapes, so it is looked for word by word."""
        words = _WORDS.findall(origin.passage)
        results = [each for each in self._passages if words and (each.role, each.tool) == ("result", origin.result_of)]
        best = max(reversed(results), key=lambda each: sum(word in each.text for word in words), default=None)
        return best and self._passages[best]
