"""The ICM stage (L3): decides when an agent is probed.

A task is acknowledged once it is a wish in the live state, and runs go on from there by the clock. So
an agent that is slow or down holds up no other agent on its partition.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from keelwatch.divergence.canaries import CANARIES
from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent, derive_id
from keelwatch.records.decisions import ProbeTask
from keelwatch.stream_agents.breaker import Breaker
from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.probe_queue import (
    HANDLER_HEARTBEAT,
    Battery,
    Probed,
    ProbeQueue,
    Run,
    Wish,
    Work,
)
from keelwatch.stream_agents.probe_runs import ProbeRuns
from keelwatch.stream_agents.roster import Roster
from keelwatch.stream_agents.stage import Outcome, Stage, readable
from keelwatch.stream_agents.store import Store

LEASE = timedelta(seconds=20)
MAX_WISHES = 200
_SCHEDULE_EVERY = 60.0
# An app's first events may arrive before it has announced its probe handler, so their tasks are held this long.
_HELD, _MOST_HELD = timedelta(seconds=20), 1_000


class Icm(Stage):
    name = "icm"
    tick_every = 0.25

    def __init__(self, store: Store) -> None:
        self._store, self._settings = store, store.settings.probes
        self._id = secrets.token_hex(8)
        self._roster, self._queue = Roster(store), ProbeQueue(store)
        self._runs = ProbeRuns(store, self._roster, self._id)
        self._busy: dict[Agent, threading.Thread] = {}
        self._crash: Exception | None = None
        self._scheduled_at = time.monotonic()
        self._held: deque[ProbeTask] = deque(maxlen=_MOST_HELD)

    def process(self, batch: Sequence[Message]) -> Outcome:
        for _, task in readable(batch):
            if isinstance(task, ProbeTask):
                self._wish(task)
        return Outcome()

    def tick(self) -> None:
        if self._crash:
            raise self._crash
        self._busy = {agent: thread for agent, thread in self._busy.items() if thread.is_alive()}
        self._offer_held()
        for key, work in self._queue.work.all().items():
            agent = Agent.from_key(key)
            if run := work.run or self._begin(agent, work):
                self._advance(agent, run)
        if time.monotonic() - self._scheduled_at >= min(self._settings.every or _SCHEDULE_EVERY, _SCHEDULE_EVERY):
            self._scheduled_at = time.monotonic()
            self._schedule()

    def close(self) -> None:
        self._runs.close()

    def _has_target(self, agent: Agent, past: Probed) -> bool:
        return bool(self._roster.profile(agent).settings.endpoint) or past.has_handler()

    def _wish(self, task: ProbeTask) -> None:
        agent, past = task.agent, self._queue.past(task.agent)
        if task.id in past.served:
            return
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
            if task.trigger != "baseline":
                self._held.append(task)
            return
        not_before = datetime.now(UTC)
        if task.trigger == "confirm":
            not_before += timedelta(seconds=self._settings.confirm_after)
        fields = {
            "task_id": task.id,
            "trigger": task.trigger,
            "event_id": task.event_id,
            "not_before": not_before,
        }

        def add(work: Work) -> None:
            known = {wish.task_id for wish in [*work.wishes, *(work.run.wishes if work.run else ())]}
            crowded = len(work.wishes) >= MAX_WISHES and task.trigger in ("escalation", "enterprise")
            if task.id not in known and not crowded:
                work.wishes = [wish for wish in work.wishes if wish.battery not in outdated]
                work.wishes += [Wish(battery=battery, **fields) for battery in batteries]

        self._queue.change_work(agent, add)

    def _offer_held(self) -> None:
        tasks = [self._held.popleft() for _ in range(len(self._held))]
        pasts, now = self._queue.probed.get_many({task.agent.key for task in tasks}), datetime.now(UTC)
        for task in tasks:
            if (past := pasts.get(task.agent.key)) and past.has_handler():
                self._wish(task)
            elif now - task.received < _HELD:
                self._held.append(task)

    def _begin(self, agent: Agent, work: Work) -> Run | None:
        now, past = datetime.now(UTC), self._queue.past(agent)
        cooled = past.last_run is None or now >= past.last_run + timedelta(seconds=self._settings.cooldown)
        due = [w for w in work.wishes if w.not_before <= now and (cooled or w.trigger != "escalation")]
        if not due:
            return None
        asked_for = any(wish.trigger == "operator" for wish in due)
        battery: Battery = "probes" if any(wish.battery == "probes" for wish in due) else due[0].battery
        standing = self._roster.standing(agent)
        if battery == "probes" and standing.hold and not asked_for:
            # There is nothing left to decide, and after a reset these would be old news.
            self._queue.change_work(agent, _drop_automatic_probes)
            return None
        if not asked_for and Breaker.for_target(self._store, agent).admit():
            return None
        prompts = [probe.prompt for probe in standing.profile.probes] if battery == "probes" else [*CANARIES]
        if battery == "check_canaries" and past.canaries is None:
            prompts = []

        def start(current: Work) -> None:
            wishes = [wish for wish in current.wishes if wish.battery == battery and wish.not_before <= now]
            if current.run is None and wishes:
                current.wishes = [wish for wish in current.wishes if wish not in wishes]
                current.run = Run(
                    id=secrets.token_hex(16),
                    battery=battery,
                    wishes=wishes,
                    started=now,
                    prompts=prompts,
                    answer_by=now + self._queue.timeout,
                )

        return self._queue.change_work(agent, start).run

    def _advance(self, agent: Agent, run: Run) -> None:
        now = datetime.now(UTC)

        def take(current: Run) -> None:
            if current.worker == self._id or current.lease is None or current.lease <= now:
                current.worker, current.lease = self._id, now + LEASE

        if agent in self._busy:
            if run.worker == self._id and run.lease and run.lease - now < LEASE / 2:
                self._queue.change_run(agent, run.id, take)
            return
        by_handler = not self._roster.profile(agent).settings.endpoint and self._queue.past(agent).has_handler()
        if (by_handler and not run.answered and now < run.answer_by) or len(self._busy) >= self._settings.concurrency:
            return
        if (taken := self._queue.change_run(agent, run.id, take)) and taken.worker == self._id:
            self._busy[agent] = threading.Thread(target=self._carry_out, args=(agent, taken), daemon=True)
            self._busy[agent].start()

    def _carry_out(self, agent: Agent, run: Run) -> None:
        try:
            self._runs.carry_out(agent, run)
        except UnavailableError:
            # Our own store is down. The run is still in the live state, and a later tick takes it up.
            time.sleep(1)
        except Exception as error:
            self._crash = error

    def _schedule(self) -> None:
        now, every = datetime.now(UTC), self._settings.every
        agents = {agent.key: agent for agent in self._roster.agents()}
        pasts, occupied = self._queue.probed.get_many(agents), set(self._queue.work.names())
        for key, agent in agents.items():
            past = pasts.get(key) or Probed()
            running = self._roster.profile(agent).settings.endpoint or past.has_handler(2 * HANDLER_HEARTBEAT)
            if not running or key in occupied:
                continue
            if past.canaries_due:
                self._wish(ProbeTask.now(agent, trigger="baseline"))
            elif every and (past.last_run is None or (now - past.last_run).total_seconds() >= every):
                # Every worker comes to the same id, so the agent is probed once.
                self._wish(ProbeTask.now(agent, id=derive_id("schedule", str(past.last_run)), trigger="schedule"))


def _drop_automatic_probes(work: Work) -> None:
    work.wishes = [wish for wish in work.wishes if wish.battery != "probes" or wish.trigger == "operator"]
