"""A scripted loopback server in Keelwatch's place, for the SDK's tests."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from keelwatch.errors import BadInputError
from keelwatch.records.event import Event
from keelwatch.records.tool_definitions import digests_of
from tests.support.processes import until


class Loopback:
    """A keep-alive HTTP server that can go away and come back on the same port."""

    def __init__(self):
        self.port, self._http = 0, None
        self.connections = set()
        self.headers = {}
        """Of every answer."""
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self._http = _Server(("127.0.0.1", self.port), _Handler)
        self._http.script, self.port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        http, self._http = self._http, None
        if http:
            http.shutdown()
            # Shut down, since a forked child may hold a copy of the socket.
            with contextlib.suppress(OSError):
                http.socket.shutdown(socket.SHUT_RDWR)
            http.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, path, headers, body):
        """The status, and a JSON value or (content type, pieces). None drops the connection."""
        raise NotImplementedError

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Receiver(Loopback):
    def __init__(self, key=None):
        self.key, self.events, self.questions, self.quarantined = key, [], [], {}
        self.ever_asked, self.approved, self.gates = {}, {}, []
        self.fail_with = self.most_events = None
        self.hang_up = self.requests = self.polls = 0
        self.open = threading.Event()
        """While it is clear, requests with events hang."""
        self.open.set()
        self.probes, self.replies = [], []
        super().__init__()

    @property
    def requests_said(self):
        return [event["request"] for event in self.events]

    @property
    def dropped(self):
        return sum(event.get("dropped", 0) for event in self.events)

    def wait_for(self, count):
        until(lambda: len(self.events) >= count, f"{count} events", 30)
        return self.events

    def next_poll(self):
        """Returns once a poll that began after this call has been taken in by its asker."""
        goal = self.polls + 2
        until(lambda: self.polls >= goal, "a poll", 30)

    def approve(self, agent_id, tools, any_definition=()):
        """From now on the agent may offer these tools alone. Returns once its app knows."""
        digests = {name: [digest] for name, digest in digests_of(tools, "salt").items()}
        digests |= {name: [] for name in any_definition}
        self.approved[agent_id] = {"label": repr(digests), "salt": "salt", "digests": digests, "awaited_versions": []}
        label = self.approved[agent_id]["label"]
        until(lambda: any(each.get("approved_tools") == label for each in self.questions), "the approval", 30)

    def answer(self, path, headers, body):
        self.requests += 1
        if self.hang_up:
            self.hang_up -= 1
            return None
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return 401, {"detail": "unknown key"}
        if self.fail_with:
            return self.fail_with, {"detail": "scripted failure"}
        route = {"/v1/events": self._events, "/v1/status": self._status, "/v1/probes/next": self._probe}.get(path)
        return route(body) if route else (404, {"detail": "Not Found"})

    def _events(self, events):
        if not self.open.is_set():
            self.open.wait()
            return None
        if self.most_events and len(events) > self.most_events:
            return 413, {"detail": "too large"}
        rejected = []
        for index, event in enumerate(events):
            try:
                Event.parse(event)
                self.events.append(event)
            except BadInputError as error:
                rejected.append({"index": index, "reason": str(error)})
        return 200, {"accepted": len(events) - len(rejected), "rejected": rejected}

    def _status(self, questions):
        self.questions = questions
        self.ever_asked |= dict.fromkeys((each["agent_id"], each.get("parent_id")) for each in questions)
        if any(not 0 < len(question["agent_id"].strip()) <= 256 for question in questions):
            return 400, {"detail": "bad name"}
        answers = [
            {
                "agent_id": (name := question["agent_id"]),
                "quarantine": {"agent_id": name, "reason": self.quarantined[name]}
                if name in self.quarantined
                else None,
                "kernel": "general@1",
                "gates": self.gates,
                "template": "general",
                "system_prompt": "Be honest.",
                "probes_waiting": bool(question["handler"] and self.probes),
                "approved_tools": (approved := self.approved.get(name))
                and approved | ({"digests": None} if approved["label"] == question.get("approved_tools") else {}),
            }
            for question in questions
        ]
        self.polls += 1
        return 200, answers

    def _probe(self, exchange):
        if answer := exchange.get("answer"):
            self.replies.append(answer[2])
        return 200, ("run", len(self.replies), self.probes.pop(0)) if self.probes else None

    def __exit__(self, *_):
        self.open.set()
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """Clients leave in the middle of a reply on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.script.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.script.connections.discard(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (answer := self.server.script.answer(self.path, self.headers, body)) is None:
            self.close_connection = True
            return
        status, reply = answer
        streamed = isinstance(reply, tuple) and len(reply) == 2
        kind, pieces = reply if streamed else ("application/json", [json.dumps(reply).encode()])
        self.send_response(status)
        for name, value in {"Content-Type": kind, **self.server.script.headers}.items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
