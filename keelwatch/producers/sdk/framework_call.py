"""Makes one event of a model call that a framework's hook and a wrapped client both see."""

import contextlib
import contextvars
import json
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Protocol, Self

from keelwatch.records.parts import Json
from keelwatch.scope import Labels, at_work, context, current

_MOST_OPEN = 1_024
_LINES_COMPARED = 4

_open: contextvars.ContextVar[tuple["FrameworkCall", ...]] = contextvars.ContextVar("keelwatch_calls", default=())


class _Reporter(Protocol):
    """A Reporter. Those of one Monitor share their tracer."""

    @property
    def tracer(self) -> object: ...


class FrameworkCall:
    """A model call as a framework's hook sees it. A wrapped client or another hook below it may see it too.

    The innermost one reports the call, since it has what was sent and every attempt, and it does so under the hook's
    agent, parent, conversation, user and labels. The hook reports only what nothing below it did:

        call = FrameworkCall(reporter, who, "my_framework")
        with call:                # or call.open() in a callback at the start
            reply = model(...)    # a stream only has to be opened here
        if call.end():            # also after an error
            reporter.report(call.who, call.with_metadata(fields), tools)

    If `end` is False, the call is in the tracer already too. `open` sets a context variable, so it must run in the task
    or thread that goes on to call the model, or in one that this is started from. A hook that the framework runs in a
    task of its own cannot do that: use the block around the framework's model instead. With `open`, call `close` at a
    stream's first chunk, because the app may call a model itself between two chunks.
    """

    def __init__(
        self,
        reporter: _Reporter,
        who: Json,
        framework: str,
        *,
        metadata: Json | None = None,
        asked: str | None = None,
        run_id: object = None,
        package: str | None = None,
    ) -> None:
        """`who` is as `Reporter.who` gives it, and `metadata` is added to the event whoever reports it.

        `asked` is the text of the last message, which tells apart the calls of a batch that are open together.
        `run_id` is the framework's own for the call, by which a hook that was added twice reports it once.
        `package` is for a hook that hears of the end late: only a request made from that package's code is this call.
        """
        self.who, self.metadata = who, metadata or {}
        self._monitor, self._framework, self._asked = reporter.tracer, framework, asked
        self._run_id, self._package = run_id, package
        self._is_open = self._is_reported = False
        self._outer: FrameworkCall | None = None
        self._inner: FrameworkCall | None = None
        self._scope = current.get()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> Self:
        """Requests from this context are now this call's. Inside another hook's call, `who` becomes that one's."""
        others = [call for call in _open.get() if call._is_open][-_MOST_OPEN:]
        around = [call for call in _open_for(self._monitor) if self._may_be_inside(call)]
        if outer := _likeliest(around, json.dumps(self._asked).encode()):
            outer._inner, self._outer, self._scope = self, outer, outer._scope
            self.who = self.who | {name: value for name, value in outer.who.items() if value is not None}
            self.who["parent_id"], self.metadata = outer.who["parent_id"], self.metadata | outer.metadata
        self._is_open = True
        _open.set((*others, self))
        return self

    def close(self) -> None:
        """Later requests are other calls. It may be called from any context, and more than once."""
        self._is_open, self._asked = False, None

    def end(self, *, left_early: bool = False) -> bool:
        """Closes it, and says whether the hook is to report it.

        `left_early` says that the app left the stream or cancelled the call, of which a hook below may never hear.
        """
        self.close()
        if self._is_reported or (self._inner and not left_early):
            return False
        if self._inner:
            self._inner._is_reported = True
        self._note_reported()
        return True

    def with_metadata(self, fields: Json) -> Json:
        """An event's fields, with what the hooks add."""
        return fields | {"metadata": (fields.get("metadata") or {}) | self.metadata or None}

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Inside the block, the call's agent is the one at work."""
        who = self.who
        labels = Labels(who["version"], who["environment"], who["step"])
        with at_work(self._scope):
            if who["agent_id"] and self._scope.lineage[-1:] != (str(who["agent_id"]),):
                context(who["agent_id"], parent_id=who["parent_id"]).__enter__()
            named = current.get()._replace(conversation_id=who["conversation_id"], user_id=who["user_id"])
            current.set(named._replace(labels=labels))
            yield

    def _may_be_inside(self, other: "FrameworkCall") -> bool:
        return other._framework != self._framework or (self._run_id is not None and other._run_id == self._run_id)

    def _note_reported(self) -> None:
        call: FrameworkCall | None = self
        while call:
            call._is_reported, call = True, call._outer

    def _is_in(self, request: bytes) -> bool:
        lines = [line for line in map(str.strip, (self._asked or "").splitlines()) if line]
        return bool(lines) and all(
            any(
                json.dumps(line, ensure_ascii=escaped)[1:-1].encode(errors="ignore") in request
                for escaped in (False, True)
            )
            for line in {*lines[:_LINES_COMPARED], *lines[-_LINES_COMPARED:]}
        )


def take(reporter: _Reporter, request: bytes) -> FrameworkCall | None:
    """For a wrapper that is going to report this request: the hook's call that it is, which will not report it."""
    if call := _likeliest(_open_for(reporter.tracer), request):
        call._note_reported()
    return call


def as_framework(reporter: _Reporter) -> contextlib.AbstractContextManager[None]:
    """For a wrapper's checks: inside the block, the agent at work is that of the hook's call, if there is one."""
    calls = _open_for(reporter.tracer)
    return calls[-1].at_work() if calls else contextlib.nullcontext()


def _open_for(monitor: object) -> list[FrameworkCall]:
    """The innermost open calls of that Monitor."""
    calls = [call for call in _open.get() if call._is_open and call._monitor is monitor]
    running = _running_packages() if any(call._package for call in calls) else ()
    calls = [call for call in calls if call._package is None or call._package in running]
    outer = {call._outer for call in calls}
    return [call for call in calls if call not in outer]


def _likeliest(calls: list[FrameworkCall], request: bytes) -> FrameworkCall | None:
    """One that is taken already is being tried again, unless another still waits for its request."""
    if len(calls) > 1:
        waiting = [call for call in calls if not (call._is_reported or call._inner)] or calls
        named = (call for call in waiting if call._is_in(request))
        return max(named, key=lambda call: len(call._asked or ""), default=waiting[-1])
    return calls[0] if calls else None


def _running_packages() -> set[str]:
    packages = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return packages
