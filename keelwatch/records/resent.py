"""Spares the work on the messages and tools that each call of a model sends again."""

import marshal
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keelwatch.records.parts import Json
from keelwatch.text_caches import on_erasure

MOST_ITEMS = 65_536
"""That a process remembers, in about 5 MB."""

_LISTS, _MOST_OF_A_LIST = ("messages", "tool_definitions"), MOST_ITEMS // 8
# Two generations, so that those in use stay with no order being kept, and threads need no lock.
_generations: list[set[int]] = [set(), set()]


class _Item(NamedTuple):
    field: str
    place: int
    value: Json
    digest: int


class ResentItems:
    """Takes events through some steps, such as masking, without the items that those are known to leave as they are.

    It remembers only salted digests, and none of an item that a step changed, such as one with a secret. A step must
    treat each object among an event's messages and tools by itself, and keep it in its place.
    """

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        self._steps, self._salt = steps, os.urandom(16)

    def through(self, event: object, tenant: str = "") -> list[Any]:
        """The event after each of the steps. No tenant can tell by the time that it takes what another has sent."""
        known: list[_Item] = []
        new: list[_Item] = []
        for item in self._items(event, tenant):
            (known if item.digest in _generations[0] or item.digest in _generations[1] else new).append(item)
        rest, results = _with(event, known, blank=True), []
        for step in self._steps:
            rest = step(rest)
            results.append(_with(rest, known))
        if known or new:
            unchanged = [item for item in new if all(each[item.field][item.place] == item.value for each in results)]
            _remember([item.digest for item in known + unchanged])
        return results

    def _items(self, event: object, tenant: str) -> Iterator[_Item]:
        for field in _LISTS:
            values = event.get(field) if type(event) is dict else None
            for place, value in enumerate(values[:_MOST_OF_A_LIST] if type(values) is list else ()):
                if type(value) is dict:
                    try:
                        # Later versions of the format depend on which objects are shared.
                        spelled = marshal.dumps((self._salt, tenant, field, value), 2)
                    except ValueError:
                        continue
                    yield _Item(field, place, value, hash(spelled))


def _forget() -> None:
    _generations[:] = set(), set()


on_erasure(_forget)


def _remember(digests: list[int]) -> None:
    if len(_generations[0]) + len(digests) > MOST_ITEMS // 2:
        _generations[:] = set(), _generations[0]
    _generations[0].update(digests)


def _with(event: Any, items: list[_Item], *, blank: bool = False) -> Any:
    """A copy with these items in their places, or with an empty object for each."""
    if not items:
        return event
    lists = {field: [*event[field]] for field in {item.field for item in items}}
    for field, place, value, _ in items:
        lists[field][place] = {} if blank else value
    return event | lists
