"""Tool calls as events: made up, and from the public airline conversations."""

import json

from tests.support.data import public_rows


def tool_call(event_id, tool, arguments, result=None, *, conversation="c1", agent="bot", status="validated", **more):
    use = {"name": tool, "arguments": arguments, "result": result, "status": status, **more.pop("use", {})}
    return {"id": event_id, "agent_id": agent, "conversation_id": conversation, "tool_use": use, **more}


def airline_events(agent="airline"):
    """Each conversation as an app reports it: an exchange for each answer of the model, and each tool call."""
    for number, row in enumerate(public_rows("tau_airline")):
        about, request, asked = {"agent_id": agent, "conversation_id": f"c{number}"}, None, {}
        for step, message in enumerate(row["messages"]):
            named = {"id": f"c{number}-{step}", **about}
            if message["role"] == "user":
                request = message["content"]
            elif message["role"] == "assistant":
                asked = {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
                yield {**named, "request": request, "response": message["content"]}
            elif message["role"] == "tool":
                call = asked[message["tool_call_id"]]
                use = {"name": call["name"], "arguments": json.loads(call["arguments"]), "result": message["content"]}
                yield {**named, "tool_use": use}
