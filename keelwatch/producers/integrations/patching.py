"""Hooks a framework's function in place, where the framework has no hook of its own for it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

_HOOKED = "_keelwatch_hook"


def hook(owner: object, name: str, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Replaces a module's function, a method or a class method, once. Raises AttributeError if there is none."""
    getattr(owner, name)
    found = inspect.getattr_static(owner, name)
    function = found.__func__ if isinstance(found, classmethod) else found
    if not inspect.isfunction(function) or hasattr(function, _HOOKED):
        return
    if (hooked := wrap(function)) is not function:
        setattr(functools.update_wrapper(hooked, function), _HOOKED, True)
        setattr(owner, name, classmethod(hooked) if isinstance(found, classmethod) else hooked)
