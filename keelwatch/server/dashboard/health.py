"""The ledger with the decisions in it, and the pipeline."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from fastapi import APIRouter, Response

from keelwatch.errors import StorageError
from keelwatch.queries.listings import Listings, Sealed
from keelwatch.records.base import FLEET, Record
from keelwatch.records.decisions import EndorsementStep, Enrolment, Quarantine, Reset, RuleRefused
from keelwatch.records.findings import Alert, BaselineAccepted, IncidentAction
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import ApiKeyChange, Erasure, KeyRotation, Restoration
from keelwatch.records.wire import decode_header
from keelwatch.server.dashboard.rejected import rejected_summary
from keelwatch.server.dashboard.visit import PageNumber, SearchText, Visiting
from keelwatch.server.dependencies import dependencies
from keelwatch.server.routes.alerts import get_receivers
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import stages_of

router = APIRouter()

PAGE = 50

_SEALED_WITHIN = 1.5
_UNJUDGED_TO_WARN = 5
_VERDICTS = (
    "SELECT JSONExtractString(record, 'verdict') AS verdict, count() FROM findings WHERE kind = 'verdict' "
    "AND tenant = {tenant:String} AND toDate(received) = {day:Date} GROUP BY verdict ORDER BY verdict"
)
_DECISIONS: list[type[Record]] = [
    *(Quarantine, Reset, ReleaseApproval, BaselineAccepted, IncidentAction, Alert),
    *(EndorsementStep, RuleRefused, Enrolment, Erasure),
]
_OF_THE_STORE: list[type[Record]] = [ApiKeyChange, KeyRotation, Restoration]


@router.get("/ledger")
def ledger_page(visit: Visiting, q: SearchText = "", page: PageNumber = 1) -> Response:
    store, admin = visit.services.store, visit.caller.may("admin")
    # So that what was decided a moment ago shows, without waiting out a backlog.
    visit.services.pipeline.settle(_SEALED_WITHIN)
    decisions = Listings(store.clickhouse).findings(
        visit.caller.tenant,
        _DECISIONS + _OF_THE_STORE * admin,
        containing=json.dumps(q.strip(), ensure_ascii=False)[1:-1],
        decided=True,
        skip=(page - 1) * PAGE,
        count=PAGE + 1,
    )
    heads, verified = store.heads.get(), store.verified.get()
    try:
        signed, _ = store.checkpoints.kept()
    except StorageError:
        signed = {}
    chains = [
        (chain, head.seq, signed[chain].size if chain in signed else 0, verified[chain].seq if chain in verified else 0)
        for chain, head in sorted(heads.items())
    ]
    own = visit.services.store.incidents.of(FLEET)
    return visit.page(
        "ledger.html",
        decisions=decisions[:PAGE],
        hashes=_hashes(store, decisions[:PAGE]),
        broken=next((each for each in own if each.kind == "ledger_broken" and not each.resolved), None),
        verified=bool(verified),
        verify_every=store.settings.verify_every,
        # A chain holds every tenant's records.
        chains=chains if admin else [],
        key=str(store.keys.signer.public),
        q=q,
        page=page,
        more=len(decisions) > PAGE,
    )


def _hashes(store: Store, found: Sequence[Sealed]) -> dict[tuple[str, int], str]:
    """Of those that a signed entry bears out."""
    records = {(each.chain, each.seq): each.record for each in found}
    return {
        (chain, seq): entry.hash
        for chain in {each.chain for each in found}
        for seq, (entry, _) in store.ledger.authentic(chain, [n for c, n in records if c == chain], store.keys).items()
        if decode_header(entry.record) == records[chain, seq]
    }


@router.get("/pipeline")
def pipeline_page(visit: Visiting) -> Response:
    services, store, tenant = visit.services, visit.services.store, visit.caller.tenant
    embedded = services.pipeline.runner is not None
    today, judge = datetime.now(UTC).date(), store.settings.judge
    spent = store.history.tokens_spent(today)
    verdicts = Counter[str](dict(store.clickhouse.rows(_VERDICTS, tenant=tenant, day=today)) if judge else {})
    return visit.page(
        "pipeline.html",
        embedded=embedded,
        backlogs={stage: services.pipeline.backlog(stage) for stage in stages_of(cluster=not embedded)},
        incidents=[each for each in services.store.incidents.of(FLEET) if not each.resolved and not each.model],
        judge=judge,
        verdicts=verdicts,
        mostly_unjudged=verdicts["unjudged"] >= _UNJUDGED_TO_WARN and 2 * verdicts["unjudged"] > verdicts.total(),
        # It holds every tenant's, and what an outage has cost so far.
        fleet_tokens=JudgeBudget(store.state, judge).spent_by_fleet() if judge and tenant == FLEET.tenant else None,
        health=dependencies(store, tenant),
        tokens=sum(tokens for agent, tokens in spent.items() if agent.tenant == tenant),
        receivers=get_receivers(visit.caller, services) if visit.caller.may("admin") else None,
        rejected=rejected_summary(visit),
    )
