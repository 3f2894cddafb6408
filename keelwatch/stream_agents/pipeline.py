"""A store with its stages: which run here, how far behind they are, and waiting for them."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.settings import Settings
from keelwatch.stream_agents.calls.matcher import CallMatcher
from keelwatch.stream_agents.ports.log import is_past
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.runtime.embedded.runner import Runner
from keelwatch.stream_agents.stage import Stage
from keelwatch.stream_agents.stages.guard import GuardStage
from keelwatch.stream_agents.stages.icm.canary_schedule import CanarySchedule
from keelwatch.stream_agents.stages.icm.stage import IcmStage
from keelwatch.stream_agents.stages.intake import Intake
from keelwatch.stream_agents.stages.judge.context import ContextReader
from keelwatch.stream_agents.stages.judge.stage import JudgeStage
from keelwatch.stream_agents.stages.judge.tasks import TaskReader
from keelwatch.stream_agents.stages.score.sealed_past import SealedPast
from keelwatch.stream_agents.stages.score.stage import ScoreStage
from keelwatch.stream_agents.stages.seal.stage import SealStage
from keelwatch.stream_agents.stages.tools.stage import ToolsStage
from keelwatch.stream_agents.stages.triage.stage import TriageStage
from keelwatch.stream_agents.state.alarm import StorageAlarm
from keelwatch.stream_agents.state.allowances import served_up_to
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.checkpoint_rounds import CheckpointRounds
from keelwatch.stream_agents.state.sampled_conversations import SampledConversations
from keelwatch.stream_agents.store import Store, open_store
from keelwatch.stream_agents.topology import STAGES, stages_of

_POLL, _STATE_WITHIN = 0.03, 90.0


def make_intake(store: Store) -> Intake:
    matcher = CallMatcher(store.state.ungated, store.clickhouse, store.keys.digest)
    return Intake(store.settings, store.keys.digest, store.probes, store.history, matcher, store.agent_keys)


def make_stages(
    store: Store, names: Iterable[str], clock: Callable[[], datetime] = lambda: datetime.now(UTC)
) -> list[Stage]:
    """Builds the named stages of `topology.py`, each with the ports that it needs and no others.

    `clock` is that of the scheduled canaries.
    """
    settings, log = store.settings, store.log
    budget = JudgeBudget(store.state, settings.judge) if settings.judge else None
    wiring: dict[str, Callable[[], Stage]] = {
        "intake": lambda: make_intake(store),
        "seal": lambda: SealStage(
            store.clickhouse,
            store.keys,
            store.heads,
            sign=CheckpointRounds(store.checkpoints, store.state, StorageAlarm(log, store.state), settings),
            rebuild=lambda: rebuild_if_lost(store),
            scrub=log.scrub,
        ),
        "score": lambda: ScoreStage(
            settings,
            store.state,
            store.registry,
            SealedPast(store.clickhouse, store.keys, store.heads),
            store.keys.digest,
        ),
        "tools": lambda: ToolsStage(
            store.clickhouse, store.keys, store.heads, store.erasures, has_judge=bool(settings.judge)
        ),
        "judge": lambda: JudgeStage(
            settings.judge,
            store.registry,
            store.breakers,
            budget,
            TaskReader(log, store.state, store.history),
            ContextReader(store.clickhouse, store.keys, store.state),
            SampledConversations(store.state),
            log,
        ),
        "icm": lambda: IcmStage(
            settings,
            log,
            store.registry,
            store.probes,
            store.breakers,
            budget,
            CanarySchedule(
                settings.probes, log, store.state, store.clickhouse, store.registry, store.probes, budget, clock
            ),
        ),
        "guard": lambda: GuardStage(log, store.registry),
        "triage": lambda: TriageStage(store.incidents, store.last_seen),
    }
    return [wiring[name]() for name in dict.fromkeys(names)]


@dataclass(frozen=True)
class Pipeline:
    """An open store whose stages are running, in this process or in a cluster's workers."""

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
            max(ends.get(chain, 0) - unread, 0)
            for topic in STAGES[stage].reads
            for ends in [log.ends(topic)]
            for chain, unread in log.acknowledged(stage, topic).items()
        )

    def done(self) -> int:
        log = self.store.log
        return sum(
            sum(log.acknowledged(s, topic).values()) for s in ("score", "seal", "judge") for topic in STAGES[s].reads
        )

    def settle(self, seconds: float, tenant: str | None = None) -> bool:
        """Whether all that had come in, and its findings, were sealed in time. Later traffic is not waited for.

        Given a tenant, neither are other tenants' backlogs in the stages where they take turns.
        """
        deadline = time.monotonic() + seconds
        # The guard and triage come twice, because they read back what they decided.
        between = [*["judge"] * self.calls_out, "guard", "guard"] if self.runner else []
        stages = ("score", "tools", *between, "triage", "triage", "seal")
        return all(self.wait_for(stage, deadline, tenant) for stage in stages)

    def wait_for(self, stage: str, deadline: float, tenant: str | None = None) -> bool:
        log = self.store.log
        return all(self.wait_until_past(stage, t, log.ends(t), deadline, tenant) for t in STAGES[stage].reads)

    def wait_until_past(
        self, stage: str, topic: str, ends: Mapping[str, int], deadline: float, tenant: str | None = None
    ) -> bool:
        while True:
            if tenant is not None and STAGES[stage].takes_turns:
                with contextlib.suppress(UnavailableError):
                    served = served_up_to(self.store.state, stage, tenant)
                    ends = {chain: end for chain, end in ends.items() if served.get(chain, 0) < end}
            if is_past(self.store.log, stage, topic, ends):
                return True
            self.check()
            if stage == "judge" and self.store.breakers.judge.is_open:
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL)


@contextlib.contextmanager
def open_pipeline(settings: Settings, *, calls_out: bool) -> Iterator[Pipeline]:
    """Embedded, this starts the stages; the judge and the probes only if it may call out."""
    with open_store(settings) as store:
        if not isinstance(store.log, SqliteLog):
            _await_state(store)
            yield Pipeline(store, None, calls_out)
            return
        with contextlib.suppress(UnavailableError):
            if not Pipeline(store, None, calls_out).backlog("seal"):
                rebuild_if_lost(store)
        names = [name for name in stages_of(cluster=False) if calls_out or not STAGES[name].calls_out]
        with contextlib.closing(Runner(store.log, store.state, make_stages(store, names))) as runner:
            _await_state(store)
            yield Pipeline(store, runner, calls_out)
        with contextlib.suppress(UnavailableError):
            store.checkpoints.sign()


def _await_state(store: Store) -> None:
    deadline = time.monotonic() + _STATE_WITHIN
    while True:
        try:
            return rebuild_if_lost(store)
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
