"""Langfuse's traces and observations, as its API, its UI and its blob storage export them."""

from collections.abc import Iterator

from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.files.history.observations import MODEL, TRACE, Observation
from keelwatch.producers.files.history.spill import Piece
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json

_TYPES = {"GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"}
_TOKENS = {
    "input_tokens": ("input", "prompt_tokens", "input_tokens", "inputUsage"),
    "output_tokens": ("output", "completion_tokens", "output_tokens", "outputUsage"),
}


def fits(row: ExportRow) -> bool:
    return _is_observation(row) or _is_trace(row) or _is_score(row) or _is_download(row)


def parts(row: ExportRow) -> tuple[ExportRow | None, list[object]]:
    """A trace may hold its observations, or only their ids."""
    if _is_observation(row):
        return row, []
    trace = row.within(row.object("trace")) if _is_download(row) else row
    listed = row.items("observations") or trace.items("observations")
    inherited = {"traceId": trace.name("id")}
    rows: list[object] = [
        item if not isinstance(item, dict) or row.within(item).name("traceId") else item | inherited
        for item in listed
        if not isinstance(item, str)
    ]
    return trace if trace.name("id") or not rows else None, rows


def pieces(row: ExportRow) -> Iterator[Piece | str]:
    if _is_score(row):
        yield "score"
        return
    is_trace = not row.has("type") and not row.has("startTime")
    kind = TRACE if is_trace else (row.name("type") or "span").lower()
    # Blob storage has each value of the metadata as JSON, and the newer tables have the attributes flat.
    metadata = {name: decoded(value) for name, value in row.object("metadata").items()}
    attributes, resource = (_taken_from(metadata, name) for name in ("attributes", "resourceAttributes"))
    if model := row.name("model", "providedModelName"):
        attributes.setdefault("llm.model_name", model)
    settings = {name: decoded(value) for name, value in row.object("modelParameters").items()}
    if tools := metadata.get("tools"):
        settings["tools"] = [*map(decoded, tools)] if isinstance(tools, list) else None
    if "response_format" in metadata:
        settings["response_format"] = metadata.pop("response_format")
    has_failed = (row.name("level") or "").upper() == "ERROR" and not is_trace
    yield Observation(
        trace_id=row.name("id" if is_trace else "traceId") or "",
        id=row.name("id") or "",
        parent_id=row.name("parentObservationId"),
        name=row.name("name") or "",
        kind=MODEL if kind == "generation" else kind,
        start=row.time("startTime", "timestamp"),
        end=row.time("endTime"),
        input=row.said("input"),
        output=row.said("output"),
        error=(row.name("statusMessage") or "") if has_failed else None,
        settings=settings,
        facts=_tokens(row) | {name: metadata[name] for name in ("finish_reason", "response_id") if name in metadata},
        attributes=attributes,
        resource=resource,
        scope=row.within(_taken_from(metadata, "scope")).name("name") or "",
        metadata=metadata,
        names={
            "conversation_id": row.name("sessionId", "traceSessionId"),
            "user_id": row.name("userId", "traceUserId"),
            "version": row.name("release", "version"),
            "environment": row.name("environment"),
        },
        trace_name=row.name("name" if is_trace else "traceName"),
    ).piece()


def _is_observation(row: ExportRow) -> bool:
    if not (row.has("type") and row.has_any("startTime", "traceId")):
        return False
    return row.has("parentObservationId") or row.name("type") in _TYPES


def _is_trace(row: ExportRow) -> bool:
    return row.has("id", "timestamp") and row.has_any("bookmarked", "htmlPath", "observations")


def _is_score(row: ExportRow) -> bool:
    return row.has("traceId", "dataType", "source", "value")


def _is_download(row: ExportRow) -> bool:
    if row.has("trace", "observations"):
        return True
    first = next(iter(row.items("observations")), None)
    return isinstance(first, dict) and _is_observation(row.within(first)) and not _is_trace(row) and not row.has("id")


def _taken_from(metadata: Json, name: str) -> Json:
    flat = {key[len(name) + 1 :]: metadata.pop(key) for key in [*metadata] if key.startswith(f"{name}.")}
    return decoded_object(metadata.pop(name, None)) | flat


def _tokens(row: ExportRow) -> Json:
    """Langfuse counts cached and reasoning tokens apart, under names such as `input_cached_tokens`."""
    usage, counts = row.within(row.object("usage") | row.object("usageDetails", "providedUsageDetails")), {}
    for name, spellings in _TOKENS.items():
        if count := usage.count(*spellings) or row.count(*spellings[1:]):
            side = spellings[0]
            is_apart = ("cache_", "input_") if side == "input" else ("output_",)
            apart = (key for key in usage.fields if key.startswith(is_apart) and key not in (name, f"{side}_cost"))
            counts[name] = count + sum(usage.count(key) or 0 for key in apart)
    return counts
