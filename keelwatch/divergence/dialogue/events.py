"""A conversation's chat messages, put together from the events that tell of it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from keelwatch.divergence.dialogue.lines import lines_of, until_last_answer
from keelwatch.provenance.conversation_ids import is_example
from keelwatch.provenance.transcript import ERASED
from keelwatch.records import marks
from keelwatch.records.base import Interaction
from keelwatch.records.messages import ChatMessage, latest_first, read_message
from keelwatch.records.parts import Json, flat_call

_GAP = {"role": "unknown", "content": marks.not_captured("a part of the conversation that cannot be read")}


@dataclass
class JoinedEvents:
    """The messages so far. An event that resends earlier turns, or the steps of its own, takes their place."""

    messages: list[Json] = field(default_factory=list)
    turn_events: list[str] = field(default_factory=list)
    """For each turn, the last event that tells of it."""
    has_gap: bool = False
    has_request: bool = False
    """Whether it is known what the last event was done for. A call after an answer may serve a request yet to come."""
    _turn_start: int | None = None
    _request: str | None = None
    """What the user said last, while the agent is still at work on it."""
    _early: list[Json] = field(default_factory=list)
    """Calls and results that came while no request was open. An app may report a turn only once it has the answer."""
    _unanswered: list[Json] = field(default_factory=list)
    """Calls whose results may yet come as events of their own."""

    @classmethod
    def of(cls, events: Sequence[Interaction | None]) -> "JoinedEvents":
        """Oldest first. None stands for any number that cannot be read."""
        joined = cls()
        for event in events:
            if event and event.text:
                if event is events[-1]:
                    # The call that is judged stands last and alone, even if the model asked for it among others.
                    joined._unanswered = []
                joined._add(event)
            elif joined._early or joined.messages[-1:] != [_GAP]:
                joined.messages += [*joined._early, _GAP]
                joined._early = []
                joined.has_gap, joined._request, joined._turn_start = True, None, None
        joined.messages += joined._early
        return joined

    @property
    def has_a_result(self) -> bool:
        """Whether a tool returned something before the agent's last words or call."""
        return any(line.speaker == "result" for line in until_last_answer(lines_of(self.messages)))

    def put_first(self, passages: Iterable[str]) -> None:
        """For passages of tool results whose place in the conversation is not known."""
        self.messages[:0] = [_GAP, *({"role": "tool", "content": passage} for passage in passages)]
        self.has_gap = True

    def _add(self, event: Interaction) -> None:
        self.has_request &= self._request is not None
        if event.tool_status:
            self._add_tool_use(event)
        else:
            self._add_exchange(event)
        if not self._early:
            self.turn_events[-1:] = [event.id] * bool(self.turn_events)

    def _add_exchange(self, event: Interaction) -> None:
        messages, steps, self._early = messages_of(event), self._early, []
        if has_earlier_turns(messages):
            self.messages, self.turn_events, self.has_gap, self._request, steps = [], [], False, None, []
        elif carries_history(messages):
            steps = []
            if self._resends_turn(messages):
                del self.messages[self._turn_start :], self.turn_events[-1]
                self._request = None
        after = max((n + 1 for n, each in enumerate(messages) if read_message(each).asks), default=0) if steps else 0
        for message in messages[:after]:
            self._add_message(message, event.id)
        self.messages += steps
        for message in messages[after:]:
            self._add_message(message, event.id)
        if steps and event.text and event.text.response.strip():
            # Any calls that it lists have been made.
            self._request, self._unanswered = None, []

    def _resends_turn(self, messages: list[Json]) -> bool:
        """The same request is a new turn only if the last one had its answer, and the agent now begins otherwise."""
        if self._turn_start is None:
            return False
        ours = self.messages[self._turn_start :]
        if requests_in(ours) != requests_in(messages):
            return False
        old, new = ([line.text for line in lines_of(each) if line.is_agents] for each in (ours, messages))
        return self._request is not None or old == new[: len(old)]

    def _add_message(self, fields: Json, event_id: str) -> None:
        message = read_message(fields)
        if message.asks:
            # Each step of a tool run may repeat the request.
            if self._request == _squeezed(message.text()) and self.turn_events[-1] != event_id:
                return
            self.turn_events.append(event_id)
            self._request, self._unanswered, self._turn_start = _squeezed(message.text()), [], len(self.messages)
            self.has_request = self._request not in ("", ERASED) and not marks.is_mark(message.text() or "")
        elif message.calls:
            self._unanswered = [flat_call(call) for call in message.calls]
        elif message.role == "assistant" and message.has_words:
            self._request = None
        self.messages.append(fields)

    def _add_tool_use(self, event: Interaction) -> None:
        assert event.text
        name, arguments = (event.text.detail("tool_use") or {}).get("name"), event.text.request
        same = (each for each in self._unanswered if each.get("name") == name)
        asked = next((each for each in same if _data(each.get("arguments")) == _data(arguments)), None)
        call_id = asked.get("id") if asked else event.id
        into = self._early if self._request is None and not asked else self.messages
        if asked:
            self._unanswered.remove(asked)
        else:
            call = {"id": call_id, "name": name, "arguments": arguments}
            into.append({"role": "assistant", "tool_calls": [call]})
        status = "" if event.tool_status == "validated" else f"[{event.tool_status}] "
        into.append({"role": "tool", "tool_call_id": call_id, "content": status + event.text.response})


