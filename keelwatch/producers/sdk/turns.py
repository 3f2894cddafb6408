"""The model calls that an app made lately, kept in memory for the gate `prompt_injection`.

Keeping one only notes where its texts are. They are read when a tool is called.
"""

import contextlib
import functools
import itertools
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.producers.sdk import exits
from keelwatch.records.parts import Json, flat_call

MOST_TURNS, MOST_BYTES, LONGEST_IDLE = 4_096, 64 * limits.MIB, 3_600.0
MOST_RESULTS = 200

_SWEEP_EVERY = 5.0
_numbers = itertools.count()


class Answer(NamedTuple):
    """What a model replied."""

    text: str = ""
    calls: Any = None
    id: str | None = None
    """By which a later request of the Responses API goes on from it."""


class Owner(NamedTuple):
    """Whose a model call or a tool call is, as far as the app has said."""

    agent_id: str | None
    parent_id: str | None
    conversation_id: str | None
    user_id: str | None

    @classmethod
    def of(cls, who: Json) -> "Owner":
        return cls(*(None if who[name] is None else str(who[name]) for name in cls._fields))

    def may_be(self, other: "Owner") -> bool:
        """False if they name different conversations or users."""
        pairs = (self.conversation_id, other.conversation_id), (self.user_id, other.user_id)
        return all(ours == theirs or ours is None or theirs is None for ours, theirs in pairs)

    def is_with(self, other: "Owner") -> bool:
        """They name one conversation, or neither names any and their user is the same."""
        is_same = self.user_id == other.user_id if self.conversation_id is None else self.may_be(other)
        return is_same and self.conversation_id == other.conversation_id


@dataclass(eq=False)
class AskedCall:
    """A tool call that a reply asks for."""

    id: object
    name: object
    arguments: object
    made: float = 0.0
    """1 once the app has made it. A call that several replies may have asked for counts for each in part."""
    blocked_at: float | None = None


class KeptResult(NamedTuple):
    """What a tool returned after a model call."""

    tool: str
    value: object
    arguments: object
    size: int


@dataclass(eq=False)
class Turn:
    """One model call: what the model was shown, what it replied, and what the tools then returned."""

    owner: Owner
    size: int
    request: Callable[[], Json]
    """Gives the request's body."""
    answer: Callable[[], Answer] | None
    """None until a framework tells of the reply."""
    raw_reply: bytearray | None = None
    """What `answer` reads, if it is yet to be parsed. It grows while the reply is streamed."""
    before: "weakref.ref[Turn] | None" = None
    """The one before it in its thread or task."""
    continues: "weakref.ref[Turn] | None" = None
    """The one whose history the provider keeps for it."""
    parent: "weakref.ref[Turn] | None" = None
    """That of the agent which gave this one its task."""
    within: object = None
    """The tool call inside which it was made."""
    results: deque[KeptResult] = field(default_factory=deque)
    made_early: list[object] = field(default_factory=list)
    """The tools that were called while `answer` was None."""
    number: int = field(default_factory=_numbers.__next__)
    began: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    _read: tuple[int, Answer, list[AskedCall]] | None = None

    @functools.cached_property
    def stored_in(self) -> str | None:
        """The id of the conversation in which the Responses API keeps it."""
        stored = self.request().get("conversation")
        stored = stored.get("id") if isinstance(stored, dict) else stored
        return stored if isinstance(stored, str) else None

    def may_hold(self, word: str) -> bool:
        """A quick look, which spares parsing the replies of all other conversations."""
        if self.raw_reply is None or not word.isascii() or (self._read and self._read[0] == len(self.raw_reply)):
            return True
        return word.encode() in self.raw_reply

    def reply(self) -> tuple[Answer, list[AskedCall]]:
        if self.answer is None:
            return Answer(), []
        length, read = len(self.raw_reply or b""), self._read
        if read is None or read[0] != length:
            answer = Answer()
            # One reply that cannot be read must not cost other conversations their gate.
            with contextlib.suppress(Exception):
                answer = self.answer()
            listed = answer.calls if isinstance(answer.calls, list) else []
            flat = [flat_call(call) for call in listed if isinstance(call, dict)]
            calls = [AskedCall(call.get("id"), call.get("name"), call.get("arguments", {})) for call in flat]
            for call, earlier in zip(calls, read[2] if read else (), strict=False):
                call.made, call.blocked_at = earlier.made, earlier.blocked_at
            for name in () if read else self.made_early:
                if early := next((call for call in calls if call.name == name and not call.made), None):
                    early.made = 1
            read = self._read = length, answer, calls
        return read[1], read[2]


