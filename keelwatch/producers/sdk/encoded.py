"""An event as the spool and the transports hold it."""

import json
from typing import NamedTuple

_MOST_DROPPED = 2**32 - 1


class Encoded(NamedTuple):
    """A masked event as JSON, with its agent and the number of lost events that it reports."""

    agent_id: str
    json: bytes
    dropped: int = 0

    def reporting(self, lost: int) -> "Encoded":
        """The same event, telling the server of that many more that were lost."""
        dropped = min(self.dropped + lost, _MOST_DROPPED)
        return Encoded(self.agent_id, compact(json.loads(self.json) | {"dropped": dropped}), dropped)


def compact(event: object) -> bytes:
    return json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode()
