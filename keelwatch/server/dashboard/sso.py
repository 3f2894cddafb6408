"""Single sign-on: the way to the provider and back, and the choice of a tenant."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote, urlsplit

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from keelwatch.errors import KeelwatchError, UnavailableError
from keelwatch.server.context import Services
from keelwatch.server.dashboard.login import login_form, set_cookie
from keelwatch.server.dashboard.rendering import url
from keelwatch.server.dashboard.visit import OwnForm, Visiting, local
from keelwatch.server.sso.attempts import ATTEMPT_SECONDS, LoginAttempt
from keelwatch.server.sso.people import LoginRefusedError, Person
from keelwatch.server.sso.sessions import PersonSessions

if TYPE_CHECKING:
    from keelwatch.server.sso.provider import IdentityProvider

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/sso")

_ATTEMPTS_A_BROWSER = 4


@dataclass(frozen=True)
class SingleSignOn:
    """What these pages work with."""

    services: Services
    people: PersonSessions
    provider: "IdentityProvider"

    @property
    def behind_tls(self) -> bool:
        return urlsplit(self.provider.redirect_uri).scheme == "https"

    def cookie_of(self, state: str) -> str:
        """One for each attempt, since several tabs may be logging in."""
        return f"{self.services.sessions.cookie}_{state[:8]}"


def add_single_sign_on(app: FastAPI, services: Services) -> None:
    if services.people:
        # Every command builds this app, and most have no use for the library.
        from keelwatch.server.sso.provider import IdentityProvider

        provider = IdentityProvider(services.people.settings, services.store.settings.public_url or "")
        app.state.sso = SingleSignOn(services, services.people, provider)
        app.include_router(router)


async def _sso(request: Request) -> SingleSignOn:
    sso: SingleSignOn = request.app.state.sso
    return sso


Sso = Annotated[SingleSignOn, Depends(_sso)]


@router.get("/login")
async def begin(request: Request, sso: Sso, back: str = "/", again: bool = False) -> Response:
    """Reached by a link: the Content-Security-Policy lets no form lead to another host."""
    attempt = LoginAttempt.begin(local(back), sso.services.store.keys.digest)
    try:
        response = RedirectResponse(await sso.provider.login_url(attempt, ask_again=again), 303)
    except KeelwatchError as error:
        return _failed(request, error, attempt.back)
    # Browsers list the oldest first.
    earlier = [name for name in request.cookies if re.fullmatch(sso.cookie_of("") + "[0-9a-f]+", name)]
    for name in earlier[: 1 - _ATTEMPTS_A_BROWSER]:
        response.delete_cookie(name, "/sso")
    set_cookie(response, sso.cookie_of(attempt.state), attempt.cookie, ATTEMPT_SECONDS, sso.behind_tls, "/sso")
    return response


@router.get("/callback")
async def finish(request: Request, sso: Sso, state: str = "") -> Response:
    cookie = sso.cookie_of(state)
    if not (attempt := LoginAttempt.resume(request.cookies.get(cookie, ""), state, sso.services.store.keys.digest)):
        return login_form(request, 400, "That login took too long, or began in another browser. Log in again.")
    try:
        person = await sso.provider.identify(attempt, request.query_params)
        response = await run_in_threadpool(_enter, sso, person, attempt.back)
    except KeelwatchError as error:
        response = _failed(request, error, attempt.back)
    response.delete_cookie(cookie, "/sso")
    return response


@router.get("/logout")
async def log_out_at_the_provider(request: Request, sso: Sso) -> Response:
    try:
        address = await sso.provider.logout_url()
    except KeelwatchError as error:
        return _failed(request, error, "/")
    if address is None:
        return login_form(request, 404, "Your provider has no page for that. Log out on its own site.", again=True)
    return RedirectResponse(address, 303)


@router.get("/tenant")
def tenant_page(visit: Visiting, back: str = "/") -> Response:
    return visit.page("tenants.html", back=local(back))


@router.post("/tenant")
def choose_tenant(visit: Visiting, sso: Sso, form: OwnForm, back: str = "/") -> Response:
    if (tenant := form.get("tenant", "")) not in visit.session.tenants:
        raise HTTPException(403, "none of your groups has a role in that tenant")
    sso.people.choose(visit.session.token, tenant)
    return RedirectResponse(local(back), 303)


def _enter(sso: SingleSignOn, person: Person, back: str) -> Response:
    settings = sso.people.settings
    if not (roles := settings.roles_of(person.groups)):
        sso.people.close_all(person)
        cause = (
            "none of your groups has a role in Keelwatch"
            if person.groups
            else f"your provider named no group of yours in the claim {settings.groups_claim}"
        )
        raise LoginRefusedError(f"you are {person.name}, but {cause}. Ask whoever runs Keelwatch for access")
    # Such a name can no longer be given to a key, but an older store may have one.
    if any(key.name == person.name and not key.revoked for key in sso.services.store.api_keys.owners()):
        raise LoginRefusedError(f"an API key is named {person.name}, as you are. Ask an admin to revoke it")
    tenant = next(iter(roles)) if len(roles) == 1 else _tenant_of_page(sso.services, back, roles)
    response = RedirectResponse(back if tenant else url("/sso/tenant", back=back), 303)
    token = sso.people.open(person, tenant or next(iter(roles)))
    set_cookie(response, sso.services.sessions.cookie, token, settings.lifetime.total_seconds(), sso.behind_tls)
    return response


def _tenant_of_page(services: Services, page: str, tenants: Collection[str]) -> str | None:
    """A notification links to an incident, and whoever follows it should not have to guess its tenant."""
    section, _, wanted = unquote(urlsplit(page).path).rpartition("/")
    if section != "/incidents":
        return None
    return next((name for name in tenants if any(i.id == wanted for i in services.store.incidents.all(name))), None)


def _failed(request: Request, error: KeelwatchError, back: str) -> Response:
    logger.warning("a single sign-on failed: %s", error)
    refused = isinstance(error, LoginRefusedError)
    status = 403 if refused else 503 if isinstance(error, UnavailableError) else 502
    return login_form(request, status, str(error), back=back, again=refused)
