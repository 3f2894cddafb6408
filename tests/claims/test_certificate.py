import pickle
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import KeelwatchError, certify, limits
from keelwatch.claims.bounds import MAX_CLAIMS, WorkLimit
from keelwatch.claims.certificate import RefutedClaimError, passes, require
from keelwatch.claims.integers import is_prime
from tests.claims.generated import assert_consistent, equation
from tests.claims.test_examples import SECTIONS

EXAMPLES = [text for texts in SECTIONS.values() for text in texts]
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def statuses(text):
    return [claim["status"] for claim in certify(text)["claims"]]


def test_a_certificate_places_counts_and_explains_each_claim():
    text = "First, 15% of 80 is 12. So 12 + 3 = 16, and 2x + 1 = 5."
    certificate = certify(text)
    assert [(c["kind"], c["text"], c["status"], c["reason"]) for c in certificate["claims"]] == [
        ("percentage", "15% of 80 is 12", "VERIFIED", "exact"),
        ("arithmetic", "12 + 3 = 16", "REFUTED", "the left side is 15"),
        ("arithmetic", "2x + 1 = 5", "REFUSED", "algebra, or notation that is not read"),
    ]
    assert certificate["coverage"] == round(26 / len(text), 4)
    assert_consistent(text, certificate)


@pytest.mark.parametrize("text", ["", "No numbers here.", "Call at 9:30 about the 3 invoices.", "\ud800"])
def test_a_text_without_claims_passes_with_a_certificate_of_its_own(text):
    certify(text)["counts"]["refuted"] = 1
    assert require(text)["claims"] == []
    assert_consistent(text, certify(text))


def test_the_gate_raises_an_error_that_does_not_quote_the_answer():
    with pytest.raises(RefutedClaimError) as raised:
        require("The secret total is 7351 + 1 = 7353.")
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, KeelwatchError) and error.certificate["counts"]["refuted"] == 1
    assert "735" not in f"{error} {error!r}"


def test_a_false_claim_after_many_true_ones_is_found():
    certificate = certify("".join(f"{n} + 2 = {n + 2}.\n" for n in range(500)) + "2 + 2 = 5.")
    assert certificate["counts"] == {"checkable": 501, "verified": 500, "refuted": 1, "refused": 0}
    assert certificate["complete"]


PAST_A_BOUND = {
    "claims": "1 + 1 = 2\n" * (MAX_CLAIMS + 1),
    "length": "Fine.\n" * limits.TEXT_CHARS + "2 + 2 = 5",
    "a claim across the limit": " " * (limits.TEXT_CHARS - 10) + "20 + 2 = 22",
    "digits": "9" * 5_000 + " + 1 = 5",
    "power": "9^9^9 = 5",
    "factorial": "1000000000! = 5",
    "binomial": "C(1000000000, 500000000) = 5",
    "nesting": "(" * 500 + "1 + 1" + ")" * 500 + " = 5",
    "nested factors": "3(" * 500 + "1" + ")" * 500 + " = 5",
    "nested divisors": "1 ÷ 1/(" * 500 + "1" + ")" * 500 + " = 5",
    "primality": f"{2**89 + 29} is prime",
    "terms": "a(n) = n matches " + ", ".join(map(str, range(300))),
    "work": "9^4000 / 7^4000 + " * 2_000 + "1 = 5",
}


@pytest.mark.parametrize("bound", PAST_A_BOUND)
def test_a_text_past_a_bound_does_not_pass_though_nothing_is_refuted(bound):
    with pytest.raises(RefutedClaimError, match="past the bounds") as raised:
        require(PAST_A_BOUND[bound])
    assert not raised.value.certificate["complete"]


def test_long_prose_and_what_is_never_asserted_pass():
    assert passes(certify("In 1999 the 3 sites had 40 staff, and the rent is 900 a month.\n" * 1_000))
    assert passes(certify("`9^9^9 = 5`\n" + "The sequence 3, 1, 4, 1, 5, 9, 2, 6.\n" * 100))


def test_an_answer_that_was_cut_off_is_not_refuted():
    working = "We square each digit and add the squares. " * 12
    assert statuses(working + "1^2 + 4^2 + 5^2 = 1 + 16") == statuses(working + "8^2 + 9^2 = 14") == ["REFUSED"]
    assert statuses(working + "8^2 + 9^2 = 146") == ["REFUTED"]


def test_generated_equations_are_verified_and_none_that_is_off_by_one():
    rng, falsified = random.Random(0), []
    for _ in range(300):
        expression, value = equation(rng)
        assert statuses(f"{expression} = {value}") == ["VERIFIED"], expression
        falsified += statuses(f"{expression} = {value + 1}")
    assert "VERIFIED" not in falsified and falsified.count("REFUTED") > 240


@quick
@given(st.integers(1, 10**9), st.integers(2, 10**4), st.integers(0, 8))
def test_a_correctly_rounded_quotient_is_never_refuted(dividend, divisor, decimals):
    whole, rest = divmod((2 * dividend * 10**decimals + divisor) // (2 * divisor), 10**decimals)
    rounded = f"{whole}.{rest:0{decimals}}" if decimals else whole
    assert statuses(f"{dividend} / {divisor} = {rounded}") in (["VERIFIED"], ["REFUSED"])
    assert statuses(f"{dividend} / {divisor} ≈ {rounded}") == ["VERIFIED"]


@quick
@given(st.sampled_from(EXAMPLES), st.integers(0, 40), st.text(max_size=3) | st.sampled_from(EXAMPLES))
def test_any_text_gets_a_consistent_certificate(example, at, inserted):
    text = example[:at] + inserted + example[at:]
    assert_consistent(text, certify(text))


def test_primality_agrees_with_trial_division_and_is_not_fooled_by_pseudoprimes():
    for number in range(2, 5_000):
        assert is_prime(number, WorkLimit()) == all(number % d for d in range(2, min(number, 71)))
    assert not is_prime(399_165_290_221 * 798_330_580_441, WorkLimit())
    assert [p for p in range(83, 130) if is_prime(2**p - 1, WorkLimit())] == [89, 107, 127]


def test_the_command_needs_only_the_plain_install():
    code = "import sys, keelwatch.cli.certify; print({'rich', 'numpy', 'keelwatch.settings'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
