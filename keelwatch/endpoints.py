"""Where a language model answers. Endpoints come from the operator, never from an event."""

import contextlib
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

DEFAULT_TIMEOUT = 30.0


def split_http_url(url: str) -> SplitResult:
    """Raises a ValueError that does not quote the URL, which may hold a secret."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url := url.strip())
        is_one_word = url.isprintable() and " " not in parts.netloc
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_one_word:
            return parts
    raise ValueError("must be an http:// or https:// URL")


class Endpoint(BaseModel):
    """An OpenAI-compatible or Anthropic service. With no `base_url`, it is the maker's own."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    provider: Literal["openai", "anthropic"] = "openai"
    base_url: str | None = None
    model: str = Field(min_length=1)
    api_key: SecretStr | None = None
    timeout: float = Field(default=DEFAULT_TIMEOUT, gt=0, allow_inf_nan=False)
    """Seconds for one call. Unless it is set, a model that turns out to need longer gets longer."""

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = split_http_url(url)
        if parts.username or parts.password:
            raise ValueError("must not hold credentials; put the key in api_key")
        return url.strip()

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        value = key.get_secret_value().strip() if key else ""
        if not (value.isascii() and value.isprintable()):
            raise ValueError("must be printable ASCII")
        return SecretStr(value) if value else None
