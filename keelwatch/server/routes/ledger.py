"""Auditing the ledger, and looking after it."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field

from keelwatch.errors import BadInputError, BrokenLedgerError, KeelwatchError
from keelwatch.operations import audit
from keelwatch.operations.backup import back_up
from keelwatch.operations.erasure import erase, erase_before
from keelwatch.operations.verify_rollups import wrong_derived_table
from keelwatch.records.base import FLEET, Body
from keelwatch.records.event import Name
from keelwatch.records.upkeep import KeyRotation
from keelwatch.server.context import Admin, Reader, Serving
from keelwatch.server.routes.agents import Reason
from keelwatch.sinks.clickhouse.schema import refill_derived_tables, restore_views
from keelwatch.sinks.erasure import ErasureScope
from keelwatch.stream_agents.rebuild import rebuild

router = APIRouter(tags=["ledger"])

_JSON_LINES = "application/x-ndjson"
_CHUNK_BYTES = 256 * 1024


class VerifyBody(Body):
    """How much to verify, and the checkpoints that the ledger must extend."""

    resume: bool = False
    checkpoints: list[str] = Field(default_factory=list, max_length=100_000)


class Erase(Body):
    """Which text to erase: a scope with its value, or all past an age."""

    reason: Reason
    tenant: str | None = None
    agent_id: Name | None = None
    all_agents: bool = False
    scope: ErasureScope | None = None
    value: Name | None = None
    older_than_days: Annotated[float, Field(ge=0, le=36_500)] | None = None


class Backup(Body):
    """Where on the server's machine to write a backup."""

    path: Path


@router.post("/verify")
def post_verify(body: VerifyBody, _: Admin, services: Serving) -> StreamingResponse:
    """Verifies the ledger. Each line of the answer is its progress, and the last has `done`."""
    audits = audit.verify(services.store, resume=body.resume, kept=body.checkpoints)
    lines = (json.dumps(asdict(each)).encode() + b"\n" for each in audits)
    return StreamingResponse(_with_error(lines), media_type=_JSON_LINES)


@router.get("/export")
def get_export(_: Admin, services: Serving, text: bool = False) -> StreamingResponse:
    """The whole ledger, with its checkpoints and a signed last line."""
    return StreamingResponse(_with_error(_joined(audit.export(services.store, with_text=text))), media_type=_JSON_LINES)


@router.get("/proof")
def get_proof(
    event_id: Name, caller: Reader, services: Serving, agent_id: Name | None = None, text: bool = True
) -> StreamingResponse:
    """Proves one event, its findings and its release to anyone who has the public key."""
    agents = [name for name in services.store.history.agents_of(caller.tenant, event_id) if agent_id in (None, name)]
    if not agents:
        raise BadInputError(f"there is no event with the id {event_id!r}")
    if len(agents) > 1:
        raise BadInputError(
            f"several agents have an event with this id; name one, such as {agents[0]!r} or {agents[1]!r}"
        )
    lines = audit.prove(services.store, caller.agent(agents[0]), event_id, with_text=text)
    return StreamingResponse(lines, media_type=_JSON_LINES)


@router.get("/audit")
def get_audit(
    conversation_id: Name, caller: Reader, services: Serving, agent_id: Name | None = None, text: bool = True
) -> StreamingResponse:
    """Proves a conversation's exchanges, tool calls and findings to anyone who has the public key."""
    lines = audit.audit_report(services.store, caller.tenant, agent_id, conversation_id, with_text=text)
    return StreamingResponse(_with_error(_joined(lines)), media_type=_JSON_LINES)


@router.get("/checkpoints", response_class=PlainTextResponse)
def get_checkpoints(_: Admin, services: Serving) -> str:
    """Each chain's latest signed checkpoint, one after another."""
    audit.current_checkpoints(services.store)
    return "\n".join(services.store.checkpoints.notes().values())


@router.get("/public-key")
def get_public_key(_: Reader, services: Serving) -> dict[str, str]:
    return {"key": str(services.store.keys.signer.public)}


@router.post("/rotate")
def post_rotate(caller: Admin, services: Serving) -> dict[str, str]:
    """Replaces the keys that sign entries and checkpoints."""
    store = services.store
    if store.settings.keys_read_only:
        raise BadInputError("the keys are read-only: rotate them with `keelwatch keys stage` and `keys promote`")
    store.keys.rotate()
    key = str(store.keys.signer.public)
    store.log.append([KeyRotation.now(FLEET, operator=caller.name, public_key=key)])
    return {"key": key}


@router.post("/erase")
def post_erase(body: Erase, caller: Admin, services: Serving) -> dict[str, int]:
    """Erases the text of an event, a conversation or a user, or all text past an age.

    An id that several agents use is refused, unless `agent_id` or `all_agents` says whose is meant.
    """
    if body.agent_id and body.all_agents:
        raise BadInputError("name an agent or ask for all agents, and not both")
    tenant = body.tenant or caller.tenant
    who_and_why = {"operator": caller.name, "reason": services.masked(body.reason)}
    if body.scope and body.value and body.older_than_days is None:
        what = (tenant, body.agent_id, body.scope, body.value)
        services.ingest.late_names.before_erasing(*what)
        count = erase(
            services.pipeline, tenant, body.agent_id, body.scope, body.value, all_agents=body.all_agents, **who_and_why
        )
        services.ingest.late_names.after_erasing(*what)
        return {"events": count}
    if body.older_than_days is None or body.scope or body.value or body.agent_id:
        raise BadInputError("give a scope with its value, or else an age, which covers every agent")
    before = datetime.now(UTC) - timedelta(days=body.older_than_days)
    services.ingest.late_names.before_erasing_older(tenant, before)
    return {"agents": erase_before(services.pipeline, tenant, before, **who_and_why)}


@router.post("/rebuild")
def post_rebuild(_: Admin, services: Serving) -> dict[str, int]:
    """Replaces the live state with what the ledger says, and the views with those of this release."""
    restore_views(services.store.clickhouse)
    if wrong_derived_table(services.store.clickhouse):
        refill_derived_tables(services.store.clickhouse)
    return {"agents": rebuild(services.store)}


@router.post("/backup", include_in_schema=False)
def post_backup(body: Backup, caller: Admin, services: Serving) -> None:
    if services.pipeline.runner is None:
        raise BadInputError("this backs up an embedded store. docs/cluster.md says what to back up of a cluster")
    if not caller.local:
        raise HTTPException(403, "a backup holds the store's keys, so make it on the store's machine, with --data")
    back_up(services.store, services.pipeline.runner, body.path)


def _with_error(lines: Iterator[bytes]) -> Iterator[bytes]:
    """The status line is long gone by the time that a stream fails."""
    try:
        yield from lines
    except KeelwatchError as error:
        yield json.dumps({"error": str(error), "broken": isinstance(error, BrokenLedgerError)}).encode() + b"\n"


def _joined(lines: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
