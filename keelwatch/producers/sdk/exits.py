"""Runs the SDK's last work when a process ends, and its first when one is forked."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import threading
import time
import weakref
from collections.abc import Collection

AT_EXIT = 5.0


class ThreadOwner:
    """The owner of a background thread, which must hear when its process forks or ends."""

    def after_fork(self) -> None: ...

    def begin_closing(self) -> None: ...

    def wait_to_close(self, deadline: float) -> None: ...

    def stop(self, deadline: float) -> None: ...


owners: weakref.WeakSet[ThreadOwner] = weakref.WeakSet()

no_fork = threading.RLock()
"""A thread holds it while it makes a client. A child that is forked while OpenSSL loads its certificates inherits
OpenSSL's locks, and hangs on its first use of TLS, the app's own included."""

begun = False
"""The process is ending, and no thread will be waited for again."""


def close(closing: Collection[ThreadOwner], timeout: float) -> None:
    """All send at once, and the second half of the time is kept for writing what is left to the spool."""
    deadline = time.monotonic() + timeout
    for owner in closing:
        owner.begin_closing()
    for owner in closing:
        owner.wait_to_close(deadline - timeout / 2)
    for owner in closing:
        owner.stop(deadline)


@atexit.register
def _at_exit() -> None:
    global begun
    try:
        close(list(owners), AT_EXIT)
    finally:
        begun = True


def _after_fork() -> None:
    global begun
    begun = False
    no_fork.release()
    for owner in list(owners):
        owner.after_fork()


def _close_with_this_worker(_: object = None) -> None:
    """multiprocessing ends its children with os._exit, which skips atexit, but it runs its own finalizers."""
    multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_after_fork)
multiprocessing.util.register_after_fork(_at_exit, _close_with_this_worker)
if multiprocessing.parent_process():
    _close_with_this_worker()
