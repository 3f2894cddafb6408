"""A wrapped client's call that fails is one event with its error, and the app sees what it would have seen."""

import asyncio

import anthropic
import ollama
import openai
import pydantic
import pytest

import keelwatch
from keelwatch import CriticalDivergenceError, UnapprovedToolError, limits
from keelwatch.records.call_outcome import has_failed
from keelwatch.testing import capture
from tests.producers.integrations import scripted
from tests.producers.integrations.scripted import FILTERED, HANGS, OVERLOADED, RATE_LIMITED, after_first_word
from tests.producers.integrations.test_wrappers import APIS, ASK, Place, connect, read, settled, sync_and_async
from tests.support.providers import TEXT, WORDS
from tests.support.sdk import SECRET

provider = scripted.provider
each_maker = pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "ollama"])


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured


@pytest.fixture
def client(monitor, provider):
    with monitor.wrap(connect(openai, provider.url)) as client:
        yield client


async def raised_by(api, client, **arguments):
    with pytest.raises(Exception) as raised:
        await read(await settled(api.call(client, **arguments)))
    return raised.value


@each_maker
@sync_and_async
def test_each_failure_is_one_event_and_raises_as_before(monitor, captured, provider, name, is_async):
    api = APIS[name]

    async def use(url):
        plain, wrapped = connect(api.maker, url, is_async), monitor.wrap(connect(api.maker, url, is_async))
        answers = [RATE_LIMITED, OVERLOADED, None] if url == provider.url else [None]
        for stream, answer in ((stream, answer) for stream in (False, True) for answer in answers):
            provider.script, count = [answer, answer], len(captured.events)
            expected, error = [await raised_by(api, each, stream=stream) for each in (plain, wrapped)]
            assert (type(error), str(error)) == (type(expected), str(expected))
            (event,) = captured.events[count:]
            assert (event.request, event.response, event.model, event.seconds > 0) == ("Hello?", None, None, True)
            assert event.error.startswith(type(error).__name__ + (f" (HTTP {answer[0]}" if answer else ":"))
            assert event.metadata == {"requested_model": "asked"} | ({"http_status": answer[0]} if answer else {})
            assert SECRET not in event.error
        await settled(plain.close()), await settled(wrapped.close())

    with scripted.refusing_url() as refusing:
        for url in (provider.url, refusing):
            asyncio.run(use(url))


