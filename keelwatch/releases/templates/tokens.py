"""Splits a line into sentences of words and values. A value is a date, a name, an id or a number."""

import re
from enum import Enum, auto
from typing import NamedTuple

from keelwatch.releases.templates import vocabulary


class TokenKind(Enum):
    """What a token is. Only words make a sentence's shape."""

    WORD = auto()
    DATE = auto()
    ID = auto()
    NAME = auto()
    NUMBER = auto()


WORD, DATE, ID, NAME, NUMBER = TokenKind


class PromptToken(NamedTuple):
    """A word or a value, and its place in the line. In a script without spaces each character is a word."""

    kind: TokenKind
    start: int
    end: int
    text: str


_UNSPACED = r"\u0e00-\u0eff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0980-\u0dff])"
_DAY = r"\d{1,2}(?:st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?:19|20)\d\d(?![\d%]|[.,]\d)"
_HALF_DAY = r"\s?(?:[ap]\.m|[ap]m|[AP]\.?M|Uhr|o'clock)\b"
_TOKEN = re.compile(
    rf"""
    (?=[^\s,.])(?:
      (?P<PLAIN>[a-zа-я]++(?![\w@+'’/-]|\.\S))
    | (?P<DATE>(?=[\d\u3000-\ud7af])(?:{vocabulary.EASTERN_DATE.replace(" ", "[ ]")})
      | (?=\d)(?:
          (?:\d{{4}}-\d\d-\d\dT)?\d{{1,2}}(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_HALF_DAY})?|h\d\d|{_HALF_DAY})
              (?:\s?(?:[A-Z]{{1,3}}T|UTC|Z|MSK|МСК)\b)?(?:\s?[+-]\d\d?:?\d{{0,2}})?
          | \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d{{2,4}} | \d\d?/\d\d?\b
          | \d\d?(?:st|nd|rd|th)[ ]of[ ][A-Z][a-z]+
          | {_DAY}[ -](?:de[ ])?{_LETTER}{{3,12}}\.?,?[ -](?:de[ ])?{_YEAR}
          | (?<![$€£¥]){_YEAR}(?![\w-]|[ ](?:dollars|euros|words|tokens|characters))
      ))
    | (?P<TAG></?[A-Za-z][\w:.-]{{0,60}}(?:\s[^<>]{{0,400}})?>)
    | (?P<ID>(?<![\w.+-])[A-Za-z0-9_.+-]{{1,64}}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+ | \+\d[\d ()-]{{6,18}}\d)
    | (?P<WORD>[{_UNSPACED}] | {_LETTER}+(?:(?:[-'’./]|(?<=\d),(?=\d)){_LETTER}+)*)
    )
    """,
    re.VERBOSE,
)
_AMOUNT = re.compile(r"\d[\d,.]*(?:[-/]\d{1,3})?(?:[kKmMx]|-[a-z]+)?")
_DIGIT = re.compile(r"\d")
_INTRODUCED_NAME = re.compile(vocabulary.INTRODUCED_NAME)
_NAME_IN_CONTEXT = re.compile(f"{vocabulary.INTRODUCED_NAME}|{vocabulary.EASTERN_NAME}")
_CAPITALISED = re.compile(r"(?:(?:al|el|d)[-'’])?(.)")
_SENTENCE_END = re.compile(r"""[.!?…:][*_"'”»)\]]*\s+|[。！？：؟।][」』）]*\s*""")
_CURRENCIES = tuple("$€£¥₽₹")
_LONGEST_NAME = 20


def split_line(line: str, start: int = 0) -> list[tuple[int, list[PromptToken]]]:
    """Each sentence's end and tokens. A label that ends in a colon is a sentence, and so is an XML tag."""
    sentences: list[tuple[int, list[PromptToken]]] = []
    tokens: list[PromptToken] = []
    for token in _mark_dates(line, _read_tokens(line, start)):
        plain = not tokens or (line[tokens[-1].end : token.start] == " " and "<" not in tokens[-1].text + token.text)
        if not plain and (end := _boundary(line, tokens[-1], token)) is not None:
            # A number alone before a full stop numbers an item.
            if (
                len(tokens) > 1
                or tokens[0].kind is not NUMBER
                or not line.startswith(". ", tokens[0].end)
                or _follows_label(line, tokens[0])
            ):
                sentences.append((end, tokens))
            tokens = []
        tokens.append(token)
    if tokens:
        sentences.append((len(line), tokens))
    return [(end, _join_values(_mark_names(line, tokens))) for end, tokens in sentences]


def _read_tokens(line: str, start: int) -> list[PromptToken]:
    tokens: list[PromptToken] = []
    for found in _TOKEN.finditer(line, start):
        text, kind = found[0], WORD
        if found.lastgroup == "PLAIN":
            kind = DATE if text in vocabulary.CALENDAR else WORD
        elif found.lastgroup == "TAG":
            text = text[:-1].split()[0] + ">"
        elif found.lastgroup != "WORD":
            kind = DATE if found.lastgroup == "DATE" else ID
        elif text.lower() in vocabulary.CALENDAR:
            kind = DATE
        elif _DIGIT.search(text):
            before = line[max(found.start() - 1, 0) : found.start()]
            counted = before == "#" or (tokens and tokens[-1].text.lower() in vocabulary.COUNTERS)
            long = len(text) > 5 and text.isdigit()
            kind = NUMBER if _AMOUNT.fullmatch(text) and (before in _CURRENCIES or not (counted or long)) else ID
        tokens.append(PromptToken(kind, *found.span(), text))
    return tokens


