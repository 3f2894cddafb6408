"""The ids of an agent's latest events, by which the score stage knows a redelivery without the ledger."""

import hashlib
from collections.abc import Iterable, Mapping

KEPT = 10_000
PREFIX, CALLS_PREFIX = "#ids.", "#calls."
"""How the names of the parts begin: those of events' ids, and those of the tool calls that were traced."""
_DIGEST_BYTES = 8
_PART_BYTES = 125 * _DIGEST_BYTES


class RecentIds:
    """Digests of the last KEPT ids or more, oldest first. Their stored parts are numbered, from 0 if none is gone."""

    def __init__(
        self, parts: Mapping[str, bytes], known: Iterable[str] = (), *, new_agent: bool = False, prefix: str = PREFIX
    ) -> None:
        """`known` are some of the agent's ids, oldest first, which stand in if no parts are stored."""
        self._prefix = prefix
        numbers = sorted(int(name.removeprefix(prefix)) for name in parts if name.startswith(prefix))
        stored = b"".join(parts[f"{prefix}{number}"] for number in numbers)
        self._first, self._saved = min(numbers, default=0 if new_agent else 1), len(stored)
        self._digests = bytearray(stored or b"".join(map(_digest, known)))

    @property
    def complete(self) -> bool:
        """Whether they are all the ids that the agent has ever used."""
        return self._first == 0

    def add(self, event_id: str) -> bool:
        """False if it is here already."""
        # From the end, where the calls of a resent history are.
        if is_new := self._digests.rfind(digest := _digest(event_id)) < 0:
            self._digests += digest
        return is_new

    def dump(self, *, everything: bool) -> dict[str, bytes | None]:
        """Drops the oldest, and returns the parts that have changed, with None for one to delete."""
        dropped = max(len(self._digests) - KEPT * _DIGEST_BYTES, 0) // _PART_BYTES
        changed = max(0 if everything else self._saved // _PART_BYTES, dropped)
        parts: dict[str, bytes | None] = {f"{self._prefix}{self._first + n}": None for n in range(dropped)}
        for start in range(changed * _PART_BYTES, len(self._digests), _PART_BYTES):
            parts[f"{self._prefix}{self._first + start // _PART_BYTES}"] = bytes(
                self._digests[start : start + _PART_BYTES]
            )
        del self._digests[: dropped * _PART_BYTES]
        self._first, self._saved = self._first + dropped, len(self._digests)
        return parts


def _digest(event_id: str) -> bytes:
    return hashlib.blake2b(event_id.encode(), digest_size=_DIGEST_BYTES).digest()
