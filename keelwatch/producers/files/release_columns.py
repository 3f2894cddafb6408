"""Reads what a row's model call ran on: its labels, system prompt, tools and sampling settings. And how it ended.

This is a step of its own, after `columns` has read the exchange, because a row is known by that exchange alone in the
stores that were filled before these were read.
"""

import contextlib
import re
import unicodedata
from typing import Any

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.files.rows import NULLS, as_name, bare_name
from keelwatch.records.call_failure import CallFailure
from keelwatch.records.call_outcome import is_error, outcome_in
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import parse_json, uncut
from keelwatch.records.request_settings import (
    SAMPLING,
    asks_for_json,
    opening,
    prompt_left_out_by,
    sampling_of,
    system_messages_of,
    tools_offered,
)

_TOKENS = {"input_tokens": ("prompt_tokens",), "output_tokens": ("completion_tokens",)}
_IN_METADATA = (*SAMPLING, "system_fingerprint", "finish_reason", *_TOKENS)
RELEASE_FIELDS: dict[str, tuple[str, ...]] = {
    "version": ("app_version", "service_version", "release"),
    "environment": ("env", "deployment_environment", "deployment_environment_name"),
    "step": ("step_name",),
    "system_prompt": ("system", "system_message", "system_instruction", "system_instructions", "instructions"),
    "tool_definitions": ("tools", "functions", "available_tools"),
    "error": ("error_message", "exception"),
    "seconds": tuple(
        f"{name}_{unit}"
        for unit in ("s", "seconds", "ms")
        for name in ("duration", "latency", "elapsed", "response_time")
    ),
    **dict.fromkeys(_IN_METADATA, ()),
    **_TOKENS,
}
"""For each field, the other names that it is known by. An earlier one wins."""

_LABELS = ("version", "environment", "step")
SHARED = (*_LABELS, "system_prompt", "tool_definitions", *SAMPLING)
"""What rows have from an object that wraps them."""

_OF_A_DEFINITION = {"description", "parameters", "input_schema", "inputSchema", "server_label"}
_OF_A_CALL = {"arguments", "args", "input", "result", "output", "id"}

Cells = dict[str, tuple[str, Any]]
"""For each field that a row has, its column and its value."""


def with_release(event: Json, cells: Cells, request: object, response: object) -> Json:
    """`request` and `response` are as the row has them, which may be the bodies of the call."""
    request, response = (body if isinstance(body, dict) else {} for body in (request, response))
    full, metadata, prompt = dict(event), sampling_of(event), []
    if request or response:
        metadata |= _metadata_in(request, response)
        prompt = system_messages_of(request)
        # Only a whole body says that there were none.
        if (tools := tools_offered(request)) is not None and (tools or "model" in request) and _can_be_taken(tools):
            full["tool_definitions"] = tools
    for field, (column, value) in cells.items():
        if _is_blank(field, value):
            # A table has every column in every row.
            if column == field:
                full.pop(column, None)
        elif field == "system_prompt":
            prompt = system_messages_of({"system": value})
        elif field == "tool_definitions":
            if (tools := _definitions(column, value)) is not None:
                full.pop(column, None)
                full[field] = tools
        elif field in _IN_METADATA:
            metadata[field] = _count(value) if field in _TOKENS else _number(value) if field in SAMPLING else value
        else:
            full[field] = _read(field, column, value)
    if is_error(response.get("error")) and not is_error(full.get("error")):
        failure = CallFailure.in_reply(response)
        full["error"], metadata = failure.text, metadata | failure.metadata
    if is_error(full.get("error")) and (full.get("response") == "" or "error" in response) and "response" in full:
        # An empty cell, or the body of the error, is no answer.
        full["response"] = None
    if messages := _with_prompt(full, prompt):
        full["messages"] = messages
        full.pop(cells.get("system_prompt", ("",))[0], None)
    if (
        request
        and isinstance(messages := full.get("messages"), list)
        and (cause := prompt_left_out_by(request, messages))
    ):
        metadata["cut_by"] = cause
    _name_the_served_model(full, request, response)
    # A column that has the name already is kept among the metadata by intake.
    added = {name: value for name, value in metadata.items() if full.get(name) != value}
    if added and isinstance(own := full.get("metadata", {}), dict):
        full["metadata"] = added | own
    return full


