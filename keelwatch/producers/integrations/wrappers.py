"""Makes an OpenAI, Anthropic or Ollama client report its model calls, and obey the agent's status.

The hooks sit on the one client, below its resources and helpers, where every way to call a model passes.
"""

import contextlib
import functools
import inspect
import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from keelwatch.errors import ConfigError
from keelwatch.producers.integrations import providers, streams
from keelwatch.producers.integrations.providers import SERVED_MODEL_HEADER, AzureReply, Dialect, read_call
from keelwatch.producers.integrations.unhooked import notice_framework
from keelwatch.producers.sdk.calls import ModelCall
from keelwatch.producers.sdk.framework_call import as_framework
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.records.call_failure import refusal_in

_PATHS: dict[str, Dialect] = {
    "/completions": providers.chat_completions,
    "/responses": providers.responses,
    # On Vertex and Bedrock, Anthropic's client rewrites the first of these into the others.
    **dict.fromkeys(
        ("/v1/messages", ":rawPredict", ":streamRawPredict", "/invoke", "/invoke-with-response-stream"),
        providers.anthropic_messages,
    ),
    **dict.fromkeys(("/api/chat", "/api/generate"), providers.ollama),
}


@dataclass
class _Attempts:
    """One call of a client's method, over all the requests that the client's own retries make of it."""

    started: float = field(default_factory=time.monotonic)
    sent: tuple[Dialect, bytes] | None = None
    """The last request, until a reply to it is accepted."""


_attempts: ContextVar[_Attempts | None] = ContextVar("keelwatch_attempts", default=None)


def wrap(client: Any, reporter: Reporter) -> None:
    """A client that is wrapped already keeps its hooks, and reports to the later monitor."""
    if "_keelwatch" not in getattr(client, "__dict__", ()):
        makers = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if makers & {"openai", "anthropic"} and hasattr(client, "_process_response"):
            _hook_api_client(client)
        elif "ollama" in makers and hasattr(client, "_request"):
            _hook_ollama(client)
        else:
            raise ConfigError(
                f"wrap() takes an OpenAI, Anthropic, Google or Ollama client, not {type(client).__name__}"
            )
    client._keelwatch = reporter


def _dialect(method: object, path: object) -> Dialect | None:
    if str(method).lower() != "post":
        return None
    path = str(path).partition("?")[0]
    return next((dialect for ending, dialect in _PATHS.items() if path.endswith(ending)), None)


def _dialect_of(options: Any) -> Dialect | None:
    return _dialect(getattr(options, "method", None), getattr(options, "url", None))


def check_quarantine(reporter: Reporter) -> None:
    """Before a wrapped client's call, which is of a framework's agent if a hook has seen it start."""
    with as_framework(reporter):
        reporter.check(blocks_anyway=True)


async def check_quarantine_async(reporter: Reporter) -> None:
    with as_framework(reporter):
        await reporter.check_async()


def _check_tools(reporter: Reporter, dialect: Dialect, body: Callable[[], bytes]) -> None:
    with as_framework(reporter):
        reporter.check_tools(lambda: read_call(dialect, body(), b"", streamed=False))


