"""Reads a request and its reply, whole or streamed, as OpenAI, Anthropic and Ollama spell them.

Servers that are only compatible leave out anything, so nothing here counts on a field or on its type.
"""

import base64
import contextlib
import json
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelwatch.producers.integrations.streamed_calls import StreamedCalls
from keelwatch.producers.sdk.calls import CallEnd
from keelwatch.producers.sdk.turns import Answer
from keelwatch.records import marks
from keelwatch.records.bodies import messages_sent
from keelwatch.records.call_failure import PROVIDER_ERROR, CallFailure
from keelwatch.records.call_outcome import finish_reason_in, is_error, is_filtered_reason, is_refusal, tokens_in
from keelwatch.records.messages import latest_first, question_in, read_message, without_answer
from keelwatch.records.parts import Json, as_object, as_objects, flat_call
from keelwatch.records.request_settings import (
    asks_for_json,
    opening,
    prompt_left_out_by,
    sampling_of,
    tools_offered,
    uses_stored_prompt,
)

SERVED_MODEL_HEADER = "x-ms-served-model"

_FAILED = ("error", "failed")
_ENDED_EARLY = CallFailure(PROVIDER_ERROR, "The stream ended before the reply did.")


@dataclass
class ModelReply:
    """What a model answered, gathered from a whole reply or from the chunks of a stream."""

    text: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    """They stand for the text, if the reply has none."""
    calls: StreamedCalls = field(default_factory=StreamedCalls)
    model: str | None = None
    """The one that served the call, if the reply names it."""
    system_fingerprint: str | None = None
    id: str | None = None
    """The provider's, by which the server knows other reports of the same call."""
    instructions: list[Json] = field(default_factory=list)
    """The messages of a stored prompt, which the Responses API gives back filled in."""
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)
    """As the provider names the counts."""
    is_refusal: bool = False
    failure: CallFailure | None = None
    """One that the reply itself tells of, though it came with a status of success."""

    @property
    def has_begun(self) -> bool:
        return any(self.text) or bool(self.marks or self.calls)

    def as_answer(self) -> Answer:
        return Answer("".join(self.text), self.calls.as_json(), self.id)

    def say(self, *texts: object) -> None:
        self.text += [text for text in texts if isinstance(text, str)]

    def hear(self, message: Json, between: str = "") -> None:
        """Takes what is said in a message, or in a piece of one, but not its tool calls."""
        heard = read_message({**message, "role": "assistant", "content": message.get("content")})
        self.text.append(between.join(heard.texts))
        self.marks += heard.marks
        self.is_refusal |= is_refusal(message)

    def note(self, part: Json, finish_reason: object = None) -> None:
        self.model = _text(part.get("model")) or self.model
        self.system_fingerprint = _text(part.get("system_fingerprint")) or self.system_fingerprint
        self.finish_reason = _text(finish_reason) or self.finish_reason
        self.usage |= {name: count for name, count in as_object(part.get("usage")).items() if isinstance(count, int)}
        if is_error(part.get("error")):
            self.failure = CallFailure.in_reply(part)
        elif finish_reason in _FAILED and not self.failure:
            self.failure = CallFailure(PROVIDER_ERROR, "The reply says that it failed.")


class AzureReply(NamedTuple):
    """What the headers of a reply from Azure say. Its Responses API gives the deployment's name as the model."""

    model: str | None

    @classmethod
    def of(cls, headers: Mapping[str, Any]) -> "AzureReply":
        return cls(_text(headers.get(SERVED_MODEL_HEADER)).strip() or None)

    def served_model(self, named: str | None, deployment: object) -> str | None:
        return self.model or (None if named == deployment else named)


Dialect = Callable[[ModelReply, Json], None]
"""Adds one part to a reply: the whole of it, or one chunk of a stream."""


