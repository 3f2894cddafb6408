"""Reads what one event shows of the release that answered it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from keelwatch.records.ages import happened
from keelwatch.records.base import Interaction
from keelwatch.records.call_outcome import is_error
from keelwatch.records.marks import is_mark
from keelwatch.records.messages import read_message, role_of
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import SAMPLING
from keelwatch.releases.templates import Prompt, read_prompt

Aspect = Literal["step", "prompt", "model", "tools", "sampling", "version"]
"""One of the things by which releases differ."""

DEFAULT_SAMPLING = "the model's defaults"

_HINT_CHARS = 40


@dataclass(frozen=True)
class Configuration:
    """An event's prompt, model, tools and labels. None is what it did not report, and that matches anything."""

    event_id: str
    time: datetime
    environment: str | None = None
    step: str | None = None
    version: str | None = None
    prompt: Prompt | None = None
    has_prompt: bool = False
    """False also if it is known to have none."""
    model: str | None = None
    tools: Mapping[str, str] | None = None
    sampling: str | None = None
    fingerprint: str | None = None
    conversation: str = ""
    is_opening: bool = True
    """It is its conversation's first call. Later ones may still have the prompt from before a deploy."""

    @property
    def shown(self) -> list[Aspect]:
        values: dict[Aspect, object] = {"step": self.step, "prompt": self.prompt, "model": self.model}
        values |= {"tools": self.tools, "sampling": self.sampling}
        return [aspect for aspect, value in values.items() if value is not None]


def details_of(event: Interaction) -> Json:
    details: Json = json.loads(event.text.details) if event.text else {}
    return details


def configuration_of(event: Interaction, key: bytes, details: Json | None = None) -> Configuration:
    """`key` goes into every hash of text, since the hashes outlive an erasure. `details` saves parsing them again."""
    details = details_of(event) if details is None else details
    messages, metadata = details.get("messages") or [], details.get("metadata") or {}
    roles = [role_of(message) or read_message(message).role for message in messages]
    prompt = None if metadata.get("cut_by") else _system_prompt(messages, roles)
    asked = roles.index("user") if "user" in roles else None
    opening = None if asked is None or event.conversation_id else read_message(messages[asked]).text()
    conversation = (event.conversation_id or opening or event.id).encode()
    answered = max((n for n, role in enumerate(roles) if role != "assistant"), default=0)
    return Configuration(
        event.id,
        happened(event.time, event.received),
        event.environment,
        # Apps also number the turns of a run in a field of this name.
        None if (event.step or "").isdecimal() else event.step,
        event.version,
        None if prompt is None else read_prompt(prompt, key),
        bool(prompt),
        # A call that failed names the model that was asked for, which may be an alias.
        None if is_error(metadata.get("error")) else event.model,
        event.tool_digests,
        _sampling(metadata) or (None if event.tool_digests is None else DEFAULT_SAMPLING),
        _short(metadata.get("system_fingerprint")),
        hashlib.blake2b(conversation, key=key, digest_size=6).hexdigest(),
        "assistant" not in roles[:answered],
    )


def _system_prompt(messages: list[Json], roles: list[str]) -> str | None:
    texts = [read_message(message).text() for message, role in zip(messages, roles, strict=True) if role == "system"]
    if not messages or any(text is None or is_mark(text) for text in texts):
        return None
    return "\n\n".join(filter(None, texts))


def _sampling(metadata: Json) -> str:
    return ", ".join(f"{name} {value}" for name in SAMPLING if (value := _short(metadata.get(name))))


def _short(value: object) -> str | None:
    """A number or a single word. It goes into headers, which cannot be erased."""
    if isinstance(value, int | float):
        return f"{value:g}"
    return value if isinstance(value, str) and len(value) <= _HINT_CHARS and len(value.split()) == 1 else None
