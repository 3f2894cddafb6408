"""Starting and stopping the processes that tests need. All listen on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

KEELWATCH = str(Path(sys.executable).with_name("keelwatch"))


def free_port():
    """It is left in TIME_WAIT, so that the system gives it to nobody else while its server starts."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, what="the condition", seconds=60):
    """Waits for something that must happen. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # A costly condition, such as a query, would take the cores from the work that it waits for.
        time.sleep(min(max(2 * (time.monotonic() - asked), 0.05), 0.3))


def clean_env(**extra):
    """Without the settings of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if not name.startswith("KEELWATCH_")} | extra


class Process:
    """Its output goes to a log file, which a failure shows."""

    def __init__(self, command, log, *, env=None, cwd=None):
        self.command, self.log, self._env, self._cwd = [str(part) for part in command], Path(log), env, cwd
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=self._env, cwd=self._cwd
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for(self, condition, what="it to start"):
        def ready():
            assert self.running, f"{self.command[:2]} ended with {self.popen.returncode}:\n{self.output[-4000:]}"
            return condition()

        until(ready, what)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.running:
            self.popen.send_signal(how)
        try:
            return self.popen.wait(40)
        finally:
            self.popen.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)
