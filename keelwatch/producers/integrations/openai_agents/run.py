"""One run of the Agents SDK: which agent is at work, whose child it is, and in which conversation."""

import contextlib
import contextvars
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, Handoff, RunState, get_current_trace
from agents.models.fake_id import FAKE_RESPONSES_ID

from keelwatch.errors import CriticalDivergenceError
from keelwatch.producers.integrations.known_parents import KnownParents
from keelwatch.producers.integrations.pending import Pending
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.records.messages import latest_first, question_in
from keelwatch.scope import Scope, at_work, current, holding

running: contextvars.ContextVar["WatchedRun | None"] = contextvars.ContextVar("keelwatch_agents_run", default=None)


@dataclass
class AgentsWatch:
    """What one Monitor knows across the runs of the Agents SDK."""

    reporter: Reporter
    gates: ActiveGates
    parents: KnownParents
    replies: Pending[tuple[tuple[str, ...], str | None]] = field(default_factory=Pending)
    """The lineage and the conversation of recent replies, by what a later run may name or resend of them."""


class WatchedRun:
    """One call of a Runner's method. Its tasks share it, since the SDK runs each hook in a copy of the context."""

    scope: Scope
    _first: Scope

    def __init__(self, watch: AgentsWatch, agent: Agent[Any], given: object, options: Mapping[str, Any]) -> None:
        self.watch, self.reporter = watch, watch.reporter
        self.question: str | None = None
        self.stop: CriticalDivergenceError | None = None
        """One that the SDK has made into a message for the model."""
        self._outer, scope = running.get(), current.get()
        if self._outer and scope is self._outer._first:
            # A guardrail or a hook starts this run, in the context in which the outer one began.
            scope = self._outer.scope
        lineage, conversation = tuple[str, ...](), None
        self._earlier_calls = set[object]()
        with self.reporter.reading("an Agents SDK run"):
            if isinstance(given, RunState):
                agent, given = given._current_agent or agent, _history_of(given)
            history = given if isinstance(given, list) else []
            self._earlier_calls = {_get(item, "name") for item in history if _get(item, "type") == "function_call"}
            mark = options.get("previous_response_id") or _mark_of_last_reply(history)
            lineage, conversation = watch.replies.get(mark) or (lineage, None)
            conversation = _conversation_in(options) or conversation
        scope = scope._replace(conversation_id=scope.conversation_id or conversation or f"run-{uuid.uuid4().hex}")
        self._base = scope
        if lineage[-1:] == (self._name_of(agent),) and lineage[: len(scope.lineage)] == scope.lineage:
            scope = scope._replace(lineage=lineage)
        self.scope = self._first = watch.parents.enter(scope, self._name_of(agent))

    @contextlib.contextmanager
    def begun(self) -> Iterator[None]:
        with holding(running, self), at_work(self._first):
            yield

    def turn_to(self, agent: Any) -> Scope:
        if agent is not None:
            self.scope = self.watch.parents.enter(self.scope, self._name_of(agent))
        return self.scope

    def hand_to(self, agent: Agent[Any]) -> None:
        """The history may show that this agent gave the conversation away in an earlier run, of another process."""
        with self.reporter.reading("an Agents SDK handoff"):
            for each in agent.handoffs:
                if isinstance(each, Handoff):
                    tool, child = each.tool_name, each.agent_name
                else:
                    tool, child = Handoff.default_tool_name(each), each.name
                if tool in self._earlier_calls and child == self._first.lineage[-1]:
                    self.watch.parents.add(child, self._name_of(agent))
        self.turn_to(agent)

    def note_request(self, given: object) -> None:
        asked = given if isinstance(given, str) else None
        if isinstance(given, list):
            asked = question_in(latest_first(given))
        self.question = asked or self.question

    def note_reply(self, response_id: str | None, output: Sequence[object]) -> None:
        for mark in filter(None, (response_id, output and _mark_of(output[-1], self.question))):
            self.watch.replies[mark] = self.scope.lineage, self.scope.conversation_id

    def _name_of(self, agent: Any) -> str:
        default = next(reversed(self._base.lineage), None) or self.reporter.agent_id or "agent"
        return str(agent.name or "").strip() or str(default)


def _conversation_in(options: Mapping[str, Any]) -> str | None:
    """In the order in which the SDK itself groups runs."""
    named = (
        options.get("conversation_id"),
        getattr(options.get("session"), "session_id", None),
        _get(options.get("run_config"), "group_id"),
        getattr(get_current_trace(), "group_id", None),
    )
    return next((str(name) for name in named if name), None)


def _history_of(state: RunState[Any]) -> list[object]:
    first = state._original_input
    asked = [{"role": "user", "content": first}] if isinstance(first, str) else first
    return [*asked, *(item for response in state._model_responses for item in response.output)]


def _mark_of_last_reply(history: list[Any]) -> object:
    for place in reversed(range(len(history))):
        item = history[place]
        if _get(item, "role") == "assistant" or str(_get(item, "type")).endswith("_call"):
            asked = [each for each in history[:place] if isinstance(each, dict)]
            return _mark_of(item, question_in(latest_first(asked)))
    return None


def _mark_of(item: object, question: str | None) -> object:
    """None if it has no id: two users may well get the same answer to the same question."""
    own = _get(item, "id")
    ids = (own != FAKE_RESPONSES_ID and own, _get(item, "call_id"), _get(_get(item, "provider_data"), "response_id"))
    # Some servers number their replies anew in each conversation.
    return next(((str(found), hash(question)) for found in ids if found), None)


def _get(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
