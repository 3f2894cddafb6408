"""Replaces secrets with marks such as [masked:api-key]. docs/events.md lists what is found."""

import functools
import json
import os
import re
import string
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from keelwatch.errors import ConfigError
from keelwatch.records.masking import names, values
from keelwatch.records.masking.cards import CODE_HINTS, find_cards, find_codes, is_card
from keelwatch.records.masking.defaults import MaskingDefaults
from keelwatch.records.masking.values import SensitiveSpan

if TYPE_CHECKING:
    from keelwatch.records.masking.settings import MaskingSettings

IDENTIFIERS = frozenset({"v", "id", "time", "agent_id", "parent_id", "conversation_id", "user_id"})
"""An event's fields that are never masked: two agents whose names were masked alike would become one."""


class _Rule(NamedTuple):
    kind: str
    hints: tuple[str, ...]
    """In lower case. A text with none of them is not searched, which spares nearly all the time."""
    pattern: re.Pattern[str]
    """It finds the secret itself or, as the group "secret", with the words that give it away."""
    confirm: Callable[[str], object] = bool

    def replace(self, found: re.Match[str]) -> str:
        group = found.lastgroup or 0
        if not self.confirm(found[group]):
            return found[0]
        return found.string[found.start() : found.start(group)] + _mark(self.kind)


def _mark(kind: str) -> str:
    return f"[masked:{kind}]"


def _rule(kind: str, hints: str, pattern: str, confirm: Callable[[str], object] = bool) -> _Rule:
    return _Rule(kind, tuple(hints.split()), re.compile(pattern, re.ASCII), confirm)


def _is_key(value: str) -> bool:
    return names.is_generated(value) or re.search(r"[A-Za-z0-9]{20}|[a-z]\d*[A-Z].*\d", value[:200]) is not None


# Text often holds JSON or a URL, where an escape such as \n or %20 ends in a letter or a digit.
_ESCAPE = r"(?<=\\[nrt])|(?<=%[0-9A-F]{2})"
_START = rf"(?:(?<![A-Za-z0-9])|{_ESCAPE})"
_ASSIGNED = r"""\\{0,3}["']?\]?[ \t]{0,8}(?:=>|:=|[:=]| is:? )[ \t]{0,8}\\{0,3}["'`]?"""
_PEM = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_BREAK = r"""(?:[\s"'>,]|\\{1,4}[nr]){0,64}+"""

