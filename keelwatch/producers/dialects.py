"""Reads a request and its reply, whole or streamed, as OpenAI, Anthropic and Ollama spell them.

Servers that are only compatible leave out anything, so nothing here counts on a field or on its type.
"""

import base64
import contextlib
import json
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from keelwatch.records.event import Json


@dataclass
class Reply:
    text: list[str] = field(default_factory=list)
    calls: dict[object, Json] = field(default_factory=dict)
    model: str | None = None
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)

    def say(self, *texts: object) -> None:
        self.text += [text for text in texts if isinstance(text, str)]

    def call(self, place: object, call_id: object = None, name: object = None, arguments: object = None) -> None:
        """Arguments that come as text may come in pieces."""
        call = self.calls.setdefault(str(place), {"id": None, "name": None, "arguments": ""})
        call["id"], call["name"] = call_id or call["id"], name or call["name"]
        if isinstance(arguments, str) and isinstance(call["arguments"], str):
            call["arguments"] += arguments
        elif arguments:
            call["arguments"] = arguments

    def note(self, part: Json, finish_reason: object = None) -> None:
        self.model = _text(part.get("model")) or self.model
        self.finish_reason = _text(finish_reason) or self.finish_reason
        for name, count in _object(part.get("usage")).items():
            if isinstance(count, int) and name in _TOKENS:
                self.usage[_TOKENS[name]] = count


Dialect = Callable[[Reply, Json], None]
"""Adds one part to a reply: the whole of it, or one chunk of a stream."""

_TOKENS = {
    **dict.fromkeys(("input_tokens", "prompt_tokens", "prompt_eval_count"), "input_tokens"),
    **dict.fromkeys(("output_tokens", "completion_tokens", "eval_count"), "output_tokens"),
}


def chat_completions(reply: Reply, part: Json) -> None:
    reply.note(part)
    for choice in [choice for choice in _objects(part.get("choices")) if not choice.get("index")][:1]:
        message = _object(choice.get("delta") or choice.get("message"))
        reply.note({}, choice.get("finish_reason"))
        reply.say(text_of(message.get("content")), message.get("refusal"), choice.get("text"))
        reply.say(_object(message.get("audio")).get("transcript"))
        for call in _objects(message.get("tool_calls")):
            function = _object(call.get("function") or call.get("custom"))
            place = call.get("index")
            if place is None:
                place = call.get("id") or next(reversed(reply.calls), 0)
            reply.call(place, call.get("id"), function.get("name"), function.get("arguments") or function.get("input"))
        if function := _object(message.get("function_call")):
            reply.call(0, None, function.get("name"), function.get("arguments"))


def responses(reply: Reply, part: Json) -> None:
    kind, place = part.get("type"), part.get("output_index")
    if kind in ("response.output_text.delta", "response.refusal.delta"):
        reply.say(part.get("delta"))
    elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
        reply.call(place, arguments=part.get("delta"))
    elif kind in ("response.output_item.added", "response.output_item.done"):
        _tool_item(reply, place, _object(part.get("item")))
    else:
        whole = _object(part.get("response")) or ({} if kind else part)
        status = whole.get("status")
        reply.note(whole, None if status in ("queued", "in_progress") else status)
        if items := _objects(whole.get("output")):
            reply.text = [text_of(item.get("content"), "") for item in items if item.get("type") == "message"]
            for place, item in enumerate(items):
                _tool_item(reply, place, item)


def _tool_item(reply: Reply, place: object, item: Json) -> None:
    kind = _text(item.get("type"))
    if kind.endswith("_call"):
        reply.calls.pop(str(place), None)
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        reply.call(place, item.get("call_id") or item.get("id"), item.get("name") or kind[:-5], arguments)


def anthropic_messages(reply: Reply, part: Json) -> None:
    message, delta = _object(part.get("message")) or part, _object(part.get("delta"))
    reply.note(message, message.get("stop_reason") or delta.get("stop_reason"))
    blocks = [*enumerate(_objects(message.get("content"))), (part.get("index"), _object(part.get("content_block")))]
    for place, block in blocks:
        if block.get("type") == "text":
            reply.say(block.get("text"))
        elif _text(block.get("type")).endswith("tool_use"):
            reply.call(place, block.get("id"), block.get("name"), block.get("input"))
    reply.say(delta.get("text"))
    if delta.get("partial_json"):
        reply.call(part.get("index"), arguments=delta["partial_json"])


