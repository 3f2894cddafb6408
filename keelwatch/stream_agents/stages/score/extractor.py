"""Examines a backlog in a second process, while the score stage goes on with what has come back.

The stages' threads share one interpreter lock, so they cannot fill two cores. multiprocessing is of no use here: its
children import the main script again, which may be a user's app, and they outlive a parent that is killed.
"""

import contextlib
import logging
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from keelwatch import limits
from keelwatch.stream_agents.stages.score.features import ExtractorInput, Features, extract

logger = logging.getLogger(__name__)

WORTH_STARTING = 1_000
"""Events, at once or within about `_LATELY` seconds. Starting takes a second."""

_LATELY = 5.0
_CHUNK, _FEWEST = 50, 10
_IDLE_SECONDS = 15


class Extractor:
    """The process holds no state. Whatever it does not answer, for whatever reason, is examined here."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._is_warm = False
        self._owed = 0
        self._lately, self._at = 0.0, time.monotonic()

    def extract(self, exhibits: Sequence[ExtractorInput]) -> Iterator[Features]:
        chunks = deque(exhibits[n : n + _CHUNK] for n in range(0, len(exhibits), _CHUNK))
        before, self._at = self._at, time.monotonic()
        self._lately = self._lately * math.exp((before - self._at) / _LATELY) + len(exhibits)
        if self._owed or (self.process and self.process.poll() is not None):
            self.close()
        try:
            # A transformer uses every core by itself.
            if len(exhibits) >= _FEWEST and all(exhibit.encoder.backend == "static" for exhibit in exhibits):
                if not self.process and self._lately >= WORTH_STARTING:
                    self._start(exhibits[0])
                yield from self._share(chunks)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            if self.process:
                logger.warning("the score stage does this batch without its second process (%s)", type(error).__name__)
            self.close()
        for chunk in chunks:
            yield from extract(chunk)

    def close(self) -> None:
        process, self.process, self._is_warm, self._owed = self.process, None, False, 0
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()

    def _start(self, sample: ExtractorInput) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            pipesize=limits.MIB,
            # So that Ctrl-C reaches the parent alone, which may have a batch to finish.
            start_new_session=True,
        )
        _send_behind(self.process, [[sample]])

    def _share(self, chunks: deque[Sequence[ExtractorInput]]) -> Iterator[Features]:
        if not ((process := self.process) and (answers := process.stdout)):
            return
        while chunks and not self._is_warm:
            if _has_answered(answers.fileno()):
                self._is_warm = bool(pickle.load(answers))
            else:
                yield from _taken_off(chunks, extract(chunks[0]))
        if chunks:
            self._owed = len(chunks)
            _send_behind(process, chunks)
        while chunks:
            examined = pickle.load(answers)
            self._owed -= 1
            yield from _taken_off(chunks, examined)


def _taken_off(chunks: deque[Sequence[ExtractorInput]], examined: list[Features]) -> list[Features]:
    """Only once it is examined, so that a failure leaves it for the next attempt."""
    chunks.popleft()
    return examined


def _has_answered(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def _send_behind(process: subprocess.Popen[bytes], chunks: Sequence[Sequence[ExtractorInput]]) -> None:
    def send(data: bytes) -> None:
        # A process that has gone shows when its answer is read.
        with contextlib.suppress(OSError, ValueError):
            assert process.stdin
            process.stdin.write(data)
            process.stdin.flush()

    threading.Thread(target=send, args=(b"".join(map(pickle.dumps, chunks)),), daemon=True).start()


def _serve() -> None:
    """Until the parent closes the pipe or dies, or the alarm ends an idle process and frees its memory."""
    while True:
        signal.alarm(_IDLE_SECONDS)
        exhibits = pickle.load(sys.stdin.buffer)
        signal.alarm(0)
        sys.stdout.buffer.write(pickle.dumps(extract(exhibits)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
