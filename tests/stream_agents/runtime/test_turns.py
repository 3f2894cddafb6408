"""Tenants take turns in a stage, which tells the API servers how much more each may send. The clock is the test's."""

import random
import threading
import time
from datetime import UTC, datetime

import pytest
from fastapi import HTTPException

from keelwatch import limits
from keelwatch.records.base import Interaction, Text
from keelwatch.records.wire import encode
from keelwatch.server.pressure import TenantLimits
from keelwatch.stream_agents.ports.log import SLOTS, Message
from keelwatch.stream_agents.runtime import turns
from keelwatch.stream_agents.runtime.embedded.state import SqliteState
from keelwatch.stream_agents.runtime.turns import Feed, Turns
from keelwatch.stream_agents.stage import BatchResult, Stage
from keelwatch.stream_agents.state.allowances import allowances, served_up_to

LARGE = 200_000


def record(tenant, size):
    at, text = datetime.fromtimestamp(0, UTC), Text(salt="s", request="", response="x" * size)
    return Interaction(tenant=tenant, agent_id="a", id="e", time=at, received=at, text=text, source="http", digest="d")


class Rig(Stage):
    """A stage that only notes what it is given, with its queue and two API servers' limits."""

    name = "score"

    def __init__(self, folder):
        self.now, self.offset, self.waits, self.seen_while_waiting = 1e9, 0, 0, []
        self.takes, self.batches, self.during = 0, [], lambda batch: None
        self.arrival, self.unread = threading.Event(), []
        self.state = SqliteState(folder / "state.db")
        self.turns = Turns(self, self, self.state, Feed(self.arrival, self.read), self.note, lambda: self.now)
        self.servers = [TenantLimits(self.state, lambda: self.now) for _ in range(2)]

    def append(self, records):
        assert not records

    def read(self):
        while self.unread:
            self.turns.add(self.unread.pop(0))

    def note(self, batch, _seconds):
        self.batches.append(batch)

    def process(self, batch):
        self.during(batch)
        if not self.waits:
            self.now += self.takes
            return BatchResult()
        self.waits, self.now = self.waits - 1, self.now + 1
        self.seen_while_waiting.append(self.refuses("noisy"))
        return BatchResult(wait=1)

    def send(self, *tenants, size=100, times=1, age=0, read=True):
        """Messages with a record of each of the tenants."""
        values, at = [encode(record(each, size)) for each in tenants], datetime.fromtimestamp(self.now - age, UTC)
        start, self.offset = self.offset, self.offset + times
        added = [
            Message("events", "events/e/0", offset * SLOTS + n, at, value)
            for offset in range(start, self.offset)
            for n, value in enumerate(values)
        ]
        self.unread.append(added)
        self.read() if read else self.arrival.set()
        return added

    def turn(self, seconds=1):
        """The records of a turn and of those beside it, and the messages that may be acknowledged."""
        self.batches = []
        finished = self.turns.run(lambda _: False)
        self.now += seconds
        return [each for batch in self.batches for each in batch], finished

    def refuses(self, tenant, server=0, grace=0):
        try:
            self.servers[server].check(tenant, grace)
        except HTTPException as error:
            return error.status_code == 429 and "Retry-After" in error.headers
        return False


@pytest.fixture
def rig(tmp_path):
    yield (rig := Rig(tmp_path))
    rig.state.close()


@pytest.mark.parametrize(("size", "times"), [(LARGE, 220), (100, 9_000)])
def test_a_light_tenant_is_served_while_anothers_turn_goes_on_and_that_tenant_is_not(rig, size, times):
    noisy, quiet, served = rig.send("noisy", size=size, times=times), [], threading.Event()

    def during(batch):
        if batch[0] == noisy[0]:
            rig.send("noisy", read=False)
            quiet.extend(rig.send("quiet", read=False))
            assert served.wait(30)

    rig.during, rig.turns._note = during, lambda batch, _: (rig.batches.append(batch), served.set())
    _, finished = rig.turn()
    assert rig.batches == [quiet, noisy[: len(finished)]]


def test_heavy_tenants_take_short_turns(rig):
    first, second = (rig.send(tenant, size=LARGE, times=20) for tenant in "ab")
    assert [rig.turn()[0] for _ in range(4)] == [first[:1], second[:1], first[1:2], second[1:2]]


def test_nothing_is_acknowledged_if_a_turn_beside_the_long_one_is_given_up(rig):
    rig.send("quiet")
    rig.send("noisy", size=LARGE)
    rig.process = lambda batch: BatchResult(wait=len(batch[0].value) < LARGE)
    assert rig.turns.run(lambda seconds: seconds > 0) is None


def test_empty_records_fill_the_read_ahead_too(rig, monkeypatch):
    monkeypatch.setattr(turns, "READ_AHEAD_BYTES", 100_000)
    at = datetime.now(UTC)
    rig.turns.add(Message("in.a", "in.a/e/0", offset * SLOTS, at, b"") for offset in range(1_000))
    assert rig.turns.is_full
    rig.turn()
    assert not rig.turns.is_full


