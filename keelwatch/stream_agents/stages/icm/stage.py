"""The ICM stage (L3): decides when an agent is probed.

A task is acknowledged once it is in the live state, and runs go on from there by the clock. So
an agent that is slow or down holds up no other agent on its partition.
"""

import contextlib
import functools
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.divergence.canaries import CANARIES
from keelwatch.errors import UnavailableError
from keelwatch.records.base import FLEET, Agent, derive_id
from keelwatch.records.decisions import ProbeTask
from keelwatch.settings import Settings
from keelwatch.stream_agents.dead_letters import TickFaults
from keelwatch.stream_agents.ports.log import Log, Message
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.icm.canary_schedule import CanarySchedule
from keelwatch.stream_agents.stages.icm.probe_runs import ProbeRuns
from keelwatch.stream_agents.state.agents import AgentRegistry
from keelwatch.stream_agents.state.breaker import Breakers
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.probe_queue import (
    HANDLER_HEARTBEAT,
    Battery,
    DeferredTasks,
    ProbeHistory,
    ProbeQueue,
    ProbeQueueEntry,
    ProbeRequest,
    ProbeRun,
    ScriptMark,
)

LEASE = timedelta(seconds=20)
MAX_REQUESTS = 200
_SCHEDULE_EVERY, _CHECK_EVERY = 60.0, 2.0
# An app's first events may arrive before it has announced its probe handler, so their tasks wait this long.
_DEFERRED_FOR, _MOST_DEFERRED = timedelta(seconds=20), 20


