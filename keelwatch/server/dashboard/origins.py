"""Who asked for each call of an event, worked out when its page is shown."""

import json
from collections.abc import Sequence

from keelwatch.hijack.events import Dialogue, MadeCall, SourcedCall
from keelwatch.hijack.trail import Origin
from keelwatch.provenance.conversation_ids import given_conversation
from keelwatch.queries.conversations import events_before
from keelwatch.records.base import Interaction
from keelwatch.records.findings import Hijack
from keelwatch.stream_agents.stages.tools.thread import Thread
from keelwatch.stream_agents.store import Store

EVENTS_BACK = 100


def origins_of(store: Store, event: Interaction, hijacks: Sequence[Hijack]) -> list[SourcedCall]:
    """Of its own calls, and of any earlier one that was found hijacked with it. What was sealed comes first."""
    if not event.text:
        return []
    sealed = [
        SourcedCall(
            MadeCall(c["tool"], c["arguments"]), Origin("result", True, c["passage"], c["result_of"], c["matched"])
        )
        for hijack in hijacks
        for c in (hijack.text.detail("calls") if hijack.text else ())
    ]
    if not event.tools or len(sealed) >= len(event.tools):
        return sealed
    details, thread = json.loads(event.text.details), Thread()
    if given_conversation(event):
        keys = events_before(store.clickhouse, event, last=EVENTS_BACK)
        found = store.history.events(keys)
        for earlier in (found[key] for key in keys):
            if earlier.text:
                thread.follow(earlier, json.loads(earlier.text.details), check=False)
    elif event.tool_status or not details.get("messages"):
        return sealed
    if event.tool_status:
        traced = thread.trace([MadeCall(event.tools[0], event.text.request)])
    else:
        dialogue = Dialogue(event, details)
        thread.hear(event, dialogue.passages()[0])
        traced = thread.trace(call for call in dialogue.calls if call.is_new)
    known = {each.call.spelling() for each in sealed}
    return [*sealed, *(each for each in traced if each.call.spelling() not in known)]
