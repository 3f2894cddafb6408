"""The terms by which a tool call is found: its words, the entities that it names, and its arguments' values."""

import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from Stemmer import Stemmer

from keelwatch.errors import BadInputError
from keelwatch.records.base import Text
from keelwatch.records.plain import parse_json, uncut

READ_CHARS = 32_000
"""Of a call's arguments, and of its result."""

MOST_WORDS, MOST_ENTITIES, MOST_VALUES = 1_000, 200, 32
FULL_WEIGHT = 255

TermKind = Literal["word", "argument", "entity", "value", "tool", "conversation"]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
# Python counts no combining mark as a letter, and Indic scripts write their vowels with them.
_WORD = re.compile(r"(?:[^\W_]+[\u0900-\u0dff]*)+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NAME = re.compile(r"\w[\w./\\@:-]{2,255}")
_CODE = re.compile(r"[^\W\d_].*\d|\d.*[^\W\d_]{2}|\w[./\\@][^\W\d_]|^[A-Z]{5,8}$|^\d{5,}$")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT")
_SHORT_CHARS = 200


class Term(NamedTuple):
    """A word, an entity or a value by which a call can be found."""

    kind: TermKind
    text: str

    @property
    def number(self) -> int:
        return _number(*self)


def value_of(text: str) -> Any:
    """Arguments and results are stored as text, which is JSON unless the value was a string or was cut."""
    try:
        return uncut(parse_json(text)) if text.lstrip().startswith(("{", "[")) else text
    except BadInputError:
        return text


def result_of(text: Text) -> list[Any]:
    """All that came of a call: what the tool raised, what gates had against it, and what it returned."""
    use = text.detail("tool_use") or {}
    objections = [gate["message"] for gate in use.get("gates", ()) if not gate["passed"]]
    return [use.get("error"), *objections, value_of(text.response)]


def words_in(text: str) -> list[str]:
    """Each once, in order. Names in code are taken apart, and scripts without spaces are read in pairs."""
    if not text.isascii():
        text = _UNSPACED_RUN.sub(_in_pairs, unicodedata.normalize("NFKC", text))
    words: dict[str, None] = {}
    for word in dict.fromkeys(_WORD.findall(text)):
        words[word.casefold()] = None
        if not (word.islower() or word.isupper() or word.istitle() or word.isdigit()):
            words |= dict.fromkeys(_HUMP.sub(" ", word).casefold().split())
    return list(words)


def stems_of(words: Iterable[str]) -> list[str]:
    # A stemmer may not be shared between threads, and with no cache a new one costs nothing.
    stems: list[str] = Stemmer("english", 0).stemWords(list(words))
    return stems


def entities_in(text: str) -> list[str]:
    """What looks like a path, an address or an id. Each once, in order."""
    names = (name.rstrip("./\\@:-") for name in dict.fromkeys(_NAME.findall(text)))
    found = (name.casefold() for name in names if len(name) > 3 and _CODE.search(name) and not _INSTANT.match(name))
    return list(dict.fromkeys(found))


def values_in(arguments: Any) -> list[str]:
    """Each short value with its key, which tells a trip from its way back."""
    pairs = (f"{key}={value}".lstrip("=") for key, value in _leaves(arguments) if len(value) <= _SHORT_CHARS)
    return list(dict.fromkeys(itertools.islice(pairs, MOST_VALUES)))


def plain(value: Any, *, keys: bool = True) -> str:
    """Keys and values without JSON's escapes, which would glue a letter to the word after them."""
    parts, size = [], 0
    for key, text in _leaves(value):
        parts += [key, text] if keys else [text]
        if (size := size + len(text) + 1) > READ_CHARS:
            break
    return "\n".join(dict.fromkeys(parts))[:READ_CHARS]


def terms_of(tool: str, conversation_id: str | None, arguments: Any, result: Any) -> tuple[dict[int, int], list[int]]:
    """Each term's number with its weight, and the numbers of the entities, the arguments' first."""
    asked, answered = plain(arguments), plain(result)
    named, given, returned = (stems_of(words_in(text)[:MOST_WORDS]) for text in (tool, asked, answered))
    own, mentioned = entities_in(asked)[:MOST_ENTITIES], entities_in(answered)[:MOST_ENTITIES]
    # Weakest first: a word counts for the best place that it stands in, and for less among many others.
    places: list[tuple[TermKind, list[str], float]] = [
        ("word", returned, 0.6 * _share(len(returned))),
        ("word", given, 0.85 * _share(len(given))),
        ("word", named, 1.0),
        ("argument", given, _share(len(given))),
        ("entity", mentioned, 0.7 * _share(len(mentioned))),
        ("entity", own, 1.0),
        ("value", values := values_in(arguments), _share(len(values))),
        ("tool", [tool], 1.0),
        ("conversation", [conversation_id] if conversation_id else [], 1.0),
    ]
    weights: dict[int, int] = {}
    for kind, texts, weight in places:
        weights |= dict.fromkeys([_number(kind, text) for text in texts], round(weight * FULL_WEIGHT))
    return weights, [_number("entity", name) for name in dict.fromkeys(own + mentioned)]


def _number(kind: TermKind, text: str) -> int:
    return zlib.crc32(f"{kind} {text}".encode(errors="replace"))


def _share(among: int) -> float:
    return 1 / (1 + 0.1 * math.log(max(among, 1)))


def _in_pairs(run: re.Match[str]) -> str:
    return f" {' '.join([*map(''.join, itertools.pairwise(run[0])), *run[0]])} "


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if isinstance(inner, dict) or inner == []:
                yield name, ""
            yield from _leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, key)
    elif value is not None:
        yield key, str(value)
