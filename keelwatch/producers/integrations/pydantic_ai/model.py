"""Checks and reports the model calls of one run of Pydantic AI."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from keelwatch.producers.integrations.hooked_call import HookedCall
from keelwatch.producers.integrations.pydantic_ai.bodies import read_response, request_body
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.scope import Scope, at_work

_WHAT = "a Pydantic AI model call"


class WatchedModel(WrapperModel):
    """The model of one request, which is checked before it and reported after it."""

    def __init__(self, wrapped: Model, reporter: Reporter, scope: Scope) -> None:
        super().__init__(wrapped)
        self._reporter, self._scope = reporter, scope
        self._written: list[ModelMessage] = []
        self._prepared: list[ModelMessage] = []

    def prepare_messages(self, messages: list[ModelMessage], *args: Any, **kwargs: Any) -> list[ModelMessage]:
        """It puts a validator's feedback and a capability's data in the user's voice, so the history is kept as it was.

        Otherwise they would be taken for the request, and for words that can ask for a tool's call.
        """
        self._written, self._prepared = messages, super().prepare_messages(messages, *args, **kwargs)
        return self._prepared

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        with at_work(self._scope):
            call = await self._admitted(messages, model_settings, model_request_parameters, streamed=False)
            try:
                with call.claim:
                    response = await super().request(messages, model_settings, model_request_parameters)
            except BaseException as error:
                call.end(_cause_of(error))
                raise
            with self._reporter.reading(_WHAT):
                read_response(call.reply, response)
            call.end()
            return response

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        with at_work(self._scope):
            call = await self._admitted(messages, model_settings, model_request_parameters, streamed=True)
        stream, raised = None, list[BaseException]()
        try:
            async with contextlib.AsyncExitStack() as stack:
                opening = super().request_stream(messages, model_settings, model_request_parameters, run_context)
                with at_work(self._scope), call.claim:
                    stream = await stack.enter_async_context(opening)
                _note_errors(stream, raised)
                yield stream
        except BaseException as error:
            # Once it is open, what is raised here may be the app's own.
            raised += [error] * (stream is None)
            raise
        finally:
            if stream is not None:
                with self._reporter.reading(_WHAT):
                    read_response(call.reply, stream.get())
            with at_work(self._scope):
                call.end(_cause_of(raised.pop()) if raised else None)

    async def _admitted(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        *,
        streamed: bool,
    ) -> HookedCall:
        def read() -> dict[str, Any]:
            # A continuation, or a capability's own call of this model, has other messages than were prepared.
            written = self._written if _end_alike(messages, self._prepared) else messages
            return request_body(self.model_name, written, {**(self.settings or {}), **(settings or {})}, parameters)

        call = HookedCall(self._reporter, "pydantic_ai", read, streamed=streamed)
        await call.admit(_clients_of(self.wrapped))
        return call


def _end_alike(sent: list[ModelMessage], prepared: list[ModelMessage]) -> bool:
    """By identity. Requests that follow one another are merged in between, which may change their parts' order."""
    ends = prepared[-1].parts[-1:] if prepared else ()
    return any(part is end for end in ends for message in sent[-1:] for part in message.parts)


def _note_errors(stream: StreamedResponse, raised: list[BaseException]) -> None:
    """A stream breaks in the task that reads it, which need not be the one that opened it."""
    events = stream._get_event_iterator

    async def noting() -> AsyncGenerator[Any]:
        source = events()
        try:
            async for event in source:
                yield event
        except Exception as error:
            raised.extend(() if stream.cancelled else (error,))
            raise
        finally:
            if close := getattr(source, "aclose", None):
                await close()

    vars(stream)["_get_event_iterator"] = noting


def _cause_of(error: BaseException) -> BaseException:
    """Of the last model that a FallbackModel tried."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[-1]
    return error


def _clients_of(model: object) -> Iterator[object]:
    if isinstance(model, WrapperModel):
        yield from _clients_of(model.wrapped)
    elif isinstance(models := getattr(model, "models", None), list):
        for each in models:
            yield from _clients_of(each)
    else:
        client = None
        with contextlib.suppress(Exception):
            client = getattr(model, "client", None)
        # Google's client is wrapped at its transport.
        yield getattr(client, "_api_client", client)
