"""Starts `keelwatch` at once, since importing is most of the processor time that a test's command takes.

`python -m tests.support.forks FOLDER` imports Keelwatch and listens in FOLDER. A caller hands over its arguments,
environment, folder and standard streams, and the real entry point runs with them in a fork. The caller is a `Fork`,
or the script FOLDER/keelwatch.
"""

import contextlib
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """#!/bin/sh
exec '{python}' -IS -c '
import marshal, os, socket, sys
door = socket.socket(socket.AF_UNIX)
door.connect("{door}")
socket.send_fds(door, [b"."], [0, 1, 2])
door.sendall(marshal.dumps((sys.argv[1:], dict(os.environ), os.getcwd())))
door.shutdown(socket.SHUT_WR)
sys.exit(int(door.makefile().readlines()[1]))
' "$@"
"""
_MAY_DIFFER = ("KEELWATCH_", "OPENAI_", "ANTHROPIC_", "PYTEST_", "KMP_")
"""Variables that are read when they are used, or never. Importing threadpoolctl sets the last."""
_LIBRARIES = ("aiokafka", "chdb", "clickhouse_connect", "openai", "pandas", "pyarrow", "redis", "tokenizers")


class ForkServer:
    """The process that has imported Keelwatch. It starts when it is first needed."""

    def __init__(self):
        # The path of a socket has to be short.
        self._folder, self._popen, self._env = tempfile.TemporaryDirectory(), None, dict(os.environ)

    @property
    def folder(self):
        if not self._popen:
            command, root = [sys.executable, "-m", __name__, self._folder.name], Path(__file__).parents[2]
            self._popen = subprocess.Popen(command, stdout=subprocess.PIPE, env=self._env, cwd=root)
            with self._popen.stdout as output:
                assert output.readline() == b"ready\n"
        return Path(self._folder.name)

    def suits(self, env):
        """Python or a library may read any other variable as it loads."""
        return all(name.startswith(_MAY_DIFFER) for name, _ in env.items() ^ self._env.items())

    def close(self):
        if self._popen:
            self._popen.kill()
            self._popen.wait()
        self._folder.cleanup()


class Fork:
    """A running command, with those parts of Popen that the tests use."""

    def __init__(self, server, arguments, *, stdout, stderr, env, cwd):
        self.args, self.returncode = arguments, None
        with socket.socket(socket.AF_UNIX) as door, Path(os.devnull).open("rb") as stdin:
            door.connect(str(server.folder / "door"))
            socket.send_fds(door, [b"."], [stream.fileno() for stream in (stdin, stdout, stderr)])
            door.sendall(marshal.dumps((arguments, dict(env), str(cwd or Path.cwd()))))
            door.shutdown(socket.SHUT_WR)
            self._answers = door.makefile("rb", buffering=0)
        self.pid = int(self._answers.readline())

    def poll(self, timeout=0):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._answers, select.POLLIN)
            if waiting.poll(1000 * timeout):
                with self._answers:
                    self.returncode = int(self._answers.readline())
        return self.returncode

    def wait(self, timeout):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _listen(folder):
    """Returns only in a fork that is to run a command."""
    with socket.create_server(str(folder / "door"), family=socket.AF_UNIX) as door:
        print("ready", flush=True)
        while True:
            caller = door.accept()[0]
            if not os.fork():
                break
            caller.close()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    continue
    with caller:
        for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
            os.dup2(stream, number)
            os.close(stream)
        request = marshal.loads(caller.makefile("rb").read())
        if not (pid := os.fork()):
            return request
        # This fork stays behind, to tell the command's id and how it ended.
        with contextlib.suppress(OSError):
            caller.sendall(b"%d\n" % pid)
            caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.wait()[1]))
    os._exit(0)


def main(folder):
    from keelwatch.cli import COMMANDS

    ours = ("server.hosting", *(f"cli.{name}" for name, _ in COMMANDS.values()))
    for module in (*_LIBRARIES, *(f"keelwatch.{name}" for name in ours)):
        importlib.import_module(module)
    gc.freeze()
    (script := folder / "keelwatch").write_text(SCRIPT.format(python=sys.executable, door=folder / "door"))
    script.chmod(0o700)

    arguments, env, cwd = _listen(folder)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = [str(Path(sys.executable).with_name("keelwatch")), *arguments]
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    importlib.import_module("keelwatch.__main__").main()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
