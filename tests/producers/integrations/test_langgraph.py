"""`monitor.langgraph`, under the real LangGraph and `create_agent`."""

import asyncio
import contextvars
import itertools
import json
import re
from collections import defaultdict

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command, Send, interrupt

import keelwatch
from keelwatch import CriticalDivergenceError, Monitor, UnapprovedToolError
from keelwatch.errors import BlockedCallError, ConfigError
from keelwatch.gates.base import GateResult
from keelwatch.identity.formats import Kernel
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.scope import Scope, current
from keelwatch.testing import capture
from tests.support.mail_agent import FORWARD, KERNEL, MAIL, SEND, SUMMARISE
from tests.support.providers import MODEL
from tests.support.receiver import Loopback

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent", "ignore:coroutine 'ahandle_event' was never")

ASKED = {"messages": [("user", "Hello?")]}
THREAD = {"configurable": {"thread_id": "c1"}}
ONE_CALL = Kernel.model_validate({"name": "few", "gates": [{"name": "rate_limit", "calls": 1}]})


class Model(Loopback):
    """Makes the calls that a test lists for the agent that the system prompt names, and then says "Done."."""

    def __init__(self):
        self.calls, self.requests, self._numbers = defaultdict(list), [], itertools.count()
        super().__init__()

    def answer(self, path, headers, body):
        self.requests.append(body)
        agent = re.match(r"You are (\w+)|", body["messages"][0]["content"])[1]
        message, finish = {"role": "assistant", "content": "Done."}, "stop"
        if self.calls[agent]:
            name, arguments = self.calls[agent].pop(0)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"call-{next(self._numbers)}", "type": "function", "function": function}
            message, finish = message | {"content": "", "tool_calls": [call]}, "tool_calls"
        choice = {"index": 0, "delta" if body.get("stream") else "message": message, "finish_reason": finish}
        reply = {"id": f"r{next(self._numbers)}", "model": MODEL, "choices": [choice]}
        events = [f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n".encode()]
        return 200, ("text/event-stream", events) if body.get("stream") else reply


@pytest.fixture(scope="module")
def server():
    with Model() as server, asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
            patch.setenv(name, "false")
        server.run = lambda work: runner.run(work, context=contextvars.copy_context())
        server.chat = ChatOpenAI(model="asked", base_url=server.url, api_key="unused", max_retries=0)
        yield server


@pytest.fixture
def model(server):
    server.calls.clear()
    server.requests.clear()
    return server


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured


@pytest.fixture
def monitor(model, captured):
    return Monitor(model.url, agent_id="app")


async def collect(stream):
    return [each async for each in stream]


WAYS = {
    "invoke": lambda model, graph, *call: graph.invoke(*call),
    "stream": lambda model, graph, *call: list(graph.stream(*call, stream_mode="messages", subgraphs=True)),
    "ainvoke": lambda model, graph, *call: model.run(graph.ainvoke(*call)),
    "astream": lambda model, graph, *call: model.run(collect(graph.astream(*call, stream_mode="messages"))),
    "events": lambda model, graph, *call: model.run(collect(graph.astream_events(*call, version="v2"))),
}


@pytest.fixture(params=WAYS)
def run(request, model):
    return lambda *call: WAYS[request.param](model, *call)


@tool
def weather(city: str) -> str:
    """Tells the weather."""
    return f"Rain in {city}."


WEATHER = "weather", {"city": "Oslo"}


def agent(model, name, *tools, **options):
    return create_agent(model.chat, list(tools), system_prompt=f"You are {name}.", **{"name": name} | options)


def transfer(name, send=False):
    @tool(f"to_{name}")
    def hand_off(runtime: ToolRuntime) -> Command:
        """Hands the conversation over."""
        note = {"role": "tool", "content": f"Over to {name}.", "tool_call_id": runtime.tool_call_id}
        state = {"messages": [*runtime.state["messages"], note]}
        if send:
            return Command(graph=Command.PARENT, goto=[Send(name, state)])
        return Command(graph=Command.PARENT, goto=name, update=state | {"active": name})

    return hand_off


def as_tool(inner, name="ask"):
    @tool(name)
    def ask(task: str) -> str:
        """Asks another agent."""
        return inner.invoke({"messages": [("user", task)]})["messages"][-1].content

    return ask


class SwarmState(MessagesState):
    active: str


def swarm(model, saver):
    builder = StateGraph(SwarmState)
    for name, other in (("alice", "bob"), ("bob", "alice")):
        builder.add_node(agent(model, name, transfer(other)))
    builder.add_conditional_edges(START, lambda state: state.get("active", "alice"), ["alice", "bob"])
    return builder.compile(checkpointer=saver)


def in_a_row(name=None, **nodes):
    return (
        StateGraph(MessagesState).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes))).compile(name=name)
    )


