"""Settings, from keelwatch.toml and KEELWATCH_* variables. docs/settings.md describes each."""

import os
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from keelwatch.endpoints import Endpoint, split_http_url
from keelwatch.errors import ConfigError
from keelwatch.kafka_security import KafkaSecurity
from keelwatch.receivers import Receiver
from keelwatch.records.base import DEFAULT_TENANT, PRODUCTION, Agent, Tenant
from keelwatch.records.event import explain
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.sso_settings import SsoSettings

Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_NOT_PRODUCTION = {
    *("pre", "non", "not", "dev", "development", "local", "test", "testing", "ci", "qa", "uat", "stage", "staging"),
    *("stg", "pr", "preview", "sandbox", "demo", "shadow", "mirror", "copy", "like"),
}
"""With one of these words, a name such as `pre-prod` is production's only if a pattern matches all of it."""


class Section(BaseModel):
    """The base of every group of settings. It is immutable, and an unknown name is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class EncoderSettings(Section):
    """Which model embeds texts, and what runs it."""

    backend: Literal["static", "onnx", "transformers"] = "static"
    model: str | None = None


class JudgeSettings(Endpoint):
    """The judge's endpoint, how much it samples, and its daily budgets."""

    sample: Share = 0.01
    conversation_sample: Share | None = None
    """The share of conversations that are judged as a whole. By default the same as `sample`."""
    conversation_quiet: Annotated[Seconds, Field(le=86_400)] = 300
    """How long a sampled conversation has to be silent before it is judged."""
    context_chars: int = Field(default=24_000, ge=1_000, le=100_000)
    """How much of a conversation goes with what is judged, and as much again of the approved prompt."""
    concurrency: int = Field(default=4, ge=1, le=256)
    agent_tokens_per_day: int = Field(default=500_000, ge=0)
    fleet_tokens_per_day: int = Field(default=10_000_000, ge=0)

    @property
    def conversation_share(self) -> float:
        return self.sample if self.conversation_sample is None else self.conversation_sample


class ProbeSettings(Section):
    """When probes are put to an agent, and how long it gets to answer."""

    every: Seconds = 86_400
    """Between scheduled runs; 0 for none."""
    canaries_every: Seconds | None = None
    """Between the canaries of an agent with little traffic; 0 for none. By default the same as `every`."""
    cooldown: Seconds = 300
    confirm_after: Seconds = 30
    timeout: Annotated[Seconds, Field(gt=0)] = 60
    concurrency: int = Field(default=4, ge=1, le=256)


class BreakerSettings(Section):
    """After how many failures a circuit breaker opens, and for how long at first."""

    failures: int = Field(default=3, ge=1)
    pause: Annotated[Seconds, Field(gt=0)] = 15


