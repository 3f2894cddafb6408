"""What `emit` is given arrives, whatever it is and whatever the app does next."""

import base64
import collections
import enum
import gc
import hashlib
import logging
import random
import threading
import uuid
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from keelwatch import Monitor, limits
from keelwatch.errors import ConfigError
from keelwatch.producers.sdk import sender
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings
from tests.support.processes import until
from tests.support.receiver import Receiver
from tests.support.sdk import SECRET, warnings_in


def test_every_field_arrives(monitors, receiver):
    monitor = monitors(parent_id="planner")
    given = {"id": "e1", "conversation_id": "c1", "user_id": "u7", "model": "m", "metadata": {"plan": "pro"}}
    monitor.emit("你好", "Hi", time=datetime(2201, 1, 5, tzinfo=UTC), tool_calls=[{"name": "look"}], **given)
    assert monitor.flush()
    assert receiver.events == [
        {
            **given,
            "v": 1,
            "time": "2201-01-05T00:00:00+00:00",
            "agent_id": "bot",
            "parent_id": "planner",
            "request": "你好",
            "response": "Hi",
            "tool_calls": [{"name": "look"}],
        }
    ]


def test_events_arrive_without_a_flush(monitor, receiver):
    for n in range(3):
        monitor.emit(str(n), "r")
        receiver.wait_for(n + 1)
    assert receiver.requests_said == ["0", "1", "2"]


def test_threads_lose_nothing_and_each_keeps_its_order(monitor, sent):
    def work(name):
        for n in range(1_500):
            monitor.emit(str(n), "r", agent_id=name)

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    events = sent()
    for name in "abcd":
        assert [int(event["request"]) for event in events if event["agent_id"] == name] == list(range(1_500))


def test_what_the_app_changes_afterwards_does_not_change_the_event(monitor, sent):
    class Note(BaseModel):
        text: str

    messages = [{"role": "user", "content": [{"type": "text", "text": "before"}]}]
    metadata = {"deep": collections.defaultdict(list, seen=[1]), "note": Note(text="before")}
    with monitor._sender._batch_lock:
        monitor.emit(messages=messages, metadata=metadata)
        messages[0]["content"][0]["text"] = metadata["note"].text = "after"
        metadata["deep"]["seen"].append(2)
        metadata.clear()
    (event,) = sent()
    assert event["messages"] == [{"role": "user", "content": [{"type": "text", "text": "before"}]}]
    assert event["metadata"] == {"deep": {"seen": [1]}, "note": {"text": "before"}}


class Colour(enum.StrEnum):
    RED = "red"


class Unprintable:
    def __str__(self):
        raise RuntimeError(SECRET)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("lone \ud800", "lone \ufffd"),
        ("nul \0", "nul \0"),
        (float("nan"), "nan"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (b"\xff", "[1 bytes, sha256 " + hashlib.sha256(b"\xff").hexdigest() + "]"),
        (Colour.RED, "red"),
        ({(1, 2): {3}}, {"(1, 2)": [3]}),
        (Unprintable(), "[an unreadable Unprintable]"),
    ],
    ids=["surrogate", "nul", "nan", "uuid", "bytes", "enum", "keys", "unprintable"],
)
def test_one_odd_value_sinks_nothing(monitor, sent, value, stored):
    for metadata in (None, {"value": value}, None):
        monitor.emit("q", "r", metadata=metadata)
    assert [event.get("metadata") for event in sent()] == [None, {"value": stored}, None]


def test_the_apps_generator_is_not_consumed(monitor, sent):
    numbers = (n for n in range(3))
    monitor.emit("q", "r", metadata={"numbers": numbers})
    assert len(sent()) == 1
    assert list(numbers) == [0, 1, 2]


def test_a_response_that_is_no_text_is_kept_as_json(monitor, sent):
    monitor.emit("q", {"answer": 42})
    assert sent()[0]["response"] == '{"answer":42}'


