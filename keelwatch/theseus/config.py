"""How a TheseusWrapper or a DivergenceEngine is set up."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keelwatch.divergence.elasticity import RiskProfile


@dataclass(kw_only=True)
class WrapperConfig:
    """The settings of a TheseusWrapper or a DivergenceEngine, under ct-toolkit's names."""

    template: str = "general"
    kernel_name: str | None = None
    """By default, the template's own kernel."""
    divergence_l1_threshold: float = 0.15
    divergence_l2_threshold: float = 0.30
    divergence_l3_threshold: float = 0.50
    elasticity_max_thresholds: tuple[float, float, float] | None = None
    elasticity_growth_rate: float | None = None
    risk_profile: RiskProfile | None = None
    enterprise_mode: bool = False
    auto_inject_kernel: bool = True
    compression_passive_detection: bool = True
    drift_alert_callback: Callable[[dict[str, Any]], None] | None = None
    """Called with the result, when a shortened history has lost too much."""

    agent_id: str | None = None
    """By default, named after the kernel. Give each agent its own: a baseline belongs to an id."""
    parent_id: str | None = None
    model: str | None = None
    answer_probes: bool = True
    score_timeout: float = 10.0

    url: str | None = None
    """A server, by default KEELWATCH_URL. With neither, Keelwatch runs in this process."""
    api_key: str | None = None

    # These set up the Keelwatch that runs in this process. A server has its own.
    vault_path: str | Path | None = None
    identity_folders: Sequence[str | Path] = ()
    judge_client: Any = None
    judge_model: str | None = None

    @property
    def agent(self) -> str:
        return self.agent_id or f"{self.kernel_name or self.template}-agent"

    def declaration(self) -> dict[str, Any]:
        declared = {
            "template": self.template,
            "kernel": self.kernel_name,
            "thresholds": (self.divergence_l1_threshold, self.divergence_l2_threshold, self.divergence_l3_threshold),
            "max_thresholds": self.elasticity_max_thresholds,
            "elasticity_rate": self.elasticity_growth_rate,
            "enterprise": self.enterprise_mode,
            **(asdict(self.risk_profile) if self.risk_profile else {}),
        }
        return {name: value for name, value in declared.items() if value is not None}
