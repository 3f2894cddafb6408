"""Hooks a framework's function in place, where the framework has no hook of its own for it."""

import contextlib
import functools
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from keelwatch.errors import ConfigError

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


@contextlib.contextmanager
def relying_on(package: str, *, tested: str) -> Iterator[None]:
    """Raises ConfigError if the package is missing, or lacks something that the block imports or hooks."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        try:
            found = f"cannot watch {package} {importlib.metadata.version(package)} ({error})"
        except importlib.metadata.PackageNotFoundError:
            found = f"cannot watch {package}, which is not installed"
        raise ConfigError(f"Keelwatch {found}. It is tested with {tested}") from error
