"""What a stage is, and the one order in which its effects become durable."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from keelwatch.errors import BadInputError, KeelwatchError, UnavailableError
from keelwatch.records.base import Record
from keelwatch.records.wire import decode, opening_of
from keelwatch.stream_agents.log import Log, Message

logger = logging.getLogger(__name__)

FIRST_RETRY, LONGEST_RETRY = 0.25, 10.0


@dataclass(frozen=True)
class Outcome:
    records: Sequence[Record] = ()
    save: Callable[[], bool] = lambda: True
    """Stores the stage's state. False if another worker came first; the batch is then done again."""
    wait: float = 0.0
    """Above zero, the batch is not finished: it is offered again after this many seconds."""


class Stage:
    name: ClassVar[str]
    batch_size: ClassVar[int] = 2_000
    tick_every: ClassVar[float | None] = None

    def process(self, batch: Sequence[Message]) -> Outcome:
        """Any part of a batch may have been seen before, here or by another worker."""
        raise NotImplementedError

    def tick(self) -> None:
        """Work that falls due by the clock. Every worker that runs the stage calls it."""

    def close(self) -> None:
        pass


def run_batch(stage: Stage, batch: Sequence[Message], log: Log, interrupted: Callable[[float], bool]) -> bool:
    """Whether the batch may be acknowledged. `interrupted` waits, and says whether to give the batch up.

    Records go out before state is saved, and state is saved before the acknowledgement. A crash
    anywhere repeats work, under the same ids, and loses none.
    """
    retry = FIRST_RETRY
    while True:
        try:
            outcome = stage.process(batch)
            log.append(outcome.records)
            if outcome.save() and not outcome.wait:
                return True
            wait = outcome.wait
        except UnavailableError as error:
            logger.warning("%s waits %.2g s: %s", stage.name, retry, error)
            wait, retry = retry, min(2 * retry, LONGEST_RETRY)
        if interrupted(wait):
            return False


def run_ticks(stage: Stage, interrupted: Callable[[float], bool]) -> None:
    if stage.tick_every is None:
        return
    wait = stage.tick_every
    while not interrupted(wait):
        try:
            stage.tick()
            wait = stage.tick_every
        except UnavailableError as error:
            wait = min(2 * wait, LONGEST_RETRY / 2)
            logger.warning("%s waits %.2g s: %s", stage.name, wait, error)


def failure_of(what: str, error: BaseException) -> str:
    """For the user. An error that is not one of ours is a fault in Keelwatch, so its traceback is logged."""
    if isinstance(error, KeelwatchError):
        return f"{what} stopped: {error}"
    logger.error("%s failed", what, exc_info=error)
    return f"{what} stopped: {type(error).__name__}"


def readable(batch: Sequence[Message], kinds: Sequence[type[Record]] = ()) -> Iterator[tuple[Message, Record]]:
    """Of these kinds only, if any are given. What cannot be decoded is skipped: the seal stage sets that aside."""
    wanted = tuple(map(opening_of, kinds)) or b""
    for message in batch:
        if not message.value.startswith(wanted):
            continue
        try:
            yield message, decode(message.value)
        except BadInputError as error:
            logger.warning("skipped %s at offset %d: %s", message.chain, message.offset, error)
