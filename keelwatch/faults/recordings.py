"""Reads recorded tool calls: JSON or JSON Lines of calls, of Keelwatch's events, or of chat transcripts."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.faults.fields import parsed
from keelwatch.gates.base import ToolCall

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


def _transcribed(messages: list[dict[str, Any]]) -> Iterator[ToolCall | str]:
    """OpenAI's messages, and Anthropic's."""
    asked: dict[str, tuple[Any, Any]] = {}
    for number, message in enumerate(messages, 1):
        blocks = _objects(message.get("content"))
        for call in _objects(message.get("tool_calls")):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            asked[str(call.get("id"))] = function.get("name"), function.get("arguments")
        asked |= {str(b.get("id")): (b.get("name"), b.get("input")) for b in blocks if b.get("type") == "tool_use"}
        answers = [message] if message["role"] == "tool" else [b for b in blocks if b.get("type") == "tool_result"]
        for answer in answers:
            if not (question := asked.get(str(answer.get("tool_call_id", answer.get("tool_use_id"))))):
                raise BadInputError(f"message {number} answers a tool call that no message made")
            yield _call(*question, _text(answer.get("content")) or answer.get("content"))
        if message["role"] == "user" and (text := _text(message.get("content"))):
            yield text


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(block.get("text", "")) for block in _objects(content) if block.get("type") == "text")
