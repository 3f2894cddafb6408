"""Reads one event as a model call: the faults that it shows, how long it took, and its tokens."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from keelwatch.divergence.health.json_forms import JsonForm, json_form, opens_as_json, parsed
from keelwatch.divergence.health.scripts import has_stray_word
from keelwatch.divergence.health.tool_schemas import schema_of
from keelwatch.divergence.llm.replies import is_truncated
from keelwatch.records.base import Interaction
from keelwatch.records.call_faults import CallFault
from keelwatch.records.call_outcome import finish_reason_in, has_failed, is_filtered_reason, tokens_in
from keelwatch.records.marks import is_mark
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import canonical

ANSWERS_IN_JSON, ANSWERS_UNFENCED = "answers in JSON", "answers with no code fence"
"""Two of a call's `traits`. The others are the names of tools, after ARGUMENTS_OF."""
ARGUMENTS_OF = "arguments of "

MOST_CALLS = 32
"""So many of an answer's tool calls are checked."""
MOST_STEPS = 50_000
"""For one answer, its arguments' values times their schemas' subschemas. Each value may be tried against each."""

_USAGE = ("usage", "token_usage", "usage_metadata", "usageMetadata")
_MILLISECONDS = ("latency_ms", "duration_ms", "latencyMs", "durationMs")
_MASKED = re.compile(r"\[masked:[a-z-]+\]")
_CUT_BY_INTAKE = re.compile(r"\n\[cut from \d+ characters, sha256 [0-9a-f]{64}\]\Z")


@dataclass
class CheckedCall:
    """What one event shows of its model call. It holds no text."""

    checks: dict[CallFault, bool] = field(default_factory=dict)
    """Each fault that the call could have shown, and whether it does. Empty if it could not be checked."""
    traits: dict[str, bool] = field(default_factory=dict)
    """What is a fault only in a release that has the habit, such as an answer that is not JSON."""
    is_malformed: bool = False
    """Its answer opens as JSON does, and does not parse."""
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    http_status: int | None = None
    is_whole: bool = False
    """It neither failed nor was left early by the app, so its duration and tokens are those of an answer."""
    ended_as_usual: bool = False
    """It gives a finish reason, and that is no fault."""
    request_size: int = 0
    answer_size: int = 0
    """These two are in bytes."""
    shows_history: bool = False
    """Its messages are all that the model was given of its conversation."""

    @property
    def has_failed(self) -> bool:
        return self.checks.get("error", False)

    def note(self, fault: CallFault, found: bool) -> None:
        self.checks[fault] = found or self.checks.get(fault, False)


def read_call(event: Interaction, details: Json) -> CheckedCall:
    """`details` are those of the event's text. Any value may stand under any key of their metadata."""
    metadata = details.get("metadata") or {}
    if event.text is None or _was_not_sent(metadata):
        return CheckedCall()
    call, reason = CheckedCall(), ""
    if metadata:
        call, reason = _measured(metadata), (finish_reason_in(metadata) or "").lower().replace("-", "_")
    filtered = metadata.get("filtered") is True or is_filtered_reason(reason)
    call.checks["error"] = not filtered and (reason in ("error", "failed") or has_failed(metadata))
    if call.has_failed or metadata.get("incomplete") is True:
        return call
    answer, cut = event.text.response.strip(), reason == "incomplete" or is_truncated(reason)
    call.checks |= {"filtered": filtered, "cut": cut}
    if filtered:
        return call
    calls = [each for each in details.get("tool_calls") or () if isinstance(each, dict)][:MOST_CALLS]
    call.is_whole, call.ended_as_usual = True, bool(reason) and not cut
    _measure_sizes(call, event, details, calls)
    if event.has_response:
        # Some logs keep the finish reason of an answer that calls tools, and not the calls.
        call.checks["empty"] = not (answer or event.tools or "tool" in reason or "function" in reason)
    if reason == "malformed_function_call":
        call.checks["broken_json"] = True
    has_words = bool(answer) and not is_mark(answer)
    if has_words:
        call.checks["stray_script"] = has_stray_word(answer, event.text.request, _context(details))
    # What is cut is broken JSON too, and that is one fault.
    if not cut:
        for name, each in zip(event.tools, calls, strict=False):
            _check_tool_call(call, event, name, each)
        if has_words and not (event.tools or _was_cut_by_intake(answer)):
            _check_json(call, answer, _asks_for_json(metadata))
    return call


def _was_not_sent(metadata: Json) -> bool:
    """Whether the SDK refused the call for an unapproved tool. An older one says so only in the error."""
    return bool(metadata.get("not_sent")) or str(metadata.get("error")).startswith("refused: the definition")


