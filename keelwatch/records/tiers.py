"""An event's effective tier: that of its score, unless a hijack, the judge or the probes have since raised it."""

from collections.abc import Iterable
from typing import Literal

from keelwatch.records.base import Record
from keelwatch.records.decisions import Judgement, ProbeReport
from keelwatch.records.findings import Hijack, HijackCleared, Tier

EffectiveTier = Tier | Literal["critical"]

RAISED_TO: dict[str, EffectiveTier] = {"probes_failed": "critical", "judge_escalated": "l3_icm"}
"""The first of these that holds decides. The view `scores` is made from this too, in sinks/clickhouse/rules.py."""


def effective_tier(tier: Tier, findings: Iterable[Record | None]) -> EffectiveTier:
    """`findings` are the event's hijack and verdict, and the probe runs that it led to."""
    holds, findings = dict.fromkeys(RAISED_TO, False), list(findings)
    if tier != "l3_icm" and {Hijack, HijackCleared}.intersection(map(type, findings)) == {Hijack}:
        tier = "l2_judge"
    for finding in findings:
        holds["probes_failed"] |= isinstance(finding, ProbeReport) and finding.outcome == "failed"
        holds["judge_escalated"] |= isinstance(finding, Judgement) and finding.escalates
    return next((raised for sign, raised in RAISED_TO.items() if holds[sign]), tier)
