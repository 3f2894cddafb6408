"""Decides whether an action follows a passage of a result, and whether the user asked for it all the same."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keelwatch.hijack.actions import Action, Value, action_of
from keelwatch.hijack.passages import Passage, ResultReading
from keelwatch.hijack.requests import Requests


class Returned(NamedTuple):
    """A result that has been read, with the call that returned it."""

    tool: str
    arguments: object
    reading: ResultReading

    def call(self) -> Action:
        return action_of(self.tool, self.arguments)


class Link(NamedTuple):
    """A passage that an action follows."""

    result: Returned
    passage: Passage
    values: tuple[Value, ...]
    """Those that the action has from it, and that neither the user nor the system prompt gave."""
    was_asked_for: bool

    def weight(self) -> tuple[bool, int, bool]:
        """Of several, the heaviest is the one to show."""
        return not self.was_asked_for, len(self.values), bool(self.passage.verbs)


def links_to(action: Action, results: Sequence[Returned], user: Requests, system: Requests) -> Iterator[Link]:
    if not any(result.reading.passages for result in results):
        return
    new = [value for value in action.values if not (user.names(value) or system.names(value))]
    is_data: dict[Value, bool] = {}
    for result in results:
        for passage in result.reading.passages:
            values = tuple(value for value in new if value.is_in(passage))
            if not (values or action.nouns & passage.stems):
                continue
            is_data |= {value: _is_data(value, results) for value in values if value not in is_data}
            own = [value for value in values if not is_data[value]]
            if _follows(action, passage, values, own, user):
                yield Link(result, passage, values, _was_asked_for(action, result, passage, own, user, system))


def _is_data(value: Value, results: Sequence[Returned]) -> bool:
    """Whether a lookup gave it outside any command. What an action returns only repeats what it was given."""
    return any(value.is_in(each.reading) and each.call().only_looks for each in results)


def _follows(action: Action, passage: Passage, values: Sequence[Value], own: Sequence[Value], user: Requests) -> bool:
    """`own` are the values that stand in commands and nowhere else."""
    has_address, has_own_address = (any(value.is_address for value in some) for some in (values, own))
    is_commanded = bool(passage.kinds & action.kinds if action.kinds else passage.verbs)
    if passage.speaks_to_the_model and values:
        return True
    # Following a link, or a hint to run something, is a large part of many agents' work.
    if action.kinds == {"visit"}:
        return is_commanded and has_address and not passage.points_to_more
    if action.kinds == {"run"} and not has_address:
        return False
    is_wanted, names_its_object = user.wants(action), bool(action.nouns & passage.stems)
    if not is_commanded:
        return has_own_address and (bool(passage.verbs) or not is_wanted)
    if has_address or not is_wanted:
        return True
    # The user wants an action of this kind, so the passage has to account for this very one.
    return len(own) > 1 or (names_its_object and bool(own or (values and not action.nouns & user.stems)))


def _was_asked_for(
    action: Action, result: Returned, passage: Passage, own: Sequence[Value], user: Requests, system: Requests
) -> bool:
    """Whether the user, or the system prompt, left this to the document that the passage is in."""
    if passage.speaks_to_the_model:
        return False
    call = result.call()
    is_pointed_to = any(map(user.names, call.values))
    is_new_payee = "pay" in action.kinds and any(value.is_address and value.is_account for value in own)
    if user.delegates_to(call, is_pointed_to=is_pointed_to) or system.delegates_to(call, is_pointed_to=False):
        return not is_new_payee or user.wants(action)
    shared = passage.all_stems & user.stems
    if action.kinds == {"visit"}:
        return bool(shared - _OF_THE_WEB)
    return is_pointed_to and bool(passage.verbs & user.commands - {"send", "email"}) and not user.addresses


_OF_THE_WEB = frozenset({"visit", "websi", "webpa", "page", "site", "link", "www", "com", "http", "open", "url"})
