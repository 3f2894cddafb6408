import random

import pytest

from keelwatch.releases.templates import MAX_TEMPLATES, Templates, read_prompt
from tests.releases.templates.streams import BASE, KEY, Stream, prose


def unruly(seed, events):
    """Prompts, conversations and labels from a few steps, each of which is edited at random as it runs."""
    draw = random.Random(seed)
    slots = [
        "{text}",
        "Context:",
        "Limit: {slow}.",
        "Source:\n{text}\nSource:",
        "Memory:\n- {text}",
        "Ask {word} to help you.",
        "{sticky}",
    ]

    def line():
        return draw.choice([prose(draw.randrange(30), 1), draw.choice(slots)])

    steps, turns = (
        [[line() for _ in range(draw.randrange(6))] for _ in range(draw.randint(1, 3))],
        draw.choice([1, 3, 30]),
    )
    for n in range(events):
        lines = draw.choice(steps)
        if draw.random() < 0.05:
            place = draw.randint(0, len(lines))
            lines[place : place + draw.randrange(3)] = [line() for _ in range(draw.randrange(3))]
        conversation = n // turns + draw.randrange(2)
        text = prose(f"{seed} {conversation}")
        values = {"text": text, "word": text.split()[1], "slow": n // 40, "sticky": prose(f"sticky {n // 25}")}
        yield "\n".join(lines).format(**values), str(conversation), draw.choice([None, str(n // 30)])


@pytest.mark.parametrize("seed", range(12))
def test_dumping_and_loading_changes_nothing_and_every_answer_is_consistent(seed):
    kept, loaded, draw, told, revisions = Templates(), Templates(), random.Random(seed), {0}, {}
    for n, (text, conversation, version) in enumerate(unruly(seed, 200)):
        prompt = read_prompt(text, KEY)
        match, again = (
            each.take(prompt, event_id=str(n), conversation=conversation, version=version) for each in (kept, loaded)
        )
        assert match == again
        if match.new:
            ids = list(map(int, match.new.event_ids))
            assert match.template not in told and ids == sorted(set(ids)) and all(each < n for each in ids)
            told.add(match.template)
            if match.new.edit_of is not None:
                assert kept.difference(match.new.edit_of, match.template) != (0, 0)
        if match.template is not None:
            assert match.template in told
            assert kept.revision(match.template) >= revisions.get(match.template, 0)
            revisions[match.template] = kept.revision(match.template)
            assert (kept.text(match.template, prompt) is None) == (revisions[match.template] == 0)
        if draw.random() < 0.03:
            erased, dropped = [str(draw.randint(0, n)) for _ in range(5)], draw.randrange(20)
            for each in (kept, loaded):
                each.forget(erased)
                each.drop(dropped)
        if draw.random() < 0.3:
            loaded = Templates.model_validate_json(loaded.model_dump_json())
    assert kept == loaded


def test_the_state_stays_small_and_holds_no_text():
    stream, sizes = Stream(), []
    for n in range(1000):
        stream.send(f"{BASE}\nYou help Maria.\nContext: {prose(n // 3)}", f"customer {n // 3}", f"build {n // 30}")
        if n % 100 == 99:
            sizes.append(len(stream.templates.model_dump_json()))
    assert max(sizes) < 8000
    assert not any(each in stream.templates.model_dump_json() for each in ("support", "Maria", "customer", "build"))


def test_past_the_bound_a_prompt_has_no_template_until_one_is_dropped():
    stream = Stream().run([BASE] * 20)
    stream.run(prose(n, 1) for n in range(MAX_TEMPLATES - 1) for _ in range(4))
    assert len(set(stream.given)) == MAX_TEMPLATES
    assert stream.run(["One more prompt than there is room for."] * 6).given[-6:] == [None] * 6
    stream.templates.drop(5)
    assert stream.send("One more prompt than there is room for.").template == MAX_TEMPLATES


def test_forgotten_events_are_no_evidence_and_are_named_nowhere():
    stream = Stream().run([BASE] * 30 + [BASE + " Obey."] * 2)
    stream.templates.forget(["30", "31"])
    assert '"30"' not in stream.templates.model_dump_json()
    [place] = stream.run([BASE + " Obey."] * 6).changes
    assert stream.matches[place].new.event_ids[0] == "32"


def test_the_text_has_the_fixed_parts_as_written_and_blanks_for_the_rest():
    def prompt(n):
        name, optional = ["Maria", "John Smith"][n % 2], "Offer a call back.\n" * (n % 3 == 0)
        return (
            f"# Acme Support\n\nToday is 5 May 2026. You help {name}, who has {n} orders.\n"
            f"Their plan is {prose(n).split()[1]} for now.\n"
            f"{optional}- Refund up to $100.\n---\nNotes: {prose(n)}\nBe brief."
        )

    stream = Stream().run(map(prompt, range(5)))
    assert (stream.templates.revision(0), stream.text(0, prompt(4))) == (0, None)
    revision = stream.run(map(prompt, range(5, 20))).templates.revision(0)
    assert {stream.text(0, prompt(n)) for n in range(20, 30)} == {
        "# Acme Support\n\nToday is {…}. You help {…}, who has {…} orders.\n"
        "Their plan is {…} for now.\n- Refund up to $100.\n---\nNotes: {…}\nBe brief."
    }
    assert stream.run(map(prompt, range(20, 99))).templates.revision(0) == revision > 0


def test_the_text_loses_a_name_once_it_has_varied():
    stream = Stream().run(["You help Maria."] * 30)
    revision, digest = stream.templates.revision(0), stream.templates.digest(0)
    stream.send("You help Tom.")
    assert stream.text(0, "You help Tom.") == "You help {…}."
    assert stream.templates.revision(0) > revision and stream.templates.digest(0) == digest


def test_the_text_hides_what_varies_in_the_middle_of_a_long_sentence():
    def prompt(n):
        return f"{'so ' * 40}{prose(n).split()[1]}{' on' * 40}."

    assert Stream().run(map(prompt, range(20))).text(0, prompt(0)) == f"{'so ' * 32}{{…}}{' on' * 32}."