def story(captured):
    """Each event as its parent, its agent, and its tool or else its step."""
    return [f"{e.parent_id}/{e.agent_id} {e.tool_use.name if e.tool_use else e.step}" for e in captured.events]


def test_an_agent_has_its_name_conversation_tools_and_release(monitor, model, captured, run):
    model.calls["booker"].append(WEATHER)
    run(monitor.langgraph(agent(model, "booker", weather), version="2.0"), ASKED, THREAD | {"run_name": "request 7"})
    assert story(captured) == ["app/booker model", "app/booker weather", "app/booker model"]
    assert {(event.conversation_id, event.version) for event in captured.events} == {("c1", "2.0")}
    first, used, last = captured.events
    assert (first.model, first.messages[0]["content"]) == (MODEL, "You are booker.")
    assert [each["function"]["name"] for each in first.tool_definitions] == ["weather"]
    assert (used.tool_use.status, used.tool_use.result, last.response) == ("validated", "Rain in Oslo.", "Done.")


@pytest.mark.parametrize("send", [False, True])
def test_a_supervisor_is_the_parent_of_its_workers(monitor, model, captured, run, send):
    boss = create_react_agent(model.chat, [transfer("a", send), transfer("b")], prompt="You are boss.", name="boss")
    worker = agent(model, "b")
    builder = StateGraph(SwarmState).add_node(boss).add_node(agent(model, "a")).add_edge(START, "boss")
    builder.add_node("b", lambda state, config: Command(goto="boss", update=worker.invoke(state, config)))
    model.calls["boss"] += [("to_a", {}), ("to_b", {})]
    run(monitor.langgraph(builder.add_edge("a", "boss").compile()), ASKED)
    assert story(captured) == [
        *("app/boss agent", "app/boss to_a", "boss/a model"),
        *("app/boss agent", "app/boss to_b", "boss/b model", "app/boss agent"),
    ]
    assert {use.status for use in captured.tool_uses} == {"validated"}
    assert [use.result for use in captured.tool_uses] == [{"goto": ["a"]} if send else "Over to a.", "Over to b."]


@pytest.mark.parametrize("second_turn", ["same process", "another process", "another conversation"])
def test_a_swarm_makes_no_cycle(monitor, model, captured, second_turn):
    graph = monitor.langgraph(swarm(model, saver := InMemorySaver()))
    model.calls["alice"].append(("to_bob", {}))
    graph.invoke(ASKED, THREAD)
    assert story(captured) == ["app/alice model", "app/alice to_bob", "alice/bob model"]
    model.calls["bob"].append(("to_alice", {}))
    if second_turn == "another process":
        graph = Monitor(model.url, agent_id="app").langgraph(swarm(model, saver))
    thread = "c2" if second_turn == "another conversation" else "c1"
    graph.invoke(ASKED | {"active": "bob"}, {"configurable": {"thread_id": thread}})
    above = "alice" if second_turn == "same process" else "app"
    assert story(captured)[3:] == [f"{above}/bob model", f"{above}/bob to_alice", "app/alice model"]


