"""A phrase as someone quotes it, and the spellings that it may have in a stored text."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from keelwatch.records.base import Text
from keelwatch.records.messages import read_message
from keelwatch.records.plain import encodable

CONTEXT_CHARS = 100
"""How much of a text is shown on each side of a match."""

# The engine takes longer to compile a long pattern than to search with it.
_ENGINE_CHARS = 80
_SPACES = " \t\n\r\f\v\xa0\u2009\u202f\u2028\u2029\u3000"
_APOSTROPHES = "'\u2019\u2018\u02bc"
_ALIKE = (_APOSTROPHES, '"\u201c\u201d\u201e\xab\xbb', "-\u2010\u2011\u2013\u2014\u2212", "\u0435\u0451")
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u2060\ufeff"))
_EMPHASIS = "*`"
_FULL_WIDTH = 0xFEE0
_UNIT = re.compile(r"\.\.\.|.[\uff9e\uff9f]?", re.DOTALL)
_REST_OF_A_VALUE = r'(?:[^"\\]|\\.)*"[,}\]]'
_STRUCTURE = {"role", "type", "kind", "part_kind"}


class MatchedPassage(NamedTuple):
    """Where in an event a phrase stands, as it is spelt there, with the words around it."""

    place: str
    before: str
    match: str
    after: str


class Phrase:
    """Finds any of some wordings, whatever their case, spacing and style of quotes and dashes.

    ClickHouse narrows the search with `patterns`, which also match inside JSON. `passage_in` decides.
    """

    def __init__(self, wordings: Iterable[str]) -> None:
        self._wordings = [units for wording in dict.fromkeys(wordings) if (units := _units(wording))]
        self._exact = re.compile("|".join(_pattern(units, _plain) for units in self._wordings) or "(?!)")

    def __bool__(self) -> bool:
        return bool(self._wordings)

    def patterns(self) -> list[str]:
        """For `multiMatchAny`, on a text that may be JSON."""
        starts = [units[:_ENGINE_CHARS] for units in self._wordings]
        return list(dict.fromkeys(_pattern(units, spelt) for units in starts for spelt in (_in_json, _in_ascii_json)))

    def value_patterns(self) -> list[str]:
        """For a JSON document, whose keys do not count. Only one word can be mistaken for a key."""
        is_word = all(" " not in units for units in self._wordings)
        return [pattern + _REST_OF_A_VALUE * is_word for pattern in self.patterns()]

    def passage_in(self, text: Text, *, is_call: bool) -> MatchedPassage | None:
        for place, said in _texts_of(text, is_call):
            if found := self._exact.search(said):
                start, end = max(0, found.start() - CONTEXT_CHARS), found.end() + CONTEXT_CHARS
                before = "…" * (start > 0) + said[start : found.start()]
                return MatchedPassage(place, before, found[0], said[found.end() : end] + "…" * (end < len(said)))
        return None


def _units(wording: str) -> list[str]:
    """Its characters, with one space for each run of them."""
    text = unicodedata.normalize("NFC", wording.translate(_INVISIBLE))
    return _UNIT.findall(" ".join(re.sub(r"[\x00-\x1f]", " ", text).split()))


def _pattern(units: Sequence[str], spelt: Callable[[str], Iterable[str]]) -> str:
    """In the syntax that Python and Hyperscan share."""
    space = _either(each for char in _SPACES for each in spelt(char))
    # A reader does not see Markdown's emphasis. If the phrase has those signs, they are text.
    signs = _either(map(_literal, _EMPHASIS))
    gap = f"{space}+" if set(_EMPHASIS) & set(units) else f"{signs}*{space}{_either([space, signs])}*"
    wide = [unicodedata.east_asian_width(unit[0]) in "WFH" for unit in units]
    any_wide, parts = any(wide), []
    for n, unit in enumerate(units):
        if unit == " ":
            # Japanese and Chinese have no spaces, so one in a quote may be where its line broke.
            parts.append(f"(?:{gap})?" if any(wide[n - 1 : n + 2]) else gap)
            continue
        if n and wide[n - 1] and wide[n]:
            parts.append(f"{space}*")
        parts.append(_either(each for spelling in _spellings(unit, any_wide) for each in spelt(spelling)))
    return "".join(parts)


def _spellings(unit: str, full_width: bool) -> list[str]:
    usual = unicodedata.normalize("NFKC", unit).strip() or unit
    alike = {unit, usual, *next((group for group in _ALIKE if unit.lower() in set(group)), "")}
    if usual == "...":
        alike.add("…")
    elif full_width and len(usual) == 1 and "!" <= usual <= "~":
        alike.add(chr(ord(usual) + _FULL_WIDTH))
    cased = {each for one in alike for each in (one, one.lower(), one.upper(), one.upper().lower())}
    # A sigma has another form at the end of a word, and the small form of a Turkish dotted I is the plain i.
    cased |= {"\u03c2"} if "\u03c3" in cased else {"i"} if "\u0130" in cased else set()
    return sorted({*cased, *(unicodedata.normalize("NFD", each) for each in cased)})


def _either(patterns: Iterable[str]) -> str:
    """As a class where it can be, in which the engine sees a word in any case."""
    distinct = [*dict.fromkeys(patterns)]
    return f"[{''.join(distinct)}]" if all(len(each) == 1 for each in distinct) else f"(?:{'|'.join(distinct)})"


def _literal(text: str) -> str:
    return "".join(char if char.isalnum() or not char.isascii() else f"\\x{ord(char):02x}" for char in text)


def _plain(text: str) -> list[str]:
    return [_literal(text)]


def _in_json(text: str) -> list[str]:
    """A letter stays as it is here, so that the engine has plain words to look for."""
    return _plain(text) if _is_letters(text) else [_literal(text), _escaped(text)]


def _in_ascii_json(text: str) -> list[str]:
    """As Python writes a tool's result by default."""
    return [_escaped(text)] if _is_letters(text) else _in_json(text)


def _is_letters(text: str) -> bool:
    return text[0].isalnum() and text not in _APOSTROPHES


def _escaped(text: str) -> str:
    """JSON within JSON has more backslashes at each level."""
    pieces = re.split(r"\\+", json.dumps(text)[1:-1])
    return r"\\+".join(re.sub(r"(?<=^u)\w{4}", r"(?i:\g<0>)", _literal(piece)) for piece in pieces)


def _texts_of(text: Text, is_call: bool) -> Iterator[tuple[str, str]]:
    """Each with its place, the most telling first."""
    for place, said in zip(
        ("arguments", "result") if is_call else ("request", "response"), (text.request, text.response), strict=True
    ):
        yield from ((place, each) for each in _strings(said))
    details = json.loads(text.details)
    for message in reversed(details.get("messages") or []):
        place = {"tool": "result", "system": "system"}.get((read := read_message(message)).role, "message")
        place = "result" if read.results and not read.has_words else place
        yield from ((place, each) for each in _strings(message))
    for place, name in (("arguments", "tool_calls"), ("metadata", "metadata")):
        yield from ((place, each) for each in _strings(details.get(name)))
    if error := details.get("tool_use", {}).get("error"):
        yield "result", error


def _strings(value: object) -> Iterator[str]:
    """A text that is JSON is also read as that, since its own texts are escaped."""
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield encodable(text)
                if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
                    pending.append(_parsed(text))
            case dict(fields):
                pending += reversed([item for name, item in fields.items() if name not in _STRUCTURE])
            case list(items):
                pending += reversed(items)
            case int(number) | float(number) if not isinstance(number, bool):
                yield str(number)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
