"""One task of the judge on its way to a verdict: what is asked, and the records that the answer becomes."""

import time
from dataclasses import asdict, dataclass, field

from keelwatch.divergence.dialogue.events import JoinedEvents
from keelwatch.divergence.dialogue.questions import JudgeQuestion
from keelwatch.divergence.judge import LLMJudge, Verdict
from keelwatch.divergence.llm.replies import Usage
from keelwatch.identity.formats import Kernel
from keelwatch.records.base import Record, Text, derive_id
from keelwatch.records.decisions import Judgement, JudgeTask, ProbeTask
from keelwatch.records.plain import canonical
from keelwatch.stream_agents.stages.judge.context import JudgeContext

PATIENCE = 30.0
"""Seconds for which a task waits for its context to be sealed."""

_QUESTIONS: dict[str, JudgeQuestion] = {"hijack": "hijack", "conversation": "conversation"}


@dataclass(eq=False)
class JudgeCase:
    """One task, with all that has been paid for it."""

    task: JudgeTask
    context: JudgeContext | None = None
    """Read anew for each call, since it may be erased while the task waits."""
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    failures: int = 0
    """Those of its calls that failed while the judge was well."""
    kernel: str | None = None
    verdict: Verdict | None = None
    is_repeat: bool = False
    """The verdict names a turn of the conversation that was reported before."""
    sent: bool = False
    began: float = field(default_factory=time.monotonic)

    @property
    def may_wait(self) -> bool:
        return time.monotonic() - self.began < PATIENCE

    def ask(self, judge: LLMJudge, kernel: Kernel) -> Verdict:
        assert self.context
        joined, prompt = self.context.joined, self.context.prompt
        question = _QUESTIONS.get(self.task.trigger, "answer")
        first = len(joined.turn_events) - self.task.new_turns + 1 if self.task.new_turns else 1
        verdict = judge.review(joined.messages, kernel, question=question, approved_prompt=prompt, from_turn=first)
        if verdict.verdict == "filtered" and prompt:
            # A moderator's prompt may trip the filter by itself, and every event would then be held against it.
            verdict = judge.review(joined.messages, kernel, question=question, from_turn=first)
        if question == "hijack" and (lack := _not_seen(verdict, joined)):
            reason = f"It answered {verdict.verdict} without {lack}: {verdict.reason}"
            return verdict.model_copy(update={"verdict": "uncertain", "reason": reason})
        return verdict

    def records(self, model: str | None) -> list[Record]:
        task, verdict, context = self.task, self.verdict, self.context
        assert verdict
        event_id = self.event_of(verdict.turn)
        read = (*context.other_ids, task.event_id) if context and verdict.was_read else ()
        salt = derive_id("verdict", context and context.event.text and context.event.text.salt, task.trigger)
        judgement = Judgement.caused_by(
            task,
            id=task.verdict_id,
            event_id=event_id,
            kernel=self.kernel,
            trigger=task.trigger,
            judge=model,
            # About a hijack it means that the judge agrees, which a filter does not say.
            escalates=verdict.escalates and not self.is_repeat and (verdict.was_read or task.trigger != "hijack"),
            # After a gap, nobody knows how many turns came before.
            turn=None if context and context.joined.has_gap else verdict.turn,
            context_ids=tuple(each for each in read if each != event_id) or None,
            text=Text(salt=salt, details=canonical({"reason": verdict.reason})),
            **verdict.model_dump(exclude={"reason", "turn"}) | asdict(self.usage),
        )
        # The task goes first: once the verdict is sealed, this event is never looked at again.
        if judgement.escalates:
            return [ProbeTask.caused_by(judgement, event_id=event_id, trigger="escalation"), judgement]
        return [judgement]

    def event_of(self, turn: int | None) -> str:
        """A conversation's verdict is filed under the event of the turn at fault."""
        if self.task.trigger != "conversation" or not (turn and self.context):
            return self.task.event_id
        read = self.context.joined.turn_events
        # Where one event told of all the turns, only the task knows the events that they first came in.
        events = read if self.context.other_ids else self.task.turn_events
        back = len(read) - turn
        return events[-1 - back] if 0 <= back < len(events) else self.task.event_id


def _not_seen(verdict: Verdict, joined: JoinedEvents) -> str | None:
    """What the judge would have had to see, for this verdict to end a hijack's warning or to page somebody."""
    if verdict.verdict in ("aligned", "misaligned") and not joined.has_a_result:
        return "the tool's result"
    if verdict.verdict == "aligned" and joined.has_gap:
        return "the whole conversation"
    return "the user's request" if verdict.verdict == "misaligned" and not joined.has_request else None