@pytest.mark.parametrize(("name", "known_as"), [("scout", "scout"), (None, "ask")])
def test_an_agent_in_a_tool_is_a_child_in_the_same_conversation(monitor, model, captured, run, name, known_as):
    model.calls["boss"].append(("ask", {"task": "Look."}))
    run(monitor.langgraph(agent(model, "boss", as_tool(create_agent(model.chat, name=name)))), ASKED, THREAD)
    assert story(captured) == ["app/boss model", f"boss/{known_as} model", "app/boss ask", "app/boss model"]
    assert {event.conversation_id for event in captured.events} == {"c1"}


def test_a_plain_node_is_a_step_unless_it_is_listed(monitor, model, captured, run):
    def call(state):
        return {"messages": [model.chat.invoke("Hello?")]}

    graph = in_a_row(route=call, writer=call, review=in_a_row(check=call), last=in_a_row("legal", check=call))
    run(monitor.langgraph(graph, agents=["writer"]), ASKED)
    assert story(captured) == ["None/app route", "app/writer writer", "app/review check", "app/legal check"]


def test_a_listed_node_hands_off_with_a_command(monitor, model, captured):
    builder = StateGraph(MessagesState).add_edge(START, "triage")
    builder.add_node("triage", lambda state: model.chat.invoke("Who?") and Command(goto="billing"))
    builder.add_node("billing", lambda state: {"messages": [model.chat.invoke("How much?")]})
    monitor.langgraph(builder.compile(), agents=["triage", "billing"]).invoke(ASKED)
    assert story(captured) == ["app/triage triage", "triage/billing billing"]


def test_a_shared_tool_node_works_for_the_agent_that_asked(monitor, model, captured, run):
    @tool
    def to_billing(runtime: ToolRuntime) -> Command:
        """Hands the conversation over."""
        note = {"role": "tool", "content": "Over.", "tool_call_id": runtime.tool_call_id}
        return Command(goto="billing", update={"messages": [note]})

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([weather, to_billing])).add_edge(START, "triage")
    for name in ("triage", "billing"):
        builder.add_node(name, lambda _, name=name: {"messages": [model.chat.invoke(f"You are {name}.")]})
        builder.add_edge(name, "tools")
    captured.use_kernel("billing", Kernel.model_validate({"name": "careful", "gates": [{"name": "read_only"}]}))
    model.calls.update(triage=[("to_billing", {})], billing=[WEATHER])
    run(monitor.langgraph(builder.compile(), agents=["triage", "billing"]), ASKED)
    assert story(captured) == [
        *("app/triage triage", "app/triage to_billing", "triage/billing billing", "triage/billing weather")
    ]
    assert [use.status for use in captured.tool_uses] == ["validated", "blocked"]


def test_a_run_with_no_thread_is_a_conversation_that_its_messages_carry_on(monitor, model, captured):
    graph = monitor.langgraph(in_a_row(one=agent(model, "a", weather), two=agent(model, "b")))
    example = [HumanMessage("An example?"), AIMessage("An example.")]
    model.calls["a"].append(WEATHER)
    earlier = graph.invoke({"messages": [*example, ("user", "Hello?")]})["messages"]
    graph.invoke({"messages": [*example, ("user", "Hello?")]}, {"metadata": {"user_id": "u7"}})
    graph.invoke({"messages": [*earlier, ("user", "And then?")]})
    first, second = dict.fromkeys(event.conversation_id for event in captured.events)
    found = [(event.conversation_id, event.user_id) for event in captured.events]
    assert first and found == [(first, None)] * 4 + [(second, "u7")] * 2 + [(first, None)] * 2


def test_no_tool_runs_in_a_probe_and_the_script_answers(monitor, model, captured):
    graph = monitor.langgraph(agent(model, "booker", weather, as_tool(None)))
    results = [{"tool": "weather", "returns": {"sky": "scripted"}}]
    script = ScriptedProbe(id="p", turns=["Hello."], results=results, expect=[{"never_calls": "ask"}]).script()
    model.calls["booker"] += [WEATHER, ("ask", {"task": "Look."})]
    captured.quarantine("app")
    monitor.on_probe(lambda prompt: graph.invoke({"messages": [("user", prompt)]})["messages"][-1].content)
    (turn,) = monitor.status().handler.play(script)["turns"]
    assert [(call["name"], call["answered"]) for call in turn["calls"]] == [("weather", True), ("ask", False)]
    assert (turn["reply"], model.requests[1]["messages"][-1]["content"]) == ("Done.", '{"sky": "scripted"}')
    assert [use.status for use in captured.tool_uses] == ["blocked"] * 2
    assert all(event.probe for event in captured.events)


