"""Derives a conversation's id from its opening, for events that name no conversation.

Every call of a chat or a tool run holds the first question and the first answer: the first call as its own exchange,
and the others as history. So the id needs no memory of earlier calls. Conversations that open alike share an id,
and `are_several` tells from their events when that has happened.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keelwatch.provenance.keys import Key
from keelwatch.provenance.repeats import DISTINCTIVE
from keelwatch.provenance.transcript import ERASED, Transcript
from keelwatch.records.base import Interaction
from keelwatch.records.marks import is_mark
from keelwatch.records.messages import ChatMessage, read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.plain import canonical, squeezed

_PREFIX, _DIGITS = "derived-", 24
DERIVED_PATTERN = f"^{_PREFIX}[0-9a-f]{{{_DIGITS}}}$"

_DERIVED = re.compile(DERIVED_PATTERN)
_OPENING_MESSAGES = 200
_END_OF_THINKING = "</think>"


def is_derived(conversation_id: str | None) -> bool:
    return bool(conversation_id and _DERIVED.match(conversation_id))


def given_conversation(event: Interaction) -> str | None:
    """The id that the app gave. It is for readers that must never take two people's events for one conversation."""
    return None if is_derived(event.conversation_id) else event.conversation_id


def conversation_of(event: Interaction, key: Key, details: Mapping[str, Any] | None = None) -> str | None:
    """The event's conversation id, or else the one that its opening gives. None if its messages hold no opening.

    `key` is the store's digest key: the id outlives erased text, and must not confirm a guess at it. `details` are
    those of the event's text, from a caller that has them parsed.
    """
    if event.conversation_id or event.tool_status or not event.text:
        return event.conversation_id
    details = json.loads(event.text.details) if details is None else details
    if not details.get("messages"):
        return None
    beside = ChatMessage([event.text.response], calls=details.get("tool_calls") or [], role="assistant")
    if not (opening := _opening(details["messages"], event.text.request, beside)):
        return None
    whose = [event.tenant, event.agent_id, event.environment, details.get("user_id")]
    return _PREFIX + key.sign(canonical(["conversation", *whose, *opening]).encode())[:_DIGITS]


def are_several(events: Iterable[Transcript]) -> bool:
    """Whether events with one derived id show that they may be of more than one conversation."""
    first_calls, forked, personal = 0, False, False
    longest: list[str] = []
    for said in events:
        first_calls += is_first_call(said)
        if first_calls > 1:
            return True
        asked = [item.key for item in said.items if item.kind == "user"]
        forked |= any(one != other and ERASED not in (one, other) for one, other in zip(asked, longest, strict=False))
        longest = max(longest, asked, key=len)
        personal |= bool(said.user_id) or (is_first_call(said) and sum(map(len, asked)) >= DISTINCTIVE)
    # After a personal opening that was said once, a fork is a message that was edited. With no first call, the
    # opening may be examples that the app puts before every conversation.
    return forked and not (first_calls and personal)


def is_first_call(said: Transcript) -> bool:
    """Whether the event's own answer is the first since the user spoke."""
    before = itertools.dropwhile(lambda item: item.kind != "user", said.items[: said.answer])
    return said.answer < len(said.items) and all(item.kind == "user" for item in before)


def _opening(messages: list[Json], request: str, beside: ChatMessage) -> tuple[list[str], object] | None:
    """What the user said before the first answer, and that answer. `beside` is the event's own, if it comes to that."""
    asked: list[str] = []
    for message in _turns(messages):
        if message.asks:
            asked.append(squeezed(message.text() or ""))
        # What the assistant says before the user has spoken is a greeting, the same for all.
        elif asked and message.role == "assistant" and (answer := _answer(message)):
            break
    else:
        if len(messages) > _OPENING_MESSAGES:
            return None
        asked, answer = asked or [squeezed(request)], _answer(beside)
    # Text that was erased or not captured would be the same for everybody.
    return (asked, answer) if answer and any(asked) and ERASED not in (*asked, answer) else None


def _turns(messages: list[Json]) -> Iterator[ChatMessage]:
    """The first messages, read as they are asked for. An answer that came as several items is one message."""
    answer: ChatMessage | None = None
    for message in map(read_message, itertools.filterfalse(is_example, messages[:_OPENING_MESSAGES])):
        if answer and message.role == "assistant" and (answer.is_item or message.is_item):
            answer.texts += message.texts
            answer.calls += message.calls
            answer.is_item = message.is_item
            continue
        yield from [answer] if answer else []
        answer = message if message.role == "assistant" else None
        yield from [] if answer else [message]
    yield from [answer] if answer else []


def is_example(message: Json) -> bool:
    """As OpenAI's guide and LangChain mark a few-shot example."""
    return message.get("name") in ("example_user", "example_assistant") or message.get("example") is True


def _answer(message: ChatMessage) -> object:
    """As much as stays the same when an app sends it again. Many drop the words that stood beside a call."""
    if calls := [flat_call(call) for call in message.calls]:
        if any(call.get("arguments") == ERASED for call in calls):
            return ERASED
        return [[call.get("id"), call.get("name"), _arguments(call.get("arguments"))] for call in calls]
    words = "\n".join(message.texts).rpartition(_END_OF_THINKING)[2]
    return "" if is_mark(words) else squeezed(words)


def _arguments(given: object) -> object:
    """One provider gives them as JSON in a string, and another turns whole numbers into floats."""
    with contextlib.suppress(ValueError, RecursionError):
        given = json.loads(given if isinstance(given, str) else canonical(given), parse_int=float)
    # Escaped, since JSON within a string may spell a lone surrogate.
    return json.dumps(given or None, sort_keys=True)