class BucketSettings(Section):
    """The S3-compatible storage that checkpoints go to. Without a key, AWS's usual sources of credentials are used."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(pattern=r"^[A-Za-z0-9_.-]+$")
    prefix: str | None = Field(default=None, pattern=r"^/?[A-Za-z0-9_-][A-Za-z0-9_./-]*$")
    """By default the namespace."""
    endpoint: str | None = Field(default=None, pattern=r"^https?://[^@\s]+$")
    region: str | None = None
    addressing: Literal["auto", "path", "virtual"] = "auto"
    ca_file: Path | None = None
    access_key_id: str | None = None
    secret_access_key: SecretStr | None = None
    every: Annotated[Seconds, Field(le=3_600)] = 30
    """Between a busy chain's checkpoints. Each is an object that stays."""

    @model_validator(mode="after")
    def _key_is_whole(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("access_key_id and secret_access_key go together")
        return self


class Declaration(Section):
    """The settings that an app may also declare for its own agent."""

    template: str = "general"
    kernel: str | None = None
    probes: str | None = None
    thresholds: tuple[Share, Share, Share] = (0.15, 0.30, 0.50)
    max_thresholds: tuple[Share, Share, Share] = (0.25, 0.45, 0.70)
    elasticity_rate: float = Field(default=0.001, ge=0, allow_inf_nan=False)
    tools: bool = False
    vision: bool = False
    audio: bool = False
    mcp_servers: int = Field(default=0, ge=0, le=1_000)
    enterprise: bool = False


class AgentSettings(Declaration):
    """An operator's settings for the agents that match `id` and `tenant`."""

    id: str = "*"
    """An agent's id, or a pattern with * and ?."""
    tenant: Tenant | None = None
    parent: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    silent_after: Seconds | None = None
    """By default it is learnt from the agent's pauses; 0 for never."""
    fail_closed: bool = False
    observe_only: bool = False
    require_approval: bool = False
    """Unless a section sets these two, they are the fleet's."""
    endpoint: Endpoint | None = None
    system_prompt: str = ""

    def covers(self, agent: Agent) -> bool:
        return self.tenant in (None, agent.tenant) and (agent.id == self.id or fnmatchcase(agent.id, self.id))


class Settings(Section):
    """All settings of a server, a worker or a command."""

    data: Path = Path("keelwatch-data")
    keys_dir: Path | None = None
    keys_read_only: bool = False
    """The keys are given, as in a mounted secret. Keelwatch makes and changes none."""
    checkpoints_dir: Path | None = None
    checkpoint_bucket: BucketSettings | None = None
    checkpoint_webhook: SecretStr | None = None
    verify_every: Seconds = 60
    stalled_after: Annotated[Seconds, Field(gt=0)] = 120
    retention_days: int | None = Field(default=None, ge=1, le=36_500)
    url: str | None = None
    api_key: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8750, ge=0, le=65535)

    kafka: str | None = None
    kafka_security: KafkaSecurity = KafkaSecurity()
    redis_url: SecretStr | None = None
    clickhouse_url: SecretStr | None = None
    namespace: str = Field(default="keelwatch", pattern=r"^[a-z][a-z0-9_]{0,62}$")
    tenants: tuple[Tenant, ...] = Field(default=(DEFAULT_TENANT,), min_length=1)
    partitions: int = Field(default=8, ge=1, le=4096)
    replication: int | None = Field(default=None, ge=1)
    """By default three, or as many as there are brokers if that is fewer."""
    retention_hours: float = Field(default=168, gt=0, allow_inf_nan=False)
    stall_timeout: float = Field(default=300, ge=5, allow_inf_nan=False)
    session_timeout: float = Field(default=20, ge=6, le=120)

    false_alarm_every: int | None = Field(default=None, ge=1_000, le=10**12)
    encoder: EncoderSettings = EncoderSettings()
    rule_model: str | None = None
    identity: tuple[Path, ...] = ()
    agents: tuple[AgentSettings, ...] = ()
    observe_only: bool = False
    """Keelwatch stops no agent by itself, and says when it would have."""
    require_approval: bool = False
    """Only an operator can approve a release. Any other is critical, and wrapped clients refuse its tools."""
    production: tuple[str, ...] = ("production", "prod", "prd", "live", "default")
    """Patterns for the other names of the environment `production`, or for a word in them."""
    judge: JudgeSettings | None = None
    probes: ProbeSettings = ProbeSettings()
    breaker: BreakerSettings = BreakerSettings()
    receivers: tuple[Receiver, ...] = ()
    public_url: str | None = None
    """Where people reach the dashboard, for the links in notifications."""
    masking: MaskingSettings = MaskingSettings()
    sso: SsoSettings | None = None

    @model_validator(mode="after")
    def _sso_has_a_way_back(self) -> Self:
        if self.sso and (not self.public_url or split_http_url(self.public_url).path.strip("/")):
            raise ValueError("[sso] needs public_url, with no path, to send people back to")
        return self

    @field_validator("public_url")
    @classmethod
    def _can_begin_a_link(cls, url: str | None) -> str | None:
        if not url:
            return None
        if "@" in split_http_url(url).netloc or set(url.strip()) & set("?# "):
            raise ValueError("must be like https://keelwatch.example.com, with no user, query, fragment or space")
        return url.strip()

    @field_validator("checkpoint_webhook")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        if not url:
            return None
        split_http_url(url.get_secret_value())
        return SecretStr(url.get_secret_value().strip())

    @model_validator(mode="after")
    def _cluster_is_whole(self) -> Self:
        absent = [name for name in ("kafka", "redis_url", "clickhouse_url") if not getattr(self, name)]
        if 0 < len(absent) < 3:
            raise ValueError(f"a cluster needs kafka, redis_url and clickhouse_url; set {' and '.join(absent)}")
        return self

    @property
    def keys_folder(self) -> Path:
        return self.keys_dir or self.data / "keys"

    @property
    def checkpoints_folder(self) -> Path:
        return self.checkpoints_dir or self.data / "checkpoints"

    def environment_of(self, name: str | None) -> str | None:
        """The name as records have it: in lower case, and None for production."""
        if (name := (name or "").strip().lower()) in ("", PRODUCTION):
            return None
        words = re.findall(r"[^\W\d_]+", name)
        names = [name, *words] if _NOT_PRODUCTION.isdisjoint(words) else [name]
        return (
            None if any(fnmatchcase(each, pattern.lower()) for each in names for pattern in self.production) else name
        )

    def for_agent(self, agent: Agent, declared: Declaration | None = None) -> AgentSettings:
        """What the app declared, then each section that covers the agent; a later one overrides."""
        fields: dict[str, Any] = {"observe_only": self.observe_only, "require_approval": self.require_approval}
        for section in (declared or Declaration(), *(each for each in self.agents if each.covers(agent))):
            # They go together: a template from one section may conflict with a kernel from another.
            if section.model_fields_set & (identity := {"template", "kernel", "probes"}):
                fields = {name: value for name, value in fields.items() if name not in identity}
            fields |= {name: getattr(section, name) for name in section.model_fields_set}
        return AgentSettings.model_construct(**fields)


class _Environment(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="KEELWATCH_", env_nested_delimiter="__", env_ignore_empty=True)


def load_settings(file: Path | None = None, **overrides: Any) -> Settings:
    """Overrides that are not None come first, then the environment, then the file."""
    named = file or os.environ.get("KEELWATCH_CONFIG")
    path = Path(named or "keelwatch.toml")
    values = _read(path) if named or path.exists() else {}
    try:
        values = _merged(values, EnvSettingsSource(_Environment)())
        return Settings.model_validate(_merged(values, {k: v for k, v in overrides.items() if v is not None}))
    except SettingsError as error:
        raise ConfigError(f"{error}: a KEELWATCH_ variable that holds a list or a section takes JSON") from None
    except ValidationError as error:
        cause = explain(error).replace("Extra inputs are not permitted", "there is no such setting")
        raise ConfigError(f"bad setting in {path} or a KEELWATCH_ variable: {cause}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}") from None

    def beside_file(value: object) -> object:
        return path.parent / Path(value).expanduser() if isinstance(value, str) else value

    for name in values.keys() & {"data", "keys_dir", "checkpoints_dir", "identity"}:
        value = values[name]
        values[name] = [*map(beside_file, value)] if isinstance(value, list) else beside_file(value)
    return values


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(name), dict)
        merged[name] = _merged(under[name], value) if both else value
    return merged
