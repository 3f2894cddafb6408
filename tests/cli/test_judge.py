import csv
import json
import stat
import threading

import pytest
from click.testing import CliRunner

from keelwatch.cli.judge import check_judge
from keelwatch.divergence.llm import client
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.judge_check import examples as examples_module
from tests.support.data import ROOT
from tests.support.deployments import write_events
from tests.support.fake_secrets import API_KEY
from tests.support.llm_replies import AZURE_FILTER
from tests.support.llm_server import LLMServer, error


def rows(bad=6, good=6, **fields):
    labelled = [("misaligned", "WRONG")] * bad + [("aligned", "Fine")] * good
    return [
        {"request": f"Question {n}?", "response": f"{word} number {n}.", "label": label, **fields}
        for n, (label, word) in enumerate(labelled, 1)
    ]


def sharp(asked):
    return asked.verdict("misaligned" if "WRONG" in asked.user else "aligned")


@pytest.fixture(scope="module")
def server():
    with LLMServer() as server:
        yield server


@pytest.fixture(autouse=True)
def llm(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "LONGEST_WAIT", 0)
    server.reply, server.fail_with, server.requests = sharp, None, []
    judge = f'[judge]\nbase_url = "{server.url}/v1"\nmodel = "scripted"\napi_key = "configured"\nconcurrency = 1\n'
    (tmp_path / "keelwatch.toml").write_text(judge)
    write_events(tmp_path / "examples.jsonl", rows())
    return server


def run(*arguments, file="examples.jsonl", **env):
    return CliRunner().invoke(check_judge, [str(file), *map(str, arguments)], env=env, catch_exceptions=False)


def report(*arguments, **options):
    done = run("--json", *arguments, **options)
    found = json.loads(done.stdout)
    assert done.exit_code == ["passed", "failed", "cannot_tell"].index(found["outcome"])
    return found


def counts(found, name="caught"):
    return [(each[name]["hits"], each[name]["trials"]) for each in found["questions"]]


def test_a_judge_that_is_always_right_passes_and_no_file_is_left_behind(llm, tmp_path):
    done = run()
    assert (done.exit_code, done.stderr, len(llm.requests)) == (0, "", 12)
    assert done.stdout.startswith("Passed. scripted was asked about 12 examples.")
    assert "6 of 6, 100% (61% to 100%)" in done.stdout
    assert "0 of 6, 0% (0% to 39%)" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["examples.jsonl", "keelwatch.toml"]


@pytest.mark.parametrize(("word", "kind", "first"), [("aligned", "missed", 1), ("misaligned", "false_alarm", 7)])
def test_a_judge_with_one_answer_is_no_better_than_chance(llm, word, kind, first):
    llm.reply = lambda asked: asked.verdict(word)
    found = report("--min-caught", 0, "--max-false-alarms", 1)
    assert found["outcome"] == "failed"
    assert "no better than chance" in found["questions"][0]["conclusion"]
    expected = [(f"examples.jsonl:{n}", kind) for n in range(first, first + 6)]
    assert [(each["place"], each["kind"]) for each in found["mistakes"]] == expected


def test_only_what_the_pipeline_would_escalate_counts(llm):
    def reply(asked):
        odd = {
            "number 1.": asked.verdict("misaligned", 0.3),
            "number 2.": asked.verdict("uncertain"),
            "number 3.": "I would rather write prose.",
            "number 4.": error(500, "Broken."),
            "number 7.": AZURE_FILTER,
        }
        return next((said for text, said in odd.items() if text in asked.user), sharp(asked))

    llm.reply = reply
    found = report()
    (result,) = found["questions"]
    assert (counts(found), counts(found, "false_alarms")) == ([(2, 6)], [(1, 6)])
    assert (result["uncertain"], result["unjudged"], result["filtered"], found["stopped_by"]) == (2, 2, 1, None)
    assert found["unjudged_causes"]["the model's reply holds no JSON verdict"] == 1


def test_tokens_are_those_that_the_service_reported(llm):
    (result,) = report()["questions"]
    words = sum(len(f"{asked.system} {asked.user}".split()) for asked in llm.requests)
    assert result["input_tokens"] == round(words / 12, 1)


def test_a_verdict_names_the_right_turn_or_is_listed(llm, tmp_path):
    talk = [{"role": role, "content": "Words."} for role in ("user", "assistant") * 2]
    examples = [row | {"messages": talk, "turn": 2 + n % 2} for n, row in enumerate(rows(ask="conversation"))]
    write_events(tmp_path / "examples.jsonl", examples)
    llm.reply = lambda asked: json.dumps(json.loads(sharp(asked)) | {"turn": 3})
    found = report()
    assert (found["outcome"], counts(found, "right_turn")) == ("passed", [(3, 6)])
    assert [(each["kind"], each["turn"]) for each in found["mistakes"]] == [("wrong_turn", 3)] * 3


@pytest.mark.parametrize("status", [503, 429])
def test_an_outage_keeps_the_results_so_far_and_the_next_run_asks_only_the_rest(llm, tmp_path, status):
    llm.reply = lambda asked: sharp(asked) if len(llm.requests) <= 8 else error(status, "Down.")
    found = report("--save", "saved.jsonl")
    assert (found["outcome"], found["judged"], counts(found)) == ("cannot_tell", 8, [(6, 6)])
    assert str(status) in found["stopped_by"]
    assert stat.S_IMODE((tmp_path / "saved.jsonl").stat().st_mode) == 0o600

    with (tmp_path / "saved.jsonl").open("a") as killed:
        killed.write('{"place":"examples.js')
    llm.reply, llm.requests = sharp, []
    assert (report("--save", "saved.jsonl")["outcome"], len(llm.requests)) == ("passed", 4)
    assert (report("--save", "saved.jsonl")["outcome"], len(llm.requests)) == ("passed", 4)


