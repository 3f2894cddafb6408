"""Puts each event's model call to its release's health tests."""

from typing import Any

from keelwatch.divergence.health.calls import ModelCall


def score_fields(call: ModelCall) -> dict[str, Any]:
    """What a score says of its model call."""
    faults = tuple(fault for fault, found in call.checks.items() if found) if call.checks else None
    tokens = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
    return {"faults": faults, "seconds": call.seconds, **tokens}