class IcmStage(Stage):
    """Queues each probe task, and by the clock starts the runs that are due, each on a thread of its own."""

    name = "icm"
    tick_every = 0.25

    def __init__(
        self,
        settings: Settings,
        log: Log,
        registry: AgentRegistry,
        queue: ProbeQueue,
        breakers: Breakers,
        budget: JudgeBudget | None,
        canaries: CanarySchedule,
    ) -> None:
        self._settings, self._registry, self._queue, self._breakers = settings.probes, registry, queue, breakers
        self._id, self._faults = secrets.token_hex(8), TickFaults(log, self.title)
        self._canaries = canaries
        self._with_handlers = queue.probed.shortlist(lambda _, past: past.has_handler(2 * HANDLER_HEARTBEAT))
        self._runs = ProbeRuns(settings, log, registry, queue, breakers, budget, canaries, self._id)
        intervals = (settings.probes.every, canaries.look_every.total_seconds(), _SCHEDULE_EVERY)
        self._schedule_every = min(filter(None, intervals))
        self._busy: dict[Agent, threading.Thread] = {}
        self._scheduled_at = self._checked_at = time.monotonic()
        self._started = datetime.now(UTC)

    def process(self, batch: Sequence[Message]) -> BatchResult:
        tasks = [task for _, task in readable(batch) if isinstance(task, ProbeTask)]
        return BatchResult(save=lambda: self._save(tasks))

    def tick(self) -> None:
        self._busy = {agent: thread for agent, thread in self._busy.items() if thread.is_alive()}
        self._offer_deferred()
        for key, work in self._queue.work.all().items():
            agent = Agent.from_key(key)
            with self._costing_only(agent):
                if run := work.run or self._begin(agent, work):
                    self._advance(agent, run)
        if time.monotonic() - self._scheduled_at >= self._schedule_every:
            self._scheduled_at = time.monotonic()
            self._schedule()
        if time.monotonic() - self._checked_at >= _CHECK_EVERY:
            self._checked_at = time.monotonic()
            self._check_failing_targets()

    def close(self) -> None:
        self._runs.close()

    def _save(self, tasks: Sequence[ProbeTask]) -> bool:
        waiting = defaultdict(list)
        for task in tasks:
            if not self._enqueue(task):
                waiting[task.agent].append(task.model_copy(update={"received": datetime.now(UTC)}))
        for agent, own in waiting.items():
            self._queue.deferred.update(agent.key, functools.partial(_with, own))
        return True

    def _has_target(self, agent: Agent, past: ProbeHistory) -> bool:
        return bool(self._registry.profile(agent).settings.endpoint) or past.has_handler()

    def _enqueue(self, task: ProbeTask) -> bool:
        """False if the task has to wait for the agent to have a target."""
        agent, past = task.agent, self._queue.past(task.agent)
        if task.id in past.served:
            return True
        reachable = self._has_target(agent, past)
        batteries: list[Battery] = ["probes"]
        outdated: tuple[Battery, ...] = ()
        if task.trigger == "baseline":
            batteries, outdated = ["record_canaries"], ("check_canaries",)
            self._queue.remember(agent, canaries=None, canaries_due=not reachable)
        elif task.trigger == "drift":
            # Answers recorded from here on could be those of the changed agent.
            batteries, outdated = ["probes", "check_canaries"], ("record_canaries",)
            self._queue.remember(agent, canaries_due=False)
        if not reachable and task.trigger != "operator":
            return task.trigger == "baseline"
        not_before = datetime.now(UTC)
        if task.trigger == "confirm":
            not_before += timedelta(seconds=self._settings.confirm_after)
        fields = {"task_id": task.id, "trigger": task.trigger, "event_id": task.event_id, "not_before": not_before}

        def add(work: ProbeQueueEntry) -> None:
            known = {request.task_id for request in [*work.wishes, *(work.run.wishes if work.run else ())]}
            crowded = len(work.wishes) >= MAX_REQUESTS and task.trigger in ("escalation", "enterprise")
            if task.id not in known and not crowded:
                work.wishes = [request for request in work.wishes if request.battery not in outdated]
                work.wishes += [ProbeRequest(battery=battery, **fields) for battery in batteries]

        self._queue.change_work(agent, add)
        if task.trigger == "operator":
            self._queue.forget_request(agent, task.id)
        return True

    def _offer_deferred(self) -> None:
        deferred, now = self._queue.deferred.current(), datetime.now(UTC)
        pasts = self._queue.probed.get_many(deferred)
        for key, waiting in deferred.items():
            # No app can announce itself while Keelwatch is down, so that time does not count.
            done = {task.id for task in waiting.tasks if now - max(task.received, self._started) > _DEFERRED_FOR}
            with self._reporting(agent := Agent.from_key(key)):
                if self._has_target(agent, pasts.get(key) or ProbeHistory()):
                    done |= {task.id for task in waiting.tasks if self._enqueue(task)}
            if done:
                self._queue.deferred.update(key, functools.partial(_without, done))

    def _begin(self, agent: Agent, work: ProbeQueueEntry) -> ProbeRun | None:
        now, past = datetime.now(UTC), self._queue.past(agent)
        cooled = past.last_run is None or now >= past.last_run + timedelta(seconds=self._settings.cooldown)
        due = [each for each in work.wishes if each.not_before <= now and (cooled or each.trigger != "escalation")]
        if not due:
            return None
        # A person's run only reports, so it serves no other request. Whichever kind has waited longer goes first.
        others = [request for request in due if not request.asked_for]
        asked_for = min(due, key=lambda request: request.not_before).asked_for
        if not asked_for and self._breakers.target(agent).admit():
            if len(others) == len(due):
                return None
            asked_for = True
        probing = asked_for or any(request.battery == "probes" for request in others)
        battery: Battery = "probes" if probing else others[0].battery
        resolved = self._registry.resolve(agent)
        if battery == "probes" and resolved.quarantine and not asked_for:
            # There is nothing left to decide, and after a reset these would be old news.
            self._queue.change_work(agent, _drop_automatic_probes)
            return None
        prompts = [probe.prompt for probe in resolved.profile.probes] if battery == "probes" else [*CANARIES]
        if battery == "check_canaries" and past.canaries is None:
            prompts = []
        elif battery == "check_target":
            prompts = prompts[:1]

        # Planned again now: the request may have waited long, or another worker's run may have served it.
        plan = self._canaries.plan(agent) if battery == "scheduled_canaries" else None
        if battery == "scheduled_canaries" and plan is None:
            self._queue.change_work(agent, _drop_scheduled_canaries)
            return None

        def start(current: ProbeQueueEntry) -> None:
            alike = (each for each in current.wishes if (each.battery, each.asked_for) == (battery, asked_for))
            requests = [request for request in alike if request.not_before <= now]
            if current.run is None and requests:
                current.wishes = [request for request in current.wishes if request not in requests]
                current.run = ProbeRun(
                    id=secrets.token_hex(16),
                    battery=battery,
                    wishes=requests,
                    started=now,
                    prompts=prompts,
                    scripts=ScriptMark.of(resolved.profile.probes) if battery == "probes" else {},
                    plan=plan,
                    answer_by=now + self._queue.timeout,
                )

        return self._queue.change_work(agent, start).run

    def _advance(self, agent: Agent, run: ProbeRun) -> None:
        now = datetime.now(UTC)

        def take(current: ProbeRun) -> None:
            if current.worker == self._id or current.lease is None or current.lease <= now:
                current.worker, current.lease = self._id, now + LEASE

        if agent in self._busy:
            if run.worker == self._id and run.lease and run.lease - now < LEASE / 2:
                self._queue.change_run(agent, run.id, take)
            return
        by_handler = not self._registry.profile(agent).settings.endpoint and self._queue.past(agent).has_handler()
        if (by_handler and not run.answered and now < run.answer_by) or len(self._busy) >= self._settings.concurrency:
            return
        if (taken := self._queue.change_run(agent, run.id, take)) and taken.worker == self._id:
            self._busy[agent] = threading.Thread(target=self._carry_out, args=(agent, taken), daemon=True)
            self._busy[agent].start()

    def _carry_out(self, agent: Agent, run: ProbeRun) -> None:
        try:
            with self._costing_only(agent, run):
                self._runs.carry_out(agent, run)
        except UnavailableError:
            # Our own store is down. The run is still in the live state, and a later tick takes it up.
            time.sleep(1)

    @contextlib.contextmanager
    def _reporting(self, agent: Agent) -> Iterator[None]:
        """A fault in Keelwatch opens an incident, and holds up no other agent."""
        try:
            yield
        except UnavailableError:
            raise
        except Exception as error:
            self._faults.report(error, agent)

    @contextlib.contextmanager
    def _costing_only(self, agent: Agent, run: ProbeRun | None = None) -> Iterator[None]:
        """A fault in Keelwatch ends this run, or the one that the agent has or was about to have, and no more."""
        try:
            yield
        except UnavailableError:
            raise
        except Exception as error:
            self._faults.report(error, agent)
            if run or agent not in self._busy:
                with self._reporting(agent):
                    self._runs.abandon(agent, run, f"Keelwatch failed with {type(error).__name__}")

    def _check_failing_targets(self) -> None:
        """An outage has to end though no run is due, as for an agent that it stopped."""
        for agent, failing in self._breakers.failing().items():
            if agent == FLEET:
                continue
            with self._reporting(agent):
                if not self._has_target(agent, self._queue.past(agent)):
                    self._breakers.target(agent).close("is no longer registered")
                elif failing.needs_check:
                    self._queue.change_work(agent, _ask_for_check)

    def _schedule(self) -> None:
        with_endpoints = {*self._registry.with_endpoints()}
        found = with_endpoints.union(map(Agent.from_key, self._with_handlers.current()))
        reachable = sorted(found - self._registry.retired_among(found))
        pasts, occupied = self._queue.probed.get_many(agent.key for agent in reachable), set(self._queue.work.names())
        # An app that offers a handler and has sent no event is in no registry, and gets canaries all the same.
        known = with_endpoints.union(self._registry.known_among(found - with_endpoints))
        for agent in (each for each in reachable if each in known and each.key not in occupied):
            with self._reporting(agent):
                self._schedule_for(agent, pasts.get(agent.key) or ProbeHistory())
        for agent in self._canaries.to_look_at(reachable):
            with self._reporting(agent):
                if self._canaries.plan(agent):
                    self._queue.change_work(agent, _ask_for_scheduled_canaries)

    def _schedule_for(self, agent: Agent, past: ProbeHistory) -> None:
        now, every, since = datetime.now(UTC), self._settings.every, past.last_run or past.first_run
        if past.canaries_due:
            self._enqueue(ProbeTask.now(agent, trigger="baseline"))
        elif every and (since is None or (now - since).total_seconds() >= every):
            # Every worker comes to the same id, so the agent is probed once.
            self._enqueue(ProbeTask.now(agent, id=derive_id("schedule", str(past.last_run)), trigger="schedule"))


