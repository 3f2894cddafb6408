"""The SDK: what an app holds to report to Keelwatch."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from time import sleep
from time import time as now
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, overload

from keelwatch.client.api import url_and_key
from keelwatch.errors import ConfigError
from keelwatch.gates.base import Gate, tampering
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.producers.integrations import wrappers
from keelwatch.producers.integrations.calls import ModelCall
from keelwatch.producers.integrations.providers import Dialect
from keelwatch.producers.sdk import transports
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.emitted import Emitted, encode_event, snapshot
from keelwatch.producers.sdk.folder import Folder
from keelwatch.producers.sdk.notices import Notices, safe_message
from keelwatch.producers.sdk.sender import Sender
from keelwatch.producers.sdk.spool import SPOOL_BYTES, Spool
from keelwatch.producers.sdk.status import KnownStatus, ProbeHandler, StatusPoller
from keelwatch.producers.sdk.tools import Tool
from keelwatch.producers.sdk.waiting import LOOP_TIMEOUT, STATUS_TIMEOUT, is_on_a_loop
from keelwatch.records.masking import Masker
from keelwatch.scope import current, probing

if TYPE_CHECKING:
    from keelwatch.identity.formats import Kernel
    from keelwatch.producers.integrations.langchain import LangChainCallback
    from keelwatch.producers.integrations.litellm import LiteLLMCallback


_Handler = TypeVar("_Handler", bound=ProbeHandler)
_Client = TypeVar("_Client")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class StandIn(Protocol):
    """Takes the server's place for every Monitor. keelwatch.testing has one."""

    def _put(self, event: Emitted, masker: Masker) -> None: ...

    def _follow(self, call: ModelCall) -> None: ...

    def _track(self, agent_id: str, parent_id: str | None, *, uses_tools: bool) -> KnownStatus: ...


