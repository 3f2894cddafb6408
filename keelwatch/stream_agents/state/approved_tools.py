"""The tool definitions that wrapped clients may offer, for the agents that are set to `require_approval`."""

from pydantic import Field

from keelwatch.stream_agents.ports.state import Collection, State, Stored


class ApprovedTools(Stored):
    """What an agent's approved releases offer in production. The score stage writes it, and the SDK is told."""

    digests: dict[str, list[str]] | None = None
    """For each tool, its approved definitions; an empty list allows any. None while anything may be offered: in the
    agent's first day, and while an approval waits for the next release."""
    awaited_versions: list[str] = Field(default_factory=list)
    """An app with one of these labels may offer anything, since its release is approved already."""


def approved_tools(state: State) -> Collection[ApprovedTools]:
    return Collection(state, "approved_tools", ApprovedTools)
