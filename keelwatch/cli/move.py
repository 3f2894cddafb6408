"""The command `move`, which takes an embedded store into a cluster."""

from pathlib import Path

import click

from keelwatch.cli.options import FOLDER, config_option
from keelwatch.cli.output import counted, note, say
from keelwatch.errors import ConfigError
from keelwatch.settings import load_settings


@click.command()
@click.argument("store", type=FOLDER)
@click.option("--keys", type=FOLDER, metavar="DIR", help="The store's keys_dir, if it had one.")
@click.option("--checkpoints", type=FOLDER, metavar="DIR", help="The store's checkpoints_dir, if it had one.")
@config_option
def move(store: Path, keys: Path | None, checkpoints: Path | None, config: Path | None) -> None:
    """Move the embedded store in the folder STORE into the cluster that the settings name.

    Its history, baselines, releases, incidents and keys are copied, and the copy is verified. Stop the store's server
    first, and start the cluster only afterwards. The store stays whole. If this is cut short, run it again.
    """
    from keelwatch.operations.move import move_store
    from keelwatch.operations.move.source import source_settings
    from keelwatch.server.hosting import local_user

    cluster = load_settings(config)
    if not cluster.kafka:
        raise ConfigError(
            "name the cluster to move into: set KEELWATCH_KAFKA, KEELWATCH_REDIS_URL and KEELWATCH_CLICKHOUSE_URL"
        )
    source = source_settings(cluster, store, keys, checkpoints)
    result = move_store(source, cluster, operator=local_user(), tell=lambda step: note(f"{step}."))
    size = f"{counted(result.entries, 'entry', 'entries')} in {counted(result.chains, 'chain')}"
    if result.was_done:
        say(f"{store} was moved already, with its {size}.")
    else:
        say(f"Moved {store}: {size}, which verify in the cluster.", "green")
        say("Start the cluster's workers and servers. Serve the old store again only to go back.")
