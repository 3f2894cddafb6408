"""Passes one tool call through the kernel's gates, for `monitor.tool` and for the frameworks' hooks."""

import contextvars
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keelwatch import limits
from keelwatch.gates.base import Gate, GateResult, ToolCall
from keelwatch.gates.builtin import BuiltIn
from keelwatch.gates.running import run_gates
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.notices import safe_message
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.status import KnownStatus, check_lineage
from keelwatch.producers.sdk.tool_run import ToolRun, described
from keelwatch.producers.sdk.waiting import STATUS_TIMEOUT
from keelwatch.scope import current

GATES_TIMEOUT = 5.0
"""How long an agent's first call waits for its status while its gates are not known."""

_UNKNOWN = "the agent's gates are not known, because the server has never given its status"
_NO_STATUS = GateResult("status", False, f"{_UNKNOWN}. Check the server and the agent_id, or give the Monitor a kernel")
_NOT_CHECKED = GateResult("status", True, f"not checked: {_UNKNOWN}")

_admitted: contextvars.ContextVar["weakref.ref[GatedCall] | None"] = contextvars.ContextVar(
    "keelwatch_admitted", default=None
)
"""The call that a framework is about to make. Frameworks copy the context, and the copies share the call."""


class GatedCall:
    """One call of a tool by the agent at work, which is gated and reported once.

    A framework's hook calls `admit`, in the context that the tool will run in or be copied from, and later `end`,
    `fail` or `withdraw`. A `monitor.tool` on the tool's function takes the call over, and adds its own gates.
    """

    def __init__(
        self,
        reporter: Reporter,
        built_in: ActiveGates,
        name: str,
        arguments: object,
        *,
        call_id: object = None,
        function_name: str | None = None,
        who: dict[str, Any] | None = None,
    ) -> None:
        """`call_id` is the model's, and `function_name` that of the function behind a tool with another name."""
        self._reporter, self._built_in, self._call_id = reporter, built_in, call_id
        self._who = who or reporter.who()
        self._names = {name, function_name or name}
        self.run = ToolRun(reporter, self._who, name[: limits.NAME_CHARS], arguments)
        # Gates find their input by name, and some tools take a bare text.
        self._call = self._as_call(name, arguments if isinstance(arguments, Mapping) else {"input": arguments})
        self._asked: list[BuiltIn] = []
        self._is_begun = self._is_taken = False

    def admit(self, *, takes_result: bool = False) -> None:
        """Reports the call as blocked, and raises CriticalDivergenceError or BlockedCallError, unless it may run.

        On an event loop, await `wait_for_gates_async` first. `takes_result` says that the caller catches
        ScriptedCallError and returns its result. An app that only added a framework's hooks has not asked for gates, so
        a server that has never answered blocks nothing.
        """
        wait_for_gates(self._reporter)
        self.admit_as(self._call.tool, self._call.arguments, (), takes_result=takes_result, needs_status=False)
        _admitted.set(weakref.ref(self))

    def admit_as(
        self, name: str, arguments: Mapping[str, Any], own: Sequence[Gate], *, takes_result: bool, needs_status: bool
    ) -> ToolCall:
        """For a function with gates of its own. No gate of the kernel's is asked a second time."""
        if not self._is_begun and (traced := self.run.trace(self._call_id)):
            traced.take()
        self._is_begun = True
        call, lineage = self._as_call(name, arguments), self._reporter.lineage(uses_tools=True)
        self.run.admit(
            lambda: check_lineage(lineage),
            lambda: self._ask_gates(call, lineage, own, needs_status),
            takes_result=takes_result,
        )
        return call

    def end(self, result: Any) -> Any:
        """Gives the result, or what an injected fault puts in its place."""
        return result if self.run.is_over else self.run.finish(self._call._replace(result=result))

    def fail(self, error: BaseException | None, result: object = None) -> None:
        self.run.report("failed", result, error=error and described(error))

    def withdraw(self) -> None:
        """The framework puts the call off, and will make it anew. It is not reported."""
        self.run.withdraw()

    def take(self, built_in: ActiveGates, names: Collection[str]) -> bool:
        """True once, for the same Monitor's function of one of these names."""
        if self._is_taken or self.run.is_over or built_in is not self._built_in or self._names.isdisjoint(names):
            return False
        self._is_taken = True
        return True

    def _as_call(self, name: str, arguments: Mapping[str, Any]) -> ToolCall:
        call = ToolCall(name, arguments, None, self._who["agent_id"], self._who["conversation_id"])
        return (
            call._replace(origin=traced.origin) if (traced := self.run.traced) and self._reporter.tracer.is_on else call
        )

    def _ask_gates(
        self, call: ToolCall, lineage: list[KnownStatus], own: Sequence[Gate], needs_status: bool
    ) -> list[GateResult]:
        is_known = all(agent.gates is not None for agent in lineage) and (lineage or not self._reporter.has_status)
        is_known = is_known or self._built_in.has_kernel
        if needs_status and not is_known:
            return [_NO_STATUS]
        try:
            outermost = next(iter(current.get().lineage), self._reporter.agent_id)
            built_in = [gate for gate in self._built_in.gates(lineage, outermost, call.tool) if gate not in self._asked]
        except Exception as error:
            return [GateResult("kernel", False, f"its gates cannot be made: {safe_message(error)}")]
        self._asked += built_in
        first, last = ([gate for gate in built_in if gate.counts_calls is counts] for counts in (False, True))
        return [_NOT_CHECKED] * (not is_known) + run_gates([*first, *own, *last], call, "pre")


def take_over(built_in: ActiveGates, names: Collection[str]) -> GatedCall | None:
    """The call that a framework has admitted, if it is of the function with these names."""
    call = reference() if (reference := _admitted.get()) else None
    return call if call and call.take(built_in, names) else None


def wait_for_gates(reporter: Reporter) -> None:
    reporter.wait(lineage := reporter.lineage(uses_tools=True), _longest_wait(lineage))


async def wait_for_gates_async(reporter: Reporter) -> None:
    await reporter.wait_async(lineage := reporter.lineage(uses_tools=True), _longest_wait(lineage))


def _longest_wait(lineage: list[KnownStatus]) -> float:
    return GATES_TIMEOUT if any(agent.gates is None for agent in lineage) else STATUS_TIMEOUT
