"""What a stage is, the one order in which its effects become durable, and what happens when it fails."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from keelwatch.backoff import Backoff
from keelwatch.errors import BadInputError, ConfigError, KeelwatchError, UnavailableError
from keelwatch.precedence import give_way
from keelwatch.records.base import Record
from keelwatch.records.wire import decode, opening_of
from keelwatch.stream_agents.dead_letters import TickFaults, cause_of, dead_letters_for
from keelwatch.stream_agents.ports.log import Log, Message

logger = logging.getLogger(__name__)

RETRY = Backoff(0.25, 10.0)

# A lost connection, or a lack of memory or of file handles, may pass by itself. It is given these seconds to.
_PAUSES_FOR_THE_MACHINE = [Backoff(0.5, 8.0).after(failures) for failures in range(1, 6)]


@dataclass(frozen=True)
class BatchResult:
    """What a stage made of a batch: the records to append, and how to save its state once they are durable."""

    records: Sequence[Record] = ()
    save: Callable[[], bool] = lambda: True
    """Stores the stage's state. False if another worker came first; the batch is then done again."""
    wait: float = 0.0
    """Above zero, the batch is not finished: it is offered again after this many seconds."""


class Stage:
    """One step of the pipeline. It turns batches of messages into records and a change of state.

    A batch is processed, its records are appended, its state is saved, and then it is acknowledged. After a failure
    at any step it is processed again, here or by another worker. So every stage keeps this contract:

    - Its constructor takes the few ports that it needs. `pipeline.py` wires them.
    - `process` appends nothing, writes no live state, and changes no memory that would alter a retry. Whatever cannot
      be done twice goes into the result's `save`. What is idempotent, such as a write to the ledger, may come sooner.
    - The same batch and state give the same records, byte for byte. Ids, times and salts follow from the message or
      from the record that caused them, and not from the clock or from chance. Only an erasure draws lots.
    - The answer of a language model is paid for and never the same twice, so it is kept for the retry. Whether
      the call failed is told to its circuit breaker at once.

    `tests/stream_agents/test_contract.py` holds every stage to it.
    """

    name: ClassVar[str]
    batch_size: ClassVar[int] = 2_000
    tick_every: ClassVar[float | None] = None

    @property
    def title(self) -> str:
        return f"the {self.name} stage"

    def process(self, batch: Sequence[Message]) -> BatchResult:
        """Any part of a batch may have been seen before, here or by another worker."""
        raise NotImplementedError

    def check(self) -> None:
        """Raises if the stage cannot work whatever it is given. Then a failure is not held against a record."""
        self.process(())

    def dead_letter(self, message: Message, cause: str) -> BatchResult:
        """Takes the place of `process` for a message that it fails on."""
        return BatchResult(dead_letters_for(message, self.title, cause))

    def tick(self) -> None:
        """Work that falls due by the clock. Every worker that runs the stage calls it."""

    def close(self) -> None:
        pass


def run_batch(stage: Stage, batch: Sequence[Message], log: Log, interrupted: Callable[[float], bool]) -> bool:
    """Whether the batch may be acknowledged. `interrupted` waits, and says whether to give the batch up.

    A batch that fails is done in ever smaller parts, in order, until the message at fault stands alone.
    """
    done, size = 0, len(batch)
    while part := batch[done : done + size]:
        work = partial(stage.process, part)
        try:
            finished = _commit(stage, work, log, interrupted)
            size *= 2
        except ConfigError:
            raise
        except Exception:
            size = max(len(part) // 2, 1)
            if len(part) > 1:
                continue
            finished = _retry_alone(stage, part[0], log, interrupted)
        done += len(part)
        if not finished or (done < len(batch) and interrupted(0)):
            return False
    return True


def _commit(stage: Stage, work: Callable[[], BatchResult], log: Log, interrupted: Callable[[float], bool]) -> bool:
    """Does the work and makes it durable, waiting out any outage. False if it was given up.

    Records go out before state is saved, and state is saved before the acknowledgement. A crash
    anywhere repeats work, under the same ids, and loses none.
    """
    failures = 0
    while True:
        try:
            outcome = work()
            log.append(outcome.records)
            if outcome.save() and not outcome.wait:
                return True
            wait = outcome.wait
        except UnavailableError as error:
            wait = RETRY.after(failures := failures + 1)
            logger.warning("%s waits %.2g s: %s", stage.name, wait, cause_of(error))
        if interrupted(wait):
            return False


def _retry_alone(stage: Stage, message: Message, log: Log, interrupted: Callable[[float], bool]) -> bool:
    """A message that failed is dead-lettered only if it fails again, at once after the stage was found to work."""

    def checked() -> BatchResult:
        _check(stage)
        return stage.process([message])

    pauses = iter(_PAUSES_FOR_THE_MACHINE)
    while True:
        try:
            return _commit(stage, checked, log, interrupted)
        except ConfigError:
            raise
        except Exception as error:
            cause, pause = cause_of(error), next(pauses, 0) if isinstance(error, OSError | MemoryError) else 0
        if not pause:
            return _commit(stage, partial(stage.dead_letter, message, cause), log, interrupted)
        if interrupted(pause):
            return False


def _check(stage: Stage) -> None:
    try:
        stage.check()
    except (UnavailableError, ConfigError):
        raise
    except Exception as error:
        raise UnavailableError(f"it fails whatever it is given ({cause_of(error)})") from None


def run_ticks(stage: Stage, log: Log, interrupted: Callable[[float], bool]) -> None:
    """A tick that fails is reported once for each cause, and is tried again like one that met an outage."""
    if stage.tick_every is None:
        return
    backoff = Backoff(stage.tick_every, RETRY.longest / 2)
    wait, failures, faults = stage.tick_every, 0, TickFaults(log, stage.title)
    while not interrupted(wait):
        try:
            stage.tick()
            wait, failures = stage.tick_every, 0
        except ConfigError:
            raise
        except Exception as error:
            wait = backoff.after((failures := failures + 1) + 1)
            logger.warning("%s waits %.2g s: %s", stage.name, wait, cause_of(error))
            if not isinstance(error, UnavailableError):
                faults.report(error)


def failure_of(what: str, error: BaseException) -> str:
    """For the user. An error that is not one of ours is a fault in Keelwatch, so its traceback is logged."""
    if not isinstance(error, KeelwatchError):
        # Without the error's message, which may quote a prompt.
        logger.error("%s failed. Traceback:\n%s", what, "".join(traceback.format_tb(error.__traceback__)))
    return f"{what} stopped: {cause_of(error)}"


def readable(batch: Sequence[Message], kinds: Sequence[type[Record]] = ()) -> Iterator[tuple[Message, Record]]:
    """Of these kinds only, if any are given. What cannot be decoded is skipped: the seal stage sets that aside."""
    wanted = tuple(map(opening_of, kinds)) or b""
    for message in batch:
        give_way()
        if not message.value.startswith(wanted):
            continue
        try:
            yield message, decode(message.value)
        except BadInputError as error:
            logger.warning("skipped %s at offset %d: %s", message.chain, message.offset, error)