def chat_completions(reply: ModelReply, part: Json) -> None:
    reply.note(part)
    reply.id = reply.id or _text(part.get("id")) or None
    for choice in [choice for choice in as_objects(part.get("choices")) if not choice.get("index")][:1]:
        reply.note({"error": choice.get("error")}, choice.get("finish_reason"))
        reply.say(choice.get("text"))
        delta, message = as_object(choice.get("delta")), as_object(choice.get("message"))
        if delta:
            reply.hear(delta)
            if as_object(delta.get("audio")).get("expires_at"):
                # A spoken stream ends with this, and may give no finish reason.
                reply.finish_reason = reply.finish_reason or "stop"
            for call in _chat_calls(delta):
                reply.calls.add(call.get("index"), *call_fields(call))
        # Some streams end with the whole message once more.
        elif message and not ("delta" in choice and (any(reply.text) or reply.calls)):
            reply.hear(message, "\n")
            for call in _chat_calls(message):
                reply.calls.start(*call_fields(call))


def _chat_calls(message: Json) -> list[Json]:
    function = as_object(message.get("function_call"))
    return as_objects(message.get("tool_calls")) or [{"index": "function_call", "function": function}] * bool(function)


def call_fields(call: Json) -> tuple[object, object, object]:
    """The id, name and arguments of a tool call, or of a piece of one."""
    flat = flat_call(call)
    return flat.get("id"), flat.get("name"), flat.get("arguments")


def responses(reply: ModelReply, part: Json) -> None:
    kind, place = part.get("type"), part.get("output_index")
    if kind in ("response.output_text.delta", "response.refusal.delta", "response.audio.transcript.delta"):
        reply.say(part.get("delta"))
        reply.is_refusal |= kind == "response.refusal.delta"
    elif kind == "error":
        reply.failure = CallFailure.in_reply(part)
    elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
        call = reply.calls.at(place, part.get("item_id")) or reply.calls.start(place=place)
        call.add(part.get("delta"))
    elif kind in ("response.output_item.added", "response.output_item.done"):
        _tool_item(reply, place, as_object(part.get("item")), is_done=kind.endswith("done"))
    else:
        whole = as_object(part.get("response")) or ({} if kind else part)
        reply.note(whole, finish_reason_in(whole | {"object": "response"}))
        reply.id = _text(whole.get("id")) or reply.id
        reply.instructions = as_objects(whole.get("instructions")) or reply.instructions
        items = as_objects(whole.get("output"))
        if said := [item for item in items if item.get("type") == "message"]:
            reply.text = []
            for item in said:
                reply.hear(item)
        if called := [item for item in items if _is_call(item)]:
            reply.calls = StreamedCalls()
            for item in called:
                reply.calls.start(*_called(item))


def _tool_item(reply: ModelReply, place: object, item: Json, *, is_done: bool) -> None:
    if not _is_call(item):
        return
    call_id, name, arguments = _called(item)
    call = reply.calls.at(place, item.get("id")) if is_done else None
    if call is None or call.name not in (None, name):
        call = reply.calls.start(call_id, name, None, place)
        reply.calls.of_item(call, place, item.get("id"))
    call.id, call.name, call.is_done = call_id, name, is_done
    if arguments:
        call.restart()
        call.add(arguments)


def _is_call(item: Json) -> bool:
    return _text(item.get("type")).endswith("_call")


def _called(item: Json) -> tuple[object, object, object]:
    call_id, name, arguments = call_fields(item)
    return call_id, name or item["type"].removesuffix("_call"), arguments or item.get("action")


def anthropic_messages(reply: ModelReply, part: Json) -> None:
    message, delta = as_object(part.get("message")) or part, as_object(part.get("delta"))
    reply.note(message, message.get("stop_reason") or delta.get("stop_reason"))
    reply.id = reply.id or _text(message.get("id")) or None
    place, content = part.get("index"), message.get("content")
    for block in [*(content if isinstance(content, list) else [content]), part.get("content_block")]:
        if isinstance(block, dict) and _text(block.get("type")).endswith("tool_use"):
            reply.calls.start(*call_fields(block), place)
        elif block is not None:
            reply.hear({"content": block})
    reply.say(delta.get("text"))
    if delta.get("partial_json"):
        (reply.calls.at(place) or reply.calls.start(place=place)).add(delta["partial_json"])