def ollama(reply: Reply, part: Json) -> None:
    message = _object(part.get("message"))
    reply.note({**part, "usage": part}, part.get("done") and (part.get("done_reason") or "stop"))
    reply.say(message.get("content"), part.get("response"))
    for call in _objects(message.get("tool_calls")):
        function = _object(call.get("function"))
        reply.call(len(reply.calls), call.get("id"), function.get("name"), function.get("arguments"))


def exchange_of(dialect: Dialect, request: bytes, body: bytes | bytearray, *, streamed: bool) -> Json:
    reply, parts = Reply(), 0
    for part in _parts(body, streamed):
        dialect(reply, part)
        parts += 1
    return fields_of(next(_parts(request, False), {}), reply if parts else None, streamed=streamed)


def fields_of(request: Json, reply: Reply | None, *, streamed: bool = False) -> Json:
    """An event's fields. With no reply, the response counts as not captured."""
    messages = _messages(request)
    asked = [text_of(message.get("content")) for message in messages if message.get("role") == "user"]
    # Tool results come back in a user's message too, with no text of their own.
    question = next(filter(None, reversed(asked)), None)
    known = reply or Reply()
    metadata = {
        "finish_reason": known.finish_reason,
        **known.usage,
        "incomplete": True if streamed and not known.finish_reason else None,
    }
    text = "".join(known.text)
    says_more = any("role" in message for message in messages) and messages != [{"role": "user", "content": question}]
    return {
        "request": question,
        "response": text if text or known.finish_reason or known.calls else None,
        "model": known.model or _text(request.get("model")) or None,
        "messages": messages if says_more else None,
        "tool_calls": [_tool_call(call) for call in known.calls.values()] or None,
        "metadata": {name: value for name, value in metadata.items() if value is not None} or None,
    }


def text_of(content: object, between: str = "\n") -> str:
    """Of a message's content: a text, or a list of parts. Reasoning and media are not what was said."""
    parts = content if isinstance(content, list) else [content]
    texts = (
        part.get("text") or part.get("refusal") if isinstance(part, dict) else part
        for part in parts
        if not (isinstance(part, dict) and "reasoning" in _text(part.get("type")))
    )
    return between.join(text for text in texts if isinstance(text, str))


def _messages(request: Json) -> list[Json]:
    given = request.get("messages") or request.get("input") or request.get("prompt")
    messages = _objects(given) or ([{"role": "user", "content": text_of(given)}] if given else [])
    system = request.get("system") or request.get("instructions")
    return [{"role": "system", "content": system}, *messages] if system else messages


def _tool_call(call: Json) -> Json:
    arguments = call["arguments"] or {}
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    return {name: value for name, value in (call | {"arguments": arguments}).items() if value is not None}


def _parts(body: bytes | bytearray, streamed: bool) -> Iterator[Json]:
    """The JSON objects in one document, in server-sent events, in JSON Lines, or in Bedrock's frames."""
    pending = b""
    for line in _lines(bytes(body)) if streamed else [bytes(body)]:
        if line.startswith(b"data:"):
            line = pending = pending + line[5:]
        elif not line:
            pending = b""
        try:
            part = json.loads(line)
        except ValueError:
            continue
        pending = b""
        if isinstance(part, dict):
            yield part


def _lines(body: bytes) -> Iterator[bytes]:
    """An AWS frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""
    at = 0
    # A frame is under 16 MiB, so it starts with a NUL, as no text does.
    while body.startswith(b"\0", at) and at + 12 <= len(body):
        length, headers = struct.unpack_from(">II", body, at)
        with contextlib.suppress(ValueError, KeyError, TypeError):
            yield base64.b64decode(json.loads(body[at + 12 + headers : at + length - 4])["bytes"])
        at += max(length, 16)
    yield from body[at:].splitlines()


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
