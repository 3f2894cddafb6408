"""Draws the conversations that the judge samples, and tells it of each of their events."""

import hashlib
import itertools
from collections.abc import Iterator

from keelwatch.divergence.dialogue.events import messages_of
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
    whose = canonical(["sampled conversation", *event.agent, event.conversation_id, second]).encode()
    name = hashlib.blake2b(whose, key=key, digest_size=16).hexdigest()
    if int(name[:8], 16) >= judge.conversation_share * 2**32:
        return
    said = [each for each in map(read_message, messages_of(event, details)) if each.role != "system"]
    yield ConversationTurn.caused_by(
        event,
        event_id=event.id,
        place=place,
        prompt=prompt,
        conversation=name,
        source=event.source,
        is_derived=derived,
        length=len(said),
        turns=sum(each.asks for each in said),
        opens_turn=len(said) > 1 and said[-2].asks,
    )