def _with(tasks: Sequence[ProbeTask], found: DeferredTasks | None) -> DeferredTasks:
    each_once = list({task.id: task for task in [*(found.tasks if found else ()), *tasks]}.values())
    # A flood of escalations must not push out the one task that asks for canaries, or for a second run.
    each_once.sort(key=lambda task: task.trigger in ("drift", "confirm"))
    return DeferredTasks(tasks=each_once[-_MOST_DEFERRED:])


def _without(task_ids: set[str], found: DeferredTasks | None) -> DeferredTasks | None:
    left = [task for task in found.tasks if task.id not in task_ids] if found else []
    return DeferredTasks(tasks=left) if left else None


def _ask_for_scheduled_canaries(work: ProbeQueueEntry) -> None:
    if not (work.run and work.run.plan) and all(request.battery != "scheduled_canaries" for request in work.wishes):
        task_id, now = secrets.token_hex(16), datetime.now(UTC)
        work.wishes.append(
            ProbeRequest(task_id=task_id, battery="scheduled_canaries", trigger="schedule", not_before=now)
        )


def _ask_for_check(work: ProbeQueueEntry) -> None:
    if not work.run and all(request.battery != "check_target" for request in work.wishes):
        task_id, now = secrets.token_hex(16), datetime.now(UTC)
        work.wishes.append(ProbeRequest(task_id=task_id, battery="check_target", trigger="schedule", not_before=now))


def _drop_scheduled_canaries(work: ProbeQueueEntry) -> None:
    work.wishes = [request for request in work.wishes if request.battery != "scheduled_canaries"]


def _drop_automatic_probes(work: ProbeQueueEntry) -> None:
    work.wishes = [request for request in work.wishes if request.battery != "probes" or request.asked_for]
