"""Extracts a backlog's features in a second process, while the score stage goes on with what has come back.

The stages' threads share one interpreter lock, so they cannot fill two cores. The process is loky's, since those of
multiprocessing import the main script again, which may be a user's app, and outlive a parent that is killed.
"""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import loky

from keelwatch.stream_agents.stages.score.features import ExtractorInput, Features, extract

logger = logging.getLogger(__name__)

WORTH_STARTING = 1_000
"""Events, at once or within about `_RECENT_SECONDS`. Starting takes a second."""

_RECENT_SECONDS, _IDLE_SECONDS = 5.0, 15
_SMALLEST_CHUNK, _LARGEST_CHUNK = 50, 200
_FEWEST = 2 * _SMALLEST_CHUNK
"""With fewer, the stage would only wait for the process, and do nothing meanwhile."""
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Extractor:
    """Gives events' Features, in order. The process holds no state, and what it fails to answer is extracted here."""

    def __init__(self) -> None:
        self._pool: loky.ProcessPoolExecutor | None = None
        self._started = Future[list[Features]]()
        self._recent = self._at = self._used_at = 0.0

    def extract(self, inputs: Sequence[ExtractorInput]) -> Iterator[Features]:
        chunks = deque(_chunks(inputs))
        try:
            if pool := self._pool_for(inputs):
                while chunks and not self._started.done():
                    yield from extract(chunks[0])
                    chunks.popleft()
                for features in pool.map(extract, [*chunks]):
                    chunks.popleft()
                    yield from features
        except (OSError, RuntimeError, loky.CancelledError) as error:
            logger.warning("the score stage does this batch without its second process (%s)", type(error).__name__)
            self.close()
        for chunk in chunks:
            yield from extract(chunk)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(kill_workers=True)

    def _pool_for(self, inputs: Sequence[ExtractorInput]) -> loky.ProcessPoolExecutor | None:
        """None unless the process is worth using. It is ready once `_started` is done."""
        before, self._at = self._at, time.monotonic()
        self._recent = self._recent * math.exp((before - self._at) / _RECENT_SECONDS) + len(inputs)
        # A transformer uses every core by itself.
        if len(inputs) < _FEWEST or any(each.encoder.backend != "static" for each in inputs):
            return None
        if self._at - self._used_at > _IDLE_SECONDS:
            # It has ended by itself. No batch is to wait for the next one to start.
            self.close()
        if not self._pool and self._recent >= WORTH_STARTING:
            self._pool = loky.ProcessPoolExecutor(
                1, timeout=_IDLE_SECONDS, initializer=_set_up_process, initargs=(os.getpid(),), env=_ONE_THREAD
            )
            self._started = self._pool.submit(extract, inputs[:1])
            # loky keeps the pipe's writing end here too, and so would wait for ever for the rest of an answer
            # if the process were killed while it wrote one.
            self._pool._result_queue._writer.close()
        self._used_at = self._at
        return self._pool


def _set_up_process(parent: int) -> None:
    # In a session of its own, so that Ctrl-C reaches the parent alone, which may have a batch to finish.
    os.setsid()

    def end_with_parent() -> None:
        """If that is killed, an answer that fills the pipe would otherwise be waiting to be read for ever."""
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _chunks(inputs: Sequence[ExtractorInput]) -> Iterator[Sequence[ExtractorInput]]:
    """The stage waits for the first, so that is small. Large ones are cheaper for each event."""
    start = 0
    while start < len(inputs):
        end = start + min(max(start // 2, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        yield inputs[start:end]
        start = end
