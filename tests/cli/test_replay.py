import gzip
import json

import pytest
from click.testing import CliRunner

from keelwatch.cli.replay import replay
from tests.support import imports
from tests.support.deployments import ADMIN_KEY, Deployment, write_events
from tests.support.fake_secrets import API_KEY
from tests.support.otlp import chat, span, traces


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("replay")) as deployment:
        yield deployment.start()


@pytest.fixture
def run(server):
    def run(*arguments):
        arguments = [*map(str, arguments), "--url", server.url, "--json"]
        return CliRunner().invoke(replay, arguments, env={"KEELWATCH_API_KEY": ADMIN_KEY}, catch_exceptions=False)

    return run


def counts(result):
    printed = json.loads(result.stdout)
    return result.exit_code, printed["events"], printed["duplicates"], printed["rejected"]


def test_identical_rows_all_count_and_a_second_replay_adds_none_even_as_another_format(run, tmp_path):
    row = {"agent_id": "twice", "request": "Hi", "response": "Hello"}
    log = write_events(tmp_path / "log.jsonl", [row, row, row | {"id": "e1"}])
    table = tmp_path / "log.csv.gz"
    table.write_bytes(gzip.compress(b"id;prompt;output\r\n;Hi;Hello\r\n;Hi;Hello\r\ne1;Hi;Hello\r\n"))
    assert counts(run(log)) == (0, 3, 0, 0)
    assert counts(run(log)) == (0, 0, 3, 0)
    assert counts(run(table, "--agent", "twice")) == (0, 0, 3, 0)


def exchanges(agent, *requests):
    return [{"agent_id": agent, "request": request, "response": "Noted."} for request in requests]


def test_identical_rows_count_in_each_file_and_once_in_a_file_that_has_grown(run, tmp_path):
    monday = write_events(tmp_path / "monday.jsonl", exchanges("grows", "a", "Thanks"))
    tuesday = write_events(tmp_path / "tuesday.jsonl", exchanges("grows", "b", "Thanks"))
    assert counts(run(monday, tuesday)) == (0, 4, 0, 0)
    write_events(tuesday, exchanges("grows", "b", "Thanks", "Thanks"))
    assert counts(run(tuesday, monday)) == (0, 1, 4, 0)


def test_rows_that_the_first_release_replayed_still_count_once(run, server, tmp_path):
    rows = exchanges("upgraded", "a", "a", "b")
    sent = [{"place": "old", "content": row, "origin": origin} for row, origin in zip(rows, "010", strict=True)]
    server.api.post("/v1/replays/0123abcd", {"rows": sent})
    server.settle()
    log = write_events(tmp_path / "log.jsonl", [*rows, *exchanges("upgraded", "c")])
    assert counts(run(log)) == (0, 1, 3, 0)
    wrapped = run(write_events(tmp_path / "turns.jsonl", [{"model": "m", "turns": rows}]))
    assert (counts(wrapped), json.loads(wrapped.stdout)["conflicts"]) == ((0, 0, 3, 0), 0)


def test_a_bad_row_or_file_is_named_the_rest_goes_on_and_the_status_is_1(run, server, tmp_path):
    good = json.dumps({"agent_id": "goes-on", "prompt": f"Use {API_KEY}", "completion": "No"})
    (log := tmp_path / "log.jsonl").write_text(f'{good[:-9]}\n{{"prompt": "a", "output": "b"}}\n{good}\n')
    (workbook := tmp_path / "log.xlsx").write_bytes(b"PK\x03\x04")
    export = write_events(tmp_path / "spans.json", [traces(span(1, chat()), service="goes-on")])
    result = run(log, workbook, export)
    assert counts(result) == (1, 2, 0, 3)
    for told in (f"{log}:1: not valid JSON", f"{log}:2: agent_id", f"{workbook}: it is a zip", "give --agent ID"):
        assert told in result.stderr
    requests = server.sql("SELECT request FROM interactions WHERE agent_id = 'goes-on' ORDER BY seq")
    assert requests == [{"request": "Use [masked:api-key]"}, {"request": "Hello?"}]
    assert "Use [masked:api-key]" in server.value(f"SELECT input FROM rejected WHERE place = '{log}:1'")


def test_columns_encoding_and_time_format_can_be_named(run, server, tmp_path):
    (table := tmp_path / "log.csv").write_text("Wann;Frage;Antwort\n01.02.2026;Größe?;Groß\n", "cp1252")
    columns = ["--map", "time=Wann", "--map", "request=Frage", "--map", "Antwort=response"]
    result = run(table, *columns, "--agent", "named", "--encoding", "cp1252", "--time-format", "%d.%m.%Y")
    assert counts(result) == (0, 1, 0, 0)
    assert server.sql(
        "SELECT toMonth(time) AS month, request, response FROM interactions WHERE agent_id = 'named'"
    ) == [{"month": 2, "request": "Größe?", "response": "Groß"}]


@pytest.mark.parametrize(
    ("option", "value", "cause"), [("--map", "text", "is not FIELD=COLUMN"), ("--encoding", "hex", "no text encoding")]
)
def test_a_wrong_option_is_refused_before_anything_is_read(run, option, value, cause):
    result = run(__file__, option, value)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_the_exports_of_other_tools_need_no_options_and_a_second_replay_adds_nothing(run, server, tmp_path):
    chat = imports.conversation(("human", "Q"), ("gpt", "A"))
    session = [imports.transcript_line(1, "user", "Q"), imports.transcript_line(2, "assistant", "A")]
    spans = [imports.observation(1, "SPAN", name="imported"), imports.observation(2, parent=1, input=f"Use {API_KEY}")]
    exports = ([chat, chat], session, spans, [imports.batch_result("a", "A")], [imports.batch_request("a", "Q")])
    files = [imports.write_lines(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate(exports)]
    first = run(*files)
    assert (counts(first), json.loads(first.stdout)["passed_over_kinds"]) == ((0, 5, 0, 0), {"span": 1})
    again = run(*reversed(files))
    assert (counts(again), json.loads(again.stdout)["conflicts"]) == ((0, 0, 5, 0), 0)
    imports.write_lines(files[1], [*session, imports.transcript_line(3, "assistant", "More")])
    assert counts(run(files[1])) == (0, 1, 1, 0)
    (row,) = server.sql("SELECT request FROM interactions WHERE agent_id = 'imported'")
    assert row["request"].startswith("Use ")
    assert API_KEY not in row["request"]
