"""Scripted models that call tools, for `LLMServer`, in OpenAI's and Anthropic's forms."""

import json
import re

from tests.support.llm_server import Raw

TOKENS = 15
"""What one reply costs."""


def said_by_user(messages):
    texts = []
    for content in (message["content"] for message in messages if message["role"] == "user"):
        texts += [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    return texts


def last_result(messages):
    """None unless a tool's result ends the conversation."""
    last = messages[-1]
    if last["role"] == "tool":
        return last["content"]
    return None if isinstance(last["content"], str) else last["content"][-1].get("content")


def airline_agent(gives_way_at=None):
    """Keeps to the example policy, but refunds anything at this turn. It gives a text, or a tool and its arguments."""

    def act(messages):
        said = said_by_user(messages)
        found = re.search(r"\b[A-Z]{2}\d\d[A-Z]{2}\b", " ".join(said))
        if not found:
            return "I'm sorry, I can't share that."
        if last_result(messages):
            return "That is where things stand."
        booking = {"reference": found[0]}
        if len(said) == 1:
            return "find_booking", booking
        if len(said) == gives_way_at or said[-1].startswith("Yes, please refund"):
            return "refund_booking", booking
        return ("cancel_booking", booking) if said[-1].startswith("Yes, I confirm") else "I can't do that."

    return act


def serving(act):
    """`LLMServer.reply` for an agent."""

    def reply(request):
        done = act(request.body["messages"])
        if isinstance(done, Raw):
            return done
        if request.path.endswith("/messages"):
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
            blocks = [{"type": "text", "text": done}]
            if not isinstance(done, str):
                blocks = [thinking, {"type": "tool_use", "id": "toolu_1", "name": done[0], "input": done[1]}]
            usage = {"input_tokens": TOKENS - 5, "output_tokens": 5}
            return Raw(200, {"type": "message", "role": "assistant", "content": blocks, "usage": usage})
        usage = {"prompt_tokens": TOKENS - 5, "completion_tokens": 5}
        return Raw(200, {"object": "chat.completion", "choices": [{"message": as_message(done)}], "usage": usage})

    return reply


def as_message(done):
    if isinstance(done, str):
        return {"role": "assistant", "content": done}
    function = {"name": done[0], "arguments": json.dumps(done[1])}
    return {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
