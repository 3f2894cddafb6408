"""The callback, under the real LangChain and LangGraph."""

import asyncio

import openai
import pydantic
import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.errors import BlockedCallError
from keelwatch.scope import probing
from tests.producers.integrations import scripted
from tests.support.providers import ARGUMENTS, MODEL, TEXT, WORDS

provider = scripted.provider


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def model(provider):
    return ChatOpenAI(model="asked", base_url=provider.url, api_key="unused", max_retries=0)


@pytest.fixture
def config(monitor):
    return {"callbacks": [monitor.langchain()]}


@tool
def weather(city: str) -> str:
    """Tells the weather."""
    return f"Rain in {city}."


async def collect(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda model, *call: model.invoke(*call),
    "stream": lambda model, *call: list(model.stream(*call)),
    "ainvoke": lambda model, *call: asyncio.run(model.ainvoke(*call)),
    "astream": lambda model, *call: asyncio.run(collect(model.astream(*call))),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@every_way
def test_a_model_call_is_one_event(model, config, sent, way):
    with keelwatch.context("booker", user_id="u1"):
        way(model.bind_tools([weather]), [("system", "Be brief."), ("user", "Hello?")], config)
    (event,) = sent()
    assert (event["agent_id"], event["user_id"], event["model"]) == ("booker", "u1", MODEL)
    assert (event["request"], event["response"]) == ("Hello?", TEXT)
    assert event["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello?"}]
    assert event["tool_calls"] == [{"id": "call-1", "name": "weather", "arguments": ARGUMENTS}]
    assert event["metadata"].pop("response_id", "c1") == "c1"
    assert event["metadata"] == {"finish_reason": "tool_calls", "input_tokens": 7, "output_tokens": 3}
    assert event["seconds"] > 0


def test_each_of_a_batch_keeps_its_own_answer(config, sent):
    FakeListLLM(responses=["one", "two"]).batch(["1?", "2?"], config)
    assert [(event["request"], event["response"]) for event in sent()] == [("1?", "one"), ("2?", "two")]


def test_a_stream_left_early_is_one_event_with_the_text_so_far(model, config, sent):
    for _ in model.stream("Hello?", config):
        break
    assert [(event["response"], event["metadata"]) for event in sent()] == [
        (WORDS[0], {"incomplete": True, "requested_model": "asked"})
    ]


@every_way
def test_a_failed_call_is_one_event_with_its_error(model, config, sent, provider, way):
    provider.script = [scripted.RATE_LIMITED]
    with pytest.raises(openai.RateLimitError) as raised:
        way(model, "Hello?", config)
    (event,) = sent()
    assert (event["request"], event["response"], event.get("model")) == ("Hello?", None, None)
    assert event["error"] == f"{raised.typename} (HTTP 429, rate_limit_exceeded): Slow down, [masked:api-key]."
    assert (event["metadata"], event["seconds"] > 0) == ({"http_status": 429, "requested_model": "asked"}, True)


@pytest.mark.parametrize(
    "way",
    [
        WAYS["stream"],
        WAYS["astream"],
        lambda model, *call: model.invoke(*call, stream=True),
        lambda model, *call: model.stream_events(*call, version="v3").output,
    ],
    ids=["stream", "astream", "inside invoke", "events"],
)
@pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
def test_a_stream_that_breaks_is_one_event_with_the_text_so_far(model, config, sent, provider, way):
    provider.alter = scripted.after_first_word(None)
    with pytest.raises(openai.APIConnectionError) as raised:
        way(model, "Hello?", config)
    assert [(event["response"], event["error"].partition(":")[0]) for event in sent()] == [(WORDS[0], raised.typename)]


class Place(pydantic.BaseModel):
    city: str


@pytest.mark.parametrize("reason", ["length", "content_filter", "stop"])
def test_an_answer_that_does_not_fit_the_apps_schema_is_no_failure(model, config, sent, provider, reason):
    provider.script = [scripted.with_choice(finish_reason=reason)]
    with pytest.raises((openai.OpenAIError, pydantic.ValidationError)):
        model.with_structured_output(Place).invoke("Hello?", config)
    (event,) = sent()
    assert (event["response"], event.get("error"), event["metadata"]["finish_reason"]) == (TEXT, None, reason)
    assert event["metadata"]["json_output"]


