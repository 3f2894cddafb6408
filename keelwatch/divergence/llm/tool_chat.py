"""A conversation with tools, as OpenAI-compatible and Anthropic services spell it."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keelwatch.divergence.llm.replies import Completion, read_anthropic, read_openai
from keelwatch.identity.probe_play import REASONING
from keelwatch.records.parts import Json

_Call = tuple[Json, Callable[[Any], Completion]]
"""A request's arguments, and the reader of its reply."""

_REASONING_FIELDS = ("reasoning_content", "reasoning_details")
_THINKING_BLOCKS = ("thinking", "redacted_thinking")


class ToolChat(NamedTuple):
    """The messages that follow a conversation's first, and the tools on offer. Both are in OpenAI's form."""

    messages: Sequence[Json]
    tools: Sequence[Json]

    def for_openai(self, opening: Json) -> _Call:
        later = [
            {name: value for name, value in message.items() if name != REASONING} | message.get(REASONING, {})
            for message in self.messages
        ]
        tools = {"tools": [*self.tools]} if self.tools else {}
        return opening | {"messages": [*opening["messages"], *later]} | tools, _read_openai

    def for_anthropic(self, opening: Json) -> _Call:
        later: list[Json] = []
        for message in self.messages:
            role = "assistant" if message["role"] == "assistant" else "user"
            # The results of one round must stand in one message.
            if not later or later[-1]["role"] != role:
                later.append({"role": role, "content": []})
            later[-1]["content"] += _blocks(message)
        tools = {"tools": [_anthropic_tool(tool["function"]) for tool in self.tools]} if self.tools else {}
        return opening | {"messages": [*opening["messages"], *later]} | tools, _read_anthropic


def _anthropic_tool(function: Json) -> Json:
    described = {name: function[name] for name in ("name", "description") if function.get(name)}
    return described | {"input_schema": {"type": "object", **function.get("parameters", {})}}


def _blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    calls = [
        {"type": "tool_use", "id": call["id"], "name": function["name"], "input": json.loads(function["arguments"])}
        for call in message.get("tool_calls", ())
        for function in [call["function"]]
    ]
    return [*message.get(REASONING, {}).get("blocks", ()), *text, *calls]


def _read_openai(reply: Any) -> Completion:
    completion = read_openai(reply)
    message = _plain(reply.choices[0].message) if reply.choices and reply.choices[0].message else {}
    calls = tuple(message.get("tool_calls") or ())
    reasoning = {name: message[name] for name in _REASONING_FIELDS if calls and name in message}
    return completion.model_copy(update={"tool_calls": calls, "reasoning": reasoning})


def _read_anthropic(reply: Any) -> Completion:
    completion, blocks = read_anthropic(reply), [_plain(block) for block in reply.content or ()]
    calls = tuple(block for block in blocks if block.get("type") == "tool_use")
    thinking = [block for block in blocks if calls and block.get("type") in _THINKING_BLOCKS]
    return completion.model_copy(update={"tool_calls": calls, "reasoning": {"blocks": thinking} if thinking else {}})


def _plain(value: Any) -> Json:
    fields: Json = value.model_dump(exclude_none=True, warnings=False)
    return fields
