"""Starting and stopping the processes that tests need. All listen on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.forks import Fork

KEELWATCH = str(Path(sys.executable).with_name("keelwatch"))
fork_server = None
"""Set while pytest runs, but for tests that are marked `no_forks`. Benchmarks start new interpreters."""


def free_port():
    """It is left in TIME_WAIT, so that the system gives it to nobody else while its server starts."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        port = listener.getsockname()[1]
        # Closing is not enough while a starting child or a polling thread holds it. macOS refuses this call.
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        return port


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


def _started(command, *, stdout, stderr, env, cwd):
    command, env = [str(part) for part in command], dict(os.environ if env is None else env)
    if command[0] == KEELWATCH and fork_server and fork_server.suits(env):
        return Fork(fork_server, command[1:], stdout=stdout, stderr=stderr, env=env, cwd=cwd)
    return subprocess.Popen(command, stdout=stdout, stderr=stderr, stdin=subprocess.DEVNULL, env=env, cwd=cwd)


def run_keelwatch(*arguments, env, cwd=None):
    """Runs the command to its end, and gives its status and output."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        popen = _started([KEELWATCH, *arguments], stdout=stdout, stderr=stderr, env=env, cwd=cwd)
        try:
            status = popen.wait(240)
        finally:
            popen.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


class Process:
    """Its output goes to a log file, which a failure shows."""

    def __init__(self, command, log, *, env=None, cwd=None):
        self.command, self.log, self._env, self._cwd = [str(part) for part in command], Path(log), env, cwd
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = _started(self.command, stdout=log, stderr=log, env=self._env, cwd=self._cwd)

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
