"""How much a rule must predict before it is called verified.

A held-out item counts for the bits that it would have cost without the rule. Guessing k bits is luck once in 2^k times,
so the eleventh digit of a factorial says more than one more step of 1.
"""

from collections.abc import Sequence

_LUCK_BITS = 8
_BITS_PER_FITTED = 5
_MOST_BITS = 64


def beyond_luck(held_out: Sequence[int]) -> bool:
    """Enough for a rule that only describes what is there."""
    return len(held_out) >= 2 and sum(held_out) >= _LUCK_BITS


def enough(held_out: Sequence[int], fitted: int) -> bool:
    """Enough for a rule that says what comes next.

    Each item that a rule was fitted to multiplies the rules that could have been found in its place, and one of them
    may go on fitting by accident. So each must be paid for in predicted bits.
    """
    needed = min(_BITS_PER_FITTED * (fitted - 1) - 2, _MOST_BITS)
    return (len(held_out) >= 3 or beyond_luck(held_out)) and sum(held_out) >= needed
