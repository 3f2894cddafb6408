"""The spans of one trace as a tree, which tells whose each call is."""

from collections import defaultdict
from collections.abc import Iterator

from keelwatch.producers.files.history.observations import MODEL, TOOL, TRACE, SpanHead, lasting_name
from keelwatch.producers.files.history.spill import Kept
from keelwatch.records.parts import Json

_DEEPEST = 256
_INHERITED = ("conversation_id", "user_id", "version", "environment")


class SpanTree:
    """One trace. Any of its spans may be missing, and its parents may even form a circle."""

    def __init__(self, pieces: list[Kept], agent: str | None, service: str) -> None:
        """`agent` is for calls whose agent has no name, and `service` for want of any other name."""
        self.trace = next((kept for kept in pieces if kept.head.kind == TRACE), None)
        self._by_id = {kept.head.id: kept for kept in pieces if kept.head.kind != TRACE}
        self.spans = sorted(self._by_id.values(), key=lambda kept: (kept.head.start, sum(1 for _ in self.above(kept))))
        heads: list[SpanHead] = [kept.head for kept in filter(None, (self.trace, *self.spans))]
        self._shared = {name: value for head in reversed(heads) for name, value in head.names.items()}
        names = (
            *(head.service for head in heads),
            *(head.trace_name for head in heads),
            *(head.name for head in heads if not head.parent_id),
        )
        self._unnamed = agent or next(filter(None, (lasting_name(n) for n in names if n)), service)
        self._callers = {next(self._agents(kept), None) for kept in self.spans if kept.head.kind == MODEL}
        self._callers |= {head.names.get("agent_id") for head in heads}
        self.nested: dict[int, list[Kept]] = defaultdict(list)
        """For each span of a model call that is in no other, those within it."""
        self.around_tools = {up.number for kept in self.spans if kept.head.kind == TOOL for up in self.above(kept)}
        for kept in self.spans:
            if kept.head.kind == MODEL and (outer := self._outermost_call(kept)):
                self.nested[outer.number].append(kept)

    def above(self, kept: Kept) -> Iterator[Kept]:
        """Its ancestors, nearest first."""
        seen = {kept.number}
        while (parent := self._by_id.get(kept.head.parent_id)) and parent.number not in seen and len(seen) < _DEEPEST:
            seen.add(parent.number)
            yield (kept := parent)

    def names_of(self, kept: Kept) -> Json:
        lineage = [each.head.names for each in (kept, *self.above(kept))] + [self._shared]
        names = {name: next((own[name] for own in lineage if name in own), None) for name in _INHERITED}
        agent, *others = [*dict.fromkeys(self._agents(kept))] or [self._unnamed]
        # A span that only groups agents, as a workflow does, did not start them as an agent would.
        return names | {"agent_id": agent, "parent_id": next((name for name in others if name in self._callers), None)}

    def _agents(self, kept: Kept) -> Iterator[str]:
        for each in filter(None, (kept, *self.above(kept), self.trace)):
            if name := each.head.names.get("agent_id") or each.head.agent_by_name:
                yield name

    def _outermost_call(self, kept: Kept) -> Kept | None:
        """A model that a tool calls makes a call of its own."""
        outer = None
        for up in self.above(kept):
            if up.head.kind == TOOL:
                break
            outer = up if up.head.kind == MODEL else outer
        # In a circle, each is within the other.
        return None if outer and any(up.number == kept.number for up in self.above(outer)) else outer
