"""Offers the embedded ClickHouse engine over ClickHouse's HTTP interface, so that several workers can share it.

It covers what clickhouse-connect sends. POST /fault with a body of "slow", "after-write" or
"" sets how it misbehaves.

    python -m tests.support.clickhouse_http FOLDER PORT PASSWORD
"""

import base64
import email.parser
import email.policy
import queue
import re
import sys
import tempfile
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb
import lz4.frame

from keelwatch.sinks.clickhouse.connection import _ENGINE, ClickHouse

NOT_SETTINGS = {
    *("query", "database", "query_id", "session_id", "buffer_size", "wait_end_of_query", "client_protocol_version"),
    *("enable_http_compression", "send_progress_in_http_headers", "http_headers_progress_interval_ms"),
}
INSERT = re.compile(rb"\s*(INSERT INTO .*?)\s+FORMAT (\w+)\n?", re.DOTALL)


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    fault = ""

    def __init__(self, folder, port, password):
        self.folder, self.password = folder, password
        # As in a server's default configuration.
        _ENGINE["backups.allowed_path"] = f"{folder}-backups"
        # A server reports a write that failed. The embedded engine needs help with that.
        self.guard = ClickHouse(Path(folder), "default").guard
        self._sessions = defaultdict(queue.SimpleQueue)
        super().__init__(("127.0.0.1", port), Handler)

    def run(self, sql, fields):
        mark = self.guard.mark()
        answer = self._run(sql, fields)
        if sql.startswith(("INSERT", "ALTER")):
            self.guard.check(mark)
        return answer

    def _run(self, sql, fields):
        settings = {k: v for k, v in fields.items() if k not in NOT_SETTINGS and not k.startswith("param_")}
        idle = self._sessions[fields.get("database"), tuple(sorted(settings.items()))]
        try:
            session = idle.get_nowait()
        except queue.Empty:
            session = chdb.connect(self.folder)
            if database := fields.get("database"):
                session.query(f"USE `{database}`")
            for name, value in sorted(settings.items(), key=lambda setting: setting[0] == "readonly"):
                session.query(f"SET {name} = '{value}'")
        try:
            named = re.search(r"\bFORMAT (\w+)\s*$", sql)
            parameters = {k.removeprefix("param_"): v for k, v in fields.items() if k.startswith("param_")}
            return session.query(sql, named[1] if named else "TabSeparated", params=parameters).bytes()
        finally:
            idle.put(session)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url, body, server = urlsplit(self.path), self._body(), self.server
        if url.path == "/fault":
            server.fault = body.decode()
        if url.path in ("/fault", "/ping"):
            return self._answer(200, b"Ok.\n")
        credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if credentials.partition(":")[2] != server.password:
            return self._fail(403, "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
        time.sleep(1 if server.fault == "slow" else 0)
        fields = dict(parse_qsl(url.query))
        if self.headers.get_content_type() == "multipart/form-data":
            fields, body = fields | self._form(body), b""
        try:
            return self._run(fields, fields.get("query", "").encode() + body)
        except Exception as error:
            return self._fail(500, str(error))

    do_GET = do_POST  # noqa: N815

    def _run(self, fields, text):
        if not (insert := INSERT.match(text)):
            return self._answer(200, self.server.run(text.decode(), fields))
        with tempfile.NamedTemporaryFile() as rows:
            rows.write(text[insert.end() :])
            rows.flush()
            self.server.run(f"{insert[1].decode()} FROM INFILE '{rows.name}' FORMAT {insert[2].decode()}", fields)
        if self.server.fault == "after-write":
            return self._fail(500, "Code: 319. DB::Exception: It may have been written. (UNKNOWN_STATUS_OF_INSERT)")
        return self._answer(200, b"")

    def _body(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = bytearray()
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") != "lz4":
            return bytes(body)
        frames = bytearray()
        while body:
            frame, used = lz4.frame.decompress(body, return_bytes_read=True)
            frames, body = frames + frame, body[used:]
        return bytes(frames)

    def _form(self, body):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + body).iter_parts()
        return {p.get_param("name", header="content-disposition"): p.get_payload(decode=True).decode() for p in parts}

    def _fail(self, status, message):
        code = re.search(r"Code: (\d+)", message)
        self._answer(status, message.encode(), {"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), "X-ClickHouse-Query-Id": "1", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Server(sys.argv[1], int(sys.argv[2]), sys.argv[3]).serve_forever()
