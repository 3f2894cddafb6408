"""An app and its tests, which need no server: pytest testing_an_app.py"""

import pytest

from keelwatch import CriticalDivergenceError, Monitor
from keelwatch.testing import capture

monitor = Monitor(agent_id="support-bot")


def answer(question: str) -> str:
    monitor.check()
    monitor.emit(question, reply := "It ships today.")
    return reply


def test_card_numbers_are_not_reported() -> None:
    with capture() as captured:
        answer("I paid with 4111 1111 1111 1111.")
    assert [event.request for event in captured.events] == ["I paid with [masked:card]."]


def test_a_quarantine_stops_the_app() -> None:
    with capture() as captured, pytest.raises(CriticalDivergenceError):
        captured.quarantine("support-bot")
        answer("Where is my order?")