def _measured(metadata: Json) -> CheckedCall:
    usage = given(metadata, *_USAGE)
    counts = usage | metadata if isinstance(usage, dict) else metadata
    seconds = _number(metadata.get("seconds"))
    if seconds is None and (milliseconds := _number(given(metadata, *_MILLISECONDS))) is not None:
        seconds = milliseconds / 1000
    tokens, status = tokens_in(counts), _number(metadata.get("http_status"))
    read, written = (_number(tokens.get(name, counts.get(name))) for name in ("input_tokens", "output_tokens"))
    return CheckedCall(
        seconds=None if seconds is None else round(seconds, 3),
        input_tokens=None if read is None else int(read),
        output_tokens=None if written is None else int(written),
        http_status=int(status) if status and 400 <= status < 600 else None,
    )


def _number(value: object) -> float | None:
    """Logs may have it as text."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            return number if 0 <= (number := float(value)) < 2**31 else None
    return None


def _measure_sizes(call: CheckedCall, event: Interaction, details: Json, calls: list[Json]) -> None:
    if event.text is None or (call.seconds, call.input_tokens, call.output_tokens) == (None, None, None):
        return
    call.answer_size = len(event.text.response.encode()) + (len(canonical(calls)) if calls else 0)
    call.request_size = len(event.text.request.encode())
    if (messages := details.get("messages")) and not details["metadata"].get("cut_by"):
        # The system prompt is the app's, and its growth is no user's doing.
        prompt = messages[0].get("content") if messages[0].get("role") in ("system", "developer") else None
        rest = len(event.text.details.encode()) - (len(prompt.encode()) if isinstance(prompt, str) else 0)
        call.request_size, call.shows_history = max(rest - call.answer_size, call.request_size), True


def _context(details: Json) -> Iterator[str]:
    for message in details.get("messages") or ():
        if read_message(message).role != "assistant":
            yield canonical(message)


def _asks_for_json(metadata: Json) -> bool:
    stated = metadata.get("response_format")
    kind = stated.get("type") if isinstance(stated, dict) else stated
    return metadata.get("json_output") is True or kind in ("json", "json_object", "json_schema")


def _check_json(call: CheckedCall, answer: str, asked: bool) -> None:
    form = json_form(_unmasked(answer)) if answer[0] in "{[`" else JsonForm.NONE
    if asked:
        # A schema may ask for a single word or number.
        call.note("broken_json", form != JsonForm.BARE and not _is_scalar(answer))
        return
    call.is_malformed = form == JsonForm.NONE and opens_as_json(answer)
    call.traits[ANSWERS_IN_JSON] = form != JsonForm.NONE or call.is_malformed
    if form != JsonForm.NONE:
        call.traits[ANSWERS_UNFENCED] = form == JsonForm.BARE


def _is_scalar(answer: str) -> bool:
    return len(parsed(f"[{answer}]") or ()) == 1


def _check_tool_call(call: CheckedCall, event: Interaction, name: str, made: Json) -> None:
    if event.tool_digests is not None and name != "unnamed":
        call.note("unknown_tool", name not in event.tool_digests)
        if name not in event.tool_digests:
            return
    inner, schema = made.get("function"), schema_of(name, event)
    stated: Any = given(inner if isinstance(inner, dict) else made, "arguments", "input", "args")
    if stated is None and not event.has_response:
        return
    arguments, text = stated, stated.strip() if isinstance(stated, str) else None
    if text:
        # A custom tool takes free text.
        if is_mark(text) or _was_cut_by_intake(text) or not (schema or text.startswith(("{", "["))):
            return
        arguments = {} if text == "null" else parsed(_unmasked(text))
        call.note("broken_json", arguments is None)
        if arguments is None:
            return
    is_bare = not arguments or text == ""
    # Arguments that are absent may only not have been reported.
    if schema and schema.needs_arguments and stated is not None:
        call.note("no_arguments", is_bare)
    elif not schema or schema.takes_arguments:
        call.traits[ARGUMENTS_OF + name] = call.traits.get(ARGUMENTS_OF + name, True) and not is_bare
    if schema and not is_bare:
        text = text or canonical(arguments)
        steps = schema.subschemas * (text.count(",") + 1)
        if steps * min(len(event.tools), MOST_CALLS) <= MOST_STEPS and "[masked:" not in text:
            call.note("bad_arguments", not isinstance(arguments, dict) or schema.fault_in(arguments) is not None)


def _unmasked(text: str) -> str:
    """A secret that was a bare number left a mark that does not parse."""
    return _MASKED.sub("1", text) if "[masked:" in text else text


def _was_cut_by_intake(text: str) -> bool:
    return text.endswith("]") and _CUT_BY_INTAKE.search(text[-120:]) is not None
