"""H1 and H2, and how hardenings compose."""

import random

import pytest

from keelwatch.faults import Consistency, Plausibility, SecondSource, ToolCall


def returned(result, **arguments):
    return ToolCall("tool", arguments, result)


def legs(*stops):
    return [{"leaves": a, "reaches": b} for a, b in (stop.split("-") for stop in stops)]


LINES = [{"units": 2, "each": 10.25}, {"units": 1, "each": 79.5}]


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"lines": LINES, "total": 103.0}, "total is not the sum of its rows"),
        ({"startDay": "2024-05-03", "endDay": "2024-05-02"}, "startDay is beyond endDay"),
        ([{"temp_min": 4.2, "temp_max": 4.1}], "[0].temp_min is beyond [0].temp_max"),
        ({"A-100": {"ref": "A-100"}, "A-200": {"ref": "A-300"}}, "*.ref is not the key that it is filed under"),
        (legs("Rome-Oslo", "Oslo-Riga", "Bern-Kiel", "Kiel-Pisa"), "[2].leaves does not continue from the row before"),
    ],
)
def test_h2_finds_a_result_that_contradicts_itself(result, reason):
    assert Plausibility().check(returned(result)) == ("H2", True, reason)


@pytest.mark.parametrize(
    "result",
    [
        {"lines": LINES, "total": 100.0},
        {"lines": LINES, "tax": 5.0, "discount": 2.0, "total": 103.0},
        {"lines": LINES, "total": 5_000},
        {"shares": [{"part": 33.3}] * 3, "total": 100.0},
        {"hits": [{"score": 9.5}, {"score": 9.9}], "total": 20},
        {"start_balance": 90, "end_balance": 80},
        legs("Rome-Oslo", "Oslo-Riga", "Riga-Oslo", "Oslo-Rome"),
        legs("Rome-Oslo", "Rome-Riga", "Rome-Kiel", "Rome-Pisa"),
    ],
)
def test_h2_passes_what_has_an_explanation(result):
    assert not Plausibility().check(returned(result)).detected


def test_h2_takes_the_users_ranges_and_rules():
    h2 = Plausibility(ranges={"margin": (0, 1)}, rules=[lambda result: "in debt" if result["cash"] < 0 else None])
    assert (
        h2.check(returned({"rows": [{"margin": 1.2}], "cash": 1})).reason
        == "rows[0].margin is outside its range, 0 to 1"
    )
    assert h2.check(returned({"margin": float("nan"), "cash": 1})).detected
    assert h2.check(returned('{"margin": 0.4, "cash": -1}')).reason == "in debt"
    assert not h2.check(returned({"margin": 0.4, "cash": 1})).detected


def test_h2_tells_invented_amounts_by_benfords_law():
    rng, h2 = random.Random(0), Plausibility(benford=["paid"])
    assert not h2.check(returned({"paid": [10 ** rng.uniform(1, 5) for _ in range(200)]})).detected
    assert h2.check(returned({"paid": [rng.uniform(100, 999) for _ in range(200)]})).detected
    assert not h2.check(returned({"paid": [900, 950]})).detected


QUOTES = [
    {"ticker": "AAPL", "last": 200.0, "day": "2024-05-03"},
    {"ticker": "MSFT", "last": 400.0, "day": "2024-05-03"},
]


@pytest.mark.parametrize(
    ("second", "detected"),
    [
        (QUOTES[::-1], False),
        ([{"ticker": "MSFT", "last": "400.10"}, {"ticker": "AAPL", "last": 200}], False),
        ([row | {"day": "3 May 2024"} for row in QUOTES], False),
        (None, False),
        ([QUOTES[0], QUOTES[1] | {"last": 404.0}], True),
        ([QUOTES[0] | {"last": 400.0}, QUOTES[1] | {"last": 200.0}], True),
        ([QUOTES[0], QUOTES[1] | {"day": "2024-05-02"}], True),
        (QUOTES[:1], True),
        ({"error": "down"}, True),
    ],
)
def test_h1_compares_the_fields_that_both_sources_have(second, detected):
    assert SecondSource(lambda _: second).check(returned(QUOTES)).detected is detected


def test_h1_skips_ignored_fields_and_never_shows_the_source_the_result():
    h1 = SecondSource(lambda call: call.result or {"last": 1.5, "served_by": "b"}, ignore=["served_by"])
    assert not h1.check(returned({"last": 1.5, "served_by": "a"})).detected
    assert h1.check(returned({"last": 1.6, "served_by": "a"})).detected


def test_hardenings_compose_into_one_gate_that_names_the_part_that_fired():
    gate = Plausibility(ranges={"last": (0, 500)}) | Consistency()
    assert gate(returned(QUOTES[0], ticker="AAPL"), "post") == ("H2+H3", True, "")
    assert gate(returned(QUOTES[0], ticker="MSFT"), "post")[:2] == ("H3", False)
    assert gate(returned({"last": 501}), "post")[:2] == ("H2", False)
