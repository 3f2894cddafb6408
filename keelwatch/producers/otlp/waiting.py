"""Decides how long a call waits for the spans above it, which end later and may name it. No I/O, and no clock.

A call waits only for a name that it lacks and that calls of its kind are expected to get from above. What is expected
is learnt: a kind that never gains from waiting stops, and one whose names were slow to come waits longer.
"""

from collections.abc import Mapping, MutableMapping

from pydantic import Field

from keelwatch.producers.otlp.names import CallSite, Names, Outline, SpanNode
from keelwatch.records.base import Model

QUIET_SECONDS = 20.0
"""With no sign of a run, a call waits until its trace has been quiet for this long: four default batches."""
QUIET_AFTER_A_GAIN = 60.0
LONGEST_SECONDS = 900.0
"""For a step of a run, and for a kind whose names once took half of QUIET_AFTER_A_GAIN to come."""
MOST_SPANS, MOST_CALLS = 5_000, 2_000
"""Of one trace."""
MOST_BYTES = 32 * 1024 * 1024
"""Of one trace's waiting calls."""

ON_TRUST, AFTER_A_GAIN = 20, 200
"""For how many calls a name is waited for in vain: at first, and after it last came from above."""

Patience = dict[str, int]
"""For one kind of call: by field, for how many more calls it is waited for. Empty for a kind that is new."""
_SLOW = "slow"
"""Stands among its fields once a name was slow to come."""


class TracedCall(Model):
    """A call that waits or has waited, without its text."""

    site: CallSite
    kind: str
    is_of_a_run: bool = False
    is_delegate: bool = False
    arrived: float
    size: int = 0
    names: Names | None = None
    """Set once and for all, so that an export which is sent again gives the same event."""
    gained: list[str] = Field(default_factory=list)
    """The fields that spans above it gave, in time or not."""
    was_counted: bool = False
    erasures: list[str] = Field(default_factory=list)
    """Digests of what was erased while it waited, any of which may turn out to be its own."""
    is_erased: bool = False

    @property
    def own(self) -> set[str]:
        return Outline().found_for(self.site).known()


class WaitingTrace(Model):
    """What the API servers share of one trace: its spans so far, and its calls by their events' ids."""

    nodes: dict[str, SpanNode] = Field(default_factory=dict)
    calls: dict[str, TracedCall] = Field(default_factory=dict)
    heard: float = 0.0

    def waiting(self) -> dict[str, TracedCall]:
        return {event_id: call for event_id, call in self.calls.items() if call.names is None}

    def add(self, nodes: Mapping[str, SpanNode], calls: Mapping[str, TracedCall], now: float) -> None:
        self.nodes.update(nodes)
        self.calls.update({event_id: call for event_id, call in calls.items() if event_id not in self.calls})
        self.heard = now

    def forget_user(self, user: str, erasure: str) -> None:
        """`erasure` is the digest that the user's calls have if they waited through it."""

        def without(node: SpanNode) -> SpanNode:
            return node._replace(user=None) if node.user == user else node

        outline = Outline(self.nodes)
        for call in self.calls.values():
            names = call.names or outline.names_of(call.site)
            if names.user_id == user:
                call.is_erased |= erasure in call.erasures
                call.names = names._replace(user_id=None)
            call.site = call.site._replace(own=without(call.site.own), resource=without(call.site.resource))
        self.nodes = {span_id: without(node) for span_id, node in self.nodes.items()}

    def advance(self, patience: MutableMapping[str, Patience], now: float, *, has_room: bool = True) -> float | None:
        """Names the calls that need wait no longer, and learns from all. Returns when the next one's time is up."""
        outline, waiting = Outline(self.nodes), self.waiting().values()
        count, size = len(waiting), sum(call.size for call in waiting)
        deadlines: dict[str | None, float] = {}
        for call in self.calls.values():
            found, is_whole = outline.found_for(call.site), outline.is_whole_above(call.site.span_id)
            learnt = patience.setdefault(call.kind, {})
            for field in sorted(found.known() - set(call.gained) - call.own):
                call.gained.append(field)
                learnt[field] = AFTER_A_GAIN
                if now - call.arrived > QUIET_AFTER_A_GAIN / 2:
                    learnt[_SLOW] = 1
            is_late = False
            if call.names is None:
                deadline = 0.0 if is_whole else self._deadline(call, found, outline, learnt)
                is_late = 0 < deadline <= now
                # An agent's calls keep their order: a tool's run is checked against the call that asked for it.
                deadline = max(deadline, deadlines.get(found.agent_id, 0.0))
                is_crowded = count > MOST_CALLS or size > MOST_BYTES or (not has_room and call.arrived == now)
                if deadline > now and not is_crowded:
                    deadlines[found.agent_id] = deadline
                else:
                    call.names = outline.names_of(call.site, guess=is_late or deadline > now)
                    count, size = count - 1, size - call.size
            if (is_whole or is_late) and not call.was_counted:
                call.was_counted = True
                for field in _expected(call, learnt) - found.known():
                    learnt[field] = learnt.get(field, ON_TRUST) - 1
        self._trim(outline)
        return self._next_deadline(outline, patience)

    def _next_deadline(self, outline: Outline, patience: Mapping[str, Patience]) -> float | None:
        calls = ((call, outline.found_for(call.site)) for call in self.waiting().values())
        deadlines = [self._deadline(call, found, outline, patience[call.kind]) for call, found in calls]
        return min(filter(None, deadlines), default=self.heard) if deadlines else None

    def _deadline(self, call: TracedCall, found: Names, outline: Outline, learnt: Patience) -> float:
        """0 if there is nothing to wait for."""
        if not (lacking := _expected(call, learnt) - found.known()):
            return 0.0
        latest, above = call.arrived + LONGEST_SECONDS, outline.above(call.site.span_id)
        has_gained = any(learnt.get(field, 0) > ON_TRUST for field in lacking)
        # Another service's spans may go elsewhere, and so may the span of a call that came as log records.
        is_local = bool(above) and not above[-1].has_remote_parent
        may_come = is_local or (has_gained and not above)
        if may_come and (call.is_of_a_run or call.is_delegate or _SLOW in learnt):
            return latest
        return min(latest, self.heard + (QUIET_AFTER_A_GAIN if may_come and has_gained else QUIET_SECONDS))

    def _trim(self, outline: Outline) -> None:
        """The oldest go first, but not what a waiting call needs."""
        named = [event_id for event_id, call in self.calls.items() if call.names]
        for event_id in named[: max(len(named) - MOST_CALLS, 0)]:
            del self.calls[event_id]
        if (over := len(self.nodes) - MOST_SPANS) > 0:
            needed = {each for call in self.waiting().values() for each in outline.lineage(call.site.span_id)}
            by_worth = sorted(self.nodes, key=lambda each: (each in needed, self.nodes[each].is_named))
            for span_id in by_worth[:over]:
                del self.nodes[span_id]


def _expected(call: TracedCall, learnt: Patience) -> set[str]:
    trusted = {"agent_id", "conversation_id", *["parent_id"] * call.is_delegate}
    return {field for field in Names._fields if learnt.get(field, ON_TRUST * (field in trusted)) > 0}
