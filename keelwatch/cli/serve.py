"""The commands that keep running: `serve` and `worker`."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TYPE_CHECKING

import click

from keelwatch.cli.options import config_option, data_option
from keelwatch.cli.output import note
from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.server.discovery import claim
from keelwatch.settings import Settings, load_settings
from keelwatch.stream_agents.topology import STAGES

if TYPE_CHECKING:
    from keelwatch.stream_agents.store import Store

_host_option = click.option("--host", metavar="ADDRESS", help="The address to listen on. Default: 127.0.0.1.")


@click.command()
@click.option("--port", type=int, help="Default: 8750.")
@_host_option
@data_option
@config_option
def serve(port: int | None, host: str | None, data: Path | None, config: Path | None) -> None:
    """Serve the API. With no cluster in the settings, also run every stage in this process.

    The first admin key of a new store is KEELWATCH_API_KEY. If that is not set, a key is made and
    saved in the store. It waits for a command that is using the store, and is refused if another server is.
    """
    settings = load_settings(config, port=port, host=host, data=data)
    # Before the slow imports, so that a command which follows at once waits for this server.
    with contextlib.nullcontext() if settings.kafka else claim(settings.data):
        _serve(settings)


def _serve(settings: Settings) -> None:
    from keelwatch.encoders import encoder_for
    from keelwatch.producers.claude_code.forwarder import collecting
    from keelwatch.server.hosting import host_as_server

    if not settings.kafka:
        encoder_for(settings.encoder)
    with host_as_server(settings, waiting=note) as served:
        _warn_of_topics(served.services.store)
        keys = served.services.store.api_keys
        if made := served.admin_key_file:
            how = "Took" if settings.keys_read_only else "Made"
            note(f"{how} the first admin key. To use it: export KEELWATCH_API_KEY=$(cat {made})")
        elif settings.api_key and not keys.owner_of(settings.api_key.get_secret_value().strip()):
            note("KEELWATCH_API_KEY is not a key of this store. `keelwatch keys create` makes one.")
        where = "on a cluster" if settings.kafka else f"with its store in {settings.data}"
        note(f"Keelwatch is at {served.url}, {where}.")
        how = "by single sign-on" if settings.sso else "with an API key"
        note(f"The dashboard is at {served.url}/. Log in {how}.")
        with collecting(settings.data, served.url, served.key):
            until_stopped(served.services.pipeline.check)


def _warn_of_topics(store: "Store") -> None:
    if store.settings.kafka:
        from keelwatch.stream_agents.runtime.cluster.log import KafkaLog

        assert isinstance(store.log, KafkaLog)
        for warning in store.log.warnings:
            note(f"Warning: {warning}")


def until_stopped(check: Callable[[], None]) -> None:
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    while not stopped.wait(0.5):
        check()


@click.command(epilog=f"Stages: {', '.join(STAGES)}.")
@click.argument("stages", nargs=-1, type=click.Choice(list(STAGES)), metavar="[STAGE]...")
@click.option("--port", type=int, help="Answer GET /healthz on this port. Default: open none.")
@_host_option
@config_option
def worker(stages: tuple[str, ...], port: int | None, host: str | None, config: Path | None) -> None:
    """Run the named stages of a cluster. Default: all.

    Start as many workers as you like; they share the partitions. A worker that meets an error which it
    cannot wait out exits with status 2, and loses nothing: have a supervisor start it again.
    """
    from keelwatch.encoders import encoder_for
    from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
    from keelwatch.stream_agents.pipeline import make_stages
    from keelwatch.stream_agents.rebuild import rebuild_if_lost
    from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
    from keelwatch.stream_agents.runtime.cluster.worker import Worker
    from keelwatch.stream_agents.store import open_store

    settings, names = load_settings(config, host=host), stages or tuple(STAGES)
    if not settings.kafka:
        raise ConfigError(
            "a worker needs a cluster: set KEELWATCH_KAFKA, KEELWATCH_REDIS_URL and KEELWATCH_CLICKHOUSE_URL. "
            "Without one, `keelwatch serve` runs the stages"
        )
    if "score" in names:
        encoder_for(settings.encoder)
    with open_store(settings) as store:
        _warn_of_topics(store)
        # On a new cluster this is all that the live state needs. After a loss, the seal stage goes on trying.
        with contextlib.suppress(UnavailableError):
            rebuild_if_lost(store)
        assert isinstance(store.log, KafkaLog)
        ledger_answers = partial(OptionalReads().attempt, store.clickhouse.ping)
        running = Worker(settings, store.log, store.state, make_stages(store, names), ledger_answers)
        with _health_check(settings.host, port, lambda: running.healthy):
            note(f"Running {', '.join(names)}.")
            running.run()
    if running.failure:
        note(f"keelwatch: {running.failure}")
    sys.stderr.flush()
    # A normal exit would wait for faust's threads, which hang when the broker is down.
    os._exit(2 if running.failure else 0)


@contextlib.contextmanager
def _health_check(host: str, port: int | None, healthy: Callable[[], bool]) -> Iterator[None]:
    class _Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(404 if self.path != "/healthz" else 200 if healthy() else 503)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    if port is None:
        yield
        return
    try:
        server = ThreadingHTTPServer((host, port), _Handler)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield
