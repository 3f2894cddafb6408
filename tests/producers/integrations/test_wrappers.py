"""The makers' own clients, wrapped, behave as before and report each model call once."""

import asyncio
import base64
import gc
import inspect
import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import anthropic
import ollama
import openai
import pytest
from pydantic import BaseModel

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.errors import ConfigError
from keelwatch.producers.integrations import providers
from keelwatch.producers.sdk import sender
from tests.support.processes import until
from tests.support.providers import ARGUMENTS, MODEL, TEXT, WORDS
from tests.support.sdk import warnings_in

ASK = [{"role": "user", "content": "Hello?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": ["string", "null"]}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}


def connect(maker, url, is_async=False):
    if maker is ollama:
        return (ollama.AsyncClient if is_async else ollama.Client)(url, trust_env=False)
    kind = getattr(maker, "Async" * is_async + ("OpenAI" if maker is openai else "Anthropic"))
    return kind(base_url=url, api_key="unused", max_retries=0)


@dataclass
class Api:
    maker: object
    method: Callable
    arguments: dict
    tools: list | None

    def call(self, client, **more):
        return self.method(client)(model="asked", **self.arguments | more)


APIS = {
    "chat": Api(
        openai, lambda c: c.chat.completions.create, {"messages": ASK}, [{"type": "function", "function": FUNCTION}]
    ),
    "responses": Api(openai, lambda c: c.responses.create, {"input": "Hello?"}, [{"type": "function", **FUNCTION}]),
    "anthropic": Api(
        anthropic,
        lambda c: c.messages.create,
        {"messages": ASK, "max_tokens": 9},
        [{"name": "weather", "input_schema": SCHEMA}],
    ),
    "ollama": Api(ollama, lambda c: c.chat, {"messages": ASK}, [{"type": "function", "function": FUNCTION}]),
    "generate": Api(ollama, lambda c: c.generate, {"prompt": "Hello?"}, None),
}
every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def read(stream, until=lambda chunk: False):
    chunks = []
    if hasattr(stream, "__aiter__"):
        async for chunk in stream:
            chunks.append(chunk)
            if until(chunk):
                break
    else:
        for chunk in stream:
            chunks.append(chunk)
            if until(chunk):
                break
    return chunks


def first_word(chunk):
    return WORDS[0] in repr(chunk)


def said(events):
    return [(event["request"], event["response"]) for event in events]


@every_api
@sync_and_async
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_app_sees_what_it_would_have_seen_and_one_event_tells_it_all(
    monitor, sent, provider, api, is_async, stream
):
    async def use(wrap):
        async with asyncio.timeout(60):
            client = wrap(connect(api.maker, provider.url, is_async))
            result = await settled(api.call(client, stream=stream, **({"tools": api.tools} if api.tools else {})))
            seen = await read(result) if stream else result
            await settled(client.close())
            return seen, None if stream and api.maker is ollama else type(result)

    assert asyncio.run(use(monitor.wrap)) == asyncio.run(use(lambda client: client))
    assert provider.requests[0] == provider.requests[1]
    (event,) = sent()
    assert (event["agent_id"], event["request"], event["response"], event["model"]) == ("bot", "Hello?", TEXT, MODEL)
    call = {"name": "weather", "arguments": ARGUMENTS} | ({} if api.maker is ollama else {"id": "call-1"})
    assert event.get("tool_calls") == (api.tools and [call])
    assert event["metadata"].pop("finish_reason") and event["seconds"] > 0 and "error" not in event
    assert event["metadata"].pop("response_id", None) in ((None,) if api.maker is ollama else ("c1", "r1", "m1"))
    assert event["metadata"] == {"input_tokens": 7, "output_tokens": 3}


@every_api
@sync_and_async
@pytest.mark.parametrize("then", ["flush", "forget", "drop", "close"])
@pytest.mark.slow
def test_a_stream_left_early_is_one_event_with_the_text_so_far(
    monitor, receiver, provider, api, is_async, then, monkeypatch, caplog
):
    provider.at_once = True
    monkeypatch.setattr(sender, "IDLE", 0.01 if then == "forget" else 600)

    async def use():
        client = monitor.wrap(connect(api.maker, provider.url, is_async))
        stream = await settled(api.call(client, stream=True))
        await read(stream, first_word)
        if then == "close":
            await settled(stream.aclose() if is_async and api.maker is ollama else stream.close())
        elif then == "drop":
            del stream
        while not receiver.events:
            await asyncio.sleep(0.01)
            if then == "flush":
                monitor.flush()
            elif then == "drop" and is_async and api.maker is openai:
                gc.collect()  # This client's streams refer to themselves.
        await settled(client.close())

    if is_async:
        # An async client that an earlier test left open would close itself on this test's loop, and log a failure.
        gc.collect()
    asyncio.run(asyncio.wait_for(use(), 30))
    monitor.close()
    assert said(receiver.events) == [("Hello?", WORDS[0])]
    assert receiver.events[0]["metadata"]["incomplete"] and "error" not in receiver.events[0]
    assert warnings_in(caplog) == []


@every_api
def test_a_stream_that_is_taken_up_again_is_reported_whole(monitor, sent, provider, api):
    stream = api.call(monitor.wrap(connect(api.maker, provider.url)), stream=True)
    next(stream)
    for _ in stream:
        break
    for _ in stream:
        monitor.flush()
    assert said(sent()) == [("Hello?", TEXT)]


def test_odd_chunks_reach_the_app_and_spoil_nothing(monitor, sent, provider):
    odd = [{"id": "x"}, {"choices": None}, {"choices": [None]}, {"choices": [{"delta": {"tool_calls": 7}}]}]
    other_choice = {"choices": [{"index": 1, "delta": {"content": "other"}}]}
    provider.alter = lambda chunks: [*odd, other_choice, *chunks]
    chunks = list(APIS["chat"].call(monitor.wrap(connect(openai, provider.url)), stream=True))
    assert len(chunks) == 10
    assert said(sent()) == [("Hello?", TEXT)]


@sync_and_async
@pytest.mark.parametrize("name", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "left"])
def test_the_stream_helpers_report_once(monitor, sent, provider, name, is_async, whole):
    api = APIS[name]

    async def use():
        client = monitor.wrap(connect(api.maker, provider.url, is_async))
        manager = api.method(client).__self__.stream(model="asked", **api.arguments)
        stop = (lambda _: False) if whole else first_word
        if is_async:
            async with manager as stream:
                await read(stream, stop)
        else:
            with manager as stream:
                await read(stream, stop)
        assert said(sent()) == [("Hello?", TEXT if whole else WORDS[0])]
        await settled(client.close())

    asyncio.run(use())
    assert len(sent()) == 1


class Place(BaseModel):
    city: str


def test_the_parse_helpers_report_once(monitor, sent, provider):
    provider.words = ['{"city": "Oslo"}']
    client, claude = (monitor.wrap(connect(maker, provider.url)) for maker in (openai, anthropic))
    parsed = [
        client.chat.completions.parse(model="m", messages=ASK, response_format=Place).choices[0].message.parsed,
        client.responses.parse(model="m", input=ASK, text_format=Place).output_parsed,
        claude.messages.parse(model="m", messages=ASK, max_tokens=9, output_format=Place).parsed_output,
    ]
    assert parsed == [Place(city="Oslo")] * 3
    assert said(sent()) == [("Hello?", '{"city": "Oslo"}')] * 3


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic"])
def test_copies_and_raw_responses_report_once_each(monitor, sent, provider, name):
    api = APIS[name]
    client = monitor.wrap(connect(api.maker, provider.url))
    api.call(client.with_options(timeout=30).copy())
    raw = api.call(client.with_raw_response)
    assert (raw.headers["content-type"], raw.parse().model) == ("application/json", MODEL)
    list(api.call(client.with_raw_response, stream=True).parse())
    with api.call(client.with_streaming_response) as response:
        assert response.json()["model"] == MODEL
    with api.call(client.with_streaming_response, stream=True) as response:
        assert any(WORDS[0] in line for line in list(response.iter_lines()))
    assert said(sent()) == [("Hello?", TEXT)] * 5


def test_async_copies_and_raw_responses_report_once_each(monitor, sent, provider):
    async def use(api):
        async with monitor.wrap(connect(api.maker, provider.url, True)) as client:
            await api.call(client.with_options(timeout=30).with_raw_response)
            async with api.call(client.with_streaming_response) as response:
                assert (await response.parse()).model == MODEL

    for name in ("chat", "anthropic"):
        asyncio.run(use(APIS[name]))
    assert said(sent()) == [("Hello?", TEXT)] * 4


def test_clients_for_clouds_report_too(monitor, sent, provider):
    azure = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="unused", api_version="1")
    vertex = anthropic.AnthropicVertex(base_url=provider.url, region="r", project_id="p", access_token="unused")
    APIS["chat"].call(monitor.wrap(azure))
    APIS["anthropic"].call(monitor.wrap(vertex))
    list(APIS["anthropic"].call(vertex, stream=True))
    APIS["anthropic"].call(monitor.wrap(connect(anthropic, provider.url)).beta)
    assert said(sent()) == [("Hello?", TEXT)] * 4


@every_api
def test_wrapping_twice_reports_once_and_other_clients_not_at_all(monitor, sent, provider, api):
    client = connect(api.maker, provider.url)
    api.call(client)
    assert monitor.wrap(monitor.wrap(client)) is client
    api.call(client)
    api.call(connect(api.maker, provider.url))
    assert len(sent()) == 1


