"""Checks what is said of a whole number: that it is prime, divisible by others, or a leap year."""

import calendar
import re

from keelwatch.claims.bounds import ClaimTooLargeError, UnreadableError, WorkLimit
from keelwatch.claims.claim import CheckedClaim, ClaimVerdict, decided, refused, shown
from keelwatch.claims.edges import opens_clause
from keelwatch.claims.exact import evaluate, power_steps
from keelwatch.claims.formulas import StatedFormula
from keelwatch.claims.sides import split
from keelwatch.claims.tokens import Token

MAX_PRIME_BITS = 2_048
# No composite number below the bound passes Miller-Rabin for all these bases (Sorenson and Webster, 2015).
_BASES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
_PROVEN_BELOW = 3_317_044_064_679_887_385_961_981

_KINDS = {"prime": "primality", "leap": "date", "divisors": "divisibility", "rest": "modular"}
_DIVISOR = r"[1-9][0-9]{0,30}+(?:,[0-9]{3}(?![0-9])){0,10}+"
_PREDICATE = re.compile(
    rf"""(?:is|was)(?P<negated>n['’]t)?[ *]+
    (?:(?:indeed|also|therefore|actually|itself|definitely)\ )?(?P<not>not[ *]+)?
    (?: (?:an?\ )?\**(?P<prime>prime|composite)(?:\ (?:number|integer))?
      | a\ (?P<leap>leap\ year)
      | (?:(?:evenly|exactly)\ )?(?:divisible\ by|a\ multiple\ of)\ \$?
        (?P<divisors>{_DIVISOR}(?:,\ {_DIVISOR}){{0,255}}+(?:,?\ (?P<joint>and|or|nor)\ {_DIVISOR})?))
    (?=[*$]*(?:\s*$|[.,](?![0-9.])|[;:?!)"”\n]|\ \((?![0-9]*\))|\ [—✓✔]
        |\ (?:because|since|as|so|but|either|too|and\ (?![0-9]+[^0-9 ])|or\ not|is\ (?:true|false|wrong))\b))""",
    re.VERBOSE | re.IGNORECASE,
)


_LEAVES = re.compile(
    rf"is divided by (?P<divisor>{_DIVISOR})(?:,? the remainder)? is "
    r"\**(?P<rest>[0-9]{1,40})(?=\**(?:\s*$|[.,;](?![0-9])))"
)


def check_integer(formula: StatedFormula, sentence: list[Token], text: str, budget: WorkLimit) -> CheckedClaim | None:
    if formula.after == len(sentence) or not formula.tokens:
        return None
    ahead = sentence[formula.after].start, sentence[-1].end
    match = _PREDICATE.match(text, *ahead) or _LEAVES.match(text, *ahead)
    if not match or not opens_clause(sentence, formula.first):
        return None
    lead = [token.name for token in sentence[max(0, formula.first - 2) : formula.first]]
    if match.re is _LEAVES and lead != ["remainder", "when"] and "remainder" not in match[0]:
        return None
    sides, relations = split(formula, sentence)
    subject = sides[-1]
    if relations or not subject.tokens or subject.tokens[0].currency:
        return None
    budget.spend(60 + 5 * len(subject.tokens) + len(match[0]))
    said = match.groupdict()
    is_denied = bool(said.get("negated") or said.get("not"))
    try:
        subject.require_plain_integers()
        number = evaluate(subject.node, budget).integer()
        if match.re is _LEAVES:
            rest = number % int(match["divisor"].replace(",", ""))
            verdict = decided(rest == int(match["rest"]), f"the remainder is {rest}")
        elif match["prime"]:
            verdict = _primality(number, match["prime"].lower(), is_denied, budget)
        elif match["leap"]:
            verdict = _leap_year(number, is_denied)
        else:
            verdict = _divisibility(number, match["divisors"], match["joint"], is_denied)
    except (UnreadableError, ClaimTooLargeError) as error:
        verdict = error.verdict
    if verdict.status == "REFUTED" and subject.doubt:
        verdict = refused(subject.doubt)
    kind = next(kind for group, kind in _KINDS.items() if said.get(group))
    return CheckedClaim(kind, subject.tokens[0].start, match.end(), verdict)


def _primality(number: int, said: str, is_denied: bool, budget: WorkLimit) -> ClaimVerdict:
    if number < 0:
        return refused("ambiguous: conventions differ for negative numbers")
    truth = "neither prime nor composite" if number < 2 else "prime" if is_prime(number, budget) else "composite"
    factor = next((base for base in range(2, 200) if number % base == 0), None) if truth == "composite" else None
    return decided((truth == said) != is_denied, f"it is divisible by {factor}" if factor else f"it is {truth}")


def _leap_year(year: int, is_denied: bool) -> ClaimVerdict:
    if year < 1583:
        return refused("it is before the Gregorian calendar")
    is_leap = calendar.isleap(year)
    return decided(is_leap != is_denied, f"the year has {365 + is_leap} days")


def _divisibility(number: int, listed: str, joint: str | None, is_denied: bool) -> ClaimVerdict:
    divisors = [int(found.replace(",", "")) for found in re.findall(_DIVISOR, listed)]
    against = [divisor for divisor in divisors if (number % divisor == 0) == is_denied]
    if against and len(against) < len(divisors) and (joint == "and" if is_denied else joint == "or"):
        return refused("ambiguous: it holds for some of the divisors")
    divisor = (against or divisors)[0]
    return decided(not against, f"dividing by {shown(divisor)} leaves {shown(number % divisor)}")


def is_prime(number: int, budget: WorkLimit) -> bool:
    """Only ever a proof, for a number above 1. One that is merely probably prime is too large."""
    for base in _BASES:
        if number % base == 0:
            return number == base
    if number.bit_length() > MAX_PRIME_BITS:
        raise ClaimTooLargeError(f"primality is tested up to {MAX_PRIME_BITS:,} bits")
    if number >= _PROVEN_BELOW and number & (number + 1) == 0:
        budget.spend(2 * power_steps(number, number))
        return _lucas_lehmer(number)
    for base in _BASES:
        budget.spend(power_steps(number, number))
        if _is_witness(base, number):
            return False
    if number >= _PROVEN_BELOW:
        raise ClaimTooLargeError("probably prime, but too large to prove")
    return True


def _is_witness(base: int, number: int) -> bool:
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    power = pow(base, (number - 1) >> twos, number)
    if power == 1:
        return False
    for _ in range(twos):
        if power == number - 1:
            return False
        power = power * power % number
    return True


def _lucas_lehmer(mersenne: int) -> bool:
    term = 4
    for _ in range(mersenne.bit_length() - 2):
        term = (term * term - 2) % mersenne
    return term == 0
