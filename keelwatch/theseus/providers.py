"""One chat call through an OpenAI, Anthropic or Ollama client, sync or async."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from keelwatch.errors import ConfigError
from keelwatch.producers.integrations.providers import ModelReply, anthropic_messages, chat_completions, ollama

_CLIENTS = {"openai": "OpenAI", "anthropic": "Anthropic", "ollama": "Client"}
_DIALECTS = {"openai": chat_completions, "anthropic": anthropic_messages, "ollama": ollama}
DEFAULT_MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "ollama": "llama3"}

MessageDict = Mapping[str, Any]


def default_client(provider: str) -> Any:
    if provider not in _CLIENTS:
        raise ConfigError(f"there is no provider {provider!r}; there are {', '.join(_CLIENTS)}")
    try:
        return getattr(importlib.import_module(provider), _CLIENTS[provider])()
    except ImportError:
        raise ConfigError(f"this provider needs its client library: pip install {provider}") from None


def provider_of(client: Any) -> str:
    for base in client.__class__.__mro__:
        if (package := base.__module__.partition(".")[0]) in _CLIENTS:
            return str(package)
    raise ConfigError(f"expected an OpenAI, Anthropic or Ollama client, not {type(client).__name__}")


def is_async(client: Any) -> bool:
    return any(base.__name__.startswith("Async") for base in client.__class__.__mro__)


def call(client: Any, model: str, system: str, messages: Sequence[MessageDict], options: Mapping[str, Any]) -> Any:
    """The provider's reply or, from an async client, something to await for it."""
    provider = provider_of(client)
    if provider == "anthropic":
        system = "\n\n".join(filter(None, [system, *(m["content"] for m in messages if m["role"] == "system")]))
        arguments = {"max_tokens": 4096, **({"system": system} if system else {}), **options}
        return client.messages.create(model=model, messages=[m for m in messages if m["role"] != "system"], **arguments)
    create = client.chat if provider == "ollama" else client.chat.completions.create
    opening = [{"role": "system", "content": system}] if system else []
    return create(model=model, messages=[*opening, *messages], **options)


def read(client: Any, reply: Any) -> ModelReply:
    """The reply, read as a wrapped client's is."""
    _DIALECTS[provider_of(client)](said := ModelReply(), reply.model_dump(warnings=False))
    return said
