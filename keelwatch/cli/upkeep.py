"""The commands that look after a store: `erase`, `backup`, `restore` and `rebuild`."""

from pathlib import Path

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import EXISTING_FILE, FILE, config_option, data_option
from keelwatch.cli.output import counted, say, working
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.settings import load_settings


@click.command()
@click.option("--event", metavar="ID", help="One event.")
@click.option("--conversation", metavar="ID", help="Every event of a conversation.")
@click.option("--user", metavar="ID", help="Every event of a user.")
@click.option("--older-than", type=click.FloatRange(0), metavar="DAYS", help="All text that came in before then.")
@click.option("--agent", help="Only this agent's. Needed if several agents use the event's or the conversation's id.")
@click.option("--all-agents", is_flag=True, help="Every agent's that uses the id. For --user, this is the default.")
@click.option("--tenant", help="Default: the key's.")
@click.option("--reason", default="Erased on request.", help="Why. It is sealed for good, so name nobody.")
@with_target
def erase(
    target: Target,
    older_than: float | None,
    agent: str | None,
    all_agents: bool,
    tenant: str | None,
    reason: str,
    **scopes: str | None,
) -> None:
    """Erase text for good, with what was derived from it. The erasure is sealed, and the ledger still verifies.

    It also goes from the messages of later events. Scores and the fact of each event stay.
    In a cluster, Kafka keeps its copy until retention_hours have passed.
    """
    from keelwatch.provenance.conversation_ids import is_derived

    chosen = [{"scope": scope, "value": value} for scope, value in scopes.items() if value is not None]
    if len(chosen) + (older_than is not None) != 1:
        raise click.UsageError("give one of --event, --conversation, --user and --older-than")
    what = chosen[0] if chosen else {"older_than_days": older_than}
    with target.connect() as api, working("Erasing"):
        whose = {"agent_id": agent, "all_agents": all_agents, "tenant": tenant}
        result = api.post("/v1/erase", {**whose, "reason": reason, **what})
    if not chosen:
        say(f"Erased the older text of {counted(result['agents'], 'agent')}.")
    elif result["events"]:
        say(f"Erased the text of {counted(result['events'], 'event')}.")
        if is_derived(scopes["conversation"]):
            say(
                "This id was derived from messages. A first call that failed or was answered again, and calls whose "
                "history was trimmed, do not have it, and keep their own text: erase those with --event or --user."
            )
    else:
        raise BadInputError(f"nothing was erased: no stored event has this {chosen[0]['scope']}")


@click.command()
@click.option("--out", required=True, type=FILE, metavar="FILE", help="Where to write it.")
@with_target
def backup(target: Target, out: Path) -> None:
    """Back up the embedded store to one file, also while it is served. The file holds its keys and prompts."""
    with target.connect() as api, working("Backing up"):
        api.post("/v1/backup", {"path": str(out.resolve())})
    say(f"Wrote {out}. It holds the store's keys and prompts: keep it as private as the store.")


@click.command()
@click.argument("file", type=EXISTING_FILE)
@data_option
@config_option
def restore(file: Path, data: Path | None, config: Path | None) -> None:
    """Restore the backup in FILE into a new folder. New chains begin, so that no place is used twice."""
    from keelwatch.operations import backup as backups
    from keelwatch.records.base import FLEET
    from keelwatch.records.upkeep import Restoration
    from keelwatch.server.hosting import local_user
    from keelwatch.stream_agents.pipeline import open_pipeline

    settings = load_settings(config, data=data)
    if settings.kafka:
        raise ConfigError("this restores an embedded store, and the settings name a cluster")
    with working("Restoring"):
        made = backups.restore(file, settings.data, settings.namespace)
        own_folders = settings.model_copy(update=dict.fromkeys(("keys_dir", "checkpoints_dir", "checkpoint_bucket")))
        with open_pipeline(own_folders, calls_out=False) as pipeline:
            pipeline.store.log.append([Restoration.now(FLEET, operator=local_user(), backup_time=made)])
            pipeline.settle(600)
    say(f"Restored the backup of {made:%Y-%m-%d %H:%M:%S} UTC into {settings.data}, with its keys and checkpoints.")
    say("Erasures, quarantines and revoked API keys from after that time are not in it: do them again.")


@click.command()
@with_target
def rebuild(target: Target) -> None:
    """Replace the live state with what the ledger says: quarantines, rules, API keys and baselines.

    Live state that is lost is rebuilt without being asked. Use this when it is there but old or wrong.
    It also puts back a view that was redefined, and the dashboard's rollups if they are wrong.
    """
    with target.connect() as api, working("Rebuilding"):
        result = api.post("/v1/rebuild")
    say(f"Rebuilt the live state of {counted(result['agents'], 'agent')}.")
