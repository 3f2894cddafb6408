"""What stands around a Keelwatch with single sign-on: npm's oidc-provider, and a proxy that ends TLS."""

import http.client
import json
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.certificates import certificate
from tests.support.data import ROOT
from tests.support.needs import missing
from tests.support.processes import Process, clean_env, free_port, listening

PROGRAM = ROOT / "tests/support/oidc_provider/provider.js"
CLIENT_SECRET = "a secret+of/the:client%"


class OidcProvider(Process):
    """It is at `localhost`, which to a browser is another site than 127.0.0.1. Each start makes a new signing key."""

    def __init__(self, folder, public_url):
        if not (shutil.which("node") and PROGRAM.with_name("node_modules").is_dir()):
            missing("The OpenID Connect provider needs Node 20 or later, and: make typescript")
        self.folder, self.port, self.people = folder, free_port(), {}
        self.issuer = f"http://localhost:{self.port}"
        self.alter()
        (folder / "given.txt").touch()
        command = ["node", PROGRAM, self.port, f"{public_url}/sso/callback", CLIENT_SECRET, folder]
        super().__init__(command, folder / "provider.log", env=clean_env())

    def start(self):
        super().start()
        self.wait_for(lambda: listening(self.port))

    def add(self, who, *groups, **claims):
        self.people[who] = {"email": f"{who}@example.com", "email_verified": True, "groups": groups} | claims
        self.alter()

    def alter(self, **faults):
        """Its `id_token` or its `userinfo`, until this is called again."""
        (self.folder / "scene.json").write_text(json.dumps({"people": self.people, **faults}))

    @property
    def secrets(self):
        return [CLIENT_SECRET, *(self.folder / "given.txt").read_text().split()]


class TlsProxy(ThreadingHTTPServer):
    """It sends the provider's answers and all forms to the last of `ports`, and the rest to the first."""

    def __init__(self, folder, ports):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.ports, self.url = ports, f"https://127.0.0.1:{self.server_port}"
        self.certificate, key = certificate(folder, "proxy")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Browsers drop connections."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        last = self.command == "POST" or self.path.startswith("/sso/callback")
        behind = http.client.HTTPConnection("127.0.0.1", self.server.ports[-last])
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        behind.request(self.command, self.path, body, dict(self.headers) | {"Connection": "close"})
        with behind.getresponse() as answer:
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_POST = forward  # noqa: N815
