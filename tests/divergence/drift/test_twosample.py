import numpy as np
import pytest

from keelwatch.divergence.drift.twosample import MeanTest, Splits, gamma_tail

WINDOWS = np.array([20, 100])


def evidence(rows, units=None):
    units = np.arange(len(rows)) if units is None else units
    test = MeanTest(Splits(units, WINDOWS), (rows - rows.mean(axis=0)).astype(np.float32))
    return np.array([test.checked(cut) if quick > 4 else quick for cut, quick in enumerate(test.evidence)])


def share_below(p, draw, units=None):
    rng = np.random.default_rng(0)
    return np.mean([evidence(draw(rng), units) > -np.log(p) for _ in range(1500)])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=(300, 1)),
        lambda rng: rng.normal(size=(300, 20)) + rng.normal(size=(300, 1)),
        lambda rng: rng.random((300, 20)) < 0.05,
    ],
)
def test_p_values_are_true_to_their_name(draw):
    assert 0.004 < share_below(0.01, draw) < 0.018


def conversations(rng):
    return rng.normal(size=(30, 10)).repeat(10, axis=0) + rng.normal(size=(300, 10))


def test_a_conversation_counts_as_one_sample():
    assert share_below(0.01, conversations, np.arange(300) // 10) < 0.018


def test_a_window_that_holds_parts_of_conversations_is_not_blamed():
    """Each run's turns cancel out, as a call and a final answer do, so whole runs vary far less than their parts."""

    def draw(rng):
        turns = rng.normal(size=(150, 1, 10)) * [[1], [-1]] + 0.3 * rng.normal(size=(150, 2, 10))
        return turns.reshape(300, 10)[order]

    order = np.argsort(np.arange(300) // 2 + 25 * (np.arange(300) % 2), kind="stable")
    assert share_below(0.001, draw, order // 2) < 0.005


def test_a_window_that_only_varies_more_is_not_blamed():
    def draw(rng):
        return rng.normal(size=(300, 10)) * np.where(np.arange(300) < 280, 1, 4)[:, None]

    assert share_below(0.001, draw) < 0.005


def test_rows_whose_matches_are_all_on_their_own_side_are_no_evidence():
    rows, kinds = np.random.default_rng(0).normal(size=(300, 10)), np.arange(300) >= 200
    rows = (rows + kinds[:, None] - kinds.mean()).astype(np.float32)
    splits, alike = Splits(np.arange(300), np.array([100])), (kinds[:, None] == kinds).astype(np.float32)
    assert MeanTest(splits, rows).checked(0) > 40
    assert MeanTest(splits.matched(alike / alike.sum(axis=1, keepdims=True)), rows).checked(0) < 1


def test_units_of_one_row_give_the_same_evidence_by_either_path():
    rows = np.random.default_rng(0).normal(size=(300, 10))
    rows[-100:] += 0.2
    one_pair = np.maximum(np.arange(300) - 1, 0)
    assert evidence(rows, one_pair) == pytest.approx(evidence(rows), rel=0.1, abs=0.1)


def test_evidence_is_strongest_in_the_window_that_changed():
    rows = np.random.default_rng(0).normal(size=(300, 10))
    rows[-20:] += 1
    short, long = evidence(rows)
    assert short > 40 > long


def test_constant_rows_and_a_lone_outlier_are_no_evidence():
    rows = np.zeros((300, 5))
    assert evidence(rows).max() == 0
    rows[-1] = 100
    assert evidence(rows).max() < 5


def test_a_lone_outlier_among_nearly_constant_rows_is_no_evidence():
    rows = np.random.default_rng(0).normal(size=(600, 1)) * 0.004
    rows[-1] = 3.5
    test = MeanTest(Splits(np.arange(600), np.array([4, 20])), (rows - rows.mean()).astype(np.float32))
    assert max(test.checked(0), test.checked(1)) < 5


def test_a_very_skewed_statistic_near_its_mean_is_little_evidence():
    assert gamma_tail(np.array([3.0, 3.0]), np.array([30.0, 100.0])).max() < 8
