"""The two halves of a model call whose messages are log records, while its span has the outcome and no content."""

from dataclasses import dataclass, field
from typing import NamedTuple

from keelwatch.producers.otlp.exchange import Exchange
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json


class LoggedPrompt(NamedTuple):
    """The messages that were logged before one answer."""

    turn: int
    messages: list[Json]
    began: int
    """When the first was logged, or 0."""


class LoggedAnswer(NamedTuple):
    """An exchange out of log records, with a span that is made of them."""

    span: Span
    exchange: Exchange
    outcome: Json


@dataclass
class LoggedCall:
    """What has come of one span and its records. A prompt is logged before the call, and an answer after."""

    waiting: list[Json] = field(default_factory=list)
    """The prompt that has no answer yet."""
    began: int = 0
    seen: set[int] = field(default_factory=set)
    turns: dict[int, LoggedPrompt] = field(default_factory=dict)
    """By the hash of their answer's record."""
    outcome: Json | None = None
    """The span's, once that has come."""
    failed_span: Span | None = None
    """It waits for its prompt, since no answer will be logged."""
    unfinished: LoggedAnswer | None = None
    """It waits for its span, which alone tells a stream that broke from one that the app left."""

    def ask(self, messages: list[Json], time: int) -> None:
        self.began = self.began if self.waiting else time
        self.waiting += messages

    def answer(self, record: int) -> None:
        self.turns[record] = LoggedPrompt(len(self.turns), self.waiting, self.began)
        self.waiting, self.began = [], 0

    def outcome_with(self, logged: Json) -> Json:
        """What the records say of the outcome, and over it what the span does."""
        if self.outcome is None:
            return logged
        told = {name: value for name, value in self.outcome.items() if value is not None}
        return logged | told | {"metadata": logged["metadata"] | self.outcome["metadata"]}
