"""Proofs and audit reports as files. A browser saves whatever it is sent, so each is whole before any of it is."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse

from keelwatch import limits
from keelwatch.errors import BrokenLedgerError
from keelwatch.operations.audit import audit_report, prove
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.server.dashboard.visit import AgentId, OwnId, Visit, Visiting

router = APIRouter()

_IN_MEMORY = 16 * limits.MIB


@router.get("/event/proof")
def proof_file(visit: Visiting, agent_id: AgentId, event_id: OwnId) -> Response:
    store, agent = visit.services.store, visit.caller.agent(agent_id)
    if agent.id not in store.history.agents_of(agent.tenant, event_id):
        raise HTTPException(404, f"{agent.id!r} has no sealed event with the id {event_id!r}")
    return _saved_as("proof.jsonl", prove(store, agent, event_id, with_text=True), visit)


@router.get("/conversation/audit")
def audit_file(visit: Visiting, conversation_id: OwnId) -> Response:
    lines = audit_report(visit.services.store, visit.caller.tenant, None, conversation_id, with_text=True)
    return _saved_as("audit.jsonl", lines, visit)


def _saved_as(name: str, lines: Iterable[bytes], visit: Visit) -> Response:
    """With its length, so that a browser also knows of a connection that breaks."""
    with ExitStack() as opened:
        file = opened.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        for line in lines:
            file.write(line)
        headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(file.tell())}
        file.seek(0)
        if problems := verify_bundle(file, visit.services.store.keys.signer.public).problems:
            raise BrokenLedgerError(f"nothing was saved, since the file would not verify: {problems[0]}")
        file.seek(0)
        sending = opened.pop_all()

    def chunks() -> Iterator[bytes]:
        with sending:
            yield from iter(partial(file.read, limits.MIB), b"")

    return StreamingResponse(chunks(), headers=headers, media_type="application/x-ndjson")
