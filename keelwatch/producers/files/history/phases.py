"""Joins the spans of tracers that write one for each phase of a call, such as `chat.start-7` and `chat.success-7`."""

import re
from dataclasses import replace

from keelwatch.producers.files.history.observations import Observation
from keelwatch.producers.otlp.indexed import numbered

_PHASE = re.compile(r"(.+)\.(?:start|success|error|finish)(-\d+)")
_CHUNKS = "llm.output_messages."


def call_of(name: str) -> str | None:
    """What the names of one call's phases have in common. None for any other span."""
    found = _PHASE.fullmatch(name[:300])
    return found and found[1] + found[2]


def joined(phases: list[Observation]) -> Observation:
    """They are in order of time."""
    attributes = {name: value for phase in phases for name, value in phase.attributes.items()}
    if len(chunks := numbered(attributes, _CHUNKS)) > 1:
        # Each chunk of a stream is a message there. If the first ones were dropped, the rest is no answer.
        attributes = {name: value for name, value in attributes.items() if not name.startswith(_CHUNKS)}
        if 0 in chunks:
            text = "".join(str(chunk.get("message.content") or "") for chunk in chunks.values())
            attributes[f"{_CHUNKS}0.message.content"] = text
    inputs = [*(phase.input for phase in phases), attributes.get("tool.parameters")]
    return replace(
        phases[0],
        name=phases[0].name.rpartition(".")[0],
        # Such spans all end with their trace.
        end=phases[-1].start,
        input=next(filter(None, inputs), None),
        output=next(filter(None, (phase.output for phase in reversed(phases))), None),
        error=next((phase.error for phase in phases if phase.error is not None), None),
        attributes=attributes,
    )
