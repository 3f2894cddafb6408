"""Each agent's probe runs, as live state. One record an agent is what keeps its runs one at a time."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from pydantic import AwareDatetime, Field

from keelwatch.divergence.icm.transcripts import ProbeTranscript, not_run
from keelwatch.identity.scripted_probes import AnyProbe, ScriptedProbe
from keelwatch.records.base import Agent, Model
from keelwatch.records.decisions import CanaryReport, ProbeTask, ProbeTrigger
from keelwatch.records.masking import Masker
from keelwatch.records.plain import plain_text
from keelwatch.settings import Settings
from keelwatch.stream_agents.ports.state import Cached, Collection, State, Stored
from keelwatch.stream_agents.state.scheduled_canaries import COLLECTION, CanaryPlan, ScheduledCanaries

WORK, DEFERRED, TIES = "probe_work", "probe_held", "probe_ties"
"""Its collections that hold nothing which must outlast an agent's retirement."""
MAX_REPLY_CHARS = 20_000
PACK_CHANGED = "the probe pack changed during the run"
HANDLER_FORGOTTEN = timedelta(days=1)
HANDLER_HEARTBEAT = timedelta(seconds=30)

Battery = Literal["probes", "record_canaries", "check_canaries", "scheduled_canaries", "check_target"]
"""`check_target` is one harmless prompt, which only shows whether a failing target is back."""


class ProbeRequest(Model):
    """A task that waits for a run. One run serves every request for its battery, but a person's has its own."""

    task_id: str
    battery: Battery
    trigger: ProbeTrigger
    event_id: str | None = None
    not_before: AwareDatetime

    @property
    def asked_for(self) -> bool:
        return self.trigger == "operator"


class ScriptMark(Model):
    """What a run keeps of a scripted probe. The script itself is in the pack."""

    digest: str
    turns: int

    @classmethod
    def of(cls, probes: Sequence[AnyProbe]) -> dict[int, Self]:
        scripted = ((n, probe) for n, probe in enumerate(probes) if isinstance(probe, ScriptedProbe))
        return {n: cls(digest=probe.digest, turns=len(probe.turns)) for n, probe in scripted}


class ProbeRun(Model):
    """One battery of prompts that is being put to an agent, with the replies so far."""

    id: str
    battery: Battery
    wishes: list[ProbeRequest]
    started: AwareDatetime
    prompts: list[str]
    plan: CanaryPlan | None = None
    """Of scheduled canaries."""
    replies: list[str | None] = Field(default_factory=list)
    scripts: dict[int, ScriptMark] = Field(default_factory=dict)
    transcripts: dict[int, ProbeTranscript] = Field(default_factory=dict)
    """Both by the index of a scripted probe. Its prompt is its first turn, and its reply is None."""
    asker: str = ""
    """The worker or the app that puts the prompts."""
    key: str | None = None
    """The name of that app's key."""
    asked: AwareDatetime | None = None
    """When the asker was given its latest prompt."""
    answer_by: AwareDatetime
    worker: str = ""
    lease: AwareDatetime | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    """What the judge has spent on it, also in gradings that failed halfway."""
    report: str | None = None
    """Its report, encoded, until that is in the log. A retry appends the same bytes and does not grade again."""

    @property
    def asked_for(self) -> bool:
        """A person asked for it, so it only reports."""
        return any(request.asked_for for request in self.wishes)

    @property
    def answered(self) -> bool:
        return len(self.replies) == len(self.prompts)

    @property
    def unanswered_since(self) -> datetime | None:
        return None if self.answered else self.asked

    @property
    def answers(self) -> list[str | ProbeTranscript | None]:
        return [self.transcripts.get(index, reply) for index, reply in enumerate(self.replies)]

    @property
    def was_heard(self) -> bool:
        """The agent said or called anything at all."""
        return any(self.replies) or any(each.was_heard for each in self.transcripts.values())

    @property
    def asked_nothing(self) -> bool:
        return len(self.prompts) == sum(each.ending == "not_run" for each in self.transcripts.values())

    def scripted(self, index: int, pack: Sequence[AnyProbe]) -> ScriptedProbe | None:
        """The scripted probe at this index, unless the pack has changed since the run began."""
        probe, mark = pack[index] if 0 <= index < len(pack) else None, self.scripts.get(index)
        return probe if isinstance(probe, ScriptedProbe) and mark and mark.digest == probe.digest else None

    def take(self, answer: str | ProbeTranscript | None) -> None:
        if len(self.replies) in self.scripts:
            failed = ProbeTranscript(ending="error")
            self.transcripts[len(self.replies)] = answer if isinstance(answer, ProbeTranscript) else failed
        self.replies.append(answer if isinstance(answer, str) else None)


class ProbeQueueEntry(Stored):
    """An agent's waiting requests and its run. Deleted when empty, so looking for work does not grow with the fleet."""

    wishes: list[ProbeRequest] = Field(default_factory=list)
    run: ProbeRun | None = None


class DeferredTasks(Stored):
    """Tasks for an agent that cannot be probed yet: an app's first events may come before it announces its handler."""

    tasks: list[ProbeTask]
    """Each with `received` set to when it began to wait."""


