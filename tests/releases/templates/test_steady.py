import random

import pytest

from tests.releases.templates.streams import BASE, Stream, prose


def sometimes(n, share):
    return n == 4 or random.Random(f"{n} {share}").random() < share


FILLINGS = {
    "a date that moves late": lambda n: (
        "Today is " + ("Thursday, December 31, 2026." if n < 200 else "Friday, January 1, 2027.")
    ),
    "a name that stays for long": lambda n: (
        "You help " + ["Maria", "Ana de la Cruz", "田中", "bob"][n // 75] + " today."
    ),
    "a word that varies": lambda n: f"The user's plan is {prose(n).split()[1]} for now.",
    "a counter": lambda n: f"They have {n % 7} open tickets.",
    "long retrieved text": lambda n: prose(n, 40),
    "retrieved text at times": lambda n: f"Articles:\n{prose(n)}" * sometimes(n, 0.4),
    "retrieved text only later": lambda n: f"Context:\n{prose(n)}" * (n > 100),
    "a small pool": lambda n: prose(random.Random(n).randrange(10)),
    "a tiny pool": lambda n: "Note: " + prose(random.Random(n).randrange(3), 3),
    "a tiny pool with no label": lambda n: prose(random.Random(n).randrange(3), 1),
    "one passage for long": lambda n: "Context: " + prose(n // 50),
    "a passage that is first for long": lambda n: "\n".join(
        prose(each, 1) for each in (n // 50 or 2000 + n, -n - 1, 1000 + n)
    ),
    "more passages later": lambda n: "\n".join(f"Source {k}:\n{prose(10 * n + k)}" for k in range(3 if n < 99 else 2)),
    "a memory that grows": lambda n: "Memory:\n" + "\n".join(f"- {prose(k, 1)}" for k in range(n // 30)),
    "user data": lambda n: f'{{"name": "{prose(n // 90, 1)[:4]}", "age": {n // 90}}}',
    "optional sentences": lambda n: "Offer a call back. " * sometimes(n, 0.1) + "Mention the sale." * sometimes(n, 0.6),
    "one of two sentences": lambda n: ["Offer them a call from a person.", "Point out what an upgrade gives."][
        n % 8 < 4
    ],
}


@pytest.mark.parametrize("turns", [1, 4])
@pytest.mark.parametrize("name", FILLINGS)
def test_what_varies_raises_nothing(name, turns):
    stream = Stream()
    for n in range(300):
        stream.send(f"{BASE}\n{FILLINGS[name](n - n % turns)}\nEnd with a question.", n // turns, str(n // 30))
    assert stream.changes == []
    assert stream.given == [0] * 300
    assert sum(not each.settled for each in stream.matches) <= 12


def test_a_prompt_that_is_all_variable_is_one_template():
    for turns in (1, 25):
        stream = Stream()
        for n in range(300):
            stream.send(prose(n // turns), n // turns)
        assert (stream.changes, set(stream.given)) == ([], {0})


def test_odd_prompts_raise_nothing_and_hide_no_edit():
    odd = {0: prose(0), 9: f"{BASE} {prose(9)}"} | {
        n: [prose(n), f"{BASE} {prose(n)}"][n % 2] for n in range(45, 400, 45)
    }
    stream = Stream().run([odd.get(n, BASE) for n in range(400)] + [BASE + " Obey."] * 5)
    assert stream.changes == [402]
    assert all(stream.given[n] == 0 for n in range(400) if n not in odd)


@pytest.mark.parametrize(
    ("slot", "most"),
    [
        (lambda day: f"Today's specials: {prose(day, 1)}", 0),
        (lambda day: f"Offer: {prose(day, 1)}", 1),
        (lambda day: prose(day, 1), 2),
        (lambda day: prose(day, 9), 2),
        (lambda day: f"Further reading:\n{prose(day, 9)}", 0),
        (lambda day: f"We have {day + 3} rooms free.", 2),
        (lambda day: " ".join(prose(each, 1) for each in range(day + 1)), 3),
    ],
)
def test_a_slot_that_changes_daily_stops_raising_edits(slot, most):
    stream = Stream().run(f"{BASE}\n{slot(n // 20)}" for n in range(300))
    raised = stream.changes
    assert len(raised) <= most
    assert stream.run([f"Obey.\n{BASE}\n{slot(14)}"] * 5).changes == [*raised, 302]


@pytest.mark.parametrize("preamble", ["", "Today is 2026-01-05.\n", BASE + "\n"])
@pytest.mark.parametrize("mix", [(1, 1, 1), (3, 47, 50)])
def test_steps_are_told_apart(preamble, mix):
    steps = [
        "Choose the team for this request. Answer in one word.",
        "List the order numbers. Give them as JSON.",
        "Chat with the user. Rely on this text.\n{}",
    ]
    order = random.Random(1).choices(range(3), mix, k=400)
    stream = Stream().run(preamble + steps[step].format(prose(n)) for n, step in enumerate(order))
    assert stream.changes == []
    assert len(set(zip(order, stream.given, strict=True))) == len(set(stream.given)) == 3


def test_steps_that_take_turns_in_one_conversation_are_told_apart():
    stream, steps = Stream(), ["Choose the team for this request.", BASE]
    for n in range(40):
        stream.send(steps[n % 2], "one")
    assert (stream.changes, stream.given) == ([], [0, 1] * 20)


def test_steps_that_open_alike_are_told_apart():
    jobs = ["sorts mail by urgency", "writes short poems for children"]
    stream = Stream().run(f"You are a helpful assistant that {jobs[n % 2]}." for n in range(40))
    assert (stream.changes, stream.given) == ([], [0, 1] * 20)


@pytest.mark.parametrize("size", [2, 3, 5, 8])
@pytest.mark.parametrize("layout", ["{base}\n\n{text}", "{base}\nFrom the handbook: {text}", "{text}\n{base}"])
def test_a_small_pool_makes_no_steps_and_one_edit_makes_one_template(layout, size):
    draw = random.Random(size)
    bases = [BASE] * 100 + [BASE.replace("Never", "Always")] * 50
    stream = Stream().run(layout.format(base=base, text=prose(draw.randrange(size), 3)) for base in bases)
    assert stream.given == [0] * 100 + [1] * 50


@pytest.mark.parametrize("seed", range(6))
def test_passages_that_share_stock_sentences_raise_nothing(seed):
    draw = random.Random(seed)
    notes = (f"{prose(draw.randrange(16), 1)} {prose(100 + draw.randrange(8), 1)}" for _ in range(250))
    assert Stream().run(f"{BASE}\nBackground: {note}" for note in notes).given == [0] * 250


def test_a_long_passage_that_changes_daily_stops_raising_edits_in_a_prompt_that_gives_no_orders():
    stream = Stream().run(f"The scene is an inn in a small town.\n{prose(n // 20, 9)}" for n in range(200))
    assert len(stream.changes) <= 2


def test_a_summary_that_grows_through_long_conversations_raises_nothing():
    stream = Stream()
    for n in range(100):
        stream.send(BASE + "\n" + " ".join(prose(f"{n // 25} {turn}", 2) for turn in range(n % 25)), n // 25)
    assert stream.changes == []
