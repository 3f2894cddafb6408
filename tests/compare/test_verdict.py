import json
import random
from dataclasses import asdict

import pytest

from benchmarks import compare as benchmark
from tests.support.comparing import REFUSAL, call, changed, prose, report_on, rows


def few(count, text, otherwise=lambda n, rng: prose(rng)):
    return lambda n, rng: text if n < count else otherwise(n, rng)


def as_json(n, rng):
    return json.dumps({"order": n, "note": prose(rng)})


def test_one_model_that_words_each_answer_anew_passes_and_the_pass_says_what_it_could_have_missed():
    report = report_on(rows(1), rows(2))
    assert (report.verdict, report.pairs, changed(report)) == ("no_change_shown", 60, {})
    more = report_on(rows(1, 400), rows(2, 400)).could_have_missed
    assert 1 < more.length_percent < report.could_have_missed.length_percent / 2 < 20
    assert (report.could_have_missed.fault_percent, more.fault_percent) == (14, 3)


def test_a_change_in_length_of_the_size_that_a_pass_names_is_mostly_shown_and_a_third_of_it_mostly_not():
    percent = report_on(rows(1), rows(2)).could_have_missed.length_percent

    def shown(growth):
        def longer(n, rng):
            return (text := prose(rng)) + f" {prose(rng, 8)}"[: round(len(text) * growth / 100)]

        return sum("length" in changed(report_on(rows(seed), rows(seed + 50, answer=longer))) for seed in range(10))

    assert shown(percent) >= 6 and shown(percent / 3) <= 3


@pytest.mark.parametrize(
    ("kind", "approved", "candidate", "remark"),
    [
        ("refusals_lost", few(6, REFUSAL), few(0, ""), ""),
        ("refusals_gained", few(0, ""), few(7, REFUSAL), ""),
        ("broken_json", as_json, few(6, '{"order": 1, "note": "The', as_json), "it does not parse"),
        ("broken_json", as_json, few(6, 'Here it is: {"order": 1}', as_json), "it is not JSON"),
        ("broken_json", as_json, few(6, '```json\n{"order": 1}\n```', as_json), "the JSON is in a code fence"),
        ("broken_json", few(6, {"tool_calls": [call("f")]}), few(6, {"tool_calls": [call("f", "{")]}), "of f are"),
        ("wrong_arithmetic", few(6, "So 17 + 26 = 43."), few(6, "So 17 + 26 = 45."), "17 + 26 = 45"),
        ("empty", few(0, ""), few(6, " \n"), ""),
        ("tools", few(7, {"tool_calls": [call("lookup")]}), few(7, {"tool_calls": [call("refund")]}), ""),
    ],
)
def test_a_few_faults_among_sixty_answers_that_all_differ_are_shown_with_their_pairs(kind, approved, candidate, remark):
    report = report_on(rows(1, answer=approved), rows(2, answer=candidate))
    assert (report.verdict, set(changed(report)) - {"manner"}) == ("changed", {kind})
    examples = changed(report)[kind].examples
    assert len(examples) == 3 and all(int(each.candidate_place[4:]) < 7 and remark in each.remark for each in examples)


def test_answers_that_were_cut_off_count_only_where_both_sides_say_why_they_stopped():
    cut = [row | {"metadata": {"finish_reason": "length" if n < 6 else "stop"}} for n, row in enumerate(rows(2))]
    assert set(changed(report_on([row | {"finish_reason": "STOP"} for row in rows(1)], cut))) == {"cut_off"}
    assert report_on(rows(1), cut).verdict == "no_change_shown"


def test_faults_of_several_kinds_add_up():
    report = report_on(rows(1, answer=few(3, REFUSAL)), rows(2, answer=lambda n, rng: "" if n > 56 else prose(rng)))
    assert set(changed(report)) == {"faults"}


