"""The shell's variables while a command is followed. After a branch, one may have any of several values."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.expansion import Value
from keelwatch.gates.shell.syntax import ParameterRef, UnclearError, Word

MAX_VALUES = 8
MAX_COMBINATIONS = 512

Choices = tuple[Value, ...]
_Item = TypeVar("_Item")


class Variables:
    """The values that each of the shell's variables may have at this point of a command."""

    def __init__(self, cwd: str) -> None:
        self._all: dict[str, Choices] = {"PWD": ((cwd,),)}

    def __len__(self) -> int:
        return len(self._all)

    @property
    def cwd(self) -> str:
        return "".join(self._all["PWD"][0])

    def get(self, name: str) -> Value | None:
        """Inside `each_choice`, which leaves one value to each variable in use."""
        return choices[0] if (choices := self._all.get(name)) else None

    def set(self, name: str, value: Value) -> None:
        self._all[name] = (value,)

    def choices(self, name: str) -> Choices:
        return self._all.get(name, ())

    def restore(self, before: Mapping[str, Choices]) -> None:
        self._all |= before

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """What is set inside is forgotten."""
        before = self._all.copy()
        yield
        self._all = before

    def maybe(self, items: Sequence[_Item], *, in_turn: bool = False) -> Iterator[_Item]:
        """Afterwards, what was set for each item may or may not hold. `in_turn`: one runs only after those before."""
        possible = self._all.copy()
        for item in items:
            yield item
            possible = _merged(possible, self._all)
            if not in_turn:
                self._all = possible.copy()
        self._all = possible

    def each_choice(self, words: Iterable[Word]) -> Iterator[None]:
        """Once for each combination of values of the variables that the words use."""
        used = dict.fromkeys(("PWD", "IFS", *_names_in(words)))
        names = [name for name in used if len(self.choices(name)) > 1]
        if not names:
            yield
            return
        if math.prod(len(self._all[name]) for name in names) > MAX_COMBINATIONS:
            raise UnclearError("its variables may have too many values")
        before, after = self._all, dict[str, Choices]()
        for values in itertools.product(*(before[name] for name in names)):
            self._all = before | {name: (value,) for name, value in zip(names, values, strict=True)}
            yield
            after = _merged(after, self._all)
        self._all = after


def _merged(first: dict[str, Choices], second: dict[str, Choices]) -> dict[str, Choices]:
    merged = first | second
    for name, choices in first.items():
        if choices is not merged[name]:
            both = tuple(dict.fromkeys(choices + merged[name]))
            merged[name] = both if len(both) <= MAX_VALUES else ((marks.worst("".join(itertools.chain(*both))),),)
    return merged


def _names_in(words: Iterable[Word]) -> Iterator[str]:
    for word in words:
        for part in word:
            if isinstance(part, ParameterRef):
                yield from (part.name, "@") if part.name.isdigit() or part.name == "*" else (part.name,)
                yield from _names_in([part.operand])
