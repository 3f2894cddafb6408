"""Runs gates so that a fault in one never lets a call through."""

from collections.abc import Iterable

from keelwatch.errors import KeelwatchError
from keelwatch.gates.base import Gate, GateResult, Phase, ToolCall


def run_gates(gates: Iterable[Gate], call: ToolCall, phase: Phase) -> list[GateResult]:
    """What each gate said, up to the first that failed."""
    results = []
    for gate in gates:
        results.append(result := _ask(gate, call, phase))
        if not result.passed:
            break
    return results


def _ask(gate: Gate, call: ToolCall, phase: Phase) -> GateResult:
    try:
        result: object = gate(call, phase)
    except KeelwatchError as error:
        return GateResult(_name_of(gate), False, str(error))
    except Exception as error:
        # Another's message may quote the call.
        return GateResult(_name_of(gate), False, f"the gate raised {type(error).__name__}")
    if not isinstance(result, GateResult):
        return GateResult(_name_of(gate), False, f"the gate returned a {type(result).__name__}, not a GateResult")
    if result.passed not in (True, False):
        return GateResult(_name_of(gate), False, "the gate's `passed` is neither True nor False")
    return GateResult(str(result.name).strip()[:200] or _name_of(gate), bool(result.passed), str(result.message or ""))


def _name_of(gate: Gate) -> str:
    return str(getattr(gate, "__name__", type(gate).__name__))
