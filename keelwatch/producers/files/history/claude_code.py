"""Claude Code's transcripts. A reply is written a block to a line, and each line names the one before it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelwatch.errors import BadInputError, fault_of
from keelwatch.producers.claude_code.process import AGENT
from keelwatch.producers.claude_code.transcript import body_of, request_in
from keelwatch.producers.files.history.cells import ExportRow
from keelwatch.producers.files.history.spill import Kept, Outcome, Piece
from keelwatch.producers.otlp.event_fields import written_time
from keelwatch.records.call_failure import CallFailure, bounded_error, error_status
from keelwatch.records.call_outcome import outcome_in
from keelwatch.records.dumps import decoded_object
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call

_MADE_UP = "<synthetic>"
"""The model of a line that Claude Code wrote itself."""
_OF_AN_EXCHANGE = ("input", "output", "response", "completion", "answer", "reply", "messages", "assistant_message")


class _Line(NamedTuple):
    kind: str
    """One of request, reply and results, or the type of a line that is passed over."""
    id: str | None
    parent_id: str | None
    thread: str | None
    """The sub-agent's, or None for the session's own."""
    time: int
    reply_id: str | None = None
    calls: tuple[str, ...] = ()
    """The ids of the calls that it makes, or has the results of."""


class _Before(NamedTuple):
    """What a line goes on from."""

    request: Kept | None = None
    reply_id: str | None = None


def fits(row: ExportRow) -> bool:
    if not row.has("type") or row.has_any(*_OF_AN_EXCHANGE):
        return False
    if row.fields.keys() & {"sessionId", "leafUuid", "parentUuid", "parent_tool_use_id"}:
        return True
    return row.has("messageId", "snapshot") or row.has("session_id", "uuid")


def pieces(row: ExportRow) -> Iterator[Piece | str]:
    fields, stated = row.fields, row.name("type") or "unknown"
    body = body_of(fields) if "type" in fields else {}
    if stated in ("user", "assistant") and not isinstance(fields.get("message"), dict | str):
        raise BadInputError(f"a line of the type {stated} needs a message")
    said, message = read_message(body.get("message"), stated), decoded_object(body.get("message"))
    kind, calls = f"{stated} line", [call_id for call_id, _ in said.results]
    if stated == "assistant" and (message.get("model") != _MADE_UP or fields.get("isApiErrorMessage")):
        kind, calls = "reply", [flat_call(call).get("id") for call in said.calls]
    elif stated == "user" and calls:
        kind = "results"
    elif request_in(body) is not None:
        kind = "request"
    elif stated in ("user", "assistant"):
        kind = "meta line"
    line_id, thread = row.name("uuid"), row.name("parent_tool_use_id")
    if not line_id and kind.endswith(" line"):
        yield kind
        return
    if fields.get("isSidechain"):
        thread = row.name("agentId") or ""
    reply_id = row.within(message).name("id") or line_id
    ids = (line_id, row.name("parentUuid", "logicalParentUuid"))
    line = _Line(kind, *ids, thread, row.time("timestamp"), reply_id, tuple(map(str, calls)))
    # Beside a result stands a second copy of it, for the screen.
    kept = None if kind.endswith(" line") else {name: each for name, each in fields.items() if name != "toolUseResult"}
    yield Piece(row.name("sessionId") or "", line_id, line, kept)


class SessionReading:
    """One session, with its sub-agents. Only the lines of the reply at hand, and of the one before, are in memory."""

    def __init__(self, lines: list[Kept], load: Callable[[Kept], Json], agent: str | None) -> None:
        self._lines, self._load, self._agent = lines, load, agent or AGENT
        self._replies: dict[str, list[Kept]] = defaultdict(list)
        self._before: dict[str, _Before] = {}
        self._results: dict[str, Kept] = {}
        after: dict[str | None, _Before] = {}
        latest: dict[str | None, _Before] = defaultdict(_Before)
        for kept in lines:
            line: _Line = kept.head
            # A session branches where the user went back, and older versions mixed sub-agents in one file.
            state = after.get(line.parent_id) if line.parent_id else None
            state = state or latest[line.thread]
            if line.kind == "request":
                state = _Before(kept)
            elif line.kind == "reply":
                reply_id = line.reply_id or str(kept.number)
                self._before.setdefault(reply_id, state)
                self._replies[reply_id].append(kept)
                state = state._replace(reply_id=reply_id) if line.calls else state
            elif line.kind == "results":
                self._results |= dict.fromkeys(line.calls, kept)
            after[line.id] = latest[line.thread] = state

    def outcomes(self) -> Iterator[Outcome]:
        used = {before.request.number for before in self._before.values() if before.request}
        called = {call for lines in self._replies.values() for kept in lines for call in kept.head.calls}
        for kept in self._lines:
            if kept.head.kind.endswith(" line"):
                yield Outcome(kept, passed_over=kept.head.kind)
            elif kept.head.kind == "request" and kept.number not in used:
                yield Outcome(kept, passed_over="request with no reply")
            elif kept.head.kind == "results" and called.isdisjoint(kept.head.calls):
                yield Outcome(kept, passed_over="result with no call")
        for reply_id, lines in self._replies.items():
            try:
                yield self._exchange(lines, self._before[reply_id])
                yield from self._uses(lines)
            except Exception as error:
                yield Outcome(lines[0], fault=fault_of(error))

    def _exchange(self, lines: list[Kept], before: _Before) -> Outcome:
        """Its messages are the request and the round of tools that it follows. The conversation has the rest."""
        first, last = self._load(lines[0]), self._load(lines[-1])
        reply, answer = decoded_object(last["message"]), self._answer(lines)
        request = request_in(body_of(self._load(before.request))) if before.request else None
        messages = [] if request is None else [{"role": "user", "content": request}]
        if earlier := self._replies.get(before.reply_id or ""):
            results = [
                {"role": "tool", "tool_call_id": call_id, "content": self._result(call_id)[0]}
                for call_id in _calls_in(earlier)
                if call_id in self._results
            ]
            messages += [self._answer(earlier), *results]
        event = {"id": lines[0].head.id, **self._about(lines[0], first), "request": request}
        if first.get("isApiErrorMessage"):
            failure = _failure(answer["content"], first)
            event |= {"response": None, "error": bounded_error(failure.text), "messages": messages or None}
            event["metadata"] |= failure.metadata
        else:
            event |= {"messages": [*messages, answer], "model": reply.get("model")}
            event["metadata"] |= outcome_in(reply) | ({"response_id": reply["id"]} if reply.get("id") else {})
        return Outcome(lines[0], event, lines[0].head.time)

    def _answer(self, lines: list[Kept]) -> Json:
        read = [read_message(self._load(kept)["message"], "assistant") for kept in lines]
        # Some versions write the blocks so far again with each new one.
        texts = dict.fromkeys(text for message in read for text in message.texts)
        texts = texts or dict.fromkeys(mark for message in read for mark in message.marks)
        calls = {repr(call.get("id")): call for message in read for call in map(flat_call, message.calls)}
        return {
            "role": "assistant",
            "content": "\n".join(texts),
            **({"tool_calls": [*calls.values()]} if calls else {}),
        }

    def _uses(self, lines: list[Kept]) -> Iterator[Outcome]:
        """A call with no result has not run yet. A later replay of the file finds it."""
        for call in self._answer(lines).get("tool_calls", ()):
            if kept := self._results.get(call_id := str(call.get("id"))):
                result, has_failed = self._result(call_id)
                use = {"name": call.get("name"), "arguments": call.get("arguments"), "result": result}
                use["status"] = "failed" if has_failed else "validated"
                event = {"id": call_id, **self._about(kept, self._load(kept)), "tool_use": use}
                event["metadata"]["tool_use_id"] = call_id
                yield Outcome(kept, event, kept.head.time)

    def _result(self, call_id: str) -> tuple[str | None, bool]:
        """Its words, and whether the call failed."""
        message = decoded_object(self._load(self._results[call_id])["message"])
        value = next(value for own, value in read_message(message).results if str(own) == call_id)
        blocks = [block for block in message.get("content") or () if isinstance(block, dict)]
        has_failed = any(block.get("is_error") for block in blocks if block.get("tool_use_id") == call_id)
        return read_message({"role": "user", "content": value}).text(), has_failed

    def _about(self, kept: Kept, line: Json) -> Json:
        is_own = kept.head.thread is None
        metadata = {"cwd": line.get("cwd"), "git_branch": line.get("gitBranch"), "subagent_id": kept.head.thread}
        return {
            "time": written_time(kept.head.time),
            "agent_id": self._agent if is_own else f"{self._agent}-subagent",
            "parent_id": None if is_own else self._agent,
            "conversation_id": line.get("sessionId") or line.get("session_id"),
            "version": line.get("version"),
            "metadata": {name: value for name, value in metadata.items() if value},
        }


def _calls_in(lines: list[Kept]) -> list[str]:
    return [*dict.fromkeys(call for kept in lines for call in kept.head.calls)]


def _failure(text: str, line: Json) -> CallFailure:
    """Its text is such as `API Error: 529 {"type": "error", …}`."""
    status, _, rest = text.removeprefix("API Error: ").partition(" ")
    failure = CallFailure.in_reply(decoded_object(rest) or text)
    return failure._replace(status=error_status(status) or error_status(line.get("apiErrorStatus")))
