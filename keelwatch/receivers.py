"""Where notifications go, and which incidents each receiver wants. Like endpoints, they come from the operator."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from keelwatch.errors import ConfigError
from keelwatch.records.findings import Severity

_RANKS = {severity: rank for rank, severity in enumerate(get_args(Severity))}

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Receiver(BaseModel):
    """One destination of notifications, and the incidents that it is sent."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")
    kind: Literal["webhook", "slack", "pagerduty", "alertmanager"]
    url: SecretStr | None = None
    url_env: Variable | None = None
    secret: SecretStr | None = None
    secret_env: Variable | None = None
    severity: Severity | None = None
    """The least that it wants."""
    tenants: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    """Names, or patterns with * and ?. Without any, production alone."""
    labels: dict[str, str] = Field(default_factory=dict)
    include_text: bool = False
    timeout: float = Field(default=10.0, gt=0, le=20)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needs = {"url": self.kind != "pagerduty", "secret": self.kind in ("webhook", "pagerduty")}
        for field, needed in needs.items():
            given = sum(getattr(self, name) is not None for name in (field, f"{field}_env"))
            if given > 1 or (needed and not given):
                raise ValueError(f"the receiver {self.name!r} needs one of {field} and {field}_env")
        if self.kind == "slack" and (self.secret or self.secret_env):
            raise ValueError("Slack takes no secret but its URL")
        if self.kind == "alertmanager" and self.include_text:
            raise ValueError("Alertmanager cannot be sent text: alerts are repeated to it after a text is erased")
        return self

    @property
    def pages(self) -> bool:
        """Whether what it is sent may wake someone."""
        return self.kind in ("pagerduty", "alertmanager")

    @property
    def least_severity(self) -> str:
        return self.severity or ("critical" if self.pages else "warning")

    def wants(self, severity: str, tenant: str) -> bool:
        return _RANKS[severity] >= _RANKS[self.least_severity] and (not self.tenants or tenant in self.tenants)

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.labels.items() <= labels.items()

    def reveal(self, field: Literal["url", "secret"]) -> str:
        """A variable is read only here, so that workers and commands, which notify nobody, do not need it."""
        variable, given = getattr(self, f"{field}_env"), getattr(self, field)
        value = (os.environ.get(variable, "") if variable else given.get_secret_value() if given else "").strip()
        if not value and (variable or given is not None):
            # Not quoted, since the secret itself may have been written there by mistake.
            cause = f"the variable that {field}_env names is not set" if variable else f"{field} is empty"
            raise ConfigError(f"in the receiver {self.name!r}: {cause}")
        return value
