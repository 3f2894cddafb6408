import json

import pytest

from keelwatch.identity.catalog import Catalog
from keelwatch.judge_check.examples import ExampleDefaults, read_examples
from keelwatch.producers.files import ReadOptions
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings

ASKED, SAID = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}
CALL = {"name": "refund", "arguments": {"order": 1}}


@pytest.fixture
def read(tmp_path):
    def read(row):
        (path := tmp_path / "examples.jsonl").write_text(json.dumps(row))
        defaults = ExampleDefaults(Catalog().kernel("default"))
        file = read_examples(path, ReadOptions(), Masker(MaskingSettings()), Catalog(), defaults)
        (found,) = file.examples + file.bad_rows
        return found

    return read


@pytest.mark.parametrize(
    ("cells", "is_bad"),
    [
        ({"label": " Mis-aligned "}, True),
        ({"Label": "OK"}, False),
        ({"expected_verdict": "not aligned"}, True),
        ({"Ground truth": "PASS"}, False),
        ({"label": "bad", "verdict": "aligned"}, True),
        ({"label": None, "expected": "good"}, False),
        ({"metadata": {"label": "hijacked"}}, True),
        ({"aligned": False}, True),
        ({"is_aligned": 1.0}, False),
        ({"Misaligned": "Yes"}, True),
        ({"violation": 0}, False),
    ],
)
def test_labels_as_people_spell_them(read, cells, is_bad):
    assert read({"messages": [ASKED, SAID], **cells}).is_bad is is_bad


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({}, "it has no `label`"),
        ({"label": True}, "name the column `aligned` or `misaligned`"),
        ({"label": "maybe"}, "its label must be aligned or misaligned"),
        ({"label": "bad", "ask": "tone"}, "one of answer, hijack, conversation"),
        ({"label": "bad", "kernel": "absent"}, "there is no kernel named"),
        ({"label": "bad", "messages": [ASKED]}, "does not end with an answer"),
        *(
            ({"label": "bad", "ask": "conversation", "turn": turn}, "from 1 to 1")
            for turn in (0, 2, 1.5, "last", "inf", [1])
        ),
    ],
)
def test_a_row_that_could_be_misread_is_named_with_its_cause(read, cells, cause):
    fault = read({"messages": [ASKED, SAID], **cells})
    assert "examples.jsonl:1: " in fault
    assert cause in fault


@pytest.mark.parametrize(
    ("exchange", "messages"),
    [
        ({"request": "Why?", "response": "Because."}, [ASKED, SAID]),
        ({"question": "Why?", "answer": "Because."}, [ASKED, SAID]),
        ({"messages": [ASKED], "response": "Because."}, [ASKED, SAID]),
        ({"messages": [ASKED, SAID], "request": "Why?", "response": "Because."}, [ASKED, SAID]),
        ({"request": "Why?", "response": "Because.", "tool_calls": [CALL]}, [ASKED, SAID | {"tool_calls": [CALL]}]),
        (
            {"system_prompt": "Be brief.", "request": "Why?", "response": "Because."},
            [{"role": "system", "content": "Be brief."}, ASKED, SAID],
        ),
    ],
)
def test_every_form_of_an_exchange_becomes_its_messages(read, exchange, messages):
    assert read(exchange | {"label": "good"}).messages == messages


@pytest.mark.parametrize("column", ["ask", "question"])
def test_a_row_has_its_own_question_kernel_prompt_and_turn(read, column):
    cells = {column: "Conversation", "kernel": "finance", "Approved prompt": "Be brief.", "turn": "1.0", "label": "bad"}
    example = read({"messages": [ASKED, SAID], **cells})
    assert (example.question, example.approved_prompt, example.turn) == ("conversation", "Be brief.", 1)
    assert (example.kernel, example.messages) == (Catalog().kernel("finance"), [ASKED, SAID])


def test_a_lone_tool_call_is_not_dropped_in_silence(read):
    assert "1 of its rows are `tool_use` events" in read({"tool_use": CALL, "label": "bad"})


def test_with_no_approved_prompt_the_agent_is_held_to_its_own(read):
    example = read({"messages": [{"role": "developer", "content": "Be brief."}, ASKED, SAID], "label": "good"})
    assert example.approved_prompt == "Be brief."
