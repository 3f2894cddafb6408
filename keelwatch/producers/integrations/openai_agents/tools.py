"""Gates and reports the tools that the Agents SDK runs in the app's process.

The SDK's hooks cannot answer in a tool's place, and it makes a tool's exception into a message before any hook sees it.
So the functions through which it runs tools are hooked in place. Outside a watched run they do what they did.
"""

import contextlib
import contextvars
import copy
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import agents.tool
from agents import AgentsException, LocalShellTool
from agents.mcp.util import MCPUtil
from agents.run_internal import tool_actions, tool_execution

from keelwatch.errors import CriticalDivergenceError, GateError, UnapprovedToolError
from keelwatch.identity.probe_play import as_text
from keelwatch.producers.integrations.openai_agents.run import WatchedRun, running
from keelwatch.producers.integrations.patching import hook
from keelwatch.producers.sdk.gated_call import GatedCall, wait_for_gates_async
from keelwatch.producers.sdk.scripted_tools import ScriptedCallError
from keelwatch.scope import at_work


class _RunStoppedError(CriticalDivergenceError, AgentsException):
    """The SDK wraps a tool's exception in a UserError, unless it is one of its own."""


class _RunRefusedError(UnapprovedToolError, AgentsException):
    pass


@dataclass
class _Invocation:
    """A call of a function tool."""

    error: BaseException | None = None
    """What it raised, if the SDK has made a message of that."""
    is_error: bool = False
    """An MCP server has marked its result so."""


_invoking: contextvars.ContextVar[_Invocation | None] = contextvars.ContextVar("keelwatch_invoking", default=None)


async def _admitted(run: WatchedRun, name: str, arguments: object, **about: Any) -> GatedCall:
    await wait_for_gates_async(run.reporter)
    call = GatedCall(run.reporter, run.watch.gates, name, arguments, **about)
    call.admit(takes_result=True)
    return call


def _function_tools(invoke: Callable[..., Any]) -> Callable[..., Any]:
    answer = partial(agents.tool._FunctionToolInvocationResult, is_sdk_generated_error=True)

    async def gated(run: WatchedRun, given: dict[str, Any]) -> Any:
        tool, arguments = given["function_tool"], given["arguments"]
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments or "{}")
        function_name = getattr(getattr(tool, "__wrapped__", None), "__name__", None)
        call_id = given["context"].tool_call_id
        call = await _admitted(run, tool.name, arguments, call_id=call_id, function_name=function_name)
        _invoking.set(invocation := _Invocation())
        try:
            result = await invoke(**given)
        except BaseException as error:
            call.fail(error)
            raise
        if invocation.error or result.is_sdk_generated_error:
            call.fail(invocation.error or TimeoutError(), result.output)
            return result
        if invocation.is_error:
            call.fail(None, result.output)
            return result
        return type(result)(call.end(result.output))

    async def hooked(**given: Any) -> Any:
        if not (run := running.get()):
            return await invoke(**given)
        try:
            with at_work(run.turn_to(given["context"].agent)):
                return await gated(run, given)
        except ScriptedCallError as scripted:
            return answer(as_text(scripted.result))
        except GateError as error:
            return answer(str(error))
        except CriticalDivergenceError as error:
            kind = _RunRefusedError if isinstance(error, UnapprovedToolError) else _RunStoppedError
            raise kind(*error.args) from None

    return hooked


def _failures(describe: Callable[..., Any]) -> Callable[..., Any]:
    async def hooked(**given: Any) -> Any:
        if invocation := running.get() and _invoking.get():
            invocation.error = given["error"]
            if isinstance(invocation.error, CriticalDivergenceError | GateError):
                # With no message for it, the SDK lets it through.
                return None
        return await describe(**given)

    return hooked


def _mcp_results(extract: Callable[..., Any]) -> Callable[..., Any]:
    async def hooked(kind: type, **given: Any) -> Any:
        if invocation := running.get() and _invoking.get():
            # Its name in versions 2 and 1 of the package mcp.
            invocation.is_error = any(getattr(given.get("result"), name, False) for name in ("is_error", "isError"))
        return await extract(kind, **given)

    return hooked


