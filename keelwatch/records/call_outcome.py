"""How a model call ended, under the keys that every way in gives an event's metadata.

The keys are listed under "Failed calls" in docs/events.md. Any value may come, so nothing here counts on a type.
"""

import re

from keelwatch.records.parts import Json, as_object, given

# Gateways pass on Gemini's and Bedrock's own reasons, alone or after "content_filter: ".
_FILTERED = re.compile(r"filter|safety|prohibited|blocklist|spii|recitation|guardrail|sensitive|refusal|moderat")
_NO_ERROR = {"", "0", "-", "false", "no", "none", "null", "nan", "n/a", "ok"}
_UNFINISHED = ("queued", "in_progress")
_TOKENS = {
    "input_tokens": ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount", "prompt_eval_count"),
    "output_tokens": ("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount", "eval_count"),
}
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")


def is_error(value: object) -> bool:
    """Whether the value of a field named `error` tells of one. Logs fill that field for calls that went well too."""
    return value.strip().lower() not in _NO_ERROR if isinstance(value, str) else bool(value)


def has_failed(metadata: Json) -> bool:
    """Whether a stored event's model call failed. One that Keelwatch refused to send did not."""
    return is_error(metadata.get("error")) and not metadata.get("not_sent")


def is_filtered_reason(finish_reason: object) -> bool:
    """Whether a reply that ended for this reason was stopped by a content filter."""
    return isinstance(finish_reason, str) and _FILTERED.search(finish_reason.lower()) is not None


def finish_reason_in(part: Json) -> str | None:
    """Of a reply, or one of its choices. The Responses API has a status, and beside it why a reply is incomplete."""
    reason = as_object(part.get("incomplete_details")).get("reason")
    reason = reason or given(part, "finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
    if not reason and (part.get("object") == "response" or "output" in part) and part.get("status") not in _UNFINISHED:
        reason = part.get("status")
    return reason if reason and isinstance(reason, str) else None


def tokens_in(usage: Json) -> Json:
    """The counts as `input_tokens` and `output_tokens`. Cached tokens are input, though Anthropic counts them apart."""
    counts = {name: count for name, count in usage.items() if type(count) is int}
    if "input_tokens" in counts:
        counts["input_tokens"] += sum(counts.get(name, 0) for name in _CACHED)
    found = {name: given(counts, *spellings) for name, spellings in _TOKENS.items()}
    return {name: count for name, count in found.items() if count is not None}


def is_refusal(message: Json) -> bool:
    """Whether OpenAI marked it as one, beside its content or in it."""
    parts = content if isinstance(content := message.get("content"), list) else []
    return any(isinstance(part, dict) and part.get("refusal") for part in (message, *parts))


def outcome_in(reply: Json) -> Json:
    """The finish reason, the token counts and `filtered`, as far as the whole body of a reply tells them."""
    choices, output = given(reply, "choices", "candidates"), reply.get("output")
    choice = as_object(choices[0]) if isinstance(choices, list) and choices else reply
    reason = finish_reason_in(choice)
    messages = [choice.get("message"), *(output if isinstance(output, list) else ())]
    is_filtered = is_filtered_reason(reason) or any(is_refusal(as_object(message)) for message in messages)
    found = {"finish_reason": reason, "filtered": is_filtered}
    usage = as_object(given(reply, "usage", "usageMetadata")) or reply
    return {name: value for name, value in found.items() if value} | tokens_in(usage)