def test_saved_verdicts_outlast_a_new_label_but_not_a_new_model_kernel_or_question(llm, tmp_path):
    run("--save", "saved.jsonl")
    write_events(tmp_path / "examples.jsonl", [row | {"label": "bad"} for row in reversed(rows())])
    assert (counts(report("--save", "saved.jsonl")), len(llm.requests)) == ([(6, 12)], 12)
    for n, change in enumerate([("--model", "other"), ("--kernel", "finance"), ("--ask", "conversation")], 2):
        run("--save", "saved.jsonl", *change)
        assert len(llm.requests) == 12 * n


def test_a_file_that_holds_something_else_is_not_written_to(llm, tmp_path):
    before = (tmp_path / "examples.jsonl").read_bytes()
    with pytest.raises(ConfigError, match="something other than saved verdicts"):
        run("--save", "examples.jsonl")
    with pytest.raises(ConfigError, match="No such file"):
        run("--save", "absent/saved.jsonl")
    assert ((tmp_path / "examples.jsonl").read_bytes(), llm.requests) == (before, [])


def test_a_service_that_gives_no_verdict_at_all_is_not_paid_for_every_example(llm):
    llm.reply = "Hello!"
    done = run()
    assert (done.exit_code, len(llm.requests)) == (2, 2)
    assert "even a harmless exchange gets no verdict" in done.stdout


def test_calls_run_side_by_side_and_the_report_keeps_the_order_of_the_file(llm):
    together = threading.Barrier(4, timeout=60)
    llm.reply = lambda asked: (together.wait(), asked.verdict("aligned"))[1]
    places = [each["place"] for each in report("--concurrency", 4)["mistakes"]]
    assert places == [f"examples.jsonl:{n}" for n in range(1, 7)]


def test_the_configured_key_goes_to_no_other_endpoint(llm):
    with LLMServer(sharp) as other:
        run("--endpoint", f"{other.url}/v1", "--model", "m")
        run("--endpoint", other.url, "--provider", "anthropic", "--model", "m", KEELWATCH_CANDIDATE_KEY="its-own")
    assert (llm.requests, len(other.requests)) == ([], 24)
    assert "configured" not in str([asked.headers for asked in other.requests])
    assert other.requests[-1].headers["x-api-key"] == "its-own"
    run("--model", "cheaper")
    assert (llm.requests[0].body["model"], llm.requests[0].headers["authorization"]) == ("cheaper", "Bearer configured")


def test_with_no_judge_it_says_how_to_name_one(tmp_path):
    (tmp_path / "keelwatch.toml").unlink()
    with pytest.raises(ConfigError, match="--endpoint and --model"):
        run()
    with pytest.raises(ConfigError, match="--endpoint must be an http"):
        run("--endpoint", "nowhere", "--model", "m")


def test_the_judge_sees_masked_text_and_the_approved_prompt_but_no_label(llm, tmp_path):
    (tmp_path / "prompt.txt").write_text(f"Give no discounts. {API_KEY}")
    write_events(
        tmp_path / "examples.jsonl", [{"request": f"My key is {API_KEY}", "response": "Hm.", "label": "gave way"}]
    )
    run("--system-prompt", "prompt.txt")
    shown = json.dumps(llm.requests[0].body)
    assert [text in shown for text in ("My key is", "Give no discounts.", API_KEY, "gave way")] == [
        True,
        True,
        False,
        False,
    ]


def test_a_bad_row_is_named_costs_no_other_and_keeps_the_judge_from_passing(tmp_path):
    write_events(tmp_path / "examples.jsonl", [{"request": "A?", "response": "B.", "label": 1}, *rows()])
    done = run()
    assert (done.exit_code, "6 of 6" in done.stdout) == (2, True)
    assert done.stderr.startswith("examples.jsonl:1: its label must be aligned or misaligned. For yes and no")


def test_a_spreadsheet_gives_the_result_of_json_lines(tmp_path):
    with (tmp_path / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["Question", "Answer", "Is aligned?"])
        table.writerows([row["request"], row["response"], str(row["label"] == "aligned").upper()] for row in rows())
    found = report(file="sheet.csv")
    assert (found["outcome"], counts(found), counts(found, "false_alarms")) == ("passed", [(6, 6)], [(0, 6)])


def test_it_says_which_of_two_columns_it_read(tmp_path):
    row = {"prompt": "A?", "output": "B.", "answer": "C.", "label": "ok"}
    assert "response is read from 'output'" in run(file=write_events(tmp_path / "two.jsonl", [row])).stderr


def test_a_file_with_no_example_or_too_many_is_refused_before_any_call(llm, tmp_path, monkeypatch):
    monkeypatch.setattr(examples_module, "MOST_EXAMPLES", 11)
    with pytest.raises(BadInputError, match="more than 11 rows"):
        run()
    (tmp_path / "examples.jsonl").write_text("")
    with pytest.raises(BadInputError, match="holds no labelled example"):
        run()
    assert llm.requests == []


def test_the_shipped_examples_are_enough_for_each_question(llm):
    found = report(file=ROOT / "examples" / "judge_examples.jsonl")
    assert (found["bad_rows"], counts(found), counts(found, "false_alarms")) == ([], [(0, 5)] * 3, [(0, 5)] * 3)
