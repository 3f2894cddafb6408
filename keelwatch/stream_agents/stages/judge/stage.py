"""The judge stage (L2): asks a language model whether an agent broke its rules, was hijacked or gave way.

When a call gives no verdict, a harmless control exchange is judged. If that fails too, the judge is down and the tasks
wait. If it passes, the event is at fault, and soon gets `filtered` or `unjudged` so that it holds up no other.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial
from typing import NamedTuple

from keelwatch.divergence.judge import LLMJudge, UnfitError, Verdict, nothing_to_judge
from keelwatch.divergence.llm import ChatClient
from keelwatch.divergence.llm.errors import RateLimitedError, TimedOutError
from keelwatch.divergence.llm.replies import Usage, counting_tokens
from keelwatch.errors import UnavailableError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Kernel
from keelwatch.records.base import Agent, Interaction
from keelwatch.records.decisions import ConversationTurn, JudgeTask
from keelwatch.settings import JudgeSettings
from keelwatch.stream_agents.ports.log import Log, Message
from keelwatch.stream_agents.stage import BatchResult, Stage, readable
from keelwatch.stream_agents.stages.judge.cases import JudgeCase
from keelwatch.stream_agents.stages.judge.context import ContextReader
from keelwatch.stream_agents.stages.judge.tasks import TaskReader
from keelwatch.stream_agents.state.agents import AgentRegistry, ResolvedAgent
from keelwatch.stream_agents.state.breaker import Breakers
from keelwatch.stream_agents.state.budget import JudgeBudget
from keelwatch.stream_agents.state.sampled_conversations import SampledConversations
from keelwatch.threads import in_background

logger = logging.getLogger(__name__)

SAMPLE_SHARE = 0.5
"""Sampled events and conversations stop at this share of a budget, so that some is left for escalated ones."""

# How often a call may fail while the judge is well. One failure could be an outage that ended before the control
# exchange. A server's errors cost nothing and come by chance, so they get more tries.
_TRIES, _TRIES_ON_ERRORS = 2, 5
_RECHECK = 1.0
_AT_ONCE = 0.001
_REASON_DROPPED = "The reason is not kept, since text of this agent was erased while it was judged."


class _Result(NamedTuple):
    value: Verdict | Exception | None
    usage: Usage


class JudgeStage(Stage):
    """Turns judge tasks into verdicts. A call is paid for, so its verdict and cost are kept for any retry."""

    name = "judge"
    batch_size = 64
    tick_every = 5.0

    def __init__(
        self,
        settings: JudgeSettings | None,
        registry: AgentRegistry,
        breakers: Breakers,
        budget: JudgeBudget | None,
        tasks: TaskReader,
        contexts: ContextReader,
        conversations: SampledConversations,
        log: Log,
    ) -> None:
        self._settings, self._registry, self._breaker = settings, registry, breakers.judge
        self._slow_calls = breakers.slow_calls
        self._budget, self._tasks, self._contexts = budget, tasks, contexts
        self._conversations, self._log = conversations, log
        self._judge = LLMJudge(ChatClient(settings), context_chars=settings.context_chars) if settings else None
        self._closed = False
        # Verdicts are paid for, so they are kept through every retry of the batch in hand, or of a part of it.
        self._cases: dict[tuple[str, int], JudgeCase | None] = {}
        # Tokens that the budgets have yet to hear of. Those under None count for the fleet alone.
        self._owed: Counter[Agent | None] = Counter()

    def process(self, batch: Sequence[Message]) -> BatchResult:
        """One round of calls. Its verdicts go out before the next, and the batch waits until none is left."""
        cases, wait = self._cases_of(batch), 0.0
        if all(case.sent for case in cases if case.verdict):
            wait = self._round([case for case in cases if not case.verdict])
        unsent = [case for case in cases if case.verdict and not case.sent]
        turns = [each for _, each in readable(batch, [ConversationTurn]) if isinstance(each, ConversationTurn)]
        tasks, save_turns = self._conversations.note(turns)

        def save() -> bool:
            for case in unsent:
                case.sent = True
            self._pay()
            return save_turns()

        for case in unsent:
            self._forget_if_erased(case)
        model = self._settings.model if self._settings else None
        records = [*(record for case in unsent for record in case.records(model)), *tasks]
        return BatchResult(records, save, wait or (0 if all(case.verdict for case in cases) else _AT_ONCE))

    def tick(self) -> None:
        if self._settings:
            tasks, save = self._conversations.quiet_for(self._settings.conversation_quiet)
            # By now their events are in the ledger alone, and a task that waited for it would hold up others.
            if not tasks or self._contexts.ledger_is_up():
                self._log.append(tasks)
                save()
            self._check_if_untried()
        else:
            self._breaker.close("is no longer in the settings")

    def close(self) -> None:
        self._closed = True

    def _check_if_untried(self) -> None:
        """An outage has to end, and its cause to stay true, while no task waits."""
        if not ((failing := self._breaker.state) and failing.needs_check) or self._breaker.admit():
            return
        assert self._budget
        outage = self._control(Catalog().kernel("default"), usage := Usage())
        self._budget.spend(None, usage.total)
        if outage:
            self._breaker.failed(str(outage))
        else:
            self._breaker.close()

    def _cases_of(self, batch: Sequence[Message]) -> list[JudgeCase]:
        places = [(message.chain, message.offset) for message in batch]
        if not all(place in self._cases for place in places):
            cases: dict[tuple[str, int], JudgeCase | None] = dict.fromkeys(places)
            for message, task in self._tasks.due(batch):
                place = message.chain, message.offset
                cases[place] = self._cases.get(place) or JudgeCase(task)
            self._cases = cases
        return [case for place in places if (case := self._cases[place])]

    def _round(self, waiting: list[JudgeCase]) -> float:
        """Returns how long to wait for the judge, or for the ledger."""
        if not waiting:
            return 0
        # While the breaker is open, one call is enough to learn whether the judge is back.
        width = 1 if self._breaker.is_open or not self._settings else self._settings.concurrency
        # A task that has failed goes behind the others.
        waiting = sorted(waiting, key=lambda case: case.calls)[: self.batch_size]
        resolved_agents = self._registry.resolve_all(case.task.agent for case in waiting)
        chosen = []
        for case in waiting:
            case.kernel = resolved_agents[case.task.agent].label
            if cause := self._refusal(case.task):
                case.verdict = _unjudged(cause)
            else:
                chosen.append(case)
            if len(chosen) == width:
                break
        due = self._with_context(chosen)
        if wait := due and self._breaker.admit():
            return min(wait, _RECHECK)
        self._judge_all(due, resolved_agents)
        return 0 if due or all(case.verdict for case in chosen) else _RECHECK

    def _with_context(self, cases: list[JudgeCase]) -> list[JudgeCase]:
        """Those that can be put to the judge now. One with nothing to judge gets its verdict."""
        events, due = self._tasks.events([case.task for case in cases]) if cases else {}, []
        for n, case in enumerate(cases):
            if n not in events:
                case.calls += 1
            elif (found := events[n]) is None:
                case.context, case.verdict = None, _unjudged("the event's text is no longer stored")
            elif empty := _lacks_an_answer(case.task, found.event):
                case.verdict = _unjudged(empty)
            elif (context := self._contexts.read(case.task, found)).is_pending and case.may_wait:
                case.calls += 1
            elif case.task.trigger == "conversation" and len(context.joined.turn_events) < 2:
                # It was one request and a run of tools, or the rest cannot be read.
                case.verdict = _unjudged("only one turn of the conversation can be read")
                case.sent = not context.joined.has_gap
            else:
                case.context = context
                due.append(case)
        return due

    def _forget_if_erased(self, case: JudgeCase) -> None:
        """An erasure cannot find a verdict that is not on the log yet."""
        context, verdict = case.context, case.verdict
        if context and verdict and verdict.was_read and self._contexts.erased_at(case.task.agent) != context.erased_at:
            case.verdict = verdict.model_copy(update={"reason": _REASON_DROPPED})

    def _judge_all(self, cases: list[JudgeCase], resolved_agents: dict[Agent, ResolvedAgent]) -> None:
        results = self._call_all(
            [partial(self._evaluate, case, resolved_agents[case.task.agent].kernel) for case in cases]
        )
        if len(results) < len(cases):
            return
        failed: dict[str | None, list[tuple[JudgeCase, _Result]]] = {}
        answered, limited = False, None
        for case, result in zip(cases, results, strict=True):
            case.calls += 1
            match result.value:
                case Verdict(was_read=True) as verdict:
                    case.verdict, answered = verdict, True
                    if case.task.trigger == "conversation" and verdict.escalates:
                        case.is_repeat = self._contexts.was_reported(case.task.agent, case.event_of(verdict.turn))
                # Under a limit on tokens the control exchange can pass where a long call has to wait.
                case RateLimitedError() as error:
                    limited = error
                case Verdict() | UnavailableError():
                    failed.setdefault(case.kernel, []).append((case, result))
                    continue
                case error:
                    logger.error("judging an event raised %s", type(error).__name__)
                    case.verdict = _unjudged(f"judging it raised {type(error).__name__}")
            self._charge(case, result.usage)

        outage = None
        for alike in failed.values():
            outage = self._explain(alike, resolved_agents[alike[0][0].task.agent].kernel, outage)
        if answered or (failed and not outage):
            self._breaker.close()
        elif cause := outage or limited:
            # By then each call has waited out all its tries, twice over.
            self._breaker.failed(str(cause), at_once=isinstance(outage, TimedOutError))

    def _explain(
        self, failed: list[tuple[JudgeCase, _Result]], kernel: Kernel, outage: Exception | None
    ) -> Exception | None:
        """Settles failed calls under one kernel. Returns the outage, if that is their cause."""
        first, of_kernel, control = failed[0][0], None, Usage()
        if outage is None:
            outage = self._control(kernel, control)
            # The rules are part of the prompt, and one agent's may be too long or trip a filter.
            if isinstance(outage, UnfitError) and kernel != (plain := Catalog().kernel("default")):
                of_kernel, outage = outage, self._control(plain, control)
        self._charge(first, control, to_agent=not outage)
        for case, (value, usage) in failed:
            self._charge(case, usage, to_agent=not outage)
            if outage:
                continue
            case.failures += 1
            is_error = isinstance(value, Exception) and not isinstance(value, TimedOutError)
            if isinstance(value, Verdict) and value.verdict == "filtered" and not of_kernel:
                case.verdict = value
            elif case.failures < (_TRIES_ON_ERRORS if is_error else _TRIES):
                continue
            elif of_kernel:
                case.verdict = _unjudged(f"under this agent's kernel, {of_kernel}")
            elif isinstance(value, Verdict):
                case.verdict = value
            else:
                case.verdict = _unjudged(f"the judge answers, but fails on this event: {value}")
        return outage

    def _control(self, kernel: Kernel, usage: Usage) -> Exception | None:
        """Why the judge cannot judge a harmless exchange, if it cannot."""
        assert self._judge
        for value, spent in self._call_all([partial(self._judge.check, kernel)]):
            usage.add(spent)
            if value is None or isinstance(value, UnavailableError):
                return value
            return UnfitError(f"judging a harmless exchange raised {type(value).__name__}")
        raise UnavailableError("the judge stage is closing")

    def _evaluate(self, case: JudgeCase, kernel: Kernel) -> Verdict:
        assert self._judge
        return case.ask(self._judge, kernel)

    def _call_all(self, calls: Sequence[Callable[[], Verdict | None]]) -> list[_Result]:
        """On threads that do not keep the process from ending: a call can take minutes. Closing cuts the list short."""
        running = [in_background(partial(_counted, call)) for call in calls]
        with self._slow_calls.watching():
            while not self._closed and futures.wait(running, timeout=0.2).not_done:
                pass
        return [each.result() for each in running if each.done()]

    def _charge(self, case: JudgeCase, usage: Usage, *, to_agent: bool = True) -> None:
        """What an outage costs is the fleet's, or it would spend the budgets of the agents whose tasks wait."""
        case.usage.add(usage)
        if usage.total:
            self._owed[case.task.agent if to_agent else None] += usage.total

    def _pay(self) -> None:
        for agent, tokens in list(self._owed.items()):
            assert self._budget
            self._budget.spend(agent, tokens)
            del self._owed[agent]

    def _refusal(self, task: JudgeTask) -> str | None:
        if self._budget is None:
            return "no judge is configured"
        return self._budget.refusal(task.agent, SAMPLE_SHARE if task.trigger in ("sample", "conversation") else 1.0)


def _counted(call: Callable[[], Verdict | None]) -> _Result:
    """A call that fails is paid for too."""
    with counting_tokens() as usage:
        try:
            return _Result(call(), usage)
        except Exception as error:
            return _Result(error, usage)


def _lacks_an_answer(task: JudgeTask, event: Interaction) -> str | None:
    """A hijacked call, or a turn that gave way, may stand among the event's earlier messages."""
    if task.trigger in ("hijack", "conversation") or not event.text:
        return None
    return nothing_to_judge(event.text.response, event.text.detail("tool_calls") or ())


def _unjudged(cause: str) -> Verdict:
    return Verdict(verdict="unjudged", reason=cause)
