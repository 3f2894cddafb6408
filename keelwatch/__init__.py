"""Keelwatch tells you when an LLM agent stops being the agent you approved, and proves what happened."""

import importlib
from typing import TYPE_CHECKING, Any

from keelwatch.errors import AxiomaticViolationError, CriticalDivergenceError, KeelwatchError

if TYPE_CHECKING:
    from keelwatch.kafka_security import KafkaSecurity
    from keelwatch.producers.context import carry, context
    from keelwatch.producers.monitor import Monitor
    from keelwatch.theseus.config import WrapperConfig
    from keelwatch.theseus.wrapper import TheseusWrapper

__all__ = [
    "AxiomaticViolationError",
    "CriticalDivergenceError",
    "KafkaSecurity",
    "KeelwatchError",
    "Monitor",
    "TheseusWrapper",
    "WrapperConfig",
    "carry",
    "context",
]

# Imported when first used, so that a command pays only for what it needs.
_HOMES = {
    "KafkaSecurity": "keelwatch.kafka_security",
    "Monitor": "keelwatch.producers.monitor",
    "TheseusWrapper": "keelwatch.theseus.wrapper",
    "WrapperConfig": "keelwatch.theseus.config",
    "carry": "keelwatch.producers.context",
    "context": "keelwatch.producers.context",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'keelwatch' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
