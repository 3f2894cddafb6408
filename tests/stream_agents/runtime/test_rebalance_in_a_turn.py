"""A rebalance that comes just as the thread beside a long turn takes new messages. The test stands in for Kafka."""

import threading
from unittest.mock import Mock

from keelwatch.stream_agents.runtime.cluster.consumer import Consumer
from keelwatch.stream_agents.runtime.cluster.faust_adapter import Fetched
from keelwatch.stream_agents.runtime.cluster.log import message_of
from keelwatch.stream_agents.stage import BatchResult, Stage

CHAIN, HEAVY, LIGHT = "events/e/0", b'{"tenant":"a"}' + b" " * 100_000, b'{"tenant":"b"}'


class Member:
    """Its group rebalances during the second `take`, and then it fetches again from the start."""

    def __init__(self):
        self.generation, self.has_fetched, self.arrival = 1, True, threading.Event()
        self.is_taking, self.may_return, self.committed = threading.Event(), threading.Event(), {}
        self._takes = iter([(1, 0, HEAVY), (2, 0, HEAVY), (2, 1, LIGHT)])

    def take(self, _timeout, _linger):
        generation, offset, value = next(self._takes)
        if generation != self.generation:
            self.generation, self.has_fetched = generation, False
            self.is_taking.set()
            assert self.may_return.wait(30)
        return [Fetched("k.events", 0, offset, 0, value, generation)]

    def commit(self, offsets):
        self.committed |= offsets


class Waiting(Stage):
    """It has to wait with its first batch, and so sees the rebalance."""

    name = "score"

    def __init__(self, member):
        self._member, self.done = member, []

    def process(self, batch):
        if not self._member.may_return.is_set():
            assert self._member.is_taking.wait(30)
            return BatchResult(wait=0.01)
        self.done += [message.value for message in batch]
        return BatchResult()


def test_no_message_is_committed_that_was_dropped_with_the_turn():
    member, log = Member(), Mock(**{"acknowledged.return_value": {CHAIN: 0}, "place.return_value": "partition"})
    log.read = lambda chain, offsets: [message_of(chain, n, 0, [HEAVY, LIGHT][n]) for n in offsets]
    gaps, stage = Mock(**{"chain.return_value": CHAIN}), Waiting(member)
    consumer = Consumer(stage, member, log, Mock(), gaps, Mock(), threading.Event())
    # The turn sets this when it is over.
    member.arrival.set = member.may_return.set
    member.arrival.wait = member.may_return.wait
    for _ in range(2):
        consumer._take()
        consumer._turn()
    assert member.committed == {"partition": 2}
    assert sorted(stage.done) == [HEAVY, LIGHT]
