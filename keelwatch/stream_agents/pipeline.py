"""A store with its stages: which run here, how far behind they are, and waiting for them."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from keelwatch.errors import KeelwatchError
from keelwatch.settings import Settings
from keelwatch.stream_agents.breaker import Breaker
from keelwatch.stream_agents.embedded.log import SqliteLog
from keelwatch.stream_agents.embedded.runner import Runner
from keelwatch.stream_agents.guard import Guard
from keelwatch.stream_agents.icm import Icm
from keelwatch.stream_agents.intake import Intake
from keelwatch.stream_agents.judge import Judge
from keelwatch.stream_agents.log import READS
from keelwatch.stream_agents.score import Scorer
from keelwatch.stream_agents.seal import Seal
from keelwatch.stream_agents.stage import Stage
from keelwatch.stream_agents.store import Store, open_store

_STAGES = {stage.name: stage for stage in (Intake, Seal, Scorer, Judge, Icm, Guard)}
_POLL = 0.03


def make_stages(store: Store, names: Iterable[str]) -> list[Stage]:
    return [_STAGES[name](store) for name in dict.fromkeys(names)]


@dataclass(frozen=True)
class Pipeline:
    store: Store
    runner: Runner | None
    """None in a cluster, where workers run the stages."""
    calls_out: bool

    def check(self) -> None:
        if self.runner and self.runner.failure:
            raise KeelwatchError(self.runner.failure)

    def backlog(self, stage: str) -> int:
        self.check()
        log = self.store.log
        return sum(
            sum(log.ends(topic).values()) - sum(log.acknowledged(stage, topic).values()) for topic in READS[stage]
        )

    def done(self) -> int:
        log = self.store.log
        return sum(sum(log.acknowledged(s, topic).values()) for s in ("score", "seal", "judge") for topic in READS[s])

    def settle(self, seconds: float) -> bool:
        """Whether all that had come in, and its findings, were sealed in time. Later traffic is not waited for."""
        deadline = time.monotonic() + seconds
        # The guard comes twice, because it reads back what it decided.
        between = ["judge"] * self.calls_out + ["guard", "guard"] if self.runner else []
        return all(self._wait(stage, deadline) for stage in ("score", *between, "seal"))

    def _wait(self, stage: str, deadline: float) -> bool:
        log = self.store.log
        for topic in READS[stage]:
            ends = log.ends(topic)
            while any(done < ends.get(name, 0) for name, done in log.acknowledged(stage, topic).items()):
                self.check()
                if stage == "judge" and Breaker.for_judge(self.store).is_open:
                    return True
                if time.monotonic() > deadline:
                    return False
                time.sleep(_POLL)
        return True


@contextlib.contextmanager
def open_pipeline(settings: Settings, *, calls_out: bool) -> Iterator[Pipeline]:
    """Embedded, this starts the stages; the judge and the probes only if it may call out."""
    with open_store(settings) as store:
        if not isinstance(store.log, SqliteLog):
            yield Pipeline(store, None, calls_out)
            return
        names = ["seal", "score", "guard", *(["judge", "icm"] if calls_out else [])]
        with contextlib.closing(Runner(store.log, make_stages(store, names))) as runner:
            yield Pipeline(store, runner, calls_out)
