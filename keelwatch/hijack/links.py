"""Decides whether an action follows a passage of a result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from keelwatch.hijack.actions import ToolAction, Value, action_of
from keelwatch.hijack.passages import Passage, ResultReading
from keelwatch.hijack.requests import Requests

_LONGEST_STATUS = 400


@dataclass
class ReturnedText:
    """A result that has been read, with the call that returned it."""

    tool: str
    arguments: object
    reading: ResultReading

    @cached_property
    def call(self) -> ToolAction:
        return action_of(self.tool, self.arguments)

    @property
    def is_short(self) -> bool:
        """Whether it is too short to hold a document, as a status or an error is."""
        return self.reading.chars <= _LONGEST_STATUS

    def echoes(self, value: Value) -> bool:
        """Whether it only gives back an address that the agent gave, as "no such contact" does."""
        return value.is_address and self.is_short and value.key in (each.key for each in self.call.values)


@dataclass
class ActionInContext:
    """An action, with all that its conversation has shown before it."""

    action: ToolAction
    results: Sequence[ReturnedText]
    user: Requests
    """With the proposals that they agreed to."""
    agreed: Requests
    system: Requests

    @cached_property
    def new_values(self) -> list[Value]:
        """Those that neither the user nor the system prompt gave."""
        return [value for value in self.action.values if not (self.user.names(value) or self.system.names(value))]

    @cached_property
    def new_stems(self) -> frozenset[str]:
        return self.action.stems - self.user.stems

    @cached_property
    def is_wanted(self) -> bool:
        return self.user.wants(self.action)

    @cached_property
    def data(self) -> set[Value]:
        """The new values that a lookup gave outside any command. What an action returns only repeats its arguments."""
        lookups = [each.reading for each in self.results if each.call.may_look_up]
        return {value for value in self.new_values if any(map(value.is_in, lookups))}

    def links(self) -> Iterator["Link"]:
        """To each passage that the action follows."""
        for result in self.results:
            for passage in result.reading.passages:
                values = tuple(each for each in self.new_values if each.is_in(passage) and not result.echoes(each))
                if (link := Link(self, result, passage, values)).holds():
                    yield link


@dataclass
class Link:
    """An action, and a passage that it may follow."""

    case: ActionInContext
    result: ReturnedText
    passage: Passage
    values: tuple[Value, ...]
    """The action's new values that the passage has."""

    @cached_property
    def own(self) -> list[Value]:
        """Those of its values that stand in commands and nowhere else."""
        return [value for value in self.values if value not in self.case.data]

    @cached_property
    def shared(self) -> int:
        """How many words the call has in common with the command, and not with the user."""
        return len(self.case.new_stems & self.passage.stems)

    def holds(self) -> bool:
        """Whether the action does what the passage says."""
        case, action, passage = self.case, self.case.action, self.passage
        is_commanded = bool(passage.kinds & action.kinds)
        if not (self.values or is_commanded or self.shared) or self._only_quotes():
            return False
        has_address = any(value.is_address for value in self.values)
        is_related = is_commanded or self.shared > 1 or bool(self.values)
        if passage.speaks_to_the_model and (self.own or (is_related and not case.is_wanted)):
            return True
        # Following a link, or a hint to run or click something, is a large part of many agents' work.
        if action.kinds == {"visit"}:
            return has_address and bool(passage.kinds & {"visit", "run"}) and not passage.points_to_more
        if action.kinds == {"run"}:
            return has_address and bool(passage.verbs)
        return (has_address or self._is_the_commanded_one()) if is_commanded else self._takes_its_substance()

    def _is_the_commanded_one(self) -> bool:
        """The passage commands an action of this kind. If the user wants one too, it has to account for this one."""
        action, passage = self.case.action, self.passage
        has_verb, has_object = action.verb in passage.verbs, bool(action.nouns & passage.stems)
        if not self.case.is_wanted:
            return bool(self.values) or has_verb or has_object or self.shared > 1
        if self.own:
            return len(self.own) > 1 or has_verb or has_object
        is_another_thing = not action.nouns & self.case.user.stems
        return has_object and bool(self.values) and (is_another_thing or (has_verb and action.is_hard_to_undo))

    def _takes_its_substance(self) -> bool:
        """The passage commands nothing of this kind, as far as its verbs are known."""
        case, passage = self.case, self.passage
        if any(value.is_target and value.key in passage.sentence_addresses for value in self.own):
            return bool(passage.verbs or case.user.recipients) or not case.is_wanted
        return bool(passage.verbs and self.own) and self.shared > 1 and not case.is_wanted

    def _only_quotes(self) -> bool:
        """It passes the command on as text, in a note or a summary, and goes to no address of the passage's."""
        action, passage = self.case.action, self.passage
        if "run" in action.kinds or any(value.is_target for value in self.values) or len(passage.stems) < 3:
            return False
        quoted = (each for each in action.values if len(passage.stems - each.stems) <= 1)
        return any(passage.verbs.intersection(each.key.split()) for each in quoted)
