"""In an outage events wait on disk: in order, within a bound, for their own destination only."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keelwatch.producers.sdk import sender, transports
from keelwatch.producers.sdk.folder import Folder
from tests.support.processes import until
from tests.support.receiver import Receiver
from tests.support.sdk import SECRET, warnings_in


@pytest.fixture
def root():
    return Path(os.environ["KEELWATCH_SPOOL_DIR"])


def segments(root):
    return sorted(path for path in root.glob("*/*") if path.suffix in (".open", ".sealed"))


def leave(monitor, *requests):
    for request in requests:
        monitor.emit(str(request), "r")
    monitor.close()


def test_an_outage_loses_nothing_and_keeps_the_order(monitor, receiver, sent, root):
    receiver.stop()
    for n in range(3_000):
        monitor.emit(str(n), "word " * 50)
    until(lambda: len(segments(root)) > 2, "events to spill")
    assert not monitor.flush(0.05)
    receiver.start()
    for n in range(3_000, 3_500):
        monitor.emit(str(n), "r")
    assert [int(event["request"]) for event in sent()] == list(range(3_500))
    assert segments(root) == []


def test_events_spill_while_a_request_hangs(monitor, receiver, sent, root, monkeypatch):
    monkeypatch.setattr(sender, "STALLED", 0)
    monkeypatch.setattr(transports, "TIMEOUT", 600)
    receiver.open.clear()
    monitor.emit("0", "r")
    until(lambda: receiver.requests)
    for n in range(1, 50):
        monitor.emit(str(n), "r")
    until(lambda: sum(path.read_bytes().count(b"\n") for path in segments(root)) == 50, "events to spill")
    receiver.open.set()
    assert [int(event["request"]) for event in sent()] == list(range(50))


def test_the_next_monitor_sends_what_was_left_before_its_own(monitors, receiver):
    receiver.stop()
    leave(monitors(), 1, 2)
    leave(monitors(), 3)
    receiver.start()
    leave(monitors(), 4)
    assert receiver.requests_said == list("1234")


def test_a_monitor_that_emits_nothing_still_sends_what_was_left(monitors, receiver):
    receiver.stop()
    leave(monitors(), 1)
    receiver.start()
    monitors()
    assert receiver.wait_for(1)[0]["request"] == "1"


def test_the_spool_is_private_and_holds_neither_key_nor_secret(monitors, receiver, root):
    receiver.stop()
    umask = os.umask(0)
    try:
        leave(monitors(api_key="the-api-key", spool_dir=root / "new"), f"use {SECRET}")
    finally:
        os.umask(umask)
    paths = list(root.rglob("*"))
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {(True, 0o700), (False, 0o600)}
    written = "".join(f"{path} {path.read_text()}" for path in paths if path.is_file())
    assert "use [masked:api-key]" in written
    assert SECRET not in written
    assert "the-api-key" not in written


def test_nothing_touches_the_disk_while_the_server_is_up(monitor, sent, root):
    monitor.emit("q", "r")
    sent()
    monitor.close()
    assert list(root.iterdir()) == []


def test_events_never_go_to_another_server_or_tenant(monitors, receiver):
    receiver.stop()
    leave(monitors(api_key="one"), "of tenant one")
    receiver.start()
    with Receiver() as other:
        leave(monitors(other.url, api_key="one"), "of the other server")
    leave(monitors(api_key="two"), "of tenant two")
    assert (other.requests_said, receiver.requests_said) == (["of the other server"], ["of tenant two"])
    assert monitors(api_key="one").flush()
    assert receiver.requests_said == ["of tenant two", "of tenant one"]


def test_a_full_spool_keeps_the_oldest_and_the_next_process_reports_the_rest(monitors, receiver, root):
    receiver.stop()
    first, second = monitors(spool_bytes=5_000), monitors(spool_bytes=5_000)
    leave(first, *range(100, 200))
    leave(second, *range(200, 300))
    assert 4_800 < sum(path.stat().st_size for path in segments(root)) <= 5_000
    receiver.start()
    assert monitors().flush()
    kept = len(receiver.events)
    assert [int(request) for request in receiver.requests_said] == list(range(100, 100 + kept))
    assert receiver.dropped == first.dropped + second.dropped == 200 - kept


def test_a_count_with_no_event_to_carry_it_survives_too(monitors, receiver):
    leave(monitors(agent_id=None), 1, 2)
    leave(monitors(), 3)
    leave(monitors(), 4)
    assert [event.get("dropped") for event in receiver.events] == [2, None]


def test_a_line_that_a_crash_tore_costs_only_itself(monitors, receiver, root):
    receiver.stop()
    leave(monitors(), 1)
    with segments(root)[-1].open("ab") as file:
        file.write(b'\n{"v":1,"agent_id":"bo')
    leave(monitors(), 2)
    receiver.start()
    monitor = monitors()
    assert monitor.flush()
    leave(monitor, 3)
    assert (receiver.requests_said, receiver.dropped) == (list("123"), 1)


def test_without_a_usable_spool_events_wait_in_memory(monitors, receiver, root, caplog):
    (root / "file").touch()
    receiver.fail_with = 503
    monitor = monitors(spool_dir=root / "file")
    monitor.emit("q", "r")
    until(lambda: receiver.requests > 2)
    receiver.fail_with = None
    assert monitor.flush()
    assert receiver.requests_said == ["q"]
    assert sum("Set KEELWATCH_SPOOL_DIR" in line for line in warnings_in(caplog)) == 1


def test_what_can_be_neither_sent_nor_spooled_is_counted(monitors, receiver, root):
    (root / "file").touch()
    receiver.stop()
    monitor = monitors(spool_dir=root / "file")
    leave(monitor, 1, 2, 3)
    assert monitor.dropped == 3


def test_a_link_in_the_folders_place_is_not_followed(monitors, receiver, root, tmp_path):
    receiver.stop()
    Folder(None, receiver.url, "").path.symlink_to(tmp_path)
    monitor = monitors()
    leave(monitor, 1)
    assert (monitor.dropped, list(tmp_path.glob("*.lock"))) == (1, [])


def test_the_default_folder_is_in_the_users_state_folder(monkeypatch, tmp_path):
    for name in ("KEELWATCH_SPOOL_DIR", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Folder(None, "url").path.parent == tmp_path / ".local/state/keelwatch/spool"


WRITER = """
import sys, time
from keelwatch import Monitor
monitor = Monitor(sys.argv[1], agent_id=sys.argv[2])
for n in range(1_000):
    monitor.emit(str(n), "word " * 60)
    if n % 100 == 0:
        monitor.flush(0.02)
    if n == 500:
        print(flush=True)
        input()
sys.exit(not monitor.flush(60))
"""


def test_several_processes_share_a_spool_and_each_event_arrives_once_in_order(receiver):
    receiver.fail_with = 503
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, receiver.url, name], **pipes) for name in "abc"]
    try:
        for writer in writers:
            writer.stdout.readline()
        receiver.fail_with = None
        for writer in writers:
            writer.stdin.write(b"\n")
            writer.stdin.close()
        assert [writer.wait(80) for writer in writers] == [0, 0, 0]
    finally:
        for writer in writers:
            writer.kill()
            writer.stdout.close()
    for name in "abc":
        assert [int(event["request"]) for event in receiver.events if event["agent_id"] == name] == list(range(1_000))
