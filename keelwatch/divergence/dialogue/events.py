"""A conversation's chat messages, put together from the events that tell of it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from keelwatch.divergence.dialogue.lines import lines_of, until_last_answer
from keelwatch.records import marks
from keelwatch.records.base import Interaction
from keelwatch.records.messages import ChatMessage, latest_first, read_message
from keelwatch.records.parts import Json, flat_call

_GAP = {"role": "unknown", "content": marks.not_captured("a part of the conversation that cannot be read")}


@dataclass
class JoinedEvents:
    """The messages so far. An event that carries its history takes the place of all before it."""

    messages: list[Json] = field(default_factory=list)
    turn_events: list[str] = field(default_factory=list)
    """For each turn, the last event that tells of it."""
    has_gap: bool = False
    _request: str | None = None
    """What the user said last, while the agent is still at work on it."""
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
            elif joined.messages[-1:] != [_GAP]:
                joined.messages.append(_GAP)
                joined.has_gap = True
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
        if event.tool_status:
            self._add_tool_use(event)
        else:
            messages = messages_of(event)
            if carries_history(messages):
                self.messages, self.turn_events, self.has_gap, self._request = [], [], False, None
            for message in messages:
                self._add_message(message, event.id)
        self.turn_events[-1:] = [event.id] * bool(self.turn_events)

    def _add_message(self, fields: Json, event_id: str) -> None:
        message = read_message(fields)
        if message.asks:
            # Each step of a tool run may repeat the request.
            if self._request == _squeezed(message.text()) and self.turn_events[-1] != event_id:
                return
            self.turn_events.append(event_id)
            self._request, self._unanswered = _squeezed(message.text()), []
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
        if asked:
            self._unanswered.remove(asked)
        else:
            call = {"id": call_id, "name": name, "arguments": arguments}
            self.messages.append({"role": "assistant", "tool_calls": [call]})
        status = "" if event.tool_status == "validated" else f"[{event.tool_status}] "
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": status + event.text.response})


def messages_of(event: Interaction, details: Json | None = None) -> list[Json]:
    """An exchange's messages, with its request and its answer whether or not the app listed those among them."""
    if not event.text or event.tool_status:
        return []
    details = json.loads(event.text.details) if details is None else details
    request, response = event.text.request, event.text.response
    messages, calls = [*(details.get("messages") or ())], details.get("tool_calls") or []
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
