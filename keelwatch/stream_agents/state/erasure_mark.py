"""Tells a cluster's other processes of an erasure, so that they drop what they hold of its text in memory."""

import contextlib
import secrets
import threading
from collections.abc import Iterator

from keelwatch.errors import KeelwatchError
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.text_caches import forget_texts

LOOK_EVERY = 10.0

_NAME = "erasure"


class LastErasure(Stored):
    """A value that is new after each erasure."""

    mark: str


class ErasureMark:
    """The mark of the latest erasure, in the live state.

    Only the workers of an agent's partition read its erasure from the log. Servers, judges and the workers that had the
    partition before have read its text too.
    """

    def __init__(self, state: State) -> None:
        self._documents = Collection(state, "store", LastErasure)

    def renew(self) -> None:
        forget_texts()
        self._documents.update(_NAME, lambda _: LastErasure(mark=secrets.token_hex(16)))

    def latest(self) -> str | None:
        found = self._documents.get(_NAME)
        return found.mark if found else None

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Meanwhile this process forgets its texts after each erasure."""
        stopping = threading.Event()

        def follow() -> None:
            seen = None
            while not stopping.wait(LOOK_EVERY):
                with contextlib.suppress(KeelwatchError):
                    if (latest := self.latest()) != seen:
                        seen = latest
                        forget_texts()

        threading.Thread(target=follow, name="erasures", daemon=True).start()
        try:
            yield
        finally:
            stopping.set()
