import random
from decimal import Decimal
from fractions import Fraction
from math import comb, factorial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import collapse, same_generator
from keelwatch.claims.generators import cast
from keelwatch.claims.generators.nullspace import PRIME
from keelwatch.errors import BadInputError
from tests.support.data import public_rows

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def recurrence(step, *seeds, length=40):
    terms = list(seeds)
    while len(terms) < length:
        terms.append(step(terms, len(terms)))
    return terms


def formula(term):
    return [term(n) for n in range(40)]


FIBONACCI = recurrence(lambda a, n: a[-1] + a[-2], 1, 1)


@pytest.mark.parametrize(
    ("family", "terms", "shown"),
    [
        ("polynomial", formula(lambda n: 2 * n + 2), 5),
        ("polynomial", formula(lambda n: n * n + 1), 6),
        ("polynomial", formula(lambda n: n**5 - 7 * n), 10),
        ("polynomial", [1, *formula(lambda n: 4 * n + 4)], 14),
        ("geometric", formula(lambda n: 2**n), 5),
        ("geometric", formula(lambda n: 81 * Fraction(-2, 3) ** n), 5),
        ("linear recurrence", FIBONACCI, 8),
        ("linear recurrence", recurrence(lambda a, n: a[-1] + a[-2] + a[-3], 0, 0, 1), 12),
        ("periodic", [1, 2, 3] * 9, 9),
        ("periodic", random.Random(0).sample(range(1000), 50) * 4, 110),
        ("alternating", formula(lambda n: (-1) ** n * (n + 1)), 7),
        ("factorial-like", formula(factorial), 7),
        ("factorial-like", formula(lambda n: comb(2 * n, n) // (n + 1)), 9),
        ("rational", formula(lambda n: Fraction(1, n + 1)), 6),
        ("holonomic", recurrence(lambda a, n: ((2 * n + 1) * a[-1] + (3 * n - 3) * a[-2]) // (n + 2), 1, 1), 12),
        ("nonlinear recurrence", recurrence(lambda a, n: a[-1] ** 2 - a[-1] + 1, 2, length=15), 7),
        ("interleaved", formula(lambda n: factorial(n // 2) if n % 2 else 3 ** (n // 2)), 14),
    ],
)
def test_each_family_is_found_and_predicts_what_it_was_not_shown(family, terms, shown):
    rule = collapse(terms[:shown])
    assert (rule.verified, rule.family) == (True, family)
    assert rule.predict(len(terms)) == terms
    assert rule.bits < rule.literal_bits


@pytest.mark.parametrize(
    ("terms", "rule"),
    [
        (FIBONACCI[:8], "a(n) = a(n-1) + a(n-2) from n = 2, after 1, 1"),
        ([1, 1, 2, 5, 14, 42, 132, 429], "a(n) = (4*n - 2)*a(n-1)/(n + 1) from n = 1, after 1"),
        ([1, 3, 6, 10, 15, 21], "a(n) = (n^2 + 3*n + 2)/2 from n = 0"),
        ([0] * 6, "a(n) = 0 from n = 0"),
    ],
)
def test_the_explanation_states_the_rule(terms, rule):
    assert collapse(terms).explanation.startswith(f"{rule}. Verified")


@pytest.mark.parametrize(
    "terms",
    [
        [7],
        [1, 2, 3],
        [1, 2, 1, 2],
        [1, 2, 4, 8, 16, 31],
        [2, 3, 5, 7, 11, 13, 17, 19, 23],
        [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7],
        # The multiples of the golden ratio, rounded down. Their steps seem to repeat, and then do not.
        [1, 3, 4, 6, 8, 9, 11, 12, 14, 16, 17, 19, 21, 22],
        [*FIBONACCI[:30], FIBONACCI[30] + 1],
    ],
)
def test_too_little_evidence_or_one_wrong_term_is_not_verified(terms):
    rule = collapse(terms)
    assert not rule.verified
    assert rule.summary(3)["next"] == []


def test_a_term_that_is_right_only_modulo_the_prime_is_wrong():
    assert not collapse([1, 2, 3, 4, 5, 6, 7 + PRIME, 8]).verified


def test_noise_is_not_verified():
    rng = random.Random(1)
    assert not any(collapse([rng.randrange(top) for _ in range(12)]).verified for top in (3, 10, 1000) * 10)


@quick
@given(st.lists(st.integers(-3, 3), min_size=1, max_size=12))
def test_every_rule_gives_back_the_terms_that_it_was_shown(terms):
    assert collapse(terms).predict(len(terms)) == terms


@quick
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 50)), min_size=1, max_size=4))
def test_any_short_linear_recurrence_is_continued(pairs):
    weights, seeds = zip(*pairs, strict=True)
    terms = recurrence(lambda a, n: sum(w * a[-lag] for lag, w in enumerate(weights, 1)), *seeds)
    rule = collapse(terms[:16])
    assert rule.verified and rule.predict(40) == terms


def test_real_sequences_are_often_continued_and_seldom_wrongly():
    sample = [[*map(int, row["terms"])] for row in public_rows("oeis")[::30]]
    held = [rule.predict(20) == terms for terms in sample if (rule := collapse(terms[:14])).verified]
    assert held.count(True) >= 0.5 * len(sample) and held.count(False) <= 1


@pytest.mark.parametrize(
    "surface",
    [
        "500, 1000, 1500, 2000, 2500, ...",
        "500, 1,000, 1,500, 2,000, 2,500",
        "500,1000,1500,2000,2500",
        "[500; 1000; 1500; 2000; 2500]\r\n",
        "5e2\n1000.0\n3000/2\n+2000\n2500",
        range(500, 3000, 500),
        (500.0, "1000", Fraction(1500), Decimal(2000), 2500),
    ],
)
def test_numbers_are_read_as_people_give_them(surface):
    assert collapse(surface).predict(6) == [500, 1000, 1500, 2000, 2500, 3000]


def test_a_float_is_the_decimal_that_it_prints_as():
    assert collapse([0.1, 0.2, 0.3, 0.4, 0.5]).predict(6)[-1] == Fraction(3, 5)


@pytest.mark.parametrize(
    ("surface", "cause"),
    [
        ([], "empty"),
        (None, "not NoneType"),
        ([1, float("nan"), 3], "term 2 is not a finite number"),
        ([1, 2, "3/0"], "term 3 is not a finite number"),
        ([1, True, 3], "term 2 is not"),
        ([1, 2, 10**4096], "term 3 has more than 4,096 digits"),
        ([1, 2, "9" * 5000], "term 3 has more than 4,096 digits"),
        ([1, 2, Decimal("1e999999999")], "term 3"),
        ("0,5; 1; 1,5; 2; 2,5", "'0,5' may be one term or two"),
        (range(1001), "1 to 1,000 terms"),
        (iter(int, 1), "at most 200,000 items"),
    ],
)
def test_bad_input_is_refused_with_its_place(surface, cause):
    with pytest.raises(BadInputError, match=cause):
        collapse(surface)


def test_prediction_stops_with_an_error_where_it_cannot_go_on():
    with pytest.raises(BadInputError, match="gives only 3 terms"):
        collapse([5, 9, 2]).predict(4)
    with pytest.raises(BadInputError, match="gives only"):
        collapse([2, 3, 7, 43, 1807, 3263443, 10650056950807]).predict(100)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (FIBONACCI[:10], recurrence(lambda a, n: a[-1] + a[-2], 2, 1)[:10], True),
        ([1, 2, 4, 8, 16], [3, 6, 12, 24, 48], True),
        ([1, 2, 3, 4, 5], [10, 20, 30, 40, 50], True),
        (formula(lambda n: n**5)[:12], formula(lambda n: comb(n + 5, 5))[:12], True),
        (formula(factorial)[:9], formula(factorial)[3:12], True),
        ([5, 9, 2], [5, 9, 2], True),
        ([5, 9, 2], [9, 5, 2], False),
        ([1, 2, 4, 8, 16], [1, 3, 9, 27, 81], False),
        ([1, 2, 3, 4, 5], [1, 4, 9, 16, 25], False),
        (formula(factorial)[:9], formula(lambda n: comb(2 * n, n))[:9], False),
        ([1, 2, 3] * 3, "abcabcabc", False),
    ],
)
def test_the_same_generator_is_the_same_law_from_any_start(first, second, same):
    assert same_generator(first, second) is same_generator(collapse(second), first) is same


def test_a_rule_is_cast_onto_other_starting_values():
    assert cast(FIBONACCI[:8], [2, 1]) == [2, 1, 3, 4, 7, 11, 18, 29]
    assert cast([1, 4, 9, 16, 25], [1, 3, 6]) == [1, 3, 6, 10, 15]
    assert cast([1, 2, 3] * 3, "7 8 9") == [7, 8, 9] * 3
    with pytest.raises(BadInputError, match="takes 2, not 3"):
        cast(FIBONACCI[:8], [1, 2, 3])
    with pytest.raises(BadInputError, match="no rule to cast"):
        cast([2, 3, 5, 7, 11, 13, 17, 19, 23], [1, 2, 3, 4])
