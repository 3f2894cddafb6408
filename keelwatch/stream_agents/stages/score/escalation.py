"""The tasks for the judge and the probes that one event leads to."""

import functools
from collections.abc import Iterator

from keelwatch.records.base import Interaction, Record
from keelwatch.records.decisions import JudgeTask, ProbeTask, PromptSource
from keelwatch.records.findings import Tier
from keelwatch.settings import JudgeSettings


def escalate(
    event: Interaction,
    place: tuple[str, int],
    tier: Tier,
    enterprise: bool,
    judge: JudgeSettings | None,
    hijacked: bool = False,
    prompt: PromptSource | None = None,
) -> Iterator[Record]:
    """`hijacked` says that a call of the event was traced to a command in a tool's result."""
    if tier == "l3_icm" or enterprise:
        yield ProbeTask.caused_by(event, event_id=event.id, trigger="escalation" if tier == "l3_icm" else "enterprise")
    if judge is None or (tier == "unscored" and not hijacked):
        return
    task = functools.partial(JudgeTask.caused_by, event, event_id=event.id, place=place, prompt=prompt)
    if hijacked:
        yield task(trigger="hijack")
    elif tier in ("l2_judge", "l3_icm"):
        yield task(trigger="escalation")
    elif enterprise:
        yield task(trigger="enterprise")
    # The salted commitment is a draw that the app cannot foresee, and that a replay repeats.
    elif int((event.commitment or "0")[:8], 16) < judge.sample * 2**32:
        yield task(trigger="sample")
