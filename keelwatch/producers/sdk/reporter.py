"""The interface between a Monitor and its integrations."""

import asyncio
import contextlib
import copy
import json
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from time import sleep, time
from typing import Any, ClassVar, Self

from keelwatch.errors import UnapprovedToolError
from keelwatch.gates.base import tampering
from keelwatch.producers.sdk import framework_call
from keelwatch.producers.sdk.calls import CallEnd, ModelCall, ReadReply
from keelwatch.producers.sdk.continuations import Continuations, OpenResponse, latest_response
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.failures import with_error
from keelwatch.producers.sdk.fake_server import FakeServer
from keelwatch.producers.sdk.notices import safe_message
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.producers.sdk.sender import Sender
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.status import KnownStatus, StatusPoller, check_lineage
from keelwatch.producers.sdk.tracer import Tracer
from keelwatch.producers.sdk.turns import Answer
from keelwatch.producers.sdk.waiting import LOOP_TIMEOUT, STATUS_TIMEOUT, is_on_a_loop
from keelwatch.records.masking import Masker
from keelwatch.scope import Labels, current, probing

_NO_LABELS = Labels()


class Reporter:
    """What wrappers, callbacks and tools get of a Monitor: who is at work, their status, and where events go."""

    fake_server: ClassVar[FakeServer | None] = None
    """Takes the server's place for every Reporter, inside `keelwatch.testing.capture`."""

    def __init__(
        self,
        agent_id: str | None,
        parent_id: str | None,
        labels: Labels,
        sender: Sender,
        poller: StatusPoller | None,
        masker: Masker,
        tracer: Tracer,
    ) -> None:
        self.agent_id, self.parent_id, self.has_status = agent_id, parent_id, poller is not None
        self._sender, self._poller, self._masker, self._tracer = sender, poller, masker, tracer
        self._default_labels, self._given_labels = labels, _NO_LABELS
        self._original: Reporter | None = None
        self._continuations = Continuations()
        if not self.fake_server:
            sender.resume()
        # Not with the Monitor, since an app may keep only the client that it wrapped.
        weakref.finalize(self, sender.release).atexit = False

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their configuration, with the callbacks in it."""
        return self

    def labelled(self, labels: Labels) -> Self:
        """A Reporter for one client or callback, whose labels come before the context's."""
        other = copy.copy(self)
        # The sender ends when the original is collected.
        other._given_labels, other._original = labels, self
        return other

    @property
    def tracer(self) -> Tracer:
        return fake.tracer_for(self._tracer) if (fake := Reporter.fake_server) else self._tracer

    @property
    def continuations(self) -> Continuations:
        return fake.continuations if (fake := Reporter.fake_server) else self._continuations

    def expect_tools(self) -> None:
        self._tracer.has_tools = True

    def labels(self) -> Labels:
        in_context = current.get().labels
        if in_context == self._given_labels == _NO_LABELS:
            return self._default_labels
        return self._given_labels.over(in_context).over(self._default_labels)

    def who(
        self,
        agent_id: str | None = None,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
        labels: Labels | None = None,
    ) -> dict[str, Any]:
        """The fields that say whose an event is. What is given comes first, then the context, then the defaults."""
        lineage, conversation, user, _, _ = current.get()
        version, environment, step = labels.over(self.labels()) if labels else self.labels()
        agent_id = agent_id or (lineage[-1] if lineage else self.agent_id)
        if not parent_id and agent_id in lineage[1:]:
            parent_id = lineage[lineage.index(agent_id) - 1]
        return {
            "agent_id": agent_id,
            "parent_id": parent_id or (self.parent_id if agent_id == self.agent_id else None),
            "conversation_id": conversation_id or conversation,
            "user_id": user_id or user,
            "version": version,
            "environment": environment,
            "step": step,
            "probe": probing.get() or None,
            "injected": tampering.get() is not None or None,
        }

    def put(self, event: Emitted) -> None:
        if fake := Reporter.fake_server:
            fake.emitted.append((event, self._sender.encode))
        else:
            self._sender.put(event)

    def report(self, who: dict[str, Any], fields: dict[str, Any], tools: OfferedTools | None) -> Emitted:
        """Like `put`, for fields that the app can still change."""
        copied, size = snapshot(fields | {"tool_definitions": None})
        if isinstance(metadata := copied.get("metadata"), dict):
            # A hook does not say which API was called, but the ids of the Responses API do.
            is_kept = str(metadata.get("response_id")).startswith("resp_")
            copied |= self.continuations.added_to(who, copied, is_kept=is_kept)
        event = Emitted(time(), size + (tools.size if tools else 0), who | copied | {"tool_definitions": tools})
        self.put(event)
        return event

    def begin(
        self,
        read: ReadReply,
        request: bytes,
        started: float,
        answer: Callable[[bytearray], Answer],
        *,
        is_response: bool = False,
    ) -> ModelCall:
        """Starts a model call, which is reported even if the app abandons its stream.

        If a framework's hook has seen it start, it is that hook's agent's, and the hook does not report it.
        `is_response` says that it is of the Responses API.
        """
        hooked, tracer, kept = framework_call.take(self, request), self.tracer, None
        with hooked.at_work() if hooked else contextlib.nullcontext():
            who = self.who()

        continuations, response = self.continuations, None

        def read_all(reply: bytearray, end: CallEnd) -> dict[str, Any]:
            fields = hooked.with_metadata(read(reply, end)) if hooked else read(reply, end)
            return fields | continuations.added_to_open(response, fields) if response else fields

        def put(event: Emitted) -> None:
            if kept:
                tracer.turns.has_grown(kept)
            self.put(event)

        call = ModelCall(put, who, read_all, len(request), started)
        if is_response:
            continuations.follow(
                response := OpenResponse(who, request, call.reply, partial(read, call.reply, CallEnd()))
            )
        latest_response.set(response)
        if tracer.wants(who):
            body, reply = partial(_body_of, request), call.reply
            kept = weakref.ref(tracer.add(who, len(request), body, partial(answer, reply), reply))
        (self.fake_server.calls.add if self.fake_server else self._sender.follow)(call)
        return call

    @contextlib.contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """An error in the block counts as a dropped event, and never reaches the app."""
        try:
            yield
        except Exception as error:
            self._sender.lose(1, f"{what} could not be read ({safe_message(error)})")

    def lineage(self, *, uses_tools: bool = False) -> list[KnownStatus]:
        """The status of the agent at work, after its ancestors'. Empty with no agent, or no server to ask."""
        server = self.fake_server or self._poller
        own, own_parent = (str(name) if name else None for name in (self.agent_id, self.parent_id))
        names = current.get().lineage or ((own,) if own else ())
        if server is None or not names:
            return []
        parents = (own_parent if names[0] == own else None, *names[:-1])
        environment, pairs = self.labels().environment, zip(names, parents, strict=True)
        return [server.track(name, parent, environment, uses_tools=uses_tools) for name, parent in pairs]

    def check(self, *, blocks_anyway: bool = False) -> None:
        """Raises if the agent at work or an ancestor is quarantined.

        An event loop waits less long for a first status than a thread, unless the call that follows blocks it anyway.
        """
        self.wait(lineage := self.lineage(), LOOP_TIMEOUT if is_on_a_loop() and not blocks_anyway else STATUS_TIMEOUT)
        check_lineage(lineage)

    def check_without_blocking_a_loop(self) -> None:
        """For a hook that cannot be awaited. On an event loop, it lets an agent pass whose status is still to come."""
        if not (is_on_a_loop() and any(True for _ in self._pauses(self.lineage(), STATUS_TIMEOUT))):
            self.check()

    async def check_async(self) -> None:
        await self.wait_async(lineage := self.lineage())
        check_lineage(lineage)

    def check_tools(self, read: Callable[[], dict[str, Any]], who: dict[str, Any] | None = None) -> None:
        """Reports a call that is yet to be made, and raises, if the agent at work may not offer one of its tools.

        `read` gives the event's fields. It is called only for an agent that requires approval.
        """
        if not (lineage := self.lineage()) or not (allowed := lineage[-1].allowed_tools):
            return
        error = None
        with self.reading("a call's tools"):
            who = who or self.who()
            if str(who.get("version")).strip() in allowed.awaited_versions:
                return
            fields = read()
            tools = OfferedTools.of(fields["tool_definitions"])
            if tools and (refused := allowed.refused(tools, self._masker)):
                error = UnapprovedToolError(lineage[-1].agent_id, tuple(refused))
                self.report(who, with_error(fields, error), tools)
        if error:
            raise error

    def wait(self, lineage: Sequence[KnownStatus], seconds: float) -> None:
        """Until these agents' status is known, which it nearly always is already."""
        for pause in self._pauses(lineage, seconds):
            sleep(pause)

    async def wait_async(self, lineage: Sequence[KnownStatus], seconds: float = STATUS_TIMEOUT) -> None:
        if is_on_a_loop():
            for pause in self._pauses(lineage, seconds):
                await asyncio.sleep(pause)
        else:
            # Under trio there is no loop of asyncio's to yield to.
            self.wait(lineage, LOOP_TIMEOUT)

    def _pauses(self, lineage: Sequence[KnownStatus], seconds: float) -> Iterable[float]:
        return self._poller.pauses(lineage, seconds) if self._poller and not probing.get() else ()


def _body_of(request: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(request), dict):
            return body
    return {}
