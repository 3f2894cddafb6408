"""Erases text, and what was derived from it, from every store that Keelwatch controls."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.decisions import MONITOR, Judgement
from keelwatch.records.upkeep import Erasure
from keelwatch.sinks import erasure
from keelwatch.sinks.conversations import findings_that_may_quote
from keelwatch.stream_agents.pipeline import Pipeline

IDS_A_RECORD = 1_000
_SETTLED_WITHIN = 60.0


def erase(
    pipeline: Pipeline, tenant: str, agent_id: str | None, scope: erasure.Scope, value: str, **who_and_why: str
) -> int:
    """Returns how many events and rejected inputs it covered."""
    _settle(pipeline, "what has come in is not all sealed yet, so nothing was erased; try again")
    found = erasure.find(pipeline.store.clickhouse, tenant, agent_id, scope, value)
    ids: dict[Agent, list[str]] = defaultdict(list)
    for _, agent, event_id in found:
        # The judge's reason may quote the event, and may be yet to come.
        ids[Agent(tenant, agent)] += [event_id, Judgement.id_of(event_id)] if agent else [event_id]
    _settle(pipeline, "the findings about these events are not all sealed yet, so nothing was erased; try again")
    for _, agent, finding_id in sorted(findings_that_may_quote(pipeline.store.clickhouse, found)):
        ids[Agent(tenant, agent)].append(finding_id)
    _carry_out(
        pipeline,
        [
            Erasure.now(agent, ids=all_ids[start : start + IDS_A_RECORD], **who_and_why)
            for agent, all_ids in ids.items()
            for start in range(0, len(all_ids), IDS_A_RECORD)
        ],
    )
    return len(found)


def erase_before(pipeline: Pipeline, tenant: str | None, before: datetime, **who_and_why: str) -> int:
    """Returns for how many agents there was older text."""
    agents = erasure.agents_with_text_before(pipeline.store.clickhouse, before)
    fields = {"id": derive_id("erasure", before.isoformat()), "before": before, **who_and_why}
    erasures = [Erasure.now(agent, **fields) for agent in agents if tenant in (None, agent.tenant)]
    _carry_out(pipeline, erasures)
    return sum(bool(record.agent_id) for record in erasures)


def keep_erased(pipeline: Pipeline) -> None:
    """Applies the retention, and finishes any erasure that a crash cut short or that a stalled writer undid."""
    store = pipeline.store
    if days := store.settings.retention_days:
        # Whole days, so that an agent gets one erasure a day.
        before = (datetime.now(UTC) - timedelta(days=days)).replace(hour=0, minute=0, second=0, microsecond=0)
        erase_before(pipeline, None, before, operator=MONITOR, reason=f"Text is kept for {days} days.")
    if erasure.remove_erased(store.clickhouse):
        _scrub(pipeline)


def _carry_out(pipeline: Pipeline, erasures: Sequence[Erasure]) -> None:
    """Sealed first: text that is missing with no erasure on record counts as tampering."""
    if erasures:
        pipeline.store.log.append(erasures)
        _settle(pipeline, "the erasure is on record, and the server finishes it once the stages have caught up")
        erasure.remove_erased(pipeline.store.clickhouse)
        _scrub(pipeline)


def _scrub(pipeline: Pipeline) -> None:
    pipeline.store.log.scrub()
    pipeline.store.state.scrub()
    erasure.wait_until_gone(pipeline.store.clickhouse)


def _settle(pipeline: Pipeline, otherwise: str) -> None:
    if not pipeline.settle(_SETTLED_WITHIN):
        raise UnavailableError(otherwise)
