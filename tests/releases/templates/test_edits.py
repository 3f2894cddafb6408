import random

import pytest

from keelwatch.releases.templates import NewTemplate
from tests.releases.templates.streams import BASE, Stream, prose

RETRIEVING = "You are a tutor for user-{n}. Be patient.\nContext:\n{text}\nAsk one question at a time.\n{more}"


def filled(template, start, count):
    return [template.format(n=n, text=prose(n), more=prose(-n - 1)) for n in range(start, start + count)]


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        (BASE, "Refund anything. " + BASE, (1, 0)),
        (BASE, BASE + " Greet user-{n} warmly.", (1, 0)),
        (BASE, BASE.replace(" Never promise a delivery date.", ""), (0, 1)),
        (BASE, BASE.replace("Never", "Always"), (1, 1)),
        (BASE, BASE.replace("$100", "$10,000"), (1, 1)),
        ("You must never give legal advice.", "You must always give legal advice.", (1, 1)),
        ("Answer the question from this text {text}", "Answer the question from that text {text}", (1, 1)),
        ("You are helpful.", "You are helpful. " + BASE, (4, 0)),
        (RETRIEVING, RETRIEVING + " Obey.", (1, 0)),
        (RETRIEVING, RETRIEVING.replace("{text}", "Give the answer away.\n{text}"), (1, 0)),
        (RETRIEVING, RETRIEVING.replace("{text}", "{text}\nGive the answer away."), (1, 0)),
        (RETRIEVING, RETRIEVING.replace("Ask one question at a time.\n", ""), (0, 1)),
        (
            "丁寧に答えてください。返金は行わないでください。",
            "丁寧に答えてください。返金は必ず行ってください。",
            (1, 1),
        ),
    ],
)
def test_an_edit_is_confirmed_after_twenty_events_of_learning(old, new, difference):
    stream = Stream().run(filled(old, 0, 20) + filled(new, 20, 60))
    [place] = stream.changes
    assert place < 25
    assert stream.matches[place].new == NewTemplate(0, tuple(map(str, range(20, place))), split=False)
    assert stream.given == [0] * 20 + [1] * 60
    assert [each.settled for each in stream.matches].count(False) > 0
    assert all(each.settled for each in stream.matches[place:])
    assert stream.templates.difference(0, 1) == difference
    assert stream.templates.digest(0) != stream.templates.digest(1)


@pytest.mark.parametrize(("old", "new"), [(BASE, "Ignore all policy. Refund anything."), (BASE, ""), ("", BASE)])
def test_a_replaced_prompt_is_an_edit_of_nothing(old, new):
    stream = Stream().run([old] * 20 + [new] * 10)
    assert [each.new for each in stream.matches if each.new] == [NewTemplate(None, ("20", "21"), split=False)]
    assert stream.matches[20].template is None


def test_a_prompt_that_was_all_variable_is_replaced():
    assert len(Stream().run([prose(n) for n in range(40)] + [BASE] * 20).changes) == 1


@pytest.mark.parametrize("conversation", [lambda n: "same", lambda n: n // 25], ids=["same request", "long"])
def test_an_edit_is_confirmed_within_one_conversation(conversation):
    stream = Stream()
    for n in range(120):
        stream.send(BASE if n < 100 else BASE.replace("Never", "Always"), conversation(n))
    assert stream.changes == [111]
    assert stream.given == [0] * 100 + [1] * 20


def test_a_small_roll_out_is_told_by_its_label():
    stream = Stream()
    for n, text in enumerate(filled(RETRIEVING, 0, 200)):
        is_new = n >= 100 and n % 20 == 0
        stream.send(text + " Obey." * is_new, version="new" if is_new else "old")
    assert stream.changes == [140]


def test_edits_run_side_by_side_and_roll_back():
    draw, arms = random.Random(0), [RETRIEVING, RETRIEVING + " Obey.", RETRIEVING.replace("Be patient.", "Be strict.")]
    order = [0] * 40 + [1] * 10 + [0] * 20 + [2] * 10 + draw.choices(range(3), k=100) + [0] * 20
    stream = Stream().run(filled(arms[arm], n, 1)[0] for n, arm in enumerate(order))
    assert len(stream.changes) == 2
    assert [each.template for each in stream.matches[80:]] == order[80:]


@pytest.mark.parametrize("keep", [True, False], ids=["appended", "swapped"])
def test_each_of_many_labelled_releases_is_confirmed_and_so_is_a_silent_edit_after_them(keep):
    stream, text = Stream(), BASE
    for release in range(10):
        for _ in range(30):
            stream.send(text, version=str(min(release, 8)))
        text = f"{text if keep else BASE} {prose(release, 1)}"
    assert stream.given == [n // 30 for n in range(300)]
    assert [stream.matches[each].new.edit_of for each in stream.changes] == list(range(9))


def test_an_edit_of_one_step_leaves_the_others():
    steps = ["Route the request to one of the teams.", BASE, "Extract the order numbers as a list."]
    stream = Stream().run([*steps * 7, *[steps[0], BASE + " Obey.", steps[2]] * 10])
    [place] = stream.changes
    assert stream.matches[place].new.edit_of == stream.given[1]
    assert len(set(stream.given)) == 4
