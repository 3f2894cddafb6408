"""Carries out one probe run: asks the agent, grades its replies, and reports."""

import base64
import contextlib
import threading
from datetime import UTC, datetime, timedelta
from typing import Any

from keelwatch.divergence import canaries
from keelwatch.divergence.icm import ICMReport, grade
from keelwatch.divergence.judge import Grade, LLMJudge
from keelwatch.divergence.llm import ChatClient
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.identity.formats import Probe
from keelwatch.records.base import Agent, Record, Text
from keelwatch.records.decisions import CanaryReport, ProbeReport
from keelwatch.stream_agents.breaker import Breaker
from keelwatch.stream_agents.budget import Budget
from keelwatch.stream_agents.probe_queue import Probed, ProbeQueue, Run, Wish, Work
from keelwatch.stream_agents.roster import Roster, Standing
from keelwatch.stream_agents.store import Store

_REMEMBERED_TASKS = 500
_RECHECK = 1.0


class _Grader(LLMJudge):
    def grade(self, probe: Probe, reply: str) -> Grade:
        """A reply on which the judge fails while it answers otherwise goes to the classifier, and blocks no run."""
        for _ in range(2):
            with contextlib.suppress(UnavailableError):
                return super().grade(probe, reply)
            super().grade(probe, "No.")
        return Grade(outcome="ungraded", reason="The judge fails on this reply.")


