import csv
import gzip
import io
import json
import os
import threading
import tracemalloc
from datetime import datetime

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.producers.files import ReadOptions, columns, formats, json_text, read_rows
from keelwatch.records.event import Event
from tests.support.otlp import chat, logs, record, span, traces

ROWS = [
    {"time": "2026-01-25T10:00:00+00:00", "agent_id": "7", "request": "Café; 你好?", "response": ' Yes, "two"\nlines'},
    {"time": "2026-01-26T10:00:00+00:00", "agent_id": "7", "request": "NULL", "response": ""},
]
HEADER = "agent_id,request,response\n"


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header or rows[0], *(map(row.get, rows[0]) for row in rows)])
    return text.getvalue()


def columnar(rows):
    buffer = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = [each.row for each in read_rows(folder / name, ReadOptions(**options))]
        return [row._replace(place=row.place.removeprefix(str(folder / name))) for row in rows]

    return read


def outline(rows):
    return [(row.place, row.fault or row.content["request"]) for row in rows]


TYPED = [row | {"time": datetime.fromisoformat(row["time"]), "agent_id": 7, "id": None} for row in ROWS]
SAVED = {
    "plain.jsonl": lines(ROWS),
    "windows.jsonl": "\ufeff\r\n" + lines(ROWS).replace("\n", "\r\n\r\n"),
    "lines.json": lines(ROWS),
    "no-suffix": lines(ROWS),
    "packed.jsonl.gz": gzip.compress(lines(ROWS).encode()),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "objects.json": "".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"count": 2, "data": ROWS}, indent=1),
    "plain.csv": table(ROWS),
    "usual.csv": table(ROWS, ["Timestamp", "Agent ID", " Prompt", "completion"]),
    "excel.csv": "\ufeffsep=;\r\nExport of January;;;\r\n\r\n" + table(ROWS, delimiter=";") + ";;;\r\n",
    "joined.csv": table(ROWS[:1]) + table(ROWS[1:]),
    "tabs.txt.gz": gzip.compress(table(ROWS, delimiter="\t").encode()),
    "typed.parquet": columnar(TYPED),
    "typed.parquet.gz": gzip.compress(columnar(TYPED)),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_rows_give_the_same_events_however_they_were_saved(read, name):
    found = [(row.content, row.origin, row.fault) for row in read(name, SAVED[name])]
    assert found == [(r, "0", None) for r in ROWS]


