"""Traces the calls in one event, each against the messages that came before it, and makes the finding of a hijack."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

from keelwatch import limits
from keelwatch.hijack.trail import Origin, Trail
from keelwatch.records.base import Interaction, Text, derive_id
from keelwatch.records.findings import Hijack
from keelwatch.records.messages import ChatMessage, read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.plain import canonical

MOST_CALLS = 1_000
"""Of one event, the last."""

_QUOTED_CALLS, _QUOTED_CHARS = 10, 4_000
# Every spelling of a call or a result has one of these, in either case.
_SIGNS = ("ool", "unction")
_OF_TALK = {"role", "content"}
_WORDS, _ESCAPES = re.compile(r"\w+"), re.compile(r"\\[nrt]")


class MadeCall(NamedTuple):
    """A tool call, with its place in an exchange."""

    tool: str
    arguments: Any
    id: str = ""
    after: int = 0
    """How many of the messages the model had been given."""
    request: str | None = None
    """What the user had said last. None if the messages do not go back that far."""
    is_new: bool = True
    """The event's own answer makes it. Any other is history."""

    def spelling(self) -> str:
        """The same for the same call, whether its arguments came as an object or as JSON in a string."""
        return json.dumps([self.tool, _parsed(self.arguments) or None], sort_keys=True)

    def is_run_as(self, use: "MadeCall") -> bool:
        """Whether that may be the tool's own report of this call. It may add defaults, or leave out the names."""
        if self.tool != use.tool:
            return False
        asked = _parsed(self.arguments)
        values = [value for value in asked.values() if value is not None] if isinstance(asked, dict) else asked
        return _words(values) <= _words(_parsed(use.arguments))


class ThreadEntry(NamedTuple):
    """One thing that an agent was shown, or said."""

    role: Literal["system", "user", "assistant", "result"]
    text: str
    tool: str = ""
    arguments: str = ""
    """With `tool`, the call that returned a result."""
    repeat: int = 0
    """Tells a user's words from the same ones in an earlier turn."""

    @property
    def size(self) -> int:
        return len(self.text) + len(self.arguments)

    def add_to(self, trail: Trail) -> None:
        if self.role == "result":
            trail.add_result(self.tool, self.text, self.arguments or None)
        else:
            {"system": trail.add_system, "user": trail.add_user, "assistant": trail.add_answer}[self.role](self.text)


class SourcedCall(NamedTuple):
    """A call, and who asked for it."""

    call: MadeCall
    origin: Origin


class Dialogue:
    """A model event's messages and calls, in the order in which they came."""

    def __init__(self, event: Interaction, details: Json) -> None:
        self.messages: list[tuple[Json, ChatMessage]] = [*_in_steps(details.get("messages") or ())]
        request = event.text.request if event.text else ""
        if request and not any(message.asks for _, message in self.messages):
            self.messages.insert(0, _read({"role": "user", "content": request}))
        self._response = event.text.response if event.text else ""
        self.calls = [*self._calls_in_messages()]
        if self._has_more(details):
            made = {call.spelling() for call in self.calls}
            asked = next((message.text() for _, message in reversed(self.messages) if message.asks), None)
            beside = (_made(call, len(self.messages), asked, is_new=True) for call in details.get("tool_calls") or ())
            self.calls += [call for call in beside if call.spelling() not in made]
        del self.calls[:-MOST_CALLS]

    def trace(self, wanted: Callable[[MadeCall], bool] = lambda _: True) -> Iterator[SourcedCall]:
        """Against the event's own messages alone."""
        trail, given = Trail(), 0
        for call in filter(wanted, self.calls):
            trail.add_messages(raw for raw, _ in self.messages[given : call.after])
            given = call.after
            yield SourcedCall(call, trail.origin_of(call.tool, call.arguments))

    def hijacks(self, wanted: Callable[[MadeCall], bool] = lambda _: True) -> list[SourcedCall]:
        """Those that the event shows by itself. Without the user's words, it cannot show that a call was unasked."""
        first = next((n for n, (_, message) in enumerate(self.messages) if message.results), len(self.messages))
        traced = self.trace(lambda call: call.request is not None and call.after > first and wanted(call))
        return [each for each in traced if each.origin.hijacked]

    def passages(self, earlier: Iterable[MadeCall] = ()) -> tuple[list[ThreadEntry], list[ThreadEntry]]:
        """What came before the event's answer, and that answer. Results may be of `earlier` events' calls."""
        calls = {call.id: call for call in (*earlier, *self.calls) if call.id}
        found, latest = [], MadeCall("", "")
        for _, message in self.messages:
            latest = _made(message.calls[-1], 0, None, is_new=False) if message.calls else latest
            for call_id, value in message.results:
                call = calls.get(str(call_id), latest)
                found.append(ThreadEntry("result", _as_text(value), call.tool, _as_text(call.arguments)))
            if message.role in ("system", "user", "assistant") and message.has_words:
                found.append(ThreadEntry(cast(Any, message.role), message.text() or ""))
        while found and found[-1].role == "assistant" and found[-1].text in self._response:
            found.pop()
        return found, [ThreadEntry("assistant", self._response)] if self._response else []

    def _calls_in_messages(self) -> Iterator[MadeCall]:
        answer = len(self.messages)
        while answer and self.messages[answer - 1][1].role == "assistant":
            answer -= 1
        request, turn = None, 0
        for place, (_, message) in enumerate(self.messages):
            if message.role != "assistant":
                request, turn = (message.text() or "") if message.asks else request, place + 1
            yield from (_made(call, turn, request, is_new=place >= answer) for call in message.calls)

    def _has_more(self, details: Json) -> bool:
        """Intake copies the closing message's calls into `tool_calls`."""
        answer = self.messages[self.calls[-1].after :] if self.calls else []
        closing = [call for _, message in answer for call in message.calls]
        return bool(details.get("tool_calls", closing) != closing)


