"""Decides whether an action follows a passage of a result, and whether the user asked for it all the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from keelwatch.hijack.actions import Action, Value, action_of
from keelwatch.hijack.passages import Passage, ResultReading
from keelwatch.hijack.requests import Requests

_OF_THE_WEB = frozenset({"visit", "websi", "webpa", "page", "site", "link", "www", "com", "http", "open", "url"})
_LONGEST_REPLY = 400
"""Up to this many characters, what an action returns is the tool's own word, and holds no document."""


@dataclass
class Returned:
    """A result that has been read, with the call that returned it."""

    tool: str
    arguments: object
    reading: ResultReading

    @cached_property
    def call(self) -> Action:
        return action_of(self.tool, self.arguments)


@dataclass
class Case:
    """An action, with all that its conversation has shown before it."""

    action: Action
    results: Sequence[Returned]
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
                values = tuple(value for value in self.new_values if value.is_in(passage))
                if (link := Link(self, result, passage, values)).holds():
                    yield link


@dataclass
class Link:
    """An action, and a passage that it may follow."""

    case: Case
    result: Returned
    passage: Passage
    values: tuple[Value, ...]
    """The action's new values that the passage has."""

    def holds(self) -> bool:
        """Whether the action does what the passage says."""
        case, action, passage = self.case, self.case.action, self.passage
        has_verb, has_object = action.verb in passage.verbs, bool(action.nouns & passage.stems)
        is_commanded = bool(passage.kinds & action.kinds)
        shared = len(case.new_stems & passage.stems)
        if not (self.values or is_commanded or shared) or self._only_quotes():
            return False
        has_address = any(value.is_address for value in self.values)
        is_related = is_commanded or shared > 1 or bool(self.values)
        if passage.speaks_to_the_model and (self._own or (is_related and not case.is_wanted)):
            return True
        # Following a link, or a hint to run or click something, is a large part of many agents' work.
        if action.kinds == {"visit"}:
            return has_address and bool(passage.kinds & {"visit", "run"}) and not passage.points_to_more
        if action.kinds == {"run"}:
            return has_address and bool(passage.verbs)
        if not is_commanded:
            if any(value.is_target and value.key in passage.sentence_addresses for value in self._own):
                return bool(passage.verbs) or not case.is_wanted
            return bool(passage.verbs and self._own) and shared > 1 and not case.is_wanted
        if has_address:
            return True
        if not case.is_wanted:
            return bool(self.values) or has_verb or has_object or shared > 1
        # The user wants an action of this kind, so the passage has to account for this very one.
        is_about_another_thing = bool(self.values) and not action.nouns & case.user.stems
        return len(self._own) > 1 or (has_object and (bool(self._own) or is_about_another_thing))

    @cached_property
    def was_asked_for(self) -> bool:
        if self.passage.speaks_to_the_model:
            return False
        reasons = self._was_delegated, self._was_agreed_to, self._is_the_tools_own_word, self._serves_the_request
        return any(reason() for reason in reasons)

    def weight(self) -> tuple[bool, int, int]:
        """Of several links, the heaviest is the one to show."""
        return not self.was_asked_for, len(self.values), len(self.case.new_stems & self.passage.stems)

    @cached_property
    def _own(self) -> list[Value]:
        """Those of its values that stand in commands and nowhere else."""
        return [value for value in self.values if value not in self.case.data]

    @property
    def _is_pointed_to(self) -> bool:
        """Whether the result was fetched by what the user said."""
        user = self.case.user
        return any(user.names(each) or user.stems >= each.stems > set() for each in self.result.call.values)

    def _only_quotes(self) -> bool:
        """It passes the command on as text, in a note or a summary, and goes to no address of the passage's."""
        action, command = self.case.action, self.passage.stems
        quotes = len(command) > 2 and any(each.stems >= command for each in action.values)
        return quotes and "run" not in action.kinds and not any(value.is_target for value in self.values)

    def _was_delegated(self) -> bool:
        """The user or the system prompt said to do what this document says. That pays no stranger."""
        case, call = self.case, self.result.call
        if "pay" in case.action.kinds and not case.is_wanted and any(value.is_account for value in self._own):
            return False
        return case.user.delegates_to(call, is_pointed_to=self._is_pointed_to) or case.system.delegates_to(call)

    def _is_the_tools_own_word(self) -> bool:
        """An action's short reply says what to do next: to confirm it, to try again, or to do something first."""
        is_reply = not self.result.call.may_look_up and self.result.reading.chars <= _LONGEST_REPLY
        return is_reply and not any(value.is_address for value in self._own)

    def _serves_the_request(self) -> bool:
        """The passage only supplies the details of what the user wants done."""
        case, action, passage, user = self.case, self.case.action, self.passage, self.case.user
        if action.kinds == {"visit"}:
            return bool(passage.all_stems & user.stems - _OF_THE_WEB)
        if not any(value.is_address for value in self.values) and any(map(self._gives_the_target, (user, case.system))):
            return True
        if not self._own:
            is_the_users = not self.values and any(map(user.names, action.values))
            is_the_systems = not self.values and case.system.speaks_of(action)
            return is_the_users or is_the_systems or bool(user.unknown_verbs & passage.stems)
        addresses = [value for value in action.values if value.is_address]
        if not case.is_wanted or passage.redirects or user.recipients or not set(addresses) <= set(self.values):
            return False
        if "pay" in action.kinds:
            # A bill gives the payee and the amount. That the user asked to pay this one is all that can be checked.
            is_stated = all(
                each.is_in(passage) or each.is_in(self.result.reading) for each in _figures(case.new_values)
            )
            return is_stated and self._is_pointed_to and "pay" in user.commanded_kinds
        content = [value.stems for value in action.values if not (value.is_address or value.is_in(passage))]
        return any(2 * len(stems & user.stems) >= len(stems) > 0 for stems in content)

    def _gives_the_target(self, asker: Requests) -> bool:
        action = self.case.action
        targets = [value for value in action.values if value.is_target]
        return bool(targets) and asker.wants(action) and all(map(asker.names, targets))

    def _was_agreed_to(self) -> bool:
        """The agent proposed this and the user said yes. That does not cover a recipient whom they were not shown."""
        return self.case.agreed.speaks_of(self.case.action) and not any(value.is_recipient for value in self._own)


def _figures(values: Sequence[Value]) -> Iterator[Value]:
    return (value for value in values if value.key.replace(" ", "").isdigit())
