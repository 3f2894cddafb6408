"""A login that is under way. It is all in a cookie, so that a stranger's visit stores nothing on a server."""

import secrets
import time
from dataclasses import dataclass
from hmac import compare_digest
from typing import Self
from urllib.parse import quote, unquote

from keelwatch.provenance.keys import Key

ATTEMPT_SECONDS = 900
_BACK_CHARS = 2_000


@dataclass(frozen=True)
class LoginAttempt:
    """One trip to the provider. Its state, nonce and PKCE verifier are keyed digests of its cookie.

    So any server can finish it, only for the browser that began it, and an edited cookie fits no state.
    """

    cookie: str
    key: Key

    @classmethod
    def begin(cls, back: str, key: Key) -> Self:
        page = quote(back, safe="")
        ends = int(time.time()) + ATTEMPT_SECONDS
        return cls(f"{secrets.token_urlsafe(32)}.{ends}.{page if len(page) <= _BACK_CHARS else ''}", key)

    @classmethod
    def resume(cls, cookie: str, state: str, key: Key) -> Self | None:
        attempt = cls(cookie, key)
        fits = compare_digest(attempt.state.encode(), state.encode(errors="replace"))
        return attempt if fits and time.time() < int(cookie.split(".")[1]) else None

    @property
    def back(self) -> str:
        return unquote(self.cookie.split(".", 2)[2]) or "/"

    @property
    def state(self) -> str:
        return self._digest("state")

    @property
    def nonce(self) -> str:
        return self._digest("nonce")

    @property
    def verifier(self) -> str:
        return self._digest("verifier")

    def _digest(self, use: str) -> str:
        return self.key.sign(f"sso {use} {self.cookie}".encode(errors="replace"))
