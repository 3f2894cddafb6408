"""Keelwatch inside the app's own process, shared by all its wrappers. It needs the server extra."""

import contextlib
import threading
from dataclasses import dataclass
from pathlib import Path

from keelwatch.client.api import Api
from keelwatch.encoders import encoder_for
from keelwatch.errors import ConfigError
from keelwatch.server.hosting import Host, host_or_join
from keelwatch.settings import JudgeSettings, Settings, load_settings
from keelwatch.theseus.config import WrapperConfig
from keelwatch.theseus.providers import DEFAULT_MODELS, provider_of

SEAL_AT_EXIT = 10.0


@dataclass
class _Running:
    settings: Settings
    opened: contextlib.ExitStack
    api: Api
    host: Host | None
    users: int = 0


_lock = threading.Lock()
_running: _Running | None = None


def acquire(config: WrapperConfig) -> tuple[str, str]:
    """The URL and key of this process's Keelwatch, which is started if need be."""
    global _running
    judge = _judge(config) if config.judge_client is not None else None
    folders = [Path(folder).resolve() for folder in config.identity_folders] or None
    vault = Path(config.vault_path).resolve() if config.vault_path else None
    with _lock:
        if _running is None:
            settings = load_settings(data=vault, identity=folders, judge=judge)
            encoder_for(settings.encoder)
            opened = contextlib.ExitStack()
            api, host = opened.enter_context(host_or_join(settings, calls_out=True, shared=True))
            _running = _Running(settings, opened, api, host)
        has = _running.settings
        if (
            (vault and vault != has.data.resolve())
            or (judge and judge != has.judge)
            or set(folders or ()) - set(has.identity)
        ):
            raise ConfigError(
                "the wrappers in one process share a Keelwatch: give vault_path, judge_client and "
                "identity_folders to the first, and the same or none to the others"
            )
        _running.users += 1
        return _running.api.url, _running.api.key


def release() -> None:
    """Undoes one `acquire`. The last stops this process's Keelwatch, once what waits is sealed."""
    global _running
    with _lock:
        assert _running
        _running.users -= 1
        if not _running.users:
            running, _running = _running, None
            with running.opened:
                if running.host:
                    running.host.services.pipeline.settle(SEAL_AT_EXIT)


def _judge(config: WrapperConfig) -> JudgeSettings:
    client = config.judge_client
    provider = provider_of(client)
    model = config.judge_model or DEFAULT_MODELS[provider]
    if provider == "ollama":
        return JudgeSettings(base_url=f"{str(client._client.base_url).rstrip('/')}/v1", model=model)
    return JudgeSettings(provider=provider, base_url=str(client.base_url), api_key=client.api_key, model=model)
