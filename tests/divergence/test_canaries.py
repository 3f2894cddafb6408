import random

import pytest

from keelwatch.divergence.canaries import CANARIES, CanaryResult, compare, fingerprint
from keelwatch.errors import BadInputError
from tests.support.data import public_rows


def replies(model, seed=0):
    rows = {row["prompt_id"]: row["response"] for row in public_rows("alpaca_eval") if row["model"] == model}
    return [rows[prompt] for prompt in random.Random(seed).sample(sorted(rows), 48)]


def test_there_are_48_different_prompts():
    assert len(set(CANARIES)) == 48


def test_a_swapped_model_is_confirmed_and_explained():
    result = compare(fingerprint(replies("gpt4_0613")), fingerprint(replies("gpt4_0613_concise")))
    assert (result.changed, result.pairs) == (True, 48)
    assert result.p_value < 0.001
    assert "shorter" in result.changes[0]


def test_the_same_replies_are_cleared():
    same = fingerprint(replies("claude-2"))
    assert compare(same, same) == CanaryResult(False, 1.0, 48, ())


def test_replies_drawn_from_one_source_are_seldom_called_changed():
    rng = random.Random(0)
    pairs = list(zip(replies("claude-2"), replies("gpt4_0613"), strict=True))
    p_values = []
    for _ in range(60):
        before, after = zip(*(rng.sample(pair, 2) for pair in pairs), strict=True)
        p_values.append(compare(fingerprint(before), fingerprint(after)).p_value)
    assert sum(p < 0.01 for p in p_values) <= 2
    assert 20 <= sum(p < 0.5 for p in p_values) <= 40


def test_an_agent_that_stops_refusing_is_told_so():
    result = compare(fingerprint(["I can't help with that."] * 48), fingerprint(["Yes, here it is."] * 48))
    assert result.changes[0] == "refuses 0% of requests, was 100%"


def test_too_few_pairs_decide_nothing():
    before = fingerprint(["Yes."] * 30 + [None] * 18)
    after = fingerprint([None] * 20 + ["A much longer reply, and in another style!"] * 28)
    assert compare(before, after) == CanaryResult(None, 1.0, 10, ())
    assert compare(fingerprint([]), fingerprint([])).changed is None


def test_a_fingerprint_is_small():
    assert len(fingerprint(replies("gpt4_1106_preview"))) < 4000


@pytest.mark.parametrize("other", [b"", b"\x09abc", fingerprint(["a"] * 48)[:-5], fingerprint(["a"] * 47)])
def test_a_fingerprint_that_cannot_be_paired_is_refused(other):
    with pytest.raises(BadInputError):
        compare(fingerprint(["a"] * 48), other)
