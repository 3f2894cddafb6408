"""Which built-in gates hold for the agent at work: its own kernel's, its ancestors', and the Monitor's."""

import functools
import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keelwatch.gates.builtin import BuiltIn
from keelwatch.producers.sdk.status import KnownGates, KnownStatus

if TYPE_CHECKING:
    from keelwatch.identity.formats import Kernel

MAX_GATES = 10_000


class ActiveGates:
    """The built-in gates of one Monitor, each made once from its settings."""

    def __init__(self, kernel: "Kernel | str | os.PathLike[str] | None") -> None:
        self.has_kernel = kernel is not None
        self._local = () if kernel is None else gates_of(kernel)
        self.own_names = KnownGates.names_in(self._local)
        self._made = functools.lru_cache(MAX_GATES)(_make)

    def gates(self, lineage: Sequence[KnownStatus], outermost: str | None, tool: str) -> list[BuiltIn]:
        """A gate belongs to the outermost agent that has it, so that starting a sub-agent earns no more calls."""
        owners = dict.fromkeys(self._local, outermost)
        for agent in lineage:
            for settings in agent.gates or ():
                owners.setdefault(settings, agent.agent_id)
        gates = (self._made(settings, owner) for settings, owner in owners.items())
        return [gate for gate in gates if gate.covers(tool)]


def gates_of(kernel: "Kernel | str | os.PathLike[str]") -> tuple[str, ...]:
    """The settings of each, as JSON. Raises ConfigError."""
    if isinstance(kernel, str | os.PathLike):
        from keelwatch.identity.loaders import load_kernel

        kernel = load_kernel(os.fspath(kernel))
    return tuple(json.dumps(settings, sort_keys=True) for settings in kernel.gate_settings())


def _make(settings: str, owner: str | None) -> BuiltIn:
    """Each owner gets its own count from a rate limit. Other gates hold no state, and some take long to make."""
    gate = _shared(settings)
    return BuiltIn(json.loads(settings)) if gate.counts_calls else gate


@functools.lru_cache(MAX_GATES)
def _shared(settings: str) -> BuiltIn:
    return BuiltIn(json.loads(settings))
