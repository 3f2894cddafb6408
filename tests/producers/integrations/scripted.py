"""A scripted model whose next answers a test gives, and the ways in which a call of it fails."""

import contextlib
import socket
import threading

import pytest

from tests.support.providers import WORDS, Provider
from tests.support.sdk import SECRET

RATE_LIMITED = 429, {"error": {"message": f"Slow down, {SECRET}.", "type": "tokens", "code": "rate_limit_exceeded"}}
OVERLOADED = 500, {"error": {"message": "Overloaded."}}
FILTERED = 400, {"error": {"message": "The response was filtered.", "code": "content_filter", "status": 400}}
HANGS = object()


class ScriptedProvider(Provider):
    def __init__(self):
        self.script, self.over = [], threading.Event()
        """Each takes one request: an answer, a function that changes the usual body, or HANGS."""
        super().__init__()
        self.headers = {"retry-after-ms": "1"}

    def answer(self, path, headers, body):
        status, usual = super().answer(path, headers, body)
        step = self.script.pop(0) if self.script else (status, usual)
        if step is HANGS:
            self.over.wait()
            return None
        return (status, step(usual)) if callable(step) else step

    def stalling(self, stream):
        """A step that sends a stream up to its first word, and then nothing."""

        def pieces():
            for piece in stream[1]:
                yield piece
                if WORDS[0].encode() in piece:
                    self.over.wait()
                    return

        return stream[0], pieces()

    def stop(self):
        self.over.set()
        super().stop()


@pytest.fixture
def provider():
    with ScriptedProvider() as provider:
        yield provider


@contextlib.contextmanager
def refusing_url():
    """Of a port that is held, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def after_first_word(*more):
    """For `Provider.alter`."""
    return lambda chunks: [*chunks[: next(n for n, chunk in enumerate(chunks) if WORDS[0] in repr(chunk)) + 1], *more]


def with_choice(**fields):
    return lambda body: body | {"choices": [body["choices"][0] | fields]}