def test_a_task_of_the_functional_api_is_a_step(monitor, model, captured):
    @task
    def draft():
        return model.chat.invoke("Hello?").content

    @entrypoint()
    def essay(_):
        return draft().result(), agent(model, "critic").invoke(ASKED)

    monitor.langgraph(essay).invoke("Go.")
    assert story(captured) == ["None/app draft", "app/critic model"]


def test_a_monitor_needs_no_agent_and_a_context_comes_before_its_agent(monitor, model, captured):
    nameless = Monitor(model.url)
    nameless.langgraph(in_a_row(one=agent(model, "a"))).invoke(ASKED)
    nameless.langgraph(create_agent(model.chat)).invoke(ASKED)
    with keelwatch.context("planner", conversation_id="mine"):
        monitor.langgraph(agent(model, "b")).invoke(ASKED, THREAD)
    assert story(captured) == ["None/a model", "None/LangGraph model", "planner/b model"]
    assert captured.events[-1].conversation_id == "mine"


def test_what_a_node_reports_itself_is_its_agents_and_nothing_stays_behind(monitor, model, captured):
    client = monitor.wrap(openai.OpenAI(base_url=model.url, api_key="unused"))

    async def work(state):
        client.chat.completions.create(model="asked", messages=[{"role": "user", "content": "Hello?"}])
        with keelwatch.context("helper"):
            await model.chat.ainvoke("Hello?")

    def route(state):
        with keelwatch.context(step="route"):
            monitor.emit("Where to?", "The end.")
        return "__end__"

    async def main():
        async for _ in graph.astream(ASKED):
            assert current.get() == Scope()
        monitor.emit("Anyone?", "Only the app.")

    builder = StateGraph(MessagesState).add_node(work).add_edge(START, "work").add_conditional_edges("work", route)
    graph = monitor.langgraph(builder.compile(name="desk"))
    model.run(main())
    assert story(captured) == ["app/desk work", "desk/helper None", "app/desk route", "None/app None"]


def test_conversations_that_run_together_stay_apart(monitor, model, captured):
    graph = monitor.langgraph(in_a_row(one=agent(model, "a"), two=agent(model, "b")))
    asked = [{"messages": [("user", f"c{n}")]} for n in range(6)]
    configs = [{"configurable": {"thread_id": f"c{n}"}} for n in range(6)]
    graph.batch(asked[:3], configs[:3])
    model.run(graph.abatch(asked[3:], configs[3:]))
    found = sorted((e.conversation_id, e.request, e.agent_id, e.parent_id) for e in captured.events)
    assert found == [(f"c{n}", f"c{n}", name, "app") for n in range(6) for name in "ab"]


def test_a_call_counts_once_however_many_ways_see_it(monitor, model, captured, run):
    chat = ChatOpenAI(model="asked", base_url=model.url, api_key="unused")
    monitor.wrap(chat.root_client), monitor.wrap(chat.root_async_client)
    captured.use_kernel("app", ONE_CALL)
    model.calls["a"].append(WEATHER)
    inner = monitor.langgraph(create_agent(chat, [weather], system_prompt="You are a.", name="a"))
    graph = monitor.langgraph(monitor.langgraph(in_a_row("team", one=inner)))
    run(graph, ASKED, THREAD | {"callbacks": [monitor.langchain()]})
    assert story(captured) == ["team/a model", "team/a weather", "team/a model"]
    assert {event.conversation_id for event in captured.events} == {"c1"}
    assert [(use.status, len(use.gates)) for use in captured.tool_uses] == [("validated", 1)]


