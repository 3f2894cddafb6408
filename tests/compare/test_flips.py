import numpy as np
import pytest

from keelwatch.compare.flips import LEVEL, FlipTest, SignFlips, adjusted, p_values


def flips_of(count):
    return SignFlips(range(count), range(count))


@pytest.mark.parametrize("agreeing", [1, 5, 9])
def test_a_few_units_get_their_exact_p_value(agreeing):
    assert p_values(flips_of(60).totals(np.arange(60) < agreeing))[0] == 2.0**-agreeing


def test_the_flips_form_a_group_and_begin_with_none():
    signs = flips_of(300).signs
    assert (signs[0] == 1).all() and len({column.tobytes() for column in signs.T}) == 256
    assert all((signs[a] * signs[b] == signs[a ^ b]).all() for a, b in [(1, 2), (77, 9_000), (16_383, 5)])


def test_whichever_flip_was_the_true_one_no_more_than_the_level_of_them_are_called_changed():
    flips, rng = flips_of(9), np.random.default_rng(0)
    every_flip = slice(0, 2**9)
    tests = [(np.arange(9) < 6, True), (np.arange(9) > 1, True), *((rng.normal(size=9), False) for _ in range(5))]
    found = [(p_values(flips.totals(values)[every_flip]), must_count) for values, must_count in tests]
    called = sum(
        min(adjusted([FlipTest(np.roll(p, -true), 1, must_count) for p, must_count in found])) <= LEVEL
        for true in range(2**9)
    )
    assert 2**9 / 64 <= called <= LEVEL * 2**9


def test_repeats_weigh_as_one_request_and_turns_by_their_root():
    flips = SignFlips([0, 0, 0, 1, 1, 1, 1], ["a", "a", "a", "b", "c", "d", "e"])
    assert flips.by_unit(np.ones(7)).tolist() == [1, 2]