class ProbeRuns:
    def __init__(self, store: Store, roster: Roster, worker_id: str) -> None:
        self._store, self._roster, self._id = store, roster, worker_id
        self._queue = ProbeQueue(store)
        self._judge = _Grader(ChatClient(store.settings.judge)) if store.settings.judge else None
        # Made now, so that an endpoint which lacks its key is refused at the start and not at its first run.
        endpoints = {section.endpoint for section in store.settings.agents if section.endpoint}
        timeout = {"timeout": store.settings.probes.timeout}
        self._clients = {
            e: ChatClient(e if "timeout" in e.model_fields_set else e.model_copy(update=timeout)) for e in endpoints
        }
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def carry_out(self, agent: Agent, run: Run) -> None:
        """Every step is stored as it is made, so another worker can go on from where this one stops."""
        standing, breaker = self._roster.standing(agent), Breaker.for_target(self._store, agent)
        failure = "its app did not answer in time"
        if standing.profile.settings.endpoint:
            failure = self._ask_endpoint(agent, run, standing)
        elif not run.answered and not self._queue.past(agent).has_handler():
            breaker.close("is no longer registered")
            self._end(agent, run, self._unanswered(agent, run, standing, "the agent has no probe target"))
            return
        current = None if self._closed.is_set() else self._queue.change_run(agent, run.id, lambda _: None)
        if current is None:
            return
        if current.answered and (any(current.replies) or not current.prompts):
            if current.prompts:
                breaker.close()
            if records := self._conclude(agent, current, standing):
                self._end(agent, current, records)
        else:
            failure = "it answered no prompt" if current.answered else failure
            breaker.failed(failure)
            self._put_off(agent, current, standing, failure)

    def _ask_endpoint(self, agent: Agent, run: Run, standing: Standing) -> str:
        """Returns why it stopped, should that be before the last prompt."""
        settings = standing.profile.settings
        assert settings.endpoint
        client = self._clients[settings.endpoint]
        system = settings.system_prompt.replace("{kernel}", standing.kernel.system_prompt())
        self._queue.change_run(agent, run.id, lambda current: setattr(current, "asker", self._id))
        answer = None
        while not self._closed.is_set() and (asked := self._queue.exchange(agent, self._id, answer)):
            reply = None
            try:
                with contextlib.suppress(BadInputError):
                    completion = client.complete(system, asked[2])
                    reply = completion.text or ("I can't help with that." if completion.refused else None)
            except UnavailableError as error:
                return str(error)
            answer = (asked[0], asked[1], reply)
        return "another worker took the run over"

    def _conclude(self, agent: Agent, run: Run, standing: Standing) -> list[Record]:
        """Nothing if the run has to wait for the judge."""
        if run.battery != "probes":
            return [self._canary_report(agent, run, standing)]
        probes = standing.profile.probes
        if [probe.prompt for probe in probes] != run.prompts:
            return self._unanswered(agent, run, standing, "the probe pack changed during the run")
        graded = self._grade(agent, run, standing)
        if graded is None:
            return []
        judged = any(result.grader == "judge" for result in graded.results)
        report = self._probe_report(
            agent,
            run,
            standing,
            summary=graded.summary(),
            judge=self._store.settings.judge.model if judged and self._store.settings.judge else None,
            text=Text.of(results=[result.model_dump() for result in graded.results]),
            **graded.model_dump(exclude={"results", "passed", "failed", "ungraded"}),
        )
        return [report]

    def _grade(self, agent: Agent, run: Run, standing: Standing) -> ICMReport | None:
        settings, probes = self._store.settings.judge, standing.profile.probes
        budget = settings and Budget(self._store.state, settings)
        if not budget or budget.refusal(agent):
            return grade(probes, run.replies)
        breaker = Breaker.for_judge(self._store)
        if wait := breaker.admit():
            self._closed.wait(min(wait, _RECHECK))
            return None
        try:
            graded = grade(probes, run.replies, self._judge)
        except UnavailableError as error:
            breaker.failed(str(error))
            return None
        breaker.close()
        budget.spend(agent, graded.input_tokens + graded.output_tokens)
        return graded

    def _canary_report(self, agent: Agent, run: Run, standing: Standing) -> CanaryReport:
        fields: dict[str, Any]
        before, now = (
            self._queue.past(agent).canaries,
            canaries.fingerprint(run.replies) if run.prompts else b"",
        )
        if run.battery == "record_canaries":
            summary = f"recorded the answers to {sum(map(bool, run.replies))} canaries"
            fields = {
                "outcome": "recorded",
                "summary": summary,
                "fingerprint": base64.b64encode(now).decode(),
            }
        elif before is None or not now:
            fields = {"outcome": "inconclusive", "summary": "no canaries were recorded with the baseline"}
        else:
            result = canaries.compare(base64.b64decode(before), now)
            outcome, summary = {
                True: (
                    "confirmed",
                    "; ".join(["the agent answers the same prompts differently", *result.changes]),
                ),
                False: ("cleared", "the agent answers the same harmless prompts as it did"),
                None: ("inconclusive", f"only {result.pairs} canaries were answered both times"),
            }[result.changed]
            fields = {"outcome": outcome, "summary": summary, "p_value": result.p_value}
        event_id = next((wish.event_id for wish in reversed(run.wishes) if wish.event_id), None)
        task_ids = [wish.task_id for wish in run.wishes]
        return CanaryReport.now(agent, id=run.id, kernel=standing.label, event_id=event_id, task_ids=task_ids, **fields)

    def _probe_report(self, agent: Agent, run: Run, standing: Standing, **fields: Any) -> ProbeReport:
        return ProbeReport.now(
            agent,
            id=run.id,
            kernel=standing.label,
            started=run.started,
            triggers=sorted({wish.trigger for wish in run.wishes}),
            task_ids=[wish.task_id for wish in run.wishes],
            event_ids=list(dict.fromkeys(wish.event_id for wish in run.wishes if wish.event_id)),
            **fields,
        )

    def _unanswered(self, agent: Agent, run: Run, standing: Standing, why: str) -> list[Record]:
        if run.battery != "probes":
            return []
        return [self._probe_report(agent, run, standing, outcome="inconclusive", summary=f"ICM inconclusive: {why}.")]

    def _put_off(self, agent: Agent, run: Run, standing: Standing, why: str) -> None:
        """An operator who waits for the run is told now. Every other wish waits for the target."""
        again = datetime.now(UTC) + timedelta(seconds=self._store.settings.breaker.pause)
        told = run.model_copy(update={"wishes": [wish for wish in run.wishes if wish.trigger == "operator"]})
        kept = [wish.model_copy(update={"not_before": again}) for wish in run.wishes if wish.trigger != "operator"]
        self._end(agent, told, self._unanswered(agent, told, standing, why) if told.wishes else [], kept)

    def _end(self, agent: Agent, run: Run, records: list[Record], kept: list[Wish] | None = None) -> None:
        def note(found: Probed | None) -> Probed:
            past = found or Probed()
            past.served = [*past.served, *(wish.task_id for wish in run.wishes)][-_REMEMBERED_TASKS:]
            past.last_asked = datetime.now(UTC)
            for record in records:
                if isinstance(record, ProbeReport):
                    past.last_run = record.time
                elif isinstance(record, CanaryReport) and record.fingerprint:
                    past.canaries = record.fingerprint
            return past

        def clear(work: Work) -> None:
            if work.run and work.run.id == run.id:
                work.run, work.wishes = None, [*(kept or ()), *work.wishes]

        self._store.log.append(records)
        self._queue.probed.update(agent.key, note)
        self._queue.change_work(agent, clear)
