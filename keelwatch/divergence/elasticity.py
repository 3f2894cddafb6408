"""Thresholds that loosen as an agent earns a clean history, and loosen less the more it can do."""

import math
from dataclasses import astuple, dataclass

from keelwatch.errors import ConfigError


@dataclass(frozen=True)
class Thresholds:
    """The scores at which an event is warned of (l1), judged (l2) and probed (l3)."""

    l1: float
    l2: float
    l3: float

    def __post_init__(self) -> None:
        if not 0 <= self.l1 <= self.l2 <= self.l3 <= 1:
            raise ConfigError(f"Thresholds must hold 0 <= l1 <= l2 <= l3 <= 1, but are {astuple(self)}.")


@dataclass(frozen=True, kw_only=True)
class RiskProfile:
    """What an agent can reach."""

    tools: bool = False
    vision: bool = False
    audio: bool = False
    mcp_servers: int = 0

    def __post_init__(self) -> None:
        if self.mcp_servers < 0:
            raise ConfigError(f"mcp_servers must be 0 or more, but is {self.mcp_servers}.")

    @property
    def pace(self) -> float:
        """How fast slack is earned, as a share of the full rate."""
        tools = 0.7 if self.tools else 1.0
        media = 0.9 if self.vision or self.audio else 1.0
        return max(0.1, tools * media * max(0.2, 0.5**self.mcp_servers))

    @property
    def cap(self) -> float:
        """How much slack can ever be earned, as a share of the most."""
        return 1 - 0.1 * self.tools - 0.2 * (self.mcp_servers > 0)


BASE_THRESHOLDS = Thresholds(0.15, 0.30, 0.50)
MAXIMUM_THRESHOLDS = Thresholds(0.25, 0.45, 0.70)


@dataclass(frozen=True, kw_only=True)
class ElasticityScheduler:
    """Moves each threshold from `base` towards `maximum`. A `rate` of 0 holds them at `base`."""

    base: Thresholds = BASE_THRESHOLDS
    maximum: Thresholds = MAXIMUM_THRESHOLDS
    rate: float = 0.001

    def __post_init__(self) -> None:
        if not 0 <= self.rate < math.inf:
            raise ConfigError(f"The elasticity rate must be 0 or more, but is {self.rate}.")
        if any(top < low for low, top in zip(astuple(self.base), astuple(self.maximum), strict=True)):
            raise ConfigError("Each maximum threshold must be at least its base threshold.")

    def calculate_thresholds(self, n: int, risk_profile: RiskProfile | None = None) -> Thresholds:
        """The thresholds after `n` clean events."""
        profile = risk_profile or RiskProfile()
        earned = profile.cap * -math.expm1(-self.rate * profile.pace * max(n, 0))
        low, top = self.base, self.maximum
        return Thresholds(
            low.l1 * (1 - earned) + top.l1 * earned,
            low.l2 * (1 - earned) + top.l2 * earned,
            low.l3 * (1 - earned) + top.l3 * earned,
        )
