"""Whether a written figure is a value rounded."""

from fractions import Fraction
from typing import NamedTuple

from keelwatch.claims.claim import ClaimVerdict, Rational, refused, shown, size, verified
from keelwatch.claims.exact import Interval
from keelwatch.claims.expressions import Node
from keelwatch.claims.tokens import Token
from keelwatch.claims.vocabulary import SCALES


class RoundingCues(NamedTuple):
    """What the wording says of rounding."""

    is_stated: bool
    """The result is called approximate."""
    is_hinted: bool
    """The sentence speaks of rounding or estimating."""
    may_round_up: bool
    """As a count of buses does."""
    is_step: bool
    """The chain goes on after it."""


def figure_of(node: Node) -> Token | None:
    """The number in `3.33`, `-33.3%`, `3.3 million` or `3.3 * 10^6`. None if the node is a calculation."""
    while node.name in ("negative", "%", "...") or node.name in SCALES:
        node = node.parts[0]
    if node.joints == ("*",) and node.parts[1].name == "^" and node.parts[1].parts[0].token.text == "10":
        return figure_of(node.parts[0])
    return node.token if node.name == "number" and node.token.decimals is not None else None


def judge_rounding(value: Interval, written: Rational, node: Node, cues: RoundingCues) -> ClaimVerdict | None:
    """None if no rounding explains why `written`, the value of `node`, is not `value`."""
    error = max(size(value.low - written), size(value.high - written))
    actual = shown(value.low)
    if figure := figure_of(node):
        decimals = figure.decimals or 0
        unit = Fraction(10) ** -decimals * (size(Fraction(written, figure.value)) if figure.value else 1)
        digits = figure.text.replace(",", "")
        zeros = len(digits) - len(digits.rstrip("0")) if digits.isdigit() and figure.value else 0
        is_cut = error < unit and size(written) <= size(value.low)
        if 2 * error <= unit * 10**zeros and cues.is_stated and (not zeros or 10 * error <= size(value.low)):
            return verified(f"{actual}, correctly rounded")
        if 2 * error <= unit:
            if "." in figure.text and figure.value:
                return verified(f"{actual}, correctly rounded")
            return refused(f"{actual}, rounded without saying so")
        if is_cut and (decimals > 0 or cues.may_round_up):
            return refused(f"{actual}, cut short")
        if error < unit and cues.may_round_up and (decimals <= 0 or figure.currency):
            return refused(f"{actual}, rounded up")
        if zeros > 1 and 2 * error <= unit * 10**zeros and 50 * error <= size(written) and size(written) > 10_000:
            return refused(f"{actual}, rounded without saying so")
        if decimals > 11 and error * 10**14 <= size(written):
            return refused(f"{actual}, as floating point gives it")
        if (cues.is_stated or cues.is_hinted) and error < unit * 10**zeros:
            return refused(f"near {actual}, but not that rounded")
    elif cues.is_step and value.low.denominator > 1 and 100 * error <= size(written):
        return refused(f"near {actual}, and its operands may be rounded")
    if (cues.is_stated or cues.is_hinted) and 10 * error <= max(size(value.low), size(written)):
        return refused(f"near {actual}, but not that rounded")
    return None
