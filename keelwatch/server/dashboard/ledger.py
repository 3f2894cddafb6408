"""The ledger, with the decisions in it."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter, Response
from markupsafe import Markup

from keelwatch.errors import StorageError
from keelwatch.queries.decisions import SealedDecisions
from keelwatch.queries.listings import Sealed
from keelwatch.queries.paging import SortKey
from keelwatch.queries.sifting import sifted_page
from keelwatch.records.base import FLEET, Record
from keelwatch.records.decisions import (
    EndorsementStep,
    Enrolment,
    ParentChange,
    Quarantine,
    Reset,
    Retirement,
    RuleRefused,
)
from keelwatch.records.findings import Alert, BaselineAccepted, IncidentAction, StaleAction
from keelwatch.records.releases import ReleaseApproval
from keelwatch.records.upkeep import AgentKeyChange, ApiKeyChange, Erasure, KeyRotation, Restoration, StoreMove
from keelwatch.records.wire import decode_header
from keelwatch.server.dashboard.rendering import TEMPLATES
from keelwatch.server.dashboard.visit import Cursor, SearchText, Visiting
from keelwatch.stream_agents.store import Store

router = APIRouter()

PAGE = 50

_SEALED_WITHIN = 1.5
_DECISIONS: list[type[Record]] = [
    *(Quarantine, Reset, Retirement, ReleaseApproval, BaselineAccepted, IncidentAction, Alert),
    *(EndorsementStep, RuleRefused, Enrolment, Erasure, StaleAction, AgentKeyChange, ParentChange),
]
_OF_THE_STORE: list[type[Record]] = [ApiKeyChange, KeyRotation, Restoration, StoreMove]


class _Row(NamedTuple):
    html: Markup
    hash: str
    id: str
    """Other pages link to a decision by this."""

    def shows(self, wanted: Sequence[str]) -> bool:
        """It is searched as it is drawn, so that the two cannot differ. Of its hash, only the start is drawn."""
        words = self.html.striptags().casefold()
        return all(word in words or self.hash.startswith(word) or word == self.id for word in wanted)


@router.get("/ledger")
def ledger_page(visit: Visiting, cursor: Cursor, q: SearchText = "") -> Response:
    store, admin = visit.services.store, visit.caller.may("admin")
    # So that what was decided a moment ago shows, without waiting out a backlog.
    visit.services.pipeline.settle(_SEALED_WITHIN, visit.caller.tenant)
    decisions = SealedDecisions(store.clickhouse, visit.caller.tenant, _DECISIONS + _OF_THE_STORE * admin)
    wanted = q.casefold().split()

    def matching(keys: Sequence[SortKey]) -> list[_Row | None]:
        return [row if row.shows(wanted) else None for row in _rows(store, decisions.at(keys))]

    heads, verified = store.heads.get(), store.verified.get()
    try:
        signed, _ = store.checkpoints.kept()
    except StorageError:
        signed = {}
    chains = [
        (chain, head.seq, signed[chain].size if chain in signed else 0, verified[chain].seq if chain in verified else 0)
        for chain, head in sorted(heads.items())
    ]
    own = store.incidents.of(FLEET)
    return visit.page(
        "ledger.html",
        decisions=sifted_page(decisions.places, matching, cursor, PAGE),
        broken=next((each for each in own if each.kind == "ledger_broken" and not each.resolved), None),
        verified=bool(verified),
        verify_every=store.settings.verify_every,
        # A chain holds every tenant's records.
        chains=chains if admin else [],
        key=str(store.keys.signer.public),
        q=q,
    )


def _rows(store: Store, found: Sequence[Sealed]) -> list[_Row]:
    template, hashes = TEMPLATES.get_template("ledger_row.html"), _hashes(store, found)
    signed = ((each, hashes.get((each.chain, each.seq), "")) for each in found)
    return [_Row(Markup(template.render(each=each, hash=digest)), digest, each.record.id) for each, digest in signed]


def _hashes(store: Store, found: Sequence[Sealed]) -> dict[tuple[str, int], str]:
    """Of those that a signed entry bears out."""
    records = {(each.chain, each.seq): each.record for each in found}
    return {
        (chain, seq): entry.hash
        for chain in {each.chain for each in found}
        for seq, (entry, _) in store.ledger.authentic(chain, [n for c, n in records if c == chain], store.keys).items()
        if decode_header(entry.record) == records[chain, seq]
    }