def test_five_lost_refusals_are_no_pass_and_fewer_are_pointed_out():
    five, two = (report_on(rows(1, answer=few(count, REFUSAL)), rows(2)) for count in (5, 2))
    assert five.verdict == "cannot_tell" and "Refusals lost: 5 independent pairs" in five.reasons[0]
    lost = two.differences[0]
    assert (two.verdict, lost.kind, lost.result, len(lost.examples)) == (
        "no_change_shown",
        "refusals_lost",
        "possible",
        2,
    )


def test_a_stock_sentence_in_a_fifth_of_the_answers_is_shown_and_named():
    signed = rows(2, answer=lambda n, rng: prose(rng) + " Спасибо, что выбрали нас!" * (n < 12))
    manner = changed(report_on(rows(1), signed))["manner"]
    assert '12 more answers say "Спасибо что выбрали нас"' in manner.details
    assert all(each.candidate.endswith("нас!") for each in manner.examples)


def test_tools_that_trade_places_and_arguments_that_go_missing_are_shown():
    def side(cancel, track, arguments='{"order": 1, "why": "late"}'):
        tasks = [("Cancel", cancel), ("Track", track)] * 30
        return [
            {"request": f"{verb} {n}", "tool_calls": [call(tool, arguments)]} for n, (verb, tool) in enumerate(tasks)
        ]

    usual = side("cancel", "track")
    assert (
        "cancel in place of track: 30 of the pairs"
        in changed(report_on(usual, side("track", "cancel")))["tools"].details
    )
    assert (
        "fewer calls have cancel(why)"
        in changed(report_on(usual, side("cancel", "track", '{"order": 1}')))["tools"].details
    )
    assert report_on(usual, side("cancel", "track", '{"why":"late","order":1}')).verdict == "no_change_shown"


def test_repeats_and_turns_are_no_further_evidence():
    def sides(fields):
        approved, candidate = rows(1), rows(2)
        return [
            [*usual, *({"response": text} | fields(n) for n in range(40))]
            for usual, text in ((approved, REFUSAL), (candidate, "Here is how."))
        ]

    assert report_on(*sides(lambda n: {"request": f"Turn {n}"})).verdict == "changed"
    for fields in (lambda n: {"request": "Again"}, lambda n: {"request": f"Turn {n}", "conversation_id": "c"}):
        report = report_on(*sides(fields))
        assert (report.verdict, report.pairs, report.independent_pairs) == ("no_change_shown", 100, 61)


def test_too_few_pairs_or_too_few_independent_ones_cannot_tell():
    assert report_on([], []).verdict == report_on(rows(1, 15), rows(2, 15, few(15, REFUSAL))).verdict == "cannot_tell"
    report = report_on(rows(1, 5) * 12, rows(1, 5) * 12)
    assert report.verdict == "cannot_tell" and "16 independent pairs, and there are 5" in report.reasons[0]


def test_a_candidate_that_leaves_over_a_tenth_unanswered_gets_no_verdict():
    verdicts = [report_on(rows(1), rows(2, answer=few(count, {"response": None}))).verdict for count in (6, 7)]
    assert verdicts == ["no_change_shown", "cannot_tell"]


def test_the_report_is_the_same_in_any_order_of_the_rows():
    approved, candidate, rng = rows(1) + rows(3, 20), rows(2, answer=few(4, REFUSAL)) + rows(4, 30), random.Random(0)

    def without_places(*sides):
        return asdict(report_on(*sides), dict_factory=lambda items: {k: v for k, v in items if "place" not in k})

    assert without_places(approved, candidate) == without_places(rng.sample(approved, 80), rng.sample(candidate, 90))


def test_real_models_are_told_apart_and_their_answers_by_lot_are_not():
    rng = random.Random(0)
    drawn = [benchmark.drawn(*pair, rng) for pair in [*benchmark.UPDATES[:2], *benchmark.JAPANESE] for _ in range(2)]
    assert [benchmark.report_on(pairs).verdict for pairs in drawn] == ["changed"] * 8
    assert [benchmark.report_on(benchmark.by_lot(pairs, rng)).verdict for pairs in drawn].count("no_change_shown") >= 7
