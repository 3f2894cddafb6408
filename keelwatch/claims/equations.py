"""Checks chains of equalities and congruences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from keelwatch.claims import ambiguities, conversions
from keelwatch.claims.bounds import ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import CheckedClaim, ClaimVerdict, decided, refused, refuted, shown, verified
from keelwatch.claims.edges import FRAGMENT, opens_clause
from keelwatch.claims.exact import Interpretation, Interval, evaluate, residue
from keelwatch.claims.formulas import StatedFormula
from keelwatch.claims.notations import other_notation
from keelwatch.claims.passages import Passages
from keelwatch.claims.rounding import RoundingCues, judge_rounding
from keelwatch.claims.sides import Side, split
from keelwatch.claims.tokens import TIGHT, Token

_KINDS = {
    "mod": "modular",
    "gcd": "gcd",
    "lcm": "lcm",
    "choose": "binomial",
    "arrange": "binomial",
    "average": "average",
    "sum": "sum",
    "%": "percentage",
}
_CALLED_ROUNDED = re.compile(r"[^.=\n]{0,30}?\b(?:rounded(?! up| down)|approx|to the nearest)", re.IGNORECASE)
_HINTS_ROUNDING = re.compile(
    r"\b(?:round(?:ed|ing|s? (?:up|down|to|off|it))|nearest|approx|estimat|roughly|significant"
    r"|(?:about|around) \W?[0-9]|(?:auf|ab)?(?:ge)?rund(?:et)?\b|etwa\b|ungefähr|c(?:irc)?a\.|circa"
    r"|environ\b|arrond|arrot|aprox|redond|cerca de|ongeveer|afgerond|około|примерно|около|округл|приблиз)"
    r"|[約约약]|およそ|四[捨舍]五入|概算",
    re.IGNORECASE,
)


@dataclass(slots=True)
class _Chain:
    formula: StatedFormula
    sentence: list[Token]
    sides: list[Side]
    relations: list[Token]
    passages: Passages
    budget: WorkLimit


def check_equations(
    formula: StatedFormula, sentence: list[Token], passages: Passages, budget: WorkLimit
) -> Iterator[CheckedClaim]:
    """Links that could be decided make one claim, which is false if any of them is."""
    sides, relations = split(formula, sentence)
    chain = _Chain(formula, sentence, sides, relations, passages, budget)
    if sides[0].tokens and passages.is_carried_over(sides[0].tokens[0].start):
        sides[0].is_fragment = True
    if sides[-1].tokens and passages.is_carried_on(sides[-1].tokens[-1].end):
        sides[-1].doubt = FRAGMENT
    links = [(place, _link(chain, place)) for place in range(len(relations))]
    for _, group in groupby(links, lambda link: link[1] and link[1].status == "REFUSED"):
        places, verdicts = zip(*group, strict=True)
        if verdicts[0]:
            tokens = [token for side in sides[places[0] : places[-1] + 2] for token in side.tokens]
            verdict = max(
                verdicts, key=lambda verdict: (verdict.status == "REFUTED", verdict.bounded, verdict is verdicts[-1])
            )
            remainder = formula.remainder if places[-1] == len(relations) - 1 else None
            end = (remainder if remainder and verdict.reads_remainder else tokens[-1]).end
            yield CheckedClaim(_kind(tokens), tokens[0].start, end, verdict)


def _kind(tokens: list[Token]) -> str:
    names = {"mod" if token.kind == "operator" and token.name == "%" else token.name for token in tokens}
    return next((kind for name, kind in _KINDS.items() if name in names), "arithmetic")


def _link(chain: _Chain, place: int) -> ClaimVerdict | None:
    """None if the link claims nothing that arithmetic could check, as in `x = 5` or `1 hour = 60 minutes`."""
    left, right = chain.sides[place : place + 2]
    if not all(any(token.kind in ("number", "huge") for token in side.tokens) for side in (left, right)):
        return None
    chain.budget.spend(60 + 5 * (len(left.tokens) + len(right.tokens)))
    is_verb = chain.relations[place].name.startswith("is")
    is_congruence = chain.relations[place].name == "≡" or chain.sides[-1].has("mod")
    is_name = left.is_bare and not is_congruence
    if is_name and not _may_be_calculated(left, right, is_verb, is_first=place == 0):
        return None
    try:
        verdict = _decide(chain, place)
    except UnreadableError as error:
        verdict = error.verdict
    except ClaimTooLargeError as error:
        return error.verdict
    if verdict.status == "VERIFIED":
        return verdict if not is_verb or _verb_equates(chain, place) else None
    if is_verb and (verdict.status == "REFUSED" or not _verb_equates(chain, place) or _is_lone_ratio(left)):
        return None
    if is_name and not _bare_is_subject(chain, place):
        return None
    if verdict.status == "REFUTED" and (doubt := left.doubt or right.doubt):
        return refused(doubt)
    return verdict


def _may_be_calculated(bare: Side, right: Side, is_verb: bool, is_first: bool) -> bool:
    """A bare number on the left is often an amount of something else: `2 hours = 2 * 60`."""
    if bare.nouns - {"$"} or (is_verb and not right.has("of")):
        return False
    if not right.is_bare:
        return True
    return bare.has("%") != right.has("%") if is_first else bare.nouns == right.nouns or right.has("%")


def _is_lone_ratio(side: Side) -> bool:
    """24/7, 9/11, 4x4 and 2020-2021 are names more often than sums."""
    return len(side.tokens) == 3 and side.tokens[1].gap == TIGHT and side.tokens[1].text in "/-–xX"


def _bare_is_subject(chain: _Chain, place: int) -> bool:
    left, right = chain.sides[place : place + 2]
    if place:
        return (
            not chain.sides[place - 1].is_bare
            and bool(chain.sides[place - 1].tokens)
            and chain.relations[place - 1].name == "="
        )
    alone = len(chain.relations) == 1 and not right.is_bare and not left.has("%") and not right.nouns
    return alone and opens_clause(chain.sentence, chain.formula.first)


def _verb_equates(chain: _Chain, place: int) -> bool:
    """The word "is" does in "15% of 80 is 12", but not in "the last digit of 7^4 is 1" or "2 + 3 is 1 more than 4"."""
    left, right = chain.sides[place : place + 2]
    if place or not opens_clause(chain.sentence, chain.formula.first):
        return False
    after = chain.sentence[chain.formula.after : chain.formula.after + 1]
    if right is not chain.sides[-1] or not after or after[0].kind != "word" or chain.formula.remainder:
        return True
    return after[0].name in ("and", "so", "because", "which", "since", "but") or (
        len(right.tokens[-1].label) == 1
        and bool(right.nouns)
        and (right.nouns <= left.nouns or (left.has("of") and not left.nouns))
    )


def _decide(chain: _Chain, place: int) -> ClaimVerdict:
    left, right = chain.sides[place : place + 2]
    last = chain.sides[-1]
    if right is last and right.tokens[-1].text == "!":
        # "So it is 2 + 3 = 5!" is more likely an exclamation than a factorial.
        exclaimed = Side(right.tokens[:-1], right.is_fragment, right.doubt)
        verdict = _compare(chain, place, exclaimed)
        if verdict.status == "REFUTED" and right.tokens[-2].value < 100:
            factorial = _compare(chain, place, right)
            return factorial if factorial.status == "VERIFIED" else verdict
        return verdict
    is_congruence, is_reduced = chain.relations[place].name == "≡", left.node.name == "mod"
    for named in (last, right):
        if named.has("mod") and named.node.name == "mod" and (is_congruence or not is_reduced):
            return _congruence(left, right, named, chain.budget)
    if is_congruence:
        return _congruence(left, right, left, chain.budget) if is_reduced else refused("it names no modulus")
    remainder = chain.formula.remainder if right is last else None
    if remainder and (division := _division(left, right, remainder, chain.budget)):
        return division._replace(reads_remainder=True)
    return _compare(chain, place, right)


def _congruence(left: Side, right: Side, named: Side, budget: WorkLimit) -> ClaimVerdict:
    modulus = evaluate(named.node.parts[1], budget).integer()
    residues = []
    for side in (left, right):
        side.require_plain_integers()
        is_reduced = side.node.name == "mod" and evaluate(side.node.parts[1], budget).integer() == modulus
        residues.append(residue(side.node.parts[0] if is_reduced else side.node, modulus, budget))
    return decided(residues[0] == residues[1], f"the left side is {shown(residues[0])} modulo {shown(modulus)}")


def _division(left: Side, right: Side, remainder: Token, budget: WorkLimit) -> ClaimVerdict | None:
    if left.node.joints[-1:] != ("/",) or right.node.name != "number" or right.node.token.decimals:
        return None
    left.require_plain_integers()
    whole, divisor = evaluate(left.node, budget), evaluate(left.node.parts[-1], budget).low
    if not whole.is_exact or whole.low < 0 or divisor < 0:
        return refused("ambiguous: conventions for this remainder differ")
    quotient, rest = divmod(whole.low * divisor, divisor)
    reason = f"it is {shown(quotient)} remainder {shown(rest)}"
    if (quotient, rest) == (right.node.token.value, remainder.value):
        return verified(reason)
    if right.node.token.value * divisor + remainder.value == whole.low * divisor:
        return refused("it adds up, but the remainder is not below the divisor")
    return refuted(reason) if remainder.name == "remainder" else None


def _compare(chain: _Chain, place: int, right: Side) -> ClaimVerdict:
    left, budget, passages = chain.sides[place], chain.budget, chain.passages
    value, written = evaluate(left.node, budget), evaluate(right.node, budget)
    if conversions.mixed_units(left, right):
        return refused("its terms may be in different units, or be algebra")
    if value.is_exact and value == written:
        return verified("exact")
    if right.node.name == "..." and written.low <= value.low and value.high < written.high:
        return verified(f"the first digits of {shown(value.low)}")
    if value.meets(written):
        radicands = [evaluate(side.node.parts[0], budget) for side in (left, right) if side.node.name == "sqrt"]
        if len(radicands) == 2 and radicands[0] == radicands[1] and radicands[0].is_exact:
            return verified("exact")
        return refused("a side has endless decimals, and the two are too close to tell apart")

    budget.spend(200)
    cues = _rounding_cues(chain, place, right, value)
    candidates = [written]
    if right.has("%") and not left.has("%") and _makes_percent(left):
        candidates.insert(0, evaluate(right.node, budget, Interpretation(percent_is_label=True)))
    for candidate in candidates:
        if value.is_exact and value == candidate:
            return verified("exact, in percent")
        if verdict := judge_rounding(value, candidate.low, right.node, cues):
            return verdict
    if left.is_bare and (verdict := judge_rounding(written, value.low, left.node, cues)):
        return verdict
    if left.tokens[-1].text == "!" and chain.relations[place].gap == TIGHT:
        return refused("ambiguous: != may mean that they differ")
    ambiguity = ambiguities.other_meaning(left, right, value.low, written.low, passages) or ambiguities.other_reading(
        left, right, cues, passages, budget
    )
    if ambiguity := ambiguity or other_notation(left, right, passages, budget):
        return refused(ambiguity)
    if left.is_bare:
        return refuted(f"the right side is {shown(written.low)}")
    if right.is_bare and right.has("%") and len(candidates) == 1:
        return refuted(f"the left side is {shown(100 * value.low)}%")
    return refuted(f"the left side is {shown(value.low)}")


def _makes_percent(side: Side) -> bool:
    """By custom, `15/60 * 100 = 25%` and `100 - 40 = 60%`."""
    names = [token.name for token in side.tokens]
    return any(
        name == "100" and (names[place + 1 : place + 2] in (["*"], ["-"]) if not place else names[place - 1] == "*")
        for place, name in enumerate(names)
    )


def _rounding_cues(chain: _Chain, place: int, right: Side, value: Interval) -> RoundingCues:
    left, text, end = chain.sides[place], chain.passages.text, right.tokens[-1].end
    is_called_rounded = value.low.denominator > 1 and bool(_CALLED_ROUNDED.match(text, end, end + 60))
    start = max(chain.sentence[0].start, left.tokens[0].start - 200)
    return RoundingCues(
        is_stated=chain.relations[place].name in ("≈", "is about") or is_called_rounded,
        is_hinted=bool(_HINTS_ROUNDING.search(text, start, min(chain.sentence[-1].end, end + 200))),
        may_round_up=left.has("/", "frac", "sqrt") or bool(right.nouns - {"$"}),
        is_step=place + 2 < len(chain.sides),
    )
