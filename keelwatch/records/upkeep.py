"""The records by which the ledger keeps itself: snapshots, erasures, redactions, gaps, keys."""

from typing import Annotated, Literal

from pydantic import AwareDatetime

from keelwatch.records.base import LeftOutIfNone
from keelwatch.records.findings import Finding


class Snapshot(Finding):
    """A copy of an agent's drift detector, to rebuild lost live state from. Its text holds numbers, and no words."""

    kind: Literal["snapshot"] = "snapshot"


class Erasure(Finding):
    """An order to erase the text of these records of the agent, for good. Whose it was is not recorded."""

    # It travels with the agent's events, so that the detector forgets at one exact place among them.
    topic = "events"

    kind: Literal["erasure"] = "erasure"
    operator: str
    reason: str
    ids: tuple[str, ...] = ()
    before: AwareDatetime | None = None
    """Or of all that were received before this time."""
    asked_again: tuple[str, ...] = ()
    """Later events that lose their request and keep the rest, because they carried an erased turn on."""
    conversations: tuple[str, ...] = ()
    """Those of these events. What arrives in them later may repeat what was erased."""
    unfinished: tuple[str, ...] = ()
    """Those of the conversations in which an erased event was waiting for a tool."""


class Redaction(Finding):
    """The new text of an event that repeated erased messages, without them.

    It has the event's times, so that the new text expires when the old one would have.
    """

    kind: Literal["redaction"] = "redaction"
    operator: str
    event_id: str
    event_chain: str
    event_seq: int
    digest: str
    """The event's. Its duplicates lose their texts."""
    removed: tuple[str, ...]
    """The paths of all that this version lacks, such as "messages.2"."""


class Gap(Finding):
    """A range of messages that may have left the log before a stage read them."""

    kind: Literal["gap"] = "gap"
    stage: str
    chain: str
    first_offset: int | None = None
    last_offset: int | None = None

    def covers(self, chain: str, offset: int) -> bool:
        """With no offsets, it is about every chain of a topic's epoch."""
        if self.first_offset is None or self.last_offset is None:
            return chain.startswith(f"{self.chain}/")
        return chain == self.chain and self.first_offset <= offset <= self.last_offset


class KeyRotation(Finding):
    """A change of the key that signs checkpoints."""

    kind: Literal["key_rotation"] = "key_rotation"
    operator: str
    public_key: str


class ApiKeyChange(Finding):
    """The making or revoking of an API key. Its digest is keyed, so it helps nobody to guess the key."""

    kind: Literal["api_key_change"] = "api_key_change"
    operator: str
    digest: str
    name: str
    role: Literal["emit", "read", "operate", "admin"]
    revoked: bool = False
    first_key: Annotated[str | None, LeftOutIfNone] = None
    """The name of its app's first key, which may be its own. None if version 0.1.0 made it."""
    agents: tuple[str, ...] = ()
    """The ids and patterns that it is limited to, if any."""


class AgentKeyChange(Finding):
    """An app's keys may act for the agent, or no longer; or the app was the first to name it as a parent."""

    kind: Literal["agent_key_change"] = "agent_key_change"
    app: str
    """The name of its first key."""
    change: Literal["allowed", "denied", "named"]
    operator: Annotated[str | None, LeftOutIfNone] = None
    reason: Annotated[str | None, LeftOutIfNone] = None
    """Both are None if it followed from what the app did."""
    old_keys_until: Annotated[AwareDatetime | None, LeftOutIfNone] = None
    """Of an agent that had events before it had keys: until when those of version 0.1.0 join by reporting it."""


class Restoration(Finding):
    """A restore from a backup, with which new chains begin. What came after the backup is not here."""

    kind: Literal["restoration"] = "restoration"
    operator: str
    backup_time: AwareDatetime


class StoreMove(Finding):
    """The move of an embedded store into this cluster, with which its chains end and the cluster's begin."""

    kind: Literal["store_move"] = "store_move"
    operator: str
    chains: dict[str, int]
    """How many entries each had."""
