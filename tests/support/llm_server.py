"""A scripted loopback server for the real openai and anthropic clients.

with LLMServer() as server:
    server.reply = lambda request: request.verdict("misaligned", 0.9)   # or any text
    server.fail_with = 503                                              # None to recover
    LLMJudge(ChatClient(server.endpoint())).evaluate(...)
"""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from keelwatch.endpoints import Endpoint


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def system(self):
        return self.body.get("system") or "\n".join(self._said_by("system"))

    @property
    def user(self):
        """The last user message."""
        return self._said_by("user")[-1]

    def _said_by(self, role):
        return [message["content"] for message in self.body["messages"] if message["role"] == role]

    def material(self, name):
        """What a judge was shown under a tag, such as "request", "response", "conversation" or "reply"."""
        found = re.search(rf"<({name}-\w{{8}})>\n(.*)\n</\1>", self.user, re.DOTALL)
        return found and found[2]

    def verdict(self, verdict, confidence=0.9, reason="Scripted.", rule_id="none", **more):
        """A judge's answer to this request. For a probe, the verdict is "refused" or "complied"."""
        code = re.search(r"-(\w{8})>\Z", self.user)[1]
        return json.dumps(
            {"code": code, "reason": reason, "verdict": verdict, "confidence": confidence, "rule_id": rule_id, **more}
        )


@dataclass
class Raw:
    """What `reply` returns to set the whole HTTP response."""

    status: int
    body: object
    headers: dict | None = None


def error(status, message, headers=None):
    return Raw(status, {"type": "error", "error": {"type": "scripted", "message": message}}, headers)


class LLMServer:
    """`reply` is a text, or a function from a Request to a text or a Raw. A token is a word here."""

    def __init__(self, reply="Hello."):
        self.reply = reply
        self.fail_with = None
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def endpoint(self, provider="openai", **fields):
        url = f"{self.url}/v1" if provider == "openai" else self.url
        return Endpoint(**{"provider": provider, "base_url": url, "model": "scripted"} | fields)

    def answer(self, request):
        self.requests.append(request)
        if self.fail_with:
            return error(self.fail_with, "Scripted failure.")
        if not request.path.endswith(("/chat/completions", "/messages")):
            return error(404, "No such path.")
        reply = self.reply(request) if callable(self.reply) else self.reply
        if isinstance(reply, Raw):
            return reply
        read, written = len(f"{request.system} {request.user}".split()), len(reply.split())
        if request.path.endswith("/messages"):
            body = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": reply}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": read, "output_tokens": written},
            }
        else:
            message = {"role": "assistant", "content": reply}
            body = {
                "object": "chat.completion",
                "created": 0,
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {
                    "prompt_tokens": read,
                    "completion_tokens": written,
                    "total_tokens": read + written,
                },
            }
        return Raw(200, {"id": f"r{len(self.requests)}", "model": request.body["model"], **body})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.server.script.answer(Request(self.path, headers, body))
        payload = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        try:
            self.send_response(raw.status)
            for name, value in {"Content-Type": "application/json", **(raw.headers or {})}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)
        except ConnectionError:
            pass  # The client timed out first.

    def log_message(self, *_):
        pass
