"""Fixtures and helpers that the SDK's tests share."""

import os
import subprocess
import sys
import textwrap

import pytest

from keelwatch import Monitor
from tests.support.providers import Provider
from tests.support.receiver import Receiver

# Put together here, so that no scanner takes the file for a leak.
SECRET = "sk-" + "proj-" + "a1B2c3D4e5F6g7H8" * 2


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def monitors(receiver):
    """Makes Monitors of the agent "bot" that report to the receiver, and closes them afterwards."""
    made = []

    def make(url=receiver.url, **options):
        made.append(Monitor(url, **{"agent_id": "bot"} | options))
        return made[-1]

    yield make
    for monitor in made:
        monitor.close(0.5)


@pytest.fixture
def monitor(monitors):
    return monitors()


@pytest.fixture
def sent(monitor, receiver):
    """Gives the events that have arrived, after a flush."""

    def events():
        assert monitor.flush(30)
        return receiver.events

    return events


@pytest.fixture
def app(tmp_path, receiver):
    """Runs a script in a process of its own, which finds the receiver in KEELWATCH_URL."""

    def run(source, *arguments, status=0, **env):
        script = tmp_path / "app.py"
        script.write_text(textwrap.dedent(source))
        env = os.environ | {"KEELWATCH_URL": receiver.url} | env
        done = subprocess.run([sys.executable, script, *arguments], env=env, capture_output=True, text=True, timeout=90)
        assert done.returncode == status, done.stderr
        return done

    return run


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
