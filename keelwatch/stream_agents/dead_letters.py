"""Dead letters: the sealed notes of records that a stage, or one of its analyses, failed on.

A dead letter names its record and holds none of its text, which stays in the ledger. Nor does it hold the error's
message, which may quote that text.
"""

import contextlib
import logging
import traceback
from pathlib import Path

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.records.base import DEFAULT_TENANT, FLEET, Agent, Interaction, Record, derive_id
from keelwatch.records.findings import Rejection
from keelwatch.records.wire import decode_header, header_of
from keelwatch.stream_agents.ports.log import Log, Message, place_of
from keelwatch.stream_agents.topology import PUBLIC

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]


def cause_of(error: BaseException) -> str:
    """What went wrong and where, in words that are safe to log and to seal."""
    if isinstance(error, KeelwatchError):
        return str(error)
    frames = ((Path(frame.f_code.co_filename), line) for frame, line in traceback.walk_tb(error.__traceback__))
    ours = [f" at {file.relative_to(_PACKAGE)}:{line}" for file, line in frames if file.is_relative_to(_PACKAGE)]
    return type(error).__name__ + "".join(ours[-1:])


def dead_letter_id(record: Record, work: str) -> str:
    return derive_id("dead letter", work, record.agent_id, record.kind, record.id)


def dead_letter(record: Record, work: str, cause: str) -> Rejection:
    """`work` is what failed, such as "the score stage" or "the check of claims"."""
    is_event = isinstance(record, Interaction)
    place = f"agent {record.agent_id}, " * bool(record.agent_id) + f"{'event' if is_event else record.kind} {record.id}"
    logger.error("%s failed on %r, which is dead-lettered: %s", work, place, cause)
    # Under no agent: the fault is Keelwatch's, and a thousand agents that meet it make one incident.
    return Rejection.caused_by(
        record,
        id=dead_letter_id(record, work),
        agent_id="",
        environment=None,
        time=record.received,
        event_id=record.id if is_event else None,
        source=Rejection.STAGE,
        place=place,
        reason=f"{work} failed: {cause}",
    )


def dead_letters_for(message: Message, work: str, cause: str) -> list[Rejection]:
    """One, or none for a message that is a dead letter itself: those could follow each other for ever."""
    topic, _, tenant = message.topic.partition(".")
    try:
        # What an app wrote to a public topic may pose as a record of any tenant.
        record = None if topic == PUBLIC else decode_header(header_of(message.value))
    except Exception:
        record = None
    if record is None:
        times = {"time": message.time, "received": message.time}
        record = Record(kind="message", tenant=tenant or DEFAULT_TENANT, agent_id="", id=place_of(message), **times)
    letter = dead_letter(record, work, cause)
    return [] if isinstance(record, Rejection) and record.is_dead_letter else [letter]


class TickFaults:
    """Reports faults in work that is done by the clock. That is soon tried again, so each cause is reported once."""

    def __init__(self, log: Log, work: str) -> None:
        self._log, self._work = log, work
        self._reported: set[tuple[str, str]] = set()

    def report(self, error: Exception, agent: Agent = FLEET) -> None:
        if (agent.tenant, cause := cause_of(error)) not in self._reported:
            with contextlib.suppress(UnavailableError):
                self._log.append([dead_letter(Record.now(agent, kind="tick"), self._work, cause)])
                self._reported.add((agent.tenant, cause))
