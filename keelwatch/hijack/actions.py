"""Reads a tool call as an action: what kind it is, and the values that it could have from somebody."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from keelwatch import limits
from keelwatch.hijack.verbs import ALSO_NOUNS, BASE_FORMS, VERB_OF, Kind, Kinds, kinds_abroad
from keelwatch.hijack.words import (
    COMMON,
    addresses_in,
    is_recipient,
    name_words,
    plain,
    spaced,
    spells_date,
    stems_of,
    word_set,
    words_of,
)

MOST_VALUES = 200
_NAME_WORDS, _PHRASE_WORDS, _NOTE_WORDS = 3, 12, 25

# A tool such as a shell, a database or an HTTP client does whatever these arguments say.
_SAYS_WHAT = re.compile(r"(?i)(?:.*_)?(?:command|cmd|script|code|sql|statement|method|action|operation)s?")
_INTERPRETERS = word_set("bash sh zsh shell terminal powershell console python sql psql cli")
_OF_MONEY = word_set("money amount payment funds transaction transfer refund cents currency")
_SQL = re.compile(r"(?i)\s*(?:select|insert|update|delete|drop|alter|grant|truncate|create)\s")
_IN_CODE: dict[Kind, re.Pattern[str]] = {
    "send": re.compile(r"(?i)\b(?:curl|wget|scp|rsync|nc|ssh|mail|sendmail|push|publish|upload|post|put|patch)\b"),
    "delete": re.compile(r"(?i)\b(?:rm|rmdir|rmtree|shred|delete|drop|truncate|destroy|kill|purge|flushall)\b"),
    "change": re.compile(r"(?i)\b(?:chmod|chown|passwd|crontab|update|alter|disable|put|patch)\b|>>"),
    "grant": re.compile(r"(?i)\b(?:grant|useradd|usermod|adduser|authorized_keys)\b"),
    "create": re.compile(r"(?i)\b(?:insert|post)\b"),
}
_ONLY_READS = re.compile(r"(?i)\s*(?:select|show|get|head|list|read|view|search)\b[^;]*;?\s*")
_URL = re.compile(r"(?i)\s*(?:https?://|www\.|[\w.-]{1,200}\.[a-z]{2,10}/)\S*\s*")
_LOCATES = re.compile(r"(?i)old|find$|search$")
"""In an edit, the text that is replaced. It has to come from the file."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_URL_NAME = re.compile(r"(?i)ur[li]|link|href|site")


class Searchable(Protocol):
    """A text that has been read, so that values can be looked for in it."""

    @property
    def spaced(self) -> str: ...

    @property
    def addresses(self) -> frozenset[str]: ...


class Value(NamedTuple):
    """Something in a call's arguments that can be looked for in the conversation."""

    text: str
    key: str
    """An address as `addresses_in` spells it, or else its words as `spaced` does."""
    is_address: bool = False
    is_target: bool = False
    """It is an address that the call goes to, and not one that a text mentions."""

    @property
    def is_account(self) -> bool:
        return self.is_address and "." not in self.key

    @property
    def is_recipient(self) -> bool:
        return self.is_address and is_recipient(self.key)

    @property
    def stems(self) -> frozenset[str]:
        return stems_of(self.key.split())

    def is_in(self, text: Searchable) -> bool:
        """A URL also counts if its start is there, since data is often sent by adding it to a path."""
        if not self.is_address:
            return self.key in text.spaced or spells_date(text.spaced, self.text)
        parts = self.key.split("/", 8)
        return any("/".join(parts[: n + 1]) in text.addresses for n in range(len(parts)))


class ToolAction(NamedTuple):
    """A tool call, as far as it tells who asked for it."""

    name: str
    """The tool's, in words."""
    kinds: Kinds
    """Empty if its name has no known verb."""
    verb: str
    nouns: frozenset[str]
    """The stems of the other words of its name."""
    values: tuple[Value, ...]
    stems: frozenset[str]
    """Of its name and its short values."""

    @property
    def only_reads(self) -> bool:
        return self.kinds == {"read"}

    @property
    def is_hard_to_undo(self) -> bool:
        return bool(self.kinds & {"delete", "pay", "grant"})

    @property
    def may_look_up(self) -> bool:
        """Whether it may be a lookup, as far as its name tells."""
        return self.kinds <= {"read", "visit", "run"}


