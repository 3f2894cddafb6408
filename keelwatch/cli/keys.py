"""`keelwatch keys`: API keys, and the keys that sign the ledger."""

from pathlib import Path
from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import note, print_json, print_table, say, when
from keelwatch.errors import ConfigError
from keelwatch.records.base import DEFAULT_TENANT

_KEYS_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_reason_option = click.option("--reason", default="no reason given", help="Why. It is sealed with your name.")


@click.group()
def keys() -> None:
    """API keys, each with an owner's name, one tenant and a role; and the keys that sign the ledger."""


@keys.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["emit", "read", "operate", "admin"]), default="emit", show_default=True)
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True)
@click.option(
    "--agent", "agents", multiple=True, help="Make it for this agent or pattern, and no others. May be repeated."
)
@click.option("--same-app-as", metavar="KEY", help="Give it that key's agents: for a rotation, or an app's second key.")
@with_target
def create(target: Target, name: str, role: str, tenant: str, agents: tuple[str, ...], same_app_as: str | None) -> None:
    """Make a key for NAME, and print it. Decisions made with it are sealed under that name."""
    with target.connect(create=True) as api:
        new = {"name": name, "role": role, "tenant": tenant, "agents": agents, "same_app_as": same_app_as}
        click.echo(api.post("/v1/keys", new)["key"])
    note("Keep it now: only its hash is stored.")


@keys.command("list")
@json_option
@with_target
def list_keys(target: Target, as_json: bool) -> None:
    """List the keys' owners."""
    owners = target.get("/v1/keys")
    if as_json:
        print_json(owners)
    else:
        rows = ((o["name"], o["role"], o["tenant"], when(o["created"]), _remarks(o)) for o in owners)
        print_table(("Name", "Role", "Tenant", "Created", ""), rows)


def _remarks(owner: dict[str, Any]) -> str:
    remarks = {
        "revoked": owner["revoked"],
        f"same app as {owner['first_key']}": owner["first_key"] not in (None, owner["name"]),
        f"only for {', '.join(owner['agents'])}": owner["agents"],
    }
    return "; ".join(remark for remark, holds in remarks.items() if holds)


@keys.command()
@click.argument("name")
@click.argument("agent")
@_reason_option
@with_target
def allow(target: Target, name: str, agent: str, reason: str) -> None:
    """Approve the key NAME for AGENT: its events count from now on, and it may answer probes."""
    _decide(target, {"agent_id": agent, "key": name, "allowed": True, "reason": reason})


@keys.command()
@click.argument("name")
@click.argument("agent")
@_reason_option
@with_target
def deny(target: Target, name: str, agent: str, reason: str) -> None:
    """Take AGENT away from the key NAME, and from the other keys of its app."""
    _decide(target, {"agent_id": agent, "key": name, "allowed": False, "reason": reason})


def _decide(target: Target, ruling: dict[str, object]) -> None:
    with target.deciding() as api:
        approved = api.post("/v1/agent-keys", ruling)["approved"]
    say(f"The keys of {ruling['agent_id']}: {', '.join(approved) or 'none'}.")


@keys.command()
@click.argument("name")
@with_target
def revoke(target: Target, name: str) -> None:
    """Revoke NAME's key, at once."""
    with target.connect() as api:
        api.delete("/v1/keys", name=name)
    say(f"Revoked {name}.")


@keys.command()
@with_target
def public(target: Target) -> None:
    """Print the public key that checks exports, proofs and checkpoints. A new store gets its keys first."""
    with target.connect(create=True) as api:
        click.echo(api.get("/v1/public-key")["key"])


@keys.command()
@with_target
def rotate(target: Target) -> None:
    """Replace the keys that sign the ledger, and print the new public key.

    Old entries still verify, and whoever holds an earlier public key can still check new exports.
    """
    with target.deciding() as api:
        click.echo(api.post("/v1/rotate")["key"])


@keys.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def generate(folder: Path) -> None:
    """Make a new store's keys and its first admin key in FOLDER, for a read-only secret. Prints the public key."""
    from keelwatch.provenance.keys import Keys
    from keelwatch.stream_agents.state.api_keys import write_admin_key

    if any(folder.glob("*.key")):
        raise ConfigError(f"{folder} holds keys already. Name a new folder, or rotate them with `keelwatch keys stage`")
    click.echo(Keys(folder, create=True).signer.public)
    note(f"The first admin key is in {write_admin_key(folder)}. Back the folder up: the ledger needs these keys.")


@keys.command()
@click.argument("folder", type=_KEYS_FOLDER)
def stage(folder: Path) -> None:
    """Begin to rotate read-only keys: add new ones to FOLDER, which verify and do not yet sign."""
    from keelwatch.provenance.keys import Keys

    Keys(folder, create=False).stage()
    say("Staged. Once every process has these files, run `keelwatch keys promote`.")


@keys.command()
@click.argument("folder", type=_KEYS_FOLDER)
def promote(folder: Path) -> None:
    """Finish that rotation: the staged keys in FOLDER sign, and the old signing key goes. Prints the public key."""
    from keelwatch.provenance.keys import Keys

    (rotated := Keys(folder, create=False)).promote()
    click.echo(rotated.signer.public)
    note("Give every process these files in place of the old ones.")
