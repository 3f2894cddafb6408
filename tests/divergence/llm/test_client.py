import logging
import threading
import traceback

import anthropic
import openai
import pydantic
import pytest

from keelwatch.divergence.llm import ChatClient
from keelwatch.endpoints import Endpoint
from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from tests.support.llm_server import LLMServer, Raw, error

SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}}
both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


@pytest.fixture
def server():
    with LLMServer("Hello there.") as server:
        yield server


def connect(server, provider="openai", waits=None, **fields):
    return ChatClient(server.endpoint(provider, **fields), sleep=([] if waits is None else waits).append)


@both
def test_a_reply_comes_with_its_tokens(server, provider):
    completion = connect(server, provider).complete("Be brief.", "Say 你好 \ud800")
    assert (completion.text, completion.input_tokens, completion.output_tokens) == ("Hello there.", 5, 2)
    assert (server.requests[0].system, server.requests[0].user) == ("Be brief.", "Say 你好 ?")


def test_a_users_own_client_is_used_and_left_as_it_was(server):
    for client in (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="theirs"),
        anthropic.Anthropic(base_url=server.url, api_key="theirs"),
    ):
        assert ChatClient.from_client(client, "m").complete("", "Hi").text == "Hello there."
        assert "theirs" in str(server.requests[-1].headers)
        assert client.max_retries == 2
    with pytest.raises(ConfigError, match="synchronous"):
        ChatClient.from_client(openai.AsyncOpenAI(base_url=server.url, api_key="theirs"), "m")


@both
@pytest.mark.parametrize(
    ("status", "raised", "calls"),
    [
        (429, UnavailableError, 3),
        (500, UnavailableError, 1),
        (503, UnavailableError, 1),
        (401, UnavailableError, 1),
        (403, UnavailableError, 1),
        (404, UnavailableError, 1),
        (413, BadInputError, 2),
    ],
)
def test_an_error_says_whose_fault_it_is(server, provider, status, raised, calls):
    server.fail_with = status
    with pytest.raises(raised, match=f"HTTP {status}"):
        connect(server, provider).complete("", "Hi")
    assert len(server.requests) == calls


def test_retries_back_off_and_respect_retry_after(server):
    replies, waits = iter([error(429, "Slow."), error(429, "Slow.", {"Retry-After": "7"}), "Done."]), []
    server.reply = lambda _: next(replies)
    assert connect(server, waits=waits).complete("", "Hi").text == "Done."
    assert waits == [0.5, 7]


@both
def test_a_timeout_is_retried_and_then_an_outage(server, provider):
    release, waits = threading.Event(), []
    server.reply = lambda _: release.wait() and "Late."
    with pytest.raises(UnavailableError, match="timed out"):
        connect(server, provider, waits, timeout=0.05).complete("", "Hi")
    release.set()
    assert waits == [0.5, 1.0]


def test_a_server_that_has_gone_is_an_outage():
    with LLMServer() as server:
        client = connect(server)
    with pytest.raises(UnavailableError, match="connection failed"):
        client.complete("", "Hi")


@both
@pytest.mark.parametrize(
    "reply",
    [
        Raw(200, b"<html>Sign in</html>", {"Content-Type": "text/html"}),
        Raw(200, {"error": "overloaded"}),
        Raw(307, {}, {"Location": "/elsewhere"}),
        error(400, "Your credit balance is too low."),
    ],
)
def test_an_answer_that_every_request_would_get_is_an_outage(server, provider, reply):
    server.reply = reply
    with pytest.raises(UnavailableError):
        connect(server, provider).complete("", "Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("provider", "field", "message"),
    [
        ("openai", "temperature", "Unsupported value: 'temperature' does not support 0."),
        ("openai", "max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("openai", "response_format", "response_format is not supported."),
        ("openai", "response_format", "Bad request."),
        ("anthropic", "output_config", "output_config.format: Extra inputs are not permitted"),
    ],
)
def test_a_refused_option_is_dropped_and_remembered(server, provider, field, message):
    server.reply = lambda request: error(400, message) if field in request.body else "{}"
    client = connect(server, provider)
    assert client.complete("Judge.", "Hi", SCHEMA).text == "{}"
    server.requests.clear()
    client.complete("Judge.", "Hi", SCHEMA)
    assert len(server.requests) == 1
    assert '"answer"' in str(server.requests[0].body).replace("'", '"')


def test_one_bad_request_does_not_cost_later_ones_their_schema(server):
    server.reply = lambda request: error(400, "Filtered.") if request.user == "bad" else "{}"
    client = connect(server)
    with pytest.raises(BadInputError):
        client.complete("", "bad", SCHEMA)
    client.complete("", "good", SCHEMA)
    assert server.requests[-1].body["response_format"]["json_schema"]["schema"] == SCHEMA


@both
@pytest.mark.parametrize("key", [None, "given"])
def test_keys_in_the_environment_never_reach_a_custom_url(server, provider, key, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{provider.upper()}_{name}", "ambient")
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", "authorization: ambient\nx-api-key: ambient")
    connect(server, provider, api_key=key).complete("", "Hi")
    assert "ambient" not in str(server.requests[0].headers)
    assert (key or "none") in str(server.requests[0].headers)


def test_the_makers_own_service_needs_a_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match="needs an api_key, or OPENAI_API_KEY"):
        ChatClient(Endpoint(model="m"))


@both
@pytest.mark.parametrize("status", [400, 401, 500])
def test_no_error_or_log_holds_the_prompt_or_the_key(server, provider, status, caplog):
    caplog.set_level(logging.DEBUG)
    prompt, key = "my private words", "sk-private"
    server.reply = lambda request: error(status, f"{request.body} {request.headers}")
    with pytest.raises((BadInputError, UnavailableError)) as raised:
        connect(server, provider, api_key=key).complete("", prompt)
    assert "private" not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert raised.value.__context__ is None


@pytest.mark.parametrize("url", ["file:///private", "localhost:8000", "http://me:private@127.0.0.1/v1"])
def test_an_endpoint_is_a_plain_http_url(url):
    with pytest.raises(pydantic.ValidationError) as raised:
        Endpoint(model="m", base_url=url)
    assert "private" not in str(raised.value)