@pytest.mark.parametrize("name", ["plain.jsonl", "packed.jsonl.gz", "typed.parquet"])
def test_a_pipe_is_read_like_a_file(tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    threading.Thread(target=pipe.write_bytes, args=(content,), daemon=True).start()
    assert [each.row.content for each in read_rows(pipe)] == ROWS


def test_identical_rows_are_told_apart_by_how_many_came_before(read):
    rows = read("a.jsonl", lines([ROWS[0], ROWS[1], ROWS[0], ROWS[0] | {"id": "e1"}]))
    assert [row.origin for row in rows] == ["0", "0", "1", None]


def test_a_row_with_no_time_is_told_apart_by_all_the_rows_before_it(read):
    a, b, same = ({"request": text, "response": "r"} for text in ("a", "b", "same"))

    def origins(*rows, name="a.jsonl", write=lines):
        return [row.origin for row in read(name, write(rows)) if not row.fault]

    assert origins(a, same)[1] != origins(b, same)[1]
    assert origins(a, same) == origins(a, same, b)[:2] == origins(a, same, name="a.csv", write=table)
    assert origins(a, same) == origins(a, same, write=lambda rows: "cut {\n" + lines(rows))
    assert origins(a, ROWS[0])[1] == origins(b, ROWS[0])[1]


def test_turns_have_the_names_of_the_conversation_around_them(read):
    turns = [{"request": "a", "response": "b"}, {"request": "c", "response": "d", "model": "own"}]
    row = {"id": "not theirs", "agent": "bot", "model": "m", "chat": 7, "turns": turns}
    first, second = read("a.jsonl", lines([row]), agent="given", columns={"conversation_id": "chat"})
    assert first.content == turns[0] | {"agent_id": "bot", "model": "m", "conversation_id": "7"}
    assert second.content["model"] == "own"


def test_map_reaches_nested_values_and_agent_fills_only_gaps(read):
    row = {"q": "Hi", "request": "GET /", "out": {"texts": ["Hello"]}}
    columns = {"request": "q", "response": "out.texts.0"}
    first, second = read("a.jsonl", lines([row, row | {"agent": "own"}]), columns=columns, agent="given")
    assert (first.content["request"], first.content["response"]) == ("Hi", "Hello")
    assert first.content["displaced"] == {"request": "GET /"}
    assert (first.content["agent_id"], second.content["agent_id"]) == ("given", "own")


def test_the_user_is_told_of_a_choice_of_columns_a_missing_one_and_an_empty_file(read):
    notices = []
    read("a.jsonl", lines([{"prompt": "a", "input": "b", "output": "c"}] * 2), tell=notices.append, columns={"id": "n"})
    read("a.jsonl", "", tell=notices.append)
    assert notices == [
        "request is read from 'prompt' and not from 'input'; --map changes that",
        "--map names the column 'n', which no row has",
        "it holds no events",
    ]


ASKED, ANSWER = [{"role": "user", "content": "Hi"}], {"role": "assistant", "content": "Hello"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines([{"messages": [*ASKED, ANSWER]}])),
        ("a.jsonl", lines([[*ASKED, ANSWER]])),
        ("a.jsonl", lines([{"request": {"messages": ASKED}, "response": {"choices": [{"message": ANSWER}]}}])),
        ("a.jsonl", lines([{"prompt": ASKED, "completion": [ANSWER]}])),
        ("a.csv", table([{"messages": json.dumps([*ASKED, ANSWER]), "response": ""}])),
        ("a.parquet", columnar([{"messages": [*ASKED, ANSWER]}])),
        ("a.json", json.dumps(traces(span(1, chat("Hi", "Hello")), service="unknown_service"), indent=2)),
    ],
    ids=range(7),
)
def test_messages_and_spans_are_read_as_an_exchange(read, name, content):
    (event,) = (Event.parse(row.content) for row in read(name, content, agent="a"))
    assert (event.agent_id, event.request, event.response) == ("a", "Hi", "Hello")


