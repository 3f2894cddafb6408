"""A LangChain tool's call between its start and its end, and what its outcome means."""

import sys
import weakref
from types import FrameType
from typing import Any, Protocol

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from keelwatch import limits
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.tool_run import ToolRun, signal_in
from keelwatch.records.parts import Json
from keelwatch.scope import reported_tools

_FRAMES_TO_THE_TOOL = 16


class StartedTool(Protocol):
    """A tool's call that a callback has let begin."""

    def end(self, result: Any) -> object: ...

    def fail(self, error: BaseException | None, result: object = None) -> None: ...

    def withdraw(self) -> None: ...


class ReportedTool:
    """A call that a quarantine stops and no gate sees. A `monitor.tool` on its function reports it in our place."""

    def __init__(self, reporter: Reporter, who: Json, name: str, arguments: object, call_id: object) -> None:
        self._run = ToolRun(reporter, who, name[: limits.NAME_CHARS], arguments)
        self._run.admit(reporter.check)
        self._run.trace(call_id)
        self._names, self._reported = {name, function_behind(name)}, set[str]()
        reported_tools.set(self._reported)

    def end(self, result: Any) -> None:
        self._finish("validated", result, None)

    def fail(self, error: BaseException | None, result: object = None) -> None:
        self._finish("failed", result, type(error).__name__ if error else None)

    def withdraw(self) -> None:
        self._run.withdraw()

    def _finish(self, status: str, result: object, error: str | None) -> None:
        if self._names.isdisjoint(self._reported):
            self._run.report(status, result, error=error)
        elif self._run.traced:
            self._run.traced.end(status)


_started: weakref.WeakKeyDictionary[object, Pending[StartedTool]] = weakref.WeakKeyDictionary()


def started_under(reporter: Reporter) -> Pending[StartedTool]:
    """By their run's id. A Monitor's callbacks share them, since a run may have several."""
    if (started := _started.get(reporter.tracer)) is None:
        started = _started.setdefault(reporter.tracer, Pending())
    return started


def function_behind(name: str) -> str:
    """The name of the function of the tool that is starting. A callback is told only the tool's own."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_FRAMES_TO_THE_TOOL):
        if frame is None:
            break
        if frame.f_code.co_name in ("run", "arun") and isinstance(tool := frame.f_locals.get("self"), BaseTool):
            is_async = frame.f_code.co_name == "arun"
            function = (is_async and getattr(tool, "coroutine", None)) or getattr(tool, "func", tool._run)
            return str(getattr(function, "__name__", name))
        frame = frame.f_back
    return name


def returned(tool: StartedTool, output: object) -> None:
    """Of LangGraph's Command, the result is its message to the model, and not all the state that it passes on."""
    commands = commands_in(output)
    if commands:
        updates = (command.update for command in commands)
        lists = (each for update in updates for each in (update.values() if isinstance(update, dict) else [update]))
        last = (each[-1] for each in lists if isinstance(each, list) and each)
        output = next(filter(_is_result, last), {"content": {"goto": targets_of(commands)}})
        output = output.get("content") if isinstance(output, dict) else output
    if isinstance(output, ToolMessage) and output.status == "error":
        tool.fail(None, output.content)
    else:
        tool.end(output.content if isinstance(output, ToolMessage) else output)


def _is_result(message: object) -> bool:
    return isinstance(message, ToolMessage) or (isinstance(message, dict) and message.get("role") == "tool")


def raised(tool: StartedTool, error: BaseException) -> None:
    signal = signal_in(error)
    if signal == "handoff":
        returned(tool, error.args[0])
    elif signal == "pause":
        tool.withdraw()
    else:
        tool.fail(error)


def commands_in(output: object) -> list[Any]:
    """LangGraph's Commands. An app that has only LangChain has none."""
    command = getattr(sys.modules.get("langgraph.types"), "Command", ())
    return [each for each in (output if isinstance(output, list | tuple) else [output]) if isinstance(each, command)]


def targets_of(commands: list[Any]) -> list[str]:
    """The nodes that they go to, by name or by a `Send`."""
    lists = (command.goto if isinstance(command.goto, list | tuple) else [command.goto] for command in commands)
    return [name for targets in lists for each in targets if isinstance(name := getattr(each, "node", each), str)]
