"""Works out, from LangChain's tree of runs, which agent of a LangGraph graph is at work and whose child it is.

A compiled graph is an agent, and a node or a tool is a step of it. Agents that hand off to each other are nodes side by
side, so a node that a Command leads to takes the agent that gave it as the parent of its own.
"""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage

from keelwatch import limits
from keelwatch.errors import CriticalDivergenceError
from keelwatch.producers.integrations.known_parents import KnownParents
from keelwatch.producers.integrations.langchain import conversation_of
from keelwatch.producers.integrations.langchain_tools import commands_in, targets_of
from keelwatch.producers.integrations.pending import Pending
from keelwatch.records.parts import Json
from keelwatch.scope import LentScope, Scope, current

UNNAMED = "LangGraph"
"""LangGraph's name for a graph that has none."""
GRAPH_NAME = "keelwatch_graph"
"""The key of a run's metadata that has the name of the graph that the app gave us, whatever the run is called."""

_NAME_KEYS = ("lc_agent_name", GRAPH_NAME)
_MODEL_NODE = "model", "langchain_create_agent"
_MOST_RUNS, _MOST_SEATS = 65_536, 16_384

Lineage = tuple[str, ...]


@dataclass(eq=False)
class GraphRun:
    """A run of a graph, a node, a tool or any runnable between them."""

    scope: Scope
    parent: "GraphRun | None"
    thread: str
    """The conversation of the outermost run."""
    names: tuple[object, ...]
    """Its metadata's values for _NAME_KEYS, which the runs inside it inherit."""
    name: str | None = None
    """Of its agent, should it prove to be a graph."""
    task: str | None = None
    """The name of the nearest node or tool."""
    around: "GraphRun | None" = None
    """The nearest node above it."""
    is_node: bool = False
    is_graph: bool = False
    is_agents_model: bool = False
    """It is the node in which `create_agent` calls the model, where middleware may make an answer of any error."""
    holder: Lineage = ()
    """Of a node: the agent whose graph it is in."""
    inputs: object = None
    worked: Lineage = ()
    """Of a node: the last agent that ran in it."""
    stop: CriticalDivergenceError | None = None
    """Of a node: Keelwatch's refusal of a call in it, which the framework may have caught."""
    loan: LentScope | None = None
    open: set[object] = field(default_factory=set)
    """The ids of the runs in it that have not ended."""

    @property
    def node(self) -> "GraphRun | None":
        return self if self.is_node else self.around


