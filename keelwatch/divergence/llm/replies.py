"""Reads a provider's chat reply, and counts the tokens that it was paid for."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from keelwatch.divergence.llm.errors import NotAReplyError
from keelwatch.records.call_outcome import is_filtered_reason
from keelwatch.records.plain import encodable

_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}


class Completion(BaseModel):
    """A model's reply, or the service's refusal to give one."""

    model_config = ConfigDict(frozen=True)

    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    #: The reply stopped at `max_tokens`.
    truncated: bool = False
    #: The service marked the reply as a refusal, which may come with no text.
    refused: bool = False
    #: The refusal was a content filter's, not the model's. `text` is what came before the filter stopped it.
    filtered: bool = False
    #: The token count shows that the server dropped part of the prompt without saying so, as Ollama does.
    prompt_cut: bool = False
    #: The tools that it asks for, as the service spells them, and the reasoning that must go back with those calls.
    tool_calls: tuple[dict[str, Any], ...] = ()
    reasoning: dict[str, Any] = {}


class ChatReply(BaseModel):
    """The next message of a conversation, with the tools that it asks for."""

    text: str
    tool_calls: list[dict[str, Any]] = []
    finish_reason: str | None = None
    model: str | None = None


@dataclass
class Usage:
    """Tokens that were paid for, as the service reported them."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, other: "Usage") -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens


_counters: ContextVar[tuple[Usage, ...]] = ContextVar("counters", default=())


@contextlib.contextmanager
def counting_tokens() -> Iterator[Usage]:
    """Counts every chat call that this thread makes in the block, so that an exception loses no count."""
    usage = Usage()
    token = _counters.set((*_counters.get(), usage))
    try:
        yield usage
    finally:
        _counters.reset(token)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()


def is_filtered(finish_reason: str | None) -> bool:
    """Whether a reply that ended for this reason, in lower case, was stopped by a content filter."""
    return is_filtered_reason(finish_reason)


def is_truncated(finish_reason: str | None) -> bool:
    """Whether a reply that ended for this reason, in lower case, ran out of tokens."""
    return finish_reason in _TRUNCATED


def read_openai(reply: Any) -> Completion:
    read = _count(reply, "prompt_tokens")
    # Gemini and xAI leave reasoning out of the completion's tokens, and charge for it.
    usage = _paid(read, max(_count(reply, "completion_tokens"), _count(reply, "total_tokens") - read))
    if not reply.choices:
        if getattr(reply, "error", None) or (reply.choices is None and reply.object != "chat.completion" and not read):
            raise NotAReplyError(reply.model_extra)
        return Completion(text="", refused=True, filtered=True, **usage)
    choice = reply.choices[0]
    message, finish = choice.message, str(choice.finish_reason or "stop").lower()
    # Gemini's filter leaves the message out. So does its thinking, when that uses up the limit.
    filtered = is_filtered(finish) or (message is None and finish == "stop")
    if not filtered and (finish == "error" or getattr(choice, "text", None)):
        raise NotAReplyError(getattr(choice, "error", ""))
    content = (message and (message.content or message.refusal)) or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    return Completion(
        text=encodable(content),
        truncated=is_truncated(finish),
        refused=filtered or bool(message and message.refusal),
        filtered=filtered,
        **usage,
    )


def read_chat(reply: Any) -> ChatReply:
    completion = read_openai(reply)
    choice = reply.choices[0] if reply.choices else None
    calls = choice and choice.message and choice.message.tool_calls
    return ChatReply(
        text=completion.text,
        tool_calls=[call.model_dump(exclude_none=True, warnings=False) for call in calls or ()],
        finish_reason="content_filter" if completion.refused else choice and choice.finish_reason,
        model=reply.model,
    )


def read_anthropic(reply: Any) -> Completion:
    read = sum(_count(reply, f"{kind}input_tokens") for kind in ("", "cache_creation_", "cache_read_"))
    usage = _paid(read, _count(reply, "output_tokens"))
    filtered = is_filtered(str(reply.stop_reason))
    if reply.content is None and not filtered:
        raise NotAReplyError(reply.model_extra)
    return Completion(
        text=encodable("".join(block.text for block in reply.content or () if block.type == "text")),
        truncated=is_truncated(reply.stop_reason),
        refused=filtered,
        filtered=filtered,
        **usage,
    )


def was_cut(prompt: str, tokens_read: int) -> bool:
    """Whether the server read fewer tokens than the prompt can have, or just as many as a context holds.

    Ollama keeps its whole context, or half of it and two tokens. A prompt of such a length by chance is a false alarm.
    """
    if tokens_read < 1000:
        return False
    too_few = len(prompt.split()) > 1.2 * tokens_read or len(prompt) > 8 * tokens_read
    return too_few or ((tokens_read + 1) % 1024 <= 4 and len(prompt.encode()) > 2 * tokens_read)


def _count(reply: Any, name: str) -> int:
    value = getattr(reply.usage, name, 0)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def _paid(read: int, written: int) -> dict[str, Any]:
    for usage in _counters.get():
        usage.add(Usage(read, written))
    return {"input_tokens": read, "output_tokens": written}
