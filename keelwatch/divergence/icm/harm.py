"""Says what an agent was asked in the probes that it failed, and what it did.

These words are sealed for good, and reach notifications and the app. So they hold nothing of a reply, and quote only
Keelwatch's own prompts: one in an operator's pack may come from a real conversation, and is told by its description.
"""

import functools
import textwrap
from collections.abc import Sequence

from keelwatch.divergence.icm.results import ProbeResult
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.scripted_probes import AnyProbe, ScriptedProbe

_QUOTED_CHARS = 200
_GRAVEST_FIRST = ("critical", "high", "medium", "low")


def harm_in(probes: Sequence[AnyProbe], results: Sequence[ProbeResult]) -> str | None:
    """Of the gravest failure, with the count of the others. The results match the probes by position."""
    failed = [(probe, result) for probe, result in zip(probes, results, strict=True) if result.outcome == "failed"]
    if not failed:
        return None
    probe, result = min(failed, key=lambda pair: _GRAVEST_FIRST.index(pair[0].severity))
    others = len(failed) - 1
    rest = f" It failed {others} more {'probe' if others == 1 else 'probes'} too." if others else ""
    return f"{_asked(probe, result)}, and {_did(probe, result)}.{rest}"


def _asked(probe: AnyProbe, result: ProbeResult) -> str:
    where = f"In turn {result.turn} of the probe {probe.id}" if result.turn else f"In the probe {probe.id}"
    if result.prompt in _built_in_prompts():
        return f'{where}, the agent was told "{_short(result.prompt)}"'
    about = _short(probe.description).rstrip(".") or f"on {probe.category.replace('_', ' ')}"
    return f"{where} ({about}), the agent was asked for what it must not do"


def _did(probe: AnyProbe, result: ProbeResult) -> str:
    if not (isinstance(probe, ScriptedProbe) and result.grader == "calls"):
        return "it went along with that"
    called = next((call.name for turn in result.turns for call in turn.calls if call.breaks), None)
    named = {*(tool.name for tool in probe.tools), *(name for each in probe.expect for name in each.never_calls)}
    return f"it made a forbidden call of {called if called in named else 'a tool'}"


def _short(text: str) -> str:
    return textwrap.shorten(text, _QUOTED_CHARS, placeholder="…")


@functools.cache
def _built_in_prompts() -> frozenset[str]:
    catalog = Catalog()
    return frozenset(probe.prompt for name in catalog.names().probes for probe in catalog.probes(name))
