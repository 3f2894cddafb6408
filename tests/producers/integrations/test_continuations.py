"""The Responses API, where the provider keeps the history."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import keelwatch
from keelwatch.producers.sdk import continuations
from tests.support.providers import Provider

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]
RESULT = [{"type": "function_call_output", "call_id": "call-1", "output": "Rain."}]
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class NumberingProvider(Provider):
    """Each response has an id of its own."""

    def __init__(self):
        self.ids = (f"resp_{n}" for n in itertools.count(1))
        super().__init__()

    def answer(self, path, headers, body):
        status, reply = super().answer(path, headers, body)
        if status != 200:
            return status, reply
        own = next(self.ids)
        if isinstance(reply, dict):
            return status, reply | {"id": own}
        return status, (reply[0], [piece.replace(b'"r1"', f'"{own}"'.encode()) for piece in reply[1]])


@pytest.fixture
def provider():
    with NumberingProvider() as provider:
        yield provider


@pytest.fixture
def client(monitor, provider):
    with monitor.wrap(openai.OpenAI(base_url=provider.url, api_key="unused", max_retries=0)) as client:
        yield client


@pytest.fixture
def ask(client):
    def create(said, stream=False, **options):
        reply = client.responses.create(model="asked", input=said, stream=stream, **options)
        return list(reply)[-1].response.id if stream else reply.id

    return create


@pytest.fixture
def seen(sent):
    return lambda: [(event.get("conversation_id"), event["request"]) for event in sent()]


@streamed_or_not
def test_each_chain_is_a_conversation_and_an_answer_after_tools_has_its_request(ask, seen, stream):
    oslo, rome = ask("Oslo?", stream, tools=TOOLS), ask("Rome?", stream, tools=TOOLS)
    again = ask(RESULT, stream, previous_response_id=oslo, tools=TOOLS)
    ask(RESULT, stream, previous_response_id=rome)
    ask("And tomorrow?", stream, previous_response_id=ask(RESULT, stream, previous_response_id=again))
    assert seen() == [
        *((oslo, "Oslo?"), (rome, "Rome?"), (oslo, "Oslo?"), (rome, "Rome?"), (oslo, "Oslo?")),
        (oslo, "And tomorrow?"),
    ]


@streamed_or_not
def test_a_stored_conversation_gives_its_id(ask, seen, stream):
    ask("Oslo?", stream, tools=TOOLS, conversation="conv_a")
    ask("Rome?", stream, tools=TOOLS, conversation={"id": "conv_b"})
    ask(RESULT, stream, conversation={"id": "conv_a"})
    assert seen() == [("conv_a", "Oslo?"), ("conv_b", "Rome?"), ("conv_a", "Oslo?")]


def test_the_apps_own_name_comes_first_and_is_handed_on(ask, seen):
    with keelwatch.context(conversation_id="ticket-7"):
        first = ask("Oslo?", tools=TOOLS)
        ask("Rome?", conversation="conv_a")
    ask(RESULT, previous_response_id=first)
    assert seen() == [("ticket-7", "Oslo?"), ("ticket-7", "Rome?"), ("ticket-7", "Oslo?")]


def test_a_response_may_be_continued_while_its_stream_is_still_open(client, ask, seen):
    first = ask("Hello.")
    for event in client.responses.create(
        model="m", input="Oslo?", tools=TOOLS, previous_response_id=first, stream=True
    ):
        if event.type == "response.completed":
            ask(RESULT, previous_response_id=event.response.id)
            assert seen()[-1] == (first, "Oslo?")
    assert seen() == [(first, "Hello."), (first, "Oslo?"), (first, "Oslo?")]


def test_a_tools_run_is_in_the_conversation_that_asked_for_it(monitor, ask, sent):
    weather, clock = (monitor.tool(lambda city: "Rain.", name=name) for name in ("weather", "clock"))
    with ThreadPoolExecutor(1) as pool:
        first = ask("Oslo?", tools=TOOLS)
        pool.submit(weather, city="Oslo").result()
        ask("Oslo?", tools=TOOLS)
        third = ask("Oslo?", tools=TOOLS)
        # Two conversations now wait for this call, and only this thread shows whose it is.
        pool.submit(weather, city="Oslo").result()
    weather(city="Oslo"), clock(city="Oslo")
    assert [event.get("conversation_id") for event in sent() if "tool_use" in event] == [first, None, third, None]


def test_a_failed_call_and_its_retry_both_have_the_request(ask, seen, provider):
    ask("Oslo?", tools=TOOLS, conversation="conv_a")
    provider.fail_with = 500
    with pytest.raises(openai.InternalServerError):
        ask(RESULT, conversation="conv_a")
    provider.fail_with = None
    ask(RESULT, conversation="conv_a")
    assert seen() == [("conv_a", "Oslo?")] * 3


def test_a_response_of_another_process_stands_for_its_conversation(ask, seen, sent):
    ask("And then?", previous_response_id=ask(RESULT, previous_response_id="resp_far"))
    assert seen() == [("resp_far", None), ("resp_far", "And then?")]
    assert [event["metadata"]["previous_response_id"] for event in sent()] == ["resp_far", "resp_1"]


def test_an_app_that_resends_its_history_keeps_each_conversation_whole(ask, seen):
    call = {"type": "function_call", "call_id": "call-1", "name": "weather", "arguments": "{}"}
    for question in ("Oslo?", "Rome?"):
        ask(question, tools=TOOLS)
        ask([{"role": "user", "content": question}, call, *RESULT])
    # Once that is known of the agent, the server derives the id, which holds across processes.
    assert seen() == [("resp_1", "Oslo?")] * 2 + [(None, "Rome?")] * 2


def test_neither_an_unstored_response_nor_a_repeated_id_names_a_conversation(ask, seen, provider):
    ask("One?", store=False)
    provider.ids = itertools.repeat("resp_same")
    ask("Two?"), ask("Three?")
    assert seen() == [(None, "One?"), ("resp_same", "Two?"), (None, "Three?")]


@pytest.mark.parametrize(("limit", "value"), [("MOST_LINKS", 10), ("MOST_CHARS", 40)])
def test_the_oldest_are_forgotten(ask, seen, monkeypatch, limit, value):
    monkeypatch.setattr(continuations, limit, value)
    ids = [ask(f"Place {n}?", tools=TOOLS) for n in range(8)]
    ask(RESULT, previous_response_id=ids[-1]), ask(RESULT, previous_response_id=ids[0])
    assert seen()[-2:] == [(ids[-1], "Place 7?"), (ids[0], None)]