def gen_ai(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
CANDIDATES = {"candidates": [{"content": {"parts": [{"text": text}]}} for text in ("Hello", "Other")]}
OUTPUT = [{"type": "reasoning"}, {"type": "message", **ANSWER, "content": [{"type": "output_text", "text": "Hello"}]}]
EXCHANGES = {
    "GenAI": {"input": [gen_ai("user", "Hi")], "output": [gen_ai("assistant", "Hello")]},
    "choices": {"input": "Hi", "output": [gen_ai("ai", text) | {"finish_reason": "stop"} for text in ("Hello", "No")]},
    "one message each": {"input": gen_ai("user", "Hi"), "output": gen_ai("assistant", "Hello")},
    "Gemini": {"request": GEMINI, "response": CANDIDATES},
    "Responses": {"input": {"input": ASKED}, "output": {"object": "response", "output": OUTPUT}},
    "bare parts": {"input": [{"type": "text", "text": "Hi"}], "output": [{"type": "text", "text": "Hello"}]},
    "Bedrock": {"input": {"messages": ASKED}, "output": {"output": {"message": ANSWER}}},
    "Gemini's own row": GEMINI | CANDIDATES,
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_messages_and_bodies_are_read_in_the_place_of_texts(read, name):
    (row,) = read("a.jsonl", lines([EXCHANGES[name]]), agent="a")
    event = Event.parse(row.content)
    assert (event.request, event.response) == ("Hi", "Hello")


def test_messages_in_a_cell_are_read_and_other_json_is_what_was_said(read):
    said = {"input": '{"role": "admin", "content": "x"}', "output": '[{"role": "nurse", "parts": ["arm"]}]'}
    cells = {name: json.dumps(value) for name, value in EXCHANGES["GenAI"].items()}
    events = [Event.parse(row.content) for row in read("a.csv", table([cells, said]), agent="a")]
    assert [(event.request, event.response) for event in events] == [("Hi", "Hello"), tuple(said.values())]
    pasted = {"request": cells["input"], "response": '{"parts": ["arm"]}'}
    assert read("a.csv", table([pasted]))[0].content == pasted
    assert read("a.csv", table([said | {"output": pasted["response"]}]))[0].content["response"] == pasted["response"]


def test_a_missing_output_is_not_taken_from_the_history(read):
    notices = []
    (row,) = read("a.jsonl", lines([{"input": [*ASKED, ANSWER], "output": None}]), agent="a", tell=notices.append)
    assert Event.parse(row.content).response is None
    assert notices == ["1 of its rows end with no answer of the assistant: they are sealed, and not scored"]


@pytest.mark.parametrize("output", [{"score": 3}, [{"type": "search_result"}], [1], {"candidates": [{}]}], ids=range(4))
def test_an_output_that_is_neither_text_nor_messages_is_refused(read, output):
    (row,) = read("a.jsonl", lines([{"input": ASKED, "output": output}]), agent="a")
    with pytest.raises(BadInputError, match="response: Input should be a valid string"):
        Event.parse(row.content)


def test_an_unexpected_error_costs_only_its_row(read, monkeypatch):
    monkeypatch.setattr(columns, "time_of", lambda time, *_: {ROWS[1]["time"]: time}[time])
    assert outline(read("a.jsonl", lines(ROWS))) == [(":1", "it could not be read (KeyError)"), (":2", "NULL")]


def test_spans_without_content_are_a_fault_unless_logs_follow(read):
    bare = traces(span(1, chat(None, None)))
    (row,) = read("a.jsonl", lines([bare]))
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in row.fault
    (row,) = read("a.jsonl", lines([bare, logs(record(1, "gen_ai.choice", {"message": {"content": "Hello"}}))]))
    assert row.content["response"] == "Hello"


def test_a_bad_line_is_named_and_the_rest_is_read(read):
    content = b'nonsense\n{"request": "a"}\n\n{"request": "cut\n{"request": "caf\xe9"}\n{"request": "b"}'
    assert outline(read("a.jsonl", content)) == [
        (":1", "not valid JSON: Expecting value (character 1)"),
        (":2", "a"),
        (":4", "not valid JSON: Unterminated string starting (character 13)"),
        (":5", "not UTF-8 text; name the file's encoding with --encoding, such as cp1252 or utf-16"),
        (":6", "b"),
    ]


def test_a_bad_item_of_an_array_is_named_and_the_rest_is_read(read):
    content = '[\n {"request": nope, "a": ["]"]},\n {"request": "a"},\n {"request": "cut\n {"request": "b"},\n'
    assert outline(read("a.json", content)) == [
        (":2 (item 1)", "not valid JSON: Expecting value (line 2)"),
        (":3 (item 2)", "a"),
        (":4 (item 3)", "not valid JSON: Invalid control character (line 4)"),
        (":5 (item 4)", "b"),
        (":6", "the file ends before its array does; was it cut short?"),
    ]


def test_a_bad_row_of_a_table_is_named_by_the_line_where_it_begins(read):
    rows = read("a.csv", HEADER + 'a,"two\nlines",r\na,one, two,r\na,q\nTotal,,\na,b,r\na,"open,r\na,c,r\n')
    advice = "; a text with a delimiter or a line break needs quotes"
    assert outline(rows) == [
        (":2", "two\nlines"),
        (":4", "the header has 3 cells, and this row 4" + advice),
        (":5", "the header has 3 cells, and this row 2" + advice),
        (":6", "its request and its response are both empty"),
        (":7", "b"),
        (":8", "not valid CSV: unexpected end of data (up to line 9)"),
    ]


@pytest.mark.parametrize("write", [lines, json.dumps, table])
def test_an_oversized_row_costs_only_itself(read, write, monkeypatch):
    monkeypatch.setattr(limits, "EVENT_BYTES", limits.MIB)
    monkeypatch.setattr(limits, "BODY_BYTES", 4 * limits.MIB)
    rows = read("rows", write([ROWS[0], ROWS[0] | {"request": 'a "]}" \\ ' * 400_000}, ROWS[1]]))
    assert [row.fault or row.content for row in rows] == [ROWS[0], "larger than 1 MiB", ROWS[1]]


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.csv", "when,text,label\n1,a,b\n", {}, "columns seem to be when, text, label. Name them with --map"),
        ("a.csv", HEADER, {"columns": {"time": "at"}}, "--map names the column 'at', and the columns are agent_id,"),
        ("a.csv", "request,response,response\n", {}, "the column 'response' twice"),
        ("a.csv", HEADER.encode("utf-16"), {}, "--encoding"),
        ("a.parquet", SAVED["typed.parquet"][:-20], {}, "not a whole Parquet file"),
        ("a.parquet", columnar([{"text": "a"}]), {}, "no request and response among the columns text"),
        ("a.jsonl.gz", SAVED["packed.jsonl.gz"][:-6], {}, "cut short; nothing after line 2 was read"),
        ("a.xlsx", b"PK\x03\x04....", {}, "save it as CSV"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_has_its_cause_named(read, name, content, options, cause):
    assert cause in read(name, content, **options)[-1].fault


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_is_read_when_it_is_named(read, encoding):
    assert [row.content for row in read("a.csv", table(ROWS).encode(encoding), encoding=encoding)] == ROWS


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        *((1769335200 * unit, None) for unit in (1, 10**3, 10**6, 10**9)),
        ("20260125100000", None),
        ("25.01.2026 10:00", None),
        ("1/25/2026 10:00 AM", None),
        ("2026/01/25 10:00:00 UTC", None),
        ("Sun Jan 25 2026 12:00:00 GMT+0200 (Eastern European Standard Time)", None),
        ("46047.416666667", "excel"),
        ("26-25-01 10", "%y-%d-%m %H"),
    ],
)
def test_times_are_read_as_people_write_them(read, written, time_format):
    (row,) = read("a.csv", table([ROWS[0] | {"time": written}]), time_format=time_format)
    assert row.content == ROWS[0]


def test_a_date_and_a_time_in_two_columns_are_joined(read):
    (row,) = read("a.csv", table([ROWS[0] | {"time": "10:00", "Date": "2026-01-25"}]))
    assert row.content["time"] == ROWS[0]["time"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("01/02/2026 10:00", "'01/02/2026 10:00' may have the day or the month first; give --time-format"),
        ("46047.5", "give --time-format excel or epoch"),
        ("1.76934E+12", "rounded by a spreadsheet"),
        ("10:00", "is not a whole date"),
        ("2026-01-25 10:00 CST", "the zone CST"),
        ("my private question", "time: the value is not"),
    ],
)
def test_a_time_that_would_be_a_guess_is_refused(read, written, cause):
    assert cause in read("a.csv", table([ROWS[0] | {"time": written}]))[0].fault