def _metadata_in(request: Json, response: Json) -> Json:
    metadata = sampling_of(request) | outcome_in(response)
    if isinstance(fingerprint := response.get("system_fingerprint"), str) and fingerprint:
        metadata["system_fingerprint"] = fingerprint
    if asks_for_json(request):
        metadata["json_output"] = True
    return metadata


def _is_blank(field: str, value: object) -> bool:
    if not isinstance(value, str):
        return value is None
    word = value.strip().lower()
    return word in NULLS and (field, word) != ("reasoning_effort", "none")


def _read(field: str, column: str, value: Any) -> object:
    if field in _LABELS:
        return as_name(value)
    if field == "error":
        return given(value, "message", "type", "code") or value if isinstance(value, dict) else value
    seconds = _number(value)
    return seconds / 1000 if isinstance(seconds, int | float) and bare_name(column).endswith("ms") else seconds


def _number(value: object) -> object:
    """A cell is text. Spreadsheets in much of the world write 0,5."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value).strip()
        with contextlib.suppress(ValueError):
            # 1,200 could be either, and stays text.
            return uncut(float(text if text[-4:-3] == "," else text.replace(",", ".")))
        return text
    return value


def _count(value: object) -> object:
    """A count is whole, so 1,500 and 1.500 are the same."""
    is_grouped = isinstance(value, str) and re.fullmatch(r"[0-9]{1,3}([,.'\s][0-9]{3})+", value.strip())
    number = _number(re.sub(r"[^0-9]", "", str(value)) if is_grouped else value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _definitions(column: str, value: object) -> list[Any] | None:
    """None if a column of another name holds something else, such as the calls that were made."""
    is_named = bare_name(column) not in map(bare_name, RELEASE_FIELDS["tool_definitions"])
    try:
        listed = uncut(parse_json(value)) if isinstance(value, str) else value
    except BadInputError as error:
        if is_named:
            raise BadInputError(f"tool_definitions: {error}") from None
        return None
    tools = tools_offered({"tools": listed}) if isinstance(listed, list) else None
    if tools is None or not _can_be_taken(tools):
        if is_named:
            raise BadInputError(f"tool_definitions: must be a list of objects, {limits.TOOLS:,} at most")
        return None
    return tools if is_named or not any(map(_is_a_call, tools)) else None


def _can_be_taken(tools: list[Any]) -> bool:
    return len(tools) <= limits.TOOLS and all(isinstance(tool, dict) for tool in tools)


def _is_a_call(tool: Json) -> bool:
    inner = tool.get("function")
    names = tool.keys() | (inner.keys() if isinstance(inner, dict) else ())
    return not names & _OF_A_DEFINITION and bool(names & _OF_A_CALL)


def _with_prompt(event: Json, prompt: list[Json]) -> list[Any] | None:
    """None if there is no prompt to add, or no exchange to add it to."""
    messages, request = event.get("messages"), event.get("request")
    if not prompt or (isinstance(messages, list) and prompt[0] in opening(messages)):
        return None
    if messages:
        return [*prompt, *messages] if isinstance(messages, list) else None
    if not (event.keys() >= {"request", "response"} or is_error(event.get("error"))):
        return None
    return [*prompt, {"role": "user", "content": request}] if isinstance(request, str) else prompt


def _name_the_served_model(event: Json, request: Json, response: Json) -> None:
    """The request of a call that failed names an alias, which would look like another model."""
    has_no_answer = event.get("response", "") is None or is_error(event.get("error"))
    if isinstance(served := given(response, "model", "modelVersion"), str) and served.strip():
        event["model"] = served.strip()
    elif request and has_no_answer and event.get("model") == request.get("model"):
        event.pop("model", None)
