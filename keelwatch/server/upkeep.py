"""What a server does in the background: the watchdog, notifications, verifying, retention and checkpoints.

It also stores the OTLP calls that have waited long enough for their names.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from keelwatch.errors import KeelwatchError
from keelwatch.operations import watchdog
from keelwatch.operations.audit import verify
from keelwatch.operations.checkpoint_sender import CheckpointSender
from keelwatch.operations.erasure import keep_erased
from keelwatch.operations.notifications.dispatcher import LOOK_EVERY, open_dispatchers
from keelwatch.operations.rotations import RotationSealer
from keelwatch.server.late_names import LateNames
from keelwatch.stream_agents.pipeline import Pipeline

logger = logging.getLogger(__name__)

REST = 200
"""After verifying the whole ledger, only new entries are verified for this many times as long."""

_ERASE_EVERY, _SEND_EVERY, _SELDOM, _PAUSE = 300.0, 2.0, 60.0, 0.05
_SWEEP_AFTER, _SWEEP_EVERY = 15.0, 1.0


@contextlib.contextmanager
def upkeep(pipeline: Pipeline, late_names: LateNames) -> Iterator[None]:
    stopping, settings = threading.Event(), pipeline.store.settings
    tasks: list[tuple[Callable[[], None], float, float]] = [(lambda: keep_erased(pipeline), 5, _ERASE_EVERY)]
    tasks.append((watchdog.Watchdog(pipeline.store), watchdog.EVERY, watchdog.EVERY))
    # Not at once: exporters that found the server down are about to send the spans that are waited for.
    tasks.append((late_names.sweep, _SWEEP_AFTER, _SWEEP_EVERY))
    if settings.verify_every:
        tasks.append((_Verifier(pipeline, stopping), min(settings.verify_every, 10), settings.verify_every))
    send_every = max(_SEND_EVERY, settings.checkpoint_bucket.every if settings.checkpoint_bucket else 0)
    tasks.append((CheckpointSender(pipeline.store), 0, send_every if settings.checkpoint_webhook else _SELDOM))
    if settings.keys_read_only:
        tasks.append((RotationSealer(pipeline.store), 0, _SEND_EVERY))
    with open_dispatchers(pipeline.store, stopping) as one_for_each_receiver:
        tasks += [(dispatcher, 0, LOOK_EVERY) for dispatcher in one_for_each_receiver]
        threads = [threading.Thread(target=_repeat, args=(*task, stopping), daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            deadline = time.monotonic() + 10
            for thread in threads:
                thread.join(deadline - time.monotonic())


def _repeat(task: Callable[[], None], wait: float, every: float, stopping: threading.Event) -> None:
    last_error = None
    while not stopping.wait(wait):
        wait = every
        try:
            task()
            last_error = None
        except KeelwatchError as error:
            if str(error) != last_error:
                logger.warning("%s", last_error := str(error))
        except Exception:
            logger.exception("a background task failed, and will be tried again")


class _Verifier:
    def __init__(self, pipeline: Pipeline, stopping: threading.Event) -> None:
        self._store, self._stopping = pipeline.store, stopping
        self._whole_at, self._broken = 0.0, False

    def __call__(self) -> None:
        began = time.monotonic()
        whole = began >= self._whole_at
        if self._broken and not whole:
            return
        for audit in verify(self._store, resume=not whole):
            # A little at a time, so that the stages are not held up.
            if self._stopping.wait(0 if audit.done else _PAUSE):
                return
            self._broken = bool(audit.problems)
        if whole:
            self._whole_at = time.monotonic() + REST * (time.monotonic() - began)
        if self._broken:
            logger.error("the ledger does not verify: %s", audit.problems[0])
            self._store.alarm.sound(audit.problems[0])
        elif whole and not self._store.checkpoints.sign():
            self._store.alarm.clear()