def test_events_that_cannot_be_taken_are_counted_and_the_count_arrives(monitor, sent, receiver, caplog):
    monitor.emit("q", "r", metadata={"pages": [f"page {n} " * 30_000 for n in range(32)]})
    monitor.emit("q", "r", agent_id="x" * 300)
    assert sent() == []
    monitor.emit("good", "r")
    assert [(event["request"], event["dropped"]) for event in sent()] == [("good", 2)]
    assert monitor.dropped == 2
    assert [line.split(": ")[2][:14] for line in warnings_in(caplog)] == ["it is larger t", "agent_id"]


def test_an_event_with_no_agent_says_what_to_do(monitors, caplog):
    monitor = monitors(agent_id=None)
    monitor.emit("q", "r")
    assert monitor.flush()
    assert "Give the Monitor an agent_id" in caplog.text


def test_huge_media_travels_as_digest_and_size(monitor, sent):
    image = random.Random(0).randbytes(2_000_000)
    url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    monitor.emit(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])
    (part,) = sent()[0]["messages"][0]["content"]
    assert part["image_url"]["url"] == f"[2000000 bytes of image/png, sha256 {hashlib.sha256(image).hexdigest()}]"


def test_huge_text_is_cut_and_marked_with_a_digest_of_the_whole(monitor, sent):
    text = "word " * 600_000
    monitor.emit("q", text)
    response = sent()[0]["response"]
    assert len(response) <= limits.TEXT_CHARS
    assert response.endswith(f"[cut from 3000000 characters, sha256 {hashlib.sha256(text.encode()).hexdigest()}]")


def test_a_huge_history_loses_its_oldest_messages_and_not_the_event(monitor, sent):
    monitor.emit("q", "r", messages=[{"role": "user", "content": f"{n} " + "word " * 40_000} for n in range(35)])
    note, *kept = sent()[0]["messages"]
    assert note["content"] == "[20 earlier messages cut]"
    assert [int(message["content"].split()[0]) for message in kept] == list(range(20, 35))


def test_secrets_are_masked_before_they_leave_and_not_on_the_apps_thread(monitors, receiver):
    threads = set()

    class Noting(Masker):
        def mask(self, value):
            threads.add(threading.current_thread())
            return super().mask(value)

    monitor = monitors(masker=Noting(MaskingSettings(emails=True)))
    monitor.emit(f"use {SECRET}", "mail ann@example.com", metadata={"card": "4111 1111 1111 1111"})
    assert monitor.flush()
    (event,) = receiver.events
    assert (event["request"], event["response"]) == ("use [masked:api-key]", "mail [masked:email]")
    assert event["metadata"] == {"card": "[masked:card]"}
    assert threading.current_thread() not in threads


def test_a_secret_in_a_history_is_masked_each_time_that_it_is_resent(monitors, receiver):
    monitor, said = monitors(), [f"use {SECRET}", "Done.", "Thanks.", "Welcome."]
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, said, strict=True)]
    for count in (2, 4, 4):
        monitor.emit(messages=messages[:count])
    assert monitor.flush()
    masked = [messages[0] | {"content": "use [masked:api-key]"}, *messages[1:]]
    assert [event["messages"] for event in receiver.events] == [masked[:2], masked, masked]


def test_a_wrong_masking_setting_fails_at_the_start_rather_than_leak(monitors, monkeypatch):
    monkeypatch.setenv("KEELWATCH_MASKING__PATTERNS", '["("]')
    with pytest.raises(ConfigError, match="not a regular expression"):
        monitors()


@pytest.mark.parametrize("field", ["response", "messages", "metadata"])
def test_memory_is_bounded_whichever_field_is_large_and_the_loss_is_reported(
    monitor, sent, receiver, monkeypatch, field
):
    monkeypatch.setattr(sender, "MAX_WAITING_BYTES", 100_000)
    text = "word " * 2_000
    large = {"response": text, "messages": [{"role": "user", "content": text}], "metadata": {"a": [{"b": text}]}}
    with monitor._sender._batch_lock:
        for _ in range(50):
            monitor.emit("q", **{field: large[field]})
    assert (len(sent()), monitor.dropped, receiver.dropped) == (10, 40, 40)


