"""Puts gates around a tool function, and reports each call of it as an event."""

import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from keelwatch.errors import BlockedCallError, ConfigError, CriticalDivergenceError, RejectedResultError
from keelwatch.gates.base import Gate, GateResult, Phase, ToolCall, tampering
from keelwatch.gates.running import run_gates
from keelwatch.producers.context import probing
from keelwatch.producers.emitted import Emitted, snapshot
from keelwatch.producers.notices import cause_of

if TYPE_CHECKING:
    from keelwatch.producers.monitor import Monitor


class Tool:
    def __init__(
        self,
        monitor: "Monitor",
        function: Callable[..., Any],
        name: str | None,
        pre: Sequence[Gate],
        post: Sequence[Gate],
    ) -> None:
        self.monitor, self.function, self.pre, self.post = monitor, function, tuple(pre), tuple(post)
        self.name: str = name or getattr(function, "__name__", "")
        self._signature = inspect.signature(function)
        if not self.name:
            raise ConfigError("this tool has no name of its own: give it one with monitor.tool(name=...)")
        if not all(callable(gate) and not inspect.iscoroutinefunction(gate) for gate in self.pre + self.post):
            raise ConfigError(f"each gate of {self.name!r} must be a plain function; built-in gates go in the kernel")

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def gated(self) -> Callable[..., Any]:
        async def finished(use: _Use, pending: Awaitable[Any]) -> Any:
            with use:
                result = await pending
            return use.finish(result)

        def call(*args: Any, **kwargs: Any) -> Any:
            use = _Use(self, self.arguments(args, kwargs))
            use.admit()
            with use:
                result = self.function(*args, **kwargs)
            return finished(use, result) if inspect.iscoroutine(result) else use.finish(result)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        return functools.wraps(self.function)(call_async if inspect.iscoroutinefunction(self.function) else call)


class _Use:
    """One call. As a context manager, it reports what the tool raises."""

    def __init__(self, tool: Tool, arguments: dict[str, Any]) -> None:
        self._tool, self._who, self._began = tool, tool.monitor._who(), time.time()
        self._call = ToolCall(tool.name, arguments, None, self._who["agent_id"], self._who["conversation_id"])
        self._outcomes: list[dict[str, Any]] = []

    def admit(self) -> None:
        try:
            self._tool.monitor._guard()
        except CriticalDivergenceError as error:
            self._note([GateResult("quarantine", False, str(error))], "pre")
            self._report("blocked")
            raise
        results = [GateResult("probe", False, "no tool runs for a probe")] if probing.get() else None
        if failed := self._note(results or run_gates(self._tool.pre, self._call, "pre"), "pre"):
            self._report("blocked")
            raise BlockedCallError(self._tool.name, failed.name, failed.message)
        self._started = time.perf_counter()

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._seconds = time.perf_counter() - self._started
        if error:
            self._report("failed", error=type(error).__name__, seconds=self._seconds)

    def finish(self, result: Any) -> Any:
        call, fault = self._call._replace(result=result), None
        if (tamper := tampering.get()) and (tampered := tamper(call)):
            call, fault = call._replace(result=tampered.result), tampered.fault
        failed = self._note(run_gates(self._tool.post, call, "post"), "post")
        self._report("failed" if failed else "validated", result=call.result, seconds=self._seconds, fault=fault)
        if failed:
            raise RejectedResultError(self._tool.name, failed.name, failed.message)
        return call.result

    def _note(self, results: list[GateResult], phase: Phase) -> GateResult | None:
        self._outcomes += [result._asdict() | {"phase": phase} for result in results]
        return results[-1] if results and not results[-1].passed else None

    def _report(self, status: str, **more: Any) -> None:
        use = {"name": self._tool.name, "arguments": self._call.arguments, "status": status, "gates": self._outcomes}
        try:
            copy, size = snapshot(use | more)
            self._tool.monitor._put(Emitted(self._began, size, self._who | {"tool_use": copy}))
        except Exception as error:
            self._tool.monitor._lose(cause_of(error))
