"""Version, environment and step, and the other fields that `emit` takes for a release."""

import enum
import gc
import random

import openai
import pytest
from pydantic import BaseModel

import keelwatch
from keelwatch import Monitor, UnapprovedToolError
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.records.masking import Masker
from keelwatch.records.plain import parse_json, uncut
from keelwatch.records.tool_definitions import digests_of
from keelwatch.testing import capture
from tests.support.sdk import SECRET

TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def labels(event):
    return tuple(event.get(name) for name in ("version", "environment", "step"))


def test_an_argument_comes_before_the_context_the_monitor_and_the_variables(monitors, receiver, provider, monkeypatch):
    monkeypatch.setenv("KEELWATCH_VERSION", "from-variable")
    monkeypatch.setenv("KEELWATCH_ENVIRONMENT", "staging")
    monitor = monitors(environment="dev", step="chat")
    client = monitor.wrap(openai.OpenAI(base_url=provider.url, api_key="unused"), step="router")
    monitor.emit("q", "a")
    with keelwatch.context(version=7, step="extract"), keelwatch.context(environment=enum.Enum("E", {"QA": "qa"}).QA):
        monitor.emit("q", "a", step=" ")
        monitor.emit("q", "a", version="8", step="summary")
        client.with_options(timeout=30).responses.create(model="m", input="q")
        monitor.tool(lambda: "done", name="lookup")()
    assert monitor.flush(30)
    assert list(map(labels, receiver.events)) == [
        ("from-variable", "dev", "chat"),
        ("7", "qa", "extract"),
        ("8", "qa", "summary"),
        ("7", "qa", "router"),
        ("7", "qa", None),
    ]
    assert {question.get("environment") for question in receiver.questions} <= {"dev", "qa"}


def test_a_child_has_its_parents_version_and_not_its_step(monitor, sent):
    with keelwatch.context(step="plan"), keelwatch.context("planner", version="2"):
        monitor.emit("q", "a")
        with keelwatch.context("booker"):
            monitor.emit("q", "a")
    assert list(map(labels, sent())) == [("2", None, "plan"), ("2", None, None)]


def test_a_client_goes_on_reporting_once_its_monitor_is_collected(receiver, provider):
    client = Monitor(receiver.url, agent_id="bot").wrap(openai.OpenAI(base_url=provider.url, api_key="x"), version="2")
    gc.collect()
    client.responses.create(model="m", input="q")
    assert labels(receiver.wait_for(1)[0]) == ("2", None, None)


def test_emit_copies_and_masks_tools_and_they_outlast_an_outage(monitors, receiver):
    class Tool(BaseModel):
        name: str

    tools = {"a": {"name": "pay", "description": f"Uses {SECRET}"}, "b": Tool(name="find")}
    receiver.stop()
    with monitors(version="2") as first:
        first.emit("q", None, tool_definitions=tools.values(), error=TimeoutError("too slow"), seconds=1.5)
        tools["a"]["name"] = "changed afterwards"
    receiver.start()
    assert monitors(version="3").flush(30)
    (event,) = receiver.events
    assert event["tool_definitions"] == [{"name": "pay", "description": "Uses [masked:api-key]"}, {"name": "find"}]
    assert (event["version"], event["error"], event["seconds"]) == ("2", "TimeoutError: too slow", 1.5)


def test_tools_that_the_server_would_refuse_cost_the_event_nothing(monitor, sent):
    unread = iter([TOOL])
    for tools in (unread, ["weather"], TOOL, [TOOL] * 1_001, [{"description": "word " * 50_000}] * 5):
        monitor.emit("q", "a", tool_definitions=tools)
    monitor.emit("q", "a", tool_definitions=[])
    *marked, none = sent()
    assert len(marked) == 5 and none["tool_definitions"] == [] and list(unread) == [TOOL]
    for event in marked:
        assert "tool_definitions" not in event and event["metadata"]["tool_definitions"].startswith("[not captured")


def test_a_history_that_is_cut_keeps_its_system_prompt_and_nothing_joins_it(monitor, sent):
    prompt = {"role": "system", "content": "Be brief."}
    monitor.emit(messages=[prompt, *[{"role": "user", "content": "word " * 40_000}] * 20], tool_definitions=[TOOL])
    (event,) = sent()
    first, note, *_ = event["messages"]
    assert (first, note["role"], event["tool_definitions"]) == (prompt, "unknown", [TOOL])


def test_the_sdk_and_intake_come_to_the_same_digests():
    chance, masker = random.Random(5), Masker()
    leaves = [None, 1.0, 2**70, float("nan"), "é\ud800", SECRET, b"\xff", "4111 1111 1111 1111", "x" * 260_000, {1, 2}]

    def value(depth):
        if depth and chance.random() < 0.7:
            keys = chance.sample(["name", "id", "enum", "password", "value", "data", "parameters", 3], 3)
            items = [value(depth - 1) for _ in keys]
            return chance.choice([dict(zip(keys, items, strict=True)), items, tuple(items)])
        return chance.choices(leaves, [20] * 8 + [1, 20])[0]

    for _ in range(60):
        tools = OfferedTools.of([{"name": chance.choice("ab"), "id": value(0), "parameters": value(2)} for _ in "123"])
        received = uncut(parse_json(b"[%b]" % b",".join(tools.as_sent(masker))))
        assert tools.digests(masker, "salt") == digests_of(received, "salt")
        assert SECRET not in repr(received)


def test_a_test_can_play_the_approval_of_tools(monitor):
    new = {"name": "refund", "input_schema": {}}
    with capture() as captured, keelwatch.context(environment="test"):
        monitor.check({"tools": [new]})
        captured.approve_tools("bot", [TOOL])
        monitor.check({"tools": [TOOL]})
        with pytest.raises(UnapprovedToolError) as raised:
            monitor.check({"messages": [{"role": "user", "content": "Refund me."}], "tools": [TOOL, new]})
    (event,) = captured.events
    assert raised.value.tools == ("refund",)
    assert (event.request, event.tool_definitions, event.environment) == ("Refund me.", [TOOL, new], "test")