def test_the_number_of_waiting_events_is_bounded(monitor, sent, receiver, monkeypatch):
    monkeypatch.setattr(sender, "MAX_WAITING", 5)
    with monitor._sender._batch_lock:
        for n in range(8):
            monitor.emit(str(n), "r")
    assert ([event["request"] for event in sent()], receiver.dropped) == (list("01234"), 3)


def test_a_finalizer_may_emit_in_the_middle_of_an_emit(monitor, sent):
    with monitor._sender._lock:
        monitor.emit("q", "r")
    assert len(sent()) == 1


def test_a_batch_that_is_too_large_for_a_proxy_is_split(monitor, sent, receiver):
    receiver.most_events = 3
    for n in range(20):
        monitor.emit(str(n), "r")
    assert [int(event["request"]) for event in sent()] == list(range(20))


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_failing_server_loses_nothing(monitor, sent, receiver, status):
    receiver.fail_with = status
    monitor.emit("q", "r")
    until(lambda: receiver.requests >= 2)
    receiver.fail_with = None
    assert (len(sent()), monitor.dropped) == (1, 0)


def test_a_dropped_connection_is_retried_without_a_word(monitor, sent, receiver, caplog):
    monitor.emit("first", "r")
    sent()
    receiver.hang_up = 1
    monitor.emit("second", "r")
    assert [event["request"] for event in sent()] == ["first", "second"]
    assert warnings_in(caplog) == []


def test_a_wrong_key_is_logged_once_for_events_and_status_together(monitors, caplog):
    caplog.set_level(logging.INFO)
    with Receiver(key="right") as receiver:
        monitor = monitors(receiver.url, api_key="the-wrong-key")
        monitor.check()
        monitor.emit("a private prompt", "r")
        until(lambda: receiver.requests > 6)
        (line,) = caplog.messages
    assert f"{receiver.url} refused the request: unknown key. Check KEELWATCH_API_KEY" in line
    assert "the-wrong-key" not in line
    assert "private" not in line


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("{}/elsewhere", "does not answer like a Keelwatch server (status 404)"),
        ("no-scheme", "must look like http://HOST:8750"),
        ("kafka://", "must look like"),
        ("kafka://me:hunter2@127.0.0.1:{port}", "credentials go in kafka_security"),
        ("{}", "no answer from Keelwatch"),
    ],
)
def test_a_wrong_url_is_logged_once(monitors, receiver, caplog, url, said):
    monitor = monitors(url.format(receiver.url, port=receiver.port))
    if url == "{}":
        receiver.stop()
    monitor.emit("q", "r")
    until(lambda: monitor._sender._failures > 3 or monitor.flush(0.01))
    (line,) = warnings_in(caplog)
    assert said in line
    assert "hunter2" not in line


def test_flush_and_close_return_while_the_server_hangs_and_the_event_is_kept(monitors, receiver):
    receiver.open.clear()
    monitor = monitors()
    monitor.emit("in flight", "r")
    until(lambda: receiver.requests)
    monitor.emit("waiting", "r")
    assert not monitor.flush(0.05)
    monitor.close(0.2)
    assert not monitor.flush()
    receiver.open.set()
    assert monitors().flush()
    assert receiver.requests_said == ["in flight", "waiting"]


def test_a_sender_that_died_starts_again(monitor, sent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sender.Sender, "_step", lambda _: 1 / 0)
        monitor.emit("first", "r")
        assert not monitor.flush(0.05)
        until(lambda: monitor._sender._thread is None)
    monitor.emit("second", "r")
    assert [event["request"] for event in sent()] == ["first", "second"]


def test_an_event_after_closing_is_counted(monitor, caplog):
    monitor.close()
    monitor.emit("q", "r")
    assert monitor.dropped == 1
    assert "their Monitor was closed" in caplog.text


def test_monitors_that_are_dropped_send_their_events_and_leave_no_thread(receiver):
    before = set(threading.enumerate())
    for n in range(5):
        monitor = Monitor(receiver.url, agent_id="bot")
        monitor.on_probe(lambda prompt, monitor=monitor: prompt)
        monitor.emit(str(n), "r")
    del monitor

    def left():
        gc.collect()
        return [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("keelwatch")]

    until(lambda: not left(), "the threads to end")
    assert sorted(receiver.requests_said) == list("01234")
