"""OTLP/HTTP: model calls out of OpenTelemetry traces and logs."""

import logging

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from keelwatch import limits
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.producers.otlp import read_export
from keelwatch.producers.otlp.protobuf import (
    OtlpSignal,
    TooManyFieldsError,
    decode_request,
    encode_response,
    encode_status,
)
from keelwatch.producers.otlp.wire import TooManySpansError
from keelwatch.records.findings import Rejection
from keelwatch.records.parts import Json
from keelwatch.records.plain import parse_json, plain_text
from keelwatch.server.access import unapproved_notice
from keelwatch.server.bodies import check_json, most_values, unpacked
from keelwatch.server.context import Emitter, Serving
from keelwatch.server.ingest import Ingest
from keelwatch.server.pressure import RETRY_AFTER
from keelwatch.stream_agents.stages.intake import Submission

logger = logging.getLogger(__name__)
router = APIRouter(tags=["otlp"])

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_LOGGED = 20
_GRACE = limits.BACKLOG_BYTES // 2
"""Exporters give a batch up within seconds, so senders that can wait are held back first."""


@router.post("/traces")
async def post_traces(request: Request, caller: Emitter, services: Serving) -> Response:
    """Takes an OTLP export of spans, in protobuf or JSON, and answers once its model calls are durable."""
    return await _export("traces", request, caller, services.ingest)


@router.post("/logs")
async def post_logs(request: Request, caller: Emitter, services: Serving) -> Response:
    """Takes an OTLP export of log records, in protobuf or JSON, and answers once its model calls are durable."""
    return await _export("logs", request, caller, services.ingest)


async def _export(signal: OtlpSignal, request: Request, caller: Emitter, ingest: Ingest) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    binary = media_type in (PROTOBUF, "application/protobuf")

    def take(sent: bytes) -> Json:
        if not binary and media_type != JSON:
            raise HTTPException(415, f"the Content-Type must be {PROTOBUF} or {JSON}")
        ingest.admit(caller.tenant, _GRACE)
        sender = f"OTLP {signal}, key {caller.name}"
        try:
            body = unpacked(sent, request)
            if not binary:
                check_json(body, sent)
            export = read_export(decode_request(signal, body, most_values(sent)) if binary else parse_json(body))
        except BadInputError as error:
            # Exporters seldom show the answer. A binary body is not kept, since it cannot be masked.
            kept = b"" if binary or "content-encoding" in request.headers else sent
            ingest.store([Submission(sender, kept, fault=str(error))], tenant=caller.tenant, source="otlp")
            raise
        known = ingest.late_names.known(caller.tenant, export.trace_ids())
        read, silent, nodes = ingest.calls.read(export, caller.tenant, known)
        found = ingest.late_names.admit(caller.tenant, read, nodes, known, sender, caller)
        submissions = [
            Submission(f"{sender}, {f.place}", f.content or "", f.origin, f.fault, tracer=f.tracer, caller=caller)
            for f in found
        ]
        advice = dict.fromkeys([*(call.notice for call in silent), *(f.notice for f in read)])
        notices = [plain_text(text) for text in advice if text]
        unreported = ingest.unreported(caller.tenant, notices)
        submissions += [Submission(f"OTLP, key {caller.name}", "", fault=notice) for notice in unreported]
        records = ingest.store(submissions, tenant=caller.tenant, source="otlp")[: len(found)]
        ingest.mark_reported(caller.tenant, unreported)
        for notice in unreported[:_LOGGED]:
            logger.warning("%s", notice)
        faults = [f"{f.place}: {r.reason}" for f, r in zip(found, records, strict=True) if isinstance(r, Rejection)]
        notices = [*filter(None, [unapproved_notice(caller, records)]), *notices]
        if not (faults or notices):
            return {}
        counted = "rejectedSpans" if signal == "traces" else "rejectedLogRecords"
        message = "; ".join([*faults[:3], *notices[:2]])
        return {"partialSuccess": {counted: str(len(faults) + silent.total()), "errorMessage": message}}

    try:
        answer = await ingest.lanes.run(caller.tenant, request, take)
    except HTTPException as error:
        return _failure(request, error.status_code, str(error.detail), binary)
    except BadInputError as error:
        return _failure(
            request, 413 if isinstance(error, TooManySpansError | TooManyFieldsError) else 400, str(error), binary
        )
    except UnavailableError as error:
        return _failure(request, 503, str(error), binary)
    return Response(encode_response(signal, answer), media_type=PROTOBUF) if binary else JSONResponse(answer)


def _failure(request: Request, status: int, message: str, binary: bool) -> Response:
    # For RefusalMiddleware, which reads only the API's own form of an error.
    request.state.refusal = message
    # Python's older exporters drop a batch on a 429. OTLP lets 503 say the same, and all of them retry that.
    if status == 429 and "OTLP-Exporter-Python" in request.headers.get("user-agent", ""):
        status = 503
    headers = {"Retry-After": str(RETRY_AFTER)} if status in (429, 503) else {}
    if binary:
        return Response(encode_status(message), status, headers, PROTOBUF)
    return JSONResponse({"message": message}, status, headers)
