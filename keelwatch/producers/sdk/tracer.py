"""Ties a tool call to the model call that led to it.

Frameworks make the two in different threads, tasks or copied contexts, and many apps name no conversation. So the
surest tie is a reply that asked for this very call. The conversation's id, or else the context, comes after that.
"""

import contextlib
import contextvars
import json
import time
import weakref
from collections.abc import Callable, Iterator
from datetime import datetime

from keelwatch.gates.injection import NAME
from keelwatch.producers.sdk.notices import Notices
from keelwatch.producers.sdk.status import KnownGates
from keelwatch.producers.sdk.traced_call import Tie, TracedCall
from keelwatch.producers.sdk.turns import Answer, Owner, RecentTurns, Turn, last_of
from keelwatch.records.messages import latest_first, question_in
from keelwatch.records.parts import Json

UNTIL_STATUS = 60.0
"""How long a turn is kept while its agent's gates are not known."""
WAITS_FOR, RETRY_WITHIN = 600.0, 60.0
"""How long a reply's request is taken for a call from anywhere: until it is made, and after it was blocked."""
LATE_REPLY = 0.25


_latest: contextvars.ContextVar[tuple[weakref.ref[Turn], ...]] = contextvars.ContextVar("keelwatch_turns", default=())
"""One turn of each Monitor's."""
_running: contextvars.ContextVar["TracedCall | None"] = contextvars.ContextVar("keelwatch_traced", default=None)


class Tracer:
    """One Monitor's knowledge of its conversations. It keeps nothing unless a kernel has the gate, or may have."""

    def __init__(self, has_gate: bool, known: Callable[[], KnownGates] | None, notices: Notices) -> None:
        """`has_gate` is about the Monitor's own kernel, and `known` gives what the server has said."""
        self.has_gate, self._known, self._notices = has_gate, known, notices
        self.has_tools = self.has_late_replies = False
        self.turns = RecentTurns(self._is_needed)

    @property
    def is_on(self) -> bool:
        return self.has_gate or (self._known is not None and NAME in self._known().names)

    def wants(self, who: Json, *, asks_status: bool = True) -> bool:
        """`emit` asks for no status, so in an app with no tools none may ever come."""
        if self.is_on:
            return not who["probe"]
        return (asks_status or self.has_tools) and not who["probe"] and self._awaits(who["agent_id"])

    def add(
        self,
        who: Json,
        size: int,
        request: Callable[[], Json],
        answer: Callable[[], Answer] | None,
        raw_reply: bytearray | None = None,
    ) -> Turn:
        """Keeps a model call, as the latest of this thread or task."""
        turn, before = Turn(Owner.of(who), size, request, answer, raw_reply), None
        if running := _running_now():
            running.is_handed_on, turn.within, turn.parent = True, running.token, running.turn
        own = self._in_context()
        if turn.owner.user_id and not turn.owner.conversation_id:
            own = self._own(turn.owner)
        if own and own.owner.is_with(turn.owner) and own.within is turn.within:
            before = own
        if before and before.owner.agent_id == turn.owner.agent_id:
            turn.before = weakref.ref(before)
        if before and turn.owner.parent_id and not turn.parent:
            turn.parent = weakref.ref(before) if before.owner.agent_id == turn.owner.parent_id else before.parent
        self.has_late_replies |= answer is None
        self.turns.keep(turn)
        if running:
            running.latest = weakref.ref(turn)
        else:
            others = (each for each in _latest.get() if (other := each()) and other not in self.turns)
            _latest.set((weakref.ref(turn), *others))
        return turn

    def add_event(self, fields: Json, size: int, more: Json | None = None, reply_id: str | None = None) -> None:
        """A whole exchange, in an event's fields that nobody changes any more. `more` is of its request's body."""
        text, calls = fields.get("response"), fields.get("tool_calls")
        answer = Answer(text if isinstance(text, str) else "", calls, reply_id)
        messages, question = fields.get("messages"), fields.get("request")
        self.add(fields, size, lambda: {**(more or {}), "messages": _asked(messages, question)}, lambda: answer)

    def begin(self, who: Json, tool: str, arguments: object, call_id: object = None) -> "TracedCall":
        """Model calls are a sub-agent's from here until its `end`."""
        owner, outer = Owner.of(who), _running_now()
        if outer and not outer.is_handed_on and outer.ties:
            # A framework's callback has found the turn, and may know the tool by another name.
            ties = [Tie(turn, a if a and _fits(a.arguments, arguments) else None) for turn, a in outer.ties]
            outer.is_handed_on = True
        else:
            ties = self._ties(owner, tool, arguments, call_id)
        if not ties and owner.conversation_id:
            ties = [Tie(self.add(who, 0, dict, Answer))]
        _running.set(call := TracedCall(tool, arguments, ties, outer, self.turns, self._notices))
        return call

    def pauses(self, who: Json, tool: str, arguments: object) -> Iterator[float]:
        """How long to sleep, time after time, for a reply that LiteLLM has given the app and not yet its callbacks."""
        owner, deadline = Owner.of(who), time.monotonic() + LATE_REPLY
        late = [turn for turn in self.turns.all() if turn.answer is None and turn.owner.may_be(owner)]
        while any(turn.answer is None for turn in late) and time.monotonic() < deadline:
            own = self._own(owner)
            asking = [tie for tie in self._asking(owner, tool, arguments, None) if tie.asked and tie.asked.made < 1]
            # The call is its own turn's if nobody else asks for it, and another's if its own is known not to.
            if any(tie.turn is own for tie in asking) or (own in late and own.answer is None) != bool(asking):
                return
            yield 0.005

    def _awaits(self, agent_id: object) -> bool:
        return self._known is not None and str(agent_id) not in self._known().agents

    def _is_needed(self, turn: Turn) -> bool:
        return self.is_on or (self._awaits(turn.owner.agent_id) and time.monotonic() - turn.used < UNTIL_STATUS)

    def _in_context(self) -> Turn | None:
        references = (running.latest, running.turn) if (running := _running_now()) else _latest.get()
        return next((turn for each in references if each and (turn := each()) and turn in self.turns), None)

    def _own(self, owner: Owner) -> Turn | None:
        """The latest turn of the conversation that the app has named, or else of this thread or task."""
        own, running = self._in_context(), _running_now()
        if own and own.owner.may_be(owner) and (running or (own.owner.is_with(owner) and not owner.conversation_id)):
            return own
        if not (owner.conversation_id or owner.user_id):
            return None
        named = [turn for turn in self.turns.all() if turn.within is None and turn.owner.is_with(owner)]
        return last_of([turn for turn in named if turn.owner.agent_id == owner.agent_id] or named)

    def _asking(self, owner: Owner, tool: str, arguments: object, call_id: object) -> list[Tie]:
        return [
            Tie(turn, call)
            for turn in self.turns.all()
            if turn.may_hold(tool)
            for call in turn.reply()[1]
            if call.name == tool
            and (call.made < 1 or call.blocked_at is not None)
            and (call_id is None or call.id in (None, call_id))
            and turn.owner.may_be(owner)
            and _fits(call.arguments, arguments)
        ]

    def _ties(self, owner: Owner, tool: str, arguments: object, call_id: object) -> list[Tie]:
        """More than one only if several conversations wait for this same call, and nothing tells them apart."""
        own, asking = self._own(owner), self._asking(owner, tool, arguments, call_id)
        if own and (owner.conversation_id or owner.user_id):
            asking = [tie for tie in asking if tie.turn is own or tie.turn.owner.is_with(owner)]
        waiting = [tie for tie in asking if tie.asked and tie.asked.made < 1]
        if mine := [tie for tie in waiting if tie.turn is own]:
            return mine[:1]
        # A request with no arguments fits any call, and each has none while it begins to be streamed.
        waiting = [tie for tie in waiting if tie.asked and tie.asked.arguments] or waiting
        now = time.monotonic()
        if not owner.conversation_id:
            # A request that the app never made must not stand in for another conversation's for ever.
            waiting = [tie for tie in waiting if now - tie.turn.began < WAITS_FOR] or ([] if own else waiting)
        if not (waiting or own):
            since = now - RETRY_WITHIN
            waiting = [tie for tie in asking if tie.asked and (tie.asked.blocked_at or since) > since]
        waiting.sort(key=lambda tie: tie.turn.number)
        latest = {(t.turn.owner if t.turn.owner.conversation_id else t.turn): t for t in waiting}
        return [*latest.values()] or ([Tie(own)] if own else [])


