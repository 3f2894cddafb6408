"""How the services that Keelwatch calls stand."""

from fastapi import APIRouter

from keelwatch.server.context import ControlRoute, Reader, Serving
from keelwatch.server.dependencies import Dependencies, dependencies

router = APIRouter(tags=["alerts"], route_class=ControlRoute)


@router.get("/dependencies")
def get_dependencies(caller: Reader, services: Serving) -> Dependencies:
    """The judge's state and its cause, the probe targets that are not well, and the budgets that are spent."""
    return dependencies(services.store, caller.tenant)
