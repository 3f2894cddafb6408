"""The sides of a formula, and what the words around them allow to be said of each."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from keelwatch.claims import units, vocabulary
from keelwatch.claims.claim import UnreadableError
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.formulas import Formula
from keelwatch.claims.tokens import APART, TIGHT, Token

FRAGMENT = "it may be part of a longer expression"
_LOOK_BACK = 24
_TRAILING_PART = re.compile(
    r"(?:and )?(?:a )?(?:half|third|quarter)\b(?<!^half)(?<!^third)(?<!^quarter)|(?:\w+ )?and (?:a half|\d+ / \d)"
    r"|(?:plus|minus|times the|multiplied by|divided by|to the power|to the \d|over \d|out of \d|point \d|recurring"
    r"|repeating|halves|thirds|fourths|fifths|tenths|hundredths|thousandths|pi)\b"
)
_COMPARES = re.compile(r"(?:\w+ )?(?:(?:more|less|fewer|greater|smaller|larger|higher|lower) than|or|to|short of) \d")


@dataclass
class Side:
    tokens: list[Token]
    is_fragment: bool = False
    doubt: str = ""
    """Why it may not mean what it says. With a doubt a claim can be verified, but not refuted."""

    @cached_property
    def node(self) -> Node:
        node = parse(self.tokens)
        if self.is_fragment or any(_alters(token.label) for token in self.tokens[:-1] if token.label):
            raise UnreadableError(FRAGMENT)
        return node

    @cached_property
    def is_bare(self) -> bool:
        """A number, perhaps with a sign, a percent or a scale."""
        numbers = [token for token in self.tokens if token.kind == "number"]
        return (
            len(numbers) == 1
            and numbers[0].decimals is not None
            and all(
                token.kind != "function" and token.name not in ("!", "^", "squared", "cubed") for token in self.tokens
            )
        )

    @cached_property
    def nouns(self) -> set[str]:
        return nouns_of(self.tokens)

    def has(self, *names: str) -> bool:
        return any(token.name in names for token in self.tokens)


def nouns_of(tokens: list[Token]) -> set[str]:
    """The stems of the currencies and labels."""
    found = {units.stem(token.currency) for token in tokens if token.currency}
    for token in tokens:
        found.update(units.stem(word) for word in token.label if word not in _NOT_NOUNS)
    return found


_NOT_NOUNS = vocabulary.PREPOSITIONS | vocabulary.words("/ ( ) - . ^ a an the total more")


def _alters(label: tuple[str, ...]) -> bool:
    """`5 doubled`, `20% off` and `1/2 of the rest` are not 5, 20% and 1/2."""
    return (label[0] in ("of", "times") and len(label) > 1) or (label[0] in vocabulary.MATH_WORDS and label[0] != "min")


def split(formula: Formula, sentence: list[Token]) -> tuple[list[Side], list[Token]]:
    """The sides, and the relations between them."""
    sides, relations = [Side([])], []
    for token in formula.tokens:
        if token.kind == "relation":
            relations.append(token)
            sides.append(Side([]))
        else:
            sides[-1].tokens.append(token)
    first, last = sides[0], sides[-1]
    unclosed = sum((token.kind == "open") - (token.kind == "close") for token in first.tokens)
    stripped = 0
    while stripped < unclosed and first.tokens[stripped].kind == "open":
        stripped += 1
    del first.tokens[:stripped]
    while relations and last.tokens and (last.tokens[-1].kind == "open" or _closes_opened(last, stripped)):
        last.tokens.pop()

    if first.tokens:
        _judge_opening(first, sentence, formula.first)
    if relations and last.tokens and not formula.remainder:
        _judge_ending(last, sentence[formula.after : formula.after + 14])
    for side in sides:
        side.doubt = side.doubt or _inner_doubt(side.tokens, is_last=side is last)
        if side is not last and side.tokens and side.tokens[-1].label:
            side.is_fragment |= _alters(side.tokens[-1].label)
    return sides, relations


def _closes_opened(side: Side, opened: int) -> bool:
    if not opened or side.tokens[-1].kind != "close":
        return False
    return sum((token.kind == "close") - (token.kind == "open") for token in side.tokens[-_LOOK_BACK * 4 :]) > 0


def opens_clause(sentence: list[Token], at: int) -> bool:
    """Whether what starts here is the subject of its clause, unlike 15 in "a factor of 15 is prime"."""
    at -= at > 0 and sentence[at - 1].name in ("number", "integer", "year", "arithmetic")
    at -= at > 0 and sentence[at - 1].name == "the"
    if at == 0:
        return True
    before = sentence[at - 1]
    if before.name in (",", "and") and at > 1 and sentence[at - 2].kind == "number":
        return any(token.kind == "relation" or token.name == "by" for token in sentence[max(0, at - 5) : at])
    return before.name != "<" and (before.kind in ("mark", "open", "close") or before.name in vocabulary.CLAUSE_OPENERS)


def _judge_opening(side: Side, sentence: list[Token], at: int) -> None:
    first = sentence[at]
    if first.name == "-" and len(side.tokens) > 1 and (side.tokens[1].gap != TIGHT or (first.gap == TIGHT and at > 0)):
        side.is_fragment = not (at > 0 and sentence[at - 1].text in '"“' and side.tokens[1].gap == TIGHT)
    before = sentence[max(0, at - _LOOK_BACK) : at]
    if before and before[-1].name == "the":
        before.pop()
    if not before:
        return
    last, earlier = before[-1], before[-2].name if len(before) > 1 else ""
    if (
        (last.name == "..."
        and first.gap == TIGHT)
        or (first.gap == TIGHT and last.kind in ("word", "close") and last.text.isascii() and last.name != "about")
        or (last.name in vocabulary.MATH_WORDS and last.name not in ("off", "one", "two", "three", "third"))
        or (first is side.tokens[0] and first.kind == "open" and last.kind in ("number", "close", "suffix"))
        or (last.name == "off" and earlier == "%")
        or (last.name in ("times", "choose") and earlier not in ("", ","))
        or (last.name == "of" and (earlier in vocabulary.MATH_WORDS or earlier in ("%", "square", "cube", "quarter")))
    ):
        side.is_fragment = True
    elif _follows_loose_operator(before):
        side.doubt = FRAGMENT
    elif first.kind == "function" or first.name in vocabulary.LIST_FUNCTIONS or first.name.endswith("est"):
        side.doubt = (
            ""
            if last.name != "of"
            and (last.kind != "word" or sentence[at - 1].name == "the" or opens_clause(sentence, at))
            else FRAGMENT
        )
    elif last.name in vocabulary.NUMBERED and not first.currency and first.decimals == 0:
        side.doubt = "its first number may be a name"
    elif last.name == "," and len(before) > 1 and before[-2].kind == "number" and _is_group(first):
        side.doubt = "its first number may be the end of a longer one"
    elif last.name == "of":
        named = earlier in vocabulary.AMOUNTS or any(token.name in ("a", "an") for token in before[-4:])
        side.doubt = "" if named else FRAGMENT
    elif (last.name in vocabulary.PREPOSITIONS and earlier != "equal") or last.name in ("and", "less", "or"):
        near = before[-2:] if last.name in ("and", "or") else before[-5:]
        counted = any(token.kind in ("number", "suffix") for token in near)
        is_operated = any(token.name.startswith(("multipl", "divid", "subtract")) for token in before[-5:])
        if (
            last.name in ("than", "between")
            or is_operated
            or (counted and all(t.kind != "relation" for t in before[-6:]))
        ):
            side.doubt = FRAGMENT


def _is_group(token: Token) -> bool:
    return len(token.text) == 3 and token.text.isdigit() and not token.currency


def _follows_loose_operator(before: list[Token]) -> bool:
    """`2 + the cost of 3 * 4 = 14`: an operator earlier in the clause, which no relation has used up."""
    for token in reversed(before):
        if token.kind in ("relation", "mark") or token.name in vocabulary.CLAUSE_WORDS:
            return False
        if (token.kind == "operator" and token.name in "+*") or token.name in ("plus", "minus"):
            return True
        if token.name in ("-", "/") and token.gap != TIGHT:
            return True
    return False


def _judge_ending(side: Side, after: list[Token]) -> None:
    if not after:
        return
    following = " ".join(token.name for token in after)
    numbered = [token.name for token in after[1:4] if token.kind == "number"]
    if _TRAILING_PART.match(following) or (after[0].kind == "close" and after[1:] and after[1].kind == "operator"):
        side.is_fragment = True
    elif numbered and units.is_known(after[0].name):
        # 2 hours and 30 minutes
        place = next(place for place, token in enumerate(after) if token.kind == "number")
        between = {token.name for token in after[1:place]}
        if (
            between <= {"and", ",", "."}
            and after[place + 1 :]
            and units.kind_of(after[place + 1].name) == units.kind_of(after[0].name)
        ):
            side.is_fragment = True
    if after[0].name == "," and after[1:] and _is_group(after[1]):
        side.doubt = "its last number may go on after the comma"
    elif _COMPARES.match(following) or after[0].name == "..." or (after[0].kind == "open" and not side.is_bare):
        side.doubt = FRAGMENT
    else:
        for token in after:
            if token.kind != "word":
                if token.kind == "operator" and token.name in "+*" and token is not after[0]:
                    side.doubt = FRAGMENT
                break


def _inner_doubt(tokens: list[Token], is_last: bool) -> str:
    for token in tokens[: len(tokens) - is_last]:
        label = token.label
        if any(word[0].isdigit() and label[place - 1] not in "^(" for place, word in enumerate(label)) or (
            "(" in label and any(word[0].isdigit() for word in label)
        ):
            return "a label holds a number, which may be part of the sum"
        if any(word in vocabulary.MATH_WORDS and word != "min" for word in label) or label[:1] == ("-",):
            return FRAGMENT
        if label and token is tokens[-1] and "(" not in label and (len(label) > 6 or {"the", "to", "from"} & {*label}):
            return "the words before the equals sign may be what it is about"
    for before, token in pairwise(tokens):
        if (
            token.kind == "open"
            and before.kind in ("number", "close", "suffix")
            and token.gap != TIGHT
            and token.text != "{"
        ):
            if not any(part.name == "mod" for part in tokens):
                return "the bracket may be an aside, not a factor"
        elif token.kind == "open" and before.text in ("x", "X"):
            if token.gap == TIGHT or before.gap == TIGHT:
                return "x may be a variable"
        elif token.kind == "operator" and token.gap == APART and token.name == "-":
            return "the dash may be punctuation"
    return ""
