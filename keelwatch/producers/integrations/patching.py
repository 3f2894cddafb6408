"""Hooks a framework's function in place, where the framework has no hook of its own for it."""

import contextlib
import functools
import importlib.metadata
import inspect
import re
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
def relying_on(package: str, *, oldest: str, newest: str) -> Iterator[None]:
    """Raises ConfigError if the package is missing or too old, or lacks something that the block imports or hooks.

    An older release than was tried may take the hooks, and then fail in the app's run.
    """
    known = f"It works with releases {oldest} to {newest}"
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise ConfigError(f"Keelwatch cannot watch {package}, which is not installed. {known}") from None
    if version_numbers(version) < version_numbers(oldest):
        raise ConfigError(f"Keelwatch cannot watch {package} {version}. {known}: upgrade it, or wrap its client")
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"Keelwatch cannot watch {package} {version} ({error}). {known}") from error


def version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
