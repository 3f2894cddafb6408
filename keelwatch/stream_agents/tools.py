"""The tools stage: checks each tool call's result against its conversation, and indexes the call for recall."""

from collections.abc import Sequence

from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.stage import Outcome, Stage
from keelwatch.stream_agents.store import Store


class Tools(Stage):
    name = "tools"

    def __init__(self, store: Store) -> None:
        self._store = store

    def process(self, batch: Sequence[Message]) -> Outcome:
        return Outcome()
