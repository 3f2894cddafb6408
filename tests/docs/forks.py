"""A `keelwatch` command that starts at once, since importing is most of the time that the real one takes.

Run as `python -m tests.docs.forks FOLDER`, this imports Keelwatch and writes FOLDER/keelwatch. That script hands over
its arguments, environment, folder and standard streams, and the real entry point runs with them in a fork.
"""

import contextlib
import gc
import importlib
import marshal
import os
import socket
import sys
import traceback
from pathlib import Path

SCRIPT = """#!/bin/sh
exec '{python}' -IS -c '
import marshal, os, socket, sys
door = socket.socket(socket.AF_UNIX)
door.connect("{door}")
socket.send_fds(door, [b"."], [0, 1, 2])
door.sendall(marshal.dumps((sys.argv[1:], dict(os.environ), os.getcwd())))
door.shutdown(socket.SHUT_WR)
sys.exit(int(door.recv(8)))
' "$@"
"""


def _run_for(caller):
    for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    arguments, env, folder = marshal.loads(caller.makefile("rb").read())
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(n, mode, closefd=False) for n, mode in enumerate("rww"))
    sys.argv = [str(Path(sys.executable).with_name("keelwatch")), *arguments]
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    status = 0
    try:
        importlib.import_module("keelwatch.__main__").main()
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        traceback.print_exc()
        status = 70
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _answer(caller):
    """It waits for a second fork, because some commands end their process without returning."""
    if not os.fork():
        _run_for(caller)
    caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.wait()[1]))


def main(folder):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from keelwatch.cli import COMMANDS

    for module in ("server.hosting", *(f"cli.{name}" for name, _ in COMMANDS.values())):
        importlib.import_module(f"keelwatch.{module}")
    gc.freeze()
    door = socket.create_server(str(folder / "door"), family=socket.AF_UNIX)
    (draft := folder / "draft").write_text(SCRIPT.format(python=sys.executable, door=folder / "door"))
    draft.chmod(0o700)
    draft.rename(folder / "keelwatch")
    while True:
        with door.accept()[0] as caller:
            if not os.fork():
                try:
                    _answer(caller)
                finally:
                    os._exit(0)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                continue


if __name__ == "__main__":
    main(Path(sys.argv[1]))
