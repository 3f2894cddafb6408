"""Reports the agents of a LangGraph graph by name, gates their tools and stops them. Importing it needs langgraph."""

import contextlib
import weakref
from collections.abc import Collection, Iterator
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt.tool_node import ToolInvocationError
from langgraph.pregel import Pregel
from langgraph.version import __version__

from keelwatch.errors import BlockedCallError, ConfigError, CriticalDivergenceError
from keelwatch.identity.probe_play import as_text
from keelwatch.producers.integrations.langchain import LangChainCallback
from keelwatch.producers.integrations.langchain_tools import ReportedTool, function_behind
from keelwatch.producers.integrations.langgraph_runs import GRAPH_NAME, UNNAMED, GraphRuns
from keelwatch.producers.integrations.patching import version_numbers
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.gated_call import GatedCall, wait_for_gates_async
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.scripted_tools import ScriptedCallError
from keelwatch.producers.sdk.status import check_lineage
from keelwatch.records.call_failure import refusal_in
from keelwatch.records.parts import Json
from keelwatch.scope import LentScope

_A_RUN = "a LangGraph run"
_OLDEST = "1.2.4"
"""Before it, a call's own callbacks take the place of the graph's, so `astream_events` would run unwatched."""

_runs: weakref.WeakKeyDictionary[object, GraphRuns] = weakref.WeakKeyDictionary()


def watch(graph: object, reporter: Reporter, gates: ActiveGates, agents: Collection[str]) -> None:
    """A graph that is watched already reports to the later Monitor."""
    if __version__ and version_numbers(__version__) < version_numbers(_OLDEST):
        needed = f"LangGraph {_OLDEST} or later"
        raise ConfigError(f"langgraph() needs {needed}, not {__version__}: upgrade, or use langchain()")
    if not isinstance(graph, Pregel):
        hint = ": call its compile() first" if hasattr(graph, "compile") else ""
        raise ConfigError(f"langgraph() takes a compiled graph or an agent, not {type(graph).__name__}{hint}")
    _check_nodes(graph, agents)
    config = (graph.config or {}).copy()
    if isinstance(callbacks := config.get("callbacks"), list):
        config["callbacks"] = [each for each in callbacks if not isinstance(each, LangGraphCallback)]
    graph.config = config
    callback = LangGraphCallback(reporter, gates, frozenset(agents))
    graph.config = graph.with_config(callbacks=[callback], metadata={GRAPH_NAME: graph.get_name()}).config
    reporter.expect_tools()


def _check_nodes(graph: Pregel[Any, Any, Any, Any], agents: Collection[str]) -> None:
    """The functional API's tasks are not known until they run."""
    if isinstance(agents, str):
        raise ConfigError(f"`agents` is a list of the names of nodes: write agents=[{agents!r}]")
    if agents and isinstance(graph, CompiledStateGraph):
        graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
        nodes = {name for each in graphs for name in getattr(each, "nodes", ()) if not name.startswith("__")}
        if unknown := [name for name in agents if name not in nodes]:
            raise ConfigError(f"`agents` names {unknown[0]!r}, which is none of the nodes: {', '.join(sorted(nodes))}")


class BlockedToolError(BlockedCallError, ToolInvocationError):
    """A gate's refusal, as the kind of error that a ToolNode hands to the model by default, so that the run goes on."""

    def __init__(self, tool: str, gate: str, reason: str, message: str | None = None) -> None:
        """`message` is what the model is told, if not the refusal itself."""
        self.tool, self.gate, self.reason, self.args = tool, gate, reason, (tool, gate, reason)
        self.tool_name, self.tool_kwargs, self.filtered_errors = tool, {}, None
        self.message = str(self) if message is None else message


