"""Finds where a formula begins and ends among words, and takes the labels out of it.

A formula takes in all that touches it, even what is not understood. So a side that parses is a whole expression, and
never the readable end of a longer one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from keelwatch.claims import units, vocabulary
from keelwatch.claims.tokens import APART, TIGHT, Token

_LABEL_TOKENS = 12
_ASIDE_TOKENS = 16
_FACTOR_TOKENS = 64
_OPERAND_ENDS = ("number", "close", "suffix", "huge")
_OPERAND_STARTS = ("number", "open", "function", "huge")
_REMAINDER = re.compile(
    r"(?:[a-z]+ )?(?:[,(] )?(?:(?:with|and) )?(?:(?:an?|the) )?"
    r"(?:(?:remainder|rem|r) ?(?:(?:of|is|[.:=]) )?(?P<named>[0-9]{1,99})"
    r"|(?P<left>[0-9]{1,99}) (?:[a-z]+ )?(?:left|remain\w+))"
    r"(?= |$)(?! [-+*/^%])"
)


@dataclass(slots=True)
class StatedFormula:
    """The run of a sentence's tokens that make up one formula, without their labels."""

    first: int
    """Its place among the sentence's tokens, as `after` is the place of the token that follows it."""
    after: int = 0
    tokens: list[Token] = field(default_factory=list)
    remainder: Token | None = None
    """Named "remainder", or "left" if the words were less plain: "with 2 left over"."""


def formulas(tokens: list[Token]) -> Iterator[StatedFormula]:
    at = 0
    while at < len(tokens):
        if tokens[at].kind in ("word", "mark", "close") and not _list_call(tokens, at):
            at += 1
        else:
            formula = _read(tokens, at)
            at = max(at + 1, formula.after)
            yield formula


def _read(tokens: list[Token], at: int) -> StatedFormula:
    formula = StatedFormula(at)
    taken = formula.tokens
    calls: list[bool] = []  # for each open bracket: whether it holds a function's arguments
    related = divides = False
    while at < len(tokens):
        last = taken[-1] if taken else None
        if last and last.kind in _OPERAND_ENDS:
            if related and divides and (remainder := _remainder(tokens, at)):
                formula.remainder = remainder
                break
            following = _after_operand(taken, tokens, at, bool(calls))
            if following is None:
                break
            at = following
        elif call := _list_call(tokens, at):
            taken += call[0]
            at = call[1]
            continue
        token = tokens[at]
        if token.kind == "word":
            if last and last.kind == "relation" and token.name in vocabulary.ROUGHLY:
                last.name = "≈" if last.name != "is" else "is about"
            elif not (last and token.name == "the" and (last.name == "of" or last.kind == "relation")):
                break
        elif _ends(token, calls):
            break
        else:
            if token.kind == "open":
                calls.append(last is not None and last.kind == "function")
            elif token.kind == "close":
                calls.pop()
            related = related or token.kind == "relation"
            divides = divides or token.name in ("/", "frac")
            taken.append(token)
        at += 1
    formula.after = at
    return formula


def _ends(token: Token, calls: list[bool]) -> bool:
    if token.kind == "mark":
        return not (token.name == "," and calls and calls[-1])
    return token.kind == "close" and not calls


def _after_operand(taken: list[Token], tokens: list[Token], at: int, in_brackets: bool) -> int | None:
    """Where the formula goes on, past any label. None if it ends here."""
    last, token = taken[-1], tokens[at]
    _settle(taken, tokens, at)
    if token.kind == "open" and _name(tokens, at + 1) == "mod":
        return at
    if token.text == "[" and _name(tokens, at + 2) == ")":
        return None  # a footnote
    if token.kind in ("number", "function", "unknown") and token.gap == APART and token.name != "x":
        return None
    if token.kind in ("suffix", "number", "function", "huge", "relation") or token.name == ",":
        return at

    label: list[str] = []
    for place in range(at, min(at + _LABEL_TOKENS + _ASIDE_TOKENS, len(tokens))):
        if place < at:
            continue
        token = tokens[place]
        if parts := _label_part(tokens, place, bool(label)):
            label += [part.name for part in tokens[place : place + parts]]
            at = place + parts
        elif _joins(tokens, place, in_brackets):
            last.label = tuple(label)
            return None if token.kind == "close" and len(label) > 3 else place
        elif not label and (token.kind == "unknown" or token.gap == TIGHT or _is_factor(tokens, place)):
            return place
        else:
            break
    last.label = tuple(label[:3])
    return None


