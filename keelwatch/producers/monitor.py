"""`Monitor`, the SDK's entry point. It puts the parts in `sdk` and `integrations` together."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from time import time as now
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from keelwatch.client.api import url_and_key
from keelwatch.errors import ConfigError
from keelwatch.gates import injection
from keelwatch.gates.base import Gate
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.producers.integrations import genai, wrappers
from keelwatch.producers.integrations.patching import relying_on
from keelwatch.producers.integrations.providers import event_fields
from keelwatch.producers.sdk import transports
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.emitted import Emitted, encoding_with
from keelwatch.producers.sdk.failures import with_error
from keelwatch.producers.sdk.folder import Folder
from keelwatch.producers.sdk.notices import Notices, safe_message
from keelwatch.producers.sdk.offered_tools import NO_LIST, OfferedTools
from keelwatch.producers.sdk.probe_handler import ProbeHandler
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.sender import Sender
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.spool import SPOOL_BYTES, Spool
from keelwatch.producers.sdk.status import KnownStatus, StatusPoller
from keelwatch.producers.sdk.tools import Tool
from keelwatch.producers.sdk.tracer import Tracer
from keelwatch.records.masking import Masker
from keelwatch.scope import Labels, current

if TYPE_CHECKING:
    from keelwatch.identity.formats import Kernel
    from keelwatch.producers.integrations.langchain import LangChainCallback
    from keelwatch.producers.integrations.litellm import LiteLLMCallback


_Client = TypeVar("_Client")
_Graph = TypeVar("_Graph")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Monitor:
    """An app's connection to Keelwatch: it reports agents' traffic and obeys their status, across threads and forks.

    `url` is the server's, or kafka://HOST:PORT; it defaults to KEELWATCH_URL, and `api_key` to
    KEELWATCH_API_KEY. An app that emits to Kafka gives `api_url` too if it wants status and probes.
    `kafka_security`, `masker` and `spool_dir` default to what the environment says.
    `kernel` is a kernel, or its file, whose gates hold beside those that the server gives.
    `version`, `environment` and `step` label the events for which neither the call nor a context does. The first two
    default to KEELWATCH_VERSION and KEELWATCH_ENVIRONMENT.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        agent_id: str | None = None,
        parent_id: str | None = None,
        version: str | None = None,
        environment: str | None = None,
        step: str | None = None,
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
            security, api_url, folder = None, api_url or url, Folder(spool_dir, url, api_key)
        self._active_gates, self._frameworks = ActiveGates(kernel), contextlib.ExitStack()
        masker = masker or Masker.from_environment()
        encode = encoding_with(masker)
        transports.preload(url)
        notices = Notices()
        connect = partial(transports.transport_for, url, api_key, security)
        self._sender = Sender(connect, encode, Spool(folder, spool_bytes), notices)
        self._poller = None
        if api_url:
            self._poller = StatusPoller(api_url, api_key, Folder(spool_dir, api_url.rstrip("/"), api_key), notices)
        labels = Labels.of(version, environment, step).over(Labels.from_variables())
        known = self._poller.known_gates if self._poller else None
        self._tracer = Tracer(injection.NAME in self._active_gates.own_names, known, notices)
        self._reporter = Reporter(agent_id, parent_id, labels, self._sender, self._poller, masker, self._tracer)

    @property
    def agent_id(self) -> str | None:
        return self._reporter.agent_id

    @property
    def parent_id(self) -> str | None:
        return self._reporter.parent_id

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
        version: str | None = None,
        environment: str | None = None,
        step: str | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tool_calls: Sequence[Any] | None = None,
        tool_definitions: Collection[Any] | None = None,
        error: str | BaseException | None = None,
        seconds: float | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Reports one exchange. It never blocks and never raises; what cannot be sent is counted in `dropped`."""
        try:
            labels = None if version is environment is step is None else Labels.of(version, environment, step)
            fields = self._reporter.who(agent_id, parent_id, conversation_id, user_id, labels)
            fields["id"], fields["time"], fields["model"] = id, time, model
            fields["request"], size = (request, len(request)) if type(request) is str else snapshot(request)
            fields["response"], more = (response, len(response)) if type(response) is str else snapshot(response)
            size += more
            for name, value in (("messages", messages), ("tool_calls", tool_calls), ("metadata", metadata)):
                if value is not None:
                    fields[name], more = snapshot(value)
                    size += more
            if tool_definitions is not None:
                tools = OfferedTools.of(tool_definitions)
                fields["tool_definitions"], size = (tools, size + tools.size) if tools else (NO_LIST, size)
            if error is not None or seconds is not None:
                if isinstance(error, BaseException):
                    fields = with_error(fields, error)
                outcome, more = snapshot({"error": fields.get("error", error), "seconds": seconds})
                fields, size = fields | outcome, size + more
            self._reporter.put(Emitted(now(), size, fields))
            if (tracer := self._reporter.tracer).wants(fields, asks_status=False):
                tracer.add_event(fields, size)
        except Exception as fault:
            self._sender.lose(1, safe_message(fault))

    def wrap(
        self, client: _Client, *, version: str | None = None, environment: str | None = None, step: str | None = None
    ) -> _Client:
        """The same OpenAI, Anthropic, Google or Ollama client, now reporting each model call.

        While the agent is quarantined, a model call raises CriticalDivergenceError instead. One that offers a tool
        which needs approval raises its subclass UnapprovedToolError. The labels hold for every call of this client.
        """
        (genai if genai.is_client(client) else wrappers).wrap(client, self._labelled(version, environment, step))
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
        return Tool(self._reporter, self._active_gates, function, name, gates, post).gated()

    def langchain(
        self, *, version: str | None = None, environment: str | None = None, step: str | None = None
    ) -> "LangChainCallback":
        """A callback for LangChain, which reports every call as the agent at work. For a graph, see `langgraph`."""
        from keelwatch.producers.integrations.langchain import LangChainCallback

        return LangChainCallback(self._labelled(version, environment, step))

    def langgraph(
        self,
        graph: _Graph,
        *,
        agents: Collection[str] = (),
        version: str | None = None,
        environment: str | None = None,
    ) -> _Graph:
        """The same compiled graph, now reporting each of its agents by name, and gating their tools.

        A node that only calls a model is a step of its graph's agent, unless `agents` has the node's name.
        """
        from keelwatch.producers.integrations import langgraph

        langgraph.watch(graph, self._labelled(version, environment, None), self._active_gates, agents)
        return graph

    def litellm(
        self, *, version: str | None = None, environment: str | None = None, step: str | None = None
    ) -> "LiteLLMCallback":
        """A callback for `litellm.callbacks`."""
        from keelwatch.producers.integrations.litellm import LiteLLMCallback

        return LiteLLMCallback(self._labelled(version, environment, step))

    def openai_agents(self, *, version: str | None = None, environment: str | None = None) -> None:
        """Watches every run of the OpenAI Agents SDK in this process, until `close`. A later call takes its place."""
        with relying_on("openai-agents", oldest="0.20", newest="0.30"):
            from keelwatch.producers.integrations.openai_agents.runner import install

            self._frameworks.callback(install(self._labelled(version, environment, None), self._active_gates).remove)

    def pydantic_ai(self, *, version: str | None = None, environment: str | None = None) -> None:
        """Watches every run of Pydantic AI in this process, until `close`. A later call takes its place."""
        with relying_on("pydantic-ai-slim", oldest="2.80", newest="2.85"):
            from keelwatch.producers.integrations.pydantic_ai.capability import install

            self._frameworks.callback(install(self._labelled(version, environment, None), self._active_gates).remove)

    @property
    def dropped(self) -> int:
        """How many events this process could not hold, or had refused."""
        return self._sender.dropped

    def check(self, request: Mapping[str, Any] | None = None) -> None:
        """Raises CriticalDivergenceError if the agent at work is quarantined.

        It goes by the last status, which a thread keeps current. Only an agent's first is waited for, and briefly.
        `request` is the arguments of a model call that is about to be made. If one of its tools needs approval, the
        call is reported and refused, as a wrapped client's would be.
        """
        self._own_status()
        self._reporter.check()
        if request:
            self._reporter.check_tools(lambda: event_fields(snapshot(request)[0], None))

    def status(self, timeout: float = 5.0) -> KnownStatus:
        """The status of the agent at work, kept up to date. It waits this long for the server's first answer."""
        agent = self._own_status()
        agent.known.wait(timeout)
        return agent

    @overload
    def on_probe(self, handler: _Function, *, messages: bool = False) -> _Function: ...

    @overload
    def on_probe(self, *, messages: bool = False) -> Callable[[_Function], _Function]: ...

    def on_probe(self, handler: Callable[..., Any] | None = None, *, messages: bool = False) -> Callable[..., Any]:
        """Registers the function, sync or async, that puts a prompt to the agent at work and returns its reply.

        With `messages` it gets the conversation so far instead, and the probe's `tools` if it has that parameter. It
        may then return the model's message, whose tool calls the probe answers. Outside production it is never called.
        """
        if handler is None:
            return partial(self.on_probe, messages=messages)
        agent = self._own_status()
        is_first, loop = agent.handler is None, agent.handler.loop if agent.handler else None
        with contextlib.suppress(RuntimeError):
            loop = asyncio.get_running_loop()
        scope = current.get()._replace(conversation_id=None, user_id=None)
        agent.handler = ProbeHandler(handler, messages, scope, loop)
        if is_first and self._poller:
            agent.known.clear()
            self._poller.ask_soon()
        return handler

    def flush(self, timeout: float = 10.0) -> bool:
        """Waits until what was emitted so far is sent, from the spool too, and says whether it was in time."""
        return self._sender.flush(timeout)

    def close(self, timeout: float = 10.0) -> None:
        """Sends what it can, and leaves the rest in the spool for the next process."""
        self._frameworks.close()
        self._sender.close(timeout)
        self._tracer.turns.clear()
        if self._poller:
            self._poller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _labelled(self, version: str | None, environment: str | None, step: str | None) -> Reporter:
        reporter = self._reporter.labelled(Labels.of(version, environment, step))
        reporter.lineage()  # Has the status fetched now, so that the first call need not wait.
        return reporter

    def _own_status(self) -> KnownStatus:
        if not (lineage := self._reporter.lineage()):
            raise ConfigError("status and probes need an agent_id or a context and, beside Kafka, an api_url")
        return lineage[-1]