class GraphRuns:
    """The runs under way of one Monitor's graphs, and the parents that their agents were given."""

    def __init__(self, agent_id: str | None) -> None:
        self._own: Lineage = (str(agent_id),) if agent_id else ()
        self._runs: Pending[GraphRun] = Pending(_MOST_RUNS)
        self._seats: Pending[Lineage] = Pending(_MOST_SEATS)
        """By conversation, graph and node: the lineage under which the node's agent first worked."""
        self._callers: Pending[Lineage] = Pending()
        """By conversation and id: who asked for a tool call, if that was not the agent of the graph around it."""
        self._continued: Pending[str] = Pending()
        """By the id of a run's last reply: its conversation, for a later run that names none and goes on from it."""
        self._parents = KnownParents()
        self._lock = threading.Lock()

    def get(self, run_id: object) -> GraphRun | None:
        return self._runs.get(run_id)

    def scope_at(self, run: Json) -> Scope:
        """Who is at work as that run starts. A `context` that the app has entered inside a node counts."""
        now, parent = current.get(), self.get(run.get("parent_run_id"))
        within: Scope | None = now
        while parent and within and within is not parent.scope:
            within = within.outer
        scope = parent.scope if parent and not within else now
        lineage = scope.lineage or self._own
        caller = self._callers.get((parent.thread, run.get("tool_call_id")), ()) if parent else ()
        named = scope._replace(
            lineage=caller if caller and caller[: len(lineage)] == lineage else lineage,
            conversation_id=scope.conversation_id or conversation_of(run),
            user_id=scope.user_id or (run.get("metadata") or {}).get("user_id"),
        )
        return scope if named == scope else named._replace(outer=scope)

    def note_calls(self, run: Json, call_ids: list[str | None]) -> None:
        """A node that several agents share may run the tools that this model call asks for."""
        if call_ids and (parent := self.get(run.get("parent_run_id"))) and parent.node:
            lineage = self.scope_at(run).lineage
            for key in ((parent.thread, call_id) for call_id in call_ids if call_id):
                self._callers.pop(key, None)
                if lineage != parent.node.holder:
                    self._callers[key] = lineage

    def start_chain(self, run: Json, inputs: object, agents: Collection[str]) -> None:
        """A graph shows as one only when its first node starts."""
        parent, node = self.get(run.get("parent_run_id")), (run.get("metadata") or {}).get("langgraph_node")
        is_node = bool(parent and node and any(str(tag).startswith("graph:step:") for tag in run.get("tags") or ()))
        if parent and is_node and not parent.is_graph:
            parent.is_graph = True
            parent.scope = self._enter(parent.scope, parent.name, parent.around)
        # A task of the functional API is a node of the graph above its caller.
        is_node |= bool(parent and parent.node and node and node == run.get("name") != parent.node.task)
        if started := self.get(run["run_id"]):
            # Another callback of the Monitor's has seen it, which may know of other agents.
            if not (started.is_node and node in agents and not started.worked):
                return
            self.end(run["run_id"])
        started = self._add(run, inputs)
        if is_node:
            started.is_node, started.holder, started.inputs = True, started.scope.lineage, inputs
            started.task = str(node)
            started.is_agents_model = (node, run["metadata"].get("ls_integration")) == _MODEL_NODE
            started.scope = self._enter(started.scope, node if node in agents else None, started)
            self._lend(started)

    def start_tool(self, run: Json, name: str) -> None:
        started = self._add(run)
        started.task = name
        if started.node and (started.thread, run.get("tool_call_id")) in self._callers:
            started.node.worked = started.scope.lineage
        self._lend(started)

    def end(self, run_id: object, output: object = None) -> GraphRun | None:
        if (run := self._runs.pop(run_id, None)) is None:
            return None
        for inner in list(run.open):
            self.end(inner)
        if run.parent:
            run.parent.open.discard(run_id)
        elif reply := next(_reply_ids(output), None):
            self._continued[reply] = run.thread
        if run.loan:
            run.loan.end()
        for target in targets_of(commands_in(output)) if run.worked else ():
            if not _spoke_first(target, run.worked[-1], run.inputs):
                self._seat(run, target, run.worked)
        run.inputs = None
        return run

    def _add(self, run: Json, inputs: object = None) -> GraphRun:
        parent, scope = self.get(run.get("parent_run_id")), self.scope_at(run)
        names = tuple(map((run.get("metadata") or {}).get, _NAME_KEYS))
        if not (parent or scope.conversation_id):
            earlier = next(filter(None, map(self._continued.get, _reply_ids(inputs))), None)
            scope = scope._replace(conversation_id=earlier or str(run["run_id"]), outer=scope)
        thread = parent.thread if parent else str(scope.conversation_id)
        added = GraphRun(scope, parent, thread, names)
        inherited = parent.names if parent else (None,) * len(names)
        own = (name for name, outer in zip(names, inherited, strict=True) if name and name != outer)
        name = next(own, run.get("name"))
        if parent:
            added.task, added.around = parent.task, parent.node
            parent.open.add(run["run_id"])
        added.name = added.task if name in (None, UNNAMED) else str(name)
        self._runs[run["run_id"]] = added
        return added

    def _lend(self, run: GraphRun) -> None:
        """So that a wrapped client or `emit` inside it knows the agent too."""
        step = (run.task or "")[: limits.NAME_CHARS]
        run.scope = run.loan = LentScope.begin(run.scope._replace(labels=run.scope.labels._replace(step=step)))

    def _enter(self, scope: Scope, name: str | None, node: GraphRun | None) -> Scope:
        if not (name and name.strip()):
            return scope
        if node and node.task and scope.lineage == node.holder:
            scope = self._parents.enter(scope._replace(lineage=self._seat(node, node.task, node.holder)), name)
            node.worked = scope.lineage
            return scope
        return self._parents.enter(scope, name)

    def _seat(self, beside: GraphRun, node: str, lineage: Lineage) -> Lineage:
        """The first holds for the whole conversation, so control that comes back to an agent gives it no parent."""
        key = beside.thread, beside.holder, node
        with self._lock:
            self._seats[key] = seat = self._seats.pop(key, lineage)
        return seat


def _spoke_first(agent: str, other: str, state: object) -> bool:
    """By the names on a conversation's messages, which are all that tells of what another process has run."""
    return next((each.name for each in _replies(state) if each.name in (agent, other)), None) == agent


def _reply_ids(state: object) -> Iterator[str]:
    """The latest first. A message that the app wrote may be in many conversations, and has no `response_metadata`."""
    return (each.id for each in reversed(_replies(state)) if each.id and each.response_metadata)


def _replies(state: object) -> list[AIMessage]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return [each for each in messages if isinstance(each, AIMessage)] if isinstance(messages, list) else []
