"""What the words just before and after a formula say: that it is a part of something longer, or that it may be."""

import re

from keelwatch.claims import units, vocabulary
from keelwatch.claims.tokens import TIGHT, Token

FRAGMENT = "it may be part of a longer expression"
LOOK_AHEAD = 14
_LOOK_BACK = 24

_GOES_ON = re.compile(
    r"(?:\w+ )?and (?:a (?:half|third|quarter)|\d+ / \d)|(?:over|out of|point|to the) \d"
    r"|(?:plus|minus|times the(?! \w+ time)|multiplied by|divided by|to the power|recurring|repeating|pi"
    r"|thirds|fourths|fifths|tenths|hundredths|thousandths)\b"
)
_COMPARES = re.compile(r"(?:\w+ )?(?:(?:more|less|fewer|greater|smaller|larger|higher|lower) than|or|to|short of) \d")
# These count things more often than they operate on what follows.
_HARMLESS_BEFORE = vocabulary.words("off one two three third")
_OPERATES_BEFORE_OF = vocabulary.MATH_WORDS | vocabulary.words("% square cube quarter")


def opens_clause(sentence: list[Token], at: int) -> bool:
    """Whether what starts here is the subject of its clause, unlike 15 in "a factor of 15 is prime"."""
    at -= at > 0 and sentence[at - 1].name in ("number", "integer", "year", "arithmetic")
    at -= at > 0 and sentence[at - 1].name == "the"
    if at == 0:
        return True
    before = sentence[at - 1]
    if before.name in (",", "and") and at > 1 and sentence[at - 2].kind == "number":
        # It ends a list of subjects, unless the number before it ended another claim.
        return any(token.kind == "relation" or token.name == "by" for token in sentence[max(0, at - 5) : at])
    return before.name != "<" and (before.kind in ("mark", "open", "close") or before.name in vocabulary.CLAUSE_OPENERS)


def begins_inside(sentence: list[Token], at: int, side_at: int) -> bool:
    """The formula begins at `at`, and its first side at `side_at`, past any brackets around the whole."""
    first, before = sentence[at], _before(sentence, at)
    if first.name == "-" and at + 1 < len(sentence) and sentence[at + 1].gap != TIGHT:
        return True
    if not before:
        return False
    last, earlier = before[-1], before[-2].name if len(before) > 1 else ""
    touches_word = last.kind in ("word", "close") and last.text.isascii() and last.name != "about"
    return (
        (first.gap == TIGHT and touches_word)
        or (last.name == "..." and (first.gap == TIGHT or (len(before) > 1 and before[-2].kind != "word")))
        or (at == side_at and first.kind == "open" and last.kind in ("number", "close", "suffix"))
        or (last.name in vocabulary.MATH_WORDS and (last.name not in _HARMLESS_BEFORE or earlier == "%"))
        or (last.name in ("times", "choose") and earlier not in ("", ","))
        or (last.name == "of" and earlier in _OPERATES_BEFORE_OF)
        or _is_compound(before[-4:] + sentence[at : at + 2], len(before[-4:]))
    )


def opening_doubt(sentence: list[Token], at: int) -> str:
    first, before = sentence[at], _before(sentence, at)
    if not before:
        return ""
    last, earlier = before[-1].name, before[-2].name if len(before) > 1 else ""
    if last in vocabulary.NUMBERED and not first.currency and first.decimals == 0:
        return "its first number may be a name"
    if last == "," and len(before) > 1 and before[-2].kind == "number" and _is_group(first):
        return "its first number may be the end of a longer one"
    if first.kind == "word" and sentence[at - 1].name != "the":
        return "" if opens_clause(sentence, at) else FRAGMENT  # the weighted average of
    if last == "of":
        is_governed = earlier not in vocabulary.AMOUNTS and all(token.name not in ("a", "an") for token in before[-4:])
    else:
        is_governed = earlier != "equal" and _is_governed(before)
    return FRAGMENT if is_governed or _follows_loose_operator(before) else ""


def ends_inside(after: list[Token]) -> bool:
    if len(after) > 1 and after[0].kind == "close" and after[1].kind == "operator":
        return True
    number = next((place for place, token in enumerate(after[:4]) if token.kind == "number"), None)
    return bool(_GOES_ON.match(_spelled(after))) or (number is not None and _is_compound(after, number, 0))


def ending_doubt(after: list[Token], is_bare: bool) -> str:
    if not after:
        return ""
    if after[0].name == "," and len(after) > 1 and _is_group(after[1]):
        return "its last number may go on after the comma"
    if _COMPARES.match(_spelled(after)) or after[0].name == "..." or (after[0].kind == "open" and not is_bare):
        return FRAGMENT
    beyond_words = next((token for token in after if token.kind != "word"), after[0])
    return FRAGMENT if beyond_words.name in ("+", "*") else ""


def _before(sentence: list[Token], at: int) -> list[Token]:
    return sentence[max(0, at - _LOOK_BACK) : at - (at > 0 and sentence[at - 1].name == "the")]


def _spelled(tokens: list[Token]) -> str:
    return " ".join([token.name for token in tokens[:6]])


def _is_compound(tokens: list[Token], number: int, unit: int | None = None) -> bool:
    """Whether the number is the 30 of "2 hours and 30 minutes". `unit` is the place of "hours", if that is known."""
    if not 0 < number < len(tokens) - 1 or not (kind := units.kind_of(tokens[number + 1].name)):
        return False
    larger = number - 1 - (tokens[number - 1].name in ("and", "."))
    is_counted = larger == unit if unit is not None else larger > 0 and tokens[larger - 1].kind == "number"
    return is_counted and units.kind_of(tokens[larger].name) == kind


def _is_group(token: Token) -> bool:
    return len(token.text) == 3 and token.text.isdigit() and not token.currency


def _is_governed(before: list[Token]) -> bool:
    """As in "5 apples at $2 + $3" and "divide it by 2 + 3"."""
    last = before[-1].name
    if last not in vocabulary.PREPOSITIONS and last not in ("and", "or", "less"):
        return False
    if last in ("than", "between") or any(
        token.name.startswith(("multipl", "divid", "subtr")) for token in before[-5:]
    ):
        return True
    near = before[-2:] if last in ("and", "or") else before[-5:]
    is_counted = any(token.kind in ("number", "suffix") for token in near)
    return is_counted and all(token.kind != "relation" for token in before[-6:])


def _follows_loose_operator(before: list[Token]) -> bool:
    """`2 + the cost of 3 * 4 = 14`: an operator earlier in the clause, which no relation has used up."""
    for token in reversed(before):
        if token.kind in ("relation", "mark") or token.name in vocabulary.CLAUSE_WORDS:
            return False
        if token.name in ("+", "*", "plus", "minus") or (token.name in ("-", "/") and token.gap != TIGHT):
            return True
    return False
