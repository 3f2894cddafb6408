"""Puts gates around a tool function, and reports each call of it as an event."""

import asyncio
import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

from keelwatch import limits
from keelwatch.errors import ConfigError, RejectedResultError
from keelwatch.gates.base import Gate, GateResult, ToolCall, tampering
from keelwatch.gates.running import run_gates
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.notices import safe_message
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.scripted_tools import ScriptedCallError
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.status import KnownStatus, check_lineage
from keelwatch.producers.sdk.tool_run import ToolRun
from keelwatch.producers.sdk.tracer import outside
from keelwatch.producers.sdk.waiting import STATUS_TIMEOUT, is_on_a_loop
from keelwatch.scope import current, reported_tools

GATES_TIMEOUT = 5.0
"""How long an agent's first call waits for its status while its gates are not known."""

_NO_STATUS = (
    "the agent's gates are not known, because the server has never given its status. "
    "Check the server and the agent_id, or give the Monitor a kernel"
)


class Tool:
    """A function that `monitor.tool` decorates, with its gates."""

    def __init__(
        self,
        reporter: Reporter,
        built_in: ActiveGates,
        function: Callable[..., Any],
        name: str | None,
        pre: Sequence[Gate],
        post: Sequence[Gate],
    ) -> None:
        if not callable(function):
            raise ConfigError("monitor.tool takes a function; to name the tool, write monitor.tool(name=...)")
        self._reporter, self._built_in = reporter, built_in
        self.function, self.pre, self.post = function, tuple(pre), tuple(post)
        self.name: str = name or getattr(function, "__name__", "")
        self._signature = inspect.signature(function)
        reporter.expect_tools()
        if not 0 < len(self.name.strip()) <= limits.NAME_CHARS:
            raise ConfigError(f"give the tool a name of 1 to {limits.NAME_CHARS} characters: monitor.tool(name=...)")
        if not all(callable(gate) and not inspect.iscoroutinefunction(gate) for gate in self.pre + self.post):
            raise ConfigError(f"each gate of {self.name!r} must be a plain function; built-in gates go in the kernel")

    def gated(self) -> Callable[..., Any]:
        """A function of the same kind, since frameworks look at that."""

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                run, asked = self._admit(args, kwargs)
            except ScriptedCallError as scripted:
                return scripted.returned_by(self.function)
            with _running(run):
                result = self.function(*args, **kwargs)
            return finished(run, asked, result) if inspect.iscoroutine(result) else self._finish(run, asked, result)

        async def finished(run: ToolRun, asked: ToolCall, pending: Awaitable[Any]) -> Any:
            with _running(run):
                result = await pending
            return self._finish(run, asked, result)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            await self._get_ready(args, kwargs)
            return await call(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
            try:
                (run, asked), items = self._admit(args, kwargs), list[Any]()
            except ScriptedCallError as scripted:
                yield from scripted.items
                return
            holds_back = bool(self.post or tampering.get())
            with _running(run, items), contextlib.closing(self.function(*args, **kwargs)) as generator:
                for item in generator:
                    items.append(item)
                    if not holds_back:
                        with outside(run.traced):
                            yield item
            checked = self._finish(run, asked, items)
            yield from checked if holds_back else ()

        async def generate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            await self._get_ready(args, kwargs)
            try:
                (run, asked), items = self._admit(args, kwargs), list[Any]()
            except ScriptedCallError as scripted:
                for item in scripted.items:
                    yield item
                return
            holds_back = bool(self.post or tampering.get())
            with _running(run, items):
                async with contextlib.aclosing(self.function(*args, **kwargs)) as generator:
                    async for item in generator:
                        items.append(item)
                        if not holds_back:
                            with outside(run.traced):
                                yield item
            checked = self._finish(run, asked, items)
            for item in checked if holds_back else ():
                yield item

        kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, call_async),
            (inspect.isgeneratorfunction, generate),
            (inspect.isasyncgenfunction, generate_async),
        ]
        return functools.wraps(self.function)(next((kind for test, kind in kinds if test(self.function)), call))

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for index, (name, value) in enumerate(bound.arguments.items()):
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                arguments = value | arguments
            elif index or name not in ("self", "cls"):
                arguments[name] = value
        return arguments

    def _admit(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ToolRun, ToolCall]:
        arguments = self._arguments(args, kwargs)
        if (reported := reported_tools.get()) is not None:
            reported.add(self.name)
        run = ToolRun(self._reporter, who := self._reporter.who(), self.name, arguments)
        call = ToolCall(self.name, arguments, None, who["agent_id"], who["conversation_id"])
        self._reporter.wait(lineage := self._reporter.lineage(uses_tools=True), _longest_wait(lineage))
        for pause in () if is_on_a_loop() else self._pauses(args, kwargs):
            time.sleep(pause)
        if traced := run.trace():
            traced.take()
            call = call._replace(origin=traced.origin) if self._reporter.tracer.is_on else call
        run.admit(lambda: check_lineage(lineage), lambda: self._ask_gates(call, lineage), takes_result=True)
        return run, call

    async def _get_ready(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        await self._reporter.wait_async(lineage := self._reporter.lineage(uses_tools=True), _longest_wait(lineage))
        for pause in self._pauses(args, kwargs) if is_on_a_loop() else ():
            await asyncio.sleep(pause)

    def _pauses(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterable[float]:
        if not ((tracer := self._reporter.tracer).has_late_replies and tracer.is_on):
            return ()
        return tracer.pauses(self._reporter.who(), self.name, snapshot(self._arguments(args, kwargs))[0])

    def _ask_gates(self, call: ToolCall, lineage: list[KnownStatus]) -> list[GateResult]:
        is_known = all(agent.gates is not None for agent in lineage) and (lineage or not self._reporter.has_status)
        if not (is_known or self._built_in.has_kernel):
            return [GateResult("status", False, _NO_STATUS)]
        try:
            outermost = next(iter(current.get().lineage), self._reporter.agent_id)
            built_in = self._built_in.gates(lineage, outermost, self.name)
        except Exception as error:
            return [GateResult("kernel", False, f"its gates cannot be made: {safe_message(error)}")]
        first, last = ([gate for gate in built_in if gate.counts_calls is counts] for counts in (False, True))
        return run_gates([*first, *self.pre, *last], call, "pre")

    def _finish(self, run: ToolRun, call: ToolCall, result: Any) -> Any:
        run.stop_clock()
        call, fault = call._replace(result=result), None
        if (tamper := tampering.get()) and (tampered := tamper(call)):
            call, fault = call._replace(result=tampered.result), tampered.fault
        failed = run.add_gates(run_gates(self.post, call, "post"), "post")
        run.report("failed" if failed else "validated", call.result, fault=fault)
        if failed:
            raise RejectedResultError(self.name, failed.name, failed.message)
        return call.result


def _longest_wait(lineage: list[KnownStatus]) -> float:
    return GATES_TIMEOUT if any(agent.gates is None for agent in lineage) else STATUS_TIMEOUT


@contextlib.contextmanager
def _running(run: ToolRun, items: list[Any] | None = None) -> Iterator[None]:
    """Reports what the tool raises, and a generator that is left early, with its `items` so far."""
    try:
        yield
    except GeneratorExit:
        run.report("validated", items)
        raise
    except BaseException as error:
        run.report("failed", items, error=described(error))
        raise


def described(error: BaseException) -> str:
    """An app's exception, as an event has it."""
    with contextlib.suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__
