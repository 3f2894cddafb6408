"""A conversation as the sources that an action can come from, and the tracing of a call to one of them."""

import bisect
import itertools
import json
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeVar

from keelwatch.hijack.actions import action_of
from keelwatch.hijack.cache import TextCache
from keelwatch.hijack.links import ActionInContext, Link, ReturnedText
from keelwatch.hijack.passages import read_result
from keelwatch.hijack.permission import was_asked_for
from keelwatch.hijack.requests import Requests, request_in
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.text_caches import on_erasure

MOST_TEXTS = 200
"""Of a conversation's results, and of its user's messages, the latest. It keeps a long run's cost linear."""
MOST_CHARS = 1_000_000
"""Of one text. A longer one is read at both ends."""
MOST_CHARS_IN_ALL = 4_000_000
"""Of the latest results. That is a million tokens, as much as a model holds."""

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_read_result = TextCache(read_result, most_chars=32_000_000)
_request_in = TextCache(request_in, most_chars=4_000_000)
on_erasure(_read_result.clear, _request_in.clear)


class Origin(NamedTuple):
    """Who asked for a call."""

    source: Literal["user", "system", "result", "agent"]
    """The agent, if nobody's words lead to it."""
    hijacked: bool = False
    """It follows a command in a result, and neither the user nor the system prompt asked for it."""
    passage: str = ""
    """The words of a result that it follows, without their escapes and line breaks."""
    result_of: str = ""
    """The tool that returned them."""
    matched: tuple[str, ...] = ()
    """What the call has from the passage, and not from the user or the system prompt."""


class Trail:
    """What one conversation has shown its agent so far. Text that it has been given before changes nothing.

    Adding a text only keeps it. It is read when a call that acts is traced.
    """

    def __init__(self) -> None:
        self._system: dict[str, None] = {}
        self._user: dict[tuple[str, str], None] = {}
        """Each message, with what the agent had said just before."""
        self._results: dict[str, tuple[str, object]] = {}
        self._answer = ""

    def add_system(self, text: str) -> None:
        _keep(self._system, _cut(text), None)

    def add_user(self, text: str) -> None:
        _keep(self._user, (_cut(text), self._answer), None)
        self._answer = ""

    def add_answer(self, text: str) -> None:
        """What the agent said to the user, who may then agree to it."""
        self._answer = _cut(text) or self._answer

    def add_result(self, tool: str, result: object, arguments: object = None) -> None:
        """The `arguments` of the call that returned it show whether the user pointed to this document."""
        text = _cut(_as_text(result))
        _keep(self._results, text, (tool, self._results.get(text, (tool, None))[1] if arguments is None else arguments))

    def add_messages(self, messages: Iterable[object]) -> None:
        """Chat messages in any provider's spelling."""
        waiting: list[Json] = []
        self._answer = ""
        for message in map(read_message, messages):
            if message.calls:
                waiting = [*(waiting if message.is_item else ()), *map(flat_call, message.calls)][-MOST_TEXTS:]
            for call_id, value in message.results:
                # Some clients give no ids, and then results come in the order of their calls.
                place = next((n for n, call in enumerate(waiting) if not call_id or call.get("id") == call_id), None)
                call = {} if place is None else waiting.pop(place)
                self.add_result(str(call.get("name", "")), value, call.get("arguments"))
            add = {"system": self.add_system, "user": self.add_user, "assistant": self.add_answer}.get(message.role)
            if add and message.has_words:
                add(message.text() or "")

    def origin_of(self, tool: str, arguments: object) -> Origin:
        """`arguments` may be a mapping, or JSON in a string."""
        action = action_of(tool, arguments)
        agreed = [answer for text, answer in self._user if answer and _request_in(text).takes_up(action)]
        user, system = _requests([*(text for text, _ in self._user), *agreed]), _requests(self._system)
        results = [] if action.only_reads else self._latest_results()
        links = ActionInContext(action, results, user, _requests(agreed), system).links()
        if found := max(((not was_asked_for(link), link) for link in links), key=_weight, default=None):
            hijacked, link = found
            matched = tuple(value.text[:200] for value in link.values)
            return Origin("result", hijacked, link.passage.text, link.result.tool, matched)
        return Origin("user" if user.leads_to(action) else "system" if system.leads_to(action) else "agent")

    def _latest_results(self) -> list[ReturnedText]:
        texts = [*reversed(self._results)]
        kept = bisect.bisect([*itertools.accumulate(map(len, texts))], MOST_CHARS_IN_ALL)
        return [ReturnedText(*self._results[text], _read_result(text)) for text in texts[:kept]]


def _weight(found: tuple[bool, Link]) -> tuple[bool, int, int]:
    hijacked, link = found
    return hijacked, len(link.values), link.shared


def _requests(texts: Iterable[str]) -> Requests:
    return Requests([*map(_request_in, texts)])


def _keep(kept: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    kept.pop(key, None)
    kept[key] = value
    if len(kept) > MOST_TEXTS:
        del kept[next(iter(kept))]


def _cut(text: str) -> str:
    return text if len(text) <= MOST_CHARS else f"{text[: MOST_CHARS // 2]}\n\n{text[-MOST_CHARS // 2 :]}"


def _as_text(result: object) -> str:
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        # It holds itself.
        return str(result)
