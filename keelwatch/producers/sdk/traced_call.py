"""A tool call under way, and its tracing in the conversation that it is tied to."""

import time
import weakref
from typing import TYPE_CHECKING, NamedTuple

from keelwatch.gates.injection import NAME
from keelwatch.producers.sdk.notices import Notices
from keelwatch.producers.sdk.turns import MOST_RESULTS, AskedCall, KeptResult, RecentTurns, Turn

if TYPE_CHECKING:
    from keelwatch.hijack.trail import Origin

_ROUNDING = 1e-9
_UNKNOWN = (
    f"the gate {NAME} lets calls through whose conversation it does not know. Report the model's calls with the same "
    "Monitor: wrap its client, add a callback, or emit the user's request before the tools run"
)
_TIED = (
    f"the gate {NAME} blocked a call that several conversations had asked for, since one of them is hijacked. "
    "To tell them apart, name each with keelwatch.context(conversation_id=...)"
)


class Tie(NamedTuple):
    """A turn that may have led to a call, and the reply's request for the call, if it has one."""

    turn: Turn
    asked: AskedCall | None = None


class TracedCall:
    """A tool call under way, with the turn that led to it."""

    def __init__(
        self,
        tool: str,
        arguments: object,
        ties: list[Tie],
        outer: "TracedCall | None",
        turns: RecentTurns,
        notices: Notices,
    ) -> None:
        self._tool, self._arguments, self.ties, self.outer = tool, arguments, ties, outer
        self._turns, self._notices = weakref.proxy(turns), notices
        self.turn = weakref.ref(ties[0].turn) if len(ties) == 1 else None
        self.latest: weakref.ref[Turn] | None = None
        """Of the model calls that the tool itself has made."""
        self.token = object()
        """Stands for this call in those turns, and holds no text."""
        self.is_handed_on = self.is_over = False
        """A call that a callback began hands its ties to the first gated function inside it."""
        self._origins: list[Origin | None] = []

    def take(self) -> None:
        """The reply's request is used up, so that the same call in another conversation is not taken for it."""
        self.is_handed_on = True
        for turn, asked in self.ties:
            if asked:
                asked.made += 1 / len(self.ties) + _ROUNDING
            elif turn.answer is None and len(turn.made_early) < MOST_RESULTS:
                turn.made_early.append(self._tool)

    def origin(self) -> "Origin | None":
        if not self._origins:
            self._origins.append(self._trace())
        return self._origins[0]

    def end(self, status: str, result: object = None, size: int = 0) -> None:
        """A context outlives the call, and must hold no text through it."""
        ties, arguments, self.ties, self._arguments, self.is_over = self.ties, self._arguments, [], None, True
        self._origins = [None]
        for _, asked in ties if status == "blocked" else ():
            if asked:
                asked.blocked_at = time.monotonic()
        if len(ties) == 1 and result is not None:
            self._turns.add_result(ties[0].turn, KeptResult(self._tool, result, arguments, size))

    def _trace(self) -> "Origin | None":
        # Only an app that has the gate loads the method.
        from keelwatch.producers.sdk.turn_history import origins_of

        # What a framework adds to the model's arguments, such as a graph's state, is nobody's request.
        calls = [(turn, asked.arguments if asked else self._arguments) for turn, asked in self.ties]
        if not (found := origins_of(self._tool, calls, self._turns)):
            self._notices.say(_UNKNOWN)
            return None
        worst = max(found, key=lambda origin: origin.hijacked)
        if worst.hijacked and not all(origin.hijacked for origin in found):
            self._notices.say(_TIED)
        # The words may be another conversation's.
        return worst if len(found) == 1 else type(worst)(worst.source, worst.hijacked)