class Monitor:
    """Reports agents' traffic. It is safe across threads and forks.

    `url` is the server's, or kafka://HOST:PORT; it defaults to KEELWATCH_URL, and `api_key` to
    KEELWATCH_API_KEY. An app that emits to Kafka gives `api_url` too if it wants status and probes.
    `kafka_security`, `masker` and `spool_dir` default to what the environment says.
    `kernel` is a kernel, or its file, whose gates hold beside those that the server gives.
    """

    _stand_in: ClassVar[StandIn | None] = None

    def __init__(
        self,
        url: str | None = None,
        *,
        agent_id: str | None = None,
        parent_id: str | None = None,
        api_key: str | None = None,
        api_url: str | None = None,
        kafka_security: KafkaSecurity | None = None,
        masker: Masker | None = None,
        spool_dir: str | os.PathLike[str] | None = None,
        spool_bytes: int = SPOOL_BYTES,
        kernel: "Kernel | str | os.PathLike[str] | None" = None,
    ) -> None:
        url, api_key = url_and_key(url, api_key)
        if transports.is_kafka(url):
            security = kafka_security or KafkaSecurity.from_environment()
            folder = Folder(spool_dir, url, security.username, str(security.cert_file))
        else:
            security, api_url, folder = KafkaSecurity(), api_url or url, Folder(spool_dir, url, api_key)
        self.agent_id, self.parent_id = agent_id, parent_id
        self._active_gates = ActiveGates(kernel)
        self._masker = masker or Masker.from_environment()
        transports.preload(url)
        notices = Notices()
        self._sender = Sender(
            partial(transports.transport_for, url, api_key, security),
            partial(encode_event, masker=self._masker),
            Spool(folder, spool_bytes),
            notices,
        )
        self._poller = None
        if api_url:
            self._poller = StatusPoller(api_url, api_key, Folder(spool_dir, api_url.rstrip("/"), api_key), notices)
        if not Monitor._stand_in:
            self._sender.resume()
        weakref.finalize(self, self._sender.release).atexit = False

    def emit(
        self,
        request: str | None = None,
        response: str | None = None,
        *,
        id: str | None = None,  # noqa: A002
        time: datetime | None = None,
        agent_id: str | None = None,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
        model: str | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tool_calls: Sequence[Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Reports one exchange. It never blocks and never raises; what cannot be sent is counted in `dropped`."""
        try:
            fields = self._who(agent_id, parent_id, conversation_id, user_id)
            fields["id"], fields["time"], fields["model"] = id, time, model
            fields["request"], size = (request, len(request)) if type(request) is str else snapshot(request)
            fields["response"], more = (response, len(response)) if type(response) is str else snapshot(response)
            size += more
            if messages is not None:
                fields["messages"], more = snapshot(messages)
                size += more
            if tool_calls is not None:
                fields["tool_calls"], more = snapshot(tool_calls)
                size += more
            if metadata is not None:
                fields["metadata"], more = snapshot(metadata)
                size += more
            self._put(Emitted(now(), size, fields))
        except Exception as error:
            self._lose(safe_message(error))

    def wrap(self, client: _Client) -> _Client:
        """The same OpenAI, Anthropic or Ollama client, now reporting each model call.

        While the agent is quarantined, a model call raises CriticalDivergenceError instead.
        """
        wrappers.wrap(client, self)
        self._lineage()
        return client

    @overload
    def tool(
        self, function: _Function, /, *, name: str | None = None, gates: Sequence[Gate] = (), post: Sequence[Gate] = ()
    ) -> _Function: ...

    @overload
    def tool(
        self, /, *, name: str | None = None, gates: Sequence[Gate] = (), post: Sequence[Gate] = ()
    ) -> Callable[[_Function], _Function]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        gates: Sequence[Gate] = (),
        post: Sequence[Gate] = (),
    ) -> Callable[..., Any]:
        """Decorates a tool function, sync or async, so that each call is gated and reported.

        The kernel's gates and then `gates` run before it, and the first that fails raises BlockedCallError.
        `post` run on its result, and the first that fails raises RejectedResultError.
        """
        if function is None:
            return partial(self.tool, name=name, gates=gates, post=post)
        return Tool(self, function, name, gates, post).gated()

    def langchain(self) -> "LangChainCallback":
        """A callback for LangChain and LangGraph."""
        from keelwatch.producers.integrations.langchain import LangChainCallback

        self._lineage()
        return LangChainCallback(self)

    def litellm(self) -> "LiteLLMCallback":
        """A callback for `litellm.callbacks`."""
        from keelwatch.producers.integrations.litellm import LiteLLMCallback

        self._lineage()
        return LiteLLMCallback(self)

    @property
    def dropped(self) -> int:
        """How many events this process could not hold, or had refused."""
        return self._sender.dropped

    def check(self) -> None:
        """Raises CriticalDivergenceError if the agent at work is quarantined.

        It goes by the last status, which a thread keeps current. Only an agent's first is waited for, and briefly.
        """
        self._own_status()
        self._guard()

    def status(self, timeout: float = 5.0) -> KnownStatus:
        """The status of the agent at work, kept up to date. It waits this long for the server's first answer."""
        agent = self._own_status()
        agent.known.wait(timeout)
        return agent

    def on_probe(self, handler: _Handler) -> _Handler:
        """Registers the function, sync or async, that puts a prompt to the agent at work and returns its reply."""
        agent = self._own_status()
        with contextlib.suppress(RuntimeError):
            agent.loop = asyncio.get_running_loop()
        is_first = agent.handler is None
        agent.scope, agent.handler = current.get()._replace(conversation_id=None, user_id=None), handler
        if is_first and self._poller:
            agent.known.clear()
            self._poller.ask_soon()
        return handler

    def flush(self, timeout: float = 10.0) -> bool:
        """Waits until what was emitted so far is sent, from the spool too, and says whether it was in time."""
        return self._sender.flush(timeout)

    def close(self, timeout: float = 10.0) -> None:
        """Sends what it can, and leaves the rest in the spool for the next process."""
        self._sender.close(timeout)
        if self._poller:
            self._poller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their configuration, with the callbacks in it."""
        return self

    # The rest is for the wrappers and callbacks too.

    def _who(
        self,
        agent_id: str | None = None,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
    ) -> dict[str, Any]:
        """What is given comes first, then the context, then the Monitor's own."""
        lineage, conversation, user, _ = current.get()
        agent_id = agent_id or (lineage[-1] if lineage else self.agent_id)
        if not parent_id and agent_id in lineage[1:]:
            parent_id = lineage[lineage.index(agent_id) - 1]
        return {
            "agent_id": agent_id,
            "parent_id": parent_id or (self.parent_id if agent_id == self.agent_id else None),
            "conversation_id": conversation_id or conversation,
            "user_id": user_id or user,
            "probe": probing.get() or None,
            "injected": tampering.get() is not None or None,
        }

    def _put(self, event: Emitted) -> None:
        if stand_in := Monitor._stand_in:
            stand_in._put(event, self._masker)
        else:
            self._sender.put(event)

    def _report(self, who: dict[str, Any], fields: dict[str, Any]) -> None:
        copy, size = snapshot(fields)
        self._put(Emitted(now(), size, who | copy))

    def _begin(self, dialect: Dialect, request: bytes, *, streamed: bool) -> ModelCall:
        call = ModelCall(self._put, self._who(), dialect, request, streamed=streamed)
        (Monitor._stand_in._follow if Monitor._stand_in else self._sender.follow)(call)
        return call

    def _lose(self, reason: str) -> None:
        self._sender.lose(1, reason)

    def _guard(self, *, blocks_anyway: bool = False) -> None:
        """Raises if the agent at work or an ancestor is quarantined. An event loop is held up for less time than a
        thread, unless the call that follows blocks it anyway."""
        lineage = self._lineage()
        for pause in self._pauses(lineage, LOOP_TIMEOUT if is_on_a_loop() and not blocks_anyway else STATUS_TIMEOUT):
            sleep(pause)
        _check(lineage)

    async def _guard_async(self) -> None:
        await self._await_status(lineage := self._lineage())
        _check(lineage)

    async def _await_status(self, lineage: Sequence[KnownStatus], seconds: float = STATUS_TIMEOUT) -> None:
        # Under trio there is no loop of asyncio's to yield to.
        for pause in self._pauses(lineage, seconds if (can_yield := is_on_a_loop()) else LOOP_TIMEOUT):
            if can_yield:
                await asyncio.sleep(pause)
            else:
                sleep(pause)

    def _pauses(self, lineage: Sequence[KnownStatus], seconds: float) -> Iterable[float]:
        """The sleeps that pass the time until these agents' status is known. Nearly always there are none."""
        return self._poller.pauses(lineage, seconds) if self._poller and not probing.get() else ()

    def _lineage(self, *, uses_tools: bool = False) -> list[KnownStatus]:
        """The status of the agent at work, after its ancestors'. Empty with no agent, or no server to ask."""
        track = Monitor._stand_in._track if Monitor._stand_in else self._poller.track if self._poller else None
        own, own_parent = (str(name) if name else None for name in (self.agent_id, self.parent_id))
        names = current.get().lineage or ((own,) if own else ())
        if track is None or not names:
            return []
        parents = (own_parent if names[0] == own else None, *names[:-1])
        return [track(name, parent, uses_tools=uses_tools) for name, parent in zip(names, parents, strict=True)]

    def _own_status(self) -> KnownStatus:
        if not (lineage := self._lineage()):
            raise ConfigError("status and probes need an agent_id or a context and, beside Kafka, an api_url")
        return lineage[-1]


def _check(lineage: Sequence[KnownStatus]) -> None:
    for agent in reversed(lineage):
        agent.check(lineage[-1].agent_id)
