"""Description lengths, in whole bits."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from keelwatch.claims.claim import Rational


def count_bits(count: int) -> int:
    """Elias's delta code, from zero."""
    length = (count + 1).bit_length()
    return length + 2 * (length.bit_length() - 1)


def number_bits(number: Rational) -> int:
    whole = count_bits(abs(number.numerator)) + (number != 0)
    return whole if number.denominator == 1 else whole + count_bits(number.denominator - 1)


def numbers_bits(numbers: Iterable[Rational]) -> int:
    return sum(map(number_bits, numbers))


def recalled_bits(seen: Counter[Any], item: Hashable, total: int, fresh: int) -> int:
    """The cost of an item for a reader who expects what came before: less the more often it did, and at least a bit."""
    return min(fresh, (total // seen[item]).bit_length()) if seen[item] else fresh


def surprisals(terms: Sequence[Rational]) -> list[int]:
    """What each term costs a reader who knows no rule, but expects small or familiar values and steps."""
    values: Counter[Rational] = Counter()
    steps: Counter[Rational] = Counter()
    costs = []
    for n, (before, term) in enumerate(pairwise([0, *terms])):
        step = term - before
        costs.append(
            min(recalled_bits(values, term, n, number_bits(term)), recalled_bits(steps, step, n, number_bits(step)))
        )
        values[term] += 1
        steps[step] += 1
    return costs


def text_bits(text: str) -> int:
    return 8 * len(text.encode(errors="surrogatepass"))
