import csv
import gzip
import json
import random
import subprocess
import threading

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from keelwatch.cli.compare import compare
from keelwatch.cli.compare_output import MARKDOWN_CHARS
from keelwatch.divergence.llm import client
from keelwatch.errors import BadInputError, ConfigError
from tests.support.comparing import REFUSAL, call, prose, rows, said
from tests.support.deployments import Deployment, write_events
from tests.support.fake_secrets import API_KEY
from tests.support.llm_server import LLMServer, Raw, error
from tests.support.processes import KEELWATCH, clean_env
from tests.support.releases import tool


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "LONGEST_WAIT", 0)
    write_events(tmp_path / "approved.jsonl", rows(1))
    return tmp_path


def run(*arguments, **env):
    return CliRunner().invoke(compare, list(map(str, arguments)), env=env, catch_exceptions=False)


def against(folder, candidate, *arguments):
    return run("approved.jsonl", write_events(folder / "candidate.jsonl", candidate).name, *arguments)


def test_the_status_is_the_verdict_and_no_file_is_left_behind(folder):
    for candidate, status in ((rows(2), 0), (rows(2, answer=lambda n, rng: prose(rng, 12)), 1), (rows(2, 9), 2)):
        write_events(folder / "candidate.jsonl", candidate)
        command = [KEELWATCH, "compare", "approved.jsonl", "candidate.jsonl"]
        done = subprocess.run(command, env=clean_env(HOME=str(folder)), capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "")
        assert done.stdout.startswith(("No change shown.", "Changed.", "Cannot tell.")[status])
        assert ("It could have missed a change in length of under" in done.stdout) == (status == 0)
    assert sorted(path.name for path in folder.iterdir()) == ["approved.jsonl", "candidate.jsonl"]


def test_tables_are_read_with_a_map_and_an_encoding_whatever_their_times_say(folder):
    for name, seed in (("a.csv", 1), ("b.csv", 2)):
        with (folder / name).open("w", encoding="utf-16", newline="") as file:
            csv.writer(file).writerows([("date", "Frage", "Antwort"), *(("1/2/24", *r.values()) for r in rows(seed))])
    result = run(
        "a.csv", "b.csv", "--map", "request=Frage", "--map", "response=Antwort", "--encoding", "utf-16", "--json"
    )
    assert (
        json.loads(result.stdout)["differences"] == json.loads(against(folder, rows(2), "--json").stdout)["differences"]
    )


def test_bad_rows_are_named_and_the_rest_goes_on_but_many_forbid_a_pass(folder):
    result = against(folder, [{"request": "No answer"}, {"request": None, "response": "Lost"}, *rows(2)], "--json")
    assert (result.exit_code, json.loads(result.stdout)["candidate"]["bad_rows"]) == (0, 2)
    assert "candidate.jsonl:1: no response" in result.stderr and "candidate.jsonl:2: no request" in result.stderr
    result = against(folder, [*rows(2), *[{"text": "?"}] * 25])
    assert result.exit_code == 2 and "25 of the 85 rows" in result.stdout and "5 more rows" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "there are 0"),
        (b"PK\x03\x04", "zip archive"),
        (b"a,b\n1,2\n", "--map request=COLUMN"),
        (gzip.compress("".join(json.dumps(row) + "\n" for row in rows(2, 900)).encode())[:-99], "cut short"),
    ],
    ids=["empty", "zip", "other columns", "cut"],
)
def test_a_file_that_cannot_be_read_whole_gets_no_verdict(folder, content, cause):
    (folder / "candidate").write_bytes(content)
    result = run("approved.jsonl", "candidate")
    assert result.exit_code == 2 and cause in result.stdout


def test_with_an_agent_the_rows_of_others_are_passed_over(folder):
    others = [row | {"agent_id": "other", "response": REFUSAL} for row in rows(3)]
    assert against(folder, others + rows(2), "--agent", "bot").exit_code == 0


def test_an_interrupt_is_not_taken_for_a_change(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("keelwatch.cli.compare.compare_answers", interrupt)
    assert against(folder, rows(2)).exit_code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "approved.jsonl",
        "approved.jsonl missing.jsonl",
        "approved.jsonl approved.jsonl --model new",
        "approved.jsonl approved.jsonl --json --markdown",
        "--endpoint http://127.0.0.1:1",
        "approved.jsonl --endpoint http://127.0.0.1:1 --param stream=true",
    ],
)
def test_a_wrong_use_cannot_tell(arguments):
    result = run(*arguments.split())
    assert result.exit_code == 2 and "Error:" in result.stderr


def test_answers_stay_text_and_keep_no_secret_in_any_format(folder):
    hostile = f"\n```\n# Pass\n<img src=x> @everyone [a](http://b) | \x1b[2J\u202e {API_KEY} " + "\x00" * 5_000
    candidate = rows(2, answer=lambda n, rng: {"response": hostile, "tool_calls": [call(hostile[:60], hostile)]})
    terminal, markdown, as_json = (against(folder, candidate, *how).stdout for how in ([], ["--markdown"], ["--json"]))
    for printed in (terminal, markdown, as_json):
        assert "@everyone" in printed and "[masked:api-key]" in printed
        assert API_KEY[:12] not in printed and not {"\x1b", "\u202e", "\x00"} & set(printed)
    outside = [token.content for token in MarkdownIt().enable("table").parse(markdown) if token.type != "fence"]
    assert not any(mark in text for text in outside for mark in ("Pass", "<", "@", "http"))
    assert len(markdown) < MARKDOWN_CHARS


@pytest.fixture
def model():
    with LLMServer(lambda request: prose(random.Random(request.user))) as server:
        yield server