def test_a_tenant_counts_as_served_only_up_to_its_first_record_that_is_not_done(rig):
    rig.now = time.time()
    rig.send("noisy", size=LARGE, times=20)
    rig.send("quiet")
    rig.turn(0)
    assert served_up_to(rig.state, "score", "quiet") == {"events/e/0": 20}
    rig.turn(0)
    assert served_up_to(rig.state, "score", "quiet") == {"events/e/0": 21}
    assert served_up_to(rig.state, "score", "noisy") == served_up_to(rig.state, "tools", "quiet") == {}


def test_a_tenant_that_is_alone_gets_whole_batches(rig):
    rig.send("quiet")
    rig.send("busy", size=1_400, times=5_000)
    rig.turn(turns.LONE_AFTER + 1)
    assert len(rig.turn()[0]) == rig.batch_size


@pytest.mark.parametrize("seed", range(5))
def test_each_record_is_done_once_in_its_tenants_order_and_acknowledged_only_after_all_before_it(rig, seed):
    rng, sent, done, acknowledged = random.Random(seed), [], [], []
    for step in range(400):
        if step < 40:
            tenants = rng.choices("abc", k=rng.randint(1, 4))
            sent += rig.send(*tenants, size=rng.choice([10, 30_000, 300_000]), times=rng.randint(1, 2))
        if rig.turns and (step >= 40 or rng.random() < 0.5):
            batch, finished = rig.turn()
            done += batch
            acknowledged += [each.offset // SLOTS for each in finished]
            left = {each.offset for each in sent} - {each.offset for each in done}
            assert not acknowledged or all(offset // SLOTS > acknowledged[-1] for offset in left)
    assert acknowledged == list(range(rig.offset))
    for tenant in (b'"tenant":"a"', b'"tenant":"b"', b'"tenant":"c"'):
        assert [m.offset for m in done if tenant in m.value[:60]] == [m.offset for m in sent if tenant in m.value[:60]]


def test_every_server_refuses_a_tenant_past_its_bytes_and_no_other_until_the_stage_has_caught_up(rig):
    rig.send("noisy", size=LARGE, times=180)
    rig.send("quiet", times=50)
    rig.turn()
    assert [rig.refuses("noisy", 0), rig.refuses("noisy", 1), rig.refuses("quiet")] == [True, True, False]
    assert not rig.refuses("noisy", grace=limits.BACKLOG_BYTES // 2)
    assert [rig.servers[0].is_behind_others(each) for each in ("noisy", "quiet")] == [False, True]
    while rig.turns:
        rig.turn()
    assert not rig.refuses("noisy")
    assert allowances(rig.state).names() == []


def test_a_server_counts_what_it_takes_until_the_stage_speaks_again(rig):
    rig.send("noisy", size=LARGE, times=150)
    rig.turn()
    assert not rig.refuses("noisy")
    rig.servers[0].spend("noisy", [record("noisy", LARGE)] * 20)
    rig.now += 1
    assert rig.refuses("noisy")


def test_a_late_backlog_slows_its_tenant_to_half_the_stages_pace_and_never_runs_dry(rig):
    rig.send("noisy", size=LARGE, times=150)
    rig.turn(limits.BACKLOG_SECONDS + 1)
    done, taken, rig.takes = [], [], 10
    for _ in range(16):
        done.append(len(rig.turn(0)[0]))
        taken.append(0)
        while not rig.refuses("noisy"):
            rig.send("noisy", size=LARGE)
            rig.servers[0].spend("noisy", [record("noisy", LARGE)])
            taken[-1] += 1
    assert set(done) == {20}
    assert taken[0] == 0
    assert sum(taken[1:5]) == pytest.approx(40, abs=2)
    assert sum(taken[-2:]) == pytest.approx(40, abs=2)


@pytest.mark.parametrize(("seconds_a_turn", "refused"), [(1, False), (6, True)])
def test_a_backlog_that_will_take_too_long_is_held_back_before_it_is_old(rig, seconds_a_turn, refused):
    rig.send("noisy", size=LARGE, times=100)
    rig.takes = seconds_a_turn
    rig.turn(0)
    rig.turn(0)
    assert rig.refuses("noisy") == refused


def test_a_stage_that_has_died_holds_nobody_back(rig):
    rig.send("noisy", size=LARGE, times=180)
    rig.turn(turns.LAPSES_AFTER)
    assert not rig.refuses("noisy")
    assert allowances(rig.state).names() == []


def test_no_tenant_is_refused_while_the_stage_waits_out_an_outage_or_catches_up(rig):
    rig.send("noisy", size=LARGE, times=240)
    rig.waits = 20
    rig.turn()
    assert rig.seen_while_waiting == [True] * 6 + [False] * 14
    rig.turn()
    assert not rig.refuses("noisy")
    rig.now += 60
    rig.turn()
    assert rig.refuses("noisy")


def test_no_tenant_is_refused_for_what_piled_up_before_the_stage_could_read_it(rig):
    rig.send("noisy", size=LARGE, times=240, age=600)
    rig.turn()
    assert not rig.refuses("noisy")
