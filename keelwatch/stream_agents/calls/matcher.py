"""Holds each new event against the calls that are known, from the live state and from the ledger.

A copy is stored under the agent, id and digest of the first report, so every stage takes it for a redelivery. The
verdict is thus part of the record, and a rebuild or a replay of the log cannot come to another.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

from keelwatch.errors import UnavailableError
from keelwatch.provenance.keys import Key
from keelwatch.queries.history import SealedHistory
from keelwatch.queries.reported_calls import CallReport, ReportedCalls
from keelwatch.records.ages import HISTORY_AFTER, happened
from keelwatch.records.base import Agent
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.stream_agents.calls.continued import KEPT_BY_PROVIDER, ContinuedCall
from keelwatch.stream_agents.calls.copies import NewCall
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.state.call_index import OTLP, REPLAY, CallIndex, name_of
from keelwatch.stream_agents.state.enforcers import Enforcers
from keelwatch.stream_agents.state.recent_calls import MOST_AT_ONCE, RecentCalls

FIRST_WAIT, WAIT = 1.0, 0.3
"""For an SDK's report of a span: at an agent's first call, and once the SDK is known to report its calls."""

_MOST_REQUESTS = 20
"""That are looked up for one batch."""
_PAUSE, _JUST_ENDED, _MOST_FIRST_WAITS = 0.02, 1.0, 1_000
_CLOCK_SKEW = timedelta(hours=1)


class CallMatcher:
    """Marks the copies among new events, and completes those that go on from a response of another process."""

    def __init__(self, state: State, clickhouse: ClickHouse, key: Key) -> None:
        self._recent = functools.lru_cache(1_000)(functools.partial(RecentCalls, state))
        self._sealed, self._history, self._key = ReportedCalls(clickhouse), SealedHistory(clickhouse), key
        self._reads, self._enforcers = OptionalReads(), Enforcers(state)
        self._waited_for: set[Agent] = set()

    def match(self, calls: Sequence[NewCall]) -> None:
        """Changes the events in place. They are of one tenant, and came by one route."""
        continued = {id(call): each for call in calls if (each := ContinuedCall.of(call, self._key))}
        if not (due := [call for call in calls if call.may_have_a_twin or id(call) in continued]):
            return
        # A call with an id shows which two names are one agent's. A span that names its agent beats one that does not.
        due.sort(key=lambda call: (not call.key.response, call.event.agent_id == call.metadata.get("service")))
        recent, sealed = self._recent(due[0].event.tenant), self._sealed_like(due)
        # Without the live state a call may count twice, which is better than to refuse it.
        with contextlib.suppress(UnavailableError):
            self._add_previous(recent, sealed, due, [*continued.values()])
            if due[0].route == OTLP:
                self._let_the_sdk_go_first(recent, due)
            for start in range(0, len(due), MOST_AT_ONCE):
                _mark_copies(recent, sealed, due[start : start + MOST_AT_ONCE], continued)
        lacking = (each for each in continued.values() if each.lacks_request and not each.event.reported_as)
        for each in itertools.islice(lacking, _MOST_REQUESTS):
            if request := self._reads.attempt(functools.partial(each.sealed_request, self._sealed, self._history)):
                each.ask(request)

    def _sealed_like(self, calls: Sequence[NewCall]) -> CallIndex:
        """A replay waits for the ledger, and live events do without it."""
        is_replay, tenant, now = calls[0].route == REPLAY, calls[0].event.tenant, calls[0].event.received
        if not (calls := calls if is_replay else [call for call in calls if call.is_late]):
            return CallIndex()
        times = [happened(call.event.time, now) if call.has_time else now - KEPT_BY_PROVIDER for call in calls]
        since = min(times) - (HISTORY_AFTER if is_replay else _CLOCK_SKEW)
        until = max(times) + HISTORY_AFTER if all(call.has_time for call in calls) else now
        digests = {digest for call in calls for digest in call.key[:2] if digest}
        read = functools.partial(self._sealed.with_digests, tenant, digests, since, until)
        return CallIndex(read() if is_replay else self._reads.attempt(read) or ())

    def _add_previous(
        self, recent: RecentCalls, sealed: CallIndex, calls: Sequence[NewCall], continued: Sequence[ContinuedCall]
    ) -> None:
        """Adds to `sealed` the responses that these go on from, if they have left the live state."""
        if not continued:
            return
        unknown = recent.look(lambda indexes: {each.previous for each in continued if not each.find_previous(indexes)})
        if digests := unknown - {"", *(call.key.response for call in calls)}:
            tenant, since = calls[0].event.tenant, calls[0].event.received - KEPT_BY_PROVIDER
            for report in self._reads.attempt(lambda: self._sealed.of_responses(tenant, digests, since)) or ():
                sealed.add(report)

    def _let_the_sdk_go_first(self, recent: RecentCalls, calls: Sequence[NewCall]) -> None:
        """An SDK gathers events for a moment, so a span that is exported at once would come first, and name the call.

        The SDK's name is the better one, since that is the one which a quarantine stops.
        """
        ended = ((c, (c.event.received - c.event.time).total_seconds() - (c.seconds or 0)) for c in calls)
        if not (fresh := [call for call, ago in ended if abs(ago) < _JUST_ENDED and not call.event.tool_status]):
            return
        tenant, now = fresh[0].event.tenant, fresh[0].event.received
        new = {call.event.agent for call in fresh} - self._waited_for
        if new and not (len(self._waited_for) < _MOST_FIRST_WAITS and self._enforcers.has_any(tenant, now)):
            new = set()
        self._waited_for |= new

        def is_expected(indexes: Sequence[CallIndex]) -> bool:
            return any(
                not call.report(indexes).reported_as
                for call in fresh
                if call.event.agent in new or any(call.event.agent_id in index.also_direct for index in indexes)
            )

        deadline = time.monotonic() + (FIRST_WAIT if new else WAIT)
        while recent.look(is_expected) and time.monotonic() < deadline:
            time.sleep(_PAUSE)


def _mark_copies(
    recent: RecentCalls, sealed: CallIndex, calls: Sequence[NewCall], continued: Mapping[int, ContinuedCall]
) -> None:
    verdicts: list[CallReport] = []

    def decide(indexes: Sequence[CallIndex]) -> list[CallReport]:
        verdicts.clear()
        own, new = CallIndex(), []
        known = [own, *indexes, sealed]
        for call in calls:
            if each := continued.get(id(call)):
                each.name(known)
            verdicts.append(report := call.report(known))
            # Old rows of a file would only push the live calls out.
            if report.reported_as or not (call.route == REPLAY and call.is_late):
                name = name_of(report)
                new += [] if any(name in index.reports for index in (own, *indexes)) else [report]
            own.add(report)
        return new

    recent.decide(decide)
    for call, report in zip(calls, verdicts, strict=True):
        if report.reported_as:
            event = call.event
            event.parent_id = event.parent_id if event.agent_id == report.agent_id else None
            event.agent_id, event.id, event.digest = report.agent_id, report.id, report.digest
            event.reported_as = report.reported_as
