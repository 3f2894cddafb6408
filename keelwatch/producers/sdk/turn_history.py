"""Puts together the conversation that led to a turn, and traces a call in it."""

import contextlib
import json
import weakref
from collections.abc import Collection, Iterator
from typing import NamedTuple

from keelwatch.hijack.actions import action_of
from keelwatch.hijack.trail import MOST_TEXTS, Origin, Trail
from keelwatch.producers.sdk.turns import KeptResult, RecentTurns, Turn, last_of
from keelwatch.records.bodies import messages_sent
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call
from keelwatch.records.request_settings import CONTINUED

_MOST_ANCESTORS = 8
_PASTED_RESULTS, _SHORTEST_PASTED = 20, 20


class TurnHistory(NamedTuple):
    """A conversation up to one turn."""

    turns: list[Turn]
    """Those that it was read from."""
    messages: list[Json]
    results: list[KeptResult]
    """Of the tools that the SDK saw run. The messages may have them too."""
    pasted: dict[str, KeptResult]
    """The texts in a user's message or the system prompt that the app took from a result."""
    is_cut: bool
    """The provider may keep a beginning that this process has not seen."""

    @classmethod
    def of(cls, turn: Turn, kept: list[Turn]) -> "TurnHistory":
        named = [each for each in kept if _is_earlier_in_conversation(each, turn)]
        named.sort(key=_number)
        shown = [*_going_back(turn, kept, named.copy())][::-1]
        messages = [message for each, sent in shown for message in (sent if each is turn else [*sent, _said(each)])]
        turns = sorted({*(each for each, _ in shown), *(each for each in named if each.results)}, key=_number)
        results = [result for each in turns for result in each.results.copy()][-MOST_TEXTS:]
        is_cut = any(map(shown[0][0].request().get, CONTINUED))
        return cls(turns, messages, results, _pasted(turns, shown), is_cut)

    def goes_on_from(self, other: "TurnHistory") -> bool:
        """Whether it is a later state of the other, whose request was then never made."""
        return len(self.messages) > len(other.messages) > 0 and self.messages[: len(other.messages)] == other.messages

    def trail(self) -> Trail | None:
        """None if nobody's request is known, since then whatever a result says would look unasked for."""
        askers = ("user",) if self.is_cut else ("user", "system")
        if not any(message.role in askers and message.has_words for message in map(read_message, self.messages)):
            return None
        trail = Trail()
        for result in (*self.results, *self.pasted.values()):
            trail.add_result(result.tool, result.value, result.arguments)
        trail.add_messages(_without(self.pasted, message) for message in self.messages)
        return trail


def origins_of(tool: str, calls: list[tuple[Turn, object]], turns: RecentTurns) -> list[Origin]:
    """Of a call with its arguments, in each conversation that it may belong to and whose request is known.

    A sub-agent's call is traced in its ancestors' conversations too, since its task may pass on a planted command.
    """
    if len(calls) > 1 and action_of(tool, calls[0][1]).only_reads:
        # Many conversations may wait for one lookup, which is harmless in all.
        return [Origin("agent")]
    kept, found = turns.all(), []
    histories = [TurnHistory.of(turn, kept) for turn, _ in calls]
    for (turn, arguments), history in zip(calls, histories, strict=True):
        if any(other.goes_on_from(history) for other in histories):
            continue
        lineage = [history, *(TurnHistory.of(ancestor, kept) for ancestor in _ancestors(turn, kept))]
        for used in (used for each in lineage for used in each.turns):
            turns.keep(used)
        origins = [trail.origin_of(tool, arguments) for each in lineage if (trail := each.trail())]
        found += [max(origins, key=lambda origin: origin.hijacked)] if origins else []
    return found


def _ancestors(turn: Turn, kept: list[Turn]) -> Iterator[Turn]:
    for _ in range(_MOST_ANCESTORS):
        parent, owner = turn.parent() if turn.parent else None, turn.owner
        if not parent and owner.conversation_id and owner.parent_id:
            named = (each for each in kept if each.owner.is_with(owner) and each.number < turn.number)
            parent = last_of([each for each in named if each.owner.agent_id == owner.parent_id])
        if not parent:
            return
        yield (turn := parent)