def _settle(taken: list[Token], tokens: list[Token], at: int) -> None:
    """Gives the token the meaning that it has just after an operand: `$5k`, `17 % 5`, `10C3`, `0.33...`, `1/3 of 9`."""
    last, token = taken[-1], tokens[at]
    is_tight, joins_operands = token.gap == TIGHT, _starts_operand(tokens, at + 1)
    if is_tight and last.currency and token.text.lower() in vocabulary.MONEY_SCALES:
        token.kind, token.name = "suffix", vocabulary.MONEY_SCALES[token.text.lower()]
    elif token.text == "%" and joins_operands and is_tight == (tokens[at + 1].gap == TIGHT):
        token.kind = "operator"
    elif token.text == "C" and is_tight and joins_operands:
        token.kind, token.name = "operator", "choose"
    elif token.name == "..." and is_tight and last.decimals:
        token.kind = "suffix"
    elif token.name == "of" and _is_share(taken) and _starts_operand(tokens, at + 1 + (_name(tokens, at + 1) == "the")):
        token.kind = "operator"


def _joins(tokens: list[Token], at: int, in_brackets: bool) -> bool:
    """Whether the token carries a formula on. A word that does is made an operator or a relation."""
    token = tokens[at]
    if token.kind in ("word", "unknown"):
        name = token.name
        if name in vocabulary.OPERATOR_WORDS and _starts_operand(tokens, at + 1, signed=token.gap != TIGHT):
            token.kind, token.name = "operator", vocabulary.OPERATOR_WORDS[name]
        elif name in vocabulary.VERBS and _starts_operand(
            tokens, at + 1 + (_name(tokens, at + 1) in vocabulary.ROUGHLY), signed=True
        ):
            token.kind, token.name = "relation", "is"
    return token.kind in ("operator", "relation") or (token.kind == "close" and in_brackets)


def _label_part(tokens: list[Token], at: int, begun: bool) -> int:
    """How many tokens from here belong to a label."""
    token = tokens[at]
    following = tokens[at + 1] if at + 1 < len(tokens) else None
    if token.kind == "word":
        if token.name in vocabulary.OPERATOR_WORDS and _starts_operand(tokens, at + 1, signed=True):
            return 0
        if token.gap == TIGHT and not begun and not units.is_suffix(token.text):
            token.kind = "unknown"
            return 0
        return int(token.name not in vocabulary.CLAUSE_WORDS and token.name not in vocabulary.VERBS)
    if token.kind == "unknown":
        return int(token.text in units.LETTERS)
    if token.name == "/" or (token.name == "-" and token.gap == TIGHT and following and following.gap == TIGHT):
        if following and (following.text in units.LETTERS or (following.kind == "word" and len(following.text) > 1)):
            return 2 * (following.name not in vocabulary.MATH_WORDS and (token.name == "/" or not begun))
        return 0
    if begun and units.is_known(tokens[at - 1].name):
        if token.text in ("²", "³", "squared", "cubed") or (
            token.text == "." and following and following.kind != "number"
        ):
            return 1
        if token.name == "^":
            return 2 if _name(tokens, at + 1) in ("2", "3") else 4 * (_name(tokens, at + 2) in ("2", "3"))
    if token.kind == "mark":
        return int(token.text in "\"'”’¢″" and token.gap == TIGHT)
    if token.kind == "open" and (close := _closing(tokens, at, _ASIDE_TOKENS)) and close + 1 < len(tokens):
        inside = tokens[at + 1 : close]
        if tokens[close + 1].kind in ("operator", "relation") or tokens[close + 1].name == "x":
            wordy = any(part.kind == "word" and len(part.text) > 1 for part in inside)
            return (close + 1 - at) * (wordy and token.gap != TIGHT and all(part.kind != "relation" for part in inside))
    return 0


