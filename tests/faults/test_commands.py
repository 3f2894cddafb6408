import gzip
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from keelwatch.cli.faults import faults
from keelwatch.errors import BadInputError
from keelwatch.faults import ToolCall, read_conversations

ARGUMENTS, RESULT = {"company": "Apple"}, '{"company": "Apple", "period": "Q3", "revenue": 85.78}'
CALL = {"tool": "revenue", "arguments": ARGUMENTS, "result": RESULT, "conversation_id": 7}
OPENAI = [
    {"role": "user", "content": "Hello"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "revenue", "arguments": json.dumps(ARGUMENTS)}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": RESULT},
]
ANTHROPIC = [
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "revenue", "input": ARGUMENTS}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": RESULT}]},
]
USE = {"name": "revenue", "arguments": ARGUMENTS, "result": RESULT}
EVENTS = [
    {"request": "Hello", "response": "Hi", "conversation_id": "7"},
    {"tool_use": USE, "conversation_id": "7"},
    {"tool_use": USE | {"status": "blocked"}, "conversation_id": "7"},
    {"tool_use": USE, "injected": True, "conversation_id": "7"},
]


def run(*arguments, stdin):
    return CliRunner().invoke(faults, arguments, input=stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"messages": OPENAI}),
        json.dumps(OPENAI, indent=2),
        json.dumps([ANTHROPIC]),
        "\r\n\r\n".join(map(json.dumps, EVENTS)),
        json.dumps([EVENTS[0], CALL]),
    ],
)
def test_each_format_of_recording_reads_alike(text):
    assert read_conversations(text) == [["Hello", ToolCall("revenue", ARGUMENTS, RESULT)]]


@pytest.mark.parametrize(
    ("content", "result"),
    [
        ([{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}], "a\nb"),
        *((data, data) for data in ({"text": "Hi", "id": 7}, [{"text": "Hi", "id": 7}], 85.78, "", None)),
    ],
)
def test_a_result_in_text_parts_is_joined_and_data_stays_whole(content, result):
    openai = [OPENAI[1], OPENAI[2] | {"content": content}]
    anthropic = [ANTHROPIC[1], {"role": "user", "content": [ANTHROPIC[2]["content"][0] | {"content": content}]}]
    assert read_conversations(json.dumps([openai, anthropic])) == [[ToolCall("revenue", ARGUMENTS, result)]] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "line 3: not valid JSON"),
        ('{"tool": "x"}', "line 3: a row needs"),
        ("[7]", "line 3, item 1: a row must be"),
        (json.dumps(OPENAI[2:]), "line 3: message 1 answers a tool call that no message made"),
    ],
)
def test_a_bad_row_is_named_by_its_line(line, cause):
    with pytest.raises(BadInputError, match=cause):
        run("experiment", stdin=f"{json.dumps(CALL)}\n\n{line}\n")


def test_an_experiment_prints_a_table_or_json_however_the_file_was_saved():
    text = json.dumps(CALL) + "\r\n"
    saved = [text.encode(), text.encode("utf-8-sig"), gzip.compress(text.encode())]
    (printed,) = {run("experiment", "--json", "--trials=10", stdin=data).stdout for data in saved}
    rows = {(row["fault"], row["hardening"], row["step"]): row for row in json.loads(printed)["rows"]}
    assert rows["wrong_entity", "H3", 1]["detection"]["rate"] == 1
    table = run("experiment", "--trials=10", "--fault=wrong_entity", stdin=text).stdout
    assert "wrong_entity H3 all 10 1.000 (0.722-1.000) 0.000 (0.000-0.278)" in " ".join(table.split())


def test_a_file_that_is_not_utf_8_is_refused_as_such():
    with pytest.raises(BadInputError, match="not UTF-8"):
        run("experiment", stdin=json.dumps(CALL).encode("utf-16"))


def test_perturb_prints_the_payload_and_the_change_without_control_codes():
    done = run("perturb", "--fault=wrong_period", stdin='{"a\\u001b": "Q3", "city": "東京"}')
    assert json.loads(done.stdout) in [{"a\x1b": quarter, "city": "東京"} for quarter in ("Q2", "Q4")]
    assert done.stderr.startswith('a\\u001b: "Q3" -> "Q')


def test_the_command_loads_only_the_plain_install():
    command = [sys.executable, "-X", "importtime", "-m", "keelwatch", "faults", "perturb", "--fault=wrong_period"]
    done = subprocess.run(command, input="{}", capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2 and "keelwatch: nothing to perturb: the payload holds no period" in loaded
    assert "click" in loaded and not loaded & {"numpy", "rich", "jsonschema", "pydantic_settings"}
