"""Puts gates around a tool function, and reports each call of it as an event."""

import asyncio
import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

from keelwatch import limits
from keelwatch.errors import ConfigError
from keelwatch.gates.base import Gate, ToolCall, tampering
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.gated_call import GatedCall, take_over, wait_for_gates, wait_for_gates_async
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.scripted_tools import ScriptedCallError
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.tool_run import ToolRun, described, signal_in
from keelwatch.producers.sdk.tracer import outside
from keelwatch.producers.sdk.waiting import is_on_a_loop
from keelwatch.scope import reported_tools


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
        gated = take_over(self._built_in, {self.name, getattr(self.function, "__name__", self.name)})
        gated = gated or GatedCall(self._reporter, self._built_in, self.name, arguments)
        wait_for_gates(self._reporter)
        for pause in () if is_on_a_loop() else self._pauses(args, kwargs):
            time.sleep(pause)
        return gated.run, gated.admit_as(self.name, arguments, self.pre, takes_result=True, needs_status=True)

    async def _get_ready(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        await wait_for_gates_async(self._reporter)
        for pause in self._pauses(args, kwargs) if is_on_a_loop() else ():
            await asyncio.sleep(pause)

    def _pauses(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterable[float]:
        if not ((tracer := self._reporter.tracer).has_late_replies and tracer.is_on):
            return ()
        return tracer.pauses(self._reporter.who(), self.name, snapshot(self._arguments(args, kwargs))[0])

    def _finish(self, run: ToolRun, call: ToolCall, result: Any) -> Any:
        return run.finish(call._replace(result=result), self.post)


@contextlib.contextmanager
def _running(run: ToolRun, items: list[Any] | None = None) -> Iterator[None]:
    """Reports what the tool raises, and a generator that is left early, with its `items` so far."""
    try:
        yield
    except GeneratorExit:
        run.report("validated", items)
        raise
    except BaseException as error:
        if (signal := signal_in(error)) == "pause":
            run.withdraw()
        run.report("validated" if signal else "failed", items, error=None if signal else described(error))
        raise
