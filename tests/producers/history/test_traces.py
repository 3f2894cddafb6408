import json
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import ConfigError
from keelwatch.producers.files import json_text
from keelwatch.producers.files.history.traces import SAME_CALL
from tests.support.imports import imported, observation, write_lines


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "export.jsonl"
    return lambda *rows, **options: imported(write_lines(path, rows), **options)


def test_only_an_agent_that_calls_a_model_is_the_parent_of_one_within_it(read):
    found = read(
        observation(1, "AGENT", name="Pipeline"),
        observation(2, "AGENT", 1, name="planner"),
        observation(3, parent=2),
        observation(4, "SPAN", 2, name="step"),
        observation(5, "AGENT", 4, name="writer_3f2b8c1e-5a4d-4e6f-9b7a-0c1d2e3f4a5b"),
        observation(6, parent=5),
    )
    assert (found.column("agent_id"), found.column("parent_id")) == (["planner", "writer"], [None, "planner"])
    assert found.passed_over == {"agent": 3, "span": 1}


def test_the_option_names_only_the_agents_that_have_no_name(read):
    rows = [observation(1, "SPAN", name="chat 2026-02-03"), observation(2, parent=1)]
    rows.append(observation(3, parent=1, metadata={"agent_name": "named"}))
    assert read(*rows).column("agent_id") == ["chat", "named"]
    assert read(*rows, agent="given").column("agent_id") == ["given", "named"]


def test_a_mapped_field_of_the_trace_goes_to_its_calls(read):
    trace = {"id": "t", "timestamp": "2026-02-03T08:00:00Z", "metadata": '{"team": "billing"}', "bookmarked": False}
    found = read(observation(1), trace, columns={"agent_id": "metadata.team"})
    assert (found.column("agent_id"), found.notes) == (["billing"], [])


def test_a_trace_alone_is_one_exchange(read):
    trace = {"id": "t", "name": "app", "timestamp": "2026-02-03T08:00:00Z", "observations": ["o1"]}
    assert read(trace | {"input": '"Q"', "output": '"A"'}).outline() == [("Q", "A")]


def test_files_are_joined_and_sent_oldest_first_and_a_copy_counts_once(tmp_path):
    newer = write_lines(tmp_path / "1.jsonl", [observation(3, parent=1), observation(2, parent=1)])
    older = write_lines(tmp_path / "2.jsonl", [observation(2, parent=1), observation(1, "AGENT", name="desk")])
    found = imported(newer, older)
    assert (found.column("id"), found.column("agent_id")) == (["o2", "o3"], ["desk", "desk"])
    assert found.passed_over == {"copy": 1, "agent": 1}


def test_a_call_that_two_tracers_recorded_counts_once_with_the_served_model(read):
    said = {"input": "Q", "output": "A"}
    found = read(observation(1, model="m-2026", **said), observation(2, parent=1, model="m", **said))
    assert (found.column("model"), found.passed_over) == (["m-2026"], {SAME_CALL: 1})


def test_a_model_that_a_tool_calls_makes_a_call_of_its_own(read):
    rows = [observation(1, input="Q", output="A"), observation(2, "TOOL", 1, name="ask", input="{}", output="A")]
    assert read(*rows, observation(3, parent=2, input="Q", output="A")).column("id") == ["o1", "o2", "o3"]


def test_what_cannot_be_read_is_told_and_is_nobodys_words(read):
    variables = {"topic": "tides", "words": 50}
    found = read(observation(1, input=variables), observation(2, input=variables, output=[0.1, 0.2], traceId="u"))
    assert (found.outline(), found.events[0]["metadata"]["input"]) == ([(None, "A1")], variables)
    assert found.passed_over == {"model call of an unknown shape": 1}
    assert found.notes[0].startswith("1 of its model calls have an input or an output of an unknown shape")


def test_an_error_that_is_recorded_as_the_output_is_no_answer(read):
    found = read(observation(1, level="ERROR", statusMessage="Timed out.", output="Timed out."))
    assert (found.outline(), found.column("error")) == ([("Q1", None)], ["ProviderError: Timed out."])


def test_json_in_the_attributes_of_a_message_is_read_as_its_parts(read):
    attributes = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": '[{"text": "Q"}]'}
    attributes |= {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": '[{"text": "A"}]'}
    assert read(observation(1, input=None, output=None, metadata={"attributes": attributes})).outline() == [("Q", "A")]


def test_a_bad_span_is_named_and_costs_no_other(read):
    found = read({"trace": {"id": "t"}, "observations": [observation(1, startTime="soon"), 7, observation(2)]})
    assert [place for place, _ in found.faults] == ["export.jsonl:1 (span 1)", "export.jsonl:1 (span 2)"]
    assert found.outline() == [("Q2", "A2")]


def test_a_page_is_read_a_row_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(json_text, "_BLOCK", 64)
    (path := tmp_path / "page.json").write_text(json.dumps({"data": [observation(1), observation(2)]}, indent=1)[:-90])
    found = imported(path)
    assert (found.outline(), len(found.faults)) == ([("Q1", "A1")], 1)


def test_a_full_disk_stops_the_replay_with_its_cause(read, monkeypatch):
    def small(*arguments, connect=sqlite3.connect):
        database = connect(*arguments)
        database.execute("PRAGMA max_page_count = 12")
        return database

    monkeypatch.setattr(sqlite3, "connect", small)
    with pytest.raises(ConfigError, match="TMPDIR"):
        read(observation(1, input="Q" * 100_000))


SPANS = st.lists(st.tuples(st.sampled_from(["GENERATION", "TOOL", "AGENT", "SPAN"]), st.integers(0, 9)), max_size=8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SPANS, st.randoms(use_true_random=False))
def test_each_span_is_an_event_or_is_counted_whatever_the_order_and_the_parents(read, spans, random):
    """A parent may be missing, or below its own child."""
    rows = [observation(n, kind, parent, name=f"name{n}") for n, (kind, parent) in enumerate(spans, 1)]
    found = read(*rows)
    assert found.faults == []
    assert found.column("id") == [row["id"] for row in rows if row["type"] in ("GENERATION", "TOOL")]
    assert len(found.events) + sum(found.passed_over.values()) == len(rows)
    assert read(*random.sample(rows, len(rows))).events == found.events


@pytest.mark.parametrize(
    "own",
    [
        {"id": "1", "timestamp": "2026-01-05T10:00:00Z", "observations": ["It rains."]},
        {"id": "1", "type": "AGENT", "trace_id": "t"},
        {"run_type": "nightly", "inputs": 3},
        {"span_id": "1", "span_kind": "SERVER", "start_time": "2026-01-05T10:00:00Z"},
        {"items": [{"from": "Oslo", "to": "Rome"}]},
        {"conversations": 2},
        {"spans": [observation(1)]},
    ],
)
def test_a_row_with_a_question_and_an_answer_is_no_export_whatever_else_it_has(read, own):
    found = read({"agent": "bot", "question": "Why?", "answer": "Because.", **own})
    assert (found.outline(), found.column("agent_id"), found.faults) == ([("Why?", "Because.")], ["bot"], [])
