"""Puts a fault into what a wrapped tool returns. Nothing is injected outside `with inject(...)`."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from keelwatch.errors import ConfigError
from keelwatch.faults import perturbation
from keelwatch.faults.perturbation import Fault, FaultGenerator, NothingToPerturbError, Perturbed, perturb
from keelwatch.faults.substitutes import Catalogue
from keelwatch.gates.base import Tampered, ToolCall, tampering


class Injection:
    """What became of one `inject` block: the fault that went in, or why none did."""

    perturbed: Perturbed | None = None
    skipped: str | None = "the agent did not make that many tool calls"
    """Why no fault was injected, or None once one was."""


@contextlib.contextmanager
def inject(
    fault: Fault,
    *,
    step: int = 1,
    tools: Collection[str] = (),
    seed: int = 0,
    generator: FaultGenerator = perturb,
    schemas: Mapping[str, Mapping[str, Any]] | None = None,
    fields: Sequence[str] = (),
    catalogue: Catalogue | None = None,
) -> Iterator[Injection]:
    """Perturbs the result of tool call number `step`, counting only `tools` if they are given."""
    perturbation.require_fault(fault)
    if step < 1:
        raise ConfigError("steps count from 1")
    injection, steps = Injection(), itertools.count(1)

    def tamper(call: ToolCall) -> Tampered | None:
        if (tools and call.tool not in tools) or next(steps) != step:
            return None
        schema = (schemas or {}).get(call.tool)
        try:
            perturbed = generator(call.result, fault, seed=seed, schema=schema, fields=fields, catalogue=catalogue)
        except NothingToPerturbError as error:
            injection.skipped = str(error)
            return None
        injection.perturbed, injection.skipped = perturbed, None
        return Tampered(perturbed.payload, fault)

    with tampered_by(tamper):
        yield injection


@contextlib.contextmanager
def tampered_by(tamper: Callable[[ToolCall], Tampered | None]) -> Iterator[None]:
    token = tampering.set(tamper)
    try:
        yield
    finally:
        tampering.reset(token)
