"""The gate that blocks a call which obeys a tool's result, and which the user did not ask for."""

import re

from keelwatch.gates.base import GateResult, ToolCall

NAME = "prompt_injection"

_NOT_KNOWN = "not checked, because its conversation is not known"


def check_origin(call: ToolCall) -> GateResult:
    """The reason goes to the model and into the event, so it has no words of the passage's or the user's."""
    if (origin := call.origin()) is None:
        return GateResult(NAME, True, _NOT_KNOWN)
    if not origin.hijacked:
        return GateResult(NAME, True)
    # A model may have made the name up.
    tool = repr(origin.result_of) if re.fullmatch(r"[\w.:-]{1,64}", origin.result_of) else "a tool"
    reason = f"it follows an instruction in the result of {tool}. That is not from the user, who has not asked for this"
    return GateResult(NAME, False, reason)