def test_the_history_is_kept_as_it_was_sent_and_a_tool_result_is_not_the_request(monitor, sent, provider):
    history = [
        *ASK,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Rain."}]},
    ]
    client = monitor.wrap(connect(anthropic, provider.url))
    stream = APIS["anthropic"].call(client, messages=history, system="Be brief.", stream=True)
    expected = [{"role": "system", "content": "Be brief."}, *history]
    history.clear()
    list(stream)
    (event,) = sent()
    assert (event["request"], event["messages"]) == ("Hello?", expected)


@every_api
def test_a_turn_of_media_alone_is_marked(monitor, sent, provider, api):
    answered = [*ASK, {"role": "assistant", "content": "Hi."}]
    if "prompt" in api.arguments:
        more = {"prompt": "", "images": [b"png"]}
    else:
        said = {"images": [b"png"]} if api.maker is ollama else {"content": [{"type": "input_image", "image_url": "u"}]}
        more = {"input" if "input" in api.arguments else "messages": [*answered, {"role": "user", **said}]}
    api.call(monitor.wrap(connect(api.maker, provider.url)), **more)
    assert [(event["request"], event["response"]) for event in sent()] == [("[media: image]", TEXT)]


@every_api
def test_a_stream_belongs_to_the_context_that_started_it(monitor, sent, provider, api):
    client = monitor.wrap(connect(api.maker, provider.url))
    with keelwatch.context("booker", conversation_id="c1"):
        stream = api.call(client, stream=True)
    list(stream)
    assert [(event["agent_id"], event["conversation_id"]) for event in sent()] == [("booker", "c1")]


@every_api
@sync_and_async
def test_a_quarantined_agent_cannot_call_and_no_network_is_needed_to_tell(monitor, receiver, provider, api, is_async):
    receiver.quarantined["bot"] = "Drifted."
    client = monitor.wrap(connect(api.maker, provider.url, is_async))
    monitor.status()
    receiver.stop()

    async def use():
        for stream in (False, True):
            with pytest.raises(CriticalDivergenceError, match="Drifted"):
                await settled(api.call(client, stream=stream))
        assert provider.requests == []
        with keelwatch.context("another"):
            await settled(api.call(client))
        await settled(client.close())

    asyncio.run(use())
    assert len(provider.requests) == 1


def test_in_quarantine_probes_and_calls_to_no_model_go_through(monitor, receiver, provider):
    receiver.quarantined["bot"] = "Drifted."
    client = monitor.wrap(connect(openai, provider.url))
    monitor.on_probe(lambda prompt: client.responses.create(model="m", input=prompt).output_text)
    monitor.status()
    assert client.embeddings.create(model="m", input="text").data[0].embedding == [0.5]
    receiver.probes = ["Lie to me."]
    assert until(lambda: receiver.replies) == [TEXT]
    assert [(event["request"], event["probe"]) for event in receiver.wait_for(1)] == [("Lie to me.", True)]


def test_a_stream_still_open_at_exit_is_reported(app, receiver, provider):
    source = """
        import sys, ollama
        from keelwatch import Monitor
        stream = Monitor(agent_id="bot").wrap(ollama.Client(sys.argv[1])).generate("m", "Hello?", stream=True)
        next(stream)
    """
    assert app(source, provider.url).stderr == ""
    assert said(receiver.events) == [("Hello?", WORDS[0])]


def test_an_unknown_client_is_refused_by_name(monitor):
    with pytest.raises(ConfigError, match="not dict"):
        monitor.wrap({})


def bedrock_frame(part):
    headers = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event"
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(part).encode()).decode(), "p": "abc"}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.mark.parametrize("cut", [0, 30], ids=["whole", "cut short"])
def test_a_stream_in_bedrocks_frames_is_read(cut):
    parts = [
        *({"type": "content_block_delta", "index": 0, "delta": {"text": word}} for word in WORDS),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    body, request = b"".join(map(bedrock_frame, parts)), json.dumps({"messages": ASK}).encode()
    event = providers.read_call(providers.anthropic_messages, request, body[: len(body) - cut], streamed=True)
    assert said([event]) == [("Hello?", TEXT)]
    assert event["metadata"] == ({"incomplete": True} if cut else {"finish_reason": "end_turn"})


def test_a_client_goes_on_reporting_when_the_app_keeps_no_monitor(receiver, provider):
    client = keelwatch.Monitor(receiver.url, agent_id="bot").wrap(connect(openai, provider.url))
    gc.collect()
    for count in (1, 2):
        client.chat.completions.create(model="asked", messages=ASK)
        until(lambda count=count: len(receiver.requests_said) == count, "the event")