def ollama(reply: ModelReply, part: Json) -> None:
    message = as_object(part.get("message"))
    reply.note({**part, "usage": part}, part.get("done") and (part.get("done_reason") or "stop"))
    reply.hear(message)
    reply.say(part.get("response"))
    reply.marks += [marks.media("image")] if part.get("image") else []
    for call in _chat_calls(message):
        reply.calls.start(*call_fields(call))


def read_reply(dialect: Dialect, body: bytes | bytearray, *, streamed: bool) -> ModelReply:
    reply = ModelReply()
    for part in _parts(body, streamed):
        dialect(reply, part)
    return reply


def read_call(
    dialect: Dialect,
    request: bytes,
    body: bytes | bytearray,
    end: CallEnd | None = None,
    *,
    streamed: bool,
    azure: AzureReply | None = None,
) -> Json:
    asked, reply = next(_parts(request, False), {}), read_reply(dialect, body, streamed=streamed)
    if azure and dialect is responses:
        reply.model = azure.served_model(reply.model, asked.get("model"))
    seconds, raised, is_drained = end or CallEnd()
    if streamed:
        # A connection that is closed early raises nothing, unless the reply came in chunks or with its length.
        is_cut_off = is_drained and not reply.finish_reason and b"[DONE]" not in body[-64:]
        reply.failure = raised or reply.failure or (_ENDED_EARLY if is_cut_off else None)
    elif not (reply.finish_reason or reply.has_begun):
        # With an answer, what was raised is the app's own parsing of it.
        reply.failure = reply.failure or raised
    return event_fields(asked, reply, streamed=streamed, seconds=seconds)


def event_fields(
    request: Json, reply: ModelReply | None, *, streamed: bool = False, seconds: float | None = None
) -> Json:
    """An event's fields. With no reply, the response counts as not captured.

    The model is only ever the reply's. The request may name an alias, which would look like another model.
    """
    messages, known = messages_sent(request), reply or ModelReply()
    question, failure = question_in(latest_first(messages)), known.failure
    if uses_stored_prompt(request):
        messages = [*(message for message in opening(known.instructions) if message not in messages), *messages]
    failed_at_once = failure and not (known.has_begun or known.model)
    metadata = {
        "finish_reason": known.finish_reason,
        **tokens_in(known.usage),
        "incomplete": (streamed and not (known.finish_reason or failed_at_once)) or None,
        "filtered": known.is_refusal or is_filtered_reason(known.finish_reason) or None,
        **(failure.metadata if failure else {}),
        "json_output": asks_for_json(request) or None,
        **sampling_of(request),
        "system_fingerprint": known.system_fingerprint,
        "requested_model": None if known.model else _text(request.get("model")) or None,
        "cut_by": prompt_left_out_by(request, messages),
        "response_id": known.id,
        "previous_response_id": _text(request.get("previous_response_id")) or None,
        "provider_conversation": _text(as_object(stored := request.get("conversation")).get("id") or stored) or None,
    }
    text = "".join(known.text)
    if known.marks and not text.strip():
        text = "\n".join(dict.fromkeys(known.marks))
    response = text if text or known.calls or (known.finish_reason and not failure) else None
    if response is None:
        messages = without_answer(messages)
    has_roles = any(message.has_known_role for message in latest_first(messages))
    says_more = has_roles and messages != [{"role": "user", "content": question}]
    return {
        "request": question,
        "response": response,
        "model": known.model,
        "messages": messages if says_more else None,
        "tool_calls": known.calls.as_json() or None,
        "tool_definitions": tools_offered(request) if request else None,
        "error": failure and failure.text,
        "seconds": None if seconds is None else round(seconds, 6),
        "metadata": {name: value for name, value in metadata.items() if value is not None} or None,
    }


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
        except (ValueError, RecursionError):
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
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            yield base64.b64decode(json.loads(body[at + 12 + headers : at + length - 4])["bytes"])
        at += max(length, 16)
    yield from body[at:].splitlines()


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
