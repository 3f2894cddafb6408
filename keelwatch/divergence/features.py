"""Turns an agent's turns into the text-free numbers that its watch reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.encoders import Encoder
from keelwatch.divergence.refusal import refusal_score


@dataclass(frozen=True)
class Turn:
    """One request and its response. None is a text that was not reported, and "" one that was empty."""

    id: str
    time: datetime
    request: str | None
    response: str | None
    conversation_id: str | None = None
    tools: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Observation:
    """A turn without its text. `embedding` is the response's: zeros if that is missing or empty."""

    id: str
    time: datetime
    embedding: NDArray[np.float32]
    style: tuple[float, float] | None


def observe(turns: Sequence[Turn], encoder: Encoder) -> list[Observation]:
    """Each turn's observation. It depends on that turn alone, so a batch may mix agents."""
    embeddings = encoder.encode([turn.response or "" for turn in turns])
    return [
        Observation(
            turn.id,
            turn.time,
            embedding,
            None if turn.response is None else (math.log1p(len(turn.response)), refusal_score(turn.response)),
        )
        for turn, embedding in zip(turns, embeddings, strict=True)
    ]
