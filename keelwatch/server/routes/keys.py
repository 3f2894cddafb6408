"""Making and revoking API keys."""

from fastapi import APIRouter

from keelwatch.records.base import DEFAULT_TENANT, Tenant
from keelwatch.records.event import Name
from keelwatch.server.access import Caller, Role
from keelwatch.server.context import Admin, Body, Serving

router = APIRouter(tags=["keys"])


class NewKey(Body):
    name: Name
    role: Role
    tenant: Tenant = DEFAULT_TENANT


@router.get("/keys")
def get_keys(_: Admin, services: Serving) -> list[Caller]:
    return services.api_keys.owners()


@router.post("/keys")
def post_key(body: NewKey, _: Admin, services: Serving) -> dict[str, str]:
    """The key is shown this once."""
    return {"key": services.api_keys.create(body.name, body.role, body.tenant)}


@router.delete("/keys")
def delete_key(name: Name, _: Admin, services: Serving) -> None:
    services.api_keys.revoke(name)