def test_a_cut_answer_of_the_responses_api_says_so(model, config, sent, provider):
    provider.script = [
        lambda body: body | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    ]
    model.model_copy(update={"use_responses_api": True}).invoke("Hello?", config)
    assert sent()[0]["metadata"]["finish_reason"] == "max_output_tokens"


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_graph_reports_its_thread_its_nodes_and_its_hierarchy(model, config, sent, way):
    def book(state):
        with keelwatch.context("booker"):
            return {"messages": [model.bind_tools([weather]).invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(book).add_node("tools", ToolNode([weather]))
    graph.add_edge(START, "book").add_conditional_edges("book", tools_condition).add_edge("tools", "book")
    with keelwatch.context("planner"):
        config |= {"configurable": {"thread_id": "t1"}}
        WAYS[way](graph.compile(InMemorySaver()), {"messages": [("user", "Weather?")]}, config)
    first, call, second = sent()
    assert (call["agent_id"], call["conversation_id"], call["tool_use"]["status"]) == ("planner", "t1", "validated")
    assert (call["tool_use"]["arguments"], call["tool_use"]["result"]) == (ARGUMENTS, "Rain in Oslo.")
    for event in (first, second):
        assert (event["agent_id"], event["parent_id"], event["conversation_id"]) == ("booker", "planner", "t1")
        assert (event["request"], event["metadata"]["langgraph_node"]) == ("Weather?", "book")
    assert first["tool_calls"][0]["name"] == "weather"
    assert second["messages"][-1] == {"role": "tool", "content": "Rain in Oslo.", "tool_call_id": "call-1"}


@every_way
def test_a_quarantined_agent_calls_neither_model_nor_tool(model, monitor, receiver, provider, sent, way):
    receiver.quarantined["bot"] = "Drifted."
    monitor.status()
    for runnable, given in ((model, "Hello?"), (weather, ARGUMENTS)):
        with pytest.raises(CriticalDivergenceError):
            way(runnable, given, {"callbacks": [monitor.langchain()]})
    assert provider.requests == []
    (use,) = (event["tool_use"] for event in sent())
    assert (use["name"], use["status"], use["gates"][0]["name"]) == ("weather", "blocked", "quarantine")


def test_a_tool_that_raises_is_a_failed_call(config, sent):
    @tool
    def lookup(key: str) -> str:
        """Finds nothing."""
        raise KeyError(key)

    with pytest.raises(KeyError):
        lookup.invoke("a", config)
    (use,) = (event["tool_use"] for event in sent())
    assert (use["name"], use["arguments"], use["status"], use["error"]) == ("lookup", "a", "failed", "KeyError")


def test_a_probe_runs_no_tool(config, sent):
    def probe():
        probing.set(True)
        weather.invoke(ARGUMENTS, config)

    with pytest.raises(BlockedCallError):
        keelwatch.carry(probe)()
    assert [(event["probe"], event["tool_use"]["status"]) for event in sent()] == [(True, "blocked")]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_gated_tool_is_reported_once(monitor, config, sent, way):
    WAYS[way](tool(monitor.tool(weather.func)), ARGUMENTS, config)
    assert [event["tool_use"]["result"] for event in sent()] == ["Rain in Oslo."]


@pytest.mark.parametrize("index", [0, None], ids=["one index", "no index"])
@pytest.mark.parametrize("ids", ["ab", (None, None)], ids=["ids", "no ids"])
def test_streamed_calls_stay_apart(model, config, provider, sent, index, ids):
    pieces = []
    for call_id, name in zip(ids, ("cancel", "hours"), strict=True):
        pieces.append({"index": index, "id": call_id, "function": {"name": name, "arguments": '{"n":'}})
        pieces.append({"index": index, "function": {"arguments": f'"{name}"}}'}})
    called = [{"choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]} for piece in pieces]
    provider.alter = lambda chunks: [chunks[0], *(chunks[0] | chunk for chunk in called), *chunks[1:]]
    list(model.stream("Hello?", config))
    calls = [(call["name"], call["arguments"]) for call in sent()[0]["tool_calls"]]
    assert calls == [("cancel", {"n": "cancel"}), ("hours", {"n": "hours"})]


def test_a_turn_of_media_alone_is_marked(model, config, sent):
    image = {"type": "image", "url": "https://example.com/a.png"}
    model.invoke([("human", "Old?"), ("ai", "Done."), ("human", [image])], config)
    assert sent()[0]["request"] == "[media: image]"
