"""Replaces secrets with marks such as [masked:api-key]. docs/events.md lists what is found."""

import functools
import json
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from keelwatch.errors import ConfigError

if TYPE_CHECKING:
    from keelwatch.records.masking_settings import MaskingSettings

IDENTIFIERS = frozenset({"v", "id", "time", "agent_id", "parent_id", "conversation_id", "user_id"})
"""An event's fields that are never masked: two agents whose names were masked alike would become one."""


class Defaults:
    secrets = cards = True
    emails = phones = False
    patterns: tuple[str, ...] = ()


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


def _is_generated(value: str) -> bool:
    """Tells a key from a name in code, a slug or a placeholder such as YOUR_API_KEY_1."""
    return any(
        len(run) >= 8 and not run.isdigit() and (len(run) >= 32 or not run.isalpha())
        for run in re.findall(r"[A-Za-z0-9+/]+", value)
    )


def _is_key(value: str) -> bool:
    return _is_generated(value) or re.search(r"[A-Za-z0-9]{20}|[a-z]\d*[A-Z].*\d", value[:200]) is not None


def _is_password(value: str) -> bool:
    return not value.startswith(("[masked:", "$", "{", "<", "%", "*")) and value.lower() not in ("password", "pass")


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
    _rule("password", "://", r"://[^\s:/@]{0,128}+:(?P<secret>[^\s/@\"]{1,256}+)(?=@[\w\[])", _is_password),
    _rule(
        "secret",
        "key token secret sig=",
        r"(?=[APSTapst?&])"
        r"(?i:(?:api|access|secret|private|account|subscription|auth)[ _-]?key|token|secret|[?&](?:key|sig))"
        rf"{_ASSIGNED}(?P<secret>[\w+/~%-](?:\.?[\w+/~%=-]){{15,}}+[(\[]?+)",
        lambda value: value[-1] not in "([" and _is_generated(value) and re.search(r"\d", value),
    ),
    _rule(
        "password",
        "passw",
        rf"""(?i:passw(?:or)?d){_ASSIGNED}(?P<secret>[^\s"'`\\,;&()\[\]<>]{{8,128}}+)(?![(\[])""",
        lambda value: _is_password(value) and re.search(r"\d", value) and re.search(r"[A-Za-z]", value),
    ),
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

_FOUR_DIGITS = re.compile(r"[2-6][0-9]{3}")
_CARD = re.compile(
    rf"(?=[2-6])(?:(?<![A-Za-z0-9])|{_ESCAPE})(?<!\d\.)(?<![0-9a-f]{{4}}-)"
    r"(?:\d{13,19}|\d{4}([ \xa0-])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{4}))(?![A-Za-z0-9]|\.\d|-[0-9a-f]{4})",
    re.ASCII,
)
# One in ten of all numbers passes Luhn's check, so the issuer's prefix and length must fit too.
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}|(?:35|6[0245])\d{14}(?:\d{3})?"
)
_DOUBLED = str.maketrans("0123456789", "0246813579")

_SECRET_FIELD = re.compile(
    r"(?:passw(?:or)?d|passphrase|apikey|(?:secret|private|access)key|clientsecret"
    r"|(?:access|refresh|auth|api|session|bearer)token|^(?:set)?cookie)$"
)
_DOUBTFUL_FIELD = re.compile(r"(?:token|secret|authorization|credentials?)$")
_MARKS = re.compile(r"\[masked:[a-z-]+\]|\[[\w /.+-]{1,120}, sha256 [0-9a-f]{64}\]")
_SHORTEST = 6
_PASSES = 4


class Masker:
    """Masking twice changes nothing more, so the SDK and the server can both do it. Safe to share between threads."""

    def __init__(self, settings: "MaskingSettings | None" = None) -> None:
        self._settings = chosen = settings or Defaults()
        self._rules = (*_SECRETS * chosen.secrets, *[_EMAIL] * chosen.emails)
        self._hints = _by_rarest_character(self._rules)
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
        from keelwatch.records.masking_settings import MaskingSettings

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

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, int) and self._settings.cards and 10**12 < value < 10**19 and _is_card(str(value)):
            return _mark("card")
        return value

    def _object(self, fields: dict[Any, Any], kept: frozenset[str] = frozenset()) -> dict[Any, Any]:
        masked: dict[Any, Any] = {}
        for name, value in fields.items():
            if name in kept and not isinstance(value, dict | list):
                masked[name] = value
                continue
            value = self._value(value)
            if isinstance(name, str):
                if self._settings.secrets and isinstance(value, str) and _is_secret_field(name, value):
                    value = _mark("secret")
                # An operator's pattern must not rename the fields that give an event its shape.
                if not name.isidentifier() or len(name) >= 20:
                    shown = self.text(name)
                    name = shown if shown == name or shown not in masked else f"{shown} ({len(masked)})"
            masked[name] = value
        return masked

    def _pass(self, text: str) -> str:
        if len(text) >= _SHORTEST:
            lowered = text.lower()
            hinted = {n for mark, hints in self._hints if mark in lowered for hint, n in hints if hint in lowered}
            for rule in map(self._rules.__getitem__, sorted(hinted)):
                text = rule.pattern.sub(rule.replace, text)
            if self._settings.cards and _FOUR_DIGITS.search(text):
                text = _without_cards(text)
            if self._settings.phones:
                text = _PHONE.pattern.sub(_PHONE.replace, text)
        for pattern in self._custom:
            text = _without_matches(pattern, text)
        return text


def _by_rarest_character(rules: tuple[_Rule, ...]) -> list[tuple[str, list[tuple[str, int]]]]:
    """Each hint with its rule's place. A search for one character is many times quicker than one for a word."""
    groups: dict[str, list[tuple[str, int]]] = {}
    for n, rule in enumerate(rules):
        for hint in rule.hints:
            groups.setdefault(next((mark for mark in "_=@/-zjx" if mark in hint), ""), []).append((hint, n))
    return list(groups.items())


@functools.lru_cache(maxsize=4096)
def _field_kind(name: str) -> str:
    # Digits stay, and a mark counts as one, so that masking a name never makes it a secret's name.
    letters = re.sub(r"[^a-z0-9]", "", _MARKS.sub("0", name).lower())
    return "secret" if _SECRET_FIELD.search(letters) else "doubtful" if _DOUBTFUL_FIELD.search(letters) else ""


def _is_secret_field(name: str, value: str) -> bool:
    kind = _field_kind(name[-64:])
    if not kind or not value or _MARKS.fullmatch(value):
        return False
    return kind == "secret" or (len(value) >= 16 and value.count(" ") <= 1 and _is_generated(value))


def _is_card(number: str) -> bool:
    digits = "".join(number.replace("-", "").split())
    if not _ISSUED.fullmatch(digits):
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def _without_cards(text: str) -> str:
    pieces: list[str] = []
    done = start = 0
    while found := _CARD.search(text, start):
        # In "2024 4111 1111 1111 1111" the card begins inside a match that is none.
        start = found.start() + 1
        if _is_card(found[0]):
            pieces += text[done : found.start()], _mark("card")
            done = start = found.end()
    return "".join([*pieces, text[done:]])


def _without_matches(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.search(text):
        return text
    marks = [found.span() for found in _MARKS.finditer(text)]

    def replace(found: re.Match[str]) -> str:
        before = bisect_right(marks, found.start(), key=lambda span: span[0])
        inside_a_mark = before and found.end() <= marks[before - 1][1]
        return found[0] if inside_a_mark or not found[0] else _mark("custom")

    return pattern.sub(replace, text)