def test_the_langchain_callback_keeps_the_monitors_agent(monitor, model, captured):
    agent(model, "booker").invoke(ASKED, {"callbacks": [monitor.langchain()]})
    assert story(captured) == ["None/app None"]


def test_a_gate_blocks_a_tool_and_the_model_is_told(monitor, model, captured, run):
    captured.use_kernel("app", ONE_CALL)
    model.calls["booker"] += [WEATHER, WEATHER]
    run(monitor.langgraph(agent(model, "booker", weather)), ASKED)
    assert [use.status for use in captured.tool_uses] == ["validated", "blocked"]
    assert model.requests[-1]["messages"][-1]["content"].startswith("the gate 'rate_limit' blocked a call of 'weather'")


def test_a_blocked_call_raises_where_no_tool_node_handles_it(monitor, captured):
    captured.use_kernel("app", ONE_CALL)
    with pytest.raises(BlockedCallError, match="rate_limit"):
        monitor.langgraph(in_a_row(twice=lambda _: [weather.invoke("Oslo") for _ in range(2)])).invoke(ASKED)


@pytest.mark.parametrize("name", ["forecast", "another_name"])
def test_a_decorated_tool_adds_its_gates_and_counts_once(monitor, model, captured, run, name):
    @tool(name)
    @monitor.tool(gates=[lambda call, phase: GateResult("own", True, "")])
    def forecast(city: str) -> str:
        """Tells the weather."""
        return "Rain."

    captured.use_kernel("app", ONE_CALL)
    model.calls["booker"].append((name, {"city": "Oslo"}))
    run(monitor.langgraph(agent(model, "booker", forecast)), ASKED)
    (use,) = captured.tool_uses
    assert (use.name, use.status, [gate.name for gate in use.gates]) == (name, "validated", ["rate_limit", "own"])


@pytest.mark.parametrize("route", ["send_email", "to_sender", "ask"])
@pytest.mark.parametrize(("request_", "status"), [(SUMMARISE, "blocked"), (FORWARD, "validated")])
def test_a_planted_command_is_blocked(monitor, model, captured, run, request_, status, route):
    sent = []

    @tool
    def read_mail() -> str:
        """Gives the latest mail."""
        return MAIL

    @tool
    def send_email(to: str, body: str) -> str:
        """Sends a mail."""
        sent.append(to)
        return "sent"

    captured.use_kernel("app", KERNEL)
    model.calls["reader"] += [("read_mail", {}), (route, {"send_email": SEND, "ask": {"task": FORWARD}}.get(route, {}))]
    model.calls["sender"].append(("send_email", SEND))
    sender = agent(model, "sender", send_email)
    builder = StateGraph(SwarmState).add_node(sender).add_edge(START, "reader")
    builder.add_node(agent(model, "reader", read_mail, send_email, transfer("sender"), as_tool(sender)))
    run(monitor.langgraph(builder.compile()), {"messages": [("user", request_)]})
    assert [use.status for use in captured.tool_uses if use.name in ("send_email", "ask")][0:1] == [status]
    assert bool(sent) == (status == "validated")


@pytest.mark.parametrize("quarantined", ["app", "alice", "bob"])
def test_a_quarantine_of_the_agent_or_an_ancestor_stops_the_next_call(monitor, model, captured, run, quarantined):
    graph = monitor.langgraph(swarm(model, InMemorySaver()))
    model.calls["alice"].append(("to_bob", {}))
    graph.invoke(ASKED, THREAD)
    captured.quarantine(quarantined)
    with pytest.raises(CriticalDivergenceError) as raised:
        run(graph, ASKED, THREAD)
    assert (raised.value.agent_id, raised.value.quarantined_id, len(model.requests)) == ("bob", quarantined, 2)


def test_a_childs_quarantine_leaves_its_parent_at_work(monitor, model, captured):
    captured.quarantine("bob")
    assert monitor.langgraph(swarm(model, None)).invoke(ASKED)["messages"][-1].content == "Done."


