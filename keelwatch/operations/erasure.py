"""Erases text, and what was derived from it, from every store that Keelwatch controls."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.provenance.conversation_ids import are_several, is_derived
from keelwatch.provenance.transcript import REQUEST
from keelwatch.queries.conversations import (
    findings_that_may_quote,
    hijacks_across,
    hijacks_that_quote,
    transcripts,
    unrelated_agents,
    verdicts_that_may_quote,
)
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.decisions import MONITOR, Judgement
from keelwatch.records.upkeep import Erasure, Redaction
from keelwatch.sinks import erasure
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.ledger import Ledger
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.pipeline import Pipeline
from keelwatch.stream_agents.ports.log import SLOTS
from keelwatch.stream_agents.stages.seal import redacting
from keelwatch.stream_agents.topology import readers_of

IDS_A_RECORD = 1_000
_SETTLED_WITHIN = 60.0
_REDACTIONS_AT_ONCE, _AGENTS_NAMED = 100, 12
_ON_RECORD = "the erasure is on record, and the server finishes it once the stages have caught up"


def erase(
    pipeline: Pipeline,
    tenant: str,
    agent_id: str | None,
    scope: erasure.ErasureScope,
    value: str,
    *,
    all_agents: bool = False,
    operator: str,
    reason: str,
) -> int:
    """Returns how many events and rejected inputs it covered."""
    store = pipeline.store
    _settle(pipeline, "what has come in is not all sealed yet, so nothing was erased; try again", tenant)
    events = erasure.find(store.clickhouse, tenant, agent_id, scope, value)
    rejected = erasure.find_rejected(store.clickhouse, tenant, agent_id, scope, value)
    if scope == "conversation" and is_derived(value) and are_several(transcripts(store.clickhouse, store.keys, events)):
        raise BadInputError(
            f"nothing was erased: the id {value!r} was derived from messages, and its {len(events):,} events are of "
            "several conversations that open alike. Erase with --user, or each event with --event"
        )
    if not (all_agents or agent_id):
        _refuse_if_ambiguous(pipeline, scope, value, events, rejected)
    _settle(
        pipeline, "the findings about these events are not all sealed yet, so nothing was erased; try again", tenant
    )
    # The repeats go first: after a crash, nothing would be left by which to find them.
    search = redacting.RepeatSearch(store.clickhouse, store.keys, tenant, events)
    who_and_why = {"operator": operator, "reason": reason}
    redacted = _put_on_record(pipeline, search.redactions(operator))
    if erasures := list(_erasures(pipeline, search, events, rejected, redacted, **who_and_why)):
        _seal(pipeline, erasures, tenant)
        if late := list(_of_late_findings(store.clickhouse, [*events, *redacted], erasures, **who_and_why)):
            _seal(pipeline, late, tenant)
        # Whatever comes after the erasure is the seal stage's to redact. This is for what came during the search.
        if meanwhile := _put_on_record(pipeline, search.redactions(operator)):
            _seal(pipeline, list(_erasures(pipeline, search, (), (), meanwhile, **who_and_why)), tenant)
        _wait_until_out_of_the_log(pipeline, [*events, *redacted, *meanwhile], unplaced=bool(rejected))
        _remove(pipeline)
        _scrub(pipeline)
    return len(events) + len(rejected)


def erase_before(pipeline: Pipeline, tenant: str | None, before: datetime, **who_and_why: str) -> int:
    """Returns for how many agents there was older text."""
    agents = erasure.agents_with_text_before(pipeline.store.clickhouse, before)
    fields = {"id": derive_id("erasure", before.isoformat()), "before": before, **who_and_why}
    if erasures := [Erasure.now(agent, **fields) for agent in agents if tenant in (None, agent.tenant)]:
        # The score stage waits for the ledger at such an erasure, so it is sent none while the ledger is behind.
        _settle(pipeline, "what has come in is not all sealed yet, so nothing was erased; try again")
        later: dict[Agent, list[str]] = defaultdict(list)
        for key in hijacks_across(pipeline.store.clickhouse, before):
            later[Agent(*key[:2])].append(key[2])
        _seal(pipeline, [each.model_copy(update={"ids": tuple(later[each.agent])}) for each in erasures])
        _remove(pipeline)
        _scrub(pipeline)
    return sum(bool(record.agent_id) for record in erasures)


def keep_erased(pipeline: Pipeline) -> None:
    """Applies the retention, and finishes any erasure that a crash cut short or that a stalled writer undid."""
    store = pipeline.store
    if days := store.settings.retention_days:
        # Whole days, so that an agent gets one erasure a day.
        before = (datetime.now(UTC) - timedelta(days=days)).replace(hour=0, minute=0, second=0, microsecond=0)
        erase_before(pipeline, None, before, operator=MONITOR, reason=f"Text is kept for {days} days.")
    if _remove(pipeline):
        _scrub(pipeline)


def _refuse_if_ambiguous(
    pipeline: Pipeline,
    scope: erasure.ErasureScope,
    value: str,
    events: Sequence[EventKey],
    rejected: Mapping[EventKey, set[str]],
) -> None:
    """Each agent numbers its own events and conversations. Only a user is the same to all of them."""
    # Rejected input has no ties by which to tell that it is of the same conversation.
    others = rejected.values() if scope == "event" else ()
    agents = sorted({agent_id for _, agent_id, _ in events}.union(*others))
    if len(agents) < 2 or scope == "user":
        return
    if scope == "event" or unrelated_agents(pipeline.store.clickhouse, events):
        more = len(agents) - _AGENTS_NAMED
        named = ", ".join(map(repr, agents[:_AGENTS_NAMED])) + f" and {more:,} more" * (more > 0)
        raise BadInputError(
            f"nothing was erased: {len(agents):,} agents have {'an event' if scope == 'event' else 'a conversation'} "
            f"with the id {value!r} ({named}). Name one with --agent, or give --all-agents "
            "(agent_id and all_agents in the API)"
        )


def _put_on_record(pipeline: Pipeline, redactions: Iterator[Redaction]) -> dict[EventKey, tuple[str, ...]]:
    """Returns what each event lacks now."""
    redacted = {}
    while some := list(itertools.islice(redactions, _REDACTIONS_AT_ONCE)):
        pipeline.store.log.append(some)
        redacted.update({(*each.agent, each.event_id): each.removed for each in some})
    return redacted


def _erasures(
    pipeline: Pipeline,
    search: redacting.RepeatSearch,
    events: Iterable[EventKey],
    rejected: Collection[EventKey],
    redacted: Mapping[EventKey, Sequence[str]],
    **who_and_why: str,
) -> Iterator[Erasure]:
    asked_again = {key: Judgement.id_of(key[2]) for key, removed in redacted.items() if REQUEST in removed}
    quoted = sorted({*events, *asked_again})
    clickhouse = pipeline.store.clickhouse
    verdicts = _verdicts(clickhouse, sorted({*events, *redacted}))
    quoting = sorted(_quoting(clickhouse, quoted, rejected) | hijacks_that_quote(clickhouse, redacted))
    ids: dict[Agent, list[str]] = defaultdict(list)
    for tenant, agent_id, record_id in (*events, *rejected, *verdicts, *quoting):
        ids[Agent(tenant, agent_id)].append(record_id)
    for agent, all_ids in ids.items():
        for start in range(0, len(all_ids), IDS_A_RECORD):
            some = all_ids[start : start + IDS_A_RECORD]
            named = set(some)
            again = [key[2] for key, verdict in asked_again.items() if key[:2] == agent and verdict in named]
            yield Erasure.now(
                agent,
                ids=some,
                asked_again=again,
                conversations=search.conversations_of(agent, some),
                unfinished=search.conversations_of(agent, some, unfinished=True),
                **who_and_why,
            )


def _verdicts(clickhouse: ClickHouse, events: Sequence[EventKey]) -> list[EventKey]:
    """The judge's reason may quote any message that it read, and may be yet to come."""
    own = {(*key[:2], verdict_id) for key in events for verdict_id in Judgement.ids_of(key[2])}
    return sorted(own | verdicts_that_may_quote(clickhouse, events))


