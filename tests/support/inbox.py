"""A loopback server in the place of Slack, PagerDuty or a user's webhook."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SECRET = "whsec_" + base64.b64encode(b"a signing key for tests, 32 long").decode()
PRIVATE_PATH = "/a-private-path"


class Request(NamedTuple):
    headers: dict[str, str]
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Inbox(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PRIVATE_PATH}"
        self.tried, self.taken = [], []
        self.status, self.reply_headers = lambda request: 202, {}
        self.open = threading.Event()
        """While it is clear, requests hang."""
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def drain(self):
        """The bodies that it took since it was last asked."""
        taken, self.taken = self.taken, []
        return [request.json for request in taken]

    def handle_error(self, request, client_address):
        """A sender may give up before the answer."""

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        inbox, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        inbox.tried.append(request := Request({name.lower(): value for name, value in self.headers.items()}, body))
        inbox.open.wait()
        if (status := inbox.status(request)) < 300:
            inbox.taken.append(request)
        # Like some real ones, it quotes what it was sent.
        reply = self.path.encode() + body
        self.send_response(status)
        for name, value in {"Content-Length": str(len(reply)), **inbox.reply_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