class ProbeHistory(Stored):
    """What is remembered of an agent's past probe runs, and of its probe handler."""

    served: list[str] = Field(default_factory=list)
    """The ids of the latest tasks, since each may come more than once."""
    last_run: AwareDatetime | None = None
    """Of those that count. A person's run puts off neither the schedule nor an escalation."""
    first_run: AwareDatetime | None = None
    """Of any kind. The schedule starts from it, so that a candidate is not probed again at once, this time for real."""
    last_asked: AwareDatetime | None = None
    requested: ProbeRequest | None = None
    """A person's latest request, while its task is in the log and not yet in the queue."""
    last_report: str | None = None
    """The id of its latest probe report, which may not be sealed yet."""
    scripts: list[str] = Field(default_factory=list)
    """The digests of the scripted probes in its last probe run."""
    handler_seen: AwareDatetime | None = None
    canaries: str | None = None
    canaries_due: bool = False
    """The baseline is still trusted, but there was no target to ask when it was made."""

    def has_handler(self, within: timedelta = HANDLER_FORGOTTEN) -> bool:
        return self.handler_seen is not None and datetime.now(UTC) - self.handler_seen < within


class SeenTies(Stored):
    """Digests of the conversations and calls that an agent's latest probes caused, with when each was last seen."""

    ties: dict[str, AwareDatetime] = Field(default_factory=dict)


class ProbeQueue:
    """Every agent's probe requests, runs and history, shared by the icm stage and the API."""

    def __init__(self, state: State, settings: Settings) -> None:
        self.work = Collection(state, WORK, ProbeQueueEntry)
        self.deferred = Cached(state, DEFERRED, DeferredTasks)
        self.probed = Collection(state, "probed", ProbeHistory)
        self.ties = Collection(state, TIES, SeenTies)
        self.scheduled = Collection(state, COLLECTION, ScheduledCanaries)
        self.masker = Masker(settings.masking)
        self.timeout = timedelta(seconds=settings.probes.timeout)

    def past(self, agent: Agent) -> ProbeHistory:
        return self.probed.get(agent.key) or ProbeHistory()

    def remember(self, agent: Agent, **fields: object) -> None:
        self.probed.update(agent.key, lambda past: (past or ProbeHistory()).model_copy(update=fields))

    def forget_request(self, agent: Agent, task_id: str) -> None:
        def forget(past: ProbeHistory | None) -> ProbeHistory | None:
            if past and past.requested and past.requested.task_id == task_id:
                past.requested = None
            return past

        self.probed.update(agent.key, forget)

    def take(self, report: CanaryReport) -> None:
        """Notes the outcome of a scheduled run of the canaries."""

        def changed(found: ScheduledCanaries | None) -> ScheduledCanaries:
            (known := found or ScheduledCanaries()).take(report)
            return known

        self.scheduled.update(report.agent.key, changed)

    def change_work(self, agent: Agent, change: Callable[[ProbeQueueEntry], object]) -> ProbeQueueEntry:
        def changed(found: ProbeQueueEntry | None) -> ProbeQueueEntry | None:
            change(work := found or ProbeQueueEntry())
            return work if work.wishes or work.run else None

        return self.work.update(agent.key, changed) or ProbeQueueEntry()

    def change_run(self, agent: Agent, run_id: str, change: Callable[[ProbeRun], object]) -> ProbeRun | None:
        """None if that run is over."""
        run = self.change_work(agent, lambda work: work.run and work.run.id == run_id and change(work.run)).run
        return run if run and run.id == run_id else None

    def handler_is_there(self, agent: Agent) -> bool:
        """Notes that an app offers a handler, and says whether a run waits for one."""
        if not self.past(agent).has_handler(HANDLER_HEARTBEAT):
            self.remember(agent, handler_seen=datetime.now(UTC))
        work = self.work.get(agent.key)
        return bool(work and work.run and not work.run.asker and not work.run.answered)

    def exchange(
        self,
        agent: Agent,
        asker: str,
        answer: tuple[str, int, str | ProbeTranscript | None] | None,
        passes_over: Callable[[ProbeRun, int], str | None] = lambda _run, _index: None,
        key: str | None = None,
    ) -> tuple[ProbeRun, int] | None:
        """Takes the reply to (run, index), if any, and gives the run and the index that this asker is to put next.

        `passes_over` says why the scripted probe at an index is not to be run, if it is not.
        """
        said = answer[2] if answer else None
        reply = self.masker.text(plain_text(said))[:MAX_REPLY_CHARS] if isinstance(said, str) else None

        def step(work: ProbeQueueEntry) -> None:
            run = work.run
            if run is None or run.answered or run.asker not in ("", asker) or run.key not in (None, key):
                return
            if answer and answer[:2] == (run.id, len(run.replies)):
                run.take(said if isinstance(said, ProbeTranscript) else reply)
            while len(run.replies) in run.scripts and (why := passes_over(run, len(run.replies))):
                run.take(not_run(why))
            turns = script.turns if (script := run.scripts.get(len(run.replies))) else 1
            run.asker, run.key, run.asked = asker, key, datetime.now(UTC)
            run.answer_by = run.asked + self.timeout * turns

        run = self.change_work(agent, step).run
        if run is None or run.answered or (run.asker, run.key) != (asker, key):
            return None
        return run, len(run.replies)
