"""How far the move of an embedded store into this cluster has come. No process starts on half of a store."""

from pydantic import Field

from keelwatch.errors import ConfigError
from keelwatch.stream_agents.ports.state import Collection, State, Stored

_NAME = "progress"


class MoveProgress(Stored):
    """What a move has written, so that a second run can go on from there, or take it back."""

    store: str
    """The id of the store's digest key."""
    heads: dict[str, str] = Field(default_factory=dict)
    """The hash at the end of each chain, when the copy began."""
    tables: list[str] = Field(default_factory=list)
    """Those that are copied whole."""
    collections: list[str] = Field(default_factory=list)
    """Those of the live state that may have been written to."""
    done: bool = False


class MoveLog:
    """Keeps the `MoveProgress` in a cluster's live state."""

    def __init__(self, state: State) -> None:
        self._kept = Collection(state, "move", MoveProgress)

    def get(self) -> MoveProgress | None:
        return self._kept.get(_NAME)

    def begin(self, store: str) -> MoveProgress:
        """Or else it returns the move that came first."""
        progress = self._kept.update(_NAME, lambda found: found or MoveProgress(store=store))
        assert progress
        return progress

    def save(self, progress: MoveProgress) -> None:
        self._kept.update(_NAME, lambda _: progress)

    def refuse_if_unfinished(self) -> None:
        if (progress := self.get()) and not progress.done:
            raise ConfigError(
                "a store is being moved into this cluster. If `keelwatch move` is not running any more, run it again"
            )
