import sys
from fractions import Fraction
from math import comb, factorial

import pytest

from keelwatch import conjecture
from keelwatch.errors import BadInputError, MissingExtraError


@pytest.mark.parametrize(
    ("written", "term"),
    [
        ("n^2 + 1", lambda n: n * n + 1),
        ("n/(n + 2)", lambda n: Fraction(n, n + 2)),
        ("2^n + 3^n", lambda n: 2**n + 3**n),
        ("-2^n", lambda n: -(2**n)),
        ("n^2*(-1)^n", lambda n: n * n * (-1) ** n),
        ("3*n! - n", lambda n: 3 * factorial(n) - n),
        ("(2*n)!/(n!)^2/(n + 1)", lambda n: comb(2 * n, n) // (n + 1)),
    ],
)
def test_a_closed_form_comes_back_with_its_certificate(written, term):
    found = conjecture([term(n) for n in range(10)])
    assert (found.verified, found.rule) == (True, f"a(n) = {written} from n = 0")
    assert found.predict(25) == [term(n) for n in range(25)]
    assert [claim["status"] for claim in found.certificate["claims"]] == ["VERIFIED"]


def test_an_unusual_form_is_evolved_and_a_seed_repeats_the_search():
    terms = [factorial(2 * n) - n for n in range(20)]
    first, again = (conjecture(terms[:12], seed=0, seconds=120) for _ in range(2))
    assert first.verified and first.predict(20) == terms
    assert first.rule == again.rule == "a(n) = (2*n)! - n from n = 0"


@pytest.mark.parametrize("terms", [[2, 3, 5, 7, 11, 13, 17, 19], [1, 2, 5, 10, 17, 26, 37, 51], [1, 2], [0]])
def test_nothing_is_stamped_without_an_exact_match_on_held_out_terms(terms):
    found = conjecture(terms, seconds=0.2)
    assert (found.verified, found.certificate) == (False, None)


@pytest.mark.parametrize("options", [{"seconds": 0}, {"seconds": float("nan")}, {"seconds": 1e9}, {"seed": -1}])
def test_a_search_without_bounds_is_refused(options):
    with pytest.raises(BadInputError, match="the search needs"):
        conjecture([1, 2, 3], **options)


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gplearn", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[conjecture\]"'):
        conjecture([1, 2, 5, 10, 17])
