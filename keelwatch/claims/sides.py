"""The sides of a formula, and what the words around them allow to be said of each."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from keelwatch.claims import edges, units, vocabulary
from keelwatch.claims.bounds import UnreadableError
from keelwatch.claims.edges import FRAGMENT
from keelwatch.claims.expressions import Node, parse
from keelwatch.claims.formulas import StatedFormula
from keelwatch.claims.tokens import APART, TIGHT, Token

_CLOSING_TOKENS = 96


@dataclass
class Side:
    """One side of an equation, parsed when it is first needed."""

    tokens: list[Token]
    is_fragment: bool = False
    doubt: str = ""
    """Why it may not mean what it says. With a doubt a claim can be verified, but not refuted."""

    @cached_property
    def node(self) -> Node:
        node = parse(self.tokens)
        if self.is_fragment or any(_alters(token) for token in self.tokens[:-1] if token.label):
            raise UnreadableError(FRAGMENT)
        return node

    @cached_property
    def is_bare(self) -> bool:
        """A number, perhaps with a sign, a percent or a scale."""
        numbers = [token for token in self.tokens if token.kind == "number"]
        if len(numbers) != 1 or numbers[0].decimals is None or self.has("!", "^", "squared", "cubed"):
            return False
        return all(token.kind not in ("function", "huge") for token in self.tokens)

    @cached_property
    def nouns(self) -> set[str]:
        return nouns_of(self.tokens)

    def require_plain_integers(self) -> None:
        """Where only whole numbers make sense, the point of `2.000` is more likely to mark thousands."""
        if any(token.decimals == 3 for token in self.tokens):
            raise UnreadableError("ambiguous: the point may mark thousands")

    def has(self, *names: str) -> bool:
        return not self._names.isdisjoint(names)

    @cached_property
    def _names(self) -> set[str]:
        return {token.name for token in self.tokens}


def nouns_of(tokens: list[Token]) -> set[str]:
    """The stems of the currencies and labels."""
    found = {units.stem(token.currency) for token in tokens if token.currency}
    for token in tokens:
        if token.label:
            found.update(units.stem(word) for word in token.label if word not in _NOT_NOUNS)
    return found


_NOT_NOUNS = vocabulary.PREPOSITIONS | vocabulary.words("/ ( ) - . ^ a an the total more")


def _alters(operand: Token) -> bool:
    """`5 doubled`, `20% off`, `1/2 of the rest` and `2 a` are not 5, 20%, 1/2 and 2."""
    label = operand.label
    if label[0] == "/":  # 5/day is a rate, and 5/width a quotient
        return not operand.currency and not (len(label) > 1 and len(label[1]) > 1 and units.is_known(label[1]))
    if label[0] in ("of", "times"):
        return len(label) > 1 and label[1] not in ("/", "a", "per", "each")
    return label[0] in vocabulary.MATH_WORDS or label in (("a",), ("i",))


def split(formula: StatedFormula, sentence: list[Token]) -> tuple[list[Side], list[Token]]:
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
        first.is_fragment = edges.begins_inside(sentence, formula.first, formula.first + stripped)
        first.doubt = edges.opening_doubt(sentence, formula.first)
    if relations and last.tokens and not formula.remainder:
        after = sentence[formula.after : formula.after + edges.LOOK_AHEAD]
        last.is_fragment = edges.ends_inside(after)
        last.doubt = edges.ending_doubt(after, last.is_bare)
    for side in sides:
        side.doubt = side.doubt or _inner_doubt(side.tokens, is_last=side is last)
        # After the result, words are mostly the rest of the sentence.
        if side.tokens and (label := side.tokens[-1].label) and (side is not last or label[0] == "/"):
            side.is_fragment |= _alters(side.tokens[-1])
    return sides, relations


def _closes_opened(side: Side, opened: int) -> bool:
    if not opened or side.tokens[-1].kind != "close":
        return False
    return sum((token.kind == "close") - (token.kind == "open") for token in side.tokens[-_CLOSING_TOKENS:]) > 0


def _inner_doubt(tokens: list[Token], is_last: bool) -> str:
    for token in tokens[: len(tokens) - is_last]:
        if token.label and (doubt := _label_doubt(token.label, before_relation=token is tokens[-1])):
            return doubt
    for before, token in pairwise(tokens):
        if token.name == "-" and token.gap == APART:
            return "the dash may be punctuation"
        if token.text != "(":
            continue
        if before.kind in ("number", "close", "suffix") and token.gap != TIGHT:
            return "" if any(part.name == "mod" for part in tokens) else "the bracket may be an aside, not a factor"
        if before.text in ("x", "X") and TIGHT in (token.gap, before.gap):
            return "x may be a variable"
    return ""


def _label_doubt(label: tuple[str, ...], before_relation: bool) -> str:
    if "(" in label and any(word[0].isdigit() for word in label):
        return "a label holds a number, which may be part of the sum"
    if label[0] == "-" or not vocabulary.MATH_WORDS.isdisjoint(label):
        return FRAGMENT
    if before_relation and "(" not in label and (len(label) > 6 or {"the", "to", "from"} & {*label}):
        return "the words before the equals sign may be what it is about"
    return ""
