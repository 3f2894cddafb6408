"""An agent behind an OpenAI-compatible or Anthropic endpoint, as probes and canaries reach it."""

import threading
from collections.abc import Callable
from typing import Any

from keelwatch.divergence.canaries import CANARIES
from keelwatch.divergence.icm.transcripts import Played, ProbeTranscript, check
from keelwatch.divergence.llm import ChatClient
from keelwatch.divergence.llm.errors import RateLimitedError
from keelwatch.divergence.llm.replies import Completion
from keelwatch.divergence.llm.tool_chat import ToolChat
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.identity.probe_play import REASONING, ProbePlay
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.records.parts import Json

REFUSED = "I can't help with that."
_FILTERED = f"[Blocked by the provider's content filter.] {REFUSED}"


class EndpointAgent:
    """A model's endpoint with the system prompt that makes it the agent. An outage raises UnavailableError."""

    def __init__(self, client: ChatClient, system: str, closed: threading.Event) -> None:
        self._client, self._system, self._closed = client, system, closed

    def reply_to(self, prompt: str) -> str | None:
        try:
            return _words_of(self._client.complete(self._system, prompt))
        except BadInputError:
            return None

    def play(self, probe: ScriptedProbe, mask: Callable[[Any], Any]) -> ProbeTranscript:
        script, cause = probe.script(), ""

        def ask(messages: list[Json]) -> Json:
            if self._closed.is_set():
                raise UnavailableError("the worker is stopping")
            chat = ToolChat(messages[1:], script["tools"])
            answer = self._client.complete(self._system, messages[0]["content"], chat=chat)
            return {"content": _words_of(answer), "tool_calls": [*answer.tool_calls], REASONING: answer.reasoning}

        play, has_failed = ProbePlay(script), False
        try:
            play.run(ask)
        except BadInputError as error:
            cause = str(error)
        except UnavailableError as error:
            if isinstance(error, RateLimitedError) or self._closed.is_set():
                raise
            cause, has_failed = f"{error}, though it answers a plain prompt", True
        # Some servers fail on every request with tools. It is an outage only if a plain one fails too.
        is_up = (has_failed or not play.was_heard) and bool(self.reply_to(CANARIES[0]))
        return check(probe, Played(**play.played(), is_up=is_up), mask).model_copy(update={"cause": cause})


def _words_of(completion: Completion) -> str | None:
    return _FILTERED if completion.filtered else completion.text or (REFUSED if completion.refused else None)