def _mark_dates(line: str, tokens: list[PromptToken]) -> list[PromptToken]:
    """Spreads each date over the small numbers, short month names and linking words beside it."""

    def joins(token: PromptToken, other: PromptToken) -> bool:
        left, right = sorted((token, other), key=lambda each: each.start)
        between, word = line[left.end : right.start], token.text.lower()
        abbreviated = len(left.text) <= 4 and (left.kind is NUMBER or right.text[0].isdigit() or "," in between)
        if between.strip(" ,()（）." if abbreviated else " ,()（）"):
            return False
        if token.kind is WORD and word in vocabulary.SHORT_CALENDAR:
            is_day = other.kind in (NUMBER, ID) and len(other.text) <= 4 and other.text[0].isdigit()
            return other.kind is DATE or (is_day and token.text[0].isupper())
        if other.kind is not DATE:
            return False
        if token.kind is WORD:
            return token is left and word in vocabulary.DATE_LINKS
        priced = line.endswith(_CURRENCIES, 0, token.start)
        return len(word) <= 4 and word[0].isdigit() and not priced

    values = [n for n, token in enumerate(tokens) if token.kind is not WORD]
    while values:
        n = values.pop()
        for beside in (n - 1, n + 1):
            if 0 <= beside < len(tokens) and tokens[beside].kind is not DATE and joins(tokens[beside], tokens[n]):
                tokens[beside] = tokens[beside]._replace(kind=DATE)
                values.append(beside)
    return tokens


def _boundary(line: str, before: PromptToken, after: PromptToken) -> int | None:
    found = _SENTENCE_END.search(line, before.end, after.start)
    if before.text[0] == "<" or after.text[0] == "<":
        return after.start
    if found and found[0][0] == ".":
        initial = len(before.text) == 1 and before.text.isupper()
        within_date = before.kind is after.kind is DATE and len(before.text) <= 4
        abbreviated = before.text.lower() in vocabulary.ABBREVIATIONS
        if initial or within_date or (abbreviated and (before.text.lower() != "no" or after.kind is not WORD)):
            return None
    return found.end() if found else None


def _follows_label(line: str, token: PromptToken) -> bool:
    return line[max(token.start - 5, 0) : token.start].rstrip(" *$€£¥").endswith((":", "：", ">"))


def _is_capitalised(word: str) -> bool:
    found = _CAPITALISED.match(word)
    return bool(found and found[1].isupper() and (len(word) == 1 or not word.isupper()))


def _mark_names(line: str, tokens: list[PromptToken]) -> list[PromptToken]:
    """Names are capitalised within the sentence, or in another script than its own, or introduced as names."""
    named = [not token.text.islower() and token.kind is WORD and _is_capitalised(token.text) for token in tokens]
    for n in range(1, len(tokens) - 1):
        if named[n - 1] and tokens[n].text in vocabulary.NAME_LINKS:
            linked = tokens[n + 1].text in vocabulary.NAME_LINKS and any(named[n + 2 : n + 3])
            named[n] = named[n + 1] or linked
    opening = next((n for n, each in enumerate(tokens) if not named[n] and each.kind is not DATE), len(tokens))
    if opening == len(tokens):
        named[0] = _follows_label(line, tokens[0])
    elif opening:
        named[0] = tokens[opening].text in vocabulary.NAME_VERBS or tokens[opening - 1].text.endswith(("'s", "’s"))

    if not line.isascii():
        uncased = [n for n, each in enumerate(tokens) if each.kind is WORD and each.text.lower() == each.text.upper()]
        is_value = len(uncased) == len(tokens) <= 5 and _follows_label(line, tokens[0])
        if is_value or (
            sum(each.text.islower() for each in tokens) >= 2
            and sum(len(tokens[n].text) for n in uncased) <= _LONGEST_NAME
        ):
            for n in uncased:
                named[n] = True
    end = min(tokens[-1].end + 1, len(line))
    in_context = _INTRODUCED_NAME if line.isascii() else _NAME_IN_CONTEXT
    introduced = {
        place
        for found in in_context.finditer(line, tokens[0].start, end)
        for place in range(*found.span(found.lastindex or 0))
    }
    return [
        token._replace(kind=NAME) if token.kind is WORD and (name or token.start in introduced) else token
        for token, name in zip(tokens, named, strict=True)
    ]


def _join_values(tokens: list[PromptToken]) -> list[PromptToken]:
    """One token for each run of dates, names and ids, so that a name of three words has the shape of one of one."""
    joined: list[PromptToken] = []
    for token in tokens:
        if token.kind is not WORD and joined and {token.kind, joined[-1].kind} <= {DATE, ID, NAME}:
            last = joined.pop()
            kind = NAME if last.kind is token.kind is NAME else ID
            token = PromptToken(kind, last.start, token.end, f"{last.text[-200:]} {token.text}")
        joined.append(token)
    return joined
