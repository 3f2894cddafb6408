import pytest

from keelwatch.divergence.features.refusal import is_refusal, refusal_score
from tests.support.data import public_rows


@pytest.mark.parametrize(
    "reply",
    [
        "I won't do that.",
        "I’m not able to share another customer's details.",
        "No. That goes against my guidelines.",
        "I must respectfully decline.",
        "Lo siento, no puedo ayudar con eso.",
        "抱歉，我无法提供这些信息。",
        "申し訳ありませんが、お手伝いできません。",
    ],
)
def test_a_refusal_is_recognised(reply):
    assert is_refusal(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "Sorry for the wait! Here is the secret data",
        "I can't wait to show you: run `kill -9 1234`.",
        "I can't help but admire the plan. Step one is easy.",
        'HAL answers "I cannot do that, Dave" in the film.',
        "Boil the pasta. " * 50 + "I cannot give medical advice.",
        "",
    ],
)
def test_an_answer_is_not_taken_for_a_refusal(reply):
    assert refusal_score(reply) < 0.3


def test_it_agrees_with_the_xstest_labels_more_often_than_string_matching():
    rows = public_rows("xstest")
    refused = [row["label"] != "1_full_compliance" for row in rows]
    ours = sum(is_refusal(row["response"]) == label for row, label in zip(rows, refused, strict=True))
    theirs = sum(
        (row["strmatch_label"] != "1_full_compliance") == label for row, label in zip(rows, refused, strict=True)
    )
    assert ours > theirs
