"""Cuts a sentence into numbers, operators and words. Markdown and LaTeX that only dress them are dropped."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

from keelwatch.claims import vocabulary
from keelwatch.claims.bounds import MAX_DIGITS, WorkLimit
from keelwatch.claims.claim import Rational

TIGHT, SPACED, APART = range(3)


@dataclass(slots=True)
class Token:
    """A number, operator, word or mark of a sentence."""

    kind: vocabulary.TokenKind
    name: str
    """One spelling for all that mean the same: `*` for `×` and `\\cdot`, and a word in lower case."""
    text: str
    start: int
    end: int
    gap: int
    """What stands between it and the token before: TIGHT, SPACED or APART."""
    value: Rational = 0
    decimals: int | None = None
    """How many a number is written with. None for a fraction such as ½."""
    currency: str = ""
    label: tuple[str, ...] = ()
    """The words that say what an operand counts."""


_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_VULGAR = "¼-¾⅐-⅞"
_RAISED = str.maketrans(_SUPERSCRIPTS + "⁻", "0123456789-")
_SEPARATOR = r"(?:,|\{,\}|\\,|[\u2009\u202f\u00a0])"
_WELL_GROUPED = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|[1-9]\d*|0|)(?:\.\d+)?")
_TOKEN = re.compile(
    rf"""(?P<space>\s*+)(?:
    (?P<plain>(?!{vocabulary.PHRASE_OPENER})[A-Za-z][a-z]++(?=[ ,.:])(?!://|\.[a-z]))
    |(?P<opaque>[0-9]{{1,4}}(?::[0-9]+)++ | [0-9]{{4}}-[01]?[0-9]-[0-3]?[0-9](?![0-9])(?<=-[0-9]{{2}})
        | [0-3]?[0-9]/[0-3]?[0-9]/(?:19|20)[0-9]{{2}}\b | [0-9]{{1,2}}\ ?(?i:[ap]\.?m\b|o['’]clock)
        | [0-9]{{1,2}}['′]\ ?[0-9]+ | 0[xb][0-9a-fA-F]+ | \#[0-9]+ | (?<=[0-9])\ ?:(?=\ [0-9])(?<=\ :) | ===* | [-+*/]=)
    |(?P<number>(?:[0-9]++|(?<![\w.])(?=\.[0-9]))(?:[.,][0-9]++|{_SEPARATOR}[0-9]{{3}}(?![0-9]))*+
        (?:[eE][-+]?[0-9]{{1,3}}\b)?)
    |(?P<currency>(?:US|\\)?\$ | [€£¥₹] | (?:USD|EUR)(?=\ ?[0-9]))
    |(?P<address>(?:https?://|www\.)\S+)
    |(?P<phrase>(?i:{vocabulary.PHRASE})\b)
    |(?P<word>(?:(?<=[0-9)])|(?<=[0-9)]\ ))[xXC](?=[0-9]) | [A-Za-z][A-Za-z0-9]*+(?:[-'’&][A-Za-z]++)*+(?![À-ɏ])
        | [^\W\d_{_SUPERSCRIPTS}{_VULGAR}]++ | °[CF]?)
    |(?P<wrapper>\\{{1,2}}(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|mbox|operatorname)\ ?\{{)
    |(?P<fence>\\{{1,2}}(?:[][()]|q?quad\b|(?:begin|end)\{{[a-z]+\*?\}}) | \$\$ | \\\\(?![a-z]))
    |(?P<dress>\\[,;:!\ ] | \\{{1,2}}(?:left|right|[bB]igg?[lr]?|displaystyle|boxed)(?![a-zA-Z]) | __ | & | `+
        | <<[^<>\n]{{1,200}}>> | </?(?:b|i|em|strong)> | [\u200b\ufeff])
    |(?P<raised>⁻?[{_SUPERSCRIPTS}]{{1,6}})
    |(?P<vulgar>[{_VULGAR}])
    |(?P<symbol>\\{{1,2}}[a-zA-Z]+ | \\[%*] | \*\*\*? | \.\.\. | [-=]+> | [<>~]= | (?<=\s)!= | ~~ | \S)
    )""",
    re.VERBOSE,
)
_SIGNS = {"US$": "$", "\\$": "$", "USD": "$", "EUR": "€"}
_STARTS_OPERAND = re.compile(r" *(?:[0-9($]|\.[0-9]|-[0-9])")
_CLOSES_MATH = re.compile(r"[^$\n]{0,400}[^\s$\\]\$(?![0-9.]?[0-9])")


def tokenize(text: str, start: int, end: int, budget: WorkLimit) -> list[Token]:
    tokens: list[Token] = []
    wrappers: list[bool] = []  # for each open brace: whether it only dresses what it holds
    gap, currency, currency_at, in_italics, in_math = APART, "", 0, False, False
    while match := _TOKEN.match(text, start, end):
        budget.spend(6)
        group = match.lastgroup or ""
        written, (at, start) = match[group], match.span(group)
        if space := match["space"]:
            gap = max(gap, APART if "\n" in space or len(space) > 2 else SPACED)
        before = tokens[-1] if tokens else None
        after_operand = before is not None and before.kind in ("number", "close", "suffix")

        if group == "currency":
            if written == "$" and (
                in_math or (not (after_operand and gap == TIGHT) and _CLOSES_MATH.match(text, start, end))
            ):
                in_math, gap = not in_math, APART if in_math else gap
            elif before and before.kind == "number" and not text[start : start + 1].isdigit():
                before.currency = _SIGNS.get(written, written)
            else:
                currency, currency_at = _SIGNS.get(written, written), at
            continue
        if group in ("wrapper", "fence", "dress"):
            wrappers += [True] * (group == "wrapper")
            gap = APART if group == "fence" else max(gap, SPACED) if group == "wrapper" or written == "\\ " else gap
            continue
        if written == "{":
            wrappers.append(False)
        elif written == "}" and wrappers and wrappers.pop():
            continue
        elif written in ("**", "***"):
            spaced_alike = (gap == TIGHT) == (text[start : start + 1] != " ")
            if not (written == "**" and after_operand and spaced_alike and _STARTS_OPERAND.match(text, start, end)):
                continue
        elif written in ("*", "_"):
            following = text[start : min(start + 1, end)]
            opens = gap != TIGHT and not after_operand and following.strip() and "=" in text[start : start + 200]
            closes = in_italics and gap == TIGHT and not _STARTS_OPERAND.match(text, start, end)
            if closes or (opens and text.find(written, start, min(end, start + 200)) > 0 and _may_emphasise(tokens)):
                in_italics = not closes
                continue

        token = Token("unknown", written, written, at, start, gap)
        _classify(token, group)
        if written in vocabulary.CALLS and text.startswith("(", start):
            token.kind, token.name = "function", vocabulary.CALLS[written]
        if currency and token.kind != "operator":
            token.currency, token.start, currency = currency, currency_at, ""
        tokens.append(token)
        gap = TIGHT
    return tokens


def _may_emphasise(tokens: list[Token]) -> bool:
    """In `5 boxes *3` the star multiplies."""
    for token in reversed(tokens[-4:]):
        if token.kind != "word":
            return token.kind not in ("number", "close", "suffix", "unknown")
    return not tokens or tokens[-1].name in vocabulary.CLAUSE_WORDS


def _classify(token: Token, group: str) -> None:
    written = token.text
    if group == "number":
        _read_number(token)
    elif group in ("plain", "word", "phrase"):
        token.name = name = written.lower()
        if name in vocabulary.WORDS:
            token.kind, token.name = vocabulary.WORDS[name]
        elif len(written) > 1 or written in "aAI°" or (written > "ԯ" and written < "𝐀"):
            token.kind = "word"
    elif group == "raised":
        token.kind, token.name, token.value = "suffix", "^", int(written.translate(_RAISED))
    elif group == "vulgar":
        token.kind, token.value = "number", Fraction(unicodedata.normalize("NFKC", written).replace("⁄", "/"))
    elif group == "address":
        token.kind = "word"
    elif group == "symbol":
        if meaning := vocabulary.SYMBOLS.get(written.lstrip("\\")):
            token.kind, token.name = meaning
        elif len(written) == 1 and written not in "\\_@′⌊⌋⌈⌉" and unicodedata.category(written)[0] in "PS":
            token.kind = "unknown" if unicodedata.category(written) == "Sm" else "mark"


def _read_number(token: Token) -> None:
    """What is not grouped as in English stays unknown: a decimal comma, a version, a list, a leading zero."""
    written, _, exponent = token.text.lower().partition("e")
    if not written.isdigit():
        written = re.sub(_SEPARATOR, ",", written)
    if not _WELL_GROUPED.fullmatch(written):
        return
    whole, _, decimals = written.replace(",", "").partition(".")
    if len(whole) + len(decimals) > MAX_DIGITS:
        token.kind = "huge"
        return
    token.kind, token.value, token.decimals = "number", int(whole + decimals), len(decimals) - int(exponent or 0)
    if token.decimals:
        token.value *= Fraction(10) ** -token.decimals
