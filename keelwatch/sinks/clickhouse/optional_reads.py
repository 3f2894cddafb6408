"""Reads from ClickHouse that their caller can do without, so that an outage does not hold it up."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from keelwatch.errors import UnavailableError
from keelwatch.threads import in_background

logger = logging.getLogger(__name__)

T = TypeVar("T")

TIMEOUT, TIMEOUT_AFTER_FAILURE = 2.0, 0.2


class OptionalReads:
    """Gives each read a timeout, and tries no other while one that timed out still hangs."""

    def __init__(self, timeout: float = TIMEOUT) -> None:
        self._timeout = timeout
        self._failed: Future[Any] | None = None

    def attempt(self, read: Callable[[], T]) -> T | None:
        """None if ClickHouse is down, or does not answer in time."""
        if (failed := self._failed) and not failed.done():
            return None
        answer = in_background(read)
        try:
            result = answer.result(TIMEOUT_AFTER_FAILURE if failed and failed.exception() else self._timeout)
        except (TimeoutError, UnavailableError):
            if not failed:
                logger.warning("ClickHouse is down or slow, so what can do without it goes on without it")
            self._failed = answer
            return None
        self._failed = None
        return result