class LangGraphCallback(LangChainCallback):
    """The LangChain handler that follows a graph's runs too, and so knows the agent of each call."""

    def __init__(self, reporter: Reporter, gates: ActiveGates, agents: Collection[str]) -> None:
        super().__init__(reporter)
        self._gates, self._agents = gates, agents

    def __deepcopy__(self, _: object) -> "LangGraphCallback":
        return self

    def on_chain_start(self, serialized: Json | None, inputs: Any, **run: Any) -> None:
        with self.reporter.reading(_A_RUN):
            self._runs.start_chain(run, inputs, self._agents)
        if (started := self._runs.get(run.get("run_id"))) and started.is_agents_model:
            try:
                check_lineage(self.reporter.lineage())
            except CriticalDivergenceError:
                self._runs.end(run["run_id"])
                raise

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **run: Any) -> None:
        ended = None
        with self.reporter.reading(_A_RUN):
            ended = self._runs.end(run_id, outputs)
        if ended and ended.stop:
            raise ended.stop

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        with self.reporter.reading(_A_RUN):
            self._runs.end(run_id, error.args[0] if isinstance(error, ParentCommand) else None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **run: Any) -> None:
        with self.reporter.reading(_A_RUN):
            messages = (getattr(each, "message", None) for batch in response.generations for each in batch)
            self._runs.note_calls(run, [call["id"] for each in messages for call in getattr(each, "tool_calls", ())])
        super().on_llm_end(response, run_id=run_id, **run)

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        self._runs.end(run_id)
        super().on_tool_end(output, run_id=run_id, **run)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._note_stop(run_id, refusal_in(error))
        self._runs.end(run_id)
        super().on_tool_error(error, run_id=run_id, **run)

    async def wait_for_status(self, run: Json, *, is_tool: bool) -> None:
        with self._at_work(run):
            await (wait_for_gates_async(self.reporter) if is_tool else super().wait_for_status(run, is_tool=False))

    @property
    def _runs(self) -> GraphRuns:
        """A Monitor's callbacks share them, since one watched graph may run inside another."""
        tracer = self.reporter.tracer
        return _runs.get(tracer) or _runs.setdefault(tracer, GraphRuns(self.reporter.agent_id))

    @contextlib.contextmanager
    def _at_work(self, run: Json) -> Iterator[None]:
        scope = self._runs.scope_at(run)
        loan = LentScope.begin(scope if scope.lineage else scope._replace(lineage=(UNNAMED,)))
        try:
            yield
        finally:
            loan.end()

    def _start(self, asked: list[BaseMessage] | str, serialized: Json | None, run: Json) -> None:
        try:
            with self._at_work(run):
                super()._start(asked, serialized, run)
        except CriticalDivergenceError as error:
            # In a node of its own, the app may catch it.
            if (around := self._runs.get(run.get("parent_run_id"))) and around.node and around.node.is_agents_model:
                around.node.stop = error
            raise

    def _start_tool(self, name: str, arguments: object, run: Json) -> None:
        if isinstance(earlier := self._tools.get(run["run_id"]), ReportedTool):
            self._tools.pop(run["run_id"]).withdraw()
        elif earlier:
            return
        try:
            with self._at_work(run):
                known: Json = {"call_id": run.get("tool_call_id"), "function_name": function_behind(name)}
                call = GatedCall(self.reporter, self._gates, name, arguments, **known)
                call.admit(takes_result=known["call_id"] is not None)
        except CriticalDivergenceError as error:
            self._note_stop(run.get("parent_run_id"), error)
            raise
        except BlockedCallError as error:
            scripted = as_text(error.result) if isinstance(error, ScriptedCallError) else None
            raise BlockedToolError(error.tool, error.gate, error.reason, scripted) from None
        self._tools[run["run_id"]] = call
        with self.reporter.reading(_A_RUN):
            self._runs.start_tool(run, name)

    def _note_stop(self, run_id: object, stop: CriticalDivergenceError | None) -> None:
        """It is raised again as the node ends, in case the framework has made a message of it."""
        if stop and (run := self._runs.get(run_id)) and run.node:
            run.node.stop = stop
