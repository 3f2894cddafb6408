"""An agent's last known quarantine and gates, kept on disk so that they still apply after a restart."""

import json
from typing import Any, NamedTuple

from keelwatch.producers.sdk.folder import Folder, digest


class CachedStatus(NamedTuple):
    """The part of an agent's status that is kept on disk."""

    quarantine: dict[str, Any] | None = None
    gates: tuple[str, ...] | None = None
    """The settings of each, as JSON. None if they are not known."""

    @classmethod
    def read(cls, folder: Folder, agent_id: str, parent_id: str | None) -> "CachedStatus":
        try:
            quarantine, gates = json.loads(folder.read(_file_of(agent_id, parent_id)) or b"[null, null]")
            is_valid = isinstance(quarantine, dict) and quarantine.keys() >= {"agent_id", "reason"}
            return cls(quarantine if is_valid else None, None if gates is None else tuple(map(str, gates)))
        except (OSError, ValueError, TypeError):
            return cls()

    def write(self, folder: Folder, agent_id: str, parent_id: str | None) -> None:
        """Raises OSError."""
        if self == CachedStatus():
            folder.remove(_file_of(agent_id, parent_id))
        else:
            folder.replace(_file_of(agent_id, parent_id), json.dumps(self).encode())


def _file_of(agent_id: str, parent_id: str | None) -> str:
    return f"{digest(agent_id, parent_id)}.status"
