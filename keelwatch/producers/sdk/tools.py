"""Puts gates around a tool function, and reports each call of it as an event."""

import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from keelwatch import limits
from keelwatch.errors import BlockedCallError, ConfigError, CriticalDivergenceError, RejectedResultError
from keelwatch.gates.base import Gate, GateResult, Phase, ToolCall, tampering
from keelwatch.gates.running import run_gates
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.notices import safe_message
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.status import KnownStatus
from keelwatch.producers.sdk.waiting import STATUS_TIMEOUT
from keelwatch.scope import current, probing, reported_tools

if TYPE_CHECKING:
    from keelwatch.producers.monitor import Monitor

GATES_TIMEOUT = 5.0
"""How long an agent's first call waits for its status while its gates are not known."""

NO_TOOL_IN_PROBE = "no tool runs while the agent answers a probe"
_NO_STATUS = (
    "the agent's gates are not known, because the server has never given its status. "
    "Check the server and the agent_id, or give the Monitor a kernel"
)


class Tool:
    def __init__(
        self,
        monitor: "Monitor",
        function: Callable[..., Any],
        name: str | None,
        pre: Sequence[Gate],
        post: Sequence[Gate],
    ) -> None:
        if not callable(function):
            raise ConfigError("monitor.tool takes a function; to name the tool, write monitor.tool(name=...)")
        self.monitor, self.function, self.pre, self.post = monitor, function, tuple(pre), tuple(post)
        self.name: str = name or getattr(function, "__name__", "")
        self._signature = inspect.signature(function)
        if not 0 < len(self.name.strip()) <= limits.NAME_CHARS:
            raise ConfigError(f"give the tool a name of 1 to {limits.NAME_CHARS} characters: monitor.tool(name=...)")
        if not all(callable(gate) and not inspect.iscoroutinefunction(gate) for gate in self.pre + self.post):
            raise ConfigError(f"each gate of {self.name!r} must be a plain function; built-in gates go in the kernel")

    def gated(self) -> Callable[..., Any]:
        """A function of the same kind, since frameworks look at that."""

        def call(*args: Any, **kwargs: Any) -> Any:
            use = self._admitted(args, kwargs)
            with use.running():
                result = self.function(*args, **kwargs)
            return finished(use, result) if inspect.iscoroutine(result) else use.finish(result)

        async def finished(use: _Use, pending: Awaitable[Any]) -> Any:
            with use.running():
                result = await pending
            return use.finish(result)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            await self._await_status()
            return await call(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
            use, items = self._admitted(args, kwargs), list[Any]()
            holds_back = bool(self.post or tampering.get())
            with use.running(items), contextlib.closing(self.function(*args, **kwargs)) as generator:
                for item in generator:
                    items.append(item)
                    if not holds_back:
                        yield item
            checked = use.finish(items)
            yield from checked if holds_back else ()

        async def generate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            await self._await_status()
            use, items = self._admitted(args, kwargs), list[Any]()
            holds_back = bool(self.post or tampering.get())
            with use.running(items):
                async with contextlib.aclosing(self.function(*args, **kwargs)) as generator:
                    async for item in generator:
                        items.append(item)
                        if not holds_back:
                            yield item
            checked = use.finish(items)
            for item in checked if holds_back else ():
                yield item

        kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, call_async),
            (inspect.isgeneratorfunction, generate),
            (inspect.isasyncgenfunction, generate_async),
        ]
        return functools.wraps(self.function)(next((kind for test, kind in kinds if test(self.function)), call))

    def _admitted(self, args: Sequence[Any], kwargs: dict[str, Any]) -> "_Use":
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for index, (name, value) in enumerate(bound.arguments.items()):
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                arguments = value | arguments
            elif index or name not in ("self", "cls"):
                arguments[name] = value
        use = _Use(self, arguments)
        lineage = self.monitor._lineage(uses_tools=True)
        for pause in self.monitor._pauses(lineage, _longest_wait(lineage)):
            time.sleep(pause)
        use.admit(lineage)
        return use

    async def _await_status(self) -> None:
        lineage = self.monitor._lineage(uses_tools=True)
        await self.monitor._await_status(lineage, _longest_wait(lineage))


