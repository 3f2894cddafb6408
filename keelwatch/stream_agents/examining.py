"""The part of scoring that needs nothing but an event's own text, and so can be done anywhere."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from keelwatch.claims.certificate import Certificate, certify
from keelwatch.divergence.encoders import encoder_for
from keelwatch.divergence.features import Observation, Turn, observe
from keelwatch.settings import EncoderSettings


class Exhibit(NamedTuple):
    turn: Turn
    encoder: EncoderSettings
    comparable: bool = True
    """False if its agent's baseline needs an encoder that cannot be had. Only its claims are checked then."""


class Examined(NamedTuple):
    observation: Observation
    certificate: Certificate | None
    """None if the response makes no claim."""


def examine(exhibits: Sequence[Exhibit]) -> list[Examined]:
    groups: dict[EncoderSettings, dict[int, Turn]] = defaultdict(dict)
    for n, (turn, encoder, comparable) in enumerate(exhibits):
        groups[encoder][n] = turn if comparable else replace(turn, response=None)
    observed: dict[int, Observation] = {}
    for encoder, turns in groups.items():
        observed |= zip(turns, observe([*turns.values()], encoder_for(encoder)), strict=True)
    certificates = (certify(exhibit.turn.response or "") for exhibit in exhibits)
    return [Examined(observed[n], each if each["claims"] else None) for n, each in enumerate(certificates)]
