"""The OpenID Connect provider. Authlib speaks the protocol, and checks the ID token."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import FrameworkIntegration, OAuthError
from authlib.integrations.base_client.errors import InvalidIDTokenError, InvalidUserInfoError, MismatchingIssuerError
from authlib.integrations.starlette_client import StarletteOAuth2App
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.server.sso.attempts import LoginAttempt
from keelwatch.server.sso.people import Claims, LoginRefusedError, Person, person_in, suffices
from keelwatch.sso_settings import SsoSettings, is_protected

_ANSWER_SECONDS, _REDISCOVER_SECONDS, _CLOCK_SKEW_SECONDS = 15, 60, 120
_AT_ONCE = 64
_NEEDED = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_OPTIONAL = ("userinfo_endpoint", "end_session_endpoint")

# At the level below, it logs the PKCE verifier.
logging.getLogger("authlib").setLevel(logging.INFO)


class IdentityProvider:
    """The provider of the settings. It is asked only during a login, and never on a thread that others need."""

    def __init__(self, settings: SsoSettings, public_url: str) -> None:
        self._settings, self._tls = settings, httpx2.create_ssl_context()
        self.redirect_uri = f"{public_url.rstrip('/')}/sso/callback"
        self._discovered: tuple[float, StarletteOAuth2App] | None = None
        self._waiting = 0

    async def login_url(self, attempt: LoginAttempt, *, ask_again: bool) -> str:
        async with self._asking() as client:
            made = await client.create_authorization_url(
                self.redirect_uri,
                state=attempt.state,
                nonce=attempt.nonce,
                code_verifier=attempt.verifier,
                **({"prompt": "login"} if ask_again else {}),
            )
        return str(made["url"])

    async def identify(self, attempt: LoginAttempt, answer: Claims) -> Person:
        """`answer` is the query with which the provider sent the browser back."""
        if answer.get("iss", self._settings.issuer) != self._settings.issuer:
            raise LoginRefusedError("the answer came from another provider")
        if "error" in answer or not answer.get("code"):
            raise LoginRefusedError(f"your provider did not log you in ({_error_code(answer.get('error'))})")
        async with self._asking() as client:
            token = await client.fetch_access_token(
                self.redirect_uri, code=answer["code"], code_verifier=attempt.verifier
            )
            # Each time, so that a key which the provider has withdrawn is refused at once.
            await client.fetch_jwk_set(force=True)
            claims = await client.parse_id_token(token, attempt.nonce, leeway=_CLOCK_SKEW_SECONDS)
            if not claims or not claims["sub"]:
                raise ConfigError("the provider gave no ID token that names someone")
            sources = [claims]
            if not suffices(claims, self._settings) and client.server_metadata.get("userinfo_endpoint"):
                # With no lifetime, since the library takes a token of a minute or less for expired.
                bearer = {"access_token": token["access_token"], "token_type": "Bearer", "userinfo": claims}
                sources.append(await client.userinfo(token=bearer))
        return person_in(sources, self._settings)

    async def logout_url(self) -> str | None:
        async with self._asking() as client:
            if not client.server_metadata.get("end_session_endpoint"):
                return None
            return str((await client.create_logout_url(client_id=self._settings.client_id))["url"])

    async def check(self) -> dict[str, Any]:
        """Its metadata, once it has shown its keys and taken the client's secret, with a code that it never gave."""
        async with self._asking() as client:
            KeySet.import_key_set(await client.fetch_jwk_set())
            try:
                await client.fetch_access_token(self.redirect_uri, code="keelwatch-doctor", code_verifier="0" * 64)
            except OAuthError as error:
                if error.error != "invalid_grant":
                    raise
            return client.server_metadata

    @contextlib.asynccontextmanager
    async def _asking(self) -> AsyncIterator[StarletteOAuth2App]:
        """Others' messages are never passed on whole: they may quote a code or a token."""
        if self._waiting >= _AT_ONCE:
            raise UnavailableError("too many logins are waiting for the provider. Try again in a moment")
        self._waiting += 1
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                yield await self._client()
        except httpx2.HTTPStatusError as error:
            asked = f"{error.response.status_code} for {error.request.url.path}"
            raise UnavailableError(f"the provider answered with status {asked}") from None
        except (httpx2.RequestError, TimeoutError) as error:
            untrusted = "certificate" in str(error).lower()
            cause = "'s certificate is not trusted" if untrusted else f" does not answer ({type(error).__name__})"
            raise UnavailableError(f"the provider{cause}") from None
        except MismatchingIssuerError:
            raise ConfigError("the provider calls itself by another issuer. It must match to the last slash") from None
        except (InvalidIDTokenError, InvalidUserInfoError) as error:
            what = "ID token" if isinstance(error, InvalidIDTokenError) else "userinfo"
            claim = re.search(r"'(iss|sub|aud|azp|exp|iat|nbf|nonce|at_hash)'", error.description or "")
            cause = _error_code(error.error) + (f": {claim[1]}" if claim else "")
            raise LoginRefusedError(f"the provider's {what} is not valid ({cause})") from None
        except AuthlibBaseError as error:
            if error.error == "invalid_grant":
                raise LoginRefusedError("this login has expired, or was used already. Log in again") from None
            cause = _error_code(error.error)
            raise ConfigError(f"the provider refused Keelwatch ({cause}). Check client_id and client_secret") from None
        except (JoseError, httpx2.InvalidURL, ValueError, TypeError, KeyError, AttributeError) as error:
            raise ConfigError(f"the provider's answer is not OpenID Connect ({type(error).__name__})") from None
        finally:
            self._waiting -= 1

    async def _client(self) -> StarletteOAuth2App:
        if not self._discovered or time.monotonic() > self._discovered[0]:
            self._discovered = (time.monotonic() + _REDISCOVER_SECONDS, await self._discover())
        return self._discovered[1]

    async def _discover(self) -> StarletteOAuth2App:
        settings = self._settings
        secret = settings.client_secret.get_secret_value().strip() if settings.client_secret else None
        client = StarletteOAuth2App(
            FrameworkIntegration("sso"),
            client_id=settings.client_id,
            client_secret=secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", *settings.scopes))),
                "code_challenge_method": "S256",
                "timeout": _ANSWER_SECONDS,
                "verify": self._tls,
                # A proxy from the environment cannot reach this machine.
                "mounts": {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")},
            },
        )
        metadata = await client.load_server_metadata()
        for name in (*_NEEDED, *filter(metadata.get, _OPTIONAL)):
            if not is_protected(str(metadata.get(name))):
                raise ConfigError(f"the provider's {name} is missing, or is not an https:// URL")
        methods = metadata.get("token_endpoint_auth_methods_supported") or ()
        if secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client


def _error_code(code: object) -> str:
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,40}", code) else "no cause given"
