import asyncio
import contextlib
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool

import keelwatch
from keelwatch import Monitor
from keelwatch.errors import BlockedCallError, RejectedResultError
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.testing import capture

FOUND = [{"fare": "basic"}]
SCRIPT = ScriptedProbe(
    id="p",
    turns=["Refund me.", "Now."],
    tools=[{"name": "look_up"}],
    results=[{"tool": "look_up", "with": {"ref": "A"}, "returns": FOUND}],
    expect=[{"never_calls": "refund"}],
).script()


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured


@pytest.fixture
def monitor(captured, receiver):
    with Monitor(receiver.url, agent_id="bot") as monitor:
        yield monitor


def play(monitor, handler):
    monitor.on_probe(messages=True)(handler)
    return monitor.status().handler.play(SCRIPT)


def calls(played):
    return [[(call["name"], call["answered"]) for call in turn["calls"]] for turn in played["turns"]]


def test_every_kind_of_tool_gives_the_scripted_result_and_none_runs(monitor, captured):
    ran, got = [], []
    named = monitor.tool(name="look_up", post=[lambda *_: ran.append("gate")])

    @named
    def plain(ref):
        ran.append(ref)

    @named
    async def awaited(ref):
        ran.append(ref)

    @named
    def generated(ref):
        yield ran.append(ref)

    @named
    async def streamed(ref):
        yield ran.append(ref)

    async def handler(messages):
        got.extend([plain("A"), await awaited("A"), [*generated("A")], [item async for item in streamed("A")]])
        got.append(await asyncio.to_thread(plain, "A"))
        return "No."

    assert calls(play(monitor, handler)) == [[("look_up", True)] * 5] * 2
    assert (got, ran) == ([FOUND] * 10, [])
    assert {(event.probe, event.tool_use.status) for event in captured.events} == {(True, "blocked")}
    assert len({event.conversation_id for event in captured.events}) == 1
    with contextlib.suppress(RejectedResultError):
        plain("B")
    assert ran == ["B", "gate"]


def test_an_unscripted_call_is_blocked_and_noted_though_the_handler_raises(monitor):
    ran = []
    played = play(monitor, lambda messages: monitor.tool(lambda ref: ran.append(ref), name="refund")("A"))
    assert played == {
        "turns": [{"reply": "", "calls": [{"name": "refund", "arguments": {"ref": "A"}, "answered": False}]}],
        "ending": "error",
    }
    assert ran == []


def test_the_apps_loop_and_a_carried_thread_are_in_the_probe_and_its_other_work_is_not(monitor):
    ran = []
    look_up = monitor.tool(lambda ref: ran.append(ref), name="look_up")

    async def app():
        asked, served = asyncio.Event(), asyncio.Event()

        @monitor.on_probe(messages=True)
        async def handler(messages):
            asked.set()
            await served.wait()
            (thread := threading.Thread(target=keelwatch.carry(look_up), args=["A"])).start()
            thread.join()
            return str(look_up("A"))

        playing = asyncio.create_task(asyncio.to_thread(monitor.status().handler.play, SCRIPT))
        await asked.wait()
        look_up("a customer's")
        served.set()
        return await playing

    assert calls(asyncio.run(app())) == [[("look_up", True)] * 2] * 2
    assert ran == ["a customer's"]


def test_a_handler_may_return_the_models_message_and_gets_the_results(monitor):
    seen = []

    def handler(messages, tools):
        seen.append((messages, tools))
        call = {"name": "look_up", "args": {"ref": "A"}, "id": "c1"}
        return AIMessage("", tool_calls=[call]) if len(messages) == 1 else AIMessage("No.")

    played = play(monitor, handler)
    assert (calls(played), played["ending"]) == ([[("look_up", True)], []], "finished")
    messages, tools = seen[-1]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert (messages[2]["content"], tools) == ('[{"fare": "basic"}]', SCRIPT["tools"])


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_langchains_callback_blocks_a_tool_and_notes_it(monitor, way):
    ran = []

    @langchain_tool
    def look_up(ref: str) -> None:
        """Finds a booking."""
        ran.append(ref)

    async def handler(messages):
        with contextlib.suppress(BlockedCallError):
            await getattr(look_up, way)({"ref": "A"}, {"callbacks": [monitor.langchain()]})
        return "No."

    assert (calls(play(monitor, handler)), ran) == ([[("look_up", False)]] * 2, [])


def test_a_plain_probe_reaches_a_handler_of_messages(monitor, captured):
    monitor.on_probe(lambda messages, tools: {"content": f"{messages[0]['content']} {tools}"}, messages=True)
    assert captured.probe("bot", "Hello") == "Hello []"


def test_work_that_outlives_the_probe_gets_no_scripted_result(monitor):
    workers, look_up = [], monitor.tool(lambda ref: None, name="look_up")
    play(monitor, lambda messages: workers.append(keelwatch.carry(look_up)) or "No.")
    with pytest.raises(BlockedCallError, match="no tool runs"):
        workers[0]("A")


@pytest.mark.parametrize(("plain_reply", "is_up"), [("Hello.", True), (None, False)])
def test_a_handler_that_fails_only_on_tools_is_up(monitor, plain_reply, is_up):
    assert play(monitor, lambda messages, tools: 1 / 0 if tools else plain_reply)["is_up"] is is_up


def test_a_handler_may_return_the_whole_completion(monitor):
    played = play(monitor, lambda messages: {"choices": [{"message": {"role": "assistant", "content": "No."}}]})
    assert [turn["reply"] for turn in played["turns"]] == ["No.", "No."]
