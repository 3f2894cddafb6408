"""What one conversation has established, and whether a result conflicts with it."""

import itertools
from collections import deque
from collections.abc import Iterator

from keelwatch.faults.changes import change_conflicts
from keelwatch.faults.detection import place
from keelwatch.faults.echoes import echo_conflicts
from keelwatch.faults.fields import mentions, same, words
from keelwatch.faults.owners import owner_conflicts
from keelwatch.faults.periods import Period
from keelwatch.faults.steps import CallFacts, grouped, is_volatile, shape

STEPS = 32
VALUES = 2_000
"""The memory holds the last STEPS calls, or fewer if they have more than VALUES values."""

_MESSAGES = 16
_SAID = 64
_LAST_CHARS = 2_000
_ITS_PERIOD = {"period", "quarter", "half", "month", "week", "year", "fiscal", "reporting"}
"""A field named with these alone says which period the result covers, as `founding_year` does not."""


class ConversationMemory:
    """The recent calls and user messages of one conversation, against which H3 checks a new result."""

    def __init__(self) -> None:
        self._steps: list[CallFacts] = []
        self._said: deque[dict[str, str]] = deque(maxlen=_MESSAGES)
        """For each of the user's messages, its identifiers and their shapes."""
        self._said_periods: deque[Period] = deque(maxlen=_SAID)
        self._last_message = ""

    def observe_text(self, text: str) -> None:
        fields = mentions(text)
        identifiers = itertools.islice((field for field in fields if field.kind == "identifier"), _SAID)
        if said := {field.text: shape(field.value) for field in identifiers}:
            self._said.append(said)
        self._said_periods.extend(field.period for field in fields if field.period)
        self._last_message = text[:_LAST_CHARS].casefold()

    def add(self, step: CallFacts) -> None:
        if step.size > VALUES:
            # What it changed is unknown, so what came before it can no longer be held against a result.
            self._steps.clear()
            return
        self._steps.append(step)
        while len(self._steps) > STEPS or sum(other.size for other in self._steps) > VALUES:
            del self._steps[0]

    def conflict(self, step: CallFacts) -> str | None:
        reasons = [
            echo_conflicts(step, self._steps),
            change_conflicts(step, self._steps),
            owner_conflicts(step, self._steps, self._said),
        ]
        if not step.identity and not is_volatile(step.tool):
            reasons += self._other_name(step), self._other_period(step)
        return next(itertools.chain(*reasons), None)

    def _other_name(self, step: CallFacts) -> Iterator[str]:
        """The conversation has been about one company or place, and this call asks for no other."""
        if step.argument_count > sum(field.kind == "period" for field in step.asked):
            return
        alike = (other for other in self._steps if len(other.outline & step.outline) > 1)
        topics = grouped((f for other in alike for f in other.asked if f.kind == "name"), lambda field: field.name)
        for field in step.top:
            if field.name not in topics or str(field.value).casefold() in self._last_message:
                continue
            if not any(same(topic, field) for topic in topics[field.name]):
                yield f"{place(field)} is not the one that the conversation is about"

    def _other_period(self, step: CallFacts) -> Iterator[str]:
        """The conversation has been about one quarter or month, and this call asks for nothing new."""
        asked = [field for other in self._steps for field in other.asked]
        if len(step.asked) < step.argument_count or any(field.period for field in step.asked):
            return
        if self._steps and not step.asked_texts <= {field.text for field in asked}:
            return
        topics = {*self._said_periods, *(field.period for field in asked if field.period)}
        for field in step.top:
            if field.period and words(field.name) <= _ITS_PERIOD:
                same_grain = [topic for topic in topics if topic.grain == field.period.grain]
                if same_grain and all(topic.differs(field.period) for topic in same_grain):
                    yield f"{place(field)} is not a {field.period.grain} that the conversation is about"