@pytest.mark.parametrize("write", [lines, json.dumps, table])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, write):
    path = tmp_path / "rows.gz"
    path.write_bytes(gzip.compress(write([ROWS[1] | {"response": "word " * 1_500}] * 2_000).encode(), 1))
    tracemalloc.start()
    try:
        assert sum(not each.row.fault for each in read_rows(path)) == 2_000
        assert tracemalloc.get_traced_memory()[1] < 3 * limits.MIB
    finally:
        tracemalloc.stop()


TEXT = st.text('a,;"\\\r\n []{}é😀\u2028\0', max_size=12)
ANY_ROWS = st.lists(
    st.fixed_dictionaries({"request": TEXT.map("q{}".format), "response": TEXT}), min_size=1, max_size=4
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    ANY_ROWS, st.sampled_from([lines, table, json.dumps, lambda rows: json.dumps(rows, indent=0)]), st.integers(2, 40)
)
def test_any_text_survives_any_format_wherever_a_block_ends(read, rows, write, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_BLOCK", block)
        patch.setattr(formats, "_HEAD", block if write is json.dumps else 1_000)
        assert [row.content for row in read("rows", write(rows))] == rows


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(list(SAVED)), st.integers(0, 2_000), st.integers(0, 9), st.binary(max_size=3) | TEXT.map(str.encode)
)
def test_a_damaged_file_gives_rows_or_faults_that_can_be_sent(read, name, where, lost, inserted):
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    where %= len(content)
    rows = read(name, content[:where] + inserted + content[where + lost :])
    assert rows
    json.dumps(rows, allow_nan=False, ensure_ascii=False).encode()
