"""Makes a framework's handoffs and delegations into lineages, with no agent among its own ancestors."""

import threading

from keelwatch import limits
from keelwatch.producers.integrations.pending import Pending
from keelwatch.scope import Scope

MOST_PARENTS = 64
"""The latest are kept of each agent. An app may run one agent under a new parent for each task."""


class KnownParents:
    """The parents that agents have had in this process.

    A conversation often goes on at the agent that answered last, which may then hand back to the one it came from. That
    must not make each the other's parent, or the quarantine of one would stop all.
    """

    def __init__(self, agent_id: str | None = None) -> None:
        """`agent_id` is the Monitor's. Outside any context it stands above all, so its quarantine and gates hold."""
        self._own = (str(agent_id),) if agent_id else ()
        self._parents: Pending[tuple[str, ...]] = Pending()
        self._lock = threading.Lock()

    def enter(self, scope: Scope, name: str) -> Scope:
        """The scope in which this agent takes over from the one at work."""
        name, lineage = name.strip()[: limits.NAME_CHARS], scope.lineage or self._own
        if scope.lineage[-1:] == (name,):
            return scope
        if name in lineage:
            lineage = lineage[: lineage.index(name) + 1]
        else:
            with self._lock:
                while lineage and self._descends(lineage[-1], name):
                    lineage = lineage[:-1]
            if lineage:
                self.add(name, lineage[-1])
            lineage = (*lineage, name)
        labels = scope.labels._replace(step=None) if scope.lineage else scope.labels
        return scope._replace(lineage=lineage, labels=labels)

    def add(self, child: str, parent: str) -> None:
        """Unless the opposite is known."""
        with self._lock:
            if not self._descends(parent, child):
                others = (each for each in self._parents.pop(child, ()) if each != parent)
                self._parents[child] = (*others, parent)[-MOST_PARENTS:]

    def _descends(self, agent: str, ancestor: str) -> bool:
        seen, generation = set[str](), {agent}
        while generation and ancestor not in generation:
            seen |= generation
            generation = {parent for each in generation for parent in self._parents.get(each, ())} - seen
        return bool(generation)
