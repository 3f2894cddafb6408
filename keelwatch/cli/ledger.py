"""The commands for auditors: `verify`, `export`, `prove`, `audit` and `checkpoints`."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from keelwatch import limits
from keelwatch.cli.connect import Target, settle, with_target
from keelwatch.cli.options import EXISTING_FILE, FILE, json_option
from keelwatch.cli.output import counted, note, print_json, progress, say
from keelwatch.cli.proven import print_conversation, print_records
from keelwatch.client.api import Api
from keelwatch.drafts import drafted
from keelwatch.errors import BadInputError, BrokenLedgerError, ConfigError, UnavailableError
from keelwatch.provenance.attribution import attributions
from keelwatch.provenance.bundles import record_in, verify_bundle
from keelwatch.provenance.notes import PublicKey, split_notes

_LONGEST_LINE = 64 * limits.MIB


@click.command()
@click.argument("file", required=False, type=EXISTING_FILE)
@click.option("--key", metavar="KEY", help="For FILE: the public key, or a file that holds it.")
@click.option(
    "--checkpoint",
    "kept",
    multiple=True,
    type=EXISTING_FILE,
    help="Checkpoints that you kept, or an earlier export or proof. The ledger must extend them.",
)
@click.option("--resume", is_flag=True, help="Check only what was sealed since the store last verified.")
@json_option
@with_target
def verify(
    target: Target, file: Path | None, key: str | None, kept: Sequence[Path], resume: bool, as_json: bool
) -> None:
    """Check the store, or an export, a proof or an audit report in FILE. Exit 1 on tampering.

    It names the first bad entry. The store is checked entry by entry, with the tables that you query.
    FILE is checked offline, with nothing but the public key.
    """
    if (file is None) != (key is None) or (file and resume):
        raise click.UsageError("FILE and --key go together, and --resume is for the store")
    notes = [found for path in kept for found in _checkpoints_in(path)]
    if file and key:
        result = asdict(verify_bundle(_lines(file), _public_key(key), notes))
    else:
        with target.connect() as api:
            result = run_verify(api, resume=resume, checkpoints=notes)
    if as_json:
        print_json({"ok": not result["problems"], **{k: v for k, v in result.items() if k not in ("done", "total")}})
    else:
        print_verification(result)
    sys.exit(1 if result["problems"] else 0)


def run_verify(api: Api, **check: object) -> dict[str, Any]:
    with progress() as bar:
        task = bar.add_task("Verifying", total=None)
        for state in map(json.loads, api.lines("/v1/verify", check)):
            if "error" in state:
                raise UnavailableError(f"the ledger could not be verified: {state['error']}")
            if state["done"]:
                return dict(state)
            bar.update(task, total=state["total"], completed=state["entries"])
    raise UnavailableError("the server stopped before it had verified the ledger")


def print_verification(result: dict[str, Any]) -> None:
    what = "audit report" if result.get("subject") else result.get("kind", "ledger")
    for warning in result.get("warnings", ()):
        say(warning, "yellow")
    for problem in result["problems"]:
        say(problem, "red")
    if result["problems"]:
        say(f"The {what} does not verify.", "bold red")
        return
    if subject := result.get("subject"):
        print_conversation(subject, result["proven"], result["releases"])
    else:
        print_records(result.get("proven", ()), result.get("releases", ()))
    entries, chains = counted(result["entries"], "entry", "entries"), counted(result["chains"], "chain")
    say(f"The {what} verifies: {entries} in {chains}.", "green")


@click.command()
@click.option("--out", required=True, type=FILE, metavar="FILE", help="Where to write it.")
@click.option("--text", is_flag=True, help="Include the prompts and answers that are still stored.")
@with_target
def export(target: Target, out: Path, text: bool) -> None:
    """Write the ledger as JSON Lines, an entry a line, with its checkpoints and a signed last line.

    Anyone can check it with `keelwatch verify FILE --key KEY`. Exit 1 if the ledger does not verify.
    """
    with target.connect() as api:
        settle(api)
        lines = _save(api.lines("/v1/export", text=text), out)
    note(f"Wrote {counted(lines, 'line')} to {out}.")


@click.command()
@click.argument("event_id")
@click.option("--agent", help="Whose event, if several agents have one with this id.")
@click.option("--out", type=FILE, metavar="FILE", help="Where to write it. Default: standard output.")
@click.option("--text/--no-text", default=True, help="Whether to include the texts. Default: yes.")
@with_target
def prove(target: Target, event_id: str, agent: str | None, out: Path | None, text: bool) -> None:
    """Write a small file that proves one event, its findings, the release that answered, and who approved that.

    Anyone can check it with `keelwatch verify FILE --key KEY`.
    """
    with target.connect() as api:
        lines = list(api.lines("/v1/proof", event_id=event_id, agent_id=agent, text=text))
    if out:
        _save(lines, out)
        note(f"Wrote the proof to {out}.")
    else:
        click.echo("\n".join(lines))


@click.command()
@click.argument("conversation_id")
@click.option("--agent", help="Only this agent's part of the conversation.")
@click.option("--out", type=FILE, metavar="FILE", help="Write it with proofs.")
@click.option("--text/--no-text", default=True, help="Whether to include what was said. Default: yes.")
@with_target
def audit(target: Target, conversation_id: str, agent: str | None, out: Path | None, text: bool) -> None:
    """Show a conversation's exchanges and tool calls in order, with their status, gates and findings.

    Anyone can check FILE, and read the same report from it, with `keelwatch verify FILE --key KEY`.
    """
    with target.connect() as api:
        lines = list(api.lines("/v1/audit", conversation_id=conversation_id, agent_id=agent, text=text))
    first, *rest = map(json.loads, lines)
    _check_whole(rest[-1] if rest else first)
    if out:
        _save(lines, out)
    records = {(line["chain"], line["seq"]): record_in(line) for line in rest if line["type"] == "entry"}
    print_conversation(first["subject"], [*records.values()], [*map(asdict, attributions(records))])
    note(f"Wrote the report with its proofs to {out}." if out else "--out FILE writes this with its proofs.")


@click.command()
@with_target
def checkpoints(target: Target) -> None:
    """Print each chain's signed checkpoint. Keep them elsewhere, and `verify --checkpoint` holds the ledger to them."""
    with target.connect() as api:
        lines = list(api.lines("/v1/checkpoints"))
    click.echo("\n".join(lines).encode())


