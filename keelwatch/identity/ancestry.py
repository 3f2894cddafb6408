"""Who descends from whom among agents, and so whom a quarantine stops."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

A = TypeVar("A", bound=Hashable)

MAX_DEPTH = 64
"""Generations of ancestors that bind an agent."""


class Ancestry(Generic[A]):
    """The graph of agents and their parents. Apps name their own parents, so it may have cycles."""

    def __init__(self, parents: Mapping[A, Sequence[A]], observe_only: Callable[[A], bool]) -> None:
        self.parents, self._observe_only = parents, observe_only
        self.children: dict[A, list[A]] = defaultdict(list)
        for child, above in parents.items():
            for parent in above:
                self.children[parent].append(child)

    def ancestors(self, agent: A) -> list[A]:
        """Nearest first, and each once."""
        found, generation = {agent: None}, [agent]
        for _ in range(MAX_DEPTH):
            above = dict.fromkeys(p for each in generation for p in self.parents.get(each, ()) if p not in found)
            if not (generation := list(above)):
                break
            found |= above
        return list(found)[1:]

    def stopped_by(self, quarantined: Mapping[A, bool]) -> dict[A, A]:
        """Each agent that is stopped, with the one whose quarantine stops it: itself, or else its nearest ancestor.

        `quarantined` says of each quarantine whether it is automatic. An agent that is set to observe only
        inherits none of those, but still passes them on to its own descendants.
        """
        by_people = self._nearest(agent for agent, automatic in quarantined.items() if not automatic)
        stopped = {}
        for agent, source in self._nearest(quarantined).items():
            if agent == source or not quarantined[source] or not self._observe_only(agent):
                stopped[agent] = source
            elif agent in by_people:
                stopped[agent] = by_people[agent]
        return stopped

    def _nearest(self, sources: Iterable[A]) -> dict[A, A]:
        """For the sources and all below them, the nearest source. Of two as near, the first parent's."""
        nearest = generation = {source: source for source in sources}
        for _ in range(MAX_DEPTH):
            below = {child for each in generation for child in self.children.get(each, ()) if child not in nearest}
            if not below:
                break
            generation = {c: next(generation[p] for p in self.parents[c] if p in generation) for c in below}
            nearest.update(generation)
        return nearest
