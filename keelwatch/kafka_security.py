"""How to prove who we are to a Kafka broker. The SDK and the workers share it."""

import os
import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, ValidationError, model_validator

from keelwatch.errors import ConfigError

_PREFIX = "KEELWATCH_KAFKA_SECURITY__"


class KafkaSecurity(BaseModel):
    """The TLS and SASL settings for a Kafka broker."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    tls: bool | None = None
    """By default on as soon as there is a password or a certificate, so that none travels in the clear."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("SASL needs both a username and a password")
        return self

    @classmethod
    def from_environment(cls) -> Self:
        fields = {name: os.environ.get(_PREFIX + name.upper()) for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value})
        except ValidationError as error:
            fault = error.errors()[0]
            raise ConfigError(f"{_PREFIX}{str(*fault['loc']).upper() or '*'}: {fault['msg']}") from None

    def ssl_context(self) -> ssl.SSLContext | None:
        if not (bool(self.username or self.ca_file or self.cert_file) if self.tls is None else self.tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise ConfigError(f"cannot read Kafka's ca_file, cert_file or key_file: {error.strerror}") from None
        return context

    def options(self) -> dict[str, Any]:
        """As arguments for aiokafka's clients."""
        context = self.ssl_context()
        protocol = "SSL" if context else "PLAINTEXT"
        if not (self.username and self.password):
            return {"security_protocol": protocol, "ssl_context": context}
        return {
            "security_protocol": f"SASL_{protocol}",
            "ssl_context": context,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password.get_secret_value(),
        }
