"""What a file's rows say of the release that answered them."""

import json

import pytest

from keelwatch.producers.files import ReadOptions, read_rows
from keelwatch.producers.files.origins import first_form
from keelwatch.records.event import Event
from keelwatch.records.request_settings import SAMPLING
from tests.producers.test_files import columnar, lines, table

FUNCTION = {"name": "weather", "description": "Tells it.", "parameters": {"type": "object", "required": ["city"]}}
TOOLS = [{"type": "function", "function": FUNCTION}]
PROMPT, ASKED = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}
EXCHANGE = {"request": "Rain?", "response": "No."}


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = [each.row for each in read_rows(tmp_path / name, ReadOptions(agent="bot", **options))]
        return [row.fault or Event.parse(row.content) for row in rows]

    return read


def metadata(event):
    return (event.model_extra or {}) | (event.metadata or {})


def sampling(event):
    return {name: value for name, value in metadata(event).items() if name in SAMPLING}


OWN_NAMES = ("version", "environment", "step", "system_prompt", "tool_definitions", "temperature", "error", "seconds")
OTHER_NAMES = ("App Version", "env", "Step name", "System", "Tools", "Temperature", "Error message", "Latency (ms)")


@pytest.mark.parametrize("names", [OWN_NAMES, OTHER_NAMES], ids=["own", "usual"])
@pytest.mark.parametrize("saved_as", ["jsonl", "csv", "parquet"])
def test_the_columns_are_read_under_their_usual_names_and_may_be_empty(read, names, saved_as):
    is_csv = saved_as == "csv"
    tools, duration = json.dumps(TOOLS) if is_csv else TOOLS, 1.5 if names is OWN_NAMES else 1500
    values = ("1.10", "staging", "chat", "Be brief.", tools, "0,5" if is_csv else 0.5, "Timeout", duration)
    rows = [
        EXCHANGE | dict(zip(names, values, strict=True)),
        EXCHANGE | dict.fromkeys(names, "N/A" if is_csv else None),
    ]
    full, empty = read(f"log.{saved_as}", {"jsonl": lines, "csv": table, "parquet": columnar}[saved_as](rows))
    assert (full.version, full.environment, full.step, full.error, full.seconds) == (*values[:3], "Timeout", 1.5)
    assert (full.messages, full.tool_definitions, sampling(full)) == ([PROMPT, ASKED], TOOLS, {"temperature": 0.5})
    assert "Tells it." not in repr(metadata(full)) and (full.request, full.response) == ("Rain?", "No.")
    assert {empty.version, empty.environment, empty.step, empty.error, empty.seconds, empty.messages} == {None}
    assert (empty.tool_definitions, sampling(empty)) == (None, {})


def test_map_leads_to_them(read):
    row = {"instruction": "Be brief.", "input": "Rain?", "output": "No.", "run": {"sha": 7, "t": 0, "offer": TOOLS}}
    columns = {"system_prompt": "instruction", "version": "run.sha", "top_p": "run.t", "tool_definitions": "run.offer"}
    (event,) = read("log.jsonl", lines([row]), columns=columns)
    assert (event.messages, event.version, event.tool_definitions) == ([PROMPT, ASKED], "7", TOOLS)
    assert sampling(event) == {"top_p": 0}
    assert "--map names the column 'sha'" in read("log.csv", table([EXCHANGE]), columns={"version": "sha"})[0]


BODIES = {
    "openai": (
        {"model": "alias", "messages": [PROMPT, ASKED], "tools": TOOLS, "temperature": 0.5},
        {"model": "served", "choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]},
    ),
    "anthropic": (
        {"model": "alias", "system": "Be brief.", "messages": [ASKED], "tools": [FUNCTION], "temperature": 0.5},
        {"model": "served", "role": "assistant", "content": [{"type": "text", "text": "No."}], "stop_reason": "stop"},
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": "Be brief."},
            "contents": [ASKED],
            "tools": [{"functionDeclarations": [FUNCTION]}],
            "generationConfig": {"temperature": 0.5},
        },
        {"modelVersion": "served", "candidates": [{"content": {"parts": [{"text": "No."}]}, "finishReason": "stop"}]},
    ),
}


