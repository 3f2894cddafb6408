"""Keelwatch tells you when an LLM agent stops being the agent you approved, and proves what happened."""

import importlib
from typing import TYPE_CHECKING, Any

from keelwatch.errors import (
    AxiomaticViolationError,
    BlockedCallError,
    CriticalDivergenceError,
    GateError,
    KeelwatchError,
    RejectedResultError,
    UnapprovedToolError,
)

if TYPE_CHECKING:
    from keelwatch.claims.certificate import certify
    from keelwatch.claims.conjecture.closed_forms import conjecture
    from keelwatch.claims.generators import collapse, same_generator
    from keelwatch.client.history import History
    from keelwatch.client.recall import Recall
    from keelwatch.gates.base import GateResult, ToolCall
    from keelwatch.kafka_security import KafkaSecurity
    from keelwatch.producers.monitor import Monitor
    from keelwatch.scope import carry, context
    from keelwatch.theseus.config import WrapperConfig
    from keelwatch.theseus.wrapper import TheseusWrapper

__all__ = [
    "AxiomaticViolationError",
    "BlockedCallError",
    "CriticalDivergenceError",
    "GateError",
    "GateResult",
    "History",
    "KafkaSecurity",
    "KeelwatchError",
    "Monitor",
    "Recall",
    "RejectedResultError",
    "TheseusWrapper",
    "ToolCall",
    "UnapprovedToolError",
    "WrapperConfig",
    "carry",
    "certify",
    "collapse",
    "conjecture",
    "context",
    "same_generator",
]

# Imported when first used, so that a command pays only for what it needs.
_HOMES = {
    "GateResult": "keelwatch.gates.base",
    "History": "keelwatch.client.history",
    "KafkaSecurity": "keelwatch.kafka_security",
    "Monitor": "keelwatch.producers.monitor",
    "Recall": "keelwatch.client.recall",
    "TheseusWrapper": "keelwatch.theseus.wrapper",
    "ToolCall": "keelwatch.gates.base",
    "WrapperConfig": "keelwatch.theseus.config",
    "carry": "keelwatch.scope",
    "certify": "keelwatch.claims.certificate",
    "collapse": "keelwatch.claims.generators",
    "conjecture": "keelwatch.claims.conjecture.closed_forms",
    "context": "keelwatch.scope",
    "same_generator": "keelwatch.claims.generators",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'keelwatch' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
