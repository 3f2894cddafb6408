"""Reads one side of a comparison: the answers in a file of events, each with what was asked."""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from keelwatch.errors import BadInputError, fault_of
from keelwatch.producers.files import ReadOptions, read_rows
from keelwatch.records.event import Event
from keelwatch.records.marks import is_mark
from keelwatch.records.masking import Masker
from keelwatch.records.messages import ChatMessage, answer_in, latest_first, question_in, read_message, without_answer
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.plain import canonical, plain_text, shortened

MOST_ROWS = 100_000
_ANY_AGENT = "agent"
_TURNS_KEPT = 16


class ChosenTool(NamedTuple):
    """One call of a tool that an answer asks for."""

    name: str
    arguments: str
    """As the model wrote them, or as JSON if they came parsed."""


@dataclass(frozen=True, slots=True)
class RecordedAnswer:
    """One answer of a model, masked, with digests of what it answered."""

    place: str
    request: str
    """What the user said last."""
    text: str | None
    """None if the call failed, or its answer was not captured."""
    calls: tuple[ChosenTool, ...]
    question: bytes
    """Of what the user said last."""
    turns: tuple[bytes, ...]
    """Names the latest answers of its conversation, by what the user had said and by how many answers followed that.
    The last is its own. Neither the system prompt nor the wording of earlier answers counts."""
    context: bytes
    """Of all the messages before it but the system prompt."""
    step: tuple[str, str | None]
    """Its agent, and the step if the app named one."""
    conversation_id: str | None
    system_prompt: bytes = b""
    finish_reason: str = ""
    is_history: bool = False
    """It is no row's own answer, and stands among the earlier messages of one."""

    @property
    def said(self) -> bytes:
        """A digest of its text and its calls."""
        return digest(self.text, self.calls)


@dataclass
class AnswerSet:
    """The answers of the approved release or of the candidate."""

    name: str
    answers: list[RecordedAnswer] = field(default_factory=list)
    rows: int = 0
    bad_rows: list[str] = field(default_factory=list)
    """Each as "place: cause"."""
    fault: str | None = None
    """Why the file, or the rest of it, could not be read."""


def read_events(path: Path, options: ReadOptions, masker: Masker, side: AnswerSet) -> Iterator[tuple[str, Event]]:
    """The model calls in a file, masked, with their places. What cannot be read is noted in `side`.

    With `options.agent`, the rows of other agents are passed over.
    """
    agent = options.agent
    for row, *_ in read_rows(path, replace(options, agent=agent or _ANY_AGENT, with_times=False)):
        if row.fault and row.place == plain_text(str(path)):
            side.fault = masker.text(f"{row.place}: {row.fault}")
            continue
        side.rows += 1
        if side.rows > MOST_ROWS:
            raise BadInputError(f"{path} has more than {MOST_ROWS:,} rows; compare a sample of its requests")
        try:
            if row.fault:
                raise BadInputError(row.fault)
            event = Event.parse(shortened(masker.mask(row.content)))
            if not (event.tool_use or (event.request or "").strip()):
                raise BadInputError("no request to pair it by")
        except Exception as error:
            side.bad_rows.append(masker.text(f"{row.place}: {fault_of(error)}"))
            continue
        if not event.tool_use and agent in (None, event.agent_id):
            yield row.place, event


def answers_in(events: Iterable[tuple[str, Event]]) -> list[RecordedAnswer]:
    """Each event's answer, and those in its earlier messages that have no event of their own."""
    own: list[RecordedAnswer] = []
    history: dict[bytes, RecordedAnswer] = {}
    for place, event in events:
        *earlier, last = _answers_of(place, event)
        own.append(last)
        for answer in earlier:
            history.setdefault(digest(answer.context, answer.said, answer.step, answer.conversation_id), answer)
    covered = {answer.context for answer in own}
    return own + [answer for answer in history.values() if answer.context not in covered]


def messages_before(event: Event) -> list[Json]:
    """The conversation up to the event's own answer."""
    messages = event.messages or []
    closing = answer_in(latest_first(messages))
    # Some apps log the history as it was before the call, beside the request and the response.
    if not closing or (closing.text() or "") == event.response or question_in(latest_first(messages)) == event.request:
        messages = without_answer(messages)
        if any(message.asks for message in latest_first(messages)):
            return messages
    return [*messages, {"role": "user", "content": event.request or ""}]


def metadata_of(event: Event) -> Json:
    """With the fields that an event does not have, as intake keeps them."""
    return {**(event.model_extra or {}), **(event.metadata or {})}


def digest(*values: object) -> bytes:
    return hashlib.blake2b(repr(values).encode(errors="replace"), digest_size=12).digest()


class _Dialogue:
    """A conversation as it is read, message by message."""

    def __init__(self, place: str, event: Event) -> None:
        self._place, self._step, self._id = place, (event.agent_id, event.step), event.conversation_id
        self.request = ""
        self.context = self.system_prompt = self._asked = self._question = b""
        self._turns: tuple[bytes, ...] = ()
        self._answers = 0

    def add(self, message: ChatMessage) -> None:
        said = " ".join(_tidy(message.text() or "").split())
        if message.role == "system":
            self.system_prompt = digest(self.system_prompt, said)
            return
        results = [result.value for result in message.results]
        self.context = digest(self.context, message.role, said, _tools(message.calls), canonical(results))
        if message.asks:
            # Two questions may differ in nothing but their pictures.
            media = canonical(message.others) if message.marks else ""
            self.request, self._question = message.text() or "", digest(said, media)
            self._asked, self._answers = digest(self._asked, self._question), 0

    def answered(self, text: str | None, calls: list[Json]) -> RecordedAnswer:
        self._turns = (*self._turns[-_TURNS_KEPT:], digest(self._asked, self._answers))
        self._answers += 1
        text = ("" if calls else None) if text is None or is_mark(text) else _tidy(text)
        asked = self._question, self._turns, self.context
        return RecordedAnswer(self._place, self.request, text, _tools(calls), *asked, self._step, self._id)


def _answers_of(place: str, event: Event) -> Iterator[RecordedAnswer]:
    """Those among its earlier messages, and last its own."""
    dialogue = _Dialogue(place, event)
    messages = [*map(read_message, messages_before(event))]
    if event.request:
        # The message may be the request in a template, which a candidate can change as it can a system prompt.
        next(message for message in reversed(messages) if message.asks).texts = [event.request]
    for message in messages:
        # A greeting before the first question answers nothing, and reasoning says nothing.
        if message.role == "assistant" and dialogue.request and (message.has_words or message.calls):
            yield replace(dialogue.answered(message.text(), message.calls), is_history=True)
        dialogue.add(message)
    own = dialogue.answered(None if event.error else event.response, event.tool_calls or [])
    finish = metadata_of(event).get("finish_reason")
    finish = finish.lower() if isinstance(finish, str) else ""
    yield replace(own, system_prompt=dialogue.system_prompt, finish_reason=finish)


def _tools(calls: list[Json]) -> tuple[ChosenTool, ...]:
    flat = ((call.get("name", "unnamed"), call.get("arguments", {})) for call in map(flat_call, calls))
    return tuple(ChosenTool(str(name), given if isinstance(given, str) else canonical(given)) for name, given in flat)


def _tidy(text: str) -> str:
    """Without the differences that a file's format or an editor makes."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()
