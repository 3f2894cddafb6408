"""Reads recorded tool calls: JSON or JSON Lines of calls, of Keelwatch's events, or of chat transcripts."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.faults.fields import parsed
from keelwatch.gates.base import ToolCall
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call, given

# Joined files have byte order marks within, and DOS ends a file with 1A.
_BLANK = re.compile(r"[\s\ufeff\x1a]*")


def read_conversations(text: str) -> list[list[ToolCall | str]]:
    """Raises BadInputError, with the line, for anything else. Calls with no conversation_id stand alone."""
    conversations: dict[object, list[ToolCall | str]] = {}
    for line, document in _documents(text):
        rows = document if isinstance(document, list) and not _is_transcript(document) else [document]
        for number, row in enumerate(rows, 1):
            try:
                steps = _steps({"messages": row} if _is_transcript(row) else row)
            except BadInputError as error:
                raise BadInputError(f"line {line}{f', item {number}' * (rows is document)}: {error}") from None
            named = isinstance(row, dict) and "messages" not in row and row.get("conversation_id") not in (None, "")
            conversations.setdefault(
                str(row["conversation_id"]) if named else (line, number, len(conversations)), []
            ).extend(steps)
    return list(conversations.values())


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadInputError(f"line {error.lineno}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise BadInputError(f"line {line}: nested too deeply, or a number has too many digits") from None
        yield line, document


def _is_transcript(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and "role" in item for item in value)


def _steps(row: Any) -> list[ToolCall | str]:
    if not isinstance(row, dict):
        raise BadInputError("a row must be a JSON object")
    if row.get("injected") or row.get("probe"):
        return []
    if _is_transcript(row.get("messages")):
        return list(_transcribed(row["messages"]))
    use = row["tool_use"] if isinstance(row.get("tool_use"), dict) else row
    if use.get("status") == "blocked" or use.get("error"):
        return []
    if (tool := use.get("tool") or use.get("name")) and "result" in use:
        return [_call(tool, use.get("arguments"), use["result"])]
    if "request" in row and not tool:
        return [row["request"]] if isinstance(row["request"], str) else []
    raise BadInputError("a row needs tool, arguments and result; or tool_use; or request; or messages")


def _call(tool: Any, arguments: Any, result: Any) -> ToolCall:
    arguments = {} if arguments is None else parsed(arguments)
    return ToolCall(str(tool), arguments if isinstance(arguments, Mapping) else {"input": arguments}, result)


def _transcribed(messages: list[Json]) -> Iterator[ToolCall | str]:
    calls: dict[str, Json] = {}
    for number, fields in enumerate(messages, 1):
        message = read_message(fields)
        calls |= {str(call.get("id")): call for call in map(flat_call, message.calls)}
        results: Sequence[tuple[Any, Any]] = message.results if "content" in fields and message.role != "tool" else []
        if fields["role"] == "tool":
            # `read_message` keeps only a tool's words, and a fault needs all of its data.
            results = [(given(fields, "tool_call_id", "tool_use_id"), fields.get("content"))]
        for call_id, result in results:
            if (call := calls.get(str(call_id))) is None:
                raise BadInputError(f"message {number} answers a tool call that no message made")
            yield _call(call.get("name"), call.get("arguments"), _text_in(result) or result)
        if message.role == "user" and (text := "\n".join(message.texts)):
            yield text


def _text_in(result: Any) -> str | None:
    """Only of parts that say they are text: a row of data may have a field of that name too."""
    parts = result if isinstance(result, list) else []
    return read_message([part for part in parts if isinstance(part, dict) and part.get("type") == "text"]).text()
