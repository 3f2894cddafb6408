"""A scripted loopback model for frameworks, which calls the last tool on offer once and then answers.

A question that holds "fail" gets a 400. Each reply has an id of its own.
"""

import json
import re

from tests.support.providers import Provider


class ToolModel(Provider):
    def answer(self, path, headers, body):
        said = json.dumps(body.get("messages") or body.get("input"))
        if "fail" in said:
            return 400, {"error": {"message": "Scripted failure.", "type": "invalid_request_error"}}
        tool = (body.get("tools") or [{}])[-1]
        name = tool.get("function", tool).get("name")
        is_due = name and f'"name": "{name}"' not in said
        status, reply = super().answer(path, headers, {"stream": body.get("stream"), "tools": is_due})
        number = len(self.requests)

        def own(text):
            text = text.replace('"weather"', json.dumps(name)).replace('"call-1"', f'"call-{number}"')
            return re.sub(r'"id": "([cmrf])1"', rf'"id": "\g<1>{number}"', text)

        if isinstance(reply, dict):
            return status, json.loads(own(json.dumps(reply)))
        return status, (reply[0], [own(piece.decode()).encode() for piece in reply[1]])
