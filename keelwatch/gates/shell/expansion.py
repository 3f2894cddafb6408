"""Turns words into arguments as bash would: braces, parameters, substitutions and splitting. Globs stay."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.syntax import Arithmetic, ParameterRef, Part, PlainText, Substitution, UnclearError, Word

MAX_WORDS = 20_000
MAX_CHARS = 1_000_000

Value = tuple[str, ...]
"""An array. Any other variable is an array of one."""

_BLANKS = " \t\n"
_PRESET = {"HOME": "~", "IFS": _BLANKS, "SHELL": "sh", "BASH": "bash"} | dict.fromkeys(
    ["$", "?", "!", "#", "RANDOM", "USER", "UID", "PPID", "HOSTNAME"], marks.NAME
)
_RANGE = re.compile(r"(?:(-?\d{1,9})\.\.(-?\d{1,9})|([A-Za-z])\.\.([A-Za-z]))(\.\.-?\d+)?")
_OPEN, _COMMA, _CLOSE = PlainText("{"), PlainText(","), PlainText("}")
_LONGEST_RANGE = 26
_MOST_BRACES, _MOST_PIECES = 200, 100_000


class Expander:
    """Expands words into arguments. `lookup` gives None for a variable that the command did not set."""

    def __init__(
        self,
        lookup: Callable[[str], Value | None],
        assign: Callable[[str, Value], None],
        substitute: Callable[[Substitution], str],
    ) -> None:
        self._lookup, self._assign, self._substitute = lookup, assign, substitute

    def fields(self, words: Iterable[Word]) -> list[str]:
        fields: list[str] = []
        for word in words:
            if len(word) == 1 and isinstance(word[0], PlainText) and "{" not in word[0].text:
                fields.append(word[0].text)
                continue
            size = 0
            for spelling in _without_braces(word):
                fields += (more := self._split(spelling))
                size += sum(map(len, more)) + len(spelling)
                if len(fields) > MAX_WORDS or size > MAX_CHARS:
                    raise UnclearError(f"it grows to more than {MAX_WORDS:,} words or {MAX_CHARS:,} characters")
        return [field.removesuffix("\r") for field in fields]

    def text(self, word: Word) -> str:
        """As in an assignment, which is not split."""
        return "".join(" ".join(items) for items, _ in self._pieces(word, in_operand=False))

    def _split(self, word: Word) -> list[str]:
        fields: list[list[str]] = [[]]
        for items, splits in self._pieces(word, in_operand=False):
            pieces: Iterable[str] = items
            if splits and (separators := self._value("IFS")[0]):
                separators += "" if marks.is_known(separators) else _BLANKS
                pieces = re.split(f"[{re.escape(separators)}]", separators[0].join(items))
            for index, piece in enumerate(pieces):
                if index:
                    fields.append([])
                if piece or not splits:
                    fields[-1].append(piece)
        return ["".join(field) for field in fields if field]

    def _pieces(self, word: Word, *, in_operand: bool) -> Iterator[tuple[Value, bool]]:
        """Each part's value, and whether it is to be split."""
        size = 0
        for part in word:
            pieces: Iterable[tuple[Value, bool]]
            if isinstance(part, PlainText):
                pieces = [((part.text,), in_operand and not part.quoted)]
            elif isinstance(part, Substitution):
                pieces = [((self._substitute(part).rstrip("\n"),), not part.quoted)]
            elif isinstance(part, Arithmetic):
                self.text(part.expression)
                pieces = [((marks.NAME,), False)]
            else:
                pieces = self._parameter(part)
            for piece in pieces:
                if (size := size + sum(map(len, piece[0])) + len(piece[0])) > 2 * MAX_CHARS:
                    raise UnclearError(f"it grows to more than {MAX_CHARS:,} characters")
                yield piece

    def _parameter(self, part: ParameterRef) -> list[tuple[Value, bool]]:
        operand = list(self._pieces(part.operand, in_operand=True))
        value, operator = self._value(part.name), part.operator.lstrip(":")
        is_set = self._lookup(part.name) is not None or part.name in _PRESET
        if part.name.isdigit() and (given := self._lookup("@")) is not None and part.name != "0":
            value = given[int(part.name[:9]) - 1 :][:1]
            is_set = bool(value)
        elif part.subscript.isdigit():
            value = value[int(part.subscript[:9]) :][:1] or (marks.GIVEN,)
        elif part.subscript not in ("", "@", "*"):
            value = (marks.worst("".join(value)),)
        elif not part.subscript and part.name not in "@*":
            value = value[:1]
        if operator == "+" or (operator in ("-", "=") and not (is_set and any(value))):
            if operator == "=":
                self._assign(part.name, ("".join(" ".join(items) for items, _ in operand),))
            return operand or [(("",), not part.quoted)]
        if operator in ("#", "!", "edit"):
            # What is cut from a name that holds no option is still a name.
            is_name = operator == "edit" and not any("-" in item[:1] or " " in item for item in value)
            default = marks.NAME if is_name else marks.MADE
            value = (marks.NAME if operator == "#" else marks.worst("".join(value), default),)
        if "@" not in (part.name, part.subscript):
            value = (" ".join(value),)
        return [(value, not part.quoted)]

    def _value(self, name: str) -> Value:
        value = self._lookup("@" if name == "*" else name)
        if value is None:
            return (_PRESET.get(name, marks.GIVEN),)
        return value or (("",) if name == "IFS" else ())


def _without_braces(word: Word) -> Iterator[Word]:
    atoms: list[Part] = []
    for part in word:
        if isinstance(part, PlainText) and not part.quoted:
            atoms += [PlainText(piece) for piece in re.split("([{,}])", part.text) if piece]
        else:
            atoms.append(part)
    if atoms.count(_OPEN) > _MOST_BRACES:
        raise UnclearError(f"a word has more than {_MOST_BRACES} braces")
    waiting, size = [tuple(atoms)], 0
    while waiting:
        current = waiting.pop()
        if not (found := _first_braces(current)):
            yield current
            continue
        start, end, choices = found
        if (size := size + len(choices) * len(current)) > _MOST_PIECES:
            raise UnclearError("its braces grow to too many words")
        waiting += [current[:start] + choice + current[end + 1 :] for choice in reversed(choices)]


def _first_braces(atoms: Word) -> tuple[int, int, list[Word]] | None:
    """Where they open and close, and the choices between them."""
    opened: list[list[int]] = []
    found = []
    for index, atom in enumerate(atoms):
        if atom == _OPEN:
            opened.append([index])
        elif atom == _COMMA and opened:
            opened[-1].append(index)
        elif atom == _CLOSE and opened:
            cuts = [*opened.pop(), index]
            choices = [atoms[start + 1 : end] for start, end in itertools.pairwise(cuts)]
            if choices := choices if choices[1:] else _range(choices[0]):
                found.append((cuts[0], index, choices))
    return min(found, default=None)


def _range(inside: Word) -> list[Word]:
    if not (len(inside) == 1 and isinstance(inside[0], PlainText) and (found := _RANGE.fullmatch(inside[0].text))):
        return []
    first, last = (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
    if found[1] and abs(last - first) > _LONGEST_RANGE:
        return [(PlainText(marks.NAME),)]
    step = 1 if first <= last else -1
    return [(PlainText(str(n) if found[1] else chr(n), True),) for n in range(first, last + step, step)]
