"""Completes a call of the Responses API that goes on from a response which its own process never saw."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from keelwatch.provenance.call_keys import name_in, response_key
from keelwatch.provenance.conversation_ids import is_derived
from keelwatch.provenance.keys import Key
from keelwatch.provenance.transcript import ERASED
from keelwatch.queries.history import SealedHistory
from keelwatch.queries.reported_calls import CallReport, ReportedCalls
from keelwatch.records.base import Interaction
from keelwatch.records.messages import read_message
from keelwatch.stream_agents.calls.copies import NewCall
from keelwatch.stream_agents.state.call_index import CallIndex

KEPT_BY_PROVIDER = timedelta(days=30)

_LINKS = ("previous_response_id", "provider_conversation")


class ContinuedCall:
    """A new call that lacks its request, or whose conversation is named after a response that may not be the first."""

    def __init__(self, call: NewCall, key: Key) -> None:
        self.event = event = call.event
        previous, self._stored = (name_in(call.metadata, f) for f in _LINKS)
        self.previous = previous and response_key(previous, key)
        named = event.conversation_id
        # One that is derived from this call's own messages would make a conversation of each turn.
        named = None if is_derived(named) else named
        self._lacks_name = bool(previous) and (named in (None, previous) or str(named).startswith("resp_"))
        self._else_named = named or self._stored or previous or event.conversation_id
        self.lacks_request = bool(previous or self._stored) and not (event.has_request or _has_question(event))
        self._before: CallReport | None = None

    @classmethod
    def of(cls, call: NewCall, key: Key) -> Self | None:
        """None for a call that lacks nothing."""
        if call.metadata.keys().isdisjoint(_LINKS):
            return None
        new = cls(call, key)
        return new if new._lacks_name or new.lacks_request or new._else_named != new.event.conversation_id else None

    def find_previous(self, indexes: Sequence[CallIndex]) -> CallReport | None:
        self._before = next((first for index in indexes for first in index.firsts(self.previous)), None)
        return self._before

    def name(self, indexes: Sequence[CallIndex]) -> None:
        before = self.find_previous(indexes)
        self.event.conversation_id = (self._lacks_name and before and before.conversation_id) or self._else_named

    def sealed_request(self, calls: ReportedCalls, history: SealedHistory) -> str | None:
        """That of the call before, if that asked for tools, is sealed and was not erased."""
        tenant = self.event.tenant
        place = self._before[:2] if self._before else None
        if self._stored and self.event.conversation_id:
            place = calls.last_of(tenant, self.event.conversation_id)
        before = place and history.events([(tenant, *place)]).get((tenant, *place))
        if not (before and before.text and before.has_request and before.tools):
            return None
        return None if before.text.request == ERASED else before.text.request

    def ask(self, request: str) -> None:
        """The digest stays that of what was sent, so that a redelivery is one whether or not it finds the request."""
        assert self.event.text
        self.event.text = text = self.event.text.model_copy(update={"request": request})
        self.event.commitment, self.event.has_request = text.commitment(), True


def _has_question(event: Interaction) -> bool:
    """One that was not captured is no reason to give it an earlier one."""
    return event.text is not None and any(read_message(each).asks for each in event.text.detail("messages") or ())
