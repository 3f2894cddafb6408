"""Tells whether a report is of a call that another way in has reported.

A call has at most one report by each way. So a cache that gives one reply twice, or a server that gives every reply one
id, makes as many events as the busiest way reports. In doubt, a report counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from keelwatch.provenance.call_keys import CallKey, name_in
from keelwatch.queries.reported_calls import CallReport
from keelwatch.records.ages import happened
from keelwatch.records.base import Interaction
from keelwatch.records.parts import Json
from keelwatch.stream_agents.state.call_index import DIRECT, REPLAY, CallIndex, name_of, route_of

_SLACK, _SLACK_AMONG_ALIKE, _USUAL_LONGEST = 2.0, 0.5, 60.0
_UNIQUE_ID_CHARS = 16
_LATE = timedelta(minutes=5)


@dataclass
class NewCall:
    """An event at intake, with what tells whether it is a copy."""

    event: Interaction
    metadata: Json
    seconds: float | None
    key: CallKey

    @property
    def route(self) -> str:
        return route_of(self.event.source)

    @property
    def has_time(self) -> bool:
        return self.event.time != self.event.received

    @property
    def is_late(self) -> bool:
        """Whether the call's other report may have left the live state."""
        return self.event.received - happened(self.event.time, self.event.received) > _LATE

    @property
    def may_have_a_twin(self) -> bool:
        """A plain exchange that an app emits has nothing to be known by, and is spared the search."""
        is_timed = self.has_time and (self.route != DIRECT or self.seconds is not None)
        return bool(self.key.response or (self.key.whole and is_timed))

    def report(self, indexes: Sequence[CallIndex]) -> CallReport:
        """As it is to be stored: under the agent and the id of the first report, if it is a copy."""
        own, way = CallReport.of(self.event, self.seconds), (self.route, self.key.tracer)
        name = name_of(own)
        if before := next((index.reports[name] for index in indexes if name in index.reports), None):
            return before if before.reported_as else own
        digests = self.key.response, self.key.whole
        firsts = {first for index in indexes for digest in digests for first in index.firsts(digest, but=way)}
        # Only this report says which gate blocked the call.
        if not firsts or self.event.tool_status == "blocked":
            return own
        is_repeated = max(index.count(self.key.response) for index in indexes) > 1
        unmatched = (each for each in firsts if not any(index.has_copy(each, way) for index in indexes))
        same = [each for each in unmatched if self._is(each, is_repeated, indexes)]
        if not same or any((each.agent_id, each.id) == (own.agent_id, own.id) for each in same):
            return own
        # The oldest, so that like calls are paired in their order.
        first = min(same, key=lambda each: (CallKey.parse(each.call_key).whole != self.key.whole, each.time, each.id))
        counted = own._replace(agent_id=first.agent_id, id=first.id, digest=first.digest)
        return counted._replace(reported_as=(own.agent_id, own.id), first_route=route_of(first.source))

    def _is(self, other: CallReport, is_repeated: bool, indexes: Sequence[CallIndex]) -> bool:
        ours, theirs = self.key, CallKey.parse(other.call_key)
        if not (ours.response and theirs.response):
            names = frozenset((self.event.agent_id, other.agent_id))
            is_one_agent = len(names) == 1 or any(names in index.aliases for index in indexes)
            return is_one_agent and self.has_time and self._is_near(other, _SLACK_AMONG_ALIKE)
        if ours.response != theirs.response or ours.contradicts(theirs):
            return False
        if len(name_in(self.metadata, "response_id")) >= _UNIQUE_ID_CHARS and not is_repeated:
            # A file's times may be missing, or of another zone.
            return REPLAY in (self.route, route_of(other.source)) or self._is_near(other, _SLACK)
        says_the_same = ours.whole == theirs.whole if ours.whole and theirs.whole else ours.answer == theirs.answer
        return says_the_same and self._is_near(other, _SLACK_AMONG_ALIKE if is_repeated else _SLACK)

    def _is_near(self, other: CallReport, slack: float) -> bool:
        """One way gives a call's start as its time, and another its end."""
        known = [seconds for seconds in (self.seconds, other.seconds) if seconds is not None]
        return abs(other.time - self.event.time.timestamp()) <= max(known, default=_USUAL_LONGEST) + slack