def _save(lines: Iterable[str], out: Path) -> int:
    """Whole or not at all, and private, since it may hold prompts."""
    count, line = 0, "{}"
    try:
        with progress() as bar, drafted(out) as file:
            task = bar.add_task("Writing", total=None)
            for count, line in enumerate(lines, 1):
                file.write(line.encode() + b"\n")
                if count % 10_000 == 0:
                    bar.update(task, description=f"Written {count:,} lines")
            _check_whole(json.loads(line))
    except OSError as error:
        raise ConfigError(f"cannot write {out}: {error.strerror}") from None
    return count


def _check_whole(last: dict[str, Any]) -> None:
    if last.get("type") != "end":
        cause = last.get("error", "the server stopped before the last line")
        raise BrokenLedgerError(cause) if last.get("broken") else UnavailableError(cause)


def _lines(path: Path) -> Iterator[bytes]:
    with progress() as bar, bar.open(path, "rb", description="Verifying") as file:
        while line := file.readline(_LONGEST_LINE):
            yield line


def _public_key(given: str) -> PublicKey:
    # Not Path.is_file, which raises for a name that is too long.
    is_file = os.path.isfile(given)  # noqa: PTH113
    return PublicKey.parse(Path(given).read_text("utf-8-sig", errors="replace") if is_file else given)


def _checkpoints_in(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if not (first := file.readline()).startswith("{"):
            notes = split_notes(first + file.read())
        else:
            notes = []
            try:
                while (line := json.loads(file.readline())).get("type") == "checkpoint":
                    notes.append(line["note"])
            except (ValueError, KeyError, AttributeError):
                notes = []
    if not notes:
        raise BadInputError(f"{path} holds no checkpoint")
    return notes