@pytest.mark.parametrize("provider", BODIES)
@pytest.mark.parametrize("saved_as", ["jsonl", "csv"])
def test_the_bodies_of_a_call_give_them(read, provider, saved_as):
    bodies = dict(zip(("input", "output"), BODIES[provider], strict=True))
    content = lines([bodies]) if saved_as == "jsonl" else table([{k: json.dumps(v) for k, v in bodies.items()}])
    (event,) = read(f"log.{saved_as}", content)
    assert (event.messages[:2], event.model, event.response) == ([PROMPT, ASKED], "served", "No.")
    assert event.tool_definitions == (TOOLS if provider == "openai" else [FUNCTION])
    assert metadata(event) == {"temperature": 0.5, "finish_reason": "stop"}


def test_a_failed_call_does_not_name_its_alias_and_a_continued_one_may_have_a_prompt(read):
    failed = {"request": {"model": "alias", "messages": [ASKED]}, "response": None, "error": {"message": "Too slow."}}
    continued = {"request": {"model": "alias", "input": "More.", "previous_response_id": "r1"}, "response": "No."}
    first, second = read("log.jsonl", lines([failed, continued]))
    assert (first.model, first.error, first.tool_definitions) == (None, "Too slow.", [])
    assert metadata(second) == {"cut_by": "previous_response_id"}


def test_a_failed_row_has_no_answer_and_still_is_the_row_that_it_was(read, tmp_path):
    row = {"prompt": "Rain?", "completion": "", "Exception": "Timeout", "elapsed_ms": "250", "prompt_tokens": "1.500"}
    failed, fine = read("log.csv", table([row, row | {"completion": "No.", "Exception": "False"}]))
    assert (failed.response, failed.error, failed.seconds) == (None, "Timeout", 0.25)
    assert metadata(failed)["input_tokens"] == 1500
    assert (fine.response, fine.error) == ("No.", None)
    first = next(read_rows(tmp_path / "log.csv")).row
    as_it_was = {"request": row.pop("prompt"), "response": row.pop("completion"), **row}
    assert first_form(first.content, first.origin, first.undo) == (as_it_was, "0")


def test_bodies_tell_how_their_call_ended(read):
    request = {"model": "alias", "messages": [ASKED], "response_format": {"type": "json_object"}}
    choice = {"message": {"content": "{"}, "finish_reason": "length"}
    cut = {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    refused = {"error": {"message": "Filtered.", "code": "content_filter"}}
    rows = [{"request": request, "response": body} for body in (cut, refused)]
    first, second, third = read("log.jsonl", lines([*rows, {"request": request, "error": "Timeout"}]))
    assert metadata(first) == {"finish_reason": "length", "input_tokens": 7, "output_tokens": 3, "json_output": True}
    assert (second.response, second.error) == (None, "ProviderError (content_filter): Filtered.")
    assert (metadata(second)["filtered"], third.request, third.response, third.model) == (True, "Rain?", None, None)


def test_a_column_of_tools_that_are_no_definitions_is_metadata_unless_it_says_that_they_are(read):
    calls = [{"name": "weather", "arguments": {}}]
    events = read("log.jsonl", lines([EXCHANGE | {"Functions": other} for other in (["weather"], calls, "weather")]))
    assert [(e.tool_definitions, metadata(e)["Functions"]) for e in events][1] == (None, calls)
    assert {event.tool_definitions for event in events} == {None}
    faults = read("log.csv", table([EXCHANGE | {"tool_definitions": cell} for cell in ("[{", '["weather"]')]))
    assert [fault.split(":")[:2] for fault in faults] == [
        ["tool_definitions", " not valid JSON"],
        ["tool_definitions", " must be a list of objects, 1,000 at most"],
    ]


def test_turns_have_the_prompt_and_the_labels_of_the_object_around_them(read):
    wrapped = {"version": "2", "system": "Be brief.", "error": "Of the run.", "turns": [EXCHANGE]}
    (event,) = read("log.jsonl", lines([wrapped]))
    assert (event.version, event.messages, event.error) == ("2", [PROMPT, ASKED], None)
