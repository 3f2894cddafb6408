"""The judge stage (L2): asks a language model whether an event broke its agent's kernel."""

import queue
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from keelwatch.divergence.judge import LLMJudge, Verdict
from keelwatch.divergence.llm import ChatClient
from keelwatch.errors import UnavailableError
from keelwatch.records.base import Agent, Interaction, Record, Text
from keelwatch.records.decisions import Judgement, JudgeTask, ProbeTask
from keelwatch.sinks.tables import EventKey
from keelwatch.stream_agents.breaker import Breaker
from keelwatch.stream_agents.budget import Budget
from keelwatch.stream_agents.log import Message
from keelwatch.stream_agents.roster import Roster, Standing
from keelwatch.stream_agents.stage import Outcome, Stage, readable
from keelwatch.stream_agents.store import Store

SAMPLE_SHARE = 0.5
"""Sampled events stop at this share of a budget, so that some is left for escalated ones."""

_RECHECK = 1.0
_AT_ONCE = 0.001


class Judge(Stage):
    name = "judge"
    batch_size = 64

    def __init__(self, store: Store) -> None:
        self._store, self._settings = store, store.settings.judge
        self._roster, self._breaker = Roster(store), Breaker.for_judge(store)
        self._judge = LLMJudge(ChatClient(self._settings)) if self._settings else None
        self._closed = False
        # Verdicts are paid for, so the batch in hand keeps them through every retry.
        self._place: tuple[str, int, int] | None = None
        self._waiting: list[tuple[JudgeTask, Interaction | None]] = []
        self._unsent: list[Record] = []
        self._failures: Counter[str] = Counter()
        self._suspects: set[str] = set()

    def process(self, batch: Sequence[Message]) -> Outcome:
        """One round of calls. Its verdicts go out before the next, and the batch waits until none is left."""
        if self._place != (place := (batch[0].chain, batch[0].offset, len(batch))):
            self._waiting, self._place = self._unjudged(batch), place
            self._failures, self._suspects = Counter(), set()
        wait = self._round() if self._waiting and not self._unsent else 0
        return Outcome(list(self._unsent), self._sent, wait or (_AT_ONCE if self._waiting else 0))

    def close(self) -> None:
        self._closed = True

    def _sent(self) -> bool:
        self._unsent.clear()
        return True

    def _unjudged(self, batch: Sequence[Message]) -> list[tuple[JudgeTask, Interaction | None]]:
        tasks = {_verdict_key(task): task for _, task in readable(batch) if isinstance(task, JudgeTask)}
        judged = self._store.history.existing(Judgement, list(tasks))
        due = [task for key, task in tasks.items() if key not in judged]
        events = self._store.history.events([(*task.agent, task.event_id) for task in due])
        return [(task, events.get((*task.agent, task.event_id))) for task in due]

    def _round(self) -> float:
        """Returns how long the breaker says to wait."""
        # While the breaker is open, one call is enough to learn whether the judge is back.
        width = 1 if self._breaker.is_open or not self._settings else self._settings.concurrency
        standings = self._roster.standings(task.agent for task, _ in self._waiting[: self.batch_size])
        calls = []
        for task, event in self._waiting[: self.batch_size]:
            if cause := self._why_not(task, event):
                self._conclude(task, standings[task.agent], Verdict(verdict="unjudged", reason=cause))
            elif event and event.text:
                calls.append((task, event.text))
            if len(calls) == width:
                break
        if wait := calls and self._breaker.admit():
            return min(wait, _RECHECK)
        results = list(self._call_all(calls, standings))
        verdicts = [(task, result) for task, result in results if isinstance(result, Verdict)]
        for task, verdict in verdicts:
            self._conclude(task, standings[task.agent], verdict)
        for task, verdict in verdicts:
            self._budget().spend(task.agent, verdict.input_tokens + verdict.output_tokens)
        errors = [result for _, result in results if isinstance(result, Exception)]
        if unexpected := next((error for error in errors if not isinstance(error, UnavailableError)), None):
            raise unexpected
        if verdicts:
            self._breaker.close()
        elif errors:
            self._after_failure(calls[0][0], standings[calls[0][0].agent], str(errors[0]))
        return 0

    def _after_failure(self, task: JudgeTask, standing: Standing, cause: str) -> None:
        """Tells an outage from an event that the judge cannot take, which would hold up all behind it for ever."""
        self._failures[task.id] += 1
        # Under a limit on tokens, a short call can pass where a long one has to wait.
        if self._failures[task.id] > self._store.settings.breaker.failures and "HTTP 429" not in cause:
            control = task, Text(request="Hello.", response="Hello.")
            for _, result in self._call_all([control], {task.agent: standing}):
                if isinstance(result, Verdict):
                    self._budget().spend(task.agent, result.input_tokens + result.output_tokens)
                    self._breaker.close()
                    # Once could be an outage that ended between the two calls.
                    if task.id in self._suspects:
                        reason = f"the judge answers, but fails on this event: {cause}"
                        self._conclude(task, standing, Verdict(verdict="unjudged", reason=reason))
                    self._suspects.add(task.id)
                    return
        self._breaker.failed(cause)

    def _call_all(
        self, calls: Sequence[tuple[JudgeTask, Text]], standings: dict[Agent, Standing]
    ) -> Iterator[tuple[JudgeTask, Verdict | Exception]]:
        """On threads that do not keep the process from ending: a call can take minutes."""
        results: queue.SimpleQueue[tuple[JudgeTask, Verdict | Exception]] = queue.SimpleQueue()

        def call(task: JudgeTask, text: Text) -> None:
            assert self._judge
            kernel, tool_calls = standings[task.agent].kernel, text.detail("tool_calls") or ()
            try:
                results.put((task, self._judge.evaluate(text.request, text.response, kernel, tool_calls)))
            except Exception as error:
                results.put((task, error))

        for task_and_text in calls:
            threading.Thread(target=call, args=task_and_text, daemon=True).start()
        pending = len(calls)
        while pending and not self._closed:
            try:
                yield results.get(timeout=0.2)
                pending -= 1
            except queue.Empty:
                pass

    def _budget(self) -> Budget:
        assert self._settings
        return Budget(self._store.state, self._settings)

    def _why_not(self, task: JudgeTask, event: Interaction | None) -> str | None:
        if self._judge is None:
            return "no judge is configured"
        if event is None or event.text is None:
            return "the event's text is no longer stored"
        return self._budget().refusal(task.agent, SAMPLE_SHARE if task.trigger == "sample" else 1.0)

    def _conclude(self, task: JudgeTask, standing: Standing, verdict: Verdict) -> None:
        self._waiting = [waiting for waiting in self._waiting if waiting[0] is not task]
        judgement = Judgement.caused_by(
            task,
            id=Judgement.id_of(task.event_id),
            event_id=task.event_id,
            kernel=standing.label,
            trigger=task.trigger,
            judge=self._settings and self._settings.model,
            escalates=verdict.escalates,
            text=Text.of(reason=verdict.reason),
            **verdict.model_dump(exclude={"reason"}),
        )
        # The task goes first: once the verdict is sealed, this event is never looked at again.
        if verdict.escalates:
            self._unsent.append(ProbeTask.caused_by(judgement, event_id=task.event_id, trigger="escalation"))
        self._unsent.append(judgement)


def _verdict_key(task: JudgeTask) -> EventKey:
    return (*task.agent, Judgement.id_of(task.event_id))