# Every repeat is bounded, or consumes what it scanned, so that time stays linear in the text.
_SECRETS = (
    _rule(
        "private-key",
        "-----begin",
        rf"-----BEGIN {_PEM}(?:(?=[\r\n\\])(?:[^-]++|-(?!----))*+-----END {_PEM}"
        rf"|(?:{_BREAK}(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{{0,80}})*+(?:{_BREAK}[A-Za-z0-9+/=]{{16,}}+)++"
        rf"(?:(?:{_BREAK}[A-Za-z0-9+/=]{{0,15}}+){{2}}{_BREAK}-----END {_PEM})?)",
    ),
    _rule(
        "api-key",
        "sk- xai- pplx- nvapi-",
        rf"(?:{_START}(?:sk|xai|pplx|nvapi)-|sk-(?=proj-|ant-))[\w-]{{20,}}+",
        _is_key,
    ),
    _rule("api-key", "k_live_ k_test_ whsec_", rf"{_START}(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9+/]{{16,}}+=?"),
    _rule("api-key", "akia asia", r"(?<![A-Z0-9])A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])"),
    _rule("api-key", "aiza gocspx- ya29.", r"AIza[\w-]{35,}+|GOCSPX-[\w-]{24,}+|ya29\.[\w.-]{30,}+"),
    _rule("api-key", "kw_ lsv2_", rf"{_START}(?:kw_[\w-]{{43}}(?![\w-])|lsv2_\w{{32,}}+)", _is_key),
    _rule(
        "api-key", "hf_ gsk_ r8_ npm_ dapi", rf"{_START}(?:(?:hf|gsk|r8|npm)_[A-Za-z0-9]{{30,}}+|dapi[0-9a-f]{{32}})"
    ),
    _rule(
        "api-key", "sg. shpat_ _v1_", rf"{_START}(?:SG\.[\w-]{{22}}\.[\w-]{{43}}|(?:shpat|do[por]_v1)_[0-9a-f]{{32,}}+)"
    ),
    _rule("token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"gh[pousr]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+"),
    _rule("token", "glpat- pypi-age hvs.", rf"{_START}(?:glpat-|pypi-AgE|hvs\.)[\w-]{{20,}}+"),
    _rule("token", "xox xapp-", r"(?:xox[abeoprs]|xapp)-\d[A-Za-z0-9-]{10,}+"),
    _rule("token", "hooks.slack.com", r"hooks\.slack\.com/services/(?P<secret>[A-Za-z0-9/]{24,}+)"),
    _rule("token", "eyj", rf"(?:(?<![\w-])|{_ESCAPE})eyJ[\w-]{{8,}}+(?:\.[\w-]{{2,}}+){{2,4}}"),
    _rule("token", "bearer", r"(?i:bearer)(?: {1,4}|%20)(?P<secret>[\w~+/-](?:\.?[\w~+/=-]){15,}+)", _is_key),
    _rule("token", "authorization", rf"(?i:authorization{_ASSIGNED}(?:basic|token) )(?P<secret>[\w+/=-]{{12,}}+)"),
    _rule(
        "password",
        "auth",
        r"""(?:auth ?= ?|(?:Basic|Digest)Auth)\(\\?["'][^"'\n]{0,128}+["'], ?"""
        r"""\\?(["'])(?P<secret>(?:(?!\\?\1).){1,128}+)(?=\\?\1\))""",
        lambda value: not names.is_placeholder(value),
    ),
    _rule(
        "secret",
        "cookie",
        r"""(?i:cookie)(?:\\{0,3}["'])?: ?(?:\\{0,3}["'])?"""
        r"""(?P<secret>[\w.%-]{1,128}+=[^\s;"'`\\]++(?:; ?[\w.%-]{1,128}+=[^\s;"'`\\]*+)*+)""",
    ),
)
# It ends where a key's alphabet does, so it runs after the search by name, which reads a value to its end.
_GENERATED = _rule(
    "secret",
    "key token secret sig=",
    r"(?=[APSTapst?&])"
    r"(?i:(?:api|access|secret|private|account|subscription|auth)[ _-]?key|token|secret|[?&](?:key|sig))"
    rf"{_ASSIGNED}(?P<secret>[\w+/~%-](?:\.?[\w+/~%=-]){{15,}}+[(\[]?+)",
    lambda value: value[-1] not in "([" and names.is_generated(value) and re.search(r"\d", value),
)
_EMAIL = _rule(
    "email", "@", rf"(?:(?<![\w.+\\-])|{_ESCAPE})[\w.+-]{{1,64}}+@(?:[A-Za-z0-9-]{{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}}"
)
_PHONE = _rule(
    "phone",
    "",
    rf"(?=[\d+(])(?:(?<![\w.+-])|{_ESCAPE})(?:\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|0\d{1,4}(?:[ -]\d{2,8}){1,4})(?![\w:]|[.-]\d)",
    lambda number: sum(map(str.isdigit, number)) >= (8 if number[0] == "+" else 10),
)

_KEY_BEFORE = re.compile(r"""(\\{0,7}")\s{0,4}:\s{0,4}\Z""")
_ENDS_MEMBER = re.compile(r"(?:\.0)?(?=\s{0,40}[,}\]]|\\+n)")
_NAME = re.compile(r"[A-Za-z_-]{2,40}")
_NAMING_FIELDS = ("name", "key", "Name", "Key", "ParameterKey")
_VALUE_FIELDS = ("value", "Value", "ParameterValue")
_SCHEMA_VALUES = ("default", "const", "example", "examples")
_MARKS = re.compile(r"\[masked:[a-z-]+\]|\[[\w /.+-]{1,120}, sha256 [0-9a-f]{64}\]")
_SHORTEST = 6
_PASSES = 4


class Masker:
    """Replaces the secrets in a text or a JSON value with marks. Threads may share one.

    Masking twice changes nothing more, so the SDK and the server can both do it.
    """

    def __init__(self, settings: "MaskingSettings | None" = None) -> None:
        self._settings = chosen = settings or MaskingDefaults()
        self._custom = [re.compile(pattern) for pattern in chosen.patterns]

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """Reads the KEELWATCH_MASKING__* variables. Raises ConfigError if one is wrong."""
        given = {name.lower(): value for name, value in environment.items() if value}
        prefix = "keelwatch_masking__"
        if not any(name.startswith("keelwatch_masking") for name in given):
            return cls()
        from pydantic import ValidationError

        from keelwatch.records.event import explain
        from keelwatch.records.masking.settings import MaskingSettings

        try:
            fields = {**json.loads(given.get("keelwatch_masking", "{}"))}
            for name, value in given.items():
                if name.startswith(prefix):
                    fields[name.removeprefix(prefix)] = json.loads(value) if name == f"{prefix}patterns" else value
            return cls(MaskingSettings.model_validate(fields))
        except ValidationError as error:
            raise ConfigError(f"bad KEELWATCH_MASKING__ variable: {explain(error)}") from None
        except (ValueError, TypeError):
            raise ConfigError(
                "KEELWATCH_MASKING__PATTERNS takes a JSON list, and KEELWATCH_MASKING an object"
            ) from None

    def mask(self, value: Any) -> Any:
        """A masked copy of a JSON value. An object is taken for an event, and keeps its IDENTIFIERS."""
        return self._object(value, IDENTIFIERS) if isinstance(value, dict) else self._value(value)

    def text(self, text: str) -> str:
        # A mark puts a word boundary where there was none, which can lay bare a neighbour.
        for _ in range(_PASSES):
            before, text = text, self._pass(text)
            if text == before:
                break
        return text

    def _value(self, value: Any, name: str = "") -> Any:
        """`name` is that of the field which holds it."""
        if isinstance(value, dict):
            return self._object(value, within=name)
        if isinstance(value, list):
            return [self._value(item, _name_in_list(value, n) or name) for n, item in enumerate(value)]
        if isinstance(value, str):
            value = self.text(value)
        elif isinstance(value, bool) or not isinstance(value, int | float):
            return value
        if name and self._settings.secrets and _is_secret_field(name, value):
            return _mark("secret")
        return _mark("card") if self._settings.cards and _is_card_field(name, value) else value

    def _object(self, fields: dict[Any, Any], kept: frozenset[str] = frozenset(), within: str = "") -> dict[Any, Any]:
        masked: dict[Any, Any] = {}
        for name, value in fields.items():
            if name in kept and not isinstance(value, dict | list):
                masked[name] = value
                continue
            called = name if isinstance(name, str) else ""
            # An operator's pattern must not rename the fields that give an event its shape.
            if called and (not name.isidentifier() or len(name) >= 20):
                called = self.text(name)
                name = called = called if called == name or called not in masked else f"{called} ({len(masked)})"
            if name in _VALUE_FIELDS:
                given = next((fields[key] for key in _NAMING_FIELDS if isinstance(fields.get(key), str)), None)
                called = within if given is None else self.text(given)
            elif name in _SCHEMA_VALUES:
                called = within
            masked[name] = self._value(value, called)
        return masked

    def _pass(self, text: str) -> str:
        if len(text) >= _SHORTEST:
            if self._settings.secrets:
                text = _without_secrets(text)
            if self._settings.emails and "@" in text:
                text = _EMAIL.pattern.sub(_EMAIL.replace, text)
            if self._settings.cards and len(text) >= 12:
                text = _without(text, [SensitiveSpan(*span, "card") for span in find_cards(text)])
            if self._settings.phones:
                text = _PHONE.pattern.sub(_PHONE.replace, text)
        for pattern in self._custom:
            text = _without_matches(pattern, text)
        return text


def _by_rarest_character(hints: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Most texts lack a hint's rarest part, and one search for that rules out several hints."""
    groups: dict[str, list[str]] = {}
    for hint in dict.fromkeys(hints):
        rarest = next((mark for mark in (" -", "--", *"_=@/-zjx") if mark in hint), "") if hint.isascii() else max(hint)
        groups.setdefault(rarest, []).append(hint)
    return list(groups.items())


_RULES = (*_SECRETS, _GENERATED)
_SHORT_HINTS = (*names.HINTS, *values.COMMAND_HINTS, *CODE_HINTS, "@", "cookie", "authorization", "-----begin")
_HINTS = {
    (is_ascii, has_long_word): _by_rarest_character(
        hint
        for hint in (*_SHORT_HINTS, *(hint for rule in _RULES * has_long_word for hint in rule.hints))
        if hint.isascii() or not is_ascii
    )
    for is_ascii in (False, True)
    for has_long_word in (False, True)
}
"""Those worth a search. A key that is known by its form is one long word, and most texts have none."""
_WORD_SHAPE = bytes.maketrans(f"{string.ascii_lowercase}{string.digits}_+/=.~%-".encode(), b"a" * 44)


def _without_secrets(text: str) -> str:
    given, lowered = text, names.lower(text)
    has_long_word = b"a" * 16 in lowered.encode("ascii", "replace").translate(_WORD_SHAPE)
    groups = _HINTS[text.isascii(), has_long_word]
    hinted = {hint for mark, hints in groups if mark in lowered for hint in hints if hint in lowered}
    if not hinted:
        return text
    if (coded := hinted.intersection(CODE_HINTS)) and (codes := find_codes(lowered, coded)):
        # Without its first group, the rest of a card's number would not be known for one.
        cards = {start for start, _ in find_cards(text)}
        text = _without(text, [SensitiveSpan(start, end, "secret") for start, end in codes if start not in cards])
    for rule in _SECRETS:
        if not hinted.isdisjoint(rule.hints):
            text = rule.pattern.sub(rule.replace, text)
    if "@" in hinted:
        text = _without(text, sorted(values.find_in_addresses(text)))
    if not hinted.isdisjoint(values.COMMAND_HINTS):
        text = _without(text, list(values.find_in_commands(text)))
    if named := hinted.intersection(names.HINTS):
        text = _without(text, list(values.find_named(text, lowered if text is given else names.lower(text), named)))
    if has_long_word and not hinted.isdisjoint(_GENERATED.hints):
        text = _GENERATED.pattern.sub(_GENERATED.replace, text)
    return text


def _without(text: str, secrets: list[SensitiveSpan]) -> str:
    """The secrets are in order, and those that overlap get one mark."""
    if not secrets:
        return text
    pieces: list[str] = []
    done = quotes = 0
    for start, end, kind in secrets:
        if start >= done:
            quotes += text.count('"', done, start) - text.count('\\"', done, start)
            quote = ""
            # A mark in the place of a JSON number is a string, so that a tool's arguments can still be parsed.
            if text[start:end].isdigit() and (member := _ENDS_MEMBER.match(text, end)):
                before = text[max(0, start - 40) : start]
                if key := _KEY_BEFORE.search(before):
                    quote, end = key[1], member.end()
                elif text.startswith(("[", '{"')) and quotes % 2 == 0 and before.rstrip().endswith(("[", ",")):
                    quote, end = '"', member.end()
            pieces += text[done:start], quote, _mark(kind), quote
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _name_in_list(items: list[Any], place: int) -> str:
    """The item before, where it names this one: `["--password", "…"]`, or a header as a pair."""
    before = items[place - 1] if place else None
    if not isinstance(before, str) or not isinstance(items[place], str) or not _NAME.fullmatch(before):
        return ""
    if before.startswith("--"):
        return "" if items[place].startswith("-") else before
    return before if len(items) == 2 and names.is_unlike_a_word(items[1]) and names.field_name(before) else ""


def _is_secret_field(name: str, value: str | float) -> bool:
    if not (kind := names.field_name(name[-64:])):
        return _names_a_code(name[-64:]) and _is_code(name[-64:], value)
    if isinstance(value, str):
        return not _MARKS.fullmatch(value) and names.is_secret(kind, value)
    return kind in ("password", "short") and isinstance(value, int) and value >= 1000


@functools.lru_cache(maxsize=4096)
def _names_a_code(name: str) -> bool:
    return _is_code(name, 1234)


def _is_code(name: str, value: str | float) -> bool:
    text = f"{names.lower(name)}: {value}"
    return (len(name) + 2, len(text)) in find_codes(text)


def _is_card_field(name: str, value: str | float) -> bool:
    if isinstance(value, str):
        return 12 <= len(value) <= 19 and value.isdecimal() and is_card(int(value), name)
    return 1e11 <= value < 1e19 and value == int(value) and is_card(int(value), name)


def _without_matches(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.search(text):
        return text
    marks = [found.span() for found in _MARKS.finditer(text)]

    def replace(found: re.Match[str]) -> str:
        before = bisect_right(marks, found.start(), key=lambda span: span[0])
        inside_a_mark = before and found.end() <= marks[before - 1][1]
        return found[0] if inside_a_mark or not found[0] else _mark("custom")

    return pattern.sub(replace, text)