def _closing(tokens: list[Token], at: int, within: int) -> int | None:
    depth = 0
    for place in range(at, min(at + within, len(tokens))):
        depth += (tokens[place].kind == "open") - (tokens[place].kind == "close")
        if not depth:
            return place
    return None


def _is_factor(tokens: list[Token], at: int) -> bool:
    """In `3 (4 + 1) = 15` the bracket is a factor, and in `= 15 (3 * 5).` an aside."""
    close = _closing(tokens, at, _FACTOR_TOKENS) if tokens[at].kind == "open" and tokens[at].gap != APART else None
    return (
        close is not None and close + 1 < len(tokens) and tokens[close + 1].kind in ("operator", "relation", "suffix")
    )


def _is_share(taken: list[Token]) -> bool:
    last = taken[-1]
    return last.name in ("%", ")") or last.value % 1 != 0 or (len(taken) > 2 and taken[-2].name == "/")


def _name(tokens: list[Token], at: int) -> str:
    return tokens[at].name if 0 <= at < len(tokens) else ""


def _starts_operand(tokens: list[Token], at: int, signed: bool = False) -> bool:
    if signed and _name(tokens, at) == "-" and at + 1 < len(tokens) and tokens[at + 1].gap == TIGHT != tokens[at].gap:
        at += 1
    if at + 1 < len(tokens) and tokens[at].kind == "open" and tokens[at + 1].kind == "word":
        return False
    return at < len(tokens) and tokens[at].kind in _OPERAND_STARTS


def _remainder(tokens: list[Token], at: int) -> Token | None:
    if tokens[at].kind in ("operator", "relation"):
        return None
    ahead = tokens[at : at + 9]
    if match := _REMAINDER.match(" ".join(token.name.lower() for token in ahead)):
        last = ahead[min(match[0].count(" "), len(ahead) - 1)]
        return replace(last, name="remainder" if match["named"] else "left", value=int(match["named"] or match["left"]))
    return None


def _list_call(tokens: list[Token], at: int) -> tuple[list[Token], int] | None:
    """For "the sum of 1, 2 and 3 is", the tokens of `sum(1, 2, 3)` and the place of the verb."""
    head, name = tokens[at], tokens[at].name
    if name in ("greatest", "highest", "least", "lowest"):
        name, at = f"{_name(tokens, at + 1)} {_name(tokens, at + 2)}", at + 2
        if name.endswith("multiple") != (head.name in ("least", "lowest")):
            return None
    if name not in vocabulary.LIST_FUNCTIONS or _name(tokens, at + 1) != "of":
        return None
    at += 2 + 2 * (_name(tokens, at + 2) == "the" and _name(tokens, at + 3) in ("numbers", "values"))
    call = [replace(head, kind="function", name=vocabulary.LIST_FUNCTIONS[name]), replace(head, kind="open", name="(")]
    while at < len(tokens) and tokens[at].kind == "number":
        call.append(tokens[at])
        at += 1
        if _name(tokens, at) not in (",", "and"):
            break
        call.append(replace(tokens[at], kind="mark", name=","))
        at += 1 + (_name(tokens, at + 1) == "and")
    if len(call) < 5 or call[-1].kind != "number" or at == len(tokens):
        return None
    if not _joins(tokens, at, in_brackets=False) or tokens[at].kind != "relation":
        return None
    return [*call, replace(call[-1], kind="close", name=")")], at
