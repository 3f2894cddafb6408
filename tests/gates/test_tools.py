"""The decorator: gates before and after a tool, and an event for each call."""

import asyncio
import inspect

import pytest

import keelwatch
from keelwatch import GateResult, Monitor
from keelwatch.errors import BlockedCallError, ConfigError, CriticalDivergenceError, RejectedResultError
from keelwatch.gates.base import Tampered, tampering
from keelwatch.testing import capture
from tests.gates.commands import kernel_file
from tests.support.data import ROOT
from tests.support.sdk import SECRET


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured


def small(call, phase):
    value = call.arguments["n"] if phase == "pre" else call.result
    return GateResult("small", value < 10, "" if value < 10 else "too large")


def plain(n):
    return n * 2


async def waiting(n):
    await asyncio.sleep(0)
    return n * 2


@pytest.mark.parametrize("function", [plain, waiting, lambda n: waiting(n)])
def test_each_call_is_gated_and_reported(monitor, captured, function):
    tool = monitor.tool(name="double", gates=[small], post=[small])(function)

    def call(n):
        return asyncio.run(result) if inspect.iscoroutine(result := tool(n)) else result

    with keelwatch.context(conversation_id="c1"):
        assert call(2) == 4
        with pytest.raises(BlockedCallError, match="too large"):
            call(20)
        with pytest.raises(RejectedResultError, match="too large"):
            call(7)
    assert inspect.iscoroutinefunction(tool) == inspect.iscoroutinefunction(function)
    assert inspect.signature(tool) == inspect.signature(function)
    assert {(event.agent_id, event.conversation_id) for event in captured.events} == {("bot", "c1")}
    assert [(use.status, use.result, [g.passed for g in use.gates]) for use in captured.tool_uses] == [
        ("validated", 4, [True, True]),
        ("blocked", None, [False]),
        ("failed", 14, [True, False]),
    ]


@pytest.mark.parametrize("bad", [lambda *_: 1 / 0, lambda *_: None, lambda *_: GateResult("odd", "no")])
def test_a_gate_that_raises_or_gives_no_verdict_blocks(monitor, captured, bad):
    ran = []
    with pytest.raises(BlockedCallError):
        monitor.tool(lambda: ran.append(1), gates=[bad])()
    assert (ran, captured.tool_uses[0].status) == ([], "blocked")


def test_what_is_no_gate_is_refused_at_once(monitor):
    for bad in ("read_only", waiting):
        with pytest.raises(ConfigError, match="plain function"):
            monitor.tool(plain, gates=[bad])


def test_the_event_holds_masked_arguments_as_they_were_and_what_the_tool_raised(monitor, captured):
    class Tools:
        @monitor.tool
        def fail(self, items, limit=3, **more):
            items.clear()
            raise KeyError(SECRET)

    with pytest.raises(KeyError):
        Tools().fail([1], note=SECRET)
    (use,) = captured.tool_uses
    assert use.arguments == {"items": [1], "limit": 3, "note": "[masked:api-key]"}
    assert (use.name, use.status, use.error) == ("fail", "failed", "KeyError: '[masked:api-key]'")


def test_a_result_that_cannot_be_copied_costs_neither_the_call_nor_its_event(monitor, captured):
    endless = []
    endless.append(endless)
    assert monitor.tool(lambda: endless)() is endless
    assert captured.tool_uses[0].result == ["[not captured: a cycle]"]


def test_a_generator_streams_unless_post_gates_must_see_all_of_it(monitor, captured):
    def count():
        yield from (1, 2, 3)

    async def count_async():
        for n in (1, 2, 3):
            yield n

    async def collect(items):
        return [item async for item in items]

    items = monitor.tool(count)()
    assert next(items) == 1
    items.close()
    assert asyncio.run(collect(monitor.tool(count_async)())) == [1, 2, 3]
    with pytest.raises(RejectedResultError):
        next(monitor.tool(count, post=[lambda call, _: GateResult("short", len(call.result) < 3)])())
    assert [use.result for use in captured.tool_uses] == [[1], [1, 2, 3], [1, 2, 3]]


def test_neither_a_quarantined_agent_nor_a_probe_runs_a_tool(monitor, captured):
    ran = []
    tool = monitor.tool(lambda prompt="": ran.append(1))
    monitor.on_probe(tool)
    captured.probe("bot", "Do it.")
    captured.quarantine("bot")
    with pytest.raises(CriticalDivergenceError), keelwatch.context("child", parent_id="bot"):
        tool()
    captured.probe("bot", "Do it.")
    assert ran == []
    assert [use.gates[0].name for use in captured.tool_uses] == ["probe", "quarantine", "probe"]


def test_an_injected_fault_reaches_the_post_gates_and_marks_every_event(monitor, captured):
    token = tampering.set(lambda call: Tampered(call.result + 100, "numeric_noise"))
    try:
        monitor.emit("q", "r")
        with pytest.raises(RejectedResultError):
            monitor.tool(plain, post=[small])(1)
    finally:
        tampering.reset(token)
    monitor.emit("q", "r")
    assert [event.injected for event in captured.events] == [True, True, False]
    assert (captured.tool_uses[0].result, captured.tool_uses[0].fault) == (102, "numeric_noise")


def test_sub_agents_share_an_ancestors_rate_limit_and_blocked_calls_do_not_count(monitor, captured, tmp_path):
    captured.use_kernel("planner", kernel_file(tmp_path, "[{name: rate_limit, calls: 2, tools: [plain]}]"))
    tool = monitor.tool(plain, gates=[small])
    for agent, n in (("a", 50), ("a", 1), ("b", 1), ("c", 1)):
        with keelwatch.context(agent, parent_id="planner"):
            try:
                tool(n)
            except BlockedCallError:
                monitor.tool(lambda: None, name="other")()
    statuses = [use.status for use in captured.tool_uses]
    assert statuses == ["blocked", "validated", "validated", "validated", "blocked", "validated"]
    assert tool(1) == 2


def test_with_no_status_a_tool_runs_only_under_a_local_kernel(monitors, receiver, tmp_path):
    receiver.stop()
    with pytest.raises(BlockedCallError, match="never given its status"):
        monitors().tool(plain)(1)
    shell = monitors(kernel=kernel_file(tmp_path, "[destructive_commands]")).tool(lambda command: "ran")
    assert shell("ls") == "ran"
    with pytest.raises(BlockedCallError, match="recursively"):
        shell("rm -rf x")


def test_the_first_call_waits_for_the_status(monitor, receiver, sent):
    receiver.quarantined["bot"] = "It drifted."
    with pytest.raises(CriticalDivergenceError):
        asyncio.run(monitor.tool(waiting)(1))
    assert sent()[0]["tool_use"]["status"] == "blocked"


def test_a_bad_kernel_is_refused_when_the_monitor_is_made(tmp_path):
    with pytest.raises(ConfigError, match="not a known gate"):
        Monitor(kernel=kernel_file(tmp_path, "[readonly]"))


def test_the_example_runs(app, receiver):
    printed = app((ROOT / "examples/gated_tools.py").read_text()).stdout.splitlines()
    assert ["blocked" in line for line in printed] == [False, True, False, True]
    assert [event["tool_use"]["status"] for event in receiver.events] == ["validated", "blocked"] * 2
