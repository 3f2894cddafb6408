"""Notices messages that left Kafka before a stage read them, and puts that on record."""

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.findings import Alert
from keelwatch.records.upkeep import Gap
from keelwatch.stream_agents.ports.state import Collection, State, Stored
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
from keelwatch.stream_agents.topology import STAGES


class Epoch(Stored):
    """The id that a topic had when a stage last read it."""

    id: str


class Gaps:
    """Reports what one stage can no longer read: messages that expired, and topics that were made anew."""

    def __init__(self, log: KafkaLog, state: State, stage: str) -> None:
        self._log, self._stage = log, stage
        self._known = Collection(state, "epochs", Epoch)
        self._epochs = log.epochs(STAGES[stage].reads)
        self._reported: set[str] = set()

    def chain(self, name: str, partition: int) -> str:
        """`name` is Kafka's for the topic."""
        topic = name.partition(".")[2]
        return f"{topic}/{self._epochs[topic]}/{partition}"

    def check_topics(self) -> None:
        if self._log.epochs(STAGES[self._stage].reads) != self._epochs:
            raise KeelwatchError("a topic was deleted or made anew; a restart begins its new chains")

    def report_recreated(self) -> None:
        for topic, epoch in self._epochs.items():
            name = f"{self._stage} {topic}"
            revision, known = self._known.checkout([name])[name]
            if known and known.id != epoch:
                summary = (
                    f"the topic {topic} was made anew; whatever the {self._stage} stage had not read of it is lost"
                )
                self._report(summary, chain=f"{topic}/{known.id}")
            if known != Epoch(id=epoch) and not self._known.commit({name: (revision, Epoch(id=epoch))}):
                raise UnavailableError("another worker is noting the same topic")

    def report_expired(self) -> None:
        """Before the stage commits past a gap, since only its last commit shows where that began."""
        for topic in STAGES[self._stage].reads:
            for chain, (unread, oldest) in self._log.expired(self._stage, topic).items():
                summary = (
                    f"offsets {unread} to {oldest - 1} of {chain} expired before the {self._stage} stage read them"
                )
                self._report(summary, chain=chain, first_offset=unread, last_offset=oldest - 1)

    def _report(self, summary: str, **where: object) -> None:
        if (gap_id := derive_id("gap", self._stage, where)) not in self._reported:
            gap = Gap.now(FLEET, id=gap_id, stage=self._stage, **where)
            alert = Alert.caused_by(gap, alert="gap", state="opened", incident=gap_id, began=gap.time, summary=summary)
            self._log.append([gap, alert])
            self._reported.add(gap_id)
