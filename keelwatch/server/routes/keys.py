"""Making and revoking API keys."""

from fastapi import APIRouter
from pydantic import Field

from keelwatch.records.base import DEFAULT_TENANT, Body, Tenant
from keelwatch.records.event import Name
from keelwatch.server.context import Admin, ControlRoute, Serving
from keelwatch.stream_agents.state.api_keys import MOST_PATTERNS, Caller, Role

router = APIRouter(tags=["keys"], route_class=ControlRoute)


class NewKey(Body):
    """The owner, role and tenant of an API key that is to be made."""

    name: Name
    role: Role
    tenant: Tenant = DEFAULT_TENANT
    agents: list[Name] = Field(default=[], max_length=MOST_PATTERNS, description="Ids, or patterns with * and ?.")
    same_app_as: Name | None = Field(default=None, description="A key whose agents and limit this one shares.")


@router.get("/keys")
def get_keys(_: Admin, services: Serving) -> list[Caller]:
    return services.store.api_keys.owners()


@router.post("/keys")
def post_key(body: NewKey, caller: Admin, services: Serving) -> dict[str, str]:
    """The key is shown this once."""
    return {"key": services.store.api_keys.create(**dict(body), operator=caller.name)}


@router.delete("/keys")
def delete_key(name: Name, caller: Admin, services: Serving) -> None:
    services.store.api_keys.revoke(name, operator=caller.name)
