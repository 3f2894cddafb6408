"""Decides which spans of a trace become events, so that each call of a model or a tool counts once."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from keelwatch.errors import fault_of
from keelwatch.producers.files.history import phases
from keelwatch.producers.files.history.calls import model_event, tool_event
from keelwatch.producers.files.history.lineage import SpanTree
from keelwatch.producers.files.history.observations import MODEL, TOOL, TRACE, Observation
from keelwatch.producers.files.history.spill import Kept, Outcome
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.messages import latest_first, question_in
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.traced import traced_input, traced_output, traced_result

SAME_CALL = "another span of the same call"
_UNREAD = "of its model calls have an input or an output of an unknown shape, which is kept in the metadata"
_COMPARED = 8


class _Call(NamedTuple):
    kept: Kept
    event: Json


class TraceReading:
    """One trace, read in order of time. Only the spans of the call at hand are in memory."""

    def __init__(self, tree: SpanTree, load: Callable[[Kept], Observation]) -> None:
        self._tree, self._load = tree, load
        self._done = {kept.number for inner in tree.nested.values() for kept in inner}
        self._phases: dict[tuple[str, str], list[Kept]] = defaultdict(list)
        for kept in tree.spans:
            if kept.head.kind in (MODEL, TOOL) and (call := phases.call_of(kept.head.name)):
                self._phases[kept.head.kind, call].append(kept)
        self._models = [kept for kept in tree.spans if kept.head.kind == MODEL]
        self._asked_for: Counter[str] = Counter()
        self._tools: dict[int, str] = {}
        self._recent: deque[_Call] = deque(maxlen=_COMPARED)
        self._has_tools = any(kept.head.kind == TOOL for kept in tree.spans)

    def outcomes(self) -> Iterator[Outcome]:
        for kept in filter(None, (self._tree.trace, *self._tree.spans)):
            if kept.number not in self._done:
                try:
                    yield from self._read(kept)
                except Exception as error:
                    yield Outcome(kept, fault=fault_of(error))

    def _read(self, kept: Kept) -> Iterator[Outcome]:
        kind = kept.head.kind
        if kind == TRACE and not self._tree.spans:
            yield self._whole_trace(kept)
        elif kind == MODEL:
            yield from self._model(kept)
        elif kind == TOOL or (kind in ("span", "chain") and self._runs_a_tool(kept)):
            yield from self._tool(kept)
        else:
            yield Outcome(kept, passed_over=kind)

    def _whole_trace(self, kept: Kept) -> Outcome:
        """An export of traces alone has what the app was asked, and what it answered."""
        event = model_event(self._load(kept))
        if not event or event["request"] is None or event["response"] is None:
            return Outcome(kept, passed_over=TRACE)
        return self._outcome(kept, event)

    def _observation(self, kept: Kept) -> tuple[Observation, list[Outcome]]:
        """With its later phases, which are passed over."""
        if not (all_phases := self._phases.get((kept.head.kind, phases.call_of(kept.head.name) or ""))):
            return self._load(kept), []
        later = [each for each in all_phases if each.number != kept.number and each.number not in self._done]
        self._done.update(each.number for each in later)
        return phases.joined([*map(self._load, all_phases)]), [Outcome(each, passed_over=SAME_CALL) for each in later]

    def _model(self, outermost: Kept) -> Iterator[Outcome]:
        calls: list[_Call] = []
        within: dict[int, list[_Call]] = defaultdict(list)
        # The innermost come first, as they are nearest to what the model said.
        for kept in reversed([outermost, *self._tree.nested.get(outermost.number, ())]):
            try:
                seen, later = self._observation(kept)
                yield from later
                event = model_event(self._with_answer(kept, seen))
            except Exception as error:
                yield Outcome(kept, fault=fault_of(error))
                continue
            inner = within[kept.number]
            if not (seen.end or seen.output or seen.error is not None or (event and _is_answered(event))):
                yield Outcome(kept, passed_over="unfinished model call")
            elif event is None:
                yield Outcome(kept, passed_over=SAME_CALL if inner else _why_unread(seen))
            elif all(_are_different(event, call.event) for call in inner):
                calls.append(_Call(kept, event))
                for up in self._tree.above(kept):
                    within[up.number].append(calls[-1])
            else:
                if len(inner) == 1:
                    inner[0].event.update(_merged(inner[0].event, event))
                yield Outcome(kept, passed_over=SAME_CALL)
        for call in reversed(calls):
            yield self._taken(call)

    def _taken(self, call: _Call) -> Outcome:
        kept, event = call
        # Tracers that do not know of each other make siblings.
        for other, earlier in self._recent:
            is_same = all(event.get(name) == earlier.get(name) for name in ("request", "response", "error"))
            is_same &= _is_answered(event) or bool(event.get("error"))
            is_at_once = kept.head.start < other.head.end and other.head.name != kept.head.name
            if is_same and is_at_once and _tools_of(event) == _tools_of(earlier) and _may_be_one(event, earlier):
                return Outcome(kept, passed_over=SAME_CALL)
        if event["request"] is None and (question := self._open_question(kept)):
            event["request"] = question
        self._recent.append(call)
        self._asked_for.update(_tools_of(event))
        self._has_tools |= bool(event["tool_calls"])
        is_unread = "output" in event["metadata"] or (event["request"] is None and "input" in event["metadata"])
        return self._outcome(kept, event)._replace(notice=_UNREAD if is_unread else None)

    def _open_question(self, kept: Kept) -> str | None:
        """For a call that was sent no question: that of the call before it, if it goes on with the same turn."""
        agent = self._tree.names_of(kept)["agent_id"]
        earlier = next((c for c in reversed(self._recent) if self._tree.names_of(c.kept)["agent_id"] == agent), None)
        if earlier is None:
            return None
        question: str | None = earlier.event["request"]
        if earlier.event["tool_calls"]:
            return question
        parent = next(self._tree.above(kept), None)
        asked = parent and question_in(latest_first(traced_input(self._load(parent).input).messages))
        return question if asked == question else None

    def _with_answer(self, kept: Kept, seen: Observation) -> Observation:
        """If a trace's last call lost its answer, the message that a span around it returned stands for that."""
        if seen.output or seen.error is not None or not seen.end or kept.number in self._tree.nested:
            return seen
        if all(later.number in self._done for later in self._models[-4:] if later.head.start > kept.head.start):
            for up in self._tree.above(kept) if kept in self._models[-4:] else ():
                output = self._load(up).output
                if decoded_object(output).get("role") and traced_output(output).answer:
                    return replace(seen, output=decoded(output))
        return seen

    def _runs_a_tool(self, kept: Kept) -> bool:
        """Older tracers have no kind for tools. Such a span has the name that a model asked for, or a tool's reply."""
        if kept.number in self._tree.around_tools:
            return False
        if self._asked_for[kept.head.name] > 0:
            return True
        message = traced_result(self._load(kept).output)[1] if kept.head.kind == "span" else None
        return message is not None and message.get("name") == kept.head.name

    def _tool(self, kept: Kept) -> Iterator[Outcome]:
        seen, later = self._observation(kept)
        yield from later
        event = tool_event(seen)
        name = event["tool_use"]["name"]
        nearest = next((up for up in self._tree.above(kept) if up.number in self._tools or up.head.kind == MODEL), None)
        # Google's agent kit adds a span for the results of parallel calls together.
        if (nearest and self._tools.get(nearest.number) == name) or name.startswith("(merged"):
            yield Outcome(kept, passed_over=SAME_CALL)
        else:
            self._tools[kept.number], self._has_tools = name, True
            self._asked_for -= Counter([name])
            yield self._outcome(kept, event)

    def _outcome(self, kept: Kept, event: Json) -> Outcome:
        seen, names = self._load(kept), self._tree.names_of(kept)
        # Other calls get their conversation from their messages. A tool's event has none.
        if self._has_tools and not names["conversation_id"]:
            names["conversation_id"] = seen.trace_id
        return Outcome(kept, {"id": seen.event_id or seen.id, **names, **event}, kept.head.start)