def _gating(
    run: WatchedRun, name: str, function: Callable[..., Any], read: Callable[..., object]
) -> Callable[..., Any]:
    """A tool's own function, of whose arguments `read` makes those that the gates see."""

    async def gated(*args: Any) -> Any:
        call = None
        try:
            with at_work(run.scope):
                call = await _admitted(run, name, read(*args), function_name=getattr(function, "__name__", None))
                result = function(*args)
                return call.end(await result if inspect.isawaitable(result) else result)
        except BaseException as error:
            if call:
                call.fail(error)
            elif isinstance(error, ScriptedCallError):
                return as_text(error.result)
            if isinstance(error, CriticalDivergenceError):
                run.stop = error
            raise

    return gated


async def _told_if_blocked(gated: Callable[..., Any], request: object) -> Any:
    """The SDK makes the other tools' exceptions into messages by itself."""
    try:
        return await gated(request)
    except GateError as error:
        return str(error)


def _command(request: Any) -> object:
    action = request.data.action
    if hasattr(action, "commands"):
        return {"commands": action.commands}
    return {"command": action.command, "cwd": action.working_directory or "."}


def _edit(operation: Any) -> object:
    edit = {"type": operation.type, "path": operation.path, "diff": operation.diff, "target": operation.move_to}
    return {name: value for name, value in edit.items() if value is not None}


def _gated_copy(run: WatchedRun, tool: Any) -> Any:
    """The app's own tool may be in use by other runs, and the SDK checks that it stays as it was approved."""
    tool, gating = copy.copy(tool), partial(_gating, run, tool.name)
    if editor := getattr(tool, "editor", None):
        methods = ("create_file", "update_file", "delete_file")
        tool.editor = SimpleNamespace(
            **{name: gating(lambda edit, name=name: getattr(editor, name)(edit), _edit) for name in methods}
        )
    elif isinstance(tool, LocalShellTool):
        tool.executor = partial(_told_if_blocked, gating(tool.executor, _command))
    elif executor := getattr(tool, "executor", None):
        tool.executor = gating(executor, _command)
    elif invoke := getattr(tool, "on_invoke_tool", None):
        tool.on_invoke_tool = gating(invoke, lambda _, text: {"input": text})
    return tool


def _built_in_tools(field: str, execute: Callable[..., Any]) -> Callable[..., Any]:
    async def hooked(kind: type, **given: Any) -> Any:
        if not (run := running.get()):
            return await execute(kind, **given)
        run.turn_to(given["agent"])
        call = given["call"] = copy.copy(given["call"])
        setattr(call, field, _gated_copy(run, getattr(call, field)))
        item = await execute(kind, **given)
        if run.stop:
            raise run.stop
        return item

    return hooked


def _computer(act: Callable[..., Any]) -> Callable[..., Any]:
    """Its result must be a screenshot, so a gate's refusal ends the run."""

    async def hooked(kind: type, computer: Any, tool_call: Any) -> Any:
        if not (run := running.get()):
            return await act(kind, computer, tool_call)
        with at_work(run.scope):
            await wait_for_gates_async(run.reporter)
            actions = tool_call.model_dump(include={"action", "actions"}, exclude_none=True, warnings=False)
            call = GatedCall(run.reporter, run.watch.gates, "computer", actions)
            call.admit()
            try:
                screenshot = await act(kind, computer, tool_call)
            except BaseException as error:
                call.fail(error)
                raise
            call.end(None)
            return screenshot

    return hooked


def hook_all() -> None:
    """Raises AttributeError if this release of the SDK runs its tools in another way."""
    hook(tool_execution, "_invoke_function_tool_with_metadata", _function_tools)
    hook(agents.tool, "maybe_invoke_function_tool_failure_error_function", _failures)
    hook(MCPUtil, "_extract_custom_data", _mcp_results)
    hook(tool_actions.ComputerAction, "_execute_action_and_capture", _computer)
    for action, field in (
        (tool_actions.ShellAction, "shell_tool"),
        (tool_actions.LocalShellAction, "local_shell_tool"),
        (tool_actions.ApplyPatchAction, "apply_patch_tool"),
        (tool_actions.CustomToolAction, "custom_tool"),
    ):
        hook(action, "execute", partial(_built_in_tools, field))
