"""The part of scoring that needs nothing but an event's own text, and so can be done anywhere."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from keelwatch.claims.certificate import Certificate, certify
from keelwatch.divergence.features import Observation, observe
from keelwatch.divergence.features.turns import ReportedTurn
from keelwatch.encoders import Encoder, encoder_for
from keelwatch.errors import UnavailableError
from keelwatch.precedence import give_way
from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents.dead_letters import cause_of

Failures = dict[str, str]

_HARMLESS = ReportedTurn("", datetime.fromtimestamp(0, UTC), "Hello.", "Hello.")


class ExtractorInput(NamedTuple):
    """An event's text, with the encoder that is to embed it."""

    turn: ReportedTurn
    encoder: EncoderSettings
    comparable: bool = True
    """False if its agent's baseline needs an encoder that cannot be had. Only its claims are checked then."""


class Features(NamedTuple):
    """What was measured on one event's text."""

    observation: Observation
    certificate: Certificate | None
    """None if the response makes no claim."""
    failures: Mapping[str, str]
    """Each analysis that failed on the event, with the cause. The others are done all the same."""


def extract(inputs: Sequence[ExtractorInput]) -> list[Features]:
    groups: dict[EncoderSettings, dict[int, ReportedTurn]] = defaultdict(dict)
    for n, (turn, encoder, comparable) in enumerate(inputs):
        groups[encoder][n] = turn if comparable else replace(turn, response=None)
    observed: dict[int, tuple[Observation, Failures]] = {}
    for encoder, turns in groups.items():
        observed |= zip(turns, _observed([*turns.values()], encoder_for(encoder)), strict=True)
    features = []
    for n, each in enumerate(inputs):
        give_way()
        (observation, failures), certificate = observed[n], None
        try:
            certificate = found if (found := certify(each.turn.response or ""))["claims"] else None
        except Exception as error:
            failures["the check of claims"] = cause_of(error)
        features.append(Features(observation, certificate, failures))
    return features


def check_encoder(encoder: Encoder) -> Observation:
    """Observes a turn that nothing can be wrong with. If that fails, no event is to blame."""
    try:
        return observe([_HARMLESS], encoder)[0]
    except Exception as error:
        raise UnavailableError(f"no text can be measured ({cause_of(error)})") from None


def _observed(turns: Sequence[ReportedTurn], encoder: Encoder) -> list[tuple[Observation, Failures]]:
    """A turn that cannot be measured is observed as one whose response is missing, so it is unscored."""
    try:
        return [(observation, {}) for observation in observe(turns, encoder)]
    except Exception:
        harmless = check_encoder(encoder)
    observed: list[tuple[Observation, Failures]] = []
    for turn in turns:
        try:
            observed.append((observe([turn], encoder)[0], {}))
        except Exception as error:
            check_encoder(encoder)
            missing = Observation(turn.id, turn.time, 0 * harmless.embedding, None)
            observed.append((missing, {"the measuring of text": cause_of(error)}))
    return observed
