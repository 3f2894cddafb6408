"""Runs one stage in a cluster: takes its messages in order, has them processed, and commits."""

import heapq
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from keelwatch.errors import UnavailableError
from keelwatch.stream_agents.ports.log import SLOTS, Message, unpack
from keelwatch.stream_agents.ports.state import State
from keelwatch.stream_agents.runtime.cluster.faust_adapter import TAKE, Fetched, GroupMember
from keelwatch.stream_agents.runtime.cluster.gaps import Gaps
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog, message_of
from keelwatch.stream_agents.runtime.timings import Timings
from keelwatch.stream_agents.runtime.turns import Feed, Turns
from keelwatch.stream_agents.stage import Stage, run_batch
from keelwatch.stream_agents.topology import STAGES

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL = 0.25
"""Seconds between two looks at whether to stop."""
_TAKES_A_TURN, _REFILL = 8, 0.02
"""Between two turns more is read than one can finish, or the backlog would stay in Kafka, in its order."""


class Consumer:
    """One stage's loop. Each stage has a consumer group of its own, so that one which waits holds up no other."""

    def __init__(
        self,
        stage: Stage,
        member: GroupMember,
        log: KafkaLog,
        state: State,
        gaps: Gaps,
        timings: Timings,
        stopping: threading.Event,
    ) -> None:
        self.stage, self.member, self.gaps = stage, member, gaps
        self._log, self._timings, self._stopping, self._spec = log, timings, stopping, STAGES[stage.name]
        self._turns = Turns(
            stage, log, state, Feed(member.arrival, self._take_beside), partial(timings.note, stage.name)
        )
        """Empty unless tenants take turns in this stage."""
        self.alive_at = time.monotonic()
        """When it last finished a batch, or chose to wait."""
        self._thread = threading.current_thread()
        self._generation, self._behind = 0, False
        self._next: dict[str, int] = {}
        """For each chain that was read in this generation, the offset that is due."""
        self._unserved: set[str] = set()
        """The chains on which messages waited at the last `look_for_work`, and of which faust gave none since."""
        self._overdue: set[str] = set()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._take()
            self._turn()
            if self._overdue and not (self.member.rebalancing or self._turns.is_full):
                self._catch_up()
        self._turns.clear()

    def look_for_work(self) -> bool:
        """Whether it has yet to join its group, or messages wait on its partitions. Another thread calls it regularly.

        Two rebalances in quick succession make faust drop what it has fetched, and on a quiet partition no later
        message shows the hole. So a chain that has waited unserved since the last call is read from the broker.
        """
        waiting = {chain for topic in self._spec.reads for chain in self._log.waiting(self.stage.name, topic)}
        waiting &= self._assigned()
        self._overdue, self._unserved = waiting & self._unserved, waiting
        return not self.member.generation or self.member.rebalancing or bool(waiting)

    def _take(self) -> None:
        timeout, linger = (0.0, 0.0) if self._turns else (_POLL, 0 if self._behind else self._spec.linger)
        for _ in range(_TAKES_A_TURN if self._spec.takes_turns else 1):
            if self._turns.is_full or not (fetched := self.member.take(timeout, linger)):
                return
            self._behind = len(fetched) == TAKE
            self._work_through(partial(self._without_holes, fetched))
            if not self._behind:
                return
            timeout, linger = _REFILL, 0

    def _take_beside(self) -> None:
        """During a turn. After a rebalance the next turn starts afresh, so nothing is taken before that."""
        if self._generation == self.member.generation and not self._turns.is_full and self.member.has_fetched:
            fetched = self.member.take(0, 0)
            self._add(self._in_order(partial(self._without_holes, fetched)))
            if self.member.has_fetched:
                self.member.arrival.set()

    def _turn(self) -> None:
        if not self._turns:
            return
        if self._interrupted(0) or (finished := self._turns.run(self._interrupted)) is None:
            self._turns.clear()
            return
        if not finished:
            return
        if self._retrying(lambda: True):
            self.member.commit({self._log.place(last.chain): last.offset // SLOTS + 1 for last in finished})

    def _catch_up(self) -> None:
        quiet, overdue, self._overdue = time.monotonic() - self.alive_at, self._overdue, set()
        if self._turns:
            # What waits for its turn is not lost.
            self._work_through(partial(self._unread, overdue - self._turns.chains()))
            return
        self._work_through(partial(self._unread, overdue))
        while self._turns:
            self._turn()
        # This is no sign of life from faust. If that has stopped for good, the worker must still end.
        self.alive_at = time.monotonic() - quiet

    def _work_through(self, read: Callable[[], Iterable[Sequence[Message]]]) -> None:
        """`read` gives a run of messages for each chain. It stops early if the work is no longer ours."""
        if self._generation != self.member.generation:
            self._generation, self._next = self.member.generation, {}
            self._turns.clear()
        messages = self._in_order(read)
        if self._spec.takes_turns:
            self._add(messages)
            return
        batch: list[Message] = []
        offsets = {}
        for message in messages:
            offsets[self._log.place(message.chain)] = message.offset + 1
            batch += unpack(message)
            self._behind |= len(batch) >= self.stage.batch_size
            if len(batch) >= self.stage.batch_size or message is messages[-1]:
                began = time.monotonic()
                if not run_batch(self.stage, batch, self._log, self._interrupted):
                    return
                self._timings.note(self.stage.name, batch, time.monotonic() - began)
                if not self._retrying(lambda: True):
                    return
                self.member.commit(offsets)
                batch, offsets = [], {}

    def _in_order(self, read: Callable[[], Iterable[Sequence[Message]]]) -> list[Message]:
        """The runs' messages, which then count as read. There are none if a rebalance has come between."""
        runs = self._retrying(lambda: [run for run in read() if run]) or []
        self._next |= {run[-1].chain: run[-1].offset + 1 for run in runs}
        return list(heapq.merge(*runs, key=lambda message: message.time))

    def _add(self, messages: Iterable[Message]) -> None:
        self._turns.add(record for message in messages for record in unpack(message))

    def _retrying(self, work: Callable[[], T]) -> T | None:
        """Does it again while the broker is away. None if our partitions, or the worker, are going.

        The topics are checked afterwards: no message or commit may pass between a topic and one made in its place.
        """
        pause = 0
        while not self._interrupted(pause):
            try:
                result = work()
                self.gaps.check_topics()
                return result
            except UnavailableError as error:
                logger.warning("%s waits: %s", self.stage.name, error)
                pause = 1
        return None

    def _without_holes(self, fetched: Sequence[Fetched]) -> Iterable[Sequence[Message]]:
        """A hole in the offsets may be a transaction's, or expiry's, or faust's. To skip that last kind would
        lose events or fork a chain, so the broker is asked what is there.
        """
        by_chain: dict[str, list[Message]] = defaultdict(list)
        for topic, partition, offset, millis, value, generation in fetched:
            # After a rebalance faust reads again from the last commit, so what it fetched before is dropped.
            if generation == self._generation:
                by_chain[chain := self.gaps.chain(topic, partition)].append(message_of(chain, offset, millis, value))
        self._unserved.difference_update(by_chain)
        due = self._committed() | self._next if by_chain.keys() - self._next.keys() else self._next
        for chain, messages in by_chain.items():
            wanted = range(due.get(chain, 0), max(message.offset for message in messages) + 1)
            run = [message for message in messages if message.offset in wanted]
            if len(run) != len(wanted) or any(m.offset != offset for m, offset in zip(run, wanted, strict=True)):
                self.gaps.check_topics()
                self.gaps.report_expired()
                run = self._log.read(chain, wanted)
            yield run

    def _unread(self, chains: set[str]) -> Iterable[Sequence[Message]]:
        """It goes by the commits, since what was lost may be one of those."""
        starts = self._committed()
        ends = {chain: end for topic in self._spec.reads for chain, end in self._log.ends(topic).items()}
        for chain in chains & self._assigned() & starts.keys() & ends.keys():
            yield self._log.read(chain, range(starts[chain], min(ends[chain], starts[chain] + TAKE)))

    def _assigned(self) -> set[str]:
        return {self.gaps.chain(*place) for place in self.member.assignment}

    def _committed(self) -> dict[str, int]:
        self.gaps.check_topics()
        self.gaps.report_expired()
        return {c: at for topic in self._spec.reads for c, at in self._log.acknowledged(self.stage.name, topic).items()}

    def _interrupted(self, seconds: float) -> bool:
        """Waits, and says whether the worker is stopping or a rebalance has taken the work away."""
        until = time.monotonic() + seconds
        while not self._stopping.wait(min(max(until - time.monotonic(), 0), _POLL)):
            # Work beside a turn must not hide that the turn is stuck. Waiting for a service is never that.
            if seconds or threading.current_thread() is self._thread:
                self.alive_at = time.monotonic()
            if self.member.generation != self._generation:
                return True
            if time.monotonic() >= until:
                return False
        return True
