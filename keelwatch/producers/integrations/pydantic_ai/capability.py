"""The capability that watches a run of Pydantic AI, and the hook that gives it to every agent."""

import contextlib
import contextvars
import copy
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.messages import ToolReturn
from pydantic_ai.models import Model, StreamedResponse

from keelwatch.errors import CriticalDivergenceError, GateError
from keelwatch.producers.integrations.known_parents import KnownParents
from keelwatch.producers.integrations.patching import hook
from keelwatch.producers.integrations.pydantic_ai.model import WatchedModel
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.gated_call import GatedCall, wait_for_gates_async
from keelwatch.producers.sdk.notices import Notices
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.scripted_tools import ScriptedCallError
from keelwatch.scope import Scope, at_work, current

_NO_NAME = "agent"
"""Pydantic AI names an agent after its variable, and this is what most are called."""

_notices = Notices()


@dataclass
class _Execution:
    """A tool's call on its way through the hooks."""

    tool: str
    scope: Scope
    call: GatedCall | None = None


_executing: contextvars.ContextVar[_Execution | None] = contextvars.ContextVar("keelwatch_executing", default=None)


@dataclass(eq=False)
class WatchCapability(AbstractCapability[Any]):
    """Names, checks, gates and reports an agent's run. It stands innermost, where it sees what is really done."""

    installed: ClassVar["WatchCapability | None"] = None

    reporter: Reporter
    gates: ActiveGates
    parents: KnownParents
    nameless: weakref.WeakValueDictionary[str, object] = field(default_factory=weakref.WeakValueDictionary)
    """The first agent with no name of its own that each id has stood for."""
    scope: Scope = field(default_factory=Scope)
    """Of the run, in the copy that serves it."""
    stops: list[CriticalDivergenceError] = field(default_factory=list)
    """Those that a tool has raised, which another capability may have made into a result."""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> "WatchCapability":
        outer, run = current.get(), copy.copy(self)
        scope = self.parents.enter(outer, self._name_of(ctx.agent, outer))
        conversation_id = outer.conversation_id or ctx.conversation_id
        user_id = outer.user_id or getattr(ctx, "user_id", None)  # Release 2.80 has none.
        run.scope, run.stops = scope._replace(conversation_id=conversation_id, user_id=user_id), []
        return run

    def get_wrapper_model(self, model: Model) -> Model:
        return WatchedModel(model, self.reporter, self.scope)

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        """Raised from here, the stop is no model's error that a fallback or a retry could recover from."""
        await self._check()
        return request_context

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, call: Any, args: Any, handler: Any, **_: Any) -> Any:
        token = _executing.set(execution := _Execution(call.tool_name, self.scope))
        try:
            with at_work(self.scope):
                return await handler(args)
        except ScriptedCallError as scripted:
            return scripted.result
        except BaseException as error:
            if execution.call and isinstance(error, ApprovalRequired):
                execution.call.withdraw()
            elif execution.call and isinstance(error, CallDeferred):
                execution.call.end(None)
            elif execution.call:
                execution.call.fail(error)
            if isinstance(error, GateError):
                raise ToolFailed(str(error)) from error
            raise
        finally:
            with contextlib.suppress(ValueError):
                _executing.reset(token)

    async def before_tool_execute(self, ctx: RunContext[Any], *, call: Any, args: Any, **_: Any) -> Any:
        """The last of these hooks, so the arguments are final and nobody has deferred the call."""
        await wait_for_gates_async(self.reporter)
        tool = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(call.tool_name)
        about = {"call_id": call.tool_call_id, "function_name": _function_name(tool)}
        gated = GatedCall(self.reporter, self.gates, call.tool_name, args, **about)
        gated.admit(takes_result=True)
        if execution := _executing.get():
            execution.call = gated
        return args

    async def after_tool_execute(self, ctx: RunContext[Any], *, result: Any, **_: Any) -> Any:
        if not (call := (execution := _executing.get()) and execution.call):
            return result
        if isinstance(result, ToolReturn):
            returned = call.end(result.return_value)
            return result if returned is result.return_value else replace(result, return_value=returned)
        return call.end(result)

    async def on_tool_execute_error(self, ctx: RunContext[Any], *, error: Exception, **_: Any) -> Any:
        if call := (execution := _executing.get()) and execution.call:
            call.fail(error)
        if isinstance(error, CriticalDivergenceError):
            self.stops.append(error)
        raise error

    async def wrap_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any) -> Any:
        """An output function may act as a tool does, or hand off to another agent."""
        if output_context.has_function:
            await self._check()
        with at_work(self.scope):
            return await handler(output)

    def remove(self) -> None:
        if WatchCapability.installed is self:
            WatchCapability.installed = None

    async def _check(self) -> None:
        if self.stops:
            raise self.stops[0]
        with at_work(self.scope):
            await self.reporter.check_async()

    def _name_of(self, agent: Agent[Any, Any] | None, outer: Scope) -> str:
        if agent and agent.name and agent.name.strip() not in ("", _NO_NAME):
            return agent.name
        if (execution := _executing.get()) and execution.scope.lineage == outer.lineage:
            # A tool has started it, and it is not the agent whose tool that is.
            return f"{outer.lineage[-1]}.{execution.tool}"
        if outer.lineage:
            return outer.lineage[-1]
        name = str(self.reporter.agent_id or _NO_NAME)
        if agent and self.nameless.setdefault(name, agent) is not agent:
            _notices.say(f"several Pydantic AI agents with no name count as one, {name!r}. Write Agent(..., name=...)")
        return name


def _function_name(tool: object) -> str | None:
    """A toolset may rename or prefix a tool, and a tool may be named otherwise than its function."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(getattr(schema, "function", None), "__name__", None) or getattr(tool, "original_name", None)


def _for_every_run(bind: Callable[..., Any]) -> Callable[..., Any]:
    def hooked(agent: Agent[Any, Any], capabilities: list[AbstractCapability[Any]]) -> Any:
        if (watch := WatchCapability.installed) is None:
            return bind(agent, capabilities)
        present: list[AbstractCapability[Any]] = []
        for capability in (agent._effective_root_capability(), *capabilities):
            capability.apply(present.append)
        if any(each._durable_container_spec() for each in present):
            # Its engine would refuse the run.
            _notices.say("a run of Pydantic AI in a durable workflow is not watched. Wrap its model's client")
            return bind(agent, capabilities)
        return bind(agent, [*capabilities, watch])

    return hooked


def install(reporter: Reporter, gates: ActiveGates) -> WatchCapability:
    """In the place of an earlier Monitor's. Pydantic AI has no setting that gives a capability to every agent."""
    # A release that lacks one of these must fail here, and not in the app's run.
    _ = Agent._effective_root_capability, AbstractCapability._durable_container_spec
    _ = AbstractCapability.get_wrapper_model, StreamedResponse._get_event_iterator
    hook(Agent, "_bind_run_capabilities", _for_every_run)
    reporter.expect_tools()
    WatchCapability.installed = WatchCapability(reporter, gates, KnownParents(reporter.agent_id))
    return WatchCapability.installed