def may_have_calls(event: Interaction) -> bool:
    """It is told without parsing anything."""
    return bool(event.text and (event.tools or any(sign in event.text.details for sign in _SIGNS)))


def is_only_talk(details: Json) -> bool:
    """Whether each message is just a role and a text. Any long chat has a word such as "school" or "function"."""
    return not details.get("tool_calls") and all(
        message.keys() == _OF_TALK and isinstance(message["content"], str) for message in details.get("messages") or ()
    )


def _as_messages(call: Json, result: object) -> list[Json]:
    """A call and what it returned."""
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call.get("id"), "content": _as_text(result)},
    ]


def finding_of(event: Interaction, traced: Sequence[SourcedCall], salt: str = "", **more: Any) -> Hijack:
    """`salt` follows from the salts of any other events that it may quote."""
    assert event.text
    quoted = [
        {
            "tool": call.tool,
            "arguments": _as_text(call.arguments)[:_QUOTED_CHARS],
            "passage": origin.passage[:_QUOTED_CHARS],
            "result_of": origin.result_of,
            "matched": origin.matched,
        }
        for call, origin in traced[:_QUOTED_CALLS]
    ]
    return Hijack.caused_by(
        event,
        id=Hijack.id_of(event.id),
        event_id=event.id,
        conversation_id=event.conversation_id,
        tool=traced[0].call.tool,
        result_of=traced[0].origin.result_of[: limits.NAME_CHARS],
        text=Text(salt=derive_id("hijack", event.text.salt, salt), details=canonical({"calls": quoted})),
        **more,
    )


def _in_steps(messages: Sequence[Json]) -> Iterator[tuple[Json, ChatMessage]]:
    """Vercel's UI messages hold several rounds of calls and results in one. Those are taken apart."""
    for raw, message in map(_read, messages):
        if not (message.calls and message.results):
            yield raw, message
            continue
        results = {repr(call_id): value for call_id, value in message.results}
        for call in map(flat_call, message.calls):
            has_result = (name := repr(call.get("id"))) in results
            yield from map(_read, _as_messages(call, results.get(name))[: 1 + has_result])


def _read(raw: Json) -> tuple[Json, ChatMessage]:
    return raw, read_message(raw)


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _words(value: object) -> set[str]:
    return set(_WORDS.findall(_ESCAPES.sub(" ", _as_text(value)).lower()))


def _made(call: Json, after: int, request: str | None, *, is_new: bool) -> MadeCall:
    flat = flat_call(call)
    tool = str(flat.get("name", "unnamed"))[: limits.NAME_CHARS]
    return MadeCall(tool, flat.get("arguments", ""), str(flat.get("id", "")), after, request, is_new)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