def messages_of(event: Interaction, details: Json | None = None) -> list[Json]:
    """An exchange's messages, with its request and its answer whether or not the app listed those among them."""
    if not event.text or event.tool_status:
        return []
    details = json.loads(event.text.details) if details is None else details
    request, response = event.text.request, event.text.response
    # Few-shot examples are part of the prompt, and no turns of the agent's.
    messages = [each for each in details.get("messages") or () if not is_example(each)]
    calls = details.get("tool_calls") or []
    while (response.strip() or calls) and messages and _is_part_of(read_message(messages[-1]), response, calls):
        messages.pop()
    last = next((each for each in latest_first(messages) if each.role != "system"), ChatMessage())
    asked = next((_squeezed(each.text()) for each in latest_first(messages) if each.asks), None)
    # Where the messages end with the user's, a request that differs is that message without the app's additions.
    is_after_an_answer = last.role == "assistant" and not last.calls
    if request.strip() and (asked is None or (is_after_an_answer and asked != _squeezed(request))):
        messages.append({"role": "user", "content": request})
    if response.strip() or calls:
        messages.append({"role": "assistant", "content": response, "tool_calls": calls})
    return messages


def carries_history(messages: Iterable[Json]) -> bool:
    """Whether they hold a request, something that the agent said or did about it, and a later request or result."""
    asked = answered = False
    for message in map(read_message, messages):
        if answered and (message.asks or message.results):
            return True
        asked, answered = asked or message.asks, answered or (asked and message.role == "assistant")
    return False


def has_earlier_turns(messages: Sequence[Json]) -> bool:
    """If not, an app that reports each turn with only its own calls and results may have told of more."""
    asked = [n for n, message in enumerate(messages) if read_message(message).asks]
    return len(asked) > 1 and carries_history(messages[: asked[-1] + 1])


def requests_in(messages: Iterable[Json]) -> list[str]:
    """The user's messages, in a form that is only for comparing them."""
    return [_squeezed(each.text()) for each in map(read_message, messages) if each.asks]


def _is_part_of(message: ChatMessage, response: str, calls: list[Json]) -> bool:
    """Whether the event's own answer says all that this message does."""
    words = _squeezed(message.text())
    is_same = words in _squeezed(response) if message.is_item or message.calls else words == _squeezed(response)
    return message.role == "assistant" and is_same and (bool(calls) or not message.calls)


def _data(arguments: object) -> object:
    try:
        return (json.loads(arguments) if isinstance(arguments, str) else arguments) or None
    except (ValueError, RecursionError):
        return arguments or None


def _squeezed(text: str | None) -> str:
    return "".join((text or "").split())
