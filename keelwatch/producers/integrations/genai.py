"""Makes a client of Google's `genai` report its model calls, and obey the agent's status.

The hooks sit on the transport that `models`, `chats` and `aio` share, so each request that automatic function calling
makes is seen. The Interactions API has a transport of its own.
"""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from keelwatch.producers.integrations import gemini, streams
from keelwatch.producers.integrations.providers import Dialect, read_call, read_reply
from keelwatch.producers.integrations.unhooked import notice_framework
from keelwatch.producers.integrations.wrappers import check_quarantine, check_quarantine_async
from keelwatch.producers.sdk.calls import CallEnd, ModelCall
from keelwatch.producers.sdk.framework_call import as_framework
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.records.call_failure import CallFailure
from keelwatch.records.parts import Json

_METHODS = ("generateContent", "streamGenerateContent")
_A_CALL = "a wrapped client's call"


def is_client(client: object) -> bool:
    """Whether it is a `genai.Client`, or the `aio` of one."""
    return any(kind.__module__ == "google.genai.client" for kind in type(client).__mro__) and hasattr(client, "chats")


def wrap(client: Any, reporter: Reporter) -> None:
    """A client that is wrapped already keeps its hooks, and reports to the later monitor."""
    transport = client._api_client
    if "_keelwatch" not in vars(transport):
        _hook_content(transport)
    transport._keelwatch = reporter
    for each in (client, getattr(client, "aio", None)):
        if (resource := getattr(each, "interactions", None)) and "_keelwatch" not in vars(resource):
            resource._keelwatch = True
            _hook_interactions(resource, transport)


class _Request:
    """A model call that is about to be made, with its body in the common spelling."""

    def __init__(self, reporter: Reporter, dialect: Dialect, body: Callable[[], Json], streamed: bool) -> None:
        self._reporter, self._dialect, self._body, self._streamed = reporter, dialect, body, streamed
        self._sent, self._is_cached = b"", False
        self._rejection: CallFailure | None = None
        self.call: ModelCall | None = None

    def begin(self) -> None:
        """Raises in a quarantine, or if a tool needs approval."""
        check_quarantine(self._reporter)
        self._admit()

    async def begin_async(self) -> None:
        await check_quarantine_async(self._reporter)
        self._admit()

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.call:
                self.call.end(error)
            raise

    def answered(self, body: str | bytes | None) -> None:
        if self.call:
            self.call.add(body.encode(errors="replace") if isinstance(body, str) else body or b"")
            self.call.end()

    def take(self, response: Any) -> None:
        """An HTTP response, which is read already unless it is a stream of success."""
        if response.is_error:
            with self._reporter.reading(_A_CALL):
                self._rejection = CallFailure.in_reply(_error_in(response))._replace(status=response.status_code)
            self.answered(None)
        elif response.is_closed:
            self.answered(response.content)
        elif self.call:
            self.call.answered = True
            streams.tap_response(response, self.call)

    def _admit(self) -> None:
        with self._reporter.reading(_A_CALL):
            body = self._body()
            self._sent, self._is_cached = json.dumps(body, default=str).encode(), bool(body[gemini.CACHED])
        # It holds the client's own objects, which a call that waits to be sent must not keep alive.
        del self._body
        if not self._sent:
            return
        with as_framework(self._reporter):
            self._reporter.check_tools(lambda: self._fields(b"", None))
        reply_in = functools.partial(read_reply, self._dialect, streamed=self._streamed)
        with self._reporter.reading(_A_CALL):
            call = self._reporter.begin(
                self._fields,
                self._sent,
                time.monotonic(),
                lambda reply: reply_in(reply).as_answer(),
                is_response=self._dialect is gemini.interactions,
            )
            call.answered, self.call = False, call

    def _fields(self, reply: bytes | bytearray, end: CallEnd | None) -> Json:
        end = end._replace(failure=self._rejection) if end and self._rejection else end
        fields = read_call(self._dialect, self._sent, reply, end, streamed=self._streamed and end is not None)
        metadata = fields["metadata"] or {}
        if metadata.get("cut_by"):
            metadata["cut_by"] = "previous_interaction_id"
        if self._is_cached:
            metadata["cut_by"], fields["tool_definitions"] = gemini.CACHED, fields["tool_definitions"] or None
        return fields | {"metadata": metadata or None}


