"""Copies an app's value on the app's thread. What cannot be copied is marked, and costs nothing around it."""

import json
from collections import deque
from collections.abc import Mapping
from itertools import islice
from types import SimpleNamespace
from typing import Any

from keelwatch import limits
from keelwatch.records import marks
from keelwatch.records.plain import is_model, plain

CYCLE = marks.not_captured("a cycle")
TOO_DEEP = marks.not_captured("nested too deeply")
REPEATED = marks.not_captured("repeated too often")

_SMALL = frozenset({type(None), bool, int, float})
_SEQUENCES = (list, tuple, deque, set, frozenset)
_BYTES_AN_ITEM = 80
# A value lies up to two levels down in its event, and bytes or a date at the bottom count as one more.
_DEEPEST = limits.NESTING - 3
_REPEATED_BYTES = 2 * limits.MIB
"""How much may be spelt out a second time. Forty lists that each hold the next one twice spell a trillion items."""

_Copy = tuple[Any, int, int]
"""The copy, about how many bytes it holds when it is spelt out, and how many levels it has."""


def snapshot(value: object) -> tuple[Any, int]:
    """A copy that the app cannot change, and about how many bytes it holds. Texts are shared, not copied."""
    copy, size, _ = _Copier().copy(value, 0)
    return copy, size


class _Copier:
    __slots__ = ("_room", "_seen")

    def __init__(self) -> None:
        # Each original is kept, so that no other object gets its id. Its copy is None while it is being made.
        self._seen: dict[int, tuple[object, _Copy | None]] = {}
        self._room = _REPEATED_BYTES

    def copy(self, value: Any, depth: int) -> _Copy:
        kind = type(value)
        if kind is str or kind is bytes or kind in _SMALL:
            return value, value.__sizeof__(), 0
        if id(value) in self._seen:
            return self._again(self._seen[id(value)][1], depth)
        if depth >= _DEEPEST:
            return _marked(TOO_DEEP)
        self._seen[id(value)] = value, None
        try:
            if kind is dict:
                done = self._of_dict(value, depth + 1)
            elif kind is list or kind is tuple:
                done = self._of_list(value, depth + 1)
            else:
                done = self.copy(_built_in(value), depth)
        except Exception:
            done = _marked(marks.unreadable(value))
        self._seen[id(value)] = value, done
        return done

    def _again(self, done: _Copy | None, depth: int) -> _Copy:
        if done is None:
            return _marked(CYCLE)
        _, size, levels = done
        if depth + levels > _DEEPEST:
            return _marked(TOO_DEEP)
        if levels and size > _BYTES_AN_ITEM:
            if size > self._room:
                return _marked(REPEATED)
            self._room -= size
        return done

    def _of_dict(self, value: dict[Any, Any], depth: int) -> _Copy:
        fields = value.copy()
        size, levels = _BYTES_AN_ITEM * (len(fields) + 1), 0
        for name, item in fields.items():
            if type(item) is str:
                size += len(item)
            elif type(item) not in _SMALL:
                fields[name], more, below = self.copy(item, depth)
                size, levels = size + more, max(levels, below)
        return fields, size, levels + 1

    def _of_list(self, value: list[Any] | tuple[Any, ...], depth: int) -> _Copy:
        items = list(value)
        size, levels = _BYTES_AN_ITEM * (len(items) + 1), 0
        for place, item in enumerate(items):
            if type(item) is str:
                size += len(item)
                continue
            if type(item) is dict and len(item) <= 4 and depth < _DEEPEST:
                # Most are messages that hold only texts, and a call for each would double the time.
                fields, more = item.copy(), 3 * _BYTES_AN_ITEM
                for text in fields.values():
                    if type(text) is not str:
                        break
                    more += len(text)
                else:
                    items[place], size, levels = fields, size + more, levels or 1
                    continue
            if type(item) not in _SMALL:
                items[place], more, below = self.copy(item, depth)
                size, levels = size + more, max(levels, below)
        return items, size, levels + 1


def _marked(mark: str) -> _Copy:
    return mark, len(mark), 0


def _built_in(value: Any) -> object:
    """A subclass may iterate for ever, so no more is taken than it says that it holds."""
    if isinstance(value, Mapping):
        return dict(islice(value.items(), len(value)))
    if isinstance(value, _SEQUENCES):
        return list(islice(value, len(value)))
    if _fields_of(value) is not None and _repeats_too_much(value):
        return REPEATED
    if is_model(value):
        return value.model_dump(exclude_none=True, warnings=False)
    # `plain` lets subclasses of str and of the numbers through, and JSON strips them.
    return json.loads(json.dumps(plain(value)))


def _fields_of(value: Any) -> list[object] | None:
    """What a model's dump or a record's repr goes on to spell out."""
    if is_model(value) or type(value) is SimpleNamespace:
        return list(vars(value).values())
    if hasattr(type(value), "__dataclass_fields__"):
        # Only an app that uses the module pays for it, and not each start of the hook.
        import dataclasses

        return [getattr(value, field.name, None) for field in dataclasses.fields(value) if field.repr]
    return None


def _repeats_too_much(root: object) -> bool:
    """Such an object spells itself out, and cannot be stopped once it has begun."""
    counts: dict[int, int] = {}
    repeated = 0

    def count(value: Any) -> int:
        nonlocal repeated
        if id(value) in counts:
            repeated += counts[id(value)]
            return counts[id(value)]
        kind = type(value)
        items = list(value.values()) if kind is dict else list(value) if kind in _SEQUENCES else _fields_of(value)
        if not items:
            return 0
        counts[id(value)] = 1
        counts[id(value)] = len(items) + sum(count(i) for i in items if type(i) is not str and type(i) not in _SMALL)
        return counts[id(value)]

    count(root)
    return repeated * _BYTES_AN_ITEM > _REPEATED_BYTES
