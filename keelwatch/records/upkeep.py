"""The records by which the ledger keeps itself: snapshots, erasures, redactions, gaps, keys."""

from typing import Literal

from pydantic import AwareDatetime

from keelwatch.records.findings import Finding


class Snapshot(Finding):
    """An agent's watch, from which lost live state is rebuilt. Its text's details are numbers, and no words."""

    kind: Literal["snapshot"] = "snapshot"


class Erasure(Finding):
    """The text of these records of the agent is erased, and stays so. Whose it was is not recorded."""

    # It travels with the agent's events, so that the watch forgets at one exact place among them.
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
    """Erased messages were taken out of an event that repeated them. Its text is that event's new one.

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
    """Messages may have left the log before a stage read them."""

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
    kind: Literal["key_rotation"] = "key_rotation"
    operator: str
    public_key: str


class ApiKeyChange(Finding):
    """An API key was made or revoked. Its digest is keyed, so it helps nobody to guess the key."""

    kind: Literal["api_key_change"] = "api_key_change"
    operator: str
    digest: str
    name: str
    role: Literal["emit", "read", "operate", "admin"]
    revoked: bool = False


class Restoration(Finding):
    """The store was restored from a backup, and new chains begin. What came after the backup is not here."""

    kind: Literal["restoration"] = "restoration"
    operator: str
    backup_time: AwareDatetime
