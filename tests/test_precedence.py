"""Bulk work pauses for urgent work, within its budget. The clock is the test's."""

import sys
import threading

import pytest

from keelwatch import precedence
from keelwatch.precedence import Precedence
from keelwatch.threads import in_background


class Clocked(Precedence):
    """A wait passes on the clock, and is noted."""

    def __init__(self):
        self.now = self.paused = 0.0
        super().__init__(lambda: self.now)
        self._changed.wait = self.pause

    def pause(self, seconds):
        self.now, self.paused = self.now + seconds + 1e-9, self.paused + seconds

    def bulk_step(self):
        in_background(self.give_way).result()


@pytest.fixture(autouse=True)
def usual_interval():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.005)
    yield
    sys.setswitchinterval(usual)


def test_bulk_work_goes_on_when_the_urgent_work_is_done(monkeypatch):
    monkeypatch.setattr(precedence, "LONGEST_PAUSE", 600)
    own, began = Precedence(), threading.Event()
    with own.ahead():
        bulk = in_background(lambda: (began.set(), own.give_way()))
        began.wait()
        own.give_way()
        assert not bulk.done()
    bulk.result(30)


def test_urgent_work_that_never_ends_costs_bulk_work_one_pause():
    with (own := Clocked()).ahead():
        for _ in range(10):
            own.bulk_step()
            own.now += 1
    assert own.paused == pytest.approx(precedence.LONGEST_PAUSE)


def test_a_stream_of_urgent_work_leaves_bulk_work_most_of_the_time():
    own = Clocked()
    while own.now < 20:
        with own.ahead():
            until = own.now + 0.05
            own.bulk_step()
            own.now = max(own.now, until)
    assert own.paused / own.now == pytest.approx(precedence.SHARE, abs=0.02)


def test_the_interpreter_switches_threads_sooner_only_while_there_is_urgent_work():
    (own := Clocked()).bulk_step()
    assert sys.getswitchinterval() == pytest.approx(0.005)
    with own.ahead():
        assert sys.getswitchinterval() < 0.001
    own.now += 60
    own.bulk_step()
    assert sys.getswitchinterval() == pytest.approx(0.005, rel=0.01)
    assert not own.paused
