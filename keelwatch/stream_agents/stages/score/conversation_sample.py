"""Draws the conversations that the judge samples, and tells it of each of their events."""

import hashlib
import itertools
from collections.abc import Iterator

from keelwatch.divergence.dialogue.events import messages_of, requests_in
from keelwatch.provenance.conversation_ids import is_derived
from keelwatch.records.base import Interaction
from keelwatch.records.decisions import ConversationTurn, PromptSource
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json
from keelwatch.records.plain import canonical
from keelwatch.settings import JudgeSettings


def sampled_turn(
    event: Interaction,
    details: Json,
    place: tuple[str, int],
    judge: JudgeSettings | None,
    prompt: PromptSource | None,
    key: bytes,
) -> Iterator[ConversationTurn]:
    """The draw is a keyed digest: the same for all of a conversation's events, and not one that an app can foresee."""
    if not (judge and judge.conversation_share and event.conversation_id):
        return
    derived, second = is_derived(event.conversation_id), None
    if derived:
        # Many conversations open with the same greeting, and would be drawn all together or not at all.
        asked = (each.text() or "" for each in map(read_message, messages_of(event, details)) if each.asks)
        if (second := next(itertools.islice(asked, 1, None), None)) is None:
            return
    name = _digest(key, "sampled conversation", *event.agent, event.conversation_id, second)
    if int(name[:8], 16) >= judge.conversation_share * 2**32:
        return
    messages = messages_of(event, details)
    said, requests = [each for each in map(read_message, messages) if each.role != "system"], requests_in(messages)
    yield ConversationTurn.caused_by(
        event,
        event_id=event.id,
        place=place,
        prompt=prompt,
        conversation=name,
        source=event.source,
        is_derived=derived,
        length=len(said),
        turns=len(requests),
        opens_turn=len(said) > 1 and said[-2].asks,
        request=_digest(key, name, requests[-1]) if requests else None,
    )


def _digest(key: bytes, *parts: str | None) -> str:
    return hashlib.blake2b(canonical(parts).encode(), key=key, digest_size=16).hexdigest()
