"""How long a call waits for an agent's first status, and when the server is not worth waiting for."""

import asyncio
import functools
import math
import time

STATUS_TIMEOUT, LOOP_TIMEOUT = 2.0, 0.5
"""Seconds that a call waits, and that it may block an event loop."""

_SLOW_FAILURE, _FORGOTTEN_AFTER = 0.5, 30.0


class WaitPolicy:
    """Whether a server is worth waiting for. A wait that ran out is not made again until it answers in less time."""

    def __init__(self) -> None:
        self._in_vain, self._seen = 0.0, 0.0

    def allows(self, seconds: float) -> bool:
        return seconds > self._longest_in_vain()

    def ran_out(self, seconds: float) -> None:
        self._note(max(self._longest_in_vain(), seconds))

    def answered(self, took: float) -> None:
        # A new agent may have to wait for the answer under way, and then for its own.
        self._note(min(self._longest_in_vain(), 2 * took, STATUS_TIMEOUT))

    def failed(self, took: float) -> None:
        """A quick failure ends a wait by itself."""
        if took > _SLOW_FAILURE:
            self._note(math.inf)

    def _longest_in_vain(self) -> float:
        return self._in_vain if time.monotonic() - self._seen < _FORGOTTEN_AFTER else 0.0

    def _note(self, seconds: float) -> None:
        self._in_vain, self._seen = seconds, time.monotonic()


@functools.lru_cache(256)
def wait_policy_for(url: str) -> WaitPolicy:
    """One for the whole process, since an app may make a Monitor for each task."""
    return WaitPolicy()


def is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
