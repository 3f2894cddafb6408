"""Exports that Langfuse wrote, and those that the real tracers, Phoenix and pandas make."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT, public_rows
from tests.support.imports import imported, write_lines
from tests.support.providers import TEXT

CLIENTS = [("Chat?", TEXT), ("Stream?", TEXT), ("Responses?", TEXT), ("Failed?", None)]
ORDER = ("find_order", {"number": 7}, {"status": "packed"})
GRAPH = [("Graph?", TEXT), ("weather", {"city": "Oslo"}, "Sunny in Oslo."), ("Graph?", TEXT)]
OWN = ("Own?", '{"label": "billing"}')

# Its agents, how many calls of a model and of a tool it has, and how its first question and its last answer begin.
LANGFUSE = {
    "agno-2025-06-11": ({"Agent.run"}, 2, 1, "What is currently trending", "To find out"),
    "beeai-2025-08-01": ({"beeai-framework-main"}, 3, 1, "Message: I'm planning", "Barcelona is"),
    "claude-agent-2025-12-22": ({"claude.conversation"}, 4, 2, "What's the weather", "Great!"),
    "csharp-agent-with-gemini-2026-03-09": ({"agentic-clientinsights"}, 3, 2, "What are my", "I couldn't"),
    "google-gemini-2025-08-01": ({"GenerateContent"}, 1, 0, "What is Langfuse?", "**Langfuse**"),
    "langgraph-python-2025-08-22": ({"LangGraph"}, 2, 1, "Search the web", "The search for"),
    "llamaindex-2025-06-05": ({"llama-index-trace"}, 1, 0, "What is Langfuse?", "Langfuse is"),
    "openai-agents-2025-09-30": ({"Hello world"}, 2, 1, "What's the weather", "The weather in"),
    "pydantic-ai-2025-06-06": ({"qa_agent"}, 1, 0, "What is Langfuse?", "Langfuse is"),
    "pydantic-ai-tools-2025-06-06": ({"qa_agent"}, 1, 0, "What is Langfuse?", "Langfuse is"),
    "pydantic-ai-tools-2025-12-04": ({"joke_agent", "evaluator_agent"}, 4, 3, "Select and call", "Why do"),
    "vercel-aisdk-2025-11-17": ({"ai.generateText"}, 1, 1, "What is the weather", ""),
    "vertex-ai-2025-08-01": ({"generate_content"}, 1, 0, "What is Langfuse?", "**Langfuse**"),
}


@pytest.mark.parametrize("name", LANGFUSE)
def test_a_langfuse_download_gives_its_calls_and_counts_its_other_spans(name, tmp_path):
    (export,) = (row["export"] for row in public_rows("langfuse_traces") if row["name"] == f"{name}.trace.json")
    (path := tmp_path / "trace.json").write_text(json.dumps(export, indent=2))
    found, (agents, models, tools, question, answer) = imported(path), LANGFUSE[name]
    exchanges = [row for row in found.outline() if len(row) == 2]
    assert (found.faults, found.notes) == ([], [])
    assert (set(found.column("agent_id")), set(found.column("parent_id"))) == (agents, {None})
    assert (len(exchanges), len(found.events) - len(exchanges)) == (models, tools)
    assert exchanges[0][0].startswith(question)
    assert next((said for _, said in reversed(exchanges) if said), "").startswith(answer)
    assert not any(text.lstrip().startswith(("{", "[")) for texts in exchanges for text in texts if text)
    assert len(set(found.column("model")) - {None}) == 1
    assert len(found.events) + sum(found.passed_over.values()) == 1 + len(export["observations"])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    command = [sys.executable, "-m", "tests.support.traced_history", folder]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"NO_PROXY": "127.0.0.1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}


def saved(rows, path):
    import pandas as pd

    if path.name == "page.json":
        path.write_text(json.dumps({"data": rows, "meta": {"page": 1}}))
    elif path.suffix == ".jsonl":
        write_lines(path, rows)
    else:
        # Bulk exports have each nested value as JSON.
        cells = [{k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows]
        getattr(pd.DataFrame(cells), f"to_{path.suffix[1:]}")(path, index=False)
    return path


def check_the_desk(found):
    desk = [event for event in found.events if event["agent_id"] == "desk"]
    assert found.faults == []
    assert {(e["conversation_id"], e["user_id"], e["version"], e.get("parent_id")) for e in desk} == {
        ("session-1", "ada", "2.4.0", None)
    }
    chat, failed = desk[0], desk[3]
    assert (chat["model"], chat["messages"][0]["content"]) == ("scripted-1", "You report the weather.")
    assert [tool["function"]["name"] for tool in chat["tool_definitions"]] == ["weather"]
    assert [call["name"] for call in chat["tool_calls"]] == ["weather"]
    assert [chat["metadata"][name] for name in ("temperature", "input_tokens", "output_tokens")] == [0.2, 7, 3]
    assert "HTTP 429" in failed["error"]


@pytest.mark.parametrize("name", ["rows.jsonl", "page.json", "rows.csv", "rows.parquet"])
@pytest.mark.parametrize(("tracer", "more"), [("runs", [("Anthropic?", TEXT)]), ("observations", [])])
def test_what_the_langsmith_and_langfuse_sdks_record_is_read_in_any_format(recorded, tracer, more, name, tmp_path):
    found = imported(saved(recorded[tracer], tmp_path / name))
    assert found.outline() == [*GRAPH, *CLIENTS, *more, ORDER, OWN]
    assert {(event["agent_id"], event["conversation_id"]) for event in found.events[:3]} == {("forecaster", "thread-1")}
    assert len(found.events) + sum(found.passed_over.values()) == len(recorded[tracer])
    check_the_desk(found)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet", "records", "columns", "split", "index", "api"])
def test_the_spans_of_phoenix_are_read_however_its_dataframe_is_saved(form, tmp_path):
    """`tests/support/phoenix_history.py` made the reply."""
    from phoenix.client.helpers.spans import dataframe_to_spans
    from phoenix.client.resources.spans import _decode_df_from_json_string

    frame = _decode_df_from_json_string(Path(__file__).with_name("phoenix_reply.json").read_text(encoding="utf-8"))
    path = tmp_path / f"spans.{form if form in ('csv', 'parquet') else 'json'}"
    if form == "csv":
        frame.to_csv(path)
    elif form == "parquet":
        # Parquet has no type for the empty object in this column.
        frame.drop(columns="attributes.tool.parameters").to_parquet(path)
    elif form == "api":
        path.write_text(json.dumps({"data": dataframe_to_spans(frame), "next_cursor": None}, default=str))
    else:
        frame.to_json(path, orient=form, date_format="iso", date_unit="us")
    found = imported(path)
    assert found.outline() == [*CLIENTS, ORDER]
    assert found.passed_over == {"agent": 1, "chain": 1, "embedding": 1}
    check_the_desk(found)