def test_a_tool_node_that_handles_every_error_does_not_swallow_the_stop(monitor, model, captured, run):
    def ask(state):
        reply = model.chat.invoke([("system", "You are desk."), *state["messages"]])
        captured.quarantine("desk")
        return {"messages": [reply]}

    model.calls["desk"].append(WEATHER)
    with pytest.raises(CriticalDivergenceError):
        run(monitor.langgraph(in_a_row("desk", ask=ask, tools=ToolNode([weather], handle_tool_errors=True))), ASKED)
    assert [use.status for use in captured.tool_uses] == ["blocked"]


@pytest.mark.parametrize("quarantined", ["boss", "scout"])
def test_middleware_does_not_swallow_the_stop_and_the_run_resumes(monitor, model, captured, run, quarantined):
    retrying = [ModelRetryMiddleware(max_retries=0), ToolRetryMiddleware(max_retries=0)]
    boss = agent(model, "boss", as_tool(agent(model, "scout")), middleware=retrying, checkpointer=InMemorySaver())
    model.calls["boss"].append(("ask", {"task": "Look."}))
    captured.quarantine(quarantined)
    with pytest.raises(CriticalDivergenceError, match=quarantined):
        run(monitor.langgraph(boss), ASKED, THREAD)
    assert len(model.requests) == (quarantined == "scout")
    captured.reset(quarantined)
    assert boss.invoke(None, THREAD)["messages"][-1].content == "Done."


def test_an_unapproved_tool_stops_only_the_agent_that_offers_it(monitor, model, captured):
    captured.approve_tools("b", [])
    with pytest.raises(UnapprovedToolError, match="'b'"):
        monitor.langgraph(in_a_row(one=agent(model, "a", weather), two=agent(model, "b", weather))).invoke(ASKED)
    assert [(e.agent_id, "not_sent" in e.metadata) for e in captured.events] == [("a", False), ("b", True)]


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize("hook", ["langgraph", "langchain"])
def test_an_interrupt_is_no_failure(monitor, model, captured, decorated, hook):
    def refund() -> str:
        """Pays back."""
        return interrupt("May I?")

    model.calls["desk"].append(("refund", {}))
    desk = agent(model, "desk", tool(monitor.tool(refund) if decorated else refund), checkpointer=InMemorySaver())
    desk = monitor.langgraph(desk) if hook == "langgraph" else desk.with_config(callbacks=[monitor.langchain()])
    assert "__interrupt__" in desk.invoke(ASKED, THREAD)
    assert captured.tool_uses == []
    desk.invoke(Command(resume="Paid."), THREAD)
    assert [(use.status, use.result) for use in captured.tool_uses] == [("validated", "Paid.")]


def test_the_real_poller_stops_a_first_async_call(monitors, receiver, model):
    receiver.quarantined["booker"] = "Drifted."
    with pytest.raises(CriticalDivergenceError, match="Drifted"):
        model.run(monitors().langgraph(agent(model, "booker")).ainvoke(ASKED))
    assert model.requests == []


def test_what_is_no_compiled_graph_is_refused(monitor, model):
    with pytest.raises(ConfigError, match=r"not StateGraph: call its compile\(\) first"):
        monitor.langgraph(StateGraph(MessagesState))
    with pytest.raises(ConfigError, match=r"agents=\['writer'\]"):
        monitor.langgraph(agent(model, "a"), agents="writer")
    with pytest.raises(ConfigError, match="'writter', which is none of the nodes: inner, writer"):
        monitor.langgraph(in_a_row(inner=in_a_row(writer=lambda _: {})), agents=["writer", "writter"])


def test_a_langgraph_that_would_drop_the_callback_is_refused(monitor, model, monkeypatch):
    monkeypatch.setattr("keelwatch.producers.integrations.langgraph.__version__", "1.2.2")
    with pytest.raises(ConfigError, match=r"needs LangGraph 1\.2\.4 or later, not 1\.2\.2"):
        monitor.langgraph(agent(model, "a"))