def _error_in(response: Any) -> object:
    try:
        body = response.json()
    except ValueError:
        return response.text
    return body[0] if isinstance(body, list) and body else body


def _hook_content(transport: Any) -> None:
    whole, streamed = transport.request, transport.request_streamed
    whole_async, streamed_async = transport.async_request, transport.async_request_streamed

    def request_of(http_method: str, path: str, request_dict: Json, http_options: Any = None) -> _Request | None:
        model, _, method = path.partition("?")[0].rpartition(":")
        if method not in _METHODS:
            return None

        def body() -> Json:
            # It adds `extra_body`, and does no more when the client builds the request again.
            sent = transport._build_request(http_method, path, request_dict, http_options)
            notice_framework(sent.headers.get("user-agent", ""))
            return gemini.content_request(sent.data, model.rpartition("models/")[2])

        return _Request(transport._keelwatch, gemini.generate_content, body, method == _METHODS[1])

    def observed(*args: Any, **kwargs: Any) -> Any:
        if not (request := request_of(*args, **kwargs)):
            return whole(*args, **kwargs)
        request.begin()
        with request.sending():
            response = whole(*args, **kwargs)
        request.answered(response.body)
        return response

    async def observed_async(*args: Any, **kwargs: Any) -> Any:
        if not (request := request_of(*args, **kwargs)):
            return await whole_async(*args, **kwargs)
        await request.begin_async()
        with request.sending():
            response = await whole_async(*args, **kwargs)
        request.answered(response.body)
        return response

    def observed_stream(*args: Any, **kwargs: Any) -> Any:
        if request := request_of(*args, **kwargs):
            request.begin()
        chunks = streamed(*args, **kwargs)
        return streams.tapped(chunks, request.call, _as_line) if request and request.call else chunks

    async def observed_stream_async(*args: Any, **kwargs: Any) -> Any:
        if not (request := request_of(*args, **kwargs)):
            return await streamed_async(*args, **kwargs)
        await request.begin_async()
        with request.sending():
            chunks = await streamed_async(*args, **kwargs)
        call = request.call
        return streams.AsyncLoops(streams.AsyncTapped(chunks, call, _as_line), call) if call else chunks

    transport.request, transport.request_streamed = observed, observed_stream
    transport.async_request, transport.async_request_streamed = observed_async, observed_stream_async


def _as_line(call: ModelCall, chunk: Any) -> Iterator[Any]:
    call.add(f"{chunk.body}\n".encode(errors="replace"))
    yield chunk


def _hook_interactions(resource: Any, transport: Any) -> None:
    def request_of(arguments: Json) -> _Request | None:
        if getattr(arguments.get("hook_ctx"), "operation_id", None) != "CreateInteraction":
            return None
        outgoing = arguments["request"]
        is_stream = outgoing.headers.get("accept") == "text/event-stream"

        def body() -> Json:
            return gemini.interaction_request(json.loads(outgoing.content))

        return _Request(transport._keelwatch, gemini.interactions, body, is_stream)

    def observed(send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (request := request_of(kwargs)):
            return send(*args, **kwargs)
        request.begin()
        with request.sending():
            if (response := send(*args, **kwargs)).is_error:
                response.read()
        request.take(response)
        return response

    async def observed_async(send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (request := request_of(kwargs)):
            return await send(*args, **kwargs)
        await request.begin_async()
        with request.sending():
            if (response := await send(*args, **kwargs)).is_error:
                await response.aread()
        request.take(response)
        return response

    for name, hook in (("do_request", observed), ("do_request_async", observed_async)):
        if hasattr(resource, name):
            setattr(resource, name, functools.partial(hook, getattr(resource, name)))
