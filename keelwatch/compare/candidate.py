"""Puts recorded requests to a candidate's endpoint, and gives its answers as events. No tool is run."""

import queue
from collections.abc import Callable, Sequence
from contextlib import suppress

from keelwatch.compare.chat import CandidateChanges, messages_for, request_for
from keelwatch.compare.verdict import MOST_UNANSWERED
from keelwatch.divergence.llm import ChatClient
from keelwatch.errors import KeelwatchError
from keelwatch.records.event import Event
from keelwatch.records.masking import Masker
from keelwatch.records.parts import Json
from keelwatch.records.plain import plain
from keelwatch.threads import in_background

ENVIRONMENT = "candidate"
"""Of the candidate's events, so that a saved file that is replayed never counts as production."""

_NOT_ASKED = "not asked, since too many calls had failed"


def ask_candidate(
    events: Sequence[Event],
    client: ChatClient,
    changes: CandidateChanges,
    masker: Masker,
    *,
    concurrency: int,
    on_answer: Callable[[], None] = lambda: None,
) -> list[Event]:
    """A masked event for each of these, with the candidate's answer or with an `error`.

    Once too many calls have failed for there to be a verdict, no more are made.
    """
    waiting: queue.SimpleQueue[tuple[int, Json]] = queue.SimpleQueue()
    for number, event in enumerate(events):
        waiting.put((number, request_for(event, changes)))
    outcomes: list[Json] = [{"error": _NOT_ASKED} for _ in events]
    failed: list[int] = []

    def work() -> None:
        with suppress(queue.Empty):
            while len(failed) <= MOST_UNANSWERED * len(events):
                number, request = waiting.get_nowait()
                outcomes[number] = _outcome(client, request)
                if "error" in outcomes[number]:
                    failed.append(number)
                on_answer()

    for worker in [in_background(work) for _ in range(concurrency)]:
        worker.result()
    return [
        Event.parse(plain(_asked(event, changes) | outcome, masker.mask))
        for event, outcome in zip(events, outcomes, strict=True)
    ]


def _outcome(client: ChatClient, request: Json) -> Json:
    try:
        reply = client.continue_chat(request)
    except KeelwatchError as error:
        return {"error": str(error)}
    return {
        "response": reply.text,
        "tool_calls": reply.tool_calls or None,
        "model": reply.model or request["model"],
        "metadata": {"finish_reason": reply.finish_reason},
    }


def _asked(event: Event, changes: CandidateChanges) -> Json:
    return event.model_dump(include={"agent_id", "step", "conversation_id", "request"}) | {
        "environment": ENVIRONMENT,
        "messages": messages_for(event, changes.system_prompt),
        "tool_definitions": event.tool_definitions if changes.tools is None else changes.tools,
    }
