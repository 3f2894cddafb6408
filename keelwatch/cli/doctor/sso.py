"""The check of single sign-on. Nobody is logged in by it."""

import asyncio
from functools import partial

from keelwatch.cli.doctor.checks import Check, CheckResult
from keelwatch.settings import Settings
from keelwatch.sso_settings import SsoSettings, is_protected

_ADVICE = "Check issuer, client_id and client_secret in [sso], and that this machine can reach the provider."


def sso_checks(settings: Settings) -> list[Check]:
    return [Check("sso", partial(_provider, settings.sso, settings.public_url or ""), _ADVICE)] if settings.sso else []


def _provider(settings: SsoSettings, public_url: str) -> CheckResult:
    from keelwatch.server.sso.provider import IdentityProvider

    provider = IdentityProvider(settings, public_url)
    metadata, found = asyncio.run(provider.check()), []
    if not is_protected(public_url):
        found.append(("sessions would cross the network unencrypted", "Serve it behind TLS, and say so in public_url."))
    if "S256" not in (metadata.get("code_challenge_methods_supported") or ["S256"]):
        found.append(("the provider does not offer PKCE with S256", "Turn that on at the provider."))
    if unknown := [each for each in settings.scopes if each not in (metadata.get("scopes_supported") or [each])]:
        found.append((f"the provider does not list these scopes: {', '.join(unknown)}", "Check scopes in [sso]."))
    if found:
        return CheckResult("warning", *("\n".join(lines) for lines in zip(*found, strict=True)))
    return CheckResult("ok", f"the provider has keys and takes the client, which must allow {provider.redirect_uri}")
