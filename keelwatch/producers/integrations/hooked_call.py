"""Checks and reports a model call that an agent framework makes, whichever provider serves it."""

import time
from collections.abc import Callable, Iterable

from keelwatch.producers.integrations.providers import ModelReply, event_fields
from keelwatch.producers.sdk.framework_call import FrameworkCall
from keelwatch.producers.sdk.offered_tools import OfferedTools
from keelwatch.producers.sdk.probe_handler import note_framework_loop
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records.call_failure import CallFailure, refusal_in
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import CONTINUED, tools_offered

_WHAT = "a framework's model call"


class HookedCall:
    """A model call of the agent at work, from the checks before it to its event.

    Await `admit`, call the model inside `with call.claim`, fill in `reply`, and call `end` however it ended.
    """

    def __init__(self, reporter: Reporter, framework: str, read: Callable[[], Json], *, streamed: bool) -> None:
        """`read` gives the request as a body of OpenAI's would have it."""
        self._reporter, self._streamed, self._started = reporter, streamed, time.monotonic()
        self.claim = FrameworkCall(reporter, reporter.who(), framework)
        self.reply = ModelReply()
        self.request: Json = {}
        self._tools: OfferedTools | None = None
        self._definitions: object = None
        with reporter.reading(_WHAT):
            request = read()
            self._definitions = tools_offered(request)
            self._tools = OfferedTools.of(self._definitions)
            self.request = snapshot(request | {"tools": None})[0]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    async def admit(self, clients: Iterable[object]) -> None:
        """Raises in a quarantine, or for a tool that needs approval. `clients` are those that the model may call."""
        note_framework_loop()
        await self._reporter.check_async()
        # A wrapped client checks the tools as they are sent, which is also how it has reported the approved ones.
        wrappers = [getattr(client, "__dict__", {}).get("_keelwatch") for client in clients]
        if not (wrappers and all(each and each.tracer is self._reporter.tracer for each in wrappers)):
            self._reporter.check_tools(
                lambda: event_fields(self.request, None) | {"tool_definitions": self._definitions}
            )
        self._started = time.monotonic()

    def end(self, error: BaseException | None = None) -> None:
        reply, failure = self.reply, CallFailure.of(error) if error else None
        is_due = self.claim.end(left_early=not (failure or reply.finish_reason))
        if not (is_due and self.request) or (error and refusal_in(error)):
            return
        with self._reporter.reading(_WHAT):
            # After a whole answer, what was raised is the framework's own verdict on it.
            reply.failure = reply.failure or (None if reply.finish_reason else failure)
            if not (error is None or reply.finish_reason or reply.has_begun or reply.failure):
                return
            fields = event_fields(self.request, reply, streamed=self._streamed, seconds=self.seconds)
            more = {name: self.request.get(name) for name in CONTINUED}
            event = self._reporter.report(self.claim.who, self.claim.with_metadata(fields), self._tools)
            if (tracer := self._reporter.tracer).wants(self.claim.who):
                tracer.add_event(event.fields | {"request": fields["request"]}, event.size, more, reply.id)
