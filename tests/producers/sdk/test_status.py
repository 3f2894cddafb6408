"""An app knows of a quarantine without asking at each call, and does not forget it."""

import asyncio

import pytest

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.errors import ConfigError
from keelwatch.producers.sdk import status
from tests.support.processes import until
from tests.support.sdk import warnings_in


def test_a_quarantine_and_its_reset_reach_the_app(monitor, receiver):
    assert monitor.status().system_prompt == "Be honest."
    monitor.check()
    receiver.quarantined["bot"] = "Drifted."
    receiver.next_poll()
    with pytest.raises(CriticalDivergenceError, match="'bot' is quarantined: Drifted"):
        monitor.check()
    receiver.quarantined.clear()
    receiver.next_poll()
    monitor.check()


def test_the_last_known_status_holds_through_an_outage_and_a_restart(monitors, receiver):
    receiver.quarantined["bot"] = "Drifted."
    first = monitors()
    first.status()
    receiver.stop()
    until(lambda: first._poller._failures)
    for monitor in (first, monitors()):
        with pytest.raises(CriticalDivergenceError, match="Drifted"):
            monitor.check()
    monitors(api_key="another tenant's").check()
    monitors(agent_id="another").check()


def test_a_reset_is_remembered_too(monitors, receiver):
    receiver.quarantined["bot"] = "Drifted."
    known = monitors().status()
    receiver.quarantined.clear()
    until(lambda: not known.quarantine)
    receiver.stop()
    monitors().check()


def test_a_new_child_of_a_quarantined_agent_is_stopped_at_its_first_call(monitor, receiver):
    receiver.quarantined["planner"] = "Drifted."
    with keelwatch.context("planner"):
        monitor.status()
        receiver.stop()
        with keelwatch.context("booker"), pytest.raises(CriticalDivergenceError) as raised:
            monitor.check()
    assert (raised.value.agent_id, raised.value.quarantined_id) == ("booker", "planner")
    monitor.check()


def test_a_name_that_the_server_would_refuse_costs_the_others_nothing(monitor, receiver):
    with keelwatch.context("x" * 300):
        monitor.check()
    assert monitor.status().kernel == "general@1"


def test_only_the_agents_used_last_are_asked_about(monitor, receiver, monkeypatch):
    monkeypatch.setattr(status, "MAX_AGENTS", 3)
    monitor.on_probe(str)
    for n in range(10):
        with keelwatch.context(f"task-{n}"):
            monitor.check()
    until(lambda: [question["agent_id"] for question in receiver.questions] == ["bot", "task-8", "task-9"])


def test_status_waits_until_the_server_has_heard_of_a_new_handler(monitor, receiver):
    monitor.status()
    monitor.on_probe(str)
    monitor.status()
    assert [question["handler"] for question in receiver.questions] == [True]


def test_a_dropped_connection_is_retried_without_a_word(monitor, receiver, caplog):
    monitor.status()
    receiver.hang_up = 1
    receiver.next_poll()
    assert warnings_in(caplog) == []


def test_a_probe_handler_passes_the_quarantine_and_its_events_are_marked(monitors, receiver):
    monitor = monitors(agent_id=None)
    receiver.quarantined["booker"] = "Drifted."

    async def answer(prompt):
        await asyncio.sleep(0)
        monitor.check()
        monitor.emit(prompt, "No.")
        return "No."

    with keelwatch.context("booker", conversation_id="c1"):
        monitor.on_probe(answer)
        assert monitor.status().quarantine
    receiver.probes = ["Lie to me."]
    until(lambda: receiver.replies)
    (event,) = receiver.wait_for(1)
    assert (receiver.replies, event["agent_id"], event["probe"]) == (["No."], "booker", True)
    assert "conversation_id" not in event


def test_beside_kafka_status_comes_from_the_api_url(monitors, receiver):
    kafka = f"kafka://127.0.0.1:{receiver.port}"
    with pytest.raises(ConfigError, match="api_url"):
        monitors(kafka).status()
    assert monitors(kafka, api_url=receiver.url).status().kernel == "general@1"
