"""Finds the hijacked calls that an event's own messages show, and traces each call once however often it is resent."""

import hmac
import json

from keelwatch.hijack.events import Dialogue, MadeCall, SourcedCall, is_only_talk, may_have_calls
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.records.base import Interaction
from keelwatch.records.parts import Json
from keelwatch.stream_agents.state.recent_ids import RecentIds


def hijacks_in(event: Interaction, details: Json, traced: RecentIds, key: bytes) -> list[SourcedCall]:
    """`traced` holds the agent's latest calls, and gets these. `key` goes into their digests, which outlive erasure.

    A call in the history is traced only if no earlier event had it, as in a log with one row for a whole run.
    """
    if not may_have_calls(event) or is_only_talk(details):
        return []
    dialogue, conversation = Dialogue(event, details), given_conversation(event)

    def is_due(call: MadeCall) -> bool:
        # A derived id changes when the app drops its oldest messages.
        whose = conversation or [details.get("user_id"), call.id, call.request]
        name = json.dumps([event.environment, whose, call.spelling()])
        return traced.add(hmac.digest(key, name.encode(), "sha256").hex()) or call.is_new

    due = {id(call) for call in dialogue.calls if is_due(call)}
    return dialogue.hijacks(lambda call: id(call) in due) if due else []
