"""The interface between a Monitor and its integrations."""

import asyncio
import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from time import sleep, time
from typing import Any, ClassVar, Self

from keelwatch.gates.base import tampering
from keelwatch.producers.sdk.calls import ModelCall, ReadReply
from keelwatch.producers.sdk.emitted import Emitted
from keelwatch.producers.sdk.fake_server import FakeServer
from keelwatch.producers.sdk.notices import safe_message
from keelwatch.producers.sdk.sender import Sender
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.status import KnownStatus, StatusPoller, check_lineage
from keelwatch.producers.sdk.waiting import LOOP_TIMEOUT, STATUS_TIMEOUT, is_on_a_loop
from keelwatch.scope import current, probing


class Reporter:
    """What wrappers, callbacks and tools get of a Monitor: who is at work, their status, and where events go."""

    fake_server: ClassVar[FakeServer | None] = None
    """Takes the server's place for every Reporter, inside `keelwatch.testing.capture`."""

    def __init__(
        self, agent_id: str | None, parent_id: str | None, sender: Sender, poller: StatusPoller | None
    ) -> None:
        self.agent_id, self.parent_id, self.has_status = agent_id, parent_id, poller is not None
        self._sender, self._poller = sender, poller
        if not self.fake_server:
            sender.resume()
        # Not with the Monitor, since an app may keep only the client that it wrapped.
        weakref.finalize(self, sender.release).atexit = False

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their configuration, with the callbacks in it."""
        return self

    def who(
        self,
        agent_id: str | None = None,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
    ) -> dict[str, Any]:
        """The fields that say whose an event is. What is given comes first, then the context, then the defaults."""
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

    def put(self, event: Emitted) -> None:
        if fake := Reporter.fake_server:
            fake.emitted.append((event, self._sender.encode))
        else:
            self._sender.put(event)

    def report(self, who: dict[str, Any], fields: dict[str, Any]) -> None:
        """Like `put`, for fields that the app can still change."""
        copy, size = snapshot(fields)
        self.put(Emitted(time(), size, who | copy))

    def begin(self, read: ReadReply, request_bytes: int) -> ModelCall:
        """Starts a model call, which is reported even if the app abandons its stream."""
        call = ModelCall(self.put, self.who(), read, request_bytes)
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
        return [server.track(name, parent, uses_tools=uses_tools) for name, parent in zip(names, parents, strict=True)]

    def check(self, *, blocks_anyway: bool = False) -> None:
        """Raises if the agent at work or an ancestor is quarantined.

        An event loop waits less long for a first status than a thread, unless the call that follows blocks it anyway.
        """
        self.wait(lineage := self.lineage(), LOOP_TIMEOUT if is_on_a_loop() and not blocks_anyway else STATUS_TIMEOUT)
        check_lineage(lineage)

    async def check_async(self) -> None:
        await self.wait_async(lineage := self.lineage())
        check_lineage(lineage)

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
