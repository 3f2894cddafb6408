"""The receivers of notifications. They serve every tenant, so they are an admin's business."""

from fastapi import APIRouter
from pydantic import AwareDatetime

from keelwatch.operations.notifications.statuses import delivery_statuses
from keelwatch.operations.notifications.trials import RouteTrial, TrialResult
from keelwatch.records.base import PRODUCTION, Model
from keelwatch.server.context import Admin, Serving

router = APIRouter(tags=["alerts"])


class ShownReceiver(Model):
    """A receiver and how delivery to it stands, without its URL, which may be a secret."""

    name: str
    kind: str
    severity: str
    tenants: tuple[str, ...]
    environments: tuple[str, ...]
    labels: dict[str, str]
    waiting: int = 0
    delivered: int = 0
    failed: int = 0
    delivered_at: AwareDatetime | None = None
    error: str | None = None
    failing_since: AwareDatetime | None = None


@router.get("/alerts/receivers")
def get_receivers(_: Admin, services: Serving) -> list[ShownReceiver]:
    """Each receiver's route, and how delivery to it stands."""
    known = {name: dict(progress) for name, progress in delivery_statuses(services.store.state).all().items()}
    return [
        ShownReceiver(
            **receiver.model_dump(include={"name", "kind", "tenants", "labels"}),
            severity=receiver.least_severity,
            environments=receiver.environments or (PRODUCTION,),
            **known.get(receiver.name, {}),
        )
        for receiver in services.store.settings.receivers
    ]


@router.post("/alerts/test")
def post_test(body: RouteTrial, _: Admin, services: Serving) -> list[TrialResult]:
    """Sends a made-up incident to the receivers that its route leads to, or to the one that is named."""
    return body.run(services.store.settings)
