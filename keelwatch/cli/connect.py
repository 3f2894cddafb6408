"""How a command reaches its store. It always talks to the API, which it hosts itself if nobody else does."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from keelwatch.cli.options import config_option, data_option
from keelwatch.cli.output import note
from keelwatch.client.api import Api, QueryValue
from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.server.discovery import GRACE, POLL, await_start, is_claimed, listens, server_of
from keelwatch.settings import Settings, load_settings

STALL_TIMEOUT = 120.0
"""How long the stages may make no progress before a command stops waiting for them."""

_SEALED_WITHIN = 5


@dataclass(frozen=True)
class Target:
    """The store or the server that a command works on."""

    settings: Settings
    url: str | None

    @contextlib.contextmanager
    def connect(self, *, create: bool = False, calls_out: bool = False) -> Iterator[Api]:
        """`calls_out` lets a store that is opened here run its judge and probes."""
        settings = self.settings
        if self.url:
            key = settings.api_key.get_secret_value() if settings.api_key else None
            with contextlib.closing(Api(self.url, key)) as api:
                _await_local_server(api.url, settings.data)
                yield api
            return
        with _join_or_host(settings, create=create, calls_out=calls_out) as (api, runs_stages):
            if runs_stages and not calls_out:
                # An earlier process may have ended with acknowledged events still in the log.
                settle(api)
            elif not calls_out:
                # So that what was sent a moment ago shows, without waiting out a backlog.
                api.post("/v1/settle?seconds=2")
            yield api

    def get(self, path: str, /, **query: QueryValue) -> Any:
        with self.connect() as api:
            return api.get(path, **query)

    @contextlib.contextmanager
    def deciding(self, *, create: bool = False) -> Iterator[Api]:
        """For a decision. It is in force when the API answers, so an outage of the ledger must not fail the command."""
        with self.connect(create=create) as api:
            yield api
            await_sealing(api)


@contextlib.contextmanager
def _join_or_host(settings: Settings, *, create: bool, calls_out: bool) -> Iterator[tuple[Api, bool]]:
    """The store's API, and whether the stages run in this process."""
    # Importing the server takes most of a command's time, and a store that is served needs none of it.
    if not settings.kafka and is_claimed(settings.data) and (server := server_of(settings.data)):
        with contextlib.closing(Api(server.url, server.key)) as api:
            yield api, False
        return
    from keelwatch.server.hosting import host_or_join

    if not (create or settings.kafka or _soon(lambda: _has_store(settings.data))):
        raise ConfigError(f"there is no store in {settings.data}. Name one with --data, or a server with --url")
    with host_or_join(settings, calls_out=calls_out, shared=False, waiting=note, timeout=math.inf) as (api, hosted):
        yield api, bool(hosted and hosted.services.pipeline.runner)


def await_sealing(api: Api) -> None:
    """Gives the ledger a moment to seal a decision, and says so if it does not."""
    if not api.post(f"/v1/settle?seconds={_SEALED_WITHIN}")["settled"]:
        note("The ledger is behind. This is stored, and will be sealed when it catches up.")


def _has_store(folder: Path) -> bool:
    return (folder / "clickhouse").is_dir() or is_claimed(folder)


def _await_local_server(url: str, folder: Path) -> None:
    """The URL may name a `keelwatch serve` that was started here a moment ago."""
    local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1") and url.startswith("http://")
    if local and not listens(url) and _soon(lambda: is_claimed(folder)):
        await_start(folder, STALL_TIMEOUT)


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + GRACE
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(POLL)
    return met


def with_target(command: Callable[..., Any]) -> Callable[..., Any]:
    @data_option
    @click.option("--url", metavar="URL", help="A server to use instead, with the key in KEELWATCH_API_KEY.")
    @config_option
    @functools.wraps(command)
    def run(data: Path | None, url: str | None, config: Path | None, **options: Any) -> Any:
        if data and url:
            raise click.UsageError("give --data or --url, not both")
        settings = load_settings(config, data=data, url=url)
        # An app's KEELWATCH_URL may name Kafka, which takes events and answers nothing.
        remote = None if data or (not url and (settings.url or "").startswith("kafka://")) else settings.url
        return command(Target(settings, remote), **options)

    return run


def settle(api: Api) -> None:
    """Waits until all that came in is sealed with its findings, for as long as the stages make progress."""
    stall = Stall()
    while not api.post("/v1/settle")["settled"]:
        stall.check(api.get("/v1/backlog")["done"])


class Stall:
    """Ends a wait for stages that have stopped making progress."""

    def __init__(self) -> None:
        self._done, self._since = -1, time.monotonic()

    def check(self, done: int) -> None:
        if done != self._done:
            self._done, self._since = done, time.monotonic()
        elif time.monotonic() - self._since > STALL_TIMEOUT:
            raise UnavailableError(
                f"the stages made no progress for {STALL_TIMEOUT:.0f} s. What was sent is stored, and waits for them. "
                "In a cluster, are workers running?"
            )
