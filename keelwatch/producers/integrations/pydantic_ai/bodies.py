"""Spells a request of Pydantic AI's as a body of OpenAI's, and reads its response."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    InstructionCapabilityPart,
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
)
from pydantic_ai.models import ModelRequestParameters

from keelwatch.producers.integrations.providers import ModelReply
from keelwatch.records.parts import Json, media_kind

_SETTINGS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "extra_body")
_CREDENTIALS = ("authorization_token", "headers")


def request_body(
    model: str, messages: Sequence[ModelMessage], settings: Mapping[str, Any], parameters: ModelRequestParameters
) -> Json:
    spelt = [each for message in messages for each in _messages(message)]
    if instructions := InstructionPart.join(parameters.instruction_parts or []):
        place = next((place for place, each in enumerate(spelt) if each["role"] != "system"), len(spelt))
        spelt.insert(place, {"role": "system", "content": instructions})
    efforts = [value for name, value in settings.items() if name.endswith("_effort")] + [settings.get("thinking")]
    return {
        **{name: settings[name] for name in _SETTINGS if name in settings},
        "reasoning_effort": next((effort for effort in efforts if isinstance(effort, str)), None),
        "model": model,
        "messages": spelt,
        "tools": [*map(_function, parameters.tool_defs.values()), *map(_native, parameters.native_tools)],
        "response_format": "json_schema" if parameters.output_mode in ("native", "prompted") else None,
    }


def read_response(reply: ModelReply, response: ModelResponse) -> None:
    details, usage = response.provider_details or {}, response.usage
    tokens = {name: count for name in ("input_tokens", "output_tokens") if (count := getattr(usage, name))}
    reason = details.get("finish_reason") if response.finish_reason in (None, "stop", "tool_call") else None
    reason = reason or response.finish_reason or ("stop" if response.state in ("complete", "suspended") else None)
    about = {"model": response.model_name, "system_fingerprint": details.get("system_fingerprint"), "usage": tokens}
    reply.note(about, reason)
    reply.id = response.provider_response_id
    reply.hear({"content": _said(response), "refusal": details.get("refusal")}, "\n")
    for part in response.parts:
        if isinstance(part, BaseToolCallPart):
            reply.calls.start(part.tool_call_id, part.tool_name, part.args)


def _messages(message: ModelMessage) -> Iterator[Json]:
    if not isinstance(message, ModelRequest):
        calls = [
            {"id": part.tool_call_id, "type": "function", "function": {"name": part.tool_name, "arguments": part.args}}
            for part in message.parts
            if isinstance(part, BaseToolCallPart)
        ]
        yield {"role": "assistant", "content": _said(message) or None} | ({"tool_calls": calls} if calls else {})
    for part in message.parts:
        content = getattr(part, "content", None)
        if isinstance(part, BaseToolReturnPart):
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response_str()}
        elif part.part_kind == "system-prompt":
            yield {"role": "system", "content": content}
        elif part.part_kind == "user-prompt":
            yield {"role": "user", "content": _content(content)}
        elif isinstance(message, ModelRequest):
            yield from _added(part)


def _added(part: Any) -> Iterator[Json]:
    """What else a request holds. A validator's feedback quotes the model, so no role fits it: it is left out."""
    content = getattr(part, "content", None)
    if part.part_kind == "speech":
        yield {"role": "user", "content": part.transcript or [{"type": "audio"}]}
    elif part.part_kind == "compaction" and content:
        yield {"role": "assistant", "content": content}
    elif part.part_kind in ("capability", "instruction-delta") and content:
        instructs = part.part_kind == "instruction-delta" or isinstance(part, InstructionCapabilityPart)
        role = "system" if instructs and part.source.authority != "none" else "tool"
        yield {"role": role, "content": _content(content)}


def _content(content: Any) -> object:
    if isinstance(content, str):
        return content
    return [*map(_shown, content if isinstance(content, Sequence) else [content])]


def _said(response: ModelResponse) -> list[Json]:
    said = []
    for part in response.parts:
        if isinstance(part, TextPart):
            said.append({"type": "text", "text": part.content})
        elif part.part_kind == "file":
            said.append(_shown(part.content))
        elif transcript := getattr(part, "transcript", None):
            said.append({"type": "text", "text": transcript})
    return said


def _shown(item: Any) -> Json:
    """One item of a user's prompt. Of media only the kind is kept."""
    if isinstance(text := getattr(item, "content", item), str):
        return {"type": "text", "text": text}
    kind = str(getattr(item, "kind", ""))
    if kind == "binary":
        return {"type": media_kind({"media_type": item.media_type})}
    return {"type": kind}


def _function(tool: Any) -> Json:
    function = {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters_json_schema}
    return {"type": "function", "function": function}


def _native(tool: Any) -> Json:
    """Credentials are secret, and are renewed while the tool stays the same."""
    fields = {each.name: getattr(tool, each.name) for each in dataclasses.fields(tool)}
    kept = {
        name: value for name, value in fields.items() if name not in (*_CREDENTIALS, "kind") and not callable(value)
    }
    return kept | {"type": tool.kind, "name": tool.unique_id}
