"""Where in its conversation a model call stands. An answer is compared with those given in the same situation."""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.features.conventions import size, stored
from keelwatch.records.messages import ChatMessage
from keelwatch.records.parts import flat_call

WIDTH = 4
MOST_MESSAGES = 24
"""Of a history, only the latest are read."""


class Position(IntEnum):
    """What a model call replies to."""

    UNKNOWN = 0
    """The event has no messages, or the row no details."""
    OPENING = 1
    FOLLOW_UP = 2
    TOOL_RESULT = 3


class Situation(NamedTuple):
    """What came before a model call, without its text."""

    position: Position = Position.UNKNOWN
    last_tools: tuple[str, ...] = ()
    """Those whose results it replies to."""
    earlier_messages: int = 0
    result_characters: int = 0


def measure(situations: Sequence[Situation]) -> NDArray[np.uint8]:
    """For each situation, a byte for each of its fields."""
    positions, last_tools, messages, characters = zip(*situations, strict=True)
    tools = [1 + zlib.crc32("\0".join(names).encode(errors="replace")) % 255 if names else 0 for names in last_tools]
    amounts = stored([size(np.array(messages)) * 1.5, size(np.array(characters))])
    return np.column_stack([positions, tools, amounts]).astype(np.uint8)


def situation_after(history: Sequence[ChatMessage], earlier_messages: int) -> Situation:
    """`history` holds the last of the earlier messages, up to the one that the call replies to."""
    answers = [place for place, message in enumerate(history) if message.role == "assistant"]
    if not answers:
        return Situation(Position.OPENING if history else Position.UNKNOWN)
    since = history[answers[-1] + 1 :]
    if any(message.asks for message in since) or not any(message.results for message in since):
        return Situation(Position.FOLLOW_UP, earlier_messages=earlier_messages)
    # The Responses API lists each of a turn's calls as a message of its own.
    start = next((place + 1 for place in range(answers[-1], -1, -1) if place not in answers), 0)
    tools = {str(flat_call(call).get("name")) for message in history[start:] for call in message.calls}
    characters = sum(len(str(result.value)) for message in since for result in message.results)
    return Situation(Position.TOOL_RESULT, tuple(sorted(tools)), earlier_messages, characters)
