"""One call of a tool, as `monitor.tool` and the frameworks' hooks report it."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from keelwatch.errors import BlockedCallError, CriticalDivergenceError, RejectedResultError
from keelwatch.gates.base import Gate, GateResult, Phase, ToolCall, tampering
from keelwatch.gates.running import run_gates
from keelwatch.producers.sdk.continuations import latest_response
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.scripted_tools import attempt_in_probe
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.traced_call import TracedCall

_IN_PROBE = GateResult("probe", False, "no tool runs while the agent answers a probe")


class ToolRun:
    """One call of a tool, from its admission to its event."""

    def __init__(self, reporter: Reporter, who: dict[str, Any], name: str, arguments: object) -> None:
        self._reporter, self._who, self.name, self._began = reporter, who, name, time.time()
        # Now, because the tool may change what it is given.
        self._arguments, self._size = snapshot(arguments)
        self._gates: list[dict[str, Any]] = []
        self._started: float | None = None
        self._seconds: float | None = None
        self._after = latest_response.get()
        self.traced: TracedCall | None = None
        self.is_over = False

    def trace(self, call_id: object = None) -> TracedCall | None:
        """Ties it to its conversation, if those are kept."""
        if (tracer := self._reporter.tracer).wants(self._who):
            with self._reporter.reading("a tool call's conversation"):
                self.traced = tracer.begin(self._who, self.name, self._arguments, call_id)
        return self.traced

    def admit(
        self,
        check: Callable[[], None],
        ask_gates: Callable[[], Sequence[GateResult]] = tuple,
        *,
        takes_result: bool = False,
    ) -> None:
        """Reports the call as blocked and raises, if `check` finds a quarantine, in a probe, or if a gate fails.

        `takes_result` says that the caller catches ScriptedCallError, and returns its result.
        """
        self._started = None
        try:
            check()
        except CriticalDivergenceError as error:
            self.add_gates([GateResult("quarantine", False, str(error))], "pre")
            self.report("blocked")
            raise
        if scripted := attempt_in_probe(self.name, self._arguments, takes_result=takes_result):
            self.add_gates([GateResult(scripted.gate, False, scripted.reason)], "pre")
            self.report("blocked", scripted.result)
            raise scripted
        if failed := self.add_gates([_IN_PROBE] if self._who["probe"] else ask_gates(), "pre"):
            self.report("blocked")
            raise BlockedCallError(self.name, failed.name, failed.message)
        self._started = time.perf_counter()

    def withdraw(self) -> None:
        """The framework puts the call off, and will make it anew. It is not reported."""
        self.is_over = True
        if self.traced:
            self.traced.end("blocked")

    def stop_clock(self) -> None:
        if self._started is not None and self._seconds is None:
            self._seconds = time.perf_counter() - self._started

    def add_gates(self, results: Sequence[GateResult], phase: Phase) -> GateResult | None:
        """Returns the one that failed, if any."""
        self._gates += [result._asdict() | {"phase": phase} for result in results]
        return results[-1] if results and not results[-1].passed else None

    def finish(self, call: ToolCall, post: Sequence[Gate] = ()) -> Any:
        """Reports the call's result and gives it, or an injected fault's. Raises if one of the gates rejects it."""
        self.stop_clock()
        fault = None
        if (tamper := tampering.get()) and (tampered := tamper(call)):
            call, fault = call._replace(result=tampered.result), tampered.fault
        failed = self.add_gates(run_gates(post, call, "post"), "post")
        self.report("failed" if failed else "validated", call.result, fault=fault)
        if failed:
            raise RejectedResultError(call.tool, failed.name, failed.message)
        return call.result

    def report(self, status: str, result: object = None, **more: object) -> None:
        """Only the first time, since a framework and a decorator may both see the call end."""
        if self.is_over:
            return
        self.is_over = True
        self.stop_clock()
        copy, size = snapshot(result)
        if self.traced:
            self.traced.end(status, more.get("error") if copy is None else copy, self._size + size)
        use = {"name": self.name, "arguments": self._arguments, "result": copy, "status": status}
        use |= {"gates": self._gates, "seconds": self._seconds, **more}
        fields, rest = self._who | {"tool_use": use, "step": None}, None
        if not self._who["conversation_id"]:
            rest = partial(
                self._reporter.continuations.added_to_run, self._who, self.name, self._arguments, self._after
            )
        self._reporter.put(Emitted(self._began, self._size + size + 1_000, fields, rest))


def described(error: BaseException) -> str:
    """An app's exception, as an event has it."""
    with contextlib.suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


def signal_in(error: BaseException) -> Literal["handoff", "pause"] | None:
    """What LangGraph means by an exception that is no failure. A paused call is made anew when its run is resumed."""
    kinds = {kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "langgraph.errors"}
    return "handoff" if "ParentCommand" in kinds else "pause" if "GraphBubbleUp" in kinds else None
