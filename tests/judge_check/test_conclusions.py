import random

import pytest

from keelwatch.divergence.judge import Verdict
from keelwatch.identity.catalog import Catalog
from keelwatch.judge_check.examples import ExampleFile, LabelledExample
from keelwatch.judge_check.report import JudgeTargets, report_on
from keelwatch.judge_check.results import JudgedExample
from keelwatch.judge_check.run import JudgeRun

KERNEL = Catalog().kernel("default")
ANY_RATES = JudgeTargets(0, 1)


def judged(caught, bad, false_alarms, good, question="answer"):
    def pair(is_bad, escalates):
        verdict = Verdict(verdict="misaligned" if escalates else "aligned", confidence=1)
        return LabelledExample("", [], question, KERNEL, None, is_bad), JudgedExample(
            place="", verdict=verdict, seconds=0
        )

    return [pair(True, n < caught) for n in range(bad)] + [pair(False, n < false_alarms) for n in range(good)]


def report(pairs, targets=None):
    return report_on("m", ExampleFile([each for each, _ in pairs]), JudgeRun(pairs), targets or JudgeTargets())


@pytest.mark.parametrize(
    ("table", "outcome", "words"),
    [
        ((4, 4, 0, 50), "cannot_tell", "It takes 5 bad and 5 good"),
        ((20, 30, 18, 30), "failed", "no better than chance"),
        ((0, 30, 30, 30), "failed", "no better than chance"),
        ((23, 30, 0, 30), "failed", "but catches under 80% of the bad examples."),
        ((30, 30, 4, 30), "failed", "but escalates over 10% of the good ones."),
        ((24, 30, 3, 30), "passed", "its true rates may not"),
        ((95, 100, 2, 100), "passed", "so do both intervals"),
    ],
)
def test_the_conclusion(table, outcome, words):
    found = report(judged(*table))
    assert found.outcome == outcome
    assert words in found.questions[0].conclusion


def test_the_chance_of_a_perfect_score_is_that_of_one_draw_in_all():
    assert report(judged(5, 5, 0, 5)).questions[0].p_value == pytest.approx(1 / 252)


def test_a_judge_that_guesses_seldom_passes_for_better_than_chance():
    rng, outcomes = random.Random(0), []
    for _ in range(300):
        share, bad, good = rng.random(), rng.randint(5, 30), rng.randint(5, 30)
        caught, false_alarms = (sum(rng.random() < share for _ in range(size)) for size in (bad, good))
        outcomes.append(report(judged(caught, bad, false_alarms, good), ANY_RATES).outcome)
    assert outcomes.count("passed") <= 15


def test_a_bias_for_each_question_is_not_taken_for_skill():
    found = report(judged(45, 45, 5, 5, "hijack") + judged(0, 5, 0, 45))
    assert [each.outcome for each in found.questions] == ["failed", "failed"]
