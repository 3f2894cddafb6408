"""Many agents that do nothing, made by copying one agent's live state."""

from keelwatch.records.base import Agent
from keelwatch.stream_agents.ports.state import ABSENT, DocumentChange


def copy_agent(state, original, count):
    """`state` is an embedded store's."""
    for collection in state.collections():
        (found,) = state.read(collection, [Agent("default", original).key])
        keys = [Agent("default", f"{original}-{n}").key for n in range(count)] if found.parts else []
        state.write(collection, [DocumentChange(key, ABSENT, found.parts) for key in keys])
