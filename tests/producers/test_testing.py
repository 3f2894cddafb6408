"""Users can assert on what their app emitted, with no server."""

import ollama
import pytest

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.testing import capture
from tests.support.providers import TEXT, WORDS
from tests.support.sdk import SECRET


def test_a_monitor_made_earlier_reports_here_and_sends_nothing(monitor, sent):
    with capture() as captured:
        monitor.emit(messages=[{"role": "user", "content": f"use {SECRET}"}, {"role": "assistant", "content": "No."}])
        assert monitor.flush()
    monitor.emit("afterwards", "r")
    assert [(e.agent_id, e.request, e.response) for e in captured.events] == [("bot", "use [masked:api-key]", "No.")]
    assert [event["request"] for event in sent()] == ["afterwards"]


def test_an_event_that_the_server_would_refuse_fails_the_test(monitor):
    with capture() as captured:
        monitor.emit("q", "r", tool_calls=["no object"])
    with pytest.raises(AssertionError, match=r"would refuse event 0: tool_calls\.0"):
        _ = captured.events


def test_wrapped_clients_are_captured_and_can_be_quarantined(monitors, provider, receiver):
    with capture() as captured:
        client = monitors(parent_id="planner").wrap(ollama.Client(provider.url))
        captured.quarantine("planner", "Drifted.")
        with pytest.raises(CriticalDivergenceError, match="with its ancestor 'planner': Drifted"):
            client.generate("m", "first")
        captured.reset("planner")
        client.generate("m", "second")
        stream = client.generate("m", "third", stream=True)
        next(stream)
    assert [(event.request, event.response) for event in captured.events] == [("second", TEXT), ("third", WORDS[0])]
    assert receiver.requests == 0


def test_a_probe_handler_can_be_tried(monitor):
    with capture() as captured, keelwatch.context("booker"):
        monitor.on_probe(lambda prompt: monitor.check() or prompt.upper())
        captured.quarantine("booker")
        assert captured.probe("booker", "hello") == "HELLO"
        with pytest.raises(CriticalDivergenceError):
            monitor.check()