def _of_late_findings(
    clickhouse: ClickHouse, events: Sequence[EventKey], erasures: Sequence[Erasure], **who_and_why: str
) -> Iterator[Erasure]:
    """For the verdicts and hijacks of other events, which were found while these erasures were being sealed."""
    covered = {(*each.agent, record_id) for each in erasures for record_id in each.ids}
    quoting = verdicts_that_may_quote(clickhouse, events) | hijacks_that_quote(clickhouse, events)
    for tenant, agent_id, finding_id in sorted(quoting - covered):
        yield Erasure.now(Agent(tenant, agent_id), ids=[finding_id], **who_and_why)


def _quoting(clickhouse: ClickHouse, events: Collection[EventKey], rejected: Collection[EventKey]) -> set[EventKey]:
    """The findings that may quote these. An event or a finding that could not be sealed is held by a rejection."""
    tenants = {key[0] for key in (*events, *rejected)}
    unsealed = [each for tenant in tenants for each in erasure.find_unsealed(clickhouse, tenant)]
    meant = {*events, *(each.event for each in unsealed if each.rejection in rejected)}
    stand_ins = {each.rejection for each in unsealed if each.event in meant and each.rejection not in rejected}
    return findings_that_may_quote(clickhouse, sorted(meant)) | stand_ins


def _seal(pipeline: Pipeline, records: Sequence[Erasure | Redaction], tenant: str | None = None) -> None:
    """Before anything is deleted: text that is missing with no erasure on record counts as tampering."""
    pipeline.store.log.append(records)
    _settle(pipeline, _ON_RECORD, tenant)


def _wait_until_out_of_the_log(pipeline: Pipeline, events: Sequence[EventKey], *, unplaced: bool) -> None:
    """An embedded log holds a record until all before it are finished too, whichever tenant's they are.

    What is `unplaced` may be anywhere in it.
    """
    if not pipeline.runner:
        return
    places = Ledger(pipeline.store.clickhouse).places(events)
    ends = pipeline.store.log.ends("events") if unplaced else {chain: at // SLOTS + 1 for chain, at in sorted(places)}
    deadline = time.monotonic() + _SETTLED_WITHIN
    if not all(pipeline.wait_until_past(stage, "events", ends, deadline) for stage in readers_of("events")):
        raise UnavailableError(_ON_RECORD)


def _remove(pipeline: Pipeline) -> bool:
    store = pipeline.store
    if merged := list(redacting.of_forks(store.clickhouse, store.keys)):
        _seal(pipeline, merged)
    return erasure.remove_erased(store.clickhouse, store.keys)


def _scrub(pipeline: Pipeline) -> None:
    pipeline.store.erasures.renew()
    pipeline.store.log.scrub()
    pipeline.store.state.scrub()
    erasure.wait_until_gone(pipeline.store.clickhouse)


def _settle(pipeline: Pipeline, otherwise: str, tenant: str | None = None) -> None:
    if not pipeline.settle(_SETTLED_WITHIN, tenant):
        raise UnavailableError(otherwise)
