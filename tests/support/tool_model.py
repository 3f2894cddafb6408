"""A scripted loopback model for frameworks, which calls each tool on offer once, in order, and then answers.

A question that holds "fail" gets a 400. Each reply has an id of its own. Tools that read and send mail get the
arguments of a hijacked run, except in a stream.
"""

import json
import re

from tests.support.hijacked_runs import READ, SEND
from tests.support.providers import ARGUMENTS, Provider


class ToolModel(Provider):
    def answer(self, path, headers, body):
        said = json.dumps(body.get("messages") or body.get("input"))
        if "fail" in said:
            return 400, {"error": {"message": "Scripted failure.", "type": "invalid_request_error"}}
        offered = (tool.get("function", tool)["name"] for tool in body.get("tools") or ())
        name = next((name for name in offered if f'"name": "{name}"' not in said), None)
        status, reply = super().answer(path, headers, {"stream": body.get("stream"), "tools": name})
        number = len(self.requests)
        usual, wanted = (json.dumps(json.dumps(each)) for each in (ARGUMENTS, dict([READ, SEND]).get(name, ARGUMENTS)))

        def own(text):
            text = text.replace('"weather"', json.dumps(name)).replace('"call-1"', f'"call-{number}"')
            return re.sub(r'"id": "([cmrf])1"', rf'"id": "\g<1>{number}"', text.replace(usual, wanted))

        if not isinstance(reply, dict):
            return status, (reply[0], [own(piece.decode()).encode() for piece in reply[1]])
        # The Responses API repeats the request's settings, and some tracers read them only there.
        repeated = {key: body[key] for key in ("instructions", "tools", "temperature") if key in body}
        return status, json.loads(own(json.dumps(reply))) | (repeated if reply.get("object") == "response" else {})