def _hook_api_client(client: Any) -> None:
    request, build, process = client.request, client._build_request, client._process_response
    is_azure = any("Azure" in kind.__name__ for kind in type(client).__mro__)

    def is_model_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return bool(_dialect_of(args[1] if len(args) > 1 else kwargs.get("options")))

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not is_model_call(args, kwargs):
            return request(*args, **kwargs)
        check_quarantine(client._keelwatch)
        with _reporting_failure(client._keelwatch):
            return request(*args, **kwargs)

    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        if not is_model_call(args, kwargs):
            return await request(*args, **kwargs)
        await check_quarantine_async(client._keelwatch)
        with _reporting_failure(client._keelwatch):
            return await request(*args, **kwargs)

    def built(options: Any, *args: Any, **kwargs: Any) -> Any:
        """The tools are checked in the very bytes that would be sent, of which the event is made too."""
        outgoing = build(options, *args, **kwargs)
        if dialect := _dialect_of(options):
            notice_framework(outgoing.headers.get("user-agent", ""))
            _check_tools(client._keelwatch, dialect, lambda: outgoing.content)
            if attempts := _attempts.get():
                with client._keelwatch.reading("a wrapped client's call"):
                    attempts.sent = dialect, outgoing.content
        return outgoing

    def observed(*args: Any, **kwargs: Any) -> Any:
        with _observing(client._keelwatch, kwargs, is_azure) as call:
            return _noting_loops(process(*args, **kwargs), call)

    async def observed_async(*args: Any, **kwargs: Any) -> Any:
        with _observing(client._keelwatch, kwargs, is_azure) as call:
            return _noting_loops(await process(*args, **kwargs), call)

    def inheriting(copy: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(copy)
        def copied(*args: Any, **kwargs: Any) -> Any:
            wrap(other := copy(*args, **kwargs), client._keelwatch)
            return other

        return copied

    is_async = inspect.iscoroutinefunction(type(client)._process_response)
    client.request = functools.wraps(request)(checked_async if is_async else checked)
    client._build_request = built
    client._process_response = observed_async if is_async else observed
    client.copy, client.with_options = inheriting(client.copy), inheriting(client.with_options)


@contextlib.contextmanager
def _reporting_failure(reporter: Reporter) -> Iterator[None]:
    """Around a call with all its retries, which is reported here if none of them got a reply."""
    token = _attempts.set(attempts := _Attempts())
    try:
        yield
    except Exception as error:
        if attempts.sent and not refusal_in(error):
            with reporter.reading("a wrapped client's call"):
                _begin(reporter, *attempts.sent, attempts.started).end(error)
        raise
    finally:
        # A coroutine that the app abandons is closed in the collector's context.
        with contextlib.suppress(ValueError):
            _attempts.reset(token)


@contextlib.contextmanager
def _observing(reporter: Reporter, arguments: dict[str, Any], is_azure: bool) -> Iterator[ModelCall | None]:
    """Around the client's reading of a reply. It gives the call, if the app is to read the rest."""
    call, is_whole = None, False
    with reporter.reading("a wrapped client's call"):
        dialect, response = _dialect_of(arguments["options"]), arguments["response"]
        if dialect and response.is_success:
            attempts = _attempts.get() or _Attempts()
            attempts.sent = None
            # A plain OpenAI client can be pointed at Azure too.
            is_azure = is_azure or any(name in response.headers for name in (SERVED_MODEL_HEADER, "apim-request-id"))
            azure = AzureReply.of(response.headers) if is_azure else None
            call = _begin(reporter, dialect, response.request.content, attempts.started, arguments["stream"], azure)
            if is_whole := not arguments["stream"] and response.is_closed:
                call.add(response.content)
            else:
                streams.tap_response(response, call)
    with _ending_on_error(call):
        yield None if is_whole else call
    if call and is_whole:
        call.end()


@contextlib.contextmanager
def _ending_on_error(call: ModelCall | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if call:
            call.end(error)
        raise


def _begin(
    reporter: Reporter,
    dialect: Dialect,
    request: bytes,
    started: float,
    stream: object = False,
    azure: AzureReply | None = None,
) -> ModelCall:
    read = functools.partial(read_call, dialect, request, streamed=bool(stream), azure=azure)
    reply_in = functools.partial(providers.read_reply, dialect, streamed=bool(stream))
    is_response = dialect is providers.responses
    return reporter.begin(read, request, started, lambda body: reply_in(body).as_answer(), is_response=is_response)


def _noting_loops(result: Any, call: ModelCall | None) -> Any:
    if call and (chunks := getattr(result, "_iterator", None)):
        result._iterator = _loops(chunks, call)
    return result


def _loops(chunks: Any, call: ModelCall) -> streams.Loops:
    return (streams.AsyncLoops if hasattr(chunks, "__anext__") else streams.SyncLoops)(chunks, call)


def _hook_ollama(client: Any) -> None:
    request = client._request

    def begin(dialect: Dialect, kwargs: dict[str, Any]) -> ModelCall | None:
        call = None
        with client._keelwatch.reading("a wrapped client's call"):
            body = json.dumps(kwargs.get("json"), default=str).encode()
            call = _begin(client._keelwatch, dialect, body, time.monotonic(), kwargs.get("stream"))
            call.answered = False
        if call:
            _check_tools(client._keelwatch, dialect, lambda: body)
        return call

    def observed(*args: Any, **kwargs: Any) -> Any:
        call = None
        if len(args) > 2 and (dialect := _dialect(args[1], args[2])):
            check_quarantine(client._keelwatch)
            call = begin(dialect, kwargs)
        with _ending_on_error(call):
            return _observe_ollama(request(*args, **kwargs), call)

    async def observed_async(*args: Any, **kwargs: Any) -> Any:
        call = None
        if len(args) > 2 and (dialect := _dialect(args[1], args[2])):
            await check_quarantine_async(client._keelwatch)
            call = begin(dialect, kwargs)
        with _ending_on_error(call):
            return _observe_ollama(await request(*args, **kwargs), call)

    client._request = observed_async if inspect.iscoroutinefunction(request) else observed


def _observe_ollama(result: Any, call: ModelCall | None) -> Any:
    if call is None:
        return result
    if inspect.isgenerator(result):
        return _loops(streams.tapped(result, call, streams.as_model), call)
    if inspect.isasyncgen(result):
        return _loops(streams.AsyncTapped(result, call, streams.as_model), call)
    streams.add_model(call, result)
    call.end()
    return result
