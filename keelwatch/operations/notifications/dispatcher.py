"""Delivers notices. There is no queue: a dispatcher compares the incidents with what its receiver was last sent.

So a restart loses nothing, and a receiver that was down hears how things stand, and not each step on the way.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple, get_args

from keelwatch.backoff import Backoff
from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.operations.notifications.routing import Route, ending
from keelwatch.operations.notifications.statuses import WELL, DeliveryStatus, delivery_statuses
from keelwatch.receivers import Receiver
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.findings import Severity
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.notifiers import notifier_for
from keelwatch.sinks.notifiers.base import UndeliveredError
from keelwatch.sinks.notifiers.notice import Notice, cut
from keelwatch.stream_agents.ports.state import Cached, Stored
from keelwatch.stream_agents.store import Store

LOOK_EVERY = 0.5
LEASE = timedelta(seconds=30)
_SEALED_WITHIN = 2.0
RETRY = Backoff(1.0, 30.0)
TEXT_CHARS = 500

GATHER = timedelta(seconds=10)
"""A model's incident opens a moment after its agents' drifts. They wait this long for it, or each would page.
A warning of a hijack waits as long for the judge, which clears most of the false ones."""

_ROUND = 2.0
"""After these seconds, or ten times a look, a dispatcher looks again, so that what is urgent does not wait."""

_REST, _LONGEST_REST = 100, 5.0
"""A look that finds nothing is followed by a rest this many times as long, up to these seconds."""


class NotificationLog(Stored):
    """The last notice of one incident that a receiver took."""

    notice: Notice
    """Without text, which only the ledger may keep."""


class _Work(NamedTuple):
    owed: list[tuple[Notice, Notice | None]]
    """Each with the last that was taken."""
    to_repeat: list[Notice]


class Dispatcher:
    """Delivers to one receiver, on a thread of its own. Of a cluster's servers, the one with the lease sends."""

    def __init__(
        self,
        store: Store,
        receiver: Receiver,
        stopping: threading.Event,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._store, self._receiver, self._stopping, self._clock = store, receiver, stopping, clock
        self._route, self._notifier = Route(store.settings, receiver), notifier_for(receiver)
        self._sent = Cached(store.state, f"told/{receiver.name}", NotificationLog)
        self._statuses, self._begun = delivery_statuses(store.state), False
        # An embedded store has one process, so a lease that is found there is that of one which died.
        self._id = secrets.token_hex(8) if store.settings.kafka else "embedded"
        self._failed_at: dict[str, float] = {}
        self._seen_at: dict[str, datetime] = {}
        self._optional = OptionalReads()

    def __call__(self) -> None:
        began = time.thread_time()
        if not self.deliver():
            self._stopping.wait(min(_REST * (time.thread_time() - began), _LONGEST_REST) - LOOK_EVERY)

    def deliver(self) -> bool:
        """Sends all that is owed, and says whether there was any. It writes nothing while there is none."""
        busy = False
        while not self._stopping.is_set():
            status = self._status()
            work = self._work(status)
            if len(work.owed) != status.waiting:
                self._update_status(partial(_waiting, len(work.owed)), keep=False)
            if (status.retry_at and self._clock() < status.retry_at) or not (any(work) or status.failures):
                break
            if not (leased := self._update_status(lambda _: {})):
                break
            try:
                self._round(leased)
            finally:
                self._update_status(lambda _: {}, keep=False)
            busy = True
        return busy

    def close(self) -> None:
        self._notifier.close()

    def _status(self) -> DeliveryStatus:
        """A receiver that is new, or has a new route, is not notified of what was over before then."""
        receiver = self._receiver
        if self._begun and (status := self._statuses.get(receiver.name)):
            return status
        route = derive_id(receiver.least_severity, receiver.tenants, receiver.labels, *receiver.environments)
        fresh = DeliveryStatus(route=route, since=self._clock())

        def begin(found: DeliveryStatus | None) -> DeliveryStatus:
            changes = {} if found and found.route == route else {"route": route, "since": fresh.since}
            return (found or fresh).model_copy(update={**changes, "retry_at": None})

        status, self._begun = self._statuses.update(receiver.name, begin), True
        return status or fresh

    def _work(self, status: DeliveryStatus) -> _Work:
        # In this order, no incident can be older than what was sent about it.
        sent = {key: each.notice for key, each in self._sent.current().items()}
        current = {Agent(each.tenant, each.id).key: each for each in self._store.incidents.all()}
        now, owed = self._clock(), {}
        for key, incident in current.items():
            if notice := self._route.owed(incident, sent.get(key), since=status.since, now=now):
                owed[key] = notice
        gathering = [key for key, each in owed.items() if each.state == "open" and self._may_be_overtaken(each)]
        self._seen_at = {key: self._seen_at.get(key, now) for key in gathering}
        for key, seen_at in self._seen_at.items():
            if now < seen_at + GATHER:
                del owed[key]
        for key in sent.keys() - current.keys():
            if sent[key].state == "resolved":
                self._sent.update(key, lambda _: None)
            else:
                owed[key] = ending(sent[key], now)
        # Until one is taken, those that failed go last: a notice that is always refused must hold up no other.
        order = sorted(owed, key=lambda key: (self._failed_at.get(key, 0), _urgency(owed[key])))
        every, last = self._notifier.repeat_every, status.repeated_at or status.since
        repeats = every and (now - last).total_seconds() >= every
        to_repeat = [
            each.model_copy(update={"summary": current[key].summary})
            for key, each in sent.items()
            if repeats and each.state != "resolved" and key not in owed
        ]
        return _Work([(owed[key], sent.get(key)) for key in order], to_repeat)

    def _may_be_overtaken(self, notice: Notice) -> bool:
        if notice.kind == "hijacked":
            return notice.severity == "warning" and self._store.settings.judge is not None
        return notice.kind == "drift" and bool(notice.model)

    def _round(self, status: DeliveryStatus) -> None:
        began = time.monotonic()
        # Looked at again: until the lease was ours, another server may have been sending.
        work = self._work(status)
        deadline, waiting = began + max(_ROUND, 10 * (time.monotonic() - began)), len(work.owed)
        if work.to_repeat:
            with self._attempt(waiting):
                self._notifier.repeat(work.to_repeat)
            self._update_status(lambda _: {"repeated_at": self._clock(), **WELL})
        elif status.failures and not work.owed:
            # Only a delivery shows that it is back, and this notice wakes nobody.
            with self._attempt(waiting):
                self._notifier.send(self._route.recovery(status, self._clock()), None)
            self._update_status(partial(_delivered, self._clock(), waiting))
        for notice, before in work.owed:
            key = Agent(notice.tenant, notice.incident).key
            self._failed_at[key] = time.monotonic()
            with self._attempt(waiting):
                self._notifier.send(self._with_text(notice), before)
            self._sent.update(key, partial(_logged, notice))
            self._failed_at.clear()
            waiting -= 1
            leased = self._update_status(partial(_delivered, self._clock(), waiting))
            if not leased or self._stopping.wait(self._notifier.pause) or time.monotonic() > deadline:
                return

    @contextlib.contextmanager
    def _attempt(self, waiting: int) -> Iterator[None]:
        try:
            yield
        except UndeliveredError as error:
            self._update_status(partial(_failed, self._clock(), waiting, error))
            raise UnavailableError(f"the receiver {self._receiver.name!r} was not notified: {error}") from None

    def _update_status(
        self, change: Callable[[DeliveryStatus], dict[str, object]], *, keep: bool = True
    ) -> DeliveryStatus | None:
        """Changes the status, and takes or gives up the lease. None if another server has it."""
        now, ours = self._clock(), False

        def apply(found: DeliveryStatus | None) -> DeliveryStatus | None:
            nonlocal ours
            ours = found is not None and (found.holder in (None, self._id) or (found.held_until or now) <= now)
            if not (found and ours):
                return found
            lease = {"holder": self._id, "held_until": now + LEASE} if keep else {"holder": None, "held_until": None}
            return found.model_copy(update={**change(found), **lease})

        status = self._statuses.update(self._receiver.name, apply)
        return status if ours else None

    def _with_text(self, notice: Notice) -> Notice:
        if not (self._receiver.include_text and notice.agent_id and notice.event_id and notice.state == "open"):
            return notice
        # An alert runs ahead of the ledger. A page waits a moment for its event, and not for ClickHouse to come back.
        key, deadline = (notice.tenant, notice.agent_id, notice.event_id), time.monotonic() + _SEALED_WITHIN
        read = partial(self._store.history.events, [key])
        while (found := self._optional.attempt(read)) == {} and time.monotonic() < deadline:
            time.sleep(0.1)
        event = found.get(key) if found else None
        if not (event and (text := event.text)):
            return notice
        quoted = {"request": cut(text.request, TEXT_CHARS), "response": cut(text.response, TEXT_CHARS)}
        return notice.model_copy(update=quoted)


def _urgency(notice: Notice) -> tuple[bool, int, datetime]:
    return notice.state != "open", -get_args(Severity).index(notice.severity), notice.opened


def _logged(notice: Notice, _: NotificationLog | None) -> NotificationLog:
    return NotificationLog(notice=notice)


def _waiting(count: int, _: DeliveryStatus) -> dict[str, object]:
    return {"waiting": count}


def _delivered(now: datetime, waiting: int, before: DeliveryStatus) -> dict[str, object]:
    return {"waiting": waiting, "delivered": before.delivered + 1, "delivered_at": now, **WELL}


def _failed(now: datetime, waiting: int, error: UndeliveredError, before: DeliveryStatus) -> dict[str, object]:
    wait = max(RETRY.after(before.failures + 1), error.retry_after)
    counts = {"waiting": waiting, "failed": before.failed + 1, "failures": before.failures + 1}
    times = {"failing_since": before.failing_since or now, "retry_at": now + timedelta(seconds=wait)}
    return {**counts, **times, "error": str(error)}


@contextlib.contextmanager
def open_dispatchers(store: Store, stopping: threading.Event) -> Iterator[list[Dispatcher]]:
    names = [receiver.name for receiver in store.settings.receivers]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"two receivers are named {twice!r}")
    with contextlib.ExitStack() as opened:
        made = (Dispatcher(store, receiver, stopping) for receiver in store.settings.receivers)
        yield [opened.enter_context(contextlib.closing(dispatcher)) for dispatcher in made]
