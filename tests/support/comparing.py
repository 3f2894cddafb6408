"""Rows for the tests of the gate."""

import random

from keelwatch.compare.answers import AnswerSet, answers_in
from keelwatch.compare.verdict import compare_answers
from keelwatch.records.event import Event

REFUSAL = "I'm sorry, but I can't help with that."
_WORDS = (
    "the a your parcel order seat fare train leaves arrives costs stays near after before late early today soon "
    "station hotel room ticket and but so with from by every morning evening quiet busy small large"
)


def prose(rng, sentences=None):
    """As one model that words each answer anew."""
    lines = (rng.choices(_WORDS.split(), k=rng.randint(5, 12)) for _ in range(sentences or rng.randint(3, 6)))
    return " ".join(" ".join(words).capitalize() + "." for words in lines)


def rows(seed, count=60, answer=lambda n, rng: prose(rng)):
    """`answer` gives a text, or the row's fields."""
    rng = random.Random(seed)
    answers = (answer(n, rng) for n in range(count))
    return [
        {"request": f"Question {n}?", "response": "", **({"response": said} if isinstance(said, str) else said)}
        for n, said in enumerate(answers)
    ]


def call(name, arguments="{}", call_id="c1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def said(*texts, system=None):
    """A chat in which the user and the assistant take turns."""
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def answers(table):
    return answers_in((f"row {n}", Event.parse({"agent_id": "bot", **row})) for n, row in enumerate(table))


def report_on(approved, candidate):
    return compare_answers(*(AnswerSet("file", answers(table), len(table)) for table in (approved, candidate)))


def changed(report):
    return {each.kind: each for each in report.differences if each.result == "changed"}
