"""What is held of recent conversations, and whether something that several of them share is a change."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from math import prod
from typing import NamedTuple, Self

from pydantic import Field

from keelwatch.records.base import Model
from keelwatch.releases.templates.alignment import count_lines
from keelwatch.releases.templates.prompt import Sentence

LEARNING_EVENTS = 20
"""Whatever an agent shows in this many first events was there all along."""
ENOUGH_CONVERSATIONS = 3
ENOUGH_EVENTS = 12
"""As good as enough conversations, while no other conversation starts."""
EDGE = 6
"""How many sentences are watched at each end of a gap."""


def both_ends(sentences: Sequence[Sentence]) -> Sequence[Sentence]:
    return sentences if len(sentences) <= 2 * EDGE else (*sentences[:EDGE], *sentences[-EDGE:])


class Filling(NamedTuple):
    """The text that a prompt had in a gap: the shapes at its two ends, and its length."""

    ends: str
    lines: int
    sentences: int

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> Self:
        return cls(" ".join(each.shape for each in both_ends(sentences)), count_lines(sentences), len(sentences))

    @property
    def shapes(self) -> list[str]:
        return self.ends.split()


class PromptSample(Model):
    """The events of one conversation that had the same prompt. They are one piece of evidence."""

    conversation: str
    version: str
    digest: str
    template: int | None = None
    """The template nearest to it."""
    event: int
    """How many events the agent had had before it."""
    position: int = 0
    """How many conversations its template had had before it, or the agent, if it has no template."""
    events: int = 0
    ids: list[tuple[int, str]] = Field(default_factory=list)
    """Its first events, each with its place among the agent's."""
    marks: tuple[str, ...] = ()
    fillings: dict[str, Filling] = Field(default_factory=dict)
    sentences: tuple[Sentence, ...] = ()
    """Held only if it deviates from its template, or the template is young."""


def count_conversations(samples: Iterable[PromptSample]) -> int:
    return len({each.conversation for each in samples})


class Inference(Enum):
    """What to make of something that some recent prompts share and their template lacks."""

    TOO_LITTLE = auto()
    SUSPECTED = auto()
    CHANGE = auto()
    USUAL = auto()
    """It comes at a rate at which it may well have been there all along."""


class Evidence(NamedTuple):
    """How often something has been seen, and for how long before that it had not."""

    conversations: int
    events: int
    before: int
    """The conversations before the first that had it."""
    since: int
    """The conversations from that one on. If it has a version label to itself, only those of that label."""
    early: bool
    relabelled: bool
    """Whether the version label changed at about the time that it came."""
    within: bool
    """Whether it began within a conversation, as it does where every request is the same."""

    @classmethod
    def of(cls, having: Sequence[PromptSample], recent: Iterable[PromptSample], conversations: int) -> Self:
        """`conversations` is the present value of the count that the samples' positions go by."""
        first, count, chosen = having[0], count_conversations(having), {id(each) for each in having}
        others = [each for each in recent if id(each) not in chosen]
        versions = {each.version for each in having}
        own_label = versions == {first.version} != {""} and all(each.version != first.version for each in others)
        relabelled = own_label or any(each.version != first.version for each in others[-2 * ENOUGH_CONVERSATIONS :])
        within = any(each.conversation == first.conversation and each.event < first.event for each in others)
        since = count if own_label else max(conversations - first.position, count)
        events = sum(each.events for each in having)
        return cls(count, events, first.position, since, first.event < LEARNING_EVENTS, relabelled, within)

    @property
    def is_broad(self) -> bool:
        """Whether it has been in enough conversations that it is not the text of one of them."""
        return self.conversations >= ENOUGH_CONVERSATIONS

    @property
    def proven(self) -> bool:
        """Whether the template had been in as many before."""
        return self.before >= ENOUGH_CONVERSATIONS

    @property
    def unbroken(self) -> bool:
        """Whether every conversation since the first has had it."""
        return self.since == self.conversations

    @property
    def chance(self) -> float:
        """That all its conversations come this late, if it was always as likely: Fisher's exact test."""
        return prod((self.since - n) / (self.before + self.since - n) for n in range(self.conversations))

    @property
    def inference(self) -> Inference:
        count, chance = self.conversations, self.chance
        if self.early:
            return Inference.USUAL if count > 1 or self.events >= ENOUGH_EVENTS else Inference.TOO_LITTLE
        if self.is_broad and chance < 0.01:
            return Inference.CHANGE
        if self.unbroken and (count > ENOUGH_CONVERSATIONS or self.events >= ENOUGH_EVENTS):
            return Inference.CHANGE
        if count >= 12 or (self.is_broad and chance > (0.03 if count >= 6 else 0.1)):
            return Inference.USUAL
        if (count > 1 and (chance < 0.02 or self.unbroken)) or (self.unbroken and 2 * self.events >= ENOUGH_EVENTS):
            return Inference.SUSPECTED
        return Inference.TOO_LITTLE