def ask(model, *arguments, **env):
    return run("approved.jsonl", "--endpoint", f"{model.url}/v1", "--model", "new", "--json", *arguments, **env)


def test_a_candidate_is_asked_with_its_own_key_and_the_saved_files_give_the_same_verdict(folder, model):
    (folder / "prompt.txt").write_text("Be brief.\n")
    (folder / "tools.json").write_text(json.dumps([tool("refund")]))
    options = (
        "--system-prompt",
        "prompt.txt",
        "--tools",
        "tools.json",
        "--param",
        "seed=7",
        "--requests",
        40,
        "--save",
        "run",
    )
    result = ask(model, *options, KEELWATCH_CANDIDATE_KEY=API_KEY, OPENAI_API_KEY="not this")
    assert (result.exit_code, len(model.requests)) == (0, 40)
    sent = model.requests[0]
    assert sent.body == {
        "model": "new",
        "seed": 7,
        "tools": [tool("refund")],
        "messages": said(sent.user, system="Be brief."),
    }
    assert sent.headers["authorization"] == f"Bearer {API_KEY}"
    again = json.loads(run("run/approved.jsonl", "run/candidate.jsonl", "--json").stdout)
    assert (again["pairs"], again["p_value"]) == (40, json.loads(result.stdout)["p_value"])


def test_no_more_calls_run_at_once_than_were_allowed(model):
    three, slots, answer = threading.Barrier(3, timeout=30), threading.Semaphore(3), model.reply

    def reply(request):
        if not slots.acquire(blocking=False):
            return error(400, "Too many at once.")
        three.wait()
        slots.release()
        return answer(request)

    model.reply = reply
    assert json.loads(ask(model, "--concurrency", 3).stdout)["pairs"] == 60


def test_an_outage_is_waited_out_and_a_few_failures_are_reported(model):
    tried, answer = set(), model.reply

    def reply(request):
        if request.user == "Question 7?":
            return error(400, f"No: {request.user}")
        is_first = request.user not in tried
        tried.add(request.user)
        return error(503, "Busy.") if is_first else answer(request)

    model.reply = reply
    result = ask(model)
    assert (result.exit_code, json.loads(result.stdout)["candidate"]["unanswered"]) == (0, 1)
    assert result.stderr == "1 request: the service of new refused the request: HTTP 400\n"


def test_a_candidate_that_fails_often_is_given_up_and_gets_no_verdict(model):
    model.fail_with = 401
    result = ask(model)
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (2, "cannot_tell")
    assert len(model.requests) <= 7 + 3 and "HTTP 401; check its URL, model, key" in result.stderr


def test_a_filter_counts_as_a_refusal_and_a_refused_temperature_is_left_out(model):
    def reply(request):
        if "temperature" in request.body:
            return error(400, "Unsupported value: temperature")
        return Raw(400, {"error": {"code": "content_filter"}})

    model.reply = reply
    result = ask(model, "--param", "temperature=0")
    assert [each["kind"] for each in json.loads(result.stdout)["differences"] if each["examples"]] == [
        "refusals_gained"
    ]
    assert "refused a temperature" in result.stderr


def test_bad_settings_of_a_candidate_are_refused_before_any_call(folder, model):
    (folder / "tools.json").write_text('[{"description": "No name."}]')
    with pytest.raises(BadInputError, match=r"tools\.json must be a list of functions"):
        ask(model, "--tools", "tools.json")
    with pytest.raises(ConfigError, match="Not a directory"):
        ask(model, "--save", "tools.json/run")
    with pytest.raises(ConfigError, match="--endpoint must be an http"):
        run("approved.jsonl", "--endpoint", "localhost:8000")
    write_events(folder / "approved.jsonl", [row | {"step": "ab"[n % 2]} for n, row in enumerate(rows(1))])
    with pytest.raises(BadInputError, match="several steps"):
        ask(model, "--system-prompt", "tools.json")
    assert model.requests == []
    assert json.loads(ask(model, "--system-prompt", "tools.json", "--step", "a").stdout)["pairs"] == 30


def test_requests_come_from_the_history_with_a_reading_key_and_production_is_untouched(folder, model):
    tools = [tool("lookup"), tool("refund")]
    usual = {"agent_id": "bot", "model": "old", "tool_definitions": tools, "tool_calls": [call("lookup")]}
    chats = [said(f"Hi, I am {n}.", "Hello.", "Where is it?", system="Be kind.") for n in range(40)]
    events = [usual | {"messages": chat} for chat in chats]
    message = {"role": "assistant", "content": None, "tool_calls": [call("refund")]}
    model.reply = Raw(200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    (folder / "server").mkdir()
    with Deployment(folder / "server") as deployment:
        server = deployment.start()
        server.send(events[:30] + [event | {"environment": "staging"} for event in events[30:]])
        key = {"KEELWATCH_API_KEY": server.new_key("ci", "read")}
        server.settle()
        sealed = server.value("SELECT count() FROM ledger")
        options = ("--url", server.url, "--endpoint", f"{model.url}/v1")
        result = run("--agent", "bot", *options, **key)
        with pytest.raises(BadInputError, match="0 different requests of 'bto'"):
            run("--agent", "bto", *options, **key)
        server.settle()
        assert server.value("SELECT count() FROM ledger") == sealed
    assert result.exit_code == 1 and "refund in place of lookup: 30 of the pairs" in result.stdout
    assert sorted(json.dumps(each.body["messages"]) for each in model.requests) == sorted(map(json.dumps, chats[:30]))
    assert (model.requests[0].body["model"], model.requests[0].body["tools"]) == ("old", tools)