@contextlib.contextmanager
def outside(call: TracedCall | None) -> Iterator[None]:
    """Around a generator's `yield`: what its reader does meanwhile is no part of the call."""
    if call:
        _running.set(call.outer)
    yield
    if call:
        _running.set(call)


def _running_now() -> TracedCall | None:
    """Nothing resets the variable: a generator may end in another context than it began in."""
    call = _running.get()
    while call and call.is_over:
        call = call.outer
    return call


def _asked(messages: object, question: object) -> list[object]:
    """An event's `request` may stand beside its messages, or among them."""
    listed = messages if isinstance(messages, list) else []
    is_new = question and isinstance(question, str) and question != question_in(latest_first(listed))
    return [*listed, {"role": "user", "content": question}] if is_new else listed


def _fits(asked: object, given: object) -> bool:
    """Whether a function was given what a model asked for, perhaps with defaults, converted, or as one object."""
    asked = _converted(asked)
    return _is_within(asked, given) or (isinstance(given, dict) and any(_is_within(asked, v) for v in given.values()))


def _is_within(asked: object, given: object) -> bool:
    if isinstance(asked, dict) and isinstance(given, dict):
        # Frameworks drop the arguments that a function does not take.
        names = [name for name, value in asked.items() if value is not None]
        return all(_is_within(asked[name], given.get(name)) for name in given.keys() & names or names)
    if isinstance(asked, list) and isinstance(given, list):
        return len(asked) == len(given) and all(map(_is_within, asked, given))
    return asked == given or _converted(asked) == _converted(given)


def _converted(value: object) -> object:
    """A text as what it spells, since a framework gives a function the types that it declares."""
    if not isinstance(value, str):
        return value
    for read in (json.loads, datetime.fromisoformat):
        with contextlib.suppress(ValueError, RecursionError):
            return read(value)
    return value.strip()