@each_maker
@sync_and_async
def test_a_stream_that_breaks_is_one_event_with_the_text_so_far(monitor, captured, provider, name, is_async):
    api, overloaded = APIS[name], {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded."}}

    async def use():
        client, errors = monitor.wrap(connect(api.maker, provider.url, is_async)), []
        for ending in (None, {"error": "Overloaded."} if name == "ollama" else overloaded):
            provider.alter = after_first_word(ending)
            errors.append(type(await raised_by(api, client, stream=True)).__name__)
        await settled(client.close())
        return errors

    kinds = asyncio.run(use())
    broken, told = captured.events
    assert (broken.response, told.response, broken.metadata["incomplete"]) == (WORDS[0], WORDS[0], True)
    assert broken.error.startswith(f"{kinds[0]}: ")
    assert told.error.startswith(kinds[1]) and "Overloaded." in told.error


@each_maker
def test_a_stream_that_the_provider_ends_early_failed_though_nothing_is_raised(monitor, captured, provider, name):
    provider.alter = after_first_word()
    provider.script = [lambda stream: (stream[0], [piece for piece in stream[1] if b"[DONE]" not in piece])]
    list(APIS[name].call(monitor.wrap(connect(APIS[name].maker, provider.url)), stream=True))
    (event,) = captured.events
    assert (event.response, event.error) == (WORDS[0], "ProviderError: The stream ended before the reply did.")


def test_a_server_that_never_gives_a_finish_reason_has_not_failed(client, captured, provider):
    provider.alter = lambda chunks: chunks[: len(WORDS)]
    list(APIS["chat"].call(client, stream=True))
    assert [(event.response, event.error) for event in captured.events] == [(TEXT, None)]


def test_a_timeout_counts_the_time_that_was_waited(client, captured, provider):
    provider.script = [HANGS]
    with pytest.raises(openai.APITimeoutError):
        APIS["chat"].call(client, timeout=0.05)
    (event,) = captured.events
    assert (event.error.partition(":")[0], event.seconds >= 0.05) == ("APITimeoutError", True)


@pytest.mark.parametrize("name", ["chat", "anthropic"])
def test_the_clients_own_retries_are_one_call(monitor, captured, provider, name):
    api = APIS[name]
    client = monitor.wrap(connect(api.maker, provider.url)).with_options(max_retries=1)
    provider.script = [OVERLOADED, RATE_LIMITED, OVERLOADED]
    with pytest.raises(api.maker.RateLimitError):
        api.call(client)
    api.call(client)
    assert len(provider.requests) == 4
    assert [(event.response, event.error) for event in captured.events] == [
        (None, "RateLimitError (HTTP 429, rate_limit_exceeded): Slow down, [masked:api-key]."),
        (TEXT, None),
    ]


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic"])
def test_helpers_and_raw_responses_report_a_failure_once(monitor, captured, provider, name):
    api = APIS[name]
    client = monitor.wrap(connect(api.maker, provider.url))

    def helper():
        with api.method(client).__self__.stream(model="asked", **api.arguments) as stream:
            list(stream)

    def lines():
        with api.call(client.with_streaming_response, stream=True) as response:
            list(response.iter_lines())

    ways = (helper, lines, lambda: list(api.call(client.with_raw_response, stream=True).parse()))
    provider.script, provider.alter = [OVERLOADED] * 3, after_first_word(None)
    for way in ways * 2:
        with pytest.raises(Exception, match=r"500|onnection"):
            way()
    assert [(event.response, bool(event.error)) for event in captured.events] == [
        *[(None, True)] * 3,
        *[(WORDS[0], True)] * 3,
    ]


def test_calls_at_the_same_time_each_keep_their_own_request_and_context(monitor, captured, provider):
    async def ask(client, name):
        with keelwatch.context(name):
            await raised_by(APIS["responses"], client, input=name)

    async def use():
        async with monitor.wrap(connect(openai, provider.url, True)) as client:
            await asyncio.gather(*(ask(client, name) for name in "abcd"))

    provider.fail_with = 503
    asyncio.run(use())
    assert sorted((event.agent_id, event.request) for event in captured.events) == [(name, name) for name in "abcd"]


@each_maker
def test_a_cancelled_call_is_no_failure(monitor, captured, provider, name):
    api = APIS[name]

    async def use():
        client = monitor.wrap(connect(api.maker, provider.url, True))
        provider.script = [HANGS, provider.stalling]
        task = asyncio.ensure_future(api.call(client))
        while len(provider.script) == 2:
            await asyncio.sleep(0.005)
        task.cancel()
        stream = await api.call(client, stream=True)
        await read(stream, lambda chunk: WORDS[0] in repr(chunk))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        await client.close()

    asyncio.run(use())
    assert [(e.response, e.error, e.metadata["incomplete"]) for e in captured.events] == [(WORDS[0], None, True)]


def test_a_stream_that_another_task_closes_is_no_failure(monitor, captured, provider):
    async def use():
        async with monitor.wrap(connect(openai, provider.url, True)) as client:
            stream = await APIS["chat"].call(client, stream=True)
            await anext(stream)
            waiting = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(0.01)
            await stream.close()
            await asyncio.gather(waiting, return_exceptions=True)

    provider.script = [provider.stalling]
    asyncio.run(use())
    assert [(event.response, event.error) for event in captured.events] == [(WORDS[0], None)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_what_the_app_raises_while_it_reads_is_no_failure(client, captured, error):
    with pytest.raises(error), APIS["chat"].call(client, stream=True) as stream:
        for _ in stream:
            raise error
    assert [(event.response, event.error) for event in captured.events] == [(WORDS[0], None)]


def test_keelwatchs_own_refusals_are_no_failures(client, captured, provider):
    captured.approve_tools("bot", [])
    with pytest.raises(UnapprovedToolError):
        APIS["chat"].call(client, tools=APIS["chat"].tools)
    captured.quarantine("bot")
    with pytest.raises(CriticalDivergenceError):
        APIS["chat"].call(client)
    (event,) = captured.events
    assert event.error.startswith("refused: ") and not has_failed({"error": event.error, **event.metadata})


def test_an_answer_that_the_app_cannot_parse_is_no_failure(client, captured, provider):
    provider.script = [scripted.with_choice(finish_reason="length")]
    for error in (openai.LengthFinishReasonError, pydantic.ValidationError):
        with pytest.raises(error):
            client.chat.completions.parse(model="m", messages=ASK, response_format=Place)
    assert [(e.response, e.error, e.metadata["finish_reason"], e.metadata["json_output"]) for e in captured.events] == [
        (TEXT, None, "length", True),
        (TEXT, None, "stop", True),
    ]


def test_a_failure_that_comes_with_a_status_of_success_is_one(client, captured, provider):
    failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Sorry."}}
    provider.script = [(200, {"error": {"code": 502, "message": "Upstream."}}), lambda body: body | failed]
    APIS["chat"].call(client)
    APIS["responses"].call(client)
    assert [(event.response, event.error) for event in captured.events] == [
        (None, "ProviderError (HTTP 502): Upstream."),
        (None, "ProviderError (server_error): Sorry."),
    ]


def test_filters_and_refusals_are_marked(monitor, client, captured, provider):
    refusal = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    provider.script = [FILTERED]
    with pytest.raises(openai.BadRequestError):
        APIS["chat"].call(client)
    for name, change in [
        ("chat", scripted.with_choice(finish_reason="content_filter")),
        ("chat", scripted.with_choice(message={"role": "assistant", "content": None, "refusal": "No."})),
        ("responses", lambda body: body | {"output": [refusal]}),
        ("responses", lambda body: body | {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}),
        ("anthropic", lambda body: body | {"stop_reason": "refusal"}),
    ]:
        provider.script = [change]
        APIS[name].call(monitor.wrap(connect(anthropic, provider.url)) if name == "anthropic" else client)
    assert [event.metadata.get("filtered") for event in captured.events] == [True] * 6


def test_an_error_is_masked_before_it_is_cut(monitor, captured, provider):
    provider.script = [(502, {"error": "Bad gateway. " * 74 + f"{SECRET} " * 5_000})]
    with pytest.raises(ollama.ResponseError):
        APIS["ollama"].call(monitor.wrap(connect(ollama, provider.url)))
    (event,) = captured.events
    assert event.error.startswith("ResponseError (HTTP 502): Bad gateway.")
    assert len(event.error) <= limits.ERROR_CHARS and "sk-" not in event.error


def test_emit_describes_an_exception_as_a_wrapped_client_does(monitor, captured, provider):
    provider.script = [FILTERED]
    with pytest.raises(openai.BadRequestError) as raised:
        APIS["chat"].call(connect(openai, provider.url))
    monitor.emit(messages=[*ASK, {"role": "assistant", "content": "Earlier."}], error=raised.value, metadata={"a": 1})
    monitor.emit("Hello?", "So far", error=asyncio.CancelledError(), seconds=2)
    failed, cancelled = captured.events
    assert failed.error == "BadRequestError (HTTP 400, content_filter): The response was filtered."
    assert (failed.response, failed.metadata) == (None, {"a": 1, "http_status": 400, "filtered": True})
    assert (cancelled.error, cancelled.seconds, cancelled.metadata) == (None, 2, {"incomplete": True})