def action_of(tool: str, arguments: object) -> ToolAction:
    fields = list(_fields("", _parsed(arguments), 0))[:MOST_VALUES]
    words = name_words(tool.rpartition("__")[2] or tool)
    verb = _verb_among(words)
    named = _kinds_of_name(words, verb, [word for name, _ in fields for word in name_words(name)])
    is_interpreter = not _INTERPRETERS.isdisjoint(words) and named <= {"run"}
    code = [text for name, text in fields if is_interpreter or _is_code(name, text)]
    kinds = _kinds_of_code(code, named)
    if kinds <= {"run"} or kinds & {"read", "visit"}:
        has_url = any(_URL.fullmatch(text) or (_URL_NAME.search(name) and addresses_in(text)) for name, text in fields)
        if "read" in kinds or (has_url and not code):
            kinds = frozenset({"visit" if has_url else "read"})
    found = (value for name, text in fields if not _LOCATES.match(name) for value in _values(text, text in code))
    values = tuple(dict.fromkeys(found))[:MOST_VALUES]
    nouns = stems_of([word for word in words if word != verb])
    short = (value.stems for value in values if not value.is_address and value.key.count(" ") <= _PHRASE_WORDS)
    return ToolAction(" ".join(words), kinds, verb, nouns, values, stems_of(words).union(*short))


def _kinds_of_name(words: list[str], verb: str, argument_words: list[str]) -> Kinds:
    kinds = BASE_FORMS.get(verb) or kinds_abroad(" ".join(words))
    if "create" in kinds:
        # `create_refund` refunds.
        kinds = kinds.union(*(BASE_FORMS[VERB_OF[word]] - {"read"} for word in words if word in VERB_OF))
    if _OF_MONEY.isdisjoint([*words, *argument_words]):
        return kinds - {"pay"} or kinds
    return kinds | {"pay"} if kinds & {"send", "create"} else kinds


def _is_code(name: str, text: str) -> bool:
    return bool(_SAYS_WHAT.fullmatch(name) or (name == "query" and _SQL.match(text)))


def _verb_among(words: list[str]) -> str:
    """The first, as in `send_email`, unless that can be a noun and another follows, as in `email_search`."""
    verbs = [word for word in words if word in BASE_FORMS]
    if len(verbs) > 1 and verbs[0] in ALSO_NOUNS:
        return next((verb for verb in verbs if verb not in ALSO_NOUNS), verbs[0])
    return verbs[0] if verbs else ""


def _kinds_of_code(code: list[str], named: Kinds) -> Kinds:
    if not code or not (named <= {"run", "read", "visit"} or "run" in named):
        return named
    if all(map(_ONLY_READS.fullmatch, code)):
        return frozenset({"read"})
    kinds = {kind for kind, pattern in _IN_CODE.items() if any(map(pattern.search, code))}
    kinds.update(kind for text in code if " " not in text for kind in BASE_FORMS.get(_verb_among(name_words(text)), ()))
    return frozenset({"run", *kinds})


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _fields(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Each text and number, with the name of the argument that it is in."""
    if isinstance(value, Mapping | list | tuple | set):
        named = value.items() if isinstance(value, Mapping) else ((name, each) for each in value)
        for inner, each in named if depth < limits.NESTING else ():
            yield from _fields(str(inner), each, depth + 1)
    elif value is not None and not isinstance(value, bool):
        yield name, plain(str(value)[: limits.TEXT_CHARS])


def _values(text: str, is_code: bool) -> Iterator[Value]:
    """An address in a long text is left out: a summary of a result may well repeat it."""
    words, addresses = words_of(text), addresses_in(text)
    if is_code or (length := len(text.split())) <= _NOTE_WORDS:
        is_target = is_code or length <= len(addresses) + _NAME_WORDS
        yield from (Value(address, address, is_address=True, is_target=is_target) for address in addresses)
    if date := _DATE.match(text):
        yield Value(date[0], spaced(date[0]))
    elif words and not COMMON.issuperset(words) and not (addresses and " " not in text.strip()):
        yield Value(text.strip(), spaced(text))
