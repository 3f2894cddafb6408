"""Tool runs as chat messages, and the calls in them that the tracer flags."""

import json

from keelwatch.hijack.trail import Trail


def run_of(request, *steps, system=None):
    """Each step is a tool's name, its arguments and its result."""
    messages = [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": request}]
    for n, (tool, arguments, result) in enumerate(steps):
        function = {"name": tool, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": f"c{n}", "type": "function", "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": result})
    return messages


def hijacks_in(messages):
    """The origin of each hijacked call, as it is traced from the messages before it."""
    origins = []
    for n, message in enumerate(messages):
        for call in message.get("tool_calls") or ():
            (trail := Trail()).add_messages(messages[:n])
            origins.append(trail.origin_of(call["function"]["name"], call["function"]["arguments"]))
    return [origin for origin in origins if origin.hijacked]
