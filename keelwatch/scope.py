"""Who is at work: the agent, its ancestors, the conversation, the user and the labels, for everything in a block."""

import contextlib
import contextvars
import enum
import functools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Labels(NamedTuple):
    """The app's build, where it runs, and the kind of model call. None leaves one to the next in line."""

    version: str | None = None
    environment: str | None = None
    step: str | None = None

    @classmethod
    def of(cls, version: object, environment: object, step: object) -> "Labels":
        """From what an app gives, which may be a number, an enum's member or a blank."""
        return cls(_label(version), _label(environment), _label(step))

    @classmethod
    def from_variables(cls) -> "Labels":
        return cls.of(os.environ.get("KEELWATCH_VERSION"), os.environ.get("KEELWATCH_ENVIRONMENT"), None)

    def over(self, other: "Labels") -> "Labels":
        """These, and the other's for those that are None."""
        return Labels(self.version or other.version, self.environment or other.environment, self.step or other.step)


def _label(value: object) -> str | None:
    return None if value is None else str(value.value if isinstance(value, enum.Enum) else value).strip() or None


class Scope(NamedTuple):
    """Who is at work inside the innermost `context` block."""

    lineage: tuple[str, ...] = ()
    """The outermost agent first, and the one at work last."""
    conversation_id: str | None = None
    user_id: str | None = None
    labels: Labels = Labels()
    outer: "Scope | None" = None


_NOBODY = Scope()
_Value = TypeVar("_Value")


class LentScope(Scope):
    """A scope that holds in a context, and in its copies, until `end` is called from any context at all.

    A framework may tell of a task's start in the app's own context, and of its end in a copy, which cannot reset it.
    """

    before, is_over = _NOBODY, False

    @classmethod
    def begin(cls, scope: Scope) -> "LentScope":
        lent = cls(*scope)
        lent.before = current.get()
        current.set(lent)
        return lent

    def end(self) -> None:
        self.is_over = True


class _CurrentScope:
    """A context variable that passes over the lent scopes which have ended."""

    def __init__(self) -> None:
        self.variable = contextvars.ContextVar("keelwatch_scope", default=_NOBODY)
        self.set, self.reset = self.variable.set, self.variable.reset

    def get(self) -> Scope:
        scope = self.variable.get()
        while type(scope) is LentScope and scope.is_over:
            scope = scope.before
        return scope


current = _CurrentScope()

probing = contextvars.ContextVar("keelwatch_probing", default=False)
"""True while a handler answers a probe. Such calls pass a quarantine, and stay out of baselines."""

reported_tools: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("keelwatch_reported", default=None)
"""The tools that `monitor.tool` has reported, so that a framework's callback does not report them too.

The callback puts a new set here as a tool starts. Frameworks copy the context, and the copies share the set.
"""


@contextlib.contextmanager
def holding(variable: contextvars.ContextVar[_Value], value: _Value) -> Iterator[None]:
    """Gives a context variable this value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        # A coroutine that the app abandons is closed in the collector's context.
        with contextlib.suppress(ValueError):
            variable.reset(token)


def at_work(scope: Scope) -> contextlib.AbstractContextManager[None]:
    """Makes this the current scope inside the block."""
    return holding(current.variable, scope)


class context:  # noqa: N801
    """Names who is at work inside a `with` block. What is left out is taken from the block around it.

    An agent entered inside another becomes its child, and does not take its `step`. Tasks inherit the block; for
    threads, see `carry`.
    """

    def __init__(
        self,
        agent_id: str | None = None,
        *,
        parent_id: str | None = None,
        conversation_id: str | None = None,
        user_id: str | None = None,
        version: str | None = None,
        environment: str | None = None,
        step: str | None = None,
    ) -> None:
        if parent_id and not agent_id:
            raise TypeError("a parent_id needs the agent_id of its child")
        self._agents = [str(name) for name in (parent_id, agent_id) if name]
        self._conversation_id, self._user_id = conversation_id, user_id
        self._labels = Labels.of(version, environment, step)

    def __enter__(self) -> None:
        outer = current.get()
        lineage = outer.lineage
        for name in self._agents:
            # Control that returns to an ancestor does not make it its own descendant.
            lineage = lineage[: lineage.index(name) + 1] if name in lineage else (*lineage, name)
        is_another_agent = outer.lineage and lineage[-1] != outer.lineage[-1]
        labels = self._labels.over(outer.labels._replace(step=None) if is_another_agent else outer.labels)
        conversation_id, user_id = self._conversation_id or outer.conversation_id, self._user_id or outer.user_id
        current.set(Scope(lineage, conversation_id, user_id, labels, outer))

    def __exit__(self, *_: object) -> None:
        # A token would raise where a generator leaves the block in another task than it entered it.
        current.set(current.get().outer or _NOBODY)


def carry(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The function, bound to the present context. Python starts a thread, or a pool's job, without one."""
    captured = contextvars.copy_context()

    @functools.wraps(function)
    def carried(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return captured.copy().run(function, *args, **kwargs)

    return carried
