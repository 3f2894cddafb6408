"""Runs the API on a thread, and lets other processes on this machine find it."""

import contextlib
import getpass
import json
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, KeelwatchError, StoreBusyError, UnavailableError
from keelwatch.provenance.keys import write_once
from keelwatch.server.app import create_app
from keelwatch.server.context import Services
from keelwatch.server.discovery import POLL, address_file_in, is_claimed, server_of
from keelwatch.server.upkeep import upkeep
from keelwatch.settings import Settings
from keelwatch.stream_agents.pipeline import open_pipeline

_UNNOTICED = 1.0


@dataclass(frozen=True)
class Host:
    """An API that this process serves."""

    url: str
    key: str
    """An admin key in the name of this process's user, good for as long as the host runs."""
    services: Services
    admin_key_file: Path | None = None
    """Where the store's first admin key is, if it was made just now."""

    def login_link(self) -> str:
        """It logs in to the dashboard as the owner of `key`, which it does not hold."""
        return f"{self.url}/login/{self.services.sessions.open(self.services.store.api_keys.digest(self.key))}"


@contextlib.contextmanager
def host(
    settings: Settings,
    *,
    calls_out: bool,
    shared: bool,
    listen: tuple[str, int] = ("127.0.0.1", 0),
    make_admin_key: bool = False,
) -> Iterator[Host]:
    """Opens the store and serves it. If `shared`, other commands on this store go through here meanwhile."""
    with contextlib.ExitStack() as opened:
        services = Services(opened.enter_context(open_pipeline(settings, calls_out=calls_out)))
        address_file = address_file_in(settings.data) if services.pipeline.runner else None
        if address_file:
            # Before listening, maybe on the port that a dead server's address file names.
            address_file.unlink(missing_ok=True)
        made = services.store.api_keys.ensure_admin_key(make_one=make_admin_key)
        listener = opened.enter_context(_listen(*listen))
        address, port = listener.getsockname()[:2]
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
        served = Host(url, services.store.api_keys.temporary_admin_key(local_user()), services, made)
        opened.enter_context(_serving(services, listener))
        if shared:
            opened.enter_context(upkeep(services.pipeline, services.ingest.late_names))
        if shared and address_file:
            write_once(address_file, json.dumps({"url": served.url, "key": served.key}))
            opened.callback(address_file.unlink, missing_ok=True)
        yield served


@contextlib.contextmanager
def host_as_server(settings: Settings, *, waiting: Callable[[str], None]) -> Iterator[Host]:
    """Waits for a command that holds the store, or a server that is stopping. StoreBusyError if one is serving."""
    with contextlib.ExitStack() as opened:
        listen = (settings.host, settings.port)
        for _ in _turns(settings, waiting, math.inf):
            try:
                hosting = host(settings, calls_out=True, shared=True, listen=listen, make_admin_key=True)
                served = opened.enter_context(hosting)
                break
            except StoreBusyError as busy:
                if other := server_of(settings.data):
                    raise StoreBusyError(f"{busy}, and serves it at {other.url}") from None
        yield served


@contextlib.contextmanager
def host_or_join(
    settings: Settings,
    *,
    calls_out: bool,
    shared: bool,
    waiting: Callable[[str], None] = lambda _: None,
    timeout: float = 60.0,
) -> Iterator[tuple[Api, Host | None]]:
    """The API of this store: hosted here, or by the process that holds it. It waits for one that serves none."""
    with contextlib.ExitStack() as opened:
        hosted = None
        for _ in _turns(settings, waiting, timeout):
            if settings.kafka or not is_claimed(settings.data):
                with contextlib.suppress(StoreBusyError):
                    hosted = opened.enter_context(host(settings, calls_out=calls_out, shared=shared))
            if hosted and not settings.kafka:
                # No server is running that would.
                with contextlib.suppress(UnavailableError):
                    hosted.services.ingest.late_names.sweep()
            if server := hosted or server_of(settings.data):
                yield opened.enter_context(contextlib.closing(Api(server.url, server.key))), hosted
                return


def _turns(settings: Settings, waiting: Callable[[str], None], timeout: float) -> Iterator[None]:
    """Each is a try at the store. `waiting` is called once, and not for a wait too short to notice."""
    busy, began, announced = f"another Keelwatch process is using {settings.data}", time.monotonic(), False
    while True:
        yield
        waited = time.monotonic() - began
        if waited > timeout:
            raise StoreBusyError(busy)
        if waited > _UNNOTICED and not announced:
            waiting(f"Waiting: {busy}.")
            announced = True
        time.sleep(POLL)


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _listen(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {address}:{port}: {os.strerror(error.errno or 0)}") from None
    # Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def _serving(services: Services, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        create_app(services),
        log_config=None,
        access_log=False,
        lifespan="off",
        timeout_graceful_shutdown=5,
        # Longer than clients keep an idle connection, so that none is closed as it is being used.
        timeout_keep_alive=75,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise KeelwatchError("the API did not start")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join()
