"""How a model call ended, out of any dialect's attributes: its error, duration, finish reason and token counts."""

import re

from keelwatch.errors import CriticalDivergenceError, UnapprovedToolError
from keelwatch.producers.otlp import dialects
from keelwatch.producers.otlp.exchange import first, object_in, structured
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.call_failure import PROVIDER_ERROR, CallFailure, bounded_error, error_status
from keelwatch.records.call_outcome import is_filtered_reason, outcome_in
from keelwatch.records.messages import without_answer
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import asks_for_json

TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
}
STREAMED = ("gen_ai.request.stream", "gen_ai.is_streaming", "llm.is_streaming")
UNFINISHED = "error"
"""The finish reason in the message of a stream that ended early, whether it broke or the app left it."""

_FINISH_REASON = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason"),
    *("llm.finish_reason", "gen_ai.completion.0.finish_reason"),
)
_FORMAT = ("gen_ai.output.type", "gen_ai.openai.request.response_format", "gen_ai.request.structured_output_schema")
_STATUS = ("http.response.status_code", "http.status_code", "error.type")
_STOPPED_BY_THE_APP = {"CancelledError", "GeneratorExit", "KeyboardInterrupt", "AbortError", "APIUserAbortError"}
_STOPPED_BY_KEELWATCH = {CriticalDivergenceError.__name__, UnapprovedToolError.__name__}
_STOPPED_BY_THE_PARSER = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}
_NAMED_KIND = re.compile(r"([\w.]{1,200}(?:Error|Exception|Exit|Interrupt))(?::\s*|$)")
_NAMED_STATUS = re.compile(r"(?:(?:error|status)[ _]code:? |^)([45][0-9][0-9])\b", re.IGNORECASE)
_NAMED_CODE = re.compile(r"""["']code["']: ?["']([A-Za-z][\w.-]{0,63})["']""")


def outcome_of(span: Span) -> Json:
    """The event's `error`, `seconds` and `metadata`, as far as the span tells them."""
    attributes = dialects.attributes_of(span)
    metadata = _of_the_reply(span, attributes)
    failure = _failure(span, attributes, has_finished=bool(metadata.keys() & {"finish_reason", "output_tokens"}))
    kind, error = failure.kind if failure else "", None
    if kind in _STOPPED_BY_THE_APP:
        metadata["incomplete"] = True
    elif reason := _STOPPED_BY_THE_PARSER.get(kind):
        metadata["finish_reason"] = reason
    elif failure:
        error = bounded_error(failure.text)
        metadata |= {"not_sent": True} if kind in _STOPPED_BY_KEELWATCH else failure.metadata
    if is_filtered_reason(metadata.get("finish_reason")) or first(attributes, "gen_ai.completion.0.refusal"):
        metadata["filtered"] = True
    seconds = (span.end - span.start) / 1e9 if 0 < span.start < span.end else None
    return {"error": error, "seconds": seconds, "metadata": metadata}


def with_outcome(event: Json, outcome: Json) -> Json:
    """What `outcome_of` gave takes the place of the bare `error.type` in the event's metadata."""
    metadata = {name: value for name, value in event["metadata"].items() if name != "error"} | outcome["metadata"]
    full = event | {name: value for name, value in outcome.items() if value is not None} | {"metadata": metadata}
    if (outcome["error"] or metadata.get("incomplete")) and not (event["response"] or event["tool_calls"]):
        # Some instrumentations record an empty answer where there was none.
        full["response"] = None
        full["messages"] = without_answer(event["messages"] or []) or None
    return full


def _of_the_reply(span: Span, attributes: Json) -> Json:
    request = object_in(attributes.get("llm.invocation_parameters"))
    metadata = outcome_in(object_in(attributes.get("output.value")))
    metadata |= {name: count for name, keys in TOKENS.items() if (count := first(attributes, *keys)) is not None}
    reason = structured(first(attributes, *_FINISH_REASON))
    reason = next(iter(reason), None) if isinstance(reason, list) else reason
    reason = reason or metadata.pop("finish_reason", None) or dialects.finish_reason_of(span)
    is_streamed = first(attributes, *STREAMED) or request.get("stream")
    if reason and reason != UNFINISHED:
        metadata["finish_reason"] = reason
    elif reason or (is_streamed and "output_tokens" not in metadata):
        metadata["incomplete"] = True
    asked_for = first(attributes, *_FORMAT)
    if asks_for_json(request) or asks_for_json({"format": object_in(asked_for) or asked_for}):
        metadata["json_output"] = True
    return metadata


def _failure(span: Span, attributes: Json, *, has_finished: bool) -> CallFailure | None:
    """An exception on a span that finished all the same was handled, as by a retry."""
    raised = next((log.attributes for log in reversed(span.logs) if log.name == "exception"), {})
    error_type = first(attributes, "error.type")
    if not (span.failed or error_type or (raised and not (has_finished or span.succeeded))):
        return None
    message = str(first(raised, "exception.message") or span.status_message or first(attributes, "error.message") or "")
    # OpenTelemetry's own way to set a span's status is "Type: message".
    named = _NAMED_KIND.match(span.status_message)
    kinds = (error_type, first(raised, "exception.type"), named and named[1])
    kind = next((str(kind) for kind in kinds if kind and kind != "_OTHER" and not error_status(kind)), PROVIDER_ERROR)
    message = message.removeprefix(named[0]) if named else message
    statuses = (*(attributes.get(name) for name in _STATUS), (found := _NAMED_STATUS.search(message)) and found[1])
    status, code = next(filter(None, map(error_status, statuses)), None), _NAMED_CODE.search(message)
    return CallFailure(kind.rpartition(".")[2], message, status, code[1] if code else None)
