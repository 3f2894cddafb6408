"""The caches in this process that hold users' text, or what was read from it. An erasure empties them all."""

from collections.abc import Callable

_CLEARS: list[Callable[[], None]] = []


def on_erasure(*clears: Callable[[], None]) -> None:
    """Takes the functions that empty caches, and keeps them for as long as the process runs."""
    _CLEARS.extend(clears)


def forget_texts() -> None:
    for clear in _CLEARS:
        clear()
