"""What is remembered of a trace between exports, to tell whether a span repeats a call that has its event."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keelwatch.producers.otlp.logged import LoggedCall
from keelwatch.producers.otlp.names import Outline, SpanNode
from keelwatch.records.parts import Json

ENTRY_BYTES = 1_000
"""About how much memory one remembered thing takes, beside its texts."""

_COMPARED = 16


class SeenCall(NamedTuple):
    """A call of a model or a tool, as one span or its log records told of it."""

    span_id: str
    from_logs: bool
    scope: str
    start: int
    end: int
    asked: int | None
    answered: int | None
    """Hashes of the two halves."""
    names: Json
    outcome: Json | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.outcome and self.outcome["error"])


@dataclass
class RecentTrace:
    """The spans and calls of one trace so far."""

    outline: Outline = field(default_factory=Outline)
    taken: dict[str, SeenCall] = field(default_factory=dict)
    latest: dict[int | None, list[SeenCall]] = field(default_factory=lambda: defaultdict(list))
    """The last calls with each request's or answer's hash, and under None the last model calls of all."""
    said: dict[str, LoggedCall] = field(default_factory=lambda: defaultdict(LoggedCall))
    size: int = 0

    def learn(self, nodes: Mapping[str, SpanNode]) -> None:
        self.size += ENTRY_BYTES * sum(span_id not in self.outline.nodes for span_id in nodes)
        self.outline.update(nodes)

    def repeats(self, call: SeenCall, *, wraps: bool) -> bool:
        """`wraps` is for a span that only stands for a call if none is found below it."""
        if wraps and self.outline.has_messages_below(call.span_id):
            return True
        above = self.outline.lineage(call.span_id)
        for other in (other for key in {None, call.asked, call.answered} for other in self.latest.get(key, ())):
            below = other.span_id != call.span_id and call.span_id in self.outline.lineage(other.span_id)
            same_request = call.asked is not None and call.asked == other.asked
            same_answer = call.answered is not None and call.answered == other.answered
            same_failure = call.has_failed and other.has_failed and (same_request or None in (call.asked, other.asked))
            if below and wraps:
                return True
            if below or other.span_id in above[1:]:
                # A call that failed does not stand for the one around it, which tried again.
                stands_for_it = call.answered is None or (other.answered is not None and not other.has_failed)
                if same_answer or same_failure or (same_request and stands_for_it):
                    return True
            # Instrumentations that do not know of each other make siblings.
            elif (
                (same_failure or (same_request and same_answer)) and call.scope != other.scope and _overlap(call, other)
            ):
                return True
        return False

    def take(self, key: str, call: SeenCall, *, of_model: bool = True) -> None:
        self.taken[key] = call
        self.size += ENTRY_BYTES
        for index in {call.asked, call.answered, *[None] * of_model}:
            self.latest[index] = [*self.latest[index][1 - _COMPARED :], call]


def _overlap(one: SeenCall, other: SeenCall) -> bool:
    return one.start <= other.end and other.start <= one.end
