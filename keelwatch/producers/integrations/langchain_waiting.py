"""Lets one LangChain handler wait for an agent's first status without blocking the event loop of an async run."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


class AwaitingStatus:
    """A decorator that shows a sync hook to LangChain's async dispatcher as a coroutine which first awaits the status.

    A hook cannot simply be async: in a sync run LangChain would swallow what it raises. Any other caller gets the hook
    as it is.
    """

    def __init__(self, hook: Callable[..., None]) -> None:
        self._hook = hook

    def __get__(self, handler: Any, owner: type | None = None) -> Callable[..., Any]:
        hook: Callable[..., None] = self._hook.__get__(handler, owner)
        caller = sys._getframe(1)
        is_dispatcher = caller.f_globals.get("__name__") == "langchain_core.callbacks.manager"
        if not (is_dispatcher and caller.f_code.co_flags & inspect.CO_COROUTINE):
            return hook

        async def awaiting(*args: Any, **kwargs: Any) -> None:
            await handler.wait_for_status(kwargs, is_tool=hook.__name__ == "on_tool_start")
            hook(*args, **kwargs)

        return awaiting
