import random

from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.compare.pairing import independent_units, pair_up
from tests.support.comparing import answers, call, said


def paired(approved, candidate):
    return pair_up(answers(approved), answers(candidate))


def texts(approved, candidate):
    return sorted(pair.texts for pair in paired(approved, candidate).pairs)


def units(table):
    return len(set(independent_units(paired(table, table).pairs)))


def row(request, response="Yes.", **fields):
    return {"request": request, "response": response, **fields}


def test_a_request_is_the_same_however_it_is_spaced_or_composed_and_as_text_or_messages():
    approved = [row("Un  café?\r\n", "old"), row("Only here")]
    candidate = [row("Only there"), row("And this"), {"messages": said("Un cafe\u0301?", "new", system="Be rude.")}]
    pairing = paired(approved, candidate)
    assert [pair.texts for pair in pairing.pairs] == [("old", "new")]
    assert (pairing.only_approved, pairing.only_candidate) == (1, 2)


def test_the_same_words_in_another_conversation_are_another_request():
    def side(name, system):
        return [{"messages": said(topic, "Sure?", "Yes", f"{name} {topic}", system=system)} for topic in "AB"]

    assert texts(side("old", "Be kind."), side("new", "Be rude.")[::-1]) == [("old A", "new A"), ("old B", "new B")]


def test_each_answer_of_a_conversation_that_both_sides_held_by_themselves_is_paired():
    def side(name):
        return [{"messages": said("Hi", f"{name} 1", "And?", f"{name} 2")}]

    expected = [("old 1", "new 1"), ("old 2", "new 2")]
    assert texts(side("old"), side("new")) == expected
    # Also when the earlier turn has a row of its own.
    assert texts([*side("old"), row("Hi", "old 1")], side("new")) == expected


def test_the_calls_of_one_turn_are_told_apart():
    def side(name):
        asked = [{"role": "user", "content": "Where is it?"}]
        looked = [{"role": "assistant", "tool_calls": [call("lookup", call_id=name)]}]
        result = [{"role": "tool", "tool_call_id": name, "content": "In Leeds."}]
        return [{"messages": asked + looked}, {"messages": asked + looked + result, "response": name}]

    assert texts(side("old"), side("new")[::-1]) == [("", ""), ("old", "new")]


def test_conversations_pair_with_bare_requests_by_their_last_question():
    assert texts([{"messages": said("Hi", "Hello", "And?", "old")}], [row("And?", "new")]) == [("old", "new")]


def test_a_rows_own_request_counts_beside_messages_that_wrap_it_or_that_end_before_it():
    assert texts(
        [row("Why?", "old", messages=said("Q: Why?"))], [row("Why?", "new", messages=said("Why? Be brief."))]
    ) == [("old", "new")]
    before = row("And?", "old", messages=said("Hi", "Hello"))
    assert texts([before], [{"messages": said("Hi", "Hello", "And?", "new")}]) == [("old", "new")]


def test_repeats_pair_within_their_step_and_their_conversation():
    def side(name):
        return [row("Yes", f"{name} {s} {c}", step=s, conversation_id=c) for s in ("route", "chat") for c in "abc"]

    assert all(old[3:] == new[3:] for old, new in texts(side("old"), side("new")[::-1]))


def test_a_follow_up_finds_its_conversation_under_another_id_and_is_no_repeat_of_the_others():
    def side(name):
        return [row(text, f"{name} {c}", conversation_id=name + c) for c in "abcde" for text in (c, "Are you sure?")]

    pairs = paired(side("old"), side("new")).pairs
    assert all(old[3:] == new[3:] for old, new in (pair.texts for pair in pairs))
    assert (len({pair.request_key for pair in pairs}), len(set(independent_units(pairs)))) == (10, 5)


def test_a_failed_call_counts_as_unanswered_unless_it_was_tried_again():
    failed = [row("A", None), row("B", None, error="timeout"), row("B", "new"), row("C", "[not captured: lost]")]
    pairing = paired([row("A"), row("B"), row("C")], failed)
    assert ([pair.texts for pair in pairing.pairs], pairing.unanswered_candidate) == ([("Yes.", "new")], 2)


def test_repeats_and_the_turns_of_a_conversation_are_one_unit():
    assert units([row("Same", conversation_id=str(n)) for n in range(5)]) == 1
    assert units([row(f"{c} {n}", conversation_id=c) for c in "abc" for n in range(4)]) == 3
    assert units([row(f"Turn {n}", conversation_id=run) for run in "ab" for n in range(4)]) == 1
    chats = [said(c, "1", "More", "2", "More", "3") for c in "abc"]
    assert units([{"messages": chat[:end]} for chat in chats for end in (2, 4, 6)]) == 3


def test_a_greeting_that_all_conversations_have_does_not_make_them_one():
    assert units([row(text, conversation_id=c) for c in "abc" for text in ("Hi", c, f"{c}?")]) == 3
    assert units([{"messages": said("Hi", "Hello", c, "So.")[:end]} for c in "abc" for end in (2, 4)]) == 4


ROWS = st.lists(
    st.builds(
        lambda turns, conversation: {"messages": said(*(t for both in turns for t in both)), **conversation},
        st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["x", "y", ""])), min_size=1, max_size=3),
        st.fixed_dictionaries({}, optional={"conversation_id": st.sampled_from("cd")}),
    ),
    max_size=8,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(ROWS, ROWS)
def test_neither_the_order_of_the_rows_nor_that_of_the_sides_changes_the_pairs(approved, candidate):
    def outline(*sides):
        pairs = paired(*sides).pairs
        return list(zip([pair.texts for pair in pairs], independent_units(pairs), strict=True))

    rng, expected = random.Random(0), outline(approved, candidate)
    assert outline(rng.sample(approved, len(approved)), rng.sample(candidate, len(candidate))) == expected
    assert sorted((both[::-1], unit) for both, unit in outline(candidate, approved)) == sorted(expected)
