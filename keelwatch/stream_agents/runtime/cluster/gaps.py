"""Notices messages that left Kafka before a stage read them, and puts that on record."""

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.records.base import FLEET, derive_id
from keelwatch.records.findings import Alert
from keelwatch.records.upkeep import Gap
from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
from keelwatch.stream_agents.runtime.state import Collection, Stored
from keelwatch.stream_agents.runtime.store import Store
from keelwatch.stream_agents.topology import STAGES


class Epoch(Stored):
    id: str


class Gaps:
    def __init__(self, store: Store, stage: str) -> None:
        assert isinstance(store.log, KafkaLog)
        self._log, self._stage = store.log, stage
        self._known = Collection(store.state.ungated, "epochs", Epoch)
        self._epochs = store.log.epochs(STAGES[stage].reads)
        self._reported: set[str] = set()

    def chain(self, topic: str, partition: int) -> str:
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