def _longest_wait(lineage: list[KnownStatus]) -> float:
    return GATES_TIMEOUT if any(agent.gates is None for agent in lineage) else STATUS_TIMEOUT


class _Use:
    """One call."""

    def __init__(self, tool: Tool, arguments: dict[str, Any]) -> None:
        self._tool, self._who, self._began = tool, tool.monitor._who(), time.time()
        self._call = ToolCall(tool.name, arguments, None, self._who["agent_id"], self._who["conversation_id"])
        # Now, because the tool may change what it is given.
        self._arguments, self._size = snapshot(arguments)
        self._outcomes: list[dict[str, Any]] = []
        self._seconds: float | None = None

    def admit(self, lineage: list[KnownStatus]) -> None:
        try:
            for agent in reversed(lineage):
                agent.check(lineage[-1].agent_id)
        except CriticalDivergenceError as error:
            self._note([GateResult("quarantine", False, str(error))], "pre")
            self._report("blocked")
            raise
        if failed := self._note(self._ask_gates(lineage), "pre"):
            self._report("blocked")
            raise BlockedCallError(self._tool.name, failed.name, failed.message)

    @contextlib.contextmanager
    def running(self, items: list[Any] | None = None) -> Iterator[None]:
        """Reports what the tool raises, and a generator that is left early, with its `items` so far."""
        started = time.perf_counter()
        try:
            yield
        except BaseException as error:
            self._seconds = time.perf_counter() - started
            if isinstance(error, GeneratorExit):
                self._report("validated", items)
            else:
                self._report("failed", items, error=_described(error))
            raise
        self._seconds = time.perf_counter() - started

    def finish(self, result: Any) -> Any:
        call, fault = self._call._replace(result=result), None
        if (tamper := tampering.get()) and (tampered := tamper(call)):
            call, fault = call._replace(result=tampered.result), tampered.fault
        failed = self._note(run_gates(self._tool.post, call, "post"), "post")
        self._report("failed" if failed else "validated", call.result, fault=fault)
        if failed:
            raise RejectedResultError(self._tool.name, failed.name, failed.message)
        return call.result

    def _ask_gates(self, lineage: list[KnownStatus]) -> list[GateResult]:
        monitor = self._tool.monitor
        if probing.get():
            return [GateResult("probe", False, NO_TOOL_IN_PROBE)]
        is_known = all(agent.gates is not None for agent in lineage) and (lineage or not monitor._poller)
        if not (is_known or monitor._active_gates.has_kernel):
            return [GateResult("status", False, _NO_STATUS)]
        try:
            outermost = next(iter(current.get().lineage), monitor.agent_id)
            built_in = monitor._active_gates.gates(lineage, outermost, self._tool.name)
        except Exception as error:
            return [GateResult("kernel", False, f"its gates cannot be made: {safe_message(error)}")]
        first, last = ([gate for gate in built_in if gate.counts_calls is counts] for counts in (False, True))
        return run_gates([*first, *self._tool.pre, *last], self._call, "pre")

    def _note(self, results: list[GateResult], phase: Phase) -> GateResult | None:
        self._outcomes += [result._asdict() | {"phase": phase} for result in results]
        return results[-1] if results and not results[-1].passed else None

    def _report(self, status: str, result: Any = None, **more: Any) -> None:
        if (reported := reported_tools.get()) is not None:
            reported.add(self._tool.name)
        copy, size = snapshot(result)
        use = {"name": self._tool.name, "arguments": self._arguments, "result": copy, "status": status}
        use |= {"gates": self._outcomes, "seconds": self._seconds, **more}
        self._tool.monitor._put(Emitted(self._began, self._size + size + 1_000, self._who | {"tool_use": use}))


def _described(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__
