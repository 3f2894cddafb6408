"""ShareGPT's conversations, with the ways in which data sets add a system prompt and function calls to them."""

import hashlib
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.otlp.event_fields import written_time
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.messages import ChatMessage, read_message
from keelwatch.records.parts import Json, flat_call, given
from keelwatch.records.request_settings import tools_offered

AGENT = "sharegpt"
HISTORY = 40
"""How many earlier messages an exchange has, beside the system prompt and the question."""

_TURNS = ("conversations", "conversation", "items", "messages")
_CALLS = ("function_call", "tool_call", "tool_calls")
_ROLES = {
    **dict.fromkeys(("chatgpt", "bing", "bard", "claude", *_CALLS), "assistant"),
    **dict.fromkeys(("function_response", "function_result", "tool_response", "tool_result"), "tool"),
}
_CALL_TAGS = re.compile(r"<(?:tool_call|functioncall)>")
_CALL_END = re.compile(r"</(?:tool_call|functioncall)>|<\|endoftext\|>")
# Glaive's sets have the arguments in single quotes, within JSON.
_QUOTED_ARGUMENTS = re.compile(r"""\{\s*"name":\s*"([^"]*)",\s*"arguments":\s*'(.*)'\s*\}""", re.DOTALL)


class Conversations:
    """The reader of one file's conversations. Each answer is an exchange, and each result a call of a tool."""

    def __init__(self) -> None:
        self._shapes = hashlib.sha256()

    @staticmethod
    def fits(row: ExportRow) -> bool:
        turns = _turns_of(row)
        if any(isinstance(turn, dict) and "from" in turn for turn in turns[:2]):
            return True
        first = next(iter(turns), None)
        is_one_exchange = "messages" in row.options.columns or row.has_any("response", "output")
        if isinstance(first, dict):
            return "role" in first and not (is_one_exchange or row.has_any("messages", "items"))
        return row.has("conversations") and not is_one_exchange

    @staticmethod
    def has_said_turns(row: ExportRow) -> bool:
        """Some data sets repeat the first turn in columns of its own."""
        return any(isinstance(turn, dict) and turn.keys() >= {"from", "value"} for turn in _turns_of(row)[:2])

    def events(self, row: ExportRow, agent: str | None) -> Iterator[tuple[int, Json | str]]:
        """Each with the number of its turn. A text says what was passed over."""
        listed = [*_turns_of(row), *filter(None, [row.object("chosen")])]
        if not listed and row.get(*_TURNS) not in ([], "[]"):
            raise BadInputError("conversations: must be a list of turns")
        turns = [message for number, turn in enumerate(listed, 1) for message in _messages(number, turn)]
        # Of the lengths alone, since an id outlives erased text and must not confirm a guess at it.
        self._shapes.update(repr([len(str(message)) for _, message in turns]).encode())
        shared = {
            "agent_id": row.name("agent_id", "agent", "agent_name") or agent or AGENT,
            "conversation_id": row.name("conversation_id", "id") or f"{AGENT}-{self._shapes.hexdigest()[:16]}",
            "user_id": row.name("user_id"),
            "time": written_time(row.time("time", "timestamp", "created_at")),
        }
        prompt = [{"role": "system", "content": text}] if (text := row.name("system", "system_prompt")) else []
        about = {"model": row.name("model", "model_name"), "tool_definitions": _tools(row)}
        events = [*_events(turns, prompt)]
        for number, event in events:
            yield number, shared | event | ({} if "tool_use" in event else about)
        if not events:
            yield 0, "conversation with no answer"


def _turns_of(row: ExportRow) -> list[Any]:
    return row.items(*_TURNS)


def _tools(row: ExportRow) -> list[Json] | None:
    tools = tools_offered({"tools": [*map(decoded, row.items("tools", "functions"))]})
    return tools if tools and len(tools) <= limits.TOOLS and all(isinstance(tool, dict) for tool in tools) else None


def _messages(number: int, turn: object) -> Iterator[tuple[int, Json]]:
    if not isinstance(turn, dict) or not isinstance(speaker := given(turn, "from", "role"), str):
        raise BadInputError(f"turn {number}: must be an object that says who it is from")
    speaker = speaker.strip().lower().replace("-", "_")
    said = given(turn, "value", "content", "text")
    message = read_message({"role": _ROLES.get(speaker, speaker), "tool_calls": turn.get("tool_calls")})
    if not message.has_known_role:
        raise BadInputError(f"turn {number}: it is from neither the user, the assistant, the system nor a tool")
    if message.role == "tool":
        yield from ((number, {"role": "tool", "content": result}) for result in _results(said))
    elif message.role == "assistant":
        said, calls = _split(said, is_call=speaker in _CALLS)
        calls += map(flat_call, message.calls)
        yield number, {"role": "assistant", "content": said, **({"tool_calls": calls} if calls else {})}
    else:
        yield number, {"role": message.role, "content": said}


def _split(said: Any, *, is_call: bool) -> tuple[Any, list[Json]]:
    """An answer's words, and the calls that stand in it."""
    if is_call and (calls := _calls(said)):
        return "", calls
    if not isinstance(said, str):
        return said, []
    words, *tagged = _CALL_TAGS.split(said)
    calls = []
    for piece in tagged:
        inner, *after = _CALL_END.split(piece, 1)
        if not (found := _calls(inner.strip())):
            return said, []
        calls, words = calls + found, words + "".join(after)
    return words.strip() if calls else said, calls


def _calls(said: object) -> list[Json]:
    if isinstance(said, str) and (quoted := _QUOTED_ARGUMENTS.fullmatch(said.strip())):
        return [{"name": quoted[1], "arguments": quoted[2]}]
    listed = value if isinstance(value := decoded(said), list) else [value]
    calls = [flat_call({"arguments": call.get("parameters")} | call) for call in listed if isinstance(call, dict)]
    return calls if len(calls) == len(listed) and all("name" in call for call in calls) else []


def _results(said: object) -> list[object]:
    if not (isinstance(said, str) and "<tool_response>" in said):
        return [said]
    return [piece.partition("</tool_response>")[0].strip() for piece in said.split("<tool_response>")[1:]]


def _events(turns: list[tuple[int, Json]], prompt: list[Json]) -> Iterator[tuple[int, Json]]:
    history: deque[Json] = deque(maxlen=HISTORY)
    question: Json | None = None
    waiting: deque[Json] = deque()
    for place, (number, message) in enumerate(turns):
        read: ChatMessage = read_message(message)
        if read.role == "system" and not history:
            prompt = prompt if message in prompt else [*prompt, message]
            continue
        if read.role == "assistant":
            is_kept = question is None or any(earlier is question for earlier in history)
            yield number, {"messages": [*prompt, *([] if is_kept else [question]), *history, message]}
            waiting.extend(read.calls)
        elif read.role == "tool":
            is_alone = place + 1 == len(turns) or turns[place + 1][1]["role"] != "tool"
            yield from ((number, use) for use in _uses(waiting, decoded(message["content"]), is_alone))
        elif read.asks:
            question = message
            waiting.clear()
        history.append(message)


def _uses(waiting: deque[Json], result: Any, is_alone: bool) -> Iterator[Json]:
    """Results come in the order of their calls. Those of parallel calls may be one list."""
    is_listed = is_alone and isinstance(result, list) and len(result) == len(waiting) > 1
    for each in result if is_listed else [result] if waiting else []:
        call, named = waiting.popleft(), decoded_object(each)
        value = named["content"] if named.keys() == {"name", "content"} else each
        yield {"tool_use": {"name": call.get("name"), "arguments": decoded(call.get("arguments")), "result": value}}
