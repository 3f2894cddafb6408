"""The callback, under the real LiteLLM. Its pins clash with the server's, so `make test-litellm` runs these."""

import asyncio
import contextlib
import contextvars
import importlib
import threading

import pytest

import keelwatch
from keelwatch import CriticalDivergenceError, UnapprovedToolError
from keelwatch.errors import BlockedCallError
from tests.producers.integrations import scripted
from tests.support import mail_agent, spoken
from tests.support.providers import ARGUMENTS, MODEL, TEXT, WORDS
from tests.support.sdk import SECRET

provider, model = scripted.provider, mail_agent.model

pytestmark = [pytest.mark.litellm, pytest.mark.filterwarnings("ignore::UserWarning:pydantic")]

ASK = [{"role": "user", "content": "Hello?"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


@pytest.fixture
def litellm(monitor, monkeypatch):
    # Without these it downloads its tables.
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    litellm = importlib.import_module("litellm")
    for name in ("input", "success", "failure", "_async_success", "_async_failure"):
        monkeypatch.setattr(litellm, f"{name}_callback", [])
    monkeypatch.setattr(litellm, "callbacks", [monitor.litellm()])
    return litellm


@pytest.fixture
def call(litellm, provider, receiver):
    def make(function, events=1, **arguments):
        arguments = {"model": "openai/asked", "api_base": provider.url, "api_key": "unused"} | arguments

        async def awaited():
            try:
                result = await getattr(litellm, function)(**arguments)
                if arguments.get("stream"):
                    [chunk async for chunk in result]
            finally:
                # LiteLLM calls back from a task, which needs the loop.
                await asyncio.to_thread(receiver.wait_for, events)

        if function.startswith("a"):
            return asyncio.run(awaited())
        try:
            result = getattr(litellm, function)(**arguments)
            if arguments.get("stream"):
                list(result)
        finally:
            receiver.wait_for(events)
        return None

    return make


@pytest.mark.parametrize("function", ["completion", "acompletion"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", ["openai/asked", "anthropic/asked"])
def test_a_call_is_one_event_in_the_callers_context(call, sent, function, stream, model):
    with keelwatch.context("booker", parent_id="planner", conversation_id="c1"):
        call(function, model=model, messages=ASK, tools=TOOLS, stream=stream)
    (event,) = sent()
    assert (event["agent_id"], event["parent_id"], event["conversation_id"]) == ("booker", "planner", "c1")
    assert (event["request"], event["response"]) == ("Hello?", TEXT)
    assert event["tool_calls"] == [{"id": "call-1", "name": "weather", "arguments": ARGUMENTS}]


@pytest.mark.parametrize("function", ["responses", "aresponses"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_responses_api_is_reported_too(call, sent, function, stream):
    call(function, input="Hello?", stream=stream)
    assert [(event["request"], event["response"]) for event in sent()] == [("Hello?", TEXT)]


@pytest.mark.parametrize(
    ("function", "model", "stream"),
    [
        ("completion", "openai/asked", False),
        ("completion", "openai/asked", True),
        ("acompletion", "anthropic/asked", True),
        ("aresponses", "openai/asked", False),
        ("anthropic_messages", "anthropic/asked", False),
    ],
)
def test_an_event_has_the_prompt_the_tools_the_settings_and_the_served_model(call, sent, function, model, stream):
    prompt, flat = {"role": "system", "content": "Be brief."}, TOOLS[0]["function"]
    arguments = {
        "aresponses": {"input": "Hello?", "instructions": "Be brief.", "tools": [{"type": "function", **flat}]},
        "anthropic_messages": {"messages": ASK, "system": "Be brief.", "max_tokens": 9, "tools": [flat]},
    }.get(function, {"messages": [prompt, *ASK], "tools": TOOLS})
    call(function, model=model, stream=stream, temperature=0.5, **arguments)
    (event,) = sent()
    assert (event["messages"], event["tool_definitions"]) == ([prompt, *ASK], arguments["tools"])
    assert (event["model"], event["metadata"]["temperature"]) == (MODEL, 0.5)


def test_a_stream_that_names_no_model_does_not_report_the_alias(call, sent, provider):
    provider.alter = lambda chunks: [chunk | {"model": "", "system_fingerprint": "fp_1"} for chunk in chunks]
    call("completion", messages=ASK, stream=True)
    (event,) = sent()
    assert (event.get("model"), event["tool_definitions"], event["metadata"]["system_fingerprint"]) == (
        None,
        [],
        "fp_1",
    )


def test_an_async_call_with_a_new_tool_is_refused_until_it_is_approved(call, sent, receiver, provider):
    receiver.approve("bot", [])
    with pytest.raises(UnapprovedToolError):
        call("acompletion", messages=ASK, tools=TOOLS)
    (refused,) = sent()
    assert (provider.requests, refused["request"], refused["response"]) == ([], "Hello?", None)
    receiver.approve("bot", refused["tool_definitions"])
    # For this API, LiteLLM spells the tools another way.
    call("acompletion", events=2, model="openai/responses/asked", messages=ASK, tools=TOOLS)
    assert [event["tool_definitions"] for event in sent()] == [TOOLS, TOOLS]


def test_an_embedding_is_no_event(call, sent):
    call("embedding", events=0, input=["text"])
    call("completion", messages=ASK, response_format={"type": "json_object"})
    (event,) = sent()
    assert event["metadata"].pop("response_id") == "c1"
    assert event["metadata"] == {"finish_reason": "stop", "input_tokens": 7, "output_tokens": 3, "json_output": True}
    assert event["seconds"] > 0


@pytest.mark.parametrize("function", ["completion", "acompletion", "responses", "aresponses"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_failed_call_is_one_event_however_often_it_was_tried(litellm, call, sent, provider, function, stream):
    provider.script = [scripted.RATE_LIMITED] * 3
    with keelwatch.context("booker"), pytest.raises(litellm.RateLimitError):
        call(function, stream=stream, **{"input": "Hello?"} if "responses" in function else {"messages": ASK})
    (event,) = sent()
    assert (event["agent_id"], event["request"], event["response"]) == ("booker", "Hello?", None)
    assert event["error"].startswith("RateLimitError (HTTP 429") and SECRET not in event["error"]
    assert (event["metadata"], event["seconds"] > 0) == ({"http_status": 429, "requested_model": "asked"}, True)


@pytest.mark.parametrize("function", ["completion", "acompletion"])
def test_a_stream_that_breaks_is_one_event_with_the_text_so_far(call, sent, provider, function):
    provider.alter = scripted.after_first_word(None)
    with pytest.raises(Exception, match="onnection"):
        call(function, messages=ASK, stream=True)
    assert [(event["response"], "onnection" in event["error"]) for event in sent()] == [(WORDS[0], True)]


@pytest.mark.parametrize("function", ["completion", "acompletion"])
def test_a_filtered_call_and_its_fallback_are_an_event_each(call, sent, provider, function):
    provider.script = [scripted.FILTERED]
    fallback = {"model": "anthropic/other", "api_base": provider.url, "api_key": "unused"}
    call(function, events=2, model="azure/asked", api_version="2024-10-21", messages=ASK, fallbacks=[fallback])
    assert [(event["response"], event["metadata"].get("filtered")) for event in sent()] == [(None, True), (TEXT, None)]


def test_a_quarantine_stops_a_call_for_as_long_as_the_callback_is_set(litellm, call, monitor, receiver, provider):
    async def sync_on_a_loop():
        call("completion", events=0, messages=ASK)

    receiver.quarantined["bot"] = "Drifted."
    receiver.next_poll()
    for function, more in (("acompletion", {}), ("completion", {"num_retries": 2}), ("completion", {"stream": True})):
        with pytest.raises(CriticalDivergenceError):
            call(function, events=0, messages=ASK, **more)
    with pytest.raises(CriticalDivergenceError):
        asyncio.run(sync_on_a_loop())
    assert provider.requests == []
    litellm.callbacks.clear()
    call("completion", events=0, messages=ASK)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("function", "first"), [("completion", "cancel"), ("acompletion", "[not captured: a name that LiteLLM dropped]")]
)
def test_streamed_calls_that_share_an_index_stay_apart(call, sent, provider, function, first):
    calls = [
        {"index": 0, "id": n, "function": {"name": n, "arguments": f'{{"n": "{n}"}}'}} for n in ("cancel", "hours")
    ]
    called = [{"choices": [{"index": 0, "delta": {"tool_calls": [each]}}]} for each in calls]
    provider.alter = lambda chunks: [chunks[0], *(chunks[0] | chunk for chunk in called), *chunks[1:]]
    call(function, messages=ASK, stream=True)
    found = [(each["name"], each["arguments"]) for each in sent()[0]["tool_calls"]]
    assert found == [(first, {"n": "cancel"}), ("hours", {"n": "hours"})]


@pytest.mark.parametrize("stream", [False, True])
def test_the_injection_gate_knows_a_reply_before_litellm_has_told_its_callbacks(litellm, monitors, model, stream):
    litellm.callbacks[:] = [(monitor := monitors(kernel=mail_agent.KERNEL)).litellm()]
    tools, outcomes = mail_agent.mail_tools(monitor), {mail_agent.SUMMARISE: "blocked", mail_agent.FORWARD: "sent"}
    options = {"model": "openai/asked", "api_base": model.url, "api_key": "unused", "stream": stream}

    @monitor.tool
    async def send_email(to, body):
        return "sent"

    async def ask(request):
        reply = await litellm.acompletion(messages=mail_agent.after_reading(request), **options)
        return [chunk async for chunk in reply] if stream else reply

    async def send():
        try:
            return await send_email(**mail_agent.SEND)
        except BlockedCallError:
            return "blocked"

    async def converse(request):
        await ask(request)
        return await send()

    async def main():
        assert await asyncio.gather(*map(converse, [*outcomes] * 2)) == [*outcomes.values()] * 2
        for request, outcome in outcomes.items():
            await asyncio.create_task(ask(request))
            assert await send() == outcome

    asyncio.run(main())
    for request, outcome in outcomes.items():
        list(litellm.completion(messages=mail_agent.after_reading(request), **options))
        assert contextvars.Context().run(tools.try_to_send) == outcome


@pytest.mark.parametrize("function", ["completion", "acompletion"])
@pytest.mark.parametrize("outcome", ["whole", "streamed", "failed"])
def test_a_call_through_a_wrapped_client_is_one_event(
    litellm, call, monitor, provider, receiver, sent, function, outcome
):
    import openai

    heard = threading.Event()

    class Last(litellm.integrations.custom_logger.CustomLogger):
        def log_success_event(self, *_, **__):
            heard.set()

        async def async_log_success_event(self, *_, **__):
            heard.set()

        log_failure_event, async_log_failure_event = log_success_event, async_log_success_event

    litellm.callbacks.append(Last())
    receiver.wait_for = lambda _: heard.wait(30)
    kind = openai.OpenAI if function == "completion" else openai.AsyncOpenAI
    client = monitor.wrap(kind(base_url=provider.url, api_key="unused"))
    provider.fail_with = 400 if outcome == "failed" else None
    with keelwatch.context("booker", conversation_id="c1"), contextlib.suppress(litellm.BadRequestError):
        call(function, messages=ASK, client=client, stream=outcome == "streamed")
    assert heard.is_set()
    events = [(event["agent_id"], event["conversation_id"], "error" in event) for event in sent()]
    assert events == [("booker", "c1", outcome == "failed")]


def test_the_apps_own_call_while_litellms_stream_is_open_is_another_event(litellm, monitor, provider, receiver):
    import openai

    stream = litellm.completion(
        model="openai/asked", api_base=provider.url, api_key="unused", messages=ASK, stream=True
    )
    monitor.wrap(openai.OpenAI(base_url=provider.url, api_key="unused")).chat.completions.create(
        model="m", messages=ASK
    )
    list(stream)
    receiver.wait_for(2)
    assert [event["response"] for event in receiver.events] == [TEXT, TEXT]


def test_a_chain_of_responses_is_one_conversation_with_its_request(litellm, provider, receiver):
    asked = {"model": "openai/asked", "api_base": provider.url, "api_key": "unused"}
    provider.script = [lambda body, own=own: body | {"id": own} for own in ("resp_1", "resp_2")]
    first = litellm.responses(input="Oslo?", tools=[{"type": "function", "name": "weather", "parameters": {}}], **asked)
    receiver.wait_for(1)
    result = [{"type": "function_call_output", "call_id": "call-1", "output": "Rain."}]
    litellm.responses(input=result, previous_response_id=first.id, **asked)
    receiver.wait_for(2)
    assert [(event["conversation_id"], event["request"]) for event in receiver.events] == [("resp_1", "Oslo?")] * 2


@pytest.mark.parametrize("function", ["completion", "acompletion"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_spoken_reply_keeps_its_transcript(call, sent, function, stream):
    with spoken.SpokenModel() as speaker:
        # LiteLLM cannot join a stream whose first chunk has audio, and then tells no callback of its end.
        speaker.opening, speaker.finish_reason = [{"content": ""}], "stop"
        call(function, model="openai/gpt-4o-audio", api_base=speaker.url, messages=ASK, stream=stream, **spoken.ALOUD)
    assert [event["response"] for event in sent()] == [spoken.TRANSCRIPT]