class RecentTurns(exits.ThreadOwner):
    """Turns up to a count, a size and an age. Those that were used longest ago go first."""

    def __init__(self, is_needed: Callable[[Turn], bool]) -> None:
        """`is_needed` is a method of the owner's."""
        self._is_needed = weakref.WeakMethod(is_needed)
        self._sizes: OrderedDict[Turn, int] = OrderedDict()
        self._bytes = 0
        self._grown: deque[weakref.ref[Turn]] = deque()
        self._lock, self._is_sweeping = threading.RLock(), False
        exits.owners.add(self)

    def __contains__(self, turn: Turn) -> bool:
        return turn in self._sizes

    def all(self) -> list[Turn]:
        with self._lock:
            return list(self._sizes)

    def keep(self, turn: Turn) -> None:
        """Adds it, or notes that it was used. One that would take half of the room is dropped."""
        with self._lock:
            while self._grown:
                if (grown := self._grown.popleft()()) and grown in self._sizes:
                    self._measure(grown)
            turn.used = time.monotonic()
            self._measure(turn)
            self._sizes.move_to_end(turn)
            if self._sizes[turn] > MOST_BYTES // 2:
                self._drop(turn)
            while len(self._sizes) > MOST_TURNS or self._bytes > MOST_BYTES:
                self._drop(next(iter(self._sizes)))
            self._sweep_later()

    def add_result(self, turn: Turn, result: KeptResult) -> None:
        with self._lock:
            turn.results.append(result)
            turn.size += result.size
            while turn.results and (len(turn.results) > MOST_RESULTS or turn.size > MOST_BYTES // 4):
                turn.size -= turn.results.popleft().size
            self.keep(turn)

    def has_grown(self, turn: "weakref.ref[Turn]") -> None:
        """It takes no lock, since a finalizer may end a stream at any point of any thread."""
        self._grown.append(turn)

    def sweep(self) -> None:
        with self._lock:
            self._is_sweeping, oldest = False, time.monotonic() - LONGEST_IDLE
            is_needed = self._is_needed()
            for turn in [turn for turn in self._sizes if turn.used < oldest or not (is_needed and is_needed(turn))]:
                self._drop(turn)
            self._sweep_later()

    def clear(self) -> None:
        with self._lock:
            self._sizes.clear()
            self._bytes = 0

    def after_fork(self) -> None:
        self._lock, self._is_sweeping = threading.RLock(), False
        self._bytes = sum(self._sizes.values())

    def _measure(self, turn: Turn) -> None:
        size = turn.size + len(turn.raw_reply or b"")
        self._bytes += size - self._sizes.get(turn, 0)
        self._sizes[turn] = size

    def _drop(self, turn: Turn) -> None:
        self._bytes -= self._sizes.pop(turn)

    def _sweep_later(self) -> None:
        if self._sizes and not self._is_sweeping:
            sweep = weakref.WeakMethod(self.sweep)
            timer = threading.Timer(_SWEEP_EVERY, lambda: (alive := sweep()) and alive())
            timer.daemon = True
            with contextlib.suppress(RuntimeError):
                timer.start()
                self._is_sweeping = True


def last_of(turns: list[Turn]) -> Turn | None:
    return max(turns, key=lambda turn: turn.number, default=None)