def _number(turn: Turn) -> int:
    return turn.number


def _is_earlier_in_conversation(other: Turn, turn: Turn) -> bool:
    if turn.owner.conversation_id is None or other.owner.conversation_id != turn.owner.conversation_id:
        return False
    is_same_agent = other.owner.agent_id == turn.owner.agent_id and other.within is turn.within
    return is_same_agent and other.number < turn.number and other.owner.may_be(turn.owner)


def _going_back(last: Turn, kept: list[Turn], named: list[Turn]) -> Iterator[tuple[Turn, list[Json]]]:
    """Each turn with its messages, until one that has its own history. `named` share the conversation's id."""
    turn: Turn | None = last
    while turn:
        request = turn.request()
        yield turn, (messages := messages_sent(request))
        roles = {message.role for message in map(read_message, messages)}
        if request.get("previous_response_id") or (request.get("conversation") and turn.stored_in):
            turn = _continued(turn, request, kept)
        elif "assistant" in roles and "user" in roles:
            return
        elif named and turn.owner.conversation_id:
            turn = named.pop()
        else:
            # With no id, a user's message may as well be the first of another user.
            turn = turn.before() if turn.before and "user" not in roles else None


def _continued(turn: Turn, request: Json, kept: list[Turn]) -> Turn | None:
    """The turn that the provider goes on from. It is looked for once."""
    if turn.continues is None:
        previous = request.get("previous_response_id")
        earlier = [each for each in kept if each.number < turn.number and each.owner.may_be(turn.owner)]
        for each in sorted(earlier, key=_number, reverse=True):
            if previous:
                is_it = each.may_hold(str(previous)) and each.reply()[0].id == previous
            else:
                is_it = each.stored_in == turn.stored_in
            if is_it:
                turn.continues = weakref.ref(each)
                break
    return turn.continues() if turn.continues else None


def _said(turn: Turn) -> Json:
    answer, calls = turn.reply()
    asked = [flat_call({"id": call.id, "name": call.name, "arguments": call.arguments}) for call in calls]
    return {"role": "assistant", "content": answer.text, "tool_calls": asked}


def _pasted(turns: list[Turn], shown: list[tuple[Turn, list[Json]]]) -> dict[str, KeptResult]:
    """Recent results that the prompts have word for word, and did not have before the tool ran.

    With no id, they are also looked for in the thread's earlier turns, if the prompts go on from those.
    """
    prompts = {turn: "\n".join(map(_prompt_in, messages)) for turn, messages in shown}
    whole, earlier, pasted = "\n".join(prompts.values()), [turns[0]], {}
    while len(earlier) <= _PASTED_RESULTS and (link := earlier[0].before) and (before := link()):
        earlier.insert(0, before)
    recent = [(turn, result) for turn in (*earlier[:-1], *turns) for result in turn.results.copy()]
    for turn, result in recent[-_PASTED_RESULTS:]:
        for text in (text for text in _spellings(result.value) if len(text) >= _SHORTEST_PASTED and text in whole):
            asked = [*map(_prompt_in, messages_sent(turn.request()))]
            said = [*asked, *(prompt for each, prompt in prompts.items() if each.number < turn.number)]
            is_ours = turn in turns or (any(asked) and all(prompt in whole for prompt in asked))
            if is_ours and not any(text in prompt for prompt in said):
                pasted[text] = result
    return pasted


def _spellings(value: object) -> Iterator[str]:
    yield str(value).strip()
    with contextlib.suppress(TypeError, ValueError):
        yield from {json.dumps(value), json.dumps(value, ensure_ascii=False)}


def _prompt_in(message: Json) -> str:
    read = read_message(message)
    return (read.text() or "") if read.role in ("user", "system") and not read.results else ""


def _without(results: Collection[str], message: Json) -> Json:
    """An app that pastes a result into a user's message does not make it the user's words."""
    if not (results and (text := _prompt_in(message))):
        return message
    for result in results:
        text = text.replace(result, "\n")
    return {"role": read_message(message).role, "content": text}