def _why_unread(seen: Observation) -> str:
    return "model call of an unknown shape" if seen.input or seen.output else "model call without content"


def _tools_of(event: Json) -> list[str]:
    return [str(flat_call(call).get("name")) for call in event.get("tool_calls") or ()]


def _is_answered(event: Json) -> bool:
    return bool(event["response"] is not None or event["tool_calls"])


def _may_be_one(event: Json, other: Json) -> bool:
    ids = {each["metadata"].get("response_id") for each in (event, other)} - {None}
    return len(ids) < 2 and len({each["model"] for each in (event, other)} - {None}) < 2 + len(ids)


def _are_different(outer: Json, inner: Json) -> bool:
    """Only if both halves show it. A wrapper may reword one, or have it in another form."""
    halves = [(outer[name], inner[name]) for name in ("request", "response")]
    return all(one and other and one not in other and other not in one for one, other in halves)


def _merged(inner: Json, outer: Json) -> Json:
    """The account of a call that tells more, with what only the other has."""

    def told(event: Json) -> tuple[bool, ...]:
        halves = (event["request"] is not None, _is_answered(event) and not event.get("error"))
        return (*halves, bool(event["tool_calls"]), bool(event["tool_definitions"]))

    best, other = (outer, inner) if told(outer) > told(inner) else (inner, outer)
    merged = {name: other.get(name) if best.get(name) is None else best[name] for name in inner | outer}
    merged |= {"error": best.get("error"), "messages": best["messages"]}
    if _is_answered(best) or best.get("error"):
        merged |= {name: best[name] for name in ("response", "tool_calls", *["model"] * bool(best.get("error")))}
    # One may have only the alias that was asked for, which would look like a change of model.
    if merged["model"] and (other["model"] or "").startswith(merged["model"]):
        merged["model"] = other["model"]
    dropped = ("input", "output", "cut_by", "http_status", "incomplete")
    return merged | {"metadata": {k: v for k, v in other["metadata"].items() if k not in dropped} | best["metadata"]}
